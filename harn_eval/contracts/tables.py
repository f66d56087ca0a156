"""Lists of small contracts, kept as columns. Thousands of groups have millions of rows, and few are ever looked at."""

import io
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar, get_args

import numpy as np
import polars as pl
from pydantic import BaseModel, GetPydanticSchema
from pydantic_core import core_schema, to_json

from harn_eval.stats.counts import Array, numbered, tidy

Row = TypeVar("Row", bound=BaseModel)
# From this many rows on, Polars writes a table sooner than pydantic does.
_LARGE_TABLE = 2000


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


class Rows(Sequence[Row]):
    """One group's rows of a table, built when they are first read."""

    def __init__(self, table: Table[Row], group: int) -> None:
        self.table, self.group = table, group

    @cached_property
    def _built(self) -> list[Row]:
        return [self.table.row(**record) for record in self.table.records(self.group)]

    def __len__(self) -> int:
        return int(self.table.length)

    def __getitem__(self, where: Any) -> Any:
        return self._built[where]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._built)

    def __add__(self, other: Sequence[Row]) -> list[Row]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Row]) -> list[Row]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Rows) and self._built == list(other)

    def __repr__(self) -> str:
        return repr(self._built)


@dataclass
class _Gaps:
    """What stands in the JSON for the rows of large tables, and those rows in order."""

    mark: str = field(default_factory=secrets.token_hex)
    rows: list[Rows[Any]] = field(default_factory=list)


def _serialized(rows: Any, as_list: Any, info: Any) -> Any:
    if not isinstance(rows, Rows) or info.include or info.exclude or info.exclude_none:
        return as_list(list(rows))
    if isinstance(info.context, _Gaps) and rows.table.groups * len(rows) >= _LARGE_TABLE:
        info.context.rows.append(rows)
        return [info.context.mark]
    return rows.table.records(rows.group)


def _schema(source: Any, handler: Any) -> core_schema.CoreSchema:
    as_list = core_schema.list_schema(handler.generate_schema(get_args(source)[0]))
    return core_schema.no_info_wrap_validator_function(
        lambda rows, validate: rows if isinstance(rows, Rows) else validate(rows),
        as_list,
        serialization=core_schema.wrap_serializer_function_ser_schema(_serialized, schema=as_list, info_arg=True),
    )


# The type of a field that takes `Rows` as well as a list. In JSON it is a list.
Listed = Annotated[Sequence[Row], GetPydanticSchema(_schema)]


def json_parts(content: Any, indent: int | None = None) -> Iterator[bytes | memoryview]:
    """What `to_json` gives, in pieces. A large table is written out once, however often it is asked for."""
    gaps = _Gaps()
    first, *others = to_json(content, indent=indent, context=None if indent else gaps).split(to_json(gaps.mark))
    yield first
    for rows, text in zip(gaps.rows, others, strict=True):
        yield rows.table.json[rows.group]
        yield text
