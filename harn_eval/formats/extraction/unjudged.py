"""A new extraction result, which has no truth: one row for each of its cells, for a policy to decide."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from harn_eval.formats.batch import FIELD, IS_EMPTY, STATUS, Batch, Request
from harn_eval.formats.columns import text_series
from harn_eval.formats.extraction.layout import find_source
from harn_eval.formats.extraction.results import get_other_fields, read_extraction
from harn_eval.formats.extraction.tree import Leaf, Tree, join_path
from harn_eval.formats.json.text import read_json
from harn_eval.formats.logs.records import Rows
from harn_eval.refusal import RefusalError, quoted


def _list_cells(tree: Tree | None, field: str = "", address: str = "") -> Iterator[tuple[str, str, Leaf]]:
    if isinstance(tree, Leaf):
        yield address, field, tree
    elif isinstance(tree, dict):
        for key, child in tree.items():
            yield from _list_cells(child, join_path(field, key), join_path(address, key))
    else:
        for index, item in enumerate(tree or []):
            yield from _list_cells(item, field, f"{address}[{index}]")


def read(path: Path, name: str, request: Request) -> Batch:
    """A usual field that the result lacks gives a row with no confidence, and so does a document that has none."""
    try:
        result = read_json(path, request)
        if not isinstance(result, dict):
            raise RefusalError("invalid_record", "it is not a JSON object, as an extraction result is. Leave it out.")
        cells = list(_list_cells(read_extraction(result)))
    except RefusalError as error:
        raise error.at(str(path)) from None
    extracted = {field for _, field, _ in cells}
    lacking = [field for field in request.usual_fields if field not in extracted] if cells else [""]
    cells += [(field, field, Leaf(None, None)) for field in lacking]
    source, fields = find_source(path), Rows(request)
    place = "/".join(filter(None, (source.document, source.section)))
    texts: dict[str, list[Any]] = {
        "id": [f"{place}:{address}" for address, _, _ in cells],
        "file": [name] * len(cells),
        "folder": [source.folder] * len(cells),
        "document": [source.document] * len(cells),
        "run": [name] * len(cells),
        FIELD: [field for _, field, _ in cells],
        "value": [leaf.value for _, _, leaf in cells],
    }
    frame = pl.DataFrame({column: text_series(values) for column, values in texts.items()}).with_columns(
        pl.Series("confidence", [leaf.confidence for _, _, leaf in cells], pl.Float64),
        pl.Series(IS_EMPTY, [leaf.value is None for _, _, leaf in cells]),
    )
    # No certificate counts a cell that has no confidence, not even one whose fitted score needs none.
    frame = frame.with_columns(pl.when(pl.col("confidence").is_null()).then(pl.lit("unscored")).alias(STATUS))
    others = fields.wanted_fields(get_other_fields(result), frame.columns)
    frame = frame.with_columns(pl.lit(value, pl.String).alias(key) for key, value in others.items())
    unread = fields.unread(frame.columns)
    return Batch(frame, lambda row: f"{path}, cell {quoted(cells[row][0], 200)}", unread, scored=True)
