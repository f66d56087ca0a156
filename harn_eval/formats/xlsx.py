"""Excel workbooks: one sheet, with every cell as the text that a CSV would hold."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from harn_eval import limits
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import BLOCK_BYTES, cut_at_line_ends, damaged_file_error
from harn_eval.formats.header import SAMPLE_ROWS, Header, find_header, name_columns, refuse_data_above
from harn_eval.refusal import RefusalError, quote, quote_all

if TYPE_CHECKING:
    from fastexcel import ExcelReader

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
# fastexcel holds every cell of the rectangle that a sheet spans, used or not.
CELL_BYTES = 32
ROW_NUMBER = re.compile(rb'row r="(\d{1,10})"[^>/]*+>')
FAR_COLUMN = re.compile(rb' r="([A-Z]{2,7})\d++"[^>/]*+>')
# fastexcel gives such a cell as an empty one.
UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*+><f(?:[^<]*+</f>|[^<]*/>)(?:<v ?/>|<v></v>)?</c>'
)
ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}

# A cell with no usable value: its row and column, both from 1, and what it holds.
BadCell = tuple[int, int, str]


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
    import fastexcel

    try:
        uncalculated = _scan_workbook(path)
        # From bytes, since the reader would take a path's extension for its format.
        workbook = fastexcel.read_excel(path.read_bytes())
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
    request.advance(path.stat().st_size)
    yield Batch(frame, lambda row: sheet.locate(first + row))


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


def _scan_workbook(path: Path) -> dict[str, list[BadCell]]:
    """Refuse a workbook that is too large to load, and find the formulas with no value in each of its members."""
    found: dict[str, list[BadCell]] = {}
    with zipfile.ZipFile(path) as package:
        _check_size(sum(member.file_size for member in package.infolist()), "the workbook unpacks to")
        if "xl/workbook.xml" not in package.namelist():
            detail = "this archive is not an xlsx workbook. Unpack it, or save it as xlsx or CSV."
            raise RefusalError("unknown_format", detail)
        # Reading a member also checks its stated size and checksum, which the workbook reader takes on trust.
        for member in package.namelist():
            height, width, found[member] = 0, 26, []
            with package.open(member) as file:
                chunks = iter(lambda: file.read(BLOCK_BYTES).replace(b"\n", b" ").replace(b"<row", b"\n<row"), b"")
                for _, xml in cut_at_line_ends(chunk for chunk in chunks if "/worksheets/" in member):
                    height = max(height, *map(int, ROW_NUMBER.findall(xml)), 0)
                    width = max(width, *map(_parse_column_letters, set(FAR_COLUMN.findall(xml))), 0)
                    _check_size(height * width * CELL_BYTES, f"a sheet of {height:,} rows by {width:,} columns takes")
                    if b"<f" not in xml:
                        continue
                    for column, row in UNCALCULATED.findall(xml):
                        found[member].append(
                            (int(row), _parse_column_letters(column), "a formula that was never calculated")
                        )
    return found


def _parse_column_letters(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0)


def _check_size(size: int, what: str) -> None:
    if size > limits.WORKBOOK_BYTES:
        detail = f"{what} more than {limits.WORKBOOK_BYTES >> 30} GiB. Save the table as CSV or Parquet."
        raise RefusalError("workbook_too_large", detail)
