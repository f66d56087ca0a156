"""Writes output folders, which appear whole or not at all.

A result is replaced only by a finished result of the same kind, and only the files that it wrote are replaced.
"""

import hashlib
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from harn_eval.hashing import sha256
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.replacement import is_inside, lock_folder, recover_interrupted_write, replace_files, undo
from harn_eval.version import VERSION

FORMAT_VERSION = 1
MANIFEST = "run.json"
LABEL_NEXT, TALLY, SUMMARY = "label_next.csv", "tally.parquet", "summary.json"
# A script takes a folder with one of these for a result, so they come last and go first.
_RESULTS = ("report.json", SUMMARY)

Kind = Literal["run", "sweep", "apply", "monitor", "index"]
_DESCRIPTIONS = {"run": "a run", "sweep": "a sweep", "apply": "decisions", "monitor": "a monitor", "index": "an index"}


def _stays_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The folder's run.json, or None where it has no manifest of ours."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        newer = manifest["format"] > FORMAT_VERSION
        if not newer and not (isinstance(manifest["files"], dict) and all(map(_stays_inside, manifest["files"]))):
            return None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    if newer:
        detail = f"{folder}: written by a newer harn-eval (run format {manifest['format']}). Upgrade to open it."
        raise RefusalError("newer_format", detail)
    return manifest


def with_plain_line_ends(text: bytes) -> bytes:
    """The text with LF for CRLF. Git can rewrite the line ends of a committed folder, and that is no edit."""
    return text.replace(b"\r\n", b"\n")


def _is_as_written(path: Path, digest: str | None) -> bool:
    if not path.is_file():
        return False
    if sha256(path) == digest:
        return True
    if path.suffix == ".parquet":
        return False
    plain = with_plain_line_ends(path.read_bytes())
    return any(hashlib.sha256(text).hexdigest() == digest for text in (plain, plain.replace(b"\n", b"\r\n")))


def find_changed_files(folder: Path, manifest: dict[str, Any], names: Sequence[str]) -> list[str]:
    """Those of `names` that are gone, or are not as the run wrote them. A text file's line ends may differ."""
    return [name for name in names if not _is_as_written(folder / name, manifest["files"].get(name))]


def _find_runs(files: Iterable[str]) -> set[Path]:
    """The folders of the finished runs among the files: one for a run, and one for each job of a sweep."""
    return {Path(name).parent for name in files if Path(name).name == TALLY}


def _get_kind(manifest: dict[str, Any]) -> Kind | None:
    """The kind of result in a folder, or None where it holds only refusals, which anything may replace."""
    mode: Kind | None = manifest.get("mode")
    if mode in ("apply", "monitor", "index"):
        return mode
    if not _find_runs(manifest["files"]):
        return None
    return "sweep" if SUMMARY in manifest["files"] else "run"


def _list_replaceable(folder: Path, kind: Kind | None) -> list[str]:
    """The files that a new result of this kind would replace. The caller holds the lock."""
    undo(folder)
    if not (manifest := read_manifest(folder)):
        return []
    earlier_kind = _get_kind(manifest)
    if earlier_kind and earlier_kind != kind:
        detail = f"output: {folder} holds {_DESCRIPTIONS[earlier_kind]}, which this command would remove."
        raise RefusalError("output_in_use", f"{detail} Choose another folder, or delete that one.")
    names = [name for name in [*manifest["files"], MANIFEST] if (folder / name).is_file() and is_inside(folder, name)]
    if edited := find_changed_files(folder, manifest, [name for name in names if name != MANIFEST]):
        detail = f"output: in {folder}, {quote_all(edited)} has been edited, and a new run would replace it."
        raise RefusalError("output_in_use", f"{detail} Move it out of the folder, delete it, or choose another output.")
    return names


@contextmanager
def _refusing_os_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        detail = f"output: cannot write {folder} ({error.strerror or error}). Free some space, or choose another."
        raise RefusalError("cannot_write", detail) from None


