"""Reads rows that are already in memory: records, columns, and Polars, pandas or Arrow tables."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import BATCH_ROWS, INDEX, Column, ColumnPicker, batch_frame, batch_records, locate_from
from harn_eval.formats.nested import LISTS, make_child_path, make_text_series
from harn_eval.refusal import RefusalError, quote

PLAIN_TYPES: dict[type, Any] = {str: pl.String, float: pl.Float64, int: pl.Int64, bool: pl.Boolean}
REMEDY = "Pass a list of dicts, a dict of columns, or a Polars, pandas or Arrow table."


def read_rows(rows: Any, request: Request) -> Iterator[Batch]:
    pandas = sys.modules.get("pandas")
    try:
        if isinstance(rows, pl.DataFrame | pl.LazyFrame):
            yield from batch_frame(rows, request)
        elif pandas and isinstance(rows, pandas.DataFrame):
            yield from _batch_columns(_list_pandas_columns(rows), request)
        elif isinstance(rows, Mapping):
            yield from _batch_columns(_list_columns(rows, ColumnPicker(request)), request)
        elif isinstance(rows, np.ndarray) and rows.dtype.names:
            yield from _batch_columns(
                _list_columns({n: rows[n] for n in rows.dtype.names}, ColumnPicker(request)), request
            )
        elif hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "schema"):
            yield from batch_frame(pl.DataFrame(rows), request)
        elif isinstance(rows, Iterable) and not isinstance(rows, str | bytes):
            yield from batch_records(map(_as_record, rows), request, _make_series, "row", BATCH_ROWS)
        else:
            raise RefusalError("invalid_rows", f"a {type(rows).__name__} is not a table. {REMEDY}")
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise RefusalError("invalid_rows", f"the table cannot be read ({cause}). {REMEDY}") from error


def _as_record(row: Any) -> Any:
    """Name a list of objects by position, as a JSON file's is. A pipeline with `top_k` gives such rows."""
    return dict(enumerate(row)) if type(row) is list and row and isinstance(row[0], Mapping) else row


def _list_pandas_columns(frame: Any) -> list[tuple[Any, Any]]:
    columns = [(_join_levels(name), column.array) for name, column in frame.items()]
    taken = {name for name, _ in columns}
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in taken:
            columns.append((name, frame.index.get_level_values(level).array))
    # The row numbers of a shuffled or filtered frame still name its rows.
    if list(frame.index.names) == [None] and not frame.index.equals(sys.modules["pandas"].RangeIndex(len(frame))):
        columns.append((INDEX, frame.index.array))
    return columns


def _join_levels(name: Any) -> Any:
    return ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name


def _batch_columns(columns: list[tuple[Any, Any]], request: Request) -> Iterator[Batch]:
    picker, height = ColumnPicker(request), _check_lengths(columns)
    size = request.most_rows or BATCH_ROWS
    for start in range(0, max(height, 1), size):
        picked: list[Column] = []
        for name, column in columns:
            path = make_child_path("", name)
            if picker.needs(path) or picker.all_columns:
                # A pandas Series is sliced by position only through `iloc`.
                picked += _pick_column(picker, path, getattr(column, "iloc", column)[start : start + size])
            else:
                picker.note_unread(path)
        yield picker.batch(picked, min(size, height - start), locate_from(start))


def _list_columns(given: Mapping[Any, Any], picker: ColumnPicker) -> list[tuple[Any, Any]]:
    """List a dict's columns. Any library's matrix becomes a NumPy array, and one of width 1 a plain column."""
    used = {name: column for name, column in given.items() if picker.needs(make_child_path("", name))}
    _refuse_other_indexes(used)
    # Beside sets of labels, a list of one label is a set too.
    widths = {name: set(map(len, rows)) for name, rows in used.items() if _is_list_of_lists(rows)}
    has_sets = any(len(sizes) > 1 for sizes in widths.values())
    columns: list[tuple[Any, Any]] = []
    for name, column in given.items():
        is_matrix = name in used and len(getattr(column, "shape", ())) > 1
        is_whole = not picker.has_wanted_children(make_child_path("", name))
        if is_matrix and hasattr(column, "iloc") and column.shape[1] > 1 and list(column) != [*range(column.shape[1])]:
            # Their names, and not their order, say which class is which.
            columns += [(f"{name}.{label}", values.array) for label, values in column.items()]
        elif is_matrix:
            column = column.detach().cpu() if hasattr(column, "detach") else column  # PyTorch
            matrix = column if np.ma.isMaskedArray(column) else np.asarray(column)
            columns.append((name, matrix.ravel() if is_whole and matrix.size == len(matrix) else matrix))
        else:
            is_column = is_whole and widths.get(name) == {1} and not has_sets
            columns.append((name, [row[0] for row in column] if is_column else column))
    return columns


def _is_list_of_lists(rows: Any) -> bool:
    return isinstance(rows, list | tuple) and all(isinstance(row, LISTS) and getattr(row, "ndim", 1) for row in rows)


