"""The interface of a method, and what the methods that test one target at a time share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.from_the_top import plan_from_the_top
from harn_eval.certificate.methods.grid import ThresholdGrid
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.selective_risk import Advice, Candidate, LabellingGroup, NoThreshold, Recommendation, Threshold
from harn_eval.stats.counts import int_if_whole
from harn_eval.study.keys import Study

_ROUND_TARGETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75)


@dataclass(frozen=True)
class Method(ABC):
    """The tests of one group's thresholds, on its sample, at its share of delta."""

    study: Study
    sample: Sample
    level: float

    contract: ClassVar[str]
    uses_grid: ClassVar[bool] = False

    @classmethod
    def of(cls, group: GroupEvidence, level: float) -> Self:
        return cls.of_each([group], level)[0]

    @classmethod
    @abstractmethod
    def of_each(cls, groups: list[GroupEvidence], level: float) -> list[Self]:
        """Make the tests of a batch of groups, which may share their work."""

    @abstractmethod
    def with_sample(self, sample: Sample) -> Self: ...

    @classmethod
    @abstractmethod
    def count_tests(cls, evidence: Evidence) -> int:
        """Count the tests that share delta."""

    @classmethod
    @abstractmethod
    def describe_tests(cls, evidence: Evidence) -> object:
        """Describe the tests. Two jobs on the same rows get equal descriptions only if picking between them is free."""

    @property
    def multiplicity(self) -> str:
        return self.study.method

    @abstractmethod
    def recommend(self, target: float) -> Recommendation: ...

    @abstractmethod
    def list_candidates(self, target: float) -> Sequence[Candidate]: ...

    @abstractmethod
    def advise(self, target: float) -> Advice: ...

    def count_labelled(self, threshold: float) -> int | None:
        """Count the accepted rows that have a label. None where unlabelled rows count as errors."""
        return None

    def plan_labels(
        self, group: GroupEvidence, queue: pl.DataFrame | None
    ) -> tuple[LabellingGroup, pl.DataFrame | None]:
        """Return the group's progress, and the rows of `queue` to label next."""
        return plan_from_the_top(group, lambda sample: self.with_sample(sample).recommend, queue)

    def _describe_threshold(self, threshold: float, bound: float) -> Threshold:
        accepted, errors = self.sample.at(threshold)
        coverage, weighted_error = self.sample.estimate(threshold)
        return Threshold(
            threshold=threshold,
            accepted=accepted,
            errors=int_if_whole(errors),
            weighted_error=weighted_error,
            error_upper_bound=bound,
            coverage=coverage,
        )

    def _make_advice(self, target: float, smallest: float | None, growth: float) -> Advice:
        sample = self.sample
        needed = growth * sample.units
        return Advice(
            smallest_target=smallest,
            labels_needed=max(sample.units + 1, math.ceil(needed - 1e-6)) if math.isfinite(needed) else None,
            fewest_possible=sample.fewest_units(target, self.level),
            smaller_cap=sample.smaller_cap(),
        )


@dataclass(frozen=True)
class PerTargetMethod(Method):
    """A method whose tests depend on the target. Each target takes a share of delta, and gets only one threshold."""

    # The groups of a batch share one grid of quantiles, which is made when the first of them needs advice.
    get_grid: Callable[[], ThresholdGrid]
    index: int
    _thresholds: dict[float, float | None] = field(default_factory=dict, init=False)

    def with_sample(self, sample: Sample) -> Self:
        return replace(self, sample=sample, get_grid=partial(ThresholdGrid.at_quantiles, [sample], self.level), index=0)

    @classmethod
    def count_tests(cls, evidence: Evidence) -> int:
        return sum(len(group.targets) for group in evidence.groups)

    @classmethod
    def describe_tests(cls, evidence: Evidence) -> object:
        return [[sorted(group.targets) for group in evidence.groups], evidence.study.delta]

    @abstractmethod
    def find_threshold(self, target: float) -> float | None:
        """Find the lowest threshold that is certified for the target."""

    def recommend(self, target: float) -> Recommendation:
        if not len(self.sample.counts.score):
            return NoThreshold(reason="no_accepted_rows")
        if target not in self._thresholds:
            self._thresholds[target] = self.find_threshold(target)
        threshold = self._thresholds[target]
        if threshold is None:
            return NoThreshold(reason="risk_not_certified")
        # Such a method proves only that the target is met, so the target is the bound.
        return self._describe_threshold(threshold, target)

    def list_candidates(self, target: float) -> list[Candidate]:
        chosen = self.recommend(target)
        if not chosen:
            return []
        return [Candidate(rows=self.sample.rows, certified=True, **chosen.model_dump(exclude={"kind"}))]

    def advise(self, target: float) -> Advice:
        # A threshold part of the way down has about a third of the level to spend.
        growth = self.get_grid().estimate_growth(self.index, target, self.level / 3)
        smallest = self._find_smallest_target([value for value in _ROUND_TARGETS if value > target])
        return self._make_advice(target, smallest, growth)

    def _find_smallest_target(self, rising: list[float]) -> float | None:
        """Find the first of these targets at which some threshold is certified."""
        # No target far below the bound of a single test can pass, which saves trying it.
        too_low = self.get_grid().count_failing_targets(self.index, [target / 0.9 for target in rising])
        return next((target for target in rising[too_low:] if self.recommend(target)), None)
