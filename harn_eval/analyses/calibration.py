"""Measures how well each group's confidence is calibrated, and how well it ranks the answers."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from harn_eval.analyses.selectors import sum_cell_losses
from harn_eval.analyses.verdicts import (
    Binned,
    find_contrasts,
    is_calibrated,
    is_ranking_uncertain,
    judge_ranking,
    list_flags,
)
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.base import finite_or_none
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
from harn_eval.stats.counts import Array, Counts, dot, int_if_whole, ratio, total
from harn_eval.stats.curve import mean_loss
from harn_eval.stats.ranking import (
    auroc,
    delong_variance,
    least_variance,
    logit_interval,
    separated_interval,
    t_quantile,
    tie_share,
)
from harn_eval.stats.resample import deal_units_into_blocks, jackknife_variance, leave_one_out
from harn_eval.tally.cells import Cells, Status
from harn_eval.tally.model import Group, Tally

LABELS_PENDING = "Some rows have no label yet, and the labelled ones are not a random sample."
NO_VERDICTS = "The rows have a grade, and nothing that says right or wrong."
_NO_ROWS = Counts.of([], [], [])


class _Sums(NamedTuple):
    """The stacked counts of a batch of groups: once with their losses, and once with each row right or wrong."""

    counts: Counts
    verdicts: Counts

    @classmethod
    def of(cls, groups: list[Group], tally: Tally) -> "_Sums":
        counts = Counts.stacked([_NO_ROWS if group.unlabelled else group.counts for group in groups])
        if tally.has_verdicts and not tally.is_graded:
            return cls(counts, counts)
        is_judged = tally.has_verdicts
        return cls(counts, Counts.stacked([g.verdicts if is_judged and not g.unlabelled else _NO_ROWS for g in groups]))


class _Figures(NamedTuple):
    """One group's figures, which are computed for a whole batch of groups at once. NaN where undefined."""

    accuracy: float
    # How many uniform rows the accuracy is worth.
    effective_rows: float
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
    def of_each(cls, sums: _Sums, bins: stats.Bins, squares: _Sums | None) -> list["_Figures"]:
        """Compute each group's figures. `squares` are the sums with squared weights, if the rows have weights."""
        counts, verdicts = sums
        binned_verdicts = bins if verdicts is counts else stats.Bins.equal_width(verdicts)
        scored, errors, area = total(counts.rows), total(counts.wrong), auroc(verdicts)
        size, right, classes = scored, scored - errors, _sum_classes(verdicts)
        if squares:
            size = stats.effective_rows(scored, errors, total(squares.counts.rows), total(squares.counts.wrong))
            right = size * ratio(right, scored).clip(0, 1)
            classes = np.nan_to_num(ratio(classes**2, _sum_classes(squares.verdicts))).round(6)
        columns = (
            ratio(scored - errors, scored),
            size,
            ratio(total(bins.confidence), scored),
            *wilson(right, size),
            stats.Bins.equal_mass(counts).ece(),
            stats.brier(counts),
            area,
            auroc(binned_verdicts.as_scores()),
            delong_variance(verdicts, area, squares.verdicts if squares else None),
            tie_share(verdicts),
            classes.min(axis=0),
        )
        return list(map(cls, *(column.tolist() for column in columns)))


def _sum_classes(verdicts: Counts) -> Array:
    wrong = total(verdicts.wrong)
    return np.array([wrong, total(verdicts.rows) - wrong])


def measure_calibration(evidence: Evidence) -> Calibration:
    groups = evidence.in_batches(partial(_measure_batch, tally=evidence.tally))
    return Calibration(groups=groups, contrasts=find_contrasts(groups))


