"""A tally seen through a study: its declared groups, and which of their rows are independent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from harn_eval.limits import PANELS
from harn_eval.refusal import RefusalError, listed
from harn_eval.stats.counts import Array, Counts, run_starts
from harn_eval.stats.resample import draw_one_each, numbered
from harn_eval.study.keys import Study
from harn_eval.tally.model import UNITS, Group, Key, Status, Tally
from harn_eval.tally.text import DEFAULT_GROUP, GROUP_ROLES, canonical_list
from harn_eval.threads import in_parallel

Result = TypeVar("Result")


def identity(key: Key) -> tuple[tuple[str, str], ...]:
    """A key that can be hashed, whatever the order of its columns."""
    return tuple(sorted(key.items()))


def describe(key: Key) -> str:
    return ", ".join(f"{name}={value}" for name, value in key.items()) or "all rows"


def cluster_role(columns: list[str], study: Study) -> str | None:
    """The column whose equal values make rows dependent."""
    return None if study.columns.cluster == ["none"] else next((unit for unit in UNITS if unit in columns), None)


@dataclass(frozen=True)
class Sample:
    """Independent rows: what a certificate may be built on. Unlabelled rows count as wrong."""

    size: int
    counts: Counts
    # The same rows if every unlabelled one were right.
    at_best: Counts
    # With clusters, the cells that were drawn and whose label is still open.
    open_cells: Array | None = None


@dataclass(frozen=True)
class GroupEvidence:
    """One group under a study."""

    group: Group
    study: Study

    @cached_property
    def cluster_by(self) -> str | None:
        cells = self.group.eligible
        role = cluster_role(list(cells), self.study)
        # Documents of one row each say nothing about an item that comes back.
        roles = [role, "id"] if role == "document" and "id" in cells else [role]
        return next((name for name in roles if name and numbered(cells[name])[1] < self.group.rows), None)

    @cached_property
    def sample(self) -> Sample:
        if self.cluster_by:
            return self._one_per_cluster(self.cluster_by)
        group, cells = self.group, self.group.answered
        at_best = group.counts
        if group.unlabelled:
            at_best = Counts.of(
                cells["confidence"], cells["rows"], cells["wrong"] * (cells["status"] == Status.ANSWERED)
            )
        return Sample(group.rows, group.counts, at_best)

    def _one_per_cluster(self, role: str) -> Sample:
        cells = self.group.eligible
        order = np.argsort(cells[role], kind="stable")
        rows, wrong, status = (cells[name][order] for name in ("rows", "wrong", "status"))
        # Rows that only their label, or a column such as latency, tells apart are laid out as one tie:
        # right, then wrong, then unlabelled. So the draw depends on no such column.
        first = np.zeros(len(order), dtype=bool)
        for name in ("confidence", *(unit for unit in UNITS if unit in cells)):
            first[run_starts(cells[name][order])] = True
        starts = np.flatnonzero(first)
        size, errors, pending = (
            np.add.reduceat(values, starts, dtype=np.int64)
            for values in (rows, wrong, rows * (status == Status.UNLABELLED))
        )
        ends, scores = np.cumsum(size), cells["confidence"][order[starts]]
        answered = status[starts] <= Status.UNLABELLED
        cluster_sizes = np.add.reduceat(rows, run_starts(cells[role][order]), dtype=np.int64)
        drawn = draw_one_each(cluster_sizes, scores[answered], self.study.seed)
        tie = np.searchsorted(ends, drawn, side="right")
        tie, drawn = (values[answered[tie]] for values in (tie, drawn))
        from_end = ends[tie] - drawn
        is_wrong = from_end <= errors[tie]
        # A label can move a row within its tie, so the drawn place is open until the right rows cannot reach it.
        may_be_right = from_end > errors[tie] - pending[tie]
        score, ones = scores[tie], np.ones(len(tie))
        return Sample(
            len(cluster_sizes),
            Counts.of(score, ones, is_wrong),
            Counts.of(score, ones, ~may_be_right),
            order[starts[tie[is_wrong & may_be_right]]],
        )


@dataclass(frozen=True)
class Evidence:
    tally: Tally
    study: Study

    @cached_property
    def subjects(self) -> list[GroupEvidence]:
        """The groups in key order, with the declared ones that have no rows."""
        groups = self.tally.groups
        if self.study.groups is not None:
            declared = self._declared_keys()
            found = {identity(group.key): group for group in groups}
            if strays := [group for name, group in found.items() if name not in declared]:
                cause = f"the rows have groups that are not declared: {listed([describe(g.key) for g in strays])}"
                remedy = "Add them to `groups`, or remove their rows."
                raise RefusalError("undeclared_group", f"groups: {cause}. {remedy}", sum(g.rows for g in strays))
            groups = [found.get(name) or self.tally.empty_group(key) for name, key in declared.items()]
            groups.sort(key=lambda group: list(group.key.values()))
        return [GroupEvidence(group, self.study) for group in groups]

    def _declared_keys(self) -> dict[tuple[tuple[str, str], ...], Key]:
        columns, values = self.tally.group_by, []
        if not self.study.groups:
            raise RefusalError("empty_family", "groups: the list is empty. Declare some, or set groups=null.")
        for entry in self.study.groups:
            if isinstance(entry, dict):
                named = {name: value for name, value in entry.items() if name in columns or value != DEFAULT_GROUP}
                named = {role: DEFAULT_GROUP for role in GROUP_ROLES if role in columns} | named
                entry = [named[name] for name in columns] if named.keys() == set(columns) else [""] * (len(columns) + 1)
            if len(entry) != len(columns):
                example = ", ".join(f"{name}: VALUE" for name in columns)
                cause = f"each entry needs one value for each group column, and those are [{', '.join(columns)}]"
                raise RefusalError("invalid_options", f"groups: {cause}. Write each as {{{example}}}, or set group_by.")
            values += entry
        clean = iter(canonical_list(values))
        keys = [{name: next(clean) for name in columns} for _ in self.study.groups]
        return {identity(key): key for key in keys}

    @cached_property
    def pending(self) -> bool:
        return any(group.unlabelled for group in self.tally.groups)

    @cached_property
    def drawn(self) -> set[int]:
        """The `id()` of each subject whose curves are kept: a few that have answers, from all over the list."""
        answering = [subject for subject in self.subjects if len(subject.group.answered["rows"])]
        places = np.linspace(0, len(answering) - 1, min(PANELS, len(answering))).round()
        return {id(answering[int(place)]) for place in places}

    def each(self, analyse: Callable[[GroupEvidence], Result]) -> list[Result]:
        return in_parallel(analyse, self.subjects, self.tally.cell_count)
