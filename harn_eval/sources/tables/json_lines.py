"""JSON Lines: one record a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from harn_eval import limits
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables.json_rows import JsonRows
from harn_eval.sources.tables.stream import count_byte, next_block, open_text_bytes, record_too_large


def recognises(head: bytes) -> bool:
    """Whether the first two lines each start a record."""
    return re.match(rb"\s*+\{[^\n]*[^\s\[,:]\s*\n\s*+\{", head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    rows, line, pending, more = JsonRows(request), 1, b"", True
    with open_text_bytes(path, request) as stream:
        while more:
            block = next_block(stream, pending)
            more, text = bool(block), pending + block
            cut = text.rfind(b"\n") + 1 if more else len(text)
            text, pending = text[:cut], text[cut:]
            if text and not text.isspace():
                yield _batch(rows, text, line)
            line += count_byte(text, b"\n")
            if len(pending) > limits.RECORD_BYTES:
                raise record_too_large(line)


def _batch(rows: JsonRows, text: bytes, first_line: int) -> Batch:
    return rows.batch(text, lambda index: first_line + index, lambda index: f"line {first_line + index}")
