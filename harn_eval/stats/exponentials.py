"""The chance that a weighted sum of independent exponential variables is not negative.

That chance is the integral of L(z) = 1 / (z prod(1 - z c_i)) / (2 pi i), up a path that crosses the real axis between 0
and 1 / max(c). The path here is a hyperbola through the saddle point of L, on which the trapezoid rule needs a few
dozen nodes whether the terms number two or a billion (Boyarchenko and Levendorskii, 2019).
"""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from harn_eval.stats.counts import Array, dot

MARGIN = 1e-8  # Relative room for the error of the integral, always spent on the safe side.
SMALLEST = 1e-300

_STEP, _LEAN = 0.08, math.pi / 8
_NODES = _STEP * np.arange(576)
_PATH = 2 * (math.sin(_LEAN) * (np.cosh(_NODES) - 1) + 1j * math.cos(_LEAN) * np.sinh(_NODES))
_SPEED = 2 * (math.cos(_LEAN) * np.cosh(_NODES) - 1j * math.sin(_LEAN) * np.sinh(_NODES))  # The path's derivative / i.
_ORDERS = np.arange(1, 37)
# The path is walked in stretches, short where it usually ends: far nodes cost more, as no term is small beside them.
_STRETCHES = [slice(*ends) for ends in pairwise([0, 44, 54, *range(64, 577, 32)])]


def weighted_sum(values: Array, counts: Array) -> float:
    return float(dot(values, counts))


def chance_not_negative(terms: Array, counts: Array, level: float = 1.0) -> float:
    """P(sum of c G >= 0), with `counts` independent G ~ Exp(1) for each term c. Never below the exact chance.

    A chance that is plainly above `level` is given as 1, which spares the integral.

    >>> round(chance_not_negative(np.array([1.0, -1.0]), np.array([1.0, 2.0])), 6)
    0.25
    """
    present = (terms != 0) & (counts > 0)
    terms, counts = terms[present], counts[present]
    if not len(terms) or terms.min() > 0:
        return 1.0
    if terms.max() < 0:
        return 0.0
    if level < 1 and _bound_from_below(terms, counts) > level:
        return 1.0
    # The smaller tail is the one that can be found to many digits.
    if weighted_sum(terms, counts) > 0:
        return 1 - _bound_tail(-terms, counts)[0]
    return min(1.0, max(_bound_tail(terms, counts)[1], SMALLEST))


def _bound_from_below(terms: Array, counts: Array) -> float:
    """A quick lower bound on the chance, for counts of at least 1."""
    if weighted_sum(terms, counts) >= 0:
        return 1 / math.e  # The sum is log-concave, so it reaches its mean at least this often (Grünbaum, 1960).
    # The chance that the greatest term alone outweighs all of the negative ones.
    return math.exp(-weighted_sum(np.log1p(np.minimum(terms, 0) / -terms.max()), counts))


def _bound_tail(terms: Array, counts: Array) -> tuple[float, float]:
    """Bound the chance that the sum is not negative, from below and from above."""
    terms = np.maximum(terms, -1e100 * terms.max()) / terms.max()
    saddle = _find_saddle(terms, counts)
    chernoff = math.exp(-weighted_sum(np.log1p(-saddle * terms), counts))
    if chernoff < SMALLEST:
        return 0.0, chernoff
    # L(saddle + w) / L(saddle) is prod(1 - w t) ** -count over these, of which the last stands for 1 / z.
    tilted, counts = np.append(terms / (1 - saddle * terms), -1 / saddle), np.append(counts, 1.0)
    spread = math.sqrt(weighted_sum(tilted**2, counts))
    tilted /= spread
    # L dies away on one side of the vertical, and the skew nearly always tells which.
    side = math.copysign(1.0, weighted_sum(tilted * tilted * tilted, counts))
    integral = _integrate(side * tilted, counts) or _integrate(-side * tilted, counts)
    if integral is None:
        return 0.0, chernoff
    chance = chernoff * integral / (math.pi * saddle * spread)
    return chance * (1 - MARGIN), chance * (1 + MARGIN)


