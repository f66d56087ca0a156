"""Which figures a report has, and of which groups."""

from functools import partial
from typing import Literal, NamedTuple

from harn_eval.contracts.report import Report
from harn_eval.contracts.sweep import Summary
from harn_eval.limits import CURVES, PANELS
from harn_eval.render.tasks import Tasks
from harn_eval.render.views import TABLE_ROWS, GroupView, best_first


class ShownGroups(NamedTuple):
    views: list[GroupView]
    # Where others are left out, how these were chosen and how many they are.
    rule: Literal["best_groups", "largest_groups", "best_lines"] | None = None
    most: int = PANELS


def _best(views: list[GroupView], most: int = PANELS) -> ShownGroups:
    return ShownGroups(views[:most], "best_groups" if len(views) > most else None, most)


def _lines(report: Report, views: list[GroupView], answering: int) -> ShownGroups:
    """For a panel for each task, with a line for each model."""
    if answering > CURVES:
        return ShownGroups(views, "largest_groups")
    tasks = Tasks.of(report, views)
    models = tasks.models(views)
    if not tasks.columns or len(models) <= PANELS:
        return ShownGroups(views) if tasks.columns else _best(views)
    return ShownGroups([view for view in views if tasks.model(view) in models[:PANELS]], "best_lines")


def figure_groups(report: Report, views: list[GroupView]) -> dict[str, ShownGroups]:
    """`views` has the best first."""
    if not report.study["figures"]:
        return {}
    scored = [view for view in views if view.scored]
    answering = sum(any(curve.answered for curve in view.curves) for view in views)
    has_bounds = report.selective_risk and report.selective_risk.bounds_each_threshold
    has_bounds = has_bounds and not report.study["target_miss"]
    bounded = [view for view in views if has_bounds and view.accounting.rows and not view.too_few]
    reviewed = [view for view in scored if view.review and view.review.errors and view.review.curve]
    risky = [view for view in views if any(curve.risk and curve.curve for curve in view.curves)]
    found = {
        "overview": _best(scored if len(scored) > PANELS else [], TABLE_ROWS),
        "bounds": ShownGroups([view for view in bounded if len(bounded) <= PANELS and view.candidates]),
        "fit": _best(scored if report.fit and any(group.raw for group in report.fit.groups) else []),
        "reliability": _lines(report, scored, 0) if PANELS < len(scored) <= CURVES else _best(scored),
        "review": _lines(report, reviewed, answering),
        "risk_coverage": _best(risky) if len(views[0].curves) > 1 else _lines(report, risky, answering),
    }
    return {name: shown for name, shown in found.items() if shown.views}


def figure_file(name: str) -> str:
    return f"figures/{name}.svg"


def draw_figures(report: Report) -> dict[str, str]:
    """Each figure's SVG."""
    if not report.study["figures"]:
        return {}
    from harn_eval.render import canvas, plots

    return {
        name: canvas.svg(partial(getattr(plots, name), shown.views, report))
        for name, shown in figure_groups(report, best_first(report)).items()
    }


def draw_sweep(summary: Summary) -> str:
    from harn_eval.render import canvas, plots

    return canvas.svg(partial(plots.sweep, summary))
