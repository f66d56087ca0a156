"""Seeded lots, which decide every draw that must not depend on the order of the rows."""

import hashlib
from collections.abc import Sequence

import numpy as np

from harn_eval.stats.counts import Array


def scrambled(identities: Array, seed: int | Sequence[int | str]) -> Array:
    """A different random-looking number for each identity, on every machine: SplitMix64, from a hash of the seed."""
    start = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8])
    bits = identities.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits
