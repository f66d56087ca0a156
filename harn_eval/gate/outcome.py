"""The release gate: the absolute bars, the comparison with a baseline, and the outcome."""

from dataclasses import dataclass

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.holdout import check_thresholds
from harn_eval.contracts.accounting import Accounting
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.gate import Finding, Gate, IdentityChange, Replication
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.contracts.selective_risk import Holdout
from harn_eval.gate.regression import Release, regressions
from harn_eval.study.keys import Study
from harn_eval.tally.model import Status, Tally


@dataclass(frozen=True)
class Baseline:
    policy: PolicyFile
    tally: Tally


def is_gated(study: Study) -> bool:
    return bool(study.gate.baseline or study.gate.forbid_flags) or study.gate.min_coverage is not None


def gate(
    evidence: Evidence,
    served: list[PolicyGroup],
    calibration: Calibration,
    accounting: Accounting,
    baseline: Baseline | None,
) -> Gate:
    study = evidence.study
    findings = _absolute_bars(study, served, calibration)
    compared = any(finding.outcome != "not_compared" for finding in findings)
    findings += [
        Finding(key=group.key, metric="provisional", outcome="inconclusive", reason="some runs could not be read")
        for group in accounting.groups
        if group.provisional
    ]
    replication: list[Replication] = []
    level, thresholds, changes = None, None, []
    if baseline:
        policy, subjects = baseline.policy, [GroupEvidence(group, study) for group in baseline.tally.groups]
        before, after = Release(baseline.tally, subjects), Release(evidence.tally, evidence.groups)
        changed, replication, level = regressions(before, after, study)
        compared = any(finding.outcome != "not_compared" and finding.metric != "group" for finding in changed)
        findings += changed + [
            Finding(
                key=s.group.key,
                metric="provisional",
                outcome="inconclusive",
                reason="the baseline has unread runs",
            )
            for s in subjects
            if s.group.by_status[Status.UNREAD]
        ]
        checks = check_thresholds(policy.groups, evidence.groups, policy.target_error, study.delta / len(policy.groups))
        thresholds = Holdout(
            corpus_digest=evidence.tally.digest, target_error=policy.target_error, groups=checks, budgets={}
        )
        changes = [
            IdentityChange(field=name, baseline=getattr(policy, name), current=getattr(study, name))
            for name in ("model_revision", "served_model_id")
            if getattr(policy, name) != getattr(study, name)
        ]
    outcomes = {finding.outcome for finding in findings}
    return Gate(
        outcome="fail"
        if "fail" in outcomes
        else "inconclusive"
        if "inconclusive" in outcomes or not compared
        else "pass",
        baseline_digest=baseline.policy.report_digest if baseline else None,
        level=level,
        findings=sorted(findings, key=lambda finding: (list(finding.key.values()), identity(finding.key))),
        replication=replication,
        identity_changes=changes,
        baseline_thresholds=thresholds,
    )


def _absolute_bars(study: Study, served: list[PolicyGroup], calibration: Calibration) -> list[Finding]:
    least, rules, findings = study.gate.min_coverage, by_key(served), []
    for group in calibration.groups:
        rule = rules[identity(group.key)]
        if least is not None and rule.reason != "unread_runs":  # That group is undecided, whatever its coverage.
            short = rule.coverage < least
            findings.append(
                Finding(
                    key=group.key,
                    metric="min_coverage",
                    outcome="fail" if short else "pass",
                    reason=f"certified coverage {'is under' if short else 'meets'} the bar"
                    + ", since the holdout refutes the threshold" * rule.withdrawn,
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
