"""The events of a two-class run, and what its policy does with them. No certificate depends on any of this."""

import numpy as np

from harn_eval.certificate.events import count_events, find_classes, weigh
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.fitting.score import compute_scores
from harn_eval.contracts.base import by_key, identity, share
from harn_eval.contracts.events import EventGroup, Events
from harn_eval.contracts.fit import Score
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.rows.two_classes import event_probability
from harn_eval.stats.counts import Array

# A rate of this many times `target_error` is far from what a reader of the certificate would expect.
_SURPRISING = 2


def describe_events(evidence: Evidence, rules: list[PolicyGroup]) -> Events | None:
    as_read = Evidence(evidence.unscored, evidence.study) if evidence.unscored else evidence
    if not (classes := find_classes(as_read.tally, as_read.study)):
        return None
    rule_of = by_key(rules)

    def describe(group: GroupEvidence) -> EventGroup:
        name = identity(group.key)
        return _describe_group(group, rule_of[name], evidence.scores.get(name), classes.is_swapped)

    return Events(classes=classes, groups=[] if as_read.pending else as_read.each(describe))


def _describe_group(evidence: GroupEvidence, rule: PolicyGroup, fitted: Score | None, is_swapped: bool) -> EventGroup:
    answered, eligible, cells = evidence.group.answered, evidence.group.eligible, evidence.sample.design.cells
    says_event: Array = np.asarray(cells.says_event == int(not is_swapped))
    threshold = np.inf if rule.threshold is None else rule.threshold
    if evidence.study.target_miss:
        probability = event_probability(cells.confidence, says_event)
        is_flagged, is_cleared = probability >= threshold, probability < (rule.clear_below or 0)
    else:
        is_accepted = (compute_scores(fitted, cells.columns, len(cells)) if fitted else cells.confidence) >= threshold
        is_flagged, is_cleared = is_accepted & says_event, is_accepted & ~says_event
    all_events, events = count_events(answered, is_swapped), count_events(cells, is_swapped)
    cleared, missed = cells.rows * is_cleared, events * is_cleared
    flagged, false_flags = cells.rows * is_flagged, (cells.rows - events) * is_flagged
    miss_rate = share(weigh(cells, missed), weigh(answered, all_events))
    false_flag_rate = share(weigh(cells, false_flags), weigh(cells, flagged))
    is_surprising = max(miss_rate or 0, false_flag_rate or 0) > _SURPRISING * evidence.target_error
    return EventGroup(
        key=evidence.key,
        answers=int(answered.rows.sum()),
        events=int(all_events.sum()),
        base_rate=share(weigh(answered, all_events), weigh(answered, answered.rows)),
        cleared=int(cleared.sum()),
        cleared_share=share(weigh(cells, cleared), weigh(eligible, eligible.rows)),
        missed=int(missed.sum()),
        miss_rate=miss_rate,
        flagged=int(flagged.sum()),
        flagged_share=share(weigh(cells, flagged), weigh(eligible, eligible.rows)),
        false_flags=int(false_flags.sum()),
        false_flag_rate=false_flag_rate,
        needs_target_miss=is_surprising and not evidence.study.target_miss,
    )
