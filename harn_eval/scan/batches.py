"""The batches of a list of files, each knowing its file. Small ones are joined, since each has a fixed cost."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.csv.reader import read_together
from harn_eval.formats.readers import read_file
from harn_eval.refusal import RefusalError
from harn_eval.rows.roles import FILE
from harn_eval.scan.files import SourceFile
from harn_eval.scan.folders import partitions

SMALL_FILE_BYTES = 64 << 10
FILES_AT_ONCE = 512
_ENOUGH_ROWS = 50_000
_ENOUGH_BYTES = 4 << 20


def batches_of_each(sources: Sequence[SourceFile], request: Request) -> Iterator[tuple[SourceFile, Batch]]:
    """As `named_batches` for one file after another, but quicker on many small tables."""
    are_tables = request.options.format in (None, "csv", "tsv") and not request.options.truth
    for start in range(0, len(sources), FILES_AT_ONCE):
        some = sources[start : start + FILES_AT_ONCE]
        small = [source.path for source in some if are_tables and source.size < SMALL_FILE_BYTES]
        parsed = read_together(small, request) if len(small) > 1 else {}
        for source in some:
            request.advance(source.size * (source.path in parsed))
            yield from ((source, batch) for batch in named_batches(source, request, parsed.get(source.path)))


def named_batches(source: SourceFile, request: Request, parsed: Batch | None = None) -> Iterator[Batch]:
    """The file's batches, with its name as the column `file` where that is wanted and the rows have none."""
    for batch in batches_of(source, request, parsed):
        yield _with_columns(batch, {FILE: source.name}, request) if FILE in request.wanted else batch


def batches_of(source: SourceFile, request: Request, parsed: Batch | None = None) -> Iterator[Batch]:
    """The file's batches, with the columns of its folders, and with its path in every place that they name."""
    columns = partitions(source.path)
    try:
        for batch in [parsed] if parsed else read_file(source.path, replace(request, folder=source.folder)):
            batch = replace(batch, locate=partial(_in_file, source.path, batch))
            yield _with_columns(batch, columns, request) if columns else batch
    except RefusalError as error:
        joiner = ", " if re.match(r"(line|row|record|sheet) ", error.detail) else ": "
        raise RefusalError(error.reason, f"{source.path}{joiner}{error.detail}", error.rows, error.choices) from None
    except OSError as error:
        detail = f"{source.path}: cannot be read ({error.strerror or error}). Check the file."
        raise RefusalError("unreadable_file", detail) from None


def _with_columns(batch: Batch, values: Mapping[str, str | None], request: Request) -> Batch:
    """One value for all rows in each column that they lack."""
    new = [name for name in values if fold(name) not in batch.by_fold]
    kept = [name for name in new if request.whole or request.wants(name)]
    columns = [pl.repeat(values[name], len(batch.frame), dtype=pl.String).alias(name) for name in kept]
    unread = (*batch.unread_columns, *(name for name in new if name not in kept))
    return replace(batch, frame=batch.frame.with_columns(columns), unread_columns=unread)


def _in_file(path: Path, batch: Batch, row: int) -> str:
    return f"{path}, {batch.locate(row)}"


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
