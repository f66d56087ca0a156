"""The staircase's steps, which depend on the sample size, the target and the level, and on no data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from harn_eval.limits import STAIRCASE_ROWS
from harn_eval.stats.bounds import GUARD, lower_tail
from harn_eval.stats.counts import Array, dot

# The share of the level that may be cut from one end of a distribution, to keep it short.
NEGLIGIBLE = 1e-13
# Far enough below this, floats lose the digits that the masses need. Such a level gets no steps.
LEAST_LEVEL = 1e-200


@dataclass(frozen=True, eq=False)
class StaircaseDesign:
    """Step l is met when the first `rows[l]` rows hold at most `errors[l]` errors.

    `mass[l]` is the chance that it is the first step met, if rows err independently at the target rate.
    """

    errors: Array
    rows: Array
    mass: Array

    def __post_init__(self) -> None:
        for column in (self.errors, self.rows, self.mass):
            column.setflags(write=False)  # the cache hands the same arrays to every caller

    @property
    def right(self) -> Array:
        """The right answers that meet each step: c_l = m_l - k_l."""
        return self.rows - self.errors

    @property
    def earliest(self) -> Array:
        """The earliest row at which each step can be the first one met: r_l = c_l + k_(l-1) + 1."""
        return np.asarray(self.right + np.append(-1, self.errors)[:-1] + 1)


@dataclass(frozen=True)
class _Walk:
    """The error count after `rows` rows, on the paths that have met no step: P(fewest + i) = chance[i]."""

    rate: float
    negligible: float
    rows: int
    fewest: int
    chance: Array

    def compute_mass(self, errors: int, rows: int) -> float:
        """Return the chance that (errors, rows) is the first step met."""
        fewest_added, added = _tabulate_binomial(rows - self.rows, self.rate, self.negligible)
        room = errors - self.fewest - fewest_added
        if room < 0:
            return 0.0
        chance = self.chance[: room + 1]
        at_most = added.cumsum().take(np.arange(room, room - len(chance), -1), mode="clip")
        return float(dot(chance, at_most))

    def advance(self, errors: int, rows: int) -> "_Walk":
        """Return the walk on the paths that also miss the step (errors, rows)."""
        fewest_added, added = _tabulate_binomial(rows - self.rows, self.rate, self.negligible)
        chance, fewest = np.convolve(self.chance, added), self.fewest + fewest_added
        start = max(0, errors + 1 - fewest)
        stop = len(chance) - int(chance[::-1].cumsum().searchsorted(self.negligible))
        return _Walk(self.rate, self.negligible, rows, fewest + start, chance[start:stop])


@lru_cache(maxsize=1024)
def make_design(rows: int, target: float, level: float) -> StaircaseDesign:
    """Choose steps (k, m) whose masses add up to at most level x sqrt(m / rows), each with the least such m.

    k counts up from 0, by 1 + floor(k / 50). When the next k fits nowhere, the last step takes the largest
    k that does. The method comes from this project: see docs/proofs.md.

    >>> steps = make_design(200, 0.1, 0.05)
    >>> steps.rows.tolist(), round(float(steps.mass.sum()), 10)
    ([37, 61, 80, 97, 112, 127, 141, 155, 169, 182, 195], 0.0492183275)
    """
    if not (0 <= rows <= STAIRCASE_ROWS and 0 < target < 1 and 0 < level < 1):
        raise ValueError(f"no staircase for {rows} rows, target {target} and level {level}")
    walk = _Walk(target, level * NEGLIGIBLE, rows=0, fewest=0, chance=np.ones(1))
    ks, ms, masses = [-1], [0], []
    spent = 0.0

    def fits(k: int, m: int) -> bool:
        more_right = m - k > ms[-1] - ks[-1]
        return more_right and spent + walk.compute_mass(k, m) <= level * GUARD * math.sqrt(m / rows)

    def find_least_rows(k: int) -> int:
        return _find_least(lambda m: fits(k, m), ms[-1] + 1, rows, _guess_rows(k, ks, ms, target))

    can_certify = level >= LEAST_LEVEL and find_most_errors(rows, target, level) >= 0
    while can_certify and ms[-1] < rows:
        k = ks[-1] + 1 + max(ks[-1], 0) // 50
        m = find_least_rows(k)
        is_last = m > rows
        if is_last:
            k = _find_least(lambda fewer: not fits(fewer, rows), ks[-1] + 1, k, k) - 1
            if k == ks[-1]:
                break
            m = find_least_rows(k)
        masses.append(walk.compute_mass(k, m))
        # A step cuts three ends. The masses leave those paths out, and the budget pays as if all were met.
        spent += masses[-1] + 3 * walk.negligible
        ks.append(k)
        ms.append(m)
        if is_last:
            break
        walk = walk.advance(k, m)
    return StaircaseDesign(np.array(ks[1:], dtype=np.int64), np.array(ms[1:], dtype=np.int64), np.array(masses))


@lru_cache(maxsize=1024)
def find_most_errors(rows: int, target: float, level: float) -> int:
    """Find the largest e with P(Binomial(rows, target) <= e) <= level, or -1 if there is none.

    No threshold with more errors can be certified: see docs/proofs.md.

    >>> find_most_errors(200, 0.1, 0.05), find_most_errors(58, 0.05, 0.05)
    (12, -1)
    """
    return _find_least(lambda e: lower_tail(e, rows, target) > level * GUARD, 0, rows - 1, int(rows * target)) - 1


@lru_cache(maxsize=2048)  # Groups of about the same size have steps of the same lengths.
def _tabulate_binomial(rows: int, rate: float, negligible: float) -> tuple[int, Array]:
    """Return the lowest count kept, and the Binomial(rows, rate) probabilities from there on."""
    # By Bernstein's inequality, each tail beyond `reach` holds less than `negligible`.
    depth, mean = -math.log(negligible), rows * rate
    reach = depth / 3 + math.sqrt(depth**2 / 9 + 2 * depth * mean * (1 - rate))
    low, high = max(0, math.floor(mean - reach)), min(rows, math.ceil(mean + reach))
    # Ratios of neighbours keep the digits that differences of large log-factorials lose.
    counts = np.arange(low + 1.0, high + 1)
    logs = np.zeros(high - low + 1)
    np.log((rows + 1 - counts) / counts * (rate / (1 - rate))).cumsum(out=logs[1:])
    chance = np.exp(logs - logs[int(mean) - low])
    return low, chance / chance.sum()


def _guess_rows(k: int, ks: list[int], ms: list[int], rate: float) -> int:
    """Guess the m of step k, to start the search there. Its distance from the mean, in deviations, changes slowly."""
    if len(ks) < 3:
        return ms[-1] + round(2 / rate)
    before, last = ((ms[i] * rate - ks[i]) / math.sqrt(ks[i] + 1) for i in (-2, -1))
    return round((k + (2 * last - before) * math.sqrt(k + 1)) / rate)


def _find_least(holds: Callable[[int], object], low: int, high: int, guess: int) -> int:
    """Find the least of low..high from which `holds` is true, or else high + 1, by exponential search from a guess."""
    false_at, true_at, stride = low - 1, high + 1, 1
    probe = min(max(guess, low), high)
    while true_at - false_at > 1:
        if holds(probe):
            true_at, probe = probe, probe - stride
        else:
            false_at, probe = probe, probe + stride
        stride *= 2
        if not false_at < probe < true_at:
            probe = (false_at + true_at) // 2
    return true_at
