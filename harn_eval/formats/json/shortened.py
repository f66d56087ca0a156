"""Shortens a long JSON document without parsing it, so that a table of any layout keeps only its first rows."""

from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from harn_eval import limits
from harn_eval.formats.batch import PREVIEW_BYTES, ReaderOptions, Request
from harn_eval.formats.chunks import read_text
from harn_eval.formats.json.lines import PARSED_AT_ONCE
from harn_eval.formats.json.text import DEPTH_STEPS, read_up_to_limit
from harn_eval.hashing import Version
from harn_eval.stats.counts import Array

# As in {"output": {"results": {"confidence": [...]}}}.
_DEEPEST_COLUMN = 4
_IS_SYMBOL = bytes(byte in b'[]{},"' for byte in range(256))


@lru_cache(maxsize=1)  # A refusal previews a file once for each thing that it tries.
def read_shortened(path: Path, encoding: str | None, _version: Version | None) -> tuple[bytes, bool]:
    """Return the text, and whether it reaches the document's end. It is empty where a preview would save nothing."""
    chunks = read_text(path, Request(ReaderOptions(encoding=encoding), frozenset()))
    start = next(chunks)
    if start.lstrip().startswith(b"["):  # An array is streamed.
        return b"", True
    text = read_up_to_limit(chain([start], chunks))
    if len(text) > limits.RECORD_BYTES:
        text = text[: text.rfind(b"}", 0, 2 * PREVIEW_BYTES) + 1]
        _, steps = _find_punctuation(text)
        is_one_document = (np.cumsum(steps) > 0).all()
        return text if is_one_document else b"", False
    shortened = keep_first_items(text, PARSED_AT_ONCE) if len(text) > PREVIEW_BYTES else text
    return shortened if len(shortened) < len(text) / 2 else b"", True


def keep_first_items(text: bytes, most: int) -> bytes:
    """Drop all but the first items of every array and object."""
    positions, steps = _find_punctuation(text)
    # A bracket has the depth of the commas directly inside it.
    depths = np.cumsum(steps, dtype=np.int32) + (steps < 0)
    cuts: list[tuple[int, int]] = []
    for depth in range(1, _DEEPEST_COLUMN + 1):
        level = np.flatnonzero(depths == depth)
        opens, closes = np.flatnonzero(steps[level] > 0), np.flatnonzero(steps[level] < 0)
        if len(opens) != len(closes):
            return text
        is_long = closes - opens > most
        cuts += zip(positions[level[opens[is_long] + most]], positions[level[closes[is_long]]], strict=True)
    pieces, done = [], 0
    for start, end in sorted(cuts):
        if start > done:  # Otherwise it lies inside an earlier cut.
            pieces.append(text[done:start])
            done = end
    return b"".join([*pieces, text[done:]])


def _find_punctuation(text: bytes) -> tuple[Array, Array]:
    """Return the position of each bracket and comma outside strings, and the step in depth that it makes."""
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    positions = np.flatnonzero(np.frombuffer(plain.translate(_IS_SYMBOL), bool))
    symbols = np.frombuffer(plain, np.uint8)[positions]
    is_outside_strings = ~np.logical_xor.accumulate(symbols == ord('"')) & (symbols != ord('"'))
    return positions[is_outside_strings], DEPTH_STEPS[symbols[is_outside_strings]]
