"""One boundary on the running error count, which covers every distinct score. See docs/proofs.md.

Its proof is for independent rows that are right or wrong. On other samples a fallback chain runs in its place.
"""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import PerTargetMethod
from harn_eval.certificate.methods.grid import ThresholdGrid
from harn_eval.certificate.sample import BoundedUnits
from harn_eval.stats import staircase
from harn_eval.stats.counts import cumulate, shorten_threshold
from harn_eval.stats.staircase_design import find_most_errors

# `grid=fine`, from the top.
CHAIN = [1.0, 0.99999, 0.9999, 0.999, 0.995, *(hundredths / 100 for hundredths in range(99, -1, -1))]
# The share of the level that each threshold of `grid=standard` brings, more where scores usually crowd.
# Each is at least half of an equal share, so the chain certifies all that Bonferroni does at half the level.
_SHARES = {
    0.99: 37 / 160,
    0.95: 21 / 160,
    **dict.fromkeys([0.9999, 0.999, 0.9, 0.8], 13 / 160),
    **dict.fromkeys([1.0, 0.99999, 0.995, 0.98, 0.85, 0.7, 0.6, 0.5, 0.3, 0.0], 5 / 160),
}
# Where more tests than this share delta, groups of about the same size share one boundary.
_MOST_EXACT_BOUNDARIES = 12


@dataclass(frozen=True)
class Staircase(PerTargetMethod):
    contract = "harn_eval.staircase.v1"

    @classmethod
    def of_each(cls, groups: list[GroupEvidence], level: float) -> list[Self]:
        samples = [group.sample for group in groups]
        get_grid = cache(partial(ThresholdGrid.at_quantiles, samples, level))
        return [cls(groups[0].study, sample, level, get_grid, index) for index, sample in enumerate(samples)]

    @classmethod
    def describe_tests(cls, evidence: Evidence) -> object:
        chains = [group.study.thresholds for group in evidence.groups] if evidence.scores else []
        return [super().describe_tests(evidence), chains]

    @property
    def _needs_chain(self) -> bool:
        return isinstance(self.sample, BoundedUnits) or self.sample.rows > limits.STAIRCASE_ROWS

    @property
    def multiplicity(self) -> str:
        return "fallback_chain" if self._needs_chain else "staircase"

    def find_threshold(self, target: float) -> float | None:
        return self._run_chain(target) if self._needs_chain else self._run_staircase(target)

    def _run_staircase(self, target: float) -> float | None:
        counts, rows = self.sample.counts, self.sample.rows
        test_count = round(self.study.delta / self.level)
        if test_count > _MOST_EXACT_BOUNDARIES:
            rows = min(_round_up(rows), limits.STAIRCASE_ROWS)
        if find_most_errors(rows, target, self.level) < counts.wrong[0]:
            return None
        passed = staircase.certify(cumulate(counts.rows), cumulate(counts.wrong), rows, target, self.level)
        if not passed.any():
            return None
        # The proof covers every cut that accepts the same rows of the sample.
        if passed[-1]:  # A fitted score of 0 stands for a value that the fit never saw, which stays under review.
            return shorten_threshold(counts.score[-1], 0) if self.study.fit.signals else 0.0
        lowest = len(passed) - 1 - int(passed[::-1].argmax())
        return shorten_threshold(counts.score[lowest], counts.score[lowest + 1])

    def _run_chain(self, target: float) -> float | None:
        """Test each threshold at its share of the level, plus the level of the one before if that passed.

        This is the fallback procedure of Wiens (2003).
        """
        chain, shares = self._get_chain()
        p_values = self._compute_p_values(list(shares), target)
        # P-values are costly, and the first threshold to pass must do so on its share alone.
        if not any(p_values[threshold] <= self.level * share for threshold, share in shares.items()):
            return None
        # A threshold with no share is reached only if the last one that has a share can pass.
        reachable, can_pass = [], False
        for threshold in chain:
            if threshold in shares:
                can_pass = p_values[threshold] <= self.level
            elif can_pass:
                reachable.append(threshold)
        p_values |= self._compute_p_values(reachable, target)

        lowest, level = None, 0.0
        for threshold in chain:
            level += self.level * shares.get(threshold, 0)
            if level > 0 and p_values.get(threshold, 1.0) <= level:
                lowest = threshold
            else:
                level = 0.0
        return lowest

    def _get_chain(self) -> tuple[list[float], dict[float, float]]:
        """Return the thresholds from the top, and the share of the level of those that have one."""
        if self.study.fit.signals and self.study.thresholds:
            chain = sorted(set(self.study.thresholds), reverse=True)
            return chain, dict.fromkeys(chain, 1 / len(chain))
        return CHAIN, _SHARES

    def _find_smallest_target(self, rising: list[float]) -> float | None:
        if not self._needs_chain:
            return super()._find_smallest_target(rising)
        _, shares = self._get_chain()
        levels = self.level * np.array(list(shares.values()))
        too_low = self.sample.count_failing_targets(np.array(list(shares)), rising, levels)
        return rising[too_low] if too_low < len(rising) else None

    def _compute_p_values(self, thresholds: list[float], target: float) -> dict[float, float]:
        if not thresholds:
            return {}
        p_values = self.sample.p_values(np.array(thresholds), target, self.level)
        return dict(zip(thresholds, p_values.tolist(), strict=True))


def _round_up(rows: int) -> int:
    """Round up to three binary digits, or to a power of two where boundaries are costly and hardly differ.

    A boundary for more rows is valid too, since the extra rows can be taken for abstentions.

    >>> [_round_up(rows) for rows in (7, 200, 256, 1000, 70_000)]
    [7, 224, 256, 1024, 131072]
    """
    if rows > 2**16:
        return 1 << (rows - 1).bit_length()
    step = 1 << max(rows.bit_length() - 3, 0)
    return math.ceil(rows / step) * step
