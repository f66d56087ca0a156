"""Calibration and ranking of each group."""

from functools import partial
from typing import Any

import numpy as np

from harn_eval.analyses.contrasts import contrasts
from harn_eval.analyses.selectors import cell_losses
from harn_eval.analyses.verdicts import flags, in_doubt, is_calibrated, ranking
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.sample import ClusteredRows
from harn_eval.contracts.base import Interval, defined, share
from harn_eval.contracts.calibration import (
    Bin,
    Calibration,
    CalibrationGroup,
    Marginal,
    PowerFloor,
    Spread,
    ThresholdRow,
)
from harn_eval.rules import DECISIVE_UNITS
from harn_eval.stats import calibration as stats
from harn_eval.stats.bounds import wilson
from harn_eval.stats.counts import Array, Counts, dot, ratio, tidy
from harn_eval.stats.curve import mean_loss
from harn_eval.stats.ranking import auroc, delong_variance, logit_interval, separated_interval, t_quantile
from harn_eval.stats.resample import (
    blocks_of_units,
    jackknife_variance,
    leave_one_out,
    numbered,
)
from harn_eval.tally.cells import Cells, Status
from harn_eval.tally.model import Group

LABELS_PENDING = "Some rows have no label yet, and the labelled ones are not a random sample."
NO_VERDICTS = "The rows have a grade, and nothing that says right or wrong."
_NO_ROWS = Counts.of([], [], [])


def calibration(evidence: Evidence) -> Calibration:
    groups = evidence.each(partial(calibrate, has_verdicts=evidence.tally.has_verdicts))
    return Calibration(groups=groups, contrasts=contrasts(groups))


def calibrate(subject: GroupEvidence, has_verdicts: bool = True) -> CalibrationGroup:
    group, study = subject.group, subject.study
    counts = _NO_ROWS if group.unlabelled else group.counts
    verdicts = group.verdicts if has_verdicts and not group.unlabelled else _NO_ROWS
    bins = stats.Bins.equal_width(counts)
    binned_verdicts = bins if verdicts is counts else stats.Bins.equal_width(verdicts)
    scored, right = counts.size, tidy(counts.size - counts.errors)
    area, binned_area = defined(auroc(verdicts)), defined(auroc(binned_verdicts.as_scores()))
    intervals = _intervals(subject, verdicts, area) if scored else _NO_INTERVALS
    raised = [] if group.unlabelled else flags(bins, binned_area, study.bars)
    verdict = ranking(scored, area, intervals["auroc_interval"], intervals["descriptive"], raised, study.bars)
    accuracy_interval = _interval(*wilson(right, scored))
    return CalibrationGroup(
        key=group.key,
        rows=group.rows,
        scored_rows=scored,
        abstained_rows=group.by_status[Status.ABSTAINED],
        missing_rows=group.missing,
        correct_rows=right,
        wrong_rows=counts.errors,
        left_out=LABELS_PENDING if group.unlabelled else None,
        ranking_left_out=None if has_verdicts else NO_VERDICTS,
        accuracy=share(right, scored),
        accuracy_interval=accuracy_interval,
        mean_confidence=share(float(bins.confidence.sum()), scored),
        expected_calibration_error=defined(bins.ece()),
        ece_midpoint=defined(bins.midpoint_ece()),
        ece_equal_mass=defined(stats.Bins.equal_mass(counts).ece()),
        brier=share(float(cell_losses(group.answered, "brier").sum()), scored),
        auroc=area,
        auroc_binned=binned_area,
        event_auroc=_event_auroc(group.answered) if verdicts.size else None,
        bin_coverage=int(np.count_nonzero(bins.rows)),
        bins=_bins(bins),
        thresholds=[] if group.unlabelled else _thresholds(counts, group.rows, study.thresholds),
        flags=raised,
        ranking=verdict,
        ranking_in_doubt=in_doubt(verdict, intervals["auroc_interval"], raised, study.bars),
        ece_hides_ranking=verdict == "does_not_rank" and is_calibrated(bins, study.bars),
        recommendation=_marginal(subject),
        power_floor=_power_floor(scored, accuracy_interval[0]) if accuracy_interval and right == scored else None,
        cost_usd=_spread(group, "cost"),
        latency_ms=_spread(group, "latency_ms"),
        mean_absolute_level_error=None if group.unlabelled else _level_error(group.eligible),
        **intervals,
    )


_NO_INTERVALS: dict[str, Any] = {
    "clusters": None,
    "descriptive": False,
    "accuracy_cluster_interval": None,
    "auroc_interval": None,
}


