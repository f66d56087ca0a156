"""Sorts a tally's cells into their canonical order, and adds up equal ones."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

import numpy as np

from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import factorise, find_run_starts, sample_distinct
from harn_eval.tally.cells import MEASURES, order_keys
from harn_eval.threads import map_in_parallel

# Sorting the groups in this many buckets keeps each sort in the processor's cache, and lets two run at once.
_BUCKETS = 16
_BUCKETS_FROM_CELLS = 200_000
Columns = dict[str, Array]


def _view_bits(values: Array) -> Array:
    """View floats as integers, so that NaN equals itself."""
    return values.view(np.int64) if values.dtype.kind == "f" else values


def _varies(values: Array) -> bool:
    bits = _view_bits(values)
    return bool(bits[0] != bits[-1] or (bits != bits[0]).any())


def _encode_in_order(name: str, values: Array) -> Array:
    """Encode a key as integers from 0 in its order: confidence falls, all others rise, and NaN is last."""
    codes = _view_bits(values).astype(np.int64)
    if values.dtype.kind == "f":
        if codes.min() < 0:
            codes ^= (codes >> 63) & (2**63 - 1)
        codes = np.invert(codes, out=codes) if name == "confidence" else codes
        if (blank := np.isnan(values)).any():
            codes[blank] = codes.max() + 1
    codes -= codes.min()
    return codes.view(np.uint64)


def _encode_key(name: str, values: Array, is_last: bool) -> Array:
    """Encode a key in its order. Values that repeat are ranked, which leaves more bits for the keys after them."""
    codes = _encode_in_order(name, values)
    if is_last or sample_distinct(codes)[1] < 0.002:
        return codes
    return factorise(codes)[1].view(np.uint64)


def _find_changes(keys: Iterable[Array]) -> Array:
    """Say for each cell but the first whether it differs from the one before it."""
    return np.asarray(reduce(np.logical_or, (bits[1:] != bits[:-1] for bits in map(_view_bits, keys))))


def sort_keys(keys: Columns) -> tuple[Array, Array]:
    """Replace the keys by sorted ones. Return the order, and whether each cell starts a run of equal ones.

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
    changes, later_keys = _find_changes([words]), [keys[name] for name in remaining]
    if later_keys and len(mixed := np.flatnonzero(_find_changes(later_keys) > changes)):
        tied = words.take(mixed)
        tied = tied[find_run_starts(tied)]
        starts, ends = words.searchsorted(tied), words.searchsorted(tied, "right")
        places = np.repeat(ends - np.cumsum(ends - starts), ends - starts) + np.arange((ends - starts).sum())
        again = np.lexsort([*(_encode_in_order(name, keys[name][places]) for name in remaining[::-1]), words[places]])
        for values in (order, *later_keys):
            values[places] = values[places[again]]
        changes |= _find_changes(later_keys)
    return order, np.append(True, changes)


def sort_cells(columns: Columns) -> Columns:
    """Sort cells, by `group` first if they have one, and add up equal ones. `columns` is used up."""
    if not len(columns["rows"]):
        return columns
    varying = [name for name, values in columns.items() if _varies(values)]
    names = [name for name in dict.fromkeys(["group", *order_keys(columns)]) if name in varying]
    keys = {name: columns.pop(name) for name in names or order_keys(columns)[:1]}
    order, is_first = sort_keys(keys)
    columns |= {name: columns[name].take(order) for name in MEASURES if name in varying} | keys
    if is_first.all():
        return columns
    starts, repeats = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    merged_into = repeats - np.arange(1, len(repeats) + 1)
    for name, values in columns.items():
        columns[name] = values.take(starts)
        if name in MEASURES:
            np.add.at(columns[name], merged_into, values.take(repeats))
    return columns


def split_by_group(arrays: Columns, groups: int, first: int = 0) -> list[Columns]:
    """Split arrays that are sorted by `group` into those of each group."""
    ends = np.searchsorted(arrays["group"], np.arange(first, first + groups + 1, dtype=np.uint32)).tolist()
    return [
        {name: values[start:end] for name, values in arrays.items() if name != "group"} for start, end in pairwise(ends)
    ]


def sort_by_group(parts: Iterable[Columns], blanks: Columns, groups: int) -> list[Columns]:
    """Return each group's cells in the canonical order, with equal ones added up.

    `blanks` has each column but `group`, with its type and the one value that stands in where a part lacks it.
    """
    count = min(groups, _BUCKETS)
    bucket_of = (np.arange(groups) * count // max(groups, 1)).astype(np.uint8)
    buckets: list[list[Columns]] = [[] for _ in range(count)]
    waiting, cells = [], 0
    for part in parts:
        waiting.append(part)
        if (cells := cells + len(part["group"])) >= _BUCKETS_FROM_CELLS:
            while waiting:
                _distribute(waiting.pop(), bucket_of, buckets)
    if cells < _BUCKETS_FROM_CELLS:
        return split_by_group(_sort_and_add_up(waiting, blanks), groups)

    def sort_bucket(bucket: int) -> list[Columns]:
        members = np.flatnonzero(bucket_of == bucket)
        return split_by_group(_sort_and_add_up(buckets[bucket], blanks), len(members), int(members[0]))

    return [group for bucket in map_in_parallel(sort_bucket, range(count), cells) for group in bucket]


def find_positions(numbers: Array, count: int) -> list[Array]:
    """Return, for each number below `count`, its positions in an array of small integers."""
    order = np.argsort(numbers, kind="stable")
    starts = np.searchsorted(numbers.take(order), np.arange(1, count, dtype=numbers.dtype)).tolist()
    return [order[start:end] for start, end in pairwise([0, *starts, len(order)])]


def _distribute(part: Columns, bucket_of: Array, buckets: list[list[Columns]]) -> None:
    if len(group := part["group"]) and group.min() == group.max():
        buckets[bucket_of[group[0]]].append(part)
        return
    for bucket, places in zip(buckets, find_positions(bucket_of.take(group), len(buckets)), strict=True):
        if len(places):
            bucket.append({name: values.take(places) for name, values in part.items()})


def _sort_and_add_up(parts: list[Columns], blanks: Columns) -> Columns:
    """Concatenate the parts, emptying them, and put their cells in the canonical order."""
    blanks, sizes, joined = {"group": np.zeros(1, np.uint32), **blanks}, [len(part["group"]) for part in parts], {}
    for name, blank in blanks.items():
        arrays = (part.pop(name) if name in part else np.broadcast_to(blank, size) for part, size in zip(parts, sizes))  # noqa: B905
        joined[name] = np.concatenate([blank[:0], *arrays], dtype=blank.dtype, casting="unsafe")
    return sort_cells(joined)
