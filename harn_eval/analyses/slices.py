"""The errors of the served policy, by the values of a column. No certificate depends on any of this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc

from harn_eval.certificate.clusters import cluster_sizes, within_caps
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.sample import Design
from harn_eval.contracts.base import Interval, by_key, defined, identity
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.slices import Slice, SlicedGroup, Slices
from harn_eval.rules import MISS
from harn_eval.stats import gaffke
from harn_eval.stats.bounds import upper_tail, wilson
from harn_eval.stats.calibration import clustered_wilson, effective_rows
from harn_eval.stats.counts import Array, ratio, tidy
from harn_eval.stats.ranking import t_quantile
from harn_eval.stats.resample import jackknife_variance
from harn_eval.tally.cells import SLICE, Status

_MOST_VALUES = 100
# A hotspot has at least this many times its share of the errors.
_HOT = 2


@dataclass(frozen=True)
class _Served:
    """A group's answered cells, as its policy treats them."""

    subject: GroupEvidence
    rule: PolicyGroup | None

    @cached_property
    def _clusters(self) -> tuple[Array, Array]:
        """The size of each cell's cluster, and whether the policy serves it."""
        group, clusters = self.subject.group, self.rule.clusters if self.rule else None
        if not clusters:
            return np.ones(len(group.answered)), np.ones(len(group.answered), bool)
        own = group.eligible.numbered(clusters.role)[0][: len(group.answered)]
        sizes = cluster_sizes(group.eligible, clusters.role)
        return sizes[own], within_caps(group.eligible, sizes, clusters)[own]

    @cached_property
    def accepted(self) -> Array:
        cells, rule = self.subject.group.answered, self.rule
        if not rule or rule.threshold is None:
            return np.zeros(len(cells), bool)
        return np.asarray((cells.confidence >= rule.threshold) & self._clusters[1])

    @cached_property
    def labelled(self) -> Array:
        return np.asarray(self.subject.group.answered.status == Status.ANSWERED)

    def judged(self, places: Array, level: float) -> tuple[Interval | None, bool]:
        """The interval of these cells' error rate, and whether it is above the target."""
        if not len(places):
            return None, False
        subject, target = self.subject, self.subject.target_error
        sample, clusters = subject.group.answered[places], self.rule.clusters if self.rule else None
        cells = sample.weigh()
        labels, size, lost = int(sample.rows.sum()), float(cells.rows.sum()), float(cells.errors.sum())
        effective = float(labels)
        if cells is not sample:
            squares = sample.weigh(2)
            effective = float(effective_rows(*np.array([size, lost, squares.rows.sum(), squares.errors.sum()])))
        effective_lost = min(lost, size) * (effective / size)
        design = Design(sample, sample, subject.max_weight)
        if subject.cluster_by and clusters:
            cluster, count = sample.numbered(clusters.role)
            sizes = np.zeros(count)
            sizes[cluster] = self._clusters[0][places]
            design = Design(sample, sample, subject.max_weight, clusters, cluster, sizes)
            interval = None
            if count > 1:
                rows, errors = np.bincount(cluster, cells.rows), np.bincount(cluster, cells.errors)
                variance = jackknife_variance((lost - errors) / (size - rows))
                units = count * (effective / labels)
                interval = clustered_wilson(effective_lost, effective, variance, units, t_quantile(count - 1))
        else:
            low, high = wilson(effective_lost, effective)  # A loss between 0 and 1 varies no more than a 0 or a 1.
            interval = float(low), float(high)
        if design.has_equal_rows and sample.shortfall is None:
            return interval, upper_tail(int(lost), labels, target) <= level
        is_over = lost > target * size
        return interval, is_over and gaffke.excess_p_value(
            design.sum_units(sample.errors, sample.rows), target
        ) <= level


def _hottest(answers: Array, errors: Array, units: float) -> int | None:
    """The value with most of the errors, and far more than its share. The errors are worth `units` of evidence."""
    worst = int(errors.argmax())
    own, total, share = errors[worst], errors.sum(), answers[worst] / answers.sum()
    is_hot = own > total / 2 and own / total >= _HOT * share
    own, total = own * (units / total), units
    return worst if is_hot and betainc(own, total - own + 1, share) < MISS / len(errors) else None


def _sliced(served: _Served, column: str, evidence: Evidence, level: float) -> SlicedGroup:
    group, cells = served.subject.group, served.subject.group.answered
    codes, every = np.unique(group.eligible.slices[column], return_inverse=True)
    value, judged = every[: len(cells)], served.accepted & served.labelled

    def summed(amounts: Array) -> Array:
        return np.bincount(value, amounts, len(codes))

    rows, accepted = np.bincount(every, group.eligible.rows), summed(cells.rows * served.accepted)
    labelled, errors = summed(cells.rows * judged), summed(cells.errors * judged)
    answers, all_errors = summed(cells.rows * served.labelled), summed(cells.errors * served.labelled)
    order = np.flatnonzero(judged)[np.argsort(value[judged], kind="stable")]
    places = np.split(order, np.searchsorted(value[order], np.arange(1, len(codes))))
    verdicts = [served.judged(own, level) for own in places[: len(codes)]]
    names = [evidence.tally.names[SLICE + column][int(code)] if code >= 0 else "" for code in codes]
    weighted, hottest = group.weighted.answered, None
    if not group.unlabelled and all_errors.any():
        units = (
            all_errors.sum() if weighted is cells else weighted.errors.sum() ** 2 / group.weigh(2).answered.errors.sum()
        )
        hottest = _hottest(summed(weighted.rows), summed(weighted.errors), units)
    weighted_errors = ratio(summed(weighted.errors * judged), summed(weighted.rows * judged))
    ranked = sorted(range(len(codes)), key=lambda i: (not verdicts[i][1], i != hottest, -errors[i], -all_errors[i]))
    values = [
        Slice(
            value=names[i],
            rows=int(rows[i]),
            accepted=int(accepted[i]),
            labelled=int(labelled[i]),
            errors=tidy(errors[i]),
            weighted_error=defined(weighted_errors[i]) if served.subject.max_weight else None,
            interval=verdicts[i][0],
            above_target=bool(verdicts[i][1]),
            answers=int(answers[i]),
            all_errors=tidy(all_errors[i]),
        )
        for i in ranked[:_MOST_VALUES]
    ]
    return SlicedGroup(
        key=group.key,
        column=column,
        values=values,
        value_count=len(codes),
        hotspot=None if hottest is None else names[hottest],
        from_label=column in evidence.tally.origin.label_slices,
    )


def slices(evidence: Evidence, rules: list[PolicyGroup]) -> Slices | None:
    """By the study's `slices`, or else by whatever the rows were sliced by when they were read."""
    stored, named = evidence.tally.groups[0].cells.slices, evidence.study.slices
    columns = list(stored) if named is None else [name for name in dict.fromkeys(named) if name in stored]
    if not columns:
        return None
    rule_of = by_key(rules)
    groups = [_Served(subject, rule_of.get(identity(subject.key))) for subject in evidence.groups]
    tests = sum(len(np.unique(g.subject.group.answered.slices[name][g.accepted])) for g in groups for name in columns)
    return Slices(groups=[_sliced(group, name, evidence, MISS / max(tests, 1)) for group in groups for name in columns])
