"""Finds the column of a role or a name, and suggests one where there is none."""

import shlex
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property

import polars as pl

from harn_eval.column_names import fold, usual_names
from harn_eval.formats.batch import ASKED_AT, OPTIONS, OTHER_TEXTS, RECORD, STATUS, Batch
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows import values
from harn_eval.study.keys import Columns, Study
from harn_eval.text import GROUP_ROLES

LABEL_ROLES = ("expected", "correct", "outcome", "credit")
UNIT_ROLES = ("id", "cluster", "document", "run")
ROLES = [name for name in Columns.model_fields if not name.endswith(("_values", "probabilities", "event"))]

_NUMERIC_KEYS = ("selectors", "loss", "columns.confidence", "columns.probabilit", "columns.cost", "columns.latency_ms")
_SAMPLE_ROWS = 1000


def declared(study: Study, role: str) -> list[str] | None:
    """The columns that the study gives a role: none for `none`, and None where it is silent."""
    value = getattr(study.columns, role)
    names = [value] if isinstance(value, str) else value
    return [] if names == ["none"] or (names is None and role == "credit") else names


def is_serving(study: Study) -> bool:
    """A policy reads new rows with a study that wants no label. Nobody is there to answer a question."""
    return study.data.unlabelled == "pending" and all(declared(study, role) == [] for role in LABEL_ROLES)


class ColumnFinder:
    """Looks up a study's names among the columns of one batch."""

    def __init__(self, study: Study, batch: Batch) -> None:
        self.study, self.batch, self.settled, self.serving = study, batch, batch.roles, is_serving(study)
        self.by_fold, self.present = batch.by_fold, batch.present
        internal = (STATUS, OPTIONS, ASKED_AT, OTHER_TEXTS, RECORD)
        self.all = [name for name in (*batch.frame.columns, *batch.unread_columns) if name not in internal]

    def refusal(self, cause: str, remedy: str, choices: Sequence[Choice] = ()) -> RefusalError:
        if self.serving:  # A policy takes no overrides, so it is the rows that have to change.
            remedy, choices = "The policy needs it: give the rows exactly one column of that name.", ()
        detail = f"{cause}. The columns are {listed(self.all, 30)}. {remedy}"
        return RefusalError("unmapped_columns", detail, choices=choices)

    def sample(self, name: str) -> pl.Series:
        """The first values of a column; none if it was not read. They shape advice, and never a figure."""
        return self.batch.frame.get_column(name, default=pl.Series(dtype=pl.String)).head(_SAMPLE_ROWS).drop_nulls()

    def plausible(self, key: str, like: str) -> str | None:
        """A column whose name is like `like`, and whose values could suit the key."""
        role = key.removeprefix("columns.")
        others = {name for other in ROLES if other != role for name in usual_names(other)}
        free = [name for name in self.all if role not in ROLES or fold(name) not in others]
        if key.startswith(_NUMERIC_KEYS):
            free = [name for name in free if not self._holds_words(name)]
        close = [name for name in free if fold(like) in fold(name)] or get_close_matches(like, free, n=1, cutoff=0.7)
        return close[0] if close else None

    def _holds_words(self, name: str) -> bool:
        column = self.sample(name)
        return column.dtype == pl.String and len(column) > 0 and values.numbers(column).is_null().all()

    def suggestion(self, key: str, like: str) -> str:
        return shlex.quote(f"{key}={self.plausible(key, like) or 'COLUMN'}")

    def require(self, name: str, key: str) -> str:
        if fold(name) in self.by_fold:
            return self.by_fold[fold(name)]
        role, close = key.removeprefix("columns."), self.plausible(key, name)
        is_whole_value = role in ROLES and declared(self.study, role) == [name]
        choices = [Choice(f"you meant {quoted(close)}", {key: close})] if close and is_whole_value else []
        remedy = f"Name one of them, as in {self.suggestion(key, name)}."
        raise self.refusal(f"{key} names {quoted(name)}, which is not a column", remedy, choices)

    def column(self, name: str, key: str) -> str:
        """The column of a name that `key` holds, which may be that of a role."""
        found = self.role(name) if name in ROLES and declared(self.study, name) != [] else []
        return found[0] if len(found) == 1 else self.require(name, key)

    def role(self, role: str, *, lenient: bool = False) -> list[str]:
        """`lenient` is for one side of a join, where the declared column may be on the other side."""
        if role in self.settled:
            return self.settled[role]
        given = declared(self.study, role)
        if given and role in LABEL_ROLES and self.study.data.unlabelled == "pending" and not lenient:
            # Before the first round there is no column of labels.
            return self.present(given)
        if given and self.serving and role in GROUP_ROLES and not self.present(given):
            # New rows may give a group another of its usual names. With none, they are in the group `default`.
            lenient = fold(given[0]) in usual_names(role) or role in self.by_fold
        if given is not None and not (lenient and len(self.present(given)) < len(given)):
            return [self.require(name, f"columns.{role}") for name in given]
        fits = self.fits(role)
        if len(fits) > 1 and fold(fits[0]) != role:
            remedy = f"Choose one, as in {shlex.quote(f'columns.{role}={fits[0]}')}."
            choices = [Choice(f"it is {quoted(name)}", {f"columns.{role}": name}) for name in fits]
            raise self.refusal(f"{listed(fits)} could each be the `{role}` column", remedy, choices)
        return fits[:1]

    def possible(self, role: str) -> list[str]:
        """The columns that have the role or could have it. It refuses nothing."""
        given = declared(self.study, role)
        return self.settled.get(role) or (self.fits(role) if given is None else self.present(given))

    @cached_property
    def _taken(self) -> dict[bool, set[str]]:
        """The names that the study gives to the roles of units (True) and to the others."""
        taken: dict[bool, set[str]] = {False: set(), True: set()}
        for role in ROLES:
            taken[role in UNIT_ROLES].update(map(fold, declared(self.study, role) or []))
        return taken

    def fits(self, role: str) -> list[str]:
        """The columns that have one of the role's usual names, and that the study gives no rival role."""
        # A column can be both an id and a document, but an item's id is never also its group.
        taken = set[str]() if role in UNIT_ROLES else self._taken[False]
        taken = taken | self._taken[True] if role == "question_id" else taken
        return self.present([name for name in usual_names(role) if name not in taken])
