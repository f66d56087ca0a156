"""When two labels, ids or group names are the same one."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl

DEFAULT_GROUP = "default"
GROUP_ROLES = ("question_id", "backend")
# Joins the columns of a compound id. It is a control character, so no real id holds it.
JOINER = "\x1f"

_LONGEST_ID = 200
_BOOLEANS = ("true", "false")
_WHOLE_NUMBER = r"^-?(?:0|[1-9][0-9]*)\.0+$"
_NEEDS_WORK = rf"^\s|\s$|^$|[^\x00-\x7f]|{_WHOLE_NUMBER}|^(?i:true|false)$"


def repeats_heavily(values: pl.Series) -> bool:
    """Whether work is better done on the distinct values. A hint for speed: no result depends on it."""
    sample = values.head(2048)
    return sample.n_unique() * 4 < len(sample) * 3


def canonicalise(values: pl.Series) -> pl.Series:
    """Text, trimmed and in NFC, with `1.0` as `1` and `TRUE` as `true`. Null where blank."""
    return canonicalise_with_vocabulary(values)[0]


def canonicalise_with_vocabulary(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Also a series that holds each of the values: a short one, if they repeat."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
    text = values.cast(pl.String)
    words = text.unique() if repeats_heavily(text) else text
    if values.dtype.is_integer() or not _needs_work(words):
        return text, words
    if (clean := _clean(words)).equals(words):
        return text, words
    return clean if words is text else text.replace_strict(words, clean, return_dtype=pl.String), clean


def _clean(words: pl.Series) -> pl.Series:
    words = words.str.strip_chars()
    # Normalising takes seven times as long as this test, and nearly all text passes it.
    if not unicodedata.is_normalized("NFC", words.str.join("\n").item()):
        words = pl.Series(words.name, [word and unicodedata.normalize("NFC", word) for word in words], pl.String)
    without_decimals = words.str.strip_chars_end("0").str.strip_suffix(".")
    words = without_decimals.zip_with(words.str.contains(_WHOLE_NUMBER), words)
    return words.str.replace("^(?i:true)$", "true").str.replace("^(?i:false)$", "false").replace("", None)


def _needs_work(words: pl.Series) -> bool:
    if len(words) <= 100:  # Python has looked at so few before Polars has started.
        return _any_needs_work(words.to_list())
    return not _are_plain_ids(words) and words.str.contains(_NEEDS_WORK).any()


def _any_needs_work(words: Iterable[str | None]) -> bool:
    return any(re.search(_NEEDS_WORK, word) for word in words if word is not None and word not in _BOOLEANS)


def _are_plain_ids(words: pl.Series) -> bool:
    """Whether all are visible ASCII with no `.0`, and too long to be `false`. The pattern takes six times as long."""
    if not words.str.len_bytes().is_between(len("false") + 1, _LONGEST_ID).all():
        return False
    text = words.str.join("").cast(pl.Binary).item()
    codes = np.frombuffer(text, np.uint8)
    is_visible = codes.min(initial=ord("!")) >= ord("!") and codes.max(initial=0) <= ord("~")
    return bool(is_visible) and not (b"." in text and b".0" in text)


def canonicalise_all(values: list[str]) -> list[str]:
    if not _any_needs_work(values):
        return list(values)
    return canonicalise(pl.Series(values, dtype=pl.String)).fill_null("").to_list()


def name_groups(values: pl.Series, column: str) -> pl.Series:
    names = canonicalise(values)
    return names.fill_null(DEFAULT_GROUP if column in GROUP_ROLES else "") if names.has_nulls() else names


def hash_texts(text: pl.Expr) -> pl.Expr:
    """63 bits of XXH3, which unlike Polars' own hash is the same in every version."""
    import polars_hash  # noqa: F401 (it registers `nchash`)

    hashed: pl.Expr = text.nchash.xxh3_64()  # type: ignore[attr-defined]
    return (hashed // 2).cast(pl.Int64)
