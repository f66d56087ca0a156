"""Labelling for a method that counts a pending row as wrong: the most confident rows first."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
import polars as pl

from harn_eval.certificate.clusters import count_cluster_rows, within_caps
from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.selective_risk import LabellingGroup, Recommendation, coverage_of, threshold_of
from harn_eval.tally.cells import SHOWN, Status

_BATCH_SHARE = 0.02
_SMALLEST_BATCH = 20

# From a sample to its recommendation for each target.
Certify = Callable[[Sample], Callable[[float], Recommendation]]


def plan_from_the_top(
    group: GroupEvidence, certify: Certify, queue: pl.DataFrame | None
) -> tuple[LabellingGroup, pl.DataFrame | None]:
    """Return the group's progress, and the rows of `queue` to label next.

    The final certificate lies between the one that counts every pending row wrong and the one that counts
    every pending row right. Once those agree, no label can change it.
    """
    tallied, best_case = group.group, group.best_case_sample()
    so_far, at_best = certify(group.sample), certify(best_case)
    reachable = {target: threshold_of(at_best(target)) for target in group.targets}
    open_thresholds = [
        best for target, best in reachable.items() if best is not None and best != threshold_of(so_far(target))
    ]
    lowest = min(open_thresholds, default=math.inf)
    progress = LabellingGroup(
        key=group.key,
        labelled=tallied.by_status[Status.ANSWERED],
        pending=tallied.unlabelled,
        coverage=coverage_of(so_far(group.target_error)),
        best_coverage=coverage_of(at_best(group.target_error)),
        labels_to_first=_count_labels_to_first(group, certify) if open_thresholds else None,
        labels_at_most=round(group.sample.at(lowest)[1] - best_case.at(lowest)[1]),
        outlook="possible" if open_thresholds else "settled",
        done=not open_thresholds,
    )
    if queue is None or progress.done:
        return progress, None
    size = group.study.data.label_batch or max(_SMALLEST_BATCH, math.ceil(_BATCH_SHARE * tallied.rows))
    useful = _drop_large_clusters(queue, group).filter(pl.col("confidence") >= lowest)
    shown = [name for name in useful.columns if name.startswith(SHOWN)]
    return progress, useful.sort(-pl.col("confidence"), *shown).head(size)


def _count_labels_to_first(group: GroupEvidence, certify: Certify) -> int | None:
    """Count the labels from the top that it takes to certify anything, if every new label says right."""
    floors = np.append(math.inf, group.sample.counts.score)

    def passes(floor: float) -> bool:
        return bool(certify(group.best_case_sample(floor))(group.target_error))

    place = bisect_left(floors, True, key=passes)
    if not 0 < place < len(floors):
        return None
    return round(group.sample.counts.errors - group.best_case_sample(floors[place]).counts.errors)


def _drop_large_clusters(queue: pl.DataFrame, group: GroupEvidence) -> pl.DataFrame:
    """Drop the rows of clusters that are too large to be served, since they are not worth a label."""
    cells, clusters = group.group.eligible, group.clusters
    if not (clusters and clusters.max_rows):
        return queue
    too_large = ~within_caps(cells, count_cluster_rows(cells, clusters.role), clusters)[
        cells.number_units(clusters.role)[0]
    ]
    return queue.filter(~pl.col(clusters.role).is_in(pl.Series(cells.units[clusters.role][too_large]).implode()))
