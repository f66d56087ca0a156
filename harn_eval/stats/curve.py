"""Risk against coverage. `Counts.wrong` is the summed loss, and no result depends on the order within a tie."""

from typing import Any

import numpy as np
from scipy.special import digamma

from harn_eval.stats.counts import Array, Counts, cumulate, decimal, dot, ratio, total


def aurc(counts: Counts) -> Array:
    """The mean risk of the n prefixes, averaged over the orders of tied rows. Geifman et al. (2019).

    A tie of m rows with mean loss u, after N rows with loss L, adds m u + (L - N u)(H(N + m) - H(N)),
    where H is the harmonic number. Weighted rows take the same formula, since the digamma function extends H.

    >>> round(float(aurc(Counts.of([5, 4, 3, 2, 1], [1] * 5, [0, 0, 1, 0, 1]))) * 300)
    59
    """
    retained, loss = cumulate(counts.rows), cumulate(counts.wrong)
    tied = np.flatnonzero((counts.rows != 1) & (counts.rows > 0))
    size, end = counts.rows.take(tied), retained.take(tied)
    mean = counts.wrong.take(tied) / size
    within_ties = size * mean + (loss.take(tied) - end * mean) * (digamma(end + 1) - digamma(end - size + 1))
    # What is left are single rows, each adding its prefix's risk, and empty cells of a resample.
    risks = np.divide(loss, retained.clip(min=1, out=retained), out=loss)
    risks *= counts.rows > 0
    risks.put(tied, within_ties)
    return ratio(total(risks), total(counts.rows))


def augrc(counts: Counts) -> Array:
    """The integral over coverage of retained loss as a share of all n rows, by trapezoids. Traub et al. (2024).

    >>> round(float(augrc(Counts.of([5, 4, 3, 2, 1], [1] * 5, [0, 0, 1, 0, 1]))), 2)
    0.12
    """
    area = dot(counts.rows, cumulate(counts.wrong)) - dot(counts.rows, counts.wrong) / 2
    return ratio(area, total(counts.rows) ** 2)


def mean_loss(counts: Counts) -> Array:
    return ratio(total(counts.wrong), total(counts.rows))


def rank_by_loss(losses: Array, rows: Array) -> Counts:
    """Rank rows as an oracle that has seen the outcomes would: least loss first."""
    return Counts.of(-losses, rows, losses * rows)


def rank_right_first(rows: Any, wrong: Any) -> Counts:
    """Rank rows that are each right or wrong as an oracle would: the right ones first."""
    rows, wrong = np.asarray(rows)[..., None], np.asarray(wrong)[..., None]
    return Counts(np.array([0.0, -1.0]), np.concatenate([rows - wrong, wrong], axis=-1), wrong * np.array([0, 1]))


def count_rows_at(level: float, eligible: float) -> int:
    """Count the rows at a level of coverage: ceil(level x eligible), in decimal arithmetic.

    >>> count_rows_at(0.29, 100), count_rows_at(0.07, 100)
    (29, 7)
    """
    return -int(-decimal(level).numerator * eligible // decimal(level).denominator)


def prefix_loss(counts: Counts, rows: Any) -> Array:
    """The expected loss of exactly the first `rows` rows.

    >>> float(prefix_loss(Counts.of([1], [4], [2]), 2))
    1.0
    """
    taken = (np.asarray(rows)[..., None] - (cumulate(counts.rows) - counts.rows)).clip(0, counts.rows)
    return dot(taken, counts.wrong / np.where(counts.rows > 0, counts.rows, 1))


def thin_curve(retained: Array, most: int) -> Array:
    """Choose the positions of at most `most` points of a curve, closer together where it starts and moves fastest."""
    if len(retained) <= most:
        return np.arange(len(retained))
    wanted = retained[-1] * np.linspace(0, 1, most) ** 1.5
    return np.unique(np.searchsorted(retained, wanted))
