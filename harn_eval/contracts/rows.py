"""A list of small contracts that are built only when read, and its JSON. Thousands of groups have millions of them."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar, get_args

from pydantic import BaseModel, GetPydanticSchema
from pydantic_core import core_schema, to_json

if TYPE_CHECKING:
    import polars as pl

Row = TypeVar("Row", bound=BaseModel)
# From this many rows on, Polars writes a table sooner than pydantic does.
_LARGE_TABLE = 2000


class _TableLike(Protocol[Row]):
    """`tables.Table`, which is not imported since loading a policy must not load numpy and Polars."""

    row: type[Row]
    groups: int
    length: int

    def records(self, group: int) -> list[dict[str, Any]]: ...

    def json_from(self, first: int) -> dict[int, memoryview]: ...


class ResultTable(Sequence[Row]):
    """A table in a report, as a sequence of its rows."""

    def to_frame(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame([row.model_dump(mode="json") for row in self], infer_schema_length=None)


class _RowsFromJson(list[Row], ResultTable[Row]):
    """A table that was read from JSON."""


class Rows(ResultTable[Row]):
    """One group's rows of a table, built when they are first read."""

    def __init__(self, table: _TableLike[Row], group: int) -> None:
        self.table, self.group = table, group

    @cached_property
    def _built(self) -> list[Row]:
        return [self.table.row(**record) for record in self.table.records(self.group)]

    def __len__(self) -> int:
        return self.table.length

    def __getitem__(self, where: Any) -> Any:
        return self._built[where]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._built)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Rows) and self._built == list(other)

    def __repr__(self) -> str:
        return repr(self._built)


@dataclass
class _DeferredTables:
    """What stands in the JSON for the rows of large tables, and those rows in order."""

    token: str = field(default_factory=secrets.token_hex)
    rows: list[Rows[Any]] = field(default_factory=list)


def _serialize(rows: Any, as_list: Any, info: Any) -> Any:
    if not isinstance(rows, Rows) or info.include or info.exclude or info.exclude_none:
        return as_list(list(rows))
    if isinstance(info.context, _DeferredTables) and rows.table.groups * len(rows) >= _LARGE_TABLE:
        info.context.rows.append(rows)
        return [info.context.token]
    return rows.table.records(rows.group)


def _build_schema(source: Any, handler: Any) -> core_schema.CoreSchema:
    as_list = core_schema.list_schema(handler.generate_schema(get_args(source)[0]))
    return core_schema.no_info_wrap_validator_function(
        lambda rows, validate: rows if isinstance(rows, Rows) else _RowsFromJson(validate(rows)),
        as_list,
        serialization=core_schema.wrap_serializer_function_ser_schema(_serialize, schema=as_list, info_arg=True),
    )


# The type of a field that takes `Rows` as well as a list. In JSON it is a list.
Listed = Annotated[ResultTable[Row], GetPydanticSchema(_build_schema)]


def json_parts(content: Any, indent: int | None = None) -> Iterator[bytes | memoryview]:
    """What `to_json` gives, in pieces. Large tables are written a part at a time, so the whole is never in memory."""
    placeholders = _DeferredTables()
    text = to_json(content, indent=indent, context=None if indent else placeholders)
    token, start = to_json(placeholders.token), 0
    # The JSON of each table's next groups. Tables may take turns, as those of two selectors do.
    ready: defaultdict[_TableLike[Any], dict[int, memoryview]] = defaultdict(dict)
    for rows in placeholders.rows:
        if rows.group not in ready[rows.table]:
            ready[rows.table] = rows.table.json_from(rows.group)
        gap = text.index(token, start)
        yield text[start:gap]
        yield ready[rows.table].pop(rows.group)
        start = gap + len(token)
    yield text[start:]