def _intervals(subject: GroupEvidence, verdicts: Counts, area: float | None) -> dict[str, Any]:
    """The fields whose method depends on whether the rows are independent."""
    if not subject.cluster_by:
        interval, smaller_class = None, int(min(verdicts.errors, verdicts.size - verdicts.errors))
        if area in (0, 1):
            interval = separated_interval(float(area or 0), smaller_class)
        elif area is not None and smaller_class > 1:
            interval = logit_interval(area, delong_variance(verdicts, area), smaller_class - 1)
        return _NO_INTERVALS | {"auroc_interval": interval}

    cells, counts = subject.group.answered, subject.group.counts
    cluster = cells.numbered(subject.cluster_by)[0]
    blocks = blocks_of_units(cluster, subject.study.seed)
    fields = _NO_INTERVALS | {"clusters": blocks.units, "descriptive": blocks.units < DECISIVE_UNITS}
    if blocks.count < 2:
        return fields
    _, resamples = leave_one_out(cells.confidence, cells.rows, cells.errors, blocks)
    fields["accuracy_cluster_interval"] = stats.clustered_wilson(
        counts.size - counts.errors,
        counts.size,
        jackknife_variance(mean_loss(resamples)),
        blocks.units,
        t_quantile(blocks.count - 1),
    )
    if area in (0, 1):
        pairs = min(numbered(cluster[has_class])[1] for has_class in (cells.wrong > 0, cells.wrong < cells.rows))
        fields["auroc_interval"] = separated_interval(float(area or 0), pairs)
    elif area is not None:
        if cells.shortfall is not None:
            _, resamples = leave_one_out(cells.confidence, cells.rows, cells.wrong, blocks)
        fields["auroc_interval"] = logit_interval(area, jackknife_variance(auroc(resamples)), blocks.count - 1)
    return fields


def _interval(low: Array | float, high: Array | float) -> Interval | None:
    return None if low != low else (float(low), float(high))


def _bins(bins: stats.Bins) -> list[Bin]:
    columns = (
        stats.EDGES[:-1],
        stats.EDGES[1:],
        bins.rows,
        bins.right,
        bins.confidence,
        *wilson(bins.right, bins.rows),
    )
    return [
        Bin(
            lower=lower,
            upper=upper,
            rows=int(rows),
            correct=tidy(right),
            mean_confidence=share(confidence, rows),
            accuracy=share(right, rows),
            accuracy_interval=_interval(low, high),
        )
        for lower, upper, rows, right, confidence, low, high in zip(*(c.tolist() for c in columns), strict=True)
    ]


def _thresholds(counts: Counts, rows: int, grid: list[float]) -> list[ThresholdRow]:
    thresholds = np.unique(grid) + 0.0
    columns = (thresholds, *counts.accepted(thresholds))
    right = counts.size - counts.errors
    return [
        ThresholdRow(
            threshold=threshold,
            accepted=accepted,
            withheld=rows - accepted,
            coverage=share(accepted, rows),
            false_accept=tidy(errors),
            false_accept_rate=share(errors, accepted),
            false_reject=tidy(right - (accepted - errors)),
            false_reject_rate=share(right - (accepted - errors), rows - accepted),
        )
        for threshold, accepted, errors in zip(*(c.tolist() for c in columns), strict=True)
    ]


def _marginal(subject: GroupEvidence) -> Marginal:
    sample, threshold, accepted, errors = subject.sample, None, 0, 0.0
    if not subject.group.unlabelled:
        losses, size, cap = sample.counts, float(sample.rows), 1.0
        if isinstance(sample, ClusteredRows):
            losses = Counts.of(
                sample.cells.confidence, sample.cells.rows, sample.errors * sample.weights[sample.cluster]
            )
            size, cap = float(dot(sample.sizes, sample.weights).round()), sample.cap
        threshold = stats.marginal_threshold(losses, size, subject.target_error, cap)
    if threshold is not None:
        accepted, errors = sample.at(threshold)
    return Marginal(
        kind="no_threshold" if threshold is None else "threshold",
        threshold=threshold,
        strictly_above=float(np.nextafter(threshold, 0.0)) if threshold else None,
        accepted=accepted,
        errors=tidy(errors),
        coverage=share(accepted, sample.rows),
    )


def _power_floor(rows: int, accuracy_at_least: float) -> PowerFloor:
    rate = 1 - accuracy_at_least
    return PowerFloor(
        accuracy_at_least=accuracy_at_least,
        one_error_in=1 / rate,
        expected_errors=rows * rate,
        rows_for_100_errors=100 / rate,
    )


def _spread(group: Group, name: str) -> Spread:
    if name not in group.amounts:
        return Spread(rows=0, p50=None, p90=None, max=None)
    values, rows = group.amounts[name]
    p50, p90, most = stats.quantiles(values, rows, (0.5, 0.9, 1))
    return Spread(rows=int(rows.sum()), p50=p50, p90=p90, max=most)


def _level_error(cells: Cells) -> float | None:
    if cells.level_error is None:
        return None
    known = ~np.isnan(cells.level_error)
    return defined(ratio(dot(cells.level_error[known], cells.rows[known]), cells.rows[known].sum()))


def _event_auroc(cells: Cells) -> float | None:
    """How well the event's probability ranks the rows where it happened above the others."""
    if cells.says_event is None or np.isnan(cells.says_event).any():
        return None
    # With the other side reversed the scores are in order, or nearly. Rounding undoes the error of 1 - (1 - p).
    event, other = cells[cells.says_event == 1], cells[cells.says_event == 0][::-1]
    score = np.concatenate([event.confidence, 1 - other.confidence]).round(15)
    rows, absent = np.concatenate([event.rows, other.rows]), np.concatenate([event.wrong, other.rows - other.wrong])
    return defined(auroc(Counts.of(score, rows, absent)))
