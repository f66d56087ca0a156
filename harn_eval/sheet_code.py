"""The code that identifies each row of a sheet that people fill in: audit.csv and label_next.csv.

A spreadsheet rewrites cells that look like numbers or dates, and people sort, correct and delete rows. So each row
carries a copy of what we wrote, in a code that no spreadsheet takes for anything but text:

    NAME.v2.COPY

NAME says where the row came from. COPY is JSON, compressed and in base64. When a sheet comes back, each cell is checked
against the copy and then replaced by it, so that only the label is taken from the person. The code guards against
accidents. It is not a signature.
"""

import base64
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

import polars as pl

from harn_eval.column_names import fold
from harn_eval.refusal import RefusalError, quote
from harn_eval.safe_csv import unescape

VERSION = 2
# The column that holds the codes in each kind of sheet, and the form of their names.
AUDIT_ID, POOL_CHECK = "audit_id", "pool_check"
NAME_PATTERNS = {AUDIT_ID: r"r[0-9]+-[0-9a-f]{12}", POOL_CHECK: r"pool-[0-9a-f]{8}[-0-9a-f]*"}
# Cells that only an audit's code holds, as AuditDraw describes them.
INPUTS, SHEET, LINE, LAST_LINE, MAX_ROWS = "_inputs", "_sheet", "_sheet_line", "_sheet_last_line", "_sheet_max_rows"

_SHOWN_CHARACTERS = 40
_MOST_BYTES = 1 << 24
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]{1,3})?")
# What a spreadsheet may take for a date, a time, a fraction or an amount, and then save in a form of its own.
_CONVERTIBLE = re.compile(r"(?=.*[0-9])([\W0-9tz]|[ap]m|utc|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)+")
_BOOLEANS = {"true", "false"}


@dataclass(frozen=True)
class RowCode:
    name: str
    # The cells that are read back, by column.
    cells: Mapping[str, str | None]
    # The start of each cell that is only there for the labeller to read.
    shown: Mapping[str, str | None] = field(default_factory=dict)

    def encode(self) -> str:
        # With the name as its dictionary, zlib's checksums cover the name too.
        compressor = zlib.compressobj(wbits=12, memLevel=4, zdict=self.name.encode())
        text = json.dumps([self.cells, self.shown], ensure_ascii=False, separators=(",", ":"))
        copy = base64.urlsafe_b64encode(compressor.compress(text.encode()) + compressor.flush())
        return f"{self.name}.v{VERSION}.{copy.decode().rstrip('=')}"

    @classmethod
    def decode(cls, code: str) -> Self:
        name, version, copy = code.split(".")
        if version != f"v{VERSION}":
            raise ValueError("another version")
        decompressor = zlib.decompressobj(zdict=name.encode())
        text = decompressor.decompress(base64.urlsafe_b64decode(copy + "=="), _MOST_BYTES)
        if not decompressor.eof:
            raise ValueError("cut short")
        cells, shown = json.loads(text)
        return cls(name, dict(cells), dict(shown))


def make_codes(names: Sequence[str], cells: pl.DataFrame, shown: Sequence[str]) -> pl.Series:
    """A code for each row of `cells`. The columns in `shown` are not read back, so only their start is kept."""
    codes = []
    for name, row in zip(names, cells.cast(pl.String).iter_rows(named=True), strict=True):
        starts = {column: row.pop(column) for column in shown}
        starts = {column: text and text[:_SHOWN_CHARACTERS] for column, text in starts.items()}
        codes.append(RowCode(name, row, starts).encode())
    return pl.Series(codes, dtype=pl.String)


def read_names(sheet: pl.DataFrame, kind: str) -> pl.Series:
    """The name in each row's code, or null. `kind` is the column of codes, however the sheet spells it."""
    for column in sheet:
        if fold(column.name) == kind and column.dtype in (pl.String, pl.Categorical, pl.Enum):
            return column.cast(pl.String).str.extract(rf"^\s*({NAME_PATTERNS[kind]})\b")
    return pl.Series(dtype=pl.String).clear(len(sheet))


