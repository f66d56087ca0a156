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
from harn_eval.tally.model import PART, SELECTOR, Group, Tally

CONFIDENCE = "confidence"


def selectors_of(study: Study) -> list[Selector]:
    return list(dict.fromkeys(study.selectors or [Selector(column=CONFIDENCE, direction="higher")]))


def require_columns(tally: Tally, study: Study) -> None:
    """A stored tally has only the columns of the study that made it, and a column can be blank throughout."""
    needed = {SELECTOR + selector.column: selector.column for selector in selectors_of(study)}
    needed |= {PART + name: name for name in study.composition_by}
    needed |= {"loss": study.loss} if study.loss not in BUILT_IN_LOSSES else {}
    needed |= {"block": study.time_blocks} if study.time_blocks else {}
    present = {*tally.columns, *([SELECTOR + CONFIDENCE] if tally.has_confidence else [])}
    answered = any(len(group.answered["rows"]) for group in tally.groups)
    if answered and (absent := [name for column, name in needed.items() if column not in present]):
        remedy = "Remove it from the study, or use rows that have it."
        raise RefusalError("unmapped_columns", f"No answered row has a value of {listed(absent)}. {remedy}")


def cell_losses(cells: dict[str, Array], loss: str) -> Array:
    """The summed loss of each cell."""
    if loss == "zero_one":
        return cells["wrong"]
    if loss == "brier":
        return brier_loss(cells[CONFIDENCE], cells["rows"], cells["wrong"])
    return cells["loss"] * cells["rows"] if len(cells["rows"]) else cells["wrong"]


def scores(cells: dict[str, Array], selector: Selector) -> Array:
    """Higher is retained first. NaN where the selector has no value."""
    values = cells.get(SELECTOR + selector.column, cells[CONFIDENCE])
    return values if selector.direction == "higher" else -values


def chosen(cells: dict[str, Array], where: Array) -> dict[str, Array]:
    return {name: values[where] for name, values in cells.items()}


@dataclass(frozen=True)
class Ranked:
    group: Group
    selector: Selector
    loss: str

    @cached_property
    def cells(self) -> dict[str, Array]:
        cells = self.group.answered
        if self.selector.column == CONFIDENCE:
            return cells
        return chosen(cells, ~np.isnan(scores(cells, self.selector)))

    @cached_property
    def score(self) -> Array:
        return scores(self.cells, self.selector)

    @cached_property
    def counts(self) -> Counts:
        if (self.selector.column, self.selector.direction, self.loss) == (CONFIDENCE, "higher", "zero_one"):
            return self.group.counts
        return Counts.of(self.score, self.cells["rows"], cell_losses(self.cells, self.loss))

    def oracle(self, position: int | None = None) -> Counts:
        """The rows by their own loss, least first: all of them, or those tied at one position of the curve."""
        if self.loss == "zero_one":
            span = slice(None) if position is None else slice(position, position + 1)
            rows, wrong = int(self.counts.rows[span].sum()), int(self.counts.wrong[span].sum())
            return Counts(np.array([0.0, -1.0]), np.array([rows - wrong, wrong]), np.array([0, wrong]))
        cells = self.cells if position is None else chosen(self.cells, self.score == self.counts.score[position])
        if self.loss != "brier":
            return by_loss(cells.get("loss", cells[CONFIDENCE]), cells["rows"])
        losses = np.concatenate([np.square(1 - cells[CONFIDENCE]), np.square(cells[CONFIDENCE])])
        return by_loss(losses, np.concatenate([cells["rows"] - cells["wrong"], cells["wrong"]]))
