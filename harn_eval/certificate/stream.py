"""A group's units in a seeded random order that no label can move. The first are set aside; the rest are the stream."""

import hashlib
from dataclasses import dataclass

import numpy as np

from harn_eval.certificate.clusters import cluster_sizes, with_run_cap, within_caps
from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.contracts.selective_risk import Clusters
from harn_eval.refusal import RefusalError
from harn_eval.stats import betting
from harn_eval.stats.counts import Array
from harn_eval.stats.lots import scrambled
from harn_eval.stats.numbering import run_starts
from harn_eval.tally.cells import POSITION, UNITS, Status

_ASIDE_ONE_IN, _MOST_ASIDE = 5, 2000


@dataclass(frozen=True)
class Ordered:
    """Answered cells as parallel arrays. Those of one unit are together, and units are in their order."""

    identity: Array
    confidence: Array
    rows: Array
    # What the cell adds to its unit if it is accepted, as shares of the cap. The loss is 0 until it has a label.
    amount: Array
    loss: Array
    pending: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, where: Array | slice) -> "Ordered":
        return Ordered(*(values[where] for values in vars(self).values()))

    def accepted(self, threshold: float) -> "Ordered":
        return self[np.flatnonzero(self.confidence >= threshold)]

    def head(self, cells: int) -> "Ordered":
        """The first so many cells, and the rest of the last one's unit."""
        if not 0 < cells < len(self):
            return self[:cells]
        return self[: cells + np.count_nonzero(self.identity[cells:] == self.identity[cells - 1])]

    def by_unit(self, values: Array) -> Array:
        return np.add.reduceat(values, run_starts(self.identity), dtype=float) if len(self) else np.zeros(0)

    def terms(self, target: float) -> Array:
        """Each unit's term in a bet, as if its pending rows were right."""
        return betting.unit_terms(self.by_unit(self.amount), self.by_unit(self.loss), target)

    def clean_terms(self, target: float) -> Array:
        """The same if all of its rows were right."""
        return betting.unit_terms(self.by_unit(self.amount), 0, target)


@dataclass(frozen=True)
class Stream:
    # The tally's column that tells the units apart.
    role: str
    aside: Ordered
    cells: Ordered
    # How many units the stream has for each that was set aside.
    scale: float
    clusters: Clusters | None

    @property
    def digest(self) -> str:
        """Of the units in their order. A label can split a cell, so those do not count."""
        units = np.concatenate([self.aside.identity, self.cells.identity])
        return hashlib.sha256(units[run_starts(units)].tobytes() if len(units) else b"").hexdigest()


def _naming_role(subject: GroupEvidence) -> str:
    """What names a unit. Its position does only where nothing else can."""
    cells, rows = subject.group.eligible, subject.group.rows
    if subject.clusters:
        return subject.clusters.role
    for role in (role for role in reversed(UNITS) if role in cells.units and cells.numbered(role)[1] == rows):
        return role
    if cells.position is not None and cells.position.min(initial=0) >= 0 and cells.numbered(POSITION)[1] == rows:
        return POSITION
    cause = "the rows are asked for one by one, but a `count` column or a stored tally has merged them"
    remedy = "Use the original rows, one to a line, or another method."
    raise RefusalError("invalid_options", f"method={subject.study.method}: {cause}. {remedy}")


def stream_of(subject: GroupEvidence) -> Stream:
    role, clusters, cells, answered = (
        _naming_role(subject),
        subject.clusters,
        subject.group.eligible,
        subject.group.answered,
    )
    sizes, unit = cluster_sizes(cells, role), cells.numbered(role)[0]
    places, unit_places = scrambled(cells.columns[role], subject.study.seed), np.zeros(len(sizes), np.uint64)
    unit_places[unit] = places
    # A file of labels can bring units that have only missing answers, and those must not move the others.
    present = unit_places[sizes > 0]
    count = min(_MOST_ASIDE, -(-len(present) // _ASIDE_ONE_IN))
    last_aside = np.partition(present, count - 1)[count - 1] if count else 0

    if clusters and clusters.max_rows:  # The caps must be constants to the stream.
        cap = clusters.max_rows if clusters.declared else int(sizes[unit_places <= last_aside].max(initial=1))
        clusters = clusters.model_copy(update={"max_rows": cap, "exceeded": cap < clusters.max_rows})
        clusters = with_run_cap(cells[places <= last_aside], clusters)
    size = sizes[unit[: len(answered)]] if clusters else np.ones(len(answered))
    most = clusters.max_rows if clusters and clusters.max_rows else size
    pending = answered.status == Status.UNLABELLED
    amount, loss = answered.rows / most, np.where(pending, 0, answered.errors) / most

    fits = within_caps(cells, sizes, clusters) if clusters else np.ones(len(sizes), bool)
    served = np.flatnonzero(fits[unit[: len(answered)]])
    # Within a cluster the order is that of the cells, on every machine.
    order = served[np.argsort(places[served], kind="stable" if subject.cluster_by else None)]
    ordered = Ordered(answered.columns[role], answered.confidence, answered.rows, amount, loss, pending)[order]
    cut = np.count_nonzero(places[served] <= last_aside)
    return Stream(role, ordered[:cut], ordered[cut:], len(present) / max(count, 1) - 1, clusters)
