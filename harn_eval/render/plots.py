"""The drawing of each figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harn_eval.contracts.accounting import Effort
from harn_eval.contracts.report import Report
from harn_eval.contracts.risk_coverage import CurveGroup
from harn_eval.contracts.sweep import Summary
from harn_eval.render import text
from harn_eval.render.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    RED,
    as_percent,
    framed,
    label,
    legend,
    line_style,
    panels,
)
from harn_eval.render.views import TABLE_ROWS, GroupView

_REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}


def reliability(views: list[GroupView], report: Report, figure: Figure) -> None:
    for view, panel in zip(views, panels(figure, [v.name for v in views], "Mean confidence", "Accuracy"), strict=True):
        assert view.calibration
        panel.plot([0, 1], [0, 1], gid="calibrated", **_REFERENCE)
        for cell in view.calibration.bins:
            if cell.mean_confidence is None or cell.accuracy is None or cell.accuracy_interval is None:
                continue
            if not view.calibration.clusters:
                panel.plot(
                    [cell.mean_confidence] * 2,
                    cell.accuracy_interval,
                    color=INK,
                    linewidth=0.8,
                    gid="95% interval",
                )
            area = max(6, (900 if len(views) < 3 else 450) * cell.rows / view.calibration.scored_rows)
            panel.plot(
                cell.mean_confidence,
                cell.accuracy,
                "o",
                color=BLUE,
                alpha=0.6,
                markersize=area**0.5,
                clip_on=False,
            )
        panel.plot([], [], "o", color=BLUE, alpha=0.6, gid="bin (area: share of rows)")
        panel.set(xlim=(0, 1.04), ylim=(0, 1.08), xticks=[0, 0.25, 0.5, 0.75, 1], yticks=[0, 0.25, 0.5, 0.75, 1])
    legend(figure)


def bounds(views: list[GroupView], report: Report, figure: Figure) -> None:
    titles = [view.name for view in views]
    for view, panel in zip(views, panels(figure, titles, "Coverage", "Error among accepted"), strict=True):
        assert view.certificate
        points, target = view.candidates, view.certificate.target_error
        coverage = [point.coverage or 0 for point in points]
        limits, rates = [p.error_upper_bound for p in points], [p.errors / p.accepted for p in points]
        panel.plot(coverage, limits, "o-", color=BLUE, markersize=3.5, gid="upper bound")
        panel.plot(coverage, rates, "s:", color=GREY, markersize=2.5, gid="observed")
        panel.axhline(target, color=RED, linestyle="--", linewidth=1.2, gid="target")
        if chosen := view.chosen:
            spot = (chosen.coverage, chosen.error_upper_bound)
            panel.plot(*spot, "*", color=ORANGE, markeredgecolor=INK, markersize=14, clip_on=False, gid="chosen")
            name = f"chosen: ≥ {text.threshold(chosen.threshold)}"
            panel.text(0.5, 0.97, name, transform=panel.transAxes, ha="center", va="top", backgroundcolor="white")
        # The bounds of a handful of rows would flatten the rest.
        panel.set(xlim=(0, 1.03), ylim=(0, min(1.02, max(2 * target, 1.3 * limits[0], 1.3 * min(limits)))))
        as_percent(panel.xaxis, 4)
        as_percent(panel.yaxis)
    legend(figure)


def _overlaid(figure: Figure, across: str, up: str) -> Axes:
    framed(figure, (9, 3.9), 0.8, 0.6, 3.0, 0.25)
    panel = figure.add_subplot()
    panel.set(xlabel=across, ylabel=up)
    return panel


def _side_legend(figure: Figure) -> None:
    legend(figure, loc="center left", bbox_to_anchor=(0.68, 0.53), ncols=1, handlelength=2.6, fontsize=8.5)


def _numbered(names: list[str], width: int) -> list[str]:
    """Short names that still differ from each other."""
    short = [label(name, width) for name in names]
    return short if len(set(short)) == len(short) else [f"{index + 1}. {name}" for index, name in enumerate(short)]


def review(views: list[GroupView], report: Report, figure: Figure) -> None:
    groups = [view.review for view in views if view.review]
    # Long documents hold more errors and lower minima, so their curve alone would flatter a score.
    units: list[Sequence[Effort]] = (
        [groups, [group.by_row or group for group in groups]] if groups[0].by_row else [groups]
    )
    framed(figure, (9, 3.9), 0.8, 0.6, 3.0, 0.25)
    names = _numbered([view.name for view in views], 34) if len(views) > 1 else ["by confidence"]
    for column, efforts in enumerate(units):
        panel = figure.add_subplot(1, len(units), column + 1)
        for index, (group, effort, name) in enumerate(zip(groups, efforts, names, strict=True)):
            shares = [(reviewed / effort.total, caught / group.errors) for reviewed, caught in [(0, 0), *effort.curve]]
            panel.plot(*zip(*shares, strict=True), gid=name, **line_style(index))
        panel.plot([0, 1], [0, 1], gid="random order", **_REFERENCE)
        panel.set(xlim=(0, 1), ylim=(0, 1.02), xlabel=f"{efforts[0].unit.capitalize()}s reviewed, worst first")
        panel.set_ylabel("" if column else "Errors caught")
        as_percent(panel.xaxis, 4)
        as_percent(panel.yaxis)
    _side_legend(figure)


def _through_ties(points: list[tuple[float, float]]) -> tuple[Any, Any, list[int]]:
    """Inside a tie it is the summed loss that grows in a straight line, not the risk. Also where the ties end."""
    coverage, risk = np.array(points).T
    across = np.union1d(coverage, np.linspace(0, coverage[-1], 51)[1:])
    up = np.interp(across, [0, *coverage], [0, *(coverage * risk)]) / across
    return across, up, list(np.searchsorted(across, np.asarray(coverage)))


def _risk_curves(panel: Axes, curves: list[CurveGroup], names: list[str], zero_one: bool) -> None:
    for index, (curve, name) in enumerate(zip(curves, names, strict=True)):
        if curve.curve:
            marker: dict[str, Any] = {"marker": "o" if len(curve.curve) < 30 else "", "markersize": 3}
            across, up, ends = _through_ties(curve.curve)
            panel.plot(across, up, markevery=ends, gid=name, **marker, **line_style(index))
    # The risk of the first few rows swings widely, and would flatten the rest.
    settled = [risk for curve in curves for coverage, risk in curve.curve if coverage >= 0.03 * curve.curve[-1][0]]
    panel.set(xlim=(0, 1.02), ylim=(min(0, *settled) * 1.15, max(0, *settled) * 1.15 or 1))
    as_percent(panel.xaxis, 4)
    if zero_one:
        as_percent(panel.yaxis)
        risks = [curve.risk for curve in curves if curve.risk]
        if risks and max(risks) > 30 * min(risks):  # The good groups would all lie on the axis.
            panel.set(yscale="log", ylim=(min(risks) / 10, 1))
            panel.yaxis.set_major_formatter(lambda value, _: f"{value * 100:g}%")
            panel.minorticks_off()


def risk_coverage(views: list[GroupView], report: Report, figure: Figure) -> None:
    assert report.risk_coverage
    zero_one = report.risk_coverage.loss == "zero_one"
    risk = "Error among retained" if zero_one else label(f"Mean {report.risk_coverage.loss}", 24)
    if len(views) > 1 and len(views[0].curves) == 1:
        curves, names = [view.curves[0] for view in views], _numbered([view.name for view in views], 34)
        _risk_curves(_overlaid(figure, "Coverage", risk), curves, names, zero_one)
        _side_legend(figure)
        return
    axes = (
        panels(figure, [v.name for v in views], "Coverage", risk)
        if len(views) > 1
        else [_overlaid(figure, "Coverage", risk)]
    )
    for view, panel in zip(views, axes, strict=True):
        _risk_curves(panel, view.curves, _numbered([curve.selector for curve in view.curves], 26), zero_one)
        oracle = next(curve.oracle_curve for curve in view.curves if curve.curve)
        panel.plot(*zip(*oracle, strict=True), gid="oracle (reference only)", **_REFERENCE)
    (legend if len(views) > 1 else _side_legend)(figure)


def _rows_of(figure: Figure, names: list[str], columns: int) -> list[Axes]:
    """Panels side by side, with one line for each name."""
    short = _numbered(names, 48)
    framed(figure, (9, 0.23 * len(names) + 1.3), 0.4 + 0.078 * max(map(len, short)), 0.6, 0.35, 0.5)
    axes = [figure.add_subplot(1, columns, index + 1) for index in range(columns)]
    for panel in axes:
        panel.set(ylim=(len(names) - 0.4, -0.6), yticks=[])
        panel.hlines(range(len(names)), 0, 1, color="#eaeef2", linewidth=0.8, zorder=0)
    axes[0].set_yticks(range(len(names)), short, fontsize=9)
    return axes


def overview(views: list[GroupView], report: Report, figure: Figure) -> None:
    left, right = _rows_of(figure, [view.name for view in views], 2)
    left.barh(range(len(views)), [view.chosen.coverage if view.chosen else 0 for view in views], 0.6, color=BLUE)
    left.set(xlim=(0, 1), xlabel="Certified coverage")
    as_percent(left.xaxis, 4)
    for row, view in enumerate(views):
        if view.calibration and view.calibration.auroc is not None:
            if view.calibration.auroc_interval:
                right.plot(view.calibration.auroc_interval, [row, row], color=INK, linewidth=1, gid="95% interval")
            right.plot(view.calibration.auroc, row, "o", color=BLUE, markersize=4, gid="AUROC")
    right.axvline(report.study["bars"]["auroc"], color=RED, linestyle="--", linewidth=1, gid="bar")
    right.set(xlim=(0, 1), xlabel="AUROC")
    legend(figure, loc="upper right")


def sweep(summary: Summary, figure: Figure) -> None:
    jobs = [job for job in summary.jobs if job.joint_coverage is not None][:TABLE_ROWS]
    (panel,) = _rows_of(figure, [" ".join(f"{k}={v}" for k, v in job.swept.items()) or job.folder for job in jobs], 1)
    rows = range(len(jobs))
    panel.plot(
        [job.joint_coverage or 0 for job in jobs],
        rows,
        "o",
        color=BLUE,
        clip_on=False,
        gid="valid whichever job you pick",
    )
    if summary.families > 1:
        alone = [job.coverage or 0 for job in jobs]
        panel.plot(
            alone,
            rows,
            "D",
            color=RED,
            fillstyle="none",
            markersize=8,
            clip_on=False,
            gid="valid for that job alone",
        )
    panel.set(xlim=(0, 1), xlabel="Certified coverage")
    as_percent(panel.xaxis)
    legend(figure)
