"""How the thresholds were certified, and what more would take."""

from collections.abc import Iterator
from functools import cached_property

from markupsafe import Markup

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.selective_risk import Threshold
from harn_eval.render import text
from harn_eval.render.markup import at_least, say, table
from harn_eval.render.sections.base import Section
from harn_eval.render.sections.reasons import smallest_target
from harn_eval.render.views import TABLE_ROWS, GroupView

# Under this coverage, a better score is worth a try.
_LITTLE = 0.25


class Certificate(Section):
    @cached_property
    def _clustered(self) -> GroupView | None:
        return next((view for view in self.groups if view.certificate and view.certificate.cluster_by), None)

    @property
    def unit(self) -> str:
        return self._clustered.unit if self._clustered else "row"

    def conditions(self) -> Iterator[Markup]:
        if (view := self._clustered) and view.certificate and (clusters := view.certificate.clusters):
            yield say("Each {} is one unit of evidence, since its rows are not independent.", view.unit)
            if view.counts_once:
                yield say("All weigh the same, however many rows they have.")
            elif clusters.declared:
                yield say("The policy reviews a {} of over {} whole.", view.unit, text.plural(view.cap or 1, "row"))
            else:
                sentence = "The policy reviews any that is larger than the largest {}."
                yield say(sentence, "that was set aside" if clusters.exceeded else "here")
            if clusters.max_run_rows:
                yield say("It also reviews one that is too long in a single run.")
        if self.graded:
            yield say("The bound is on the mean share of its credit that an accepted answer did not earn.")
        if self.study["loss"] != "zero_one":
            yield say(
                "`loss` shapes the risk curves only, and does not bear on the certificate. "
                "To certify a graded outcome, name it in `columns.credit`."
            )

    def advice(self) -> Iterator[Markup]:
        advised = [
            (v, v.certificate, v.certificate.advice) for v in self.filled if v.certificate and v.certificate.advice
        ]
        if short := [each for each in advised if each[0].too_few]:
            _, first, advice = min(short, key=lambda each: each[2].fewest_possible)
            yield say(
                "**There are too few {0}s to certify anything{1}.** "
                "Even with no error at all, a {2} target takes {3} independent {0}s{5}.{4}",
                self.unit,
                "" if len(short) == len(self.filled) else self.within([view for view, *_ in short]),
                text.exact_percent(first.target_error),
                text.count(advice.fewest_possible),
                f" More rows from the same {self.unit}s do not help." * bool(self._clustered),
                " or more" * (len(short) > 1),
            )
        for view, _, advice in [each for each in advised if each[2].smaller_cap][:1]:
            yield say(
                "A few large {0}s widen the bound: the largest has {1}. `clusters.max_rows={2}` would send them to "
                "review. `clusters.count=once` makes a weaker claim, about a typical {0} and not about all rows.",
                view.unit,
                text.plural(view.cap or 1, "row"),
                advice.smaller_cap,
            )
        weak = [v for v in self.groups if v.scored and (v.bias or (v.coverage < _LITTLE and not v.too_few))]
        if weak and not self.report.fit:
            gain = "" if all(view.too_few for view in weak) else ", which may certify more"
            yield say("`fit.signals` fits a calibrated score from any columns{}.", gain)

    @cached_property
    def what_it_would_take(self) -> Markup:
        rows = [
            [
                self.label(view),
                text.count(own.independent_rows),
                smallest_target(view),
                text.about(advice.labels_needed) if advice.labels_needed else None,
                None if advice.labels_needed else "no number would do at the error rates seen",
            ]
            for view in self.filled
            if (own := view.certificate) and (advice := own.advice) and not view.too_few
        ]
        needed = f"{self.unit.capitalize()}s needed for the target, about"
        return table(
            [self.axes, f"Labelled {self.unit}s", "Lowest target it could certify", needed, "More labels"],
            rows[:TABLE_ROWS],
            (0, -1),
        )

    @property
    def labels(self) -> Markup:
        rows = [
            [
                self.label(view),
                *map(text.count, (own.labelled, own.pending)),
                *map(text.percent, (own.coverage, own.best_coverage)),
                view.more_labels,
            ]
            for view in self.groups[:TABLE_ROWS]
            if (own := view.labelling)
        ]
        headings = ["Labelled", "Unlabelled", "Coverage so far", "Coverage if all the rest were right", "More labels"]
        return table([self.axes, *headings], rows, (0, -1))

    def _budget(self, view: GroupView, name: str) -> str:
        assert view.certificate and view.served
        found = (view.joint.joint_budgets if view.joint else view.certificate.budgets)[name].recommendation
        if not isinstance(found, Threshold):
            return "review all"
        if view.served.budgets[name] is None:
            return "withdrawn"
        return say("{} (covers&nbsp;{})", at_least(view.printed(found.threshold)), text.percent(found.coverage))

    @property
    def budgets(self) -> Markup:
        named = self.study["budgets"] or {}
        rows = [[self.label(view), *(self._budget(view, name) for name in named)] for view in self.filled[:TABLE_ROWS]]
        headings = [self.axes, *(f"{name} ({text.exact_percent(target)})" for name, target in named.items())]
        return table(headings, rows if named else [], range(len(headings)))


class Holdout(Section):
    def tables(self) -> Iterator[tuple[str, Markup]]:
        """For the main target and each budget: a title, and the thresholds that were checked."""
        holdout = self.report.holdout
        assert holdout
        view_of = by_key(self.groups)
        for name, checks in [("", holdout.groups), *holdout.budgets.items()]:
            rows = [
                [
                    self.label(view),
                    at_least(view.printed(check.threshold)),
                    text.exact_percent(check.target_error),
                    text.of(check.accepted, check.rows),
                    self.lost(check.errors, check.accepted - check.unlabelled),
                    say("**refuted** (p = {})", text.amount(check.p_value))
                    if check.refuted
                    else ("consistent" if check.consistent else "untested"),
                ]
                for check in sorted(checks, key=lambda check: check.p_value)
                if check.threshold is not None and (view := view_of[identity(check.key)])
            ]
            headings = [self.axes, name or "Threshold", "Target", "Accepted", f"{self.wrong} when accepted", "Verdict"]
            if rows:
                yield f"Each threshold of {name or 'the target'}", table(headings, rows[:TABLE_ROWS], (0, 1, -1))
