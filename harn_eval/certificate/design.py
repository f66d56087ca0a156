"""How a group's rows were drawn, and the sums of each independent unit.

Every target has one form: sum(weight x loss) / sum(weight x base) <= target, with 0 <= loss <= base. For
`target_error` the base is the accepted rows, and the loss is their errors. `SamplingDesign` sums both within each unit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from harn_eval.contracts.selective_risk import Clusters
from harn_eval.stats import gaffke
from harn_eval.stats.counts import Array, dot
from harn_eval.tally.cells import Cells


@dataclass(frozen=True)
class SamplingDesign:
    """How a group's rows were drawn: one by one or in clusters, and with equal or unequal chances."""

    # The answered cells that a policy would serve, by descending confidence.
    cells: Cells
    # All of the group's cells, answered or not.
    eligible: Cells
    # The largest weight that a unit can have. None where every unit has the same.
    max_weight: float | None = None
    # Where the units are clusters: how they count, each cell's cluster, and each cluster's rows.
    clusters: Clusters | None = None
    cluster: Array = field(default_factory=lambda: np.zeros(0, int))
    sizes: Array = field(default_factory=lambda: np.zeros(0))
    # Each test leaves out its most favourable clusters, one for each cap that was read off this sample.
    # docs/proofs.md proves that this is enough.
    left_out: int = 0

    @property
    def has_equal_rows(self) -> bool:
        """Whether the units are rows of equal weight, so that binomial tests apply."""
        return self.clusters is None and self.max_weight is None

    @property
    def has_unit_weights(self) -> bool:
        """Whether every row counts for exactly 1, so that weighted sums are plain counts."""
        return self.max_weight is None and not self._counts_clusters_once

    @property
    def _counts_clusters_once(self) -> bool:
        return self.clusters is not None and self.clusters.count == "once"

    @property
    def cap(self) -> float:
        """The largest base that a unit can have, seen or not."""
        return float(self.clusters.max_rows or 1) if self.clusters else 1.0

    @property
    def row_weights(self) -> Array:
        """What one row of each cell counts for. It is at most 1."""
        weights = self._scale_weights(self.cells)
        return weights * self._row_shares[self.cluster] if self.clusters else weights

    def _scale_weights(self, cells: Cells) -> Array:
        return cells.weight / self.max_weight if self.max_weight and cells.weight is not None else np.ones(len(cells))

    @cached_property
    def _row_shares(self) -> Array:
        """What one row of each cluster counts for, before any sampling weight."""
        return 1 / self.sizes.clip(min=1) if self._counts_clusters_once else np.ones(len(self.sizes))

    @cached_property
    def _cluster_weights(self) -> Array:
        """What one row of each cluster counts for. The rows of a cluster share its sampling weight."""
        weights = np.ones(len(self.sizes))
        if self.max_weight and self.clusters:
            weights[self.eligible.number_units(self.clusters.role)[0]] = self._scale_weights(self.eligible)
        return weights * self._row_shares

    def total_weight(self) -> float:
        """Sum what all of the group's rows count for, accepted or not."""
        if self.clusters:
            return float(dot(self.sizes, self._cluster_weights))
        return float(dot(self.eligible.rows, self._scale_weights(self.eligible)))

    def sum_units(self, loss: Array, base: Array) -> gaffke.Units:
        """Sum each unit's weighted loss and base, from the unweighted sums of each of `cells`."""
        return next(self.sum_prefixes(loss, base, [len(self.cells)]))

    def sum_prefixes(self, loss: Array, base: Array, ends: Iterable[int]) -> Iterator[gaffke.Units]:
        """Yield each unit's loss and base over the first `end` cells, for each of the rising `ends`."""
        if not self.clusters:
            return self._sum_rows(loss, base, ends)
        are_counts = loss.dtype.kind == base.dtype.kind == "i" and (self._cluster_weights == 1).all()
        if are_counts and self.sizes.max(initial=0) ** 2 < 8 * len(self.sizes):
            return self._count_clusters(loss, base, ends)
        return self._sum_clusters(loss, base, ends)

    def _sum_rows(self, loss: Array, base: Array, ends: Iterable[int]) -> Iterator[gaffke.Units]:
        weight = self.row_weights
        if self.cells.shortfall is not None:  # The rows of a graded cell all have the same loss.
            row_loss = weight * (loss / base.clip(min=1)).clip(max=1)
            return (gaffke.Units(weight[:end], row_loss[:end], base[:end], self.cap) for end in ends)
        # Each cell gives two entries: its rows with a loss of 1, and those with none.
        row_base, row_loss = weight.repeat(2), np.outer(weight, [1, 0]).ravel()
        rows = np.column_stack([loss, base - loss]).ravel()
        return (gaffke.Units(row_base[: 2 * end], row_loss[: 2 * end], rows[: 2 * end], self.cap) for end in ends)

    def _sum_clusters(self, loss: Array, base: Array, ends: Iterable[int]) -> Iterator[gaffke.Units]:
        count, start = len(self.sizes), 0
        sums, weight = np.zeros((2, count)), self._cluster_weights
        for end in ends:
            for total, values in zip(sums, (base, loss), strict=True):
                total += np.bincount(self.cluster[start:end], values[start:end], count)
            unit_base, start = (sums[0] * weight).clip(max=self.cap), end
            unit_loss = np.minimum(sums[1] * weight, unit_base)
            yield gaffke.Units(unit_base, unit_loss, np.ones(count), self.cap, self.left_out)

    def _count_clusters(self, loss: Array, base: Array, ends: Iterable[int]) -> Iterator[gaffke.Units]:
        """Many small clusters have few distinct pairs of base and loss. Counting each pair is far quicker."""
        width, start = int(self.sizes.max()) + 1, 0
        pairs = np.zeros(len(self.sizes), np.intp)  # Each as base x width + loss.
        for end in ends:
            np.add.at(pairs, self.cluster[start:end], base[start:end].astype(np.intp) * width + loss[start:end])
            counts, start = np.bincount(pairs), end
            found = np.flatnonzero(counts)
            unit_base, unit_loss = np.clip(np.divmod(found, float(width)), 0, self.cap)
            yield gaffke.Units(unit_base, unit_loss, counts[found], self.cap, self.left_out)

    def mean_base(self) -> float:
        """Return the mean base of a unit whose rows are all accepted."""
        if self.clusters:
            is_served = self.sizes * self._row_shares <= self.cap + 1e-9
            size = float(np.sum(self.sizes * self._cluster_weights * is_served)) / max(len(self.sizes), 1)
        else:
            size = self.total_weight() / max(int(self.eligible.rows.sum()), 1)
        return size or self.cap
