"""The checks that need no baseline."""

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.calibration import Calibration, CalibrationGroup
from harn_eval.contracts.gate import Finding, Outcome, Reason
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.study.keys import Study


def check_bars(study: Study, served: list[PolicyGroup], calibration: Calibration) -> list[Finding]:
    least, rules, findings = study.gate.min_coverage, by_key(served), []
    for group in calibration.groups:
        rule = rules[identity(group.key)]
        if least is not None and rule.reason not in ("unread_runs", "accepted_rows_only"):  # Those are undecided.
            outcome, reason = _judge(rule.coverage < least)
            findings.append(
                Finding(
                    key=group.key,
                    metric="min_coverage",
                    outcome=outcome,
                    reason=reason,
                    current=rule.coverage,
                    limit=least,
                    current_rows=group.rows,
                )
            )
        if study.gate.forbid_flags:
            findings.append(_check_flags(study, group))
    return findings


def _check_flags(study: Study, group: CalibrationGroup) -> Finding:
    if group.left_out:
        return Finding(key=group.key, metric="forbid_flags", outcome="inconclusive", reason="no_labels")
    flags: list[str] = [flag for flag in group.flags if flag in study.gate.forbid_flags]
    outcome, reason = _judge(bool(flags))
    return Finding(key=group.key, metric="forbid_flags", outcome=outcome, reason=reason, flags=flags)


def _judge(is_past_limit: bool) -> tuple[Outcome, Reason]:
    return ("fail", "past_limit") if is_past_limit else ("pass", "within_limit")
