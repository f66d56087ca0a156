"""A bound at each grid point, each with an equal share of delta. Learn then Test: Angelopoulos et al. (2021)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import Method
from harn_eval.certificate.sample import BinaryRows, Sample, binary_bounds, binary_growth
from harn_eval.contracts.rows import Rows
from harn_eval.contracts.selective_risk import Advice, Candidate, NoThreshold, Recommendation
from harn_eval.contracts.tables import Table
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array, Counts, ratio
from harn_eval.stats.curve import thinned

_ADVICE_POINTS = 100


class _Grid:
    """Some samples at the same thresholds. Each array has a row for each sample; binary ones are tested all at once."""

    def __init__(self, samples: list[Sample], thresholds: list[float], level: float) -> None:
        self.samples, self.level, self.thresholds = samples, level, np.sort(thresholds) + 0.0
        self.accepted, self.errors = Counts.stacked([sample.counts for sample in samples]).accepted(self.thresholds)
        self._are_binary = all(isinstance(sample, BinaryRows) for sample in samples)
        self._tables: dict[float, Table[Candidate]] = {}
        self._growths: dict[float, Array] = {}

    @cached_property
    def bounds(self) -> Array:
        """1 where nothing is accepted, which meets no target."""
        if self._are_binary:
            return binary_bounds(self.accepted, self.errors, self.level)
        return np.array([sample.upper_bounds(self.thresholds, self.level) for sample in self.samples])

    @cached_property
    def least_bounds(self) -> list[float]:
        return list(self.bounds.min(axis=-1).tolist())

    def table(self, target: float) -> Table[Candidate]:
        if target not in self._tables:
            rows = np.array([[sample.rows] for sample in self.samples])
            self._tables[target] = Table(
                Candidate,
                threshold=self.thresholds,
                rows=rows,
                accepted=self.accepted,
                errors=self.errors,
                coverage=ratio(self.accepted, rows),
                error_upper_bound=self.bounds,
                certified=self.bounds <= target,
            )
        return self._tables[target]

    @cached_property
    def _advised(self) -> Array:
        """Where advice looks: at some of the thresholds that accept anything, which are the lowest."""
        accepting, advised = np.count_nonzero(self.accepted, axis=-1), np.zeros(self.accepted.shape, bool)
        for count in set(accepting.tolist()):
            advised[np.ix_(accepting == count, thinned(np.arange(1, count + 1), _ADVICE_POINTS))] = True
        return advised

    def growth_needed(self, place: int, target: float) -> float:
        if not self._are_binary:
            return self.samples[place].growth_needed(self.thresholds[self._advised[place]], target, self.level)
        if target not in self._growths:
            self._growths[target] = binary_growth(self.accepted * self._advised, self.errors, target, self.level)
        return float(self._growths[target][place])


@dataclass(frozen=True)
class Bonferroni(Method):
    grid: _Grid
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
        grid = _Grid([subject.sample for subject in subjects], study.thresholds, level)
        return [cls(study, sample, level, grid, place) for place, sample in enumerate(grid.samples)]

    def on(self, sample: Sample) -> Self:
        return type(self)(self.study, sample, self.level, _Grid([sample], self.study.thresholds, self.level), 0)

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
        return self._certified(self.grid.thresholds[best], bounds[best])

    def candidates(self, target: float) -> Rows[Candidate]:
        return Rows(self.grid.table(target), self.place)

    def advise(self, target: float) -> Advice:
        smallest = self.grid.least_bounds[self.place]
        return self._advice(target, smallest if smallest < 1 else None, self.grid.growth_needed(self.place, target))
