"""Seeded draws, and the delete-one-block jackknife."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harn_eval.stats.calibration import EDGES
from harn_eval.stats.counts import Array, Counts, cumulate, sum_by_index
from harn_eval.stats.numbering import find_distinct

MOST_BLOCKS = 256
# The size of a table of blocks by scores. Past it, neighbouring scores are merged for the resamples alone.
MOST_CELLS = 250_000
_CACHED_CELLS = 40_000


def make_generator(seed: int, purpose: str) -> np.random.RandomState:
    """Make a seeded generator. numpy promises never to change RandomState, so a run verifies after an upgrade."""
    return np.random.RandomState(np.random.PCG64([seed, *purpose.encode()]))


@dataclass(frozen=True)
class Blocks:
    """Each cell's block, and the number of independent units that the blocks are made of."""

    of_cell: Array
    count: int
    units: int


def deal_units_into_blocks(index: Array, count: int, seed: int) -> Blocks:
    """Make each unit, numbered from 0, a block. Above `MOST_BLOCKS`, units are dealt into that many at random."""
    if count <= MOST_BLOCKS:
        return Blocks(index, count, count)
    block_of_unit = make_generator(seed, "blocks").permutation(count) % MOST_BLOCKS
    return Blocks(block_of_unit.astype(np.uint8).take(index), MOST_BLOCKS, count)


def deal_rows_into_blocks(rows: Array, seed: int) -> tuple[Array, Array, Blocks]:
    """Deal independent rows into blocks. Return the cell and row count of each piece, and the pieces' blocks."""
    size, random = int(rows.sum()), make_generator(seed, "rows")
    count = min(size, MOST_BLOCKS)
    small, large = np.flatnonzero(rows <= 8 * count), np.flatnonzero(rows > 8 * count)
    singles = np.repeat(small, rows[small])
    shares = [random.multinomial(cell, np.full(count, 1 / count)) for cell in rows[large]]
    cells = np.concatenate([singles, np.repeat(large, count)])
    # Equal shares of only some of the rows would hide how much their number varies, and so understate the variance.
    dealt = random.randint(count, size=len(singles)) if len(large) else random.permutation(len(singles)) % count
    blocks = np.concatenate([dealt, np.tile(np.arange(count), len(large))])
    return cells, np.concatenate([np.ones(len(singles), np.int64), *shares]), Blocks(blocks, count, size)


def coarsen_scores(counts: Counts, most: int) -> tuple[Array, Array]:
    """Merge neighbouring scores into about `most`. Return those, and each score's position among them.

    Merged scores hold equal shares of the rows and of the errors, and never cross a calibration bin.
    """
    if len(counts.score) <= most:
        return counts.score, np.arange(len(counts.score))
    shares = np.linspace(0, 1, most // 2, endpoint=False)
    sums = [cumulate(counts.rows), cumulate(np.abs(counts.wrong))]
    starts = find_distinct(np.concatenate([counts.cut(EDGES), *(np.searchsorted(s, shares * s[-1]) for s in sums)]))
    starts = starts[starts < len(counts.score)]
    ends = np.append(starts[1:], len(counts.score))
    means = np.add.reduceat(counts.score * counts.rows, starts) / np.add.reduceat(counts.rows, starts)
    return means.clip(counts.score[ends - 1], counts.score[starts]), np.repeat(np.arange(len(starts)), ends - starts)


def subtract_each_block(table: Counts) -> Counts:
    # Each class is subtracted apart. Otherwise rounded weights would leave a trace of one that has no rows left.
    right, wrong = (counts.sum(axis=0) - counts for counts in (table.rows - table.wrong, table.wrong))
    return Counts(table.score, right + wrong, wrong)


def count_by_block(score: Array, rows: Array, wrong: Array, blocks: Blocks) -> tuple[Counts, Counts]:
    """Return the counts of the cells, and those of each block, in which neighbouring scores may be merged."""
    counts, index = Counts.indexed(score, rows, wrong)
    merged, place = coarsen_scores(counts, MOST_CELLS // blocks.count)
    entry = place.take(index) if len(merged) < len(counts.score) else index
    entry *= blocks.count  # In place, since there can be millions.
    entry += blocks.of_cell
    shape = len(merged), blocks.count
    tables = (sum_by_index(entry, values, math.prod(shape)).reshape(shape).T.copy() for values in (rows, wrong))
    return counts, Counts(merged, *tables)


def leave_one_out(score: Array, rows: Array, wrong: Array, blocks: Blocks) -> tuple[Counts, Counts]:
    """Return the counts of the cells, and the counts without each block in turn."""
    counts, table = count_by_block(score, rows, wrong, blocks)
    return counts, subtract_each_block(table)


def map_resamples(statistic: Callable[[Counts], Array], resamples: Counts) -> Array:
    """Compute a statistic of each resample, a few at a time, so that the arrays stay in the processor's cache."""
    step = max(1, _CACHED_CELLS // len(resamples.score))
    few = (slice(start, start + step) for start in range(0, len(resamples.rows), step))
    return np.concatenate(
        [statistic(Counts(resamples.score, resamples.rows[part], resamples.wrong[part])) for part in few]
    )


def jackknife_variance(values: Array) -> float:
    """(B - 1) / B times the sum of squared deviations of the B leave-one-out values. Tukey (1958).

    NaN if the statistic is undefined without some block.

    >>> round(jackknife_variance(np.array([2.5, 2.0, 1.5])), 4)  # the mean of 1, 2, 3
    0.3333
    """
    return float((len(values) - 1) * values.var()) if len(values) > 1 else float("nan")
