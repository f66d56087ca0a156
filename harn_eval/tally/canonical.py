"""From a builder to the tally: groups sorted by key, cells sorted within them, text as positions."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array, Counts, run_starts
from harn_eval.tally.builder import TallyBuilder, key_columns, stacked
from harn_eval.tally.cells import (
    AMOUNTS,
    CORE,
    COST_PER,
    EXCLUDED_COST,
    HASHED,
    KEY,
    MEASURES,
    POSITION,
    SAYS_EVENT,
    Cells,
    Status,
    key_order,
)
from harn_eval.tally.model import Amounts, Group, Key
from harn_eval.tally.text import group_names
from harn_eval.threads import in_parallel

# A group's packed rows by their `says_event`, which is None where they have none.
_Packed = dict[Any, list[Array]]
_CELL_TYPES = {"confidence": pl.Float64, "status": pl.UInt8, "rows": pl.Int64, "wrong": pl.Int64}


def settle(builder: TallyBuilder, raw: pl.DataFrame) -> tuple[list[str], list[Group], dict[str, pl.Series]]:
    """The key columns, the groups and the values of each text column. The builder is emptied.

    `raw` is the builder's `raw_keys()`, and its columns set the order of the keys.
    """
    columns = key_columns(raw)
    group_by = [name.removeprefix(KEY) for name in columns]
    clean = raw.with_columns(group_names(raw[KEY + name], name) for name in group_by)
    keys = clean.unique().sort(*columns, "_").with_row_index("group")
    numbered = raw.with_columns(clean.join(keys, on=clean.columns, maintain_order="left")["group"])

    def in_groups(frames: list[pl.DataFrame]) -> pl.DataFrame:
        frame, group = stacked([*frames, raw.clear().drop("_")]), pl.lit(0, pl.UInt32)
        frames.clear()
        if columns:  # The join sees the keys alone, so that it copies nothing else.
            own = frame.select(columns).join(numbered, on=columns, how="left", nulls_equal=True, maintain_order="left")
            group = pl.lit(own["group"])
        return frame.drop(columns).with_columns(group=group)

    builder.frames.append(pl.DataFrame(schema=_CELL_TYPES))
    cells, amounts = in_groups(builder.frames), in_groups(builder.amounts) if builder.amounts else None
    number_of = {row[:-1]: row[-1] for row in numbered.select(*columns, "group").iter_rows()}
    packed: list[_Packed] = [defaultdict(list) for _ in range(len(keys))]
    while builder.packed:
        key, parts = builder.packed.popitem()
        packed[number_of[tuple(map(dict(key).get, columns))]][dict(key).get(SAYS_EVENT)] += parts

    single_rows = sum(len(part) for own in packed for parts in own.values() for part in parts)
    rows = single_rows + cells["rows"].cast(pl.Float64).sum()
    if rows > limits.ROWS:
        detail = f"The counts add up to over {limits.ROWS:,} rows, the limit. Check the `count` column."
        raise RefusalError("too_many_rows", detail)
    count_type = np.dtype(np.int32 if rows < 2**31 else np.int64)

    cells = cells.select(name for name in cells.columns if name in CORE or not _all_null(cells[name]))
    sided = {side is not None for own in packed for side in own}
    if True in sided and SAYS_EVENT not in cells:
        cells = cells.with_columns(pl.lit(None, pl.Float64).alias(SAYS_EVENT))
    if single_rows and len(cells.columns) > len(CORE) + 1 + (sided == {True}):
        # Only some files had a finer key, so the packed rows join the others as ordinary cells.
        loose = (_as_cells(number, side, own.pop(side)) for number, own in enumerate(packed) for side in list(own))
        cells = stacked([cells, *loose])
    arrays, names = _sorted_cells(cells, count_type)
    own = by_group(arrays, len(keys))

    def unpack(number: int) -> dict[str, Array]:
        if None in packed[number]:
            return _with_packed(own[number], _unpacked(packed[number][None], count_type))
        return _with_sides(own[number], packed[number], count_type) if packed[number] else own[number]

    named = [dict(zip(group_by, values, strict=False)) for values in keys.select(*columns, "_").rows()]
    return group_by, as_groups(named, in_parallel(unpack, range(len(keys)), single_rows), amounts), names


def by_group(arrays: dict[str, Array], groups: int) -> list[dict[str, Array]]:
    """Each group's share of arrays that are sorted by `group`."""
    ends = np.searchsorted(arrays["group"], np.arange(groups + 1)).tolist()
    return [
        {name: values[start:end] for name, values in arrays.items() if name != "group"} for start, end in pairwise(ends)
    ]


def as_groups(keys: list[Key], columns: list[dict[str, Array]], amounts: pl.DataFrame | None) -> list[Group]:
    groups = [Group(key, Cells.of(own)) for key, own in zip(keys, columns, strict=True)]
    if amounts is None:
        return groups
    for name in (*AMOUNTS, EXCLUDED_COST, *COST_PER.values()):
        summed = amounts.filter(amount=name).group_by("group", "value").agg(pl.col("rows").cast(pl.Int64).sum())
        for group, own in zip(groups, by_group(as_arrays(summed.sort("group", "value"))[0], len(keys)), strict=True):
            if len(own["rows"]):
                group.amounts[name] = Amounts(own["value"], own["rows"])
    return groups


