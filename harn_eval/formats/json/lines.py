"""Reads JSON Lines.

Polars is fast, but it ignores keys that it was not told of, keeps one of two repeated keys and has no
limit on depth. So it reads a block only when each line has the layout of a record that Python has
parsed: the same keys in the same order, whatever the values. Any other block is parsed by Python.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import cut_at_line_ends, read_text
from harn_eval.formats.columns import Column, ColumnPicker, batch_records
from harn_eval.formats.json.shapes import expand_lines
from harn_eval.formats.json.text import DECODER, parse_json, read_json_lines
from harn_eval.formats.nested import make_child_path, make_text_series
from harn_eval.refusal import RefusalError, quote

MOST_LAYOUTS = 16
LONGEST_PATTERN = 100_000
PARSED_AT_ONCE = 20_000
SPACE = r"[ \t\r]*"
COMMA = f"{SPACE},{SPACE}"
# These leave out what Polars reads differently from Python: half a surrogate pair, and very long integers.
NOT_ASCII = r"\\u(?:00[89a-fA-F]|0[^0]|[^0dD]|[dD][0-7]|[dD][89abAB]..\\u[dD][c-fC-F])"
STRING = rf'"(?:[^"\\]|\\[^u]|\\u00[0-7]|{NOT_ASCII})*"'
NUMBER = r"-?[0-9]{1,19}(?:[.eE][-+.eE0-9]+)?"
SCALAR = rf"(?:{STRING}|{NUMBER}|true|false|null)"
# In the text of a list, Polars also spells floats, backslashes and control characters differently.
PLAIN_ITEM = rf'(?:"(?:[^"\\\x00-\x1f]|\\["/nr]|{NOT_ASCII})*"|0|-?[1-9][0-9]{{0,17}}|true|false|null)'


def recognises(head: bytes) -> bool:
    """Whether the first two lines each start a record, and the first is not several."""
    first = re.match(rb"\s*+(\{[^\n]*[^\s\[,:])\s*\n\s*+\{", head)
    return first is not None and not re.search(rb'\}\s*+\{\s*+"', first[1])


def read(path: Path, request: Request) -> Iterator[Batch]:
    if request.options.records:
        placed = expand_lines(read_json_lines(path, request, DECODER), "line", path, request)
        yield from batch_records(placed, request, make_text_series, None, PARSED_AT_ONCE)
        return
    parser = JsonLinesParser(request)
    for text, line, _ in cut_at_line_ends(read_text(path, request)):
        if not text.isspace():
            yield parser.batch(text, line)


class _NoLayoutError(Exception):
    """The record holds something that only Python reads faithfully."""


class JsonLinesParser:
    """Reads the blocks of one JSON Lines file, and remembers the layouts of its records."""

    def __init__(self, request: Request) -> None:
        self._picker = ColumnPicker(request)
        self._layouts: list[str] = []
        self._schema = pl.Struct({})

    def batch(self, text: bytes, first_line: int) -> Batch:
        numbered = pl.read_lines(b"\n" + text, name="text").slice(1).with_row_index("number")
        numbers, lines = numbered.filter(pl.col("text").str.contains(r"[^ \t\r]"))

        def locate(row: int, start: int = 0) -> str:
            return f"line {first_line + numbers[start + row]}"

        def parse(row: int, line: str) -> dict[str, Any]:
            value = parse_json(line, first_line + numbers[row], DECODER)
            if not isinstance(value, dict):
                detail = f'{locate(row)}: {quote(value)} is not a record. Write {{"name": value}}.'
                raise RefusalError("invalid_json", detail, 1)
            return value

        with suppress(_NoLayoutError, pl.exceptions.PolarsError):
            self._learn_layouts(lines, parse)
            return self._picker.batch(self._read_by_polars(text), len(lines), locate)
        parts = []
        for start in range(0, len(lines), PARSED_AT_ONCE):
            chunk = lines.slice(start, PARSED_AT_ONCE).to_list()
            records = [parse(row, line) for row, line in enumerate(chunk, start)]
            columns = self._picker.from_records(records, make_text_series)
            parts.append(self._picker.batch(columns, len(records), partial(locate, start=start)).frame)
        frame = pl.concat(parts, how="diagonal") if parts else pl.DataFrame()
        return self._picker.batch(frame.to_dict().items(), len(lines), locate)

    def _learn_layouts(self, lines: pl.Series, parse: Callable[[int, str], dict[str, Any]]) -> None:
        """Add layouts until every line matches one."""
        rows = pl.int_range(len(lines), eager=True)
        if self._layouts:
            rows = rows.filter(~_have_any_layout(lines, self._layouts))
        while len(rows):
            record = parse(rows[0], lines[rows[0]])
            if len(self._layouts) == MOST_LAYOUTS:
                raise _NoLayoutError
            layout, schema = self._describe(record, "")
            if len(layout) + sum(map(len, self._layouts)) > LONGEST_PATTERN:
                raise _NoLayoutError
            fits = _have_any_layout(lines.gather(rows), [layout])
            if not fits[0]:
                raise _NoLayoutError
            self._schema = _merge_types(self._schema, schema)
            self._layouts.append(layout)
            rows = rows.filter(~fits)

    def _describe(self, value: Any, path: str) -> tuple[str, Any]:
        """Return a pattern for values laid out like this one, and the Polars type of its wanted part, if it has one."""
        if path and self._picker.all_columns:
            if self._picker.has_wanted_children(path):
                raise _NoLayoutError
            return self._describe_text(value, path), pl.String
        if path and self._picker.has_wanted_children(path) and not isinstance(value, dict | list):
            if value is not None:  # The path may continue into text.
                raise _NoLayoutError
            return "null", None
        if path and not self._picker.has_wanted_children(path):
            if not self._picker.wants(path):
                self._picker.note_unread(path, value)
                return _describe_unread(value), None
            return self._describe_text(value, path), pl.String
        if len(value) * len(SCALAR) > LONGEST_PATTERN:
            raise _NoLayoutError
        if isinstance(value, dict):
            fields = {key: self._describe(item, make_child_path(path, key)) for key, item in value.items()}
            types = {key: dtype for key, (_, dtype) in fields.items() if dtype is not None}
            pattern = _match_object({key: layout for key, (layout, _) in fields.items()})
            return pattern, pl.Struct(types) if types else None
        items = [self._describe(item, make_child_path(path, index)) for index, item in enumerate(value)]
        inner = None
        for _, dtype in items:
            inner = _merge_types(inner, dtype)
        pattern = rf"\[{SPACE}{COMMA.join(layout for layout, _ in items)}{SPACE}\]"
        return pattern, None if inner is None else pl.List(inner)

    def _describe_text(self, value: Any, path: str) -> str:
        """Return a pattern for a value that is read whole, as text."""
        if isinstance(value, dict):
            raise _NoLayoutError
        if not isinstance(value, list):
            return SCALAR
        item = NUMBER if self._picker.holds_probabilities(path) else PLAIN_ITEM
        return rf"\[{SPACE}(?:{item}(?:{COMMA}{item})*{SPACE})?\]"

    def _read_by_polars(self, text: bytes) -> list[Column]:
        if not self._schema.fields:
            raise _NoLayoutError
        columns = self._picker.select_from(pl.read_ndjson(text, schema=self._schema.to_schema()))
        return [(path, values.replace("", None)) for path, values in columns]


def _describe_unread(value: Any) -> str:
    """Return a pattern for an unwanted value. Its lists may have any length."""
    if isinstance(value, dict):
        if len(value) * len(SCALAR) > LONGEST_PATTERN:
            raise _NoLayoutError
        return _match_object({key: _describe_unread(item) for key, item in value.items()})
    if isinstance(value, list):
        item = "|".join(dict.fromkeys(map(_describe_unread, value[:MOST_LAYOUTS]))) or SCALAR
        return rf"\[{SPACE}(?:(?:{item}){SPACE},?{SPACE})*\]"
    return SCALAR


def _match_object(layouts: dict[str, str]) -> str:
    fields = (f"{_match_key(key)}{SPACE}:{SPACE}{layout}" for key, layout in layouts.items())
    return rf"\{{{SPACE}{COMMA.join(fields)}{SPACE}\}}"


def _match_key(key: str) -> str:
    if make_child_path("", key) != key.strip():
        raise _NoLayoutError
    spellings = dict.fromkeys([json.dumps(key), json.dumps(key, ensure_ascii=False)])
    return f"(?:{'|'.join(map(pl.escape_regex, spellings))})"


def _have_any_layout(lines: pl.Series, layouts: list[str]) -> pl.Series:
    matches = pl.first().str.contains(f"^{SPACE}(?:{'|'.join(layouts)}){SPACE}$")
    return lines.to_frame().lazy().select(matches).collect().to_series()  # A lazy query uses all the cores.


def _merge_types(first: Any, second: Any) -> Any:
    if first is None or second is None or first == second:
        return second if first is None else first
    if isinstance(first, pl.List) and isinstance(second, pl.List):
        return pl.List(_merge_types(first.inner, second.inner))
    if isinstance(first, pl.Struct) and isinstance(second, pl.Struct):
        ours, theirs = dict(first.to_schema()), dict(second.to_schema())
        return pl.Struct({key: _merge_types(ours.get(key), theirs.get(key)) for key in ours | theirs})
    raise _NoLayoutError
