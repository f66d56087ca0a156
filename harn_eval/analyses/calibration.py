"""Calibration and ranking of each group."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from harn_eval.analyses.contrasts import contrasts
from harn_eval.analyses.selectors import cell_losses
from harn_eval.analyses.verdicts import Binned, flags, in_doubt, is_calibrated, ranking
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.base import defined, share
from harn_eval.contracts.calibration import (
    Bin,
    Calibration,
    CalibrationGroup,
    Marginal,
    PowerFloor,
    Spread,
    ThresholdRow,
)
from harn_eval.contracts.rows import Rows
from harn_eval.contracts.tables import Table
from harn_eval.rules import DECISIVE_UNITS
from harn_eval.stats import calibration as stats
from harn_eval.stats.bounds import wilson
from harn_eval.stats.counts import Counts, dot, ratio, tidy, total
from harn_eval.stats.curve import mean_loss
from harn_eval.stats.numbering import numbered
from harn_eval.stats.ranking import (
    auroc,
    delong_variance,
    least_variance,
    logit_interval,
    separated_interval,
    t_quantile,
    tie_share,
)
from harn_eval.stats.resample import (
    blocks_of_units,
    jackknife_variance,
    leave_one_out,
)
from harn_eval.tally.cells import Cells, Status
from harn_eval.tally.model import Group, Tally

LABELS_PENDING = "Some rows have no label yet, and the labelled ones are not a random sample."
NO_VERDICTS = "The rows have a grade, and nothing that says right or wrong."
_NO_ROWS = Counts.of([], [], [])


class _Figures(NamedTuple):
    """Those of one group's figures that are computed for a batch of groups at once. NaN where undefined."""

    errors: float
    mean_confidence: float
    accuracy_low: float
    accuracy_high: float
    ece_equal_mass: float
    brier: float
    auroc: float
    auroc_binned: float
    auroc_variance: float
    tie_share: float
    smaller_class: float

    @classmethod
    def of_each(cls, counts: Counts, verdicts: Counts, bins: stats.Bins) -> list["_Figures"]:
        binned_verdicts = bins if verdicts is counts else stats.Bins.equal_width(verdicts)
        scored, errors, wrong, area = total(counts.rows), total(counts.wrong), total(verdicts.wrong), auroc(verdicts)
        columns = (
            errors,
            ratio(total(bins.confidence), scored),
            *wilson(scored - errors, scored),
            stats.Bins.equal_mass(counts).ece(),
            stats.brier(counts),
            area,
            auroc(binned_verdicts.as_scores()),
            delong_variance(verdicts, area),
            tie_share(verdicts),
            np.minimum(wrong, total(verdicts.rows) - wrong),
        )
        return list(map(cls, *(column.tolist() for column in columns)))


def calibration(evidence: Evidence) -> Calibration:
    groups = evidence.in_batches(partial(_calibrated, tally=evidence.tally))
    return Calibration(groups=groups, contrasts=contrasts(groups))


