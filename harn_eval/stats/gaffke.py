"""One bound on total loss / total accepted, for clusters and for graded outcomes.

Each independent unit has an accepted amount A and a loss E, with 0 <= E <= A <= M. At a target a its term is
c = E - a A, and one unseen worst unit adds c_0 = (1 - a) M. With independent G ~ Exp(1),

    p(a) = P(c_0 G_0 + ... + c_n G_n >= 0).

This is Gaffke's test (2005). On rows that are right or wrong it equals Clopper-Pearson.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import betainccinv, expit, logit, ndtri

from harn_eval.stats.counts import Array
from harn_eval.stats.exponentials import chance_not_negative, weighted_sum

LATTICE = 2**14  # Beyond so many entries of rows, their losses are pooled in steps of 1 / LATTICE.
_BLOCK = 2**15  # Entries that fit in the processor's cache.


@dataclass(frozen=True)
class Units:
    """Independent units. Entries may repeat, and come in any order."""

    accepted: Array
    loss: Array
    count: Array  # How many units have these two values.
    cap: float  # The most that any unit, seen or not, can accept.
    left_out: int = 0  # How many units each test leaves out: those that most favour its claim.


def p_value(units: Units, target: float, level: float = 1.0) -> float:
    """The p-value for the claim that the ratio is at most `target`. Never below the exact one.

    One that is above `level` may be given as 1.

    >>> round(p_value(Units(np.ones(1), np.zeros(1), np.array([59]), 1.0), 0.05), 6)  # 0.95 ** 59
    0.048495
    """
    return _compute_p_value(_merge_equal(units, np.maximum), target, level)


def excess_p_value(units: Units, target: float) -> float:
    """The p-value for the claim that the ratio is above `target`. On 0/1 rows, the binomial upper tail.

    >>> round(excess_p_value(Units(np.ones(1), np.ones(1), np.array([2]), 1.0), 0.5), 6)
    0.25
    """
    units = _merge_equal(units, np.minimum)
    return _test_terms(target * units.accepted - units.loss, units.count, target * units.cap, units.left_out)


def upper_bound(units: Units, level: float) -> float:
    """The least target whose p-value is at most `level`. Never below the exact one, and 1 where nothing is accepted.

    >>> round(upper_bound(Units(np.ones(3), np.array([0, 0.25, 0.5]), np.ones(3), 1.0), 0.05), 6)
    0.734335
    """
    return next(upper_bounds([units], level))


def upper_bounds(samples: Iterable[Units], level: float) -> Iterator[float]:
    """Yield the bound of each sample. Each search corrects its first guess by how far the last one's was off."""
    shift, stretch = 0.0, 1.0
    for units in (_merge_equal(units, np.maximum) for units in samples):
        if _compute_p_value(units, 1.0) > level:
            yield 1.0
            continue
        guess, slope = _guess_bound(units, level)
        tolerance = 4e-8 * min(max(-slope, 1), 100)  # On the normal score, so about as much of the bound.
        chance = partial(_compute_p_value_at_odds, units)
        odds, found_slope = _solve_for_level(chance, level, guess + shift / slope, slope * stretch, tolerance)
        shift, stretch = (odds - guess) * slope, found_slope / slope
        if not (abs(shift) < 3 and 0.2 < stretch < 5):
            shift, stretch = 0.0, 1.0
        yield min(1.0, float(expit(odds)) * (1 + 1e-15))  # Room for the rounding of the terms.


def _compute_p_value_at_odds(units: Units, odds: float) -> float:
    return _compute_p_value(units, float(expit(odds)))


def count_failing_targets(units: Units, rising: list[float], level: float) -> int:
    """Count the targets whose p-value is above `level`. They are the lowest ones, since p-values fall as targets rise.

    >>> count_failing_targets(Units(np.ones(1), np.zeros(1), np.array([59]), 1.0), [0.02, 0.04, 0.05, 0.1], 0.05)
    2
    """
    units, count = _merge_equal(units, np.maximum), len(rising)
    while count and _compute_p_value(units, rising[count - 1], level) <= level:
        count -= 1
    return count


def guess_units_needed(units: Units, target: float, level: float) -> float:
    """A rough value of `units_needed`, from two moments. It is inf unless the observed ratio is below the target."""
    terms, worst = _list_terms(units, target)
    room = -weighted_sum(terms, units.count)
    if room <= 1e-9 * target * weighted_sum(units.accepted, units.count):
        return math.inf
    return -math.log(level) * (worst / room + weighted_sum(terms**2, units.count) / room**2)


def units_needed(units: Units, target: float, level: float, most: float = math.inf) -> float:
    """About how many times as many units would certify `target` at the observed rates, or `most` if that is less.

    >>> round(10 * units_needed(Units(np.ones(1), np.zeros(1), np.array([10]), 1.0), 0.05, 0.05))
    58
    """
    units = _merge_equal(units, np.maximum)
    start = guess_units_needed(units, target, level)
    if start == math.inf:
        return most
    terms, worst = _list_terms(units, target)
    if most < math.inf and _test_terms(terms, units.count * most, worst, units.left_out, level) > level:
        return most

    def chance(log_times: float) -> float:
        return _test_terms(terms, units.count * math.exp(log_times), worst, units.left_out)

    return min(most, math.exp(_solve_for_level(chance, level, math.log(max(start, 1e-12)), -1.0, 1e-3)[0]))


