"""The tables that go to CSV files."""

import polars as pl

from harn_eval.contracts.report import Report
from harn_eval.render.views import TABLE_ROWS, GroupView, group_views
from harn_eval.tally.text import without_controls

GROUPS_FILE, ERRORS_FILE = "groups.csv", "errors.csv"
_CALIBRATION_FIELDS = ("accuracy", "expected_calibration_error", "brier", "auroc", "ranking")


def _as_text(text: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running the text as a formula. A negative number needs none."""
    is_number = text.str.contains(r"^-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$").fill_null(False)
    return text.zip_with(is_number, without_controls(text).str.replace("^[-+=@']", "'${0}"))


def as_csv(frame: pl.DataFrame, separator: str = ",") -> str:
    """With a byte-order mark, without which spreadsheets misread accents."""
    safe = frame.with_columns(_as_text(column) for column in frame if column.dtype == pl.String)
    safe.columns = _as_text(pl.Series(frame.columns)).to_list()
    return safe.write_csv(include_bom=True, separator=separator)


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
