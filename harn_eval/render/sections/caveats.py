"""The end of the first screen: what the answer rests on, and the author's notes."""

from collections.abc import Iterator

from markupsafe import Markup

from harn_eval.render import text
from harn_eval.render.markup import paragraphs, say, series
from harn_eval.render.sections.base import Section
from harn_eval.render.views import describe_missing_fields


class Caveats(Section):
    def lines(self) -> Iterator[Markup]:
        report, certified = self.report, self.certified
        for column, condition in (self.study["data"].get("where") or {}).items():
            verb, values = ("is not", condition["not"]) if isinstance(condition, dict) else ("is", condition)
            yield say(
                "This covers only rows where {} {} {}.",
                column,
                verb,
                " or ".join(values[:6]) + " ..." * (len(values) > 6),
            )
        if certified and "probability" in report.mapping and "confidence" not in report.mapping and not report.fit:
            yield say("Confidence is the probability of the answer given, for the event or against it.")
        if not self.single and (empty := [view for view in self.groups if not view.accounting.rows]):
            yield say("These groups have no answers to judge: {}.", self.names(empty, 6))
        if not self.single and any(view.accounting.directional for view in self.groups):
            yield say("Directional: many of the group's runs gave no rows, and those left may be the easy ones.")
        if missing := describe_missing_fields(report):
            yield say(
                "**Fields are missing:** {}. No figure here counts them, and the policy sends them to review.",
                series(missing),
            )
        if certified and report.unjudged_fields:
            yield say(
                "The policy reviews empty values in {}, since the truth leaves them out. "
                "To certify them, write `null` there.",
                text.plural(len(report.unjudged_fields), "field"),
            )
        if fit := report.fit:
            yield say(
                "The score is fitted from {}, so serve it with `policy.json`: no column holds it. "
                "It was fitted on {}, and certified on another {}.",
                series(fit.signals),
                text.plural(fit.fitting_rows, "row"),
                text.count(fit.certifying_rows),
            )
            if self.single and certified and (raw := fit.groups[0].raw):
                yield say("The raw confidence would cover {}.", text.percent(raw.coverage))
        if certified and report.holdout and not any(check.refuted for check in report.holdout.groups):
            outcome = (
                "does not refute" if any(check.consistent for check in report.holdout.groups) else "could not test"
            )
            which = "the threshold" if len(certified) == 1 else "any of these thresholds"
            yield say("A holdout of other rows {} {}.", outcome, which)
        if (
            certified
            and self.study["columns"]["cluster"] is None
            and not {"id", "cluster", "document"} & {*report.mapping}
        ):
            yield say(
                "The rows are taken as independent. If several come from one document, question or event, "
                "the certificate is void until `columns.cluster` names it."
            )

    @property
    def notes(self) -> list[Markup]:
        return paragraphs(self.study.get("notes") or "")
