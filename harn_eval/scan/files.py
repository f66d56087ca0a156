"""From the paths and globs that a user typed to the files that they mean."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.readers import read_file
from harn_eval.formats.small_files import read_together
from harn_eval.formats.standard_input import STANDARD_INPUT, standard_input
from harn_eval.hashing import sha256
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.replacement import settled
from harn_eval.rows.roles import FILE
from harn_eval.scan.folders import LEFTOVER, data_files, is_only_a_run, less_output, partitions

SMALL_FILE_BYTES = 64 << 10
FILES_AT_ONCE = 512


@dataclass(frozen=True)
class SourceFile:
    path: Path
    # The value of the column `file`: the name, with as many folders as tell it from the others.
    name: str
    size: int
    # What tells its folder from the others, if there are others.
    folder: str | None

    def __hash__(self) -> int:
        return hash(self.name)  # A path is far slower to hash, and there can be many thousands.

    def sha256(self) -> str:
        return sha256(self.path)


def _matches(pattern: str, documents: bool) -> list[Path]:
    if re.match(r"[a-zA-Z][\w+.-]+://", pattern):
        raise RefusalError("unreadable_file", f"{pattern}: paths are local files, never URLs. Download it first.")
    if pattern == STANDARD_INPUT:
        return [standard_input()]
    path = settled(as_local(pattern))
    path = path.absolute() if str(path) == STANDARD_INPUT else path
    if path.is_dir():
        return (documents and less_output(sorted(path.rglob("*.json")))) or data_files(path)
    if path.exists():
        return [path]
    found = [Path(name) for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    found = [match for match in found if not LEFTOVER.fullmatch(match.name) or path.name.startswith(".")]
    if not found:
        detail = f"{pattern}: no such file. Check the path. One in a study or a preset starts from that file's folder."
        raise RefusalError("unreadable_file", detail)
    files = [match for match in found if not match.is_dir()]
    # `*.csv` does not mean a run's own files, as `audit*.csv` does, unless there is nothing else.
    if own := less_output(files) if re.match(r"\*+(\.|$)", path.name) else files:
        return own
    folders = [match for match in found if match.is_dir() and not is_only_a_run(match)]
    return [file for match in folders or found for file in _matches(str(match), documents)]


def find_files(patterns: Sequence[str], *, documents: bool = False) -> list[SourceFile]:
    """Each file once, however often it is named. With `documents`, a folder means its JSON files."""
    # Each folder is resolved once, and names stay text, since there can be many thousands of files.
    real_folder, found = cache(os.path.realpath), dict[str, tuple[Path, str, os.stat_result]]()
    try:
        for path in (path for pattern in patterns for path in _matches(pattern, documents)):
            folder, status = os.path.dirname(path), path.lstat()  # noqa: PTH120
            if stat.S_ISLNK(status.st_mode):
                real, status = os.path.realpath(path), path.stat()
            else:
                real = os.path.join(real_folder(folder), path.name)  # noqa: PTH118
            found.setdefault(real, (path, folder, status))
    except (OSError, ValueError) as error:
        raise RefusalError("unreadable_file", f"Cannot open the input ({error}). Check its path.") from None
    for path, _, status in found.values():
        if not stat.S_ISREG(status.st_mode):
            raise RefusalError("unreadable_file", f"{path}: not a regular file. Save the rows to a file first.")
        # The size also keeps a study from reading the environment through the files of /proc.
        if status.st_size == 0 and not documents:
            raise RefusalError("empty_corpus", f"{path}: the file is empty. Save the answers again, or leave it out.")
    names = _told_apart(list(found), [path.name for path, _, _ in found.values()])
    # Not resolved, since a cache can keep the targets of all links in one folder.
    parents = {folder: os.path.abspath(folder) for folder in {folder for _, folder, _ in found.values()}}  # noqa: PTH100
    distinct = sorted(set(parents.values()))
    folders = dict(zip(distinct, _told_apart(distinct, [Path(own).name for own in distinct]), strict=True))
    return [
        SourceFile(path, name, status.st_size, folders[parents[folder]] if len(folders) > 1 else None)
        for name, (path, folder, status) in zip(names, found.values(), strict=True)
    ]


def _told_apart(paths: list[str], names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return names
    root = os.path.commonpath(paths)
    return [Path(path).relative_to(root).as_posix() for path in paths]


def batches_of_each(sources: Sequence[SourceFile], request: Request) -> Iterator[tuple[SourceFile, Batch]]:
    """As `named_batches` for one file after another, but quicker on many small tables."""
    are_tables = request.options.format in (None, "csv", "tsv") and not request.options.truth
    for start in range(0, len(sources), FILES_AT_ONCE):
        some = sources[start : start + FILES_AT_ONCE]
        small = [source.path for source in some if are_tables and source.size < SMALL_FILE_BYTES]
        parsed = read_together(small, request) if len(small) > 1 else {}
        for source in some:
            request.advance(source.size * (source.path in parsed))
            yield from ((source, batch) for batch in named_batches(source, request, parsed.get(source.path)))


def named_batches(source: SourceFile, request: Request, parsed: Batch | None = None) -> Iterator[Batch]:
    """The file's batches, with its name as the column `file` where that is wanted and the rows have none."""
    for batch in batches_of(source, request, parsed):
        yield _with_columns(batch, {FILE: source.name}, request) if FILE in request.wanted else batch


def batches_of(source: SourceFile, request: Request, parsed: Batch | None = None) -> Iterator[Batch]:
    """The file's batches, with the columns of its folders, and with its path in every place that they name."""
    columns = partitions(source.path)
    try:
        for batch in [parsed] if parsed else read_file(source.path, replace(request, folder=source.folder)):
            batch = replace(batch, locate=partial(_in_file, source.path, batch))
            yield _with_columns(batch, columns, request) if columns else batch
    except RefusalError as error:
        joiner = ", " if re.match(r"(line|row|record|sheet) ", error.detail) else ": "
        raise RefusalError(error.reason, f"{source.path}{joiner}{error.detail}", error.rows, error.choices) from None
    except OSError as error:
        detail = f"{source.path}: cannot be read ({error.strerror or error}). Check the file."
        raise RefusalError("unreadable_file", detail) from None


def _with_columns(batch: Batch, values: Mapping[str, str | None], request: Request) -> Batch:
    """One value for all rows in each column that they lack."""
    new = [name for name in values if fold(name) not in batch.by_fold]
    kept = [name for name in new if request.whole or request.wants(name)]
    columns = [pl.repeat(values[name], len(batch.frame), dtype=pl.String).alias(name) for name in kept]
    unread = (*batch.unread_columns, *(name for name in new if name not in kept))
    return replace(batch, frame=batch.frame.with_columns(columns), unread_columns=unread)


def _in_file(path: Path, batch: Batch, row: int) -> str:
    return f"{path}, {batch.locate(row)}"
