"""Whether a statistic differs between two samples by more than reshuffling them would make it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from harn_eval.rules import ROUNDING
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.numbering import run_starts
from harn_eval.stats.resample import MOST_BLOCKS, coarsened, generator

Statistic = Callable[[Counts], Array]

# The observed and the shuffled statistics use the same merged scores and losses, so merging costs no validity.
_SCORES, _GRADED_SCORES, _LOSSES = 64, 16, 16
_BATCH = 200
FEWEST_SHUFFLES = 2000
_MOST_PIECES = 4000


def shuffles_for(level: float) -> int:
    return max(FEWEST_SHUFFLES, math.ceil(2 / level))


@dataclass(frozen=True)
class Side:
    """A sample's cells. Rows with the same `unit` move together, and a unit on both sides is a pair."""

    score: Array
    rows: Array
    # The wrong rows; or, if `graded`, the summed loss of rows that all have the same one.
    wrong: Array
    unit: Array | None = None
    graded: bool = False


def _joined(sides: tuple[Side, Side], name: str) -> Array:
    return np.concatenate([getattr(side, name) for side in sides])


class Shuffler:
    """Deals the pooled rows into two samples again. A sample is a vector: its rows per score, then its loss per score.

    Where swapping the pairs has too few outcomes to reach `level`, they are dealt as if unpaired. That overstates
    the noise as far as a pair's halves are alike, but a gross change still shows.
    """

    def __init__(self, first: Side, second: Side, seed: int, level: float = 1.0) -> None:
        sides = first, second
        self.random = generator(seed, "permutation")
        self._rows, self._wrong = _joined(sides, "rows"), _joined(sides, "wrong")
        pooled, index = Counts.indexed(_joined(sides, "score"), self._rows, self._wrong)
        self.score, place = coarsened(pooled, _GRADED_SCORES if first.graded else _SCORES)
        self._place = place[index]
        is_second = np.arange(len(index)) >= len(first.score)
        self._by_rows = first.unit is None or second.unit is None
        if self._by_rows:
            self._sort_rows(first.graded)
        self.first, self.second = self._vectors(is_second.astype(int), 2)
        if self._by_rows:
            sizes = [int(side.rows.sum()) for side in sides]
            # Exact where it matters, which is where it is small.
            self.arrangements = math.comb(sum(sizes), min(*sizes, 32))
            return
        unit = _joined(sides, "unit")
        self._sort_units(unit, is_second)
        if len(self._swaps) and self.arrangements * level < 1:
            self._sort_units(2 * unit + is_second, is_second)

    def _vectors(self, piece: Array, count: int) -> Array:
        """One vector for each piece. Piece -1 is left out."""
        width = len(self.score)
        flat = (piece + 1) * width + self._place
        tables = (np.bincount(flat, values, (count + 1) * width) for values in (self._rows, self._wrong))
        return np.hstack([table.reshape(-1, width) for table in tables])[1:]

    def _sort_rows(self, graded: bool) -> None:
        """Rows of one score and one loss are of a kind, and a deal only says how many of each kind a side gets."""
        if graded:
            losses, index = Counts.indexed(self._wrong / self._rows, self._rows, self._wrong)
            grades, grade = coarsened(losses, _LOSSES)
            kinds, kind = np.unique(self._place * len(grades) + grade[index], return_inverse=True)
            rows = np.bincount(kind, self._rows)
            place, loss = kinds // len(grades), np.bincount(kind, self._wrong) / rows
            self._wrong = self._rows * loss[kind]
        else:
            table = np.column_stack([np.bincount(self._place, n) for n in (self._rows - self._wrong, self._wrong)])
            place, is_wrong = np.nonzero(table)
            rows, loss = table[place, is_wrong], is_wrong.astype(np.float64)
        self._kind_rows, self._kind_loss, self._score_starts = rows.astype(np.int64), loss, run_starts(place)

    def _sort_units(self, unit: Array, is_second: Array) -> None:
        in_first, in_second = (np.bincount(unit[own], minlength=unit.max() + 1) > 0 for own in (~is_second, is_second))
        piece, pairs = self._pair_pieces(in_first & in_second)
        halves = self._vectors(np.where(piece[unit] < 0, -1, piece[unit] + pairs * is_second), 2 * pairs)
        self._swaps = halves[pairs:] - halves[:pairs]
        piece, self._own, loose = self._loose_pieces(in_first & ~in_second, in_second & ~in_first)
        self._loose = self._vectors(piece[unit], loose)
        self.arrangements = min(2**pairs * math.comb(loose, self._own), 2**MOST_BLOCKS)

    def _pair_pieces(self, paired: Array) -> tuple[Array, int]:
        """Pairs swap sides in blocks. That is a subgroup of all swaps, so the test stays exact."""
        piece, count = np.full(len(paired), -1), int(paired.sum())
        piece[paired] = self.random.permutation(count) % MOST_BLOCKS
        return piece, min(count, MOST_BLOCKS)

    def _loose_pieces(self, *sides: Array) -> tuple[Array, int, int]:
        """Unpaired units move in pieces of one size. The few that are left over stay where they are."""
        size = max(1, min(int(side.sum()) for side in sides) // MOST_BLOCKS)
        piece, counts = np.full(len(sides[0]), -1), [0]
        for side in sides:
            units = self.random.permutation(np.flatnonzero(side))
            count = min(len(units) // size, _MOST_PIECES)
            piece[units[: count * size]] = counts[-1] + np.arange(count * size) // size
            counts.append(counts[-1] + count)
        return piece, counts[1], counts[2]

    def _shuffled(self) -> Array:
        """A batch of first samples."""
        if self._by_rows:
            sizes = np.full(_BATCH, int(self.first[: len(self.score)].sum()))
            rows = self._without_replacement(self._kind_rows, sizes)
            return np.hstack([np.add.reduceat(n, self._score_starts, axis=1) for n in (rows, rows * self._kind_loss)])
        flips = self.random.randint(2, size=(_BATCH, len(self._swaps)))
        chosen = self.random.random_sample((_BATCH, len(self._loose))).argsort(axis=1) < self._own
        moved = flips @ self._swaps + chosen @ self._loose - self._loose[: self._own].sum(axis=0)
        return np.asarray(self.first + moved)

    def _without_replacement(self, pooled: Array, sizes: Array) -> Array:
        """Multivariate hypergeometric draws, by halving the cells until each stands alone."""
        levels = (len(pooled) - 1).bit_length()
        padded, drawn = np.pad(pooled, (0, 2**levels - len(pooled))), sizes[:, None]
        for level in range(levels):
            left, right = (np.broadcast_to(half, drawn.shape) for half in padded.reshape(2**level, 2, -1).sum(axis=2).T)
            taken, some = np.zeros_like(drawn), drawn > 0
            if some.any():
                taken[some] = self.random.hypergeometric(left[some], right[some], drawn[some])
            drawn = np.stack([taken, drawn - taken], axis=2).reshape(len(sizes), -1)
        return drawn[:, : len(pooled)].astype(np.float64)

    def _change(self, statistic: Statistic, first: Array) -> Array:
        samples = (np.split(vector, 2, axis=-1) for vector in (first, self.first + self.second - first))
        before, after = (statistic(Counts(self.score, rows, wrong)) for rows, wrong in samples)
        return np.asarray(after - before)

    @cached_property
    def _trial_batch(self) -> Array:
        return self._shuffled()

    def p_value(self, statistic: Statistic, level: float) -> float:
        """One-sided, for a rise: (1 + shuffles that rise as much) / (1 + shuffles). Phipson and Smyth (2010).

        Stops as soon as the result cannot come out at or below `level`.
        """
        observed, shuffles = self._change(statistic, self.first), shuffles_for(level)
        as_large = done = 0
        while done < shuffles and 1 + as_large <= level * (1 + shuffles + _BATCH):
            as_large += _as_large(self._change(statistic, self._shuffled() if done else self._trial_batch), observed)
            done += _BATCH
        return (1 + as_large) / (1 + done)

    def rough_p_value(self, statistic: Statistic) -> float:
        """From one batch. Where none of it rises as much, from the tail of a normal curve that is fitted to it."""
        observed, changes = self._change(statistic, self.first), self._change(statistic, self._trial_batch)
        if as_large := _as_large(changes, observed):
            return (1 + as_large) / (1 + _BATCH)
        # Rounded, since the last digits of a matrix product depend on the number of threads.
        tail = float(f"{ndtr((changes.mean() - observed) / max(changes.std(), ROUNDING)):.2g}")
        return max(min(tail, 1 / (1 + _BATCH)), 1 / self.arrangements, ROUNDING)


def _as_large(changes: Array, observed: Array) -> int:
    """An undefined statistic counts against the finding."""
    return int(np.sum(~(changes < observed - ROUNDING)))
