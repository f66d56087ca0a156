"""A group's independent units, and the bound that tests one threshold on them.

How several thresholds come to hold together is the business of `methods`.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from harn_eval.certificate.clusters import cluster_sizes, count_sampled_caps, within_caps
from harn_eval.contracts.selective_risk import Clusters
from harn_eval.stats import gaffke
from harn_eval.stats.bounds import clean_rows_needed, rows_to_certify, upper_bound, upper_tail
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.numbering import numbered
from harn_eval.tally.cells import Cells

# A cap this many times the mean size is worth lowering, to the size that holds this share of the rows.
_LOOSE_CAP, _KEPT_ROWS = 3, 0.5


@dataclass(frozen=True)
class Sample(ABC):
    # All of the group's rows, answered or not.
    rows: int
    # The rows that some threshold would accept, with their losses.
    counts: Counts
    clusters: Clusters | None

    @property
    def units(self) -> int:
        return self.rows

    @property
    @abstractmethod
    def bound(self) -> Literal["clopper_pearson", "gaffke"]: ...

    @abstractmethod
    def upper_bounds(self, thresholds: Array, level: float) -> Array:
        """On the error among the rows that each threshold accepts."""

    @abstractmethod
    def excess_p_value(self, threshold: float, target: float) -> float:
        """Small if the error is over the target."""

    @abstractmethod
    def growth_needed(self, thresholds: Array, target: float, level: float) -> float:
        """About how many times as many units would certify one of the thresholds, at the rates seen."""

    def fewest_units(self, target: float, level: float) -> int:
        """What it takes to certify when every row is accepted and right."""
        return clean_rows_needed(target, level)

    def smaller_cap(self) -> int | None:
        return None

    @property
    def digest(self) -> str:
        """Equal for samples that give every test the same result."""
        digest = hashlib.sha256(repr([self.rows, self.clusters]).encode())
        for values in self._tested():
            digest.update(np.ascontiguousarray(values, np.float64).round(9).data)  # Sums depend on their order.
        return digest.hexdigest()

    def _tested(self) -> list[Array]:
        return [self.counts.score, self.counts.rows, self.counts.wrong]

    def at(self, threshold: float) -> tuple[int, float]:
        """The accepted rows and their loss."""
        return self.counts.at(threshold)


def binary_bounds(accepted: Array, errors: Array, level: float) -> Array:
    """Small groups have the same few counts again and again, so each pair of them is bounded once."""
    (sizes, _), (wrongs, kinds) = numbered(accepted.ravel()), numbered(errors.ravel().astype(np.int64))
    pair, count = numbered(sizes * kinds + wrongs)
    distinct = np.zeros((2, count))
    distinct[:, pair] = errors.ravel(), accepted.ravel()
    return np.asarray(upper_bound(distinct[0], distinct[1], level)[pair].reshape(accepted.shape))


def binary_growth(accepted: Array, errors: Array, target: float, level: float) -> Array:
    """Along the last axis, the least factor by which the accepted rows must grow to certify the target."""
    hopeful, growth = errors < target * accepted, np.full(accepted.shape, math.inf)
    rates, place = np.unique(errors[hopeful] / accepted[hopeful], return_inverse=True)
    growth[hopeful] = rows_to_certify(rates, target, level)[place] / accepted[hopeful]
    return np.asarray(growth.min(axis=-1, initial=math.inf))


class BinaryRows(Sample):
    """Independent rows, each right or wrong."""

    @property
    def bound(self) -> Literal["clopper_pearson"]:
        return "clopper_pearson"

    def upper_bounds(self, thresholds: Array, level: float) -> Array:
        return binary_bounds(*self.counts.accepted(thresholds), level)

    def excess_p_value(self, threshold: float, target: float) -> float:
        accepted, errors = self.at(threshold)
        return upper_tail(int(errors), accepted, target)

    def growth_needed(self, thresholds: Array, target: float, level: float) -> float:
        return float(binary_growth(*self.counts.accepted(thresholds), target, level))


@dataclass(frozen=True)
class BoundedUnits(Sample):
    """Units that each give an accepted amount and a loss, between 0 and a cap."""

    # The answered cells that some threshold would accept, by descending confidence, and the summed loss of each.
    cells: Cells
    errors: Array

    @property
    def bound(self) -> Literal["gaffke"]:
        return "gaffke"

    @abstractmethod
    def _prefixes(self, ends: Array) -> Iterator[gaffke.Units]:
        """The units when the first so many cells are accepted. `ends` rise."""

    def _ends(self, thresholds: Array) -> tuple[Array, Array]:
        cuts = Counts(self.cells.confidence, self.cells.rows, self.errors).cut(thresholds)
        return np.unique(cuts, return_inverse=True)

    def _each(self, thresholds: Array, measure: Callable[[gaffke.Units], float]) -> Array:
        ends, place = self._ends(thresholds)
        return np.array([measure(units) for units in self._prefixes(ends)])[place]

    def upper_bounds(self, thresholds: Array, level: float) -> Array:
        ends, place = self._ends(thresholds)
        return np.array(list(gaffke.upper_bounds(self._prefixes(ends), level)))[place]

    def p_values(self, thresholds: Array, target: float) -> Array:
        """Small where the error is under the target."""
        return self._each(thresholds, lambda units: gaffke.p_value(units, target))

    def excess_p_value(self, threshold: float, target: float) -> float:
        return float(self._each(np.array([threshold]), lambda units: gaffke.excess_p_value(units, target))[0])

    def growth_needed(self, thresholds: Array, target: float, level: float) -> float:
        return float(
            self._each(thresholds, lambda units: gaffke.units_needed(units, target, level)).min(initial=math.inf)
        )


class GradedRows(BoundedUnits):
    """Independent rows, each with a loss from 0 to 1."""

    def _prefixes(self, ends: Array) -> Iterator[gaffke.Units]:
        rows = self.cells.rows
        accepted, loss = np.ones(len(rows)), (self.errors / rows).clip(max=1)
        return (gaffke.Units(accepted[:end], loss[:end], rows[:end], 1.0) for end in ends)

    def _tested(self) -> list[Array]:
        losses = Counts.of(self.cells.shortfall, self.cells.rows, self.cells.rows)
        return [*super()._tested(), losses.score, losses.rows]


@dataclass(frozen=True)
class ClusteredRows(BoundedUnits):
    """Independent clusters, whose rows may depend on each other in any way."""

    clusters: Clusters
    # Each cell's cluster, and each cluster's rows.
    cluster: Array
    sizes: Array
    # Each test leaves out its most favourable clusters, one for each cap that was read off this sample.
    # docs/clusters.md proves that this is enough.
    left_out: int

    @property
    def units(self) -> int:
        return len(self.sizes)

    @cached_property
    def weights(self) -> Array:
        """What one row of each cluster counts for."""
        return 1 / self.sizes.clip(min=1) if self.clusters.count == "once" else np.ones(self.units)

    @property
    def cap(self) -> float:
        return float(self.clusters.max_rows or 1)

    def _prefixes(self, ends: Array) -> Iterator[gaffke.Units]:
        sums, start = np.zeros((2, self.units)), 0
        for end in ends:
            for total, values in zip(sums, (self.cells.rows, self.errors), strict=True):
                total += np.bincount(self.cluster[start:end], values[start:end], self.units)
            accepted, start = (sums[0] * self.weights).clip(max=self.cap), end
            loss = np.minimum(sums[1] * self.weights, accepted)
            yield gaffke.Units(accepted, loss, np.ones(self.units), self.cap, self.left_out)

    def _tested(self) -> list[Array]:
        losses = np.bincount(self.cluster, self.errors, self.units)
        order = np.lexsort((losses.round(9), self.sizes))  # How the clusters are numbered changes no test.
        return [*super()._tested(), self.sizes[order], losses[order]]

    def fewest_units(self, target: float, level: float) -> int:
        mean = float(np.mean(self.sizes * self.weights * (self.sizes * self.weights <= self.cap + 1e-9))) or self.cap
        like_a_row = target * mean / (target * mean + (1 - target) * self.cap)
        return clean_rows_needed(like_a_row, level) + self.left_out

    def smaller_cap(self) -> int | None:
        sizes = np.sort(self.sizes[self.sizes <= self.cap])
        if not (self.clusters.max_rows and sizes.sum()) or self.cap < _LOOSE_CAP * sizes.mean():
            return None
        typical = max(
            np.quantile(sizes, 0.9, method="higher"), sizes[np.searchsorted(sizes.cumsum(), _KEPT_ROWS * sizes.sum())]
        )
        return int(typical) if typical < self.cap else None


def sample_of(
    cells: Cells, answered: Cells, errors: Array, clusters: Clusters | None, *, caps_from_sample: bool = False
) -> Sample:
    """`cells` are all of a group's rows. They start with the `answered` ones, whose summed losses are `errors`.

    `caps_from_sample` says that `clusters` were worked out from these very rows.
    """
    rows = int(cells.rows.sum())
    if clusters:
        sizes = cluster_sizes(cells, clusters.role)
        cluster = cells.numbered(clusters.role)[0][: len(answered)]
        if not (fits := within_caps(cells, sizes, clusters)).all():
            served = fits[cluster]
            answered, errors, cluster = answered[served], errors[served], cluster[served]
    counts = Counts.of(answered.confidence, answered.rows, errors)
    if clusters and clusters.max_rows != 1:  # Clusters of one row are rows.
        left_out = count_sampled_caps(clusters) if caps_from_sample else 0
        return ClusteredRows(rows, counts, clusters, answered, errors, cluster, sizes, left_out)
    if answered.shortfall is not None:
        return GradedRows(rows, counts, clusters, answered, errors)
    return BinaryRows(rows, counts, clusters)
