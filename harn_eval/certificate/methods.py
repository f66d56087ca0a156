"""The two ways to certify a threshold, behind one interface."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from harn_eval import limits
from harn_eval.contracts.base import share
from harn_eval.contracts.selective_risk import Advice, Candidate, NoThreshold, Recommendation, Threshold
from harn_eval.refusal import RefusalError
from harn_eval.stats import staircase
from harn_eval.stats.bounds import clean_rows_needed, rows_to_certify, upper_bound
from harn_eval.stats.counts import Array, Counts, running
from harn_eval.stats.curve import thinned
from harn_eval.study.keys import Study

_ADVICE_POINTS = 100
_ROUND_TARGETS = [
    0.001,
    0.002,
    0.005,
    0.01,
    0.02,
    0.03,
    0.05,
    0.075,
    0.1,
    0.15,
    0.2,
    0.25,
    0.3,
    0.4,
    0.5,
    0.75,
]


class Certifier(Protocol):
    """One group's independent rows, tested at one level."""

    def recommend(self, target: float) -> Recommendation: ...
    def candidates(self, target: float) -> list[Candidate]: ...
    def advise(self, target: float) -> Advice: ...


def family_size(study: Study, groups: int) -> int:
    if study.method == "staircase":
        return groups * len(study.targets)
    size = groups * len(study.thresholds)
    if size == 0:
        raise RefusalError("empty_family", "thresholds: the grid is empty. Give some, as in 'thresholds=[0.9,0.95]'.")
    if size > limits.FAMILY:
        cause = f"{len(study.thresholds):,} thresholds x {groups:,} groups is over the limit of {limits.FAMILY:,} tests"
        raise RefusalError("family_too_large", f"{cause}. Use a coarser grid, fewer groups or method=staircase.")
    return size


def certifier(study: Study, counts: Counts, rows: int, level: float) -> Certifier:
    if study.method == "staircase":
        return Staircase(counts, rows, level)
    return Bonferroni(np.sort(study.thresholds) + 0.0, counts, rows, level)


def _labels_needed(accepted: Array, errors: Array, rows: int, target: float, level: float) -> int | None:
    some = np.flatnonzero(accepted)
    some = some[thinned(np.arange(1, len(some) + 1), _ADVICE_POINTS)]
    needed = rows_to_certify(errors[some] / accepted[some], target, level) * rows / accepted[some]
    return max(rows + 1, math.ceil(needed.min())) if np.isfinite(needed).any() else None


class Bonferroni:
    """A Clopper-Pearson bound at each grid point. Learn then Test: Angelopoulos et al. (2021)."""

    def __init__(self, grid: Array, counts: Counts, rows: int, level: float) -> None:
        self.grid, self.rows, self.level = grid, rows, level
        self.accepted, self.errors = counts.accepted(grid)
        self.bounds = upper_bound(self.errors, self.accepted, level)

    def _certified(self, target: float) -> Array:
        return (self.accepted > 0) & (self.bounds <= target)

    def recommend(self, target: float) -> Recommendation:
        certified = self._certified(target)
        if not certified.any():
            return NoThreshold(reason="risk_not_certified" if self.accepted.any() else "no_accepted_rows")
        # The grid rises, so the first certified point accepts the most, and is the lowest on a tie.
        best = int(certified.argmax())
        return Threshold(
            threshold=self.grid[best],
            accepted=int(self.accepted[best]),
            errors=int(self.errors[best]),
            error_upper_bound=self.bounds[best],
            coverage=self.accepted[best] / self.rows,
        )

    def candidates(self, target: float) -> list[Candidate]:
        columns = (self.grid, self.accepted, self.errors, self.bounds, self._certified(target))
        return [
            Candidate(
                threshold=threshold,
                rows=self.rows,
                accepted=accepted,
                errors=errors,
                coverage=share(accepted, self.rows),
                error_upper_bound=bound,
                certified=certified,
            )
            for threshold, accepted, errors, bound, certified in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def advise(self, target: float) -> Advice:
        smallest = float(self.bounds.min())
        return Advice(
            smallest_target=smallest if smallest < 1 else None,
            labels_needed=_labels_needed(self.accepted, self.errors, self.rows, target, self.level),
            fewest_possible=clean_rows_needed(target, self.level),
        )


@dataclass(frozen=True)
class Staircase:
    """One boundary on the running error count, which covers every distinct score."""

    counts: Counts
    rows: int
    level: float
    _scanned: dict[float, Recommendation] = field(default_factory=dict)

    def recommend(self, target: float) -> Recommendation:
        if target not in self._scanned:
            self._scanned[target] = self._scan(target)
        return self._scanned[target]

    def _scan(self, target: float) -> Recommendation:
        if self.rows > limits.STAIRCASE_ROWS:
            cause = f"a group has {self.rows:,} rows, and the staircase's limit is {limits.STAIRCASE_ROWS:,}"
            raise RefusalError(
                "too_many_rows", f"method: {cause}. At that size method=bonferroni grid=fine is as tight."
            )
        if not len(self.counts.score):
            return NoThreshold(reason="no_accepted_rows")
        accepted, errors = running(self.counts.rows), running(self.counts.wrong)
        certified = np.flatnonzero(staircase.certified(accepted, errors, self.rows, target, self.level))
        if not len(certified):
            return NoThreshold(reason="risk_not_certified")
        lowest = certified[-1]
        return Threshold(
            threshold=self.counts.score[lowest],
            accepted=int(accepted[lowest]),
            errors=int(errors[lowest]),
            error_upper_bound=target,
            coverage=accepted[lowest] / self.rows,
        )

    def candidates(self, target: float) -> list[Candidate]:
        chosen = self.recommend(target)
        if isinstance(chosen, NoThreshold):
            return []
        return [Candidate(rows=self.rows, certified=True, **chosen.model_dump(exclude={"kind"}))]

    def advise(self, target: float) -> Advice:
        accepted, errors = running(self.counts.rows), running(self.counts.wrong)
        points = thinned(accepted, _ADVICE_POINTS)
        # No target far below the plain binomial bound can pass, which saves designing a staircase for it.
        floor = upper_bound(errors[points], accepted[points], self.level).min(initial=1.0)
        looser = (value for value in _ROUND_TARGETS if value > target and value >= floor * 0.9)
        return Advice(
            smallest_target=next((value for value in looser if isinstance(self.recommend(value), Threshold)), None),
            # A threshold part of the way down has about a third of the level to spend.
            labels_needed=_labels_needed(accepted[points], errors[points], self.rows, target, self.level / 3),
            fewest_possible=clean_rows_needed(target, self.level),
        )
