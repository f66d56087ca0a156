"""Whether the score means what it says, whether it ranks, and what a review of the worst would take."""

from collections.abc import Iterator
from functools import cached_property

from markupsafe import Markup

from harn_eval import rules
from harn_eval.contracts.calibration import CalibrationGroup
from harn_eval.render import text
from harn_eval.render.markup import Cell, joined, say, table
from harn_eval.render.sections.base import Section
from harn_eval.render.views import TABLE_ROWS, GroupView
from harn_eval.study.layers import defaults


def _number(value: float | None) -> Cell:
    return None if value is None else text.number(value)


class Calibration(Section):
    @cached_property
    def scored(self) -> list[tuple[GroupView, CalibrationGroup]]:
        return [(view, view.calibration) for view in self.groups if view.scored and view.calibration]

    @cached_property
    def _flags(self) -> set[str]:
        return {flag for _, c in self.scored for flag in c.flags}

    @property
    def table(self) -> Markup:
        """A flag's own figure stands beside it, in a column that is there only if some group has that flag."""
        flags = self._flags
        rows = [
            [
                self.label(view),
                text.percent(c.mean_confidence),
                text.percent(c.accuracy),
                text.number(c.expected_calibration_error, 4),
                _number(c.auroc),
                _number(c.event_auroc),
                str(c.bin_coverage) if flags & {"degenerate", "undiscriminating"} else None,
                _number(c.auroc_binned) if flags & {"degenerate", "undiscriminating"} else None,
                _number(c.ece_midpoint) if flags & {"overconfident", "miscalibrated"} else None,
                self._verdict(view, c),
            ]
            for view, c in self.scored[:TABLE_ROWS]
        ]
        headings = [self.axes, "Stated", "Earned" if self.graded else "Right", "ECE", "AUROC", "Event AUROC"]
        return table([*headings, "Bins", "Binned AUROC", "Midpoint ECE", "Verdict and flags"], rows, (0, -1))

    def _verdict(self, view: GroupView, c: CalibrationGroup) -> Markup:
        bias = None if view.bias in c.flags else view.bias
        return joined([bias, *(say("*{}*", flag) for flag in c.flags)], ", ") or say("no fault seen")

    def remarks(self) -> Iterator[Markup]:
        bars = self.study["bars"]
        meanings = {
            "too_few_rows": f"under {bars['min_rows']} answers",
            "degenerate": f"scores in under {bars['min_bins']} of {rules.BINS} equal bins",
            "overconfident": f"midpoint ECE over {bars['ece']}, with high scores too high",
            "miscalibrated": f"midpoint ECE over {bars['ece']}",
            "undiscriminating": f"binned AUROC at or under {bars['auroc']}",
        }
        if raised := [say("*{}* is {}", flag, meaning) for flag, meaning in meanings.items() if flag in self._flags]:
            yield say("Flags, in italics, round each score to its bin's midpoint: {}.", joined(raised, "; "))
        if any(c.event_auroc is not None for _, c in self.scored):
            yield say("Event AUROC is a classifier's usual one: how well its probability ranks the two classes.")
        if hidden := [view for view, c in self.scored if c.ece_hides_ranking]:
            sentence = "**ECE passes, yet the score cannot rank**{}: it says little about which answers to check."
            yield say(sentence, self.within(hidden))
        if coarse := [view for view, c in self.scored if c.ranking == "ranks" and view.flagged_for_ranking]:
            yield say("The bins are too coarse{}: the exact AUROC shows that the score does rank.", self.within(coarse))
        clean = [(view, c, c.power_floor) for view, c in self.scored if c.power_floor]
        for _, c, floor in clean[:1]:
            yield say(
                "**No errors is not good ranking**: there was nothing to rank{}. With none in {} answers, the "
                "error rate could still be 1 in {}{}. That means {} errors on average, and 100 in about {} answers.",
                self.within([view for view, *_ in clean]),
                *map(text.count, (c.scored_rows, floor.one_error_in)),
                ", or more since the rows are not independent" * bool(c.clusters),
                text.number(floor.expected_errors, 2),
                text.about(floor.rows_for_100_errors),
            )
        if few := [view for view, c in self.scored if c.descriptive]:
            sentence = "With under {} clusters{}, intervals only describe: an AUROC below 0.5 is not worse than chance."
            yield say(sentence, rules.DECISIVE_UNITS, self.within(few))

    @property
    def intervals(self) -> Markup:
        rows = [
            [
                self.label(view),
                text.count(c.scored_rows),
                text.count(c.wrong_rows),
                text.percents(c.accuracy_cluster_interval if c.clusters else c.accuracy_interval),
                c.auroc_interval and text.interval(c.auroc_interval),
                text.number(c.brier, 4),
            ]
            for view, c in self.scored[:TABLE_ROWS]
        ]
        accuracy = "Mean credit" if self.graded else "Accuracy"
        return table(
            [self.axes, "Answers", self.wrong, f"{accuracy}, 95% interval", "AUROC, 95% interval", "Brier"], rows
        )


class Review(Section):
    @cached_property
    def erring(self) -> list[GroupView]:
        return [view for view in self.groups if view.review and view.review.errors]

    @property
    def is_asked_for(self) -> bool:
        """A target that the user did not set must not look like a second instruction."""
        return bool(self.study["review"]["target_accuracy"] != defaults()["review"]["target_accuracy"])

    @property
    def goal(self) -> str:
        return text.exact_percent(self.study["review"]["target_accuracy"])

    @property
    def unit(self) -> str:
        return next((view.review.unit for view in self.erring if view.review), "row")

    @property
    def at_goal(self) -> Markup:
        there = [view for view in self.erring if view.review and not view.review.to_review]
        sentence = "The sample is above {} accuracy as it stands{}, which certifies nothing about new answers."
        return say(sentence, self.goal, self.within(there)) if there else Markup()

    @property
    def efforts(self) -> Markup:
        rows = []
        for view in self.erring[:TABLE_ROWS]:
            if r := view.review:
                by_row, cells = r.by_row or r, [None, None, None]
                needed = [
                    text.of(r.total if r.review_all else r.to_review, r.total),
                    r.by_row and text.of(by_row.total if r.review_all else by_row.to_review, by_row.total),
                    text.percent(r.at_random / r.total),
                ]
                half = text.percent(by_row.to_catch_half / by_row.total)
                why = "all, since the score is not shown to rank" if r.review_all and r.to_review else None
                rows.append([self.label(view), half, *(needed if r.to_review else cells), why])
        headings = [self.axes, "Worst rows that hold half the errors", f"Worst {self.unit}s to reach {self.goal}"]
        return table([*headings, "Or worst rows", "In random order", "Note"], rows, (0, -1))

    @property
    def audits(self) -> Markup:
        rows = [
            [self.label(view), text.count(r.audit)]
            for view in self.erring[:TABLE_ROWS]
            if (r := view.review) and not (r.review_all and r.to_review)
        ]
        return table([self.axes, "Rows to audit"], rows)
