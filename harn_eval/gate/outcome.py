"""The release gate: the absolute bars, the comparison with a baseline, and the outcome."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from harn_eval.certificate.events import find_classes, find_unmet_need
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.accounting import Accounting
from harn_eval.contracts.base import by_key, finite_or_none, identity
from harn_eval.contracts.calibration import Calibration, CalibrationGroup
from harn_eval.contracts.gate import (
    PREDICTED,
    WHERE,
    BaselineRelease,
    Finding,
    Gate,
    IdentityChange,
    Metric,
    Outcome,
    Reason,
    Replication,
    RunFigures,
)
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.formats.batch import list_named_values
from harn_eval.gate.absences import check_excluded_runs, find_absences, loses_some_runs
from harn_eval.gate.pairs import Pair, pair_groups
from harn_eval.gate.regression import SharedGroup, find_regressions
from harn_eval.gate.thresholds import MODEL_KEYS, ServedPolicy
from harn_eval.refusal import RefusalError
from harn_eval.stats.calibration import Bins
from harn_eval.stats.curve import mean_loss
from harn_eval.stats.ranking import auroc
from harn_eval.study.keys import Study
from harn_eval.tally.cells import EXCLUSIONS
from harn_eval.tally.model import Tally

_ORDER = get_args(Metric)
# What the shuffles leave of 5%. The tests of the baseline's thresholds and of excluded runs share it equally.
_OTHER_FALSE_ALARM_RATE = 0.01


@dataclass(frozen=True)
class Baseline:
    policy: PolicyFile
    tally: Tally
    # Where it is known: a tally holds each grade only as a share of the range.
    credit_range: list[float] | None = None


class BaselineComparison:
    """A baseline beside the current rows, group by group."""

    def __init__(self, baseline: Baseline, evidence: Evidence) -> None:
        _refuse_other_outcomes(baseline, evidence)
        self.served, self.pairs = ServedPolicy(baseline.policy, evidence), pair_groups(baseline.tally, evidence)
        has_two_cuts = evidence.study.target_miss and not find_unmet_need(baseline.tally)
        self.classes = find_classes(evidence.tally, evidence.study) if has_two_cuts else None
        # The groups whose rows are all answers that a policy accepts, and so no sample of the traffic.
        self.audited = {identity(pair.key) for pair in self.pairs if pair.is_shared and self.served.is_audit(pair)}

    def is_audit(self, pair: Pair) -> bool:
        return identity(pair.key) in self.audited


def is_gated(study: Study) -> bool:
    return bool(study.gate.baseline or study.gate.forbid_flags) or study.gate.min_coverage is not None


def run_gate(
    evidence: Evidence,
    served: list[PolicyGroup],
    calibration: Calibration,
    accounting: Accounting,
    comparison: BaselineComparison | None,
) -> Gate:
    findings = _check_bars(evidence.study, served, calibration) + [
        Finding(key=group.key, metric="provisional", outcome="inconclusive", reason="unread_runs", lacking="current")
        for group in accounting.groups
        if group.provisional
    ]
    if comparison:
        return compare(comparison, served, findings)
    return Gate(outcome=_decide(findings, is_compared=bool(findings)), findings=_sort(findings))


def compare(comparison: BaselineComparison, current_rules: list[PolicyGroup], others: list[Finding]) -> Gate:
    """The gate with a baseline. `others` are the findings that did not need it."""
    served, pairs, is_audit = comparison.served, comparison.pairs, comparison.is_audit
    policy, evidence = served.policy, served.current
    shared = [pair for pair in pairs if pair.is_shared]

    losing = [pair for pair in shared if loses_some_runs(pair)]
    other_level = _OTHER_FALSE_ALARM_RATE / max(len(losing) + sum(map(served.count_thresholds, shared)), 1)
    thresholds, findings = served.check(shared, other_level)
    findings += [check_excluded_runs(pair, other_level) for pair in losing]
    findings += [finding for pair in pairs for finding in find_absences(pair, is_audit(pair))]

    old_coverage, new_coverage = (
        defaultdict(float, {identity(rule.key): rule.coverage for rule in rules})
        for rules in (policy.groups, current_rules)
    )
    with_rows = [
        SharedGroup(
            pair,
            is_audit(pair),
            (old_coverage[identity(pair.key)], new_coverage[identity(pair.key)]),
            comparison.classes,
        )
        for pair in shared
        if all(group.rows for group in pair.groups)
    ]
    single, pooled, level = list[Finding](), list[Finding](), None
    if with_rows:
        single, pooled, level = find_regressions(with_rows, _may_pool(shared, evidence), _find_obstacle(shared, served))
    findings += single + others

    is_compared = any(finding.metric == "error" and finding.outcome != "not_compared" for finding in single)
    return Gate(
        outcome=_decide(findings + pooled, is_compared),
        findings=_sort(findings),
        pooled=_sort(pooled),
        level=level if evidence.study.gate.noise_guard else None,
        baseline=BaselineRelease(**{name: getattr(policy, name) for name in BaselineRelease.model_fields}),
        baseline_digest=policy.report_digest,
        baseline_thresholds=thresholds,
        replication=[
            Replication(key=p.key, baseline=_summarise(p.old, p), current=_summarise(p.new, p)) for p in pairs
        ],
        identity_changes=_list_identity_changes(policy, evidence),
        other_model=served.is_for_other_model,
        unit=pairs[0].role,
        unmatched=pairs[0].is_unmatched,
        graded=evidence.tally.is_graded,
        reading_changes=served.reading_changes,
        only_accepted=[pair.key for pair in shared if is_audit(pair) or served.accepts_all(pair)],
    )


def _may_pool(pairs: list[Pair], evidence: Evidence) -> bool:
    """Whether groups can be averaged. Rival models answer the same items, which only ids or clusters would show."""
    rival_columns = [evidence.tally.origin.backend_key or "", *(evidence.study.compare_by or [])]
    rivals = {tuple(pair.key.get(column) for column in rival_columns) for pair in pairs}
    return pairs[0].role is not None or len(rivals) == 1


def _find_obstacle(pairs: list[Pair], served: ServedPolicy) -> Reason | None:
    """Return why a change in the figures could not be blamed on the release, if there is such a reason."""
    if any(change.field == PREDICTED for change in served.reading_changes):
        return "read_differently"
    if pairs[0].study.gate.noise_guard and not all(pair.has_only_clusters_of(pair.role) for pair in pairs):
        return "unknown_clusters"
    return None


def _summarise(run: GroupEvidence, pair: Pair) -> RunFigures | None:
    group = run.group
    if group.unlabelled or not group.counts.size:
        return None
    weighted = group.weighted
    bins = Bins.equal_width(weighted.counts)
    return RunFigures(
        rows=group.counts.size,
        errors=group.counts.errors,
        weighted_error=None if weighted is group else finite_or_none(mean_loss(weighted.counts)),
        ece=finite_or_none(bins.ece()),
        auroc=finite_or_none(auroc(weighted.verdicts)) if pair.has_verdicts else None,
        bins=np.count_nonzero(bins.rows),
        excluded_runs=sum(group.by_status[status] for status in EXCLUSIONS),
    )


def _list_identity_changes(policy: PolicyFile, evidence: Evidence) -> list[IdentityChange]:
    sides = {name: (getattr(policy, name), getattr(evidence.study, name)) for name in MODEL_KEYS}
    sides[WHERE] = _describe_filter(policy.reading), _describe_filter(evidence.tally.origin.reading)
    return [IdentityChange(field=name, baseline=old, current=new) for name, (old, new) in sides.items() if old != new]


def _describe_filter(reading: dict[str, Any]) -> str:
    """A reading's data.where in words, whatever the order that it was written in."""
    conditions = []
    for column, condition in sorted((reading.get(WHERE) or {}).items()):
        verb = "is not" if isinstance(condition, dict) else "is"
        conditions.append(f"{column} {verb} {' or '.join(sorted(list_named_values(condition)))}")
    return " and ".join(conditions)


