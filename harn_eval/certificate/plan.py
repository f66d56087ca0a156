"""Locks a plan, and compares a study with it. A plan is one study, or the jobs of a sweep."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from harn_eval.contracts.base import digest_of
from harn_eval.contracts.report import SWEEP, Lock, Plan
from harn_eval.contracts.sweep import SweepPlace
from harn_eval.study.keys import Study, Tag
from harn_eval.study.options import study_from, validate_study
from harn_eval.study.tags import select_choices, select_tagged, with_keys

Choices = dict[str, Any]


def _serialise(job: Choices) -> str:
    return json.dumps(job, sort_keys=True)


def _list_jobs(studies: Sequence[Study]) -> list[Choices]:
    """List each distinct job's choices. Studies that differ only in presentation are one job."""
    dumps = [study.model_dump() for study in studies]
    return list(
        {
            _serialise(select_choices(dump) | select_tagged(dump, Tag.READING)): select_choices(dump) for dump in dumps
        }.values()
    )


def _list_declared_jobs(lock: Lock) -> list[Choices]:
    """List the choices of each job in the lock. A key that is newer than the lock has its default."""
    shared = select_choices(study_from().model_dump()) | lock.choices
    swept = shared.pop(SWEEP, [{}])
    return [shared | job for job in swept]


def _list_differing_keys(job: Choices, other: Choices) -> list[str]:
    return sorted(key for key, value in job.items() if other.get(key) != value)


def _blank_undeclared_model(study: Study, lock: Lock) -> Study:
    """Blank the model's name or revision where the lock does: such a plan holds for any model."""
    blank = [key for key in ("model_revision", "served_model_id") if lock.choices.get(key) == ""]
    return with_keys(study, dict.fromkeys(blank, ""))


def _has_every_job(studies: Sequence[Study], lock: Lock) -> bool:
    return Counter(map(_serialise, _list_declared_jobs(lock))) <= Counter(map(_serialise, _list_jobs(studies)))


def with_locked_method(study: Study, lock: Lock | None) -> Study:
    """A study that names no method keeps the one that it locked, whatever the default is now."""
    if lock is None or "method" in study.given or "method" not in lock.choices:
        return study
    return validate_study(dict(study) | {"method": lock.choices["method"]}, given=study.given)


def make_lock(studies: Sequence[Study]) -> Lock:
    first, *others = jobs = _list_jobs(studies)
    if not others:
        return Lock(digest=digest_of(first), choices=first)
    swept = sorted({key for job in others for key in _list_differing_keys(job, first)})
    declared = {key: value for key, value in first.items() if key not in swept}
    declared[SWEEP] = [{key: job[key] for key in swept} for job in jobs]
    return Lock(contract="harn_eval.lock.v2", digest=digest_of(declared), choices=declared)


def runs_whole_plan(studies: Sequence[Study], lock: Lock) -> bool:
    """Whether every declared job is among these, so that their joint thresholds pay for the whole plan."""
    return _has_every_job([_blank_undeclared_model(study, lock) for study in studies], lock)


def list_changes(studies: Sequence[Study], lock: Lock) -> list[str]:
    """List the keys in which a plan of these studies would differ from the declared one."""
    jobs, declared = _list_jobs(studies), _list_declared_jobs(lock)
    if len(jobs) == len(declared) and _has_every_job(studies, lock):
        return []
    return _list_differing_keys(declared[0], jobs[0]) if len(jobs) == len(declared) == 1 else [SWEEP]


def check_plan(study: Study, lock: Lock | None, sweep: SweepPlace | None = None) -> Plan:
    """Compare a study with the declared job that is closest to it."""
    if lock is None:
        return Plan(status="undeclared", digest=None, deviations=[])
    current = select_choices(_blank_undeclared_model(study, lock).model_dump())
    deviations = min((_list_differing_keys(job, current) for job in _list_declared_jobs(lock)), key=len)
    if SWEEP in lock.choices and not (sweep and sweep.whole_plan):  # A job was picked, and nothing pays for that.
        deviations = sorted([*deviations, SWEEP])
    return Plan(status="deviates" if deviations else "declared", digest=lock.digest, deviations=deviations)
