"""Paths as a run folder may hold them: it gets committed and shared, so it must not say where a user's files are."""

import os
import re
import shlex
from pathlib import Path

_ABSOLUTE = re.compile(r"""(?:^|(?<=[=\[,'"]))(?:/|[A-Za-z]:\\)[^,\]'"]+""")


def relative(path: str, start: str | Path = ".") -> str | None:
    """The path as seen from `start`. None if the two share only the root, since that would spell it out whole."""
    if path.startswith("~"):
        return path
    own, start = Path(path), Path(start).resolve()
    # After a link, `..` is not the folder that the text suggests.
    own = own.parent.resolve() / own.name if ".." in own.parts else own.absolute()
    return os.path.relpath(own, start) if len(start.parts) == 1 or own.parts[:2] == start.parts[:2] else None


def portable(path: str, start: str | Path = ".") -> str:
    """A relative path as it is. An absolute one from `start`, or else by its name alone."""
    return (relative(path, start) or Path(path).name) if Path(path).is_absolute() else path


def portable_command(command: str) -> str:
    """The command with each absolute path in it made portable."""
    words, comment, rest = command.partition("  # in the folder")
    changed = [
        portable(word) if Path(word).is_absolute() else _ABSOLUTE.sub(_if_a_path, word) for word in shlex.split(words)
    ]
    return shlex.join(changed) + comment + rest


def portable_text(text: str) -> str:
    """A message with each absolute path in it made portable."""
    return re.sub(r"""(?<![^\s=\[(,'"])/[^\s,:'"]+""", _if_a_path, text)


def _if_a_path(match: re.Match[str]) -> str:
    """A title or a pattern can start with a slash too."""
    return portable(match[0]) if os.path.isdir(Path(*Path(match[0]).parts[:2])) else match[0]  # noqa: PTH112
