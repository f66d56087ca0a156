"""Locks a study, or every job of a sweep, before any data is read."""

from collections.abc import Sequence
from pathlib import Path

from harn_eval.certificate.plan import list_changes, make_lock
from harn_eval.refusal import RefusalError
from harn_eval.store.lock import lock_path, read_lock, write_lock
from harn_eval.study.keys import Study


def declare(studies: Sequence[Study], study_file: Path) -> Path:
    """Write the lock, and return its path. An earlier one is never replaced."""
    path, earlier = lock_path(study_file), read_lock(study_file)
    if not earlier:
        write_lock(make_lock(studies), study_file)
    elif changed := list_changes(studies, earlier):
        detail = f"{path} declares another plan: {', '.join(changed)} would change."
        raise RefusalError("already_declared", f"{detail} To declare afresh, delete it first.")
    return path
