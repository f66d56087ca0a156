"""What must stay fixed from one round of labelling to the next. Each sheet carries a mark of it."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods import method_of
from harn_eval.refusal import RefusalError
from harn_eval.sheet_code import POOL_CHECK
from harn_eval.stats.counts import dot
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally
from harn_eval.tally.pool import pool_sum

# A mark is `pool-`, so many hexadecimal digits of a hash of each of these, and then the scores' mean and spread.
_POOL, _MODEL, _METHOD, _SCORES = "the pool", "the model", "the method", "the scores"
_DIGITS = {
    _POOL: 8,
    _MODEL: 4,
    _METHOD: 4,
    "the groups or their clusters": 4,
    "the seed, delta, a target, the grid or a sweep's jobs": 4,
}
# Saving a file again can round its scores, which would change a hash. It moves those two by at most one of these steps.
_STEPS = 0xFFFFF


def _fixed(evidence: Evidence) -> list[object]:
    """In the order of `_DIGITS`. No label moves any of it, and neither does a choice that is free in a sweep."""
    study, tally = evidence.study, evidence.tally
    files = sorted({PurePath(item.path).parts[-2:] for item in tally.origin.answer_files})
    answering = [subject for subject in evidence.groups if len(subject.group.answered)]
    return [
        pool_sum(tally),
        [study.model_revision, study.served_model_id, study.data.where, files],
        study.method,
        [[subject.key, subject.clusters and subject.clusters.model_dump()] for subject in answering],
        method_of(study).sweep_identity(evidence),
    ]


def _moments(evidence: Evidence) -> tuple[float, float]:
    counts = [group.counts for group in evidence.tally.groups]
    rows = max(sum(own.size for own in counts), 1)
    mean = sum(float(dot(own.rows, own.score)) for own in counts) / rows
    return mean, (sum(float(dot(own.rows, (own.score - mean) ** 2)) for own in counts) / rows) ** 0.5


def is_in_rounds(tally: Tally) -> bool:
    return bool(tally.origin.pool_checks) or any(group.unlabelled for group in tally.groups)


def _hash_distinct(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(set(texts))).encode()).hexdigest()


def with_method_of_sheets(study: Study, tally: Tally) -> Study:
    """A study that names no method goes on under `bonferroni` if its labelled sheets were drawn under that."""
    if "method" in study.given:
        return study
    bonferroni = _hash_distinct([json.dumps("bonferroni")])[: _DIGITS[_METHOD]]
    for mark in tally.origin.pool_checks:
        if dict(zip(_DIGITS, mark.split("-")[1:], strict=False)).get(_METHOD) == bonferroni:
            return study.model_copy(update={"method": "bonferroni"})
    return study


def mark_of(jobs: Sequence[Evidence]) -> str:
    """Of one study, or of all the jobs of a sweep, which share their sheets."""
    texts = ([json.dumps(part, sort_keys=True) for part in _fixed(job)] for job in jobs)
    digests = map(_hash_distinct, zip(*texts, strict=True))
    hashes = (digest[:size] for digest, size in zip(digests, _DIGITS.values(), strict=True))
    moments = np.unique(np.round([_moments(job) for job in jobs], 9), axis=0).mean(axis=0)
    return "-".join(["pool", *hashes, *(f"{round(moment * _STEPS):x}" for moment in moments)])


def changes(earlier: str, mark: str) -> list[str]:
    """Another model's scores get a first test of their own, with whichever labels there are."""
    parts = list(zip(earlier.split("-")[1:], mark.split("-")[1:], strict=False))
    moved = any(abs(int(old or "0", 16) - int(new, 16)) > 1 for old, new in parts[len(_DIGITS) :])
    changed = [_SCORES] * moved + [name for name, (old, new) in zip(_DIGITS, parts, strict=False) if old != new]
    if _POOL in changed:
        return [_POOL]
    return [] if {_MODEL, _SCORES} <= set(changed) else [name for name in changed if name != _MODEL]


def refuse_second_test(sheets: Iterable[str], mark: str) -> None:
    """`sheets` are the marks that came back with a label."""
    remedy = f"If the change owes nothing to the labels, delete the column {POOL_CHECK} from the sheets."
    for changed in filter(None, (changes(earlier, mark) for earlier in sheets)):
        if changed == [_POOL]:
            cause = "the answered rows are not those that a sheet was drawn from, and a new pool is a second test"
            restore = "Restore the answers, or start a new study on new rows, with none of these labels."
            raise RefusalError("changed_pool", f"{POOL_CHECK}: {cause}. {restore}")
        raise _changed_plan(POOL_CHECK, changed, remedy)


def refuse_other_round(earlier: str, mark: str) -> None:
    """`earlier` is the mark of the run in `output`. With another pool, this is another study."""
    if (changed := changes(earlier, mark)) not in ([], [_POOL]):
        raise _changed_plan("output", changed, "If the change owes nothing to the labels, choose another output.")


def _changed_plan(place: str, changed: list[str], remedy: str) -> RefusalError:
    cause = f"since an earlier round, {changed[0]} changed, and after labels were seen that is a second test"
    other = " Name another model with model_revision." * (changed[0] == _SCORES)
    return RefusalError("changed_plan", f"{place}: {cause}. Run it as it was, or start on new rows.{other} {remedy}")
