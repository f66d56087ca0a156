"""Paired differences between models and between selectors, with intervals that hold together."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from harn_eval.analyses.pairing import Pairing
from harn_eval.analyses.selectors import Ranked, get_scores, list_selectors, name_loss, select_scored, sum_cell_losses
from harn_eval.certificate.evidence import Evidence, GroupEvidence, find_cluster_role
from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.risk_coverage import Arm, Comparison, Difference
from harn_eval.rules import DECISIVE_UNITS, MISS, ROUNDING
from harn_eval.stats.calibration import brier, ece, ece_bias
from harn_eval.stats.counts import Array
from harn_eval.stats.curve import aurc, mean_loss
from harn_eval.stats.numbering import find_distinct, renumber
from harn_eval.stats.ranking import FEWEST_OF_A_CLASS, auroc, least_variance, t_quantile, tie_share
from harn_eval.stats.resample import Blocks, deal_rows_into_blocks, deal_units_into_blocks, jackknife_variance
from harn_eval.stats.without_blocks import WithoutBlocks
from harn_eval.study.types import Selector
from harn_eval.tally.cells import Cells
from harn_eval.threads import map_in_parallel

MOST_PAIRS = 1000
_HIGHER_IS_BETTER = {"auroc"}


class _Measure(NamedTuple):
    value: float
    without_each_block: Array
    freedom: int
    least_variance: float = 0.0
    # How far the value may lie above the truth on average.
    bias: float = 0.0


class _Gap(NamedTuple):
    """One metric on two sides, with the standard error of the difference."""

    metric: Any
    first: float
    second: float
    standard_error: float
    freedom: int
    first_bias: float
    second_bias: float


Measures = dict[str, _Measure]


@dataclass(frozen=True)
class _PendingComparison:
    """A comparison that waits for the number of all comparisons, which sets the width of its intervals."""

    fields: dict[str, Any]
    units: int
    metrics: list[_Gap]


@dataclass(frozen=True)
class _Side:
    """One group in a paired comparison. Sides with equal `item_digest` have the same items in the same units."""

    evidence: GroupEvidence
    cells: Cells
    item: str
    item_digest: bytes

    def find_shared(self, other: "_Side") -> tuple[Array, int]:
        """Find the cells whose item the other side has too, and count those items."""
        is_shared = np.isin(self.cells.list_units(self.item), other.cells.list_units(self.item), assume_unique=True)
        return np.flatnonzero(is_shared.take(self.cells.number_units(self.item)[0])), int(np.count_nonzero(is_shared))


def compare_in_pairs(evidence: Evidence, pairing: Pairing) -> tuple[list[Comparison], str | None]:
    """Compare groups and selectors in pairs. Also return a note on the pairs that were left out, if any."""
    lines, skipped = pairing.list_peers(), None
    possible = sum(math.comb(len(peers), 2) for _, peers in lines)
    if possible <= MOST_PAIRS:
        pairs = [(axis, *pair) for axis, peers in lines for pair in combinations(peers, 2)]
    else:
        best = [_find_best(evidence, peers) for _, peers in lines]
        pairs = [(axis, top, peer) for (axis, peers), top in zip(lines, best, strict=True) for peer in peers]
        pairs = [pair for pair in pairs if pair[1] is not pair[2]]
    if len(pairs) < possible:
        skipped = (
            f"There are {possible:,} pairs of groups, so each group is compared only with the best, which comes first."
            " The intervals are as wide as for all the pairs, and so allow for that choice."
        )
    measured = list(_compare_groups(evidence, pairing.item or "", pairs))
    # The best was picked from the same rows, so the pairs that were passed over count as tested.
    passed_over = (possible - len(pairs)) * max((len(found.metrics) for found in measured), default=0)
    measured += [found for each in evidence.groups for found in _compare_selectors(evidence, each)]
    tests = sum(len(found.metrics) for found in measured) + passed_over
    return [_decide(found, tests) for found in measured], skipped


def _find_best(evidence: Evidence, peers: list[GroupEvidence]) -> GroupEvidence:
    """Find the group with the lowest AURC, passing over any that answered too little to be compared."""
    selector, loss = list_selectors(evidence.study)[0], name_loss(evidence.tally, evidence.study)
    counts = [Ranked(each.group, selector, loss).counts for each in peers]
    enough = max(1, *(each.size / 2 for each in counts))
    return peers[int(np.argmin([float(aurc(each)) if each.size >= enough else np.inf for each in counts]))]


def _measure_metrics(
    sample: Cells, selector: Selector, evidence: Evidence, blocks: Blocks, calibration: bool
) -> Measures:
    cells = sample.weigh()

    def resample(score: Array, wrong: Array) -> WithoutBlocks:
        return WithoutBlocks(score, cells.rows, wrong, blocks)

    def measure(value: Array, without_each_block: Array, size: int = blocks.count) -> _Measure:
        return _Measure(float(value), without_each_block, size - 1)

    tally, score = evidence.tally, get_scores(cells, selector)
    losses = sum_cell_losses(cells, name_loss(tally, evidence.study))
    by_loss = resample(score, losses)
    by_errors = by_loss if losses is cells.wrong else resample(score, cells.wrong)
    measures = {"aurc": measure(aurc(by_loss.exact), by_loss.aurc())}
    if tally.has_verdicts:
        # An AUROC's variance is known only from the blocks that hold the rarer class, which can be very few.
        classes, rarer = (sample.wrong, sample.rows - sample.wrong), by_errors.count_blocks_of_rarer_class()
        measures["auroc"] = measure(auroc(by_errors.exact), by_errors.auroc(), rarer)
        if rarer < FEWEST_OF_A_CLASS:
            measures["auroc"].without_each_block.fill(np.nan)
        else:
            # A block can hold many independent units, each of which could lie outside a tie.
            units = min(rarer * blocks.units / blocks.count, *(rows.sum() for rows in classes))
            floor = least_variance(float(tie_share(by_errors.exact)), int(units))
            measures["auroc"] = measures["auroc"]._replace(least_variance=floor)
    if calibration:
        is_plain = score is cells.confidence and not tally.is_graded
        by_confidence = by_errors if is_plain else resample(cells.confidence, cells.errors)
        bins = by_confidence.bins()
        measures["ece"] = measure(ece(by_confidence.exact), bins.ece())._replace(bias=ece_bias(bins))
        if tally.is_graded:
            squared = resample(np.zeros(len(cells)), sum_cell_losses(cells, "brier"))
            measures["brier"] = measure(mean_loss(squared.exact), squared.mean_loss())
        else:
            measures["brier"] = measure(brier(by_confidence.exact), by_confidence.brier())
    return measures


def _measure_gap(metric: str, first: _Measure, second: _Measure) -> _Gap:
    variance = jackknife_variance(first.without_each_block - second.without_each_block)
    error = math.sqrt(np.max([variance, first.least_variance, second.least_variance]))  # NaN stays NaN.
    return _Gap(metric, first.value, second.value, error, min(first.freedom, second.freedom), first.bias, second.bias)


def _pair_measures(first: Measures, second: Measures, /, units: int, **fields: Any) -> _PendingComparison:
    defined = [name for name in first if not math.isnan(first[name].value + second[name].value)]
    return _PendingComparison(fields, units, [_measure_gap(name, first[name], second[name]) for name in defined])


def _compare_groups(
    evidence: Evidence, item: str, pairs: list[tuple[str, GroupEvidence, GroupEvidence]]
) -> Iterator[_PendingComparison]:
    """Measure each pair of groups. A group is measured once for each set of items that its partners have."""
    study, selector = evidence.study, list_selectors(evidence.study)[0]
    unit = find_cluster_role(evidence.tally.columns, study) or item

    def make_side(group_evidence: GroupEvidence) -> _Side:
        cells = select_scored(group_evidence.group.answered, selector)
        # Both are hashes, so their sum stands for the two together.
        places = cells.list_units(item) if unit == item else find_distinct(cells.units[item] + 3 * cells.units[unit])
        return _Side(group_evidence, cells, item, hashlib.sha256(places.data).digest())

    def measure(pair: tuple[_Side, _Side]) -> tuple[Measures, int, int] | None:
        this, other = pair
        if this.item_digest == other.item_digest:
            cells, items = this.cells, None if unit == item else this.cells.count_units(item)
            units, count = cells.number_units(unit)
        else:
            shared, items = this.find_shared(other)
            cells, units = this.cells[shared], this.cells.number_units(item)[0][shared]
            if unit != item:  # The two may put an item in different clusters.
                units = np.concatenate([cells.units[unit], other.cells.units[unit][other.find_shared(this)[0]]])
            units, count = renumber(units)
        if not len(cells):
            return None
        blocks = deal_units_into_blocks(units, count, study.seed)
        blocks = replace(blocks, of_cell=blocks.of_cell[: len(cells)])
        measures = _measure_metrics(cells, selector, evidence, blocks, evidence.tally.has_confidence)
        return measures, blocks.units, items or blocks.units

    def identify(this: _Side, other: _Side) -> tuple[Identity, bytes]:
        return identity(this.evidence.key), other.item_digest

    compared = by_key(each for _, *both in pairs for each in both)
    size = sum(len(each.group.cells) for each in compared.values())
    sides = dict(zip(compared, map_in_parallel(make_side, list(compared.values()), size), strict=True))
    paired = [(axis, sides[identity(first.key)], sides[identity(second.key)]) for axis, first, second in pairs]
    ordered_pairs = {
        identify(*both): both for _, first, second in paired for both in ((first, second), (second, first))
    }
    size = sum(len(this.cells) for this, _ in ordered_pairs.values())
    found = dict(zip(ordered_pairs, map_in_parallel(measure, list(ordered_pairs.values()), size), strict=True))
    for axis, first, second in paired:
        ours, theirs = found[identify(first, second)], found[identify(second, first)]
        if ours and theirs:
            arms = [Arm(key=each.evidence.key, selector=selector.column) for each in (first, second)]
            fields = {"axis": axis, "first": arms[0], "second": arms[1], "paired_by": item, "items": ours[2]}
            yield _pair_measures(ours[0], theirs[0], ours[1], **fields)


def _deal_into_blocks(cells: Cells, seed: int) -> tuple[Cells, Blocks]:
    """Deal independent rows into blocks. Each cell is first split into its right rows and its wrong ones."""
    outcomes = np.concatenate([cells.rows - cells.wrong, cells.wrong])
    present = np.flatnonzero(outcomes)
    source, rows, blocks = deal_rows_into_blocks(outcomes[present], seed)
    is_wrong, cell = np.divmod(present[source], len(cells))
    return replace(cells[cell], rows=rows, wrong=is_wrong * rows), blocks


def _compare_selectors(evidence: Evidence, group_evidence: GroupEvidence) -> Iterator[_PendingComparison]:
    """Measure each pair of a group's selectors. Pairs that score the same rows share their blocks and measures."""
    study, answered = group_evidence.study, group_evidence.group.answered
    if len(study.selectors or []) < 2:
        return
    selectors = list_selectors(study)
    blanks = {selector: np.packbits(np.isnan(get_scores(answered, selector))).tobytes() for selector in selectors}
    pairs_by_blanks, found = defaultdict(list), {}
    for pair in combinations(selectors, 2):
        pairs_by_blanks[frozenset(blanks[selector] for selector in pair)].append(pair)
    for pairs in pairs_by_blanks.values():
        cells = select_scored(answered, *pairs[0])
        if not len(cells):
            continue
        if group_evidence.cluster_by:
            blocks = deal_units_into_blocks(*cells.number_units(group_evidence.cluster_by), study.seed)
        else:
            cells, blocks = _deal_into_blocks(cells, study.seed)
        measures = {
            selector: _measure_metrics(cells, selector, evidence, blocks, False) for selector in set().union(*pairs)
        }
        fields = {"axis": None, "paired_by": "row", "items": int(cells.rows.sum())}
        for pair in pairs:
            first, second = (Arm(key=group_evidence.key, selector=selector.column) for selector in pair)
            found[pair] = _pair_measures(
                measures[pair[0]], measures[pair[1]], blocks.units, first=first, second=second, **fields
            )
    yield from (found[pair] for pair in combinations(selectors, 2) if pair in found)


def _decide(found: _PendingComparison, tests: int) -> Comparison:
    descriptive, differences = found.units < DECISIVE_UNITS, []
    for metric, first, second, error, freedom, first_bias, second_bias in found.metrics:
        gap, interval, better = first - second, None, None
        if not math.isnan(error):
            width = t_quantile(freedom, MISS / tests) * error
            interval = (gap - width - first_bias, gap + width + second_bias)
            if (interval[0] > ROUNDING or interval[1] < -ROUNDING) and not descriptive:
                better = "first" if (gap > 0) == (metric in _HIGHER_IS_BETTER) else "second"
        differences.append(
            Difference(metric=metric, first=first, second=second, difference=gap, interval=interval, better=better)
        )
    return Comparison(descriptive=descriptive, differences=differences, **found.fields)
