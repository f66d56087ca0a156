"""CSV files that people open in a spreadsheet: text that cannot run or hide anything, and the way back from it."""

import polars as pl

# What stands in for a character that could move a cursor, end a line or turn text around.
_HIDDEN = (*range(0x7F, 0xA0), 0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_STAND_INS = {chr(code): chr(0x2400 + code) for code in range(0x20)} | {chr(c): f"[U+{c:04X}]" for c in _HIDDEN}
_NEEDS_APOSTROPHE = "[-+=@']"
# A spreadsheet can call a function or another program from these, but not from a sign, a dash or an @name alone.
FORMULA = r"\s*(=|[-+@](?s:.*)[(|!])"


def _escape(text: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running the text as a formula. A negative number needs none."""
    is_number = text.str.contains(r"^-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$").fill_null(False)
    return text.zip_with(is_number, text.str.replace_many(_STAND_INS).str.replace(f"^{_NEEDS_APOSTROPHE}", "'${0}"))


def unescape(text: pl.Series, joiner: str | None = None) -> pl.Series:
    """The text as it was before `as_csv` wrote it. With `joiner`, each value is several cells, joined by that."""
    start = f"^|{joiner}" if joiner else "^"
    bare = text.str.replace_all(f"({start})'({_NEEDS_APOSTROPHE})", "${1}${2}")
    return bare.str.replace_many({stand_in: char for char, stand_in in _STAND_INS.items()})


def unescape_formulas(text: pl.Series) -> pl.Series:
    """The way back for a file in which only a `FORMULA` got an apostrophe."""
    return text.str.replace(f"^'({FORMULA})", "${1}") if text.str.starts_with("'").any() else text


def as_csv(frame: pl.DataFrame, separator: str = ",") -> str:
    """With a byte-order mark, without which spreadsheets misread accents."""
    safe = frame.with_columns(_escape(column) for column in frame if column.dtype == pl.String)
    safe.columns = _escape(pl.Series(frame.columns)).to_list()
    return safe.write_csv(include_bom=True, separator=separator)
