"""A study against the plan that was declared for it. A plan is one study, or the jobs of a sweep."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from harn_eval.contracts.base import digest_of
from harn_eval.contracts.report import SWEEP, Lock, Plan
from harn_eval.contracts.sweep import SweepPlace
from harn_eval.study.keys import Study, Tag
from harn_eval.study.layers import study_from, validated
from harn_eval.study.tags import choices, tagged, with_keys

Choices = dict[str, Any]


def _text(job: Choices) -> str:
    return json.dumps(job, sort_keys=True)


def _jobs_of(studies: Sequence[Study]) -> list[Choices]:
    """Studies that differ only in presentation are one job. Those that read other files are not."""
    dumps = [study.model_dump() for study in studies]
    return list({_text(choices(dump) | tagged(dump, Tag.READING)): choices(dump) for dump in dumps}.values())


def _declared_jobs(lock: Lock) -> list[Choices]:
    """A key that is newer than the lock was declared at its default."""
    shared = choices(study_from().model_dump()) | lock.choices
    own = shared.pop(SWEEP, [{}])
    return [shared | job for job in own]


def _differing(job: Choices, other: Choices) -> list[str]:
    return sorted(key for key, value in job.items() if other.get(key) != value)


def _without_open_model(study: Study, lock: Lock) -> Study:
    """A plan that leaves the model's name or revision blank holds for any, so that it outlasts a release."""
    blank = [key for key in ("model_revision", "served_model_id") if lock.choices.get(key) == ""]
    return with_keys(study, dict.fromkeys(blank, ""))


def _has_every_job(studies: Sequence[Study], lock: Lock) -> bool:
    return Counter(map(_text, _declared_jobs(lock))) <= Counter(map(_text, _jobs_of(studies)))


def with_locked_method(study: Study, lock: Lock | None) -> Study:
    """A study that names no method keeps the one that it locked, whatever the default is now."""
    if lock is None or "method" in study.given or "method" not in lock.choices:
        return study
    return validated(dict(study) | {"method": lock.choices["method"]}, given=study.given)


def lock_of(studies: Sequence[Study]) -> Lock:
    first, *others = jobs = _jobs_of(studies)
    if not others:
        return Lock(digest=digest_of(first), choices=first)
    swept = sorted({key for job in others for key in _differing(job, first)})
    declared = {key: value for key, value in first.items() if key not in swept}
    declared[SWEEP] = [{key: job[key] for key in swept} for job in jobs]
    return Lock(contract="harn_eval.lock.v2", digest=digest_of(declared), choices=declared)


def runs_whole_plan(studies: Sequence[Study], lock: Lock) -> bool:
    """Whether every declared job is among these, so that their joint thresholds pay for the whole plan."""
    return _has_every_job([_without_open_model(study, lock) for study in studies], lock)


def changes(studies: Sequence[Study], lock: Lock) -> list[str]:
    """The keys in which a plan of these studies would differ from the declared one."""
    jobs, declared = _jobs_of(studies), _declared_jobs(lock)
    if len(jobs) == len(declared) and _has_every_job(studies, lock):
        return []
    return _differing(declared[0], jobs[0]) if len(jobs) == len(declared) == 1 else [SWEEP]


def plan(study: Study, lock: Lock | None, sweep: SweepPlace | None = None) -> Plan:
    if lock is None:
        return Plan(status="undeclared", digest=None, deviations=[])
    current = choices(_without_open_model(study, lock).model_dump())
    deviations = min((_differing(job, current) for job in _declared_jobs(lock)), key=len)
    if SWEEP in lock.choices and not (sweep and sweep.whole_plan):  # A job was picked, and nothing pays for that.
        deviations = sorted([*deviations, SWEEP])
    return Plan(status="deviates" if deviations else "declared", digest=lock.digest, deviations=deviations)
