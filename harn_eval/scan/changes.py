"""Refuses inputs that change while they are read: their rows would be a mixture, under the hash of one version."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harn_eval.hashing import version
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.rows.spec import ReadSpec
from harn_eval.scan.files import SourceFile, find_files

_Place = str | Path


@contextmanager
def _unchanging(listing: Callable[[], Iterable[_Place]]) -> Iterator[None]:
    before = {path: version(path) for path in listing()}

    def check() -> None:
        after = {path: version(path) for path in listing()}
        if changed := [path for path in before | after if before.get(path) != after.get(path)]:
            detail = f"{changed[0]}: the file changed while it was read. Run again once it is finished, or on a copy."
            raise RefusalError("changed_file", detail)

    try:
        yield
    except Exception:
        check()  # A file that is half written looks damaged, and that is not the cause.
        raise
    check()


def _truth_files(folder: Path) -> Iterator[str]:
    """Each document's own folder may be a link."""
    with suppress(OSError, ValueError):
        for entry in list(os.scandir(folder)):
            below = os.walk(entry) if entry.is_dir() else [(str(folder), [], [entry.name])]
            yield from (f"{place}{os.sep}{name}" for place, _, names in below for name in names if ".json" in name)


@contextmanager
def refusing_changes(files: Sequence[SourceFile], specs: Sequence[ReadSpec] = ()) -> Iterator[None]:
    """Around the reading and hashing of these files, and of the labels and truth that the specifications name."""

    def listing() -> Iterator[_Place]:
        yield from (file.path for file in files)
        for labels in {tuple(spec.data.labels) for spec in specs}:
            with suppress(RefusalError):  # Reading will say what is wrong with them.
                yield from (file.path for file in find_files(labels))
        for truth in {spec.data.truth for spec in specs if spec.data.truth}:
            yield from _truth_files(as_local(truth))

    with _unchanging(listing):
        yield