def _measure_batch(batch: list[GroupEvidence], tally: Tally) -> Iterator[CalibrationGroup]:
    study, groups, has_verdicts = batch[0].study, [each.group for each in batch], tally.has_verdicts
    sample = sums = _Sums.of(groups, tally)
    sample_bins = bins = stats.Bins.equal_width(sample.counts)
    squares = None
    if tally.has_unequal_weights:
        sums, squares = (_Sums.of([group.weigh(power) for group in groups], tally) for power in (1, 2))
        bins = stats.Bins.equal_width(sums.counts)
    bin_table = _tabulate_bins(sample_bins, bins, stats.Bins.equal_width(squares.counts) if squares else None)
    threshold_table = _tabulate_thresholds(sample.counts, sums.counts, groups, study.thresholds)
    counted_errors = total(sample.counts.wrong).tolist()
    each = zip(batch, _Figures.of_each(sums, bins, squares), Binned.of_each(bins, sample_bins), strict=True)
    for place, (evidence, figures, binned) in enumerate(each):
        group, population, scored = evidence.group, evidence.group.weighted, int(binned.rows)
        errors = counted_errors[place]
        area, binned_area = finite_or_none(figures.auroc), finite_or_none(figures.auroc_binned)
        intervals = _estimate_intervals(evidence, figures) if scored else _NO_INTERVALS
        raised = [] if group.unlabelled else list_flags(binned, binned_area, study.bars)
        verdict = judge_ranking(scored, area, intervals["auroc_interval"], intervals["descriptive"], raised, study.bars)
        brier = figures.brier
        if tally.is_graded and scored:
            brier = sum_cell_losses(population.answered, "brier").sum() / population.answered.rows.sum()
        yield CalibrationGroup(
            key=group.key,
            rows=group.rows,
            scored_rows=scored,
            abstained_rows=group.by_status[Status.ABSTAINED],
            missing_rows=group.missing,
            correct_rows=int_if_whole(scored - errors),
            wrong_rows=int_if_whole(errors),
            left_out=LABELS_PENDING if group.unlabelled else None,
            ranking_left_out=None if has_verdicts else NO_VERDICTS,
            accuracy=finite_or_none(figures.accuracy),
            accuracy_interval=(figures.accuracy_low, figures.accuracy_high) if scored else None,
            mean_confidence=finite_or_none(figures.mean_confidence),
            expected_calibration_error=finite_or_none(binned.ece),
            ece_midpoint=finite_or_none(binned.midpoint_ece),
            ece_equal_mass=finite_or_none(figures.ece_equal_mass),
            brier=finite_or_none(brier),
            auroc=area,
            auroc_binned=binned_area,
            event_auroc=_measure_event_auroc(population.answered, tally) if scored and has_verdicts else None,
            bin_coverage=binned.filled,
            bins=Rows(bin_table, place),
            thresholds=[] if group.unlabelled else Rows(threshold_table, place),
            flags=raised,
            ranking=verdict,
            ranking_in_doubt=is_ranking_uncertain(verdict, intervals["auroc_interval"], raised, study.bars),
            ece_hides_ranking=verdict == "does_not_rank" and is_calibrated(binned, study.bars),
            recommendation=_find_marginal_threshold(evidence),
            power_floor=_describe_power_floor(scored, figures.accuracy_low) if scored and not errors else None,
            cost_usd=_summarise_amount(group, "cost"),
            latency_ms=_summarise_amount(group, "latency_ms"),
            mean_absolute_level_error=None if group.unlabelled else _average_level_error(population.eligible),
            **intervals,
        )


_NO_INTERVALS: dict[str, Any] = {
    "clusters": None,
    "descriptive": False,
    "accuracy_cluster_interval": None,
    "auroc_interval": None,
}


def _estimate_intervals(evidence: GroupEvidence, figures: _Figures) -> dict[str, Any]:
    """Estimate the intervals of accuracy and AUROC, whose method depends on whether the rows are independent."""
    area = finite_or_none(figures.auroc)
    if not evidence.cluster_by:
        interval, smaller_class = None, int(figures.smaller_class)
        if area in (0, 1):
            interval = separated_interval(float(area or 0), smaller_class)
        elif area is not None and smaller_class > 1:
            variance = max(figures.auroc_variance, least_variance(figures.tie_share, smaller_class))
            interval = logit_interval(area, variance, smaller_class - 1)
        return _NO_INTERVALS | {"auroc_interval": interval}

    cells, counts = evidence.group.weighted.answered, evidence.group.counts
    blocks = deal_units_into_blocks(*cells.number_units(evidence.cluster_by), evidence.study.seed)
    fields = _NO_INTERVALS | {"clusters": blocks.units, "descriptive": blocks.units < DECISIVE_UNITS}
    if blocks.count < 2:
        return fields
    _, resamples = leave_one_out(cells.confidence, cells.rows, cells.errors, blocks)
    size = figures.effective_rows
    fields["accuracy_cluster_interval"] = stats.clustered_wilson(
        counts.size - counts.errors if size == counts.size else size * figures.accuracy,
        size,
        jackknife_variance(mean_loss(resamples)),
        blocks.units * (size / counts.size),
        t_quantile(blocks.count - 1),
    )
    if area is None:
        return fields
    rows, wrong = evidence.group.answered.sum_by_unit(evidence.cluster_by)
    rarer = int(min(np.count_nonzero(wrong > 0), np.count_nonzero(wrong < rows)))
    if area in (0, 1):
        fields["auroc_interval"] = separated_interval(area, rarer)
    else:
        if cells.shortfall is not None:
            _, resamples = leave_one_out(cells.confidence, cells.rows, cells.wrong, blocks)
        variance = np.maximum(jackknife_variance(auroc(resamples)), least_variance(figures.tie_share, rarer))
        fields["auroc_interval"] = logit_interval(area, float(variance), blocks.count - 1)
    return fields


