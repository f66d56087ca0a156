"""The drawing of each figure."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.releases import Release, ReleaseGroup
from harn_eval.contracts.report import Report
from harn_eval.contracts.risk_coverage import CurveGroup
from harn_eval.contracts.selective_risk import coverage_of
from harn_eval.contracts.sweep import Summary
from harn_eval.limits import PANELS
from harn_eval.render import text
from harn_eval.render.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    RED,
    as_percent,
    as_probabilities,
    framed,
    label,
    legend,
    line_style,
    panels,
    whole,
)
from harn_eval.render.sweep import name_job
from harn_eval.render.tasks import Tasks
from harn_eval.render.views import TABLE_ROWS, GroupView

_REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}
_PERFECT = "a perfect ranking"
_MOST_COLUMNS, _MOST_TICKS = 6, 5


def reliability(views: list[GroupView], report: Report, figure: Figure) -> None:
    if len(views) > PANELS:
        return _reliability_by_task(views, report, figure)
    for view, panel in zip(views, panels(figure, [v.name for v in views], "Stated", "Right"), strict=True):
        assert view.calibration
        panel.plot([0, 1], [0, 1], gid="calibrated", **_REFERENCE)
        bins = [cell for cell in view.calibration.bins if cell.rows]
        stated, right, rows = np.array([(cell.mean_confidence, cell.accuracy, cell.rows) for cell in bins]).T
        if not view.calibration.clusters:  # One line with gaps draws far sooner than one for each bin.
            ends = [end for cell in bins for end in (*(cell.accuracy_interval or (np.nan, np.nan)), np.nan)]
            panel.plot(stated.repeat(3), ends, color=INK, linewidth=0.8, gid="95% interval")
        areas = np.maximum(6, (900 if len(views) < 3 else 450) * rows / view.calibration.scored_rows)
        panel.scatter(stated, right, areas, color=BLUE, alpha=0.6, linewidths=1, clip_on=False, zorder=2.5)
        as_probabilities(panel, 1.08)
    panel.plot([], [], "o", color=BLUE, alpha=0.6, gid="bin (area: share of rows)")
    legend(figure)


def fit(views: list[GroupView], report: Report, figure: Figure) -> None:
    groups = by_key(report.fit.groups if report.fit else [])
    for view, panel in zip(views, panels(figure, [v.name for v in views], "Mean score", "Accuracy"), strict=True):
        group = groups[identity(view.key)]
        panel.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle=":", gid="calibrated")
        for index, (name, quality) in enumerate((("fitted score", group.fitted), ("raw confidence", group.raw))):
            if not quality:
                continue
            points, style = quality.reliability, line_style(index)
            across, up = [point.mean_score for point in points], [point.accuracy for point in points]
            areas = [6 + 300 * point.rows / group.certifying_rows for point in points]
            panel.plot(across, up, gid=name, **style)
            panel.scatter(across, up, areas, color=style["color"], alpha=0.6, linewidths=0, clip_on=False)
        as_probabilities(panel, 1.08)
    legend(figure)


def bounds(views: list[GroupView], report: Report, figure: Figure) -> None:
    titles, top = [view.name for view in views], 0.0
    for view, panel in zip(views, panels(figure, titles, "Coverage", "Error among accepted"), strict=True):
        assert view.certificate
        points, target = view.candidates, view.certificate.target_error
        coverage = [point.coverage or 0 for point in points]
        limits, rates = [p.error_upper_bound for p in points], [p.error or 0 for p in points]
        panel.plot(coverage, limits, "o-", color=BLUE, markersize=3.5, gid="upper bound")
        panel.plot(coverage, rates, "s:", color=GREY, markersize=2.5, gid="observed")
        panel.axhline(target, color=RED, linestyle="--", linewidth=1.2, gid="target")
        if chosen := view.chosen:
            spot = (chosen.coverage, chosen.error_upper_bound)
            panel.plot(*spot, "*", color=ORANGE, markeredgecolor=INK, markersize=14, clip_on=False, gid="chosen")
            name = f"accept at ≥ {text.threshold(chosen.threshold)}" if chosen.threshold else "accept all"
            panel.text(0.5, 0.97, name, transform=panel.transAxes, ha="center", va="top", backgroundcolor="white")
        # The bounds of a handful of rows would flatten the rest.
        top = max(top, 2 * target, 1.3 * limits[0], 1.3 * min(limits))
    for panel in figure.axes:
        panel.set(xlim=(0, 1.03), ylim=(0, min(1.02, top)))
        as_percent(panel.xaxis, 4)
        as_percent(panel.yaxis, 4)
    legend(figure)


def _by_task(
    views: list[GroupView], report: Report, figure: Figure, across: str, up: str, reference: str = ""
) -> Iterator[tuple[Axes, GroupView, dict[str, Any]]]:
    """Each group with the panel of its task, and the line that its model has in every panel."""
    tasks = Tasks.of(report, views)
    by_task, models = tasks.split(views), tasks.models(views)
    keys = [*models, *filter(None, [reference])]
    for task_views, panel in zip(by_task.values(), panels(figure, list(by_task), across, up, keys), strict=True):
        for view in sorted(task_views, key=lambda view: models.index(tasks.model(view))):
            yield panel, view, line_style(models.index(tasks.model(view))) | {"gid": tasks.model(view)}
        if reference:
            panel.plot([0, 1], [0, 1], gid=reference, **_REFERENCE)


def _reliability_by_task(views: list[GroupView], report: Report, figure: Figure) -> None:
    for panel, view, style in _by_task(views, report, figure, "Stated", "Right", "calibrated"):
        assert view.calibration
        # A bin of a few rows would only add noise to so many lines.
        bins = [cell for cell in view.calibration.bins if cell.rows >= 0.02 * view.calibration.scored_rows]
        panel.plot(*np.array([(b.mean_confidence, b.accuracy) for b in bins]).T, marker="o", markersize=3, **style)
        as_probabilities(panel, 1.04)
    legend(figure)


def review(views: list[GroupView], report: Report, figure: Figure) -> None:
    """By row: long documents hold more errors and lower minima, so their curve would flatter a score."""
    for panel, view, style in _by_task(
        views, report, figure, "Rows reviewed, worst first", "Errors caught", "random order"
    ):
        assert view.review
        effort = view.review.by_row or view.review
        errors = effort.curve[-1][1] or 1
        shares = [(reviewed / effort.total, caught / errors) for reviewed, caught in [(0, 0), *effort.curve]]
        panel.plot(*zip(*shares, strict=True), **style)
    for panel in figure.axes:
        panel.set(xlim=(0, 1), ylim=(0, 1.02))
        as_percent(panel.xaxis, 4)
        as_percent(panel.yaxis, 4)
    legend(figure)


def _through_ties(points: list[tuple[float, float]]) -> tuple[Any, Any, list[int]]:
    """Inside a tie it is the summed loss that grows in a straight line, not the risk. Also where the ties end."""
    coverage, risk = np.array(points).T
    across = np.union1d(coverage, np.linspace(0, coverage[-1], 51)[1:])
    up = np.interp(across, [0, *coverage], [0, *(coverage * risk)]) / across
    return across, up, list(np.searchsorted(across, np.asarray(coverage)))


def _risk_curves(panel: Axes, lines: list[tuple[CurveGroup, dict[str, Any]]], zero_one: bool) -> None:
    curves = [curve for curve, _ in lines]
    for curve, style in lines:
        if curve.curve:
            across, up, ends = _through_ties(curve.curve)
            panel.plot(across, up, markevery=ends, marker="o" if len(curve.curve) < 30 else "", markersize=3, **style)
    # The risk of the first few rows swings widely, and would flatten the rest.
    steady = [risk for curve in curves for coverage, risk in curve.curve if coverage >= 0.03 * curve.curve[-1][0]]
    panel.set(xlim=(0, 1.02), ylim=(min(0, *steady) * 1.15, max(0, *steady) * 1.15 or 1))
    as_percent(panel.xaxis, 4)
    if zero_one:
        panel.set_ylim(top=min(panel.get_ylim()[1], 1.03))
        as_percent(panel.yaxis, 4)
        risks = [curve.risk for curve in curves if curve.risk]
        if risks and max(risks) > 30 * min(risks):  # The good groups would all lie on the axis.
            panel.set(yscale="log", ylim=(min(risks) / 10, 1))
            panel.yaxis.set_major_formatter(lambda value, _: f"{value * 100:g}%")
            panel.minorticks_off()
            panel.text(0.97, 0.03, "logarithmic scale", transform=panel.transAxes, ha="right", style="italic")


def risk_coverage(views: list[GroupView], report: Report, figure: Figure) -> None:
    assert report.risk_coverage
    zero_one = report.risk_coverage.loss == "zero_one"
    risk = "Error among retained" if zero_one else label(f"Mean {report.risk_coverage.loss}", 24)
    lines = defaultdict(list)
    if len(views) > 1 and len(views[0].curves) == 1:
        for panel, view, style in _by_task(views, report, figure, "Coverage", risk):
            lines[panel].append((view.curves[0], style))
    else:
        keys = [_PERFECT, *(curve.selector for curve in views[0].curves)]
        for view, panel in zip(views, panels(figure, [v.name for v in views], "Coverage", risk, keys), strict=True):
            lines[panel] = [(curve, line_style(i) | {"gid": curve.selector}) for i, curve in enumerate(view.curves)]
            oracle = next(curve.oracle_curve for curve in view.curves if curve.curve)
            panel.plot(*zip(*oracle, strict=True), gid=_PERFECT, **_REFERENCE)
    for panel, curves in lines.items():
        _risk_curves(panel, curves, zero_one)
    legend(figure)


def _rows_of(figure: Figure, names: list[str], titles: Sequence[str]) -> list[Axes]:
    """Panels side by side, with one line for each name."""
    wrapped, headings = [whole(name, 44) for name in names], [whole(title, 70 // len(titles)) for title in titles]
    tall, top = (0.08 + 0.16 * max(name.count("\n") + 1 for name in each) for each in (wrapped, headings))
    left = 0.3 + 0.078 * max(len(line) for name in wrapped for line in name.split("\n"))
    framed(figure, (9, tall * len(names) + top + 1), left, 0.6, 0.35, top + 0.3)
    axes = [figure.add_subplot(1, len(titles), index + 1, title=title) for index, title in enumerate(headings)]
    for panel in axes:
        panel.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), yticks=[])
        panel.hlines(range(len(names)), 0, 1, color="#eaeef2", linewidth=0.8, zorder=0)
    axes[0].set_yticks(range(len(names)), wrapped, fontsize=9)
    return axes


def overview(views: list[GroupView], report: Report, figure: Figure) -> None:
    tasks = Tasks.of(report, views)
    by_task, models = tasks.split(views), tasks.models(views)
    if 1 < len(by_task) <= _MOST_COLUMNS and views[0].chosen:
        for task_views, panel in zip(by_task.values(), _rows_of(figure, models, list(by_task)), strict=True):
            panel.barh(
                [models.index(tasks.model(v)) for v in task_views], [v.coverage for v in task_views], 0.6, color=BLUE
            )
            panel.set_xticks([0, 0.5, 1], ["0", "50%", ""])
        figure.supxlabel("Share of answers accepted without review", fontsize=9.5)
        return
    left, right = _rows_of(figure, [view.name for view in views], ["", ""])
    left.barh(range(len(views)), [view.coverage for view in views], 0.6, color=BLUE)
    left.set(xlabel="Accepted without review")
    as_percent(left.xaxis, 4)
    for row, view in enumerate(views):
        if view.calibration and view.calibration.auroc is not None:
            if view.calibration.auroc_interval:
                right.plot(view.calibration.auroc_interval, [row, row], color=INK, linewidth=1, gid="95% interval")
            right.plot(view.calibration.auroc, row, "o", color=BLUE, markersize=4, gid="AUROC")
    right.axvline(report.study["bars"]["auroc"], color=RED, linestyle="--", linewidth=1, gid="bar")
    right.set(xlabel="Ranking of errors (0.5 is chance)")
    legend(figure, loc="upper right")


def sweep(summary: Summary, figure: Figure) -> None:
    """A dot for each group of each job, since groups can be rivals whose rows do not add up."""
    jobs = [job for job in summary.jobs if job.groups][:TABLE_ROWS]
    (panel,) = _rows_of(figure, [name_job(job) for job in jobs], [""])
    rows, groups = zip(
        *((row, group) for row, job in enumerate(jobs) for group in job.groups[:TABLE_ROWS]), strict=True
    )
    joint = [coverage_of(group.joint_recommendation, group.joint_clearing) for group in groups]
    panel.plot(joint, rows, "o", color=BLUE, clip_on=False, gid="valid whichever job you pick")
    if summary.families > 1:
        alone = [coverage_of(group.recommendation, group.clearing) for group in groups]
        style: dict[str, Any] = {"color": RED, "fillstyle": "none", "markersize": 8, "clip_on": False}
        panel.plot(alone, rows, "D", gid="valid for that job alone", **style)
    panel.set(xlim=(-0.02, 1), xlabel="Certified coverage of each group")
    as_percent(panel.xaxis)
    legend(figure)


def releases(
    names: list[str], series: list[list[tuple[Release, ReleaseGroup]]], breaks: Collection[str], figure: Figure
) -> None:
    """A line for each group. It is broken before each release in `breaks`, which is not comparable with the last."""
    titles = {"coverage": "Accepted without review", "error": "Wrong, of all answers", "auroc": "AUROC", "ece": "ECE"}
    keys = [text.group_name(rows[0][1].key) for rows in series]
    ticks = range(len(names) - 1, -1, -math.ceil(len(names) / _MOST_TICKS))[::-1]
    for field, panel in zip(titles, panels(figure, list(titles.values()), "Release", "", keys), strict=True):
        for number, rows in enumerate(series):
            values = {release.name: getattr(group, field) for release, group in rows}
            points: list[tuple[float, float | None]] = []
            for place, name in enumerate(names):
                if name in breaks:
                    points.append((place, None))
                points.append((place, values.get(name)))
            style = line_style(number)
            style.update(marker="o", markersize=4 if len(names) < 40 else 2, clip_on=False)
            panel.plot(*np.array(points, float).T, gid=keys[number] if len(series) > 1 else None, **style)
        panel.set_xticks(ticks, [label(names[tick], 12) for tick in ticks], fontsize=8)
        panel.set_xlim(-0.5, len(names) - 0.5)
        if field == "auroc":
            panel.set_ylim(min(0.5, panel.get_ylim()[0]), 1)
        else:
            panel.set_ylim(0, 1 if field == "coverage" else 1.1 * panel.get_ylim()[1])
        if field in ("coverage", "error"):
            as_percent(panel.yaxis, 4)
    legend(figure)
