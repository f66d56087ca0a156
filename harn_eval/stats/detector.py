"""Watches batches for a rise above a target, with a bound on the chance of ever raising a false alarm.

For each of a few higher rates b, after batch k,

    S_b <- (S_b + v_k) x prod(1 + (b - a) c / (a c_0)),   v_k = 52 / ((k + 51)(k + 52)).

While the rate is at most the target a, each factor has mean at most 1, and the v_k sum to 1. So the mean of the S_b
ever reaches 1 / level with chance at most `level`. This is a Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harn_eval.stats.betting import unit_terms
from harn_eval.stats.counts import Array, dot
from harn_eval.stats.gaffke import Units, upper_bound

# A value for each kind of unit, and how many units are of that kind.
Batch = tuple[Array, Array]

# The odds of each b, over those of the target.
_ERROR_ODDS = (1.5, 2.0, 3.0, 5.0)
_TRAFFIC_ODDS = (1.05, 1.1, 1.25, 1.5)
_TRAFFIC_SLACK = 0.05


@dataclass(frozen=True)
class Watch:
    evidence: list[float]  # After each batch. It is shown up to 1e304.
    bar: float

    @property
    def alarm_at(self) -> int | None:
        """The index of the first batch that reached the bar."""
        return next((index for index, value in enumerate(self.evidence) if value >= self.bar), None)


@dataclass(frozen=True)
class TrafficWatch(Watch):
    """Its evidence is the greater of that for a rise above `high` and that for a fall below `low`."""

    low: float
    high: float


def watch_errors(batches: Sequence[Batch], target: float, level: float) -> Watch:
    """Each batch holds the `unit_terms` of its audited units, and their counts.

    >>> round(watch_errors([(unit_terms(1, [1, 0], 0.05), np.array([15, 85]))], 0.05, 0.05).evidence[0], 6)
    7.999901
    """
    return Watch(_evidence(batches, target, _ERROR_ODDS), 1 / level)


def watch_traffic(batches: Sequence[Batch], level: float) -> TrafficWatch:
    """Whether the accepted share has left the limits that the first batch with any units sets. It needs no labels.

    Each batch holds the accepted shares of its units, 1 or 0 for a plain row, and their counts. A quarter of the level
    goes to each limit, and a quarter to the detector on each side.
    """
    first = next((index for index, (_, counts) in enumerate(batches) if counts.any()), len(batches))
    rise, high = _rise(batches[first:], level / 4)
    fall, most_withheld = _rise([(1 - shares, counts) for shares, counts in batches[first:]], level / 4)
    return TrafficWatch([0.0] * first + list(map(max, rise, fall)), 4 / level, 1 - most_withheld, high)


def _rise(batches: Sequence[Batch], level: float) -> tuple[list[float], float]:
    """The evidence that the mean share is above the limit that the first batch sets, and that limit."""
    limit = 1.0
    if batches:
        shares, counts = batches[0]
        limit = upper_bound(Units(np.ones(len(shares)), shares, counts, 1.0), level) + _TRAFFIC_SLACK
    if limit >= 1:
        return [0.0] * len(batches), 1.0
    later = [(unit_terms(1, shares, limit), counts) for shares, counts in batches[1:]]
    return [0.0, *_evidence(later, limit, _TRAFFIC_ODDS)], limit


def _evidence(batches: Sequence[Batch], target: float, odds: tuple[float, ...]) -> list[float]:
    times = np.array(odds)[:, None]
    stakes = times / (1 - target + times * target) - 1  # (b - a) / a
    logs, evidence = np.full(len(odds), -np.inf), []
    for k, (terms, counts) in enumerate(batches, 1):
        logs = np.logaddexp(logs, math.log(52 / ((k + 51) * (k + 52)))) + dot(np.log1p(stakes * terms), counts)
        evidence.append(float(np.exp(np.minimum(logs, 700)).mean()))
    return evidence
