"""Answers such as A and B beside labels such as 0 and 1: a mistake in the file, not a model that always errs."""

from dataclasses import dataclass

import polars as pl

from harn_eval.checks.profile import Profiles
from harn_eval.refusal import RefusalError, listed
from harn_eval.rows.layouts import LABELS
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec

_FEW_VALUES = 50


@dataclass(frozen=True)
class _Words:
    """The values of one role. Right answers are flagged."""

    role: str


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, answers, profile = rows.cells, rows.answers, profiles[_Words("predicted")]
    if rows.roles.layout is not LABELS or not answers.required or profile.flagged:
        return
    profile.flagged += int((~answers.wrong).sum())
    if not profile.flagged and answers.predicted is not None and answers.expected is not None:
        profile.add(cells, {"word": answers.predicted}, answers.predicted.is_not_null())
        profiles[_Words("expected")].add(cells, {"word": answers.expected}, answers.expected.is_not_null())


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    answers, labels = profiles[_Words("predicted")], profiles[_Words("expected")]
    if answers.flagged or answers.rows < spec.min_rows:
        return None
    predicted, expected = (sorted(profile.values("word").cast(pl.String)) for profile in (answers, labels))
    if not 2 <= min(len(predicted), len(expected)) <= _FEW_VALUES or set(predicted) & set(expected):
        return None
    cause = f"no answer is one of the labels: the answers are {listed(predicted)}, the labels {listed(expected)}"
    return RefusalError("label_mismatch", f"{cause}. Write both in the same way.", answers.rows)
