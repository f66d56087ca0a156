"""The order of a tally's cells."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import factorised, run_starts, sampled
from harn_eval.tally.cells import MEASURES, key_order

Columns = dict[str, Array]


def _bits(values: Array) -> Array:
    """Under which NaN equals itself."""
    return values.view(np.int64) if values.dtype.kind == "f" else values


def _varies(values: Array) -> bool:
    bits = _bits(values)
    return bool(bits[0] != bits[-1] or (bits != bits[0]).any())


def _encode_in_order(name: str, values: Array) -> Array:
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


def _encode_key(name: str, values: Array, is_last: bool) -> Array:
    """As `_encode_in_order`. Values that repeat are ranked, which leaves more bits for the keys after them."""
    if is_last or sampled(_bits(values))[1] < 0.002:
        return _encode_in_order(name, values)
    seen, places = factorised(_bits(values))
    codes = _encode_in_order(name, seen.view(values.dtype))
    order = codes.argsort(kind="stable")  # Quick, since they already rise or fall.
    ranks = np.empty(len(codes), np.intp)
    ranks[order] = np.append(0, _find_changes([codes[order]]).cumsum())
    return ranks.take(places, out=places, mode="clip").view(np.uint64)


def _find_changes(keys: Iterable[Array]) -> Array:
    """For each cell but the first, whether it differs from the one before it."""
    return np.asarray(reduce(np.logical_or, (bits[1:] != bits[:-1] for bits in map(_bits, keys))))


def sort_keys(keys: Columns) -> tuple[Array, Array]:
    """Replace the keys by sorted ones. Returns the order, and whether each cell starts a run of equal ones.

    Sorting one integer a cell is ten times faster than comparing key by key. It holds as many leading bits of the keys
    as fit, then the cell's position. The few cells that it cannot tell apart are sorted again.
    """
    size = len(next(iter(keys.values())))
    position_bits, remaining = size.bit_length(), list(keys)
    words, room = np.arange(size, dtype=np.uint64), 64 - position_bits
    while remaining:
        codes = _encode_key(remaining[0], keys[remaining[0]], len(remaining) == 1)
        bits = int(codes.max()).bit_length()
        kept = min(bits, room)
        room -= kept
        codes >>= np.uint64(bits - kept)
        codes <<= np.uint64(room + position_bits)
        words |= codes
        if kept < bits:
            break
        remaining.pop(0)
    words.sort()
    order = np.bitwise_and(words, np.uint64(2**position_bits - 1), out=codes).view(np.int64)
    words >>= np.uint64(position_bits)
    for name in keys:
        keys[name] = keys[name].take(order)
    changes, unsure = _find_changes([words]), [keys[name] for name in remaining]
    if unsure and len(mixed := np.flatnonzero(_find_changes(unsure) > changes)):
        tied = words.take(mixed)
        tied = tied[run_starts(tied)]
        starts, ends = words.searchsorted(tied), words.searchsorted(tied, "right")
        places = np.repeat(ends - np.cumsum(ends - starts), ends - starts) + np.arange((ends - starts).sum())
        again = np.lexsort([*(_encode_in_order(name, keys[name][places]) for name in remaining[::-1]), words[places]])
        for values in (order, *unsure):
            values[places] = values[places[again]]
        changes |= _find_changes(unsure)
    return order, np.append(True, changes)


def in_order(columns: Columns) -> Columns:
    """The cells sorted, by `group` first if they have one, with equal ones added up. `columns` is used up."""
    if not (size := len(columns["rows"])):
        return columns
    varying = [name for name, values in columns.items() if _varies(values)]
    names = [name for name in dict.fromkeys(["group", *key_order(columns)]) if name in varying]
    # Costs or latencies of one group need no order to carry other columns along.
    if varying == ["value"] and "weight" not in columns:
        columns["value"].sort()
        starts = run_starts(columns["value"])
        rows = np.diff(starts, append=size) * columns["rows"][0]
        return {"group": columns["group"][starts], "value": columns["value"][starts], "rows": rows}
    keys = {name: columns.pop(name) for name in names or key_order(columns)[:1]}
    order, is_first = sort_keys(keys)
    columns |= {name: columns[name].take(order) for name in MEASURES if name in varying} | keys
    if is_first.all():
        return columns
    starts = np.flatnonzero(is_first)
    for name, values in columns.items():
        if name in MEASURES:
            sums = np.cumsum(values, dtype=values.dtype)
            columns[name] = np.diff(np.append(sums.take(starts[1:] - 1), sums[-1]), prepend=values.dtype.type(0))
        else:
            columns[name] = values.take(starts) if name in varying else values[: len(starts)]
    return columns
