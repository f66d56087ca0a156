"""How far confidence is from accuracy."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from harn_eval.rules import BINS, ROUNDING
from harn_eval.stats.bounds import Z_95, wilson
from harn_eval.stats.counts import Array, Counts, cumulate, decimal, ratio, search_sorted_rows, sum_segments, total

EDGES = np.arange(BINS + 1) / BINS
MIDPOINTS = (np.arange(BINS) + 0.5) / BINS
HIGH_BINS = EDGES[:-1] >= 0.7


@dataclass(frozen=True)
class Bins:
    """Totals per bin, lowest bin first."""

    rows: Array
    right: Array
    confidence: Array

    @classmethod
    def between(cls, counts: Counts, cuts: Array) -> Self:
        columns = (counts.rows, counts.wrong, counts.rows * counts.score)
        rows, wrong, confidence = (sum_segments(values, cuts)[..., ::-1] for values in columns)
        return cls(rows, rows - wrong, confidence)

    @classmethod
    def equal_width(cls, counts: Counts) -> Self:
        """Ten bins [i/10, (i+1)/10), the last one closed. Scores are compared with the edges, never divided."""
        return cls.between(counts, counts.cut(EDGES[-2:0:-1]))

    @classmethod
    def equal_mass(cls, counts: Counts) -> Self:
        """Ten bins of about equal size. Tied rows all go to the bin of the lowest of them."""
        shares = total(counts.rows)[..., None] * np.arange(1, BINS) / BINS
        return cls.between(counts, search_sorted_rows(cumulate(counts.rows), shares, "right"))

    def ece(self) -> Array:
        """Sum over bins of (rows / n) |accuracy - mean confidence|. Naeini, Cooper and Hauskrecht (2015).

        >>> round(float(Bins.equal_width(Counts.of([0.92, 1], [1, 1], [0, 1])).ece()), 2)
        0.46
        """
        return ratio(total(np.abs(self.right - self.confidence)), total(self.rows))

    def midpoint_ece(self) -> Array:
        """The ECE with each equal-width bin's midpoint in place of its mean confidence."""
        return ratio(total(np.abs(self.right - MIDPOINTS * self.rows)), total(self.rows))

    def overconfidence(self) -> Array:
        """How far accuracy falls short of the midpoint, per row of the high bins. Exceeding it earns nothing."""
        excess = (MIDPOINTS * self.rows - self.right).clip(min=0)
        return ratio(total(excess[..., HIGH_BINS]), total(self.rows[..., HIGH_BINS]))

    def as_scores(self) -> Counts:
        """The rows with their bin as their score."""
        return Counts(MIDPOINTS[::-1], self.rows[..., ::-1], (self.rows - self.right)[..., ::-1])


def ece(counts: Counts) -> Array:
    return Bins.equal_width(counts).ece()


def ece_bias(without_each_block: Bins) -> float:
    """About the most by which noise inflates an ECE on average, from the jackknife variance of each bin's gap.

    Noise with a standard deviation s adds at most s sqrt(2 / pi) to a mean absolute gap, and that where the gap is 0.
    """
    bins = without_each_block
    gaps = ratio(bins.right - bins.confidence, total(bins.rows)[:, None])
    return math.sqrt(2 / math.pi) * float(np.sqrt((len(gaps) - 1) * gaps.var(axis=0)).sum())


def brier(counts: Counts) -> Array:
    """The mean of (confidence - right)^2. Brier (1950).

    >>> round(float(brier(Counts.of([0.9, 0.7], [1, 1], [0, 0]))), 2)
    0.05
    """
    return ratio(total(brier_loss(counts.score, counts.rows, counts.wrong)), total(counts.rows))


def brier_loss(score: Array, rows: Array, wrong: Array) -> Array:
    """The summed squared error of each cell."""
    loss = np.square(1 - score) * (rows - wrong)
    loss += np.square(score) * wrong
    return np.asarray(loss)


@lru_cache(1024)
def _allowed_loss(target: float, rows: int, cap: int) -> float:
    return float(decimal(target) * rows - cap)


def marginal_threshold(counts: Counts, rows: float, target: float, cap: float = 1) -> float | None:
    """The least threshold at which the loss that is accepted is on average at most `target` of all future rows.

    Conformal risk control (Angelopoulos et al. 2024): the accepted loss, with that of one more unit at its worst,
    `cap`, is at most target (rows + cap). None accepts nothing.

    >>> marginal_threshold(Counts.of([0.9, 0.5], [17, 2], [0, 2]), 19, 0.05)
    0.5000000000000001
    """
    allowed = _allowed_loss(target, int(rows + cap + ROUNDING * rows), int(cap))
    if allowed < 0:
        return None
    first_too_many = cumulate(counts.wrong).searchsorted(allowed, "right")
    if first_too_many == len(counts.score):
        return 0.0
    score = float(counts.score[first_too_many])
    return math.nextafter(score, 2.0) if score < 1 else None


def quantiles(values: Array, weights: Array, shares: tuple[float, ...]) -> list[float]:
    """Nearest rank: the least value with at least that share of the rows at or below it.

    >>> quantiles(np.array([3.0, 1.0, 2.0]), np.array([1, 1, 8]), (0.5, 0.9, 1))
    [2.0, 2.0, 3.0]
    """
    order = np.argsort(values)
    seen = cumulate(weights[order])
    ranks = [-(-decimal(share) * round(seen[-1]) // 1) for share in shares]
    return [float(value) for value in values[order[np.searchsorted(seen, ranks).clip(max=len(seen) - 1)]]]


def effective_rows(rows: Array, loss: Array, square_rows: Array, square_loss: Array) -> Array:
    """How many uniform rows a weighted rate is worth, from its sums with the weights and with their squares.

    This is the smaller of Kish's (1965) size and the size that the rate's estimated variance gives. The first is too
    large where the errors are in heavy rows, and the second where heavy rows happen to show none.

    >>> float(effective_rows(*np.array([600, 16, 1800, 28])))
    200.0
    """
    rate = ratio(loss, rows)
    variance = square_loss * (1 - rate) ** 2 + (square_rows - square_loss) * rate**2
    by_variance = ratio(rate * (1 - rate) * rows**2, variance * (variance > ROUNDING * square_rows))
    return np.nan_to_num(np.fmin(ratio(rows**2, square_rows), by_variance))


def clustered_wilson(
    right: float, rows: float, variance: float, clusters: float, z: float = Z_95
) -> tuple[float, float]:
    """Wilson's interval at the effective sample size p(1 - p) / variance (Kish 1965).

    With no errors nothing shows how alike the rows of a cluster are, so each cluster counts once.
    """
    share = right / rows
    effective = min(rows, share * (1 - share) / variance) if variance > 1e-30 else clusters
    low, high = wilson(share * effective, effective, z)
    return float(low), float(high)
