"""Replaces some files of a folder so that, wherever a kill falls, the next reader finds all the old or all the new.

The new files wait in a hidden folder, with links to the old ones and a journal. While that journal exists the old files
are the truth, and `recover_interrupted_write` puts them back.
Deleting the journal is the one step that makes the new files count.
"""

import glob
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harn_eval.hashing import sha256
from harn_eval.refusal import RefusalError

if sys.platform != "win32":
    import fcntl

_WORK = ".harn-eval-replacing"
_JOURNAL, _OLD = ".journal.json", ".old"


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Lock the folder itself, so that the lock leaves no file, and ends with a process that is killed."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def is_inside(folder: Path, name: str) -> bool:
    """Whether the name leads straight down from the folder. A run writes no links, so one on the way is the user's."""
    return not Path(name).anchor and Path(os.path.realpath(folder / name)) == Path(os.path.realpath(folder), name)


def replace_files(folder: Path, old: list[str], draft: Path, new: dict[str, str]) -> None:
    """Replace the files `old` by those of `draft`, which `new` lists with their hashes.

    The caller holds the lock, and has called `undo`. Files arrive in the order of their list, and leave in reverse.
    """
    work = folder / _WORK
    for name in old:
        _duplicate(folder / name, draft / _OLD / name, draft)
    (draft / _JOURNAL).write_text(json.dumps({"old": old, "new": new}), "utf-8")
    try:
        draft.rename(work)
        for name in reversed(old):
            (folder / name).unlink()
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).replace(folder / name)
        (work / _JOURNAL).unlink()
    finally:
        undo(folder)
    _remove_empty_folders(folder, old)


def undo(folder: Path) -> None:
    """Take back a replacement that did not finish, if there is one. The caller holds the lock. It is safe to repeat."""
    work = folder / _WORK
    if _is_unfinished(folder):
        old, new = _read_journal(folder)
        for name in reversed(new):
            # A file with another hash is an old one, or the user has since changed it.
            if (folder / name).is_file() and sha256(folder / name) == new[name]:
                (folder / name).unlink()
        for name in old:
            if not os.path.lexists(folder / name):
                _duplicate(work / _OLD / name, folder / name, work)
        _remove_empty_folders(folder, new)
        (work / _JOURNAL).unlink()
    shutil.rmtree(work, ignore_errors=True)


def recover_interrupted_write(path: Path) -> Path:
    """Where to read a run folder, a file of one, or a glob of those. Call it before looking at the path.

    That is the path itself, after any unfinished replacement there has ended or been undone. Where it cannot be
    undone, as on a read-only disk, it is the place where the earlier run is kept.
    """
    with suppress(ValueError):  # No file has such a name, which the reader will say.
        real = Path(os.path.realpath(path))
        for folder in _find_unfinished(path, real):
            if sys.platform != "win32":  # With no lock, the replacement may still be going on.
                with suppress(OSError), lock_folder(folder):
                    undo(folder)
            if not _is_unfinished(folder):
                continue
            if not real.is_relative_to(folder):
                detail = f"{folder}: a run was stopped while it wrote here, and the folder cannot be mended."
                raise RefusalError("damaged_run", f"{detail} Make it writable, or name its files with no wildcard.")
            inner, (old, new) = real.relative_to(folder), _read_journal(folder)
            if any(Path(name).is_relative_to(inner) or Path(name).match(inner.as_posix()) for name in [*old, *new]):
                return folder / _WORK / _OLD / inner
    return path


def _find_unfinished(path: Path, real: Path) -> list[Path]:
    """The half-replaced folders that may hold the path. A file of a sweep's job is two levels down."""
    folders = [real, *real.parents[:2]]
    if not os.path.lexists(path):
        for pattern in filter(glob.has_magic, map(str, path.parents[:2])):
            folders += [Path(work).parent.resolve() for work in glob.glob(f"{pattern}/{_WORK}", recursive=True)]  # noqa: PTH207
    return list(filter(_is_unfinished, folders))


def _is_unfinished(folder: Path) -> bool:
    try:
        work = (folder / _WORK).lstat()
        # In a folder such as /tmp, anyone could leave a journal to pass off a forged policy.
        is_foreign = sys.platform != "win32" and folder.stat().st_mode & stat.S_ISVTX and work.st_uid != os.getuid()
        return stat.S_ISDIR(work.st_mode) and not is_foreign and (folder / _WORK / _JOURNAL).is_file()
    except OSError:
        return False


def _read_journal(folder: Path) -> tuple[list[str], dict[str, str]]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        journal = json.loads((folder / _WORK / _JOURNAL).read_bytes())
        old, new = list(journal["old"]), dict(journal["new"])
        if all(is_inside(folder, name) for name in [*old, *new]):
            return old, new
    detail = f"{folder}: a run was stopped while it wrote here, and {_WORK}/{_JOURNAL} does not fit the folder."
    raise RefusalError("damaged_run", f"{detail} Copy the earlier run out of {_WORK}/{_OLD}, and delete {_WORK}.")


def _duplicate(source: Path, target: Path, scratch: Path) -> None:
    """Link or copy a file, so that the target appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        Path(shutil.copy2(source, scratch / ".copy")).replace(target)


def _remove_empty_folders(folder: Path, names: Iterable[str]) -> None:
    for place in sorted({place for name in names for place in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # It is not empty.
            (folder / place).rmdir()
