"""Risk against coverage, and whether it holds up across time and across the kinds of rows."""

from collections.abc import Iterator
from functools import cached_property

from markupsafe import Markup

from harn_eval import rules
from harn_eval.contracts.risk_coverage import Composition, CurveGroup, Sensitivity
from harn_eval.limits import PANELS
from harn_eval.render import text
from harn_eval.render.markup import Cell, say, table
from harn_eval.render.sections.base import Section, rest
from harn_eval.render.views import TABLE_ROWS


class Risk(Section):
    @cached_property
    def curves(self) -> list[CurveGroup]:
        """Those that have errors."""
        return [curve for view in self.groups for curve in view.curves if curve.risk]

    @property
    def several(self) -> bool:
        return len(self.groups[0].curves) > 1

    @property
    def _zero_one(self) -> bool:
        return bool(self.report.risk_coverage and self.report.risk_coverage.loss == "zero_one")

    @property
    def meaning(self) -> str:
        loss = self.report.risk_coverage.loss if self.report.risk_coverage else ""
        return "error rate" if self._zero_one else "mean credit lost" if loss == "credit" else f"mean loss ({loss})"

    def _name(self, curve: CurveGroup) -> list[Cell]:
        selector = curve.selector + " (lowest first)" * (curve.direction == "lower")
        is_said = self.several or curve.selector != "confidence"
        return [None if self.single else text.group_name(curve.key), selector if is_said else None]

    def _risk(self, value: float | None) -> str:
        return text.percent(value) if self._zero_one else text.number(value, 4)

    def areas(self, in_full: bool) -> Markup:
        rows = [
            [
                *self._name(curve),
                text.count(curve.ranked),
                *map(text.small, (curve.aurc, curve.risk)),
                *(text.small(value) if in_full else None for value in (curve.oracle_aurc, curve.augrc)),
            ]
            for curve in self.curves[:TABLE_ROWS]
        ]
        headings = [self.axes, "Selector", "Ranked rows", "AURC", "Random order", "Oracle", "AUGRC"]
        return table(headings, rows, (0, 1)) + rest(self.curves)

    @property
    def levels(self) -> Markup:
        rows = []
        for curve in self.curves[:TABLE_ROWS]:
            for level in (level for level in curve.levels if level.retained is not None):
                best, worst = self._risk(level.risk_best), self._risk(level.risk_worst)
                cells = [text.exact_percent(level.level), self._risk(level.risk_matched), text.count(level.retained)]
                rows.append([*self._name(curve), *cells, None if best == worst else f"{best} to {worst}"])
        return table(
            [self.axes, "Selector", "Coverage", "Risk", "Rows, with ties whole", "Range over ties"], rows, (0, 1)
        )

    @cached_property
    def _firsts(self) -> list[CurveGroup]:
        return [view.curves[0] for view in self.groups if view.curves and view.curves[0].eligible]

    @property
    def denominators(self) -> Markup:
        if not any(c.missing or c.abstained or c.acted is not None for c in self._firsts):
            return Markup()
        rows = [
            [
                self._name(c)[0],
                *map(text.count, (c.eligible, c.missing, c.abstained, c.answered)),
                None if c.acted is None else text.count(c.acted),
            ]
            for c in self._firsts[:TABLE_ROWS]
        ]
        return table([self.axes, "Eligible", "Missing", "Abstained", "Answered", "Acted on"], rows)

    @property
    def borrows_items(self) -> bool:
        return sum(c.eligible for c in self._firsts) > sum(view.accounting.rows for view in self.groups)


def _steadiness(found: Sensitivity, blocks: int) -> str:
    if found.rests_on is not None:
        return say("**{} on {}**", "rests" if found.advantage > 0 else "the deficit rests", found.rests_on)
    if found.advantage > rules.ROUNDING:
        return f"steady over {blocks} blocks"
    return "worse" if found.advantage < -rules.ROUNDING else "the same"


class Stability(Section):
    @cached_property
    def curves(self) -> list[CurveGroup]:
        return [curve for view in self.groups for curve in view.curves if curve.ranked]

    @property
    def is_asked_for(self) -> bool:
        return bool(self.curves and (self.study["composition_by"] or self.study["time_blocks"]))

    def _name(self, curve: CurveGroup) -> str:
        return curve.selector if self.single else f"{text.group_name(curve.key)}, {curve.selector}"

    def findings(self) -> Iterator[Markup]:
        """For the first screen."""
        tested = [c for c in self.curves if c.sensitivity and c.selector not in self.report.label_selectors]
        fragile, block = [c for c in tested if c.sensitivity[0].rests_on is not None], self.study["time_blocks"]
        for curve in fragile[:4]:
            place = "" if self.single else f" in {text.group_name(curve.key)}"
            sentence = "**The advantage of {} over random order rests on one {}**{}: {}."
            yield say(sentence, curve.selector, block, place, curve.sensitivity[0].rests_on)
        if tested and not fragile:
            yield say("The ranking is steady: no one {} explains a gain over random order.", block)

    @property
    def blocks(self) -> Markup:
        tested, rows = [curve for curve in self.curves if curve.sensitivity], []
        for curve in tested[:TABLE_ROWS]:
            for found in curve.sensitivity:
                left = sorted((each.advantage, each.block) for each in found.without if each.advantage is not None)
                ends = [cell for value, block in (left[0], left[-1]) for cell in (text.number(value, 4, "+"), block)]
                against, advantage = found.against or "random order", text.number(found.advantage, 4, "+")
                rows.append([self._name(curve), against, advantage, *ends, _steadiness(found, len(left))])
        headings = ["Selector", "Against", "Advantage", "Least", "Without", "Most", "Without", "Verdict"]
        return table(headings, rows, (0, 1, 4, 6, 7)) + rest(tested)

    def compositions(self) -> Iterator[tuple[str, Markup]]:
        for curve in self.curves[:PANELS]:
            for composition in curve.composition:
                yield f"{self._name(curve)}, by {composition.column}", _make_up(curve, composition)


def _make_up(curve: CurveGroup, composition: Composition) -> Markup:
    levels = curve.levels[:-1]
    totals = [*(level.retained for level in levels), sum(part.rows for part in composition.parts)]
    rows = [
        [
            "(all others)" if part.value is None else part.value or "(blank)",
            *(
                text.percent((own or 0) / total if total else None)
                for own, total in zip([*part.retained[:-1], part.rows], totals, strict=True)
            ),
        ]
        for part in composition.parts
    ]
    headings = [composition.column, *(f"Top {text.exact_percent(level.level)}" for level in levels), "All rows"]
    return table(headings, [*rows, ["Rows", *map(text.count, totals)]])
