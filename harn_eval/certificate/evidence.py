"""Evidence is a tally seen through a study: its declared groups, their targets, and which rows are independent."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from itertools import groupby
from typing import Any, TypeVar, cast

import numpy as np

from harn_eval.certificate.clusters import count_cluster_rows, repeats_unevenly, with_run_cap
from harn_eval.certificate.sample import Sample, make_sample
from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.fit import Score
from harn_eval.contracts.selective_risk import Clusters
from harn_eval.limits import CURVES, PANELS
from harn_eval.refusal import Choice, RefusalError, quote_all
from harn_eval.stats.counts import Array
from harn_eval.study.keys import Study
from harn_eval.tally.cells import UNITS, Status
from harn_eval.tally.model import Group, Key, Tally
from harn_eval.text import DEFAULT_GROUP, GROUP_ROLES, canonicalise_all
from harn_eval.threads import map_in_parallel

Result = TypeVar("Result")
# The most cells of groups side by side, each filled up to the largest, and the size at which a group goes alone.
_BATCH_CELLS, _ALONE_CELLS = 250_000, 5000
_KINDS_OF_REPEAT = [
    Choice("an id's rows belong together, and all of them will be served", {"clusters.count": "rows"}),
    Choice("an id's rows are several tries at one item, which will be served once", {"clusters.count": "once"}),
    Choice("each row is a separate random request, and popular items come back", {"columns.cluster": "none"}),
]


def describe(key: Key) -> str:
    return ", ".join(f"{name}={value}" for name, value in key.items()) or "all rows"


def find_cluster_role(columns: list[str], study: Study) -> str | None:
    """Find the column whose equal values make rows dependent."""
    return None if study.declares_independence else next((unit for unit in UNITS if unit in columns), None)


@dataclass(frozen=True)
class GroupEvidence:
    """One group seen through a study. Certificates and analyses work on one of these at a time."""

    group: Group
    # Its `thresholds` are this group's grid.
    study: Study
    declared_target: float | None = None
    # The largest weight that the run's design allows.
    design_max_weight: float | None = None

    @property
    def key(self) -> Key:
        return self.group.key

    @property
    def target_error(self) -> float:
        return self.declared_target or self.study.target_error

    @property
    def targets(self) -> list[float]:
        """The distinct error targets, the main one first."""
        return list(dict.fromkeys([self.target_error, *(self.study.budgets or {}).values()]))

    @property  # In Python 3.11 a cached property has a lock, and the groups would count their units in turn.
    def cluster_by(self) -> str | None:
        """The role that some rows share, if any."""
        cells = self.group.eligible
        role = find_cluster_role(list(cells.units), self.study)
        # Documents of one row each say nothing about an item that comes back.
        roles = [role, "id"] if role == "document" and "id" in cells.units else [role]
        return next((name for name in roles if name and cells.count_units(name) < self.group.rows), None)

    @cached_property
    def clusters(self) -> Clusters | None:
        cells, declared = self.group.eligible, self.study.clusters
        role = self.cluster_by or find_cluster_role(list(cells.units), self.study)
        if role is None:
            return None
        if (declared.count or ("once" if role == "id" and not declared.max_rows else "rows")) == "once":
            return Clusters(role=role, count="once", max_rows=None, declared=False) if self.cluster_by else None
        largest = declared.max_rows or int(count_cluster_rows(cells, role).max(initial=1))
        capped = Clusters(role=role, count="rows", max_rows=largest, declared=bool(declared.max_rows))
        return with_run_cap(cells, capped)

    @property
    def max_weight(self) -> float | None:
        """The largest weight of a unit, or None for a uniform sample. A holdout uses the largest that it has."""
        if self.design_max_weight or self.group.weighted is self.group:
            return self.design_max_weight
        weights = self.group.eligible.weight
        return None if weights is None else float(weights.max())

    @cached_property
    def sample(self) -> Sample:
        """The sample that a certificate is built on. Unlabelled rows count as wrong."""
        return self._make_sample(self.group.answered.errors)

    def _make_sample(self, errors: Array) -> Sample:
        return make_sample(self.group, errors, self.clusters, caps_from_sample=True, max_weight=self.max_weight)

    @cached_property
    def _derived(self) -> dict[object, Any]:
        return {}

    def once(self, derive: Callable[["GroupEvidence"], Result]) -> Result:
        """Call `derive` on this group, and keep the result for later calls."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return cast(Result, self._derived[derive])

    def best_case_errors(self, down_to: float = -math.inf) -> Array:
        """Return each answered cell's loss, if every unlabelled row with at least this confidence were right."""
        cells = self.group.answered
        return np.where((cells.status == Status.UNLABELLED) & (cells.confidence >= down_to), 0, cells.errors)

    def best_case_sample(self, down_to: float = -math.inf) -> Sample:
        return self._make_sample(self.best_case_errors(down_to)) if self.group.unlabelled else self.sample

    def served_by(self, certified: Clusters | None) -> Clusters | None:
        """Choose how to count these rows when they check a policy that was certified on others."""
        if certified and certified.role in self.group.cells.units:
            return certified.model_copy(update={"declared": certified.max_rows is not None})
        return self.clusters


