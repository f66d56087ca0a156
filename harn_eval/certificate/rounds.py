"""What must stay fixed from one round of labelling to the next. Each sheet carries a fingerprint of it."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods import get_method
from harn_eval.refusal import RefusalError
from harn_eval.sheet_code import POOL_CHECK
from harn_eval.stats.counts import dot
from harn_eval.stats.numbering import hash_with_seed
from harn_eval.study.keys import Study
from harn_eval.tally.cells import POSITION, UNITS, Status
from harn_eval.tally.model import Tally

_POOL, _MODEL, _METHOD, _SCORES = "the pool", "the model", "the method", "the scores"
# A fingerprint is `pool-`, this many hexadecimal digits of each part's hash, and then the scores' mean and spread.
_DIGITS = {
    _POOL: 8,
    _MODEL: 4,
    _METHOD: 4,
    "the groups or their clusters": 4,
    "the seed, delta, a target, the grid or a sweep's jobs": 4,
}
# Saving a file again can round its scores. That would change a hash, but moves their mean and spread by at most a step.
_STEPS = 0xFFFFF


def _hash_pool(tally: Tally) -> int:
    """Hash the set of rows. Adding or dropping one changes it, but labels, scores, groups and order do not."""
    role, total = next((role for role in (*reversed(UNITS), POSITION) if role in tally.columns), None), 0
    for cells in (group.cells for group in tally.groups):
        rows = (cells.rows * (cells.status <= Status.ABSTAINED)).astype(np.uint64)
        total += int((rows * hash_with_seed(cells.columns[role], 0) if role else rows).sum())
    return total % 2**64


def _list_fixed_parts(evidence: Evidence) -> list[object]:
    """List what must not change, in the order of `_DIGITS`. No label changes it, nor a choice that a sweep has free."""
    study, tally = evidence.study, evidence.tally
    files = sorted({PurePath(item.path).parts[-2:] for item in tally.origin.answer_files})
    answering = [group for group in evidence.groups if len(group.group.answered)]
    return [
        _hash_pool(tally),
        [study.model_revision, study.served_model_id, study.data.where, files],
        study.method,
        [[group.key, group.clusters and group.clusters.model_dump()] for group in answering],
        get_method(study).describe_tests(evidence),
    ]


def _measure_scores(evidence: Evidence) -> tuple[float, float]:
    """Return the mean and the standard deviation of all scores."""
    counts = [group.counts for group in evidence.tally.groups]
    rows = max(sum(part.size for part in counts), 1)
    mean = sum(float(dot(part.rows, part.score)) for part in counts) / rows
    return mean, (sum(float(dot(part.rows, (part.score - mean) ** 2)) for part in counts) / rows) ** 0.5


def is_in_rounds(tally: Tally) -> bool:
    return bool(tally.origin.pool_checks) or any(group.unlabelled for group in tally.groups)


def _hash_distinct(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(set(texts))).encode()).hexdigest()


def with_method_of_sheets(study: Study, tally: Tally) -> Study:
    """Keep `bonferroni` for a study that names no method, if its labelled sheets were drawn under that."""
    if "method" in study.given:
        return study
    bonferroni = _hash_distinct([json.dumps("bonferroni")])[: _DIGITS[_METHOD]]
    for fingerprint in tally.origin.pool_checks:
        if dict(zip(_DIGITS, fingerprint.split("-")[1:], strict=False)).get(_METHOD) == bonferroni:
            return study.model_copy(update={"method": "bonferroni"})
    return study


def make_fingerprint(jobs: Sequence[Evidence]) -> str:
    """Fingerprint one study, or all the jobs of a sweep, which share their sheets."""
    texts = ([json.dumps(part, sort_keys=True) for part in _list_fixed_parts(job)] for job in jobs)
    digests = map(_hash_distinct, zip(*texts, strict=True))
    hashes = (digest[:size] for digest, size in zip(digests, _DIGITS.values(), strict=True))
    moments = np.unique(np.round([_measure_scores(job) for job in jobs], 9), axis=0).mean(axis=0)
    return "-".join(["pool", *hashes, *(f"{round(moment * _STEPS):x}" for moment in moments)])


def _list_changes(earlier: str, fingerprint: str) -> list[str]:
    """List the parts in which two fingerprints differ. Another model with other scores is a new test, not a change."""
    parts = list(zip(earlier.split("-")[1:], fingerprint.split("-")[1:], strict=False))
    changed = [name for name, (old, new) in zip(_DIGITS, parts, strict=False) if old != new]
    if any(abs(int(old or "0", 16) - int(new, 16)) > 1 for old, new in parts[len(_DIGITS) :]):
        changed.insert(0, _SCORES)
    if _POOL in changed:
        return [_POOL]
    if _MODEL in changed and _SCORES in changed:
        return []
    return [name for name in changed if name != _MODEL]


def refuse_second_test(sheets: Iterable[str], fingerprint: str) -> None:
    """Refuse a run that differs from an earlier round. `sheets` are the fingerprints that came back with a label."""
    remedy = f"If the change owes nothing to the labels, delete the column {POOL_CHECK} from the sheets."
    for earlier in sheets:
        changed = _list_changes(earlier, fingerprint)
        if changed == [_POOL]:
            cause = "the answered rows are not those that a sheet was drawn from, and a new pool is a second test"
            restore = "Restore the answers, or start a new study on new rows, with none of these labels."
            raise RefusalError("changed_pool", f"{POOL_CHECK}: {cause}. {restore}")
        if changed:
            raise _make_refusal(POOL_CHECK, changed, remedy)


def refuse_other_round(earlier: str, fingerprint: str) -> None:
    """Refuse a run that differs from the `earlier` round in `output`, unless it has another pool and so is new."""
    if (changed := _list_changes(earlier, fingerprint)) not in ([], [_POOL]):
        raise _make_refusal("output", changed, "If the change owes nothing to the labels, choose another output.")


def _make_refusal(place: str, changed: list[str], remedy: str) -> RefusalError:
    cause = f"since an earlier round, {changed[0]} changed, and after labels were seen that is a second test"
    if changed[0] == _SCORES:
        remedy = f"Name another model with model_revision. {remedy}"
    return RefusalError("changed_plan", f"{place}: {cause}. Run it as it was, or start on new rows. {remedy}")
