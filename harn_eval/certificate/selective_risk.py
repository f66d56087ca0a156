"""Certifies each group's threshold, alone or in a sweep."""

import json

from harn_eval.certificate.events import certify_clearing, evidence_to_certify
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods import get_method
from harn_eval.certificate.methods.base import Method
from harn_eval.contracts.base import by_key, digest_of, identity
from harn_eval.contracts.events import Clearing
from harn_eval.contracts.selective_risk import (
    Budget,
    CertifiedGroup,
    NoThreshold,
    Recommendation,
    SelectiveRisk,
    Threshold,
    threshold_of,
)
from harn_eval.contracts.sweep import InSweep, JointGroup, SweepPlace
from harn_eval.text import DEFAULT_GROUP


def count_tests(evidence: Evidence) -> int:
    """Count the shares of delta. Under `target_miss` the method has half of them, and the lower cuts the rest."""
    return get_method(evidence.study).count_tests(evidence) * (2 if evidence.study.target_miss else 1)


def divide_delta(evidence: Evidence, families: int = 1) -> float:
    """Return each test's share of delta."""
    return evidence.study.delta / families / count_tests(evidence)


def _certify_lower_cut(
    evidence: Evidence, group: GroupEvidence, flag: Recommendation, families: int = 1
) -> Clearing | None:
    if not (target := evidence.study.target_miss):
        return None
    level, can_serve = evidence.study.delta / families / len(evidence.groups) / 2, not evidence.tally.origin.from_label
    return certify_clearing(group.group, group.sample, target, level, threshold_of(flag), can_serve=can_serve)


def _recommend(
    evidence: Evidence, group_evidence: GroupEvidence, tests: Method
) -> tuple[Recommendation, dict[str, Budget]]:
    def recommend(target: float) -> Recommendation:
        # A new row has no label, so a policy could not tell whether it is one of the rows that were certified.
        if evidence.tally.origin.from_label:
            return NoThreshold(reason="known_only_from_label")
        return tests.recommend(target)

    named = (evidence.study.budgets or {}).items()
    budgets = {name: Budget(target_error=target, recommendation=recommend(target)) for name, target in named}
    return recommend(group_evidence.target_error), budgets


def certify_thresholds(evidence: Evidence, *, exploratory: bool = False) -> SelectiveRisk:
    study, tally, level, method = evidence.study, evidence.tally, divide_delta(evidence), get_method(evidence.study)
    can_serve = not tally.origin.from_label

    def certify(group_evidence: GroupEvidence, tests: Method) -> CertifiedGroup:
        group, sample, target = group_evidence.group, tests.sample, group_evidence.target_error
        found, budgets = _recommend(evidence, group_evidence, tests)
        # While rows are pending, advice drawn from the error rate would mislead.
        advised = can_serve and not found and not group.unlabelled
        is_partial = bool(group.unlabelled)
        is_measured = group_evidence.cluster_by and not group.unlabelled
        return CertifiedGroup(
            key=group.key,
            question_id=group.key.get("question_id", DEFAULT_GROUP),
            backend=group.key.get(tally.origin.backend_key or "backend", DEFAULT_GROUP),
            rows=group.rows,
            cluster_by=group_evidence.cluster_by,
            clusters=sample.clusters,
            independent_rows=sample.units,
            max_weight=sample.design.max_weight,
            target_error=target,
            bound=sample.bound,
            multiplicity=tests.multiplicity,
            candidates=tests.list_candidates(target) if can_serve else [],
            recommendation=found,
            labelled=tests.count_labelled(found.threshold) if is_partial and isinstance(found, Threshold) else None,
            error_of_all_rows=found.error if is_measured and isinstance(found, Threshold) else None,
            budgets=budgets,
            advice=tests.advise(target) if advised else None,
            clearing=_certify_lower_cut(evidence, group_evidence, found),
        )

    section = SelectiveRisk(
        contract=method.contract,
        bounds_each_threshold=method.uses_grid,
        graded=tally.is_graded,
        corpus_digest=tally.digest,
        report_digest="",
        model_revision=study.model_revision,
        served_model_id=study.served_model_id,
        rows=tally.rows,
        target_error=study.target_error,
        delta=study.delta,
        family_size=count_tests(evidence),
        exploratory=exploratory,
        groups=evidence.in_batches(lambda batch: map(certify, batch, method.of_each(batch, level))),
    )
    return section.model_copy(update={"report_digest": digest_of(section)})


def certify_jointly(evidence: Evidence, certificate: SelectiveRisk | None, place: SweepPlace) -> InSweep:
    """Certify a job again, with its share of a sweep's delta."""
    if certificate is None:
        return InSweep(**dict(place), groups=[])
    alone, level = by_key(certificate.groups), divide_delta(evidence, place.families)

    def certify(group_evidence: GroupEvidence, tests: Method) -> JointGroup:
        group = alone[identity(group_evidence.key)]
        joint, budgets = group.recommendation, group.budgets
        if place.families > 1:
            joint, budgets = _recommend(evidence, group_evidence, tests)
        return JointGroup(
            key=group.key,
            rows=group.rows,
            recommendation=group.recommendation,
            joint_recommendation=joint,
            joint_budgets=budgets,
            clearing=group.clearing,
            joint_clearing=_certify_lower_cut(evidence, group_evidence, joint, place.families),
        )

    groups = evidence.in_batches(lambda batch: map(certify, batch, get_method(evidence.study).of_each(batch, level)))
    return InSweep(**dict(place), groups=groups)


def describe_family(evidence: Evidence) -> str:
    """Describe a job's tests. Picking among the jobs of a sweep that have equal descriptions costs nothing.

    It is made from what was read and what is tested, and not from the keys that asked for it.
    The files and columns count too, since two sets of rows can have equal outcomes by chance.
    """
    evidence = evidence_to_certify(evidence)
    origin, study = evidence.tally.origin, evidence.study
    read = [sorted(item.sha256 for item in origin.inputs), origin.mapping, study.data.where]
    tested = [[group.key, group.sample.digest] for group in evidence.groups]
    scores = [score.model_dump() for score in evidence.scores.values()]
    tests = [study.method, get_method(study).describe_tests(evidence)]
    if study.target_miss:  # A lower cut is certified for one target and one level alone.
        tests += [study.target_miss, study.delta]
    return json.dumps([read, tested, scores, *tests], sort_keys=True)
