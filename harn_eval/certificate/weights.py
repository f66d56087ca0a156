"""The largest sampling weight, on which the bound rests, and the weights that no certificate can use."""

import numpy as np

from harn_eval import limits
from harn_eval.certificate.evidence import Evidence, describe
from harn_eval.refusal import Choice, RefusalError
from harn_eval.stats.numbering import find_distinct
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally

_DRAWN_ONE_BY_ONE = Choice("each row was drawn on its own, whatever it shares with others", {"columns.cluster": "none"})


def refuse_unusable_weights(tally: Tally, study: Study, holdout: Tally | None, fitting: Tally | None) -> None:
    for key, rows in (("data.paths", tally), ("holdout.paths", holdout), ("fit.paths", fitting)):
        if rows and rows.is_weighted:
            _refuse_absent_weights(rows, key)
    if holdout and holdout.is_weighted != tally.is_weighted:
        cause = "only one of the holdout and the calibration rows has weights"
        remedy = "Read both with columns.weight, and give every row of a uniform sample the weight 1."
        raise RefusalError("invalid_weight", f"holdout.paths: {cause}. {remedy}")
    if not tally.is_weighted:
        if study.data.max_weight:
            detail = "data.max_weight would be ignored, since it needs columns.weight. Remove it, or add what it needs."
            raise RefusalError("invalid_options", detail)
        return
    if study.method == "sequential":
        cause = "method=sequential draws its own uniform sample from the rows, and cannot use columns.weight"
        remedy = "Give it the whole pool with no weights, or label a weighted sample with data.unlabelled=pending."
        raise RefusalError("invalid_options", f"{cause}. {remedy}")
    evidence = Evidence(tally, study)
    _refuse_mixed_clusters(evidence, "columns.weight")
    if holdout:
        _refuse_mixed_clusters(Evidence(holdout, study), "holdout.paths")
    if study.data.max_weight:
        _refuse_weights_above(tally, study.data.max_weight)
    elif tally.largest_weight:
        raise _ask_for_max_weight(evidence, tally.largest_weight)


def _refuse_absent_weights(tally: Tally, key: str) -> None:
    groups = [group.eligible for group in tally.groups]
    if absent := sum(int(cells.rows[np.isnan(cells.weight)].sum()) for cells in groups if cells.weight is not None):
        cause = f"{absent:,} rows have no weight, while others have one"
        remedy = "Read every input with columns.weight, and give each labelled id a row among the answers."
        raise RefusalError("invalid_weight", f"{key}: {cause}. {remedy}", absent)


def _refuse_mixed_clusters(evidence: Evidence, key: str) -> None:
    """Refuse a cluster whose rows differ in weight. They are a sample of it, and a policy would meet more rows."""
    for group in evidence.groups:
        cells, role = group.group.eligible, group.cluster_by
        if role is None or cells.weight is None:
            continue
        cluster, count = cells.number_units(role)
        largest = np.zeros(count)
        np.maximum.at(largest, cluster, cells.weight)
        if mixed := len(find_distinct(cluster[cells.weight < largest[cluster]])):
            place = f" in {describe(group.key)}" if group.key else ""
            cause = f"for {mixed:,} of the {count:,} values of `{role}`{place}, the rows have different weights"
            remedy = f"Each {role} is drawn whole, so give all of its rows the same weight."
            raise RefusalError("invalid_weight", f"{key}: {cause}. {remedy}", mixed, [_DRAWN_ONE_BY_ONE])


def _refuse_weights_above(tally: Tally, max_weight: float) -> None:
    if (largest := tally.largest_weight) > max_weight:
        cause = f"data.max_weight={max_weight} is below a weight that the rows have, {largest}"
        remedy = "Give the largest weight that the sampling design allows, on the scale of the column."
        raise RefusalError("invalid_weight", f"{cause}. {remedy}")


def _ask_for_max_weight(evidence: Evidence, largest: float) -> RefusalError:
    """No sample can show that it missed the rows with the smallest chance, and all of those may be wrong."""
    cause = f"the largest weight is {largest}, but the population may have larger ones that were not drawn"
    remedy = "Add data.max_weight=NUMBER: the weight of a row with the smallest chance of being drawn."
    choices = []
    if _count_units_with_weight(evidence, largest) >= limits.FEWEST_IN_STRATUM:
        choices.append(Choice("every stratum has rows in the sample", {"data.max_weight": largest}))
    if len(evidence.groups) > 1 and not evidence.tally.has_unequal_weights:
        choices.append(Choice("within each group, every row had the same chance", {"columns.weight": "none"}))
    return RefusalError("invalid_weight", f"columns.weight: {cause}. {remedy}", choices=choices)


def _count_units_with_weight(evidence: Evidence, weight: float) -> int:
    """Count them in the group that has most. Groups can hold the same items, so their units are not added up."""
    most = 0
    for group in evidence.groups:
        cells = group.group.eligible[np.flatnonzero(group.group.eligible.weight == weight)]
        most = max(most, cells.count_units(group.cluster_by) if group.cluster_by else int(cells.rows.sum()))
    return most