def _decide(findings: list[Finding], is_compared: bool) -> Literal["pass", "fail", "inconclusive"]:
    outcomes = {finding.outcome for finding in findings}
    if "fail" in outcomes:
        return "fail"
    return "pass" if is_compared and "inconclusive" not in outcomes else "inconclusive"


def _sort(findings: list[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda f: (list(f.key.values()), identity(f.key), _ORDER.index(f.metric), f.budget or "")
    )


def _refuse_other_outcomes(baseline: Baseline, evidence: Evidence) -> None:
    study, old = evidence.study, baseline.credit_range
    # Rows with no answer at all have no grades either.
    have_answers = baseline.tally.has_answers and evidence.tally.has_answers
    if have_answers and baseline.tally.is_graded != evidence.tally.is_graded:
        graded, plain = ("the baseline", "this run") if baseline.tally.is_graded else ("this run", "the baseline")
        cause = f"{graded} is graded by columns.credit and {plain} is not, so their errors cannot be compared"
        raise RefusalError("invalid_options", f"gate.baseline: {cause}. Run both with columns.credit, or neither.")
    if baseline.tally.has_unequal_weights != evidence.tally.has_unequal_weights:
        weighted = "the baseline" if baseline.tally.has_unequal_weights else "this run"
        cause = f"only {weighted} is weighted by columns.weight, and the test for noise needs samples of one design"
        remedy = "Sample both in the same way, or start a new baseline."
        raise RefusalError("invalid_options", f"gate.baseline: {cause}. {remedy}")
    if old and study.columns.credit and old != study.credit_range:
        was, now = (f"[{worst:g},{best:g}]" for worst, best in (old, study.credit_range))
        cause = f"the baseline has credit_range={was} and this run {now}, so their losses cannot be compared"
        raise RefusalError("invalid_options", f"gate.baseline: {cause}. Use one credit_range for both.")


def _check_bars(study: Study, served: list[PolicyGroup], calibration: Calibration) -> list[Finding]:
    """The checks that need no baseline."""
    least, rules, findings = study.gate.min_coverage, by_key(served), []
    for group in calibration.groups:
        rule = rules[identity(group.key)]
        if least is not None and rule.reason not in ("unread_runs", "accepted_rows_only"):  # Those are undecided.
            outcome, reason = _judge_bar(rule.coverage < least)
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
    outcome, reason = _judge_bar(bool(flags))
    return Finding(key=group.key, metric="forbid_flags", outcome=outcome, reason=reason, flags=flags)


def _judge_bar(is_past_limit: bool) -> tuple[Outcome, Reason]:
    return ("fail", "past_limit") if is_past_limit else ("pass", "within_limit")
