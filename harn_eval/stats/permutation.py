"""A permutation test of two samples that are split into groups, with one set of shuffles for every statistic.

Units are dealt at random into blocks, and whole blocks change sample. Those shuffles are a subset of all that are
possible, so the test stays valid, and the sums of every shuffle are one matrix product.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import RandomState
from scipy.special import ndtri

from harn_eval.stats.counts import Array, ratio
from harn_eval.stats.numbering import renumber

SHUFFLES = 999
# Six pairs can be swapped in only 64 ways, which is too few to reach a level of 2% with several statistics.
FEWEST_PAIRS = 7
# Of the larger sample, at most this many times the units of the smaller one move. More would add little power.
_MOST_IMBALANCE = 8
_POWER = 0.8
# Statistics that are equal on paper can differ by this much as floats.
_TIE = 1e-9


@dataclass(frozen=True)
class PooledCells:
    """The cells of one group. A cell stands for `rows` equal rows."""

    rows: Array
    in_second: Array
    # Rows with the same unit move together. None where every row is a unit.
    unit: Array | None


@dataclass(frozen=True)
class Shuffles:
    """One group's cells, cut into pieces that each lie in one block."""

    cell: Array
    rows: Array
    block: Array
    # Whether each block changes sample in each shuffle. Block 0 and shuffle 0 never move.
    moves: Array

    def sum_by_sample(self, in_second: Array, values: list[Array], column: Array, columns: int) -> Array:
        """Add up values, given for one row of each cell. The axes are value, column, sample and shuffle."""
        blocks = len(self.moves)
        index = (column * 2 + in_second)[self.cell] * blocks + self.block
        sums = np.array([np.bincount(index, self.rows * value[self.cell], columns * 2 * blocks) for value in values])
        # On this grid every sum is exact, so the product does not depend on how many threads compute it.
        step = 2.0 ** (math.frexp(sums.sum())[1] - 52)
        sums = np.round(sums / step).reshape(-1, 2, blocks) * step
        to_second = (sums[:, 0] - sums[:, 1]) @ self.moves.astype(np.float64)
        observed = sums.sum(axis=-1, keepdims=True)
        shuffled = np.empty((len(sums), 2, SHUFFLES + 1))
        np.subtract(observed[:, 0], to_second, out=shuffled[:, 0])
        np.add(observed[:, 1], to_second, out=shuffled[:, 1])
        return shuffled.reshape(len(values), columns, 2, -1)


