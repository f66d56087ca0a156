"""Tallies of format 1, which held units as text, and had cost and latency among the keys."""

from typing import Any

import polars as pl

from harn_eval.paths import portable
from harn_eval.tally.builder import hashed, split_amounts
from harn_eval.tally.canonical import as_arrays
from harn_eval.tally.cells import HASHED, Status
from harn_eval.tally.model import Key, group_digest, whole_digest
from harn_eval.tally.piles import by_group


def check(frame: pl.DataFrame, keys: list[Key], header: dict[str, Any]) -> None:
    arrays, names = as_arrays(frame)
    groups = [group_digest(key, list(own.values())) for key, own in zip(keys, by_group(arrays, len(keys)), strict=True)]
    if whole_digest([frame.drop("group").columns, header["has_confidence"]], names, groups) != header["digest"]:
        raise ValueError("its counts do not match its digest")


def migrated(frame: pl.DataFrame, header: dict[str, Any], as_written: bool) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The frame and the header of format 2, but for the order of the cells."""
    if as_written:
        # Resamples were dealt in the order of the text. The offset keeps two tallies' numbers from meeting.
        offset = int(header["digest"][-7:], 16) << 32
        frame = frame.with_columns(
            pl.col(role).rank("dense").cast(pl.Int64) + offset for role in HASHED if role in frame
        )
    status = pl.col("status")  # It had no UNJUDGED.
    frame = frame.with_columns(status + (status >= int(Status.UNJUDGED)).cast(frame["status"].dtype))
    cells, by_name = split_amounts(hashed(frame).with_columns(pl.col(pl.Float64).fill_nan(None)), "group", add_up=True)
    amounts = [own.with_columns(amount=pl.lit(name)) for name, own in by_name.items()]
    origin = header["origin"]
    # Files of labels were not marked, but were listed after those that hold the rows.
    unplaced, inputs = int(frame.filter(pl.col("status") != Status.MISSING)["rows"].sum()), []
    for item in origin["inputs"]:
        path = item["path"] if as_written else portable(item["path"])
        inputs.append(item | {"path": path, "holds": "answers" if unplaced > 0 else "labels"})
        unplaced -= item["rows"]
    units = {role: names.split(", ") for role, names in origin["mapping"].items() if role in HASHED}
    origin = origin | {"inputs": inputs, "inherited": [], "units": units}
    return pl.concat([cells, *amounts], how="diagonal_relaxed"), header | {"origin": origin, "has_verdicts": True}
