"""Finds copies among rows that have no id, from a hash of each of their cells.

A copy need not equal its row in every column: it may have been renumbered, given a `split`, or saved in another way.
So rows are compared whole, then by each column alone, then by the columns in which equal values were found:
all of them, and all but one.

Values also repeat by design, as row numbers do that start again in each file. What tells the two apart is the
outcome: copies share it, and rows that are alike by design differ in it about as often as any others.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.column_names import fold
from harn_eval.refusal import quote_all
from harn_eval.stats.copies import count_copies, count_shared_copies
from harn_eval.stats.counts import Array

# A table of hashes has these beside the input's own columns. The outcome is the verdict with the score.
WHOLE_ROW, GROUP, OUTCOME, VERDICT = "row", "group", "outcome", "verdict"
# About so many rows are compared, and more if a small input would otherwise have too few among them.
_SAMPLE_ROWS, _SAMPLE_OF_EACH = 10_000, 500
# Where a table was cut in two, the rows on each side of the cut can share a value.
_FEWEST_VALUES = 5


def name_hashes(column: str, kind: str = "cell") -> str:
    """Name a column of the table of hashes. One column of the input can have several kinds of hash."""
    return f"{kind}:{fold(column)}"


@dataclass(frozen=True)
class Repeats:
    """More values than chance allows each come `times` times in some columns, and in every input."""

    columns: list[str]
    times: int
    # How many of them have one outcome in all their rows. In a large input, only a sample is counted.
    values: int
    # How many have several outcomes, and how many would if their rows were drawn at random from their group.
    mixed: int
    mixed_by_chance: float

    @property
    def look_designed(self) -> bool:
        return self.mixed > 0.5 * self.mixed_by_chance

    @property
    def look_copied(self) -> bool:
        return self.mixed <= 0.05 * self.mixed_by_chance  # Unrelated rows can have equal values by accident.

    @property
    def always_agree(self) -> bool:
        """A stricter test, for where rows that are no copies would often agree too."""
        return self.mixed == 0 and self.mixed_by_chance >= 10

    @property
    def compared_by(self) -> str:
        """An aside for a message, unless whole rows were compared."""
        if self.columns == [WHOLE_ROW]:
            return ""
        names = quote_all(sorted({name.partition(":")[2] for name in self.columns}))
        return f" (compared by outcome and {names})"


@dataclass(eq=False)
class RowHashes:
    """The hashes of one input, by batch. Past the limit on rows it has none."""

    rows: int = 0
    batches: list[pl.DataFrame] = field(default_factory=list)
    # The columns that number the rows.
    row_numbers: set[str] = field(default_factory=set)
    # Whether the rows have units, or the study vouches for them, so that copies among themselves do no harm.
    may_repeat: bool = False
    # Every job of a sweep asks about the same other input.
    _shared: dict["RowHashes", Repeats | None] = field(default_factory=dict)

    def has_room(self, rows: int) -> bool:
        return self.rows + rows <= limits.WHOLE_ROWS

    def merge(self, later: "RowHashes") -> None:
        self.batches = self.batches + later.batches if self.has_room(later.rows) else []
        self.rows += later.rows
        self.row_numbers |= later.row_numbers
        self.may_repeat |= later.may_repeat

    def find_own_copies(self) -> Repeats | None:
        if self.may_repeat or not self.batches:
            return None
        return _find_copies([self])

    def find_copies_in(self, other: "RowHashes") -> Repeats | None:
        if self.batches and other.batches and other not in self._shared:
            self._shared[other] = _find_copies([self, other])
        return self._shared.get(other)


def _find_copies(inputs: list[RowHashes]) -> Repeats | None:
    """Look for copies within one input, or between two."""
    tables = [pl.concat(each.batches, how="diagonal") for each in inputs]
    rows = pl.concat(tables, how="diagonal")
    sides = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    names = [name for name in rows.columns if name not in (WHOLE_ROW, GROUP, OUTCOME, VERDICT)]
    row_numbers = inputs[0].row_numbers | inputs[-1].row_numbers
    values = [name for name in names if name not in row_numbers]
    share = max(_SAMPLE_ROWS / len(rows), _SAMPLE_OF_EACH / min(map(len, tables)))
    rows = _fill_from_renamed(rows, values, share).fill_null(0).rechunk()

    def find(columns: list[str], keys: Array | None = None, outcome: str = OUTCOME) -> Repeats | None:
        keys = _add_up(rows, [GROUP, *columns]) if keys is None else keys
        return _find_repeats(rows.select(GROUP, pl.col(outcome).alias(OUTCOME)), columns, keys, sides, share)

    if WHOLE_ROW in rows and (whole := find([WHOLE_ROW])):
        # With coarse scores, row numbers that start again are enough to make whole rows equal.
        repeats = find(names)
        is_by_design = repeats and repeats.look_designed and repeats.times == whole.times
        if not is_by_design or find(values):
            return whole
    for name in names:
        if not (repeats := find([name])):
            continue
        # In sorted files, row numbers mostly go with the same outcome.
        are_copies = repeats.always_agree if name in row_numbers else repeats.look_copied
        if are_copies:
            return repeats
        # The same answers may have been set aside with new scores, as after calibration.
        rescored = find([name], outcome=VERDICT) if len(inputs) == 2 and name not in row_numbers else None
        if rescored and rescored.always_agree:
            return rescored
    others = [name for name in values if _can_match(tables, name)]
    total = _add_up(rows, [GROUP, *others])
    for left_out in [[], *([name] for name in others)]:
        kept = [name for name in others if name not in left_out]
        if len(kept) > 1 and (repeats := find(kept, total - _add_up(rows, left_out))) and repeats.look_copied:
            return repeats
    return None


def _add_up(rows: pl.DataFrame, columns: list[str]) -> Array:
    """Hash some columns together. It is a sum, so that a column can be taken out again."""
    hashes = (rows[name].hash(seed=rows.get_column_index(name)).to_numpy() for name in columns)
    return sum(hashes, np.zeros(len(rows), np.uint64))


def _fill_from_renamed(rows: pl.DataFrame, names: list[str], share: float) -> pl.DataFrame:
    """Where rows lack a column, fill it from the other such column that has the most of its values."""
    partial = [name for name in names if rows[name].has_nulls()]
    if len(partial) < 2:
        return rows
    cells = rows.select(partial).unpivot().filter(pl.col("value") <= share * 2.0**64).unique()
    # A value that many columns have says nothing of which two are the same.
    cells = cells.filter(pl.len().over("value") == 2)
    pairs = cells.join(cells, on="value").filter(pl.col("variable") != pl.col("variable_right"))
    best = pairs.group_by("variable").agg(pl.col("variable_right").mode().min())
    return rows.with_columns(pl.coalesce(name, other) for name, other in best.iter_rows())


def _can_match(inputs: list[pl.DataFrame], name: str) -> bool:
    """Whether some value of a column is in both inputs or, if there is only one, comes back after another value."""
    if not all(name in table for table in inputs):
        return False
    first, last = inputs[0][name], inputs[-1][name]
    if len(inputs) == 1:
        return first.n_unique() < len(first.rle())
    return first.is_in(last.implode()).any()


def _find_repeats(rows: pl.DataFrame, columns: list[str], keys: Array, sides: Array, share: float) -> Repeats | None:
    # A sample by value keeps all the rows of a value together.
    sample = np.flatnonzero(keys <= share * 2.0**64)
    values, value_of = np.unique(keys[sample], return_inverse=True)
    sizes = np.array([np.bincount(value_of, sides[sample] == side, len(values)) for side in range(sides[-1] + 1)])
    times = count_copies(sizes[0]) if len(sizes) == 1 else count_shared_copies(sizes)
    is_repeated = (sizes.sum(axis=0) == times) & sizes.all(axis=0)
    if not times or is_repeated.sum() < _FEWEST_VALUES:
        return None
    outcomes = rows[OUTCOME].to_numpy()[sample]
    first = np.unique(value_of, return_index=True)[1]
    is_mixed = (np.bincount(value_of, outcomes != outcomes[first][value_of]) > 0)[is_repeated]
    by_chance = _expect_mixed(rows, rows[GROUP].gather(sample[first[is_repeated]]), times)
    return Repeats(columns, times, int((~is_mixed).sum()), int(is_mixed.sum()), by_chance)


def _expect_mixed(rows: pl.DataFrame, groups: pl.Series, times: int) -> float:
    """Draw `times` rows at random from each of these groups. How many draws would have several outcomes?"""
    counts = rows.group_by(GROUP, OUTCOME).len()
    chances = counts.group_by(GROUP).agg(mixed=1 - ((pl.col("len") / pl.col("len").sum()) ** times).sum())
    return float(groups.to_frame().join(chances, on=GROUP)["mixed"].sum())
