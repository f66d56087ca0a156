"""Two cuts on the probability of an event: rows below the lower are cleared, and rows from the upper are flagged.

The upper cut is the ordinary certificate, on a tally whose score is that probability and whose error is "no event".
The lower cut is the same bound with another loss and base: cleared events over all events.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harn_eval.certificate.design import SamplingDesign
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.sample import Sample
from harn_eval.contracts.events import Classes, Clearing
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows.two_classes import event_probability, find_true_word, name_labels
from harn_eval.stats import gaffke
from harn_eval.stats.bounds import clean_rows_needed
from harn_eval.stats.counts import Array, dot, shorten_threshold
from harn_eval.study.keys import Study
from harn_eval.tally.cells import SAYS_EVENT, Cells, Status
from harn_eval.tally.model import Group, Tally
from harn_eval.tally.sorting import sort_cells
from harn_eval.text import canonicalise_all


def has_two_classes(tally: Tally) -> bool:
    sides = (group.answered.says_event for group in tally.groups)
    return all(side is not None and not np.isnan(side).any() for side in sides)


def count_events(cells: Cells, is_swapped: bool) -> Array:
    """Count the events in each answered cell of two classes."""
    return np.where(cells.says_event == int(not is_swapped), cells.rows - cells.wrong, cells.wrong)


def find_classes(tally: Tally, study: Study) -> Classes | None:
    """Find the two classes and which is the event, or return None if the rows are not of two classes."""
    if not has_two_classes(tally):
        return None
    labels = name_labels(tally.origin.reading, tally.origin.outcomes)
    # One column of probabilities is that of the event. With two, either class can be.
    candidates = list(labels if "probabilities" in tally.origin.reading.get("columns", {}) else labels[1:])
    if study.columns.event:
        *words, named = canonicalise_all([*candidates, study.columns.event])
        event = dict(zip(words, candidates, strict=True)).get(named)
    else:
        event = candidates[0] if len(candidates) == 1 else find_true_word(labels)
    if event:
        return Classes(labels=labels, event=event)
    # Figures that only describe are about the rarer class. A guarantee must not rest on that guess.
    candidates.sort(key=lambda label: sum(count_events(g.answered, label == labels[0]).sum() for g in tally.groups))
    if study.target_miss:
        choices = [Choice(f"the event is {quote(label)}", {"columns.event": label}) for label in candidates]
        detail = f"target_miss: name the event with columns.event. In these rows it can be {quote_all(candidates)}."
        raise RefusalError("invalid_options", detail, choices=choices)
    return Classes(labels=labels, event=candidates[0])


def find_unmet_need(tally: Tally) -> str | None:
    """Say what the rows lack, if the event's probability and every outcome cannot be recovered from them."""
    reading = tally.origin.reading
    if not has_two_classes(tally):
        return "the probability of an event. Add columns.probability=COLUMN, or columns.probabilities for two classes"
    if reading.get("columns", {}).get("confidence", "none") != "none":
        return "the probability of the event as the only score. Remove columns.confidence"
    if reading.get("data.normalise") is False:
        return "two probabilities that add up to 1. Remove data.normalise, or name one with columns.probability"
    if tally.is_graded:
        return "rows that are events or not, and these are graded. Remove columns.credit"
    if any(group.unlabelled for group in tally.groups):
        return "no labels pending, since any row could be an event. Label a whole random sample"
    return None


def score_by_event(group: Group, is_swapped: bool) -> Group:
    """Rescore a group as if every answer were "event": by the event's probability, with each non-event wrong."""
    cells = group.cells
    columns = dict(cells.columns)
    says_event, is_answered = columns.pop(SAYS_EVENT) == int(not is_swapped), cells.status == Status.ANSWERED
    columns["confidence"] = event_probability(cells.confidence, says_event)
    columns["wrong"] = np.where(is_answered & ~says_event, cells.rows - cells.wrong, cells.wrong)
    return replace(group, cells=Cells.of(sort_cells(columns)))