def _find_saddle(terms: Array, counts: Array) -> float:
    """Find roughly where L is least on (0, 1), for terms whose greatest is 1. The integral does not depend on it."""
    mean, variance = weighted_sum(terms, counts), weighted_sum(terms**2, counts)
    low, high = 0.0, 1.0
    point = min((math.sqrt(mean * mean + 4 * variance) - mean) / (2 * variance), 0.75)
    for _ in range(400):
        tilted = terms / (1 - point * terms)
        slope, curve = weighted_sum(tilted, counts) - 1 / point, weighted_sum(tilted**2, counts) + point**-2
        if slope * slope < 0.01 * curve:
            break
        low, high = (point, high) if slope < 0 else (low, point)
        # Newton's step for s (1 - s) times the slope, which has no pole at either end.
        gain = curve + slope * (1 - 2 * point) / (point * (1 - point))
        guess = point - slope / gain if gain > 0 else low
        point = min(guess if low < guess < high else (low + high) / 2, 1 - 1e-15)
    return point


def _integrate(tilted: Array, counts: Array) -> float | None:
    """Compute half of the integral along the path that leans right. Return None if the rule does not converge there."""
    blocks = []
    for number, stretch in enumerate(_STRETCHES):
        logs, speed = _log_transform(number, tilted, counts), _SPEED[stretch]
        negligible = np.flatnonzero(logs.real + np.log(np.abs(speed)) < -28)
        # |L| falls along every vertical, so the path may end wherever it is negligible.
        end = negligible[0] if len(negligible) else len(speed)
        if logs.real[:end].max(initial=0) > 3:
            return None
        blocks.append((np.exp(logs[:end]) * speed[:end]).real)
        if len(negligible):
            values = np.concatenate(blocks)
            values[0] /= 2
            fine, coarse = _STEP * float(values.sum()), 2 * _STEP * float(values[::2].sum())
            return fine if abs(fine - coarse) < 1e-5 * fine else None  # Halving the step squares the error.
    return None


@cache
def _tabulate_series(stretch: int) -> tuple[float, Array]:
    """Twice the farthest node's distance, and the terms of the series of -log(1 - w / that) at each node w."""
    path = _PATH[_STRETCHES[stretch]]
    reach = 2 * abs(path[-1])
    return reach, np.vander(path / reach, len(_ORDERS) + 1, increasing=True)[:, 1:] / _ORDERS


def _log_transform(stretch: int, tilted: Array, counts: Array) -> Array:
    """The sum of -count log(1 - w t) at each w of a stretch of the path."""
    path = _PATH[_STRETCHES[stretch]]
    series: Array | float = 0.0
    if len(tilted) > 150:  # Among many terms most are small, and their power sums serve every node.
        reach, terms = _tabulate_series(stretch)
        small = np.abs(tilted) < 1 / reach
        series = (terms * _sum_powers(tilted[small] * reach, counts[small])).sum(axis=1)
        tilted, counts = tilted[~small], counts[~small]
    real, imaginary = path.real[:, None] * tilted, path.imag[:, None] * tilted
    size = dot(np.log1p(real * (real - 2) + imaginary * imaginary), counts)
    return np.asarray(series - size / 2 + 1j * dot(np.arctan2(imaginary, 1 - real), counts))


def _sum_powers(values: Array, counts: Array) -> Array:
    """The sums of count x value ** k for k from 1 to 36, from 12 products."""
    low, high = np.empty((2, 6, len(values)))
    low[0], high[0] = values, counts
    for k in range(5):
        np.multiply(low[k], values, out=low[k + 1])
    for k in range(5):
        np.multiply(high[k], low[5], out=high[k + 1])
    return dot(high[:, None], low).ravel()
