"""A JSON document, or several in a row. One too large to hold is streamed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ijson
from pydantic_core import from_json

from harn_eval import limits
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import record_batches, rows_from, text_series
from harn_eval.formats.json_rows import PARSED_AT_ONCE, JsonRows
from harn_eval.formats.json_shapes import (
    find_lines,
    names_in_arrays,
    own_names,
    rows_at,
    rows_in,
    rows_of_lines,
    several_tables,
)
from harn_eval.formats.json_text import CONSTANTS, SEQUENCE, Record, parse_json, up_to_limit, within_depth
from harn_eval.formats.stream import damaged, line_blocks, record_too_large, text_chunks
from harn_eval.refusal import RefusalError

# Gives the text of a file from its start, each time that it is called.
Text = Callable[[], Iterator[bytes]]
LINE_SUFFIXES = {".jsonl", ".ndjson"}
SAMPLE_CHUNKS = 4
FIRST_KEY = re.compile(rb'\s*+\{(\s*+(?:"[^":]*+")?)')
# ijson takes no NaN, which Python writes. No quote that opens a string can come before these.
CONSTANT = re.compile(rb'":(?<=[^\s\\:,\[{]":) ?(NaN|-?Infinity)')


def recognises(head: bytes) -> bool:
    """An object, or an array that is more than a bracketed name at the start of a table."""
    start = rb'\s*+(?:\{\s*+["\'}]|\[\s*+(?:[\[\]{]|(?:"[^"\n]*+"|[-+.\w]++)\s*+(?:,|\]\s*+\Z)))'
    return re.match(start, head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    size, done = path.stat().st_size, 0
    text: Text = partial(text_chunks, path, request.without_progress())
    try:
        for batch in _cut_into_lines(text, request):
            yield replace(batch, locate=rows_from(done, "record"))
            done += len(batch.frame)
    except RefusalError:  # Only a parser can tell whether the fault is the file's or the cut's.
        records, are_lines = _parsed(text, path, request)
        if are_lines and request.options.records:
            placed = rows_of_lines(enumerate(records, 1), "record", path, request)
            yield from record_batches(placed, request, text_series, None, PARSED_AT_ONCE)
        else:
            yield from record_batches(records, request, text_series, "record", PARSED_AT_ONCE, skip=done)
    request.advance(size)


def _cut_into_lines(text: Text, request: Request) -> Iterator[Batch]:
    """The usual array, read several times faster as JSON Lines. A cut in the wrong place leaves an invalid line."""
    pieces = (piece.replace(b"\n", b"\r") for _, piece in line_blocks(text(), end=b":"))
    before, _, first = next(pieces, b"").partition(b"[")
    rows, closed = JsonRows(request), False
    if not (before.strip() or request.options.records) and (opening := FIRST_KEY.match(first)):
        for line, lines in line_blocks(_cut(piece, opening[1]) for piece in chain([first], pieces)):
            closed = (lines[-100:].rstrip() or lines.rstrip()).endswith(b"]")
            yield rows.batch(lines[: lines.rindex(b"]")] if closed else lines, line)
    if not closed:
        raise RefusalError("invalid_json", "this is not one array of records.")


def _cut(piece: bytes, first_key: bytes) -> bytes:
    """Where records hold arrays of objects, only their first key tells them from those."""
    key = first_key if b"[" in piece and re.search(rb"\[\s*+\{", piece) else b""
    between = re.search(rb"\}\s*+,\s*+\{" + re.escape(key), piece)
    return piece.replace(between[0], b"}\n{" + key) if between else piece


def _parsed(text: Text, path: Path, request: Request) -> tuple[Iterable[Any], bool]:
    """The records, and whether each is a line that `data.records` is still to be found in."""
    if request.most_rows and (start := _parse_start(text())) is not None:
        return _records([start], path, request)
    whole = up_to_limit(text())
    if len(whole) <= limits.RECORD_BYTES:
        return _records(parse_json(whole.decode(), 1, SEQUENCE), path, request)
    is_array = next(within_depth([whole])).lstrip().startswith(b"[")
    prefix = "item" if is_array else _prefix(_streamed(text(), ijson.parse), request)
    return _streamed(text(), partial(ijson.items, prefix=prefix, map_type=Record)), prefix in ("", "item")


def _parse_start(chunks: Iterator[bytes]) -> Any:
    """The start of a long document that holds an array of records, up to the end of an object. Otherwise None."""
    start = b"".join(islice(chunks, SAMPLE_CHUNKS))
    if not next(chunks, b"") or not re.search(rb"\[\s*+\{", start):
        return None
    try:
        return from_json(start[: start.rfind(b"}") + 1], allow_partial=True)
    except ValueError:  # The parser of the whole document says what is wrong.
        return None


def _records(values: list[Any], path: Path, request: Request) -> tuple[Iterable[Any], bool]:
    if len(values) != 1:
        return values, True
    (value,) = values
    if request.options.records:
        lines = find_lines(value, request)
        return (rows_at(value, request), False) if lines is None else (lines, True)
    is_one_row = LINE_SUFFIXES & set(path.suffixes) and _is_one_row(value, request)
    return values if is_one_row else rows_in(value, request), False


def _is_one_row(value: Any, request: Request) -> bool:
    """Only a file's name tells a lone record from an object around an array."""
    return isinstance(value, dict) and own_names(value, request) >= max(1, names_in_arrays(value, request))


def _prefix(events: Iterator[tuple[str, str, Any]], request: Request) -> str:
    """Where the records are, as ijson names places, in a text that starts with an object."""
    arrays: dict[str, None] = {}
    objects = 0
    for place, event, _ in events:
        if event == "start_map" and (objects := objects + (not place)) > 1:
            return ""
        if event == "start_map" and place.endswith(".item") and ".item." not in place:
            arrays[place.removesuffix(".item")] = None
    paths = [path for path in arrays if "." not in path] or list(arrays)
    paths = [request.options.records] if request.options.records in arrays else paths
    if not paths or request.options.records not in (None, *paths):
        cause = f"JSON over {limits.RECORD_BYTES >> 20} MiB is read only as an array of records, and none was found"
        remedy = 'Check data.records, or save JSON Lines, as `to_json(orient="records", lines=True)` does in pandas.'
        raise RefusalError("record_too_large", f"{cause}. {remedy}")
    if len(paths) > 1:
        raise several_tables(paths)
    return f"{paths[0]}.item"


def _streamed(chunks: Iterator[bytes], parser: Callable[..., Iterator[Any]]) -> Iterator[Any]:
    """What one of ijson's parsers yields, as long as no single thing is too large."""
    waiting = 0

    def pieces() -> Iterator[bytes]:
        nonlocal waiting
        for line, text in line_blocks(chunks, end=b","):
            if waiting > limits.RECORD_BYTES:
                raise record_too_large(line)
            waiting += len(text)
            yield CONSTANT.sub(lambda match: b'":' + json.dumps(CONSTANTS[match[1].decode()]).encode(), text)

    try:
        for value in parser(ijson.from_iter(within_depth(pieces())), multiple_values=True):
            waiting = 0
            yield value
    except (ijson.JSONError, ValueError) as error:
        raise damaged("JSON", error) from None
