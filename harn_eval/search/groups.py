"""Suggests other groups, where the default ones are too many or too small since `question_id` names the item."""

import polars as pl

from harn_eval.checks.group_names import ITEM_AS_GROUP
from harn_eval.column_names import fold, usual_names
from harn_eval.refusal import Choice, RefusalError, as_overrides
from harn_eval.rows.cells import CellReader
from harn_eval.rows.roles import Roles
from harn_eval.rows.spec import ROLES


def suggest_groups(refusal: RefusalError, cells: CellReader, roles: Roles) -> RefusalError:
    if cells.spec.group_by is not None or "question_id" not in roles.columns:
        return refusal
    head, backend = cells.batch.frame, [roles.columns["backend"]] if "backend" in roles.columns else []
    # A label or an outcome is not known when a threshold is applied, so it is never offered as a group.
    not_groups = {*(name for role in ROLES for name in usual_names(role)), "answer", "target"}
    categories = [
        fold(column.name)
        for column in head.select(pl.col(pl.String)).drop(roles.columns.values(), strict=False)
        if fold(column.name) not in not_groups
        and column.n_unique() <= min(50, len(head) // 4)
        and column.drop_nulls().cast(pl.Float64, strict=False).has_nulls()
    ][: 3 - len(backend)]
    # Items are often numbered afresh in each category.
    ids = [*categories, fold(roles.columns["question_id"])]
    overrides = {"group_by": [*map(fold, backend), *categories], "columns.id": ids if categories else ids[0]}
    detail = refusal.detail if ITEM_AS_GROUP in refusal.detail else f"{refusal.detail} {ITEM_AS_GROUP}"
    choices = [Choice("`question_id` names the item", overrides)]
    remedy = f"Add {as_overrides(overrides)}, or say group_by=[question_id] if these groups are meant."
    return RefusalError(refusal.reason, f"{detail} {remedy}", refusal.rows, choices)
