"""From a builder to the tally: groups sorted by key, cells sorted within them, text as positions."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.numbering import run_starts
from harn_eval.tally.builder import TallyBuilder, stacked
from harn_eval.tally.cells import (
    AMOUNTS,
    CORE,
    COST_PER,
    EXCLUDED_COST,
    KEY,
    SAYS_EVENT,
    Cells,
    Status,
)
from harn_eval.tally.model import Amounts, Group, Key
from harn_eval.tally.order import Columns
from harn_eval.tally.raw_keys import RAW_KEY
from harn_eval.tally.sorting import sorted_by_group
from harn_eval.text import group_names
from harn_eval.threads import in_parallel

# A group's packed rows by their `says_event`, which is None where they have none.
_Packed = dict[Any, list[Array]]


def settle(builder: TallyBuilder) -> tuple[list[str], list[Group], dict[str, pl.Series]]:
    """The key columns, the groups and the values of each text column. The builder is emptied."""
    group_by = [name.removeprefix(KEY) for name in builder.keys.columns]
    spelled = (group_names(text, name).to_list() for name, text in zip(group_by, builder.keys.spelled(), strict=True))
    clean = list(zip(*spelled, strict=True)) if group_by else [()]
    keys = {key: number for number, key in enumerate(sorted(set(clean)))}
    group_of = np.array([keys[key] for key in clean], np.min_scalar_type(len(keys)))
    frames = builder.unsorted_rows + ([stacked(builder.frames)] if builder.frames else [])
    builder.unsorted_rows, builder.frames = [], []
    packed: list[_Packed] = [defaultdict(list) for _ in range(len(keys))]
    while builder.packed:
        (number, side), parts = builder.packed.popitem()
        packed[group_of[number]][side] += parts

    single_rows = sum(len(part) for sides in packed for parts in sides.values() for part in parts)
    count_type = _count_type(frames, single_rows)
    blanks = _blanks(frames, count_type)
    names = {name: values for name, values in _names(frames).items() if name in blanks}
    sided = {side is not None for sides in packed for side in sides}
    blanks |= {SAYS_EVENT: np.array([np.nan])} if True in sided else {}
    loose: Iterable[Columns] = ()
    if single_rows and len(blanks) > len(CORE) + (sided == {True}):
        # Only some files had a finer key, so the packed rows join the others as ordinary cells.
        loose = (
            _as_cells(number, side, sides.pop(side)) for number, sides in enumerate(packed) for side in list(sides)
        )
    cells = sorted_by_group(chain(_assign_groups(group_of, frames, names, blanks), loose), blanks, len(keys))

    def unpack(number: int) -> Columns:
        if None in packed[number]:
            return _with_packed(cells[number], _unpack(packed[number][None], count_type))
        return _with_sides(cells[number], packed[number], count_type) if packed[number] else cells[number]

    named = [dict(zip(group_by, values, strict=False)) for values in keys]
    by_name = defaultdict(list)
    while builder.amounts:
        name, frame = builder.amounts.pop()
        by_name[name].append(frame)
    amounts = {
        name: _assign_groups(group_of, parts, {}, ("value", "rows", "weight")) for name, parts in by_name.items()
    }
    return group_by, as_groups(named, in_parallel(unpack, range(len(keys)), single_rows), amounts), names


def _assign_groups(
    group_of: Array, frames: list[pl.DataFrame], names: dict[str, pl.Series], wanted: Container[str]
) -> Iterator[Columns]:
    """Each frame's wanted columns, with its `group`. The frames are let go one by one."""
    while frames:
        frame = frames.pop()
        arrays = _arrays((column for column in frame if column.name in wanted), names)
        yield arrays | {"group": group_of.take(frame[RAW_KEY].to_numpy())}


def _count_type(frames: list[pl.DataFrame], single_rows: int) -> np.dtype:
    rows = single_rows + sum(each["rows"].cast(pl.Float64).sum() if "rows" in each else len(each) for each in frames)
    if rows > limits.ROWS:
        detail = f"The counts add up to over {limits.ROWS:,} rows, the limit. Check the `count` column."
        raise RefusalError("too_many_rows", detail)
    return np.dtype(np.int32 if rows < 2**31 else np.int64)


