"""A bound at each grid point, each with an equal share of delta. Learn then Test: Angelopoulos et al. (2021)."""

from dataclasses import dataclass, replace
from typing import Self

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import Method
from harn_eval.certificate.methods.grid import ThresholdGrid
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.rows import Rows
from harn_eval.contracts.selective_risk import Advice, Candidate, NoThreshold, Recommendation
from harn_eval.refusal import RefusalError


@dataclass(frozen=True)
class Bonferroni(Method):
    grid: ThresholdGrid
    # The sample's row in the grid's arrays.
    index: int

    contract = "harn.selective_risk.v1"
    uses_grid = True

    @classmethod
    def of_each(cls, groups: list[GroupEvidence], level: float) -> list[Self]:
        study = groups[0].study
        grid = ThresholdGrid.at_thresholds([group.sample for group in groups], level, study.thresholds)
        return [cls(study, sample, level, grid, index) for index, sample in enumerate(grid.samples)]

    def with_sample(self, sample: Sample) -> Self:
        grid = ThresholdGrid.at_thresholds([sample], self.level, self.study.thresholds)
        return replace(self, sample=sample, grid=grid, index=0)

    @classmethod
    def count_tests(cls, evidence: Evidence) -> int:
        grids = [len(group.study.thresholds) for group in evidence.groups]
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
    def describe_tests(cls, evidence: Evidence) -> object:
        """Only the grid counts, since the bounds do not depend on the target and are nested in delta."""
        return list(evidence.grids.values()) or sorted(evidence.study.thresholds)

    def recommend(self, target: float) -> Recommendation:
        if not self.grid.least_bounds[self.index] <= target:
            return NoThreshold(reason="risk_not_certified" if self.grid.accepted[self.index, 0] else "no_accepted_rows")
        # The grid rises, so the first certified point accepts the most, and is the lowest on a tie.
        bounds = self.grid.bounds[self.index]
        best = int((bounds <= target).argmax())
        return self._describe_threshold(self.grid.thresholds[self.index, best], bounds[best])

    def list_candidates(self, target: float) -> Rows[Candidate]:
        return Rows(self.grid.tabulate(target), self.index)

    def advise(self, target: float) -> Advice:
        smallest = self.grid.least_bounds[self.index]
        growth = self.grid.estimate_growth(self.index, target, self.level)
        return self._make_advice(target, smallest if smallest < 1 else None, growth)
