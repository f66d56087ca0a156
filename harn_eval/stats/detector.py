"""Watches batches for a rise above a target, with a bound on the chance of ever raising a false alarm.

The detector bets on a few higher rates, whose odds are o times those of the target a. A unit that could have M rows,
and has m rows with a loss of E, multiplies the wealth of each bet by

    1 + beta (E - a m) / (a M),   beta = min(0.8, min(M, 4) (o - 1) a / (1 + (o - 1) a)).

For a single row that is the likelihood ratio. After batch k, with v_k = 52 / ((k + 51)(k + 52)),

    S_o <- (S_o + v_k) x the product of its units' factors.

While the rate is at most a, that product has mean at most 1, and the v_k sum to 1. So the mean of the S_o ever reaches
1 / level with chance at most `level`. This is a Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harn_eval.stats.betting import compute_terms
from harn_eval.stats.counts import Array
from harn_eval.stats.gaffke import Units, upper_bound

# A value for each kind of unit, and how many units are of that kind.
Batch = tuple[Array, Array]

# The values of o.
_ERROR_ODDS = (1.5, 2.0, 3.0, 5.0)
_TRAFFIC_ODDS = (1.05, 1.1, 1.25, 1.5)
_TRAFFIC_SLACK = 0.05
# A cluster's rows seldom all fail together, so its stake grows with them, up to these limits.
_MOST_STAKED_ROWS, _MOST_STAKE = 4, 0.8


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
    """A watch on the accepted share. Its evidence is the greater of those for above `high` and for below `low`."""

    low: float
    high: float


def watch_errors(
    batches: Sequence[Batch], target: float, level: float, max_rows: Sequence[Array] | None = None
) -> Watch:
    """Watch for an error rate above the target.

    Each batch holds the `compute_terms` of its audited units, and their counts. `max_rows` holds their M, if not 1.

    >>> round(watch_errors([(compute_terms(1, [1, 0], 0.05), np.array([15, 85]))], 0.05, 0.05).evidence[0], 6)
    7.999901
    """
    return Watch(_accumulate_evidence(batches, target, _ERROR_ODDS, max_rows), 1 / level)


def watch_traffic(batches: Sequence[Batch], level: float) -> TrafficWatch:
    """Whether the accepted share has left the limits that the first batch with any units sets. It needs no labels.

    Each batch holds the accepted shares of its units, 1 or 0 for a plain row, and their counts. A quarter of the level
    goes to each limit, and a quarter to the detector on each side.
    """
    first = next((index for index, (_, counts) in enumerate(batches) if counts.any()), len(batches))
    rise, high = _watch_rise(batches[first:], level / 4)
    fall, most_withheld = _watch_rise([(1 - shares, counts) for shares, counts in batches[first:]], level / 4)
    return TrafficWatch([0.0] * first + list(map(max, rise, fall)), 4 / level, 1 - most_withheld, high)


def _watch_rise(batches: Sequence[Batch], level: float) -> tuple[list[float], float]:
    """Return the evidence that the mean share is above the limit that the first batch sets, and that limit."""
    limit = 1.0
    if batches:
        shares, counts = batches[0]
        units = Units(accepted=np.ones(len(shares)), loss=shares, count=counts, cap=1.0)
        limit = upper_bound(units, level) + _TRAFFIC_SLACK
    if limit >= 1:
        return [0.0] * len(batches), 1.0
    later = [(compute_terms(1, shares, limit), counts) for shares, counts in batches[1:]]
    return [0.0, *_accumulate_evidence(later, limit, _TRAFFIC_ODDS)], limit


def _accumulate_evidence(
    batches: Sequence[Batch], target: float, odds: tuple[float, ...], max_rows: Sequence[Array] | None = None
) -> list[float]:
    excess = (np.array(odds)[:, None] - 1) * target
    logs, evidence = np.full(len(odds), -np.inf), []
    for k, (terms, counts) in enumerate(batches, 1):
        staked_rows = 1 if max_rows is None else np.minimum(max_rows[k - 1], _MOST_STAKED_ROWS)
        stakes = np.minimum(_MOST_STAKE, staked_rows * excess / (1 + excess))
        growth = (np.log1p(stakes * terms * (1 - target) / target) * counts).sum(axis=1)
        logs = np.logaddexp(logs, math.log(52 / ((k + 51) * (k + 52)))) + growth
        evidence.append(float(np.exp(np.minimum(logs, 700)).mean()))
    return evidence
