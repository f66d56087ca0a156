"""A new extraction result, which has no truth: one row for each of its cells, for a policy to decide."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from harn_eval.formats.batch import IS_EMPTY, STATUS, Batch, Request
from harn_eval.formats.columns import as_text
from harn_eval.formats.extraction.layout import find_source
from harn_eval.formats.extraction.results import get_other_fields, read_extraction
from harn_eval.formats.extraction.tree import Leaf, Tree, join_path
from harn_eval.formats.json.text import read_json
from harn_eval.formats.logs.records import Rows
from harn_eval.refusal import RefusalError, quoted

_TEXTS = ("id", "file", "folder", "document", "run", "field", "value")


def _cells(tree: Tree | None, field: str = "", address: str = "") -> Iterator[tuple[str, str, Leaf]]:
    if isinstance(tree, Leaf):
        yield address, field, tree
    elif isinstance(tree, dict):
        for key, child in tree.items():
            yield from _cells(child, join_path(field, key), join_path(address, key))
    else:
        for index, item in enumerate(tree or []):
            yield from _cells(item, field, f"{address}[{index}]")


def read(path: Path, name: str, request: Request) -> Batch:
    """A document with no confidence gives one row, which has none either."""
    try:
        result = read_json(path, request)
        if not isinstance(result, dict):
            raise RefusalError("invalid_record", "it is not a JSON object, as an extraction result is. Leave it out.")
        cells = list(_cells(read_extraction(result))) or [("", "", Leaf(None, None))]
    except RefusalError as error:
        raise error.at(str(path)) from None
    source, fields = find_source(path), Rows(request)
    place = "/".join(filter(None, (source.document, source.section)))
    rows = [
        (
            *map(as_text, (f"{place}:{address}", name, source.folder, source.document, name, field, leaf.value)),
            leaf.confidence,
        )
        for address, field, leaf in cells
    ]
    frame = pl.DataFrame(rows, dict.fromkeys(_TEXTS, pl.String()) | {"confidence": pl.Float64()}, orient="row")
    # No certificate counts a cell that has no confidence, not even one whose fitted score needs none.
    status = pl.when(pl.col("confidence").is_null()).then(pl.lit("unscored")).alias(STATUS)
    frame = frame.with_columns(pl.Series(IS_EMPTY, [leaf.value is None for _, _, leaf in cells]), status)
    others = fields.wanted_fields(get_other_fields(result), frame.columns)
    frame = frame.with_columns(pl.lit(value, pl.String).alias(key) for key, value in others.items())
    unread = fields.unread(frame.columns)
    return Batch(frame, lambda row: f"{path}, cell {quoted(cells[row][0], 200)}", unread, scored=True)
