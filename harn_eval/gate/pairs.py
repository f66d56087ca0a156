"""Each group of the baseline beside the same group of the current run."""

from dataclasses import dataclass
from typing import Any

from harn_eval.certificate.evidence import Evidence, GroupEvidence, find_cluster_role
from harn_eval.contracts.base import by_key
from harn_eval.contracts.gate import Finding, Metric, Outcome, Reason
from harn_eval.study.keys import Study
from harn_eval.tally.model import Group, Key, Tally


@dataclass(frozen=True)
class Pair:
    """A run that lacks the group has one with no cells."""

    old: GroupEvidence
    new: GroupEvidence
    # Whether both runs say of each row that it is right or wrong.
    has_verdicts: bool
    # The clusters or ids that both runs record, if any. It is the same for every group.
    role: str | None
    # Whether pseudonyms keep those from being matched.
    is_unmatched: bool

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

    def has_only_clusters_of(self, role: str | None) -> bool:
        """If not, a test over units of this role takes dependent rows as independent, and fails too often."""
        return {self.old.cluster_by, self.new.cluster_by} <= {None, role}

    def finding(self, metric: Metric, outcome: Outcome, reason: Reason, **figures: Any) -> Finding:
        return Finding(key=self.key, metric=metric, outcome=outcome, reason=reason, **figures)


def pair_groups(baseline: Tally, current: Evidence) -> list[Pair]:
    study = current.study
    old, new = by_key(GroupEvidence(group, study) for group in baseline.groups), by_key(current.groups)
    common = [role for role in baseline.unit_roles if role in current.tally.unit_roles]
    clustered_by = {group.cluster_by for group in (*old.values(), *new.values())} - {None}
    role = find_cluster_role(common, study)
    if "id" in common and (role is None or clustered_by == {"id"}):
        role = "id"
    pairs = [
        Pair(
            old.get(name) or GroupEvidence(baseline.empty_group(group.key), study),
            new.get(name) or GroupEvidence(current.tally.empty_group(group.key), study),
            baseline.has_verdicts and current.tally.has_verdicts,
            role,
            role is not None and baseline.origin.pseudonym_key != current.tally.origin.pseudonym_key,
        )
        for name, group in (old | new).items()
    ]
    return sorted(pairs, key=lambda pair: list(pair.key.values()))


def name_lacking(in_baseline: bool, in_current: bool) -> str | None:
    """Say which run lacks something, given whether each one does."""
    if in_baseline and in_current:
        return "both"
    if in_baseline:
        return "baseline"
    return "current" if in_current else None
