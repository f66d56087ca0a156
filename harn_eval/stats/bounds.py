"""Bounds and tests for proportions, and the sample sizes that they imply."""

import math
from typing import Any

import numpy as np
from scipy.special import betainc, betaincc, betainccinv, betaln

from harn_eval.stats.counts import Array, ratio

# Room for the rounding error of the incomplete beta function, always spent on the safe side.
GUARD = 1 - 1e-6
Z_95 = 1.959963984540054


def lower_tail(errors: Any, rows: Any, rate: Any) -> Array:
    """P(Binomial(rows, rate) <= errors), for errors < rows."""
    return np.asarray(betaincc(errors + 1, rows - errors, rate))


def upper_tail(errors: int, rows: int, rate: float) -> float:
    """P(Binomial(rows, rate) >= errors).

    >>> round(upper_tail(2, 2, 0.5), 6)
    0.25
    """
    return float(betainc(errors, rows - errors + 1, rate)) if errors else 1.0


def upper_bound(errors: Any, rows: Any, level: float) -> Array:
    """One-sided Clopper-Pearson bound: the least u with P(Binomial(rows, u) <= errors) <= level.

    Clopper and Pearson (1934). Never below the exact bound, and within 1e-6 of it. SciPy's inverse is
    only a first guess, since it can be too low: the forward function checks every answer.

    >>> upper_bound([0, 0], [59, 0], 0.05).round(6).tolist()
    [0.049508, 1.0]
    """
    errors, rows = np.broadcast_arrays(np.asarray(errors, dtype=float), np.asarray(rows, dtype=float))
    bound = np.ones(rows.shape)
    informative = errors < rows
    wrong, size = errors[informative], rows[informative]
    # The guard shrinks with 1 - level, or a level near 1 would move the bound by more than 1e-6.
    allowed = level * (1 - (1 - GUARD) * min(1.0, 2 * (1 - level)))
    guess = np.nan_to_num(betainccinv(wrong + 1, size - wrong, allowed * (1 - 1e-9)), nan=1.0)
    safe = lower_tail(wrong, size, guess) <= allowed
    tight = lower_tail(wrong, size, guess * (1 - 1e-7)) > allowed
    is_off = ~(safe & tight)
    if is_off.any():
        guess[is_off] = _bisect(wrong[is_off], size[is_off], allowed)
    bound[informative] = guess
    return bound


def _bisect(errors: Array, rows: Array, allowed: float) -> Array:
    low, high = np.zeros(len(rows)), np.ones(len(rows))
    for _ in range(70):
        middle = (low + high) / 2
        safe = lower_tail(errors, rows, middle) <= allowed
        low, high = np.where(safe, low, middle), np.where(safe, middle, high)
    return high


def rows_to_certify(rate: Array, target: float, level: float) -> Array:
    """The fewest accepted rows whose bound meets `target` if they err at `rate`, or inf if none would.

    >>> rows_to_certify(np.array([0.0, 0.05]), 0.05, 0.005).tolist()
    [104.0, inf]
    """
    # Hoeffding's inequality gives a size that is surely enough.
    reachable = rate < target * (1 - 1e-4)
    share = rate[reachable]
    high = np.ceil(-math.log(level * GUARD) / (2 * (target - share) ** 2)).clip(max=2.0**52)
    low = np.zeros(len(share))
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        enough = lower_tail(share * middle, middle, target) <= level * GUARD
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    needed = np.full(len(rate), np.inf)
    needed[reachable] = high
    return needed


def clean_rows_needed(target: float, level: float) -> int:
    """The fewest rows that certify `target` when none is wrong: (1 - target)^n <= level.

    >>> clean_rows_needed(0.05, 0.05)
    59
    """
    return math.ceil(math.log(level * GUARD) / math.log1p(-target))


def wilson(successes: Any, rows: Any, z: float = Z_95) -> tuple[Array, Array]:
    """Score interval for a proportion: (k + z^2/2 -+ z sqrt(k(n - k)/n + z^2/4)) / (n + z^2).

    Wilson (1927). NaN where there are no rows.

    >>> [round(float(end), 6) for end in wilson(8820, 8820)]
    [0.999565, 1.0]
    """
    hits, size = np.asarray(successes, dtype=float), np.asarray(rows, dtype=float)
    centre = hits + z * z / 2
    spread = z * np.sqrt(ratio(hits * (size - hits), size) + z * z / 4)
    low, high = (centre - spread) / (size + z * z), (centre + spread) / (size + z * z)
    return np.where((hits == 0) & (size > 0), 0.0, low), np.where((hits == size) & (size > 0), 1.0, high)


def fisher_mid_p(lost_before: int, lost_after: int, before: int, after: int) -> float:
    """The mid-p value of Fisher's test that the later sample loses a greater share. Lancaster (1961).

    >>> round(fisher_mid_p(0, 4, 14, 14), 4)
    0.0244
    """

    def log_ways(size: int, taken: Array | int) -> Array:
        return np.asarray(-math.log(size + 1) - betaln(size - taken + 1, taken + 1))

    lost = lost_before + lost_after
    tail = np.arange(lost_after, min(lost, after) + 1)
    chances = np.exp(log_ways(after, tail) + log_ways(before, lost - tail) - log_ways(before + after, lost))
    return float(chances.sum() - chances[0] / 2)


def design_effect(lost: Array, tried: Array) -> float:
    """How many tries are worth one independent try, given each cluster's counts. Rao and Scott (1992).

    >>> design_effect(np.array([3, 0]), np.array([3, 3]))
    3.0
    """
    share = lost.sum() / tried.sum()
    return max(1.0, float(np.square(lost - share * tried).sum() / (share * (1 - share) * tried.sum())))
