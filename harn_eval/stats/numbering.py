"""The distinct values of an array, and each value's place among them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# An array this long stays in the processor's cache, and its memory is used again without asking the system.
_PIECE = 1 << 16


def _starts_run(ordered: Array) -> Array:
    first = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return first


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(_starts_run(ordered))


def distinct(values: Array) -> Array:
    """As `np.unique`, which hashes integers and is then many times slower."""
    ordered = np.sort(values)
    first = _starts_run(ordered)
    return ordered if first.all() else ordered[first]


def sampled(values: Array) -> tuple[Array, float]:
    """The distinct values of a sample, and the share of it that repeats them. No result may depend on these."""
    sample = values[::17]
    seen = distinct(sample)
    return seen, 1 - len(seen) / max(len(sample), 1)


def factorised(integers: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, and several times faster where the integers repeat."""
    if len(integers) < 2000:
        return (ordered := distinct(integers)), ordered.searchsorted(integers)
    seen, repeating = sampled(integers)
    if 0.03 < repeating < 0.7:  # The sample has missed too many.
        seen = distinct(integers)
    if repeating <= 0.03 or len(seen) > 2**17:
        ordered = integers.take(order := np.argsort(integers))
        places, first = np.empty(len(integers), np.intp), _starts_run(ordered)
        places[order] = np.cumsum(first) - 1
        return ordered[first], places
    places, lost = _looked_up(seen, integers)
    ordered = distinct(np.append(seen, integers[lost])) if len(lost) else seen
    if len(ordered) > len(seen):
        ordered.searchsorted(seen).take(places, out=places, mode="clip")
    places[lost] = ordered.searchsorted(integers[lost])
    return ordered, places


def _looked_up(seen: Array, integers: Array) -> tuple[Array, Array]:
    """Their places in `seen` by a hash table that may overwrite, and where that is wrong."""
    bits = min(len(seen).bit_length() + 7, 21)

    def slots(some: Array) -> Array:
        mixed = np.multiply(some, np.uint64(0x9E3779B97F4A7C15), dtype=np.uint64, casting="unsafe")
        return np.right_shift(mixed, np.uint64(64 - bits), out=mixed).view(np.int64)

    table, places, lost = np.zeros(2**bits, np.min_scalar_type(len(seen))), np.empty(len(integers), np.intp), []
    table[slots(seen)] = np.arange(len(seen))
    for start in range(0, len(integers), _PIECE):
        some, own = integers[start : start + _PIECE], places[start : start + _PIECE]
        own[:] = table.take(slots(some), mode="clip")
        lost.append(start + np.flatnonzero(seen.take(own, mode="clip") != some))
    return places, np.concatenate(lost)


def numbered(units: Array) -> tuple[Array, int]:
    """Integers renumbered from 0 in order, and how many distinct ones there are."""
    if len(units) and 0 <= units[0] < 8 * len(units) and units.max() < 8 * len(units) and units.min() >= 0:
        present = np.bincount(units) > 0
        index = units.astype(np.intp, copy=False) if present.all() else (np.cumsum(present) - 1).take(units)
        return index, int(np.count_nonzero(present))
    ordered, places = factorised(units)
    return places, len(ordered)


def examples(index: Array, count: int) -> Array:
    """For each number from 0, one place where `index` has it."""
    places = np.empty(count, np.uint32)
    places[index] = np.arange(len(index), dtype=np.uint32)
    return places
