"""Whether a group's errors, answers, calibration or ranking got worse between two releases."""

from collections.abc import Iterator
from functools import cache, partial

from harn_eval.analyses.verdicts import above
from harn_eval.contracts.base import defined
from harn_eval.contracts.gate import Figures, Finding, Outcome, Replication
from harn_eval.gate.measures import Loss, Measure, bins_used, cells_of, counts_of, crowding, measures, side_of
from harn_eval.gate.noise import Suspect, judged
from harn_eval.gate.pairs import Pair
from harn_eval.stats.calibration import ece
from harn_eval.stats.permutation import Shuffler
from harn_eval.stats.ranking import auroc
from harn_eval.tally.cells import EXCLUSIONS
from harn_eval.tally.model import Group

# One error that becomes two has doubled. With fewer added errors than this, only a confirmed doubling counts.
_TELLING_ERRORS = 10


def replication(pair: Pair) -> Replication:
    def figures(group: Group) -> Figures | None:
        if group.unlabelled or not group.counts.size:
            return None
        return Figures(
            rows=group.counts.size,
            errors=group.counts.errors,
            ece=defined(ece(group.counts)),
            auroc=defined(auroc(group.verdicts)) if pair.has_verdicts else None,
            bins=int(bins_used(group.counts)),
            excluded_runs=sum(group.by_status[status] for status in EXCLUSIONS),
        )

    return Replication(key=pair.key, baseline=figures(pair.old.group), current=figures(pair.new.group))


def _lack(group: Group, measure: Measure, pair: Pair) -> str | None:
    counts = counts_of(group, measure.loss)
    if not counts.size:
        return "has no answered rows"
    if group.unlabelled and measure.loss != "unanswered":
        return "has labels pending"
    if measure.loss == "verdicts" and counts.errors in (0, counts.size):
        return "has no right answers" if counts.errors else "has no errors"
    return "has too few rows for a bar" if measure.is_bar and counts.size < pair.study.bars.min_rows else None


def comparable(pair: Pair, is_audit: bool) -> tuple[list[Measure], list[Finding]]:
    """The measures that both runs have, and a finding for each that one lacks."""
    kept, skipped = [], []
    for measure in measures(pair.study):
        if measure.loss == "unanswered":
            if all(group.rows for group in pair.groups) and any(g.rows > g.counts.size for g in pair.groups):
                kept.append(measure)
            continue
        # A group with no answers gets one finding, not one for each measure.
        if not all(g.counts.size for g in pair.groups) or (measure.loss == "verdicts" and not pair.has_verdicts):
            continue
        lacks = {
            side: lack
            for side, group in zip(("baseline", "current"), pair.groups, strict=True)
            if (lack := _lack(group, measure, pair))
        }
        if not lacks and is_audit and measure.metric != "error":
            lacks = {"current": "has only accepted answers"}
        if lacks:
            reason = "; ".join(f"the {side} run {lack}" for side, lack in lacks.items())
            lacking = "both" if len(lacks) > 1 else next(iter(lacks))
            skipped.append(pair.finding(measure.metric, "not_compared", reason, lacking=lacking, limit=measure.limit))
        else:
            kept.append(measure)
    return kept, skipped


def _change(measure: Measure, before: float, after: float, rows: int) -> tuple[bool, Outcome, str]:
    """Whether the figure got worse, the outcome unless that is confirmed, and why."""
    if measure.is_bar:
        was_bad, is_bad = (above(value, measure.limit) == measure.higher_is_worse for value in (before, after))
        if is_bad and not was_bad:
            return True, "inconclusive", "crossed the bar"
        return False, "pass", "was already past the bar" if is_bad else "within the bar"
    if above(after - before if measure.higher_is_worse else before - after, measure.limit):
        return True, "inconclusive", "worse by more than the margin"
    if measure.metric == "error" and after and not above(2 * before, after):
        return True, "pass" if above(_TELLING_ERRORS, (after - before) * rows) else "inconclusive", "at least doubled"
    return False, "pass", "within the margin"


def _shuffler(pair: Pair, loss: Loss, level: float) -> Shuffler:
    cells = [cells_of(group, loss) for group in pair.groups]
    first, second = (side_of(own, loss, unit) for own, unit in zip(cells, pair.units(*cells), strict=True))
    return Shuffler(first, second, pair.study.seed, level)


def regressions(pair: Pair, compared: list[Measure], level: float) -> Iterator[Finding | Suspect]:
    shared_shuffler = cache(partial(_shuffler, pair))
    for measure in compared:
        old, new = (counts_of(group, measure.loss) for group in pair.groups)
        before, after = float(measure.figure(old)), float(measure.figure(new))
        is_worse, outcome, reason = _change(measure, before, after, new.size)
        figures = {"baseline": before, "current": after, "baseline_rows": old.size, "current_rows": new.size}
        finding = pair.finding(measure.metric, outcome, reason, limit=measure.limit, **figures)
        if not is_worse:
            yield finding
        elif not pair.study.gate.noise_guard:
            yield finding if outcome == "pass" else finding.model_copy(update={"outcome": "fail"})
        elif not pair.same_clusters:
            yield judged(finding, None, level)
        else:
            statistic, choices = measure.worsening, 2 if measure.metric == "auroc_bar" else 1
            # A score in one bin cannot rank, whatever the labels. Every row is evidence of that, not only the errors.
            if measure.metric == "auroc_bar" and bins_used(new) == 1:
                finding = finding.model_copy(update={"reason": "crossed the bar as the score fell into one bin"})
                statistic = crowding
            loss = "errors" if measure.loss == "verdicts" and pair.new.group.cells.shortfall is None else measure.loss
            rough = shared_shuffler(loss, level / 2).rough_p_value(statistic)
            yield Suspect(finding, partial(_shuffler, pair, loss, level / 2), statistic, rough, choices)
