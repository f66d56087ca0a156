"""What fastexcel cannot do with a workbook's zip archive: check its size first, and read only its start."""

import re
import zipfile
from functools import reduce
from io import BytesIO
from pathlib import Path
from typing import IO

from harn_eval import limits
from harn_eval.formats.batch import PREVIEW_BYTES, SAMPLE_BYTES
from harn_eval.formats.chunks import BLOCK_BYTES, cut_at_line_ends
from harn_eval.refusal import RefusalError

# fastexcel holds every cell of the rectangle that a sheet spans, used or not.
CELL_BYTES = 32
ROW_NUMBER = re.compile(rb'row r="(\d{1,10})"[^>/]*+>')
FAR_COLUMN = re.compile(rb' r="([A-Z]{2,7})\d++"[^>/]*+>')
# fastexcel gives such a cell as an empty one.
UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*+><f(?:[^<]*+</f>|[^<]*/>)(?:<v ?/>|<v></v>)?</c>'
)
SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
SHARED_STRINGS = "xl/sharedStrings.xml"
# The members besides these that a sheet cannot be read without.
STRUCTURE = ("_rels/.rels", "xl/_rels/workbook.xml.rels", "xl/workbook.xml", "xl/styles.xml")
# Some writers give every tag a namespace prefix, as in `</x:row>`.
STRING_NUMBER = re.compile(rb't="s"[^>]*+>\s*+<(?:\w+:)?v>(\d{1,10})')
WHOLE_ROWS = re.compile(rb"(?s).*</(\w+:|)row>")
STRING_END = re.compile(rb"</(?:\w+:)?si>")
WHOLE_STRINGS = re.compile(rb"(?s).*</(\w+:|)si>")

# A cell with no usable value: its row and column, both from 1, and what it holds.
BadCell = tuple[int, int, str]


def copy_first_rows(path: Path) -> bytes | None:
    """Make a workbook with only the first rows of each sheet. Return None if this one is small enough as it is."""
    copy, last_string = BytesIO(), 0
    with zipfile.ZipFile(path) as package, zipfile.ZipFile(copy, "w") as shortened:
        names, size = package.namelist(), sum(member.file_size for member in package.infolist())
        _check_size(size, "the workbook unpacks to")
        if size <= 2 * PREVIEW_BYTES:
            return None
        sheets = list(filter(SHEET.fullmatch, names))
        for name in sheets:
            with package.open(name) as file:
                xml = file.read(PREVIEW_BYTES // len(sheets))
            if rows := WHOLE_ROWS.match(xml):
                xml = rows[0] + b"</%bsheetData></%bworksheet>" % (rows[1], rows[1])
            last_string = max([last_string, *map(int, STRING_NUMBER.findall(xml))])
            shortened.writestr(name, xml)
        if SHARED_STRINGS in names:
            with package.open(SHARED_STRINGS) as file:
                shortened.writestr(SHARED_STRINGS, _read_first_strings(file, last_string + 1))
        for name in set(STRUCTURE).intersection(names):
            shortened.writestr(name, package.read(name))
    return copy.getvalue()


def _read_first_strings(file: IO[bytes], count: int) -> bytes:
    """Cells hold their text as an index into one table, which can be larger than all the sheets."""
    chunks = []
    while count > 0 and (chunk := file.read(SAMPLE_BYTES)):
        chunks.append(chunk)
        count -= len(STRING_END.findall(chunk))
    xml = b"".join(chunks)
    strings = WHOLE_STRINGS.match(xml)
    return strings[0] + b"</%bsst>" % strings[1] if strings else xml


def scan_workbook(content: bytes) -> dict[str, list[BadCell]]:
    """Refuse a workbook that is too large to load, and find the formulas with no value in each of its members."""
    found: dict[str, list[BadCell]] = {}
    with zipfile.ZipFile(BytesIO(content)) as package:
        _check_size(sum(member.file_size for member in package.infolist()), "the workbook unpacks to")
        if "xl/workbook.xml" not in package.namelist():
            detail = "this archive is not an xlsx workbook. Unpack it, or save it as xlsx or CSV."
            raise RefusalError("unknown_format", detail)
        # Reading a member also checks its stated size and checksum, which the workbook reader takes on trust.
        for member in package.namelist():
            height, width, found[member] = 0, 26, []
            with package.open(member) as file:
                chunks = iter(lambda: file.read(BLOCK_BYTES).replace(b"\n", b" ").replace(b"<row", b"\n<row"), b"")
                for xml, _, _ in cut_at_line_ends(chunk for chunk in chunks if "/worksheets/" in member):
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
