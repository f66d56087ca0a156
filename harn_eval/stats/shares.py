"""Whether a share rose between two small samples."""

import math

import numpy as np
from scipy.special import betaln

from harn_eval.stats.counts import Array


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