def as_groups(keys: list[Key], columns: list[Columns], amounts: Mapping[str, Iterable[Columns]]) -> list[Group]:
    """`amounts` has the `group`, `value` and `rows` of each cost or latency, in any order."""
    groups = [Group(key, Cells.of(arrays)) for key, arrays in zip(keys, columns, strict=True)]
    blanks = {"value": np.zeros(1), "rows": np.ones(1, np.int64)}
    if "weight" in columns[0]:
        blanks["weight"] = np.array([np.nan])
    for name in (name for name in (*AMOUNTS, EXCLUDED_COST, *COST_PER.values()) if name in amounts):
        for group, arrays in zip(groups, sorted_by_group(amounts[name], blanks, len(keys)), strict=True):
            if len(arrays["rows"]):
                group.amounts[name] = Amounts(arrays["value"], arrays["rows"], arrays.get("weight"))
    return groups


def as_arrays(frame: pl.DataFrame) -> tuple[Columns, dict[str, pl.Series]]:
    """The columns with text as positions, and the sorted distinct values of each text column."""
    names = _names([frame])
    return _arrays(frame, names), names


def _names(frames: list[pl.DataFrame]) -> dict[str, pl.Series]:
    found = defaultdict(list)
    for text in (column for frame in frames for column in frame if column.dtype == pl.String):
        found[text.name].append(text.drop_nulls().unique())
    return {name: pl.concat(parts).unique().sort() for name, parts in found.items()}


def _arrays(frame: Iterable[pl.Series], names: dict[str, pl.Series]) -> Columns:
    arrays = {}
    for column in frame:
        is_text = column.dtype == pl.String
        values = column.cast(pl.Enum(names[column.name])).to_physical().cast(pl.Int32) if is_text else column
        arrays[column.name] = (values.fill_null(_blank(values.dtype)) if values.has_nulls() else values).to_numpy()
    return arrays


def _blank(dtype: pl.DataType) -> float:
    return np.nan if dtype.is_float() else -1


def _blanks(frames: list[pl.DataFrame], count_type: np.dtype) -> Columns:
    """The tally's columns, each with the value of a cell that has none. One that is blank throughout is left out."""
    types = {column.name: column.dtype for frame in frames for column in frame if column.null_count() < len(column)}
    core: Columns = {"confidence": np.array([np.nan]), "status": np.zeros(1, np.uint8)}
    core |= {"rows": np.ones(1, count_type), "wrong": np.zeros(1, count_type)}
    return core | {
        name: pl.Series([_blank(dtype)], dtype=pl.Int32 if dtype == pl.String else dtype).to_numpy()
        for name, dtype in types.items()
        if name not in (*CORE, RAW_KEY)
    }


def _unpack(parts: list[Array], count_type: np.dtype) -> Counts:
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


def _as_cells(number: int, side: Any, parts: list[Array]) -> Columns:
    counts = _unpack(parts, np.dtype(np.int64))
    cells = {"confidence": counts.score, "rows": counts.rows, "wrong": counts.wrong}
    constants = {"group": number} | ({} if side is None else {SAYS_EVENT: side})
    return cells | {name: np.full(len(counts.score), value) for name, value in constants.items()}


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
        piece = {name: cells[name][cells[SAYS_EVENT] == side] for name in CORE}
        piece = _with_packed(piece, _unpack(packed[side], count_type)) if side in packed else piece
        pieces.append(piece | {SAYS_EVENT: np.full(len(piece["rows"]), side)})
    pieces.append({name: values[np.isnan(cells[SAYS_EVENT])] for name, values in cells.items()})
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in cells}
    # Each piece is sorted already, so a stable sort only has to merge them.
    order = np.lexsort([*([joined["status"]] if joined["status"].any() else []), -joined["confidence"]])
    return {name: values[order] for name, values in joined.items()}
