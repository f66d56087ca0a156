"""A group's answered rows as one selector ranks them, under the study's loss."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harn_eval.refusal import RefusalError, quote_all
from harn_eval.stats.calibration import brier_loss
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.curve import rank_by_loss
from harn_eval.study.keys import BUILT_IN_LOSSES, Study
from harn_eval.study.types import Selector
from harn_eval.tally.cells import Cells, list_descriptive_columns
from harn_eval.tally.model import Group, Tally

CONFIDENCE, SHORTFALL = "confidence", "shortfall"


def list_selectors(study: Study) -> list[Selector]:
    return list(dict.fromkeys(study.selectors or [Selector(column=CONFIDENCE, direction="higher")]))


def name_loss(tally: Tally, study: Study) -> str:
    """Name the loss that the risk curves show."""
    return SHORTFALL if tally.is_graded and study.loss == "zero_one" else study.loss


def require_columns(tally: Tally, study: Study) -> None:
    """Refuse a study that needs a column which the tally lacks, as it does one that is blank throughout."""
    absent = [name for column, (_, name) in list_descriptive_columns(study).items() if column not in tally.columns]
    if not tally.has_confidence and any(selector.column == CONFIDENCE for selector in list_selectors(study)):
        absent.append(CONFIDENCE)
    if absent and tally.has_answers:
        remedy = "Remove it from the study, or use rows that have it."
        raise RefusalError("unmapped_columns", f"No answered row has a value of {quote_all(absent)}. {remedy}")


def _get_row_losses(cells: Cells, loss: str) -> Array | None:
    """Return the loss of one row of each cell, or None if the rows of a cell can differ in loss."""
    if loss in BUILT_IN_LOSSES and cells.shortfall is None:
        return None
    if loss == "brier" and cells.shortfall is not None:
        return np.asarray(np.square(1 - cells.shortfall - cells.confidence))
    losses = cells.shortfall if cells.loss is None or loss == SHORTFALL else cells.loss
    return np.zeros(len(cells)) if losses is None else losses


def sum_cell_losses(cells: Cells, loss: str) -> Array:
    """Sum the loss of each cell."""
    if (each := _get_row_losses(cells, loss)) is not None:
        return np.asarray(each * cells.rows)
    return brier_loss(cells.confidence, cells.rows, cells.wrong) if loss == "brier" else cells.wrong


def get_scores(cells: Cells, selector: Selector) -> Array:
    """Return each cell's score under a selector: higher is retained first, and NaN where it has no value."""
    values = cells.selectors.get(selector.column, cells.confidence)
    return values if selector.direction == "higher" else -values


def select_scored(cells: Cells, *selectors: Selector) -> Cells:
    """Select the answered cells that have a value of each selector."""
    blank = [np.isnan(get_scores(cells, selector)) for selector in selectors if selector.column != CONFIDENCE]
    return cells[~np.any(blank, axis=0)] if np.any(blank) else cells


@dataclass(frozen=True)
class Ranked:
    """A group's answered rows, ranked by one selector. Its cells and counts are weighted."""

    group: Group
    selector: Selector
    loss: str

    @cached_property
    def cells(self) -> Cells:
        return select_scored(self.group.weighted.answered, self.selector)

    @cached_property
    def score(self) -> Array:
        return get_scores(self.cells, self.selector)

    @cached_property
    def counts(self) -> Counts:
        group = self.group.weighted
        if self.score is group.answered.confidence and self.loss in ("zero_one", SHORTFALL):
            return group.counts
        return Counts.of(self.score, self.cells.rows, sum_cell_losses(self.cells, self.loss))

    @cached_property
    def labels(self) -> Array:
        """The rows of the sample at each score of `counts`."""
        if self.group.weighted is self.group:
            return self.counts.rows
        rows = select_scored(self.group.answered, self.selector).rows
        return Counts.of(self.score, rows, rows).rows

    def oracle(self, position: int | None = None) -> Counts:
        """Rank the rows by their loss, least first: all of them, or those tied at one position of the curve.

        Not for the loss `zero_one`, where the counts say it all.
        """
        cells = self.cells if position is None else self.cells[self.score == self.counts.score[position]]
        if (each := _get_row_losses(cells, self.loss)) is not None:
            return rank_by_loss(each, cells.rows)
        losses = np.concatenate([np.square(1 - cells.confidence), np.square(cells.confidence)])
        return rank_by_loss(losses, np.concatenate([cells.rows - cells.wrong, cells.wrong]))
