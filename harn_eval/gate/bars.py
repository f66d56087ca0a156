"""The checks that need no baseline."""

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.gate import Finding
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.study.keys import Study


def absolute_bars(study: Study, served: list[PolicyGroup], calibration: Calibration) -> list[Finding]:
    least, rules, findings = study.gate.min_coverage, by_key(served), []
    for group in calibration.groups:
        rule = rules[identity(group.key)]
        if least is not None and rule.reason not in ("unread_runs", "accepted_rows_only"):  # Those are undecided.
            short = rule.coverage < least
            findings.append(
                Finding(
                    key=group.key,
                    metric="min_coverage",
                    outcome="fail" if short else "pass",
                    reason=f"certified coverage {'is under' if short else 'meets'} the bar"
                    + ", since the holdout refutes the threshold" * (rule.reason == "refuted_by_holdout"),
                    current=rule.coverage,
                    limit=least,
                    current_rows=group.rows,
                )
            )
        if study.gate.forbid_flags:
            raised = [flag for flag in group.flags if flag in study.gate.forbid_flags]
            reason = f"flagged {', '.join(raised)}" if raised else "no forbidden flag"
            findings.append(
                Finding(
                    key=group.key,
                    metric="forbid_flags",
                    outcome="inconclusive" if group.left_out else "fail" if raised else "pass",
                    reason="labels are pending" if group.left_out else reason,
                    current_rows=group.scored_rows,
                )
            )
    return findings
