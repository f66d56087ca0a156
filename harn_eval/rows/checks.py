"""Reads the values of a batch's columns, and notes each kind of fault that they have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch
from harn_eval.refusal import Choice, RefusalError, quoted
from harn_eval.rows import values
from harn_eval.rows.dates import OrderClues, parse_times
from harn_eval.rows.survey import Survey
from harn_eval.study.keys import Data
from harn_eval.text import JOINER, canonical

Mask = pl.Series | bool
_TOTALS = re.compile(r"\s*((grand |sub-?)?totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE)


@dataclass
class Fault:
    reason: str
    column: str
    cause: str
    remedy: str
    place: str
    value: str
    rows: int
    choices: Sequence[Choice] = ()
    # Whether its row may be no answer at all, which would explain whatever else looks odd.
    is_stray: bool = False

    @property
    def kind(self) -> tuple[str, str]:
        return self.column, self.cause

    def refusal(self) -> RefusalError:
        share = "1 row has" if self.rows == 1 else f"{self.rows:,} rows have"
        detail = f"{self.place}, column {quoted(self.column)}: {self.value} {self.cause}."
        return RefusalError(self.reason, f"{detail} {share} this fault. {self.remedy}", self.rows, self.choices)


class Checker:
    def __init__(self, batch: Batch, data: Data, survey: Survey | None = None, kept: pl.Series | None = None) -> None:
        self.batch = batch
        self.data = data
        self.survey = survey or Survey()
        # Which rows of the source's batch these are, where data.where left some out.
        self.kept = kept
        self.faults: list[tuple[int, Fault]] = []
        # For each column of probabilities that has any, the rows that were clipped.
        self.clipped: list[pl.Series] = []
        self.dates = OrderClues()

    def positions(self, first_row: int) -> pl.Series:
        """Each row's place among all the answers, from 0. Rows that data.where left out keep theirs."""
        if self.kept is None:
            return pl.int_range(first_row, first_row + len(self.batch.frame), eager=True)
        return self.kept.arg_true().cast(pl.Int64) + first_row

    def refuse(
        self, where: pl.Series, reason: str, column: str, cause: str, remedy: str, choices: Sequence[Choice] = ()
    ) -> None:
        if not where.any():
            return
        rows = where.fill_null(False).arg_true()
        value = self.batch.frame[column][rows[0]]
        shown = "the value" if value is None else quoted(value)
        # Finding the line can be slow, so it waits until this fault is known to be the first.
        self.faults.append((rows[0], Fault(reason, column, cause, remedy, "", shown, len(rows), choices)))

    def cell(self, column: str, where: pl.Series) -> str:
        """The place and the value of the first such cell, to begin a message. Empty if there is none."""
        rows = where.fill_null(False).arg_true()
        if rows.is_empty():
            return ""
        return f"{self.batch.locate(rows[0])}, column {quoted(column)}: {quoted(self.batch.frame[column][rows[0]])}"

    def first_fault(self) -> Fault:
        row, fault = min(self.faults, key=lambda item: item[0])
        fault = replace(fault, place=self.batch.locate(row))
        if advice := self._stray_row(row, fault):
            return replace(fault, remedy=advice + fault.remedy, choices=(), is_stray=True)
        return fault

    def raise_first(self) -> None:
        if self.faults:
            raise replace(self.first_fault(), choices=()).refusal()

    def _stray_row(self, row: int, fault: Fault) -> str:
        """Advice for a row that may be no answer at all, since the usual remedy would count it as one."""
        cells = {name: str(cell) for name, cell in self.batch.frame.row(row, named=True).items() if cell is not None}
        if sum(fold(name) == fold(cell) for name, cell in cells.items()) > 1:
            return "This row repeats the header: remove it. Otherwise: "
        if any(map(_TOTALS.fullmatch, cells.values())):
            return "This looks like a row of totals: remove it. Otherwise: "
        if row == 0 and fault.rows == 1 and not re.search("[0-9]", "".join(cells.values())):
            return "If this is a row of units or notes under the header, remove it. Otherwise: "
        return ""

    def column(self, name: str) -> pl.Series:
        column = self.batch.frame[name]
        if not values.is_scalar(column):
            detail = f"{self.batch.locate(0)}: column {quoted(name)} holds {column.dtype}, not text, numbers or dates."
            raise RefusalError("invalid_value", f"{detail} Map a column or dotted path that holds one of those.")
        return column

    def text(self, name: str) -> pl.Series:
        return canonical(self.column(name))

    def joined(self, columns: Sequence[str]) -> pl.Series:
        """One text from one or more columns. Null where all of them are blank."""
        parts = [self.text(name) for name in columns]
        if len(parts) == 1:
            return parts[0]
        joined = pl.select(pl.concat_str([part.fill_null("") for part in parts], separator=JOINER)).to_series()
        return joined.replace(JOINER * (len(parts) - 1), None)

    def unit(self, role: str, columns: list[str], among: Mask) -> pl.Series:
        unit = self.joined(columns)
        if unit.has_nulls():
            remedy = f"Give every row its {role}, or set columns.{role}=none if the column means something else."
            self.refuse(unit.is_null() & among, "missing_id", columns[0], "is blank", remedy)
        return unit

    def unreadable(self, name: str, read: pl.Series, among: Mask) -> pl.Series:
        return read.is_null() & ~values.is_blank(self.column(name)) & among

    def boolean(
        self,
        name: str,
        among: Mask,
        remedy: str,
        words: tuple[list[str] | None, list[str] | None] = (None, None),
    ) -> pl.Series:
        read = values.booleans(self.column(name), *words)
        if read.has_nulls():
            self.refuse(self.unreadable(name, read, among), "invalid_boolean", name, "is not true or false", remedy)
        return read

    def number(
        self, name: str, among: Mask, ambiguous: str = values.AMBIGUOUS_COMMA, *, percent_as_points: bool = False
    ) -> pl.Series:
        """A finite number, or null for a blank."""
        raw = self.column(name)
        read = raw.cast(pl.Float64, strict=False) if raw.dtype == pl.String else None
        is_plain = read is not None and read.null_count() == raw.null_count()
        if read is None or not is_plain:
            read = values.numbers(raw.cast(pl.String).str.strip_chars_end("% ") if percent_as_points else raw)
        if not read.is_finite().all():
            read = read.set(~read.is_finite().fill_null(True), None)
        if read.has_nulls():
            remedy = "Correct it, or leave the cell empty."
            self.refuse(self.unreadable(name, read, among), "invalid_number", name, "is not a finite number", remedy)
        # Whatever has a comma is no plain number, and that is the quicker test.
        if raw.dtype == pl.String and not (ambiguous == values.AMBIGUOUS_COMMA and is_plain):
            self.refuse_ambiguous(raw.str.contains(ambiguous) & among, name)
        return read + 0.0  # -0.0 and 0.0 are one value

    def refuse_ambiguous(self, where: pl.Series, name: str) -> None:
        cause, remedy = "could have decimals or thousands", "Save the numbers with no thousands separator."
        self.refuse(where, "invalid_number", name, cause, remedy)

    def time(self, name: str, among: Mask, *, local: bool = False, advice: str = "") -> pl.Series:
        read = parse_times(self.column(name), self.data.date_order or self.dates, local=local)
        for clue in self.dates.examples.keys() - self.dates.places.keys():
            row = (self.column(name).cast(pl.String).str.strip_chars() == self.dates.examples[clue]).arg_true()[0]
            self.dates.places[clue] = f"{self.batch.locate(row)}, column {quoted(name)}: "
        if read.has_nulls():
            remedy = f"Write it as in 2024-01-31 or 2024-01-31T09:30:00Z. {advice}".rstrip()
            self.refuse(self.unreadable(name, read, among), "invalid_time", name, "is not a date", remedy)
        return read
