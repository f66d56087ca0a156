"""Reads benchmark summaries. Each entry of `rows` is one run of a document, with a tally of its cells."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool

from harn_eval import limits
from harn_eval.column_names import fold
from harn_eval.formats.batch import RECORD, STATUS, Batch, Request
from harn_eval.formats.json.text import read_json
from harn_eval.formats.logs.records import LogSchema, Row, RowBuffer, validate
from harn_eval.formats.nested import as_text
from harn_eval.refusal import RefusalError, quote

Count = Annotated[int, Field(ge=0, le=limits.ROWS)]
READER_COLUMNS = {"cell", "doc", "document", "run", "confidence", "correct", "count", STATUS}


class Curve(LogSchema):
    tally: dict[str, tuple[Count, Count]] = Field(alias="valueTally")


class Run(LogSchema):
    doc: str
    cell: str | None = None
    resolved: dict[str, Any] | None = None
    success: StrictBool
    n_conf_leaves: Count | None = None
    calibration_observations: Count | None = None
    calibration_correct: Count | None = None
    calibration_curve: Curve | None = None


class BenchmarkSummary(LogSchema):
    meta: Any = None
    rows: list[Any]


def recognises(head: bytes) -> bool:
    return bool(re.search(rb'"rows"\s*:\s*\[', head)) and b'"resolved"' in head and b'"doc"' in head


def read(path: Path, request: Request) -> Iterator[Batch]:
    summary = validate(BenchmarkSummary, read_json(path, request), "top level", "a benchmark summary")
    places = [f"entry {number} of rows" for number in range(1, len(summary.rows) + 1)]
    runs = [validate(Run, *entry, "a benchmark run") for entry in zip(summary.rows, places, strict=True)]
    axes = {
        key: f"resolved.{key}" if fold(key) in READER_COLUMNS else key
        for key in sorted({key for run in runs for key in run.resolved or {}})
    }
    rows, seen = RowBuffer(request), Counter[str]()
    for number, (place, entry, run) in enumerate(zip(places, summary.rows, runs, strict=True), 1):
        digest = hashlib.sha256(json.dumps([summary.meta, entry], sort_keys=True).encode()).hexdigest()[:16]
        seen[digest] += 1
        settings = {name: (run.resolved or {}).get(key) for key, name in axes.items()}
        shared = {name: "unset" if value is None else as_text(value) for name, value in settings.items()}
        shared |= {"cell": run.cell, "doc": run.doc, "document": run.doc}
        shared["run"] = f"{run.doc} {digest}-{seen[digest]}"
        others = {key: entry[key] for key in entry if key != "calibration_curve"}
        for outcome in _list_outcomes(run, place):
            rows.add(place, shared | outcome | {RECORD: number}, others | {"meta": summary.meta})
    version = summary.meta.get("stack_version") if isinstance(summary.meta, dict) else None
    for batch in rows.batches(tuple(axes.values()) or None):
        yield replace(
            batch,
            roles={"count": ["count"]},
            slices=("cell",),
            whole_runs=True,
            version=as_text(version) if version else None,
        )


def _list_outcomes(run: Run, place: str) -> list[Row]:
    tally = _read_tally(run, place) if run.success else []
    if not any(total for _, total, _ in tally):
        return [{"confidence": None, "correct": None, "count": 1, STATUS: _name_exclusion(run)}]
    return [
        {"confidence": confidence, "correct": correct, "count": count, STATUS: None}
        for confidence, total, right in tally
        for correct, count in ((True, right), (False, total - right))
        if count
    ]


def _name_exclusion(run: Run) -> str:
    if not run.success:
        return "did_not_complete"
    if run.n_conf_leaves == 0:
        return "no_confidence"
    # A null curve was measured and is empty. An absent one was never measured.
    measured = "calibration_curve" in run.model_fields_set or run.calibration_observations == 0
    return "no_joinable_cell" if measured else "unread"


def _read_tally(run: Run, place: str) -> list[tuple[float, int, int]]:
    """Return each confidence with its total and correct cells, checked against the run's totals."""

    def inconsistent(cause: str) -> RefusalError:
        return RefusalError("inconsistent_tally", f"{place} ({quote(run.doc)}): {cause}. Score it again.")

    tally = []
    for key, (total, right) in (run.calibration_curve.tally if run.calibration_curve else {}).items():
        if right > total:
            raise inconsistent(f"valueTally has {right:,} correct of {total:,} at {quote(key)}")
        try:
            tally.append((float(key), total, right))
        except ValueError:
            raise inconsistent(f"the valueTally key {quote(key)} is not a confidence") from None
    for name, column in (("calibration_observations", 1), ("calibration_correct", 2)):
        stored, summed = getattr(run, name), sum(entry[column] for entry in tally)
        if stored is not None and stored != summed:
            raise inconsistent(f"{name} is {stored:,}, but valueTally sums to {summed:,}")
    if run.n_conf_leaves == 0 and any(total for _, total, _ in tally):
        raise inconsistent("n_conf_leaves is 0, but valueTally holds cells")
    return tally
