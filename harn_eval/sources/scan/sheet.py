"""The rows that a labelling sheet can ask for, and the check of a sheet that comes back."""

import polars as pl

from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import Batch, fold
from harn_eval.sources.rows.checks import Checker
from harn_eval.sources.rows.finder import LABEL_ROLES, ColumnFinder, declared, usual_names
from harn_eval.sources.rows.roles import SOURCE_ROW, Roles
from harn_eval.study.keys import Study
from harn_eval.tally.builder import key_columns
from harn_eval.tally.cells import CONTEXT, NUMBER, POSITION, SHOWN, UNITS, WORD, Status
from harn_eval.tally.model import Tally
from harn_eval.tally.pool import POOL_CHECK, pool_check
from harn_eval.tally.text import canonical

AUDIT_ID = "audit_id"
# The column that marks each kind of sheet, how its cells start, and where that sheet belongs.
SHEET_MARKS = {
    AUDIT_ID: (r"^r[0-9]+-[0-9a-f]{12}$", "Give it to mode=monitor, with run=FOLDER."),
    POOL_CHECK: (r"^pool-[0-9a-f]{8}", "Name the pool as the answers, and this file in data.labels."),
}


def refuse_sheet(batch: Batch, study: Study) -> None:
    """A sheet has only confident rows, on which every threshold would pass. They can still check or fit one."""
    if study.gate.baseline or study.data.paths in filter(None, (study.holdout.paths, study.fit.paths)):
        return
    for name, (start, remedy) in SHEET_MARKS.items():
        if name in batch.frame and batch.frame[name].dtype == pl.String and batch.frame[name].str.contains(start).any():
            cause = f"by its column {name}, this sheet's rows were chosen by their score, so they certify nothing"
            raise RefusalError("not_a_sample", f"{batch.locate(0)}: {cause}. {remedy}")


def rows_to_label(check: Checker, rows: pl.DataFrame, roles: Roles, study: Study, first_row: int) -> pl.DataFrame:
    """The unlabelled rows, with the columns that name them to a person and join their labels back."""
    frame, role = check.batch.frame, roles.label_role
    # One label of an item serves every backend, but a verdict or a grade is about one answer.
    shared = None if role in ("correct", "credit") else roles.single.get("backend")
    # Another job of a sweep may have the same ids under another data.where.
    chosen = (ColumnFinder(study, check.batch).column(name, "data.where") for name in study.data.where or {})
    others = (shared, *map(roles.single.get, (*LABEL_ROLES, "confidence")))
    keys = [name for name in (*roles.keys.values(), *chosen) if name and name not in others]
    naming = {name: canonical(frame[name]) for name in (*roles.units.get("id", []), *keys)}
    if "id" not in roles.units:
        naming = {SOURCE_ROW: check.positions(first_row) + 1} | naming
    label = roles.single.get(role) or (declared(study, role) or [role])[0]
    kept = (name for name in rows.columns if name in (*UNITS, POSITION) or name.startswith((NUMBER, WORD)))
    queue = rows.select(*key_columns(rows), "confidence", *kept)
    queue = queue.with_columns(
        *(values.alias(SHOWN + name) for name, values in naming.items()),
        *_context(check, study, {*map(fold, naming), fold(label), "confidence"}),
        pl.lit(None, pl.String).alias(SHOWN + label),
    )
    return queue.filter(rows["status"] == int(Status.UNLABELLED))


def _context(check: Checker, study: Study, present: set[str]) -> list[pl.Series]:
    """The columns of `show`. The sheet comes back as a file of labels, so none may have a name that is read there."""
    finder = ColumnFinder(study, check.batch)
    taken = {SOURCE_ROW, POOL_CHECK}
    for role in (*LABEL_ROLES, "id"):
        taken |= {*usual_names(role), *map(fold, declared(study, role) or [])}
    names = {fold(name): name for name in study.show if fold(name) not in present}
    return [
        check.column(finder.require(name, "show")).cast(pl.String).alias(CONTEXT + name + " (shown)" * (key in taken))
        for key, name in names.items()
    ]


def refuse_changed_pool(checks: set[str], tally: Tally, place: str) -> None:
    if checks and checks != {pool_check(tally)}:
        cause = "rows were added to the answers or dropped since a sheet was drawn, and a new pool is a second test"
        remedy = f"Restore the answers. If the change owes nothing to the labels, delete the column {POOL_CHECK}."
        raise RefusalError("changed_pool", f"{place}: {cause}. {remedy}")
