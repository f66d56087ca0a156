"""The sheets of 0.2.0, whose codes were a name with no copy of the row. Their cells are taken as they are found."""

import math
import re

import polars as pl

from harn_eval.column_names import fold
from harn_eval.sheet_code import AUDIT_ID, MAX_ROWS, NAME_PATTERNS, POOL_CHECK, RowCode

_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?(e\+?[0-9]+)?", re.IGNORECASE)


def upgrade_audit(sheet: pl.DataFrame, code_column: str) -> pl.DataFrame:
    """Where clusters count once, the sheet had all of a cluster's accepted rows, and its size in `cluster_rows`."""
    size_column = next((name for name in sheet.columns if fold(name) == "cluster_rows"), None)
    if size_column is None:
        return sheet
    codes = [
        RowCode(code, {MAX_ROWS: size}).encode() if re.fullmatch(NAME_PATTERNS[AUDIT_ID], code or "") else code
        for code, size in sheet.select(pl.col(code_column, size_column).cast(pl.String).str.strip_chars()).rows()
    ]
    return sheet.with_columns(pl.Series(code_column, codes, pl.String))


def upgrade_labels(sheet: pl.DataFrame, code_column: str) -> pl.DataFrame:
    """A code kept a copy, after a slash, of each id or group name that had leading zeros or over eleven digits."""
    # The columns that name a row came before its confidence and its code.
    naming = [name for name in sheet.columns[: sheet.columns.index(code_column)] if fold(name) != "confidence"]
    codes = sheet[code_column].cast(pl.String).str.strip_chars()
    for row in codes.str.contains(f"^{NAME_PATTERNS[POOL_CHECK]}(/[0-9]+)+$").arg_true():
        name, *copies = codes[row].split("/")
        cells = {}
        for column in naming:
            text = str(sheet[column][row]).removesuffix(".0")
            originals = [copy for copy in copies if _could_become(copy, text)]
            if text not in copies and len(originals) == 1:
                cells[column] = originals[0]
        codes[row] = RowCode(name, cells).encode()
    return sheet.with_columns(codes)


def _could_become(digits: str, text: str) -> bool:
    if not _NUMBER.fullmatch(text):
        return False
    return math.isclose(float(text.replace(",", ".")), float(digits), rel_tol=1e-5 if "e" in text.lower() else 1e-14)
