"""The fixed set of rows that a study labels in turn: their random order, and a check that they are still the same."""

import hashlib

import numpy as np

from harn_eval.stats.counts import Array
from harn_eval.tally.cells import POSITION, UNITS, Status
from harn_eval.tally.model import Tally

# The column of a labelling sheet that says which pool it was drawn from.
POOL_CHECK = "pool_check"


def scrambled(identities: Array, seed: int) -> Array:
    """A different random-looking number for each identity, on every machine: SplitMix64, from a hash of the seed."""
    start = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8])
    bits = identities.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def pool_check(tally: Tally) -> str:
    """A word that changes when rows are added or dropped, but not with their labels, scores, groups or order."""
    role, total = next((role for role in (*reversed(UNITS), POSITION) if role in tally.columns), None), 0
    for cells in (group.cells for group in tally.groups):
        rows = (cells.rows * (cells.status <= Status.ABSTAINED)).astype(np.uint64)
        total += int((rows * scrambled(cells.columns[role], 0) if role else rows).sum())
    return f"pool-{total % 2**32:08x}"
