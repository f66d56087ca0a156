"""What fastexcel does not tell about a workbook: how large it gets, and which cells hold errors."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from harn_eval import limits
from harn_eval.refusal import RefusalError, quoted
from harn_eval.sources.tables.stream import BLOCK_BYTES

# The reader holds every cell of the rectangle that a sheet spans, used or not.
CELL_BYTES = 32
ROW_NUMBER = re.compile(rb'row r="(\d{1,10})"[^>/]*+>')
FAR_COLUMN = re.compile(rb' r="([A-Z]{2,7})\d++"[^>/]*+>')
ERROR_TYPE = re.compile(rb"""t=["']e["']""")
FORMULA_WITH_NO_VALUE = re.compile(rb"(?:</f>|<f [^>]*/>)(?:<v ?/>|<v></v>)?</c>")
CELL_START = re.compile(rb"<(?:\w+:)?c\s[^>]*>")
REFERENCE = re.compile(rb"""\sr=["']([A-Z]+)(\d+)""")
VALUE = re.compile(rb"v>(#[^<]{1,20})<")


@dataclass(frozen=True)
class BadCell:
    row: int
    column: int
    cause: str


def bad_cells(path: Path) -> dict[str, list[BadCell]]:
    """For each sheet, the cells with no usable value. Rows and columns count from 1."""
    with zipfile.ZipFile(path) as package:
        if sum(member.file_size for member in package.infolist()) > limits.WORKBOOK_BYTES:
            raise _too_large("the workbook unpacks to")
        if "xl/workbook.xml" not in package.namelist():
            detail = "this archive is not an xlsx workbook. Unpack it, or save it as xlsx or CSV."
            raise RefusalError("unknown_format", detail)
        sheets = _sheet_members(package)
        # Reading a member checks its stated size and checksum, which the workbook reader takes on trust.
        for member in set(package.namelist()) - set(sheets.values()):
            with package.open(member) as file:
                while file.read(BLOCK_BYTES):
                    pass
        return {name: _scan(_whole_rows(package, member), name) for name, member in sheets.items()}


def _sheet_members(package: zipfile.ZipFile) -> dict[str, str]:
    links = ElementTree.fromstring(package.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    members = {}
    for sheet in ElementTree.fromstring(package.read("xl/workbook.xml")).iterfind(".//{*}sheets/{*}sheet"):
        for key, link in sheet.attrib.items():
            if key.endswith("}id") and link:
                members[sheet.attrib["name"]] = "xl/" + targets[link].lstrip("/").removeprefix("xl/")
    return members


def _whole_rows(package: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    pending = b""
    with package.open(member) as file:
        while block := file.read(BLOCK_BYTES):
            whole, mark, pending = (pending + block).rpartition(b"row>")
            if len(pending) > limits.RECORD_BYTES:
                detail = f"a row is larger than {limits.RECORD_BYTES >> 20} MiB. Shorten it."
                raise RefusalError("record_too_large", detail)
            yield whole + mark
    yield pending


def _scan(pieces: Iterator[bytes], sheet: str) -> list[BadCell]:
    height, width = 0, 26
    found: list[BadCell] = []
    for xml in pieces:
        height = max(height, *map(int, ROW_NUMBER.findall(xml)), 0)
        width = max(width, *map(_column_number, set(FAR_COLUMN.findall(xml))), 0)
        if height * width * CELL_BYTES > limits.WORKBOOK_BYTES:
            raise _too_large(f"sheet {quoted(sheet)} spans {height:,} rows by {width:,} columns, which takes")
        found += _bad_cells_in(xml)
    return sorted(found, key=lambda cell: (cell.row, cell.column))


def _bad_cells_in(xml: bytes) -> Iterator[BadCell]:
    for match in ERROR_TYPE.finditer(xml):
        tag = CELL_START.match(xml, xml.rfind(b"<", 0, match.start()))
        if tag and tag.end() > match.start():
            value = VALUE.search(xml, tag.end(), xml.find(b"c>", tag.end()))
            yield _bad_cell(tag[0], f"the error {value[1].decode()}" if value else "an error")
    if b"<f" in xml:
        for match in FORMULA_WITH_NO_VALUE.finditer(xml):
            tag = CELL_START.match(xml, xml.rfind(b"<c ", 0, match.start()))
            if tag and b't="str"' not in tag[0]:
                yield _bad_cell(tag[0], "a formula that was never calculated")


def _bad_cell(tag: bytes, cause: str) -> BadCell:
    reference = REFERENCE.search(tag)
    if reference is None:
        raise RefusalError("error_cell", f"a cell holds {cause}. Fix it and save the workbook again.", 1)
    return BadCell(int(reference[2]), _column_number(reference[1]), cause)


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0)


def _too_large(subject: str) -> RefusalError:
    return RefusalError(
        "workbook_too_large",
        f"{subject} more than {limits.WORKBOOK_BYTES >> 30} GiB. Save the table as CSV or Parquet.",
    )
