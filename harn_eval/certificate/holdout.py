"""Checks thresholds on rows that played no part in choosing them."""

from harn_eval.certificate.events import MissRate
from harn_eval.certificate.evidence import Evidence, GroupEvidence, describe
from harn_eval.certificate.overlap import refuse_overlap
from harn_eval.certificate.sample import Sample, make_sample
from harn_eval.contracts.base import by_key, identity, share
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.selective_risk import Holdout, HoldoutGroup
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.stats import gaffke
from harn_eval.stats.counts import dot, int_if_whole
from harn_eval.tally.cells import Status
from harn_eval.tally.model import Tally


def _make_served_sample(evidence: GroupEvidence, rule: PolicyGroup) -> Sample:
    """Make the sample that checks a rule. Only a label can refute a threshold, so a pending row counts as right."""
    clusters = evidence.served_by(rule.clusters)
    return make_sample(evidence.group, evidence.best_case_errors(), clusters, max_weight=evidence.max_weight)


def check_thresholds(
    rules: list[PolicyGroup], groups: list[GroupEvidence], target: float, level: float, budget: str | None = None
) -> list[HoldoutGroup]:
    """Test whether the rows that each rule accepts err more than its target."""
    found = by_key(groups)

    def check(rule: PolicyGroup) -> HoldoutGroup:
        threshold, group_target = (
            (rule.budgets[budget], target) if budget else (rule.threshold, rule.target_error or target)
        )
        evidence, accepted, errors, unlabelled, p_value = found.get(identity(rule.key)), 0, 0.0, 0, 1.0
        weighted_error = None
        if evidence and threshold is not None:
            sample = _make_served_sample(evidence, rule)
            (accepted, errors), p_value = sample.at(threshold), sample.excess_p_value(threshold, group_target)
            weighted_error = sample.estimate(threshold)[1] if accepted else None
            cells = sample.design.cells
            unlabelled = int(cells.rows[(cells.status == Status.UNLABELLED) & (cells.confidence >= threshold)].sum())
        return HoldoutGroup(
            key=rule.key,
            threshold=threshold,
            target_error=group_target,
            rows=evidence.group.rows if evidence else 0,
            accepted=accepted,
            errors=int_if_whole(errors),
            weighted_error=weighted_error,
            unlabelled=unlabelled,
            p_value=p_value,
            consistent=p_value > level if accepted > unlabelled else None,
        )

    return list(map(check, rules))


def check_lower_cuts(
    rules: list[PolicyGroup], groups: list[GroupEvidence], target: float, level: float
) -> list[HoldoutGroup]:
    """Test whether each rule clears more of the events than `target`. The groups are scored by event."""
    found = by_key(groups)

    def check(rule: PolicyGroup) -> HoldoutGroup:
        evidence, cut, events, missed, p_value = found.get(identity(rule.key)), rule.clear_below, 0, 0, 1.0
        weighted_error = None
        if evidence and cut:
            rate = MissRate(_make_served_sample(evidence, rule).design)
            events, missed = int(rate.events.sum()), int(rate.missed(cut).sum())
            units = rate.sum_units(cut)
            p_value = gaffke.excess_p_value(units, target) if missed else 1.0
            if evidence.max_weight:
                weighted_error = share(float(dot(units.loss, units.count)), float(dot(units.accepted, units.count)))
        return HoldoutGroup(
            key=rule.key,
            threshold=cut,
            target_error=target,
            rows=evidence.group.rows if evidence else 0,
            accepted=events,
            errors=missed,
            weighted_error=weighted_error,
            unlabelled=0,
            p_value=p_value,
            consistent=p_value > level if events else None,
        )

    return list(map(check, rules))


def check_holdout(evidence: Evidence, proposed: list[PolicyGroup], rows: Tally) -> Holdout:
    study = evidence.study
    known = by_key(proposed)
    if undeclared := [group for group in rows.groups if identity(group.key) not in known]:
        cause = (
            f"the holdout has groups that the calibration rows lack: {quote_all([describe(g.key) for g in undeclared])}"
        )
        remedy = "Give both the same group columns, and declare such groups in `groups`."
        raise RefusalError("undeclared_group", f"holdout.paths: {cause}. {remedy}", sum(g.rows for g in undeclared))
    if rows.is_graded != evidence.tally.is_graded:
        detail = (
            "holdout.paths: only one of the holdout and the calibration rows is graded. Read both with columns.credit."
        )
        raise RefusalError("invalid_options", detail)
    refuse_overlap(evidence, rows)
    groups, level = [GroupEvidence(group, study) for group in rows.groups], study.delta / len(proposed)
    if study.target_miss:
        level /= 2
    budgets = (study.budgets or {}).items()
    return Holdout(
        corpus_digest=rows.digest,
        target_error=study.target_error,
        groups=check_thresholds(proposed, groups, study.target_error, level),
        budgets={name: check_thresholds(proposed, groups, target, level, name) for name, target in budgets},
        misses=check_lower_cuts(proposed, groups, study.target_miss, level) if study.target_miss else [],
    )
