"""A statistic without each block in turn, found from what the block takes away.

`resample.leave_one_out` gives the same values from a table of blocks by scores, most of which a block leaves as it
was. Here the work follows the cells, which matters when a group is measured anew for each of many pairs.
"""

import numpy as np
from scipy.special import digamma

from harn_eval.rules import BINS
from harn_eval.stats import curve
from harn_eval.stats.calibration import EDGES, Bins, brier_loss
from harn_eval.stats.counts import Array, Counts, cumulate, ratio
from harn_eval.stats.ranking import count_above
from harn_eval.stats.resample import Blocks, count_by_block, map_resamples, subtract_each_block


def _sum_before(values: Array) -> Array:
    """Return the sum before each position, and lastly the sum of all."""
    sums = np.zeros(len(values) + 1, values.dtype)
    values.cumsum(out=sums[1:])
    return sums


def _tie_area(rows_before: Array, loss_before: Array, rows: Array, loss: Array, weight: Array) -> Array:
    """A tie's term in `curve.aurc`. `weight` is how much the harmonic number grows over it."""
    return np.asarray(loss + (loss_before - rows_before * (loss / np.maximum(rows, 1))) * weight)


class WithoutBlocks:
    """Leave-one-block-out statistics: each method gives a value for each block. `exact` counts all the cells."""

    def __init__(self, score: Array, rows: Array, wrong: Array, blocks: Blocks) -> None:
        self.exact, self._table = count_by_block(score, rows, wrong, blocks)
        scores, rows, wrong = self._table.score, self._table.rows, self._table.wrong
        self._count = blocks.count
        self._merged = Counts(scores, rows.sum(axis=0), wrong.sum(axis=0))

        # An entry for each block and each place among the merged scores that holds rows, in that order.
        key = np.flatnonzero(rows > 0)
        rows, self._wrong = rows.take(key), wrong.take(key)
        self._is_whole = np.array_equal(whole := rows.astype(np.intp), rows)  # Weighted rows are not.
        self._block, self._rows = key // len(scores), whole if self._is_whole else rows
        self._place = key - self._block * len(scores)

        self._block_rows, self._block_wrong = (
            self._per_block(rows).astype(self._rows.dtype),
            self._per_block(self._wrong),
        )
        self._other_rows, self._other_wrong = (sums.sum() - sums for sums in (self._block_rows, self._block_wrong))
        # What lies at the higher scores of an entry's block.
        self._rows_above = _sum_before(self._rows)[:-1] - _sum_before(self._block_rows).take(self._block)
        self._wrong_above = _sum_before(self._wrong)[:-1] - _sum_before(self._block_wrong).take(self._block)

    def _per_block(self, values: Array) -> Array:
        return np.bincount(self._block, values, self._count)

    def count_blocks_of_rarer_class(self) -> int:
        """Count the blocks that hold a wrong row, or those that hold a right one if they are fewer."""
        has_wrong, has_right = self._table.wrong > 0, self._table.wrong < self._table.rows
        return int(min(has_wrong.any(axis=1).sum(), has_right.any(axis=1).sum()))

    def mean_loss(self) -> Array:
        return ratio(self._other_wrong, self._other_rows)

    def brier(self) -> Array:
        losses = self._per_block(brier_loss(self._merged.score.take(self._place), self._rows, self._wrong))
        return ratio(losses.sum() - losses, self._other_rows)

    def ece(self) -> Array:
        return self.bins().ece()

    def bins(self) -> Bins:
        score = self._merged.score
        spot = EDGES[1:-1].searchsorted(score, "right").take(self._place) * self._count + self._block
        columns = (self._rows, self._rows - self._wrong, self._rows * score.take(self._place))
        tables = (np.bincount(spot, values, BINS * self._count).reshape(BINS, -1).T for values in columns)
        return Bins(*(table.sum(axis=0) - table for table in tables))

    def auroc(self) -> Array:
        """Subtract a block's pairs: those of its right rows, and those of its errors with the right rows of others."""
        wrong, right, entry_right = self._merged.wrong, self._merged.rows - self._merged.wrong, self._rows - self._wrong
        right_above, wrong_below = count_above(right), wrong.sum() - cumulate(wrong) + wrong / 2
        others_above = right_above.take(self._place) - (self._rows_above - self._wrong_above + entry_right / 2)
        lost = self._per_block(entry_right * wrong_below.take(self._place) + self._wrong * others_above)
        return ratio((wrong * right_above).sum() - lost, (self._other_rows - self._other_wrong) * self._other_wrong)

    def aurc(self) -> Array:
        """Compute the AURC without each block, from what it takes out of the prefixes.

        Below each of its entries, a block has taken so many rows and so much loss from every prefix.
        The area is linear in that loss, so it needs a table only by the number of rows, which is small if blocks are.
        """
        merged, place, most = self._merged, self._place, int(self._block_rows.max())
        if 2 * most > self._count or not self._is_whole:
            return map_resamples(curve.aurc, subtract_each_block(self._table))
        retained, loss = _sum_before(merged.rows.astype(np.intp)), _sum_before(merged.wrong)
        harmonic = digamma(np.arange(1.0, merged.size + 2))

        # By the rows taken and the place. Where more are taken than lie above, the value is never used.
        starts = np.maximum(retained - np.arange(most + 1)[:, None], 0)
        at_start, area_from = harmonic.take(starts), np.zeros(starts.shape)
        areas = _tie_area(starts[:, :-1], loss[:-1], merged.rows, merged.wrong, np.diff(at_start))
        areas[:, ::-1].cumsum(axis=1, out=area_from[:, -2::-1])
        weight_from = at_start[:, -1:] - at_start

        def area_below(first: Array, rows_taken: Array, loss_taken: Array) -> Array:
            spot = rows_taken * len(retained) + first
            return np.asarray(area_from.take(spot) - loss_taken * weight_from.take(spot))

        # Each entry changes its tie, and what is taken from all the scores below.
        rows_taken, loss_taken = self._rows_above + self._rows, self._wrong_above + self._wrong
        start, end = retained.take(place) - self._rows_above, retained.take(place + 1) - rows_taken
        left, weight = merged.wrong.take(place) - self._wrong, harmonic.take(end) - harmonic.take(start)
        change = _tie_area(start, loss.take(place) - self._wrong_above, end - start, left, weight)
        change += area_below(place + 1, rows_taken, loss_taken) - area_below(place, self._rows_above, self._wrong_above)
        return ratio(area_from[0, 0] + self._per_block(change), self._other_rows)
