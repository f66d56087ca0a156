"""All that one study has gathered from some of its batches. Intakes merge in the order of their files."""

import json
from dataclasses import dataclass, field, replace

import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.sources.batch import fold
from harn_eval.sources.rows.boundary import checked_rows
from harn_eval.sources.rows.checks import Checker, Fault
from harn_eval.sources.rows.dates import OrderClues
from harn_eval.sources.rows.finder import ColumnFinder, declared
from harn_eval.sources.rows.hints import Hints
from harn_eval.sources.rows.roles import SOURCE_ROW, Roles, resolve
from harn_eval.sources.scan.copies import Copies
from harn_eval.study.keys import BUILT_IN_LOSSES, Study
from harn_eval.study.tags import serving_keys
from harn_eval.tally.builder import TallyBuilder, key_columns
from harn_eval.tally.model import KEY, PART, SELECTOR, SHOWN, UNITS, Origin, Status, Tally
from harn_eval.tally.parquet import cells_frame, spelled_out
from harn_eval.tally.text import canonical


@dataclass
class Intake:
    study: Study
    builder: TallyBuilder = field(default_factory=TallyBuilder)
    # Its inputs are those that stored tallies were made from.
    origin: Origin = field(default_factory=Origin)
    rows: int = 0
    # The first fault, with the count of all rows that share it.
    fault: Fault | None = None
    fault_counts: dict[tuple[str, str], int] = field(default_factory=dict)
    has_confidence: set[bool] = field(default_factory=set)
    # Each way in which confidences were read, as JSON, with an input that was read so.
    readings: dict[str, str] = field(default_factory=dict)
    unlabelled: list[pl.DataFrame] = field(default_factory=list)
    dates: OrderClues = field(default_factory=OrderClues)
    hints: Hints = field(default_factory=Hints)
    copies: Copies = field(default_factory=Copies)

    def add(self, check: Checker) -> None:
        batch, check.dates = check.batch, self.dates
        try:
            roles = resolve(ColumnFinder(self.study, batch), batch.group_by)
            rows = checked_rows(check, roles, self.study)
        except RefusalError as error:
            if error.reason == "invalid_options" or error.detail.startswith(batch.locate(0)):
                raise
            raise RefusalError(error.reason, f"{batch.locate(0)}: {error}", error.rows) from None
        for _, fault in check.faults:
            self.fault_counts[fault.kind] = self.fault_counts.get(fault.kind, 0) + fault.rows
        if check.faults and not self.fault:
            self.fault = check.first_fault()
        if not self.rows:
            self.hints = Hints.of(batch.frame, roles, self.study)
        if not self.fault:
            backend_key = next(
                (key for key, name in roles.keys.items() if name == roles.single.get("backend", "")), None
            )
            clipped = sum(int((where * rows["rows"] if "rows" in rows else where).sum()) for where in check.clipped)
            self._note(Origin([], roles.describe(), clipped, backend_key, serving_keys(self.study)))
            self.readings.setdefault(json.dumps(serving_keys(self.study), sort_keys=True), "this study")
            self.copies.add_rows(rows, batch.openings)
            self.has_confidence |= set() if roles.lacking else {roles.has_confidence}
            if "status" in rows and (rows["status"] == int(Status.UNLABELLED)).any():
                self.unlabelled.append(self._to_label(batch.frame, rows, roles))
            self.builder.add_rows(rows.filter(pl.col("rows") > 0) if "rows" in rows else rows)
            if self.builder.most_groups > limits.GROUPS:
                raise self.hints.too_many_groups()
        self.rows += len(batch.frame)

    def add_tally(self, tally: Tally, place: str) -> None:
        keys = [list(group.key.values()) for group in tally.groups]
        group_by = tally.group_by if self.study.group_by is None else self.study.group_by
        if unknown := [name for name in group_by if name not in tally.group_by]:
            detail = f"{place}: this tally is grouped by {listed(tally.group_by) or 'nothing'}, not {listed(unknown)}."
            raise RefusalError("unmapped_columns", f"{detail} Group by some of its columns, or use the original rows.")
        if absent := [key for key, column in _stored_columns(self.study) if column not in tally.columns]:
            detail = f"{place}: this tally was made without the {absent[0]} of this study."
            raise RefusalError("unmapped_columns", f"{detail} Leave that out, or use the original rows.")
        # With a file of labels, columns.id may be the name that the id has there.
        for role in ("cluster", "document") if self.study.data.labels else UNITS:
            names, used = declared(self.study, role), tally.origin.mapping.get(role, "")
            if names and fold(", ".join(names)) != fold(used):
                detail = f"{place}: this tally's {role} is {quoted(used)}, not the columns.{role} of this study."
                raise RefusalError("unmapped_columns", f"{detail} Leave that out, or use the original rows.")
        self.copies.add_tally(tally, place)
        cells = spelled_out(cells_frame(tally), tally.group_by, keys)
        cells = cells.select(*(KEY + name for name in group_by), *tally.columns)
        self.builder.add_cells(cells)
        self.has_confidence.add(tally.has_confidence)
        self.readings.setdefault(json.dumps(tally.origin.reading, sort_keys=True), place)
        backend_key = tally.origin.backend_key
        self._note(replace(tally.origin, backend_key=backend_key if backend_key in group_by else None))

    def merge(self, other: "Intake") -> None:
        self.builder.merge(other.builder)
        self._note(other.origin)
        self.copies.merge(other.copies)
        self.fault = self.fault or other.fault
        for kind, rows in other.fault_counts.items():
            self.fault_counts[kind] = self.fault_counts.get(kind, 0) + rows
        self.has_confidence |= other.has_confidence
        self.readings = other.readings | self.readings
        self.unlabelled += other.unlabelled
        self.dates.merge(other.dates)
        if not self.rows:
            self.hints = other.hints
        self.rows += other.rows

    def _note(self, other: Origin) -> None:
        own = self.origin
        mapping = own.mapping | {role: name for role, name in other.mapping.items() if role not in own.mapping}
        inputs, clipped = own.inputs + other.inputs, own.clipped + other.clipped
        self.origin = Origin(
            inputs, mapping, clipped, own.backend_key or other.backend_key, own.reading or other.reading
        )

    def _to_label(self, frame: pl.DataFrame, rows: pl.DataFrame, roles: Roles) -> pl.DataFrame:
        """The unlabelled rows, with the columns that name them to a person and join their labels back."""
        role = roles.label_role
        # One label of an item serves every backend, but `correct` is about one answer.
        keys = [
            name for name in roles.keys.values() if name and (role == "correct" or name != roles.single.get("backend"))
        ]
        shown = {name: canonical(frame[name]) for name in (*roles.units.get("id", []), *keys)}
        if "id" not in roles.units:
            shown = {SOURCE_ROW: pl.int_range(self.rows + 1, self.rows + 1 + len(frame), eager=True)} | shown
        label = roles.single.get(role) or (declared(self.study, role) or [role])[0]
        queue = rows.select(*key_columns(rows), "confidence", *(unit for unit in UNITS if unit in rows))
        queue = queue.with_columns(*(values.alias(SHOWN + name) for name, values in shown.items()))
        queue = queue.with_columns(pl.lit(None, pl.String).alias(SHOWN + label))
        return queue.filter(rows["status"] == int(Status.UNLABELLED))

    def check_rows(self) -> None:
        self.dates.check()
        if self.fault:
            raise replace(self.fault, rows=self.fault_counts[self.fault.kind]).refusal()


def _stored_columns(study: Study) -> list[tuple[str, str]]:
    """Each key of the study that needs a column in the tally, with that column."""
    selectors = [selector.column for selector in study.selectors or [] if selector.column != "confidence"]
    needed = [("selectors", SELECTOR + name) for name in selectors]
    needed += [("composition_by", PART + name) for name in study.composition_by]
    needed += [(f"columns.{role}", role) for role in UNITS if declared(study, role)]
    needed += [("time_blocks", "block")] if study.time_blocks else []
    return needed + ([] if study.loss in BUILT_IN_LOSSES else [("loss", "loss")])
