"""JSON Lines: one record a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import batch_records, text_series
from harn_eval.formats.json_rows import PARSED_AT_ONCE, JsonRows
from harn_eval.formats.json_shapes import expand_lines
from harn_eval.formats.json_text import DECODER, read_json_lines
from harn_eval.formats.stream import cut_at_line_ends, read_text


def recognises(head: bytes) -> bool:
    """Whether the first two lines each start a record, and the first is not several."""
    first = re.match(rb"\s*+(\{[^\n]*[^\s\[,:])\s*\n\s*+\{", head)
    return first is not None and not re.search(rb'\}\s*+\{\s*+"', first[1])


def read(path: Path, request: Request) -> Iterator[Batch]:
    if request.options.records:
        placed = expand_lines(read_json_lines(path, request, DECODER), "line", path, request)
        yield from batch_records(placed, request, text_series, None, PARSED_AT_ONCE)
        return
    rows = JsonRows(request)
    for line, text in cut_at_line_ends(read_text(path, request)):
        if not text.isspace():
            yield rows.batch(text, line)