def shuffle(samples: list[PooledCells], random: RandomState) -> Iterator[Shuffles]:
    """Yield each group's share of the same shuffles. A unit moves in all of its groups at once."""
    # With many groups, fewer blocks in each keep the test quick.
    blocks = min(max(2048 // len(samples), 32), 256)
    if samples[0].unit is None:
        return (_shuffle_rows(sample, blocks, random) for sample in samples)
    return _shuffle_units(samples, blocks, random)


def _plan_blocks(sizes: list[int], blocks: int) -> tuple[int, list[int]]:
    """Return the size of a block of unpaired units, and the number of such blocks in each sample."""
    size = max(1, min(sizes) // blocks)
    return size, [min(units, _MOST_IMBALANCE * min(sizes)) // size for units in sizes]


def _draw_moves(first: int, second: int, random: RandomState) -> Array:
    """Deal the blocks of two samples again, so that each sample keeps its number of blocks."""
    lowest_first = random.random_sample((SHUFFLES, first + second)).argpartition(first - 1, axis=1)
    ends_in_first = np.zeros((first + second, SHUFFLES), bool)
    ends_in_first[lowest_first[:, :first], np.arange(SHUFFLES)[:, None]] = True
    return np.vstack([~ends_in_first[:first], ends_in_first[first:]])


def _draw_swaps(pairs: int, random: RandomState) -> Array:
    """Where there are fewer ways to swap than shuffles, use each about equally often, so that no seed decides."""
    if 2**pairs > SHUFFLES:
        return random.randint(2, size=(pairs, SHUFFLES), dtype=bool)
    ways = 1 + random.permutation(SHUFFLES)
    return np.asarray((ways >> np.arange(pairs)[:, None]) % 2 == 1)


def _with_unmoved(moves: Array) -> Array:
    """Add block 0 and shuffle 0."""
    return np.pad(moves, ((1, 0), (1, 0)))


def _shuffle_rows(sample: PooledCells, blocks: int, random: RandomState) -> Shuffles:
    sides = [np.flatnonzero(~sample.in_second), np.flatnonzero(sample.in_second)]
    size, counts = _plan_blocks([int(sample.rows[cells].sum()) for cells in sides], blocks)
    pieces = []
    for cells, count, start in zip(sides, counts, (0, counts[0]), strict=True):
        cell, rows, block = _deal_rows(sample.rows[cells], size, count, random)
        pieces.append((cells[cell], rows, np.where(block < count, 1 + start + block, 0)))
    cell, rows, block = map(np.concatenate, zip(*pieces, strict=True))
    return Shuffles(cell, rows, block, _with_unmoved(_draw_moves(counts[0], counts[1], random)))


def _deal_rows(rows: Array, size: int, count: int, random: RandomState) -> tuple[Array, Array, Array]:
    """Return the cell, the rows and the block of each piece. Blocks from `count` on hold the rows left over."""
    total, is_large = int(rows.sum()), rows > 8 * count
    singles = np.repeat(np.flatnonzero(~is_large), rows[~is_large])
    # A cell may stand for billions of rows, so a large one is split by a multinomial draw. The other rows must then
    # draw their blocks independently too: dealt evenly, they would make the blocks more alike than chance does.
    places = random.randint(total, size=len(singles), dtype=np.int64) if is_large.any() else random.permutation(total)
    large, chances = np.flatnonzero(is_large), np.append(np.full(count, size), total - count * size) / total
    return (
        np.concatenate([singles, np.repeat(large, count + 1)]),
        np.concatenate([np.ones(len(singles)), *(random.multinomial(rows[cell], chances) for cell in large)]),
        np.concatenate([places // size, np.tile(np.arange(count + 1), len(large))]),
    )


def _shuffle_units(samples: list[PooledCells], blocks: int, random: RandomState) -> Iterator[Shuffles]:
    lengths = [len(sample.rows) for sample in samples]
    unit = np.concatenate([sample.unit for sample in samples if sample.unit is not None])
    in_second = np.concatenate([sample.in_second for sample in samples])
    block, packed_moves = _deal_units(unit, in_second, np.repeat(np.arange(len(samples)), lengths), blocks, random)
    for sample, cell_blocks in zip(samples, np.split(block, np.cumsum(lengths)[:-1]), strict=True):
        used, renumbered = np.unique(np.append(0, cell_blocks), return_inverse=True)
        moves = np.unpackbits(packed_moves[used], axis=1, count=SHUFFLES + 1)
        yield Shuffles(np.arange(len(sample.rows)), sample.rows, renumbered[1:], moves)


def _find_samples(unit: Array, in_second: Array) -> tuple[Array, Array]:
    """Number the units from 0, and return for each 1 if it is in the first sample, 2 in the second, or 3 in both."""
    unit, count = renumber(unit)
    in_samples = np.zeros(count, np.int8)
    in_samples[unit[~in_second]] = 1
    in_samples[unit[in_second]] |= 2
    return unit, in_samples


def _deal_units(unit: Array, in_second: Array, group: Array, blocks: int, random: RandomState) -> tuple[Array, Array]:
    """Return each cell's block, and the moves of every block as packed bits."""
    unit, in_samples = _find_samples(unit, in_second)
    if 0 < np.count_nonzero(in_samples == 3) < FEWEST_PAIRS:
        unit, in_samples = _find_samples(2 * unit + in_second, in_second)
    # A unit changes places only with units that have the same first group, since the mix of groups may have changed.
    first_group = np.full(len(in_samples), group[-1])
    np.minimum.at(first_group, unit, group)
    order = random.permutation(len(in_samples))
    order = order[first_group[order].argsort(kind="stable")]

    block, start = np.zeros(len(in_samples), int), 1
    packed_moves = [np.packbits(np.zeros((1, SHUFFLES + 1), bool), axis=1)]
    for units in np.split(order, np.flatnonzero(np.diff(first_group[order])) + 1):
        first, second, pairs = (units[in_samples[units] == code] for code in (1, 2, 3))
        swaps = _draw_swaps(min(len(pairs), 2 * blocks), random)
        block[pairs] = start + np.arange(len(pairs)) % (2 * blocks)
        start += len(swaps)
        size, counts = _plan_blocks([len(first), len(second)], blocks)
        for unpaired, count in zip((first, second), counts, strict=True):
            block[unpaired[: count * size]] = start + np.arange(count * size) // size
            start += count
        moves = np.vstack([swaps, _draw_moves(counts[0], counts[1], random)])
        packed_moves.append(np.packbits(_with_unmoved(moves)[1:], axis=1))
    return block[unit], np.vstack(packed_moves)


def standardise(changes: Array) -> Array:
    """Return the z-score of each change among its shuffles, along the last axis. NaN stays NaN."""
    is_defined = ~np.isnan(changes)
    count = is_defined.sum(axis=-1, keepdims=True)
    centred = changes - ratio(changes.sum(axis=-1, keepdims=True, where=is_defined), count)
    variance = ratio(np.square(centred).sum(axis=-1, keepdims=True, where=is_defined), count)
    return np.asarray(centred / np.maximum(np.sqrt(variance), _TIE))


def adjust_p_value(observed: float, largest: Array) -> float:
    """Return the share of shuffles whose largest statistic is at least this one. Westfall and Young (1993).

    >>> adjust_p_value(2.0, np.array([2.0, 0.5, 3.0, -np.inf]))
    0.5
    """
    return float(np.mean(largest >= observed - _TIE))


def find_detectable_rise(standard_error: float, units: float, level: float, margin: float = 0.0) -> float:
    """Return the least rise in a rate that passes `margin` and a one-sided test at `level`, four times in five.

    A rise d adds about d / units to the variance, so this solves d = k sqrt(standard_error^2 + d / units).

    >>> round(find_detectable_rise(math.sqrt(2 * 0.25 * 0.75 / 1000), 1000, 0.04 / 3), 3)
    0.064
    """
    k = float(ndtri(1 - level) + ndtri(_POWER))
    half = k**2 / (2 * units)
    significant = half + math.hypot(half, k * standard_error)
    return max(significant, margin + float(ndtri(_POWER)) * math.sqrt(standard_error**2 + margin / units))