def _calibrated(batch: list[GroupEvidence], tally: Tally) -> Iterator[CalibrationGroup]:
    study, groups, has_verdicts = batch[0].study, [subject.group for subject in batch], tally.has_verdicts
    counts = verdicts = Counts.stacked([_NO_ROWS if group.unlabelled else group.counts for group in groups])
    if tally.is_graded or not has_verdicts:
        verdicts = Counts.stacked([g.verdicts if has_verdicts and not g.unlabelled else _NO_ROWS for g in groups])
    bins = stats.Bins.equal_width(counts)
    bin_table, threshold_table = _bins(bins), _thresholds(counts, groups, study.thresholds)
    each = zip(batch, groups, _Figures.of_each(counts, verdicts, bins), Binned.of_each(bins), strict=True)
    for place, (subject, group, figures, binned) in enumerate(each):
        scored, right = int(binned.rows), tidy(binned.rows - figures.errors)
        area, binned_area = defined(figures.auroc), defined(figures.auroc_binned)
        intervals = _intervals(subject, figures) if scored else _NO_INTERVALS
        raised = [] if group.unlabelled else flags(binned, binned_area, study.bars)
        verdict = ranking(scored, area, intervals["auroc_interval"], intervals["descriptive"], raised, study.bars)
        brier = cell_losses(group.answered, "brier").sum() / scored if tally.is_graded and scored else figures.brier
        yield CalibrationGroup(
            key=group.key,
            rows=group.rows,
            scored_rows=scored,
            abstained_rows=group.by_status[Status.ABSTAINED],
            missing_rows=group.missing,
            correct_rows=right,
            wrong_rows=tidy(figures.errors),
            left_out=LABELS_PENDING if group.unlabelled else None,
            ranking_left_out=None if has_verdicts else NO_VERDICTS,
            accuracy=share(right, scored),
            accuracy_interval=(figures.accuracy_low, figures.accuracy_high) if scored else None,
            mean_confidence=defined(figures.mean_confidence),
            expected_calibration_error=defined(binned.ece),
            ece_midpoint=defined(binned.midpoint_ece),
            ece_equal_mass=defined(figures.ece_equal_mass),
            brier=defined(brier),
            auroc=area,
            auroc_binned=binned_area,
            event_auroc=_event_auroc(group.answered) if scored and has_verdicts else None,
            bin_coverage=binned.filled,
            bins=Rows(bin_table, place),
            thresholds=[] if group.unlabelled else Rows(threshold_table, place),
            flags=raised,
            ranking=verdict,
            ranking_in_doubt=in_doubt(verdict, intervals["auroc_interval"], raised, study.bars),
            ece_hides_ranking=verdict == "does_not_rank" and is_calibrated(binned, study.bars),
            recommendation=_marginal(subject),
            power_floor=_power_floor(scored, figures.accuracy_low) if scored and right == scored else None,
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


def _intervals(subject: GroupEvidence, figures: _Figures) -> dict[str, Any]:
    """The fields whose method depends on whether the rows are independent."""
    area = defined(figures.auroc)
    if not subject.cluster_by:
        interval, smaller_class = None, int(figures.smaller_class)
        if area in (0, 1):
            interval = separated_interval(float(area or 0), smaller_class)
        elif area is not None and smaller_class > 1:
            variance = max(figures.auroc_variance, least_variance(figures.tie_share, smaller_class))
            interval = logit_interval(area, variance, smaller_class - 1)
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
    if area is None:
        return fields
    rarer = min(numbered(cluster[has_class])[1] for has_class in (cells.wrong > 0, cells.wrong < cells.rows))
    if area in (0, 1):
        fields["auroc_interval"] = separated_interval(area, rarer)
    else:
        if cells.shortfall is not None:
            _, resamples = leave_one_out(cells.confidence, cells.rows, cells.wrong, blocks)
        variance = np.maximum(jackknife_variance(auroc(resamples)), least_variance(figures.tie_share, rarer))
        fields["auroc_interval"] = logit_interval(area, float(variance), blocks.count - 1)
    return fields


def _bins(bins: stats.Bins) -> Table[Bin]:
    return Table(
        Bin,
        lower=stats.EDGES[:-1],
        upper=stats.EDGES[1:],
        rows=bins.rows,
        correct=bins.right,
        mean_confidence=ratio(bins.confidence, bins.rows),
        accuracy=ratio(bins.right, bins.rows),
        accuracy_interval=wilson(bins.right, bins.rows),
    )


def _thresholds(counts: Counts, groups: list[Group], grid: list[float]) -> Table[ThresholdRow]:
    thresholds, rows = np.unique(grid) + 0.0, np.array([[group.rows] for group in groups])
    accepted, errors = counts.accepted(np.append(-math.inf, thresholds))
    right = accepted - errors
    accepted, errors, false_reject = accepted[:, 1:], errors[:, 1:], right[:, :1] - right[:, 1:]
    return Table(
        ThresholdRow,
        threshold=thresholds,
        accepted=accepted,
        withheld=rows - accepted,
        coverage=ratio(accepted, rows),
        false_accept=errors,
        false_accept_rate=ratio(errors, accepted),
        false_reject=false_reject,
        false_reject_rate=ratio(false_reject, rows - accepted),
    )


def _marginal(subject: GroupEvidence) -> Marginal:
    sample, threshold, accepted, errors = subject.sample, None, 0, 0.0
    if not subject.group.unlabelled:
        design, losses, size = sample.design, sample.counts, float(sample.rows)
        if clusters := design.clusters:
            losses = Counts.of(design.cells.confidence, design.cells.rows, sample.errors * design.row_weights)
            size = float(np.count_nonzero(design.sizes) if clusters.count == "once" else design.sizes.sum())
        threshold = stats.marginal_threshold(losses, size, subject.target_error, design.cap)
    if threshold is not None:
        accepted, errors = sample.at(threshold)
    return Marginal(
        kind="no_threshold" if threshold is None else "threshold",
        threshold=threshold,
        strictly_above=math.nextafter(threshold, 0.0) if threshold else None,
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


@cache
def _no_spread() -> Spread:
    return Spread(rows=0, p50=None, p90=None, max=None)


def _spread(group: Group, name: str) -> Spread:
    if name not in group.amounts:
        return _no_spread()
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
