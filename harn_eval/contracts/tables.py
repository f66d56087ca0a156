"""The rows of one contract for many groups, kept as columns."""

import io
from functools import cached_property
from typing import Any, Generic, get_args

import numpy as np
import polars as pl
from pydantic_core import to_json

from harn_eval.contracts.rows import Row
from harn_eval.stats.counts import Array, numbered, tidy


class Table(Generic[Row]):
    """A column for each field of `row`, with an axis of groups and one of rows. NaN is null; an interval is a pair."""

    def __init__(self, row: type[Row], **columns: Array | tuple[Array, Array]) -> None:
        self.row, self._pairs = row, {name for name, column in columns.items() if isinstance(column, tuple)}
        own = [_paired(*columns[name]) if name in self._pairs else columns[name] for name in row.model_fields]
        self._columns = dict(zip(row.model_fields, np.broadcast_arrays(*own), strict=True))
        self.groups, self.length = next(iter(self._columns.values())).shape

    def _plain(self, name: str, values: Array) -> list[Any]:
        """The values as the field's type holds them."""
        annotation, plain = self.row.model_fields[name].annotation, values.tolist()
        if name in self._pairs:
            return [None if pair != pair else (pair.real, pair.imag) for pair in plain]
        if values.dtype.kind != "f" or annotation is float:
            return list(plain)
        is_count = int in (annotation, *get_args(annotation))
        return [None if value != value else tidy(value) if is_count else value + 0.0 for value in plain]

    def records(self, group: int) -> list[dict[str, Any]]:
        columns = [self._plain(name, column[group]) for name, column in self._columns.items()]
        return [dict(zip(self._columns, values, strict=True)) for values in zip(*columns, strict=True)]

    def _texts(self, name: str, opening: str, closing: str) -> pl.Series:
        """Each value's JSON. Pydantic still spells it, but only once for each distinct value."""
        column = self._columns[name]
        # A column that is the same for all groups, or for all of a group's rows, is looked at once.
        own = column[tuple(slice(None if stride else 1) for stride in column.strides)]
        values = own.ravel()
        if name in self._pairs:
            distinct, place = np.unique(values, return_inverse=True)
        else:
            place, count = numbered(values.view(np.int64) if values.dtype == float else values.astype(np.int64))
            distinct = np.empty(count, values.dtype)
            distinct[place] = values
        texts = [f'{opening}"{name}":{to_json(value).decode()}{closing}' for value in self._plain(name, distinct)]
        return pl.Series(name, texts).gather(
            np.broadcast_to(place.astype(np.uint32).reshape(own.shape), column.shape).ravel()
        )

    @cached_property
    def json(self) -> list[memoryview]:
        """Each group's rows as compact JSON, without the brackets."""
        first, *_, last = self._columns
        fields = pl.DataFrame(
            [self._texts(name, "{" * (name == first), "}" * (name == last)) for name in self._columns]
        )
        fields.write_csv(text := io.BytesIO(), include_header=False, quote_style="never", line_terminator=",")
        sizes = fields.select(pl.sum_horizontal(pl.all().str.len_bytes()) + fields.width).to_series().to_numpy()
        ends, whole = sizes.reshape(self.groups, -1).sum(axis=1).cumsum().tolist(), memoryview(text.getvalue())
        return [whole[start : end - 1] for start, end in zip([0, *ends], ends, strict=False)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "json"}


def _paired(low: Array, high: Array) -> Array:
    """Both ends as one complex number, which numpy can broadcast and sort like any other."""
    return np.asarray(low + 1j * high)
