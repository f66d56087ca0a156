"""Bounds on the error of several samples, each at several thresholds."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from harn_eval.certificate.sample import BinaryRows, Sample, binary_bounds, binary_growth
from harn_eval.contracts.selective_risk import Candidate
from harn_eval.contracts.tables import Table
from harn_eval.stats.counts import Array, Counts, cumulate, ratio, search_sorted_rows
from harn_eval.stats.curve import thin_curve

_MOST_ADVICE_POINTS = 100
# Shares of the rows to accept, falling. They are closer together at the top, where the error changes fastest.
_QUANTILES = np.linspace(1, 0, 20) ** 1.5


@dataclass(frozen=True)
class ThresholdGrid:
    """Each array has a row for each sample, along which thresholds rise. Binary samples are bounded in one call."""

    samples: list[Sample]
    level: float
    thresholds: Array
    accepted: Array
    errors: Array
    _tables: dict[float, Table[Candidate]] = field(default_factory=dict, init=False)
    _growths: dict[tuple[float, float], Array] = field(default_factory=dict, init=False)

    @classmethod
    def at_thresholds(cls, samples: list[Sample], level: float, thresholds: list[float]) -> Self:
        rising = np.sort(thresholds) + 0.0
        accepted, errors = Counts.stacked([sample.counts for sample in samples]).accepted(rising)
        return cls(samples, level, np.broadcast_to(rising, accepted.shape), accepted, errors)

    @classmethod
    def at_quantiles(cls, samples: list[Sample], level: float) -> Self:
        """At quantiles of each sample's scores. They depend on the sample, so these bounds serve only for advice."""
        counts = Counts.stacked([sample.counts for sample in samples])
        accepted, errors = cumulate(counts.rows), cumulate(counts.wrong)
        places = search_sorted_rows(accepted, accepted[:, -1:] * _QUANTILES)
        thresholds, accepted, errors = (np.take_along_axis(a, places, -1) for a in (counts.score, accepted, errors))
        return cls(samples, level, thresholds, accepted.astype(np.int64), errors)

    @cached_property
    def _are_binary(self) -> bool:
        return all(isinstance(sample, BinaryRows) for sample in self.samples)

    @cached_property
    def bounds(self) -> Array:
        """The upper bounds. They are 1 where nothing is accepted, which meets no target."""
        if self._are_binary:
            return binary_bounds(self.accepted, self.errors, self.level)
        pairs = zip(self.samples, self.thresholds, strict=True)
        return np.array([sample.upper_bounds(thresholds, self.level) for sample, thresholds in pairs])

    @cached_property
    def least_bounds(self) -> list[float]:
        return list(self.bounds.min(axis=-1).tolist())

    def count_failing_targets(self, index: int, rising: list[float]) -> int:
        """Count the targets that are below all of one sample's bounds."""
        if self._are_binary:
            return bisect_left(rising, self.least_bounds[index])
        thresholds = self.thresholds[index]
        return self.samples[index].count_failing_targets(thresholds, rising, np.full(len(thresholds), self.level))

    def tabulate(self, target: float) -> Table[Candidate]:
        if target not in self._tables:
            rows = np.array([[sample.rows] for sample in self.samples])
            self._tables[target] = Table(
                Candidate,
                threshold=self.thresholds,
                rows=rows,
                accepted=self.accepted,
                errors=self.errors,
                error_upper_bound=self.bounds,
                certified=self.bounds <= target,
                **self._estimate_rates(rows),
            )
        return self._tables[target]

    def _estimate_rates(self, rows: Array) -> dict[str, Array]:
        """The population's coverage and, for weighted samples, its error."""
        if not any(sample.design.max_weight for sample in self.samples):
            return {"coverage": ratio(self.accepted, rows)}
        pairs = zip(self.samples, self.thresholds, strict=True)
        accepted, loss = np.stack([sample.weighted_counts.sum_accepted(each) for sample, each in pairs], axis=1)
        return {"coverage": ratio(accepted, rows).round(10), "weighted_error": ratio(loss, accepted)}

    @cached_property
    def _advice_points(self) -> Array:
        """A mask of the thresholds that advice looks at: a limited number of those that accept any row."""
        accepting, mask = np.count_nonzero(self.accepted, axis=-1), np.zeros(self.accepted.shape, bool)
        for count in set(accepting.tolist()):
            mask[np.ix_(accepting == count, thin_curve(np.arange(1, count + 1), _MOST_ADVICE_POINTS))] = True
        return mask

    def estimate_growth(self, index: int, target: float, level: float) -> float:
        """Estimate the factor by which one sample must grow for some threshold to pass at `level`."""
        if not self._are_binary:
            return self.samples[index].growth_needed(self.thresholds[index, self._advice_points[index]], target, level)
        if (target, level) not in self._growths:
            accepted = self.accepted * self._advice_points
            self._growths[target, level] = binary_growth(accepted, self.errors, target, level)
        return float(self._growths[target, level][index])
