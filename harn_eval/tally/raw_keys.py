"""The groups' keys as the rows spell them. They are numbered, so that no cell has to hold their text."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import examples, numbered
from harn_eval.tally.cells import KEY

# The column that stands in for the key columns.
RAW_KEY = "raw_key"
# The columns and values that are not null.
_Spelling = frozenset[tuple[str, str]]


def key_columns(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith(KEY)]


@dataclass
class RawKeys:
    columns: list[str] = field(default_factory=list)
    _numbers: dict[_Spelling, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._numbers)

    def _number(self, columns: list[str], spellings: list[_Spelling]) -> Array:
        self.columns += [name for name in columns if name not in self.columns]
        numbers = [self._numbers.setdefault(spelling, len(self._numbers)) for spelling in spellings]
        return np.array(numbers, np.min_scalar_type(len(self._numbers)))

    def coded(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with `RAW_KEY` in place of its key columns."""
        names = key_columns(frame)
        # Numbering hashes is three times faster than grouping text. Two of 10,000 keys share one once in 10^11 times.
        hashes = frame[names].hash_rows().to_numpy().view(np.int64) if names else np.zeros(len(frame), np.int64)
        place, count = numbered(hashes)
        rows = pl.Series(examples(place, count))
        values = [frame[name][rows].to_list() for name in names]
        spellings = [
            frozenset((name, own[row]) for name, own in zip(names, values, strict=True) if own[row] is not None)
            for row in range(count)
        ]
        numbers = pl.Series(RAW_KEY, self._number(names, spellings).take(place))
        return pl.DataFrame([numbers, *(column for column in frame if column.name not in names)])

    def spelled(self) -> list[pl.Series]:
        """Each key column, with a value for each number."""
        spellings = list(map(dict, self._numbers))
        return [pl.Series(name, [own.get(name) for own in spellings], pl.String) for name in self.columns]

    def merge(self, other: "RawKeys") -> Array:
        """The number here of each of the other's."""
        return self._number(other.columns, list(other._numbers))
