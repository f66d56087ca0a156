"""All that one study has gathered from some of its batches. Intakes merge in the order of their files."""

import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows.boundary import checked_rows
from harn_eval.rows.checks import Checker, Fault
from harn_eval.rows.dates import OrderClues
from harn_eval.rows.finder import ColumnFinder, declared
from harn_eval.rows.hints import Hints
from harn_eval.rows.placeholders import credits_blank_answers
from harn_eval.rows.reading import Reading, current_reading, joint_reading
from harn_eval.rows.roles import Roles, resolve
from harn_eval.rows.survey import Survey
from harn_eval.scan.copies import Copies
from harn_eval.scan.costs import RepeatedCosts, shared_out
from harn_eval.scan.empty_fields import empty_fields
from harn_eval.scan.mistakes import Mistakes
from harn_eval.scan.sheet import refuse_sheet, rows_to_label, sheet_origin
from harn_eval.scan.slicing import slice_columns
from harn_eval.study.keys import Study
from harn_eval.tally.builder import TallyBuilder, hashed
from harn_eval.tally.cells import POSITION, UNITS, Status, described_columns
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Origin
from harn_eval.tally.parquet import add_to
from harn_eval.tally.pool import POOL_CHECK

_TRIES = 4


class Outcomes(NamedTuple):
    """What the rows of an input say, which must be the same for all inputs."""

    has_confidence: bool
    is_graded: bool
    has_verdicts: bool


