"""Which thresholds a run stands behind. The page, the gate, the sweep summary and the policy all follow this."""

from collections.abc import Iterable

from harn_eval.contracts.accounting import Accounting
from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.selective_risk import (
    Holdout,
    HoldoutGroup,
    NoThreshold,
    SelectiveRisk,
    coverage_of,
    threshold_of,
)
from harn_eval.contracts.sweep import InSweep


def _withdraw(rule: PolicyGroup, reason: str) -> PolicyGroup:
    nothing = {"threshold": None, "clear_below": None, "coverage": 0.0, "budgets": dict.fromkeys(rule.budgets)}
    return rule.model_copy(update=nothing | {"action": "review_everything", "reason": reason})


def propose_rules(certificate: SelectiveRisk, sweep: InSweep | None) -> list[PolicyGroup]:
    """Make each group's rule from its certified thresholds: in a sweep the joint ones, since a job gets picked."""
    joint, rules = by_key(sweep.groups if sweep else []), []
    for group in certificate.groups:
        found, budgets, clearing = group.recommendation, group.budgets, group.clearing
        if shared := joint.get(identity(group.key)):
            found, budgets, clearing = shared.joint_recommendation, shared.joint_budgets, shared.joint_clearing
        clear_below = clearing.below if clearing else None
        rule = PolicyGroup(
            key=group.key,
            action="accept_at_threshold" if found or clear_below else "review_everything",
            threshold=threshold_of(found),
            clear_below=clear_below,
            coverage=coverage_of(found, clearing),
            budgets={name: threshold_of(budget.recommendation) for name, budget in budgets.items()},
            reason=found.reason if isinstance(found, NoThreshold) and not clear_below else None,
            target_error=None if group.target_error == certificate.target_error else group.target_error,
            clusters=group.clusters,
        )
        rules.append(rule)
    return rules


def withdraw_unsafe_rules(
    rules: list[PolicyGroup], holdout: Holdout | None, accounting: Accounting, audited: Iterable[Identity]
) -> list[PolicyGroup]:
    """Withdraw the thresholds that a holdout refutes, or that rest on unread runs or on an audit."""
    checks: list[tuple[str | None, list[HoldoutGroup]]] = []
    if holdout:
        checks = [(None, holdout.groups + holdout.misses), *holdout.budgets.items()]
    refuted = {(budget, identity(group.key)) for budget, groups in checks for group in groups if group.refuted}
    reasons = dict.fromkeys(audited, "accepted_rows_only")
    reasons |= {identity(group.key): "unread_runs" for group in accounting.groups if group.provisional}
    reasons |= {name: "refuted_by_holdout" for budget, name in refuted if budget is None}

    def revise(rule: PolicyGroup) -> PolicyGroup:
        name = identity(rule.key)
        if reason := reasons.get(name):
            return _withdraw(rule, reason)
        failed = {budget: None for budget in rule.budgets if (budget, name) in refuted}
        return rule.model_copy(update={"budgets": rule.budgets | failed}) if failed else rule

    return list(map(revise, rules))