def _list_terms(units: Units, target: float) -> tuple[Array, float]:
    """The term of each entry, and that of the unseen worst unit."""
    return units.loss - target * units.accepted, (1 - target) * units.cap


def _compute_p_value(units: Units, target: float, level: float = 1.0) -> float:
    terms, worst = _list_terms(units, target)
    return _test_terms(terms, units.count, worst, units.left_out, level)


def _test_terms(terms: Array, counts: Array, worst: float, left_out: int, level: float = 1.0) -> float:
    counts = np.append(counts, 1.0)
    to_remove = float(left_out)
    while to_remove > 0 and counts[:-1].any():
        least = np.where(counts[:-1] > 0, terms, np.inf).argmin()
        removed = min(to_remove, counts[least])
        counts[least] -= removed
        to_remove -= removed
    return chance_not_negative(np.append(terms, worst), counts, level)


def _merge_equal(units: Units, pick: np.ufunc) -> Units:
    """Merge equal entries, in an order that does not depend on the order given."""
    accepted, loss = np.asarray(units.accepted, dtype=float), np.asarray(units.loss, dtype=float)
    count = np.asarray(units.count, dtype=float)
    if len(loss) > LATTICE + 1 and not units.left_out and (accepted == 1).all():
        return _pool_losses(loss, count, units.cap, pick)
    order = np.argsort(accepted * math.pi + loss)  # One key sorts faster than two, and a tie only merges less.
    order = order[count[order] > 0]
    accepted, loss = accepted[order], loss[order]
    first = np.ones(len(order), dtype=bool)
    first[1:] = (accepted[1:] != accepted[:-1]) | (loss[1:] != loss[:-1])
    starts = np.flatnonzero(first)
    return Units(accepted[starts], loss[starts], np.add.reduceat(count[order], starts), units.cap, units.left_out)


def _pool_losses(loss: Array, count: Array, cap: float, pick: np.ufunc) -> Units:
    """Give all rows in one step of the lattice the loss among them that least favours the claim."""
    # One step to spare, for a loss that rounding error took just past 1.
    counts, losses = np.zeros(LATTICE + 2), np.full(LATTICE + 2, 0.0 if pick is np.maximum else 1.0)
    for start in range(0, len(loss), _BLOCK):
        block = slice(start, start + _BLOCK)
        steps = np.ceil(loss[block] * LATTICE).astype(np.intp)
        np.add.at(counts, steps, count[block])
        pick.at(losses, steps, loss[block])
    filled = np.flatnonzero(counts)
    return Units(np.ones(len(filled)), losses[filled], counts[filled], cap)


def _guess_bound(units: Units, level: float) -> tuple[float, float]:
    """Guess the bound in log odds, and its normal score's slope, from a beta law with the ratio's two moments."""
    total = weighted_sum(units.accepted, units.count) + units.cap
    mean = min((weighted_sum(units.loss, units.count) + units.cap) / total, 1 - 1e-15)
    squares = weighted_sum((units.loss - mean * units.accepted) ** 2, units.count) + ((1 - mean) * units.cap) ** 2
    size = mean * (1 - mean) * total**2 / squares
    near, far = logit(betainccinv(mean * size, (1 - mean) * size, [level, level * 0.9])).tolist()
    if not -700 < near < far < 36:
        return float(logit(mean)), -1.0
    return near, float(ndtri(level * 0.9) - ndtri(level)) / (far - near)


def _solve_for_level(
    chance: Callable[[float], float], level: float, point: float, slope: float, tolerance: float
) -> tuple[float, float]:
    """Find the least point at which a falling chance is at most `level`, by secants on its normal score.

    The answer is a point that was tried and passed, so a poor search can only make it too high. With it
    comes the last slope.
    """
    low, high, stride = -math.inf, math.inf, 1.0
    aim = float(ndtri(level)) - tolerance / 2
    last_point = last_miss = math.nan
    for attempt in range(200):
        found = chance(point)
        miss = float(ndtri(found)) - aim
        low, high = (low, point) if found <= level else (point, high)
        if (found <= level and miss > -tolerance) or high - low < 1e-12:
            break
        if attempt:
            slope = (miss - last_miss) / (point - last_point)
        last_point, last_miss = point, miss
        guess = point - miss / slope if slope < 0 and (attempt < 10 or attempt % 2) else math.nan
        if math.isfinite(high - low):
            point = guess if low < guess < high else (low + high) / 2
        elif low < guess < high and abs(guess - point) < stride:
            point = guess
        else:
            point, stride = point + math.copysign(stride, found - level), min(2 * stride, 3.0)
    return high, slope
