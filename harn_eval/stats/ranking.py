"""Whether wrong answers score below right ones."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import expit, stdtrit

from harn_eval.rules import MISS, ROUNDING
from harn_eval.stats.counts import Array, Counts, cumulate, dot, ratio, total

# Fewer units than this say too little about their spread.
FEWEST_OF_A_CLASS = 5


def count_above(counts: Array) -> Array:
    """Count, for each score, the rows above it, with those that tie counting half."""
    return cumulate(counts) - counts / 2


def auroc(counts: Counts) -> Array:
    """P(a right answer scores above a wrong one), ties counting half. Hanley and McNeil (1982).

    NaN where a class is absent.

    >>> round(float(auroc(Counts.of([0.9, 0.5], [2, 2], [0, 1]))), 4)
    0.8333
    """
    right = counts.rows - counts.wrong
    above = count_above(right)
    area = ratio(dot(counts.wrong, above), total(right) * total(counts.wrong))
    # Sums of weights round, so a perfect ranking is told by having no pair out of order.
    below = np.subtract(above[..., -1:] + right[..., -1:] / 2, above, out=above)
    return np.where((area > 0) & (dot(counts.wrong, below) == 0), 1.0, area.clip(max=1))


def delong_variance(counts: Counts, area: Array, squares: Counts | None = None) -> Array:
    """The variance of each class's placements among the other, over its size. DeLong et al. (1988).

    For weighted counts, `squares` are the same with squared weights. NaN without two rows of each class.
    """
    variance = np.zeros(np.shape(area))
    classes = (counts.wrong, counts.rows - counts.wrong)
    squared = (squares.wrong, squares.rows - squares.wrong) if squares else classes
    for this, other, square, mean in zip(classes, classes[::-1], squared, (area, 1 - area), strict=True):
        size, other_size = total(this), total(other)
        one_row = ratio(total(square), size) if squares else 1
        gap = count_above(other)
        gap -= (mean * other_size)[..., None]
        spare = (size - one_row) * (size > one_row * (1 + ROUNDING))
        variance += ratio(dot(square, np.square(gap, out=gap)), other_size**2 * spare * size)
    return variance


def tie_share(counts: Counts) -> Array:
    """P(a right answer and a wrong one have the same score). NaN where a class is absent."""
    right = counts.rows - counts.wrong
    return ratio(dot(counts.wrong, right), total(right) * total(counts.wrong))


def least_variance(ties: float, rarer_units: int) -> float:
    """A floor for an AUROC's variance, where the share `ties` of all pairs is tied.

    If nearly all scores tie, every unit of the rarer class may tie by chance, and the estimated variance is near 0.
    A unit outside the tie would move the AUROC by about ties / 2 / rarer_units. The floor is the variance of a few.

    >>> round(least_variance(0.97, 30) ** 0.5, 3)
    0.036
    """
    return FEWEST_OF_A_CLASS * (ties / 2 / rarer_units) ** 2


@lru_cache(1024)
def t_quantile(freedom: int, miss: float = MISS) -> float:
    """The half-width, in standard errors, of a two-sided interval.

    >>> round(t_quantile(10), 3)
    2.228
    """
    return -float(stdtrit(freedom, miss / 2))


def logit_interval(area: float, variance: float, freedom: int) -> tuple[float, float]:
    """logit(area) -+ t se / (area (1 - area)), mapped back. An unknown variance gives [0, 1]."""
    if math.isnan(variance):
        return 0.0, 1.0
    centre = math.log(area / (1 - area))
    spread = t_quantile(freedom) * math.sqrt(variance) / (area * (1 - area))
    return float(expit(centre - spread)), float(expit(centre + spread))


def separated_interval(area: float, pairs: int) -> tuple[float, float]:
    """Bound an AUROC of 0 or 1, whose variance is 0: `pairs` disjoint pairs all agree with probability area^pairs.

    >>> [round(end, 3) for end in separated_interval(1.0, 60)]
    [0.94, 1.0]
    """
    least = (MISS / 2) ** (1 / pairs)
    return (least, 1.0) if area > 0.5 else (0.0, 1 - least)
