"""The keys of groups: their codes while a tally is built, and finding the group of a new row."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import find_examples, renumber
from harn_eval.tally.cells import KEY
from harn_eval.text import name_groups

# The column that stands in for the key columns.
KEY_CODE = "key_code"
# A key as some rows spell it: its columns and values that are not null.
_Spelling = frozenset[tuple[str, str]]


def list_key_columns(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith(KEY)]


@dataclass
class KeyEncoder:
    """Numbers the group keys as the rows spell them, so that no cell has to hold their text."""

    columns: list[str] = field(default_factory=list)
    _numbers: dict[_Spelling, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._numbers)

    def _number(self, columns: list[str], spellings: list[_Spelling]) -> Array:
        self.columns += [name for name in columns if name not in self.columns]
        numbers = [self._numbers.setdefault(spelling, len(self._numbers)) for spelling in spellings]
        return np.array(numbers, np.min_scalar_type(len(self._numbers)))

    def encode(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Replace a frame's key columns by `KEY_CODE`."""
        names = list_key_columns(frame)
        # Numbering hashes is three times faster than grouping text. Two of 10,000 keys share one once in 10^11 times.
        hashes = frame[names].hash_rows().to_numpy().view(np.int64) if names else np.zeros(len(frame), np.int64)
        place, count = renumber(hashes)
        rows = pl.Series(find_examples(place, count))
        values = [frame[name][rows].to_list() for name in names]
        spellings = [
            frozenset((name, text[row]) for name, text in zip(names, values, strict=True) if text[row] is not None)
            for row in range(count)
        ]
        numbers = pl.Series(KEY_CODE, self._number(names, spellings).take(place))
        return pl.DataFrame([numbers, *(column for column in frame if column.name not in names)])

    def decode(self) -> list[pl.Series]:
        """Return each key column, with one value for each code."""
        spellings = list(map(dict, self._numbers))
        return [pl.Series(name, [spelling.get(name) for spelling in spellings], pl.String) for name in self.columns]

    def find_groups(self) -> tuple[list[dict[str, str]], Array]:
        """Return the groups' keys in order, and each code's group. Several spellings can mean one group."""
        names = [name.removeprefix(KEY) for name in self.columns]
        columns = [name_groups(text, name).to_list() for name, text in zip(names, self.decode(), strict=True)]
        cleaned = list(zip(*columns, strict=True)) if names else [()]
        groups = {values: number for number, values in enumerate(sorted(set(cleaned)))}
        group_of = np.array([groups[values] for values in cleaned], np.min_scalar_type(len(groups)))
        return [dict(zip(names, values, strict=True)) for values in groups], group_of

    def merge(self, other: "KeyEncoder") -> Array:
        """Take in another encoder's keys, and return the code that each of them has here."""
        return self._number(other.columns, list(other._numbers))


class GroupIndex:
    """Finds which of some known groups each checked row is in."""

    def __init__(self, group_by: list[str], keys: list[dict[str, str]]) -> None:
        known = {KEY + name: pl.Series([key[name] for key in keys], dtype=pl.String) for name in group_by}
        self._group_by, self._known = group_by, pl.DataFrame(known).with_row_index("group")

    def of(self, rows: pl.DataFrame) -> pl.Series:
        """Return each row's position in `keys`, or null."""
        if not self._group_by:
            return pl.zeros(len(rows), pl.UInt32, eager=True)
        cleaned = pl.DataFrame([name_groups(rows[KEY + name], name).alias(KEY + name) for name in self._group_by])
        return cleaned.join(self._known, on=cleaned.columns, how="left", maintain_order="left")["group"]
