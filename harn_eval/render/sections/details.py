"""The tables that are there to be looked up: runs, thresholds and bins."""

from collections.abc import Iterator

from markupsafe import Markup

from harn_eval import rules
from harn_eval.render import text
from harn_eval.render.markup import at_least, say, table
from harn_eval.render.sections.base import Section
from harn_eval.render.views import TABLE_ROWS, GroupView


class Runs(Section):
    @property
    def totals(self) -> Markup:
        accounts = [view.accounting for view in self.groups]
        lost = sum(count for own in accounts for _, count in own.excluded)
        runs = text.plural(sum(own.runs or 0 for own in accounts), "run")
        thinned = [view for view in self.groups if view.accounting.directional]
        caution = say(
            " **Read {} as directional**: over {} of the runs gave no rows, and those that did may be the easy ones.",
            "these figures" if self.single else self.names(thinned),
            text.exact_percent(rules.LOST_SHARE),
        )
        counted = "" if self.single else ", counted in each group"
        return say("{} gave rows and {} did not{}.", runs, text.count(lost), counted) + caution * bool(thinned)

    @property
    def table(self) -> Markup:
        rows = [
            [
                self.label(view),
                *(None if count is None else text.count(count) for count in (own.runs, own.documents, own.rows)),
                *(text.count(count) if count else None for count in (own.not_extracted, own.unscored)),
                f"{values.min:,} to {values.max:,}" if (values := own.confidence_values_per_run) else None,
                text.amount(values.median) if values else None,
                ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in own.excluded if count) or None,
            ]
            for view in self.groups[:TABLE_ROWS]
            for own in [view.accounting]
        ]
        headings = [self.axes, "Runs", "Documents", "Rows", "Never extracted", "Without confidence"]
        return table([*headings, "Distinct scores per run", "Their median", "Excluded runs"], rows, (0, -1))


class Details(Section):
    @property
    def views(self) -> list[GroupView]:
        return [view for view in self.groups if view.calibration and view.calibration.scored_rows][:TABLE_ROWS]

    def thresholds(self, view: GroupView) -> Markup:
        if not (self.report.selective_risk and self.report.selective_risk.bounds_each_threshold):
            return Markup()
        chosen, outcomes = view.chosen and view.chosen.threshold, view.outcomes
        rows = [
            [
                at_least(row.threshold),
                text.of(row.accepted, row.rows),
                text.count(row.errors),
                text.bound(row.error_upper_bound),
                say("**chosen**") if row.threshold == chosen else "yes" if row.certified else "no",
                text.count(outcome.withheld) if (outcome := outcomes.get(row.threshold)) else None,
                text.count(outcome.false_reject) if outcome else None,
            ]
            for row in view.candidates
        ]
        passes = "Passes in this job alone" if self.report.sweep and self.report.sweep.families > 1 else "Passes"
        withheld = "Credit withheld" if self.graded else "Right but withheld"
        return table(["Threshold", "Accepted", self.wrong, "Upper bound", passes, "Withheld", withheld], rows, (0, 4))

    def bins(self, view: GroupView) -> Markup:
        c = view.calibration
        assert c
        rows = [
            [
                text.interval((cell.lower, cell.upper), 1),
                text.count(cell.rows),
                *map(text.percent, (cell.mean_confidence, cell.accuracy)),
                text.percents(cell.accuracy_interval),
            ]
            for cell in c.bins
            if cell.rows
        ]
        interval = "95% interval" + ", if rows were independent" * bool(c.clusters)
        return table(
            [self.score.capitalize(), "Answers", "Stated", "Earned" if self.graded else "Right", interval], rows
        )

    def remarks(self, view: GroupView) -> Iterator[Markup]:
        c = view.calibration
        assert c and view.certificate
        if view.scored:
            yield say(
                "Scores fall in {} of {} bins. Binned AUROC is {}, midpoint ECE {} and equal-mass ECE {}.",
                c.bin_coverage,
                rules.BINS,
                text.number(c.auroc_binned),
                *(text.number(value, 4) for value in (c.ece_midpoint, c.ece_equal_mass)),
            )
        if c.mean_absolute_level_error is not None:
            yield say("An answer is off by {} levels on average.", text.number(c.mean_absolute_level_error))
        if view.chosen and view.printed(view.chosen.threshold) != view.chosen.threshold:
            yield say(
                "`policy.json` has the threshold in full. Both accept the same rows here, and both are certified."
            )
        if c.recommendation.accepted:
            yield say(
                "`calibration.recommendation` in `report.json` is a weaker promise that covers {}: accepted errors are "
                "expected to be at most {} of *all* new rows. That does not bound the error among the accepted.",
                text.of(c.recommendation.accepted, view.certificate.rows),
                text.exact_percent(view.certificate.target_error),
            )
