"""Finds items that come back in several clusters, so that the clusters are not independent either."""

import numpy as np

from harn_eval.refusal import Choice, RefusalError, listed
from harn_eval.stats.numbering import distinct
from harn_eval.study.keys import Study
from harn_eval.tally.model import Group, Tally

# An id that more than this share of the clusters have is a place in each, such as a field's name or a line's number.
_EVERYWHERE = 0.1


def refuse_crossing_units(tally: Tally, study: Study, place: str) -> None:
    """The certificate counts the first role that the rows have, which is right only if the others lie within it."""
    roles, units = tally.unit_roles, tally.origin.units
    for inner in [] if study.columns.cluster else roles[1:]:
        if any(_crosses(group, roles[0], inner) for group in tally.groups):
            names = {role: units.get(role, [role]) for role in (inner, roles[0])}
            cause = f"rows with the same {listed(names[inner])} are in more than one {roles[0]}"
            choices = [
                Choice(f"rows with the same {listed(columns)} err together", {"columns.cluster": columns})
                for columns in names.values()
            ]
            remedy = "Say which of the two is one piece of evidence, with columns.cluster."
            raise RefusalError("missing_id", f"{place}: {cause}. {remedy}", choices=choices)


def _crosses(group: Group, outer: str, inner: str) -> bool:
    cells = group.eligible
    # Where each document is one row, the certificate counts the ids.
    if cells.unit_count(inner) == len(cells) or (outer == "document" and cells.unit_count(outer) == group.rows):
        return False
    (item, _), (cluster, clusters) = cells.numbered(inner), cells.numbered(outer)
    pairs = distinct(item.astype(np.int64) * clusters + cluster)
    most = np.bincount(pairs // clusters).max()
    return bool(most > 1 and (most <= _EVERYWHERE * clusters or len(pairs) < 2 * clusters))
