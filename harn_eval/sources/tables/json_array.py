"""A JSON document, or several in a row. One too large to hold is streamed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ijson

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables.columns import record_batches, text_series
from harn_eval.sources.tables.json_rows import PARSED_AT_ONCE
from harn_eval.sources.tables.json_shapes import (
    names_in_arrays,
    own_names,
    rows_at,
    rows_in,
    rows_of_lines,
    several_tables,
)
from harn_eval.sources.tables.json_text import CONSTANTS, SEQUENCE, Record, parse_json, up_to_limit, within_depth
from harn_eval.sources.tables.stream import damaged, line_blocks, record_too_large, text_chunks

LINE_SUFFIXES = {".jsonl", ".ndjson"}
# ijson takes no NaN, which Python writes. No quote that opens a string can come before these.
CONSTANT = re.compile(rb'":(?<=[^\s\\:,\[{]":) ?(NaN|-?Infinity)')


def recognises(head: bytes) -> bool:
    """An object, or an array that is more than a bracketed name at the start of a table."""
    start = rb'\s*+(?:\{\s*+["\'}]|\[\s*+(?:[\[\]{]|(?:"[^"\n]*+"|[-+.\w]++)\s*+(?:,|\]\s*+\Z)))'
    return re.match(start, head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    unreported = replace(request, advance=lambda _: None)
    text = up_to_limit(text_chunks(path, unreported))
    if len(text) > limits.RECORD_BYTES:
        is_array = next(within_depth([text])).lstrip().startswith(b"[")
        prefix = "item" if is_array else _prefix(_streamed(text_chunks(path, unreported), ijson.parse), request)
        records = _streamed(text_chunks(path, request), partial(ijson.items, prefix=prefix, map_type=Record))
        yield from _batches(records, path, request, are_lines=prefix in ("", "item"))
        return
    values = parse_json(text.decode(), 1, SEQUENCE)
    request.advance(path.stat().st_size)
    if len(values) != 1:
        yield from _batches(values, path, request, are_lines=True)
    elif request.data.records and isinstance(values[0], list):
        yield from _batches(values[0], path, request, are_lines=True)
    elif request.data.records:
        yield from _batches(rows_at(values[0], request), path, request)
    elif LINE_SUFFIXES & set(path.suffixes) and _is_one_row(values[0], request):
        yield from _batches(values, path, request)
    else:
        yield from _batches(rows_in(values[0], request), path, request)


def _is_one_row(value: Any, request: Request) -> bool:
    """Only a file's name tells a lone record from an object around an array."""
    return isinstance(value, dict) and own_names(value, request) >= max(1, names_in_arrays(value, request))


def _batches(records: Iterable[Any], path: Path, request: Request, *, are_lines: bool = False) -> Iterator[Batch]:
    if are_lines and request.data.records:
        placed = rows_of_lines(enumerate(records, 1), "record", path, request)
        return record_batches(placed, request, text_series, None, PARSED_AT_ONCE)
    return record_batches(records, request, text_series, "record", PARSED_AT_ONCE)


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
    paths = [request.data.records] if request.data.records in arrays else paths
    if not paths or request.data.records not in (None, *paths):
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
