"""Excel workbooks: one sheet, with every cell as the text that a CSV would hold."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import damaged_file_error
from harn_eval.formats.header import SAMPLE_ROWS, Header, find_header, name_columns, refuse_data_above
from harn_eval.formats.xlsx_archive import BadCell, copy_first_rows, scan_workbook
from harn_eval.refusal import RefusalError, quote, quote_all

if TYPE_CHECKING:
    from fastexcel import ExcelReader

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}


@dataclass(frozen=True)
class Sheet:
    name: str
    # From the sheet's first row, and from its first used column, whose number is `first_column`.
    cells: pl.DataFrame
    first_column: int
    # The index in `cells` of each row that is not blank, and the first few of those rows.
    filled: pl.Series
    sample: list[list[str]]
    header: Header
    errors: list[BadCell]

    def locate(self, filled_row: int) -> str:
        return f"sheet {quote(self.name)}, row {self.filled[filled_row] + 1}"


def recognises(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def read(path: Path, request: Request) -> Iterator[Batch]:
    batch = _read_sheet(path.read_bytes(), request)
    request.advance(path.stat().st_size)
    yield batch


def preview(path: Path, request: Request) -> Batch | None:
    try:
        start = copy_first_rows(path)
    except ZIP_ERRORS:
        return None
    return _read_sheet(start, request) if start else None


def _read_sheet(content: bytes, request: Request) -> Batch:
    import fastexcel

    try:
        uncalculated = scan_workbook(content)
        # From bytes, since the reader would take a path's extension for its format.
        workbook = fastexcel.read_excel(content)
        sheet = _choose_sheet(workbook, request)
        numbers = workbook.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except (fastexcel.FastExcelError, pl.exceptions.PanicException, *ZIP_ERRORS) as error:
        raise damaged_file_error("workbook", error) from None
    refuse_data_above(sheet.sample, sheet.header, sheet.locate)
    names = name_columns(sheet.sample[sheet.header.index], request, sheet.locate(sheet.header.index))
    member = f"xl/worksheets/sheet{workbook.sheet_names.index(sheet.name) + 1}.xml"
    _refuse_bad_cells(sorted(sheet.errors + uncalculated.get(member, [])), sheet, names, request)
    first = sheet.header.index + 1
    rows = sheet.filled[first:]
    columns = zip(names, sheet.cells[rows], numbers[rows], strict=True)
    frame = pl.select(_restore_cell(text, number).alias(name) for name, text, number in columns)
    return Batch(frame, lambda row: sheet.locate(first + row))


def _choose_sheet(workbook: "ExcelReader", request: Request) -> Sheet:
    names, chosen = workbook.sheet_names, request.options.sheet
    if chosen is not None and chosen not in names:
        detail = f"there is no sheet {quote(chosen)}. Set data.sheet to one of {quote_all(names)}."
        raise RefusalError("invalid_options", detail)
    sheets = [sheet for name in names if chosen in (None, name) and (sheet := _load_sheet(workbook, name, request))]
    if not sheets:
        where = "the workbook" if chosen is None else f"sheet {quote(chosen)}"
        raise RefusalError("empty_corpus", f"{where} has no cells. Check that it is the right one.")
    enough = min(2, max(sheet.header.known_names for sheet in sheets))
    sheets = [sheet for sheet in sheets if sheet.header.known_names >= enough]
    if len(sheets) > 1:
        choices = quote_all([sheet.name for sheet in sheets])
        raise RefusalError(
            "ambiguous_sheet", f"several sheets could hold the answers. Set data.sheet to one of {choices}."
        )
    return sheets[0]


def _load_sheet(workbook: "ExcelReader", name: str, request: Request) -> Sheet | None:
    loaded = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if not loaded.width:
        return None
    table, failed = loaded.to_arrow_with_errors()
    cells = pl.DataFrame(table)
    filled = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series().arg_true()
    if filled.is_empty():
        return None
    sample = [[cell or "" for cell in row] for row in cells[filled[:SAMPLE_ROWS]].rows()]
    first_column = loaded.selected_columns[0].absolute_index + 1
    errors = [
        (error.position[0] + 1, error.position[1] + first_column, f"the error {ERRORS.get(kind, f'#{kind.upper()}!')}")
        for error in (failed.errors if failed else [])
        for kind in re.findall(r"Error\((\w+)", error.detail) or ["Value"]
    ]
    return Sheet(name, cells, first_column, filled, sample, find_header(sample, request), errors)


def _restore_cell(text: pl.Series, number: pl.Series) -> pl.Expr:
    """Undo two habits of fastexcel's text: it rounds numbers to nine decimals, and gives every date a time."""
    cell = pl.lit(text)
    rounded = cell.cast(pl.Float64, strict=False) != pl.lit(number)
    dated = cell.str.len_bytes().eq(19) & cell.str.ends_with(" 00:00:00")
    return (
        pl.when(rounded)
        .then(pl.lit(number).cast(pl.String))
        .when(dated)
        .then(cell.str.head(10))
        .when(cell != "")
        .then(cell)
    )


def _refuse_bad_cells(cells: list[BadCell], sheet: Sheet, names: list[str], request: Request) -> None:
    wanted = {number: name for number, name in enumerate(names, sheet.first_column) if request.wants(name)}
    header_row = sheet.filled[sheet.header.index] + 1
    if bad := [(row, wanted[column], cause) for row, column, cause in cells if column in wanted and row > header_row]:
        row, name, cause = bad[0]
        detail = f"sheet {quote(sheet.name)}, row {row}: column {quote(name)} holds {cause}."
        remedy = "Fix or clear the cell in a spreadsheet, and save the workbook again."
        raise RefusalError("error_cell", f"{detail} {remedy}", len({cell[0] for cell in bad}))
