"""Collects checked rows for a tally. Builders merge by addition, in any order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval.stats.numbering import sample_distinct
from harn_eval.tally.canonical import make_groups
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
from harn_eval.tally.group_keys import KEY_CODE, KeyEncoder
from harn_eval.tally.model import Group
from harn_eval.tally.sorting import find_positions
from harn_eval.text import hash_texts, repeats_heavily

# What packed rows are kept apart by: their key code, and `says_event` where they have it.
_PackKey = tuple[int, int | None]
# Fewer rows are simply added up, whether or not they repeat.
_MANY_ROWS = 20_000
_PARTED_FROM_ROWS = 10_000
_SMALL_TABLE = 5000


def _add_up(frame: pl.DataFrame) -> pl.DataFrame:
    """Sum the counts of the cells that agree on everything else."""
    return frame.lazy().group_by(pl.exclude(MEASURES)).agg(pl.col(MEASURES).sum()).collect()


def _hardly_repeats(numbers: pl.Series) -> bool:
    """Whether they look continuous. Adding up their rows would then only cost time."""
    bits = numbers.drop_nulls().to_numpy().view(np.int64)
    return len(bits) >= _MANY_ROWS and sample_distinct(bits)[1] < 0.01


def _filter(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """As `frame.filter`, which takes twice as long to start a query."""
    return pl.DataFrame([column.filter(mask) for column in frame])


def stack_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal")


def hash_units(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace ids, clusters and the like by hashes, since their text is the user's and must not be stored."""
    roles = [role for role in HASHED if frame.schema.get(role) == pl.String]
    # Given the whole frame, Polars would first copy all of its text into one piece.
    return frame.with_columns(frame[roles].select(hash_texts(pl.all()))) if roles else frame


def split_amounts(frame: pl.DataFrame, key: str, *, add_up: bool) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """Take cost and latency out of a frame. Each becomes a frame of `key` and `value`, with `rows` if added up."""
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
        if add_up and ("rows" in frame or not _hardly_repeats(frame[column])):
            amounts[name] = part.group_by(pl.exclude("rows")).agg(rows=rows).collect()
        else:
            amounts[name] = part.collect(engine="in-memory")
    return frame.drop(names), amounts


