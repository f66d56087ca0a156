"""How often a document that needs no review at all still has an error. The certificate is on its rows, not on it."""

import numpy as np

from harn_eval.certificate.clusters import count_cluster_rows, within_caps
from harn_eval.certificate.evidence import Evidence
from harn_eval.contracts.accounting import WholeDocuments
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.tally.cells import Cells, Status, number_runs


def _count_documents(cells: Cells, rule: PolicyGroup) -> WholeDocuments:
    is_answered = np.isin(cells.status, [Status.ANSWERED, Status.UNLABELLED])
    accepted = is_answered & (cells.confidence >= (rule.threshold or 0))
    if rule.clusters:
        cluster, sizes = cells.number_units(rule.clusters.role)[0], count_cluster_rows(cells, rule.clusters.role)
        accepted &= within_caps(cells, sizes, rule.clusters)[cluster]
    document, count = number_runs(cells)  # Each run of a document counts as one.

    def has_any(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(document[chosen], minlength=count) > 0

    is_whole = has_any(accepted) & ~has_any(~accepted & (cells.status != Status.NOT_EXTRACTED))
    with_error = is_whole & has_any(accepted & (cells.errors > 0))
    return WholeDocuments(key=rule.key, documents=count, accepted=int(is_whole.sum()), with_error=int(with_error.sum()))


def count_whole_documents(evidence: Evidence, rules: list[PolicyGroup]) -> list[WholeDocuments]:
    """For each group that has documents, a threshold, and a verdict on every row."""
    groups, found = by_key(evidence.groups), []
    for rule in rules:
        group = groups[identity(rule.key)].group
        is_judged = not group.unlabelled and group.eligible.shortfall is None
        if rule.threshold is not None and is_judged and "document" in group.eligible.units:
            found.append(_count_documents(group.eligible, rule))
    return found
