"""Reads a list of files into batches. Small batches are concatenated, since each has a fixed cost."""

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
from harn_eval.scan.folders import read_partitions

SMALL_FILE_BYTES = 64 << 10
FILES_AT_ONCE = 512
_ENOUGH_ROWS = 50_000
_ENOUGH_BYTES = 4 << 20


def read_files(files: Sequence[SourceFile], request: Request) -> Iterator[tuple[SourceFile, Batch]]:
    """Yield the batches of each file in turn. Small CSV files are parsed together, which is several times faster."""
    may_be_csv = request.options.format in (None, "csv", "tsv") and not request.options.truth
    for start in range(0, len(files), FILES_AT_ONCE):
        some = files[start : start + FILES_AT_ONCE]
        small = [file.path for file in some if may_be_csv and file.size < SMALL_FILE_BYTES]
        parsed = read_together(small, request) if len(small) > 1 else {}
        for file in some:
            if file.path in parsed:
                request.advance(file.size)
            for batch in read_batches(file, request, parsed.get(file.path)):
                yield file, add_file_column(batch, file, request)


def read_batches(file: SourceFile, request: Request, parsed: Batch | None = None) -> Iterator[Batch]:
    """Yield a file's batches, with its partition columns, and with its path in every message about them."""
    columns = read_partitions(file.path)
    try:
        for batch in [parsed] if parsed else read_file(file.path, replace(request, folder=file.folder)):
            batch = replace(batch, locate=partial(_locate_in_file, file.path, batch))
            yield _add_columns(batch, columns, request) if columns else batch
    except RefusalError as error:
        joiner = ", " if re.match(r"(line|row|record|sheet) ", error.detail) else ": "
        raise RefusalError(error.reason, f"{file.path}{joiner}{error.detail}", error.rows, error.choices) from None
    except OSError as error:
        detail = f"{file.path}: cannot be read ({error.strerror or error}). Check the file."
        raise RefusalError("unreadable_file", detail) from None


def add_file_column(batch: Batch, file: SourceFile, request: Request) -> Batch:
    return _add_columns(batch, {FILE: file.name}, request) if FILE in request.wanted else batch


def _add_columns(batch: Batch, values: Mapping[str, str | None], request: Request) -> Batch:
    """Add each column that the batch lacks, with one value for all of its rows."""
    new = [name for name in values if fold(name) not in batch.by_folded_name]
    kept = [name for name in new if request.all_columns or request.wants(name)]
    columns = [pl.repeat(values[name], len(batch.frame), dtype=pl.String).alias(name) for name in kept]
    unread = (*batch.unread_columns, *(name for name in new if name not in kept))
    return replace(batch, frame=batch.frame.with_columns(columns), unread_columns=unread)


def _locate_in_file(path: Path, batch: Batch, row: int) -> str:
    return f"{path}, {batch.locate(row)}"


def concatenate(batches: list[Batch]) -> Batch:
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
        unread_columns=tuple(dict.fromkeys(name for batch in batches for name in batch.unread_columns)),
        sources=tuple(source for batch in batches for source in batch.sources),
        file_spans={
            path: slice(start + rows.start, start + rows.stop)
            for start, batch in zip(starts, batches, strict=False)
            for path, rows in batch.file_spans.items()
        },
    )


def coalesce(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Concatenate consecutive small batches that are of one kind."""
    waiting: list[Batch] = []
    rows, size, kind = 0, 0.0, None
    for batch in batches:
        earlier, frame = kind, batch.frame
        kind = (
            frame.columns,
            frame.dtypes,
            batch.group_by,
            batch.slices,
            batch.computed,
            batch.scored,
            batch.from_output,
        )
        if waiting and (kind != earlier or batch.inverse is not None):
            yield concatenate(waiting)
            waiting, rows, size = [], 0, 0
        waiting.append(batch)
        rows += len(frame)
        if (
            batch.inverse is not None
            or rows >= _ENOUGH_ROWS
            or (size := size + frame.estimated_size()) >= _ENOUGH_BYTES
        ):
            yield concatenate(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield concatenate(waiting)
