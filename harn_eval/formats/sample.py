"""The first rows of a source with every column that it has, for finding out which column is which."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from harn_eval.formats.batch import SAMPLE_BYTES, Request
from harn_eval.formats.columns import select_source_columns
from harn_eval.formats.memory import read_rows
from harn_eval.formats.nested import DEEPEST_PATH, get_children, make_child_path, make_text_series, parse_cell
from harn_eval.formats.readers import preview_file, read_file

SAMPLE_ROWS = 2000
# They are spread over so many times as many, since a file that is sorted by label begins with one class.
_SPREAD = 10
# A wide table gives fewer rows.
_MOST_CELLS, _FEWEST_ROWS = 300_000, 100
# So do long rows in memory, of which about this much is read at once.
_MEMORY_BYTES = 4 << 20
# Of a list or an object inside a cell, only so many items become columns.
MOST_ITEMS, MOST_FIELDS = 10, 100
# So that keys which are data, such as names, cannot make a column for each row.
MOST_INNER_COLUMNS = 300


def sample_columns(source: Path | Any, request: Request, rows: int = SAMPLE_ROWS) -> pl.DataFrame:
    """Some early rows of a file or of a table in memory, as text.

    A column of objects or lists is followed by a column for each value inside it, under the dotted name that reads
    that value. `request.wanted` only helps to find the header, and should hold the usual names.
    """
    usual_names = frozenset(name for name in request.wanted if "." not in name)
    request = replace(request.without_progress(), wanted=usual_names, all_columns=True, distinct_rows=False)
    request = replace(request, most_rows=_SPREAD * rows, block_bytes=SAMPLE_BYTES)
    if not isinstance(source, Path):
        row_bytes = next(read_rows(source, replace(request, most_rows=1))).frame.estimated_size()
        most_rows = min(_SPREAD * rows, max(_MEMORY_BYTES // int(row_bytes or 1), _FEWEST_ROWS))
        batches = read_rows(source, replace(request, most_rows=most_rows))
    elif preview := preview_file(source, request):
        batches = iter([preview])
    else:
        batches = read_file(source, request)
    # Long rows give fewer, so that the time does not depend on the file.
    frames = [select_source_columns(batch, request) for batch in islice(batches, 2)]
    first_rows = pl.concat(frames, how="diagonal_relaxed").head(_SPREAD * rows) if frames else pl.DataFrame()
    rows = min(rows, max(_MOST_CELLS // (first_rows.width or 1), _FEWEST_ROWS))
    step = -(-len(first_rows) // rows) or 1
    sample = first_rows[np.arange(0, len(first_rows), step)]  # `gather_every` is slow on a wide table.
    columns: dict[str, pl.Series] = {}
    for column in sample:
        if _holds_only_numbers(column):
            columns[column.name] = column.cast(pl.String)
            continue
        cells = column.to_list()
        columns[column.name] = make_text_series(cells)
        for name, values in islice(_list_inner_columns(column.name, cells), MOST_INNER_COLUMNS):
            columns.setdefault(name, make_text_series(values))
    return pl.DataFrame(columns)


def _holds_only_numbers(column: pl.Series) -> bool:
    """They have nothing inside them, so no cell needs to be looked at in Python."""
    if column.dtype == pl.String:
        return column.cast(pl.Float64, strict=False).count() == column.count()
    return column.dtype.is_integer() or (column.dtype.is_float() and not np.isnan(column.to_numpy()).any())


def _list_inner_columns(path: str, cells: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """The single values inside the cells, at any depth."""
    parents = [get_children(parse_cell(cell)) for cell in cells] if path.count(".") < DEEPEST_PATH else []
    keys = dict.fromkeys(key for parent in parents for key in islice(parent, MOST_FIELDS))
    shown = (key for key in keys if not isinstance(key, int) or key < MOST_ITEMS)
    for key in islice(shown, MOST_FIELDS):
        name, values = make_child_path(path, key), [parent.get(key) for parent in parents]
        if any(value is not None and not isinstance(value, dict | list | tuple) for value in values):
            yield name, values
        yield from _list_inner_columns(name, values)
