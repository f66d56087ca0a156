"""A JSON array of records, alone or inside an object, streamed as if it were JSON Lines."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables import json_lines
from harn_eval.sources.tables.json_rows import JsonRows
from harn_eval.sources.tables.json_text import Scanner, invalid_json
from harn_eval.sources.tables.stream import BLOCK_BYTES, next_block, open_text_bytes, record_too_large

LAYOUT_REMEDY = 'Save one array of records, as `to_json(orient="records")` does in pandas, or JSON Lines.'


def recognises(head: bytes) -> bool:
    return re.match(rb'\s*+(?:\{\s*+["\'}]|\[\s*+[\[\]{])', head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    with open_text_bytes(path, replace(request, advance=lambda _: None)) as stream:
        found = _find_array(stream)
    if found is None:
        yield from json_lines.read(path, request)
        return
    start, wrapped = found
    with open_text_bytes(path, request) as stream:
        line = 1
        for offset in range(0, start, BLOCK_BYTES):
            line += stream.read(min(BLOCK_BYTES, start - offset)).count(b"\n")
        yield from _batches(stream, line, wrapped, JsonRows(request))


def _find_array(stream: BinaryIO) -> tuple[int, bool] | None:
    """The offset just inside the array, and whether an object is around it. None for JSON Lines."""
    text = stream.read(BLOCK_BYTES)
    if text.lstrip().startswith(b"["):
        return text.index(b"[") + 1, False
    if not text.lstrip().startswith(b"{"):
        return None
    scanner, offset, starts, nested = Scanner(), 0, [], False
    last_array, last_mark = np.array([-1]), 0
    while text:
        positions, steps, depths = scanner.scan(text)
        last_mark = offset + int(positions[-1]) if len(positions) else last_mark
        if offset - last_mark > limits.RECORD_BYTES:
            raise record_too_large(scanner.line)
        closed = np.flatnonzero(depths == 0)
        if len(closed) and _has_more(text[positions[closed[0]] + 1 :], stream):
            return None
        # An array of records is a "[" at depth 2 whose next mark is a "{".
        marks = np.frombuffer(text, np.uint8)[positions]
        arrays = np.where((marks == ord("[")) & (depths == 2), positions + offset, -1)
        arrays = np.concatenate((last_array, arrays))
        starts += arrays[:-1][(arrays[:-1] >= 0) & (marks == ord("{"))][:2].tolist()
        last_array = arrays[-1:]
        nested = nested or bool(((steps == 1) & (depths == 2)).any())
        offset += len(text)
        text = stream.read(BLOCK_BYTES)
    if scanner.depth and not starts and scanner.line == 1:
        return None
    if scanner.depth:
        raise invalid_json(scanner.line, "the object is never closed")
    if len(starts) == 1:
        return starts[0] + 1, True
    if not nested and scanner.line <= 2:
        return None
    amount = "several arrays" if starts else "no array"
    raise RefusalError("unknown_format", f"this JSON object holds {amount} of records. {LAYOUT_REMEDY}")


def _has_more(rest: bytes, stream: BinaryIO) -> bool:
    while not rest.strip():
        if not (rest := stream.read(BLOCK_BYTES)):
            return False
    return True


def _batches(stream: BinaryIO, line: int, wrapped: bool, rows: JsonRows) -> Iterator[Batch]:
    scanner, pending, done = Scanner(line), b"", 0
    while block := next_block(stream, pending):
        positions, steps, depths = scanner.scan(block)
        closing = positions[depths < 0][:1]
        ends = positions[(steps == 0) & (depths == 0)]
        if len(closing):
            ends = np.append(ends[ends < closing[0]], closing)
        text, ends = pending + block, ends + len(pending)
        cut = ends[-1] + 1 if len(ends) else 0
        text, pending = text[:cut], text[cut:]
        if text[:-1].strip():
            yield _batch(rows, text, ends, line, done)
        elif len(closing) and not done:
            yield Batch(pl.DataFrame(), lambda _: "the array")
        line, done = line + text.count(b"\n"), done + len(ends)
        if len(closing):
            if not wrapped and _has_more(pending, stream):
                raise RefusalError("invalid_json", f"line {line}: more follows the array. {LAYOUT_REMEDY}")
            return
        if len(pending) > limits.RECORD_BYTES:
            raise record_too_large(line + _leading_lines(pending))
    raise invalid_json(scanner.line, "the array is never closed")


def _batch(rows: JsonRows, text: bytes, ends: NDArray[np.intp], first_line: int, done: int) -> Batch:
    # To JSON a carriage return is just like a line feed, which is then free to end each record.
    codes = np.frombuffer(text.replace(b"\n", b"\r"), np.uint8).copy()
    codes[ends] = ord("\n")

    def line_of(index: int) -> int:
        start = ends[index - 1] + 1 if index else 0
        return first_line + text.count(b"\n", 0, start) + _leading_lines(text[start : ends[index]])

    return rows.batch(codes.tobytes(), line_of, lambda i: f"line {line_of(i)}, record {done + i + 1}")


def _leading_lines(text: bytes) -> int:
    return text.count(b"\n", 0, len(text) - len(text.lstrip()))
