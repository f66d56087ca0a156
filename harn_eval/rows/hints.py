"""What the first rows suggest, in case the whole corpus has to be refused."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from harn_eval import limits
from harn_eval.column_names import COMMON_NAMES, fold
from harn_eval.refusal import Choice, RefusalError, as_overrides
from harn_eval.rows.finder import ROLES
from harn_eval.rows.roles import Roles
from harn_eval.study.keys import Study
from harn_eval.text import canonical

_FIRST_ROWS = 5000
_FEW_VALUES = 50
# A label or an outcome is not known when a threshold is applied, so it is never offered as a group.
_NOT_GROUPS = {*ROLES, *(name for names in COMMON_NAMES.values() for name in names), "answer", "target"}


@dataclass(frozen=True)
class Hints:
    head: pl.DataFrame = field(default_factory=pl.DataFrame)
    roles: Roles | None = None
    # Whether `question_id` gives the groups, and only by default.
    by_question: bool = False

    @classmethod
    def of(cls, frame: pl.DataFrame, roles: Roles, study: Study) -> "Hints":
        by_question = study.group_by is None and "question_id" in roles.keys and "question_id" in roles.single
        return cls(frame.head(_FIRST_ROWS), roles, by_question)

    @cached_property
    def regroupings(self) -> list[Choice]:
        """What to type if `question_id` turns out to name the item."""
        return _regrouping(self.head, self.roles) if self.roles and self.by_question else []

    @cached_property
    def unlike_labels(self) -> tuple[list[str], list[str]] | None:
        """The answers and the labels, where each side has a few and they share none."""
        return _unlike_labels(self.head, self.roles) if self.roles else None

    @property
    def regrouping(self) -> str | None:
        if not self.regroupings:
            return None
        overrides = as_overrides(self.regroupings[0].overrides)
        return (
            "`question_id` means the kind of question, and here it seems to name the item. "
            f"Add {overrides}, or say group_by=[question_id] if these groups are meant."
        )

    def too_many_groups(self) -> RefusalError:
        remedy = self.regrouping or "Group by fewer or coarser columns."
        return RefusalError(
            "too_many_groups", f"There are over {limits.GROUPS:,} groups, the limit. {remedy}", choices=self.regroupings
        )


def _regrouping(head: pl.DataFrame, roles: Roles) -> list[Choice]:
    backend = [roles.single["backend"]] if "backend" in roles.single else []
    categories = [
        column.name
        for column in head.select(pl.col(pl.String)).drop(roles.single.values(), strict=False)
        if fold(column.name) not in _NOT_GROUPS
        and column.n_unique() <= min(_FEW_VALUES, len(head) // 4)
        and column.drop_nulls().cast(pl.Float64, strict=False).has_nulls()
    ]
    categories = categories[: 3 - len(backend)]
    # Items are often numbered afresh in each category.
    ids = [*map(fold, categories), fold(roles.single["question_id"])]
    overrides = {"group_by": [*map(fold, backend + categories)], "columns.id": ids if categories else ids[0]}
    return [Choice("`question_id` names the item", overrides)]


def _unlike_labels(head: pl.DataFrame, roles: Roles) -> tuple[list[str], list[str]] | None:
    sides = ("predicted", "expected")
    if roles.kind != "labels" or not all(role in roles.single for role in sides):
        return None
    predicted, expected = (set(canonical(head[roles.single[role]].unique()).drop_nulls()) for role in sides)
    few = 2 <= min(len(expected), len(predicted)) <= _FEW_VALUES
    return (sorted(predicted), sorted(expected)) if few and not expected & predicted else None
