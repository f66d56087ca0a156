"""Finds the array of records inside a JSON object without parsing it, so that it can be read as a plain array."""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from harn_eval import limits
from harn_eval.formats.json_text import DECODER, up_to_limit, with_first_close
from harn_eval.formats.stream import line_blocks
from harn_eval.refusal import RefusalError

Text = Callable[[], Iterator[bytes]]
# An array must start this early, and its first record end, to be found.
_HEAD_BYTES = 1 << 20


def unwrapped(text: Text, key: str | None, rows_of: Callable[[bytes], Iterable[Any]]) -> Text | None:
    """The text of the first array of records, or of that under `key`, if `rows_of` takes the file's rows from there.

    `rows_of` is shown the file with that array cut down to one record and a mark.
    """
    with suppress(RefusalError, ValueError, RecursionError):  # The parser of the whole file will word the fault.
        pieces = (piece for _, piece in line_blocks(text(), end=b":"))
        head, name = next(pieces, b""), re.escape(f'"{key}'.encode()) if key else b""
        found = re.search(name + rb'"\s*+:\s*+(?=\[\s*+\{)', head[:_HEAD_BYTES])
        if not (found and head.lstrip().startswith(b"{")):
            return None
        start = found.end()
        size, tail = _array_end(chain([head[start:]], pieces))
        opening = head[start + 1 : start + _HEAD_BYTES].decode(errors="ignore").lstrip()
        first, mark = opening[: DECODER.raw_decode(opening)[1]], {secrets.token_hex(): 0}
        rest = up_to_limit(chain([tail], pieces))
        rows = rows_of(head[:start] + f"[{first},{json.dumps(mark)}]".encode() + rest)
        if len(rest) <= limits.RECORD_BYTES and isinstance(rows, list) and rows[1:] == [mark]:
            lines_before = b"\n" * head.count(b"\n", 0, start)
            return lambda: _span(text(), start, start + size, lines_before)
    return None


def _array_end(pieces: Iterable[bytes]) -> tuple[int, bytes]:
    """The size of the array that the text starts with, and what follows it in the same piece."""
    size = 0
    for piece, brackets in with_first_close(pieces):
        if brackets == 0:
            break
        if brackets:
            end = int(np.flatnonzero(np.frombuffer(piece, np.uint8) == ord("]"))[brackets - 1]) + 1
            return size + end, piece[end:]
        size += len(piece)
    raise ValueError("the array is not closed")


def _span(chunks: Iterator[bytes], start: int, end: int, before: bytes) -> Iterator[bytes]:
    for chunk in chunks:
        if start < len(chunk) and end > 0:
            yield before + chunk[max(start, 0) : end]
            before = b""
        start, end = start - len(chunk), end - len(chunk)
