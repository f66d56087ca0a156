"""A fitted score, beside the raw one."""

from collections.abc import Iterator

from markupsafe import Markup

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.fit import FitGroup, Quality
from harn_eval.render import text
from harn_eval.render.markup import Cell, say, series, table
from harn_eval.render.sections.base import Section
from harn_eval.render.views import TABLE_ROWS, GroupView

_LEFT_OUT = {"blank": "left out: blank", "constant": "left out: constant", "rare": "left out: no value repeats enough"}
_UNFITTED = {"too_few_rows": "too few rows", "one_outcome": "the fitting rows are all right or all wrong"}


def _figures(quality: Quality) -> list[Cell]:
    return [text.percent(quality.coverage), text.number(quality.ece), text.number(quality.auroc)]


class Fitted(Section):
    @property
    def _fits(self) -> list[tuple[GroupView, FitGroup]]:
        fit_of = by_key(self.report.fit.groups if self.report.fit else [])
        return [(view, own) for view in self.groups[:TABLE_ROWS] if (own := fit_of.get(identity(view.key)))]

    def lines(self) -> Iterator[Markup]:
        if any(own.raw for _, own in self._fits):
            yield say("The raw confidence is there to compare with: only the fitted score is certified.")
        elif not self.report.labelling:
            yield say("The rows have no raw probability to compare with.")
        for cause, words in _UNFITTED.items():
            if views := [view for view, own in self._fits if own.unfitted == cause]:
                sentence = "**Not fitted{}**: {}. Every answer has the same score, so all are certified or none."
                yield say(sentence, self.within(views), words)

    @property
    def scores(self) -> Markup:
        rows = [
            [self.label(view), name, *_figures(quality)]
            for view, own in self._fits
            for name, quality in (("fitted", own.fitted), ("raw", own.raw))
            if quality
        ]
        headings = [self.axes, "Score", "Accepted", "Calibration error (ECE)", "Ranking (AUROC)"]
        return table(headings, rows, (0, 1))

    def method(self) -> Iterator[Markup]:
        fit, risk = self.report.fit, self.report.selective_risk
        assert fit and risk
        meaning = "expected credit" if risk.graded else "chance of a right answer"
        yield say("It is each group's {}, by logistic regression on {}.", meaning, series(fit.signals))
        if fit.from_paths:
            yield say("It was fitted on the rows of `fit.paths`.")
        else:
            sides = say(", with each {} on one side", series(fit.split_by)) if fit.split_by else ""
            yield say("The fitting rows were drawn at random{}. Costs and latencies include them.", sides)
        if fit.own_grid and risk.bounds_each_threshold:
            yield say("The thresholds that were tested are its quantiles on the fitting rows.")

    @property
    def signals(self) -> Markup:
        rows = [
            [
                self.label(view),
                text.count(own.fitting_rows),
                signal.name,
                None if signal.left_out else text.percent(signal.share),
                _LEFT_OUT.get(signal.left_out or ""),
            ]
            for view, own in self._fits
            for signal in own.signals
        ]
        return table([self.axes, "Fitting rows", "Signal", "Share", "Note"], rows, (0, 2, 4))