def _tabulate_bins(sample: stats.Bins, weighted: stats.Bins, squares: stats.Bins | None) -> Table[Bin]:
    accuracy, size, right = ratio(weighted.right, weighted.rows), sample.rows, sample.right
    if squares:
        size = stats.effective_rows(weighted.rows, weighted.right, squares.rows, squares.right)
        right = size * accuracy
    return Table(
        Bin,
        lower=stats.EDGES[:-1],
        upper=stats.EDGES[1:],
        rows=sample.rows,
        correct=sample.right,
        mean_confidence=ratio(weighted.confidence, weighted.rows),
        accuracy=accuracy,
        accuracy_interval=wilson(right, size),
    )


def _tabulate_thresholds(
    sample: Counts, weighted: Counts, groups: list[Group], grid: list[float]
) -> Table[ThresholdRow]:
    thresholds, rows = np.unique(grid) + 0.0, np.array([[group.rows] for group in groups])

    def sum_outcomes(counts: Counts) -> tuple[Array, Array, Array]:
        accepted, errors = counts.sum_accepted(np.append(-math.inf, thresholds))
        right = accepted - errors
        return accepted[:, 1:], errors[:, 1:], right[:, :1] - right[:, 1:]

    counted = sum_outcomes(sample)
    accepted, errors, false_reject = counted if weighted is sample else sum_outcomes(weighted)
    withheld = rows - counted[0]
    return Table(
        ThresholdRow,
        threshold=thresholds,
        accepted=counted[0].astype(np.int64),
        withheld=withheld.astype(np.int64),
        coverage=ratio(accepted, rows).clip(max=1),
        false_accept=counted[1],
        false_accept_rate=ratio(errors, accepted),
        false_reject=counted[2],
        false_reject_rate=ratio(false_reject, (rows - accepted) * (withheld > 0)),
    )


def _find_marginal_threshold(evidence: GroupEvidence) -> Marginal:
    sample, threshold, accepted, errors, coverage = evidence.sample, None, 0, 0.0, 0.0
    if not evidence.group.unlabelled:
        design, losses = sample.design, sample.counts
        if not design.has_unit_weights:
            losses = Counts.of(design.cells.confidence, design.cells.rows, sample.errors * design.row_weights)
        size = float(sample.rows) if design.has_equal_rows else design.total_weight()
        threshold = stats.marginal_threshold(losses, size, evidence.target_error, design.cap)
    if threshold is not None:
        (accepted, errors), coverage = sample.at(threshold), sample.estimate(threshold)[0]
    return Marginal(
        kind="no_threshold" if threshold is None else "threshold",
        threshold=threshold,
        strictly_above=math.nextafter(threshold, 0.0) if threshold else None,
        accepted=accepted,
        errors=int_if_whole(errors),
        coverage=coverage if sample.rows else None,
    )


def _describe_power_floor(rows: int, accuracy_at_least: float) -> PowerFloor:
    rate = 1 - accuracy_at_least
    return PowerFloor(
        accuracy_at_least=accuracy_at_least,
        one_error_in=1 / rate,
        expected_errors=rows * rate,
        rows_for_100_errors=100 / rate,
    )


@cache
def _get_empty_spread() -> Spread:
    return Spread(rows=0, p50=None, p90=None, max=None)


def _summarise_amount(group: Group, name: str) -> Spread:
    if name not in group.amounts:
        return _get_empty_spread()
    amounts = group.amounts[name]
    p50, p90 = stats.quantiles(amounts.values, amounts.weigh(), (0.5, 0.9))
    return Spread(rows=int(amounts.rows.sum()), p50=p50, p90=p90, max=amounts.values[-1])


def _average_level_error(cells: Cells) -> float | None:
    if cells.level_error is None:
        return None
    known = ~np.isnan(cells.level_error)
    return finite_or_none(ratio(dot(cells.level_error[known], cells.rows[known]), cells.rows[known].sum()))


def _measure_event_auroc(cells: Cells, tally: Tally) -> float | None:
    """Measure how well the event's probability ranks the rows where it happened above the others."""
    has_second_score = "confidence" in tally.origin.mapping  # The confidence then does not tell that probability.
    if has_second_score or cells.says_event is None or np.isnan(cells.says_event).any():
        return None
    # With the other side reversed the scores are in order, or nearly. Rounding undoes the error of 1 - (1 - p).
    event, other = cells[cells.says_event == 1], cells[cells.says_event == 0][::-1]
    score = np.concatenate([event.confidence, 1 - other.confidence]).round(15)
    rows, absent = np.concatenate([event.rows, other.rows]), np.concatenate([event.wrong, other.rows - other.wrong])
    return finite_or_none(auroc(Counts.of(score, rows, absent)))
