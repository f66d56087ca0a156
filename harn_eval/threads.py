"""Overlap for work that releases the GIL: numpy, Polars and hashing."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Smaller arrays hold the GIL for most of their time. Larger ones need too much memory side by side.
_WORTHWHILE_CELLS = range(50_000, 4_000_000)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], cells: int) -> list[Result]:
    """`work` on each item, in order; `cells` is the size of all their arrays together."""
    if len(items) < 2 or cells // len(items) not in _WORTHWHILE_CELLS:
        return [work(item) for item in items]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, items))


def read_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, with the next one made on another thread while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, items, None)
            yield item
