"""A group's answered rows as one selector ranks them, under the study's loss."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harn_eval.refusal import RefusalError, listed
from harn_eval.stats.calibration import brier_loss
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.curve import by_loss
from harn_eval.study.keys import BUILT_IN_LOSSES, Study
from harn_eval.study.types import Selector
from harn_eval.tally.cells import Cells, described_columns
from harn_eval.tally.model import Group, Tally

CONFIDENCE, SHORTFALL = "confidence", "shortfall"


def selectors_of(study: Study) -> list[Selector]:
    return list(dict.fromkeys(study.selectors or [Selector(column=CONFIDENCE, direction="higher")]))


def loss_of(tally: Tally, study: Study) -> str:
    """The name of the loss that the risk curves show."""
    return SHORTFALL if tally.is_graded and study.loss == "zero_one" else study.loss


def require_columns(tally: Tally, study: Study) -> None:
    """A column that is blank throughout is not in the tally."""
    absent = [name for column, (_, name) in described_columns(study).items() if column not in tally.columns]
    if not tally.has_confidence and any(selector.column == CONFIDENCE for selector in selectors_of(study)):
        absent.append(CONFIDENCE)
    if absent and any(len(group.answered) for group in tally.groups):
        remedy = "Remove it from the study, or use rows that have it."
        raise RefusalError("unmapped_columns", f"No answered row has a value of {listed(absent)}. {remedy}")


def _row_losses(cells: Cells, loss: str) -> Array | None:
    """The loss of one row of each cell, where its rows all have the same."""
    if loss in BUILT_IN_LOSSES and cells.shortfall is None:
        return None
    if loss == "brier" and cells.shortfall is not None:
        return np.asarray(np.square(1 - cells.shortfall - cells.confidence))
    losses = cells.shortfall if cells.loss is None or loss == SHORTFALL else cells.loss
    return np.zeros(len(cells)) if losses is None else losses


def cell_losses(cells: Cells, loss: str) -> Array:
    """The summed loss of each cell."""
    if (each := _row_losses(cells, loss)) is not None:
        return np.asarray(each * cells.rows)
    return brier_loss(cells.confidence, cells.rows, cells.wrong) if loss == "brier" else cells.wrong


def scores(cells: Cells, selector: Selector) -> Array:
    """Higher is retained first. NaN where the selector has no value."""
    values = cells.selectors.get(selector.column, cells.confidence)
    return values if selector.direction == "higher" else -values


def scored_by(cells: Cells, *selectors: Selector) -> Cells:
    """The answered cells that have a value of each selector."""
    blank = [np.isnan(scores(cells, selector)) for selector in selectors if selector.column != CONFIDENCE]
    return cells[~np.any(blank, axis=0)] if np.any(blank) else cells


@dataclass(frozen=True)
class Ranked:
    """Its cells and counts are weighted."""

    group: Group
    selector: Selector
    loss: str

    @cached_property
    def cells(self) -> Cells:
        return scored_by(self.group.weighted.answered, self.selector)

    @cached_property
    def score(self) -> Array:
        return scores(self.cells, self.selector)

    @cached_property
    def counts(self) -> Counts:
        group = self.group.weighted
        if self.score is group.answered.confidence and self.loss in ("zero_one", SHORTFALL):
            return group.counts
        return Counts.of(self.score, self.cells.rows, cell_losses(self.cells, self.loss))

    @cached_property
    def labels(self) -> Array:
        """The rows of the sample at each score of `counts`."""
        if self.group.weighted is self.group:
            return self.counts.rows
        rows = scored_by(self.group.answered, self.selector).rows
        return Counts.of(self.score, rows, rows).rows

    def oracle(self, position: int | None = None) -> Counts:
        """The rows by their loss, least first: all of them, or those tied at one position of the curve.

        Not for the loss `zero_one`, where the counts say it all.
        """
        cells = self.cells if position is None else self.cells[self.score == self.counts.score[position]]
        if (each := _row_losses(cells, self.loss)) is not None:
            return by_loss(each, cells.rows)
        losses = np.concatenate([np.square(1 - cells.confidence), np.square(cells.confidence)])
        return by_loss(losses, np.concatenate([cells.rows - cells.wrong, cells.wrong]))
