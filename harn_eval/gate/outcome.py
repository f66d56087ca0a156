"""The release gate: the absolute bars, the comparison with a baseline, and the outcome."""

from dataclasses import dataclass
from typing import Any, get_args

from harn_eval.certificate.evidence import Evidence
from harn_eval.contracts.accounting import Accounting
from harn_eval.contracts.base import Identity, identity
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.gate import BaselineRelease, Finding, Gate, IdentityChange, Metric
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.gate.absences import absences, excluded_runs, loses_some_runs
from harn_eval.gate.bars import absolute_bars
from harn_eval.gate.noise import FALSE_ALARM_RATE, Suspect, settled
from harn_eval.gate.pairs import paired
from harn_eval.gate.regression import comparable, regressions, replication
from harn_eval.gate.thresholds import ServedPolicy
from harn_eval.refusal import RefusalError
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally

_ORDER = get_args(Metric)


@dataclass(frozen=True)
class Baseline:
    policy: PolicyFile
    tally: Tally
    # Where it is known: a tally holds each grade only as a share of the range.
    credit_range: list[float] | None = None


def is_gated(study: Study) -> bool:
    return bool(study.gate.baseline or study.gate.forbid_flags) or study.gate.min_coverage is not None


def gate(
    evidence: Evidence,
    served: list[PolicyGroup],
    calibration: Calibration,
    accounting: Accounting,
    baseline: Baseline | None,
) -> Gate:
    findings = absolute_bars(evidence.study, served, calibration) + [
        Finding(key=group.key, metric="provisional", outcome="inconclusive", reason="some runs could not be read")
        for group in accounting.groups
        if group.provisional
    ]
    if baseline:
        return against(baseline, evidence, findings)
    nothing: dict[str, Any] = dict.fromkeys(("baseline_digest", "level", "baseline_thresholds"))
    return _decided(findings, bool(findings), replication=[], identity_changes=[], **nothing)


def audited_groups(baseline: Baseline | None, evidence: Evidence) -> set[Identity]:
    """The groups whose rows are all answers that the baseline accepts, and so no sample of the traffic."""
    if baseline is None:
        return set()
    _refuse_other_outcomes(baseline, evidence)
    served, pairs = ServedPolicy(baseline.policy, evidence), paired(baseline.tally, evidence)
    return {identity(pair.key) for pair in pairs if pair.is_shared and served.is_audit(pair)}


def against(baseline: Baseline, evidence: Evidence, others: list[Finding]) -> Gate:
    """The gate with a baseline. `others` are the findings that did not need it."""
    _refuse_other_outcomes(baseline, evidence)
    study, policy, served = evidence.study, baseline.policy, ServedPolicy(baseline.policy, evidence)
    pairs = paired(baseline.tally, evidence)
    shared = [pair for pair in pairs if pair.is_shared]
    measured = [(pair, *comparable(pair, served.is_audit(pair))) for pair in shared]
    losing = [pair for pair in shared if loses_some_runs(pair)]

    # Bonferroni's correction. Runs are far fewer than rows, so where some are lost, their checks get half of the rate.
    rate = FALSE_ALARM_RATE / (2 if losing else 1)
    tests = sum(len(measures) + served.count(pair) for pair, measures, _ in measured)
    level, runs_level = rate / max(tests, 1), rate / max(len(losing), 1)

    thresholds, findings = served.check(shared, level)
    checks: list[Finding | Suspect] = [*findings, *(excluded_runs(pair, runs_level) for pair in losing)]
    checks += [finding for pair in pairs for finding in absences(pair, served.is_audit(pair))]
    for pair, measures, skipped in measured:
        checks += [*skipped, *regressions(pair, measures, level)]
    findings = settled(checks, level)
    return _decided(
        others + findings,
        any(finding.metric == "error" and finding.outcome != "not_compared" for finding in findings),
        baseline_digest=policy.report_digest,
        level=level if tests and study.gate.noise_guard else None,
        runs_level=runs_level if losing and study.gate.noise_guard else None,
        replication=list(map(replication, pairs)),
        identity_changes=[
            IdentityChange(field=name, baseline=getattr(policy, name), current=getattr(study, name))
            for name in ("model_revision", "served_model_id")
            if getattr(policy, name) != getattr(study, name)
        ],
        baseline_thresholds=thresholds,
        baseline=BaselineRelease(**{name: getattr(policy, name) for name in BaselineRelease.model_fields}),
        graded=evidence.tally.is_graded,
        reading_changes=served.reading_changes,
        only_accepted=[pair.key for pair in shared if served.accepts_all(pair)],
    )


def _decided(findings: list[Finding], compared: bool, **sections: Any) -> Gate:
    outcomes = {finding.outcome for finding in findings}
    is_open = "inconclusive" in outcomes or not compared
    findings.sort(key=lambda f: (list(f.key.values()), identity(f.key), _ORDER.index(f.metric), f.budget or ""))
    return Gate(
        outcome="fail" if "fail" in outcomes else "inconclusive" if is_open else "pass", findings=findings, **sections
    )


def _refuse_other_outcomes(baseline: Baseline, evidence: Evidence) -> None:
    study, old = evidence.study, baseline.credit_range
    if baseline.tally.is_graded != evidence.tally.is_graded:
        graded, plain = ("the baseline", "this run") if baseline.tally.is_graded else ("this run", "the baseline")
        cause = f"{graded} is graded by columns.credit and {plain} is not, so their errors cannot be compared"
        raise RefusalError("invalid_options", f"gate.baseline: {cause}. Run both with columns.credit, or neither.")
    if old and study.columns.credit and old != study.credit_range:
        was, now = (f"[{worst:g},{best:g}]" for worst, best in (old, study.credit_range))
        cause = f"the baseline has credit_range={was} and this run {now}, so their losses cannot be compared"
        raise RefusalError("invalid_options", f"gate.baseline: {cause}. Use one credit_range for both.")