@dataclass(frozen=True)
class Evidence:
    tally: Tally
    study: Study
    # Where the tally's confidence is a fitted score: each group's score, its grid, and the rows as they were read.
    scores: dict[Identity, Score] = field(default_factory=dict)
    grids: dict[Identity, list[float]] = field(default_factory=dict)
    unscored: Tally | None = None

    def _get_study(self, key: Key) -> Study:
        return self.study.model_copy(update={"thresholds": self.grids[identity(key)]}) if self.grids else self.study

    @cached_property
    def max_weight(self) -> float | None:
        """The largest weight that the design allows, or None if each group is a uniform sample.

        It is the same for all groups, since a small group can miss the stratum that is drawn least often.
        """
        tally, declared = self.tally, self.study.data.max_weight
        if tally.has_unequal_weights:
            return declared or tally.largest_weight
        if declared and tally.is_weighted and any(np.any(group.eligible.weight != declared) for group in tally.groups):
            return declared
        return None

    @cached_property
    def groups(self) -> list[GroupEvidence]:
        """The groups in key order, including declared ones that have no rows."""
        self._check_cluster_keys()
        if self.study.groups is None:
            return [
                GroupEvidence(group, self._get_study(group.key), None, self.max_weight) for group in self.tally.groups
            ]
        declared = self._read_declared_groups()
        found = by_key(self.tally.groups)
        if undeclared := [group for name, group in found.items() if name not in declared]:
            cause = f"the rows have groups that are not declared: {quote_all([describe(g.key) for g in undeclared])}"
            remedy = "Add them to `groups`, or leave their rows out with data.where."
            raise RefusalError("undeclared_group", f"groups: {cause}. {remedy}", sum(g.rows for g in undeclared))
        groups = [
            GroupEvidence(found.get(name) or self.tally.empty_group(key), self._get_study(key), target, self.max_weight)
            for name, (key, target) in declared.items()
        ]
        return sorted(groups, key=lambda each: list(each.key.values()))

    def _check_cluster_keys(self) -> None:
        keys = self.study.clusters
        if keys.max_rows and keys.count == "once":
            detail = "clusters.max_rows: under clusters.count=once a cluster of any size is served. Remove one of them."
            raise RefusalError("invalid_options", detail)
        if (keys.max_rows or keys.count) and not find_cluster_role(self.tally.columns, self.study):
            detail = (
                "clusters: the rows have no cluster, document or id. Add columns.cluster=COLUMN, or remove the key."
            )
            raise RefusalError("invalid_options", detail)

    def refuse_uneven_repeats(self) -> None:
        """Ask what unevenly repeated ids are. A policy serves every repeat, so counting each once could be wrong."""
        if self.study.clusters.count or self.study.clusters.max_rows:
            return
        are_uneven = self.each(lambda each: each.cluster_by == "id" and repeats_unevenly(each.group.eligible))
        for evidence, is_uneven in zip(self.groups, are_uneven, strict=True):
            if is_uneven:
                sizes = count_cluster_rows(evidence.group.eligible, "id")
                place = f" in {describe(evidence.key)}" if evidence.key else ""
                detail = (
                    f"id: {evidence.group.rows:,} rows{place} have {len(sizes):,} ids, and some ids repeat more than "
                    f"others, up to {int(sizes.max()):,} times. The error among rows can then be far from the error "
                    "among ids. Say what the repeats are."
                )
                raise RefusalError("duplicate_id", detail, evidence.group.rows - len(sizes), _KINDS_OF_REPEAT)

    def _read_declared_groups(self) -> dict[Identity, tuple[Key, float | None]]:
        """Read each declared group's key, and its target if it has one."""
        columns, values, targets = self.tally.group_by, [], []
        if not self.study.groups:
            raise RefusalError("empty_family", "groups: the list is empty. Declare some, or set groups=null.")
        for entry in self.study.groups:
            targets.append(entry.get("target_error") if isinstance(entry, dict) else None)
            if isinstance(entry, dict):
                named = {name: str(value) for name, value in entry.items() if name != "target_error"}
                named = {name: value for name, value in named.items() if name in columns or value != DEFAULT_GROUP}
                named = {role: DEFAULT_GROUP for role in GROUP_ROLES if role in columns} | named
                fits, entry = named.keys() == set(columns), [named.get(name, "") for name in columns]
            else:
                fits = len(entry) == len(columns)
            if not fits:
                example = ", ".join(f"{name}: VALUE" for name in columns)
                cause = f"each entry needs one value for each group column, and those are [{', '.join(columns)}]"
                raise RefusalError("invalid_options", f"groups: {cause}. Write each as {{{example}}}, or set group_by.")
            values += entry
        clean, declared = iter(canonicalise_all(values)), dict[Identity, tuple[Key, float | None]]()
        for target in targets:
            key = {name: next(clean) for name in columns}
            if declared.setdefault(identity(key), (key, target))[1] != target:
                raise RefusalError("invalid_options", f"groups: {describe(key)} has two targets. Declare it once.")
        return declared

    @cached_property
    def pending(self) -> bool:
        return any(group.unlabelled for group in self.tally.groups)

    @cached_property
    def drawn(self) -> set[Identity]:
        """The groups whose curves are kept: all that have answers, or of many groups those that have the most."""
        answering = [group for group in self.tally.groups if len(group.answered)]
        if len(answering) > CURVES:
            answering = nlargest(PANELS, answering, key=lambda group: group.answered.rows.sum())
        return {identity(group.key) for group in answering}

    def each(self, analyse: Callable[[GroupEvidence], Result]) -> list[Result]:
        return map_in_parallel(analyse, self.groups, self.tally.cell_count)

    @cached_property
    def _batches(self) -> list[list[GroupEvidence]]:
        batches: list[list[GroupEvidence]] = []
        for _, alike in groupby(self.groups, lambda each: (each.study.thresholds, each.declared_target)):
            widest = _ALONE_CELLS
            for evidence in alike:
                widest = max(widest, width := len(evidence.group.cells))
                if widest >= _ALONE_CELLS or widest * len(batches[-1]) >= _BATCH_CELLS:
                    batches.append([])
                    widest = width
                batches[-1].append(evidence)
        return batches

    def in_batches(self, analyse: Callable[[list[GroupEvidence]], Iterable[Result]]) -> list[Result]:
        """Run an analysis that takes many small groups at once. Those of a batch share their study and targets."""
        # Small groups keep Python busy even in a batch, so only their size makes threads worthwhile.
        cells = self.tally.cell_count // len(self.groups) * len(self._batches)
        results = map_in_parallel(lambda batch: list(analyse(batch)), self._batches, cells)
        return [result for batch in results for result in batch]
