"""Each group of the baseline beside the same group of the current run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from harn_eval.certificate.evidence import Evidence, GroupEvidence, cluster_role
from harn_eval.contracts.base import by_key
from harn_eval.contracts.gate import Finding, Metric, Outcome
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import numbered
from harn_eval.study.keys import Study
from harn_eval.tally.cells import Cells
from harn_eval.tally.model import Group, Key, Tally


@dataclass(frozen=True)
class Pair:
    """A side that lacks the group has one with no cells."""

    old: GroupEvidence
    new: GroupEvidence
    # Whether both runs say of each row that it is right or wrong.
    has_verdicts: bool

    @property
    def key(self) -> Key:
        return self.new.key

    @property
    def study(self) -> Study:
        return self.new.study

    @property
    def groups(self) -> tuple[Group, Group]:
        return self.old.group, self.new.group

    @property
    def is_shared(self) -> bool:
        return all(len(group.cells) for group in self.groups)

    @cached_property
    def role(self) -> str | None:
        """The clusters or ids that both runs record. One that is in both is a pair."""
        common = [name for name in self.old.group.cells.units if name in self.new.group.cells.units]
        if "id" in common and {self.old.cluster_by, self.new.cluster_by} - {None} == {"id"}:
            return "id"
        return cluster_role(common, self.study) or ("id" if "id" in common else None)

    @property
    def same_clusters(self) -> bool:
        """False where one run has clusters that the other does not record: shuffling rows would cry wolf."""
        return {self.old.cluster_by, self.new.cluster_by} <= {None, self.role}

    def units(self, old: Cells, new: Cells) -> list[Array] | list[None]:
        """The cells' units, numbered across both runs. None where the rows are independent and unpaired."""
        if self.role:
            own = [cells.units[self.role] for cells in (old, new)]
            index, count = numbered(np.concatenate(own))
            if self.old.cluster_by or self.new.cluster_by or count < sum(numbered(units)[1] for units in own):
                return np.split(index, [len(old)])
        return [None, None]

    def finding(self, metric: Metric, outcome: Outcome, reason: str, **figures: Any) -> Finding:
        return Finding(key=self.key, metric=metric, outcome=outcome, reason=reason, **figures)


def paired(baseline: Tally, current: Evidence) -> list[Pair]:
    old = by_key(GroupEvidence(group, current.study) for group in baseline.groups)
    new = by_key(current.groups)
    pairs = [
        Pair(
            old.get(name) or GroupEvidence(baseline.empty_group(subject.key), current.study),
            new.get(name) or GroupEvidence(current.tally.empty_group(subject.key), current.study),
            baseline.has_verdicts and current.tally.has_verdicts,
        )
        for name, subject in (old | new).items()
    ]
    return sorted(pairs, key=lambda pair: list(pair.key.values()))
