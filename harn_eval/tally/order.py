"""The order of a tally's cells."""

from collections.abc import Mapping

import numpy as np

from harn_eval.stats.counts import Array, distinct, places_in, run_starts


def _bits(values: Array) -> Array:
    """Under which NaN equals itself."""
    return values.view(np.int64) if values.dtype.kind == "f" else values


def varies(values: Array) -> bool:
    return bool((_bits(values) != _bits(values)[0]).any())


def _rising(name: str, values: Array) -> Array:
    """Integers from 0 in the order of the key: confidence falls, all others rise, and NaN is last."""
    codes = _bits(values).astype(np.int64)
    if values.dtype.kind == "f":
        if codes.min() < 0:
            codes ^= (codes >> 63) & (2**63 - 1)
        codes = np.invert(codes, out=codes) if name == "confidence" else codes
        if (blank := np.isnan(values)).any():
            codes[blank] = codes.max() + 1
    codes -= codes.min()
    return codes.view(np.uint64)


def canonical_order(keys: Mapping[str, Array], size: int) -> tuple[Array, Array]:
    """The order that sorts cells by all the keys, and where in it each run of equal cells starts.

    Sorting one integer a cell is ten times faster than comparing key by key. It holds as many leading bits of the keys
    as fit, then the cell's position. The few cells that it cannot tell apart are sorted again.
    """
    position_bits = size.bit_length()
    words, room, unsettled = np.zeros(size, np.uint64), 64 - position_bits, list(keys)
    while unsettled:
        codes = _rising(unsettled[0], keys[unsettled[0]])
        if len(unsettled) > 1 and codes.max() >= size and len(values := distinct(codes)) < 0.9 * size:
            codes = places_in(values, codes).view(np.uint64)
        bits = int(codes.max()).bit_length()
        kept = min(bits, room)
        codes >>= np.uint64(bits - kept)
        words <<= np.uint64(kept)
        words |= codes
        room -= kept
        if kept < bits:
            break
        unsettled.pop(0)
    words <<= np.uint64(position_bits)
    words |= np.arange(size, dtype=np.uint64)
    words.sort()
    order = (words & np.uint64(2**position_bits - 1)).view(np.int64)
    words >>= np.uint64(position_bits)
    is_first = np.append(True, words[1:] != words[:-1])
    later = np.flatnonzero(~is_first)

    def unlike(places: Array) -> Array:
        """Whether the cell at each place differs from the one before it."""
        own, before = order.take(places), order.take(places - 1)
        differs = [_bits(keys[name]).take(own) != _bits(keys[name]).take(before) for name in unsettled]
        return np.asarray(np.any(differs, axis=0))

    if unsettled and len(mixed := later[unlike(later)]):
        tied = words.take(mixed)
        tied = tied[run_starts(tied)]
        starts, ends = words.searchsorted(tied), words.searchsorted(tied, "right")
        places = np.repeat(ends - np.cumsum(ends - starts), ends - starts) + np.arange((ends - starts).sum())
        cells = order[places]
        order[places] = cells[
            np.lexsort([*(_rising(name, keys[name][cells]) for name in unsettled[::-1]), words[places]])
        ]
        places = places[~is_first[places]]
        is_first[places] = unlike(places)
    return order, np.flatnonzero(is_first)