@dataclass
class Intake:
    study: Study
    builder: TallyBuilder = field(default_factory=TallyBuilder)
    origin: Origin = field(default_factory=Origin)
    rows: int = 0
    # The first fault, with the count of all rows that share it.
    fault: Fault | None = None
    fault_counts: dict[tuple[str, str], int] = field(default_factory=dict)
    outcomes: set[Outcomes] = field(default_factory=set)
    # Each way in which confidences were read, as JSON, with an input that was read so.
    readings: dict[str, str] = field(default_factory=dict)
    unlabelled: list[pl.DataFrame] = field(default_factory=list)
    dates: OrderClues = field(default_factory=OrderClues)
    survey: Survey = field(default_factory=Survey)
    hints: Hints = field(default_factory=Hints)
    copies: Copies = field(default_factory=Copies)
    mistakes: Mistakes = field(default_factory=Mistakes)
    costs: RepeatedCosts = field(default_factory=RepeatedCosts)
    # Whether every row so far is from a labelling sheet. Beside the rest of their pool, such rows are welcome.
    only_sheets: bool = True
    # How often in a row `add_distinct` has been in vain.
    tries: int = 0

    def __post_init__(self) -> None:
        self.mistakes.awaits_score = bool(self.study.fit.signals)

    def add(self, check: Checker) -> None:
        size = len(check.batch.frame)
        if size:
            self._add_kept(check)
        if check.kept is not None:
            self.origin += Origin(left_out=len(check.kept) - size)
        self.rows += size if check.kept is None else len(check.kept)

    def add_distinct(self, batch: Batch) -> bool:
        """Add a batch that holds equal rows once, unless it could matter where they stand or how many there are.

        That is known once they have passed the boundary with no fault, and with no news for the survey.
        """
        if self.fault or batch.openings or self.study.data.where or self.study.labels_in_turn or self.tries == _TRIES:
            return False
        self.tries += 1
        check = Checker(batch, self.study.data, deepcopy(self.survey))
        check.dates = deepcopy(self.dates)
        known = repr((check.survey, check.dates))
        try:
            roles, rows, sliced = self._checked(check)
        except RefusalError:
            return False
        if check.faults or _has_unlabelled(rows) or repr((check.survey, check.dates)) != known:
            return False
        self._add_checked(check, roles, rows, sliced)
        self.rows, self.tries = self.rows + batch.size, 0
        return True

    def _checked(self, check: Checker) -> tuple[Roles, pl.DataFrame, list[pl.Series]]:
        batch = check.batch
        marked, is_sheet = sheet_origin(batch, self.study)
        self.origin += marked + empty_fields(batch)
        self.only_sheets &= is_sheet
        try:
            roles = resolve(ColumnFinder(self.study, batch), batch.group_by)
            return roles, checked_rows(check, roles, self.study), slice_columns(check, roles, self.study)
        except RefusalError as error:
            if error.reason == "invalid_options":
                raise
            self._refuse_sheets()
            raise batch.placed(error) from None

    def _add_kept(self, check: Checker) -> None:
        batch, check.dates = check.batch, self.dates
        roles, rows, sliced = self._checked(check)
        for _, fault in check.faults:
            self.fault_counts[fault.kind] = self.fault_counts.get(fault.kind, 0) + fault.rows
        if check.faults and not self.fault:
            self.fault = check.first_fault()
        if self.rows == self.origin.left_out:
            self.hints = Hints.of(batch.frame, roles, self.study)
        if not self.fault:
            self._add_checked(check, roles, rows, sliced)

    def _add_checked(self, check: Checker, roles: Roles, rows: pl.DataFrame, sliced: list[pl.Series]) -> None:
        batch = check.batch
        self.copies.add_rows(rows, batch.openings)
        rows = hashed(rows).hstack(sliced)
        self.mistakes.add(check, rows, self.study, self.rows)
        if batch.spread is not None:
            rows = rows.with_columns(rows=pl.Series(np.bincount(batch.spread)) * rows.get_column("rows", default=1))
        backend_key = next((key for key, name in roles.keys.items() if name == roles.single.get("backend", "")), None)
        clipped = sum(int((where * rows["rows"] if "rows" in rows else where).sum()) for where in check.clipped)
        self.origin += Origin(
            mapping=roles.describe(),
            units=roles.units,
            clipped=clipped,
            backend_key=backend_key,
            from_label=roles.from_label,
            credit_range=self.study.credit_range if roles.graded else None,
        )
        if not roles.lacking:
            is_judged = roles.kind in ("correct", "graded")
            blanks = is_judged and credits_blank_answers(check, rows, self.study)
            self._note_reading(roles.reading(self.study, blanks_are_answers=blanks), batch.locate)
            self.outcomes.add(Outcomes(roles.has_confidence, roles.graded, roles.has_verdicts))
        if "cost" in rows and batch.whole_runs:
            rows = shared_out(rows, batch.frame["run"])
        elif "cost" in rows:
            self.costs.add(rows)
        if self.study.labels_in_turn and (self.study.declares_independence or not set(UNITS) & set(roles.units)):
            rows = rows.with_columns(check.positions(self.rows).alias(POSITION))
        if _has_unlabelled(rows):
            self.unlabelled.append(rows_to_label(check, rows, roles, self.study, self.rows))
        self.builder.add_rows(rows.filter(pl.col("rows") > 0) if "rows" in rows else rows)
        if len(self.builder.keys) > limits.GROUPS:
            raise self.hints.too_many_groups()

    def add_tally(self, tally: Tally, place: str) -> None:
        group_by = tally.group_by if self.study.group_by is None else self.study.group_by
        if unknown := [name for name in group_by if name not in tally.group_by]:
            detail = f"{place}: this tally is grouped by {listed(tally.group_by) or 'nothing'}, not {listed(unknown)}."
            raise RefusalError("unmapped_columns", f"{detail} Group by some of its columns, or use the original rows.")
        needed = {column: key for column, (key, _) in described_columns(self.study).items()}
        needed |= {role: f"columns.{role}" for role in UNITS if declared(self.study, role)}
        needed |= {"shortfall": "columns.credit"} if declared(self.study, "credit") else {}
        if absent := [key for column, key in needed.items() if column not in tally.columns]:
            detail = f"{place}: this tally was made without the {absent[0]} of this study."
            raise RefusalError("unmapped_columns", f"{detail} Leave that out, or use the original rows.")
        # With a file of labels, columns.id may be the name that the id has there.
        for role in ("cluster", "document") if self.study.data.labels else UNITS:
            names, used = declared(self.study, role), tally.origin.mapping.get(role, "")
            if names and fold(", ".join(names)) != fold(used):
                detail = f"{place}: this tally's {role} is {quoted(used)}, not the columns.{role} of this study."
                raise RefusalError("unmapped_columns", f"{detail} Leave that out, or use the original rows.")
        if self.study.data.where not in (None, {}, tally.origin.reading.get("data.where")):
            detail = f"{place}: this tally was made without the data.where of this study."
            raise RefusalError("unmapped_columns", f"{detail} Leave that out, or use the original rows.")
        if (grades := tally.origin.credit_range) not in (None, self.study.credit_range):  # Audits are graded by it.
            detail = f"{place}: this tally's grades were read with another credit_range than this study's."
            raise RefusalError("invalid_options", detail, choices=[Choice("that was right", {"credit_range": grades})])
        self.only_sheets = False
        self.copies.add_tally(tally, place)
        self.mistakes.add_cells(add_to(self.builder, tally, group_by), place)
        self.outcomes.add(Outcomes(tally.has_confidence, tally.is_graded, tally.has_verdicts))
        origin = tally.origin
        if origin.reading:
            self._note_reading(current_reading(origin.reading, origin.mapping, tally.group_by), lambda _: place)
        self.origin += replace(
            origin,
            inputs=[],
            reading={},
            inherited=origin.inputs + origin.inherited,
            backend_key=origin.backend_key if origin.backend_key in group_by else None,
            from_label=[name for name in origin.from_label if name in group_by or name not in tally.group_by],
        )

    def _note_reading(self, reading: Reading, locate: Callable[[int], str]) -> None:
        if (key := json.dumps(reading)) not in self.readings:
            self.readings[key] = locate(0)

    def reading(self) -> Reading:
        """The one way to read new rows that agrees with all the inputs."""
        joint: Reading = {}
        for text, place in self.readings.items():
            both = joint_reading(joint or json.loads(text), json.loads(text))
            if both is None:
                first = next(iter(self.readings.values()))
                ways = f"{first} by {json.dumps(joint)}; {place} by {text}"
                detail = f"One policy cannot serve confidences that are read in different ways: {ways}."
                remedy = (
                    "Give the files the same columns; for a tally, set the keys that it was made with, or use its rows."
                )
                raise RefusalError("invalid_options", f"{detail} {remedy}")
            joint = both
        return joint

    def merge(self, other: "Intake") -> None:
        self.builder.merge(other.builder)
        self.origin += other.origin
        self.copies.merge(other.copies)
        self.mistakes.merge(other.mistakes, self.rows)
        self.costs.merge(other.costs)
        self.fault = self.fault or other.fault
        for kind, rows in other.fault_counts.items():
            self.fault_counts[kind] = self.fault_counts.get(kind, 0) + rows
        self.outcomes |= other.outcomes
        self.only_sheets &= other.only_sheets
        self.readings = self.readings | other.readings
        self.unlabelled += other.unlabelled
        self.dates.merge(other.dates)
        self.survey.merge(other.survey)
        if not self.rows:
            self.hints = other.hints
        self.rows += other.rows

    def _refuse_sheets(self) -> None:
        if self.only_sheets and self.origin.pool_checks:
            refuse_sheet(POOL_CHECK, self.study, self.survey.place)

    def check_rows(self) -> None:
        self._refuse_sheets()
        self.dates.check()
        fault = replace(self.fault, rows=self.fault_counts[self.fault.kind]) if self.fault else None
        if fault and fault.is_stray:
            raise fault.refusal()
        self.survey.check(fault.refusal() if fault else None)


def _has_unlabelled(rows: pl.DataFrame) -> bool:
    return "status" in rows and (rows["status"] == int(Status.UNLABELLED)).any()
