"""The few lines that the terminal gets."""

import html
import re
from pathlib import Path

from harn_eval.contracts.report import SWEEP, Report
from harn_eval.contracts.selective_risk import Holdout, Labelling
from harn_eval.contracts.sweep import Summary
from harn_eval.render import text
from harn_eval.render.gate import gate_view
from harn_eval.render.page import rendered
from harn_eval.render.views import GroupView, describe_missing_fields, group_views

_MOST_LINES = 12
_RANKING = {"ranks": "ranks its errors", "does_not_rank": "does not rank", "unclear": "ranking unclear"}


def _few(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines if rest <= 1 else [*lines[:_MOST_LINES], f"  ... and {rest:,} more on the page"]


def _verdict(view: GroupView) -> str:
    if not view.certificate:
        return ", ".join(f"{curve.selector} AURC {text.number(curve.aurc, 4)}" for curve in view.curves)
    if not view.accounting.rows:
        return "no rows"
    accept = "threshold withdrawn" if view.withdrawn else "nothing certified"
    if chosen := view.chosen:
        accept = f"accept at >= {text.threshold(view.printed(chosen.threshold))}" if chosen.threshold else "accept all"
        accept += f", covers {text.percent(chosen.coverage)}"
        accept += f", counting each {view.unit} once" if view.counts_once else ""
        accept += f", in {view.unit}s of up to {view.cap:,} rows" if view.cap else ""
    if view.served and view.served.target_error:
        accept += f" (target {text.exact_percent(view.served.target_error)})"
    return f"{accept}; {_RANKING.get(view.ranking or '', 'ranking unmeasured')}"


def _holdout_verdict(holdout: Holdout) -> str:
    checks = [
        check for each in (holdout.groups, *holdout.budgets.values()) for check in each if check.threshold is not None
    ]
    refuted, untested = (
        text.series(dict.fromkeys(text.group_name(check.key) for check in checks if check.consistent is outcome))
        for outcome in (False, None)
    )
    if refuted:
        return f"REFUTES {refuted}"
    if not any(check.consistent for check in checks):
        return "untested, since no row of it is accepted"
    return f"consistent, but untested for {untested}" if untested else "consistent"


def _labelling_lines(progress: Labelling, views: list[GroupView], width: int, folder: Path) -> list[str]:
    if progress.done:
        return ["Labels: more cannot help." if progress.is_settled else "Labels: stop here, more are unlikely to help."]
    lines = [f"Labels: {sum(group.labelled for group in progress.groups):,} so far. More:"]
    lines += _few([f"  {view.name:<{width}}  {view.more_labels}" for view in views])
    if progress.cheaper_method:
        lines.append(
            f"That is many. method={progress.cheaper_method} certifies from a few hundred; choose it before you label."
        )
    return [*lines, f"Label next: {folder / 'label_next.csv'}"]


def _reading_lines(report: Report) -> list[str]:
    named = report.study["columns"].values()
    guessed = [
        role if column == role else f"{role}={column}"
        for role, column in report.mapping.items()
        if not report.study["columns"].get(role) and column not in named
    ]
    lines = [f"Columns taken by name: {', '.join(guessed)}"] if guessed else []
    if missing := describe_missing_fields(report):
        lines.append(f"Not extracted, so not certified: {text.series(missing)}.")
    if report.left_out:
        lines.append(f"data.where left out {text.plural(report.left_out, 'row')}.")
    if report.label_selectors:
        lines.append(f"Not a usable score, since it gives the label away: {text.series(report.label_selectors)}.")
    return lines


def _gate_lines(report: Report) -> list[str]:
    """The findings that blocked the release, and then the notes."""
    lines = []
    for block in rendered("gate_terminal.md.j2", {"report": report, "gate": gate_view(report)}).split("\n\n"):
        lines += _few([f"  {_strip_markdown(line.removeprefix('- '))}" for line in block.splitlines()])
    return lines


def _strip_markdown(line: str) -> str:
    return html.unescape(re.sub(r"\\(.)|\*\*|`", r"\1", line))


def run_lines(report: Report, folder: Path) -> list[str]:
    study, views = report.study, group_views(report)
    heading = f"{report.title}: {text.plural(sum(view.accounting.rows for view in views), 'row')}"
    if report.selective_risk:
        target, sure = text.exact_percent(study["target_error"]), text.confidence(study["delta"])
        heading += f", target error {target} at {sure} confidence"
    if len(views) > _MOST_LINES and report.selective_risk:
        heading += f"; {sum(bool(view.chosen) for view in views):,} of {len(views):,} groups certified"
        views.sort(key=lambda view: not view.chosen)
    width = min(44, max(len(view.name) for view in views))
    lines = [heading, *_few([f"  {view.name:<{width}}  {_verdict(view)}" for view in views])]
    lines += _few(
        [
            f"Above the target: {view.name}, where {sliced.column} is {own.value or '(blank)'}: "
            f"{text.percent(own.errors / own.labelled)} of {own.labelled:,} accepted"
            for view in views
            for sliced in view.slices
            for own in sliced.values
            if own.above_target
        ]
    )
    if fit := report.fit:
        lines.append(
            f"Thresholds are on a score fitted from {text.series(fit.signals)}, on {fit.fitting_rows:,} other rows. "
            "Serve them with policy.json."
        )
    lines += _reading_lines(report)
    if report.plan.status == "deviates":
        if keys := [key for key in report.plan.deviations if key != SWEEP]:
            lines.append(f"Exploratory: {text.series(keys)} differs from the declared plan.")
        if SWEEP in report.plan.deviations:
            lines.append("Exploratory: the declared plan is a sweep, and this run is not all of it. Run it with -m.")
    if unread := sum(view.accounting.excluded.unread for view in views):
        lines.append(f"Provisional: {text.plural(unread, 'run')} could not be read.")
    if report.holdout:
        lines.append(f"Holdout: {_holdout_verdict(report.holdout)}.")
    if report.selective_risk and study["loss"] != "zero_one":
        lines.append(
            f"loss={study['loss']} shapes the risk curves only. To certify a graded outcome, use columns.credit."
        )
    if report.labelling:
        lines += _labelling_lines(report.labelling, views, width, folder)
    if report.gate:
        lines += [f"Gate: {report.gate.outcome}", *_gate_lines(report)]
    return [*lines, f"Page: {folder / 'report.md'}"]


def sweep_lines(summary: Summary, folder: Path) -> list[str]:
    lines = []
    for job in summary.jobs:
        result = f"covers {text.percent(job.joint_coverage)}" if job.kind == "report" else job.kind
        result += " (exploratory: outside the declared plan)" * job.exploratory
        swept = " ".join(f"{key}={value}" for key, value in job.swept.items())
        lines.append(f"  {job.folder}  {swept}  {result}{f'; gate: {job.gate}' if job.gate else ''}")
    heading = f"{text.plural(len(summary.jobs), 'job')}; certified coverage that holds whichever you pick:"
    return [heading, *_few(lines), f"Page: {folder / 'summary.md'}"]
