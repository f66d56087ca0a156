"""The test of one threshold on a group's rows.

How several thresholds come to hold together is the business of `methods`.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from harn_eval.certificate.clusters import count_cluster_rows, count_sampled_caps, within_caps
from harn_eval.certificate.design import SamplingDesign
from harn_eval.contracts.selective_risk import Clusters
from harn_eval.stats import gaffke
from harn_eval.stats.bounds import GUARD, clean_rows_needed, lower_tail, rows_to_certify, upper_bound, upper_tail
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.numbering import renumber
from harn_eval.tally.model import Group

# A cap this many times the mean size is worth lowering, to the size that holds this share of the rows.
_LOOSE_CAP, _KEPT_ROWS = 3, 0.5


@dataclass(frozen=True)
class Sample(ABC):
    """A group's rows as the tests of `target_error` see them: a design, and each cell's errors."""

    # All of the group's rows, answered or not.
    rows: int
    # The rows that some threshold would accept, with their losses. They are not weighted.
    counts: Counts
    clusters: Clusters | None
    design: SamplingDesign
    # The summed loss of each of the design's cells.
    errors: Array

    bound: ClassVar[Literal["clopper_pearson", "gaffke"]]

    @property
    def units(self) -> int:
        return len(self.design.sizes) if self.design.clusters else self.rows

    @abstractmethod
    def upper_bounds(self, thresholds: Array, level: float) -> Array:
        """Bound the error rate among the rows that each threshold accepts."""

    @abstractmethod
    def p_values(self, thresholds: Array, target: float, level: float) -> Array:
        """Return each threshold's p-value for the claim that it meets the target. One above `level` may be 1."""

    @abstractmethod
    def count_failing_targets(self, thresholds: Array, rising: list[float], levels: Array) -> int:
        """Count the targets at which every threshold fails, when each is tested at its own level."""

    @abstractmethod
    def excess_p_value(self, threshold: float, target: float) -> float:
        """Return the p-value for the claim that a threshold's error rate is over the target."""

    @abstractmethod
    def growth_needed(self, thresholds: Array, target: float, level: float) -> float:
        """Estimate how many times as many units would certify one of the thresholds, at the rates seen."""

    def fewest_units(self, target: float, level: float) -> int:
        """Count the units that it takes to certify when every row is accepted and right."""
        return clean_rows_needed(target, level)

    def smaller_cap(self) -> int | None:
        """Suggest a lower cap on the size of a cluster, if a few large ones weaken the bound."""
        return None

    @property
    def digest(self) -> str:
        """A hash that is equal for samples on which every test gives the same result."""
        digest = hashlib.sha256(repr([self.rows, self.clusters]).encode())
        for values in self._list_tested_arrays():
            digest.update(np.ascontiguousarray(values, np.float64).round(9).data)  # Sums depend on their order.
        return digest.hexdigest()

    def _list_tested_arrays(self) -> list[Array]:
        return [self.counts.score, self.counts.rows, self.counts.wrong]

    def at(self, threshold: float) -> tuple[int, float]:
        """Return the rows that a threshold accepts, and their loss."""
        return self.counts.at(threshold)

    @cached_property
    def weighted_counts(self) -> Counts:
        """The counts, with each row counted by its weight over the mean weight of the group's rows."""
        cells, eligible = self.design.cells, self.design.eligible
        if cells.weight is None or eligible.weight is None or eligible.relative_weights is None:
            return self.counts
        weights = cells.weight / eligible.weight.max() * eligible.relative_weights.max()
        return Counts.of(cells.confidence, cells.rows * weights, self.errors * weights)

    def estimate(self, threshold: float) -> tuple[float, float | None]:
        """Estimate the share of the population that a threshold accepts and, if the rows are weighted, its error."""
        if not self.design.max_weight:
            return self.at(threshold)[0] / self.rows, None
        (accepted,), (loss,) = self.weighted_counts.sum_accepted(np.array([threshold]))
        # Rounded, so that accepting every row gives exactly 1.
        return round(float(accepted) / self.rows, 10), float(loss / accepted) if accepted else None


def binary_bounds(accepted: Array, errors: Array, level: float) -> Array:
    """Compute Clopper-Pearson bounds, once for each distinct pair of counts, since small groups repeat them."""
    accepted_rank, _ = renumber(accepted.ravel())
    error_rank, error_ranks = renumber(errors.ravel().astype(np.int64))
    pair, count = renumber(accepted_rank * error_ranks + error_rank)
    distinct = np.zeros((2, count))
    distinct[:, pair] = errors.ravel(), accepted.ravel()
    return np.asarray(upper_bound(distinct[0], distinct[1], level)[pair].reshape(accepted.shape))


def binary_growth(accepted: Array, errors: Array, target: float, level: float) -> Array:
    """Find, along the last axis, the least factor by which the accepted rows must grow to certify the target."""
    is_reachable, growth = errors < target * accepted, np.full(accepted.shape, math.inf)
    rates, place = np.unique(errors[is_reachable] / accepted[is_reachable], return_inverse=True)
    growth[is_reachable] = rows_to_certify(rates, target, level)[place] / accepted[is_reachable]
    return np.asarray(growth.min(axis=-1, initial=math.inf))


