"""A test that may be looked at after every label, and stopped or resumed at will.

A gambler stakes a share b of her wealth W, unit by unit, on the ratio being below the target. If it is not, each factor
1 - b c / c_0 has mean at most 1, so her wealth ever reaches 1 / level with chance at most `level` (Ville, 1939).
"""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from harn_eval.stats.counts import Array, dot

_STAKES = np.array([0.9, 0.6, 0.35, 0.15])
_BLOCK = 1 << 14
_MOST_UNITS = 1 << 62


def unit_terms(accepted: Any, loss: Any, target: float) -> Array:
    """Each unit's c = loss - target x accepted, over that of the worst unit, c_0 = 1 - target. No unit accepts over 1.

    >>> unit_terms(1, [1, 0], 0.2).tolist()  # A wrong row and a right one.
    [1.0, -0.25]
    """
    return np.asarray((np.asarray(loss, dtype=float) - target * np.asarray(accepted)) / (1 - target))


def first_certified(terms: Array, level: float) -> int | None:
    """The index of the first unit of the stream at which W reaches 1 / level.

    >>> first_certified(unit_terms(1, np.zeros(100), 0.05), 0.05)
    87
    """
    so_far = np.zeros((len(_STAKES), 1))
    for start in range(0, len(terms), _BLOCK):  # In blocks, since a long stream is usually settled early.
        logs = so_far + np.cumsum(_log_factors(terms[start : start + _BLOCK]), axis=1)
        if len(reached := np.flatnonzero(_is_enough(logs, level))):
            return start + int(reached[0])
        so_far = logs[:, -1:]
    return None


def units_to_go(terms: Array, level: float, expected_terms: Array, expected_shares: Array) -> float:
    """About how many more units the stream takes, if they come in these shares or counts; inf if W would not grow.

    >>> units_to_go(unit_terms(1, np.zeros(50), 0.05), 0.05, unit_terms(1, [0], 0.05), np.ones(1))
    38.0
    """
    if first_certified(terms, level) is not None:
        return 0.0
    logs, growth = _log_factors(terms).sum(axis=1), dot(_log_factors(expected_terms), expected_shares)
    if growth.max() <= 0:
        return math.inf
    growth /= expected_shares.sum()
    # W is convex in the number of units, so it crosses the bar once.
    return float(bisect_left(range(_MOST_UNITS), True, key=lambda more: bool(_is_enough(logs + more * growth, level))))


def _log_factors(terms: Array) -> Array:
    return np.asarray(np.log1p(-_STAKES[:, None] * terms))


def _is_enough(logs: Array, level: float) -> Array:
    wealth = np.exp(np.minimum(logs, 700)).mean(axis=0)
    return np.asarray(wealth * level >= 1 + 1e-9)  # Room for rounding, on the safe side.
