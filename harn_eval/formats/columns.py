"""Picks the wanted columns from nested records and typed frames, as flat columns named by dotted path."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import ASKED_AT, OPTIONS, OTHER_TEXTS, STATUS, WHOLE_SUFFIX, Batch, Request
from harn_eval.formats.header import duplicate_column_error
from harn_eval.formats.nested import (
    LISTS,
    get_children,
    hash_vectors,
    list_paths,
    make_child_path,
    make_text_series,
    parse_cell,
)
from harn_eval.refusal import RefusalError, quote

BATCH_ROWS = 500_000
MOST_UNREAD = 200
# The column names that are given to a table's unnamed index, and to labels that have no name.
INDEX, LABELS = "(column 1)", "expected"
_SCALAR_TYPES = {str, int, float, bool, type(None)}

Locate = Callable[[int], str]
Column = tuple[str, pl.Series]


class ColumnPicker:
    """Picks the wanted columns of one source, and keeps each in every batch once it has been seen."""

    def __init__(self, request: Request) -> None:
        self._request, self.all_columns = request, request.all_columns
        self._branches: dict[str, set[int]] = {}
        for path in request.wanted:
            parts = path.split(".")
            for depth, part in enumerate(parts[1:], 1):
                indices = self._branches.setdefault(".".join(parts[:depth]), set())
                if part.isdecimal() and len(part) < 10:
                    indices.add(int(part))
        self._names: dict[str, str] = {}
        self._unread: dict[str, None] = {}
        self._enclosing_lists: dict[str, str] = {}
        self._hashed: set[str] = set()

    def wants(self, path: str) -> bool:
        return path == INDEX or self._request.wants(path)

    def needs(self, path: str) -> bool:
        return self.wants(path) or self.has_wanted_children(path)

    def holds_probabilities(self, path: str) -> bool:
        """Whether a column's lists are wanted only for their numbers, so that their spelling need not be kept."""
        is_whole = self.wants(path) and not self.has_wanted_children(path)
        return is_whole and not self.all_columns and fold(path) in self._request.probability_columns

    def name_passed_through(self, path: str) -> str | None:
        """Name a top-level column that is kept only to be written out again, or return None if it is not one."""
        if self.all_columns and self.has_wanted_children(path):
            return path + WHOLE_SUFFIX
        return path if self.all_columns and not self.wants(path) else None

    def has_wanted_children(self, path: str) -> bool:
        """Whether some wanted path continues from this one, as `a.b` does from `a`."""
        return fold(path) in self._branches

    def from_records(
        self,
        records: Sequence[Mapping[Any, Any]],
        to_series: Callable[[list[Any]], pl.Series],
        prefix: str = "",
    ) -> Iterator[Column]:
        for key in dict.fromkeys(chain.from_iterable(records)):
            path = make_child_path(prefix, key)
            if not prefix and (name := self.name_passed_through(path)):
                yield name, to_series([record.get(key) for record in records])
            if self.needs(path):
                yield from self.from_values(path, [record.get(key) for record in records], to_series)
            else:
                self.note_unread(path, records[0].get(key))

    def from_values(
        self, path: str, values: list[Any], to_series: Callable[[list[Any]], pl.Series]
    ) -> Iterator[Column]:
        if self.has_wanted_children(path):
            values = list(map(parse_cell, values))
            yield from self.from_records([self._pick_children(path, value) for value in values], to_series, path)
            values = [None if isinstance(value, (Mapping, *LISTS)) else value for value in values]
            if all(value is None for value in values):
                return
        elif values and (isinstance(values[0], dict) or (isinstance(values[0], list) and dict in map(type, values[0]))):
            self.note_unread(path, values[0])  # What is meant may be inside.
        if fold(path) in self._request.columns_to_hash and not set(map(type, values)) <= _SCALAR_TYPES:
            values = list(map(hash_vectors, values))
            self._hashed.add(path)
        if self.wants(path):
            yield path, to_series(values)

    def _pick_children(self, path: str, value: Any) -> Mapping[Any, Any]:
        """Return an object's fields, or only the wanted items of a list, which can be long."""
        if isinstance(value, LISTS):
            return {index: value[index] for index in self._branches[fold(path)] if index < len(value)}
        return get_children(value)

    def expand_text(self, columns: Iterable[Column]) -> Iterator[Column]:
        """Replace each text column that a wanted path continues into by the wanted values inside its cells."""
        for path, values in columns:
            if self.has_wanted_children(path) and _is_text(values.dtype):
                yield from self.from_values(path, values.to_list(), make_text_series)
            else:
                yield path, values

    def select_from(self, frame: pl.DataFrame) -> list[Column]:
        return [(path, frame.select(column).to_series()) for path, column in self.from_schema(frame.schema)]

    def from_schema(self, schema: Mapping[str, Any]) -> list[tuple[str, pl.Expr]]:
        found: list[tuple[str, pl.Expr]] = []
        for index, (name, dtype) in enumerate(schema.items()):
            if copy := self.name_passed_through(path := make_child_path("", name)):
                found.append((copy, pl.nth(index)))
            found += self._from_type(path, pl.nth(index), dtype)
        return found

    def _from_type(self, path: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
        if _is_text(dtype) and self.has_wanted_children(path):
            yield path, column  # For `expand_text`
        elif self.wants(path) and not (dtype.is_nested() and self.has_wanted_children(path)):
            yield path, column.arr.first() if isinstance(dtype, pl.Array) and dtype.size == 1 else column
            if isinstance(dtype, pl.Struct):
                self.note_unread(path, dict.fromkeys(dtype.to_schema()))
        elif isinstance(dtype, pl.Struct):
            for index, field in enumerate(dtype.fields):
                yield from self._from_type(make_child_path(path, field.name), column.struct[index], field.dtype)
        elif isinstance(dtype, pl.List | pl.Array) and self.has_wanted_children(path):
            items = column.list if isinstance(dtype, pl.List) else column.arr
            for index in sorted(self._branches[fold(path)]):
                item = items.get(index, null_on_oob=True)
                yield from self._from_type(make_child_path(path, index), item, dtype.inner)
        else:
            self.note_unread(path)

    def note_unread(self, path: str, example: Any = None) -> None:
        """Remember a column's name for messages. If the example is nested, remember the paths inside it."""
        room = MOST_UNREAD - len(self._unread)
        for name in islice(list_paths(path, example), room):
            self._unread[name] = None
            if (end := name.find(".0.", len(path))) >= 0:
                self._enclosing_lists[name] = name[:end]

    def batch(self, columns: Iterable[Column], height: int, locate: Locate) -> Batch:
        """Make a batch, merging the columns whose names differ only in spelling under the first that was seen."""
        merged: dict[str, pl.Series] = {}
        for path, values in columns:
            name = self._names.setdefault(fold(path) if self.wants(path) else path, path)
            if name in merged:
                clashes = (merged[name].is_not_null() & values.is_not_null()).arg_true()
                if len(clashes) and self.wants(path):
                    raise duplicate_column_error(locate(clashes[0]), name, path, len(clashes))
                values = pl.select(pl.coalesce(merged[name].cast(pl.String), values.cast(pl.String))).to_series()
            merged[name] = values
        for name in self._names.values():
            if name not in merged:
                merged[name] = pl.repeat(None, height, dtype=pl.String, eager=True)
        frame = pl.DataFrame({name: merged[name] for name in self._names.values()} or None, height=height)
        unread = tuple(name for name in self._unread if name not in merged)
        return Batch(frame, locate, unread, enclosing_lists=dict(self._enclosing_lists), hashed=tuple(self._hashed))


def batch_frame(source: pl.DataFrame | pl.LazyFrame, request: Request) -> Iterator[Batch]:
    """Yield the wanted columns of a typed frame in batches, with their types unchanged."""
    picker = ColumnPicker(request)
    if request.most_rows:
        source = source.head(request.most_rows)
    wanted = picker.from_schema(source.collect_schema())
    if not wanted:
        yield picker.batch([], source.lazy().select(pl.len()).collect().item(), locate_from(0))
        return
    # The columns are numbered, since two paths may be spelled alike.
    selected = source.select(column.alias(str(number)) for number, (_, column) in enumerate(wanted))
    frames: Iterable[pl.DataFrame]
    if isinstance(selected, pl.DataFrame):
        frames = selected.iter_slices(BATCH_ROWS)
    else:
        frames = selected.collect_batches(chunk_size=BATCH_ROWS)
    paths, done = [path for path, _ in wanted], 0
    for frame in frames:
        yield picker.batch(picker.expand_text(zip(paths, frame, strict=True)), frame.height, locate_from(done))
        done += frame.height
    if not done:
        yield picker.batch(zip(paths, pl.DataFrame(schema=selected.collect_schema()), strict=True), 0, locate_from(0))


def batch_records(
    rows: Iterable[Any],
    request: Request,
    to_series: Callable[[list[Any]], pl.Series],
    unit: str | None,
    size: int,
    skip: int = 0,
) -> Iterator[Batch]:
    """Yield records in batches. `unit` names a row in messages; if it is None, `rows` are (place, record) pairs."""
    picker, done, rows = ColumnPicker(request), skip, islice(rows, skip, None)
    while records := list(islice(rows, request.most_rows or size)):
        if unit:
            locate = locate_from(done, unit)
        else:
            locate, records = [place for place, _ in records].__getitem__, [record for _, record in records]
        if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
            others = [row for row, record in enumerate(records) if not isinstance(record, Mapping)]
            detail = f"{locate(others[0])}: {quote(records[others[0]])} is not a record of names and values."
            raise RefusalError("invalid_rows", f'{detail} Give each row as {{"name": value}}.', len(others))
        yield picker.batch(picker.from_records(records, to_series), len(records), locate)
        done += len(records)
    if not done:
        yield picker.batch([], 0, locate_from(0))


def add_inner_columns(batches: Iterable[Batch], request: Request) -> Iterator[Batch]:
    """Add the wanted values that are written inside cells, for a reader that gives every column as text."""
    picker = ColumnPicker(request)
    for batch in batches:
        outer = [column for column in batch.frame if picker.has_wanted_children(column.name)]
        if not outer:
            yield batch
            continue
        inner = picker.batch(
            picker.expand_text((column.name, column) for column in outer), len(batch.frame), batch.locate
        )
        copies = {column.name: column.name + WHOLE_SUFFIX for column in outer}
        frame = batch.frame.rename(copies) if request.all_columns else batch.frame.drop(copies)
        # A column that has the dotted name in the header comes first.
        taken = set(map(fold, frame.columns))
        frame = frame.with_columns(column for column in inner.frame if fold(column.name) not in taken)
        yield replace(batch, frame=frame, unread_columns=inner.unread_columns)


def select_source_columns(batch: Batch, request: Request) -> pl.DataFrame:
    """Return a batch's columns as its source has them, without those that the reader added."""
    nested = {
        column.name.removesuffix(WHOLE_SUFFIX): column for column in batch.frame if column.name.endswith(WHOLE_SUFFIX)
    }
    opened = tuple(f"{fold(name)}." for name, column in nested.items() if holds_nested_values(column))
    notes = (STATUS, OPTIONS, OTHER_TEXTS, ASKED_AT) if batch.scored else ()
    columns = []
    for column in batch.frame:
        if column.name.endswith(WHOLE_SUFFIX):
            columns.append(column.alias(column.name.removesuffix(WHOLE_SUFFIX)))
            continue
        is_inner = fold(column.name).startswith(opened) and request.wants(column.name)
        if not (is_inner or column.name in nested or column.name in notes):
            columns.append(column)
    return pl.DataFrame(columns)


def holds_nested_values(column: pl.Series) -> bool:
    if _is_text(column.dtype):
        return column.cast(pl.String).str.contains(r"^\s*(```|[\[{(])").any()
    return column.dtype.is_nested()


def _is_text(dtype: Any) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def locate_from(done: int, unit: str = "row") -> Locate:
    return lambda row: f"{unit} {done + row + 1}"