def restore_rows(sheet: pl.DataFrame, code_column: str, locate: Callable[[int], str]) -> pl.DataFrame:
    """The sheet with its cells as we wrote them, and with each code cut down to its name.

    A cell that differs from ours by more than a spreadsheet could explain is refused. Rows with no code are kept.
    """
    spellings = {fold(name): name for name in sheet.columns}
    pattern = re.compile(NAME_PATTERNS[fold(code_column)] + r"\.")
    codes = {
        row: _decode(text.strip(), code_column, locate, row)
        for row, text in enumerate(_read_texts(sheet[code_column]))
        if text and pattern.match(text.strip())
    }
    sheet = sheet.with_columns(unescape(column) for column in sheet if column.dtype == pl.String)
    written: dict[str, dict[int, str | None]] = {}
    shown: dict[str, dict[int, str | None]] = {}
    for row, code in codes.items():
        for columns, cells in ((written, {code_column: code.name, **code.cells}), (shown, code.shown)):
            for name, text in cells.items():
                columns.setdefault(spellings.setdefault(fold(name), name), {})[row] = text
    for columns, length in ((written, None), (shown, _SHOWN_CHARACTERS)):
        for name, texts in columns.items():
            if name in sheet and name != code_column:
                _refuse_changes(sheet[name], texts, length, code_column, locate)
    restored = []
    for name, texts in written.items():
        found = _read_texts(sheet[name]) if name in sheet else [None] * len(sheet)
        restored.append(pl.Series(name, [texts.get(row, text) for row, text in enumerate(found)], pl.String))
    return sheet.with_columns(restored)


def _read_texts(column: pl.Series) -> list[str | None]:
    cells = column.fill_nan(None) if column.dtype.is_float() else column
    return [None if cell is None else str(cell) for cell in cells.to_list()]


def _decode(code: str, column: str, locate: Callable[[int], str], row: int) -> RowCode:
    try:
        return RowCode.decode(code)
    except (ValueError, TypeError, zlib.error):
        cause = f"its {column} has been changed, or a later version of harn-eval wrote it"
        remedy = "Copy the code again from the sheet as it was written, or upgrade harn-eval."
        raise RefusalError("changed_sheet", f"{locate(row)}: {cause}. {remedy}") from None


def _refuse_changes(
    column: pl.Series,
    written: Mapping[int, str | None],
    length: int | None,
    code_column: str,
    locate: Callable[[int], str],
) -> None:
    """`written` holds our text by row, cut to `length`."""
    found = [text and text[:length] for text in _read_texts(column)]
    # An empty cell misleads no one, and the copy fills it in again.
    differing = [row for row, text in written.items() if found[row] and found[row] != text]
    if not differing:
        return
    ours = {row: _simplify(text or "") for row, text in written.items()}
    taken = {*ours.values(), *_BOOLEANS}
    changed = []
    for row in differing:
        before, after = ours[row], _simplify(found[row] or "")
        if len(written[row] or "") == length:  # An added space or apostrophe moves the place of the cut.
            before, after = before[: length // 2], after[: length // 2]
        if not _could_be_saved_as(before, after, is_taken=after in taken):
            changed.append(row)
    if changed:
        row = changed[0]
        cause = f"{quote(column.name)} is {quote(found[row])}, but the sheet had {quote(written[row] or '')} there"
        if others := changed[1:]:
            more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
            cause += f". It has also changed in {'; '.join(map(locate, others[:5]))}{more}"
        remedy = f"Fill in only the label, and sort whole rows, so that each keeps its {code_column}."
        raise RefusalError("changed_sheet", f"{locate(row)}: {cause}. {remedy}", len(changed))


def _simplify(text: str) -> str:
    """Without what saving changes in any text: case, spaces, line ends and a leading apostrophe."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).lstrip("'")


def _could_be_saved_as(before: str, after: str, *, is_taken: bool) -> bool:
    """`is_taken` says that `after` is what we wrote in another row, so that the cell has more likely moved."""
    if before == after or not after:
        return True
    if _NUMBER.fullmatch(before) and _NUMBER.fullmatch(after):
        return _is_same_number(before, after)
    if is_taken:
        return False
    lost_characters = not before.isascii() and "?" in after
    return lost_characters or before in _BOOLEANS or bool(_CONVERTIBLE.fullmatch(before) and re.search("[0-9]", after))


def _is_same_number(before: str, after: str) -> bool:
    """A CSV file gets the digits that the spreadsheet displayed, and a workbook keeps fifteen."""
    old, new = (Decimal(text.replace(",", ".")) for text in (before, after))
    last_digit = Decimal(1).scaleb(int(new.as_tuple().exponent))
    # In some countries the point of 0.954 separates thousands.
    lost_point = bool(re.search(r"[.,][0-9]{3}", before)) and old.as_tuple().digits == new.as_tuple().digits
    return lost_point or abs(old - new) <= max(last_digit / 2, abs(old) * Decimal("1e-14"))
