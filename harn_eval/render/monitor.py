"""The monitor's verdict, page and chart."""

from typing import TYPE_CHECKING

from harn_eval.contracts.monitor import Monitor, MonitoredGroup
from harn_eval.render.page import render, render_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHART = "monitor.svg"
_CHARTED_GROUPS = 4


def _watched(result: Monitor) -> list[MonitoredGroup]:
    """The groups that accept anything, the most urgent first."""

    def urgency(group: MonitoredGroup) -> tuple[bool, bool, float]:
        latest = group.batches[-1].evidence if group.audited else 0
        return group.alarm_at is None, group.traffic.alarm_at is None, -latest

    return sorted((group for group in result.groups if group.threshold is not None), key=urgency)


def _build_context(result: Monitor) -> dict[str, object]:
    return {"result": result, "groups": _watched(result), "measure": "loss" if result.graded else "error"}


def verdict(result: Monitor) -> str:
    """Whether to act, in one line."""
    return " ".join(render_lines("monitor_verdict.md.j2", _build_context(result)))


def monitor_page(result: Monitor, *, has_chart: bool) -> str:
    return render("monitor.md.j2", _build_context(result) | {"chart": CHART if has_chart else None})


def draw_monitor(result: Monitor) -> str | None:
    if not (groups := _watched(result)[:_CHARTED_GROUPS]) or not (groups[0].batches or groups[0].traffic.batches):
        return None
    from harn_eval.render import canvas, monitor_chart

    def draw(figure: "Figure") -> None:
        monitor_chart.draw(figure, groups, "Audited loss" if result.graded else "Audited error")

    return canvas.svg(draw)
