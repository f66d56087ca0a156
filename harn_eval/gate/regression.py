"""Whether a figure got worse between two releases, in one group or over all of them, by more than noise."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from harn_eval.analyses.verdicts import is_above
from harn_eval.contracts.base import finite_or_none, identity
from harn_eval.contracts.events import Classes
from harn_eval.contracts.gate import Finding, Metric, Outcome, Reason
from harn_eval.gate.measures import (
    Check,
    Compute,
    GateCells,
    compute_decided_share,
    compute_figures,
    join_runs,
    list_checks,
    measure_shuffles,
)
from harn_eval.gate.pairs import Pair, name_lacking
from harn_eval.stats.counts import Array, ratio
from harn_eval.stats.numbering import find_distinct
from harn_eval.stats.permutation import SHUFFLES, Shuffles, adjust_p_value, find_detectable_rise, shuffle, standardise
from harn_eval.stats.resample import make_generator
from harn_eval.tally.model import Group, Key

# The chance that the shuffles fail an unchanged model. Where groups are pooled, each family of checks gets half.
FALSE_ALARM_RATE = 0.04
# Added to the z-score of the error, which matters most. It then gets about half of its family's level.
_ERROR_HEAD_START = 0.3
# One error that becomes two has doubled. Where noise is not tested, a doubling counts from this many added errors.
_FEWEST_ADDED_ERRORS = 10


@dataclass(frozen=True)
class SharedGroup:
    pair: Pair
    is_audit: bool
    # In the baseline and in the current run.
    certified_coverage: tuple[float, float]
    # Set where coverage is that of the two cuts of `target_miss`.
    classes: Classes | None


@dataclass(frozen=True)
class Change:
    """One check of one group, or of the mean over the groups."""

    key: Key
    check: Check
    # The figure in the baseline and in the current run, and the rows that it is over.
    observed: Array
    rows: tuple[int, int] | tuple[None, None]
    certified_coverage: Array
    # The current run's independent units.
    units: float

    @property
    def is_slight_doubling(self) -> bool:
        """Whether the error is within its margin, and rose by only a few rows."""
        rise = self.observed[1] - self.observed[0]
        is_within_margin = self.check.metric == "error" and not is_above(rise, self.check.limit)
        return is_within_margin and is_above(_FEWEST_ADDED_ERRORS, rise * (self.rows[1] or 0))


class CheckFamily:
    """Checks that share one level. Each is compared with the largest of them all in each shuffle."""

    def __init__(self, level: float, obstacle: Reason | None) -> None:
        self.level, self.obstacle = level, obstacle
        self.largest = np.full(SHUFFLES + 1, -np.inf)
        # Each change, with its statistic and its standard error. Without shuffles it has neither.
        self.tests: list[tuple[Change, float | None, float | None]] = []

    def add(self, change: Change, shuffled: Array | None) -> None:
        if shuffled is None:
            self.tests.append((change, None, None))
            return
        before, after = shuffled
        is_past, worsening = change.check.is_past_limit(before, after), change.check.sign * (after - before)
        statistic = np.where(is_past, standardise(worsening), -np.inf) if is_past.any() else np.array([-np.inf])
        standard_error = None
        if change.check.metric == "error":
            statistic += _ERROR_HEAD_START
            standard_error = float(np.nanstd(worsening))
        np.maximum(self.largest, statistic, out=self.largest)
        self.tests.append((change, float(statistic[0]), standard_error))

    def list_findings(self) -> Iterator[Finding]:
        margins = sum(not change.check.is_bar for change, _, _ in self.tests)
        for change, statistic, standard_error in self.tests:
            check, detectable = change.check, None
            before, after = change.certified_coverage if check.metric == "coverage" else change.observed
            if standard_error is not None:
                margin = min(check.limit, before)  # The error also passes its margin by doubling.
                detectable = find_detectable_rise(standard_error, change.units, self.level / margins, margin)
                detectable = detectable if before + detectable < 1 else 1.0
            outcome, reason, p_value = self._judge(change, statistic)
            yield Finding(
                key=change.key,
                metric=check.metric,
                outcome=outcome,
                reason=reason,
                baseline=finite_or_none(before),
                current=finite_or_none(after),
                limit=check.limit,
                baseline_rows=change.rows[0],
                current_rows=change.rows[1],
                lacking=name_lacking(np.isnan(before), np.isnan(after)),
                p_value=p_value,
                detectable=detectable,
            )

    def _judge(self, change: Change, statistic: float | None) -> tuple[Outcome, Reason, float | None]:
        check, (before, after) = change.check, change.observed
        if np.isnan(change.observed).any():
            return "not_compared", "one_outcome", None
        if check.metric == "coverage" and not check.is_past_limit(*change.certified_coverage):
            return "pass", "within_limit", None
        if not check.is_past_limit(before, after):
            return "pass", "certificate_only" if check.metric == "coverage" else "within_limit", None
        if self.obstacle == "unknown_clusters":
            return "inconclusive", self.obstacle, None
        p_value = None
        if statistic is not None:
            p_value = adjust_p_value(statistic, self.largest)
            if p_value > self.level:
                return "pass", "within_noise", p_value
        elif change.is_slight_doubling:
            return "pass", "within_limit", None
        return ("inconclusive", self.obstacle, p_value) if self.obstacle else ("fail", "past_limit", p_value)


class GroupMean:
    """The mean of a figure over the groups that have it, each weighted by n_old n_new / (n_old + n_new)."""

    def __init__(self) -> None:
        self.weighted: Array | float = 0.0
        self.weight: Array | float = 0.0

    def add(self, figure: Array, rows: Array) -> None:
        """The first axis of both is the run."""
        is_defined = ~np.isnan(figure[0] + figure[1])
        weight = is_defined * rows[0] * rows[1] / (rows[0] + rows[1])
        self.weighted = self.weighted + np.where(is_defined, weight * figure, 0)
        self.weight = self.weight + weight

    @property
    def value(self) -> Array:
        return ratio(np.asarray(self.weighted), np.asarray(self.weight))


def _explain_skip(check: Check, shared: SharedGroup) -> Finding | None:
    """Return a finding if the check cannot be made in this group."""
    pair = shared.pair
    if check.metric == "unanswered":
        return None
    if lacking := name_lacking(*(group.unlabelled > 0 for group in pair.groups)):
        return pair.finding(check.metric, "not_compared", "no_labels", lacking=lacking, limit=check.limit)
    if shared.is_audit and check.metric != "error":
        return pair.finding(check.metric, "not_compared", "accepted_rows_only", lacking="current", limit=check.limit)
    lacking = name_lacking(*(group.counts.size < pair.study.bars.min_rows for group in pair.groups))
    if lacking and check.is_bar:
        return pair.finding(check.metric, "not_compared", "too_few_rows", lacking=lacking, limit=check.limit)
    return None


def _count_rows(group: Group, metric: Metric) -> int:
    return group.rows if metric in ("coverage", "unanswered") else group.counts.size


def _count_units(pairs: list[Pair]) -> float:
    """Count the current run's independent answers. Unequal weights make them worth fewer (Kish 1965)."""
    groups = [pair.new.group for pair in pairs]
    units = sum(group.counts.size for group in groups)
    if role := pairs[0].role:
        units = len(find_distinct(np.concatenate([group.answered.units[role] for group in groups])))
    if all(group.weighted is group for group in groups):
        return units
    squared_weights = sum(float(group.weigh(2).eligible.rows.sum()) for group in groups)
    return units * sum(group.rows for group in groups) / squared_weights


