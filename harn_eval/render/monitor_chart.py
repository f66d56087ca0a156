"""The monitor's chart: a row for each group, with its audited error, its evidence and its accepted share."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from harn_eval.contracts.monitor import MonitoredGroup
from harn_eval.render.canvas import BLUE, GREY, INK, RED, as_percent, framed, label, legend
from harn_eval.render.text import group_name

# Evidence far from the bar is drawn at the chart's edge, so that the crossing stays in view.
_ABOVE_BAR, _BELOW_BAR = 1e3, 1e7
_MOST_TICKS, _MOST_MARKERS = 4, 60


def _series(panel: Axes, names: list[str], values: Sequence[float], alarm_at: str | None, title: str) -> None:
    size = 3.5 if len(names) <= _MOST_MARKERS else 1.5
    panel.plot(values, color=BLUE, marker="o", markersize=size, linewidth=1.3, clip_on=False)
    if alarm_at is not None:
        panel.axvline(names.index(alarm_at), color=RED, linewidth=1.3, gid="Alarm")
    ticks = range(len(names) - 1, -1, -math.ceil(len(names) / _MOST_TICKS))[::-1]
    short = [names[tick].removesuffix("/audit.csv").removesuffix(".csv") for tick in ticks]
    panel.set_xticks(ticks, [label(name, 11) for name in short], fontsize=8)
    panel.set_xlim(-0.5, len(names) - 0.5)
    panel.set_ylabel(title)


def _rates(parts: Sequence[tuple[float, int]]) -> list[float]:
    return [part / whole if whole else math.nan for part, whole in parts]


def _audits(errors: Axes, evidence: Axes, group: MonitoredGroup, measure: str) -> None:
    names = [batch.name for batch in group.batches]
    _series(errors, names, _rates([(each.errors, each.audited) for each in group.batches]), group.alarm_at, measure)
    errors.axhline(group.target_error, color=INK, linestyle="--", linewidth=1, gid="Target")
    errors.set_ylim(0, max(errors.get_ylim()[1], 1.5 * group.target_error))
    as_percent(errors.yaxis)
    shown = [min(max(each.evidence, group.bar / _BELOW_BAR), group.bar * _ABOVE_BAR) for each in group.batches]
    _series(evidence, names, shown, group.alarm_at, "Evidence of a rise (clipped)")
    evidence.axhline(group.bar, color=INK, linestyle=":", linewidth=1.3, gid="Bar for the alarm")
    evidence.set_yscale("log")
    evidence.set_ylim(min(*shown, 1) / 3, max(*shown, group.bar) * 3)
    evidence.yaxis.set_major_locator(LogLocator(numticks=6))
    evidence.yaxis.set_minor_locator(NullLocator())
    evidence.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _traffic(panel: Axes, group: MonitoredGroup) -> None:
    traffic = group.traffic
    shares = _rates([(each.accepted, each.rows) for each in traffic.batches])
    _series(panel, [each.name for each in traffic.batches], shares, traffic.alarm_at, "Accepted share")
    panel.axhspan(traffic.low, traffic.high, color=GREY, alpha=0.15, linewidth=0, gid="Limits of the share")
    panel.set_ylim(0, 1)
    as_percent(panel.yaxis)


def draw(figure: Figure, rows: list[tuple[MonitoredGroup, str]]) -> None:
    """Each row is a group, and the name of the rate that its batches hold."""
    groups = [group for group, _ in rows]
    columns = 2 * bool(groups[0].batches) + bool(groups[0].traffic.batches)
    framed(figure, ({1: 6.4, 2: 8.4, 3: 10.5}[columns], 2.4 * len(groups) + 0.8), 0.8, 0.4, 0.3, 0.7)
    figure.subplots_adjust(wspace=0.38)
    for (group, measure), panels in zip(rows, figure.subplots(len(groups), columns, squeeze=False), strict=True):
        panels[0].set_title(label(group_name(group.key), 70) if group.key else "", loc="left")
        if group.batches:
            _audits(panels[0], panels[1], group, measure)
        if group.traffic.batches:
            _traffic(panels[-1], group)
    legend(figure)