def as_arrays(frame: pl.DataFrame) -> tuple[dict[str, Array], dict[str, pl.Series]]:
    """The columns with text as positions, and the sorted distinct values of each text column."""
    frame, names = _with_positions(frame)
    return {column.name: _array(column) for column in frame}, names


def _array(column: pl.Series) -> Array:
    return (
        column.fill_null(np.nan if column.dtype.is_float() else -1).to_numpy()
        if column.has_nulls()
        else column.to_numpy()
    )


def _with_positions(frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    names = {text.name: text.drop_nulls().unique().sort() for text in frame if text.dtype == pl.String}
    positions = (
        pl.col(name).cast(pl.Enum(own)).to_physical().cast(pl.Int32).fill_null(-1) for name, own in names.items()
    )
    return frame.with_columns(positions) if names else frame, names


def _all_null(values: pl.Series) -> bool:
    return values.name != "group" and values.null_count() == len(values)


def _sorted_cells(cells: pl.DataFrame, count_type: np.dtype) -> tuple[dict[str, Array], dict[str, pl.Series]]:
    cells, names = _with_positions(
        cells.with_columns(pl.col(role).fill_null(-1) for role in (*HASHED, POSITION) if role in cells)
    )
    order = ["group", *key_order([name for name in cells.columns if name != "group"])]
    # Polars sorts several times faster with no column that is constant, and with no nulls to place.
    by = [name for name in order if name == "confidence" or cells[name].ne_missing(cells[name].first()).any()]
    has_nulls = any(cells[name].has_nulls() for name in by)
    cells = cells.sort(by, descending=[name == "confidence" for name in by], nulls_last=has_nulls)
    differs = (pl.col(name).ne_missing(pl.col(name).shift()) for name in order)
    starts = np.flatnonzero(cells.select(pl.any_horizontal(differs)).to_series().to_numpy())
    merges = len(starts) < len(cells)
    arrays = {name: _array(cells[name])[starts if merges else slice(None)] for name in order}
    for name in MEASURES:
        values = cells[name].to_numpy()
        arrays[name] = (np.add.reduceat(values, starts) if merges else values).astype(count_type)
    return arrays, names


def _unpacked(parts: list[Array], count_type: np.dtype) -> Counts:
    bits = np.concatenate(parts)
    parts.clear()
    # Inverted, an ascending sort puts the highest score first.
    np.invert(bits, out=bits).sort()
    np.invert(bits, out=bits)
    wrong = (bits.astype(np.uint8) & 1).astype(count_type)
    bits >>= np.uint64(1)
    score = bits.view(np.float64)
    if (score[1:] != score[:-1]).all():
        return Counts(score, np.ones(len(score), count_type), wrong)
    starts = run_starts(score)
    rows = np.diff(starts, append=len(score)).astype(count_type)
    return Counts(score[starts], rows, np.add.reduceat(wrong, starts, dtype=count_type))


def _as_cells(number: int, side: Any, parts: list[Array]) -> pl.DataFrame:
    counts = _unpacked(parts, np.dtype(np.int64))
    cells = pl.DataFrame({"confidence": counts.score, "rows": counts.rows, "wrong": counts.wrong})
    cells = cells if side is None else cells.with_columns(pl.lit(side, pl.Float64).alias(SAYS_EVENT))
    return cells.with_columns(status=pl.lit(0, pl.UInt8), group=pl.lit(number, pl.UInt32))


def _with_packed(cells: dict[str, Array], counts: Counts) -> dict[str, Array]:
    """A group's packed rows with its other cells, which are usually few or none."""
    status = np.zeros(len(counts.score), np.uint8)
    merged = {"confidence": counts.score, "status": status, "rows": counts.rows, "wrong": counts.wrong}
    if not len(cells["rows"]):
        return merged
    position = counts.cut(np.nan_to_num(cells["confidence"], nan=-1.0))
    tied = (counts.score[position - 1] == cells["confidence"]) & (cells["status"] == Status.ANSWERED)
    for name in ("rows", "wrong"):
        merged[name][position[tied] - 1] += cells[name][tied]
    return {name: np.insert(merged[name], position[~tied], cells[name][~tied]) for name in merged}


def _with_sides(cells: dict[str, Array], packed: _Packed, count_type: np.dtype) -> dict[str, Array]:
    """The same for a classifier of two classes, whose rows were packed apart by their answer."""
    pieces = []
    for side in (0.0, 1.0):
        own = {name: cells[name][cells[SAYS_EVENT] == side] for name in CORE}
        own = _with_packed(own, _unpacked(packed[side], count_type)) if side in packed else own
        pieces.append(own | {SAYS_EVENT: np.full(len(own["rows"]), side)})
    pieces.append({name: values[np.isnan(cells[SAYS_EVENT])] for name, values in cells.items()})
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in cells}
    # Each piece is sorted already, so a stable sort only has to merge them.
    order = np.lexsort([*([joined["status"]] if joined["status"].any() else []), -joined["confidence"]])
    return {name: values[order] for name, values in joined.items()}
