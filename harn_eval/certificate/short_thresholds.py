"""Shorter numbers for certified thresholds, where the certificate covers them too."""

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods import method_of
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.policy import PolicyGroup, ShortThreshold
from harn_eval.contracts.selective_risk import SelectiveRisk, threshold_of
from harn_eval.stats.decimals import shortened


def short_thresholds(evidence: Evidence, own: SelectiveRisk, rules: list[PolicyGroup]) -> list[ShortThreshold]:
    certified, rule_of, found = by_key(own.groups), by_key(rules), []
    for subject in evidence.groups:
        group, rule = certified[identity(subject.key)], rule_of[identity(subject.key)]
        if not method_of(evidence.study).covers_gaps(group):
            continue
        alone = [group.recommendation, *(budget.recommendation for budget in group.budgets.values())]
        counts = subject.group.counts
        for threshold in sorted(filter(None, {*map(threshold_of, alone), rule.threshold, *rule.budgets.values()})):
            lower = counts.score[counts.score < threshold].max(initial=-1.0)
            if (short := shortened(threshold, lower)) != threshold:
                found.append(ShortThreshold(key=group.key, threshold=threshold, short=short))
    return found
