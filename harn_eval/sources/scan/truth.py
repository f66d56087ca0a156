"""Recognises extraction results, whose labels are a folder of truth files and not a table."""

import os
import re
from contextlib import suppress
from pathlib import Path

from harn_eval.refusal import RefusalError
from harn_eval.sources.scan.feed import with_data
from harn_eval.sources.scan.files import find_files
from harn_eval.study.keys import Study

_HEAD_BYTES = 1 << 16
_RESULT_KEYS = re.compile(rb'"(inference_result|explainability_info|_confidence)"\s*:')


def _are_results(study: Study) -> bool:
    if study.data.format or not study.data.paths:
        return study.data.format == "extraction"
    pattern = study.data.paths[0]
    if pattern.lower().endswith((".json", "/")) or Path(pattern).is_dir():
        with suppress(RefusalError, OSError), find_files([pattern], documents=True)[0].path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            return head.lstrip().startswith(b"{") and bool(_RESULT_KEYS.search(head))
    return False


def with_truth(study: Study) -> Study:
    """The study with `data.truth` set, where its answers are extraction results and `data.labels` names a folder."""
    if study.data.truth or not _are_results(study):
        return study
    if study.data.labels:
        named = {file.path.absolute() for file in find_files(study.data.labels, documents=True)}
        folder = Path(os.path.commonpath([path.parent for path in named]))
        # Any other file there would count as a document that was never extracted.
        if named == set(folder.rglob("*.json")):
            return with_data(study, truth=str(folder), labels=[])
    detail = f"{study.data.paths[0]}: these are extraction results, which are scored against one truth file each."
    remedy = "Put the truth files in a folder of their own, and add data.truth=FOLDER. For a table, data.format=json."
    raise RefusalError("missing_label", f"{detail} {remedy}")
