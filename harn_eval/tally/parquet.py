"""tally.parquet: the tally on disk, with a format version.

A row is a cell, with its group's number and its text spelled out. After the cells come the costs and latencies, in
the columns `amount`, `value` and `rows`.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from harn_eval.refusal import RefusalError
from harn_eval.store.migrations.tallies import upgrade_tally
from harn_eval.tally.builder import TallyBuilder
from harn_eval.tally.canonical import as_arrays, as_groups
from harn_eval.tally.cells import KEY, Status
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Input, Origin
from harn_eval.tally.sorting import split_by_group

FORMAT_VERSION = 3
_METADATA_KEY = "harn_eval.tally"
_FEW_GROUPS = 256
# Each row group has its own dictionary of clusters. Long ones halve the size of a file, and the time to write it.
_ROW_GROUP = 1 << 20
_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError, LookupError, TypeError)


def _tabulate_cells(tally: Tally) -> pl.DataFrame:
    sizes = [len(group.cells) for group in tally.groups]
    if len(sizes) <= _FEW_GROUPS:  # Without copying, which matters for millions of cells.
        frame = pl.concat(
            pl.DataFrame(group.cells.columns).with_columns(group=pl.lit(number, pl.UInt32))
            for number, group in enumerate(tally.groups)
        )
    else:
        joined = {name: np.concatenate([g.cells.columns[name] for g in tally.groups]) for name in tally.columns}
        frame = pl.DataFrame(joined | {"group": np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)})
    # A blank is -1, which as an unsigned position becomes null.
    return frame.with_columns(
        names.gather(frame[name].cast(pl.UInt32, strict=False)) for name, names in tally.names.items()
    )


def _tabulate_amounts(tally: Tally) -> list[pl.DataFrame]:
    found = [(number, *item) for number, group in enumerate(tally.groups) for item in group.amounts.items()]
    if not found:
        return []
    numbers, names, amounts = zip(*found, strict=True)
    columns = {name: np.concatenate([each.arrays[name] for each in amounts]) for name in amounts[0].arrays}
    owners = pl.DataFrame(
        [pl.Series("group", numbers, pl.UInt32), pl.Series("amount", names, pl.Enum(sorted(set(names))))]
    )
    owner = np.repeat(np.arange(len(found)), [len(each.rows) for each in amounts])
    return [owners[owner].with_columns(**columns)]


def _split_by_amount(amounts: pl.DataFrame) -> dict[str, pl.DataFrame]:
    parts = amounts.partition_by("amount", as_dict=True, include_key=False)
    return {str(name): frame for (name,), frame in parts.items()}


def add_tally_to_builder(builder: TallyBuilder, tally: Tally, group_by: list[str]) -> pl.DataFrame:
    """Add the tally's rows, grouped by some or all of its group columns. Return the cells that were added."""
    if tally.origin.outdated_for == "all_rows":
        detail = "This tally is grouped by `predicted`, but judged the likeliest label and not that answer."
        raise RefusalError("outdated_policy", f"{detail} Certify again from the original rows.")
    return _add_groups(builder, tally, group_by)


def _add_groups(builder: TallyBuilder, tally: Tally, group_by: list[str]) -> pl.DataFrame:
    keys = pl.DataFrame({KEY + name: [group.key[name] for group in tally.groups] for name in group_by})

    def keyed(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(*(key.gather(frame["group"]) for key in keys), pl.exclude("group"))

    cells = keyed(_tabulate_cells(tally)).with_columns(pl.col(pl.Float64).fill_nan(None))
    builder.add_cells(cells)
    for frame in _tabulate_amounts(tally):
        builder.add_amounts(_split_by_amount(keyed(frame)).items())
    return cells


def write_tally(tally: Tally, path: Path) -> None:
    header = {
        "version": FORMAT_VERSION,
        "digest": tally.digest,
        "group_by": tally.group_by,
        "keys": [list(group.key.values()) for group in tally.groups],
        "statuses": [status.name.lower() for status in Status],
        "has_confidence": tally.has_confidence,
        "has_verdicts": tally.has_verdicts,
        "origin": tally.origin,
    }
    text = json.dumps(header, default=vars)  # Unlike `asdict`, it copies nothing.
    frame = pl.concat([_tabulate_cells(tally), *_tabulate_amounts(tally)], how="diagonal_relaxed")
    try:
        with path.open("wb") as file:
            frame.write_parquet(
                file, compression="lz4", statistics=False, row_group_size=_ROW_GROUP, metadata={_METADATA_KEY: text}
            )
    except pl.exceptions.ComputeError as error:  # Polars reports a full disk as a ComputeError.
        if "IO error: " not in str(error):
            raise
        raise OSError(str(error).partition("IO error: ")[2]) from error


def is_tally(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        if file.read(4) != b"PAR1":
            return False
    try:
        # By its path: given an open file, Polars reads all of it into memory.
        return _METADATA_KEY in pl.read_parquet_metadata(path.absolute())
    except (pl.exceptions.PolarsError, OSError):
        return False


def read_tally(path: Path, *, as_written: bool = False) -> Tally:
    """Read a stored tally, and check it against the digest that it states.

    An earlier format is migrated. `as_written` keeps its order and its digest, on which its run's figures depend.
    """
    try:
        header = json.loads(pl.read_parquet_metadata(path.absolute())[_METADATA_KEY])
        if header["version"] > FORMAT_VERSION:
            detail = f"{path}: written by a newer harn-eval (tally format {header['version']}). Upgrade to read it."
            raise RefusalError("newer_format", detail)
        frame = pl.read_parquet(path, glob=False, hive_partitioning=False)
        frame, header, cells_changed = upgrade_tally(frame, header, as_written)
        tally = _from_frame(frame, header)
        if cells_changed:
            return tally.with_stored_digest(header["digest"]) if as_written else _sort_again(tally)
        if tally.digest != header["digest"]:
            raise ValueError("its counts do not match its digest")
    except _DAMAGE as error:
        detail = f"{path}: the tally is damaged or was edited ({error}). Restore it, or run its study again."
        raise RefusalError("damaged_run", detail) from None
    return tally


def _from_frame(frame: pl.DataFrame, header: dict[str, Any]) -> Tally:
    keys = [dict(zip(header["group_by"], values, strict=True)) for values in header["keys"]]
    amounts = {}
    if "amount" in frame:
        frames = _split_by_amount(frame.select("group", "amount", "value", "rows", "^weight$").drop_nulls("amount"))
        amounts = {name: [as_arrays(values)[0]] for name, values in frames.items()}
        frame = frame.filter(pl.col("amount").is_null()).drop("amount", "value").cast({"rows": frame["wrong"].dtype})
    arrays, names = as_arrays(frame)
    groups = as_groups(keys, split_by_group(arrays, len(keys)), amounts)
    files = {name: [Input(**item) for item in header["origin"][name]] for name in ("inputs", "inherited")}
    origin = Origin(**header["origin"] | files)
    return Tally(header["group_by"], groups, names, header["has_confidence"], origin, header["has_verdicts"])


def _sort_again(tally: Tally) -> Tally:
    builder = TallyBuilder()
    _add_groups(builder, tally, tally.group_by)
    _, groups, names = builder.finish()
    return replace(tally, groups=groups, names=names)
