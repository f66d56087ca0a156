"""tally.parquet: the tally on disk, with a format version."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from harn_eval.refusal import RefusalError
from harn_eval.tally.builder import TallyBuilder
from harn_eval.tally.canonical import settle
from harn_eval.tally.model import KEY, Input, Origin, Status, Tally

FORMAT_VERSION = 1
_METADATA_KEY = "harn_eval.tally"
_FEW_GROUPS = 256


def cells_frame(tally: Tally) -> pl.DataFrame:
    """Every cell, with its group's number and its text spelled out."""
    sizes = [len(group.cells["rows"]) for group in tally.groups]
    if len(sizes) <= _FEW_GROUPS:  # Without copying, which matters for millions of cells.
        frame = pl.concat(
            [
                pl.DataFrame(group.cells).with_columns(group=pl.lit(number, pl.UInt32))
                for number, group in enumerate(tally.groups)
            ]
        )
    else:
        joined = {name: np.concatenate([group.cells[name] for group in tally.groups]) for name in tally.columns}
        frame = pl.DataFrame(joined | {"group": np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)})
    # A blank is -1, which as an unsigned position becomes null.
    return frame.with_columns(
        names.gather(frame[name].cast(pl.UInt32, strict=False)) for name, names in tally.names.items()
    )


def write_tally(tally: Tally, path: Path) -> None:
    header = {
        "version": FORMAT_VERSION,
        "digest": tally.digest,
        "group_by": tally.group_by,
        "keys": [list(group.key.values()) for group in tally.groups],
        "statuses": [status.name.lower() for status in Status],
        "has_confidence": tally.has_confidence,
        "origin": asdict(tally.origin),
    }
    try:
        with path.open("wb") as file:
            cells_frame(tally).write_parquet(
                file, compression="lz4", statistics=False, metadata={_METADATA_KEY: json.dumps(header)}
            )
    except pl.exceptions.ComputeError as error:  # Polars reports a full disk as a fault of its own.
        if "IO error: " not in str(error):
            raise
        raise OSError(str(error).partition("IO error: ")[2]) from error


def is_tally(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            return False
    try:
        # By its path: given an open file, Polars reads all of it into memory.
        return _METADATA_KEY in pl.read_parquet_metadata(path.absolute())
    except (pl.exceptions.PolarsError, OSError):
        return False


def spelled_out(frame: pl.DataFrame, group_by: list[str], keys: list[list[str]]) -> pl.DataFrame:
    """Cells as a builder holds them: keys as text, and null for NaN."""
    key_columns = (
        pl.Series(KEY + name, [key[index] for key in keys], pl.String).gather(frame["group"])
        for index, name in enumerate(group_by)
    )
    return frame.with_columns(pl.col(pl.Float64).fill_nan(None), *key_columns).drop("group")


def read_tally(path: Path) -> Tally:
    """The stored tally, checked against its own digest."""
    try:
        header = json.loads(pl.read_parquet_metadata(path.absolute())[_METADATA_KEY])
        if header["version"] > FORMAT_VERSION:
            detail = f"{path}: written by a newer harn-eval (tally format {header['version']}). Upgrade to read it."
            raise RefusalError("newer_format", detail)
        tally = _rebuilt(pl.read_parquet(path, glob=False, hive_partitioning=False), header)
        if tally.digest != header["digest"]:
            raise ValueError("its counts do not match its digest")
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        ValueError,
        LookupError,
        TypeError,
    ) as error:
        detail = f"{path}: the tally is damaged or was edited ({error}). Restore it, or run its study again."
        raise RefusalError("damaged_run", detail) from None
    return tally


def _rebuilt(frame: pl.DataFrame, header: dict[str, Any]) -> Tally:
    builder = TallyBuilder()
    builder.add_cells(spelled_out(frame, header["group_by"], header["keys"]))
    group_by, groups, names = settle(builder, builder.raw_keys())
    origin = Origin(**header["origin"])
    origin = replace(origin, inputs=[Input(**item) for item in header["origin"]["inputs"]])
    return Tally(group_by, groups, names, header["has_confidence"], origin)