def check_output(output: Path | None, in_use: Iterable[Path], kind: Kind = "run") -> None:
    """Refuse, before any work is done, a folder that may not be replaced or whose files the command reads."""
    if output is None:
        return
    with _refusing_os_errors(output):
        recover_interrupted_write(output)  # It can be a job's folder in a sweep that was killed.
        if not os.path.lexists(output):
            return
        if not output.is_dir():
            found = "a file" if output.exists() else "a link that leads nowhere"
            raise RefusalError("output_in_use", f"output: {output} is {found}. Name a folder.")
        with lock_folder(output):
            replaced = {os.path.realpath(output / name) for name in _list_replaceable(output, kind)}
    if not replaced:
        return
    for path in in_use:
        if replaced & {os.path.realpath(path), os.path.realpath(path / MANIFEST)}:
            detail = f"output: writing to {output} would replace {path}, which this run reads."
            raise RefusalError("output_in_use", f"{detail} Choose another output.")


def _rank_by_arrival(name: str) -> tuple[bool, bool]:
    """Sorts results after their other files, and a sweep's result after those of its jobs."""
    return Path(name).name in _RESULTS, name in _RESULTS


class Draft:
    """A hidden folder to fill. `folder` is where it will stand; a new default one can still gain a suffix."""

    def __init__(self, output: Path | None) -> None:
        self.is_named = output is not None
        self.folder = output or Path("outputs") / datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
        beside = self.folder if self.is_named and os.path.isdir(self.folder) else self.folder.parent  # noqa: PTH112
        self.path = beside / f".partial-{secrets.token_hex(6)}"
        # What the manifest holds besides the files.
        self.notes: dict[str, Any] = {}
        # Why each job of a sweep that has no result failed.
        self.failures: list[str] = []

    def write(self, name: str, content: str) -> None:
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_bytes(content.encode())

    def write_json(self, name: str, content: BaseModel) -> None:
        self.write(name, content.model_dump_json(indent=1) + "\n")

    def publish(self) -> None:
        paths = sorted(path for path in self.path.rglob("*") if path.is_file())
        files = {path.relative_to(self.path).as_posix(): sha256(path) for path in paths}
        manifest = {"format": FORMAT_VERSION, "harn_eval": VERSION, **self.notes, "files": files}
        self.write(MANIFEST, json.dumps(manifest, indent=1) + "\n")
        first_choice = self.folder
        for attempt in itertools.count(2):
            try:
                if not self.folder.exists():
                    self.path.rename(self.folder)
                    return
            except OSError:
                if not self.folder.exists():  # Otherwise another run has just taken the name.
                    raise
            if self.is_named:
                with lock_folder(self.folder):
                    return self._replace({MANIFEST: sha256(self.path / MANIFEST)} | files, _get_kind(manifest))
            self.folder = first_choice.with_name(f"{first_choice.name}_{attempt}")

    def _replace(self, files: dict[str, str], kind: Kind | None) -> None:
        folder = self.folder
        earlier = _list_replaceable(folder, "sweep" if self.failures else kind)
        # A job that failed last time too loses nothing by failing again.
        if self.failures and _find_runs(earlier) - _find_runs(files):
            cause = f"output: {folder} keeps its earlier sweep, since {len(self.failures):,} of the new jobs failed"
            raise RefusalError("unfinished_sweep", f"{cause}. Mend them, or choose another folder. {self.failures[0]}")
        places = {place.as_posix() for name in files for place in Path(name).parents[:-1]}
        foreign = [name for name in files if name not in earlier and os.path.lexists(folder / name)]
        foreign += [name for name in places if (folder / name).is_symlink() or (folder / name).is_file()]
        if foreign:
            detail = f"output: {folder} holds {quote_all(foreign)}, which no run wrote and this one would replace."
            raise RefusalError("output_in_use", f"{detail} Choose another folder.")
        arriving = {name: files[name] for name in sorted(files, key=_rank_by_arrival)}
        replace_files(folder, sorted(earlier, key=_rank_by_arrival), self.path, arriving)


@contextmanager
def drafting(output: Path | None) -> Iterator[Draft]:
    """A draft that is published if the block ends well, and removed if not."""
    draft = Draft(output)
    try:
        with _refusing_os_errors(draft.folder):
            draft.path.mkdir(parents=True)
            yield draft
            draft.publish()
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
