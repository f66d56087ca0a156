"""Opens and saves a CSV file as a spreadsheet does. With REAL_SPREADSHEET=soffice, LibreOffice itself does it."""

import os
import re
import subprocess
from pathlib import Path

import polars as pl
import xlsxwriter

# Each of these is another text once it has been taken for a number. 1.1 and 7 are what two others turn into.
FRAGILE = ["1.10", "1.1", "007", "7", "1e3", "4043394159092251234", "4043394159092251235"]


def _as_number(text):
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?", text or "")
    return float(f"{float(text):.15g}") if is_number else text


def resaved(path, suffix):
    """The path of the saved copy, which has the same name in the folder `saved`."""
    target = Path("saved", Path(path).name).with_suffix(f".{suffix}")
    target.parent.mkdir(exist_ok=True)
    if program := os.environ.get("REAL_SPREADSHEET"):
        kind = "csv:Text - txt - csv (StarCalc):44,34,76" if suffix == "csv" else suffix
        options = ["--headless", "--infilter=CSV:44,34,76,1", "--convert-to", kind, "--outdir", "saved"]
        subprocess.run([program, *options, str(path)], check=True, capture_output=True)
        return str(target)
    sheet = pl.read_csv(path, infer_schema=False)
    rows = [list(map(_as_number, row)) for row in sheet.rows()]
    if suffix == "csv":
        texts = [[f"{cell:.15G}" if isinstance(cell, float) else cell for cell in row] for row in rows]
        pl.DataFrame(texts, sheet.schema, orient="row").write_csv(target)
    else:
        with xlsxwriter.Workbook(target) as workbook:
            page = workbook.add_worksheet()
            for number, row in enumerate([sheet.columns, *rows]):
                page.write_row(number, 0, row)
    return str(target)
