"""Label as you go: thresholds in a fixed sequence, each tested by betting on units in a random order.

At a bad threshold the wealth ever reaches its bar with chance at most the level, and a wrong certificate needs the
first bad threshold to do so. A test stops at the first unit that lacks a label, so whichever rows have labels, it
certifies no more than it would with all of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Self

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import TargetByTarget
from harn_eval.certificate.methods.outlook import Step, next_step, terms_of
from harn_eval.certificate.sample import sample_of
from harn_eval.certificate.stream import Ordered, Stream, stream_of
from harn_eval.contracts.selective_risk import LabellingGroup, coverage_of
from harn_eval.stats import betting
from harn_eval.tally.cells import Status

_TWENTIETHS = np.arange(2, 21)
# The first threshold must be expected to accept this many times the units that it takes with no error.
_ROOM_FOR_ERRORS = 2
_BATCH_ROWS, _BATCH_UNITS = 40, 10
_FIRST_LOOK = 1 << 12


@dataclass(frozen=True)
class Sequential(TargetByTarget):
    stream: Stream

    contract = "harn_eval.sequential.v1"

    @classmethod
    def of(cls, subject: GroupEvidence, level: float) -> Self:
        group, stream = subject.group, subject.once(stream_of)
        seen = sample_of(group.eligible, group.answered, subject.hoped_errors(), stream.clusters)
        return cls(subject.study, seen, level, stream)

    @classmethod
    def sweep_identity(cls, evidence: Evidence) -> object:
        return [super().sweep_identity(evidence), [subject.once(stream_of).digest for subject in evidence.groups]]

    def thresholds(self, target: float) -> list[float]:
        """From the set-aside scores and the pool's size alone, so that they are constants to the stream."""
        aside = self.stream.aside
        if not len(aside):
            return []
        ranked = aside[np.argsort(-aside.confidence)]
        accepted = np.cumsum(ranked.rows, dtype=np.int64)
        found = list(
            dict.fromkeys(ranked.confidence[np.searchsorted(20 * accepted, _TWENTIETHS * accepted[-1])].tolist())
        )
        # None is skipped later, so a small pool must not start at one that accepts too few units to pass.
        for start, threshold in enumerate(found):
            cells = aside.accepted(threshold)
            clean = betting.unit_terms(cells.by_unit(cells.amount), 0, target)
            needed = betting.units_to_go(clean[:0], self.level, clean, np.ones(len(clean)))
            if _ROOM_FOR_ERRORS * needed <= len(clean) * self.stream.scale:
                return found[start:]
        return found[-1:]

    def _proof(self, threshold: float, target: float, *, hoping: bool) -> Ordered | None:
        """The accepted cells that certify the threshold. `hoping` takes pending rows as right, and goes on."""
        length = _FIRST_LOOK
        while True:  # Most tests end early in a long stream.
            cells = self.stream.cells.head(length).accepted(threshold)
            terms, is_stopped = terms_of(cells, target), not hoping and cells.pending.any()
            if is_stopped:
                terms = terms[: np.flatnonzero(cells.by_unit(cells.pending))[0]]
            if (last := betting.first_certified(terms, self.level)) is not None:
                return cells[: int(cells.by_unit(np.ones(len(cells)))[: last + 1].sum())]
            if is_stopped or length >= len(self.stream.cells):
                return None
            length *= 8

    def _passed(self, target: float, *, hoping: bool) -> Iterator[tuple[float, Ordered]]:
        for threshold in self.thresholds(target):
            if (proof := self._proof(threshold, target, hoping=hoping)) is None:
                return
            yield threshold, proof

    def lowest_certified(self, target: float) -> float | None:
        return min((threshold for threshold, _ in self._passed(target, hoping=False)), default=None)

    def labelled_at(self, threshold: float) -> int:
        parts = (self.stream.aside, self.stream.cells)
        return sum(int(part.rows[~part.pending & (part.confidence >= threshold)].sum()) for part in parts)

    def labelling(
        self, subject: GroupEvidence, queue: pl.DataFrame | None
    ) -> tuple[LabellingGroup, pl.DataFrame | None]:
        hoped = {target: dict(self._passed(target, hoping=True)) for target in subject.targets}
        steps = {target: self._step(target, list(hoped[target])) for target in subject.targets}
        open_steps = {target: step for target, step in steps.items() if step.outlook in ("likely", "doubtful")}
        target, step = next(iter((open_steps or steps).items()))
        progress = LabellingGroup(
            key=subject.group.key,
            labelled=subject.group.by_status[Status.ANSWERED],
            pending=subject.group.unlabelled,
            coverage=coverage_of(self.recommend(subject.target_error)),
            best_coverage=self._coverage(min(hoped[subject.target_error], default=None)),
            labels_to_first=None if self.recommend(subject.target_error) else steps[subject.target_error].labels,
            next_target=target if open_steps else None,
            next_coverage=self._coverage(step.threshold) if open_steps else None,
            labels_to_next=step.labels,
            outlook=step.outlook if open_steps or all(s.outlook != "unlikely" for s in steps.values()) else "unlikely",
            done=not open_steps,
        )
        if queue is None or not open_steps:
            return progress, None
        return progress, self._batch([list(hoped[target].values()) for target in open_steps], queue)

    def _coverage(self, threshold: float | None) -> float:
        return 0.0 if threshold is None else self.sample.at(threshold)[0] / self.sample.rows

    def _step(self, target: float, reachable: list[float]) -> Step:
        above = getattr(self.recommend(target), "threshold", math.inf)
        below = [threshold for threshold in reachable if threshold < above]
        return next_step(self.stream.cells, below[0], above, target, self.level) if below else Step("settled")

    def _batch(self, proofs: list[list[Ordered]], queue: pl.DataFrame) -> pl.DataFrame:
        """The rows in the order that they would be asked for one by one, if each were right. Targets take turns."""
        turns = zip_longest(*(chain.from_iterable(map(_pending_cells, own)) for own in proofs))
        size, wanted = self.study.data.label_batch or self._usual_batch, dict[tuple[int, float], None]()
        for cell in filter(None, chain.from_iterable(turns)):
            wanted[cell] = None
            if len(wanted) == size:
                break
        schema = {self.stream.role: pl.Int64, "confidence": pl.Float64}
        cells = pl.DataFrame(list(wanted), schema, orient="row")
        near = queue.filter(pl.col(self.stream.role).is_in(cells[self.stream.role].implode()))
        return cells.join(near, on=cells.columns, maintain_order="left_right").select(queue.columns).head(size)

    @cached_property
    def _usual_batch(self) -> int:
        aside = self.stream.aside
        return max(_BATCH_ROWS, round(_BATCH_UNITS * float(aside.by_unit(aside.rows).mean())))


def _pending_cells(cells: Ordered) -> Iterator[tuple[int, float]]:
    return zip(cells.identity[cells.pending].tolist(), cells.confidence[cells.pending].tolist(), strict=True)
