"""Excel workbooks: one sheet, with every cell as the text that a CSV would hold."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables.header import SAMPLE_ROWS, Header, column_names, find_header, refuse_data_above
from harn_eval.sources.tables.stream import damaged
from harn_eval.sources.tables.xlsx_package import BadCell, bad_cells

if TYPE_CHECKING:
    from fastexcel import ExcelReader

ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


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

    def locate(self, filled_row: int) -> str:
        return f"sheet {quoted(self.name)}, row {self.filled[filled_row] + 1}"


def recognises(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def read(path: Path, request: Request) -> Iterator[Batch]:
    import fastexcel

    try:
        errors = bad_cells(path)
        # From bytes, since the reader would take a path's extension for its format.
        workbook = fastexcel.read_excel(path.read_bytes())
        sheet = _choose_sheet(workbook, request)
        numbers = workbook.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except (fastexcel.FastExcelError, pl.exceptions.PanicException, *ZIP_ERRORS) as error:
        raise damaged("workbook", error) from None
    refuse_data_above(sheet.sample, sheet.header, sheet.locate)
    names = column_names(sheet.sample[sheet.header.index], request, sheet.locate(sheet.header.index))
    _refuse_bad_cells(errors.get(sheet.name, []), sheet, names, request)
    first = sheet.header.index + 1
    rows = sheet.filled[first:]
    columns = zip(names, sheet.cells[rows], numbers[rows], strict=True)
    frame = pl.select(_exact(text, number).alias(name) for name, text, number in columns)
    request.advance(path.stat().st_size)
    yield Batch(frame, lambda row: sheet.locate(first + row))


def _choose_sheet(workbook: "ExcelReader", request: Request) -> Sheet:
    names, chosen = workbook.sheet_names, request.data.sheet
    if chosen is not None and chosen not in names:
        detail = f"there is no sheet {quoted(chosen)}. Set data.sheet to one of {listed(names)}."
        raise RefusalError("invalid_options", detail)
    sheets = [sheet for name in names if chosen in (None, name) and (sheet := _load(workbook, name, request))]
    if not sheets:
        where = "the workbook" if chosen is None else f"sheet {quoted(chosen)}"
        raise RefusalError("empty_corpus", f"{where} has no cells. Check that it is the right one.")
    enough = min(2, max(sheet.header.known_names for sheet in sheets))
    sheets = [sheet for sheet in sheets if sheet.header.known_names >= enough]
    if len(sheets) > 1:
        choices = listed([sheet.name for sheet in sheets])
        raise RefusalError(
            "ambiguous_sheet", f"several sheets could hold the answers. Set data.sheet to one of {choices}."
        )
    return sheets[0]


def _load(workbook: "ExcelReader", name: str, request: Request) -> Sheet | None:
    loaded = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if not loaded.width:
        return None
    cells = loaded.to_polars()
    filled = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series().arg_true()
    if filled.is_empty():
        return None
    sample = [[cell or "" for cell in row] for row in cells[filled[:SAMPLE_ROWS]].rows()]
    first_column = loaded.selected_columns[0].absolute_index + 1
    return Sheet(name, cells, first_column, filled, sample, find_header(sample, request))


def _exact(text: pl.Series, number: pl.Series) -> pl.Expr:
    """The reader rounds a number to nine decimals when it gives text, and gives every date a time."""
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
    bad = [cell for cell in cells if cell.column in wanted and cell.row > header_row]
    if bad:
        raise RefusalError(
            "error_cell",
            f"sheet {quoted(sheet.name)}, row {bad[0].row}: column {quoted(wanted[bad[0].column])} holds "
            f"{bad[0].cause}. Fix or clear the cell in a spreadsheet, and save the workbook again.",
            len({cell.row for cell in bad}),
        )