def score_tally_by_event(tally: Tally, classes: Classes | None, key: str) -> Tally:
    """Rescore every group by event, keeping the tally's digest. `key` is what a refusal names."""
    if need := find_unmet_need(tally):
        raise RefusalError("invalid_options", f"{key} needs {need}.")
    assert classes
    groups = [score_by_event(group, classes.is_swapped) for group in tally.groups]
    return replace(tally, groups=groups).with_stored_digest(tally.digest)


def evidence_to_certify(evidence: Evidence) -> Evidence:
    """Return the rows under the score that the thresholds are on."""
    study, tally = evidence.study, evidence.tally
    if not study.target_miss:
        return evidence
    conflicts = {"fit.signals": study.fit.signals, "method=sequential": study.method == "sequential"}
    conflicts |= {"data.unlabelled=pending": study.data.unlabelled == "pending", "slices": study.slices}
    for key, is_set in conflicts.items():
        if is_set:
            raise RefusalError("invalid_options", f"target_miss cannot be used with {key}. Remove one of them.")
    return Evidence(score_tally_by_event(tally, find_classes(tally, study), "target_miss"), study)


@dataclass(frozen=True)
class MissRate:
    """The share of the events that a cut clears, in a sample that is scored by event.

    Events in rows that are always reviewed are left out of the base, which can only overstate that share.
    """

    design: SamplingDesign

    @cached_property
    def events(self) -> Array:
        return np.asarray(self.design.cells.rows - self.design.cells.wrong)

    def missed(self, cut: float) -> Array:
        return np.asarray(self.events * (self.design.cells.confidence < cut))

    def sum_units(self, cut: float) -> gaffke.Units:
        if not self.design.has_equal_rows:
            return self.design.sum_units(self.missed(cut), self.events)
        missed = self.missed(cut).sum()  # Two counts say it all, and the test is then the binomial one.
        return gaffke.Units(np.ones(2), np.array([1.0, 0.0]), np.array([missed, self.events.sum() - missed]), 1.0)

    def find_highest_cut(self, target: float, level: float) -> float | None:
        """Find the highest certified cut. The p-value rises with the cut, so the search needs no correction."""
        cuts = np.unique(self.design.cells.confidence[self.events > 0])
        passed = bisect_left(cuts, True, key=lambda cut: gaffke.p_value(self.sum_units(cut), target) > level)
        return float(cuts[passed - 1]) if passed else None


def certify_clearing(
    group: Group, sample: Sample, target: float, level: float, flag_from: float | None, *, can_serve: bool
) -> Clearing:
    """Certify the lower cut. Any cut under it misses less, so it is lowered to `flag_from` and then shortened."""
    rate, cells = MissRate(sample.design), sample.design.cells
    highest = rate.find_highest_cut(target, level) if can_serve else None
    cut = min(highest or 0.0, 1.0 if flag_from is None else flag_from)
    cleared = cells.rows * (cells.confidence < cut)
    below, coverage, reason = None, 0.0, None
    if cleared.any():
        below = shorten_threshold(cut, cells.confidence[np.flatnonzero(cleared)[0]])
        coverage = weigh(cells, cleared) / weigh(group.eligible, group.eligible.rows)
    elif highest is not None:
        reason = "no_rows_below"
    else:
        reason = "too_few_events" if can_serve else "known_only_from_label"
    return Clearing(
        below=below,
        cleared=int(cleared.sum()),
        coverage=coverage,
        events=int(rate.events.sum()),
        missed=int(rate.missed(cut).sum()),
        reason=reason,
        events_needed=clean_rows_needed(target, level),
    )


def weigh(cells: Cells, counts: Array) -> float:
    """Add up a count of rows in each cell, by their sampling weights."""
    return float(counts.sum() if cells.weight is None else dot(counts, cells.weight))
