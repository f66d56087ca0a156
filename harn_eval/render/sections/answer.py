"""The first screen: what to do, and why."""

from collections.abc import Iterator
from functools import cached_property

from markupsafe import Markup

from harn_eval.contracts.base import by_key, identity
from harn_eval.limits import PANELS
from harn_eval.render import text
from harn_eval.render.markup import Cell, at_least, say, table
from harn_eval.render.sections.base import Section
from harn_eval.render.sections.reasons import queue, queue_in_full, smallest_target, why_not
from harn_eval.render.tasks import Tasks
from harn_eval.render.views import TABLE_ROWS, GroupView

_GRID_COLUMNS = 8
_QUEUE = "Can the score order a review queue?"
_MEASURES = {"ranking": "ranks its errors (AUROC, 0.5 by chance)", "calibration": "is calibrated (ECE, 0 at best)"}


class Answer(Section):
    @property
    def _sure(self) -> str:
        once = next((f", and counting each {view.unit} once" for view in self.certified if view.counts_once), "")
        return f"{text.confidence(self.study['delta'])} confidence{once}"

    @property
    def _loss(self) -> str:
        return "the credit lost" if self.graded else "the error"

    def _smallest_target(self, view: GroupView) -> Cell:
        """It is worked out for one job alone, so in a sweep it would promise too much."""
        return None if self.report.sweep and self.report.sweep.families > 1 else smallest_target(view)

    def _shortfall(self, views: list[GroupView]) -> str:
        """The reason that these groups share, with its figures and its remedy."""
        first, reason = views[0], why_not(views[0])
        if reason.startswith("too few"):
            found = [view.certificate for view in views if view.certificate]
            most = text.plural(max(own.independent_rows for own in found), first.unit)
            fewest = min(own.advice.fewest_possible for own in found if own.advice)
            has = f"there are only {most}" if len(views) == 1 else f"none has over {most}"
            return f"{has}, and even a faultless model needs {fewest:,}. Label more {first.unit}s"
        passing = self.single and self._smallest_target(first)
        return f"{reason}. A target of {passing} would pass" if passing else reason

    def of_one_group(self) -> Iterator[Markup]:
        view, risk = self.groups[0], self.report.selective_risk
        assert view.certificate and view.calibration and risk
        if not (chosen := view.chosen):
            sentence = "**Review everything.** No threshold is shown to keep {} at or under {} with {}: {}."
            yield say(sentence, self._loss, self.target, self._sure, self._shortfall([view]))
        else:
            lowest = text.threshold(view.printed(chosen.threshold))
            yield say(
                "**Accept {}.** With {}, at most {} of {}{}.{}",
                f"answers with {self.score} ≥ {lowest}" if chosen.threshold else "all answers",
                self._sure,
                text.bound(chosen.error_upper_bound),
                "their credit is lost" if self.graded else "them are wrong",
                f"; the target is {self.target}" * risk.bounds_each_threshold,
                self._cap(view),
            )
            counts = map(text.count, (chosen.accepted, view.certificate.rows))
            yield say(
                "**That covers {} of answers:** {} of {}{}.{}",
                text.percent(chosen.coverage),
                *counts,
                self._seen(view),
                self._unfiltered(view),
            )
        yield say("{} {}.", _QUEUE, queue_in_full(view))
        if view.bias:
            stated, right = map(text.percent, (view.calibration.mean_confidence, view.calibration.accuracy))
            earned = f"earns {right} of the credit" if self.graded else f"is right {right} of the time"
            yield say("The score is **{}**: it states {} on average, and the model {}.", view.bias, stated, earned)

    def _unfiltered(self, view: GroupView) -> str:
        c = view.calibration
        if not (c and view.scored and view.chosen and view.chosen.accepted < c.scored_rows):
            return ""
        return f" Accepting all, {self._loss} would be {text.percent(c.wrong_rows / c.scored_rows)}."

    def _cap(self, view: GroupView) -> str:
        shared = self.report.mapping.get(view.unit, view.unit)
        meaning = f" (rows that share {shared})" if view.unit == "cluster" != shared else ""
        in_a_run = f", or over {view.run_cap:,} in one run," if view.run_cap else ""
        size = f"{text.plural(view.cap or 0, 'row')}{in_a_run or ','}"
        return f" If a {view.unit}{meaning} has over {size} review all of it." if view.cap else ""

    def _seen(self, view: GroupView) -> str:
        if not (view.chosen and view.certificate and view.judged):
            return ""
        lost = f"{text.percent(view.error_rate)} of their credit lost"
        seen = f", with {lost if self.graded else text.count(view.chosen.errors) + ' wrong'}"
        if view.certificate.labelled:
            return f"{seen} among the {view.judged:,} that have a label"
        return seen + " or unlabelled" * bool(view.calibration and view.calibration.left_out)

    @cached_property
    def _reviewed(self) -> list[GroupView]:
        return [view for view in self.filled if not view.chosen]

    @cached_property
    def _shared_reason(self) -> str | None:
        return self._shortfall(self._reviewed) if len(set(map(why_not, self._reviewed))) == 1 else None

    @property
    def headline(self) -> Markup:
        groups, rows = self.filled, sum(view.accounting.rows for view in self.groups)
        if not self.certified:
            return say(
                "**Review everything.** In {} rows, no group has a threshold that is shown to keep {} at or under {} "
                "with {}{}.",
                text.count(rows),
                self._loss,
                self.target,
                self._sure,
                f": {self._shared_reason}" if self._shared_reason else "",
            )
        accepted = sum(view.chosen.accepted for view in self.certified if view.chosen)
        return say(
            "**{} of {} groups can accept answers without review**, at the {} below. "
            "With {}, {} is within {} in every such group at once. "
            "All groups together accept {} of their answers ({} of {}).",
            *map(text.count, (len(self.certified), len(groups))),
            f"{self.score} thresholds",
            self._sure,
            f"{self._loss} among accepted answers",
            self.target if self.own_targets else f"the target of {self.target}",
            text.percent(accepted / rows),
            *map(text.count, (accepted, rows)),
        )

    def findings(self) -> Iterator[Markup]:
        """What holds of the score across the groups."""
        if self.single:
            return
        measured = [view for view in self.groups if view.ranking in ("ranks", "does_not_rank", "unclear")]
        ranking = [view for view in measured if view.ranking == "ranks"]
        doubt = ", provisionally," * all(view.calibration and view.calibration.descriptive for view in ranking)
        if ranking and len(ranking) <= 2 < len(self.filled):
            sentence = "Only in **{}** is the score shown{} to order a review queue, with the errors first."
            yield say(sentence, self.names(ranking), doubt)
        elif measured and not ranking:
            yield say("In no group is the score shown to order a review queue.")
        for bias in ("overconfident", "too high", "too low"):
            if found := [(view, view.calibration) for view in self.groups if view.bias == bias and view.calibration]:
                worst, c = max(found, key=lambda pair: abs((pair[1].mean_confidence or 0) - (pair[1].accuracy or 0)))
                yield say(
                    "The score is **{}** in {}: {} stated against {} {}.",
                    bias,
                    f"{len(found):,} groups, most of all in " * (len(found) > 1) + text.spoken_name(worst.key),
                    *map(text.percent, (c.mean_confidence, c.accuracy)),
                    "earned" if self.graded else "right",
                )
        yield from self._contrasts()

    def _contrasts(self) -> Iterator[Markup]:
        view_of = by_key(self.groups)
        for contrast in self.report.calibration.contrasts if self.report.calibration else []:
            if not contrast.held or self.grid:  # A table shows as much.
                continue
            arms = []
            for key in contrast.arms if len(contrast.arms) <= 3 else (contrast.arms[0], contrast.arms[-1]):
                view = view_of[identity(key)]
                c = view.calibration
                assert c
                figure = text.number(c.auroc if contrast.differs == "ranking" else c.expected_calibration_error)
                name = key[contrast.axis] + " (directional)" * view.accounting.directional
                arms.append(f"{name} has {figure} at {text.percent(c.accuracy)} accuracy")
            held = ", ".join(f"{name} is {value}" for name, value in contrast.held.items())
            sentence = "**Changing only {}** among the grouped columns ({}) changes whether the score {}: {}."
            yield say(sentence, contrast.axis, held, _MEASURES[contrast.differs], "; ".join(arms))

    def _name(self, view: GroupView) -> str:
        own = view.certificate and self.own_targets and f" (target {text.exact_percent(view.certificate.target_error)})"
        return view.name + " (directional)" * view.accounting.directional + (own or "")

    @cached_property
    def shared_queue(self) -> str | None:
        """Where all groups have the same verdict, it is said once."""
        verdicts = set(map(queue, self.filled))
        return f"{_QUEUE} {verdicts.pop()} (every group)." if len(verdicts) == 1 else None

    def _queue(self, view: GroupView) -> Cell:
        return None if self.shared_queue else queue(view)

    @property
    def accepting(self) -> Markup:
        views = self.certified[:TABLE_ROWS]
        unit = next((view.unit for view in views if view.cap), "cluster")
        pending = any(view.calibration and view.calibration.left_out for view in views)
        by_label = any(view.certificate and view.certificate.labelled for view in views)
        seen = self.wrong + (" among those labelled" if by_label else " or unlabelled" if pending else " among them")
        headings = [self.axes, self.score.capitalize() + " to accept", f"In {unit}s of at most", "And runs of"]
        rows = [
            [
                self._name(view),
                say("**{}**", at_least(view.printed(chosen.threshold))),
                text.plural(view.cap, "row") if view.cap else None,
                text.plural(view.run_cap, "row") if view.run_cap else None,
                text.of(chosen.accepted, view.accounting.rows),
                self.lost(chosen.errors, view.judged) if by_label and view.judged else text.percent(view.error_rate),
                text.bound(chosen.error_upper_bound),
                self._queue(view),
            ]
            for view in views
            if (chosen := view.chosen)
        ]
        return table(
            [*headings, "Accepted", seen, f"{self.wrong}, certified at most", "Orders a review queue?"],
            rows,
            (0, 1, -1),
        )

    @property
    def others_lead(self) -> Markup:
        if not (self.certified and self._reviewed):
            return Markup()
        others = "the other group" if len(self._reviewed) == 1 else f"the other {len(self._reviewed):,} groups"
        return say("**Review everything in {}**{}.", others, f": {self._shared_reason}" if self._shared_reason else "")

    @property
    def reviewing(self) -> Markup:
        rows = [
            [
                self._name(view),
                self.lost(c.wrong_rows, c.scored_rows) if (c := view.calibration) and view.scored else None,
                None if self._shared_reason else why_not(view),
                self._smallest_target(view),
                self._queue(view),
            ]
            for view in self._reviewed[: max(TABLE_ROWS - len(self.certified), 0)]
        ]
        headings = [self.axes, f"{self.wrong} in all", "Why no threshold", "Lowest target it could certify"]
        return table([*headings, "Orders a review queue?"], rows, (0, 2, -1))

    @cached_property
    def grid(self) -> Markup:
        """Models by tasks, where a list of the groups would be long."""
        tasks = Tasks.of(self.report, self.filled)
        by_task = tasks.split(self.filled)
        if len(self.filled) <= PANELS or not self.certified or not 1 < len(by_task) <= _GRID_COLUMNS:
            return Markup()
        models = tasks.models(self.filled)
        found = {(tasks.model(view), tasks.task(view)): view for view in self.filled}

        def cell(view: GroupView | None) -> Cell:
            if not view or not view.chosen:
                return "review all" if view else None
            return say(
                "**{}** (covers&nbsp;{})", at_least(view.printed(view.chosen.threshold)), text.percent(view.coverage)
            )

        rows = [[model, *(cell(found.get((model, task))) for task in by_task)] for model in models[:TABLE_ROWS]]
        down = " / ".join(name for name in self.groups[0].key if name not in tasks.columns)
        capped = next((view.unit for view in self.certified if view.cap), None)
        limit = (
            say("\n\nReview all of a {} that is over its group's limit, in the folded table.", capped) if capped else ""
        )
        return table([f"{down} by {' / '.join(tasks.columns)}", *by_task], rows, range(len(by_task) + 1)) + limit
