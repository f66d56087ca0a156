"""Numbers and booleans as people save them. A value that cannot be read becomes null."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from harn_eval.text import canonicalise, canonicalise_all

TRUE_WORDS = ("true", "t", "yes", "y", "1", "correct", "right", "pass", "passed", "wahr", "vrai", "verdadero")
FALSE_WORDS = (
    "false",
    "f",
    "no",
    "n",
    "0",
    "incorrect",
    "wrong",
    "fail",
    "failed",
    "falsch",
    "faux",
    "falso",
)
# These judge an answer, where the others could also say that an event happened.
VERDICT_WORDS = frozenset(("correct", "incorrect", "right", "wrong", "pass", "passed", "fail", "failed"))
# How R, pandas, Excel, SQL and PyTorch write an absent label. Each is also somebody's real label.
PLACEHOLDERS = [
    *("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NaT", "None", "NULL", "null", "\\N", "-100"),
    *("#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"),
]
_NO_VALUE = ["", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n"]
# 1,234 is about a thousand to some people and about one to others.
AMBIGUOUS_COMMA = r"^\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*$"
AMBIGUOUS_COUNT = r"^\s*[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
# A multiple of 1/128 is left as it is. It is short already, and more likely a share such as 31/32.
_EXACT_PARTS = 128
# The bits of a 32-bit float that a 16-bit float lacks.
_LOW_BITS = 0x1FFF
_LARGEST_FLOAT16 = 65_504


def is_scalar(values: pl.Series) -> bool:
    return is_scalar_type(values.dtype)


def is_scalar_type(dtype: pl.DataType) -> bool:
    return not (dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration))


def without(values: pl.Series, words: Sequence[str]) -> pl.Series:
    """With null in place of these words."""
    blank = canonicalise(values).is_in(canonicalise_all(list(words)))
    return pl.select(pl.when(~blank).then(values)).to_series()


def event_words(values: pl.Series) -> pl.Series:
    """Booleans, with the -1 and +1 of a margin classifier."""
    return values if values.dtype == pl.Boolean else booleans(values, (*TRUE_WORDS, "+1"), ["-1"])


def is_blank(values: pl.Series, among: pl.Series | None = None) -> pl.Series:
    """Where a number or boolean is absent, as opposed to unreadable. It is false outside `among`, if that is given."""
    if among is not None:
        blank = among.fill_null(False).clone()
        rows = (blank & values.is_not_null()).arg_true()
        return blank.scatter(rows, is_blank(values.gather(rows))) if len(rows) else blank
    words = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    return words.is_in(_NO_VALUE).fill_null(True)


def numbers(values: pl.Series, *, percent: bool = False, any_width: bool = False) -> pl.Series:
    """Floats, with `95%` as 0.95. With `percent`, a bare 95 is 0.95 too.

    With `any_width`, a score has the same value whatever the width of the float that held it.
    """
    if percent:
        text = values.cast(pl.String)
        if any_width:
            plain = text.cast(pl.Float64, strict=False)
            changed = ((restored := restore_decimals(plain)) != plain).arg_true()
            text = text.clone().scatter(changed, restored.gather(changed).cast(pl.String))
        return _read_spelled_numbers(text, percent)
    if values.dtype == pl.Float64 or values.dtype.is_integer():
        parsed = values.cast(pl.Float64)
    else:
        # Other types go through their text, so that a 32-bit 0.9 is the 0.9 that a threshold means.
        text = values.cast(pl.String)
        parsed = text.cast(pl.Float64, strict=False).rechunk()
        parsed = _read_the_rest(parsed, text, partial(_read_spelled_numbers, percent=False))
    return restore_decimals(parsed) if any_width else parsed


def _read_the_rest(parsed: pl.Series, text: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Give the cells that are not parsed yet to a slower reader, which knows more spellings."""
    if parsed.null_count() == text.null_count():
        return parsed
    rest = (parsed.is_null() & text.is_not_null()).arg_true()
    return read(text) if len(rest) > len(text) / 2 else parsed.scatter(rest, read(text.gather(rest)))


def _read_spelled_numbers(text: pl.Series, percent: bool) -> pl.Series:
    """Read numbers with spaces around them, a decimal comma or a percent sign, and then any others."""
    digits, is_percent = _remove_signs(text, percent)
    parsed = _move_point(digits.str.replace(",", ".", literal=True), is_percent)
    return _read_the_rest(parsed, text, partial(_read_rare_spellings, percent=percent))


