"""A tally in the making. Builders merge by addition, in any order."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval.stats.counts import Array
from harn_eval.tally.cells import (
    AMOUNTS,
    CORE,
    EXCLUDED_COST,
    EXCLUSIONS,
    HASHED,
    MEASURES,
    POSITION,
    SAYS_EVENT,
    UNITS,
)
from harn_eval.tally.raw_keys import RAW_KEY, RawKeys
from harn_eval.tally.sorting import places_by_number
from harn_eval.text import hashes, repeats_heavily

# A raw key's number, and `says_event` where the rows have it.
_Pack = tuple[int, int | None]
_PACKED_FROM_ROWS = 20_000
_PARTED_FROM_ROWS = 5000
_SMALL_TABLE = 5000
# The allocator hands an array this long back to the system, where it would keep many short ones.
_RETURNED_WHEN_FREED = 4_300_000


def added_up(frame: pl.DataFrame) -> pl.DataFrame:
    """One cell for each distinct combination of everything but the counts."""
    return frame.lazy().group_by(pl.exclude(MEASURES)).agg(pl.col(MEASURES).sum()).collect()


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal")


def hashed(frame: pl.DataFrame) -> pl.DataFrame:
    """With hashes in place of ids and the like, whose text is the user's and must not be stored."""
    roles = [role for role in HASHED if frame.schema.get(role) == pl.String]
    return frame.with_columns(hashes(pl.col(role)) for role in roles) if roles else frame


def split_amounts(frame: pl.DataFrame, key: str, *, add_up: bool) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """The frame without cost and latency, and by name the `key` and `value` of each, with its `rows` if added up."""
    if not (names := [name for name in AMOUNTS if name in frame]):
        return frame, {}
    is_row = pl.col("status") < EXCLUSIONS[0] if "status" in frame else pl.lit(True)
    sources = {name: (name, is_row) for name in names}
    if "cost" in frame and "status" in frame:
        sources[EXCLUDED_COST] = ("cost", ~is_row)
    rows = (pl.col("rows").cast(pl.Int64).sum() if "rows" in frame else pl.len()).cast(pl.Int64)
    amounts = {}
    for name, (column, among) in sources.items():
        part = frame.lazy().filter(among, pl.col(column).is_not_null()).select(key, "^(rows|weight)$", value=column)
        amounts[name] = (
            part.group_by(pl.exclude("rows")).agg(rows=rows).collect() if add_up else part.collect(engine="in-memory")
        )
    return frame.drop(names), amounts


