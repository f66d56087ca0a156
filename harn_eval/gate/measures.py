"""The figures that the gate compares. Each is a function of sums over cells, as observed or after a shuffle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from harn_eval.contracts.gate import Metric
from harn_eval.gate.pairs import Pair
from harn_eval.rows.two_classes import event_probability
from harn_eval.rules import ROUNDING
from harn_eval.stats.calibration import EDGES, Bins
from harn_eval.stats.counts import Array, Counts, cumulate, ratio, total
from harn_eval.stats.permutation import PooledCells, Shuffles
from harn_eval.stats.ranking import auroc
from harn_eval.stats.resample import coarsen_scores
from harn_eval.tally.cells import Status
from harn_eval.tally.model import Group

_NO_ANSWER = -1.0
# From falling scores, and the sums of each value at each score, to figures by name.
Compute = Callable[[Array, Array], dict[str, Array]]


@dataclass(frozen=True)
class GateCells:
    """A group's cells in one run, cut so that the rows of a cell are all right or all wrong."""

    rows: Array
    # The confidence, or `_NO_ANSWER`.
    score: Array
    unit: Array | None
    # What one row adds to each sum: all rows, loss, wrong rows and confidence.
    values: list[Array]

    @classmethod
    def of(cls, group: Group, role: str | None) -> Self:
        cells = group.eligible
        right_and_wrong = np.column_stack([cells.rows - cells.wrong, cells.wrong])
        cell, is_wrong = np.nonzero(right_and_wrong)
        is_answered = cells.status[cell] <= Status.UNLABELLED
        score = np.where(is_answered, cells.confidence[cell], _NO_ANSWER)
        loss = is_wrong if cells.shortfall is None else np.nan_to_num(cells.shortfall[cell])
        weight = np.ones(len(cell)) if cells.relative_weights is None else cells.relative_weights[cell]
        values = [weight, weight * loss, weight * is_wrong, weight * score.clip(min=0)]
        rows = right_and_wrong[cell, is_wrong].astype(np.int64)
        return cls(rows, score, cells.units[role][cell] if role else None, values)

    def by_event(self, group: Group, is_swapped: bool) -> Self:
        """The same cells of that group, scored by the event's probability. Their values are all rows, and events."""
        cells = group.eligible
        cell, is_wrong = np.nonzero(np.column_stack([cells.rows - cells.wrong, cells.wrong]))
        says_event, is_answered = np.asarray(cells.says_event == int(not is_swapped))[cell], self.score >= 0
        score, weight = np.where(is_answered, event_probability(self.score, says_event), _NO_ANSWER), self.values[0]
        return replace(self, score=score, values=[weight, weight * is_answered * (says_event != is_wrong)])

    def measure(self, compute: Compute) -> dict[str, Array]:
        """Compute the figures from every distinct score."""
        counts, column = Counts.indexed(self.score, self.rows, self.rows)
        sums = np.array([np.bincount(column, self.rows * value) for value in self.values])
        return compute(counts.score, sums)


def join_runs(old: GateCells, new: GateCells) -> PooledCells:
    unit = None if old.unit is None or new.unit is None else np.concatenate([old.unit, new.unit])
    in_second = np.repeat([False, True], [len(old.rows), len(new.rows)])
    return PooledCells(np.concatenate([old.rows, new.rows]), in_second, unit)


def measure_shuffles(
    old: GateCells, new: GateCells, shuffles: Shuffles, scores: int, compute: Compute
) -> dict[str, Array]:
    """Compute the figures of both runs in each shuffle, with neighbouring scores merged into about `scores`.

    The merging does not look at which run a row is from, so it costs the test no validity.
    """
    sample, score = join_runs(old, new), np.concatenate([old.score, new.score])
    values = [np.concatenate(both) for both in zip(old.values, new.values, strict=True)]
    order = np.argsort(-score, kind="stable")
    counts, distinct_score = Counts.indexed(score[order], sample.rows[order], (sample.rows * values[1])[order])
    merged_scores, merged = coarsen_scores(counts, scores)
    column = np.empty(len(score), int)
    column[order] = merged[distinct_score]
    sums = shuffles.sum_by_sample(sample.in_second, values, column, len(merged_scores))
    return compute(merged_scores, sums)