def _refuse_other_indexes(columns: Mapping[Any, Any]) -> None:
    """Refuse Series with different indexes: pandas would pair their values by index, and lists by position."""
    indexes = [(name, column.index) for name, column in columns.items() if hasattr(column, "iloc")]
    if differing := [name for name, index in indexes if not index.equals(indexes[0][1])]:
        cause = f"columns {quote(indexes[0][0])} and {quote(differing[0])} have different pandas indexes"
        remedy = "Pass pandas.DataFrame(columns) to pair their values by index, or .to_numpy() of each for their order."
        raise RefusalError("invalid_rows", f"{cause}. {remedy}")


def _check_lengths(columns: list[tuple[Any, Any]]) -> int:
    for name, column in columns:
        is_array = hasattr(column, "__array__") and getattr(column, "ndim", 1) > 0
        if not (is_array or isinstance(column, list | tuple | range)):
            detail = f"column {quote(name)} is a {type(column).__name__}. Give a list or an array for each."
            raise RefusalError("invalid_rows", detail)
        if len(column) != len(columns[0][1]):
            raise RefusalError(
                "invalid_rows",
                f"column {quote(name)} has {len(column):,} values and {quote(columns[0][0])} has "
                f"{len(columns[0][1]):,}. Give every column one value for each row.",
            )
    return len(columns[0][1]) if columns else 0


def _pick_column(picker: ColumnPicker, path: str, column: Any) -> Iterable[Column]:
    typed = (
        _convert_directly(column) if not picker.has_wanted_children(path) or getattr(column, "ndim", 1) == 2 else None
    )
    if typed is not None:
        return [(name, _nan_as_null(part)) for name, part in picker.select_from(typed.to_frame(path))]
    values = _as_list(column)
    if picker.holds_probabilities(path) and (matrix := _stack_rows(values)) is not None:
        return [(path, matrix)]
    to_series = _make_categorical if str(getattr(column, "dtype", "")) == "category" else _make_series
    copies = [(name, _make_series(values))] if (name := picker.name_passed_through(path)) else []
    return [*copies, *picker.from_values(path, values, to_series)]


def _convert_directly(column: Any) -> pl.Series | None:
    """Convert a column to Polars if that needs no Python loop over its values. Otherwise return None."""
    if isinstance(column, pl.Series):
        return column
    column = getattr(column, "array", column)
    if type(column).__name__ == "NumpyExtensionArray":
        column = column.to_numpy()
    if type(column) is np.ndarray and column.ndim <= 2 and column.dtype.kind in "biuf":
        return pl.Series(column) if column.dtype.isnative and column.itemsize <= 8 else None
    # pandas keeps text in Arrow arrays when pyarrow is installed.
    if getattr(getattr(column, "dtype", None), "storage", None) == "pyarrow":
        column = column.__arrow_array__()
    if hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__"):
        return pl.Series(column)
    if hasattr(column, "tz"):
        times = pl.Series(column.to_numpy(dtype="datetime64[us]"))
        # A zone that Polars has no name for goes as text, with its offset.
        with suppress(pl.exceptions.PolarsError):
            return times if column.tz is None else times.dt.convert_time_zone(str(column.tz))
    return None


def _stack_rows(values: list[Any]) -> pl.Series | None:
    """Make a matrix of equally long lists of floats, any of which may be missing. Return None for other values."""
    rows = [row for row in values if row is not None]
    if not _is_list_of_lists(rows) or len(set(map(len, rows))) != 1:
        return None
    kinds = set(map(type, chain.from_iterable(rows)))
    if len(kinds) != 1 or kinds.pop() not in (float, np.float16, np.float32, np.float64):
        return None
    is_present = pl.Series([row is not None for row in values])
    return pl.Series(np.array(rows)).gather(is_present.cum_sum().set(~is_present, None) - 1)


def _as_list(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return list(column)
    dtype = getattr(getattr(column, "categories", column), "dtype", None)
    if str(dtype).lower() in ("float16", "float32"):
        # As Python floats they would gain digits, and a 32-bit 0.9 would fall below a threshold of 0.9.
        return list(np.ma.filled(column, np.nan) if np.ma.isMaskedArray(column) else np.asarray(column))
    if hasattr(column, "isna"):
        column = np.where(column.isna(), np.array(None), column.astype(object))
    elif isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = column.astype("datetime64[us]")
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _make_series(values: Sequence[Any]) -> pl.Series:
    """Make a typed column if the values have one plain type, and otherwise a text column."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and (dtype := PLAIN_TYPES.get(kinds.pop())):
        with suppress(OverflowError, TypeError, UnicodeError):
            return _nan_as_null(pl.Series(values, dtype=dtype))
    return make_text_series(list(values))


def _make_categorical(values: list[Any]) -> pl.Series:
    """Convert the values of a pandas Categorical, which are names even where they are numbers."""
    return make_text_series(values).cast(pl.Categorical)


def _nan_as_null(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() and column.is_nan().any() else column
