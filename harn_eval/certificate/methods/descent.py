"""One target's way down a stream's thresholds, each tested by betting.

At a bad threshold the wealth ever reaches its bar with chance at most the level, and a wrong certificate needs the
first bad threshold to do so. A test stops at the first unit that lacks a label, so whichever rows have labels, it
certifies no more than it would with all of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harn_eval.certificate.methods.outlook import Step, next_step
from harn_eval.certificate.stream import Ordered, Stream
from harn_eval.stats import betting
from harn_eval.stats.decimals import shortened

_TWENTIETHS = np.arange(2, 21)
# The first threshold must be expected to accept this many times the units that it takes with no error.
_ROOM_FOR_ERRORS = 2
_FIRST_LOOK = 1 << 12


@dataclass(frozen=True)
class Descent:
    stream: Stream
    target: float
    level: float

    @cached_property
    def thresholds(self) -> list[float]:
        """From the set-aside scores and the pool's size alone, so that they are constants to the stream."""
        aside = self.stream.aside
        if not len(aside):
            return []
        ranked = np.argsort(-aside.confidence)
        accepted = np.cumsum(aside.rows[ranked], dtype=np.int64)
        scores = aside.confidence[ranked][np.searchsorted(20 * accepted, _TWENTIETHS * accepted[-1])]
        below = {score: aside.confidence[aside.confidence < score].max(initial=-1.0) for score in scores.tolist()}
        found = [shortened(score, next_lower) for score, next_lower in below.items()]
        # None is skipped later, so a small pool must not start at one that accepts too few units to pass.
        for start, threshold in enumerate(found):
            clean = aside.accepted(threshold).clean_terms(self.target)
            needed = betting.units_to_go(clean[:0], self.level, clean, np.ones(len(clean)))
            if _ROOM_FOR_ERRORS * needed <= len(clean) * self.stream.scale:
                return found[start:]
        return found[-1:]

    @cached_property
    def certified(self) -> float | None:
        return min((threshold for threshold, _ in self._passed(self.thresholds, hoping=False)), default=None)

    def hoped(self) -> Iterator[tuple[float, Ordered]]:
        """The further thresholds that would pass if every pending row were right, with the cells that this takes."""
        further = [value for value in self.thresholds if self.certified is None or value < self.certified]
        return self._passed(further, hoping=True)

    @cached_property
    def step(self) -> Step:
        above = math.inf if self.certified is None else self.certified
        for threshold, _ in self.hoped():
            return next_step(self.stream.cells, threshold, above, self.target, self.level)
        return Step("settled")

    def wanted(self) -> Iterator[tuple[int, float]]:
        """The unit and score of each pending cell, in the order that it would be asked for if all before were right."""
        for _, cells in self.hoped():
            yield from zip(
                cells.identity[cells.pending].tolist(), cells.confidence[cells.pending].tolist(), strict=True
            )

    def _passed(self, thresholds: list[float], *, hoping: bool) -> Iterator[tuple[float, Ordered]]:
        for threshold in thresholds:
            if (proof := self._proof(threshold, hoping=hoping)) is None:
                return
            yield threshold, proof

    def _proof(self, threshold: float, *, hoping: bool) -> Ordered | None:
        """The accepted cells that certify the threshold."""
        length = _FIRST_LOOK
        while True:  # Most tests end early in a long stream.
            cells = self.stream.cells.head(length).accepted(threshold)
            terms, is_stopped = cells.terms(self.target), not hoping and cells.pending.any()
            if is_stopped:
                terms = terms[: np.flatnonzero(cells.by_unit(cells.pending))[0]]
            if (last := betting.first_certified(terms, self.level)) is not None:
                return cells[: int(cells.by_unit(np.ones(len(cells)))[: last + 1].sum())]
            if is_stopped or length >= len(self.stream.cells):
                return None
            length *= 8
