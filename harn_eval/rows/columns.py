"""Finds the column that a role or a config key refers to."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate

import polars as pl

from harn_eval.column_names import fold, usual_names
from harn_eval.formats.batch import ASKED_AT, OPTIONS, OTHER_TEXTS, RECORD, STATUS, Batch
from harn_eval.refusal import Choice, RefusalError, as_overrides, quote, quote_all
from harn_eval.rows import values
from harn_eval.rows.spec import ANSWER_ROLES, LABEL_ROLES, ROLES, UNIT_ROLES, ReadSpec
from harn_eval.text import GROUP_ROLES

_INTERNAL = (STATUS, OPTIONS, ASKED_AT, OTHER_TEXTS, RECORD)
_NUMERIC_KEYS = ("selectors", "loss", "columns.confidence", "columns.probabilit", "columns.cost", "columns.latency_ms")
_LISTED_CHARACTERS = 300
_SAMPLE_ROWS = 1000


class UnclearColumnsError(RefusalError):
    """The names of the columns do not say which hold the answer, its score and its label."""


class ColumnFinder:
    """Looks up roles and names among the columns of one batch."""

    def __init__(self, spec: ReadSpec, batch: Batch) -> None:
        self.spec, self.batch = spec, batch
        # Every column of the source, whether or not it was read.
        self.names = [name for name in (*batch.frame.columns, *batch.unread_columns) if name not in _INTERNAL]

    def has(self, name: str) -> bool:
        return fold(name) in self.batch.by_folded_name

    def columns_of(self, role: str) -> list[str]:
        """The role's columns, if it has any. Refuses a named column that is absent, and names that compete."""
        if role in self.batch.roles:
            return self.batch.roles[role]
        named = self.spec.named(role)
        if named is None:
            return self.by_usual_name(role)
        if len(present := self.batch.find_columns(named)) == len(named):
            return present
        if role in LABEL_ROLES and self.spec.labels_are_pending:  # Before the first round there are no labels.
            return []
        if self.spec.is_serving and role in GROUP_ROLES and (fold(named[0]) in usual_names(role) or self.has(role)):
            return self.by_usual_name(role)
        if self.spec.is_serving and role in (*UNIT_ROLES, "count") and role not in (self.spec.group_by or []):
            return []  # The policy says whether it can do without them.
        return [self.require(name, f"columns.{role}") for name in named]

    def column_of(self, role: str) -> str | None:
        return next(iter(self.columns_of(role)), None)

    def by_usual_name(self, role: str) -> list[str]:
        found = self._usually_named(role)
        if len(found) > 1 and fold(found[0]) != role:
            remedy = f"Choose one, as in {as_overrides({f'columns.{role}': found[0]})}."
            choices = [Choice(f"it is {quote(name)}", {f"columns.{role}": name}) for name in found]
            refusal = self.refusal(f"{quote_all(found)} could each be the `{role}` column", remedy, choices)
            kind = UnclearColumnsError if role in ANSWER_ROLES else RefusalError
            raise kind(refusal.reason, refusal.detail, choices=refusal.choices)
        return found[:1]

    def candidates(self, role: str) -> list[str]:
        """The columns that have the role or could have it. Unlike `columns_of`, this refuses nothing."""
        named = self.spec.named(role)
        return self.batch.roles.get(role) or (
            self._usually_named(role) if named is None else self.batch.find_columns(named)
        )

    def candidate(self, role: str) -> str | None:
        return next(iter(self.candidates(role)), None)

    def _usually_named(self, role: str) -> list[str]:
        """The columns with one of the role's usual names, less those that the study gives to another role."""
        if role in UNIT_ROLES:  # One column can be both the id and the document, or the cluster and a group.
            return self.batch.find_columns(usual_names(role))
        # But a column `question_id` that is named as the id tells items apart, and so does not group them.
        others = [other for other in self._named if other not in UNIT_ROLES or role == "question_id"]
        taken = [name for other in others for name in self._named[other]]
        return self.batch.find_columns(name for name in usual_names(role) if name not in taken)

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        return {role: list(map(fold, names)) for role in ROLES if (names := self.spec.named(role))}

    def lookup(self, name: str, key: str) -> str:
        """The column that a key such as `group_by` names. The name of a role stands for that role's column."""
        found = self.columns_of(name) if name in ROLES else []
        return found[0] if len(found) == 1 else self.require(name, key)

    def require(self, name: str, key: str) -> str:
        if self.has(name):
            return self.batch.by_folded_name[fold(name)]
        role, close = key.removeprefix("columns."), self._closest(key, name)
        is_whole_value = role in ROLES and self.spec.named(role) == [name]
        choices = [Choice(f"you meant {quote(close)}", {key: close})] if close and is_whole_value else []
        remedy = f"Name one of them, as in {self.example(key, name)}."
        raise self.refusal(f"{key} names {quote(name)}, which is not a column", remedy, choices)

    def example(self, key: str, like: str) -> str:
        """An override to show in a message, with a column whose name is close to `like` if there is one."""
        return as_overrides({key: self._closest(key, like) or "COLUMN"})

    def _closest(self, key: str, like: str) -> str | None:
        role = key.removeprefix("columns.")
        taken = {name for other in ROLES if other != role for name in usual_names(other)}
        free = [name for name in self.names if role not in ROLES or fold(name) not in taken]
        if key.startswith(_NUMERIC_KEYS):
            free = [name for name in free if not self._holds_words(name)]
        close = [name for name in free if fold(like) in fold(name)] or get_close_matches(like, free, n=1, cutoff=0.7)
        return close[0] if close else None

    def _holds_words(self, name: str) -> bool:
        column = self.batch.frame.get_column(name, default=pl.Series(dtype=pl.String)).head(_SAMPLE_ROWS).drop_nulls()
        return column.dtype == pl.String and len(column) > 0 and values.numbers(column).is_null().all()

    def refusal(self, cause: str, remedy: str, choices: Sequence[Choice] = ()) -> RefusalError:
        if self.spec.is_serving:  # A policy takes no overrides, so it is the rows that have to change.
            remedy, choices = "The policy needs it: give the rows exactly one column of that name.", ()
        shown = sum(length <= _LISTED_CHARACTERS for length in accumulate(len(name) + 4 for name in self.names))
        detail = f"{cause}. The columns are {quote_all(self.names, max(shown, 1))}. {remedy}"
        return RefusalError("unmapped_columns", detail, choices=choices)
