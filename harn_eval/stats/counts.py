"""The rows and errors at each distinct score, which every statistic takes, and arithmetic on them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import count
from operator import neg
from typing import Any, Literal, Self

import numpy as np

from harn_eval.stats.numbering import Array as Array
from harn_eval.stats.numbering import find_run_starts

# With no more decimals than this, a score is short already.
_SHORT_DECIMALS = 4


@lru_cache
def decimal(value: float) -> Fraction:
    """Return a number exactly as it was typed, so that 0.29 x 100 is 29."""
    return Fraction(repr(float(value)))


def int_if_whole(loss: Any) -> float:
    """Return a summed loss as an integer if it is whole, and otherwise as a float.

    >>> int_if_whole(np.float64(3)), int_if_whole(0.9)
    (3, 0.9)
    """
    return int(loss) if loss == int(loss) else float(loss)


def _choose_sum_type(values: Array) -> type[np.number]:
    """Choose the type of a sum. 32-bit counts add several times faster as such, and a tally's total always fits."""
    return np.int32 if values.dtype == np.int32 else np.float64


def cumulate(values: Array) -> Array:
    """Take cumulative sums along the last axis, in floats: exact for counts, and safe to multiply."""
    if values.dtype == np.int32:
        return values.cumsum(axis=-1, dtype=np.int32).astype(np.float64)
    sums = values.astype(np.float64)
    return sums.cumsum(axis=-1, out=sums)


def total(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, dtype=_choose_sum_type(values)), np.float64)


