"""Which figures a report has, and of which groups."""

from functools import partial

from harn_eval.contracts.report import Report
from harn_eval.contracts.sweep import Summary
from harn_eval.limits import PANELS
from harn_eval.render.views import TABLE_ROWS, GroupView, group_views


def _subjects(report: Report) -> dict[str, list[GroupView]]:
    if not report.study["figures"]:
        return {}
    views = group_views(report)
    scored = [view for view in views if view.scored]
    has_bounds = report.selective_risk and report.selective_risk.bounds_each_threshold
    bounded = [view for view in scored if has_bounds and view.candidates and not view.too_few]
    subjects = {
        "overview": scored[:TABLE_ROWS] if len(scored) > PANELS else [],
        "bounds": sorted(bounded, key=lambda view: not view.chosen)[:PANELS] if len(bounded) > PANELS else bounded,
        "reliability": [view for view in scored if view.review and view.review.curve] or scored[:PANELS],
        "review": [view for view in scored if view.review and view.review.curve and view.review.errors],
        "risk_coverage": [view for view in views if any(curve.curve and curve.risk for curve in view.curves)],
    }
    return {name: chosen for name, chosen in subjects.items() if chosen}


def figure_names(report: Report) -> list[str]:
    return list(_subjects(report))


def draw_figures(report: Report) -> dict[str, str]:
    """Each figure's SVG."""
    if not (subjects := _subjects(report)):
        return {}
    from harn_eval.render import canvas, plots

    return {name: canvas.svg(partial(getattr(plots, name), views, report)) for name, views in subjects.items()}


def draw_sweep(summary: Summary) -> str:
    from harn_eval.render import canvas, plots

    return canvas.svg(partial(plots.sweep, summary))
