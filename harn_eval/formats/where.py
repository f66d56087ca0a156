"""The conditions of `data.where`."""

from collections.abc import Mapping
from typing import Literal

import polars as pl

from harn_eval.column_names import fold
from harn_eval.text import canonical, canonical_list

# The values to keep, or under `not` those to leave out.
Condition = list[str] | dict[Literal["not"], list[str]]


def named_values(condition: Condition) -> list[str]:
    return canonical_list(condition["not"] if isinstance(condition, dict) else condition)


def meets(condition: Condition, text: pl.Series) -> pl.Series:
    """`text` is canonical. A blank cell is matched by the empty text."""
    named = text.fill_null("").is_in(named_values(condition))
    return ~named if isinstance(condition, dict) else named


def keeps(where: Mapping[str, Condition] | None, cells: Mapping[str, str | None]) -> bool:
    """Whether a row with these cells could be kept. It lets a reader pass over a file that is left out."""
    known = {fold(name): cell for name, cell in cells.items()}
    return all(
        meets(condition, canonical(pl.Series([known[fold(name)]], dtype=pl.String)))[0]
        for name, condition in (where or {}).items()
        if fold(name) in known
    )
