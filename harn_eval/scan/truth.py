"""Recognises extraction results, whose labels are a folder of truth files and not a table."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harn_eval.formats.extraction.layout import by_products
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.scan.files import SourceFile, find_files
from harn_eval.scan.folders import is_partitioned_table
from harn_eval.study.keys import Study
from harn_eval.study.tags import with_keys

_HEAD_BYTES = 1 << 16
_RESULT_KEYS = re.compile(rb'"(inference_result|explainability_info|_confidence)"\s*:')


def find_results(patterns: Sequence[str]) -> list[SourceFile]:
    files = find_files(patterns, documents=True)
    unwanted = by_products([file.path for file in files])
    return [file for file in files if file.path not in unwanted] or files


def _are_results(study: Study) -> bool:
    if study.data.format or not study.data.paths:
        return study.data.format == "extraction"
    return names_results(study.data.paths[0])


def names_results(pattern: str) -> bool:
    with suppress(RefusalError, OSError):
        if is_partitioned_table(Path(pattern)):  # OSError unless it is a folder
            return False
    if pattern.lower().endswith((".json", "/")) or Path(pattern).is_dir():
        with suppress(RefusalError, OSError), find_results([pattern])[0].path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            return head.lstrip().startswith(b"{") and bool(_RESULT_KEYS.search(head))
    return False


def with_truth(study: Study) -> Study:
    """The study with `data.truth` set, where its answers are extraction results and `data.labels` names a folder."""
    if study.data.truth or not _are_results(study):
        return study
    if study.data.labels:
        named = {file.path.absolute() for file in find_files(study.data.labels, documents=True)}
        given = as_local(study.data.labels[0]).absolute()
        is_whole = len(study.data.labels) == 1 and given.is_dir()
        folder = given if is_whole else Path(os.path.commonpath([path.parent for path in named]))
        # Any other file there would count as a document that was never extracted.
        if named == set(folder.rglob("*.json")):
            return with_keys(study, {"data.truth": str(folder), "data.labels": []})
    detail = f"{study.data.paths[0]}: these are extraction results, which are scored against one truth file each."
    remedy = "Put the truth files in a folder of their own, and add data.truth=FOLDER. For a table, data.format=json."
    raise RefusalError("missing_label", f"{detail} {remedy}")
