"""The fixed set of rows that a study labels in turn: a check that they are still the same."""

import numpy as np

from harn_eval.stats.lots import scrambled
from harn_eval.tally.cells import POSITION, UNITS, Status
from harn_eval.tally.model import Tally


def pool_sum(tally: Tally) -> int:
    """A number that changes when rows are added or dropped, but not with their labels, scores, groups or order."""
    role, total = next((role for role in (*reversed(UNITS), POSITION) if role in tally.columns), None), 0
    for cells in (group.cells for group in tally.groups):
        rows = (cells.rows * (cells.status <= Status.ABSTAINED)).astype(np.uint64)
        total += int((rows * scrambled(cells.columns[role], 0) if role else rows).sum())
    return total % 2**64
