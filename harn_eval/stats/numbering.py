"""Finds the distinct values of integer arrays, numbers them and hashes them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# An array this long stays in the processor's cache, and its memory is used again without asking the system.
_PIECE = 1 << 16
# Fewer integers than this are quickest to find by binary search.
_FEW = 2000


def _starts_run(ordered: Array) -> Array:
    first = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return first


def find_run_starts(ordered: Array) -> Array:
    """Find where each run of equal values begins."""
    return np.flatnonzero(_starts_run(ordered))


def count_runs(ordered: Array) -> int:
    return int(np.count_nonzero(_starts_run(ordered)))


def find_distinct(values: Array) -> Array:
    """Return the sorted distinct values. `np.unique` hashes integers, which is many times slower."""
    ordered = np.sort(values)
    first = _starts_run(ordered)
    return ordered if first.all() else ordered[first]


def sample_distinct(values: Array) -> tuple[Array, float]:
    """Return a sample's distinct values, and the share of it that repeats them. No result may depend on these."""
    sample = values[::17]
    seen = find_distinct(sample)
    return seen, 1 - len(seen) / max(len(sample), 1)


def factorise(integers: Array) -> tuple[Array, Array]:
    """Return the distinct integers and each one's position among them, several times faster than `np.unique`."""
    seen, repeating = sample_distinct(integers)
    if repeating < 0.7 or len(integers) < _FEW:  # The sample has missed too many.
        return (ordered := find_distinct(integers)), find_positions_among(ordered, integers)
    places, missed = _look_up(seen, integers)
    ordered = find_distinct(np.append(seen, integers[missed])) if len(missed) else seen
    if len(ordered) > len(seen):
        ordered.searchsorted(seen).take(places, out=places, mode="clip")
    places[missed] = _search(ordered, integers[missed])
    return ordered, places


def find_positions_among(ordered: Array, integers: Array) -> Array:
    """Find each integer's position in `ordered`, which is their sorted distinct values."""
    if len(ordered) <= 2**17:
        return _search(ordered, integers)
    places, order = np.empty(len(integers), np.intp), np.argsort(integers)
    places[order] = np.cumsum(_starts_run(integers.take(order))) - 1
    return places


def _search(ordered: Array, integers: Array) -> Array:
    """As `ordered.searchsorted(integers)`, and several times faster where there are many."""
    if len(integers) < _FEW:
        return ordered.searchsorted(integers)
    places, missed = _look_up(ordered, integers)
    places[missed] = ordered.searchsorted(integers[missed])
    return places


def _look_up(seen: Array, integers: Array) -> tuple[Array, Array]:
    """Look up positions in `seen` through a hash table that ignores collisions. Also return where that failed."""
    bits = min(len(seen).bit_length() + 7, 21)

    def find_slots(some: Array) -> Array:
        mixed = np.multiply(some, np.uint64(0x9E3779B97F4A7C15), dtype=np.uint64, casting="unsafe")
        return np.right_shift(mixed, np.uint64(64 - bits), out=mixed).view(np.int64)

    table, places, missed = np.zeros(2**bits, np.min_scalar_type(len(seen))), np.empty(len(integers), np.intp), []
    table[find_slots(seen)] = np.arange(len(seen))
    for start in range(0, len(integers), _PIECE):
        some, found = integers[start : start + _PIECE], places[start : start + _PIECE]
        found[:] = table.take(find_slots(some), mode="clip")
        missed.append(start + np.flatnonzero(seen.take(found, mode="clip") != some))
    return places, np.concatenate(missed)


def renumber(units: Array) -> tuple[Array, int]:
    """Renumber integers from 0 in order, and count the distinct ones."""
    if len(units) and 0 <= units[0] < 8 * len(units) and units.max() < 8 * len(units) and units.min() >= 0:
        present = np.bincount(units) > 0
        index = units.astype(np.intp, copy=False) if present.all() else (np.cumsum(present) - 1).take(units)
        return index, int(np.count_nonzero(present))
    ordered, places = factorise(units)
    return places, len(ordered)


def find_examples(index: Array, count: int) -> Array:
    """Find, for each number below `count`, one position at which `index` has it."""
    places = np.empty(count, np.uint32)
    places[index] = np.arange(len(index), dtype=np.uint32)
    return places


def hash_with_seed(integers: Array, seed: int | Sequence[int | str]) -> Array:
    """Hash integers with a seed, by SplitMix64. Distinct integers get distinct hashes, the same on every machine.

    Every random draw that must not depend on the order of the rows is made from these.
    """
    start = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8])
    bits = integers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits
