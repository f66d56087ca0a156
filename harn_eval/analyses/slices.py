"""The errors of the served policy, by the values of a column. No certificate depends on any of this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc

from harn_eval.certificate.clusters import count_cluster_rows, within_caps
from harn_eval.certificate.design import SamplingDesign
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.contracts.accounting import Slice, SlicedGroup, Slices
from harn_eval.contracts.base import Interval, by_key, finite_or_none, identity
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.rules import MISS
from harn_eval.stats import gaffke
from harn_eval.stats.bounds import upper_tail, wilson
from harn_eval.stats.calibration import clustered_wilson, effective_rows
from harn_eval.stats.counts import Array, int_if_whole, ratio
from harn_eval.stats.ranking import t_quantile
from harn_eval.stats.resample import jackknife_variance
from harn_eval.tally.cells import SLICE, Status
from harn_eval.tally.model import Group

_MOST_VALUES = 100
# A hotspot has at least this many times its share of the errors.
_HOT = 2


@dataclass(frozen=True)
class _Served:
    """A group's answered cells, as its policy treats them."""

    evidence: GroupEvidence
    rule: PolicyGroup | None

    @cached_property
    def _clusters(self) -> tuple[Array, Array]:
        """The size of each cell's cluster, and whether the policy serves it."""
        group, clusters = self.evidence.group, self.rule.clusters if self.rule else None
        if not clusters:
            return np.ones(len(group.answered)), np.ones(len(group.answered), bool)
        cluster = group.eligible.number_units(clusters.role)[0][: len(group.answered)]
        sizes = count_cluster_rows(group.eligible, clusters.role)
        return sizes[cluster], within_caps(group.eligible, sizes, clusters)[cluster]

    @cached_property
    def accepted(self) -> Array:
        cells, rule = self.evidence.group.answered, self.rule
        if not rule or rule.threshold is None:
            return np.zeros(len(cells), bool)
        return np.asarray((cells.confidence >= rule.threshold) & self._clusters[1])

    @cached_property
    def labelled(self) -> Array:
        return np.asarray(self.evidence.group.answered.status == Status.ANSWERED)

    def judge(self, places: Array, level: float) -> tuple[Interval | None, bool]:
        """Return the interval of these cells' error rate, and whether it is above the target."""
        if not len(places):
            return None, False
        cells, target = self.evidence.group.answered, self.evidence.target_error
        if self.evidence.cluster_by or self.evidence.max_weight or cells.shortfall is not None:
            design = self._make_design(places)
            interval, weighted = _estimate_interval(design), design.cells.weigh()
            if weighted.errors.sum() <= target * weighted.rows.sum():
                return interval, False
            units = design.sum_units(design.cells.errors, design.cells.rows)
            return interval, gaffke.excess_p_value(units, target) <= level
        rows, errors = int(cells.rows[places].sum()), int(cells.wrong[places].sum())
        low, high = wilson(errors, rows)
        return (float(low), float(high)), upper_tail(errors, rows, target) <= level

    def _make_design(self, places: Array) -> SamplingDesign:
        cells, clusters = self.evidence.group.answered[places], self.rule.clusters if self.rule else None
        if not (self.evidence.cluster_by and clusters):
            return SamplingDesign(cells, cells, self.evidence.max_weight)
        cluster, count = cells.number_units(clusters.role)
        sizes = np.zeros(count)
        sizes[cluster] = self._clusters[0][places]
        return SamplingDesign(cells, cells, self.evidence.max_weight, clusters, cluster, sizes)


def _estimate_interval(design: SamplingDesign) -> Interval | None:
    """Estimate Wilson's interval at an effective size. A loss between 0 and 1 varies no more than a 0 or a 1."""
    cells, weighted = design.cells, design.cells.weigh()
    size, loss = float(weighted.rows.sum()), float(weighted.errors.sum())
    effective = size
    if weighted is not cells:
        squares = cells.weigh(2)
        effective = float(effective_rows(*np.array([size, loss, squares.rows.sum(), squares.errors.sum()])))
    effective_loss = min(loss, size) * (effective / size)
    if not design.clusters:
        low, high = wilson(effective_loss, effective)
        return float(low), float(high)
    if (count := len(design.sizes)) < 2:
        return None
    rows, errors = np.bincount(design.cluster, weighted.rows), np.bincount(design.cluster, weighted.errors)
    variance = jackknife_variance((loss - errors) / (size - rows))
    return clustered_wilson(effective_loss, effective, variance, count * (effective / size), t_quantile(count - 1))


def _find_hotspot(group: Group, value: Array, values: int) -> int | None:
    """Find a value that has most of the errors, and far more than its share. `value` is each answered cell's."""
    cells = group.weighted.answered
    answers, errors = np.bincount(value, cells.rows, values), np.bincount(value, cells.errors, values)
    if group.unlabelled or not errors.any():
        return None
    worst = int(errors.argmax())
    of_errors, of_answers = errors[worst] / errors.sum(), answers[worst] / answers.sum()
    if of_errors <= 0.5 or of_errors < _HOT * of_answers:
        return None
    effective = errors.sum() ** 2 / group.weigh(2).answered.errors.sum()  # Without weights, the number of errors.
    by_chance = betainc(of_errors * effective, (1 - of_errors) * effective + 1, of_answers)
    return worst if by_chance < MISS / values else None


def _slice_group(served: _Served, column: str, evidence: Evidence, level: float) -> SlicedGroup:
    group, cells = served.evidence.group, served.evidence.group.answered
    codes, every = np.unique(group.eligible.slices[column], return_inverse=True)
    value, judged = every[: len(cells)], served.accepted & served.labelled

    def sum_by_value(amounts: Array) -> Array:
        return np.bincount(value, amounts, len(codes))

    rows, accepted = np.bincount(every, group.eligible.rows), sum_by_value(cells.rows * served.accepted)
    labelled, errors = sum_by_value(cells.rows * judged), sum_by_value(cells.errors * judged)
    answers, all_errors = sum_by_value(cells.rows * served.labelled), sum_by_value(cells.errors * served.labelled)
    order = np.flatnonzero(judged)[np.argsort(value[judged], kind="stable")]
    places = np.split(order, np.searchsorted(value[order], np.arange(1, len(codes))))
    verdicts = [served.judge(each, level) for each in places[: len(codes)]]
    names = [evidence.tally.names[SLICE + column][int(code)] if code >= 0 else "" for code in codes]
    weighted, hottest = group.weighted.answered, _find_hotspot(group, value, len(codes))
    weighted_errors = ratio(sum_by_value(weighted.errors * judged), sum_by_value(weighted.rows * judged))
    ranked = sorted(range(len(codes)), key=lambda i: (not verdicts[i][1], i != hottest, -errors[i], -all_errors[i]))
    values = [
        Slice(
            value=names[i],
            rows=int(rows[i]),
            accepted=int(accepted[i]),
            labelled=int(labelled[i]),
            errors=int_if_whole(errors[i]),
            weighted_error=finite_or_none(weighted_errors[i]) if served.evidence.max_weight else None,
            interval=verdicts[i][0],
            above_target=bool(verdicts[i][1]),
            answers=int(answers[i]),
            all_errors=int_if_whole(all_errors[i]),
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


def measure_slices(evidence: Evidence, rules: list[PolicyGroup]) -> Slices | None:
    """Measure the errors by each of the study's `slices`, or else by the slices that the tally was made with."""
    stored, named = evidence.tally.groups[0].cells.slices, evidence.study.slices
    columns = list(stored) if named is None else [name for name in dict.fromkeys(named) if name in stored]
    if not columns:
        return None
    rule_of = by_key(rules)
    groups = [_Served(each, rule_of.get(identity(each.key))) for each in evidence.groups]
    tests = sum(len(np.unique(g.evidence.group.answered.slices[name][g.accepted])) for g in groups for name in columns)
    return Slices(
        groups=[_slice_group(group, name, evidence, MISS / max(tests, 1)) for group in groups for name in columns]
    )
