"""JSON Lines: one record a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import record_batches, text_series
from harn_eval.formats.json_rows import PARSED_AT_ONCE, JsonRows
from harn_eval.formats.json_shapes import rows_of_lines
from harn_eval.formats.json_text import DECODER, json_records
from harn_eval.formats.stream import line_blocks, text_chunks


def recognises(head: bytes) -> bool:
    """Whether the first two lines each start a record, and the first is not several."""
    first = re.match(rb"\s*+(\{[^\n]*[^\s\[,:])\s*\n\s*+\{", head)
    return first is not None and not re.search(rb'\}\s*+\{\s*+"', first[1])


def read(path: Path, request: Request) -> Iterator[Batch]:
    if request.options.records:
        placed = rows_of_lines(json_records(path, request, DECODER), "line", path, request)
        yield from record_batches(placed, request, text_series, None, PARSED_AT_ONCE)
        return
    rows = JsonRows(request)
    for line, text in line_blocks(text_chunks(path, request)):
        if not text.isspace():
            yield rows.batch(text, line)
