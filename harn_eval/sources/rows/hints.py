"""What the first rows suggest, in case the whole corpus has to be refused."""

import shlex
from dataclasses import dataclass

import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import fold
from harn_eval.sources.rows.finder import COMMON_NAMES, ROLES
from harn_eval.sources.rows.roles import Roles
from harn_eval.study.keys import Study
from harn_eval.tally.text import canonical

_FIRST_ROWS = 5000
_FEW_VALUES = 50
# A label or an outcome is not known when a threshold is applied, so it is never offered as a group.
_NOT_GROUPS = {*ROLES, *(name for names in COMMON_NAMES.values() for name in names), "answer", "target"}


@dataclass(frozen=True)
class Hints:
    # What to type if `question_id`, which gives the groups by default, turns out to name the item.
    regrouping: str | None = None
    # The answers and the labels, where each side has a few and they share none.
    unlike_labels: tuple[list[str], list[str]] | None = None

    @classmethod
    def of(cls, frame: pl.DataFrame, roles: Roles, study: Study) -> "Hints":
        head = frame.head(_FIRST_ROWS)
        by_default = study.group_by is None and "question_id" in roles.keys and "question_id" in roles.single
        return cls(_regrouping(head, roles) if by_default else None, _unlike_labels(head, roles))

    def too_many_groups(self) -> RefusalError:
        remedy = self.regrouping or "Group by fewer or coarser columns."
        return RefusalError("too_many_groups", f"There are over {limits.GROUPS:,} groups, the limit. {remedy}")


def _regrouping(head: pl.DataFrame, roles: Roles) -> str:
    backend = [roles.single["backend"]] if "backend" in roles.single else []
    categories = [
        column.name
        for column in head.select(pl.col(pl.String)).drop(roles.single.values(), strict=False)
        if fold(column.name) not in _NOT_GROUPS
        and column.n_unique() <= min(_FEW_VALUES, len(head) // 4)
        and column.drop_nulls().cast(pl.Float64, strict=False).has_nulls()
    ]
    categories = categories[: 3 - len(backend)]
    group_by = shlex.quote(f"group_by=[{','.join(map(fold, [*backend, *categories]))}]")
    # Items are often numbered afresh in each category.
    ids = ",".join(map(fold, [*categories, roles.single["question_id"]]))
    item = shlex.quote(f"columns.id=[{ids}]" if categories else f"columns.id={ids}")
    return (
        f"`question_id` means the kind of question, and here it seems to name the item. Add {group_by} {item}, "
        "or say group_by=[question_id] if these groups are meant."
    )


def _unlike_labels(head: pl.DataFrame, roles: Roles) -> tuple[list[str], list[str]] | None:
    sides = ("predicted", "expected")
    if roles.kind != "labels" or not all(role in roles.single for role in sides):
        return None
    predicted, expected = (set(canonical(head[roles.single[role]].unique()).drop_nulls()) for role in sides)
    few = 2 <= min(len(expected), len(predicted)) <= _FEW_VALUES
    return (sorted(predicted), sorted(expected)) if few and not expected & predicted else None
