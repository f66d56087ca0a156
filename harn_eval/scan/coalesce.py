"""Joins small batches, since the boundary has a fixed cost for each."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

import polars as pl

from harn_eval.formats.batch import Batch

_ENOUGH_ROWS = 50_000
_ENOUGH_BYTES = 4 << 20


def joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    starts = [0, *accumulate(len(batch.frame) for batch in batches)]
    places = [batch.locate for batch in batches]

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return places[index](row - starts[index])

    return replace(
        batches[0],
        frame=pl.concat([batch.frame for batch in batches]).rechunk(),
        locate=locate,
        openings={
            path: slice(start + rows.start, start + rows.stop)
            for start, batch in zip(starts, batches, strict=False)
            for path, rows in batch.openings.items()
        },
    )


def _layout(batch: Batch) -> tuple[object, ...]:
    return (
        batch.frame.columns,
        batch.frame.dtypes,
        batch.group_by,
        batch.slices,
        batch.computed,
        batch.scored,
        batch.from_output,
    )


def coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    waiting: list[Batch] = []
    rows, size, layout = 0, 0.0, None
    for batch in batches:
        earlier, layout = layout, _layout(batch)
        if waiting and (layout != earlier or batch.spread is not None):
            yield joined(waiting)
            waiting, rows, size = [], 0, 0
        waiting.append(batch)
        rows += len(batch.frame) if batch.spread is None else _ENOUGH_ROWS
        if rows >= _ENOUGH_ROWS or (size := size + batch.frame.estimated_size()) >= _ENOUGH_BYTES:
            yield joined(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield joined(waiting)
