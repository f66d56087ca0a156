"""Notices rows that repeat an item where nothing says so: each would count as evidence of its own."""

import re
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from harn_eval.column_names import COMMON_NAMES, RUN_NAMES, fold
from harn_eval.refusal import Choice, RefusalError, quoted
from harn_eval.rows import values
from harn_eval.rows.checks import Checker
from harn_eval.rows.finder import ColumnFinder, declared
from harn_eval.rows.survey import Clue
from harn_eval.text import canonical

# These can also name a kind of question, which has few values, or hold a text that comes back by chance, which is rare.
_LOOSE_NAMES, _MANY_ITEMS = ("question", "item", "problem", "prompt"), 20
ITEM_NAMES = (*COMMON_NAMES["id"], "qid", "problem_id", "task_id", "instance_id", "query_id", *_LOOSE_NAMES)
_LIKE_AN_ITEM = re.compile(r"id$|idx|index|item|question|prompt|problem|sample|example|task|text|input|^q$|^doc|file")
_MOST_ITEMS = 3
INDEPENDENT = Choice("each row is about an item of its own", {"columns.cluster": "none"})


@dataclass
class _Distinct:
    """Counts distinct rows by their hashes, which are never stored."""

    hashes: list[pl.Series] = field(default_factory=list)

    def add(self, columns: list[pl.Series]) -> None:
        self.hashes.append(pl.DataFrame({str(i): column for i, column in enumerate(columns)}).hash_rows().unique())

    def __len__(self) -> int:
        return pl.concat(self.hashes).n_unique() if self.hashes else 0


@dataclass
class Repeats(Clue):
    """Whether one way to tell the rows apart makes more of them than another."""

    cause: str
    choices: list[Choice] = field(default_factory=list)
    coarse: _Distinct = field(default_factory=_Distinct)
    fine: _Distinct = field(default_factory=_Distinct)
    # Rows that the finer way tells from all others.
    singles: int = 0
    # The values of a column that only may name the item.
    loose: _Distinct = field(default_factory=_Distinct)

    def merge(self, other: Self) -> None:
        self.coarse.hashes += other.coarse.hashes
        self.fine.hashes += other.fine.hashes
        self.singles += other.singles
        self.loose.hashes += other.loose.hashes

    def doubt(self) -> RefusalError | None:
        rows, items = len(self.fine) + self.singles, len(self.coarse)
        if rows <= items or (self.loose.hashes and (rows < 2 * items or len(self.loose) < _MANY_ITEMS)):
            return None
        remedy = "Repeats of an item are not independent evidence: name the item's column with columns.id."
        return RefusalError("missing_id", f"{self.cause}. {remedy}", choices=self.choices)


def note_repeats(check: Checker, finder: ColumnFinder, rows: pl.DataFrame, keys: list[str], used: set[str]) -> None:
    """`keys` are the group's columns in `rows`, and `used` the batch's columns that have a role other than `run`."""
    study = finder.study
    is_said = any(declared(study, role) is not None for role in ("id", "cluster"))
    if is_said or "cluster" in rows or "document" in rows or check.batch.scored:
        return
    used = used | {column.name for column in check.batch.frame if not values.is_scalar(column)}
    items = [name for name in finder.present(ITEM_NAMES) if name not in used]
    runs = [] if "id" in rows else list(dict.fromkeys([*finder.possible("run"), *finder.present(RUN_NAMES)]))
    runs = [name for name in runs if name not in used]
    if not items and not runs:
        return
    groups = [canonical(rows[key]) for key in keys] or [pl.repeat("", len(rows), eager=True)]
    # A file of labels is joined on the id, which must then stay as it is.
    key = "columns.cluster" if study.data.labels else "columns.id"

    def same_item(name: str) -> Choice:
        return Choice(f"rows with the same {quoted(name)} are about one item", {key: name})

    for name in runs:
        clue = check.survey.clue(Repeats, f"a group has several values of {quoted(name)}, and its rows have no id")
        if not clue.choices:
            clue.choices = [*map(same_item, _item_candidates(finder, name, used | set(runs))), INDEPENDENT]
        clue.coarse.add(groups)
        clue.fine.add([*groups, check.text(name)])
    for name in items:
        clue = check.survey.clue(Repeats, f"rows of one group share their {quoted(name)}, and would each count")
        clue.choices, item = [same_item(name), INDEPENDENT], check.text(name)
        known = item.is_not_null()
        clue.coarse.add([column.filter(known) for column in (*groups, item)])
        if fold(name) in _LOOSE_NAMES:
            clue.loose.add([item.drop_nulls()])
        if "id" in rows:
            clue.fine.add([column.filter(known) for column in (*groups, rows["id"])])
        else:
            clue.singles += int(known.sum())


def _item_candidates(finder: ColumnFinder, run: str, used: set[str]) -> list[str]:
    """The columns that could name the item. One that never repeats, though the run changes, numbers the rows."""
    frame = finder.batch.frame
    names = [name for name in finder.all if name not in used and _LIKE_AN_ITEM.search(fold(name))]
    if frame[run].n_unique() > 1:
        names = [name for name in names if name not in frame or frame[name].n_unique() < len(frame)]
    return sorted(names, key=lambda name: (fold(name) not in ITEM_NAMES, fold(name) in _LOOSE_NAMES))[:_MOST_ITEMS]
