"""Applies a certified policy to new rows."""

from os import PathLike
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from harn_eval.contracts.base import read_stored
from harn_eval.contracts.policy import POLICY, PolicyFile
from harn_eval.refusal import RefusalError, listed
from harn_eval.sources.batch import STATUS, Batch, Request
from harn_eval.sources.rows.answers import read_answers
from harn_eval.sources.rows.checks import Checker
from harn_eval.sources.rows.finder import ColumnFinder
from harn_eval.sources.rows.roles import resolve, wanted_columns
from harn_eval.sources.scan.files import find_files, named_batches
from harn_eval.sources.tables.memory import read_rows
from harn_eval.study.keys import Study
from harn_eval.study.layers import study_from
from harn_eval.study.types import as_local
from harn_eval.tally.model import KEY, Status
from harn_eval.tally.text import group_names

# A new row has no label yet, and nothing else about it bears on the decision.
_UNUSED_ROLES = (
    "expected",
    "correct",
    "outcome",
    "id",
    "cluster",
    "document",
    "run",
    "count",
    "cost",
    "latency_ms",
)


class Policy(PolicyFile):
    def accepts(self, rows: Any, budget: str | None = None) -> NDArray[np.bool_]:
        """For each row, in order, whether it can be accepted without review.

        An unknown group, an abstention and a missing answer are never accepted. A confidence that cannot be
        read raises `RefusalError`, since it means that the rows are not the ones that were certified.
        """
        if budget is not None and budget not in self.budgets:
            raise RefusalError(
                "invalid_options",
                f"The policy has no budget {budget!r}, only [{listed(list(self.budgets))}].",
            )
        unused = {f"columns.{role}": "none" for role in _UNUSED_ROLES if role not in self.group_by}
        study = study_from(self.reading | unused | {"group_by": self.group_by, "data.unlabelled": "pending"})
        table = pl.DataFrame(
            [
                (*(g.key[name] for name in self.group_by), g.threshold if budget is None else g.budgets[budget])
                for g in self.groups
            ],
            {**{KEY + name: pl.String for name in self.group_by}, "threshold": pl.Float64},
            orient="row",
        )
        request = Request(study.data, wanted_columns(study))
        if isinstance(rows, str | PathLike):
            batches = (batch for file in find_files([str(rows)]) for batch in named_batches(file, request))
        else:
            batches = (batch for batch in read_rows(rows, request))
        decisions = [_decide(batch, study, table) for batch in batches if len(batch.frame)]
        return np.concatenate([np.zeros(0, bool), *decisions])


class _PolicyFinder(ColumnFinder):
    def refusal(self, cause: str, remedy: str) -> RefusalError:
        """A policy takes no overrides, so it is the rows that have to change."""
        return super().refusal(cause, "The policy needs it: give the rows exactly one column of that name.")


def _decide(batch: Batch, study: Study, thresholds: pl.DataFrame) -> NDArray[np.bool_]:
    finder, check = _PolicyFinder(study, batch), Checker(batch, study.data)
    roles, size = resolve(finder), len(batch.frame)
    answered = pl.repeat(True, size, eager=True)
    if STATUS in batch.frame:  # A log's reader has its own word on which rows hold an answer.
        has_answer = [status.name.lower() for status in (Status.ANSWERED, Status.UNLABELLED)]
        answered = batch.frame[STATUS].cast(pl.String).is_in(has_answer).fill_null(True)
    if "abstained" in roles.single:
        answered &= ~check.boolean(roles.single["abstained"], True, "Use true or false.").fill_null(False)
    if not answered.any():
        return np.zeros(size, bool)
    if roles.lacking:
        raise roles.lacking
    answers = read_answers(check, roles, study, answered)
    check.raise_first()
    for _, needed in answers.needs.values():
        answered &= needed.is_not_null()
    blank = pl.repeat(None, size, dtype=pl.String, eager=True)
    keys = {KEY + name: group_names(check.column(own) if own else blank, name) for name, own in roles.keys.items()}
    if keys:
        thresholds = pl.DataFrame(keys).join(thresholds, on=list(keys), how="left", maintain_order="left")
    return np.asarray(((answers.confidence >= thresholds["threshold"]) & answered).fill_null(False).to_numpy())


def load_policy(path: str | PathLike[str]) -> Policy:
    """From policy.json, or from the run folder that holds it."""
    path = as_local(path)
    return read_stored(Policy, path / POLICY if path.is_dir() else path, "Use the policy.json of a run.")
