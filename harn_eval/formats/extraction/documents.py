"""Turns scored documents into batches, many to a frame, since a frame costs more than a document does."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from harn_eval.formats.batch import FIELD, IS_EMPTY, RECORD, STATUS, Batch, Request
from harn_eval.formats.extraction.join import Cell
from harn_eval.formats.extraction.layout import DocumentName
from harn_eval.formats.logs.records import Row, RowBuffer
from harn_eval.formats.nested import as_text
from harn_eval.refusal import quote

_BATCH_CELLS = 25_000
# Tells the cells of one field apart, for `show`.
ADDRESS = "cell_address"
# A result's `id` is the whole document's, and would be taken for each cell's.
_TAKEN = {"document", "folder", "run", FIELD, IS_EMPTY, STATUS, "id"}


class Document(NamedTuple):
    source: DocumentName
    # Its cells, or the reason that it is excluded. An excluded document gives one row.
    cells: list[Cell] | str
    # The other fields of its result.
    others: Row
    # Its result file, where a batch is to name it.
    path: Path | None = None

    @property
    def size(self) -> int:
        return 1 if isinstance(self.cells, str) else len(self.cells)


def batch_documents(documents: Iterable[Document], request: Request) -> Iterator[Batch]:
    fields, size = RowBuffer(request), 0
    waiting: list[tuple[Document, Row]] = []
    for document in documents:
        shared = _identify(document) | fields.pick_fields(document.others, _TAKEN)
        if waiting and (size >= _BATCH_CELLS or shared.keys() != waiting[0][1].keys()):
            yield _make_batch(waiting, fields, request)
            waiting, size = [], 0
        if document.size:
            waiting.append((document, shared))
            size += document.size
    if waiting:
        yield _make_batch(waiting, fields, request)


def _identify(document: Document) -> Row:
    source, cells = document.source, document.cells
    # Folders of one name can hold different runs, and neither their place nor row order should matter.
    content = cells if isinstance(cells, str) else sorted(ascii(cell[1:4]) for cell in cells)
    run = " ".join(filter(None, (*source, hashlib.sha256("".join(content).encode()).hexdigest()[:16])))
    return {"document": as_text(source.document), "folder": as_text(source.folder), "run": as_text(run)}


def _make_batch(waiting: list[tuple[Document, Row]], fields: RowBuffer, request: Request) -> Batch:
    documents, shared = zip(*waiting, strict=True)
    sizes, name = [document.size for document in documents], cache(as_text)
    starts = [0, *accumulate(sizes)]
    outcomes: list[tuple[str | None, bool | None, float | None, str | None, bool]] = []
    for document in documents:
        if isinstance(document.cells, str):
            outcomes.append((None, None, None, document.cells, False))
            continue
        for _, field, correct, confidence, absence, is_empty in document.cells:
            if correct is None:
                outcomes.append((name(field), None, confidence, "not_extracted", is_empty))
            elif confidence is None:
                outcomes.append((name(field), None, None, absence, is_empty))
            else:
                outcomes.append((name(field), correct, confidence, None, is_empty))
    types = {FIELD: pl.String, "correct": pl.Boolean, "confidence": pl.Float64, STATUS: pl.String, IS_EMPTY: pl.Boolean}
    cell_columns = pl.DataFrame(list(zip(*outcomes, strict=True)), types, orient="col")
    document_columns = pl.DataFrame(shared, dict.fromkeys(shared[0], pl.String))
    frame = document_columns[np.repeat(range(len(sizes)), sizes)].hstack(cell_columns)
    frame = frame.with_columns(pl.lit(0, pl.Int64).alias(RECORD))
    if request.wants(ADDRESS):
        cells = ([None] if isinstance(d.cells, str) else [as_text(c.address) for c in d.cells] for d in documents)
        frame = frame.with_columns(pl.Series(ADDRESS, list(chain.from_iterable(cells)), pl.String))

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        _, cells, _, path = documents[index]
        place = "the document" if isinstance(cells, str) else f"cell {quote(cells[row - starts[index]].address, 200)}"
        return f"{path}, {place}" if path else place

    spans = zip(documents, map(slice, starts, starts[1:]), strict=True)
    file_spans = {str(document.path.absolute()): span for document, span in spans if document.path}
    unread = fields.list_unread(frame.columns)
    return Batch(frame, locate, unread, slices=(FIELD,), whole_runs=True, scored=True, file_spans=file_spans)
