"""The few lines that the terminal gets. The sentences are in templates/terminal/."""

from pathlib import Path

from harn_eval.contracts.monitor import Applied
from harn_eval.contracts.report import SWEEP, Report
from harn_eval.contracts.sweep import Summary
from harn_eval.render import index, page, sweep

_MOST_LINES, _WIDEST_NAME = 12, 44


def run_lines(report: Report, folder: Path) -> list[str]:
    context = page.build_context(report)
    views = context["groups"]
    if len(views) <= _MOST_LINES:
        views = [context["page"].view_of(group.key) for group in report.accounting.groups]
    context |= {
        "views": views,
        "width": min(_WIDEST_NAME, max(len(view.name) for view in views)),
        "sweep_key": SWEEP,
        "page_file": folder / "report.md",
        "sheet_file": folder / "label_next.csv",
    }
    return page.render_lines("terminal/run.md.j2", context)


def sweep_lines(summary: Summary, folder: Path) -> list[str]:
    return page.render_lines(
        "terminal/sweep.md.j2", sweep.build_context(summary) | {"page_file": folder / "summary.md"}
    )


def applied_lines(applied: Applied) -> list[str]:
    return page.render_lines("terminal/apply.md.j2", {"applied": applied})


def index_lines(written: index.Index) -> list[str]:
    return page.render_lines("terminal/index.md.j2", {"index": written, "page_file": written.folder / index.PAGE})
