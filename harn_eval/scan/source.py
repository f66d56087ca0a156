"""Where rows come from: files, or a table in memory. Certifying, serving and monitoring all read a `Source`."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import polars as pl

from harn_eval import limits
from harn_eval.column_names import fold, is_like_a_sampling_chance, is_like_a_weight, is_like_an_id, is_like_an_item
from harn_eval.formats import parquet
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.extraction.layout import find_by_products
from harn_eval.formats.extraction.results import read_results
from harn_eval.formats.memory import read_rows
from harn_eval.formats.nested import make_text_series
from harn_eval.formats.readers import preview_file
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.rows.spec import ReadSpec
from harn_eval.rows.values import is_scalar
from harn_eval.scan.batches import add_file_column, coalesce, read_batches, read_files
from harn_eval.scan.files import SourceFile, find_files
from harn_eval.scan.folders import is_partitioned_table, read_partitions
from harn_eval.tally.parquet import is_tally

_CHECKED_NAMES = (is_like_an_id, is_like_an_item, is_like_a_weight, is_like_a_sampling_chance)
_HEAD_BYTES = 1 << 16
_RESULT_KEYS = re.compile(rb'"(inference_result|explainability_info|_confidence)"\s*:')


@dataclass(frozen=True)
class Source:
    # For messages.
    name: str
    files: Sequence[SourceFile] = ()
    table: Any = None
    # Whether the files are a document extractor's results, one for each document.
    is_extraction: bool = False
    # Whether these are only some of the files: those that one Dask worker reads.
    is_partial: bool = False
    # Whether it is a table that no holdout or rows to fit on will be compared with.
    is_only_input: bool = False

    @classmethod
    def of_paths(cls, patterns: Sequence[str], *, is_extraction: bool) -> Self:
        files = _find_extraction_results(patterns) if is_extraction else find_files(patterns)
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        return cls(f"{files[0].path}{more}", files, is_extraction=is_extraction)

    @cached_property
    def tallies(self) -> list[SourceFile]:
        """The files that are stored tallies, and not rows."""
        return [file for file in self.files if is_tally(file.path)]

    @cached_property
    def row_files(self) -> list[SourceFile]:
        tallies = set(self.tallies)
        return [file for file in self.files if file not in tallies]

    @property
    def can_be_read_again(self) -> bool:
        return not isinstance(self.table, Iterator)

    @property
    def is_parquet(self) -> bool:
        with suppress(OSError, IndexError), self.files[0].path.open("rb") as file:  # Reading will say what is wrong.
            return parquet.recognises(file.read(8))
        return False

    def batches(self, request: Request) -> Iterator[Batch]:
        """Yield the rows in order, with small batches concatenated."""
        batches = self._read(request, Counter())
        return coalesce(batches) if self.files else batches

    def preview(self, request: Request) -> Batch | None:
        """Return the first rows, if the first file is large and in a format that is loaded whole."""
        if not self.row_files or self.is_extraction:
            return None
        file = self.row_files[0]
        batch = preview_file(file.path, request)
        return add_file_column(next(read_batches(file, request, batch)), file, request) if batch else None

    def batches_to_check(
        self, request: Request, rows_by_file: Counter[SourceFile], is_refused: Callable[[Batch], bool] = lambda _: False
    ) -> Generator[Batch, None, None]:
        """Yield the rows as they are read, with the unused columns that the checks look at, and count each file's.

        The first rows show which columns there are. Nothing more is read if `is_refused` says so of them.
        """
        batches, preview = self._read(request, rows_by_file), self.preview(request)
        first = preview or next(batches, None)
        if first is None or is_refused(first):
            return
        if names := self.find_columns_to_check(first, request):
            rows_by_file.clear()
            # A hash would not match the same vector in another input, which matters unless the rows have a unit.
            may_hash = not self.files and (self.is_only_input or first.find_columns(request.unit_columns))
            to_hash = frozenset(name for name in names if may_hash and not request.wants(name))
            batches = self._read(replace(request, wanted=request.wanted | names, columns_to_hash=to_hash), rows_by_file)
        elif not preview:
            yield first
        yield from batches

    def find_columns_to_check(self, first: Batch, request: Request) -> set[str]:
        """Name the columns of the first batch that the checks look at, and that the request lacks."""
        is_small = first.size < limits.WHOLE_ROWS and sum(file.size for file in self.files) <= limits.WHOLE_BYTES
        # One reader may give columns that it was not asked for, where the next file's would not.
        names = [*first.unread_columns, *(first.frame.columns if len(self.files) > 1 else [])]
        checked = list(filter(_is_always_checked, names))
        if is_small and first.find_columns(request.unit_columns):
            # Nested values are slow to read, and serve only to show copies, which add no evidence under a unit.
            checked += [name for name in names if "." not in name]
        elif is_small:
            whole = [first.enclosing_lists.get(name, name) for name in names]
            # Asking for a path inside a column would change how that column is read.
            outer = tuple(f"{fold(name)}." for name in (*whole, *first.frame.columns))
            checked += [name for name in whole if "." not in name or not fold(name).startswith(outer)]
        return self._select_to_request(checked, first, request)

    def find_late_columns(self, batch: Batch, request: Request) -> set[str]:
        """Name the columns that any batch left unread, though the checks look at them in inputs of every size."""
        return self._select_to_request(filter(_is_always_checked, batch.unread_columns), batch, request)

    def _select_to_request(self, names: Iterable[str], batch: Batch, request: Request) -> set[str]:
        if not self.can_be_read_again or batch.scored or batch.computed:  # A log's reader has its units.
            return set()
        spellings = Counter(map(fold, (*batch.frame.columns, *batch.unread_columns)))
        return {name for name in map(fold, names) if spellings[name] <= 1} - request.wanted

    def _read(self, request: Request, counts: Counter[SourceFile]) -> Iterator[Batch]:
        if not self.files:
            return read_rows(self.table, request)
        if self.is_extraction and request.options.format in (None, "extraction"):
            return self._read_documents(request, counts)
        return self._read_tables(request, counts)

    def _read_tables(self, request: Request, counts: Counter[SourceFile]) -> Iterator[Batch]:
        for file, batch in read_files(self.row_files, request):
            file_spans = {} if counts[file] else {str(file.path.absolute()): slice(0, batch.size)}
            counts[file] += batch.size
            yield replace(batch, file_spans=file_spans)

    def _read_documents(self, request: Request, counts: Counter[SourceFile]) -> Iterator[Batch]:
        if not self.row_files:
            return
        by_path = {str(file.path.absolute()): file for file in self.row_files}
        columns = {file.path: {"file": file.name, **read_partitions(file.path)} for file in self.row_files}
        every_result = [] if self.is_partial else [file.path for file in self.files]
        for batch in read_results(columns, request, every_result):
            counts.update({by_path[path]: span.stop - span.start for path, span in batch.file_spans.items()})
            yield batch

    def digest(self, request: Request) -> str:
        """Hash the source, which is one file or a table in memory."""
        with suppress(OSError, IndexError):
            return self.files[0].sha256()
        digest = hashlib.sha256()
        for batch in self.batches(request):
            digest.update(pl.DataFrame(map(as_csv_column, batch.frame)).write_csv().encode())
        return digest.hexdigest()


def _is_always_checked(name: str) -> bool:
    return any(is_like(name) for is_like in _CHECKED_NAMES)


def read_sources(sources: Sequence[Source], request: Request) -> Iterator[Batch]:
    """Yield the rows of each source in turn. Small ones share a batch, whose `sources` tell their rows apart."""
    if all(source.files and not source.is_extraction for source in sources):
        positions = {file: position for position, source in enumerate(sources) for file in source.row_files}
        batches = ((positions[file], batch) for file, batch in read_files(list(positions), request))
    else:
        batches = ((position, batch) for position, source in enumerate(sources) for batch in source.batches(request))
    return coalesce(replace(batch, sources=((position, batch.size),)) for position, batch in batches)


def as_csv_column(column: pl.Series) -> pl.Series:
    """Turn a column of lists, structs or other values that a CSV cannot hold into text."""
    return column if is_scalar(column) else make_text_series(column.to_list()).alias(column.name)


def paths_in(rows: Any) -> list[str] | None:
    """Return the paths and globs that the user passed as rows, or None if they passed a table."""
    paths = rows if isinstance(rows, list | tuple) else [rows]
    return list(map(os.fspath, paths)) if all(isinstance(path, str | PathLike) for path in paths) else None


def make_sources(rows: Any) -> list[Source]:
    """Make a source for each file that a path, a glob or a list of them names, or one for a table."""
    if (patterns := paths_in(rows)) is None:
        return [Source("rows", table=list(rows) if isinstance(rows, Iterator) else rows)]  # It may be read twice.
    if not patterns:
        return []
    whole = Source.of_paths(patterns, is_extraction=_holds_extraction_results(patterns[0]))
    return [replace(whole, name=file.name, files=[file]) for file in whole.files]


def make_named_sources(rows: Any) -> list[Source]:
    """Make a source for each table in a dict. Anything else, a dict of columns too, goes to `make_sources`."""

    def is_table(value: Any) -> bool:
        is_records = isinstance(value, list) and all(isinstance(row, Mapping) for row in value)
        return is_records or isinstance(value, Mapping) or hasattr(value, "columns")

    if isinstance(rows, Mapping) and all(map(is_table, rows.values())):
        return [Source(str(name), table=table) for name, table in rows.items()]
    return make_sources(rows)


def list_files(sources: Iterable[Source]) -> list[SourceFile]:
    return [file for source in sources for file in source.files]


def _find_extraction_results(patterns: Sequence[str]) -> list[SourceFile]:
    files = find_files(patterns, documents=True)
    unwanted = find_by_products([file.path for file in files])
    return [file for file in files if file.path not in unwanted] or files


def _holds_extraction_results(pattern: str) -> bool:
    with suppress(RefusalError, OSError):
        if is_partitioned_table(Path(pattern)):  # OSError unless it is a folder
            return False
    if pattern.lower().endswith((".json", "/")) or Path(pattern).is_dir():
        with suppress(RefusalError, OSError), _find_extraction_results([pattern])[0].path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            return head.lstrip().startswith(b"{") and bool(_RESULT_KEYS.search(head))
    return False


def with_truth_folder(spec: ReadSpec) -> ReadSpec:
    """Set `data.truth`, if the answers are extraction results and `data.labels` names their truth files."""
    data = spec.data
    if data.truth or not data.paths:
        return spec
    if not (data.format == "extraction" if data.format else _holds_extraction_results(data.paths[0])):
        return spec
    if data.labels:
        named = {file.path.absolute() for file in find_files(data.labels, documents=True)}
        given = as_local(data.labels[0]).absolute()
        is_whole = len(data.labels) == 1 and given.is_dir()
        folder = given if is_whole else Path(os.path.commonpath([path.parent for path in named]))
        # Any other file there would count as a document that was never extracted.
        if named == set(folder.rglob("*.json")):
            return spec.with_keys({"data.truth": str(folder), "data.labels": []})
    detail = f"{data.paths[0]}: these are extraction results, which are scored against one truth file each."
    remedy = "Put the truth files in a folder of their own, and add data.truth=FOLDER. For a table, data.format=json."
    raise RefusalError("missing_label", f"{detail} {remedy}")
