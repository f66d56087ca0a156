"""What a reader must know before the answer."""

from collections.abc import Iterator

from markupsafe import Markup

from harn_eval.render import text
from harn_eval.render.markup import say, series
from harn_eval.render.sections.base import Section


class Banners(Section):
    def lines(self) -> Iterator[Markup]:
        report = self.report
        if report.plan.status == "deviates":
            yield say(
                "**Exploratory.** This run differs from its declared plan in {}. "
                "Its certificate holds only if that choice was made without seeing these rows.",
                series(report.plan.differences),
            )
        if report.sweep:
            how = "The thresholds here and in `policy.json` hold whichever job you pick."
            yield say(f"**One of {{}} jobs in a sweep.** {how} See the [summary](../summary.md).", report.sweep.jobs)
        yield from self._refuted()
        if heavy := [view for view in self.groups if view.misses_by_row]:
            yield say(
                "**Counted by row, the target is missed{}:** {}{} of {}. "
                "The certificate counts each {} once, however many rows it has.",
                self.within(heavy),
                "up to " * (len(heavy) > 1),
                text.percent(max(view.error_rate or 0 for view in heavy)),
                "the credit of all accepted rows is lost" if self.graded else "all accepted rows are wrong",
                heavy[0].unit,
            )
        if unread := [view for view in self.groups if view.accounting.provisional]:
            yield say(
                "**Provisional.** Some runs{} could not be read, so the figures cover only the rest. "
                "Until they are read, `policy.json` sends those answers to review.",
                self.within(unread, " of"),
            )
        if report.labelling and not report.labelling.done:
            state = "The certificate holds so far, and may widen" if self.certified else "Nothing is certified yet"
            yield say("**Label more rows:** fill in [label_next.csv](label_next.csv) and run again. {}.", state)
        if report.label_selectors:
            yield say(
                "**Not a usable score: {}.** It gives the label away, so no new row has it.",
                series(report.label_selectors),
            )

    def _refuted(self) -> Iterator[Markup]:
        if not (holdout := self.report.holdout):
            return
        if refuted := [text.spoken_name(check.key) for check in holdout.groups if check.refuted]:
            yield say(
                "**The holdout refutes the threshold{}.** "
                "It is withdrawn, and `policy.json` sends those answers to review.",
                "" if self.single else say(" of {}", series(refuted)),
            )
        for name, checks in holdout.budgets.items():
            if count := sum(check.refuted for check in checks):
                sentence = "**The holdout refutes {} of the budget {}**, which `policy.json` leaves out."
                yield say(sentence, text.plural(count, "threshold"), name)
