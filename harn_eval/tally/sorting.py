"""Many cells, sorted a few groups at a time."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from harn_eval.stats.counts import Array
from harn_eval.tally.order import Columns, in_order
from harn_eval.threads import in_parallel

# Sorting the groups in so many shares keeps each sort in the processor's cache, and lets two run at once.
_SHARES = 16
_SHARED_FROM_CELLS = 200_000


def by_group(arrays: Columns, groups: int, first: int = 0) -> list[Columns]:
    """Each group's share of arrays that are sorted by `group`."""
    ends = np.searchsorted(arrays["group"], np.arange(first, first + groups + 1, dtype=np.uint32)).tolist()
    return [
        {name: values[start:end] for name, values in arrays.items() if name != "group"} for start, end in pairwise(ends)
    ]


def sorted_by_group(parts: Iterable[Columns], blanks: Columns, groups: int) -> list[Columns]:
    """Each group's cells in the canonical order, with equal ones added up.

    `blanks` has each column but `group`, with its type and the one value that stands in where a part lacks it.
    """
    count = min(groups, _SHARES)
    share_of = (np.arange(groups) * count // max(groups, 1)).astype(np.uint8)
    shares: list[list[Columns]] = [[] for _ in range(count)]
    waiting, cells = [], 0
    for part in parts:
        waiting.append(part)
        if (cells := cells + len(part["group"])) >= _SHARED_FROM_CELLS:
            while waiting:
                _distribute(waiting.pop(), share_of, shares)
    if cells < _SHARED_FROM_CELLS:
        return by_group(_sort_and_add_up(waiting, blanks), groups)

    def sort_share(share: int) -> list[Columns]:
        own = np.flatnonzero(share_of == share)
        return by_group(_sort_and_add_up(shares[share], blanks), len(own), int(own[0]))

    return [group for share in in_parallel(sort_share, range(count), cells) for group in share]


def places_by_number(numbers: Array, count: int) -> list[Array]:
    """Where each number from 0 stands among small integers."""
    order = np.argsort(numbers, kind="stable")
    starts = np.searchsorted(numbers.take(order), np.arange(1, count, dtype=numbers.dtype)).tolist()
    return [order[start:end] for start, end in pairwise([0, *starts, len(order)])]


def _distribute(part: Columns, share_of: Array, shares: list[list[Columns]]) -> None:
    if len(group := part["group"]) and group.min() == group.max():
        return shares[share_of[group[0]]].append(part)
    for own, places in zip(shares, places_by_number(share_of.take(group), len(shares)), strict=True):
        if len(places):
            own.append({name: values.take(places) for name, values in part.items()})


def _sort_and_add_up(parts: list[Columns], blanks: Columns) -> Columns:
    """The parts are emptied."""
    blanks, sizes, joined = {"group": np.zeros(1, np.uint32), **blanks}, [len(part["group"]) for part in parts], {}
    for name, blank in blanks.items():
        own = (part.pop(name) if name in part else np.broadcast_to(blank, size) for part, size in zip(parts, sizes))  # noqa: B905
        joined[name] = np.concatenate([blank[:0], *own], dtype=blank.dtype, casting="unsafe")
    return in_order(joined)
