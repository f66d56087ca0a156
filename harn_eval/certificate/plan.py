"""A study against the plan that was declared for it."""

from harn_eval.contracts.base import digest_of
from harn_eval.contracts.report import Lock, Plan
from harn_eval.study.keys import Study
from harn_eval.study.layers import study_from
from harn_eval.study.tags import choices


def lock_of(study: Study) -> Lock:
    declared = choices(study.model_dump())
    return Lock(digest=digest_of(declared), choices=declared)


def plan(study: Study, lock: Lock | None) -> Plan:
    if lock is None:
        return Plan(status="undeclared", digest=None, deviations=[])
    current, declared = choices(study.model_dump()), lock.choices
    if current.keys() - declared.keys():  # A key that is newer than the lock was declared at its default.
        declared = choices(study_from().model_dump()) | declared
    deviations = sorted(key for key, value in declared.items() if current.get(key) != value)
    return Plan(status="deviates" if deviations else "declared", digest=lock.digest, deviations=deviations)
