"""STUDY.lock.json: a plan that was declared before any data was read."""

import os
from pathlib import Path

from harn_eval.contracts.base import digest_of, read_stored
from harn_eval.contracts.report import Lock
from harn_eval.refusal import RefusalError


def lock_path(study_file: Path) -> Path:
    return study_file.with_suffix(".lock.json")


def read_lock(study_file: Path) -> Lock | None:
    path, remedy = lock_path(study_file), "Restore it from version control, or delete it and declare again."
    if not os.path.lexists(path):  # A broken link is not the absence of a plan.
        return None
    lock = read_stored(Lock, path, remedy)
    if digest_of(lock.choices) != lock.digest:
        raise RefusalError("damaged_run", f"{path}: its choices do not match its digest. {remedy}")
    return lock


def write_lock(lock: Lock, study_file: Path) -> None:
    path = lock_path(study_file)
    draft = path.with_name(f".{path.name}.partial")
    try:
        draft.write_text(lock.model_dump_json(indent=1) + "\n", "utf-8")
        draft.replace(path)
    except OSError as error:
        raise RefusalError("cannot_write", f"Cannot write {path} ({error.strerror}). Check its folder.") from None
