"""What serving says: the monitor's verdict, page and chart, and the lines of `mode=apply`."""

from typing import TYPE_CHECKING

from harn_eval.contracts.monitor import Applied, Monitor, MonitoredGroup
from harn_eval.render.page import rendered
from harn_eval.render.text import amount, count, exact_percent, group_name, percent, plural, series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHART = "monitor.svg"
_CHARTED_GROUPS, _LISTED_GROUPS, _LISTED_BATCHES = 4, 40, 12


def applied_lines(applied: Applied) -> list[str]:
    share = f" ({percent(applied.accepted / applied.rows)})" if applied.rows else ""
    lines = [f"Accepted {count(applied.accepted)} of {plural(applied.rows, 'row')}{share}."]
    lines += [f"  review, {reason}: {count(rows)}" for reason, rows in applied.reasons.items()]
    lines += [*applied.notes, f"Decisions: {applied.decisions}"]
    return lines + [f"Audit sheet, {plural(applied.audit_rows, 'row')} to label: {applied.audit}"] * bool(applied.audit)


def _watched(result: Monitor) -> list[MonitoredGroup]:
    """The groups that accept anything, the most urgent first."""

    def urgency(group: MonitoredGroup) -> tuple[bool, bool, float]:
        latest = group.batches[-1].evidence if group.audited else 0
        return group.alarm_at is None, group.traffic.alarm_at is None, -latest

    return sorted((group for group in result.groups if group.threshold is not None), key=urgency)


def verdict(result: Monitor) -> str:
    """Whether to act, in one line."""
    groups, measure = _watched(result), "loss" if result.graded else "error"

    def named(group: MonitoredGroup) -> str:
        return f" for {group_name(group.key)}" if group.key else ""

    if raised := [group for group in groups if group.alarm_at is not None]:
        over = (f"{exact_percent(group.target_error)}{named(group)} (alarm at {group.alarm_at})" for group in raised)
        return (
            f"Act: the {measure} among accepted answers rose above {series(over, 3)}. Review them, and certify again."
        )
    if moved := [f"{named(group)} (alarm at {at})".strip() for group in groups if (at := group.traffic.alarm_at)]:
        return f"Act: the accepted share has moved {series(moved, 3)}. Audit now, since the {measure} may have too."
    if not groups:
        return "Nothing to watch: the policy reviews every answer."
    if not (audited := sum(group.audited for group in groups)):
        return f"No alarm, but the {measure} is unchecked: no accepted answer has been audited."
    unaudited = sum(not group.audited for group in groups)
    waiting = sum(batch.unlabelled for group in groups for batch in group.batches)
    gaps = [f"Label the {plural(waiting, 'row')} still blank."] * bool(waiting)
    gaps += [f"Audit the {plural(unaudited, 'group')} with no audit yet."] * bool(unaudited)
    found = f"{plural(audited, 'audited answer')} do not show the {measure} above its target."
    return " ".join(["No alarm:", found, *(gaps or ["Keep auditing."])])


def _evidence(value: float) -> str:
    return "under 0.001" if value < 0.001 else "over 1,000,000" if value > 1e6 else amount(value)


def monitor_page(result: Monitor, *, has_chart: bool) -> str:
    groups = _watched(result)
    context = {
        "result": result,
        "verdict": verdict(result),
        "groups": groups[:_LISTED_GROUPS],
        "unlisted": len(groups[_LISTED_GROUPS:]),
        "first": groups[0] if groups else None,
        "most_batches": _LISTED_BATCHES,
        "evidence": _evidence,
        "chart": CHART if has_chart else None,
        "measure": "loss" if result.graded else "error",
    }
    return rendered("monitor.md.j2", context)


def draw_monitor(result: Monitor) -> str | None:
    if not (groups := _watched(result)[:_CHARTED_GROUPS]) or not (groups[0].batches or groups[0].traffic.batches):
        return None
    from harn_eval.render import canvas, monitor_chart

    def draw(figure: "Figure") -> None:
        monitor_chart.draw(figure, groups, "Audited loss" if result.graded else "Audited error")

    return canvas.svg(draw)
