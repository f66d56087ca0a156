"""STUDY.lock.json: a plan that was declared before any data was read."""

import os
from collections.abc import Sequence
from pathlib import Path

from harn_eval.certificate.plan import list_changes, make_lock
from harn_eval.contracts.base import digest_of, read_stored
from harn_eval.contracts.report import Lock
from harn_eval.refusal import RefusalError
from harn_eval.study.keys import Study


def _locate_lock(study_file: Path) -> Path:
    return study_file.with_suffix(".lock.json")


def read_lock(study_file: Path) -> Lock | None:
    path, remedy = _locate_lock(study_file), "Restore it from version control, or delete it and declare again."
    if not os.path.lexists(path):  # A broken link is not the absence of a plan.
        return None
    lock = read_stored(Lock, path, remedy)
    if digest_of(lock.choices) != lock.digest:
        raise RefusalError("damaged_run", f"{path}: its choices do not match its digest. {remedy}")
    return lock


def _write_lock(lock: Lock, path: Path) -> None:
    draft = path.with_name(f".{path.name}.partial")
    try:
        draft.write_text(lock.model_dump_json(indent=1) + "\n", "utf-8")
        draft.replace(path)
    except OSError as error:
        raise RefusalError("cannot_write", f"Cannot write {path} ({error.strerror}). Check its folder.") from None


def declare(studies: Sequence[Study], study_file: Path) -> Path:
    """Lock a study, or every job of a sweep, and return the path of the lock. An earlier one is never replaced."""
    path, earlier = _locate_lock(study_file), read_lock(study_file)
    if not earlier:
        _write_lock(make_lock(studies), path)
    elif changed := list_changes(studies, earlier):
        detail = f"{path} declares another plan: {', '.join(changed)} would change."
        raise RefusalError("already_declared", f"{detail} To declare afresh, delete it first.")
    return path
