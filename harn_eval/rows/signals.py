"""The signals that a score is fitted from.

Each cell is a number or a word by itself, so neither the other rows nor the file's format can change how it is read.
A number in a categorical column is fitted as a word, and is a number to a score that was fitted on numbers.
"""

from functools import partial

import polars as pl

from harn_eval.rows import values
from harn_eval.rows.cells import CellReader, Mask
from harn_eval.tally.cells import NUMBER, WORD, hash_number_categories
from harn_eval.text import canonicalise, hash_texts, repeats_heavily

# No sum or difference of smaller numbers overflows.
LARGEST = 1e150


def read_signal(reader: CellReader, name: str, column: str, among: Mask) -> dict[str, pl.Series]:
    cells = reader.raw(column)
    parse = partial(values.numbers, any_width=not reader.spec.floats_as_stored)
    is_categorical = isinstance(cells.dtype, pl.Categorical | pl.Enum)
    if cells.dtype.is_numeric() or not repeats_heavily(cells := cells.cast(pl.String)):
        read = _numbers_and_words(cells, parse(cells))
    else:
        distinct = cells.unique()
        known = _numbers_and_words(distinct, parse(distinct)).with_columns(cell=distinct)
        read = cells.to_frame("cell").join(known, on="cell", how="left", nulls_equal=True, maintain_order="left")
    if read["is_ambiguous"].any():
        reader.note_ambiguous_number(read["is_ambiguous"] & among, column)
    if is_categorical:
        as_words = pl.Series(hash_number_categories(read["number"].to_numpy()))
        read = read.with_columns(word=pl.col("word").fill_null(as_words))
    return {NUMBER + name: read["number"], WORD + name: read["word"]}


def derived_signal(name: str, numbers: pl.Series) -> dict[str, pl.Series]:
    read = _numbers_and_words(numbers, values.numbers(numbers))
    return {NUMBER + name: read["number"], WORD + name: read["word"]}


def _numbers_and_words(cells: pl.Series, numbers: pl.Series) -> pl.DataFrame:
    """A word is 52 bits of its hash, which a float and JSON hold exactly. Its text is the user's, and is not kept."""
    numbers = numbers + 0.0
    is_ambiguous = cells.str.contains(values.AMBIGUOUS_COMMA) if cells.dtype == pl.String else False
    words, odd = numbers.clear(len(numbers)), (numbers.is_null() | ~(numbers.abs() < LARGEST)).arg_true()
    if len(odd):
        others = cells.gather(odd)
        # An infinity, such as the log of 0, has no place between knots. However it is spelled, it is one word.
        text = (numbers.gather(odd).sign() * float("inf")).fill_nan(None).cast(pl.String)
        text = text.fill_null(canonicalise(others).str.to_lowercase()).set(values.is_blank(others), "").fill_null("")
        words = words.scatter(odd, text.to_frame().select(hash_texts(pl.first()) // 2**11).to_series().cast(pl.Float64))
        numbers = numbers.scatter(odd, None)
    return pl.DataFrame({"number": numbers, "word": words}).with_columns(is_ambiguous=is_ambiguous)
