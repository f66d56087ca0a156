"""Finds rows that were to be set aside, as a holdout or to fit a score, and that repeat others."""

from collections import defaultdict

import numpy as np

from harn_eval.certificate.evidence import Evidence, describe, find_cluster_role
from harn_eval.contracts.base import by_key, identity
from harn_eval.refusal import RefusalError, RefusalReason
from harn_eval.stats.copies import count_shared_copies
from harn_eval.stats.counts import Array
from harn_eval.tally.cells import Status
from harn_eval.tally.model import Tally
from harn_eval.tally.repeats import can_hide_copies, count_outcomes

_SET_ASIDE = "Use rows that were set aside; an `id` column shows that they are."
_NO_COPIES = "If the two sets hold different items, add columns.cluster=none."


def refuse_overlap(
    evidence: Evidence, held: Tally, key: str = "holdout.paths", others: str = "the calibration rows"
) -> None:
    """Refuse `held` if it repeats rows of `evidence`. In messages, `key` names the former and `others` the latter."""
    tally, section = evidence.tally, key.partition(".")[0]
    held_name = "the holdout" if section == "holdout" else "it"

    def overlap_error(cause: str, rows: int) -> RefusalError:
        reason: RefusalReason = "holdout_overlap" if section == "holdout" else "fit_overlap"
        return RefusalError(reason, f"{key}: {cause}", rows)

    our_files, held_files = ({item.sha256 for item in side.origin.answer_files} for side in (tally, held))
    if held.digest == tally.digest or our_files & held_files:
        raise overlap_error(f"it shares a file with {others}, or has the very same outcomes. {_SET_ASIDE}", held.rows)
    for role in dict.fromkeys(("id", find_cluster_role(tally.columns, evidence.study))):
        if role is None or role not in tally.columns:
            continue
        if role not in held.columns:
            raise overlap_error(
                f"{held_name} has no `{role}`, so it cannot be shown disjoint. Add that column.", held.rows
            )
        ours, theirs = _list_units(tally, role), _list_units(held, role)
        shared = (np.intersect1d(ours[name], theirs[name], assume_unique=True) for name in ours.keys() & theirs)
        if common := sum(map(len, shared)):
            remedy = f"Split the rows by {role}. If it starts again in each set, use 'columns.{role}=[SET,ITEM]'."
            raise overlap_error(f"{held_name} shares {common:,} of `{role}` with {others}. {remedy}", common)
    if can_hide_copies(tally, evidence.study.declares_independence):
        if copies := tally.row_hashes.find_copies_in(held.row_hashes):
            cause = f"far more of its rows equal one of {others} than chance allows{copies.compared_by}"
            raise overlap_error(f"{cause}. {_SET_ASIDE} {_NO_COPIES}", held.rows)
        groups = by_key(tally.groups)
        for group in held.groups:
            other = groups.get(identity(group.key))
            if other and any(map(count_shared_copies, count_outcomes(other, group))):
                cause = f"in {describe(group.key)}, far more of its rows equal one of {others} than chance allows"
                raise overlap_error(f"{cause}. {_SET_ASIDE}", group.rows)


def _list_units(tally: Tally, role: str) -> dict[str, Array]:
    """List the units that a tally has rows of. An id may start again in each question; a cluster may not."""
    found = defaultdict(list)
    for group in tally.groups:
        # A shared file of labels leaves the other side's ids here as missing answers.
        answered = group.eligible.status != Status.MISSING
        found[group.key.get("question_id", "") if role == "id" else ""].append(group.eligible.units[role][answered])
    return {question: np.unique(np.concatenate(units)) for question, units in found.items()}
