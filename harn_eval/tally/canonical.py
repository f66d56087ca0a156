"""Puts a tally in its canonical form: groups sorted by key, cells sorted within them, and text as positions."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array, Counts
from harn_eval.stats.numbering import find_run_starts
from harn_eval.tally.cells import AMOUNTS, CORE, COST_PER, EXCLUDED_COST, KEY, SAYS_EVENT, Cells, Status
from harn_eval.tally.group_keys import KEY_CODE, KeyEncoder
from harn_eval.tally.model import Amounts, Group, Key
from harn_eval.tally.sorting import Columns, sort_by_group
from harn_eval.threads import map_in_parallel

# A group's packed rows by their `says_event`, which is None where they have none.
_Packed = dict[Any, bytearray]


def make_groups(
    encoder: KeyEncoder,
    frames: list[pl.DataFrame],
    packed_by_code: dict[tuple[int, int | None], bytearray],
    amounts: list[tuple[str, pl.DataFrame]],
) -> tuple[list[str], list[Group], dict[str, pl.Series]]:
    """Sort what a builder holds into groups. The arguments are emptied on the way, to free their memory."""
    group_by = [name.removeprefix(KEY) for name in encoder.columns]
    keys, group_of = encoder.find_groups()
    packed: list[_Packed] = [{} for _ in keys]
    while packed_by_code:
        (code, side), bits = packed_by_code.popitem()
        if side in (sides := packed[group_of[code]]):  # Another spelling of the same key.
            bits += sides[side]
        sides[side] = bits
    columns, names = _sort_cells(frames, packed, group_of)

    by_name = defaultdict(list)
    while amounts:
        name, frame = amounts.pop()
        by_name[name].append(frame)
    grouped = {
        name: _assign_groups(group_of, parts, {}, ("value", "rows", "weight")) for name, parts in by_name.items()
    }
    return group_by, as_groups(keys, columns, grouped), names


def _sort_cells(
    frames: list[pl.DataFrame], packed: list[_Packed], group_of: Array
) -> tuple[list[Columns], dict[str, pl.Series]]:
    """Return each group's cells in the canonical order, and the sorted distinct values of each text column."""
    packed_rows = sum(len(bits) // 8 for sides in packed for bits in sides.values())
    count_type = _choose_count_type(frames, packed_rows)
    blanks = _make_blanks(frames, count_type)
    names = {name: values for name, values in _collect_names(frames).items() if name in blanks}
    has_side = {side is not None for sides in packed for side in sides}
    if True in has_side:
        blanks[SAYS_EVENT] = np.array([np.nan])
    packed_columns = {*CORE, SAYS_EVENT} if has_side == {True} else set(CORE)
    parts: Iterable[Columns] = _assign_groups(group_of, frames, names, blanks)
    if blanks.keys() != packed_columns:
        # Some files had more columns than packed rows have, so those join the others as ordinary cells.
        unpacked = (
            _as_cells(group, side, sides.pop(side)) for group, sides in enumerate(packed) for side in list(sides)
        )
        parts = chain(parts, unpacked)
    cells = sort_by_group(parts, blanks, len(packed))

    def add_packed(group: int) -> Columns:
        if None in packed[group]:
            return _merge_packed(cells[group], _unpack(packed[group].pop(None), count_type))
        return _merge_two_classes(cells[group], packed[group], count_type) if packed[group] else cells[group]

    return map_in_parallel(add_packed, range(len(packed)), packed_rows), names


def _assign_groups(
    group_of: Array, frames: list[pl.DataFrame], names: dict[str, pl.Series], wanted: Container[str]
) -> Iterator[Columns]:
    """Yield each frame's wanted columns and its rows' `group`. The frames are freed one by one."""
    while frames:
        frame = frames.pop()
        arrays = _to_arrays((column for column in frame if column.name in wanted), names)
        yield arrays | {"group": group_of.take(frame[KEY_CODE].to_numpy())}


def _choose_count_type(frames: list[pl.DataFrame], packed_rows: int) -> np.dtype:
    rows = packed_rows + sum(each["rows"].cast(pl.Float64).sum() if "rows" in each else len(each) for each in frames)
    if rows > limits.ROWS:
        detail = f"The counts add up to over {limits.ROWS:,} rows, the limit. Check the `count` column."
        raise RefusalError("too_many_rows", detail)
    return np.dtype(np.int32 if rows < 2**31 else np.int64)


def as_groups(keys: list[Key], columns: list[Columns], amounts: Mapping[str, Iterable[Columns]]) -> list[Group]:
    """Make the groups from their sorted cells. `amounts` has each cost's or latency's unsorted columns."""
    groups = [Group(key, Cells.of(arrays)) for key, arrays in zip(keys, columns, strict=True)]
    blanks = {"value": np.zeros(1), "rows": np.ones(1, np.int64)}
    if "weight" in columns[0]:
        blanks["weight"] = np.array([np.nan])
    for name in (*AMOUNTS, EXCLUDED_COST, *COST_PER.values()):
        if name not in amounts:
            continue
        for group, arrays in zip(groups, sort_by_group(amounts[name], blanks, len(keys)), strict=True):
            if len(arrays["rows"]):
                group.amounts[name] = Amounts(arrays["value"], arrays["rows"], arrays.get("weight"))
    return groups


def as_arrays(frame: pl.DataFrame) -> tuple[Columns, dict[str, pl.Series]]:
    """Return a frame's columns with text as positions, and the sorted distinct values of each text column."""
    names = _collect_names([frame])
    return _to_arrays(frame, names), names


def _collect_names(frames: list[pl.DataFrame]) -> dict[str, pl.Series]:
    found = defaultdict(list)
    for text in (column for frame in frames for column in frame if column.dtype == pl.String):
        found[text.name].append(text.drop_nulls().unique())
    return {name: pl.concat(parts).unique().sort() for name, parts in found.items()}


def _to_arrays(frame: Iterable[pl.Series], names: dict[str, pl.Series]) -> Columns:
    arrays = {}
    for column in frame:
        is_text = column.dtype == pl.String
        values = column.cast(pl.Enum(names[column.name])).to_physical().cast(pl.Int32) if is_text else column
        arrays[column.name] = (
            values.fill_null(_blank_value(values.dtype)) if values.has_nulls() else values
        ).to_numpy()
    return arrays


def _blank_value(dtype: pl.DataType) -> float:
    return np.nan if dtype.is_float() else -1


def _make_blanks(frames: list[pl.DataFrame], count_type: np.dtype) -> Columns:
    """Map each of the tally's columns to its value for a blank. A column that is blank throughout is left out."""
    types = {column.name: column.dtype for frame in frames for column in frame if column.null_count() < len(column)}
    core: Columns = {"confidence": np.array([np.nan]), "status": np.zeros(1, np.uint8)}
    core |= {"rows": np.ones(1, count_type), "wrong": np.zeros(1, count_type)}
    return core | {
        name: pl.Series([_blank_value(dtype)], dtype=pl.Int32 if dtype == pl.String else dtype).to_numpy()
        for name, dtype in types.items()
        if name not in (*CORE, KEY_CODE)
    }


def _unpack(packed: bytearray, count_type: np.dtype) -> Counts:
    bits = np.frombuffer(packed, np.uint64)
    # Inverted, an ascending sort puts the highest score first.
    np.invert(bits, out=bits).sort()
    np.invert(bits, out=bits)
    wrong = (bits.astype(np.uint8) & 1).astype(count_type)
    bits >>= np.uint64(1)
    score = bits.view(np.float64)
    if (score[1:] != score[:-1]).all():
        return Counts(score, np.ones(len(score), count_type), wrong)
    starts = find_run_starts(score)
    rows = np.diff(starts, append=len(score)).astype(count_type)
    return Counts(score[starts], rows, np.add.reduceat(wrong, starts, dtype=count_type))


def _as_cells(number: int, side: Any, packed: bytearray) -> Columns:
    counts = _unpack(packed, np.dtype(np.int64))
    cells = {"confidence": counts.score, "rows": counts.rows, "wrong": counts.wrong}
    constants = {"group": number} | ({} if side is None else {SAYS_EVENT: side})
    return cells | {name: np.full(len(counts.score), value) for name, value in constants.items()}


def _merge_packed(cells: dict[str, Array], counts: Counts) -> dict[str, Array]:
    """Merge a group's packed rows with its other cells, which are usually few or none."""
    status = np.zeros(len(counts.score), np.uint8)
    merged = {"confidence": counts.score, "status": status, "rows": counts.rows, "wrong": counts.wrong}
    if not len(cells["rows"]):
        return merged
    position = counts.cut(np.nan_to_num(cells["confidence"], nan=-1.0))
    tied = (counts.score[position - 1] == cells["confidence"]) & (cells["status"] == Status.ANSWERED)
    for name in ("rows", "wrong"):
        merged[name][position[tied] - 1] += cells[name][tied]
    if (position[~tied] == len(counts.score)).all():  # As abstentions are. Appending is far quicker than inserting.
        return {name: np.concatenate([merged[name], cells[name][~tied]], dtype=merged[name].dtype) for name in merged}
    return {name: np.insert(merged[name], position[~tied], cells[name][~tied]) for name in merged}


def _merge_two_classes(cells: dict[str, Array], packed: _Packed, count_type: np.dtype) -> dict[str, Array]:
    """Merge a group's cells with the rows of a two-class classifier, which were packed apart by their answer."""
    pieces = []
    for side in (0.0, 1.0):
        piece = {name: cells[name][cells[SAYS_EVENT] == side] for name in CORE}
        piece = _merge_packed(piece, _unpack(packed.pop(side), count_type)) if side in packed else piece
        pieces.append(piece | {SAYS_EVENT: np.full(len(piece["rows"]), side)})
    pieces.append({name: values[np.isnan(cells[SAYS_EVENT])] for name, values in cells.items()})
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in cells}
    # Each piece is sorted already, so a stable sort only has to merge them.
    order = np.lexsort([joined["status"], -joined["confidence"]] if joined["status"].any() else [-joined["confidence"]])
    return {name: values[order] for name, values in joined.items()}
