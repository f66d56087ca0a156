"""JSON Lines: one record a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables.json_rows import JsonRows
from harn_eval.sources.tables.stream import line_blocks, text_chunks


def recognises(head: bytes) -> bool:
    """Whether the first two lines each start a record."""
    return re.match(rb"\s*+\{[^\n]*[^\s\[,:]\s*\n\s*+\{", head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    rows = JsonRows(request)
    for line, text in line_blocks(text_chunks(path, request)):
        if not text.isspace():
            yield rows.batch(text, line)
