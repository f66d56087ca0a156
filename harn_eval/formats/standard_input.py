"""Standard input as a file named `-`, since inputs are read more than once."""

import atexit
import shutil
import sys
import tempfile
from pathlib import Path, PosixPath
from typing import TYPE_CHECKING, Any

from harn_eval.refusal import RefusalError

STANDARD_INPUT = "-"
_LocalPath = PosixPath if TYPE_CHECKING else type(Path())
# The stream that was last read, and where it is saved.
_saved: dict[object, str] = {}


class StandardInput(_LocalPath):  # type: ignore[valid-type, misc]
    """A path that opens the saved copy of standard input, but is written as `-` in messages and in a run."""

    def __fspath__(self) -> str:
        return _saved[sys.stdin] if self.name == STANDARD_INPUT else str(self)

    def __reduce__(self) -> Any:
        return Path, (self.__fspath__(),)


def standard_input() -> Path:
    if sys.stdin not in _saved:
        if not hasattr(sys.stdin, "buffer") or sys.stdin.isatty():
            raise RefusalError(
                "unreadable_file", "-: nothing is piped to standard input. Pipe the rows, or name a file."
            )
        with tempfile.NamedTemporaryFile(prefix="harn-eval-", delete=False) as copy:
            atexit.register(Path(copy.name).unlink, missing_ok=True)
            shutil.copyfileobj(sys.stdin.buffer, copy)
        _saved[sys.stdin] = copy.name
    return StandardInput(STANDARD_INPUT)


def openable(path: str | Path) -> Path:
    """Turn an input's path, which may be `-`, into one that can be opened."""
    return standard_input() if str(path) == STANDARD_INPUT else Path(path)
