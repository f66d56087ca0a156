"""Applies a policy to new rows, which pass the same boundary as those that certified it."""

from collections.abc import Iterator
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from harn_eval.contracts.policy import PolicyFile
from harn_eval.refusal import RefusalError, listed
from harn_eval.sources.batch import Batch, Request, fold
from harn_eval.sources.rows.boundary import checked_rows
from harn_eval.sources.rows.checks import Checker
from harn_eval.sources.rows.finder import ROLES, ColumnFinder
from harn_eval.sources.rows.roles import resolve, wanted_columns
from harn_eval.sources.scan.changes import refusing_changes
from harn_eval.sources.scan.files import find_files, named_batches
from harn_eval.sources.tables.memory import read_rows
from harn_eval.study.keys import Study, Tag
from harn_eval.study.layers import study_from
from harn_eval.study.tags import TAGS
from harn_eval.tally.builder import hashed
from harn_eval.tally.cells import KEY, UNITS, Status
from harn_eval.tally.text import group_names


class _PolicyFinder(ColumnFinder):
    def refusal(self, cause: str, remedy: str) -> RefusalError:
        """A policy takes no overrides, so it is the rows that have to change."""
        return super().refusal(cause, "The policy needs it: give the rows exactly one column of that name.")


def serving_study(policy: PolicyFile, sizing: tuple[str, ...] = ()) -> Study:
    """How to read new rows. They have no label yet, and only the roles in `sizing` say what their clusters are."""
    unused = (role for role in ROLES if Tag.SERVING not in TAGS[f"columns.{role}"] and role not in policy.group_by)
    columns: dict[str, object] = {role: "none" for role in unused if role != "credit"}
    columns |= {role: policy.sizing[role] if role in UNITS else policy.sizing[role][0] for role in sizing}
    reading = dict(policy.reading)
    columns |= reading.pop("columns", {})  # type: ignore[call-overload]
    lenient = {"data.unlabelled": "pending", "data.missing": "count"}
    return study_from(reading | lenient | {"columns": columns, "group_by": policy.group_by})


def _batches(rows: Any, request: Request) -> Iterator[Batch]:
    if not isinstance(rows, str | PathLike):
        yield from read_rows(rows, request)
        return
    files = find_files([str(rows)])
    with refusing_changes(files):
        yield from (batch for file in files for batch in named_batches(file, request))


def _checked(policy: PolicyFile, rows: Any) -> Iterator[pl.DataFrame]:
    study_with = cache(lambda sizing: serving_study(policy, sizing))
    fullest = study_with(tuple(policy.sizing))
    for batch in _batches(rows, Request(fullest.data, wanted_columns(fullest))):
        if len(batch.frame):
            present = set(map(fold, batch.frame.columns))
            study = study_with(tuple(role for role, names in policy.sizing.items() if set(map(fold, names)) <= present))
            check = Checker(batch, study.data)
            frame = checked_rows(check, resolve(_PolicyFinder(study, batch)), study)
            check.raise_first()
            yield hashed(frame.with_columns(group_names(frame[KEY + name], name) for name in policy.group_by))


def _rules(policy: PolicyFile, budget: str | None) -> pl.DataFrame:
    rules = [
        (
            *(group.key[name] for name in policy.group_by),
            group.threshold if budget is None else group.budgets[budget],
            *((group.clusters.role, group.clusters.max_rows) if group.clusters else (None, None)),
            # Where each cluster was one row, a row that names none is one too.
            bool(group.clusters and not group.clusters.declared and group.clusters.max_rows not in (None, 1)),
        )
        for group in policy.groups
    ]
    schema = {"threshold": pl.Float64, "role": pl.String, "cap": pl.Int64, "needs_clusters": pl.Boolean}
    return pl.DataFrame(rules, {KEY + name: pl.String for name in policy.group_by} | schema, orient="row")


def accepted(policy: PolicyFile, rows: Any, budget: str | None) -> NDArray[np.bool_]:
    keys, rules = [KEY + name for name in policy.group_by], _rules(policy, budget)
    if not (frames := list(_checked(policy, rows))):
        return np.zeros(0, bool)
    frame = pl.concat(frames, how="diagonal_relaxed")
    frame = frame.join(rules, on=keys or None, how="left" if keys else "cross", maintain_order="left")
    accept = pl.col("confidence") >= pl.col("threshold")
    status = pl.col("status").fill_null(0) if "status" in frame else pl.lit(0)
    size = (pl.col("rows").fill_null(1) if "rows" in frame else pl.repeat(1, pl.len())) * (status <= Status.ABSTAINED)
    for role in policy.sizing.keys() & set(UNITS):
        unnamed = pl.col(role).is_null() if role in frame else pl.lit(True)
        if frame.select((accept & unnamed & pl.col("needs_clusters") & (pl.col("role") == role)).any()).item():
            cause = f"the policy reviews a {role} that is larger than any it was certified on, so it needs"
            remedy = "Add that to the rows, or certify with clusters.max_rows and keep to it yourself."
            raise RefusalError("unmapped_columns", f"{cause} {listed(policy.sizing[role])}. {remedy}")
        if role in frame:
            too_large = (pl.col("role") == role) & ~unnamed & (size.sum().over(*keys, role) > pl.col("cap"))
            accept &= ~too_large.fill_null(False)
    return np.asarray(frame.select(accept.fill_null(False)).to_series().to_numpy())
