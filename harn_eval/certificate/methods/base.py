"""What every method does, and what those that test one target at a time share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.from_the_top import from_the_top
from harn_eval.certificate.methods.grid import Grid
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.selective_risk import (
    Advice,
    Candidate,
    LabellingGroup,
    NoThreshold,
    Recommendation,
    Threshold,
)
from harn_eval.stats.counts import tidy
from harn_eval.study.keys import Study

_ROUND_TARGETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75)


@dataclass(frozen=True)
class Method(ABC):
    """One group's sample, tested at one level."""

    study: Study
    sample: Sample
    level: float

    contract: ClassVar[str]
    uses_grid: ClassVar[bool] = False

    @classmethod
    def of(cls, subject: GroupEvidence, level: float) -> Self:
        return cls(subject.study, subject.sample, level)

    @classmethod
    def of_each(cls, subjects: list[GroupEvidence], level: float) -> list[Self]:
        """A method may share its work among the groups of one batch."""
        return [cls.of(subject, level) for subject in subjects]

    def on(self, sample: Sample) -> Self:
        """The same tests of another sample."""
        return replace(self, sample=sample)

    @classmethod
    @abstractmethod
    def family_size(cls, evidence: Evidence) -> int:
        """How many tests share delta."""

    @classmethod
    @abstractmethod
    def sweep_identity(cls, evidence: Evidence) -> object:
        """Equal for two jobs on the same rows only if picking between them costs nothing."""

    @property
    def multiplicity(self) -> str:
        return self.study.method

    @abstractmethod
    def recommend(self, target: float) -> Recommendation: ...

    @abstractmethod
    def candidates(self, target: float) -> Sequence[Candidate]: ...

    @abstractmethod
    def advise(self, target: float) -> Advice: ...

    def labelled_at(self, threshold: float) -> int | None:
        """How many accepted rows have a label, if the others are left out of the errors."""
        return None

    def labelling(
        self, subject: GroupEvidence, queue: pl.DataFrame | None
    ) -> tuple[LabellingGroup, pl.DataFrame | None]:
        """The group's progress, and those of its unlabelled rows to ask for next."""
        return from_the_top(subject, lambda sample: self.on(sample).recommend, queue)

    def _certified(self, threshold: float, bound: float) -> Threshold:
        accepted, errors = self.sample.at(threshold)
        coverage = accepted / self.sample.rows
        return Threshold(
            threshold=threshold, accepted=accepted, errors=tidy(errors), error_upper_bound=bound, coverage=coverage
        )

    def _advice(self, target: float, smallest: float | None, growth: float) -> Advice:
        sample = self.sample
        needed = growth * sample.units
        return Advice(
            smallest_target=smallest,
            labels_needed=max(sample.units + 1, math.ceil(needed - 1e-6)) if math.isfinite(needed) else None,
            fewest_possible=sample.fewest_units(target, self.level),
            smaller_cap=sample.smaller_cap(),
        )


@dataclass(frozen=True)
class TargetByTarget(Method):
    """A method that is designed for its target, and so pays for each and bounds no threshold but the one it chose."""

    _found: dict[float, float | None] = field(default_factory=dict, init=False)

    @classmethod
    def family_size(cls, evidence: Evidence) -> int:
        return sum(len(subject.targets) for subject in evidence.groups)

    @classmethod
    def sweep_identity(cls, evidence: Evidence) -> object:
        return [[sorted(subject.targets) for subject in evidence.groups], evidence.study.delta]

    @abstractmethod
    def lowest_certified(self, target: float) -> float | None: ...

    def recommend(self, target: float) -> Recommendation:
        if not len(self.sample.counts.score):
            return NoThreshold(reason="no_accepted_rows")
        if target not in self._found:
            self._found[target] = self.lowest_certified(target)
        threshold = self._found[target]
        return NoThreshold(reason="risk_not_certified") if threshold is None else self._certified(threshold, target)

    def candidates(self, target: float) -> list[Candidate]:
        chosen = self.recommend(target)
        return (
            [Candidate(rows=self.sample.rows, certified=True, **chosen.model_dump(exclude={"kind"}))] if chosen else []
        )

    def advise(self, target: float) -> Advice:
        grid, index = self._get_advice_grid()
        # No target far below the bound of a single test can pass, which saves trying it.
        looser = (value for value in _ROUND_TARGETS if value > target and value >= grid.least_bounds[index] * 0.9)
        # A threshold part of the way down has about a third of the level to spend.
        growth = grid.estimate_growth(index, target, self.level / 3)
        return self._advice(target, next(filter(self.recommend, looser), None), growth)

    def _get_advice_grid(self) -> tuple[Grid, int]:
        """Return a grid of quantiles that includes this sample, and the sample's index in it."""
        return Grid.at_quantiles([self.sample], self.level), 0
