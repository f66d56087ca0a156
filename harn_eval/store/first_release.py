"""Which figures of a run of 0.1.0 were made by a method that has since been replaced."""

from typing import Any

from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.limits import PANELS
from harn_eval.report import RunInputs

VERSION = "0.1.0"
_CERTIFIED = ("candidates", "recommendation", "error_of_all_rows", "budgets", "advice")


def _drop(section: dict[str, Any], *names: str) -> None:
    for name in names:
        section.pop(name, None)


def drop_replaced(report: dict[str, Any], inputs: RunInputs) -> list[str]:
    """Take those figures out of a parsed report.json, and say what they were."""
    dropped, groups = ["the report's digest"], (report["selective_risk"] or {}).get("groups", [])
    _drop(report, "reading", "title")  # Files in several folders are now titled by the one that they share.
    held = [GroupEvidence(group, inputs.study) for group in inputs.holdout.groups] if inputs.holdout else []
    if any(group["cluster_by"] for group in groups) or any(subject.cluster_by for subject in held):
        dropped.append("the thresholds of clustered rows, which rested on one drawn row of each cluster: certify again")
        _drop(report, "served", "holdout", "labelling", "sweep")
        for certified, calibrated in zip(groups, report["calibration"]["groups"], strict=True):
            if certified["cluster_by"]:
                _drop(certified, *_CERTIFIED)
                _drop(calibrated, "recommendation")
    if len(report["accounting"]["groups"]) > PANELS:
        dropped.append("the curves that are kept for drawing, which were those of other groups")
        for group in (
            group for name in ("risk_coverage", "review") for group in (report[name] or {}).get("groups", [])
        ):
            _drop(group, "curve", "oracle_curve")
            _drop(group.get("by_row") or {}, "curve")
    if (report["risk_coverage"] or {}).get("not_compared"):
        dropped.append("the comparisons, since groups past the limit of pairs are now compared with the best")
        _drop(report["risk_coverage"], "comparisons", "not_compared")
    if holdout := report.get("holdout"):
        for check in (check for checks in (holdout["groups"], *holdout["budgets"].values()) for check in checks):
            if not check["accepted"]:  # It was called consistent, and is now called untested.
                _drop(check, "consistent")
    if report["gate"]:
        dropped.append("the gate's checks and outcome, since the gate now has more checks")
        _drop(report["gate"], "outcome", "level", "findings", "baseline_thresholds")
    return dropped
