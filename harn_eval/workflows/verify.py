"""Recomputes a run from its folder alone, and names what differs."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.contracts.base import digest_of
from harn_eval.contracts.policy import POLICY
from harn_eval.contracts.report import Report, build_policy, report_digest
from harn_eval.refusal import RefusalError
from harn_eval.render.page import gate_comment, page
from harn_eval.render.tables import table_files
from harn_eval.report import compute_report
from harn_eval.store.folder import LABEL_NEXT, MANIFEST, find_changed_files, with_plain_line_ends
from harn_eval.store.migrations.reports import StoredRun, drop_replaced
from harn_eval.store.run import GATE_PAGE, PAGE, REPORT, RunFolder
from harn_eval.study.tags import PATH_KEYS, flatten
from harn_eval.version import VERSION

TOLERANCE = 1e-9
_MOST_DIFFERENCES = 20


def _find_differences(stored: Any, fresh: Any, place: str, exact_keys: bool) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(fresh, dict):
        # A later release may add fields.
        for key in sorted(stored.keys() | fresh.keys() if exact_keys else stored.keys()):
            yield from _find_differences(
                stored.get(key, "(absent)"), fresh.get(key, "(absent)"), f"{place}.{key}", exact_keys
            )
    elif isinstance(stored, list) and isinstance(fresh, list) and len(stored) == len(fresh):
        for index, pair in enumerate(zip(stored, fresh, strict=True)):
            yield from _find_differences(*pair, f"{place}[{index}]", exact_keys)
    elif stored != fresh:
        is_decision = place.endswith(".threshold") or place.startswith((POLICY, f"{REPORT}.study"))
        # A sum of weights is written as an integer when it happens to be whole.
        is_measure = {type(stored), type(fresh)} in ({float}, {float, int}) and not is_decision
        if not (is_measure and math.isclose(stored, fresh, rel_tol=TOLERANCE, abs_tol=TOLERANCE)):
            yield f"{place} is {str(stored)[:60]}, but recomputes as {str(fresh)[:60]}"


def _with_digests_of(stored: dict[str, Any], report: Report) -> Report:
    """The report with the digests of the stored figures, since a digest of floats can differ between machines."""
    certificate = report.selective_risk
    if certificate and stored["selective_risk"]:
        digest = digest_of(stored["selective_risk"] | {"report_digest": ""})
        certificate = certificate.model_copy(update={"report_digest": digest})
    return report.model_copy(update={"report_digest": report_digest(stored), "selective_risk": certificate})


def _render_texts(report: Report, command: str) -> dict[str, str]:
    """The pages and tables, by file name. A user's template is not in the folder, so its page is left out."""
    texts = table_files(report) | ({GATE_PAGE: gate_comment(report)} if report.gate else {})
    return texts if report.study["template"] else texts | {PAGE: page(report, command)}


def _without_paths(report: dict[str, Any]) -> dict[str, Any]:
    return report | {"study": {key: value for key, value in flatten(report["study"]).items() if key not in PATH_KEYS}}


def _recompute(run: RunFolder, skipped: list[str]) -> Iterator[str]:
    """Yield each difference from what the run stored, and add to `skipped` what cannot be recomputed."""
    inputs, stored, is_current = run.read_inputs(), run.report, run.release == VERSION
    if inputs.lock and digest_of(inputs.lock.choices) != inputs.lock.digest:
        yield f"the plan in {MANIFEST} does not match its digest"
    report = _with_digests_of(stored, compute_report(inputs)[0])
    served = json.loads((run.path / POLICY).read_bytes()) if report.selective_risk else {}
    expected = build_policy(report).model_dump(mode="json") if served else {}
    if not is_current:
        # The policy must agree with the stored report, whose figures are checked below unless they were replaced.
        expected |= deepcopy({"groups": stored["served"], "reading": stored["reading"]})
        expected |= {"report_digest": stored["report_digest"], "contract": served.get("contract")}
        expected |= {"exploratory": stored["plan"]["status"] == "deviates"}
        held_out = inputs.holdout.groups if inputs.holdout else []
        holdout_has_clusters = any(GroupEvidence(group, inputs.study).cluster_by for group in held_out)
        skipped += drop_replaced(StoredRun(run.release, stored, holdout_has_clusters))
    yield from _find_differences(
        _without_paths(stored), _without_paths(report.model_dump(mode="json")), REPORT, is_current
    )
    yield from _find_differences(served, expected, POLICY, is_current)
    if not is_current:
        skipped.append("the wording of the pages, which was that of another release")
        return
    for name, text in _render_texts(Report.model_validate(stored), run.manifest["command"]).items():
        if with_plain_line_ends(text.encode()) != with_plain_line_ends((run.path / name).read_bytes()):
            yield f"{name} is not what {REPORT} gives"


class Verification(NamedTuple):
    # Nothing, if the run is whole and right.
    differences: list[str]
    # What was checked only against the hash of its file.
    not_recomputed: list[str]


def verify(folder: Path) -> Verification:
    run = RunFolder(folder, "run")
    kept = [name for name in run.files if name != LABEL_NEXT]  # That one is meant to be filled in.
    found = [f"{name} is missing or was edited" for name in find_changed_files(run.path, run.manifest, kept)]
    skipped: list[str] = []
    try:
        for difference in islice(_recompute(run, skipped), _MOST_DIFFERENCES):
            found.append(difference)
    except RefusalError as error:
        if error.reason == "newer_format":
            raise
        found.append(error.detail)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        found.append(f"the stored results cannot be read ({type(error).__name__}: {str(error)[:120]})")
    return Verification(found, skipped)
