"""Printing that cannot change a run's exit code, whatever the locale and whoever has stopped reading."""

import os
import sys
from contextlib import suppress
from typing import TextIO

from harn_eval.refusal import RefusalError


def prepare_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def print_message(text: str, stream: TextIO | None = None) -> None:
    with suppress(OSError):
        print(text, file=stream, flush=True)


def print_result(text: str) -> int:
    """Print the whole result of a command, such as --help, and return the exit code."""
    try:
        with suppress(BrokenPipeError):
            print(text, flush=True)
    except OSError as error:
        raise RefusalError("cannot_write", f"Standard output: {error.strerror}. Send it elsewhere.") from None
    return 0


def release_streams() -> None:
    """Discard output that cannot be flushed. Python flushes again on its way out, and exits with 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
