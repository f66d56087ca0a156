"""The largest sampling weight, on which the bound rests, and the weights that no certificate can use."""

import numpy as np

from harn_eval.certificate.evidence import Evidence, describe
from harn_eval.refusal import Choice, RefusalError
from harn_eval.stats.numbering import find_distinct
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally

# The sample's largest weight is taken for the design's if this many units have it, as in a stratum.
FEWEST_IN_STRATUM = 5
_GIVE_MAX_WEIGHT = "Add data.max_weight=NUMBER: the weight of a row with the smallest chance of being drawn."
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
    elif evidence.max_weight:
        _refuse_rare_largest(evidence, evidence.max_weight)
    else:
        _refuse_single_weight(tally)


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
        cause = f"data.max_weight={max_weight:.15g} is below a weight that the rows have, {largest:.15g}"
        remedy = "Give the largest weight that the sampling design allows, on the scale of the column."
        raise RefusalError("invalid_weight", f"{cause}. {remedy}")


def _refuse_rare_largest(evidence: Evidence, largest: float) -> None:
    """Refuse a largest weight that few units have. The sample may have missed larger ones, all of them wrong."""
    units = 0
    for group in evidence.groups:
        heaviest = group.group.eligible[np.flatnonzero(group.group.eligible.weight == largest)]
        in_group = heaviest.count_units(group.cluster_by) if group.cluster_by else int(heaviest.rows.sum())
        # Groups can hold the same items, so their units are not added up.
        units = max(units, in_group)
    if units < FEWEST_IN_STRATUM:
        cause = (
            f"the largest weight is {largest:.15g}, but no group has {FEWEST_IN_STRATUM} independent units with it, "
            "so the population may have larger ones that were not drawn"
        )
        raise RefusalError("invalid_weight", f"columns.weight: {cause}. {_GIVE_MAX_WEIGHT}")


def _refuse_single_weight(tally: Tally) -> None:
    """A sample that missed the heavier of two strata looks uniform."""
    largest = tally.largest_weight
    if largest and all(np.all(group.eligible.weight == largest) for group in tally.groups):
        cause = f"every row has the weight {largest:.15g}, so any rows with a smaller chance were not drawn"
        uniform = Choice("every row had the same chance", {"data.max_weight": largest})
        raise RefusalError("invalid_weight", f"columns.weight: {cause}. {_GIVE_MAX_WEIGHT}", choices=[uniform])
