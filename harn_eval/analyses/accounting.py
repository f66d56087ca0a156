"""Counts the runs, documents and exclusions of each group."""

import numpy as np
from scipy.special import betainc

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.accounting import Accounting, AccountingGroup, Concentration, DistinctValues, Excluded
from harn_eval.rules import LOST_SHARE
from harn_eval.stats.counts import int_if_whole
from harn_eval.stats.numbering import find_run_starts
from harn_eval.tally.cells import EXCLUSIONS, Cells, Status, number_runs

_FEW_UNITS = 0.25
_BY_CHANCE = 0.05


def account_for_rows(evidence: Evidence) -> Accounting:
    return Accounting(groups=evidence.each(_account_for_group))


def _account_for_group(evidence: GroupEvidence) -> AccountingGroup:
    group, cells = evidence.group, evidence.group.eligible
    excluded = {status.name.lower(): group.by_status[status] for status in EXCLUSIONS}
    lost = sum(excluded.values())
    has_runs = "run" in cells.units or "document" in cells.units
    runs = number_runs(cells)[1] if has_runs else None
    return AccountingGroup(
        key=group.key,
        runs=runs,
        documents=cells.number_units("document")[1] if "document" in cells.units else None,
        rows=group.rows,
        errors=int_if_whole(group.counts.errors - group.unlabelled),
        not_extracted=group.by_status[Status.NOT_EXTRACTED],
        unscored=group.by_status[Status.UNSCORED] + group.by_status[Status.UNJUDGED],
        excluded=Excluded(**excluded),
        provisional=excluded["unread"] > 0,
        directional=bool(runs and lost > LOST_SHARE * (runs + lost)),
        confidence_values_per_run=_count_scores_per_run(group.answered) if has_runs else None,
        concentration=None if group.unlabelled or cells.shortfall is not None else _find_concentration(evidence),
    )


def _count_scores_per_run(cells: Cells) -> DistinctValues | None:
    run, count = number_runs(cells)
    if not count:
        return None
    starts = find_run_starts(cells.confidence)
    score = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(run)))
    pairs = np.sort(score * count + run)
    distinct = np.bincount(pairs[find_run_starts(pairs)] % count)
    return DistinctValues(min=int(distinct.min()), median=float(np.median(distinct)), max=int(distinct.max()))


def _find_concentration(evidence: GroupEvidence) -> Concentration | None:
    """Find whether a few runs or clusters hold most of the errors."""
    cells = evidence.group.answered
    if "run" in cells.units:
        name, run = "run", number_runs(cells)[0]
        rows, wrong = np.bincount(run, cells.rows), np.bincount(run, cells.wrong)
    elif evidence.cluster_by:
        name, (rows, wrong) = evidence.cluster_by, cells.sum_by_unit(evidence.cluster_by)
    else:
        return None
    count, rate = len(rows), wrong.sum() / max(rows.sum(), 1)
    some = wrong > np.maximum(1, rate * rows)
    # Units with more errors than any of them would have if errors fell on rows at random.
    chance = betainc(wrong[some], rows[some] - wrong[some] + 1, rate)
    hot = wrong[some][chance < _BY_CHANCE / max(count, 1)]
    if hot.sum() * 2 <= wrong.sum() or len(hot) > max(1, _FEW_UNITS * count):
        return None
    return Concentration(unit=name, units=len(hot), of_units=count, errors=int(hot.sum()))
