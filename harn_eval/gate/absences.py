"""What the current run lacks: whole groups, labels, the baseline's items, and rows from runs that gave none."""

from collections.abc import Iterator

import numpy as np

from harn_eval.analyses.verdicts import is_above
from harn_eval.contracts.gate import Finding, Outcome, Reason
from harn_eval.gate.pairs import Pair, name_lacking
from harn_eval.stats.bounds import design_effect, fisher_mid_p
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import find_distinct
from harn_eval.tally.cells import EXCLUSIONS, UNITS, Status, number_runs
from harn_eval.tally.model import Group

# An unread run may yet give rows.
_LOST = [status for status in EXCLUSIONS if status != Status.UNREAD]
# The share of the baseline's ids or clusters that a rerun may leave out.
_MOST_LOST_UNITS = 0.05


def find_absences(pair: Pair, is_audit: bool) -> Iterator[Finding]:
    (old, new), gate = pair.groups, pair.study.gate
    sizes = {"baseline_rows": old.rows, "current_rows": new.rows}
    if lacking := name_lacking(not old.counts.size, not new.counts.size):
        is_lost = lacking == "current" and (pair.is_shared or gate.groups == "all")
        reason: Reason = "no_answers" if pair.is_shared or lacking == "both" else "no_group"
        yield pair.finding("group", "inconclusive" if is_lost else "not_compared", reason, lacking=lacking, **sizes)
    elif new.unlabelled:
        yield pair.finding("rows", "inconclusive", "no_labels", missing=new.unlabelled, **sizes)
    elif is_audit:
        yield pair.finding("rows", "inconclusive", "accepted_rows_only", **sizes)
    elif gate.noise_guard:
        yield from _find_lost_units(pair)
    if old.by_status[Status.UNREAD] and (pair.is_shared or gate.groups == "all"):
        yield pair.finding("provisional", "inconclusive", "unread_runs", lacking="baseline")


def _find_lost_units(pair: Pair) -> Iterator[Finding]:
    """A rerun that leaves items out may have left out those that it gets wrong."""
    findings = [_count_lost_units(pair, role) for role in UNITS if role in pair.old.group.cells.units]
    worst = max(findings, key=lambda found: (found.missing or 0) / (found.baseline_rows or 1), default=None)
    if worst and worst.missing:
        yield worst


def _count_lost_units(pair: Pair, role: str) -> Finding:
    before, after = pair.groups
    old = find_distinct(before.cells.units[role])
    new = find_distinct(after.cells.units[role]) if role in after.cells.units else None
    count = int(after.cells.rows.sum()) if new is None else len(new)
    if new is None or pair.is_unmatched:  # Only their number shows that some are gone.
        lost = max(len(old) - count, 0)
    else:
        kept = len(old) + count - len(find_distinct(np.concatenate([old, new])))
        lost = len(old) - kept if kept > count / 2 else 0  # Mostly new items are a new sample.
    outcome: Outcome = "inconclusive" if is_above(lost / len(old), _MOST_LOST_UNITS) else "pass"
    return pair.finding(
        "rows", outcome, "lost_units", missing=lost, unit=role, baseline_rows=len(old), current_rows=count
    )


def _count_runs(group: Group, role: str | None) -> tuple[Array, Array]:
    """Count the lost runs, and all runs, of each cluster. Where no run or document is named, a row is a run."""
    cells, kept = group.cells, group.eligible
    unit, count = cells.number_units(role) if role else (np.zeros(len(cells), int), 1)
    lost = np.bincount(unit, cells.rows * np.isin(cells.status, _LOST), count)
    kept_unit = unit[cells.status < EXCLUSIONS[0]]
    if len(kept) and {"run", "document"} & kept.units.keys():
        first_cells = np.unique(number_runs(kept)[0], return_index=True)[1]
        return lost, lost + np.bincount(kept_unit[first_cells], minlength=count)
    return lost, lost + np.bincount(kept_unit, kept.rows, count)


def loses_some_runs(pair: Pair) -> bool:
    """If no run was lost, or all were, there is nothing to compare."""
    lost = [sum(group.by_status[status] for status in _LOST) for group in pair.groups]
    both_tried = all(runs or group.rows for runs, group in zip(lost, pair.groups, strict=True))
    return both_tried and any(lost) and any(group.rows for group in pair.groups)


def check_excluded_runs(pair: Pair, level: float) -> Finding:
    """More lost runs fail the gate if that is beyond noise. If not, their rows are still missing."""
    lost, tried = zip(*(_count_runs(group, pair.role) for group in pair.groups), strict=True)
    counts = [int(each.sum()) for each in (*lost, *tried)]
    before, after, gate = counts[0] / counts[2], counts[1] / counts[3], pair.study.gate
    figures = {"baseline": before, "current": after, "baseline_rows": counts[2], "current_rows": counts[3]}
    figures["limit"] = gate.error_worse
    if not is_above(after - before, gate.error_worse):
        return pair.finding("excluded_runs", "pass", "within_limit", **figures)
    if not gate.noise_guard:
        return pair.finding("excluded_runs", "fail", "past_limit", **figures)
    effect = design_effect(np.concatenate(lost), np.concatenate(tried)) if pair.role else 1
    p_value = fisher_mid_p(*(round(count / effect) for count in counts))
    if p_value > level:
        return pair.finding("excluded_runs", "inconclusive", "within_noise", p_value=p_value, **figures)
    return pair.finding("excluded_runs", "fail", "past_limit", p_value=p_value, **figures)