def _read_rare_spellings(text: pl.Series, percent: bool) -> pl.Series:
    """Also read thousands separators, dollar signs, full-width digits and percentages with an exponent."""
    text = text.str.normalize("NFKC").str.strip_chars().str.replace("−", "-", literal=True).str.strip_prefix("$")
    (digits, is_percent), value = _remove_signs(text, percent), pl.first()
    digits = (
        digits.to_frame()
        .select(
            pl.when(value.str.contains(r"^[-+]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})$"))
            .then(value.str.replace_all(",", "", literal=True))
            .when(value.str.contains(r"^[-+]?[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,}|([ ']\d{3})+([.,]\d+)?)$"))
            .then(value.str.replace_all(r"[ ']|\.(\d{3}\b)", "${1}"))
            .otherwise(value)
            .str.replace(",", ".", literal=True)
        )
        .to_series()
    )
    return _move_point(digits, is_percent).fill_null(digits.cast(pl.Float64, strict=False) / 100)


def _remove_signs(text: pl.Series, percent: bool) -> tuple[pl.Series, pl.Series]:
    """Return the text without spaces at its ends or a percent sign, and where it is a percentage."""
    text = text.str.strip_chars()
    has_sign = text.str.ends_with("%")
    return text.str.strip_suffix("%").str.strip_chars_end() if has_sign.any() else text, has_sign | percent


def _move_point(digits: pl.Series, is_percent: pl.Series) -> pl.Series:
    """Parse numbers, of which the percentages get an exponent. That is exact, where 99.9 / 100 is not 0.999."""
    if is_percent.any():
        digits = (digits + "e-2").zip_with(is_percent, digits)
    return digits.cast(pl.Float64, strict=False).rechunk()


def booleans(
    values: pl.Series, true_words: Sequence[str] | None = None, false_words: Sequence[str] | None = None
) -> pl.Series:
    if values.dtype == pl.Boolean and not (true_words or false_words):
        return values
    # Once the right words are named, no other is right: a 1 may be the lowest grade, or an error code.
    right, wrong = (
        [word.lower() for word in canonicalise_all(list(words))]
        for words in (true_words or TRUE_WORDS, false_words or [])
    )
    meaning = dict.fromkeys(FALSE_WORDS, False) | dict.fromkeys(right, True) | dict.fromkeys(wrong, False)
    if isinstance(values.dtype, pl.Categorical | pl.Enum):
        values = values.cast(pl.String)
    if values.null_count() == len(values):
        return pl.repeat(None, len(values), dtype=pl.Boolean, eager=True)
    # Comparing is several times faster than hashing, and most rows are like the first.
    distinct = pl.concat([values.head(1), values.filter(values.ne_missing(values.head(1)))]).unique().drop_nulls()
    words = (re.sub(r"^([01]),0+$", r"\1", word.lower()) for word in canonicalise(distinct).fill_null(""))
    read = pl.Series([meaning.get(word) if word else None for word in words], dtype=pl.Boolean)
    if not read.has_nulls() and read.sum() == 1:
        return values.eq(distinct.filter(read))
    return values.replace_strict(distinct, read, default=None, return_dtype=pl.Boolean)


def restore_decimals(numbers: pl.Series) -> pl.Series:
    """Replace each 16-bit or 32-bit value in a column of 64-bit floats by the shortest decimal that gives it.

    A 32-bit 0.9 is 0.8999999761581421 once `.tolist()` has widened it, and a 16-bit one is 0.89990234375. NumPy prints
    either as `0.9`, and a threshold of 0.9 must treat them alike.
    """
    wide = numbers.fill_null(0).to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        single = wide.astype(np.float32)
        rows = np.flatnonzero((single == wide) | (single.view(np.uint32) & _LOW_BITS == 0))
        rows = rows[(wide[rows] * _EXACT_PARTS % 1 > 0) & (abs(wide[rows]) < _LARGEST_FLOAT16)]
    if not len(rows):
        return numbers
    wide, single = wide[rows], single[rows]
    short = pl.Series(single).cast(pl.String).cast(pl.Float64).to_numpy()
    # Polars prints a 16-bit float as it would a 32-bit one, so that spelling counts too.
    is_single = (single == wide) | (short == wide)
    restored = np.where(is_single, short, wide)
    is_half = is_single & (single.astype(np.float16) == single) & (single * _EXACT_PARTS % 1 > 0)
    halves, positions = np.unique(single[is_half], return_inverse=True)
    restored[is_half] = halves.astype(np.float16).astype(str).astype(float)[positions]
    return numbers.clone().scatter(rows, restored)


def restore_decimal(number: float) -> float:
    """Do the same as `restore_decimals` for one number, in about a microsecond."""
    if not abs(number) < _LARGEST_FLOAT16 or number * _EXACT_PARTS % 1 == 0:
        return number
    # Most numbers are neither a 32-bit float nor near a 16-bit one, which their last bits show.
    mantissa = math.frexp(number)[0]
    if mantissa * 2**24 % 1 and round(mantissa * 2**24) & _LOW_BITS:
        return number
    single = np.float32(number)
    is_half = float(np.float16(single)) == float(single) and float(single) * _EXACT_PARTS % 1 != 0
    if float(single) != number and not (is_half and float(str(single)) == number):
        return number
    return float(str(np.float16(single) if is_half else single))
