"""Paths as a run folder may hold them: it gets committed and shared, so it must not say where a user's files are."""

# ruff: noqa: PTH100, PTH111, PTH117, PTH120, PTH206
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

_ABSOLUTE = re.compile(r"""(?:^|(?<=[=\[,'"]))(?:/|[A-Za-z]:\\)[^,\]'"]+""")


def make_relative(path: str, start: str | Path = ".") -> str | None:
    """The path as seen from `start`. None if the two share only the root, since that would spell it out whole."""
    if path.startswith("~"):
        return path
    if ".." in Path(path).parts:  # After a link, `..` is not the folder that the text suggests.
        path = str(Path(path).parent.resolve() / Path(path).name)
    path, start = os.path.abspath(path), os.path.realpath(start)
    # A drive and the first folder in it.
    path_top, start_top = path.split(os.sep)[:2], start.split(os.sep)[:2]
    return os.path.relpath(path, start) if path_top == start_top or not start_top[1] else None


def make_portable(path: str) -> str:
    """A relative path as it is. An absolute one from the working folder, or else by its name alone."""
    return (make_relative(path) or Path(path).name) if os.path.isabs(path) else path


def find_shared_folder(paths: Iterable[str]) -> Path:
    folders = {os.path.dirname(path) for path in paths}
    return Path(*os.path.commonprefix([Path(folder).parts for folder in folders]))  # noqa: RUF071 (whole parts)


def make_all_portable(paths: list[str]) -> list[str]:
    """As `make_portable`, but several that are out of reach keep the folder that they share, and so stay apart."""
    near = {path: make_relative(path) if os.path.isabs(path) else path for path in paths}
    far = {path for path in paths if near[path] is None}
    shared = find_shared_folder(map(os.path.normpath, far))
    # A top folder would spell the path out whole, and a home folder has its user's name.
    if len(far) < 2 or len(shared.parts) < 3 or shared == Path(os.path.expanduser("~")):
        far = set()
    return [
        os.path.relpath(path, shared.parent) if path in far else near[path] or make_portable(path) for path in paths
    ]


def make_command_portable(command: str) -> str:
    """The command with each absolute path in it made portable."""
    words, comment, rest = command.partition("  # in the folder")
    changed = [
        make_portable(word) if Path(word).is_absolute() else _ABSOLUTE.sub(_make_match_portable, word)
        for word in shlex.split(words)
    ]
    return shlex.join(changed) + comment + rest


def _make_match_portable(match: re.Match[str]) -> str:
    """The match made portable, unless it is no path: a title or a pattern can start with a slash too."""
    return make_portable(match[0]) if os.path.isdir(Path(*Path(match[0]).parts[:2])) else match[0]  # noqa: PTH112


def natural_sort_key(name: str) -> list[tuple[int, str]]:
    """A key that sorts `week2` before `week10`. It has text at the even places and numbers at the odd ones."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if place % 2 else (0, part) for place, part in enumerate(parts)]


def as_local(path: str | os.PathLike[str]) -> Path:
    """The path with a leading `~` expanded. Path.expanduser would raise on a name such as `~old`."""
    return Path(os.path.expanduser(path))