class BinaryRows(Sample):
    """Independent rows, each right or wrong."""

    bound = "clopper_pearson"

    def upper_bounds(self, thresholds: Array, level: float) -> Array:
        return binary_bounds(*self.counts.accepted(thresholds), level)

    def p_values(self, thresholds: Array, target: float, level: float) -> Array:
        accepted, errors = self.counts.accepted(thresholds)
        return np.where(errors < accepted, lower_tail(errors, accepted, target) / GUARD, 1.0)

    def count_failing_targets(self, thresholds: Array, rising: list[float], levels: Array) -> int:
        return sum(all(self.p_values(thresholds, target, 1.0) > levels) for target in rising)

    def excess_p_value(self, threshold: float, target: float) -> float:
        accepted, errors = self.at(threshold)
        return upper_tail(int(errors), accepted, target)

    def growth_needed(self, thresholds: Array, target: float, level: float) -> float:
        return float(binary_growth(*self.counts.accepted(thresholds), target, level))


class BoundedUnits(Sample):
    """Clusters, graded rows or weighted rows: units whose base and loss lie between 0 and a cap."""

    bound = "gaffke"

    def _sum_prefixes(self, ends: Array) -> Iterator[gaffke.Units]:
        return self.design.sum_prefixes(self.errors, self.design.cells.rows, ends)

    def _find_ends(self, thresholds: Array) -> tuple[Array, Array]:
        cells = self.design.cells
        return np.unique(Counts(cells.confidence, cells.rows, self.errors).cut(thresholds), return_inverse=True)

    def _measure_each(self, thresholds: Array, measure: Callable[[gaffke.Units], float]) -> Array:
        ends, place = self._find_ends(thresholds)
        return np.array([measure(units) for units in self._sum_prefixes(ends)])[place]

    def upper_bounds(self, thresholds: Array, level: float) -> Array:
        ends, place = self._find_ends(thresholds)
        return np.array(list(gaffke.upper_bounds(self._sum_prefixes(ends), level)))[place]

    def p_values(self, thresholds: Array, target: float, level: float) -> Array:
        return self._measure_each(thresholds, lambda units: gaffke.p_value(units, target, level))

    def count_failing_targets(self, thresholds: Array, rising: list[float], levels: Array) -> int:
        (ends, place), count = self._find_ends(thresholds), len(rising)
        for index, units in enumerate(self._sum_prefixes(ends)):
            count = gaffke.count_failing_targets(units, rising[:count], levels[place == index].max())
        return count

    def excess_p_value(self, threshold: float, target: float) -> float:
        return float(self._measure_each(np.array([threshold]), lambda units: gaffke.excess_p_value(units, target))[0])

    def growth_needed(self, thresholds: Array, target: float, level: float) -> float:
        ends, least = self._find_ends(thresholds)[0], math.inf
        guesses = np.array([gaffke.guess_units_needed(units, target, level) for units in self._sum_prefixes(ends)])
        # The best guess goes first. One test then rules out each of the others, where a search would take four.
        is_best = guesses == guesses.min(initial=math.inf)
        for chosen in (is_best, ~is_best):
            for units in self._sum_prefixes(ends[chosen & np.isfinite(guesses)]):
                least = gaffke.units_needed(units, target, level, most=least)
        return least

    def _list_tested_arrays(self) -> list[Array]:
        design, tested = self.design, super()._list_tested_arrays()
        cells = design.cells
        if design.clusters:
            losses = np.bincount(design.cluster, self.errors, self.units)
            order = np.lexsort((losses.round(9), design.sizes))  # How the clusters are numbered changes no test.
            tested += [design.sizes[order], losses[order]]
        elif cells.shortfall is not None:
            grades = Counts.of(cells.shortfall, cells.rows, cells.rows)
            tested += [grades.score, grades.rows]
        if design.max_weight:
            weighted = Counts.of(cells.confidence, cells.rows * design.row_weights, self.errors * design.row_weights)
            tested += [weighted.rows, weighted.wrong]
        return tested

    def fewest_units(self, target: float, level: float) -> int:
        mean, cap = self.design.mean_base(), self.design.cap
        like_a_row = target if mean == cap else target * mean / (target * mean + (1 - target) * cap)
        return clean_rows_needed(like_a_row, level) + self.design.left_out

    def smaller_cap(self) -> int | None:
        clusters, cap = self.design.clusters, self.design.cap
        sizes = np.sort(self.design.sizes[self.design.sizes <= cap])
        if not (clusters and clusters.max_rows and sizes.sum()) or cap < _LOOSE_CAP * sizes.mean():
            return None
        typical = max(
            np.quantile(sizes, 0.9, method="higher"), sizes[np.searchsorted(sizes.cumsum(), _KEPT_ROWS * sizes.sum())]
        )
        return int(typical) if typical < cap else None


def make_sample(
    group: Group,
    errors: Array,
    clusters: Clusters | None,
    *,
    caps_from_sample: bool = False,
    max_weight: float | None = None,
) -> Sample:
    """Make the kind of sample that fits a group's rows.

    `errors` are the summed losses of its answered cells.
    `caps_from_sample` says that `clusters` were worked out from these very rows.
    """
    cells, answered = group.eligible, group.answered
    design = SamplingDesign(answered, cells, max_weight)
    if clusters:
        sizes = count_cluster_rows(cells, clusters.role)
        cluster = cells.number_units(clusters.role)[0][: len(answered)]
        if not (fits := within_caps(cells, sizes, clusters)).all():
            served = fits[cluster]
            answered, errors, cluster = answered[served], errors[served], cluster[served]
        if clusters.max_rows == 1:  # Clusters of one row are rows.
            design = SamplingDesign(answered, cells, max_weight)
        else:
            left_out = count_sampled_caps(clusters) if caps_from_sample else 0
            design = SamplingDesign(answered, cells, max_weight, clusters, cluster, sizes, left_out)
    kind = BinaryRows if design.has_equal_rows and answered.shortfall is None else BoundedUnits
    counts = group.counts if errors is group.answered.errors else Counts.of(answered.confidence, answered.rows, errors)
    return kind(group.rows, counts, clusters, design, errors)
