"""The certified threshold of each group."""

import numpy as np

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.methods import Certifier, certifier, family_size
from harn_eval.contracts.base import digest_of
from harn_eval.contracts.selective_risk import Budget, CertifiedGroup, NoThreshold, Recommendation, SelectiveRisk
from harn_eval.contracts.sweep import InSweep, JointGroup, SweepPlace
from harn_eval.study.keys import Study
from harn_eval.tally.text import DEFAULT_GROUP


def level_of(evidence: Evidence, families: int = 1) -> float:
    """Each test's share of delta."""
    return evidence.study.delta / families / family_size(evidence.study, len(evidence.subjects))


def _budgets(tests: Certifier, study: Study) -> dict[str, Budget]:
    return {
        name: Budget(target_error=target, recommendation=tests.recommend(target))
        for name, target in (study.budgets or {}).items()
    }


def _error_of_all_rows(subject: GroupEvidence, recommendation: Recommendation) -> float | None:
    """Large clusters weigh more among all rows than among the drawn ones."""
    if not subject.cluster_by or subject.group.unlabelled or isinstance(recommendation, NoThreshold):
        return None
    accepted, errors = subject.group.counts.accepted(np.array([recommendation.threshold]))
    return float(errors[0] / accepted[0])


def selective_risk(evidence: Evidence, *, exploratory: bool = False) -> SelectiveRisk:
    study, tally, level = evidence.study, evidence.tally, level_of(evidence)

    def certify(subject: GroupEvidence) -> CertifiedGroup:
        group, sample = subject.group, subject.sample
        tests = certifier(study, sample.counts, sample.size, level)
        recommendation = tests.recommend(study.target_error)
        # Pending rows count as errors, so advice drawn from the error rate would mislead.
        advised = isinstance(recommendation, NoThreshold) and not group.unlabelled
        return CertifiedGroup(
            key=group.key,
            question_id=group.key.get("question_id", DEFAULT_GROUP),
            backend=group.key.get(tally.origin.backend_key or "backend", DEFAULT_GROUP),
            rows=group.rows,
            cluster_by=subject.cluster_by,
            independent_rows=sample.size,
            candidates=tests.candidates(study.target_error),
            recommendation=recommendation,
            error_of_all_rows=_error_of_all_rows(subject, recommendation),
            budgets=_budgets(tests, study),
            advice=tests.advise(study.target_error) if advised else None,
        )

    section = SelectiveRisk(
        contract="harn_eval.staircase.v1" if study.method == "staircase" else "harn.selective_risk.v1",
        corpus_digest=tally.digest,
        report_digest="",
        model_revision=study.model_revision,
        served_model_id=study.served_model_id,
        rows=tally.rows,
        target_error=study.target_error,
        delta=study.delta,
        family_size=family_size(study, len(evidence.subjects)),
        exploratory=exploratory,
        groups=evidence.each(certify),
    )
    return section.model_copy(update={"report_digest": digest_of(section)})


def joint_certificate(evidence: Evidence, own: SelectiveRisk | None, place: SweepPlace) -> InSweep:
    """The same job certified again with its share of a sweep's delta."""
    study, groups = evidence.study, []
    for subject, group in zip(evidence.subjects, own.groups if own else [], strict=False):
        joint, budgets = group.recommendation, group.budgets
        if place.families > 1:
            tests = certifier(study, subject.sample.counts, subject.sample.size, level_of(evidence, place.families))
            joint, budgets = tests.recommend(study.target_error), _budgets(tests, study)
        groups.append(
            JointGroup(
                key=group.key,
                rows=group.rows,
                recommendation=group.recommendation,
                joint_recommendation=joint,
                joint_budgets=budgets,
            )
        )
    return InSweep(jobs=place.jobs, families=place.families, groups=groups)
