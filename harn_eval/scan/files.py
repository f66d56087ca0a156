"""Finds the files that a user's paths and globs mean, and notices if they change while they are read."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harn_eval.formats.chunks import STANDARD_INPUT, save_standard_input
from harn_eval.formats.logs.lm_eval import is_results_summary
from harn_eval.hashing import read_version, sha256
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.replacement import recover_interrupted_write
from harn_eval.rows.spec import ReadSpec
from harn_eval.scan.folders import (
    LEFTOVER,
    drop_run_outputs,
    is_hidden_folder,
    is_only_a_run,
    list_data_files,
    refuse_stale_parts,
)


@dataclass(frozen=True)
class SourceFile:
    path: Path
    # The value of the column `file`: the name, with as many folders as tell it from the others.
    name: str
    size: int
    # Its folder's name, made distinct in the same way. None if all the files are in one folder.
    folder: str | None

    def __hash__(self) -> int:
        return hash(self.name)  # A path is far slower to hash, and there can be many thousands.

    def sha256(self) -> str:
        return sha256(self.path)


def _expand_pattern(pattern: str, documents: bool) -> list[Path]:
    if re.match(r"[a-zA-Z][\w+.-]+://", pattern):
        raise RefusalError("unreadable_file", f"{pattern}: paths are local files, never URLs. Download it first.")
    if pattern == STANDARD_INPUT:
        return [save_standard_input()]
    path = recover_interrupted_write(as_local(pattern))
    path = path.absolute() if str(path) == STANDARD_INPUT else path
    if path.is_dir():
        return (documents and drop_run_outputs(sorted(path.rglob("*.json")))) or list_data_files(path)
    if path.exists():
        return [path]
    found = [Path(name) for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    found = [match for match in found if not LEFTOVER.fullmatch(match.name) or path.name.startswith(".")]
    if not documents:  # A document can have any name.
        found = [match for match in found if not _is_skipped(match, path)]
    if not found:
        detail = f"{pattern}: no such file. Check the path. One in a study or a preset starts from that file's folder."
        raise RefusalError("unreadable_file", detail)
    files = [match for match in found if not match.is_dir()]
    # `*.csv` leaves out what a run wrote, unless there is nothing else. `audit*.csv` does not.
    if re.match(r"\*+(\.|$)", path.name):
        files = drop_run_outputs(files)
    if files:
        return files
    folders = [match for match in found if match.is_dir() and not is_only_a_run(match)]
    return [file for match in folders or found for file in _expand_pattern(str(match), documents)]


def _is_skipped(match: Path, pattern: Path) -> bool:
    """Whether a wildcard led to what a folder would leave out: a hidden folder, or lm-eval's summary of a run."""
    folders = match.parts if match.name.startswith("_") and match.is_dir() else match.parts[:-1]
    return any(is_hidden_folder(name) and name not in pattern.parts for name in folders) or is_results_summary(match)


def find_files(patterns: Sequence[str], *, documents: bool = False) -> list[SourceFile]:
    """Find the files that paths and globs mean, each once, however often it is named.

    With `documents`, a folder means its JSON files.
    """
    # Each folder is resolved once, and names stay text, since there can be many thousands of files.
    real_folder, found = cache(os.path.realpath), dict[str, tuple[Path, str, os.stat_result]]()
    try:
        for path in (path for pattern in patterns for path in _expand_pattern(pattern, documents)):
            folder, status = os.path.dirname(path), path.lstat()  # noqa: PTH120
            if stat.S_ISLNK(status.st_mode):
                real, status = os.path.realpath(path), path.stat()
            else:
                real = os.path.join(real_folder(folder), path.name)  # noqa: PTH118
            found.setdefault(real, (path, folder, status))
    except (OSError, ValueError) as error:
        raise RefusalError("unreadable_file", f"Cannot open the input ({error}). Check its path.") from None
    refuse_stale_parts(path for path, _, _ in found.values())
    for path, _, status in found.values():
        if not stat.S_ISREG(status.st_mode):
            raise RefusalError("unreadable_file", f"{path}: not a regular file. Save the rows to a file first.")
        # The size also keeps a study from reading the environment through the files of /proc.
        if status.st_size == 0 and not documents:
            raise RefusalError("empty_corpus", f"{path}: the file is empty. Save the answers again, or leave it out.")
    names = _make_names_distinct(list(found), [path.name for path, _, _ in found.values()])
    # Not resolved, since a cache can keep the targets of all links in one folder.
    parents = {folder: os.path.abspath(folder) for folder in {folder for _, folder, _ in found.values()}}  # noqa: PTH100
    distinct = sorted(set(parents.values()))
    folders = dict(
        zip(distinct, _make_names_distinct(distinct, [Path(folder).name for folder in distinct]), strict=True)
    )
    return [
        SourceFile(path, name, status.st_size, folders[parents[folder]] if len(folders) > 1 else None)
        for name, (path, folder, status) in zip(names, found.values(), strict=True)
    ]


def _make_names_distinct(paths: list[str], names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return names
    root = os.path.commonpath(paths)
    return [Path(path).relative_to(root).as_posix() for path in paths]


@contextmanager
def refusing_changes(files: Sequence[SourceFile], specs: Sequence[ReadSpec] = ()) -> Iterator[None]:
    """Refuse these files, or the specifications' labels and truth, if they change during the `with` block.

    Their rows would be a mixture of two versions, stored under the hash of one.
    """
    before = {path: read_version(path) for path in _list_inputs(files, specs)}

    def check() -> None:
        after = {path: read_version(path) for path in _list_inputs(files, specs)}
        if changed := [path for path in before | after if before.get(path) != after.get(path)]:
            detail = f"{changed[0]}: the file changed while it was read. Run again once it is finished, or on a copy."
            raise RefusalError("changed_file", detail)

    try:
        yield
    except Exception:
        check()  # A file that is half written looks damaged, and that is not the cause.
        raise
    check()


def _list_inputs(files: Sequence[SourceFile], specs: Sequence[ReadSpec]) -> Iterator[str | Path]:
    yield from (file.path for file in files)
    for labels in {tuple(spec.data.labels) for spec in specs}:
        with suppress(RefusalError):  # Reading will say what is wrong with them.
            yield from (file.path for file in find_files(labels))
    for truth in {spec.data.truth for spec in specs if spec.data.truth}:
        with suppress(OSError, ValueError):
            for entry in list(os.scandir(as_local(truth))):
                if entry.is_dir():  # Walked one by one, since a document's folder may be a link.
                    for folder, _, names in os.walk(entry):
                        yield from (f"{folder}{os.sep}{name}" for name in names if ".json" in name)
                elif ".json" in entry.name:
                    yield entry.path
