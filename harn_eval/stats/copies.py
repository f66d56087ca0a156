"""Tests whether rows are equal more often than independent draws would be."""

import numpy as np

from harn_eval.stats.counts import Array

_BY_CHANCE = 1e-6
_MOST_COPIES = 100
_NOISE = 2  # Four standard deviations of the square root of a count.


def count_copies(cell_sizes: Array) -> int | None:
    """Find how many times the rows seem to have been copied, from the size of each (score, outcome) cell of a group.

    Let N_k cells hold exactly k rows. In independent draws, N_k^2 is at most about (k + 1) / k x N_(k-1) N_(k+1), as
    for any mixture of Poisson laws. Giving every row k times empties the sizes beside k, so N_k spikes.
    Copies of coarse scores go unseen, since they make few cells.

    >>> count_copies(np.full(40, 2)), count_copies(np.full(40, 1))
    (2, None)
    """
    shared = cell_sizes.compress(cell_sizes > 1)
    cells = np.bincount(np.minimum(shared, _MOST_COPIES + 2).astype(np.intp), minlength=_MOST_COPIES + 2)
    if cells.max() <= (2 * _NOISE) ** 2:  # Too few to spike even beside empty sizes, as in most small groups.
        return None
    cells[1] = np.count_nonzero(cell_sizes == 1)
    roots, k = np.sqrt(cells), np.arange(2, _MOST_COPIES + 1)
    smooth = np.sqrt((k + 1) / k) * (roots[k - 1] + _NOISE) * (roots[k + 1] + _NOISE)
    spikes = k[np.maximum(roots[k] - _NOISE, 0) ** 2 > smooth]
    return int(spikes[0]) if len(spikes) else None


def count_shared_copies(sizes: Array) -> int | None:
    """Like `count_copies`, from how many rows each of two inputs has in each cell."""
    from harn_eval.stats.bounds import upper_tail  # SciPy must not load before the reading starts.

    together, share = sizes.sum(axis=0), sizes[1].sum() / max(sizes.sum(), 1)
    # Two equal rows that are no copies fall on either side as a coin would have it.
    pairs, split = together == 2, (together == 2) & (sizes[0] == 1)
    return 2 if upper_tail(split.sum(), pairs.sum(), 2 * share * (1 - share)) < _BY_CHANCE else count_copies(together)
