"""JSON text as Python values, within the limits on size and depth."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harn_eval import limits
from harn_eval.refusal import RefusalError, quoted
from harn_eval.sources.batch import Request
from harn_eval.sources.tables.stream import CHUNK_BYTES, open_text_bytes, record_too_large

PLAIN = json.JSONDecoder()
# What each byte is to the structure of a document: 1 opens, 2 is a comma, 3 closes.
MARKS = bytes(1 if byte in b"[{" else 2 if byte in b"," else 3 if byte in b"]}" else 0 for byte in range(256))


def json_records(path: Path, request: Request) -> Iterator[tuple[int, Any]]:
    """The line number and value of each JSON Lines record."""
    with open_text_bytes(path, request) as stream:
        for number, line in enumerate(iter(partial(stream.readline, limits.RECORD_BYTES + 1), b""), 1):
            if len(line) - line.endswith(b"\n") > limits.RECORD_BYTES:
                raise record_too_large(number)
            if not line.isspace():
                yield number, parse_json(line.decode().rstrip(), number)


def json_document(path: Path, request: Request) -> Any:
    """The value of a file that is one JSON document. It is read whole, so it counts as one record."""
    with open_text_bytes(path, request) as stream:
        text = stream.read(limits.RECORD_BYTES + 1)
    if len(text) > limits.RECORD_BYTES:
        raise record_too_large(1)
    return parse_json(text.decode(), 1)


def parse_json(text: str, first_line: int, decoder: json.JSONDecoder = PLAIN) -> Any:
    if len(text) > limits.NESTING and text.count("[") + text.count("{") > limits.NESTING:
        scanner, utf8 = Scanner(first_line), text.encode()
        for start in range(0, len(utf8), CHUNK_BYTES):
            scanner.scan(utf8[start : start + CHUNK_BYTES])
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        near = quoted(text[max(0, error.pos - 30) : error.pos + 20].strip())
        cause = f"{error.msg.removesuffix(' at')} near {near}"
        raise invalid_json(first_line + error.lineno - 1, cause) from None
    except ValueError:
        raise invalid_json(first_line, "a number has thousands of digits") from None


def invalid_json(line: int, cause: str) -> RefusalError:
    detail = f"line {line}: not valid JSON: {cause}. Repair it; if it is the end, the file was cut short."
    return RefusalError("invalid_json", detail, 1)


class Scanner:
    """Follows the brackets and commas of JSON text, piece by piece, without parsing it."""

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.depth = 0
        self._in_string = False
        self._escaping = False

    def scan(self, text: bytes) -> tuple[NDArray[np.intp], NDArray[np.int8], NDArray[np.int32]]:
        """The position of each bracket and comma, its step (1, 0 or -1) and the depth after it."""
        plain = b"_" + text[1:] if self._escaping else text
        if b"\\" in plain:
            plain = plain.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = plain.endswith(b"\\")
        in_string = np.logical_xor.accumulate(np.frombuffer(plain, np.uint8) == ord('"')) ^ self._in_string
        marks = np.frombuffer(plain.translate(MARKS), np.int8)
        positions = np.flatnonzero((marks != 0) & ~in_string)
        steps = np.int8(2) - marks[positions]
        depths = np.cumsum(steps, dtype=np.int32) + np.int32(self.depth)
        if depths.max(initial=0) > limits.NESTING:
            line = self.line + text.count(b"\n", 0, positions[np.argmax(depths > limits.NESTING)])
            detail = f"line {line}: JSON is nested over {limits.NESTING} deep. Flatten or remove that field."
            raise RefusalError("nesting_too_deep", detail, 1)
        self._in_string = bool(in_string[-1])
        self.depth = int(depths[-1]) if len(depths) else self.depth
        self.line += text.count(b"\n")
        return positions, steps, depths
