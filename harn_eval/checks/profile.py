"""A summary of a column, or of a few columns side by side, that is all that a check remembers of the rows.

Profiles merge, so neither the order of the rows nor their split into batches or workers changes their counts.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import polars as pl

from harn_eval.rows.cells import CellReader, Mask
from harn_eval.tally.row_hashes import RowHashes

MOST_VALUES = 5000
COUNT, _HASH = "_count", "_hash"
_HASHES = 2**64
Topic = TypeVar("Topic")


@dataclass
class Profile:
    rows: int = 0
    # The distinct values as text, each with its exact `COUNT`. Past `MOST_VALUES` they are a bottom-k sample:
    # the values with the lowest hashes. Polars' hash will do, since it is never stored.
    counts: pl.DataFrame = field(default_factory=pl.DataFrame)
    highest_hash: int = _HASHES - 1
    # Of a single column of numbers.
    least: float = math.inf
    greatest: float = -math.inf
    # The cells that a check has flagged: how many, and the place and value of the first.
    flagged: int = 0
    first_flagged: str = ""

    @property
    def is_complete(self) -> bool:
        """Whether `counts` has every value."""
        return self.highest_hash == _HASHES - 1

    @property
    def distinct(self) -> float:
        """How many distinct values there are. Unless the profile is complete, it is an estimate, good to about 1.5%."""
        return len(self.counts) * _HASHES / (self.highest_hash + 1)

    def values(self, column: str) -> pl.Series:
        return self.counts.get_column(column, default=pl.Series(dtype=pl.String))

    def add(self, cells: CellReader, columns: Mapping[str, pl.Series], where: Mask = True) -> None:
        """Counts some rows of these columns, which have one value for each row of `cells`."""
        frame = pl.DataFrame({**columns, **({} if cells.repeats is None else {COUNT: cells.repeats})})
        if isinstance(where, pl.Series):
            frame = frame.filter(where)
        if frame.is_empty():
            return
        self.rows += int(frame[COUNT].sum()) if COUNT in frame else len(frame)
        if len(columns) == 1 and (numbers := frame.to_series()).dtype.is_float() and numbers.count():
            self.least, self.greatest = min(self.least, numbers.min()), max(self.greatest, numbers.max())  # type: ignore[type-var,assignment]
        # Hashed twice, since the first hashes of several columns crowd near 0, which would bias `distinct` by a fifth.
        hashes = frame[list(columns)].hash_rows().hash().alias(_HASH)
        # One more than is kept shows that there are too many.
        lowest = hashes.filter(hashes <= self.highest_hash).unique().bottom_k(MOST_VALUES + 1)
        if lowest.is_empty():
            return
        groups = frame.with_columns(hashes).filter(hashes <= lowest.max()).group_by(_HASH)
        count = pl.col(COUNT).sum() if COUNT in frame else pl.len()
        counts = groups.agg(pl.col(*columns).first(), count.cast(pl.Int64).alias(COUNT))
        self._keep(counts.cast(dict.fromkeys(columns, pl.String)))

    def flag(self, cells: CellReader, column: str, where: pl.Series) -> None:
        if where.any():
            rows = cells.source_rows(where)
            self.flagged += len(rows)
            self.first_flagged = self.first_flagged or cells.describe(column, rows[0])

    def merge(self, later: "Profile") -> None:
        self.rows += later.rows
        self.highest_hash = min(self.highest_hash, later.highest_hash)
        self._keep(later.counts)
        self.least, self.greatest = min(self.least, later.least), max(self.greatest, later.greatest)
        self.flagged += later.flagged
        self.first_flagged = self.first_flagged or later.first_flagged

    def _keep(self, counts: pl.DataFrame) -> None:
        if counts.is_empty():
            return
        if len(self.counts):
            both = pl.concat([self.counts, counts], how="diagonal").filter(pl.col(_HASH) <= self.highest_hash)
            counts = both.group_by(_HASH).agg(pl.exclude(COUNT).first(), pl.col(COUNT).sum())
        self.counts = counts
        if len(counts) > MOST_VALUES:
            self.counts = counts.sort(_HASH).head(MOST_VALUES)
            self.highest_hash = self.counts[_HASH][-1]


class Profiles(dict[Hashable, Profile]):
    """The profiles of one read. Each check defines a frozen dataclass, whose instances say what is profiled."""

    def __init__(self) -> None:
        # The search for copies chooses its columns only once it has all the rows, so it keeps a hash of every cell.
        self.row_hashes = RowHashes()

    def __missing__(self, topic: Hashable) -> Profile:
        self[topic] = Profile()
        return self[topic]

    def of(self, kind: type[Topic]) -> dict[Topic, Profile]:
        return {topic: profile for topic, profile in self.items() if isinstance(topic, kind)}

    def merge(self, later: "Profiles") -> None:
        for topic, profile in later.items():
            self[topic].merge(profile)
        self.row_hashes.merge(later.row_hashes)
