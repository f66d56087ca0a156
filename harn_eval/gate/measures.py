"""The figures that the gate compares, each of which can be computed on a batch of shuffles too."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from harn_eval.contracts.gate import Metric
from harn_eval.stats.calibration import Bins, ece
from harn_eval.stats.counts import Array, Counts, ratio, total
from harn_eval.stats.curve import mean_loss
from harn_eval.stats.permutation import Side, Statistic
from harn_eval.stats.ranking import auroc
from harn_eval.study.keys import Study
from harn_eval.tally.cells import Cells, Status
from harn_eval.tally.model import Group

# What a row's loss is: an answer's error or shortfall, its being wrong, or any row's lack of an answer.
Loss = Literal["errors", "verdicts", "unanswered"]


def cells_of(group: Group, loss: Loss) -> Cells:
    return group.eligible if loss == "unanswered" else group.answered


def side_of(cells: Cells, loss: Loss, unit: Array | None) -> Side:
    if loss == "unanswered":
        return Side(np.zeros(len(cells)), cells.rows, cells.rows * (cells.status > Status.UNLABELLED), unit)
    if loss == "verdicts":
        return Side(cells.confidence, cells.rows, cells.wrong, unit)
    return Side(cells.confidence, cells.rows, cells.errors, unit, graded=cells.shortfall is not None)


def counts_of(group: Group, loss: Loss) -> Counts:
    if loss == "unanswered":
        return Counts.of([0], [group.rows], [group.rows - group.counts.size])
    return group.verdicts if loss == "verdicts" else group.counts


def midpoint_ece(counts: Counts) -> Array:
    return Bins.equal_width(counts).midpoint_ece()


def binned_auroc(counts: Counts) -> Array:
    return auroc(Bins.equal_width(counts).as_scores())


def bins_used(counts: Counts) -> Array:
    return np.asarray(np.count_nonzero(Bins.equal_width(counts).rows, axis=-1))


def crowding(counts: Counts) -> Array:
    """Rises as the scores use fewer bins, and then as the fullest bin holds more of them."""
    rows = Bins.equal_width(counts).rows
    return np.asarray(ratio(rows.max(axis=-1), total(rows)) - bins_used(counts))


@dataclass(frozen=True)
class Measure:
    metric: Metric
    loss: Loss
    figure: Statistic
    limit: float
    # Whether the limit is a value to stay on the right side of, and not a margin for the change.
    is_bar: bool = False
    higher_is_worse: bool = True

    def worsening(self, counts: Counts) -> Array:
        return self.figure(counts) if self.higher_is_worse else -self.figure(counts)


def measures(study: Study) -> list[Measure]:
    gate, bars = study.gate, study.bars
    return [
        Measure("error", "errors", mean_loss, gate.error_worse),
        Measure("unanswered", "unanswered", mean_loss, gate.error_worse),
        Measure("ece", "errors", ece, gate.ece_worse),
        Measure("auroc", "verdicts", auroc, gate.auroc_worse, higher_is_worse=False),
        Measure("ece_bar", "errors", midpoint_ece, bars.ece, is_bar=True),
        Measure("auroc_bar", "verdicts", binned_auroc, bars.auroc, is_bar=True, higher_is_worse=False),
    ]
