"""A test by betting, which may be looked at after every label, and stopped or resumed.

A gambler stakes a share b of her wealth W, unit by unit, on the ratio being below the target. If it is not, each factor
1 - b c / c_0 has mean at most 1, so her wealth ever reaches 1 / level with chance at most `level` (Ville, 1939).
"""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from harn_eval.stats.counts import Array, dot

# The wealth is the mean over these shares b, so that none has to be chosen.
_STAKES = np.array([0.9, 0.6, 0.35, 0.15])
_BLOCK = 1 << 14
_MOST_UNITS = 1 << 62


def compute_terms(accepted: Any, loss: Any, target: float) -> Array:
    """Return each unit's c / c_0, where c = loss - target x accepted and c_0 = 1 - target. No unit accepts over 1.

    >>> compute_terms(1, [1, 0], 0.2).tolist()  # A wrong row and a right one.
    [1.0, -0.25]
    """
    return np.asarray((np.asarray(loss, dtype=float) - target * np.asarray(accepted)) / (1 - target))


def find_first_crossing(terms: Array, level: float) -> int | None:
    """Return the index of the first unit at which the wealth reaches 1 / level, if it ever does.

    >>> find_first_crossing(compute_terms(1, np.zeros(100), 0.05), 0.05)
    87
    """
    log_wealth = np.zeros((len(_STAKES), 1))
    for start in range(0, len(terms), _BLOCK):  # In blocks, since a long stream usually crosses early.
        logs = log_wealth + np.cumsum(_compute_log_factors(terms[start : start + _BLOCK]), axis=1)
        if len(reached := np.flatnonzero(_has_crossed(logs, level))):
            return start + int(reached[0])
        log_wealth = logs[:, -1:]
    return None


def estimate_units_needed(terms: Array, level: float, expected_terms: Array, expected_shares: Array) -> float:
    """Estimate how many units after `terms` would take the wealth to 1 / level, or return inf if it would not grow.

    Further units are taken to have the `expected_terms`, in proportion to `expected_shares`.

    >>> estimate_units_needed(compute_terms(1, np.zeros(50), 0.05), 0.05, compute_terms(1, [0], 0.05), np.ones(1))
    38.0
    """
    if find_first_crossing(terms, level) is not None:
        return 0.0
    logs, growth = _compute_log_factors(terms).sum(axis=1), dot(_compute_log_factors(expected_terms), expected_shares)
    if growth.max() <= 0:
        return math.inf
    growth /= expected_shares.sum()

    def is_enough(units: int) -> bool:
        return bool(_has_crossed(logs + units * growth, level))

    # The wealth is convex in the number of units, so it crosses only once. That is at the latest when one stake's
    # part of it would be enough alone.
    at_most = ((math.log(len(_STAKES) / level) + 1e-8 - logs[growth > 0]) / growth[growth > 0]).min()
    return float(bisect_left(range(math.ceil(min(at_most, _MOST_UNITS))), True, key=is_enough))


def _compute_log_factors(terms: Array) -> Array:
    return np.asarray(np.log1p(-_STAKES[:, None] * terms))


def _has_crossed(logs: Array, level: float) -> Array:
    wealth = np.exp(np.minimum(logs, 700)).mean(axis=0)
    return np.asarray(wealth * level >= 1 + 1e-9)  # Room for rounding, on the safe side.
