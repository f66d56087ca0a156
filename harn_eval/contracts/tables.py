"""The rows of one contract for many groups, kept as columns."""

import io
import math
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Generic, get_args

import numpy as np
import polars as pl
from pydantic_core import to_json

from harn_eval.contracts.rows import Row
from harn_eval.stats.counts import Array, int_if_whole
from harn_eval.stats.numbering import renumber

# A few megabytes of JSON. That of a whole table takes several times the memory of its numbers.
_ROWS_AT_ONCE = 40_000


class Table(Generic[Row]):
    """Many groups' rows of the contract `row`, as an array for each field, with an axis of groups and one of rows.

    NaN stands for null, and an interval is given as a pair of arrays.
    """

    def __init__(self, row: type[Row], **columns: Array | tuple[Array, Array]) -> None:
        self.row, self._pairs = row, {name for name, column in columns.items() if isinstance(column, tuple)}
        names = [name for name in row.model_fields if name in columns]
        arrays = [_pack_interval(*columns[name]) if name in self._pairs else columns[name] for name in names]
        self._columns = dict(zip(names, np.broadcast_arrays(*arrays), strict=True))
        self.groups, self.length = next(iter(self._columns.values())).shape

    def _to_field_type(self, name: str, values: Array) -> list[Any]:
        """The values as the field's type holds them."""
        annotation, plain = self.row.model_fields[name].annotation, values.tolist()
        if name in self._pairs:
            return [None if pair != pair else (pair.real, pair.imag) for pair in plain]
        if values.dtype.kind != "f" or annotation is float:
            return list(plain)
        is_count = int in (annotation, *get_args(annotation))
        return [None if value != value else int_if_whole(value) if is_count else value + 0.0 for value in plain]

    def records(self, group: int) -> list[dict[str, Any]]:
        columns = [self._to_field_type(name, column[group]) for name, column in self._columns.items()]
        return [dict(zip(self._columns, values, strict=True)) for values in zip(*columns, strict=True)]

    def _encode(self, name: str, opening: str, closing: str) -> tuple[pl.Series, Array]:
        """The JSON of each distinct value, which pydantic still spells, and each value's place among those."""
        column = self._columns[name]
        # A column that is the same for all groups, or for all of a group's rows, is looked at once.
        unrepeated = column[tuple(slice(None if stride else 1) for stride in column.strides)]
        values = unrepeated.ravel()
        if name in self._pairs:
            distinct, place = np.unique(values, return_inverse=True)
        else:
            place, count = renumber(values.view(np.int64) if values.dtype == float else values.astype(np.int64))
            distinct = np.empty(count, values.dtype)
            distinct[place] = values
        texts = [
            f'{opening}"{name}":{to_json(value).decode()}{closing}' for value in self._to_field_type(name, distinct)
        ]
        place = place.astype(np.min_scalar_type(len(texts))).reshape(unrepeated.shape)
        return pl.Series(name, texts), np.broadcast_to(place, column.shape)

    @cached_property
    def _encoded(self) -> tuple[list[tuple[pl.Series, Array]], list[int]]:
        """Each column as `_encode` gives it, and the bytes of each group's JSON with a comma after every field."""
        first, *_, last = self._columns
        coded = [
            self._encode(name, "{" if name == first else "", "}" if name == last else "") for name in self._columns
        ]
        sizes = sum((texts.str.len_bytes() + 1).to_numpy().take(place).sum(axis=1) for texts, place in coded)
        return coded, np.asarray(sizes).tolist()

    def json_from(self, first: int) -> dict[int, memoryview]:
        """The rows of some groups from `first` on, each as compact JSON without the brackets."""
        (coded, sizes), groups = self._encoded, slice(first, first + math.ceil(_ROWS_AT_ONCE / self.length))
        fields = pl.DataFrame([texts.gather(place[groups].ravel()) for texts, place in coded])
        fields.write_csv(text := io.BytesIO(), include_header=False, quote_style="never", line_terminator=",")
        whole, spans = text.getbuffer(), pairwise(accumulate(sizes[groups], initial=0))
        return {group: whole[start : end - 1] for group, (start, end) in enumerate(spans, first)}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoded"}


def _pack_interval(low: Array, high: Array) -> Array:
    """Both ends as one complex number, which numpy can broadcast and sort like any other."""
    return np.asarray(low + 1j * high)
