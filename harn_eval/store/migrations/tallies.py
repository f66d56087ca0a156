"""Upgrades the frame and the header of a stored tally.

Format 1 held units as text, and had cost and latency among the keys. Format 2 has the same cells as format 3.
"""

from typing import Any

import polars as pl

from harn_eval.paths import make_portable
from harn_eval.store.migrations.policies import upgrade_first_reading
from harn_eval.tally.builder import hash_units, split_amounts
from harn_eval.tally.canonical import as_arrays
from harn_eval.tally.cells import HASHED, Status
from harn_eval.tally.model import hash_group, hash_tally
from harn_eval.tally.sorting import split_by_group

Header = dict[str, Any]


def upgrade_tally(frame: pl.DataFrame, header: Header, as_written: bool) -> tuple[pl.DataFrame, Header, bool]:
    """Return the frame and the header in today's format, and whether the cells were changed.

    Changed cells have been checked against the header's digest. They no longer have that digest or the canonical order.
    """
    version = header["version"]
    if version == 1:
        _check_format_1(frame, header)
        header = header | {"origin": _upgrade_origin(frame, header["origin"], as_written), "has_verdicts": True}
        frame = _upgrade_cells(frame, header["digest"], as_written)
    if version <= 2:
        header = header | {"origin": header["origin"] | {"keeps_hashes": True}}
    if version <= 2 and header["origin"]["reading"]:
        header = header | {"origin": _upgrade_reading(header["origin"], header["group_by"])}
        if not as_written:
            header = header | {"origin": _add_required_roles(frame, header["origin"])}
    return frame, header, version == 1


def _add_required_roles(frame: pl.DataFrame, origin: Header) -> Header:
    """A policy that is certified from the tally now must require the columns that withheld some of its rows."""
    statuses = {"abstained": Status.ABSTAINED, "predicted": Status.MISSING}
    required = [
        role
        for role, status in statuses.items()
        if role in origin["mapping"]
        and origin["reading"].get("columns", {}).get(role) != "none"
        and (frame["status"] == int(status)).any()
    ]
    if not required:
        return origin
    return origin | {"reading": origin["reading"] | {"required_roles": required}}


def _check_format_1(frame: pl.DataFrame, header: Header) -> None:
    arrays, names = as_arrays(frame)
    groups = [
        hash_group(dict(zip(header["group_by"], values, strict=True)), list(columns.values()))
        for values, columns in zip(header["keys"], split_by_group(arrays, len(header["keys"])), strict=True)
    ]
    if hash_tally([frame.drop("group").columns, header["has_confidence"]], names, groups) != header["digest"]:
        raise ValueError("its counts do not match its digest")


def _upgrade_cells(frame: pl.DataFrame, digest: str, as_written: bool) -> pl.DataFrame:
    if as_written:
        # Resampling went by the order of the units' text. The offset keeps the units of two tallies apart.
        offset = int(digest[-7:], 16) << 32
        frame = frame.with_columns(
            pl.col(role).rank("dense").cast(pl.Int64) + offset for role in HASHED if role in frame
        )
    status = pl.col("status")  # It had no UNJUDGED.
    frame = frame.with_columns(status + (status >= int(Status.UNJUDGED)).cast(frame["status"].dtype))
    cells, by_name = split_amounts(
        hash_units(frame).with_columns(pl.col(pl.Float64).fill_nan(None)), "group", add_up=True
    )
    amounts = [values.with_columns(amount=pl.lit(name)) for name, values in by_name.items()]
    return pl.concat([cells, *amounts], how="diagonal_relaxed")


def _upgrade_origin(frame: pl.DataFrame, origin: Header, as_written: bool) -> Header:
    # Format 1 did not say which files held labels, but listed them after those that hold the rows.
    rows_left = int(frame.filter(pl.col("status") != Status.MISSING)["rows"].sum())
    inputs = []
    for item in origin["inputs"]:
        path = item["path"] if as_written else make_portable(item["path"])
        inputs.append(item | {"path": path, "holds": "answers" if rows_left > 0 else "labels"})
        rows_left -= item["rows"]
    units = {role: names.split(", ") for role, names in origin["mapping"].items() if role in HASHED}
    return origin | {"inputs": inputs, "inherited": [], "units": units}


def _upgrade_reading(origin: Header, group_by: list[str]) -> Header:
    """A reading of 0.2.0 has the entry `version`. One of 0.1.0 has none, even where 0.2.0 stored it again."""
    reading, mapping = dict(origin["reading"]), origin["mapping"]
    outdated_for = "model_output" if reading.pop("first_release", False) else None
    if "version" not in reading:
        scores = {role: mapping[role] for role in ("confidence", "probability") if role in mapping}
        reading["columns"] = reading.get("columns", {}) | scores
        reading, outdated_for = upgrade_first_reading(reading, group_by)
    reading.pop("version", None)
    return origin | {"reading": reading, "outdated_for": outdated_for}
