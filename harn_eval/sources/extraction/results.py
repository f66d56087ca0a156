"""Extraction results, one JSON file per document, scored against a folder of truth files."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.sources.batch import STATUS, Batch, Request
from harn_eval.sources.extraction.join import Cell, Join, missed
from harn_eval.sources.extraction.tree import Tree, has_confidence, scored_tree
from harn_eval.sources.logs.log_rows import Row, Rows, as_text
from harn_eval.sources.tables.json_text import json_document
from harn_eval.study.types import as_local

RESULT, CONFIDENCES = "inference_result", "explainability_info"
JSON_SUFFIX = re.compile(r"\.json(\.gz|\.zst)?$", re.IGNORECASE)
SCAN_SUFFIXES = (".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


class Source(NamedTuple):
    """Where a file is: `folder/name.json`, `folder/name/result.json`, or below `folder/name/sections/`."""

    folder: str
    name: str
    section: str = ""

    @property
    def document(self) -> str:
        return self.name.rpartition(".")[0] if self.name.lower().endswith(SCAN_SUFFIXES) else self.name


def read(path: Path, request: Request) -> Iterator[Batch]:
    source = _source(path)
    truth_path = _truth_path(source, _truth_folder(request))
    try:
        result = json_document(path, request)
    except RefusalError as error:
        if error.reason == "invalid_options":
            raise
        result = None
    if not isinstance(result, dict):
        return _batch(source, "unread", {}, request)
    others = {key: result[key] for key in result if key not in (RESULT, CONFIDENCES) and RESULT in result}
    if truth_path is None:
        return _batch(source, "no_truth", others, request)
    if not has_confidence(result.get(CONFIDENCES), "confidence") and not has_confidence(result, "_confidence"):
        return _batch(source, "no_confidence", others, request)
    trees = result.get(CONFIDENCES)
    extracted = scored_tree(result.get(RESULT, result), trees if isinstance(trees, list) else [trees])
    cells = Join(request.data).cells(extracted, _truth(truth_path, request))
    is_joined = any(cell.confidence is not None for cell in cells)
    return _batch(source, cells if is_joined else "no_joinable_cell", others, request)


def absent_documents(paths: list[Path], request: Request) -> Iterator[Batch]:
    """The cells of truth files with no result. Where `folder` is used, each folder owes every document."""
    truth = _truth_folder(request)
    found: defaultdict[str, set[Path | None]] = defaultdict(set)
    for source in map(_source, paths):
        found[source.folder if request.wants("folder") else ""].add(_truth_path(source, truth))
    patterns = ("[!.]*.json", "*/result.json", "*/sections/*/result.json")
    expected = {path for pattern in patterns for path in truth.glob(pattern)}
    for folder, present in sorted(found.items()):
        for path in sorted(expected - present):
            # With no result to name the row's file, its truth does.
            file = {"file": path.relative_to(truth).as_posix()}
            yield from _batch(_source(path)._replace(folder=folder), missed(_truth(path, request)), file, request)


def _source(path: Path) -> Source:
    parent, name = path.absolute().parent, JSON_SUFFIX.sub("", path.name)
    if name != "result":
        return Source(parent.name, name)
    if parent.parent.name == "sections":
        return Source(parent.parent.parent.parent.name, parent.parent.parent.name, parent.name)
    return Source(parent.parent.name, parent.name)


def _truth_folder(request: Request) -> Path:
    if request.data.truth is None or not as_local(request.data.truth).is_dir():
        raise RefusalError(
            "invalid_options",
            f"data.truth: {quoted(request.data.truth)} is not a folder. "
            "Set it to the folder of truth files, one JSON file per document.",
        )
    return as_local(request.data.truth).absolute()


def _truth_path(source: Source, truth: Path) -> Path | None:
    """The truth file of the same name, or else of the same name but for a suffix such as `.pdf`."""
    is_bare = source.document == source.name
    near = [source.name + suffix for suffix in SCAN_SUFFIXES] if is_bare else [source.document]
    endings = [f"/sections/{source.section}/result.json"] if source.section else [".json", "/result.json"]
    for names in ([source.name], near):
        paths = [path for name in names for end in endings if (path := truth / (name + end)).is_file()]
        if len(paths) > 1:
            files = listed([path.relative_to(truth).as_posix() for path in paths])
            raise RefusalError("ambiguous_truth", f"data.truth: {files} all fit this document. Keep one.")
        if paths:
            return paths[0]
    return None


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
