"""Hashes a column's cells, so that a value has the same hash whichever program saved it. No hash is ever stored."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from harn_eval.rows.values import is_scalar_type

_ISO_START = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_FORMATS = ("%FT%T%.f%#z", "%FT%T%.f", "%FT%R", "%F")
_BOOLEANS = dict.fromkeys(["true", "True", "TRUE"], 1.0) | dict.fromkeys(["false", "False", "FALSE"], 0.0)
_BLANKS = ["", "NA", "NaN"]
# What JSON, Python and NumPy each write in their own way: keys, escapes, missing values and the names of types.
_SYNTAX = r"""["'][^"']*["']:|\\[nrt]|(?-u:\b)(?:none|null|nan|array|dtype=\w+|np\.\w+)(?-u:\b)"""
_WORD = r"[\w.+-]+"
# Fewer than the eight that NumPy prints, so that its rounding seldom shows.
_DECIMALS = 5
_FIRST_ROWS = 1000


def hash_scalars(column: pl.Series) -> pl.Series:
    """Hash `1.0` and `True` as `1`, and a time as its instant."""
    number = _read_numbers(column)
    # A float would merge long whole numbers that differ in their last digits, so those stay text.
    others = (number.abs() < 2**53).ne_missing(True).arg_true()
    if others.is_empty():
        return number.hash()
    return number.hash().scatter(others, _hash_text(column.gather(others).cast(pl.String)))


def hash_rounded(column: pl.Series, exact: pl.Series) -> pl.Series:
    """Hash small numbers again as 32-bit floats, since programs keep different numbers of digits."""
    number = _read_numbers(column)
    # Up to this size, 32 bits still tell all whole numbers apart.
    return number.cast(pl.Float32).cast(pl.Float64).hash().zip_with((number.abs() < 2**24).fill_null(False), exact)


def counts_rows(column: pl.Series) -> bool:
    """Whether a column numbers the rows or blocks of them, as `0, 1, 2` and `p1, p1, p2` do."""
    numbers = column.head(_FIRST_ROWS).cast(pl.String).str.extract(r"([0-9]+(?:\.[0-9]+)?)")
    steps = numbers.cast(pl.Float64).diff()
    return steps.is_in([0.0, 1.0]).sum() > 0.9 * (len(steps) - 1) and (steps == 1).any()


def _read_numbers(column: pl.Series) -> pl.Series:
    is_number = column.dtype.is_numeric() or column.dtype == pl.Boolean
    return (column if is_number else column.cast(pl.String)).cast(pl.Float64, strict=False)


def _hash_text(text: pl.Series) -> pl.Series:
    number = text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Float64)
    if len(times := text.str.contains(_ISO_START).arg_true()):
        number = number.scatter(times, _count_microseconds(text.gather(times)))
    is_word = number.is_null() & text.is_in(_BLANKS).eq_missing(False)
    return text.hash().zip_with(is_word, number.hash())


def _count_microseconds(times: pl.Series) -> pl.Series:
    """Read ISO times. `parse_times` reads each day in Python, which takes seconds for a column of birth dates."""
    text = times.str.replace(" ", "T", literal=True)
    readings = (text.str.to_datetime(form, strict=False, cache=False).dt.epoch("us") for form in _ISO_FORMATS)
    return pl.select(pl.coalesce(readings)).to_series().cast(pl.Float64)


def hash_nested(column: pl.Series) -> pl.Series:
    """Hash typed lists and objects exactly. Unlike `hash_words`, this holds only within one format."""
    return pl.concat(part.hash() for part in _slice(column))


def hash_words(column: pl.Series) -> pl.Series:
    """Add up the hashes of the words and numbers in each cell, whether it is typed or text, and in any order.

    >>> typed, text = pl.Series([{"a": [1.0, 2.5], "b": True}]), pl.Series(["{'b': True, 'a': array([1., 2.5])}"])
    >>> hash_words(typed).item() == hash_words(text).item()
    True
    """
    total = _add_up_words(pl.first(), column.dtype)
    return pl.concat(part.to_frame().select(total).to_series() for part in _slice(column))


def _add_up_words(cells: pl.Expr, dtype: Any) -> pl.Expr:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        # Polars would take a name such as `*` for a pattern.
        types = {str(number): field.dtype for number, field in enumerate(dtype.fields)}
        fields = cells.struct.rename_fields(list(types)).struct
        return pl.sum_horizontal(_add_up_words(fields[name], inner) for name, inner in types.items())
    if isinstance(dtype, pl.List | pl.Array):
        items = cells.cast(pl.List(dtype.inner)).list.eval(_add_up_words(pl.element(), dtype.inner))
        return items.list.sum().fill_null(0)
    if dtype.is_numeric():
        return _hash_numbers(cells).fill_null(0)
    if not is_scalar_type(dtype):  # These have no text to compare.
        return cells.hash() * 0
    number = _hash_numbers(cells.cast(pl.String))
    text = pl.when(number.is_null()).then(cells.cast(pl.String))
    words = text.str.to_lowercase().str.replace_all(_SYNTAX, " ").str.extract_all(_WORD)
    total = words.list.eval(_hash_numbers(pl.element()).fill_null(pl.element().hash())).list.sum()
    return number.fill_null(total).fill_null(0)


def _hash_numbers(cells: pl.Expr) -> pl.Expr:
    """Null where a cell is not a number."""
    number = cells.cast(pl.Float64, strict=False)
    return pl.when(number.is_not_nan()).then(number.round(_DECIMALS).hash())


def _slice(column: pl.Series) -> Iterator[pl.Series]:
    """Polars first copies what it hashes, which takes ten times as long for a whole column of embeddings."""
    return (column.slice(start, 2000) for start in range(0, len(column), 2000))
