"""Extraction results, one JSON file per document, scored against a folder of truth files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import starmap
from pathlib import Path

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.extraction.documents import Document, batch_documents
from harn_eval.formats.extraction.join import Cell, Join, list_missed_cells
from harn_eval.formats.extraction.layout import Match, Truths
from harn_eval.formats.extraction.tree import Tree, build_tree, has_confidence
from harn_eval.formats.json.text import read_json
from harn_eval.formats.logs.records import Row
from harn_eval.refusal import RefusalError, quoted

RESULT, CONFIDENCES = "inference_result", "explainability_info"


def read(path: Path, request: Request) -> Iterator[Batch]:
    match = Truths(request.options).match(path)
    return batch_documents(
        [Document(match.source, *_score_result(path, match, Join(request.options), request))], request
    )


def read_all(files: Mapping[Path, Row], request: Request) -> Iterator[Batch]:
    """Many results at once, each with columns of its own. Each batch names its files in `openings`."""
    truths, join = Truths(request.options), Join(request.options)

    def document(path: Path) -> Document:
        try:
            match = truths.match(path)
            cells, others = _score_result(path, match, join, request)
        except RefusalError as error:
            raise error.at(str(path)) from None
        return Document(match.source, cells, files[path] | others, path)

    return batch_documents(map(document, files), request)


def _score_result(path: Path, match: Match, join: Join, request: Request) -> tuple[list[Cell] | str, Row]:
    """A result's cells, or why it has none, and its other fields."""
    try:
        result = read_json(path, request)
    except RefusalError as error:
        if error.reason == "invalid_options":
            raise
        result = None
    if not isinstance(result, dict):
        return "unread", {}
    others = get_other_fields(result)
    if match.truth is None and not match.is_invented:
        return "no_truth", others
    if (extracted := read_extraction(result)) is None:
        return "no_confidence", others
    cells = join.cells(extracted, _read_truth(match.truth, request) if match.truth else None)
    return cells if any(cell.confidence is not None for cell in cells) else "no_joinable_cell", others


def get_other_fields(result: Row) -> Row:
    return {key: result[key] for key in result if key not in (RESULT, CONFIDENCES) and RESULT in result}


def read_extraction(result: Row) -> Tree | None:
    """None where it has no confidence."""
    # Where it cannot parse its assessment, AWS IDP writes 0.5 for every field.
    is_filler = isinstance(about := result.get("metadata"), dict) and about.get("assessment_parsing_succeeded") is False
    trees = result.get(CONFIDENCES)
    if is_filler or not (has_confidence(trees, "confidence") or has_confidence(result, "_confidence")):
        return None
    return build_tree(result.get(RESULT, result), trees if isinstance(trees, list) else [trees])


def absent_documents(paths: list[Path], request: Request) -> Iterator[Batch]:
    """The cells of truth files with no result. Where `folder` is used, each folder owes every document."""
    truths = Truths(request.options)
    expected = truths.files()
    found: defaultdict[str, set[Path | None]] = defaultdict(set)
    for match in map(truths.match, paths):
        found[match.source.folder if request.wants("folder") else ""].add(match.truth)
    if expected and not any(path for present in found.values() for path in present):
        example = quoted(min(expected).relative_to(truths.folder).as_posix(), 200)
        detail = f"{paths[0]}: no result has a truth file. In data.truth, the first is {example}."
        raise RefusalError("missing_label", f"{detail} Give each the name of its result, with the same prefix or none.")

    def document(folder: str, path: Path) -> Document:
        # With no result to name the row's file, its truth does.
        file = {"file": path.relative_to(truths.folder).as_posix()}
        return Document(expected[path]._replace(folder=folder), list_missed_cells(_read_truth(path, request)), file)

    absent = ((folder, path) for folder in sorted(found) for path in sorted(expected.keys() - found[folder]))
    return batch_documents(starmap(document, absent), request)


def _read_truth(path: Path, request: Request) -> Tree:
    try:
        truth = read_json(path, Request(request.options, request.wanted))
        if not isinstance(truth, dict):
            raise RefusalError("invalid_record", 'it is not a JSON object. Save it as {"field": value}.')
        return build_tree(truth.get(RESULT, truth), [])
    except RefusalError as error:
        raise RefusalError(error.reason, f"truth file {path}: {error.detail}") from None
