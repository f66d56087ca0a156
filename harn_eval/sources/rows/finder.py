"""Finds the column of a role or a name, and suggests one where there is none."""

import shlex
from difflib import get_close_matches

import polars as pl

from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.sources.batch import ASKED_AT, OPTIONS, STATUS, Batch, fold
from harn_eval.sources.rows import values
from harn_eval.study.keys import Columns, Study

LABEL_ROLES = ("expected", "correct", "outcome", "credit")
UNIT_ROLES = ("id", "cluster", "document", "run")
ROLES = [name for name in Columns.model_fields if not name.endswith(("_values", "probabilities", "event"))]

# `score` is not here: it names a grade as often as a confidence.
COMMON_NAMES = {
    "expected": ("true_label", "y_true", "label", "gold", "gold_label", "ground_truth"),
    "predicted": ("pred_label", "y_pred", "prediction", "pred", "predicted_label"),
    "correct": ("is_correct",),
    "confidence": ("conf", "confidence_score"),
    "abstained": ("abstain",),
    "backend": ("model", "model_name", "llm"),
    "id": ("custom_id", "item_id", "sample_id", "example_id"),
    "cluster": ("cluster_id",),
    "document": ("document_id", "doc_id"),
    "cost": ("cost_usd",),
    "time": ("date", "timestamp"),
}
_NUMERIC_KEYS = ("selectors", "loss", "columns.confidence", "columns.probabilit", "columns.cost", "columns.latency_ms")
_SAMPLE_ROWS = 100


def declared(study: Study, role: str) -> list[str] | None:
    """The columns that the study gives a role: none for `none`, and None where it is silent."""
    value = getattr(study.columns, role)
    names = [value] if isinstance(value, str) else value
    return [] if names == ["none"] or (names is None and role == "credit") else names


class ColumnFinder:
    """Looks up a study's names among the columns of one batch."""

    def __init__(self, study: Study, batch: Batch) -> None:
        self.study, self.batch, self.settled = study, batch, batch.roles
        columns = batch.frame.columns
        self.by_fold = {fold(name): name for name in columns}
        self.all = [name for name in (*columns, *batch.unread_columns) if name not in (STATUS, OPTIONS, ASKED_AT)]

    def refusal(self, cause: str, remedy: str) -> RefusalError:
        return RefusalError("unmapped_columns", f"{cause}. The columns are {listed(self.all, 30)}. {remedy}")

    def plausible(self, key: str, like: str) -> str | None:
        """A column whose name is like `like`, and whose values could suit the key."""
        role = key.removeprefix("columns.")
        others = {name for other in ROLES if other != role for name in (other, *COMMON_NAMES.get(other, ()))}
        free = [name for name in self.all if role not in ROLES or fold(name) not in others]
        if key.startswith(_NUMERIC_KEYS):
            free = [name for name in free if not self._holds_words(name)]
        close = [name for name in free if fold(like) in fold(name)] or get_close_matches(like, free, n=1, cutoff=0.7)
        return close[0] if close else None

    def _holds_words(self, name: str) -> bool:
        column = self.batch.frame.get_column(name, default=pl.Series()).head(_SAMPLE_ROWS).drop_nulls()
        return column.dtype == pl.String and len(column) > 0 and values.numbers(column).is_null().all()

    def suggestion(self, key: str, like: str) -> str:
        return shlex.quote(f"{key}={self.plausible(key, like) or 'COLUMN'}")

    def require(self, name: str, key: str) -> str:
        if fold(name) not in self.by_fold:
            remedy = f"Name one of them, as in {self.suggestion(key, name)}."
            raise self.refusal(f"{key} names {quoted(name)}, which is not a column", remedy)
        return self.by_fold[fold(name)]

    def role(self, role: str, *, lenient: bool = False) -> list[str]:
        """`lenient` is for one side of a join, where the declared column may be on the other side."""
        if role in self.settled:
            return self.settled[role]
        given = declared(self.study, role)
        if given and role in LABEL_ROLES and self.study.data.unlabelled == "pending" and not lenient:
            # Before the first round there is no column of labels.
            return [self.by_fold[fold(name)] for name in given if fold(name) in self.by_fold]
        if given is not None and not (lenient and any(fold(name) not in self.by_fold for name in given)):
            return [self.require(name, f"columns.{role}") for name in given]
        fits = self.fits(role)
        if len(fits) > 1 and fold(fits[0]) != role:
            remedy = f"Choose one, as in {shlex.quote(f'columns.{role}={fits[0]}')}."
            raise self.refusal(f"{listed(fits)} could each be the `{role}` column", remedy)
        return fits[:1]

    def fits(self, role: str) -> list[str]:
        """The columns that have one of the role's usual names, and that the study gives no rival role."""
        # A column can be both an id and a document, but an item's id is never also its group.
        rivals = [] if role in UNIT_ROLES else [other for other in ROLES if other not in UNIT_ROLES]
        rivals += UNIT_ROLES if role == "question_id" else []
        taken = {fold(name) for other in rivals for name in declared(self.study, other) or []}
        usual = (role, *COMMON_NAMES.get(role, ()))
        return [self.by_fold[name] for name in usual if name in self.by_fold and name not in taken]
