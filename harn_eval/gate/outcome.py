"""The release gate: the absolute bars, the comparison with a baseline, and the outcome."""

from dataclasses import dataclass
from typing import Any, get_args

from harn_eval.certificate.evidence import Evidence
from harn_eval.contracts.accounting import Accounting
from harn_eval.contracts.base import identity
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.gate import WHERE, BaselineRelease, Finding, Gate, IdentityChange, Metric
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.formats.where import named_values
from harn_eval.gate.absences import absences, excluded_runs, loses_some_runs
from harn_eval.gate.bars import absolute_bars
from harn_eval.gate.noise import FALSE_ALARM_RATE, Suspect, settled
from harn_eval.gate.pairs import Pair, paired
from harn_eval.gate.regression import comparable, regressions, replication
from harn_eval.gate.thresholds import ServedPolicy
from harn_eval.refusal import RefusalError
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally

_ORDER = get_args(Metric)
_MODEL_KEYS = ("model_revision", "served_model_id")


@dataclass(frozen=True)
class Baseline:
    policy: PolicyFile
    tally: Tally
    # Where it is known: a tally holds each grade only as a share of the range.
    credit_range: list[float] | None = None


class Comparison:
    """A baseline beside the current rows, group by group."""

    def __init__(self, baseline: Baseline, evidence: Evidence) -> None:
        _refuse_other_outcomes(baseline, evidence)
        self.served, self.pairs = ServedPolicy(baseline.policy, evidence), paired(baseline.tally, evidence)
        # The groups whose rows are all answers that a policy accepts, and so no sample of the traffic.
        self.audited = {identity(pair.key) for pair in self.pairs if pair.is_shared and self.served.is_audit(pair)}

    def is_audit(self, pair: Pair) -> bool:
        return identity(pair.key) in self.audited


def is_gated(study: Study) -> bool:
    return bool(study.gate.baseline or study.gate.forbid_flags) or study.gate.min_coverage is not None


def gate(
    evidence: Evidence,
    served: list[PolicyGroup],
    calibration: Calibration,
    accounting: Accounting,
    comparison: Comparison | None,
) -> Gate:
    findings = absolute_bars(evidence.study, served, calibration) + [
        Finding(key=group.key, metric="provisional", outcome="inconclusive", reason="some runs could not be read")
        for group in accounting.groups
        if group.provisional
    ]
    if comparison:
        return against(comparison, findings)
    nothing: dict[str, Any] = dict.fromkeys(("baseline_digest", "level", "baseline_thresholds"))
    return _decided(findings, bool(findings), replication=[], identity_changes=[], **nothing)


def against(comparison: Comparison, others: list[Finding]) -> Gate:
    """The gate with a baseline. `others` are the findings that did not need it."""
    served, pairs, is_audit = comparison.served, comparison.pairs, comparison.is_audit
    policy, evidence, study = served.policy, served.current, served.current.study
    shared = [pair for pair in pairs if pair.is_shared]
    measured = [(pair, *comparable(pair, is_audit(pair))) for pair in shared]
    losing = [pair for pair in shared if loses_some_runs(pair)]

    # Bonferroni's correction. Runs are far fewer than rows, so where some are lost, their checks get half of the rate.
    rate = FALSE_ALARM_RATE / (2 if losing else 1)
    tests = sum(len(measures) + served.count(pair) for pair, measures, _ in measured)
    level, runs_level = rate / max(tests, 1), rate / max(len(losing), 1)

    thresholds, findings = served.check(shared, level)
    checks: list[Finding | Suspect] = [*findings, *(excluded_runs(pair, runs_level) for pair in losing)]
    checks += [finding for pair in pairs for finding in absences(pair, is_audit(pair))]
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
        identity_changes=_identity_changes(policy, evidence),
        baseline_thresholds=thresholds,
        baseline=BaselineRelease(**{name: getattr(policy, name) for name in BaselineRelease.model_fields}),
        graded=evidence.tally.is_graded,
        reading_changes=served.reading_changes,
        only_accepted=[pair.key for pair in shared if is_audit(pair) or served.accepts_all(pair)],
    )


def _identity_changes(policy: PolicyFile, evidence: Evidence) -> list[IdentityChange]:
    sides = {name: (getattr(policy, name), getattr(evidence.study, name)) for name in _MODEL_KEYS}
    sides[WHERE] = _conditions(policy.reading), _conditions(evidence.tally.origin.reading)
    return [IdentityChange(field=name, baseline=old, current=new) for name, (old, new) in sides.items() if old != new]


def _conditions(reading: dict[str, Any]) -> str:
    """Its data.where in words, whatever the order that it was written in."""
    return " and ".join(
        f"{column} is {'not ' * isinstance(condition, dict)}{' or '.join(sorted(named_values(condition)))}"
        for column, condition in sorted((reading.get(WHERE) or {}).items())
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