@dataclass
class TallyBuilder:
    """Its frames have `RAW_KEY` in place of the key columns."""

    keys: RawKeys = field(default_factory=RawKeys)
    # Cells that are added up from time to time.
    frames: list[pl.DataFrame] = field(default_factory=list)
    # Rows that have a unit or a position. They seldom repeat, so adding them up would only cost time.
    # Without `status` they are all answered, and without `rows` each is one row.
    unsorted_rows: list[pl.DataFrame] = field(default_factory=list)
    # Costs and latencies by name, each in the column `value`.
    amounts: list[tuple[str, pl.DataFrame]] = field(default_factory=list)
    # Single rows whose scores hardly repeat, as the score's bits followed by the error bit.
    # Sorting those once is several times faster than hashing them, in a third of the memory.
    packed: dict[_Pack, list[Array]] = field(default_factory=dict)
    # For each pack, how many of its last parts are still to be joined, and their rows.
    _short: dict[_Pack, tuple[int, int]] = field(default_factory=dict)
    # The cells that were left after the last compaction, and those added since.
    _compacted_cells: int = 0
    _new_cells: int = 0

    def add_rows(self, frame: pl.DataFrame) -> None:
        """Add checked rows. Without `status` they are all answered, and without `rows` each is one."""
        # For a small table, adding up its rows first would take longer than sorting them all.
        skips_adding_up = (len(frame) < _SMALL_TABLE and self.is_empty) or bool({*UNITS, POSITION} & set(frame.columns))
        frame = self.keys.coded(hashed(frame))
        if "rows" in frame:
            frame = frame.with_columns(pl.col("wrong") * pl.col("rows"))
        frame, amounts = split_amounts(frame, RAW_KEY, add_up=not skips_adding_up or "rows" in frame)
        self.amounts += [(name, part) for name, whole in amounts.items() for part in self._split_by_key(whole)]
        if skips_adding_up:
            return self.unsorted_rows.extend(self._split_by_key(frame))
        plain = set(frame.columns) <= {RAW_KEY, *CORE, SAYS_EVENT} - {"rows"}
        if plain and len(frame) >= _PACKED_FROM_ROWS and not repeats_heavily(frame["confidence"]):
            if "status" not in frame:
                return self._pack(frame)
            self._pack(frame.filter(pl.col("status") == 0))
            frame = frame.filter(pl.col("status") != 0)
        if "rows" not in frame:
            # The lazy engine groups in half the time of the eager one.
            frame = frame.lazy().group_by(pl.exclude("wrong")).agg(pl.col("wrong").sum(), rows=pl.len()).collect()
        self._add_coded(frame if "status" in frame else frame.with_columns(status=pl.lit(0, pl.UInt8)))

    def _split_by_key(self, frame: pl.DataFrame) -> list[pl.DataFrame]:
        """Large groups are sorted apart. Splitting their rows now, while they are in the cache, saves a copy."""
        if len(frame) < _PARTED_FROM_ROWS * len(self.keys) or len(self.keys) == 1:
            return [frame] if len(frame) else []
        parts = places_by_number(frame[RAW_KEY].to_numpy(), len(self.keys))
        return [frame[pl.Series(places.astype(np.uint32))] for places in parts if len(places)]

    def _pack(self, frame: pl.DataFrame) -> None:
        for (side,), part in frame.group_by(SAYS_EVENT) if SAYS_EVENT in frame else [((None,), frame)]:
            bits = part["confidence"].to_numpy().view(np.uint64) << np.uint64(1)
            bits |= part["wrong"].to_numpy()
            for number, places in enumerate(places_by_number(part[RAW_KEY].to_numpy(), len(self.keys))):
                if len(places):
                    self._keep((number, side), bits.take(places))

    def _keep(self, pack: _Pack, bits: Array) -> None:
        parts = self.packed.setdefault(pack, [])
        parts.append(bits)
        count, rows = self._short.get(pack, (0, 0))
        count, rows = count + 1, rows + len(bits)
        if rows >= _RETURNED_WHEN_FREED and count > 1:
            parts[-count:] = [np.concatenate(parts[-count:])]
        self._short[pack] = (count, rows) if rows < _RETURNED_WHEN_FREED else (0, 0)

    def add_cells(self, cells: pl.DataFrame) -> None:
        self._add_coded(self.keys.coded(cells))

    def add_amounts(self, amounts: Iterable[tuple[str, pl.DataFrame]]) -> None:
        """Each has a name, and the key columns, `value` and `rows`."""
        self.amounts += [(name, self.keys.coded(frame)) for name, frame in amounts]

    def _add_coded(self, cells: pl.DataFrame) -> None:
        self.frames.append(cells.cast({RAW_KEY: pl.UInt32, "rows": pl.Int64, "wrong": pl.Int64}))
        self._new_cells += 0 if "id" in cells or POSITION in cells else len(cells)
        if self._new_cells > max(500_000, 3 * self._compacted_cells):
            self.frames = [added_up(stacked(self.frames))]
            self._compacted_cells, self._new_cells = len(self.frames[0]), 0

    def merge(self, other: "TallyBuilder") -> None:
        numbers = self.keys.merge(other.keys)

        def renumber(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.with_columns(pl.Series(RAW_KEY, numbers.take(frame[RAW_KEY].to_numpy())))

        self.amounts += [(name, renumber(frame)) for name, frame in other.amounts]
        self.unsorted_rows += map(renumber, other.unsorted_rows)
        for frame in other.frames:
            self._add_coded(renumber(frame))
        for (number, side), parts in other.packed.items():
            for part in parts:
                self._keep((int(numbers[number]), side), part)

    @property
    def is_empty(self) -> bool:
        return not self.keys

    def cells(self) -> pl.DataFrame:
        """The keys of the cells that are not packed, with the groups spelled out."""
        frames = [frame.drop(MEASURES, strict=False) for frame in (*self.frames, *self.unsorted_rows)]
        if not frames:
            return pl.DataFrame()
        cells = stacked([frame.cast({RAW_KEY: pl.UInt32}) for frame in frames])
        return cells.select(*(text.gather(cells[RAW_KEY]) for text in self.keys.spelled()), pl.exclude(RAW_KEY))
