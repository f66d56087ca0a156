"""Overlap for work that releases the GIL: numpy, Polars and hashing."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from threading import Event, Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Smaller arrays hold the GIL for most of their time. Larger ones need too much memory side by side.
_WORTHWHILE_CELLS = range(50_000, 4_000_000)


def map_in_parallel(work: Callable[[Item], Result], items: Sequence[Item], cells: int) -> list[Result]:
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


def map_ahead(work: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """As `map`, with two items in work at once. What `work` or `items` raises comes in its turn."""
    yield from map(work, islice(items, 1))  # Most inputs have no second, and need no thread.
    waiting: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(2)
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 1:
                yield waiting[0].result()
                waiting.popleft()
    except Exception:
        yield from (earlier.result() for earlier in waiting)
        raise
    finally:
        pool.shutdown(wait=False)  # The garbage collector may be the one to close this, and must not wait for a thread.
    while waiting:
        yield waiting.popleft().result()


@contextmanager
def importing(*modules: str) -> Iterator[None]:
    """Load these on another thread meanwhile, until the block ends. It may import them too, and so waits for it."""
    has_ended = Event()

    def load() -> None:
        for name in modules:
            if not has_ended.is_set():
                import_module(name)

    thread = Thread(target=load)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
