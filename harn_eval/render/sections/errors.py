"""Where the errors are."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from harn_eval.contracts.slices import Slice, SlicedGroup
from harn_eval.refusal import as_overrides
from harn_eval.render import text
from harn_eval.render.markup import code, say, series, table
from harn_eval.render.sections.base import Section, rest
from harn_eval.render.views import GroupView

_MOST_FINDINGS = 3
_MOST_ROWS = 200
_NAMED_GROUPS = 7


class _Found(NamedTuple):
    view: GroupView
    sliced: SlicedGroup
    own: Slice

    @property
    def value(self) -> str:
        return self.own.value or "(blank)"

    @property
    def rate(self) -> float:
        return self.own.errors / max(self.own.labelled, 1)


def _by_value(found: list[_Found]) -> list[list[_Found]]:
    same = defaultdict(list)
    for each in found:
        same[each.sliced.column, each.own.value].append(each)
    return list(same.values())


class Errors(Section):
    @cached_property
    def found(self) -> list[_Found]:
        """Slices that are not the whole of their group: those above the target first, the worst of them first."""
        every = [
            _Found(view, sliced, own)
            for view in self.groups
            for sliced in view.slices
            for own in sliced.values * (sliced.value_count > 1)
        ]
        return sorted(every, key=lambda each: -each.rate * each.own.above_target)

    @property
    def above(self) -> list[_Found]:
        return [each for each in self.found if each.own.above_target]

    def _place(self, each: _Found) -> str:
        return "" if self.single else f" in {text.spoken_name(each.view.key)}"

    def warnings(self) -> Iterator[Markup]:
        """They stand above the instruction, which alone would mislead."""
        values = _by_value(self.above)
        for same in values[:_MOST_FINDINGS]:
            rates = series((self.lost(e.own.errors, e.own.labelled) + self._place(e) for e in same), _NAMED_GROUPS)
            sentence = "**Where {} is {}, the accepted answers miss the target.** {}: {}."
            yield say(sentence, same[0].sliced.column, same[0].value, self.wrong, rates)
        if (more := len(values) - _MOST_FINDINGS) > 0:
            yield say("The same goes for [{}](#where-the-errors-are).", text.plural(more, "more slice"))
        if values:
            yield say("The certificate below holds only on average. {}", self._remedy)

    def findings(self) -> Iterator[Markup]:
        return iter(()) if self.above else self._hotspots()

    def _hotspots(self) -> Iterator[Markup]:
        hot = [each for each in self.found if each.own.value == each.sliced.hotspot]
        for same in sorted(_by_value(hot), key=len, reverse=True)[:2]:
            before = ", before any review" * any(each.view.chosen for each in same)
            sentence = "**Most errors are where {} is {}**{}: {}."
            yield say(sentence, same[0].sliced.column, same[0].value, before, series(map(self._share, same), 4))

    def _share(self, each: _Found) -> str:
        own, account = each.own, each.view.accounting
        share = f"{text.count(own.all_errors)} of {text.count(account.errors)}"
        share = f"{text.percent(own.all_errors / account.errors)} of the lost credit" if self.graded else share
        return f"{share}{self._place(each)} (on {text.percent(own.rows / account.rows)} of the rows)"

    @property
    def _remedy(self) -> Markup:
        column = next((each.sliced.column for each in self.above if not each.sliced.from_label), None)
        if column is None:
            return say("A new row has no label, so no policy can treat these slices apart.")
        return say(
            "Before you accept those answers, certify each {} apart: {}.",
            column,
            code(as_overrides({"group_by": [*self.groups[0].key, column]})),
        )

    def concentrations(self) -> Iterator[Markup]:
        """What the first screen has no room for."""
        yield from self._hotspots() if self.above else ()
        for view in [view for view in self.groups if view.accounting.concentration][:6]:
            if hot := view.accounting.concentration:
                units = text.plural(hot.of_units, "run" if hot.unit == "run" else view.unit)
                counts = map(text.count, (hot.errors, view.accounting.errors, hot.units))
                yield say("{} of the {} errors come from {} of {}{}.", *counts, units, self.within([view]))

    @property
    def any(self) -> bool:
        return any(view.accounting.errors for view in self.groups) and bool(self.report.selective_risk or self.found)

    @property
    def slices(self) -> Markup:
        columns = {each.sliced.column for each in self.found}
        rows = [
            [
                self.label(each.view),
                each.value if len(columns) == 1 else f"{each.sliced.column} is {each.value}",
                self.lost(own.all_errors, own.answers) if own.answers else None,
                text.of(own.accepted, own.rows) if each.view.chosen else None,
                self.lost(own.errors, own.labelled) if own.labelled else None,
                text.percents(own.interval),
                say("**Yes**") if own.above_target else "No" if own.labelled else None,
            ]
            for each in self.found[:_MOST_ROWS]
            for own in [each.own]
        ]
        headings = [self.axes, columns.pop() if len(columns) == 1 else "Slice", f"{self.wrong} in all", "Accepted"]
        headings += [f"{self.wrong} when accepted", "Its 95% interval", "Shown above the target?"]
        return table(headings, rows, (0, 1, -1)) + rest(self.found, _MOST_ROWS)
