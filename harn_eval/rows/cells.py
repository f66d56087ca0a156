"""Reads the cells of a batch as text, numbers, booleans and times, and notes those that cannot be read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch, meets_condition
from harn_eval.refusal import Choice, RefusalError, RefusalReason, quote
from harn_eval.rows import values
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.dates import order_clues, parse_times
from harn_eval.rows.spec import ReadSpec
from harn_eval.text import JOINER, canonicalise, canonicalise_with_vocabulary

# Which rows a step applies to. True is all of them.
Mask = pl.Series | bool
_TOTALS = re.compile(r"\s*((grand |sub-?)?totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Fault:
    """One kind of bad cell in one column: how many rows have it, and the first of them."""

    reason: RefusalReason
    column: str
    cause: str
    remedy: str
    rows: int
    choices: Sequence[Choice] = ()
    cell: str = ""
    # Whether its row may be a header or a total, which would explain whatever else looks odd.
    is_stray_row: bool = False

    @property
    def kind(self) -> tuple[str, str]:
        return self.column, self.cause

    def refusal(self) -> RefusalError:
        share = "1 row has" if self.rows == 1 else f"{self.rows:,} rows have"
        detail = f"{self.cell} {self.cause}. {share} this fault. {self.remedy}"
        return RefusalError(self.reason, detail, self.rows, self.choices)


class CellReader:
    """A cell that cannot be read becomes null and is noted in `faults`, so that a refusal can count them all."""

    def __init__(self, batch: Batch, spec: ReadSpec) -> None:
        self.batch, self.spec = batch, spec
        # Each fault, with the first row of the source that has it.
        self.faults: list[tuple[int, Fault]] = []
        # Where data.where left rows out: the reader of all the rows, and which of them these are.
        self.unfiltered: CellReader | None = None
        self.kept: pl.Series | None = None
        # For each column of probabilities that has any, the rows that were just outside [0, 1].
        self.clipped: list[pl.Series] = []
        # For each column of times, its cells that bear on the order of day and month: see `order_clues`.
        self.date_clues: dict[str, dict[str, pl.Series]] = {}
        self._labels: dict[str, tuple[pl.Series, pl.Series]] = {}

    def __len__(self) -> int:
        return len(self.batch.frame)

    @cached_property
    def finder(self) -> ColumnFinder:
        return ColumnFinder(self.spec, self.batch)

    @cached_property
    def repeats(self) -> pl.Series | None:
        """Where the batch holds equal rows once, how often each is in the source."""
        return None if self.batch.inverse is None else pl.Series(np.bincount(self.batch.inverse))

    def filtered(self) -> "CellReader":
        """A reader of the rows that data.where keeps."""
        if not self.spec.data.where:
            return self
        batch, kept = self.batch, pl.repeat(True, len(self), eager=True)
        for name, condition in self.spec.data.where.items():
            kept &= meets_condition(condition, self.text(self.finder.lookup(name, "data.where")))
        rows = kept.arg_true()
        openings = {
            path: slice(int(kept[: span.start].sum()), int(kept[: span.stop].sum()))
            for path, span in batch.file_spans.items()
        }
        some = replace(batch, frame=batch.frame.filter(kept), locate=lambda row: batch.locate(rows[row]))
        reader = CellReader(replace(some, file_spans=openings), self.spec)
        reader.unfiltered, reader.kept = self, kept
        return reader

    def set_columns(self, columns: dict[str, pl.Series]) -> None:
        self.batch = replace(self.batch, frame=self.batch.frame.with_columns(**columns))

    def positions(self, first_row: int) -> pl.Series:
        """Each row's place among all the answers, from 0. Rows that data.where left out keep theirs."""
        if self.kept is None:
            return pl.int_range(first_row, first_row + len(self), eager=True)
        return self.kept.arg_true().cast(pl.Int64) + first_row

    def source_rows(self, where: pl.Series) -> pl.Series:
        """The positions of these rows in the source, each as often as it is there."""
        where = where.fill_null(False)
        return (where if self.batch.inverse is None else where[self.batch.inverse]).arg_true()

    def count(self, where: pl.Series) -> int:
        """How many rows of the source these are."""
        return int(where.sum() if self.repeats is None else self.repeats.filter(where).sum())

    def describe(self, column: str, source_row: int) -> str:
        """The place and the value of a cell, to begin a message."""
        cell = self.batch.frame[column].slice(self._frame_row(source_row), 1)
        (value,) = (cell.cast(pl.String) if cell.dtype == pl.Float32 else cell).to_list()  # Python would add digits.
        shown = "the value" if value is None else quote(value)
        return f"{self.batch.locate(source_row)}, column {quote(column)}: {shown}"

    def _frame_row(self, source_row: int) -> int:
        return source_row if self.batch.inverse is None else int(self.batch.inverse[source_row])

    def note_fault(
        self,
        where: pl.Series,
        reason: RefusalReason,
        column: str,
        cause: str,
        remedy: str,
        choices: Sequence[Choice] = (),
    ) -> None:
        if where.any():
            rows = self.source_rows(where)
            self.faults.append((rows[0], Fault(reason, column, cause, remedy, len(rows), choices)))

    def first_fault(self) -> Fault:
        """Finding a line can be slow, so only this fault is given its cell."""
        row, fault = min(self.faults, key=lambda item: item[0])
        fault = replace(fault, cell=self.describe(fault.column, row))
        if advice := self._stray_row_advice(row, fault):
            return replace(fault, remedy=advice + fault.remedy, choices=(), is_stray_row=True)
        return fault

    def raise_first_fault(self) -> None:
        if self.faults:
            raise replace(self.first_fault(), choices=()).refusal()

    def _stray_row_advice(self, row: int, fault: Fault) -> str:
        """For a row that may be no answer at all, since the usual remedy would count it as one."""
        record = self.batch.frame.row(self._frame_row(row), named=True)
        cells = {name: str(cell) for name, cell in record.items() if cell is not None}
        if sum(fold(name) == fold(cell) for name, cell in cells.items()) > 1:
            return "This row repeats the header: remove it. Otherwise: "
        if any(map(_TOTALS.fullmatch, cells.values())):
            return "This looks like a row of totals: remove it. Otherwise: "
        if row == 0 and fault.rows == 1 and not re.search("[0-9]", "".join(cells.values())):
            return "If this is a row of units or notes under the header, remove it. Otherwise: "
        return ""

    def raw(self, name: str) -> pl.Series:
        column = self.batch.frame[name]
        if not values.is_scalar(column):
            detail = f"{self.batch.locate(0)}: column {quote(name)} holds {column.dtype}, not text, numbers or dates."
            raise RefusalError("invalid_value", f"{detail} Map a column or dotted path that holds one of those.")
        return column

    def nulls(self, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series([None], dtype=dtype).new_from_index(0, len(self))

    def text(self, name: str) -> pl.Series:
        return canonicalise(self.raw(name))

    def label(self, name: str) -> tuple[pl.Series, pl.Series]:
        """A column of labels or answers as text, and a series that has each of its values, and is often short."""
        if name not in self._labels:
            self._labels[name] = canonicalise_with_vocabulary(self.raw(name))
        return self._labels[name]

    @property
    def label_columns(self) -> list[str]:
        """The columns that have been read as labels or answers."""
        return list(self._labels)

    def joined(self, columns: Sequence[str]) -> pl.Series:
        """One text from one or more columns. Null where all of them are blank."""
        parts = [self.text(name) for name in columns]
        if len(parts) == 1:
            return parts[0]
        joined = pl.select(pl.concat_str([part.fill_null("") for part in parts], separator=JOINER)).to_series()
        return joined.replace(JOINER * (len(parts) - 1), None)

    def unit(self, role: str, columns: list[str], among: Mask) -> pl.Series:
        """An id, a cluster, a document or a run, which must not be blank."""
        unit = self.joined(columns)
        if unit.has_nulls():
            remedy = f"Give every row its {role}, or set columns.{role}=none if the column means something else."
            self.note_fault(unit.is_null() & among, "missing_id", columns[0], "is blank", remedy)
        return unit

    def unreadable(self, name: str, parsed: pl.Series, among: Mask) -> pl.Series:
        """The cells that hold something, and were parsed as null."""
        is_null = parsed.is_null() & among
        return is_null & ~values.is_blank(self.raw(name), is_null)

    def boolean(
        self,
        name: str,
        among: Mask = True,
        remedy: str = "Use true or false, or leave the cell empty.",
        words: tuple[list[str] | None, list[str] | None] = (None, None),
    ) -> pl.Series:
        parsed = values.booleans(self.raw(name), *words)
        if parsed.has_nulls():
            bad = self.unreadable(name, parsed, among)
            self.note_fault(bad, "invalid_boolean", name, "is not true or false", remedy)
        return parsed

    def number(
        self, name: str, among: Mask, ambiguous: str = values.AMBIGUOUS_COMMA, *, percent_as_points: bool = False
    ) -> pl.Series:
        """A finite number, or null for a blank. `ambiguous` matches the spellings that could mean two numbers."""
        raw = self.raw(name)
        parsed = raw.cast(pl.Float64, strict=False) if raw.dtype == pl.String else None
        is_plain = parsed is not None and parsed.null_count() == raw.null_count()
        if parsed is None or not is_plain:
            parsed = values.numbers(raw.cast(pl.String).str.strip_chars_end("% ") if percent_as_points else raw)
        if not parsed.is_finite().all():
            parsed = parsed.set(~parsed.is_finite().fill_null(True), None)
        if parsed.has_nulls():
            bad, remedy = self.unreadable(name, parsed, among), "Correct it, or leave the cell empty."
            self.note_fault(bad, "invalid_number", name, "is not a finite number", remedy)
        # Whatever has a comma is no plain number, and that is the quicker test.
        if raw.dtype == pl.String and not (ambiguous == values.AMBIGUOUS_COMMA and is_plain):
            self.note_ambiguous_number(raw.str.contains(ambiguous) & among, name)
        return parsed + 0.0  # -0.0 and 0.0 are one value

    def note_ambiguous_number(self, where: pl.Series, name: str) -> None:
        cause, remedy = "could have decimals or thousands", "Save the numbers with no thousands separator."
        self.note_fault(where, "invalid_number", name, cause, remedy)

    def time(self, name: str, among: Mask, *, local: bool = False, advice: str = "") -> pl.Series:
        order = self.spec.data.date_order
        if order is None:
            clues = self.date_clues[name] = order_clues(self.raw(name))
            order = "mdy" if "mdy" in clues else "dmy"
        parsed = parse_times(self.raw(name), order, local=local)
        if parsed.has_nulls():
            remedy = f"Write it as in 2024-01-31 or 2024-01-31T09:30:00Z. {advice}".rstrip()
            self.note_fault(self.unreadable(name, parsed, among), "invalid_time", name, "is not a date", remedy)
        return parsed
