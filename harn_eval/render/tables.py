"""The tables that go to CSV files."""

import polars as pl

from harn_eval.contracts.report import Report
from harn_eval.render.views import TABLE_ROWS, GroupView, group_views
from harn_eval.safe_csv import as_csv

GROUPS_FILE, ERRORS_FILE = "groups.csv", "errors.csv"
_CALIBRATION_FIELDS = ("accuracy", "expected_calibration_error", "brier", "auroc", "ranking")


def _row(view: GroupView) -> dict[str, object]:
    chosen, calibration = view.chosen, view.calibration
    row: dict[str, object] = {"rows": view.accounting.rows, "errors": view.accounting.errors}
    row |= {name: getattr(chosen, name, None) for name in ("threshold", "accepted", "coverage", "error_upper_bound")}
    row |= {name: getattr(calibration, name, None) for name in _CALIBRATION_FIELDS}
    row["flags"] = " ".join(calibration.flags) if calibration else None
    row |= {f"aurc:{curve.selector}": curve.aurc for curve in view.curves}
    return {f"key:{name}" if name in row else name: value for name, value in view.key.items()} | row


def table_files(report: Report) -> dict[str, str]:
    if len(report.accounting.groups) <= TABLE_ROWS:
        return {}
    return {GROUPS_FILE: as_csv(pl.DataFrame(map(_row, group_views(report)), infer_schema_length=None))}
