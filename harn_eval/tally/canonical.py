"""From a builder to the tally: groups sorted by key, cells sorted within them, text as positions."""

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array, Counts, run_starts
from harn_eval.tally.builder import TallyBuilder, key_columns, stacked
from harn_eval.tally.model import CORE, KEY, Group, Status
from harn_eval.tally.text import group_names
from harn_eval.threads import in_parallel

# Confidence, cluster and id come before the label's status, so that labelling a row does not move it.
_LEADING = ("confidence", "cluster", "document", "id", "status")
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

    cells = stacked([*builder.frames, pl.DataFrame(schema=_CELL_TYPES), raw.clear().drop("_")])
    builder.frames.clear()
    group = pl.lit(0, pl.UInt32)
    if columns:  # The join sees the keys alone, so that it copies nothing else.
        joined = cells.select(columns).join(numbered, on=columns, how="left", nulls_equal=True, maintain_order="left")
        group = pl.lit(joined["group"])
    cells = cells.drop(columns).with_columns(group=group)
    number_of = {row[:-1]: row[-1] for row in numbered.select(*columns, "group").iter_rows()}
    packed: list[list[Array]] = [[] for _ in range(len(keys))]
    while builder.packed:
        key, parts = builder.packed.popitem()
        packed[number_of[tuple(map(dict(key).get, columns))]] += parts

    single_rows = sum(len(part) for parts in packed for part in parts)
    rows = single_rows + cells["rows"].cast(pl.Float64).sum()
    if rows > limits.ROWS:
        detail = f"The counts add up to over {limits.ROWS:,} rows, the limit. Check the `count` column."
        raise RefusalError("too_many_rows", detail)
    count_type = np.dtype(np.int32 if rows < 2**31 else np.int64)

    cells = cells.select(name for name in cells.columns if name in CORE or not _all_null(cells[name]))
    if single_rows and len(cells.columns) > len(CORE) + 1:
        # Only some files had a finer key, so the packed rows join the others as ordinary cells.
        cells = stacked([cells, *(_as_cells(number, parts) for number, parts in enumerate(packed) if parts)])
    arrays, names = _sorted_cells(cells, count_type)
    ends = np.searchsorted(arrays.pop("group"), np.arange(len(keys) + 1))
    key_values = keys.select(*columns, "_").rows()

    def build(number: int) -> Group:
        own = {name: values[ends[number] : ends[number + 1]] for name, values in arrays.items()}
        if packed[number]:
            own = _with_packed(own, _unpacked(packed[number], count_type))
        return Group(dict(zip(group_by, key_values[number], strict=False)), own)

    return group_by, in_parallel(build, range(len(keys)), single_rows), names


def _all_null(values: pl.Series) -> bool:
    return values.name != "group" and values.null_count() == len(values)


def _sorted_cells(cells: pl.DataFrame, count_type: np.dtype) -> tuple[dict[str, Array], dict[str, pl.Series]]:
    names = {}
    for column in cells.select(pl.col(pl.String)).columns:
        names[column], positions = _positions(cells[column])
        cells = cells.with_columns(positions)
    rest = sorted(set(cells.columns) - {*_LEADING, *CORE, "group"})
    order = ["group", *(name for name in _LEADING if name in cells), *rest]
    cells = cells.sort(order, descending=[name == "confidence" for name in order], nulls_last=True)
    differs = (pl.col(name).ne_missing(pl.col(name).shift()) for name in order)
    starts = np.flatnonzero(cells.select(pl.any_horizontal(differs)).to_series().to_numpy())
    merges = len(starts) < len(cells)
    arrays = {}
    for name in order:
        values = (cells[name].fill_null(np.nan) if cells[name].dtype.is_float() else cells[name]).to_numpy()
        arrays[name] = values[starts] if merges else values
    for name in ("rows", "wrong"):
        values = cells[name].to_numpy()
        arrays[name] = (np.add.reduceat(values, starts) if merges else values).astype(count_type)
    return arrays, names


def _positions(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The sorted distinct values, and each value's place among them."""
    if text.n_unique() * 8 < len(text):
        names = text.drop_nulls().unique().sort()
        return names, text.cast(pl.Enum(names)).to_physical().cast(pl.Int32).fill_null(-1)
    # Mostly distinct, as ids are: one sort is cheaper than hashing them.
    order = text.arg_sort(nulls_last=True).head(text.count())
    ordered = text.gather(order)
    is_new = ordered.ne_missing(ordered.shift())
    places = np.full(len(text), -1, np.int32)
    places[order.to_numpy()] = np.cumsum(is_new.to_numpy(), dtype=np.int32) - 1
    return ordered.filter(is_new), pl.Series(text.name, places)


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


def _as_cells(number: int, parts: list[Array]) -> pl.DataFrame:
    counts = _unpacked(parts, np.dtype(np.int64))
    cells = pl.DataFrame({"confidence": counts.score, "rows": counts.rows, "wrong": counts.wrong})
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