def dot(left: Array, right: Array) -> Array:
    # Not BLAS: its sums depend on the number of threads, and so would the report's digest.
    return np.asarray(np.einsum("...i,...i->...", left, right, dtype=np.float64))


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, giving NaN where the denominator is zero. Analyses turn that into null."""
    return np.asarray(top / np.where(bottom == 0, np.nan, bottom))


def scale_to_mean_of_one(weights: Array, rows: Array) -> Array:
    """They are first rounded to twelve digits, so that their scale cannot tip a figure that lies on a boundary.

    >>> scale_to_mean_of_one(np.array([40.0, 10.0]), np.array([1, 2])).tolist()
    [2.0, 0.5]
    """
    fraction, exponent = np.frexp(weights / weights.max())
    weights = np.ldexp(np.round(fraction * 2**40), exponent - 40)
    return np.asarray(weights / np.average(weights, weights=rows))


def search_sorted_rows(rising: Array, wanted: Array, side: Literal["left", "right"] = "left") -> Array:
    """Apply `searchsorted` along the last axis. `wanted` is shared, or has a row for each row of `rising`."""
    if rising.ndim == 1:
        return rising.searchsorted(wanted, side)
    each = wanted if wanted.ndim > 1 else [wanted] * len(rising)
    return np.array([row.searchsorted(values, side) for row, values in zip(rising, each, strict=True)])


def sum_segments(values: Array, cuts: Array) -> Array:
    """Sum along the last axis before, between and after the rising `cuts`, which are shared or given for each row."""
    shape, width = (*values.shape[:-1], cuts.shape[-1] + 1), values.shape[-1]
    starts = np.zeros(shape, np.intp)
    starts[..., 1:] = cuts
    starts = (starts.reshape(-1, shape[-1]) + width * np.arange(starts.size // shape[-1])[:, None]).ravel()
    sums, filled = np.zeros(len(starts)), starts < np.append(starts[1:], values.size)
    if values.size:
        sums[filled] = np.add.reduceat(values.ravel(), starts[filled], dtype=_choose_sum_type(values))
    return sums.reshape(shape)


def sum_by_index(index: Array, values: Array, count: int) -> Array:
    """As `np.bincount`, which takes twice as long, since it first copies counts into floats."""
    sums = np.zeros(count, _choose_sum_type(values))
    np.add.at(sums, index, values.astype(sums.dtype, copy=False))
    return sums.astype(np.float64, copy=False)


def _sum_runs(values: Array, starts: Array) -> Array:
    return np.add.reduceat(values, starts, dtype=_choose_sum_type(values))


@dataclass(frozen=True)
class Counts:
    """The rows and the errors at each distinct score, highest score first. `wrong` counts errors, or sums a loss.

    `rows` and `wrong` may have a leading axis of resamples, and a statistic then gives one value for each.
    The counts of several groups are `stacked` in the same way, and then `score` has that axis too.
    """

    score: Array
    rows: Array
    wrong: Array

    @classmethod
    def of(cls, score: Any, rows: Any, wrong: Any) -> Self:
        """Add up cells by score. They may come in any order."""
        score, rows, wrong = np.asarray(score, dtype=np.float64), np.asarray(rows), np.asarray(wrong)
        is_ready = wrong.dtype != bool and len(score) and (score[1:] < score[:-1]).all()
        if is_ready:
            return cls(score, rows, wrong)
        if (score[1:] <= score[:-1]).all():
            starts = find_run_starts(score)
            return cls(score[starts], _sum_runs(rows, starts), _sum_runs(wrong, starts))
        return cls.indexed(score, rows, wrong)[0]

    @classmethod
    def indexed(cls, score: Array, rows: Array, wrong: Array) -> tuple[Self, Array]:
        """Add up cells by score, and also return each cell's position among the scores."""
        if (score[1:] <= score[:-1]).all():
            starts = find_run_starts(score)
            index = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(score)))
            return cls(score[starts], _sum_runs(rows, starts), _sum_runs(wrong, starts)), index
        negated, index = np.unique(-score, return_inverse=True)
        return cls(-negated + 0.0, np.bincount(index, rows), np.bincount(index, wrong)), index

    @classmethod
    def stacked(cls, many: Sequence["Counts"]) -> Self:
        """Stack several counts as rows, padded with empty cells, so that many small groups share each numpy call."""
        columns = [[getattr(counts, name) for counts in many] for name in ("score", "rows", "wrong")]
        if len(many) == 1 and len(many[0].score):
            return cls(*(column[None] for (column,) in columns))
        lengths = np.array([len(score) for score in columns[0]], dtype=int)
        present = np.arange(lengths.max(initial=1)) < lengths[:, None]
        flat = [np.concatenate(column or [[]]) for column in columns]
        score, rows, wrong = np.full(present.shape, flat[0].min(initial=0.0)), *np.zeros((2, *present.shape))
        score[present], rows[present], wrong[present] = flat
        return cls(score, rows, wrong)

    @cached_property
    def size(self) -> int:
        return int(self.rows.sum().round())

    @cached_property
    def errors(self) -> float:
        return int_if_whole(self.wrong.sum())

    def cut(self, thresholds: Array) -> Array:
        """Count the distinct scores that are at or above each threshold."""
        return np.asarray(self.score.shape[-1] - search_sorted_rows(self.score[..., ::-1], thresholds))

    def sum_accepted(self, thresholds: Array) -> tuple[Array, Array]:
        """Sum the rows, and the errors among them, with a score at or above each threshold."""
        falling = (-thresholds).argsort()
        cuts, back = self.cut(thresholds[falling]), falling.argsort()
        rows, wrong = (cumulate(sum_segments(values, cuts))[..., back] for values in (self.rows, self.wrong))
        return rows, wrong

    def accepted(self, thresholds: Array) -> tuple[Array, Array]:
        """Count the accepted rows and errors at each threshold. The rows must not be weighted."""
        rows, wrong = self.sum_accepted(thresholds)
        return rows.astype(np.int64), wrong

    def at(self, threshold: float) -> tuple[int, float]:
        """Count the accepted rows and errors at one threshold."""
        cut = bisect_right(self.score, -threshold, key=neg)
        return int(total(self.rows[:cut])), float(total(self.wrong[:cut]))


def shorten_threshold(score: float, next_lower: float) -> float:
    """Round a score down to a few decimals, but keep it above `next_lower`, so that it accepts the same rows.

    >>> shorten_threshold(0.9998810291290283, 0.9998779296875)
    0.99988
    >>> shorten_threshold(0.95, 0.1), shorten_threshold(0.1 + 0.2, 0.2)
    (0.95, 0.3)
    """
    exact = Decimal(repr(float(score)))
    cuts = (float(exact.quantize(Decimal(1).scaleb(-places), ROUND_FLOOR)) for places in count(_SHORT_DECIMALS))
    return next(cut for cut in cuts if cut > next_lower or cut == score)
