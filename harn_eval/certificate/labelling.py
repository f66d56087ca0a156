"""Labelling from the top: which rows to label next, and when to stop."""

import math
from bisect import bisect_left

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods import certifier
from harn_eval.certificate.selective_risk import level_of
from harn_eval.contracts.selective_risk import Labelling, LabellingGroup, Recommendation, Threshold
from harn_eval.stats.counts import Counts
from harn_eval.tally.model import KEY, SHOWN, UNITS, Status, Tally
from harn_eval.tally.text import group_names

_BATCH_SHARE = 0.02
_SMALLEST_BATCH = 20


def _threshold(recommendation: Recommendation) -> float:
    return recommendation.threshold if isinstance(recommendation, Threshold) else math.inf


def labelling(evidence: Evidence) -> tuple[Labelling, pl.DataFrame | None]:
    """Each group's progress, and the next rows to label if the tally still knows them.

    The final certificate lies between the one that counts every pending row wrong and the one that counts
    every pending row right. Once those agree, no label can change it.
    """
    study, level, queues = evidence.study, level_of(evidence), _queues(evidence.tally)
    groups, batches = [], []
    for subject in evidence.subjects:
        group, sample = subject.group, subject.sample
        so_far, at_best = (certifier(study, counts, sample.size, level) for counts in (sample.counts, sample.at_best))
        reachable = [at_best.recommend(target) for target in study.targets]
        open_thresholds = [
            _threshold(best)
            for best, target in zip(reachable, study.targets, strict=True)
            if _threshold(best) != _threshold(so_far.recommend(target))
        ]
        queue = queues.get(tuple(group.key.values()))
        if open_thresholds and queue is not None:
            size = study.data.label_batch or max(_SMALLEST_BATCH, math.ceil(_BATCH_SHARE * sample.size))
            useful = _drawn(queue, subject, evidence.tally).filter(pl.col("confidence") >= min(open_thresholds))
            shown = [name for name in useful.columns if name.startswith(SHOWN)]
            batches.append(useful.sort("confidence", *shown, descending=[True] + [False] * len(shown)).head(size))
        groups.append(
            LabellingGroup(
                key=group.key,
                labelled=group.by_status[Status.ANSWERED],
                pending=group.unlabelled,
                best_coverage=reachable[0].coverage if isinstance(reachable[0], Threshold) else 0.0,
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
    study, sample = subject.study, subject.sample
    counts, best = sample.counts, sample.at_best

    def certifies(scores: int) -> bool:
        hoped = Counts(counts.score, counts.rows, np.concatenate([best.wrong[:scores], counts.wrong[scores:]]))
        return isinstance(certifier(study, hoped, sample.size, level).recommend(study.target_error), Threshold)

    scores = bisect_left(range(len(counts.score) + 1), True, key=certifies)
    return int((counts.wrong - best.wrong)[:scores].sum()) if 0 < scores <= len(counts.score) else None


def _queues(tally: Tally) -> dict[tuple[object, ...], pl.DataFrame]:
    if tally.unlabelled is None:
        return {}
    if not tally.group_by:
        return {(): tally.unlabelled}
    queue = tally.unlabelled.with_columns(group_names(tally.unlabelled[KEY + name], name) for name in tally.group_by)
    return queue.partition_by([KEY + name for name in tally.group_by], as_dict=True)


def _drawn(queue: pl.DataFrame, subject: GroupEvidence, tally: Tally) -> pl.DataFrame:
    """With clusters the certificate rests on one row of each, so only those are worth a label."""
    cells, chosen = subject.group.eligible, subject.sample.open_cells
    if chosen is None:
        return queue
    units = {unit: tally.names[unit].gather(cells[unit][chosen]) for unit in UNITS if unit in cells}
    drawn = pl.DataFrame({"confidence": cells["confidence"][chosen], **units})
    return queue.join(drawn, on=drawn.columns, how="semi")
