"""The rows that a labelling sheet can ask for, and the check of a sheet that comes back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import polars as pl

from harn_eval.column_names import fold, usual_names
from harn_eval.formats.batch import Batch, Request
from harn_eval.refusal import RefusalError
from harn_eval.rows.cells import CellReader
from harn_eval.rows.roles import SOURCE_ROW, Roles
from harn_eval.rows.spec import LABEL_ROLES, Purpose, ReadSpec
from harn_eval.sheet_code import AUDIT_ID, POOL_CHECK, read_names, restore_rows
from harn_eval.store.migrations.sheets import upgrade_audit, upgrade_labels
from harn_eval.tally.cells import CONTEXT, NUMBER, POSITION, SHOWN, UNITS, WORD, Status
from harn_eval.tally.group_keys import list_key_columns
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Origin
from harn_eval.text import canonicalise

# For each kind of sheet, by its column of codes: where it belongs.
_REMEDIES = {
    AUDIT_ID: "Give it to mode=monitor, with run=FOLDER.",
    POOL_CHECK: "Name the pool as the answers, and this file in data.labels.",
}
CODE_COLUMNS = tuple(_REMEDIES)


def read_restored(read: Callable[[Request], Iterable[Batch]], request: Request) -> Iterator[tuple[Batch, Batch]]:
    """Yield each batch of a file that may be a sheet twice: as it was saved, and with its cells as we wrote them."""
    for index, saved in enumerate(read(request)):
        columns, frame = saved.find_columns(CODE_COLUMNS), saved.frame
        if columns and index == 0 and saved.unread_columns and not request.all_columns:  # All of a sheet is checked.
            yield from read_restored(read, replace(request, all_columns=True))
            return
        for column in columns:
            upgrade = upgrade_audit if fold(column) == AUDIT_ID else upgrade_labels
            frame = restore_rows(upgrade(frame, column), column, saved.locate)
        yield saved, replace(saved, frame=frame)


def not_a_sample_error(place: str, name: str) -> RefusalError:
    cause = f"by the column {name}, these rows were chosen by their score, so they are no sample"
    return RefusalError("not_a_sample", f"{place}: {cause}. {_REMEDIES[name]}")


def refuse_sheet(name: str, spec: ReadSpec, place: str) -> None:
    """Refuse to certify on a sheet, whose rows are all confident. They can still check or fit a threshold."""
    if not (spec.purpose is Purpose.SET_ASIDE or (name == AUDIT_ID and spec.has_baseline)):
        raise not_a_sample_error(place, name)


def read_sheet_origin(batch: Batch, spec: ReadSpec) -> tuple[Origin, bool]:
    """Return what the sheet codes among the answers say, and whether every row is from a labelling sheet."""
    if not batch.find_columns(CODE_COLUMNS):
        return Origin(), False
    is_audit = read_names(batch.frame, AUDIT_ID).count() > 0
    checks = read_names(batch.frame, POOL_CHECK)
    if is_audit:
        refuse_sheet(AUDIT_ID, spec, batch.locate(0))
    return Origin(is_audit=is_audit, pool_checks=checks.drop_nulls().unique().to_list()), not checks.has_nulls()


def add_label_origin(tally: Tally, labels: Origin, spec: ReadSpec, place: str) -> Tally:
    """Add what the labels' codes say. If audits label every answer, the answers are those of the audits."""
    is_audit = labels.is_audit and not any(group.unlabelled for group in tally.groups)
    if is_audit or tally.origin.is_audit:
        refuse_sheet(AUDIT_ID, spec, place)
    return tally if labels == Origin() else replace(tally, origin=tally.origin + replace(labels, is_audit=is_audit))


def select_rows_to_label(cells: CellReader, rows: pl.DataFrame, roles: Roles, first_row: int) -> pl.DataFrame:
    """Return the unlabelled rows, with the columns that name them to a person and join their labels back."""
    spec, frame, role = cells.spec, cells.batch.frame, roles.label_role
    # One label of an item serves every backend, but a verdict or a grade is about one answer.
    shared = None if role in ("correct", "credit") else roles.columns.get("backend")
    # Another job of a sweep may have the same ids under another data.where.
    chosen = (cells.finder.lookup(name, "data.where") for name in spec.where_columns)
    others = (shared, *map(roles.columns.get, (*LABEL_ROLES, "confidence")))
    keys = [name for name in (*roles.groups.values(), *chosen) if name and name not in others]
    naming = {name: canonicalise(frame[name]) for name in (*roles.units.get("id", []), *keys)}
    if "id" not in roles.units:
        naming = {SOURCE_ROW: cells.positions(first_row) + 1} | naming
    label = roles.columns.get(role) or (spec.named(role) or [role])[0]
    kept = (name for name in rows.columns if name in (*UNITS, POSITION) or name.startswith((NUMBER, WORD)))
    queue = rows.select(*list_key_columns(rows), "confidence", *kept)
    queue = queue.with_columns(
        *(values.alias(SHOWN + name) for name, values in naming.items()),
        *_list_shown_columns(cells, {*map(fold, naming), fold(label), "confidence"}),
        pl.lit(None, pl.String).alias(SHOWN + label),
    )
    return queue.filter(rows["status"] == int(Status.UNLABELLED))


def _list_shown_columns(cells: CellReader, present: set[str]) -> list[pl.Series]:
    """Return the columns of `show`, renamed where a name would be read as a label or id when the sheet comes back."""
    spec, finder = cells.spec, cells.finder
    taken = {SOURCE_ROW, POOL_CHECK}
    for role in (*LABEL_ROLES, "id"):
        taken |= {*usual_names(role), *map(fold, spec.named(role) or [])}
    names = {fold(name): name for name in spec.show if fold(name) not in present}
    return [
        cells.raw(finder.require(name, "show"))
        .cast(pl.String)
        .alias(CONTEXT + (f"{name} (shown)" if key in taken else name))
        for key, name in names.items()
    ]
