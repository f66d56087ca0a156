"""What the current run no longer covers: whole groups, rows, labels, and runs that gave no rows."""

from collections.abc import Iterator

import numpy as np

from harn_eval.analyses.verdicts import above
from harn_eval.contracts.gate import GONE, Finding, Outcome
from harn_eval.gate.noise import judged
from harn_eval.gate.pairs import Pair
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import numbered
from harn_eval.stats.shares import design_effect, fisher_mid_p
from harn_eval.tally.cells import EXCLUSIONS, Status, runs_of
from harn_eval.tally.model import Group

# An unread run may yet give rows.
_LOST = [status for status in EXCLUSIONS if status != Status.UNREAD]


def absences(pair: Pair, is_audit: bool) -> Iterator[Finding]:
    (old, new), gate = pair.groups, pair.study.gate
    sizes = {"baseline_rows": old.rows, "current_rows": new.rows}
    if not len(old.cells):
        reason = "only the current run has it" if len(new.cells) else "neither run has answers"
        yield pair.finding("group", "not_compared", reason, lacking="baseline" if len(new.cells) else "both", **sizes)
    elif not len(new.cells):
        is_missed = gate.groups == "all" and old.counts.size
        outcome: Outcome = "inconclusive" if is_missed else "not_compared"
        yield pair.finding("group", outcome, GONE, lacking="current", **sizes)
    elif not old.counts.size:
        reason = "the baseline run has no answers" if new.counts.size else "neither run has answers"
        yield pair.finding("group", "not_compared", reason, lacking="baseline" if new.counts.size else "both", **sizes)
    elif not new.counts.size:
        yield pair.finding("group", "inconclusive", "the current run has no answers", lacking="current", **sizes)
    elif new.unlabelled:
        reason = f"{new.unlabelled:,} of {new.counts.size:,} answers have no label, so their error is unmeasured"
        yield pair.finding("rows", "inconclusive", reason, **sizes)
    elif is_audit:
        yield pair.finding("rows", "inconclusive", "all are answers that the baseline accepts", **sizes)
    elif gate.noise_guard and new.rows * 2 < old.rows:
        yield pair.finding("rows", "inconclusive", "the rows fell by more than half", **sizes)
    elif gate.noise_guard and (dropped := _dropped(pair)):
        yield pair.finding("rows", "inconclusive", dropped, **sizes)
    if old.by_status[Status.UNREAD] and (pair.is_shared or gate.groups == "all"):
        yield pair.finding("provisional", "inconclusive", "the baseline has unread runs")


def _dropped(pair: Pair) -> str | None:
    """A rerun of the same items that leaves some out may have left out those that it would get wrong."""
    if not pair.role:
        return None
    old, new = (group.cells.units[pair.role] for group in pair.groups)
    before, after, either = (numbered(units)[1] for units in (old, new, np.concatenate([old, new])))
    if either == before and above(1 - after / before, pair.study.gate.error_worse):
        return f"{before - after:,} of the baseline's {before:,} {pair.role}s are absent, and none is new"
    return None


def _runs(group: Group, role: str | None) -> tuple[Array, Array]:
    """The lost runs, and all runs, of each cluster. Where no run or document is named, a row is a run."""
    cells, kept = group.cells, group.eligible
    unit, count = cells.numbered(role) if role else (np.zeros(len(cells), int), 1)
    lost = np.bincount(unit, cells.rows * np.isin(cells.status, _LOST), count)
    own = unit[cells.status < EXCLUSIONS[0]]
    if len(kept) and {"run", "document"} & kept.units.keys():
        first_cells = np.unique(runs_of(kept)[0], return_index=True)[1]
        return lost, lost + np.bincount(own[first_cells], minlength=count)
    return lost, lost + np.bincount(own, kept.rows, count)


def loses_some_runs(pair: Pair) -> bool:
    """If no run was lost, or all were, there is nothing to compare."""
    lost = [sum(group.by_status[status] for status in _LOST) for group in pair.groups]
    tried = all(own or group.rows for own, group in zip(lost, pair.groups, strict=True))
    return tried and any(lost) and any(group.rows for group in pair.groups)


def excluded_runs(pair: Pair, level: float) -> Finding:
    lost, tried = zip(*(_runs(group, pair.role) for group in pair.groups), strict=True)
    counts = [int(each.sum()) for each in (*lost, *tried)]
    before, after, gate = counts[0] / counts[2], counts[1] / counts[3], pair.study.gate
    figures = {"baseline": before, "current": after, "baseline_rows": counts[2], "current_rows": counts[3]}
    if not above(after - before, gate.error_worse):
        return pair.finding("excluded_runs", "pass", "within the margin", limit=gate.error_worse, **figures)
    outcome: Outcome = "inconclusive" if gate.noise_guard else "fail"
    suspect = pair.finding("excluded_runs", outcome, "more runs gave no rows", limit=gate.error_worse, **figures)
    if not gate.noise_guard:
        return suspect
    effect = design_effect(np.concatenate(lost), np.concatenate(tried)) if pair.role else 1
    return judged(suspect, fisher_mid_p(*(round(count / effect) for count in counts)), level)
