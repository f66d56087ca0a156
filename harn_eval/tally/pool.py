"""The fixed set of rows that a study labels in turn: a check that they are still the same."""

import math
import re

import numpy as np
import polars as pl

from harn_eval.stats.lots import scrambled
from harn_eval.tally.cells import POSITION, UNITS, Status
from harn_eval.tally.model import Tally
from harn_eval.text import JOINER

# The column of a labelling sheet that says which pool it was drawn from.
POOL_CHECK = "pool_check"
# A spreadsheet drops the leading zeros of such a name, or rounds it. So a row's check also keeps a copy, after a slash.
_FRAGILE = r"^(0[0-9]+|[0-9]{12,})$"
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?(e\+?[0-9]+)?", re.IGNORECASE)


def pool_sum(tally: Tally) -> int:
    """A number that changes when rows are added or dropped, but not with their labels, scores, groups or order."""
    role, total = next((role for role in (*reversed(UNITS), POSITION) if role in tally.columns), None), 0
    for cells in (group.cells for group in tally.groups):
        rows = (cells.rows * (cells.status <= Status.ABSTAINED)).astype(np.uint64)
        total += int((rows * scrambled(cells.columns[role], 0) if role else rows).sum())
    return total % 2**64


def check_column(mark: str, naming: list[str]) -> pl.Expr:
    """The pool's check for each row of a sheet, whose `naming` columns say which row it is."""
    names = (pl.col(name) for name in naming)
    copies = (pl.when(name.cast(pl.String).str.contains(_FRAGILE)).then(name) for name in names)
    return pl.concat_str(pl.lit(mark), *copies, separator="/", ignore_nulls=True).alias(POOL_CHECK)


def restored(names: pl.Series, checks: pl.Series) -> pl.Series:
    """Ids or group names from a sheet, as they were before a spreadsheet took them for numbers."""

    def part_of(part: str, copies: list[str]) -> str:
        fitting = [copy for copy in copies if part not in copies and _could_become(copy, part)]
        return fitting[0] if len(fitting) == 1 else part

    def whole(name: str | None, check: str | None) -> str | None:
        copies = re.findall("/([0-9]+)", check or "")
        return name and JOINER.join(part_of(part, copies) for part in name.split(JOINER))

    return pl.Series(names.name, list(map(whole, names, checks)), pl.String)


def _could_become(digits: str, text: str) -> bool:
    """A CSV file gets six significant digits and an exponent. A workbook keeps fifteen, and then zeros or noise."""
    if not _NUMBER.fullmatch(text):
        return False
    number, original = float(text.replace(",", ".")), float(digits)
    if "e" in text.lower():
        return math.isclose(number, original, rel_tol=1e-5)
    is_rounded = not text[15:].strip("0") or (len(text) > 16 and text == f"{number:.0f}")
    return is_rounded and math.isclose(number, original, rel_tol=1e-14 * (len(text) > 15))
