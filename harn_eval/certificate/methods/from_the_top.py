"""Labelling for a method that counts a pending row as wrong: the most confident rows first."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
import polars as pl

from harn_eval.certificate.clusters import cluster_sizes, within_caps
from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.selective_risk import LabellingGroup, Recommendation, coverage_of, threshold_of
from harn_eval.tally.cells import SHOWN, Status

_BATCH_SHARE = 0.02
_SMALLEST_BATCH = 20

Certify = Callable[[Sample], Callable[[float], Recommendation]]


def from_the_top(
    subject: GroupEvidence, certify: Certify, queue: pl.DataFrame | None
) -> tuple[LabellingGroup, pl.DataFrame | None]:
    """The final certificate lies between the one that counts every pending row wrong and the one that counts
    every pending row right. Once those agree, no label can change it.
    """
    group, hoped = subject.group, subject.hoped_sample()
    so_far, at_best = certify(subject.sample), certify(hoped)
    reachable = {target: threshold_of(at_best(target)) for target in subject.targets}
    open_thresholds = [
        best for aim, best in reachable.items() if best is not None and best != threshold_of(so_far(aim))
    ]
    lowest = min(open_thresholds, default=math.inf)
    progress = LabellingGroup(
        key=group.key,
        labelled=group.by_status[Status.ANSWERED],
        pending=group.unlabelled,
        coverage=coverage_of(so_far(subject.target_error)),
        best_coverage=coverage_of(at_best(subject.target_error)),
        labels_to_first=_labels_to_first(subject, certify) if open_thresholds else None,
        labels_at_most=round(subject.sample.at(lowest)[1] - hoped.at(lowest)[1]),
        outlook="possible" if open_thresholds else "settled",
        done=not open_thresholds,
    )
    if queue is None or progress.done:
        return progress, None
    size = subject.study.data.label_batch or max(_SMALLEST_BATCH, math.ceil(_BATCH_SHARE * group.rows))
    useful = _within_cap(queue, subject).filter(pl.col("confidence") >= lowest)
    shown = [name for name in useful.columns if name.startswith(SHOWN)]
    return progress, useful.sort("confidence", *shown, descending=[True] + [False] * len(shown)).head(size)


def _labels_to_first(subject: GroupEvidence, certify: Certify) -> int | None:
    """How far down labelling must go before anything is certified, if every new label says right."""
    floors = np.append(math.inf, subject.sample.counts.score)
    place = bisect_left(
        floors, True, key=lambda floor: bool(certify(subject.hoped_sample(floor))(subject.target_error))
    )
    if not 0 < place < len(floors):
        return None
    return round(subject.sample.counts.errors - subject.hoped_sample(floors[place]).counts.errors)


def _within_cap(queue: pl.DataFrame, subject: GroupEvidence) -> pl.DataFrame:
    """A cluster that is too large to be served is not worth a label."""
    cells, clusters = subject.group.eligible, subject.clusters
    if not (clusters and clusters.max_rows):
        return queue
    too_large = ~within_caps(cells, cluster_sizes(cells, clusters.role), clusters)[cells.numbered(clusters.role)[0]]
    return queue.filter(~pl.col(clusters.role).is_in(pl.Series(cells.units[clusters.role][too_large]).implode()))
