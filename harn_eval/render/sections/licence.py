"""What the result does and does not license."""

from collections.abc import Iterator

from markupsafe import Markup

from harn_eval.render.markup import say
from harn_eval.render.sections.base import Section


class Licence(Section):
    def lines(self) -> Iterator[Markup]:
        report, study, risk = self.report, self.study, self.report.selective_risk
        clustered = any(view.certificate and view.certificate.cluster_by for view in self.groups)
        if self.certified and risk:
            once = next((view.unit for view in self.certified if view.counts_once), None)
            yield say(
                "It licenses {} while the model, prompt and traffic stay the same. "
                "The bound is on {}, not on any subgroup{}.",
                "the threshold" if self.single else "each group's threshold",
                f"a random row of a random {once}, if accepted" if once else "all accepted answers together",
                "" if risk.bounds_each_threshold else ", nor on a higher threshold",
            )
        else:
            innocent = " Nor does it show that the model is bad: too little evidence gives the same result."
            yield say("It does not license accepting any answer without review.{}", innocent * bool(risk))
        yield say(
            "It assumes that the {} are an independent random sample of future traffic, with right labels.{}",
            "clusters" if clustered else "rows",
            " The study declares the rows independent, whatever they share."
            * (study["columns"]["cluster"] == ["none"]),
        )
        if "count" in report.mapping and not clustered:
            yield say(
                "Each record stands for as many independent rows as its column {} says. "
                "If that counts something else, the certificate is void: run again with `columns.count=none`.",
                report.mapping["count"],
            )
        yield self._model
        if report.plan.status == "declared":
            sentence = "The config matches its declared plan ({}). The lock file's commit shows which came first."
            yield say(sentence, (report.plan.digest or "")[:19])
        elif report.plan.status == "undeclared" and risk:
            yield say(
                "No plan was declared (`mode=declare`). The {} only if the {}, groups and score were fixed in advance.",
                "guarantee holds" if self.certified else "method is valid",
                "grid" if risk.bounds_each_threshold else "target",
            )

    @property
    def _model(self) -> Markup:
        name, revision = self.study["served_model_id"], self.study["model_revision"]
        if not (name or revision):
            return say("Nothing pins the model: set `model_revision`.")
        unpinned = "" if revision else " No revision pins it, and a served name can change what it points to."
        return say("The model is {}.{}", ", ".join(filter(None, [name, revision and f"revision {revision}"])), unpinned)
