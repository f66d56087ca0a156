"""The summary of a sweep."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from markupsafe import Markup

from harn_eval.contracts.selective_risk import Recommendation, Threshold
from harn_eval.contracts.sweep import Job, JointGroup, Summary
from harn_eval.render import text
from harn_eval.render.markup import at_least, say, table
from harn_eval.render.views import TABLE_ROWS, shortest

_MOST_TARGETS = 6


def _name(job: Job) -> str:
    return ", ".join(f"{key}={value}" for key, value in job.swept.items()) or "the only job"


def _link(job: Job) -> Markup:
    return say("[{}]({}/report.md)", _name(job), Markup(quote(job.folder)))


def _rule(job: Job, group: JointGroup, found: Recommendation) -> Markup:
    if not isinstance(found, Threshold):
        return say("review all")
    return at_least(shortest(job.short_thresholds, group.key, found.threshold))


def _policy(job: Job) -> str:
    if not job.joint_coverage:
        return "review all"
    if len(job.groups) == 1:
        return _rule(job, job.groups[0], job.groups[0].joint_recommendation)
    served = sum(bool(group.joint_recommendation) for group in job.groups) - job.withdrawn
    return f"in {served:,} of {len(job.groups):,} groups"


@dataclass(frozen=True)
class Sweep:
    summary: Summary

    @property
    def done(self) -> list[Job]:
        return [job for job in self.summary.jobs if job.groups]

    def findings(self) -> Iterator[Markup]:
        """The best job for each target."""
        by_target = defaultdict(list)
        for job in (job for job in self.done if not job.withdrawn):
            by_target[job.target_error or 0.0].append(job)
        for target, jobs in sorted(by_target.items())[:_MOST_TARGETS]:
            best = max(jobs, key=lambda job: job.joint_coverage or 0)
            aim = f"At {text.exact_percent(target)} error" + " or a group's own tighter target" * best.targets_differ
            covered, (first, *others) = text.percent(best.joint_coverage), best.groups
            caveat = say(" **Exploratory**: that job is outside the declared plan.") * best.exploratory
            if not best.joint_coverage:
                yield say("{}, **review everything**: no job certifies a threshold.", aim)
            elif others or not isinstance(found := first.joint_recommendation, Threshold):
                sentence = "{}, **serve the policy of {}**, which accepts the most without review: {} of its rows.{}"
                yield say(sentence, aim, _link(best), covered, caveat)
            else:
                lowest = text.threshold(shortest(best.short_thresholds, first.key, found.threshold))
                which = f"at a score ≥ {lowest}" if found.threshold else "all"
                yield say(
                    "{}, **accept {}, which covers {}**, with the policy of {}.{}",
                    aim,
                    which,
                    covered,
                    _link(best),
                    caveat,
                )
        if self.done and not by_target:
            yield say("**Pick no job from this page**: each has a threshold that was withdrawn. See their own pages.")

    @property
    def jobs(self) -> Markup:
        rows = []
        for job in self.summary.jobs:
            if job.kind != "report":
                rows.append([_name(job), *[None] * 5, say("**{}**: {}", job.kind, job.detail)])
                continue
            notes = ["exploratory"] * job.exploratory
            notes += [f"{text.plural(job.withdrawn, 'threshold')} withdrawn"] * bool(job.withdrawn)
            target = "up to " * job.targets_differ + text.exact_percent(job.target_error or 0)
            alone = text.percent(job.coverage) if self.summary.families > 1 else None
            cells = [target, _policy(job), text.percent(job.joint_coverage), alone, job.gate, "; ".join(notes) or None]
            rows.append([_link(job), *cells])
        headings = [
            "Job",
            "Target error",
            "Threshold",
            "Accepted",
            "Accepted, had it been the only job",
            "Gate",
            "Note",
        ]
        return table(headings, rows, (0, 2, 5, 6))

    def thresholds(self) -> Iterator[tuple[str, Markup]]:
        for job in [job for job in self.done if len(job.groups) > 1][:TABLE_ROWS]:
            rows = [
                [
                    text.group_name(group.key),
                    text.count(group.rows),
                    _rule(job, group, found := group.joint_recommendation),
                    text.percent(found.coverage) if isinstance(found, Threshold) else None,
                ]
                for group in job.groups[:TABLE_ROWS]
            ]
            title = f"Thresholds of job {job.folder}: {_name(job)}" + ", before any was withdrawn" * bool(job.withdrawn)
            yield title, table([" / ".join(job.groups[0].key), "Rows", "Threshold", "Accepted"], rows, (0, 2))
