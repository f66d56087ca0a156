"""A bound at each grid point, each with an equal share of delta. Learn then Test: Angelopoulos et al. (2021)."""

from functools import cached_property

import numpy as np

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods.base import Method
from harn_eval.contracts.base import share
from harn_eval.contracts.selective_risk import Advice, Candidate, NoThreshold, Recommendation
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array, tidy
from harn_eval.stats.curve import thinned

_ADVICE_POINTS = 100


class Bonferroni(Method):
    contract = "harn.selective_risk.v1"
    uses_grid = True

    @classmethod
    def family_size(cls, evidence: Evidence) -> int:
        grids = [len(subject.study.thresholds) for subject in evidence.groups]
        points, groups = max(grids), len(grids)
        if points == 0:
            raise RefusalError(
                "empty_family", "thresholds: the grid is empty. Give some, as in 'thresholds=[0.9,0.95]'."
            )
        if points * groups > limits.FAMILY:
            cause = f"{points:,} thresholds x {groups:,} groups is over the limit of {limits.FAMILY:,} tests"
            raise RefusalError("family_too_large", f"{cause}. Use a coarser grid, fewer groups or method=staircase.")
        return sum(grids)

    @classmethod
    def sweep_identity(cls, evidence: Evidence) -> object:
        """The bounds do not depend on the target, and are nested in delta."""
        return list(evidence.grids.values()) or sorted(evidence.study.thresholds)

    @cached_property
    def grid(self) -> Array:
        return np.asarray(np.sort(self.study.thresholds) + 0.0)

    @cached_property
    def bounds(self) -> Array:
        """1 where nothing is accepted, which meets no target."""
        return self.sample.upper_bounds(self.grid, self.level)

    def recommend(self, target: float) -> Recommendation:
        certified = self.bounds <= target
        if not certified.any():
            return NoThreshold(reason="risk_not_certified" if self.sample.at(self.grid[0])[0] else "no_accepted_rows")
        # The grid rises, so the first certified point accepts the most, and is the lowest on a tie.
        best = int(certified.argmax())
        return self._certified(self.grid[best], self.bounds[best])

    def candidates(self, target: float) -> list[Candidate]:
        columns, rows = (self.grid, *self.sample.counts.accepted(self.grid), self.bounds), self.sample.rows
        return [
            Candidate(
                threshold=threshold,
                rows=rows,
                accepted=accepted,
                errors=tidy(errors),
                coverage=share(accepted, rows),
                error_upper_bound=bound,
                certified=bound <= target,
            )
            for threshold, accepted, errors, bound in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def advise(self, target: float) -> Advice:
        smallest, accepting = float(self.bounds.min()), self.grid[self.sample.counts.cut(self.grid) > 0]
        thresholds = accepting[thinned(np.arange(1, len(accepting) + 1), _ADVICE_POINTS)]
        return self._advice(target, smallest if smallest < 1 else None, thresholds, self.level)
