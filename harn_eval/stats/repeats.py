"""Notices rows that were given more than once, with no id to tell.

Let N_k cells hold exactly k rows. In independent draws, N_k^2 is at most about (k + 1) / k x N_(k-1) N_(k+1), as for
any mixture of Poisson laws. Giving every row k times empties the sizes beside k.
"""

import numpy as np

from harn_eval.stats.counts import Array

_MOST_COPIES = 100
_NOISE = 2  # Four standard deviations of the square root of a count.


def copies(cell_sizes: Array) -> int | None:
    """The least k at which the sizes spike, from the rows in each (score, outcome) cell of one group.

    Copies of coarse scores go unseen, since they make few cells.

    >>> copies(np.full(40, 2)), copies(np.full(40, 1))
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
