"""From a report to the rule that serves it."""

from harn_eval.contracts.policy import PolicyFile
from harn_eval.contracts.report import Report


def policy(report: Report) -> PolicyFile:
    study = report.study
    return PolicyFile(
        model_revision=study["model_revision"],
        served_model_id=study["served_model_id"],
        method=study["method"],
        target_error=study["target_error"],
        target_miss=study.get("target_miss"),
        classes=report.events.classes if report.events else None,
        budgets=study["budgets"] or {},
        delta=study["delta"],
        exploratory=report.plan.status == "deviates",
        corpus_digest=report.corpus_digest,
        report_digest=report.report_digest,
        group_by=list(report.accounting.groups[0].key),
        reading=report.reading,
        outdated_for=report.outdated_for,
        sizing=report.sizing,
        unjudged_fields=report.unjudged_fields,
        usual_fields=[field.name for field in report.usual_fields],
        groups=report.served,
        fit=report.fit.scoring if report.fit else None,
    )
