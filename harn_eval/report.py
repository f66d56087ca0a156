"""Certifies and analyses one run, and assembles the results into its report."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from harn_eval.analyses.accounting import account_for_rows
from harn_eval.analyses.calibration import measure_calibration
from harn_eval.analyses.cost import add_up_costs
from harn_eval.analyses.documents import count_whole_documents
from harn_eval.analyses.events import describe_events
from harn_eval.analyses.fit import describe_fit
from harn_eval.analyses.review import estimate_review
from harn_eval.analyses.risk_coverage import measure_risk_coverage
from harn_eval.analyses.slices import measure_slices
from harn_eval.certificate.events import evidence_to_certify, find_classes, score_tally_by_event
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.fitting.fitted import Fitted, fit_scores, rescore_tally
from harn_eval.certificate.holdout import check_holdout
from harn_eval.certificate.labelling import plan_labelling
from harn_eval.certificate.plan import check_plan
from harn_eval.certificate.rounds import is_in_rounds, make_fingerprint, refuse_second_test
from harn_eval.certificate.selective_risk import certify_jointly, certify_thresholds
from harn_eval.certificate.served import propose_rules, withdraw_unsafe_rules
from harn_eval.certificate.weights import refuse_unusable_weights
from harn_eval.contracts.accounting import Accounting, Cost
from harn_eval.contracts.base import by_key
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.report import InputFile, Lock, Report, UsualField, report_digest
from harn_eval.contracts.sweep import SweepPlace
from harn_eval.gate.outcome import Baseline, BaselineComparison, is_gated, run_gate
from harn_eval.paths import find_shared_folder
from harn_eval.refusal import RefusalError
from harn_eval.scan.empty_fields import list_reviewed_fields
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Origin


@dataclass(frozen=True)
class RunInputs:
    """All that a report is a function of. A run folder stores exactly this."""

    study: Study
    tally: Tally
    holdout: Tally | None = None
    baseline: Baseline | None = None
    lock: Lock | None = None
    sweep: SweepPlace | None = None
    # The rows of fit.paths.
    fitting: Tally | None = None

    @cached_property
    def fitted(self) -> Fitted | None:
        return fit_scores(self.tally, self.study, self.fitting, self.holdout) if self.study.fit.signals else None

    @cached_property
    def evidence(self) -> Evidence:
        return self.fitted.evidence if self.fitted else Evidence(self.tally, self.study)

    @cached_property
    def to_certify(self) -> Evidence:
        """The evidence, which under `target_miss` is scored by the probability of the event."""
        return evidence_to_certify(self.evidence)

    @cached_property
    def held_out(self) -> Tally | None:
        """The holdout, under the score that is certified."""
        rows = self.holdout
        if rows and self.study.target_miss:
            return score_tally_by_event(rows, find_classes(self.tally, self.study), "holdout.paths: target_miss")
        return rescore_tally(rows, self.evidence.scores, rows.digest) if rows and self.fitted else rows

    @cached_property
    def fingerprint(self) -> str:
        """What the sheets of this round of labelling carry. Empty where there are no rounds."""
        if not is_in_rounds(self.tally):
            return ""
        return (self.sweep and self.sweep.mark) or make_fingerprint([self.evidence])


def require_confidence(tally: Tally, purpose: str) -> None:
    if not tally.has_confidence:
        cause = f"{purpose} needs a probability, and the rows have only a ranking score"
        detail = f"{cause}. Add columns.confidence=COLUMN, or fit one with fit.signals."
        raise RefusalError("invalid_confidence", detail)


def _list_input_files(tally: Tally) -> list[InputFile]:
    return [InputFile(path=i.path, sha256=i.sha256, rows=i.rows, holds=i.holds) for i in tally.origin.inputs]


def _choose_title(inputs: RunInputs) -> str:
    answers = [item.path for item in inputs.tally.origin.inputs if item.holds == "answers"]
    if inputs.study.title or not answers:
        return inputs.study.title or "Saved answers"
    first, folder = Path(answers[0]).name, find_shared_folder(answers).name.strip(".")
    name = re.sub(r"(\.[A-Za-z]\w*){1,2}$", "", first) or first
    return name if len(answers) == 1 else f"{folder or name + ' and others'}: {len(answers):,} files"


def _find_sizing_columns(origin: Origin, rules: list[PolicyGroup]) -> dict[str, list[str]]:
    capped = {rule.clusters.role for rule in rules if rule.clusters and rule.clusters.max_rows}
    counted = {"count": [origin.mapping["count"]]} if capped and "count" in origin.mapping else {}
    capped |= {"run" for rule in rules if rule.clusters and rule.clusters.max_run_rows}
    return {role: origin.units[role] for role in sorted(capped)} | counted


def _compute_cost(inputs: RunInputs, accounts: Accounting, rules: list[PolicyGroup]) -> Cost | None:
    """The costs, which include those of the fitting rows, since they are tallied apart and cannot be split."""
    if inputs.fitted and any(group.amounts for group in inputs.tally.groups):
        whole = Evidence(inputs.tally, inputs.study)
        return add_up_costs(whole, account_for_rows(whole), rules)
    return add_up_costs(inputs.evidence, accounts, rules)


def refuse_invalid_test(inputs: RunInputs) -> None:
    """Refuse rows on which a new certificate would not mean what it says."""
    refuse_unusable_weights(inputs.tally, inputs.study, inputs.holdout, inputs.fitting)
    if inputs.evidence.tally.has_confidence:
        inputs.evidence.refuse_uneven_repeats()
    refuse_second_test(inputs.tally.origin.pool_checks, inputs.fingerprint)


def analyse(inputs: RunInputs) -> tuple[Report, pl.DataFrame | None]:
    """The report of a new run, and the rows to label next."""
    refuse_invalid_test(inputs)
    return compute_report(inputs)


def _judge_policy(
    inputs: RunInputs, proposed: list[PolicyGroup], accounts: Accounting
) -> tuple[list[PolicyGroup], dict[str, Any]]:
    """Return the rules that may be served, and the report's sections on them and on their score's calibration."""
    evidence, calibration = inputs.evidence, measure_calibration(inputs.evidence)
    holdout = check_holdout(inputs.to_certify, proposed, inputs.held_out) if inputs.held_out else None
    comparison = BaselineComparison(inputs.baseline, evidence) if inputs.baseline else None
    audited = comparison.audited if comparison else set()
    if evidence.tally.origin.is_audit:
        audited = set(by_key(proposed))
    rules = withdraw_unsafe_rules(proposed, holdout, accounts, audited)
    sections: dict[str, Any] = {
        "calibration": calibration,
        "holdout": holdout,
        "events": describe_events(evidence, rules),
    }
    if evidence.tally.has_verdicts and not evidence.pending:
        sections["review"] = estimate_review(evidence, calibration)
    if is_gated(inputs.study):
        sections["gate"] = run_gate(evidence, rules, calibration, accounts, comparison)
    return rules, sections


def compute_report(inputs: RunInputs) -> tuple[Report, pl.DataFrame | None]:
    """As `analyse`, without the refusals that are meant for new runs. Verification uses this."""
    study, tally, evidence = inputs.study, inputs.evidence.tally, inputs.evidence
    if inputs.holdout or is_gated(study) or evidence.pending:
        require_confidence(tally, "A holdout, a gate or pending labels")
    if inputs.held_out:
        require_confidence(inputs.held_out, "holdout.paths")
    if inputs.baseline:
        require_confidence(inputs.baseline.tally, "gate.baseline")
    plan = check_plan(study, inputs.lock, inputs.sweep)
    sections: dict[str, Any] = dict.fromkeys(
        ("selective_risk", "calibration", "review", "labelling", "holdout", "gate")
    )
    certificate, rules, to_label = None, list[PolicyGroup](), None
    if tally.has_confidence:
        certificate = certify_thresholds(inputs.to_certify, exploratory=plan.status == "deviates")
    sweep = certify_jointly(inputs.to_certify, certificate, inputs.sweep) if inputs.sweep else None
    accounts = account_for_rows(evidence)
    if certificate:
        rules, judged = _judge_policy(inputs, propose_rules(certificate, sweep), accounts)
        sections |= judged | {"selective_risk": certificate}
        if study.data.unlabelled == "pending" or evidence.pending:
            sections["labelling"], to_label = plan_labelling(
                evidence, inputs.fingerprint, sweep.families if sweep else 1
            )
        if inputs.fitted:
            sections["fit"] = describe_fit(inputs.fitted, certificate)
    report = Report(
        title=_choose_title(inputs),
        corpus_digest=tally.digest,
        report_digest="",
        study=study.model_dump() | {"output": None, "execution": {"scheduler": None}},
        inputs=_list_input_files(tally),
        baseline_inputs=_list_input_files(inputs.baseline.tally) if inputs.baseline else [],
        mapping=dict(sorted(tally.origin.mapping.items())),
        reading=tally.origin.reading,
        outdated_for=tally.origin.outdated_for,
        sizing=_find_sizing_columns(tally.origin, rules),
        unjudged_fields=list_reviewed_fields(tally.origin),
        usual_fields=[
            UsualField(name=name, results=results, lacking=tally.origin.results_lacking[name])
            for name, results in tally.origin.results_owing.items()
        ],
        clipped=tally.origin.clipped,
        left_out=tally.origin.left_out,
        versions=tally.origin.versions,
        label_selectors=tally.origin.label_selectors,
        plan=plan,
        accounting=accounts,
        risk_coverage=None if evidence.pending else measure_risk_coverage(evidence),
        slices=None if study.target_miss else measure_slices(evidence, rules),
        whole_documents=[] if study.target_miss else count_whole_documents(evidence, rules),
        cost=_compute_cost(inputs, accounts, rules),
        sweep=sweep,
        served=rules,
        **sections,
    )
    return report.model_copy(update={"report_digest": report_digest(dict(report))}), to_label
