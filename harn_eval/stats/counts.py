"""Rows and errors per distinct score: what every statistic takes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from operator import neg
from typing import Any, Literal, Self

import numpy as np

from harn_eval.stats.numbering import Array as Array
from harn_eval.stats.numbering import run_starts


@lru_cache
def decimal(value: float) -> Fraction:
    """The number as it was typed, so that 0.29 x 100 is 29."""
    return Fraction(repr(float(value)))


def tidy(loss: Any) -> float:
    """A summed loss, as an integer where it is whole.

    >>> tidy(np.float64(3)), tidy(0.9)
    (3, 0.9)
    """
    return int(loss) if loss == int(loss) else float(loss)


def _summed_as(values: Array) -> type[np.number]:
    """Several times faster in the same type. A tally has such counts only if their total fits."""
    return np.int32 if values.dtype == np.int32 else np.float64


def running(values: Array) -> Array:
    """Cumulative sums along the last axis, in floats: exact for counts, and safe to multiply."""
    if values.dtype == np.int32:
        return values.cumsum(axis=-1, dtype=np.int32).astype(np.float64)
    sums = values.astype(np.float64)
    return sums.cumsum(axis=-1, out=sums)


def total(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, dtype=_summed_as(values)), np.float64)


def dot(left: Array, right: Array) -> Array:
    # Not BLAS: its sums depend on the number of threads, and so would the report's digest.
    return np.asarray(np.einsum("...i,...i->...", left, right, dtype=np.float64))


def ratio(top: Array, bottom: Array) -> Array:
    """NaN where the denominator is zero. Analyses turn that into null."""
    return np.asarray(top / np.where(bottom == 0, np.nan, bottom))


def scale_to_mean_of_one(weights: Array, rows: Array) -> Array:
    """They are first rounded to twelve digits, so that their scale cannot tip a figure that lies on a boundary.

    >>> scale_to_mean_of_one(np.array([40.0, 10.0]), np.array([1, 2])).tolist()
    [2.0, 0.5]
    """
    fraction, exponent = np.frexp(weights / weights.max())
    weights = np.ldexp(np.round(fraction * 2**40), exponent - 40)
    return np.asarray(weights / np.average(weights, weights=rows))


def positions(rising: Array, wanted: Array, side: Literal["left", "right"] = "left") -> Array:
    """`searchsorted` along the last axis. `wanted` is the same for each row of `rising`, or has a row for each."""
    if rising.ndim == 1:
        return rising.searchsorted(wanted, side)
    each = wanted if wanted.ndim > 1 else [wanted] * len(rising)
    return np.array([row.searchsorted(values, side) for row, values in zip(rising, each, strict=True)])


def segment_sums(values: Array, cuts: Array) -> Array:
    """Sums along the last axis before, between and after the rising `cuts`, which are shared or given for each row."""
    shape, width = (*values.shape[:-1], cuts.shape[-1] + 1), values.shape[-1]
    starts = np.zeros(shape, np.intp)
    starts[..., 1:] = cuts
    starts = (starts.reshape(-1, shape[-1]) + width * np.arange(starts.size // shape[-1])[:, None]).ravel()
    sums, filled = np.zeros(len(starts)), starts < np.append(starts[1:], values.size)
    if values.size:
        sums[filled] = np.add.reduceat(values.ravel(), starts[filled], dtype=_summed_as(values))
    return sums.reshape(shape)


@dataclass(frozen=True)
class Counts:
    """`score` is distinct and descending. `wrong` counts errors, or sums a loss.

    `rows` and `wrong` may have a leading axis of resamples, and a statistic then gives one value for each.
    The counts of several groups are `stacked` in the same way, and then `score` has that axis too.
    """

    score: Array
    rows: Array
    wrong: Array

    @classmethod
    def of(cls, score: Any, rows: Any, wrong: Any) -> Self:
        """From cells in any order, with repeated scores."""
        score, rows, wrong = np.asarray(score, dtype=np.float64), np.asarray(rows), np.asarray(wrong)
        is_ready = wrong.dtype != bool and len(score) and (score[1:] < score[:-1]).all()
        if is_ready:
            return cls(score, rows, wrong)
        if rows.dtype.kind == wrong.dtype.kind == "i" and len(score) > 1000 and (score[1:] <= score[:-1]).all():
            starts = run_starts(score)
            return cls(
                score[starts],
                *(
                    np.add.reduceat(column, starts, dtype=_summed_as(column)).astype(np.float64)
                    for column in (rows, wrong)
                ),
            )
        return cls.indexed(score, rows, wrong)[0]

    @classmethod
    def indexed(cls, score: Array, rows: Array, wrong: Array) -> tuple[Self, Array]:
        """The counts, and for each cell the position of its score."""
        if (score[1:] <= score[:-1]).all():
            starts = run_starts(score)
            scores = score[starts]
            index = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(score)))
        else:
            negated, index = np.unique(-score, return_inverse=True)
            scores = -negated + 0.0
        size = len(scores)
        return cls(scores, np.bincount(index, rows, size), np.bincount(index, wrong, size)), index

    @classmethod
    def stacked(cls, many: Sequence["Counts"]) -> Self:
        """A row for each, filled up with empty cells. Arithmetic on a small array costs far less than the call."""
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
        return tidy(self.wrong.sum())

    def cut(self, thresholds: Array) -> Array:
        """How many distinct scores are at or above each threshold."""
        if self.score.shape[-1] < 1000 * len(thresholds):
            return positions(-self.score, -thresholds, "right")
        # Negating millions of scores would cost far more than a few bisections.
        cuts = [[_cut(score, threshold) for threshold in thresholds] for score in np.atleast_2d(self.score)]
        return np.array(cuts, dtype=int).reshape(*self.score.shape[:-1], len(thresholds))

    def sum_accepted(self, thresholds: Array) -> tuple[Array, Array]:
        """The rows, and the errors among them, with a score at or above each threshold."""
        falling = (-thresholds).argsort()
        cuts, back = self.cut(thresholds[falling]), falling.argsort()
        rows, wrong = (running(segment_sums(values, cuts))[..., back] for values in (self.rows, self.wrong))
        return rows, wrong

    def accepted(self, thresholds: Array) -> tuple[Array, Array]:
        """The same for rows that are not weighted, and so are whole numbers."""
        rows, wrong = self.sum_accepted(thresholds)
        return rows.astype(np.int64), wrong

    def at(self, threshold: float) -> tuple[int, float]:
        """As `accepted`, for one threshold."""
        cut = _cut(self.score, threshold)
        return int(self.rows[:cut].sum()), float(self.wrong[:cut].sum())


def _cut(score: Array, threshold: float) -> int:
    return bisect_right(score, -threshold, key=neg)
