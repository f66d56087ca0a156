"""Which thresholds a run stands behind. The page, the gate, the sweep summary and the policy all follow this."""

from harn_eval.contracts.accounting import Accounting
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.selective_risk import Holdout, Recommendation, SelectiveRisk, Threshold
from harn_eval.contracts.sweep import InSweep


def _threshold(recommendation: Recommendation) -> float | None:
    return recommendation.threshold if isinstance(recommendation, Threshold) else None


def proposed(certificate: SelectiveRisk, sweep: InSweep | None) -> list[PolicyGroup]:
    """In a sweep the joint thresholds, since picking a job's policy is picking among the jobs."""
    chosen = [(group.key, group.recommendation, group.budgets) for group in certificate.groups]
    if sweep:
        chosen = [(group.key, group.joint_recommendation, group.joint_budgets) for group in sweep.groups]
    return [
        PolicyGroup(
            key=key,
            action="accept_at_threshold" if isinstance(found, Threshold) else "review_everything",
            threshold=_threshold(found),
            coverage=found.coverage if isinstance(found, Threshold) else 0.0,
            budgets={name: _threshold(budget.recommendation) for name, budget in budgets.items()},
            reason=None if isinstance(found, Threshold) else found.reason,
        )
        for key, found, budgets in chosen
    ]


def served(groups: list[PolicyGroup], holdout: Holdout | None, accounting: Accounting) -> list[PolicyGroup]:
    """The proposed thresholds, less those that a holdout refutes or that rest on unread runs."""
    result = []
    for index, group in enumerate(groups):
        refuted = holdout and not holdout.groups[index].consistent
        if refuted or accounting.groups[index].provisional:
            reason = "refuted_by_holdout" if refuted else "unread_runs"
            nothing = {"threshold": None, "coverage": 0.0, "budgets": dict.fromkeys(group.budgets)}
            group = group.model_copy(update=nothing | {"action": "review_everything", "reason": reason})
        elif holdout:
            failed = {name: None for name, checks in holdout.budgets.items() if not checks[index].consistent}
            group = group.model_copy(update={"budgets": group.budgets | failed})
        result.append(group)
    return result
