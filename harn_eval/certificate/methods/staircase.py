"""One boundary on the running error count, which covers every distinct score.

Its proof is for independent rows that are right or wrong. On clusters and grades a fallback chain stands in.
"""

import numpy as np

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods.base import TargetByTarget
from harn_eval.certificate.sample import BoundedUnits
from harn_eval.contracts.selective_risk import CertifiedGroup
from harn_eval.refusal import RefusalError
from harn_eval.stats import staircase
from harn_eval.stats.counts import running

# `grid=fine`, from the top.
CHAIN = [1.0, 0.99999, 0.9999, 0.999, 0.995, *(hundredths / 100 for hundredths in range(99, -1, -1))]
# The share of the level that each threshold of `grid=standard` brings. None has under half of an equal share.
_SHARES = {
    0.99: 37 / 160,
    0.95: 21 / 160,
    **dict.fromkeys([0.9999, 0.999, 0.9, 0.8], 13 / 160),
    **dict.fromkeys([1.0, 0.99999, 0.995, 0.98, 0.85, 0.7, 0.6, 0.5, 0.3, 0.0], 5 / 160),
}


class Staircase(TargetByTarget):
    contract = "harn_eval.staircase.v1"

    @classmethod
    def sweep_identity(cls, evidence: Evidence) -> object:
        chains = [subject.study.thresholds for subject in evidence.groups] if evidence.scores else []
        return [super().sweep_identity(evidence), chains]

    @classmethod
    def covers_gaps(cls, group: CertifiedGroup) -> bool:
        return group.multiplicity == "staircase"

    @property
    def multiplicity(self) -> str:
        return "fallback_chain" if isinstance(self.sample, BoundedUnits) else "staircase"

    def lowest_certified(self, target: float) -> float | None:
        sample = self.sample
        return self._by_chain(sample, target) if isinstance(sample, BoundedUnits) else self._by_staircase(target)

    def _by_staircase(self, target: float) -> float | None:
        counts, rows = self.sample.counts, self.sample.rows
        if rows > limits.STAIRCASE_ROWS:
            cause = f"a group has {rows:,} rows, and the staircase's limit is {limits.STAIRCASE_ROWS:,}"
            raise RefusalError(
                "too_many_rows", f"method: {cause}. At that size method=bonferroni grid=fine is as tight."
            )
        passed = np.flatnonzero(
            staircase.certified(running(counts.rows), running(counts.wrong), rows, target, self.level)
        )
        return float(counts.score[passed[-1]]) if len(passed) else None

    def _by_chain(self, sample: BoundedUnits, target: float) -> float | None:
        """Each threshold has its own share, and the level of the one before if that passed. Wiens (2003)."""
        lowest, level, chain, shares = None, 0.0, CHAIN, _SHARES
        if self.study.fit.signals and (chain := sorted(set(self.study.thresholds), reverse=True)):
            shares = dict.fromkeys(chain, 1 / len(chain))
        p_values = sample.p_values(np.array(chain), target)
        for threshold, p_value in zip(chain, p_values, strict=True):
            level += self.level * shares.get(threshold, 0)
            if level > 0 and p_value <= level:
                lowest = threshold
            else:
                level = 0.0
        return lowest
