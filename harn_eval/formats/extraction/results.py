"""Reads extraction results, one JSON file per document: scored against a folder of truth files, or new ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import polars as pl

from harn_eval.formats.batch import FIELD, IS_EMPTY, STATUS, Batch, Request
from harn_eval.formats.extraction.documents import Document, batch_documents
from harn_eval.formats.extraction.join import Cell, TruthJoiner, list_missed_cells
from harn_eval.formats.extraction.layout import TruthFolder, TruthMatch, name_document
from harn_eval.formats.extraction.tree import Leaf, Tree, build_tree, has_confidence, list_leaves
from harn_eval.formats.json.text import read_json
from harn_eval.formats.logs.records import Row, RowBuffer
from harn_eval.formats.nested import make_text_series
from harn_eval.refusal import RefusalError, quote

RESULT, CONFIDENCES = "inference_result", "explainability_info"


def read(path: Path, request: Request) -> Iterator[Batch]:
    match = TruthFolder(request.options).match(path)
    document = Document(match.source, *_score_result(path, match, TruthJoiner(request.options), request))
    return batch_documents([document], request)


def read_results(files: Mapping[Path, Row], request: Request, every_result: Sequence[Path] = ()) -> Iterator[Batch]:
    """Yield the cells of these results. Each path comes with the columns that its name gives, `file` among them.

    With `data.truth` the cells are scored, and each batch names its files in `file_spans`. The documents that have
    no file in `every_result` follow. A Dask worker, which reads only some results, leaves that argument out.
    """
    if not request.options.truth:
        yield from (_read_unscored(path, columns["file"], request) for path, columns in files.items())
        return
    truths, join = TruthFolder(request.options), TruthJoiner(request.options)

    def score(path: Path) -> Document:
        try:
            match = truths.match(path)
            cells, others = _score_result(path, match, join, request)
        except RefusalError as error:
            raise error.at(str(path)) from None
        return Document(match.source, cells, files[path] | others, path)

    yield from batch_documents(map(score, files), request)
    if every_result:
        yield from read_absent_documents(list(every_result), request)


def _score_result(path: Path, match: TruthMatch, join: TruthJoiner, request: Request) -> tuple[list[Cell] | str, Row]:
    """Return a result's scored cells, or the reason that it has none, and its other fields."""
    try:
        result = read_json(path, request)
    except RefusalError as error:
        if error.reason == "invalid_options":
            raise
        result = None
    if not isinstance(result, dict):
        return "unread", {}
    others = _get_other_fields(result)
    if match.truth is None and not match.is_invented:
        return "no_truth", others
    if (extracted := _read_extraction(result)) is None:
        return "no_confidence", others
    cells = join.score_cells(extracted, _read_truth(match.truth, request) if match.truth else None)
    return cells if any(cell.confidence is not None for cell in cells) else "no_joinable_cell", others


def _get_other_fields(result: Row) -> Row:
    return {key: result[key] for key in result if key not in (RESULT, CONFIDENCES) and RESULT in result}


def _read_extraction(result: Row) -> Tree | None:
    """Build a result's tree, or return None if it has no confidence."""
    # Where it cannot parse its assessment, AWS IDP writes 0.5 for every field.
    is_placeholder = (
        isinstance(about := result.get("metadata"), dict) and about.get("assessment_parsing_succeeded") is False
    )
    trees = result.get(CONFIDENCES)
    if is_placeholder or not (has_confidence(trees, "confidence") or has_confidence(result, "_confidence")):
        return None
    return build_tree(result.get(RESULT, result), trees if isinstance(trees, list) else [trees])


def read_absent_documents(paths: list[Path], request: Request) -> Iterator[Batch]:
    """Yield the cells of truth files that have no result. If `folder` is used, each folder needs every document."""
    truths = TruthFolder(request.options)
    expected = truths.list_files()
    found: defaultdict[str, set[Path | None]] = defaultdict(set)
    for match in map(truths.match, paths):
        found[match.source.folder if request.wants("folder") else ""].add(match.truth)
    if expected and not any(path for present in found.values() for path in present):
        example = quote(min(expected).relative_to(truths.folder).as_posix(), 200)
        detail = f"{paths[0]}: no result has a truth file. In data.truth, the first is {example}."
        raise RefusalError("missing_label", f"{detail} Give each the name of its result, with the same prefix or none.")

    def make_document(folder: str, path: Path) -> Document:
        # With no result to name the row's file, its truth does.
        file = {"file": path.relative_to(truths.folder).as_posix()}
        return Document(expected[path]._replace(folder=folder), list_missed_cells(_read_truth(path, request)), file)

    absent = ((folder, path) for folder in sorted(found) for path in sorted(expected.keys() - found[folder]))
    return batch_documents(starmap(make_document, absent), request)


def _read_truth(path: Path, request: Request) -> Tree:
    try:
        truth = read_json(path, Request(request.options, request.wanted))
        if not isinstance(truth, dict):
            raise RefusalError("invalid_record", 'it is not a JSON object. Save it as {"field": value}.')
        return build_tree(truth.get(RESULT, truth), [])
    except RefusalError as error:
        raise RefusalError(error.reason, f"truth file {path}: {error.detail}") from None


def _read_unscored(path: Path, name: str, request: Request) -> Batch:
    """Read a new result, which has no truth, for a policy to decide.

    A usual field that it lacks gives a row with no confidence, and so does a result that has no confidence at all.
    """
    try:
        result = read_json(path, request)
        if not isinstance(result, dict):
            raise RefusalError("invalid_record", "it is not a JSON object, as an extraction result is. Leave it out.")
        tree = _read_extraction(result)
    except RefusalError as error:
        raise error.at(str(path)) from None
    addresses = [address for address, _ in list_leaves(tree, with_positions=True)]
    cells = [(address, field, leaf) for address, (field, leaf) in zip(addresses, list_leaves(tree), strict=True)]
    extracted = {field for _, field, _ in cells}
    lacking = [field for field in request.usual_fields if field not in extracted] if cells else [""]
    cells += [(field, field, Leaf(None, None)) for field in lacking]
    source, fields = name_document(path), RowBuffer(request)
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
    frame = pl.DataFrame({column: make_text_series(values) for column, values in texts.items()}).with_columns(
        pl.Series("confidence", [leaf.confidence for _, _, leaf in cells], pl.Float64),
        pl.Series(IS_EMPTY, [leaf.value is None for _, _, leaf in cells]),
    )
    # No certificate counts a cell that has no confidence, not even one whose fitted score needs none.
    frame = frame.with_columns(pl.when(pl.col("confidence").is_null()).then(pl.lit("unscored")).alias(STATUS))
    others = fields.pick_fields(_get_other_fields(result), frame.columns)
    frame = frame.with_columns(pl.lit(value, pl.String).alias(key) for key, value in others.items())
    unread = fields.list_unread(frame.columns)
    return Batch(frame, lambda row: f"{path}, cell {quote(cells[row][0], 200)}", unread, scored=True)