def compute_figures(score: Array, sums: Array, target: float) -> dict[str, Array]:
    """`sums` has the axes value and score, and may have more. `rows` is no check, but the weight of the group."""
    all_rows, answered = sums[0].sum(axis=0), np.count_nonzero(score >= 0)
    unanswered = sums[0, answered:].sum(axis=0)
    score, sums = score[:answered], sums[:, :answered]
    rows, loss, wrong, _ = np.moveaxis(sums, 1, -1)
    bin_ends = Counts(score, rows, loss).cut(EDGES[-2::-1])
    by_bin = np.array([sums[:, start:end].sum(axis=1) for start, end in zip([0, *bin_ends], bin_ends, strict=False)])
    bin_rows, bin_loss, bin_wrong, bin_confidence = np.moveaxis(by_bin[::-1], 0, -1)
    bins, answers = Bins(bin_rows, bin_rows - bin_loss, bin_confidence), total(bin_rows)
    return {
        "rows": all_rows,
        "coverage": ratio(_accept_most(Counts(score, rows, loss), [target, target / 2]), all_rows),
        "error": ratio(total(bin_loss), answers),
        "unanswered": ratio(unanswered, all_rows),
        "ece": bins.ece(),
        "auroc": auroc(Counts(score, rows, wrong)),
        "ece_bar": bins.midpoint_ece(),
        "auroc_bar": auroc(Bins(bin_rows, bin_rows - bin_wrong, bin_confidence).as_scores()),
        # Rises as the scores use fewer bins, and as the fullest holds more of them: 0 with one bin, else under -1.
        "one_bin": ratio(bin_rows.max(axis=-1), answers) - np.count_nonzero(bin_rows, axis=-1),
    }


def compute_decided_share(score: Array, sums: Array, target: float, target_miss: float) -> dict[str, Array]:
    """Coverage under `target_miss`: the most rows that two cuts flag and clear, with the observed rates on target."""
    all_rows, answered = sums[0].sum(axis=0), np.count_nonzero(score >= 0)
    rows, events = np.moveaxis(sums[:, :answered], 1, -1)
    flagged = _accept_most(Counts(score[:answered], rows, rows - events), [target, target / 2])
    cleared, missed, all_events = cumulate(rows[..., ::-1]), cumulate(events[..., ::-1]), total(events)[..., None]
    limits = [all_events * (share + ROUNDING) for share in (target_miss, target_miss / 2)]
    most_cleared = np.mean([(cleared * (missed <= limit)).max(axis=-1, initial=0) for limit in limits], axis=0)
    return {"coverage": ratio(np.minimum(flagged + most_cleared, total(rows)), all_rows)}


def _accept_most(counts: Counts, targets: list[float]) -> Array:
    """Return the most rows that some cut accepts with an observed error within a target, averaged over the targets."""
    accepted, loss = cumulate(counts.rows), cumulate(counts.wrong)
    most = [(accepted * (loss <= accepted * (target + ROUNDING))).max(axis=-1, initial=0) for target in targets]
    return np.asarray(np.mean(most, axis=0))


@dataclass(frozen=True)
class Check:
    metric: Metric
    limit: float
    # 1 where a rise is worse, and -1 where a fall is.
    sign: int = 1
    # Whether the limit is a value that the figure must not cross, and not a margin for its change.
    is_bar: bool = False

    def is_past_limit(self, before: Array, after: Array) -> Array:
        """False where a figure is undefined."""
        if self.is_bar:
            bar = self.limit + ROUNDING
            return np.asarray((before <= bar) & (after > bar) if self.sign > 0 else (before > bar) & (after <= bar))
        is_past = self.sign * (after - before) > self.limit + ROUNDING
        if self.metric == "error":
            is_past |= (after > ROUNDING) & (after > 2 * before - ROUNDING)
        return np.asarray(is_past)


def list_checks(pair: Pair) -> list[Check]:
    gate, bars = pair.study.gate, pair.study.bars
    checks = [Check("unanswered", gate.error_worse)]
    if not all(group.counts.size for group in pair.groups):
        return checks
    checks += [
        Check("coverage", gate.coverage_worse, sign=-1),
        Check("error", gate.error_worse),
        Check("ece", gate.ece_worse),
        Check("ece_bar", bars.ece, is_bar=True),
    ]
    if pair.has_verdicts:
        checks += [
            Check("auroc", gate.auroc_worse, sign=-1),
            Check("auroc_bar", bars.auroc, sign=-1, is_bar=True),
            Check("one_bin", -0.5, is_bar=True),
        ]
    return checks
