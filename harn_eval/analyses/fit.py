"""The fitted score beside the raw one, on the certifying rows."""

from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.fitting.fitted import Fitted
from harn_eval.certificate.methods import get_method
from harn_eval.certificate.selective_risk import divide_delta
from harn_eval.column_names import fold
from harn_eval.contracts.base import by_key, finite_or_none, identity
from harn_eval.contracts.fit import Fit, FitGroup, Point, Quality, Scoring
from harn_eval.contracts.selective_risk import SelectiveRisk, coverage_of
from harn_eval.stats.calibration import Bins
from harn_eval.stats.ranking import auroc
from harn_eval.study.options import get_defaults
from harn_eval.study.tags import with_keys


def describe_fit(fitted: Fitted, certificate: SelectiveRisk) -> Fit:
    evidence, rows, certified = fitted.evidence, fitted.rows, by_key(certificate.groups)
    study, has_verdicts = evidence.study, evidence.tally.has_verdicts
    fitting_rows = {identity(group.key): group.rows for group in rows.fitting.groups}
    raw = _measure_raw_scores(fitted) if rows.certifying.has_confidence and not evidence.pending else {}

    def describe(group_evidence: GroupEvidence) -> FitGroup:
        name = identity(group_evidence.key)
        return FitGroup(
            key=group_evidence.key,
            fitting_rows=fitting_rows.get(name, 0),
            certifying_rows=group_evidence.group.rows,
            unfitted=fitted.models[name].unfitted,
            thresholds=sorted(group_evidence.study.thresholds),
            signals=fitted.models[name].signals,
            fitted=_measure_quality(group_evidence, coverage_of(certified[name].recommendation), has_verdicts),
            raw=raw.get(name),
        )

    groups, signals = evidence.each(describe), list(dict.fromkeys(study.fit.signals))
    # A row whose confidence is blank was never accepted here, so the policy has to know such a row too.
    has_missing = any(group.missing for side in (rows.fitting, rows.certifying) for group in side.groups)
    confidence = ("confidence", fold(rows.certifying.origin.mapping.get("confidence", "")))
    return Fit(
        signals=signals,
        from_paths=bool(study.fit.paths),
        split_by=rows.by,
        own_grid=not study.thresholds,
        fitting_rows=sum(group.fitting_rows for group in groups),
        certifying_rows=evidence.tally.rows,
        groups=groups,
        scoring=Scoring(
            signals=signals,
            needs_confidence=has_missing or not set(map(fold, signals)).isdisjoint(confidence),
            groups=list(evidence.scores.values()),
        ),
    )


def _measure_raw_scores(fitted: Fitted) -> dict[object, Quality | None]:
    study, rows = fitted.evidence.study, fitted.rows.certifying
    grid = study.thresholds or get_defaults()["thresholds"]
    evidence = Evidence(rows, with_keys(study, {"fit.signals": [], "thresholds": grid}))
    method, level = get_method(study), divide_delta(evidence)

    def describe(group_evidence: GroupEvidence) -> tuple[object, Quality | None]:
        passed = not rows.origin.from_label and method.of(group_evidence, level).recommend(group_evidence.target_error)
        return identity(group_evidence.key), _measure_quality(
            group_evidence, coverage_of(passed) if passed else 0.0, rows.has_verdicts
        )

    return dict(evidence.each(describe))


def _measure_quality(evidence: GroupEvidence, coverage: float, has_verdicts: bool) -> Quality | None:
    group = evidence.group
    if group.unlabelled or not len(group.answered):
        return None
    bins, labels = Bins.equal_width(group.weighted.counts), Bins.equal_width(group.counts).rows
    return Quality(
        coverage=coverage,
        ece=finite_or_none(bins.ece()),
        auroc=finite_or_none(auroc(group.weighted.verdicts)) if has_verdicts else None,
        reliability=[
            Point(rows=int(count), mean_score=score / rows, accuracy=right / rows)
            for count, rows, score, right in zip(labels, bins.rows, bins.confidence, bins.right, strict=True)
            if rows
        ],
    )
