"""Gathers one specification's tally from batches of rows. The collectors of Dask workers merge."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from harn_eval import limits
from harn_eval.checks import all_checks
from harn_eval.checks.file_copies import FileCopies
from harn_eval.checks.label_leak import leaking_names
from harn_eval.checks.profile import Profiles
from harn_eval.checks.unknown_event import list_two_outcomes
from harn_eval.formats.batch import STATUS, Batch
from harn_eval.paths import make_all_portable
from harn_eval.refusal import RefusalError, quote
from harn_eval.rows.cells import CellReader, Fault
from harn_eval.rows.parse import ParsedRows, parse_rows
from harn_eval.rows.reading import Reading, combine_readings, reading_of
from harn_eval.rows.roles import FILE, find_roles
from harn_eval.rows.spec import ReadSpec
from harn_eval.scan.costs import RepeatedCosts, share_run_costs
from harn_eval.scan.empty_fields import count_fields, find_empty_fields, find_usual_fields
from harn_eval.scan.labels.coverage import LabelUse, add_unanswered, check_length
from harn_eval.scan.labels.join import join_labels
from harn_eval.scan.labels.table import LabelTable
from harn_eval.scan.listed_errors import ListedErrors
from harn_eval.scan.sheet import add_label_origin, read_sheet_origin, refuse_sheet, select_rows_to_label
from harn_eval.scan.stored_tallies import inherit_origin, refuse_other_keys
from harn_eval.sheet_code import POOL_CHECK
from harn_eval.tally.builder import TallyBuilder, hash_units, stack_frames
from harn_eval.tally.cells import KEY, POSITION, SLICE, UNITS, Status
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Input, Origin
from harn_eval.tally.parquet import add_tally_to_builder
from harn_eval.text import GROUP_ROLES


class _OutcomeKind(NamedTuple):
    """Which columns of outcome an input has. All inputs must agree on the first two."""

    has_confidence: bool
    is_graded: bool
    has_verdicts: bool


@dataclass
class Collector:
    spec: ReadSpec
    labels: LabelTable | None = None
    # A refusal ends this collector's part in a scan, and no other's.
    refusal: RefusalError | None = None
    # The rows so far, with those that data.where left out, and where they begin.
    rows: int = 0
    first_place: str = ""

    # What goes into the tally.
    builder: TallyBuilder = field(default_factory=TallyBuilder)
    origin: Origin = field(default_factory=Origin)
    outcome_kinds: set[_OutcomeKind] = field(default_factory=set)
    # Each reading as JSON, with an input that was read so.
    readings: dict[str, str] = field(default_factory=dict)
    unlabelled: list[pl.DataFrame] = field(default_factory=list)
    field_counts: list[pl.DataFrame] = field(default_factory=list)
    errors: ListedErrors = field(default_factory=ListedErrors)
    costs: RepeatedCosts = field(default_factory=RepeatedCosts)

    # What decides whether the rows are refused.
    first_fault: Fault | None = None
    fault_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    profiles: Profiles = field(default_factory=Profiles)
    copies: FileCopies = field(default_factory=FileCopies)
    label_use: LabelUse = field(default_factory=LabelUse)
    # Whether every row so far is from a labelling sheet. Beside the rest of their pool, such rows are welcome.
    only_sheets: bool = True

    def __post_init__(self) -> None:
        self.errors.awaits_score = bool(self.spec.signals)

    @contextmanager
    def keeping_refusal(self) -> Iterator[None]:
        try:
            yield
        except RefusalError as refusal:
            self.refusal = self.refusal or refusal

    def add(self, batch: Batch) -> None:
        """Take one batch through every step: filter, join labels, parse, check and tally."""
        if self.refusal or not batch.size:
            return
        self.first_place = self.first_place or batch.locate(0)
        with self.keeping_refusal():
            cells = self.select(batch)
            if cells.unfiltered:
                all_checks.observe_unfiltered(cells.unfiltered, self.profiles)
                self.origin += Origin(left_out=_count_left_out(cells))
            if len(cells):
                self._note_sheets(cells.batch)
                with _locating_refusals(cells.batch):
                    rows = parse_rows(cells)
                    all_checks.observe(rows, self.profiles)
                self._count_faults(cells)
                if not self.first_fault:
                    self._note_origin(rows)
                    self._add_to_tally(rows)
            self.rows += batch.size

    def select(self, batch: Batch) -> CellReader:
        """Return the rows that data.where keeps, with their labels."""
        # Equal rows can be read once for all, unless it matters where each of them stands.
        if self.labels or self.spec.data.where or self.spec.labels_are_pending or batch.file_spans:
            batch = batch.expand_rows()
        if self.labels:
            return join_labels(self.labels, batch, self.rows, self.label_use)
        with _locating_refusals(batch):
            return CellReader(batch, self.spec).filtered()

    def _note_sheets(self, batch: Batch) -> None:
        sheet_origin, is_sheet = read_sheet_origin(batch, self.spec)
        self.origin += sheet_origin
        self.only_sheets &= is_sheet

    def _count_faults(self, cells: CellReader) -> None:
        for _, fault in cells.faults:
            self.fault_counts[fault.kind] += fault.rows
        if cells.faults and not self.first_fault:
            self.first_fault = cells.first_fault()

    def _note_origin(self, rows: ParsedRows) -> None:
        roles, batch = rows.roles, rows.cells.batch
        backend = roles.columns.get("backend")
        self.field_counts += count_fields(batch)
        self.origin += find_empty_fields(batch) + Origin(
            mapping=roles.describe(),
            units=roles.units,
            versions=[batch.version] if batch.version else [],
            backend_key=next((key for key, column in roles.groups.items() if backend and column == backend), None),
            credit_range=self.spec.credit_range if roles.is_graded else None,
        )
        if not roles.missing:
            self.outcome_kinds.add(_OutcomeKind(roles.has_confidence, roles.is_graded, roles.has_verdicts))
            if (reading := json.dumps(reading_of(rows))) not in self.readings:
                self.readings[reading] = batch.locate(0)

    def _add_to_tally(self, rows: ParsedRows) -> None:
        cells, spec = rows.cells, self.spec
        self.copies.add_rows(rows.frame, cells.batch.file_spans)
        frame = hash_units(rows.frame)
        self.errors.add(cells, frame, self.rows)
        if cells.repeats is not None:
            frame = frame.with_columns(rows=cells.repeats * frame.get_column("rows", default=1))
        for clipped in cells.clipped:
            count = frame["rows"].filter(clipped).sum() if "rows" in frame else clipped.sum()
            self.origin += Origin(clipped=int(count))
        if "cost" in frame and cells.batch.whole_runs:
            frame = share_run_costs(frame, cells.batch.frame["run"])
        elif "cost" in frame:
            self.costs.add(frame)
        if spec.is_sequential and (spec.declares_independence or not rows.roles.units.keys() & set(UNITS)):
            frame = frame.with_columns(cells.positions(self.rows).alias(POSITION))
        if "status" in frame and (frame["status"] == int(Status.UNLABELLED)).any():
            self.unlabelled.append(select_rows_to_label(cells, frame, rows.roles, self.rows))
        self.builder.add_rows(frame.filter(pl.col("rows") > 0) if "rows" in frame else frame)
        self._refuse_too_many_groups()

    def _refuse_too_many_groups(self) -> None:
        if len(self.builder.keys) > limits.GROUPS:
            detail = f"There are over {limits.GROUPS:,} groups, the limit. Group by fewer or coarser columns."
            raise RefusalError("too_many_groups", detail)

    def add_tally(self, tally: Tally, place: str) -> None:
        with self.keeping_refusal():
            group_by = tally.group_by if self.spec.group_by is None else self.spec.group_by
            refuse_other_keys(tally, self.spec, group_by, place)
            self.only_sheets = False
            self.copies.add_tally(tally, place)
            self.errors.add_cells(add_tally_to_builder(self.builder, tally, group_by), place)
            self.outcome_kinds.add(_OutcomeKind(tally.has_confidence, tally.is_graded, tally.has_verdicts))
            if tally.origin.reading:
                self.readings.setdefault(json.dumps(tally.origin.reading), place)
            self.origin += inherit_origin(tally, group_by)

    def merge(self, later: "Collector") -> None:
        self.refusal = self.refusal or later.refusal
        self.first_place = self.first_place or later.first_place
        self.builder.merge(later.builder)
        self.origin += later.origin
        self.outcome_kinds |= later.outcome_kinds
        self.readings |= later.readings
        self.unlabelled += later.unlabelled
        self.field_counts += later.field_counts
        self.errors.merge(later.errors, self.rows)
        self.costs.merge(later.costs)
        self.first_fault = self.first_fault or later.first_fault
        self.fault_counts += later.fault_counts
        self.profiles.merge(later.profiles)
        self.copies.merge(later.copies)
        self.label_use.merge(later.label_use)
        self.only_sheets &= later.only_sheets
        self.rows += later.rows

    def check_rows(self) -> None:
        """Raise a refusal if the rows so far have a fault or fail a check."""
        if self.only_sheets and self.origin.pool_checks:
            refuse_sheet(POOL_CHECK, self.spec, self.first_place)
        if self.refusal:
            raise self.refusal
        fault = self.first_fault and replace(self.first_fault, rows=self.fault_counts[self.first_fault.kind])
        all_checks.check_rows(self.profiles, self.spec, fault, self.first_place)

    def finish(self, inputs: list[Input], place: str) -> Tally | RefusalError:
        """Run the last checks and build the tally. `inputs` are the files that were read, and `place` names them."""
        try:
            if self.labels and not self.refusal:
                check_length(self.labels, self.rows)
            self.check_rows()
            if self.labels:
                add_unanswered(self.label_use.select_expected(self.labels), self.builder, self.origin)
            tally = self._build_tally(inputs, place)
            # Under a group for each file, or with units, a copy adds no evidence.
            if FILE not in tally.group_by and not tally.unit_roles:
                self.copies.refuse(inputs)
            all_checks.check_tally(tally, self.spec, place)
            return add_label_origin(tally, self.labels.origin if self.labels else Origin(), self.spec, place)
        except RefusalError as refusal:
            return refusal

    def _build_tally(self, answers: list[Input], place: str) -> Tally:
        self._refuse_unlike_outcomes(place)
        self._refuse_too_many_groups()
        reading = self._combine_readings()
        remedy = "No row meets all of data.where." if self.origin.left_out else "Give it saved answers, one to a row."
        empty = RefusalError("empty_corpus", f"{place}: there are no rows. {remedy}")
        if self.builder.is_empty:
            raise empty
        keys, default_keys = self.builder.keys, [KEY + role for role in GROUP_ROLES]
        is_by_default = self.spec.group_by is None and "question_id" in self.origin.mapping
        if is_by_default and set(default_keys) <= set(keys.columns):
            # Files can each lack one default key, and their order must not decide the order of the keys.
            keys.columns = list(dict.fromkeys([*default_keys, *keys.columns]))
        self.builder.add_amounts(self.costs.list_amounts())
        group_by, groups, names = self.builder.finish()
        for name in self.spec.slices or []:
            if len(names.get(SLICE + name, ())) > limits.SLICE_VALUES:
                cause = f"{quote(name)} has over {limits.SLICE_VALUES:,} values, the limit"
                remedy = "Slice by a coarser column, or name it in `show`."
                raise RefusalError("invalid_options", f"slices: {cause}. {remedy}")
        origin = self._build_origin(answers, group_by) + Origin(reading=reading) + find_usual_fields(self.field_counts)
        tally = Tally(
            group_by,
            groups,
            names,
            all(kind.has_confidence for kind in self.outcome_kinds),
            origin,
            all(kind.has_verdicts for kind in self.outcome_kinds),
            stack_frames(self.unlabelled) if self.unlabelled else None,
            self.errors.defer_table(answers, [item.path for item in origin.inputs]),
            self.profiles.row_hashes,
        )
        if tally.rows == 0:
            raise empty
        if tally.rows == 1:
            raise RefusalError("single_row", f"{place}: one row measures nothing. Give it at least two.", 1)
        return tally

    def _refuse_unlike_outcomes(self, place: str) -> None:
        if len({kind.is_graded for kind in self.outcome_kinds}) > 1:
            cause = "some inputs are graded and others are right or wrong"
            raise RefusalError("invalid_options", f"{place}: {cause}. Give all of them a columns.credit.")
        if len({kind.has_confidence for kind in self.outcome_kinds}) > 1:
            cause = "some files have a confidence and others have none"
            raise RefusalError("invalid_confidence", f"{place}: {cause}. Give all of them one, or none.")

    def _combine_readings(self) -> Reading:
        """Find the one way to read new rows that agrees with all the inputs."""
        common: Reading = {}
        for text, place in self.readings.items():
            both = combine_readings(common or json.loads(text), json.loads(text))
            if both is None:
                ways = f"{next(iter(self.readings.values()))} by {json.dumps(common)}; {place} by {text}"
                cause = f"One policy cannot serve confidences that are read in different ways: {ways}."
                remedy = (
                    "Give the files the same columns; for a tally, set the keys that it was made with, or use its rows."
                )
                raise RefusalError("invalid_options", f"{cause} {remedy}")
            common = both
        return common

    def _build_origin(self, answers: list[Input], group_by: list[str]) -> Origin:
        labels = [replace(item, holds="labels") for item in self.labels.inputs] if self.labels else []
        inputs = [
            replace(item, path=path)
            for items in (answers, labels)
            for item, path in zip(items, make_all_portable([item.path for item in items]), strict=True)
        ]
        spec, leaks = self.spec, leaking_names(self.profiles)
        return replace(self.origin, inputs=inputs) + Origin(
            outcomes=list_two_outcomes(self.profiles),
            from_label=[name for name in leaks if name in (*group_by, *spec.where_columns)],
            label_selectors=[name for name in leaks if name in spec.selector_columns],
            label_slices=[name for name in leaks if name in (spec.slices or [])],
        )


@contextmanager
def _locating_refusals(batch: Batch) -> Iterator[None]:
    """Begin a refusal of the batch's columns with where its rows start, unless it says so already."""
    try:
        yield
    except RefusalError as error:
        raise error if error.reason == "invalid_options" else batch.add_place(error) from None


def _count_left_out(cells: CellReader) -> int:
    """The rows that data.where left out. A record with a count stands for that many, and an excluded run for none."""
    every, kept = cells.unfiltered, cells.kept
    assert every is not None and kept is not None
    frame, column = every.batch.frame, find_roles(every.finder).columns.get("count")
    is_row = frame[STATUS].is_null() if every.batch.whole_runs and STATUS in frame else True
    if not column:
        return every.count(~kept & is_row)
    # Rows that are left out are not checked, so their counts can be anything.
    counts = frame[column].cast(pl.Float64, strict=False).fill_nan(None).clip(0, limits.ROWS)
    if every.repeats is not None:
        counts *= every.repeats
    return int(counts.filter(~kept & is_row).sum())
