"""Extraction results, one JSON file per document, scored against a folder of truth files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harn_eval.refusal import RefusalError, quoted
from harn_eval.sources.batch import STATUS, Batch, Request
from harn_eval.sources.extraction.join import Cell, Join, missed
from harn_eval.sources.extraction.layout import Match, Source, Truths
from harn_eval.sources.extraction.tree import Tree, has_confidence, scored_tree
from harn_eval.sources.logs.log_rows import Row, Rows, as_text
from harn_eval.sources.tables.json_text import json_document

RESULT, CONFIDENCES = "inference_result", "explainability_info"


def read(path: Path, request: Request) -> Iterator[Batch]:
    match = Truths(request.data).match(path)
    return _batch(match.source, *_scored(path, match, request), request)


def _scored(path: Path, match: Match, request: Request) -> tuple[list[Cell] | str, Row]:
    """A result's cells, or why it has none, and its other fields."""
    try:
        result = json_document(path, request)
    except RefusalError as error:
        if error.reason == "invalid_options":
            raise
        result = None
    if not isinstance(result, dict):
        return "unread", {}
    others = {key: result[key] for key in result if key not in (RESULT, CONFIDENCES) and RESULT in result}
    if match.truth is None and not match.is_invented:
        return "no_truth", others
    # Where it cannot parse its assessment, AWS IDP writes 0.5 for every field.
    is_filler = isinstance(about := result.get("metadata"), dict) and about.get("assessment_parsing_succeeded") is False
    trees = result.get(CONFIDENCES)
    if is_filler or not (has_confidence(trees, "confidence") or has_confidence(result, "_confidence")):
        return "no_confidence", others
    extracted = scored_tree(result.get(RESULT, result), trees if isinstance(trees, list) else [trees])
    cells = Join(request.data).cells(extracted, _truth(match.truth, request) if match.truth else None)
    return cells if any(cell.confidence is not None for cell in cells) else "no_joinable_cell", others


def absent_documents(paths: list[Path], request: Request) -> Iterator[Batch]:
    """The cells of truth files with no result. Where `folder` is used, each folder owes every document."""
    truths = Truths(request.data)
    expected = truths.files()
    found: defaultdict[str, set[Path | None]] = defaultdict(set)
    for match in map(truths.match, paths):
        found[match.source.folder if request.wants("folder") else ""].add(match.truth)
    for folder, present in sorted(found.items()):
        for path in sorted(expected.keys() - present):
            # With no result to name the row's file, its truth does.
            file = {"file": path.relative_to(truths.folder).as_posix()}
            yield from _batch(expected[path]._replace(folder=folder), missed(_truth(path, request)), file, request)


def _truth(path: Path, request: Request) -> Tree:
    try:
        truth = json_document(path, Request(request.data, request.wanted))
        if not isinstance(truth, dict):
            raise RefusalError("invalid_record", 'it is not a JSON object. Save it as {"field": value}.')
        return scored_tree(truth.get(RESULT, truth), [])
    except RefusalError as error:
        raise RefusalError(error.reason, f"truth file {path}: {error.detail}") from None


def _batch(source: Source, cells: list[Cell] | str, others: dict[str, Any], request: Request) -> Iterator[Batch]:
    """One row per cell, or for an excluded document one row with the reason."""
    outcomes: list[Row]
    if isinstance(cells, str):
        places, outcomes = (
            ["the document"],
            [{"field": None, "correct": None, "confidence": None, STATUS: cells}],
        )
    else:
        places, outcomes = [f"cell {quoted(cell.address, 200)}" for cell in cells], list(map(_outcome, cells))
    # Folders of one name can hold different runs, and neither their place nor row order should matter.
    digest = hashlib.sha256(ascii(sorted(map(str, outcomes))).encode()).hexdigest()[:16]
    shared: Row = {
        "document": as_text(source.document),
        "folder": as_text(source.folder),
        "run": as_text(" ".join(filter(None, (*source, digest)))),
    }
    rows = Rows(request)
    # A result's `id` and `cost` are the whole document's, and would be taken for each cell's.
    shared |= rows.wanted_fields(others, taken={*shared, "field", STATUS, "id", "cost"})
    rows.rows, rows.places = [shared | outcome for outcome in outcomes], places
    return rows.batches()


def _outcome(cell: Cell) -> Row:
    status = "not_extracted" if cell.correct is None else "unscored" if cell.confidence is None else None
    correct = None if status else cell.correct
    return {"field": as_text(cell.field), "correct": correct, "confidence": cell.confidence, STATUS: status}
