"""From the paths and globs that a user typed to the files that they mean."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from harn_eval.hashing import sha256
from harn_eval.refusal import RefusalError
from harn_eval.replacement import settled
from harn_eval.sources.batch import Batch, Request, fold
from harn_eval.sources.formats import read_file
from harn_eval.sources.rows.roles import FILE
from harn_eval.study.types import as_local


@dataclass(frozen=True)
class SourceFile:
    path: Path
    # The value of the column `file`: the name, with as many folders as tell it from the others.
    name: str
    size: int
    # What tells its folder from the others, if there are others.
    folder: str | None

    def sha256(self) -> str:
        return sha256(self.path)


def _matches(pattern: str, documents: bool) -> list[Path]:
    if re.match(r"[a-zA-Z][\w+.-]+://", pattern):
        raise RefusalError("unreadable_file", f"{pattern}: paths are local files, never URLs. Download it first.")
    path = settled(as_local(pattern))
    if path.is_dir():
        if documents and (found := sorted(path.rglob("*.json"))):
            return found
        detail = f"{pattern}: this is a folder. Name its files, as in '{path / '*.csv'}'."
        raise RefusalError("unreadable_file", detail)
    if path.exists():
        return [path]
    found = [Path(name) for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    if not any(match.is_file() for match in found):
        raise RefusalError(
            "unreadable_file", f"{pattern}: no such file. Check the path, and the folder it starts from."
        )
    return [match for match in found if not match.is_dir()]


def find_files(patterns: Sequence[str], *, documents: bool = False) -> list[SourceFile]:
    """Each file once, however often it is named. With `documents`, a folder means its JSON files."""
    paths: dict[Path, Path] = {}
    try:
        for pattern in patterns:
            for path in _matches(pattern, documents):
                paths.setdefault(path.resolve(), path)
        sizes = [path.stat().st_size for path in paths.values()]
    except (OSError, ValueError) as error:
        raise RefusalError("unreadable_file", f"Cannot open the input ({error}). Check its path.") from None
    for path, size in zip(paths.values(), sizes, strict=True):
        if not path.is_file():
            raise RefusalError("unreadable_file", f"{path}: not a regular file. Save the rows to a file first.")
        # The size also keeps a study from reading the environment through the files of /proc.
        if size == 0 and not documents:
            raise RefusalError("empty_corpus", f"{path}: the file is empty. Save the answers again, or leave it out.")
    names = _told_apart(list(paths), [path.name for path in paths.values()])
    # Not resolved, since a cache can keep the targets of all links in one folder.
    parents = [Path(os.path.normpath(path.absolute())).parent for path in paths.values()]
    distinct = list(dict.fromkeys(parents))
    folders = dict(zip(distinct, _told_apart(distinct, [path.name for path in distinct]), strict=True))
    own_folders = [folders[parent] if len(folders) > 1 else None for parent in parents]
    return list(map(SourceFile, paths.values(), names, sizes, own_folders))


def _told_apart(paths: list[Path], names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return names
    root = os.path.commonpath(paths)
    return [path.relative_to(root).as_posix() for path in paths]


def named_batches(source: SourceFile, request: Request) -> Iterator[Batch]:
    """The file's batches, with its name as the column `file` where that is wanted and the rows have none."""
    for batch in batches_of(source, request):
        if FILE in request.wanted and FILE not in map(fold, batch.frame.columns):
            batch = replace(batch, frame=batch.frame.with_columns(pl.lit(source.name).alias(FILE)))
        yield batch


def batches_of(source: SourceFile, request: Request) -> Iterator[Batch]:
    """The file's batches, with its path in every place that they name."""
    try:
        for batch in read_file(source.path, replace(request, folder=source.folder)):
            yield replace(batch, locate=partial(_in_file, source.path, batch))
    except RefusalError as error:
        joiner = ", " if re.match(r"(line|row|record|sheet) ", error.detail) else ": "
        raise RefusalError(error.reason, f"{source.path}{joiner}{error}", error.rows) from None
    except OSError as error:
        raise RefusalError("unreadable_file", f"{source.path}: cannot be read ({error}). Check the file.") from None


def _in_file(path: Path, batch: Batch, row: int) -> str:
    return f"{path}, {batch.locate(row)}"
