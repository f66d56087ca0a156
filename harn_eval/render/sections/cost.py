"""What the answers cost, and what the policy saves."""

from collections.abc import Iterator

from markupsafe import Markup

from harn_eval.contracts.cost import CostGroup
from harn_eval.render import text
from harn_eval.render.markup import Cell, code, say, series, table
from harn_eval.render.sections.base import Section
from harn_eval.render.views import TABLE_ROWS


def _money(value: float | None) -> Cell:
    return None if value is None else text.money(value)


class Costs(Section):
    @property
    def _costs(self) -> list[CostGroup]:
        return self.report.cost.groups if self.report.cost else []

    def findings(self) -> Iterator[Markup]:
        """For the first screen. Groups weigh by their rows."""
        priced = [(view.accounting.rows, view.cost) for view in self.filled if view.cost]
        if not priced or self.study["review"].get("cost") is None:
            return
        rows = sum(size for size, _ in priced)
        with_policy = sum(size * (own.with_policy or 0) for size, own in priced) / rows
        reviewing_all = sum(size * (own.reviewing_all or 0) for size, own in priced) / rows
        known = any(own.per_answer is not None for _, own in priced)
        what = "1,000 answers and their review cost" if known else "Review of 1,000 answers costs"
        if self.certified:
            sentence = "**{} {}** under this policy, against {} if everything is reviewed{}."
            yield say(
                sentence,
                what,
                *map(text.money, (with_policy, reviewing_all)),
                "" if self.single else ", over all groups",
            )
        else:
            yield say("{} {}, since everything is reviewed.", what, text.money(reviewing_all))

    def lines(self) -> Iterator[Markup]:
        costs = self._costs
        if units := next((list(own.readings) for own in costs if own.readings), None):
            totals = {unit: text.money(sum(own.readings[unit] for own in costs)) for unit in units}
            yield say(
                "**The total depends on what a cost is for**, since rows repeat it: {}. Say which, as in {}.",
                series(f"{total} if it is each {unit}'s" for unit, total in totals.items()),
                code(f"data.cost_per={units[-1]}"),
            )
        elif any(own.total is not None for own in costs):
            lost, blank = sum(own.excluded_runs for own in costs), sum(own.rows_without for own in costs)
            yield say(
                "The answers cost {} in all{}.{}",
                text.money(sum(own.total or 0 for own in costs)),
                f", of which {text.money(lost)} went on runs that gave no rows" if lost else "",
                f" No cost is given for {text.plural(blank, 'row')}." if blank else "",
            )
        if (review := self.study["review"].get("cost")) is not None:
            yield say(
                "One review costs {}, in the unit of `review.cost`. The harm of an accepted error is not priced.",
                text.money(review),
            )

    @property
    def table(self) -> Markup:
        fields = ("total", "per_answer", "per_run", "per_document", "with_policy", "reviewing_all")
        rows = [
            [self.label(view), *(_money(getattr(view.cost, name)) for name in fields)]
            for view in self.groups[:TABLE_ROWS]
            if view.cost and any(getattr(view.cost, name) is not None for name in fields)
        ]
        headings = ["Total", "Mean per answer", "Per run", "Per document"]
        return table([self.axes, *headings, "1,000 answers under the policy", "1,000, reviewing everything"], rows)

    @property
    def spreads(self) -> Markup:
        rows = [
            [self.label(view), name, text.count(own.rows), *map(text.amount, (own.p50, own.p90, own.max))]
            for view in self.groups[:TABLE_ROWS]
            if view.calibration
            for name, own in (("Cost", view.calibration.cost_usd), ("Latency in ms", view.calibration.latency_ms))
            if own.rows
        ]
        return table([self.axes, "Of one row", "Rows", "Median", "90th percentile", "Most"], rows, (0, 1))
