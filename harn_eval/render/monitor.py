"""The monitor's verdict, page and chart."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from harn_eval.contracts.monitor import Monitor, MonitoredGroup
from harn_eval.render.page import render, render_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHART = "monitor.svg"
_CHARTED_GROUPS = 4


def _sort_by_urgency(groups: Iterable[MonitoredGroup]) -> list[MonitoredGroup]:
    def urgency(group: MonitoredGroup) -> tuple[bool, bool, float]:
        latest = group.batches[-1].evidence if group.audited else 0
        return group.alarm_at is None, group.traffic.alarm_at is None, -latest

    return sorted(groups, key=urgency)


def _watched(result: Monitor) -> list[MonitoredGroup]:
    """The groups that accept anything by a threshold."""
    return _sort_by_urgency(group for group in result.groups if group.threshold is not None)


def _list_miss_rates(result: Monitor) -> list[MonitoredGroup]:
    """The groups that have a lower cut, with their events in the place of their audits."""
    target = {"target_error": result.target_miss}
    return _sort_by_urgency(g.model_copy(update=dict(g.misses) | target) for g in result.groups if g.misses)


def _build_context(result: Monitor) -> dict[str, object]:
    clearing = _list_miss_rates(result)
    words = {
        "measure": "loss" if result.graded else "error",
        "accepted": "flagged" if result.target_miss else "accepted",
    }
    return {"result": result, "groups": _watched(result), "clearing": clearing} | words


def verdict(result: Monitor) -> str:
    """Whether to act, in one line."""
    return " ".join(render_lines("monitor_verdict.md.j2", _build_context(result)))


def monitor_page(result: Monitor, *, has_chart: bool) -> str:
    return render("monitor.md.j2", _build_context(result) | {"chart": CHART if has_chart else None})


def draw_monitor(result: Monitor) -> str | None:
    rows = [(group, "Events missed") for group in _list_miss_rates(result)[: _CHARTED_GROUPS // 2]]
    rows += [(group, "Audited loss" if result.graded else "Audited error") for group in _watched(result)]
    if not rows or not (rows[0][0].batches or rows[0][0].traffic.batches):
        return None
    from harn_eval.render import canvas, monitor_chart

    def draw(figure: "Figure") -> None:
        monitor_chart.draw(figure, rows[:_CHARTED_GROUPS])

    return canvas.svg(draw)
