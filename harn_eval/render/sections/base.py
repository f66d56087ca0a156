"""What all sections know."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from markupsafe import Markup

from harn_eval.contracts.report import Report
from harn_eval.render import text
from harn_eval.render.markup import Cell, say, series
from harn_eval.render.views import TABLE_ROWS, GroupView


@dataclass(frozen=True)
class Section:
    report: Report
    # The best first.
    groups: list[GroupView]

    @property
    def study(self) -> dict[str, Any]:
        return self.report.study

    @property
    def single(self) -> GroupView | None:
        return self.groups[0] if len(self.groups) == 1 else None

    @property
    def axes(self) -> str:
        return " / ".join(self.groups[0].key) or "Group"

    @cached_property
    def filled(self) -> list[GroupView]:
        return [view for view in self.groups if view.accounting.rows]

    @cached_property
    def certified(self) -> list[GroupView]:
        return [view for view in self.groups if view.chosen]

    @property
    def graded(self) -> bool:
        return bool(self.report.selective_risk and self.report.selective_risk.graded)

    @property
    def score(self) -> str:
        return "fitted score" if self.report.fit else "confidence"

    @property
    def wrong(self) -> str:
        """The heading of a column of errors."""
        return "Credit lost" if self.graded else "Wrong"

    @cached_property
    def own_targets(self) -> bool:
        return not self.single and any(rule.target_error for rule in self.report.served)

    @property
    def target(self) -> str:
        if self.own_targets:
            return "its group's target"
        own = self.single and self.single.certificate
        return text.exact_percent(own.target_error if own else self.study["target_error"])

    def label(self, view: GroupView) -> Cell:
        """The first cell of a group's row. A page of one group needs none."""
        return None if self.single else view.name

    def names(self, views: Iterable[GroupView], most: int = 4) -> Markup:
        return series((text.spoken_name(view.key) for view in views), most)

    def within(self, views: Sequence[GroupView], lead: str = " in") -> Markup:
        """Which groups a sentence is about, unless the page has only one."""
        if self.single:
            return Markup()
        return say("{} {}", lead, "every group" if len(views) == len(self.filled) > 1 else self.names(views))

    def lost(self, errors: float, rows: int) -> str:
        """An error rate with its denominator. Summed credit is no count of rows."""
        return f"{text.percent(errors / rows)} (of {rows:,})" if self.graded and rows else text.of(errors, rows)


def rest(items: Sequence[object], most: int = TABLE_ROWS) -> Markup:
    more = say("\n\nThe first {} of {} are shown; `report.json` has all of them.", most, text.count(len(items)))
    return more if len(items) > most else Markup()
