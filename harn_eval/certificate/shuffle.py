"""A group's units in a seeded random order. The first are set aside to choose thresholds, and the rest are tested."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from harn_eval.certificate.clusters import count_cluster_rows, with_run_cap, within_caps
from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.contracts.selective_risk import Clusters
from harn_eval.refusal import RefusalError
from harn_eval.stats import betting
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import find_run_starts, hash_with_seed
from harn_eval.tally.cells import POSITION, UNITS, Status

_ASIDE_ONE_IN, _MOST_ASIDE = 5, 2000


@dataclass(frozen=True)
class OrderedCells:
    """Answered cells as parallel arrays. Those of one unit are together, and units are in their order."""

    unit: Array
    confidence: Array
    rows: Array
    # What the cell adds to its unit if it is accepted, as shares of the cap. The loss is 0 until it has a label.
    amount: Array
    loss: Array
    pending: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, where: Array | slice) -> "OrderedCells":
        return OrderedCells(*(values[where] for values in vars(self).values()))

    def accept(self, threshold: float) -> "OrderedCells":
        return self[np.flatnonzero(self.confidence >= threshold)]

    def head(self, cells: int) -> "OrderedCells":
        """Return the first so many cells, and the rest of the last one's unit."""
        if not 0 < cells < len(self):
            return self[:cells]
        return self[: cells + np.count_nonzero(self.unit[cells:] == self.unit[cells - 1])]

    def sum_by_unit(self, values: Array) -> Array:
        return np.add.reduceat(values, find_run_starts(self.unit), dtype=float) if len(self) else np.zeros(0)

    def compute_terms(self, target: float) -> Array:
        """Return each unit's term in the betting test, as if its pending rows were right."""
        return betting.compute_terms(self.sum_by_unit(self.amount), self.sum_by_unit(self.loss), target)


@dataclass(frozen=True)
class ShuffledUnits:
    """A group's cells in the order of their units: those that are set aside, and those that are tested."""

    # The tally's column that tells the units apart.
    role: str
    aside: OrderedCells
    cells: OrderedCells
    # How many units are tested for each that was set aside.
    units_per_aside: float
    clusters: Clusters | None

    @property
    def digest(self) -> str:
        """A hash of the units in their order. It ignores the cells, since a label can split one."""
        units = np.concatenate([self.aside.unit, self.cells.unit])
        return hashlib.sha256(units[find_run_starts(units)].tobytes() if len(units) else b"").hexdigest()


def _find_unit_role(group: GroupEvidence) -> str:
    """Find the column that tells the units apart. A row's position serves only where there is no other."""
    cells, rows = group.group.eligible, group.group.rows
    if group.clusters:
        return group.clusters.role
    for role in reversed(UNITS):
        if role in cells.units and cells.number_units(role)[1] == rows:
            return role
    if cells.position is not None and cells.position.min(initial=0) >= 0 and cells.number_units(POSITION)[1] == rows:
        return POSITION
    cause = "the rows are asked for one by one, but a `count` column or a stored tally has merged them"
    remedy = "Use the original rows, one to a line, or another method."
    raise RefusalError("invalid_options", f"method={group.study.method}: {cause}. {remedy}")


def shuffle_units(group: GroupEvidence) -> ShuffledUnits:
    """Order the group's units by a seeded hash of their names, which no label can change."""
    role, clusters = _find_unit_role(group), group.clusters
    cells, answered = group.group.eligible, group.group.answered
    sizes, unit = count_cluster_rows(cells, role), cells.number_units(role)[0]
    hashes, unit_hashes = hash_with_seed(cells.columns[role], group.study.seed), np.zeros(len(sizes), np.uint64)
    unit_hashes[unit] = hashes
    # A file of labels can bring units that have only missing answers, and those must not move the others.
    present = unit_hashes[sizes > 0]
    count = min(_MOST_ASIDE, math.ceil(len(present) / _ASIDE_ONE_IN))
    last_aside = np.partition(present, count - 1)[count - 1] if count else 0

    if clusters and clusters.max_rows:  # The caps must not depend on the tested units.
        cap = clusters.max_rows if clusters.declared else int(sizes[unit_hashes <= last_aside].max(initial=1))
        clusters = clusters.model_copy(update={"max_rows": cap, "exceeded": cap < clusters.max_rows})
        clusters = with_run_cap(cells[hashes <= last_aside], clusters)
    size = sizes[unit[: len(answered)]] if clusters else np.ones(len(answered))
    most = clusters.max_rows if clusters and clusters.max_rows else size
    pending = answered.status == Status.UNLABELLED
    amount, loss = answered.rows / most, np.where(pending, 0, answered.errors) / most

    fits = within_caps(cells, sizes, clusters) if clusters else np.ones(len(sizes), bool)
    served = np.flatnonzero(fits[unit[: len(answered)]])
    # Within a cluster the order is that of the cells, on every machine.
    order = served[np.argsort(hashes[served], kind="stable" if group.cluster_by else None)]
    ordered = OrderedCells(answered.columns[role], answered.confidence, answered.rows, amount, loss, pending)[order]
    cut = np.count_nonzero(hashes[served] <= last_aside)
    return ShuffledUnits(role, ordered[:cut], ordered[cut:], len(present) / max(count, 1) - 1, clusters)
