"""The probability of an event, taken for a confidence. It is high for one of two answers and low for the other."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from harn_eval.checks.profile import COUNT, Profile, Profiles
from harn_eval.checks.unknown_event import describe_event
from harn_eval.refusal import Choice, Overrides, RefusalError, quote
from harn_eval.rows import values
from harn_eval.rows.layouts import LABELS
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.text import canonicalise

# Models cut at different probabilities overlap a little. Confidences in two answers overlap more than this.
_MOST_OVERLAP = 0.4
_CLEAR_GAP = 0.3
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class _ScoresByAnswer:
    score: str
    label: str | None
    # Whether a key or a file of labels has said which column the label is.
    is_label_known: bool


@dataclass(frozen=True)
class _PassedOver:
    """The rows that came after the mistake was ruled out. They are only counted."""

    scores: _ScoresByAnswer


class _Answer(NamedTuple):
    """The scores of the rows with one answer."""

    mean: float
    word: str
    least: float
    greatest: float
    # By how much the score's squared error is less than that of its complement.
    brier_gain: float


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, roles, batch = rows.cells, rows.roles, rows.cells.batch
    labels = roles.columns if roles.layout is LABELS else roles.labels_to_cross_check
    has_labels = "predicted" in labels and (roles.layout is LABELS or "expected" in labels)
    is_vouched_for = cells.spec.named("probability") == [] or batch.computed or batch.scored
    if not has_labels or is_vouched_for or "confidence" not in roles.columns:
        return
    is_label_known = bool(cells.spec.named("expected")) or "expected" in batch.roles
    topic = _ScoresByAnswer(roles.columns["confidence"], labels.get("expected"), is_label_known)
    profile, passed_over = profiles[topic], profiles[_PassedOver(topic)]
    if passed_over.rows or _is_ruled_out(profile):
        passed_over.rows += batch.size
    else:
        score = rows.answers.confidence
        columns = {"answer": cells.raw(labels["predicted"]), "score": score.round(3), "wrong": rows.answers.wrong}
        profile.add(cells, columns, score.is_not_null() & rows.attempted)


def _answers(profile: Profile) -> list[_Answer]:
    """The one with the lower scores first."""
    if not profile.rows:
        return []
    score, count, sign = pl.col("score").cast(pl.Float64), pl.col(COUNT), 1 - 2 * (pl.col("wrong") == "true")
    by_answer = (
        profile.counts.with_columns(canonicalise(profile.counts["answer"])).drop_nulls("answer").group_by("answer")
    )
    sums = by_answer.agg(
        mean=score.dot(count) / count.sum(),
        least=score.min(),
        greatest=score.max(),
        gain=((2 * score - 1) * sign).dot(count),
    )
    return sorted(_Answer(mean, word, *others) for word, mean, *others in sums.iter_rows())


def _is_ruled_out(profile: Profile) -> bool:
    """More rows cannot undo this, so they need not be looked at."""
    answers = _answers(profile)
    if len(answers) != 2:
        return len(answers) > 2
    lower, upper = answers
    return min(lower.greatest - upper.least, upper.greatest - lower.least) > _MOST_OVERLAP


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for columns, profile in profiles.of(_ScoresByAnswer).items():
        if profile.rows < _FEWEST_ROWS or len(answers := _answers(profile)) != 2 or _is_ruled_out(profile):
            continue
        lower, upper = answers
        are_apart = lower.greatest <= upper.least or upper.mean - lower.mean >= _CLEAR_GAP
        if are_apart and lower.least < 0.5 and lower.brier_gain <= 0:
            return _refusal(columns, spec, event=upper.word, other=lower.word)
    return None


def _refusal(columns: _ScoresByAnswer, spec: ReadSpec, event: str, other: str) -> RefusalError:
    as_event: Overrides = {"columns.probability": columns.score}
    if columns.label and not columns.is_label_known:
        as_event["columns.outcome"] = columns.label
    if spec.named("confidence"):
        as_event["columns.confidence"] = "none"
    if values.event_words(pl.Series([event, other])).to_list() != [True, False]:
        as_event["columns.event"] = event
    choices = [
        Choice(describe_event(columns.score, columns.label, event), as_event),
        Choice("it is the probability that the answer is right", {"columns.probability": "none"}),
    ]
    cause = f"{quote(columns.score)} is high where the answer is {quote(event)} and low where it is {quote(other)}"
    return RefusalError("unmapped_columns", f"{cause}, so it may be no confidence. Say what it is.", choices=choices)
