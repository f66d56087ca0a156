"""A bound at each grid point, each with an equal share of delta. Learn then Test: Angelopoulos et al. (2021)."""

from dataclasses import dataclass
from typing import Self

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import Method
from harn_eval.certificate.methods.grid import Grid
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.rows import Rows
from harn_eval.contracts.selective_risk import Advice, Candidate, NoThreshold, Recommendation
from harn_eval.refusal import RefusalError


@dataclass(frozen=True)
class Bonferroni(Method):
    grid: Grid
    # The sample's place in the grid.
    place: int

    contract = "harn.selective_risk.v1"
    uses_grid = True

    @classmethod
    def of(cls, subject: GroupEvidence, level: float) -> Self:
        return cls.of_each([subject], level)[0]

    @classmethod
    def of_each(cls, subjects: list[GroupEvidence], level: float) -> list[Self]:
        study = subjects[0].study
        grid = Grid.at_thresholds([subject.sample for subject in subjects], level, study.thresholds)
        return [cls(study, sample, level, grid, place) for place, sample in enumerate(grid.samples)]

    def on(self, sample: Sample) -> Self:
        grid = Grid.at_thresholds([sample], self.level, self.study.thresholds)
        return type(self)(self.study, sample, self.level, grid, 0)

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

    def recommend(self, target: float) -> Recommendation:
        if not self.grid.least_bounds[self.place] <= target:
            return NoThreshold(reason="risk_not_certified" if self.grid.accepted[self.place, 0] else "no_accepted_rows")
        # The grid rises, so the first certified point accepts the most, and is the lowest on a tie.
        bounds = self.grid.bounds[self.place]
        best = int((bounds <= target).argmax())
        return self._certified(self.grid.thresholds[self.place, best], bounds[best])

    def candidates(self, target: float) -> Rows[Candidate]:
        return Rows(self.grid.tabulate(target), self.place)

    def advise(self, target: float) -> Advice:
        smallest = self.grid.least_bounds[self.place]
        growth = self.grid.estimate_growth(self.place, target, self.level)
        return self._advice(target, smallest if smallest < 1 else None, growth)
