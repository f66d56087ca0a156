"""STUDY.lock.json: a plan that was declared before any data was read."""

from pathlib import Path

from harn_eval.certificate.plan import lock_of, plan
from harn_eval.contracts.base import digest_of, read_stored
from harn_eval.contracts.report import Lock
from harn_eval.refusal import RefusalError
from harn_eval.study.keys import Study


def lock_path(study_file: Path) -> Path:
    return study_file.with_suffix(".lock.json")


def read_lock(study_file: Path) -> Lock | None:
    path, remedy = lock_path(study_file), "Restore it from version control, or delete it and declare again."
    if not path.exists():
        return None
    lock = read_stored(Lock, path, remedy)
    if digest_of(lock.choices) != lock.digest:
        raise RefusalError("damaged_run", f"{path}: its choices do not match its digest. {remedy}")
    return lock


def declare(study: Study, study_file: Path) -> Path:
    """Write the lock. An earlier, different one is never replaced."""
    path, earlier = lock_path(study_file), read_lock(study_file)
    if earlier and (changed := plan(study, earlier).deviations):
        detail = f"{path} declares another plan: {', '.join(changed)} would change."
        raise RefusalError("already_declared", f"{detail} To declare afresh, delete it first.")
    if not earlier:
        draft = path.with_name(f".{path.name}.partial")
        try:
            draft.write_text(lock_of(study).model_dump_json(indent=1) + "\n", "utf-8")
            draft.replace(path)
        except OSError as error:
            raise RefusalError("cannot_write", f"Cannot write {path} ({error.strerror}). Check its folder.") from None
    return path
