"""Label as you go: a certificate that holds at every look, from rows that are asked for in a random order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, zip_longest
from typing import Self

import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods.base import PerTargetMethod
from harn_eval.certificate.methods.fixed_sequence import FixedSequence
from harn_eval.certificate.methods.grid import ThresholdGrid
from harn_eval.certificate.sample import make_sample
from harn_eval.certificate.shuffle import ShuffledUnits, shuffle_units
from harn_eval.contracts.selective_risk import LabellingGroup
from harn_eval.tally.cells import Status

BATCH_ROWS = 40
# Large clusters would otherwise come one to a round.
_BATCH_UNITS = 10


@dataclass(frozen=True)
class Sequential(PerTargetMethod):
    shuffled: ShuffledUnits
    _sequences: dict[float, FixedSequence] = field(default_factory=dict, init=False)

    contract = "harn_eval.sequential.v1"

    @classmethod
    def of_each(cls, groups: list[GroupEvidence], level: float) -> list[Self]:
        shuffled = [group.once(shuffle_units) for group in groups]
        samples = [
            make_sample(group.group, group.best_case_errors(), units.clusters)
            for group, units in zip(groups, shuffled, strict=True)
        ]
        get_grid = cache(partial(ThresholdGrid.at_quantiles, samples, level))
        return [
            cls(groups[0].study, each, level, get_grid, index, shuffled[index]) for index, each in enumerate(samples)
        ]

    @classmethod
    def describe_tests(cls, evidence: Evidence) -> object:
        return [super().describe_tests(evidence), [group.once(shuffle_units).digest for group in evidence.groups]]

    def _get_sequence(self, target: float) -> FixedSequence:
        return self._sequences.setdefault(target, FixedSequence(self.shuffled, target, self.level))

    def find_threshold(self, target: float) -> float | None:
        return self._get_sequence(target).certified

    def count_labelled(self, threshold: float) -> int:
        parts = (self.shuffled.aside, self.shuffled.cells)
        return sum(int(part.rows[~part.pending & (part.confidence >= threshold)].sum()) for part in parts)

    def plan_labels(
        self, group: GroupEvidence, queue: pl.DataFrame | None
    ) -> tuple[LabellingGroup, pl.DataFrame | None]:
        sequences = [self._get_sequence(target) for target in group.targets]
        active = [sequence for sequence in sequences if sequence.forecast.outlook in ("likely", "doubtful")]
        given_up = [sequence for sequence in sequences if sequence.forecast.outlook == "unlikely"]
        main, reported = sequences[0], (active or given_up or sequences)[0]
        best_threshold = min((threshold for threshold, _ in main.test_best_case()), default=main.certified)
        progress = LabellingGroup(
            key=group.key,
            labelled=group.group.by_status[Status.ANSWERED],
            pending=group.group.unlabelled,
            coverage=self._compute_coverage(main.certified),
            best_coverage=self._compute_coverage(best_threshold),
            labels_to_first=main.forecast.labels if main.certified is None else None,
            next_target=reported.target if active else None,
            next_coverage=self._compute_coverage(reported.forecast.threshold) if active else None,
            labels_to_next=reported.forecast.labels,
            outlook=reported.forecast.outlook,
            done=not active,
        )
        if queue is None or progress.done:
            return progress, None
        return progress, self._choose_batch(active, queue)

    def _compute_coverage(self, threshold: float | None) -> float:
        return 0.0 if threshold is None else self.sample.at(threshold)[0] / self.sample.rows

    def _choose_batch(self, sequences: list[FixedSequence], queue: pl.DataFrame) -> pl.DataFrame:
        aside, role = self.shuffled.aside, self.shuffled.role
        rows_per_unit = aside.sum_by_unit(aside.rows).mean()
        size = self.study.data.label_batch or max(BATCH_ROWS, round(_BATCH_UNITS * rows_per_unit))
        wanted = interleave([sequence.list_cells_to_label() for sequence in sequences], size)
        cells = pl.DataFrame(wanted, {role: pl.Int64, "confidence": pl.Float64}, orient="row")
        rows = queue.filter(pl.col(role).is_in(cells[role].implode()))
        return cells.join(rows, on=cells.columns, maintain_order="left_right").select(queue.columns).head(size)


def interleave(lists: Iterable[Iterator[tuple[int, float]]], size: int) -> list[tuple[int, float]]:
    """Take one cell from each list in turn, until there are `size` distinct ones."""
    taken = dict[tuple[int, float], None]()
    for cell in chain.from_iterable(zip_longest(*lists)):
        if cell is not None:
            taken[cell] = None
        if len(taken) == size:
            break
    return list(taken)
