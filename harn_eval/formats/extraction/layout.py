"""Finds which document a result file is about, and where its truth is."""

import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harn_eval.formats.batch import ReaderOptions
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError, quote, quote_all

JSON_SUFFIX = re.compile(r"\.json(\.gz|\.zst)?$", re.IGNORECASE)
SCAN_SUFFIXES = (".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff")
# The folders in which AWS IDP keeps what it writes about a document, of which only sections hold results.
PIPELINE_FOLDERS = ("pages", "summary", "evaluation", "runs", "rule_validation", "sections")


class DocumentName(NamedTuple):
    """What a result's path says: `folder/name.json`, `folder/name/result.json`, or below `folder/name/sections/`."""

    folder: str
    # With sections, it can have a prefix, as in `2024/bill.pdf`.
    name: str
    section: str = ""

    @property
    def document(self) -> str:
        return self.name.rpartition(".")[0] if self.name.lower().endswith(SCAN_SUFFIXES) else self.name


class TruthMatch(NamedTuple):
    source: DocumentName
    truth: Path | None
    # Whether the truth has the document, but not this section of it.
    is_invented: bool = False


def find_by_products(paths: list[Path]) -> set[Path]:
    """Find the files that a pipeline wrote beside its results: page texts, summaries and its evaluation."""

    @cache
    def is_document(folder: Path) -> bool:
        return any(folder.glob("sections/*/result.json*")) or any(folder.glob("pages/*/rawText.json"))

    def is_by_product(path: Path) -> bool:
        above = path.parts[-4:-1]
        return any(name in PIPELINE_FOLDERS and is_document(path.parents[up]) for up, name in enumerate(above[::-1], 1))

    return {path for path in paths if is_by_product(path.absolute()) and not _split_path(path.absolute())[1]}


def _split_path(path: Path) -> tuple[tuple[str, ...], str]:
    """Split a path into its folders, ending in the document's name, and its section."""
    *folders, file = path.parts
    if (name := JSON_SUFFIX.sub("", file)) != "result":
        return (*folders, name), ""
    return (tuple(folders[:-2]), folders[-1]) if folders[-2:-1] == ["sections"] else (tuple(folders), "")


def name_document(result: Path) -> DocumentName:
    """Name a result's document by its path alone, with no truth to say whether a prefix is part of the name."""
    parts, section = _split_path(result.absolute())
    return DocumentName("".join(parts[-2:-1]), parts[-1], section)


class TruthFolder:
    """The folder of truth files."""

    def __init__(self, data: ReaderOptions) -> None:
        if data.truth is None or not as_local(data.truth).is_dir():
            detail = f"data.truth: {quote(data.truth)} is not a folder."
            raise RefusalError("invalid_options", f"{detail} Set it to the folder of truth files, one per document.")
        self.folder = as_local(data.truth).absolute()

    def list_files(self) -> dict[Path, DocumentName]:
        patterns = ("[!.]*.json", "*/result.json", "*/**/sections/*/result.json")
        places = {
            path: _split_path(path.relative_to(self.folder)) for one in patterns for path in self.folder.glob(one)
        }
        return {path: DocumentName("", "/".join(parts), section) for path, (parts, section) in places.items()}

    def match(self, result: Path) -> TruthMatch:
        """Find the truth file with the result's name, or else with that name but for a suffix such as `.pdf`."""
        parts, section = _split_path(result.absolute())
        # The longest prefix that the truth has too belongs to the name.
        for depth in range(len(parts) - 1 if section else 1, 0, -1):
            source = DocumentName(parts[-depth - 1] if depth < len(parts) else "", "/".join(parts[-depth:]), section)
            is_bare = source.document == source.name
            other_names = [source.name + suffix for suffix in SCAN_SUFFIXES] if is_bare else [source.document]
            found = self._find_only([source.name], section) or self._find_only(other_names, section)
            if found and not section:
                return TruthMatch(source, found)
            if found:
                truth = found / section / "result.json"
                return TruthMatch(source, truth) if truth.is_file() else TruthMatch(source, None, is_invented=True)
        return TruthMatch(name_document(result), None)

    def _find_only(self, names: list[str], section: str) -> Path | None:
        """Find the truth file with one of these names or, for a section, the folder of its document's sections."""
        exists = os.path.isdir if section else os.path.isfile
        endings = ["/sections"] if section else [".json", "/result.json"]
        found = [name + ending for name in names for ending in endings if exists(f"{self.folder}/{name}{ending}")]
        if len(found) > 1:
            raise RefusalError("ambiguous_truth", f"data.truth: {quote_all(found)} all fit this document. Keep one.")
        return self.folder / found[0] if found else None
