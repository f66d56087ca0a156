"""Labelling from the top: which rows to label next, and when to stop."""

import math
from bisect import bisect_left

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods import method_of
from harn_eval.certificate.sample import cluster_sizes
from harn_eval.certificate.selective_risk import level_of
from harn_eval.contracts.selective_risk import Labelling, LabellingGroup, coverage_of, threshold_of
from harn_eval.tally.builder import hashes
from harn_eval.tally.cells import KEY, SHOWN, Status
from harn_eval.tally.model import Tally
from harn_eval.tally.text import group_names

_BATCH_SHARE = 0.02
_SMALLEST_BATCH = 20


def labelling(evidence: Evidence) -> tuple[Labelling, pl.DataFrame | None]:
    """Each group's progress, and the next rows to label if the tally still knows them.

    The final certificate lies between the one that counts every pending row wrong and the one that counts
    every pending row right. Once those agree, no label can change it.
    """
    study, level, queues = evidence.study, level_of(evidence), _queues(evidence.tally)
    groups, batches = [], []
    for subject in evidence.groups:
        group = subject.group
        so_far, at_best = (
            method_of(study)(study, sample, level) for sample in (subject.sample, subject.hoped_sample())
        )
        reachable = {target: threshold_of(at_best.recommend(target)) for target in subject.targets}
        open_thresholds = [
            best for target, best in reachable.items() if best not in (None, threshold_of(so_far.recommend(target)))
        ]
        queue = queues.get(tuple(group.key.values()))
        if open_thresholds and queue is not None:
            size = study.data.label_batch or max(_SMALLEST_BATCH, math.ceil(_BATCH_SHARE * group.rows))
            useful = _within_cap(queue, subject).filter(pl.col("confidence") >= pl.Series(open_thresholds).min())
            shown = [name for name in useful.columns if name.startswith(SHOWN)]
            batches.append(useful.sort("confidence", *shown, descending=[True] + [False] * len(shown)).head(size))
        groups.append(
            LabellingGroup(
                key=group.key,
                labelled=group.by_status[Status.ANSWERED],
                pending=group.unlabelled,
                best_coverage=coverage_of(at_best.recommend(subject.target_error)),
                labels_to_first=_labels_to_first(subject, level) if open_thresholds else None,
                done=not open_thresholds,
            )
        )
    section = Labelling(done=all(group.done for group in groups), groups=groups)
    if evidence.tally.unlabelled is None:
        return section, None
    rows = pl.concat([evidence.tally.unlabelled.clear(), *batches])
    *naming, label = (name for name in rows.columns if name.startswith(SHOWN))
    rows = rows.unique(naming, keep="first", maintain_order=True).select(*naming, "confidence", label)
    return section, rows.rename(lambda name: name.removeprefix(SHOWN))


def _labels_to_first(subject: GroupEvidence, level: float) -> int | None:
    """How far down labelling must go before anything is certified, if every new label says right."""
    study, floors = subject.study, np.append(math.inf, subject.sample.counts.score)

    def certifies(floor: float) -> bool:
        return bool(method_of(study)(study, subject.hoped_sample(floor), level).recommend(subject.target_error))

    place = bisect_left(floors, True, key=certifies)
    if not 0 < place < len(floors):
        return None
    return round(subject.sample.counts.errors - subject.hoped_sample(floors[place]).counts.errors)


def _queues(tally: Tally) -> dict[tuple[object, ...], pl.DataFrame]:
    if tally.unlabelled is None:
        return {}
    if not tally.group_by:
        return {(): tally.unlabelled}
    queue = tally.unlabelled.with_columns(group_names(tally.unlabelled[KEY + name], name) for name in tally.group_by)
    return queue.partition_by([KEY + name for name in tally.group_by], as_dict=True)


def _within_cap(queue: pl.DataFrame, subject: GroupEvidence) -> pl.DataFrame:
    """A cluster that is too large to be served is not worth a label."""
    cells, clusters = subject.group.eligible, subject.clusters
    if not (clusters and clusters.max_rows):
        return queue
    too_large = (cluster_sizes(cells, clusters.role) > clusters.max_rows)[cells.numbered(clusters.role)[0]]
    return queue.filter(
        ~hashes(pl.col(clusters.role)).is_in(pl.Series(cells.units[clusters.role][too_large]).implode())
    )
