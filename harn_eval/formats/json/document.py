"""Reads a JSON document, or several in a row. One that is too large to hold is streamed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import ijson
from pydantic_core import from_json

from harn_eval import limits
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import cut_at_line_ends, damaged_file_error, read_text, too_large_error
from harn_eval.formats.columns import batch_records, locate_from
from harn_eval.formats.json.lines import PARSED_AT_ONCE, JsonLinesParser
from harn_eval.formats.json.shapes import (
    count_wanted_in_arrays,
    count_wanted_values,
    expand_lines,
    find_lines,
    find_rows,
    find_rows_at,
    several_tables_error,
)
from harn_eval.formats.json.shortened import read_shortened
from harn_eval.formats.json.text import CONSTANTS, SEQUENCE, RepeatedKeysDict, check_depth, parse_json, read_up_to_limit
from harn_eval.formats.nested import make_text_series
from harn_eval.hashing import read_version
from harn_eval.refusal import RefusalError

# Gives the text of a file from its start, each time that it is called.
Text = Callable[[], Iterator[bytes]]
LINE_SUFFIXES = {".jsonl", ".ndjson"}
FIRST_KEY = re.compile(rb'\s*+\{(\s*+(?:"[^":]*+")?)')
# ijson takes no NaN, which Python writes. No quote that opens a string can come before these.
CONSTANT = re.compile(rb'":(?<=[^\s\\:,\[{]":) ?(NaN|-?Infinity)')


def recognises(head: bytes) -> bool:
    """Whether the text starts an object, or an array that is more than a CSV header such as `[id]`."""
    start = rb'\s*+(?:\{\s*+["\'}]|\[\s*+(?:[\[\]{]|(?:"[^"\n]*+"|[-+.\w]++)\s*+(?:,|\]\s*+\Z)))'
    return re.match(start, head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    size, done = path.stat().st_size, 0
    text: Text = partial(read_text, path, request.without_progress())
    try:
        for batch in _read_array_as_lines(text, request):
            yield replace(batch, locate=locate_from(done, "record"))
            done += len(batch.frame)
    except RefusalError:  # Only a parser can tell whether the fault is the file's or the cut's.
        yield from _batch(*_parse_document(text, path, request), path, request, skip=done)
    request.advance(size)


def preview(path: Path, request: Request) -> Batch | None:
    text, is_whole = read_shortened(path, request.options.encoding, read_version(path))
    try:
        value = from_json(text, allow_partial=not is_whole)
    except ValueError:
        return None
    records, are_lines = _find_records([value], path, request)
    # The start of any layout but an array of records may lack whole columns.
    return next(_batch(records, are_lines, path, request)) if is_whole or isinstance(records, list) else None


def _batch(records: Iterable[Any], are_lines: bool, path: Path, request: Request, skip: int = 0) -> Iterator[Batch]:
    if are_lines and request.options.records:
        placed = expand_lines(enumerate(records, 1), "record", path, request)
        return batch_records(placed, request, make_text_series, None, PARSED_AT_ONCE)
    return batch_records(records, request, make_text_series, "record", PARSED_AT_ONCE, skip=skip)


def _read_array_as_lines(text: Text, request: Request) -> Iterator[Batch]:
    """Read an array of records as JSON Lines, which is several times faster. A wrong cut leaves an invalid line."""
    # Line ends inside a record become other white space. Cutting after a colon never splits the `},{` between two.
    pieces = (piece.text.replace(b"\n", b"\r") for piece in cut_at_line_ends(text(), end=b":"))
    before, _, first = next(pieces, b"").partition(b"[")
    parser, closed = JsonLinesParser(request), False
    if not (before.strip() or request.options.records) and (opening := FIRST_KEY.match(first)):
        for lines, line, _ in cut_at_line_ends(
            _break_between_records(piece, opening[1]) for piece in chain([first], pieces)
        ):
            closed = (lines[-100:].rstrip() or lines.rstrip()).endswith(b"]")
            yield parser.batch(lines[: lines.rindex(b"]")] if closed else lines, line)
    if not closed:
        raise RefusalError("invalid_json", "this is not one array of records.")


def _break_between_records(piece: bytes, first_key: bytes) -> bytes:
    """Put a line end between records. If they hold arrays of objects, their first key tells them from those."""
    key = first_key if b"[" in piece and re.search(rb"\[\s*+\{", piece) else b""
    between = re.search(rb"\}\s*+,\s*+\{" + re.escape(key), piece)
    return piece.replace(between[0], b"}\n{" + key) if between else piece


def _parse_document(text: Text, path: Path, request: Request) -> tuple[Iterable[Any], bool]:
    """Return a document's records, and whether the path `data.records` has yet to be followed inside each."""
    whole = read_up_to_limit(text())
    if len(whole) <= limits.RECORD_BYTES:
        return _find_records(parse_json(whole.decode(), 1, SEQUENCE), path, request)
    is_array = next(check_depth([whole])).lstrip().startswith(b"[")
    prefix = "item" if is_array else _find_prefix(_parse_incrementally(text(), ijson.parse), request)
    records = _parse_incrementally(text(), partial(ijson.items, prefix=prefix, map_type=RepeatedKeysDict))
    return records, prefix in ("", "item")


def _find_records(values: list[Any], path: Path, request: Request) -> tuple[Iterable[Any], bool]:
    if len(values) != 1:
        return values, True
    (value,) = values
    if request.options.records:
        lines = find_lines(value, request)
        return (find_rows_at(value, request), False) if lines is None else (lines, True)
    is_one_row = LINE_SUFFIXES & set(path.suffixes) and _is_one_row(value, request)
    return values if is_one_row else find_rows(value, request), False


def _is_one_row(value: Any, request: Request) -> bool:
    """Whether the only value of a .jsonl file is a row, and not an object around the rows."""
    return isinstance(value, dict) and count_wanted_values(value, request) >= max(
        1, count_wanted_in_arrays(value, request)
    )


def _find_prefix(events: Iterator[tuple[str, str, Any]], request: Request) -> str:
    """Find the ijson prefix of the records in a text that starts with an object."""
    arrays: dict[str, None] = {}
    objects = 0
    for place, event, _ in events:
        if event == "start_map" and not place:
            objects += 1
        if objects > 1:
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
        raise several_tables_error(paths)
    return f"{paths[0]}.item"


def _parse_incrementally(chunks: Iterator[bytes], parser: Callable[..., Iterator[Any]]) -> Iterator[Any]:
    """Run one of ijson's parsers over the text, and refuse any single value that is too large."""
    unparsed_bytes = 0

    def pieces() -> Iterator[bytes]:
        nonlocal unparsed_bytes
        for text, line, _ in cut_at_line_ends(chunks, end=b","):
            if unparsed_bytes > limits.RECORD_BYTES:
                raise too_large_error(line)
            unparsed_bytes += len(text)
            yield CONSTANT.sub(lambda match: b'":' + json.dumps(CONSTANTS[match[1].decode()]).encode(), text)

    try:
        # The pieces must stay large: ijson reads an unfinished string again from its start with each of them.
        for value in parser(ijson.from_iter(check_depth(pieces())), multiple_values=True):
            unparsed_bytes = 0
            yield value
    except (ijson.JSONError, ValueError) as error:
        raise damaged_file_error("JSON", error) from None
