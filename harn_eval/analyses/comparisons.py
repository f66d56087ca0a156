"""Paired differences between models and between selectors, with intervals that hold together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from harn_eval.analyses.pairing import Pairing
from harn_eval.analyses.selectors import cell_losses, loss_of, scored_by, scores, selectors_of
from harn_eval.certificate.evidence import Evidence, GroupEvidence, cluster_role
from harn_eval.contracts.risk_coverage import Arm, Comparison, Difference
from harn_eval.rules import DECISIVE_UNITS, MISS, ROUNDING
from harn_eval.stats.calibration import brier, ece
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.curve import aurc, mean_loss
from harn_eval.stats.ranking import auroc, t_quantile
from harn_eval.stats.resample import (
    Blocks,
    blocks_of_rows,
    blocks_of_units,
    jackknife_variance,
    leave_one_out,
)
from harn_eval.study.types import Selector
from harn_eval.tally.cells import Cells

MOST_PAIRS = 1000
_HIGHER_IS_BETTER = {"auroc"}
# Fewer errors than this can all tie by chance, and the jackknife would then see no variance.
_FEWEST_OF_A_CLASS = 5


class _Measure(NamedTuple):
    value: float
    without_each_block: Array
    freedom: int


Measures = dict[str, _Measure]


@dataclass(frozen=True)
class _Measured:
    """A comparison that waits for the number of all comparisons, which sets the width of its intervals."""

    fields: dict[str, Any]
    units: int
    # Metric, the two values, the standard error of their difference, and its degrees of freedom.
    metrics: list[tuple[Any, float, float, float, int]]


def comparisons(evidence: Evidence, pairing: Pairing) -> tuple[list[Comparison], str | None]:
    pairs, skipped = list(islice(pairing.pairs(), MOST_PAIRS + 1)), None
    if len(pairs) > MOST_PAIRS:
        pairs, skipped = (
            [],
            f"There are over {MOST_PAIRS:,} pairs of groups. Compare fewer, or narrow compare_by.",
        )
    measured = [found for pair in pairs if (found := _between_groups(evidence, pairing.item or "", *pair))]
    measured += [found for subject in evidence.groups for found in _between_selectors(evidence, subject)]
    tests = sum(len(found.metrics) for found in measured)
    return [_decided(found, tests) for found in measured], skipped


def _measures(cells: Cells, selector: Selector, evidence: Evidence, blocks: Blocks, calibration: bool) -> Measures:
    def resampled(score: Array, wrong: Array) -> tuple[Counts, Counts]:
        return leave_one_out(score, cells.rows, wrong, blocks)

    def measure(
        statistic: Callable[[Counts], Array], counts: tuple[Counts, Counts], size: int = blocks.count
    ) -> _Measure:
        return _Measure(float(statistic(counts[0])), statistic(counts[1]), size - 1)

    tally, score = evidence.tally, scores(cells, selector)
    losses = cell_losses(cells, loss_of(tally, evidence.study))
    by_loss = resampled(score, losses)
    by_errors = by_loss if losses is cells.wrong else resampled(score, cells.wrong)
    measures = {"aurc": measure(aurc, by_loss)}
    if tally.has_verdicts:
        # An AUROC's variance is known only from the blocks that hold the rarer class, which can be very few.
        classes = (cells.wrong, cells.rows - cells.wrong)
        rarer = min(int(np.count_nonzero(np.bincount(blocks.of_cell, rows))) for rows in classes)
        measures["auroc"] = measure(auroc, by_errors, rarer)
        if rarer < _FEWEST_OF_A_CLASS:
            measures["auroc"].without_each_block.fill(np.nan)
    if calibration:
        is_plain = score is cells.confidence and not tally.is_graded
        by_confidence = by_errors if is_plain else resampled(cells.confidence, cells.errors)
        measures["ece"] = measure(ece, by_confidence)
        squared = resampled(np.zeros(len(cells)), cell_losses(cells, "brier")) if tally.is_graded else None
        measures["brier"] = measure(mean_loss, squared) if squared else measure(brier, by_confidence)
    return measures


def _measured(first: Measures, second: Measures, /, blocks: Blocks, **fields: Any) -> _Measured:
    metrics = [
        (
            name,
            first[name].value,
            second[name].value,
            math.sqrt(jackknife_variance(first[name].without_each_block - second[name].without_each_block)),
            min(first[name].freedom, second[name].freedom),
        )
        for name in first
        if not math.isnan(first[name].value + second[name].value)
    ]
    return _Measured(fields, blocks.units, metrics)


def _between_groups(
    evidence: Evidence, item: str, axis: str, first: GroupEvidence, second: GroupEvidence
) -> _Measured | None:
    study, selector = evidence.study, selectors_of(evidence.study)[0]
    sides = [scored_by(subject.group.answered, selector) for subject in (first, second)]
    sides = [own[np.isin(own.units[item], other.units[item])] for own, other in (sides, sides[::-1])]
    if not len(sides[0]):
        return None
    unit = cluster_role(evidence.tally.columns, study) or item
    blocks = blocks_of_units(np.concatenate([side.units[unit] for side in sides]), study.seed)
    own_blocks = np.split(blocks.of_cell, [len(sides[0])])
    measures = [
        _measures(side, selector, evidence, replace(blocks, of_cell=own), evidence.tally.has_confidence)
        for side, own in zip(sides, own_blocks, strict=True)
    ]
    arms = [Arm(key=subject.group.key, selector=selector.column) for subject in (first, second)]
    items = sides[0].numbered(item)[1]
    return _measured(
        measures[0], measures[1], blocks, axis=axis, first=arms[0], second=arms[1], paired_by=item, items=items
    )


def _in_blocks(cells: Cells, seed: int) -> tuple[Cells, Blocks]:
    """Independent rows, dealt into blocks. Each cell is first parted into its right rows and its wrong ones."""
    outcomes = np.concatenate([cells.rows - cells.wrong, cells.wrong])
    present = np.flatnonzero(outcomes)
    source, rows, blocks = blocks_of_rows(outcomes[present], seed)
    is_wrong, cell = np.divmod(present[source], len(cells))
    return replace(cells[cell], rows=rows, wrong=is_wrong * rows), blocks


def _between_selectors(evidence: Evidence, subject: GroupEvidence) -> Iterator[_Measured]:
    study, key = subject.study, subject.group.key
    for pair in combinations(selectors_of(study), 2):
        cells = scored_by(subject.group.answered, *pair)
        if not len(cells):
            continue
        if subject.cluster_by:
            blocks = blocks_of_units(cells.numbered(subject.cluster_by)[0], study.seed)
        else:
            cells, blocks = _in_blocks(cells, study.seed)
        first, second = (_measures(cells, selector, evidence, blocks, False) for selector in pair)
        arms = [Arm(key=key, selector=selector.column) for selector in pair]
        items = int(cells.rows.sum())
        yield _measured(first, second, blocks, axis=None, first=arms[0], second=arms[1], paired_by="row", items=items)


def _decided(found: _Measured, tests: int) -> Comparison:
    descriptive, differences = found.units < DECISIVE_UNITS, []
    for metric, first, second, error, freedom in found.metrics:
        gap, interval, better = first - second, None, None
        if not math.isnan(error):
            width = t_quantile(freedom, MISS / tests) * error
            interval = (gap - width, gap + width)
            if abs(gap) > width + ROUNDING and not descriptive:
                better = "first" if (gap > 0) == (metric in _HIGHER_IS_BETTER) else "second"
        differences.append(
            Difference(metric=metric, first=first, second=second, difference=gap, interval=interval, better=better)
        )
    return Comparison(descriptive=descriptive, differences=differences, **found.fields)