@dataclass
class TallyBuilder:
    """Holds the rows so far in whichever form is cheapest. Its frames have `KEY_CODE` in place of the key columns."""

    keys: KeyEncoder = field(default_factory=KeyEncoder)
    # Cells that are added up from time to time.
    frames: list[pl.DataFrame] = field(default_factory=list)
    # Rows that have a unit, a position or a continuous number. They seldom repeat, so they are not added up.
    # Without `status` they are all answered, and without `rows` each is one row.
    unsorted_rows: list[pl.DataFrame] = field(default_factory=list)
    # Costs and latencies by name, each in the column `value`.
    amounts: list[tuple[str, pl.DataFrame]] = field(default_factory=list)
    # Single rows whose scores hardly repeat, as the score's bits followed by the error bit.
    # Sorting those once is several times faster than hashing them, in a third of the memory.
    packed: dict[_PackKey, bytearray] = field(default_factory=lambda: defaultdict(bytearray))
    # The cells that were left after the last compaction, and those added since.
    _compacted_cells: int = 0
    _new_cells: int = 0

    def add_rows(self, frame: pl.DataFrame) -> None:
        """Add checked rows. Without `status` they are all answered, and without `rows` each is one."""
        # For a small table, adding up its rows first would take longer than sorting them all.
        skips_adding_up = (len(frame) < _SMALL_TABLE and self.is_empty) or bool({*UNITS, POSITION} & set(frame.columns))
        frame = self.keys.encode(hash_units(frame))
        if "rows" in frame:
            frame = frame.with_columns(pl.col("wrong") * pl.col("rows"))
        frame, amounts = split_amounts(frame, KEY_CODE, add_up=not skips_adding_up or "rows" in frame)
        self.amounts += [(name, part) for name, whole in amounts.items() for part in self._split_by_key(whole)]
        plain = set(frame.columns) <= {KEY_CODE, *CORE, SAYS_EVENT} - {"rows"}
        if plain and (self.packed or (len(frame) >= _MANY_ROWS and not repeats_heavily(frame["confidence"]))):
            if "status" in frame:
                is_answered = frame["status"] == 0
                self.unsorted_rows.append(_filter(frame, ~is_answered))
                frame = _filter(frame, is_answered)
            self._pack(frame)
        elif skips_adding_up or any(_hardly_repeats(column) for column in frame if column.dtype == pl.Float64):
            self.unsorted_rows += self._split_by_key(frame)
        else:
            if "rows" not in frame:
                # The lazy engine groups in half the time of the eager one.
                frame = frame.lazy().group_by(pl.exclude("wrong")).agg(pl.col("wrong").sum(), rows=pl.len()).collect()
            self._add_encoded(frame if "status" in frame else frame.with_columns(status=pl.lit(0, pl.UInt8)))

    def _split_by_key(self, frame: pl.DataFrame) -> list[pl.DataFrame]:
        """Split the rows of large groups now. They are sorted apart, so this saves a copy of them all later."""
        if len(frame) < _PARTED_FROM_ROWS * len(self.keys) or len(self.keys) == 1:
            return [frame] if len(frame) else []
        masks = (frame[KEY_CODE] == code for code in range(len(self.keys)))
        return [_filter(frame, mask) for mask in masks if mask.any()]

    def _pack(self, frame: pl.DataFrame) -> None:
        for (side,), part in frame.group_by(SAYS_EVENT) if SAYS_EVENT in frame else [((None,), frame)]:
            bits = part["confidence"].to_numpy().view(np.uint64) << np.uint64(1)
            bits |= part["wrong"].to_numpy()
            for number, places in enumerate(find_positions(part[KEY_CODE].to_numpy(), len(self.keys))):
                if len(places):
                    self.packed[number, side] += bits.take(places).data

    def add_cells(self, cells: pl.DataFrame) -> None:
        self._add_encoded(self.keys.encode(cells))

    def add_amounts(self, amounts: Iterable[tuple[str, pl.DataFrame]]) -> None:
        """Add costs or latencies, each as its name and a frame of the key columns, `value` and `rows`."""
        self.amounts += [(name, self.keys.encode(frame)) for name, frame in amounts]

    def _add_encoded(self, cells: pl.DataFrame) -> None:
        self.frames.append(cells.cast({KEY_CODE: pl.UInt32, "rows": pl.Int64, "wrong": pl.Int64}))
        self._new_cells += 0 if "id" in cells or POSITION in cells else len(cells)
        if self._new_cells > max(500_000, 3 * self._compacted_cells):
            self.frames = [_add_up(stack_frames(self.frames))]
            self._compacted_cells, self._new_cells = len(self.frames[0]), 0

    def merge(self, other: "TallyBuilder") -> None:
        numbers = self.keys.merge(other.keys)

        def renumber(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.with_columns(pl.Series(KEY_CODE, numbers.take(frame[KEY_CODE].to_numpy())))

        self.amounts += [(name, renumber(frame)) for name, frame in other.amounts]
        self.unsorted_rows += map(renumber, other.unsorted_rows)
        for frame in other.frames:
            self._add_encoded(renumber(frame))
        for (number, side), bits in other.packed.items():
            self.packed[int(numbers[number]), side] += bits

    @property
    def is_empty(self) -> bool:
        return not self.keys

    def cells(self) -> pl.DataFrame:
        """Return the keys of the cells that are not packed, with their group columns as text."""
        frames = [frame.drop(MEASURES, strict=False) for frame in (*self.frames, *self.unsorted_rows)]
        if not frames:
            return pl.DataFrame()
        cells = stack_frames([frame.cast({KEY_CODE: pl.UInt32}) for frame in frames])
        return cells.select(*(text.gather(cells[KEY_CODE]) for text in self.keys.decode()), pl.exclude(KEY_CODE))

    def finish(self) -> tuple[list[str], list[Group], dict[str, pl.Series]]:
        """Empty the builder, and return the tally's `group_by`, `groups` and `names`."""
        frames = self.unsorted_rows + ([stack_frames(self.frames)] if self.frames else [])
        self.unsorted_rows, self.frames = [], []
        return make_groups(self.keys, frames, self.packed, self.amounts)
