"""Notices a confidence that is high for one of two answers and low for the other: the probability of an event."""

import math
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from harn_eval.refusal import Choice, Overrides, RefusalError, quoted
from harn_eval.rows import values
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.finder import declared
from harn_eval.rows.proposals import event_meaning
from harn_eval.rows.roles import Roles
from harn_eval.rows.survey import Clue
from harn_eval.study.keys import Study
from harn_eval.text import canonical

# Models cut at different probabilities overlap a little. Confidences in two answers overlap more than this.
_MOST_OVERLAP = 0.4
_CLEAR_GAP = 0.3
_FEWEST_ROWS = 8
_FIRST_ROWS = 1000


@dataclass(frozen=True)
class _Side:
    """The rows with one answer."""

    rows: int = 0
    low: float = math.inf
    high: float = -math.inf
    total: float = 0
    # By how much the score's squared error is less than that of its complement.
    merit: float = 0

    def __add__(self, other: "_Side") -> "_Side":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return _Side(self.rows + other.rows, low, high, self.total + other.total, self.merit + other.merit)


@dataclass
class Sides(Clue):
    column: str
    sides: dict[str, _Side] = field(default_factory=dict)
    # What reads the rows as forecasts, but for the event.
    as_forecast: Overrides = field(default_factory=dict)
    outcome: str | None = None

    @property
    def is_ruled_out(self) -> bool:
        """More rows cannot undo this, so they need not be looked at."""
        if len(self.sides) != 2:
            return len(self.sides) > 2
        first, second = self.sides.values()
        return min(first.high - second.low, second.high - first.low) > _MOST_OVERLAP

    def add(self, rows: pl.DataFrame) -> None:
        score = pl.col("score")
        merit = ((2 * score - 1) * (1 - 2 * pl.col("wrong").cast(pl.Float64))).sum()
        sums = rows.group_by("answer").agg(pl.len(), low=score.min(), high=score.max(), total=score.sum(), merit=merit)
        for answer, *side in sums.with_columns(canonical(sums["answer"])).drop_nulls("answer").head(20).iter_rows():
            self.sides[answer] = self.sides.get(answer, _Side()) + _Side(*side)

    def merge(self, other: Self) -> None:
        for answer, side in other.sides.items():
            self.sides[answer] = self.sides.get(answer, _Side()) + side

    def doubt(self) -> RefusalError | None:
        if len(self.sides) != 2 or self.is_ruled_out:
            return None
        (other, lower), (event, upper) = sorted(self.sides.items(), key=lambda item: item[1].total / item[1].rows)
        apart = lower.high <= upper.low or upper.total / upper.rows - lower.total / lower.rows >= _CLEAR_GAP
        if not apart or lower.low >= 0.5 or lower.merit > 0 or lower.rows + upper.rows < _FEWEST_ROWS:
            return None
        named = (
            {} if values.event_words(pl.Series([event, other])).to_list() == [True, False] else {"columns.event": event}
        )
        choices = [
            Choice(event_meaning(self.column, self.outcome, event), self.as_forecast | named),
            Choice("it is the probability that the answer is right", {"columns.probability": "none"}),
        ]
        cause = f"{quoted(self.column)} is high where the answer is {quoted(event)} and low where it is {quoted(other)}"
        return RefusalError("unmapped_columns", f"{cause}, so it may be no confidence. Say what it is.", 0, choices)


def note_sides(check: Checker, roles: Roles, study: Study, score: pl.Series, wrong: pl.Series, among: Mask) -> None:
    labels = roles.single if roles.kind == "labels" else roles.witnesses
    is_settled = declared(study, "probability") == [] or check.batch.computed or check.batch.scored
    if is_settled or "predicted" not in labels or (roles.kind != "labels" and "expected" not in labels):
        return
    column = roles.single["confidence"]
    clue = check.survey.clue(Sides, column)
    clue.outcome, clue.as_forecast = labels.get("expected"), {"columns.probability": column}
    if clue.outcome and not (declared(study, "expected") or "expected" in check.batch.roles):
        clue.as_forecast["columns.outcome"] = clue.outcome
    clue.as_forecast |= {"columns.confidence": "none"} if declared(study, "confidence") else {}
    rows = pl.DataFrame({"answer": check.column(labels["predicted"]), "score": score, "wrong": wrong})
    # The first rows nearly always rule it out.
    for part in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None)):
        if not clue.is_ruled_out and len(rows[part]):
            clue.add(rows[part].filter(among if isinstance(among, bool) else among[part]).drop_nulls("score"))
