"""What the readers of logs and results share: checking a record's layout, and making a batch."""

from collections.abc import Container, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import polars as pl
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from harn_eval.column_names import fold
from harn_eval.formats.batch import OPTIONS, OTHER_TEXTS, RECORD, Batch, Request
from harn_eval.formats.columns import MOST_UNREAD, ColumnPicker
from harn_eval.formats.logs.answer_text import PARTS, WRITTEN
from harn_eval.formats.nested import as_text, get_children, list_paths, parse_cell
from harn_eval.refusal import RefusalError, quote

Row = dict[str, Any]
# Every other column is text.
TYPES: dict[str, Any] = {
    "confidence": pl.Float64,
    "correct": pl.Boolean,
    "abstained": pl.Boolean,
    "count": pl.Int64,
    RECORD: pl.Int64,
    OPTIONS: pl.List(pl.Float64),
    OTHER_TEXTS: pl.Struct({WRITTEN: pl.List(pl.String)} | dict.fromkeys(PARTS, pl.String)),
}


class LogSchema(BaseModel):
    """The fields that we read from another tool's record. Other keys are ignored."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


L = TypeVar("L", bound=LogSchema)


def validate(layout: type[L], record: Any, place: str, kind: str) -> L:
    try:
        return layout.model_validate(record)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "the record"
        cause = "should be a JSON object" if fault["type"] == "model_type" else fault["msg"].lower()
        raise RefusalError(
            "invalid_record",
            f"{place}: not {kind} ({key}: {cause}). Use the file as its tool wrote it, or set data.format.",
        ) from None


def parse_first_record(head: bytes) -> Row:
    """Parse as much of a file's first JSON object as its head holds."""
    try:
        # Half a surrogate pair would stop this parser.
        record = from_json(head.replace(b"\\ud", b"\\u0"), allow_partial=True)
    except ValueError:
        return {}
    record = record[0] if isinstance(record, list) and record else record
    return record if isinstance(record, dict) else {}


def as_confidence(value: Any, place: str) -> float:
    """Convert a stored confidence to a number. Its range and scale are checked later, as for any table."""
    try:
        return float(str(value))
    except ValueError:
        detail = f"{place}: the confidence {quote(value)} is not a number. Save it as one, such as 0.95."
        raise RefusalError("invalid_confidence", detail) from None


def flatten(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class RowBuffer:
    """Collects a file's rows, each with its place and the wanted fields of its record."""

    def __init__(self, request: Request) -> None:
        self.rows: list[Row] = []
        self.places: list[str] = []
        self._request = request
        self._picker = ColumnPicker(request)
        self._wanted: dict[str, bool] = {}
        self._seen: list[str] = []

    def pick_fields(self, record: Mapping[str, Any], taken: Container[str]) -> Row:
        fields = {}
        for name, value in self._walk_fields(record):
            if name not in self._wanted:
                # A record's `id` or `Confidence` must not rival the column that the reader made.
                is_free = fold(name) not in taken and fold(name) not in TYPES
                self._wanted[name] = is_free and (self._request.wants(name) or bool(self._request.most_rows))
                self._seen += islice(list_paths(name, value), MOST_UNREAD)
            if self._wanted[name]:
                fields[name] = as_text(value)
        return fields

    def _walk_fields(self, record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Flatten a record, going also into the lists and texts that a wanted name continues into."""
        for name, value in flatten(record, prefix):
            if self._picker.has_wanted_children(name) and (children := get_children(parse_cell(value))):
                yield from self._walk_fields(children, f"{name}.")
            else:
                yield name, value

    def list_unread(self, columns: Container[str]) -> tuple[str, ...]:
        return tuple(name for name in self._seen if name not in columns)

    def add(self, place: str, row: Row, record: Mapping[str, Any]) -> None:
        self.rows.append(self.pick_fields(record, taken=row) | row)
        self.places.append(place)

    def batches(
        self, group_by: tuple[str, ...] | None = None, *, computed: bool = False, from_output: bool = False
    ) -> Iterator[Batch]:
        if not self.rows:
            return
        names = dict.fromkeys(name for row in self.rows for name in row)
        columns = {name: [row.get(name) for row in self.rows] for name in names}
        types = TYPES | {"confidence": pl.String} if from_output and not computed else TYPES
        frame = pl.DataFrame(columns, {name: types.get(name, pl.String) for name in names})
        unread = self.list_unread(names)
        yield Batch(frame, self.places.__getitem__, unread, group_by, computed, scored=True, from_output=from_output)