def _drop_harmless_one_bin(findings: list[Finding]) -> list[Finding]:
    """Keep a fall into one bin only if the AUROC bar is crossed too. It is a second test of that, on every row."""
    crossed = {
        (f.metric, identity(f.key)) for f in findings if f.outcome != "not_compared" and f.reason != "within_limit"
    }
    return [
        f
        for f in findings
        if f.metric != "one_bin" or {("one_bin", identity(f.key)), ("auroc_bar", identity(f.key))} <= crossed
    ]


def _measure(
    shared: SharedGroup, old: GateCells, new: GateCells, shuffles: Shuffles | None, scores: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the figures as observed, and in each shuffle. The first axis of each is the run."""
    pair, target = shared.pair, shared.pair.new.target_error
    observed, shuffled = dict[str, Array](), dict[str, Array]()

    def add_figures(first: GateCells, second: GateCells, compute: Compute) -> None:
        before, after = first.measure(compute), second.measure(compute)
        observed.update({name: np.array([before[name], after[name]]) for name in before})
        if shuffles:
            shuffled.update(measure_shuffles(first, second, shuffles, scores, compute))

    add_figures(old, new, partial(compute_figures, target=target))
    if shared.classes and (target_miss := pair.study.target_miss):  # Coverage is then that of the two cuts.
        is_swapped = shared.classes.is_swapped
        by_event = old.by_event(pair.old.group, is_swapped), new.by_event(pair.new.group, is_swapped)
        add_figures(*by_event, partial(compute_decided_share, target=target, target_miss=target_miss))
    return observed, shuffled


def find_regressions(
    groups: list[SharedGroup], may_pool: bool, obstacle: Reason | None
) -> tuple[list[Finding], list[Finding], float]:
    """Return the findings of single groups, the pooled findings, and the level of each of those two families.

    `obstacle` says why a change could not be blamed on the release. It then leaves the gate undecided.
    """
    pairs, study = [shared.pair for shared in groups], groups[0].pair.study
    is_pooled = may_pool and len(groups) > 1 and study.gate.noise_guard
    level = FALSE_ALARM_RATE / 2 if is_pooled else FALSE_ALARM_RATE
    single, pooled, skipped = CheckFamily(level, obstacle), CheckFamily(level, obstacle), []
    observed_means, shuffled_means = defaultdict[Check, GroupMean](GroupMean), defaultdict[Check, GroupMean](GroupMean)
    certified_mean = GroupMean()

    cells = [(GateCells.of(pair.old.group, pair.role), GateCells.of(pair.new.group, pair.role)) for pair in pairs]
    every_shuffle = shuffle([join_runs(*both) for both in cells], make_generator(study.seed, "gate"))
    # With many groups, fewer scores in each keep the test quick.
    scores = min(max(1024 // len(groups), 16), 128)
    for shared, (old, new) in zip(groups, cells, strict=True):
        pair, shuffles = shared.pair, next(every_shuffle) if study.gate.noise_guard else None
        observed, shuffled = _measure(shared, old, new, shuffles, scores)
        rows, certified = observed["rows"], np.array(shared.certified_coverage)
        units = _count_units([pair])
        for check in list_checks(pair):
            if finding := _explain_skip(check, shared):
                skipped.append(finding)
                continue
            metric = check.metric
            sizes = _count_rows(pair.old.group, metric), _count_rows(pair.new.group, metric)
            single.add(Change(pair.key, check, observed[metric], sizes, certified, units), shuffled.get(metric))
            if is_pooled and not check.is_bar:
                observed_means[check].add(observed[metric], rows)
                shuffled_means[check].add(shuffled[metric], shuffled["rows"])
            if metric == "coverage":
                certified_mean.add(certified, rows)

    units = _count_units(pairs)
    for check, mean in observed_means.items():
        change = Change({}, check, mean.value, (None, None), certified_mean.value, units)
        pooled.add(change, shuffled_means[check].value)
    return _drop_harmless_one_bin([*skipped, *single.list_findings()]), list(pooled.list_findings()), level
