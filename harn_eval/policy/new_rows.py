"""Where the rows that a policy meets come from: files, globs and tables in memory."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import polars as pl

from harn_eval.formats import parquet
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import text_series
from harn_eval.formats.memory import read_rows
from harn_eval.rows.values import is_scalar
from harn_eval.safe_csv import unescaped
from harn_eval.scan.changes import refusing_changes
from harn_eval.scan.files import SourceFile, find_files, named_batches
from harn_eval.scan.sheet import AUDIT_ID


@dataclass(frozen=True)
class Source:
    """A file, or a table in memory."""

    name: str
    rows: Any
    is_extraction: bool = False

    def batches(self, request: Request) -> Iterator[Batch]:
        if not isinstance(self.rows, SourceFile):
            yield from read_rows(self.rows, request)
            return
        if self.is_extraction and request.options.format in (None, "extraction"):
            from harn_eval.formats.extraction import unjudged

            yield unjudged.read(self.rows.path, self.name, request)
            return
        with refusing_changes([self.rows]):
            batches = named_batches(self.rows, request)
            yield from map(_unescaped, batches) if request.wants(AUDIT_ID) else batches

    @property
    def is_parquet(self) -> bool:
        if not isinstance(self.rows, SourceFile):
            return False
        with suppress(OSError), self.rows.path.open("rb") as file:  # Reading will say what is wrong with it.
            return parquet.recognises(file.read(8))
        return False

    def digest(self, request: Request) -> str:
        if isinstance(self.rows, SourceFile):
            with suppress(OSError):
                return self.rows.sha256()
        digest = hashlib.sha256()
        for batch in self.batches(request):
            digest.update(pl.DataFrame(map(as_plain, batch.frame)).write_csv().encode())
        return digest.hexdigest()


def as_plain(column: pl.Series) -> pl.Series:
    """With text for what a CSV cannot hold."""
    return column if is_scalar(column) else text_series(column.to_list()).alias(column.name)


def _unescaped(batch: Batch) -> Batch:
    """Undoes what made an audit sheet safe to open: apostrophes, and stand-ins for control characters."""
    if not batch.present([AUDIT_ID]):
        return batch
    restored = (unescaped(column) for column in batch.frame if column.dtype == pl.String)
    return replace(batch, frame=batch.frame.with_columns(restored))


def sources_of(rows: Any) -> list[Source]:
    """From a path or a glob, a list of those, or a table."""
    paths = rows if isinstance(rows, list | tuple) else [rows]
    if all(isinstance(path, str | PathLike) for path in paths):
        from harn_eval.scan.truth import find_results, names_results

        patterns = list(map(str, paths))
        are_results = bool(patterns) and names_results(patterns[0])
        return [
            Source(file.name, file, are_results) for file in (find_results if are_results else find_files)(patterns)
        ]
    return [Source("rows", list(rows) if isinstance(rows, Iterator) else rows)]  # It may be read twice.


def files_of(sources: Iterable[Source]) -> list[SourceFile]:
    return [source.rows for source in sources if isinstance(source.rows, SourceFile)]


def batches_named(rows: Any) -> list[Source]:
    """As `sources_of`, or from a dict of tables. A dict of columns is one table."""

    def is_table(value: Any) -> bool:
        is_records = isinstance(value, list) and all(isinstance(row, Mapping) for row in value)
        return is_records or isinstance(value, Mapping) or hasattr(value, "columns")

    if isinstance(rows, Mapping) and all(map(is_table, rows.values())):
        return [Source(str(name), table) for name, table in rows.items()]
    return sources_of(rows)
