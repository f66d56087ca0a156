"""A tally in the making. Builders merge by addition, in any order."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.stats.counts import Array
from harn_eval.tally.cells import (
    AMOUNTS,
    CORE,
    EXCLUDED_COST,
    EXCLUSIONS,
    HASHED,
    KEY,
    MEASURES,
    POSITION,
    SAYS_EVENT,
    UNITS,
)
from harn_eval.tally.piles import Pile, places_by_number
from harn_eval.tally.text import repeats_heavily

RawKey = tuple[tuple[str, str | None], ...]
_PACKED_FROM_ROWS = 20_000
_SMALL_TABLE = 5000
# The allocator hands an array this long back to the system, where it would keep many short ones.
_RETURNED_WHEN_FREED = 4_300_000


def key_columns(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith(KEY)]


def added_up(frame: pl.DataFrame) -> pl.DataFrame:
    """One cell for each distinct combination of everything but the counts."""
    return frame.lazy().group_by(pl.exclude(MEASURES)).agg(pl.col(MEASURES).sum()).collect()


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal")


def hashes(text: pl.Expr) -> pl.Expr:
    """63 bits of XXH3, which unlike Polars' own hash is the same in every version."""
    from polars_hash import NonCryptographicHashingNameSpace

    return (NonCryptographicHashingNameSpace(text).xxh3_64() // 2).cast(pl.Int64)


def hashed(frame: pl.DataFrame) -> pl.DataFrame:
    """With hashes in place of ids and the like, whose text is the user's and must not be stored."""
    roles = [role for role in HASHED if frame.schema.get(role) == pl.String]
    return frame.with_columns(hashes(pl.col(role)) for role in roles) if roles else frame


def split_amounts(frame: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The frame without cost and latency, and for each of those the rows by group and value."""
    names = [name for name in AMOUNTS if name in frame]
    if not names:
        return frame, []
    is_row = pl.col("status") < EXCLUSIONS[0] if "status" in frame else pl.lit(True)
    sources = [(name, name, is_row) for name in names]
    sources += [(EXCLUDED_COST, "cost", ~is_row)] if "cost" in frame and "status" in frame else []
    rows = (pl.col("rows").cast(pl.Int64).sum() if "rows" in frame else pl.len()).cast(pl.Int64)
    amounts = [
        frame.lazy()
        .filter(among, pl.col(column).is_not_null())
        .group_by(*keys, value=column)
        .agg(rows=rows)
        .with_columns(amount=pl.lit(name))
        for name, column, among in sources
    ]
    return frame.drop(names), pl.collect_all(amounts)


@dataclass
class TallyBuilder:
    # Cells with their key columns as text, as the rows gave them.
    frames: list[pl.DataFrame] = field(default_factory=list)
    # Rows that have a unit or a position. They seldom repeat, so adding them up would only cost time.
    piles: list[Pile] = field(default_factory=list)
    # Their costs and latencies, by name, in the column `value`.
    piled_amounts: list[tuple[str, Pile]] = field(default_factory=list)
    # Other costs and latencies, as `split_amounts` gives them.
    amounts: list[pl.DataFrame] = field(default_factory=list)
    # Single rows whose scores hardly repeat, as the score's bits followed by the error bit.
    # Sorting those once is several times faster than hashing them, in a third of the memory.
    packed: dict[RawKey, list[Array]] = field(default_factory=dict)
    # The most groups that one batch had, for a quick refusal.
    most_groups: int = 0
    # For each key, how many of its last parts are still to be joined, and their rows.
    _short: dict[RawKey, tuple[int, int]] = field(default_factory=dict)
    # The cells that were left after the last compaction, and those added since.
    _settled: int = 0
    _fresh: int = 0

    def add_rows(self, frame: pl.DataFrame) -> None:
        """Add checked rows. Without `status` they are all answered, and without `rows` each is one."""
        keys = key_columns(frame)
        frame = hashed(frame)
        if "rows" in frame:
            frame = frame.with_columns(pl.col("wrong") * pl.col("rows"))
        # For a small table, adding up its rows first would take longer than sorting them all.
        is_small = len(frame) < _SMALL_TABLE and self.is_empty
        if (is_small or {*UNITS, POSITION} & set(frame.columns)) and len(frame):
            return self._pile(frame, keys)
        frame, amounts = split_amounts(frame, keys)
        self.amounts += amounts
        plain = set(frame.columns) <= {*keys, *CORE, SAYS_EVENT} - {"rows"}
        if plain and len(frame) >= _PACKED_FROM_ROWS and not repeats_heavily(frame["confidence"]):
            if "status" in frame:
                self._pack(frame.filter(pl.col("status") == 0), keys)
                frame = frame.filter(pl.col("status") != 0)
            else:
                return self._pack(frame, keys)
        cells = frame
        if "rows" not in frame:
            # The lazy engine groups in half the time of the eager one.
            cells = frame.lazy().group_by(pl.exclude("wrong")).agg(pl.col("wrong").sum(), rows=pl.len()).collect()
        if "status" not in cells:
            cells = cells.with_columns(status=pl.lit(0, pl.UInt8))
        self.add_cells(cells)
        if keys and len(cells) > limits.GROUPS:
            self.most_groups = max(self.most_groups, cells.n_unique(keys))

    def _pile(self, frame: pl.DataFrame, keys: list[str]) -> None:
        names = [name for name in AMOUNTS if name in frame]
        is_plain = "rows" not in frame and not ("status" in frame and (frame["status"] >= int(EXCLUSIONS[0])).any())
        varied = [name for name in names if is_plain and not frame[name].has_nulls() and len(frame) > _PACKED_FROM_ROWS]
        cells, amounts = split_amounts(frame.drop(varied), keys)
        pile = Pile.of(cells, keys)
        self.piles.append(pile)
        self.amounts += amounts
        self.piled_amounts += [(name, replace(pile, cells=frame.select(value=name))) for name in varied]
        self.most_groups = max(self.most_groups, len(pile.keys))

    def _pack(self, frame: pl.DataFrame, keys: list[str]) -> None:
        if frame.is_empty():
            return
        bits = frame["confidence"].to_numpy().view(np.uint64) << np.uint64(1)
        bits |= frame["wrong"].to_numpy()
        sides = [SAYS_EVENT] if SAYS_EVENT in frame else []
        keys = [*keys, *sides]
        if not keys:
            return self._keep((), bits)
        pile = Pile.of(frame, keys)
        self.most_groups = max(self.most_groups, len(pile.keys) // (2 if sides else 1))
        for values, places in zip(pile.keys.iter_rows(), places_by_number(pile.key_of, len(pile.keys)), strict=True):
            self._keep(tuple(zip(keys, values, strict=False)), bits.take(places))

    def _keep(self, key: RawKey, bits: Array) -> None:
        parts = self.packed.setdefault(key, [])
        parts.append(bits)
        count, rows = self._short.get(key, (0, 0))
        count, rows = count + 1, rows + len(bits)
        if rows >= _RETURNED_WHEN_FREED and count > 1:
            parts[-count:] = [np.concatenate(parts[-count:])]
        self._short[key] = (count, rows) if rows < _RETURNED_WHEN_FREED else (0, 0)

    def add_cells(self, cells: pl.DataFrame) -> None:
        self.frames.append(cells.with_columns(pl.col(MEASURES).cast(pl.Int64)))
        self._fresh += 0 if "id" in cells or POSITION in cells else len(cells)
        if self._fresh > max(500_000, 3 * self._settled):
            self.frames = [added_up(stacked(self.frames))]
            self._settled, self._fresh = len(self.frames[0]), 0

    def merge(self, other: "TallyBuilder") -> None:
        self.amounts += other.amounts
        self.piles += other.piles
        self.piled_amounts += other.piled_amounts
        for frame in other.frames:
            self.add_cells(frame)
        for key, parts in other.packed.items():
            for part in parts:
                self._keep(key, part)

    @property
    def is_empty(self) -> bool:
        return not (self.packed or self.piles or any(map(len, self.frames)))

    def cells(self) -> pl.DataFrame:
        """The keys of the cells that are not packed."""
        frames = [*self.frames, *(pile.spelled_out() for pile in self.piles)]
        return stacked([frame.drop(MEASURES, strict=False) for frame in frames] or [pl.DataFrame()])

    def raw_keys(self) -> pl.DataFrame:
        """The distinct keys so far, before they are trimmed. The column `_` keeps a row where there are none."""
        frames = [frame.select(*key_columns(frame), _=pl.col("rows") * 0).unique() for frame in self.frames]
        frames += [pile.keys for pile in self.piles]
        if self.packed:
            names = dict.fromkeys((name for key in self.packed for name, _ in key if name != SAYS_EVENT), pl.String)
            frames.append(pl.DataFrame([dict(key, _=0) for key in self.packed], {**names, "_": pl.Int64}))
        return stacked(frames).unique()
