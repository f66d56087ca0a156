"""Chooses what the summary of a sweep says. The sentences are in templates/summary.md.j2."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from markupsafe import Markup

from harn_eval.contracts.selective_risk import coverage_of
from harn_eval.contracts.sweep import Job, JointGroup, Summary

_MOST_TARGETS = 6


def name_job(job: Job) -> str:
    return ", ".join(f"{key}={value}" for key, value in job.swept.items()) or f"job {job.folder}"


@dataclass(frozen=True)
class JobView:
    job: Job

    @property
    def name(self) -> str:
        return name_job(self.job)

    @property
    def target_miss(self) -> str:
        """As it was typed, where the jobs differ in it."""
        return self.job.swept.get("target_miss", "")

    @property
    def link(self) -> Markup:
        return Markup(f"{quote(self.job.folder)}/report.md")

    @cached_property
    def certified(self) -> list[JointGroup]:
        """The best first. A job does not say which of its groups were withdrawn, so those are among them."""
        return sorted(filter(self.coverage, self.job.groups), key=self.coverage, reverse=True)

    @property
    def coverages(self) -> list[float]:
        return [self.coverage(group) for group in self.certified]

    def coverage(self, group: JointGroup) -> float:
        return coverage_of(group.joint_recommendation, group.joint_clearing)


def build_context(summary: Summary) -> dict[str, object]:
    views = [JobView(job) for job in summary.jobs]
    by_target = defaultdict(list)
    for view in views:
        if view.job.groups and not view.job.withdrawn:
            by_target[view.job.target_error or 0.0, view.target_miss].append(view)
    targets = sorted(by_target)[:_MOST_TARGETS]
    best = [max(by_target[target], key=lambda view: view.job.joint_coverage or 0) for target in targets]
    return {"summary": summary, "jobs": views, "best": best}
