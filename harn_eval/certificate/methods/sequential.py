"""Label as you go: a certificate that holds at every look, from rows that are asked for in a random order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Self

import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import TargetByTarget
from harn_eval.certificate.methods.descent import Descent
from harn_eval.certificate.sample import sample_of
from harn_eval.certificate.stream import Stream, stream_of
from harn_eval.contracts.selective_risk import LabellingGroup
from harn_eval.tally.cells import Status

BATCH_ROWS = 40
# Large clusters would otherwise come one to a round.
_BATCH_UNITS = 10


@dataclass(frozen=True)
class Sequential(TargetByTarget):
    stream: Stream
    _descents: dict[float, Descent] = field(default_factory=dict, init=False)

    contract = "harn_eval.sequential.v1"

    @classmethod
    def of(cls, subject: GroupEvidence, level: float) -> Self:
        group, stream = subject.group, subject.once(stream_of)
        seen = sample_of(group.eligible, group.answered, subject.hoped_errors(), stream.clusters)
        return cls(subject.study, seen, level, stream)

    @classmethod
    def sweep_identity(cls, evidence: Evidence) -> object:
        return [super().sweep_identity(evidence), [subject.once(stream_of).digest for subject in evidence.groups]]

    def _descent(self, target: float) -> Descent:
        return self._descents.setdefault(target, Descent(self.stream, target, self.level))

    def lowest_certified(self, target: float) -> float | None:
        return self._descent(target).certified

    def labelled_at(self, threshold: float) -> int:
        parts = (self.stream.aside, self.stream.cells)
        return sum(int(part.rows[~part.pending & (part.confidence >= threshold)].sum()) for part in parts)

    def labelling(
        self, subject: GroupEvidence, queue: pl.DataFrame | None
    ) -> tuple[LabellingGroup, pl.DataFrame | None]:
        main, *_ = descents = [self._descent(target) for target in subject.targets]
        going = [descent for descent in descents if descent.step.outlook in ("likely", "doubtful")]
        # The step that is reported: of the first target that is still worth labels, or else of one that was given up.
        told = (going or [descent for descent in descents if descent.step.outlook == "unlikely"] or descents)[0]
        progress = LabellingGroup(
            key=subject.key,
            labelled=subject.group.by_status[Status.ANSWERED],
            pending=subject.group.unlabelled,
            coverage=self._coverage(main.certified),
            best_coverage=self._coverage(min((threshold for threshold, _ in main.hoped()), default=main.certified)),
            labels_to_first=main.step.labels if main.certified is None else None,
            next_target=told.target if going else None,
            next_coverage=self._coverage(told.step.threshold) if going else None,
            labels_to_next=told.step.labels,
            outlook=told.step.outlook,
            done=not going,
        )
        return progress, self._batch(going, queue) if going and queue is not None else None

    def _coverage(self, threshold: float | None) -> float:
        return 0.0 if threshold is None else self.sample.at(threshold)[0] / self.sample.rows

    def _batch(self, descents: list[Descent], queue: pl.DataFrame) -> pl.DataFrame:
        aside, role = self.stream.aside, self.stream.role
        size = self.study.data.label_batch or max(BATCH_ROWS, round(_BATCH_UNITS * aside.by_unit(aside.rows).mean()))
        wanted = in_turns([descent.wanted() for descent in descents], size)
        cells = pl.DataFrame(wanted, {role: pl.Int64, "confidence": pl.Float64}, orient="row")
        near = queue.filter(pl.col(role).is_in(cells[role].implode()))
        return cells.join(near, on=cells.columns, maintain_order="left_right").select(queue.columns).head(size)


def in_turns(wishes: Iterable[Iterator[tuple[int, float]]], size: int) -> list[tuple[int, float]]:
    """The first so many distinct cells, with one from each target in turn."""
    wanted = dict[tuple[int, float], None]()
    for cell in filter(None, chain.from_iterable(zip_longest(*wishes))):
        wanted[cell] = None
        if len(wanted) == size:
            break
    return list(wanted)
