"""Finds copies among rows that have no id, from a hash of each of their cells.

A copy need not equal its row in every column: it may have been renumbered, given a `split`, or saved in another way.
So rows are compared whole, by each column alone, and by all the columns that can match.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.refusal import quote_all
from harn_eval.stats.copies import count_copies, count_shared_copies
from harn_eval.stats.counts import Array

# Beside the input's own columns, a table of hashes has these. The outcome includes the score.
WHOLE_ROW, GROUP, OUTCOME = "\0row", "\0group", "\0outcome"
_SAMPLE_ROWS = 10_000
# Two inputs can share fewer values merely because a table was cut in the middle of a block.
_FEWEST_VALUES = 5
# Values also repeat by design, as row numbers that start again in each file do. Such rows differ in outcome as often
# as any others, and copies never. These are shares of that chance rate, with room for values that meet by accident.
_SURELY_COPIES, _SURELY_DESIGN = 0.05, 0.5

# Takes how many rows of each input have each value. Returns the size that values have more often than chance allows.
FindSize = Callable[[Array], int | None]


@dataclass(frozen=True)
class Repeats:
    """More values than chance allows each come `times` times in some columns, and in every input."""

    columns: list[str]
    times: int
    # How many were seen, which in a large input is only a sample.
    values: int
    # How often the rows with one value differ in outcome, as a share of how often unrelated rows would.
    disagreement: float

    @property
    def compared_by(self) -> str:
        """An aside for a message, unless whole rows were compared."""
        if self.columns == [WHOLE_ROW]:
            return ""
        names = quote_all([name for name in self.columns if name != OUTCOME])
        return f" (compared by score and outcome{names and ', and by '}{names})"


@dataclass(eq=False)
class RowHashes:
    """The hashes of one input, by batch. Past the limit on rows it has none."""

    rows: int = 0
    batches: list[pl.DataFrame] = field(default_factory=list)
    # Whether the rows have units, or the study vouches for them, so that copies among themselves do no harm.
    may_repeat: bool = False
    # Every job of a sweep asks about the same other input.
    _shared: dict["RowHashes", Repeats | None] = field(default_factory=dict)

    def has_room(self, rows: int) -> bool:
        return self.rows + rows <= limits.WHOLE_ROWS

    def merge(self, later: "RowHashes") -> None:
        self.batches = self.batches + later.batches if self.has_room(later.rows) else []
        self.rows += later.rows
        self.may_repeat |= later.may_repeat

    def find_own_copies(self) -> Repeats | None:
        if self.may_repeat or not self.batches:
            return None
        return _find_copies([self._stack()], lambda sizes: count_copies(sizes[0]))

    def find_copies_in(self, other: "RowHashes") -> Repeats | None:
        if self.batches and other.batches and other not in self._shared:
            self._shared[other] = _find_copies([self._stack(), other._stack()], count_shared_copies)
        return self._shared.get(other)

    def _stack(self) -> pl.DataFrame:
        return pl.concat(self.batches, how="diagonal")


def _find_copies(inputs: list[pl.DataFrame], find_size: FindSize) -> Repeats | None:
    """Look for copies within one table of hashes, or between two."""
    rows = pl.concat(inputs, how="diagonal").fill_null(0).rechunk()
    sides = np.repeat(np.arange(len(inputs)), list(map(len, inputs)))
    names = [name for name in rows.columns if name not in (WHOLE_ROW, GROUP, OUTCOME)]

    def find(*columns: str) -> Repeats | None:
        return _find_repeats(rows, list(columns), sides, find_size)

    def is_by_design(columns: list[str]) -> bool:
        repeats = find(*columns)
        return repeats is not None and repeats.disagreement > _SURELY_DESIGN

    if (whole := find(WHOLE_ROW)) and not is_by_design(names):
        return whole
    alone = {name: find(name) for name in names}
    for repeats in filter(None, alone.values()):
        if repeats.disagreement <= _SURELY_COPIES:
            return repeats
    others = [name for name in names if not alone[name] and _can_match(inputs, name)]
    return None if is_by_design(others) else find(*others, OUTCOME)


def _can_match(inputs: list[pl.DataFrame], name: str) -> bool:
    """Whether some value of a column is in both inputs or, if there is only one, comes back after another value."""
    if not all(name in table for table in inputs):
        return False
    first, last = inputs[0][name], inputs[-1][name]
    if len(inputs) == 1:
        return first.n_unique() < len(first.rle())
    return first.is_in(last.implode()).any()


def _find_repeats(rows: pl.DataFrame, columns: list[str], sides: Array, find_size: FindSize) -> Repeats | None:
    keys = rows.select(GROUP, *columns).hash_rows().hash().to_numpy()
    # A sample by value keeps all the rows of a value together.
    sample = np.flatnonzero(keys <= 2**64 * _SAMPLE_ROWS // len(keys))
    values, first, value_of = np.unique(keys[sample], return_index=True, return_inverse=True)
    sizes = np.array([np.bincount(value_of, sides[sample] == side, len(values)) for side in range(sides[-1] + 1)])
    times = find_size(sizes)
    is_repeated = (sizes.sum(axis=0) == times) & sizes.all(axis=0)
    if not times or is_repeated.sum() < _FEWEST_VALUES:
        return None
    outcomes = rows[OUTCOME].to_numpy()[sample]
    is_mixed = np.bincount(value_of, outcomes != outcomes[first][value_of]) > 0
    shares = np.unique(outcomes, return_counts=True)[1] / len(outcomes)
    chance = 1 - np.sum(shares**times)
    disagreement = is_mixed[is_repeated].mean() / chance if chance else 0.0
    return Repeats(columns, times, int(is_repeated.sum()), disagreement)
