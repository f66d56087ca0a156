"""Parses JSON text into Python values, within the limits on size and depth."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from harn_eval import limits
from harn_eval.formats.batch import Request
from harn_eval.formats.chunks import cut_at_line_ends, read_text, too_large_error
from harn_eval.refusal import RefusalError, quote

PLAIN = json.JSONDecoder()
NOT_SPACE = re.compile(r"\S")
NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"\n')
DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class RepeatedKeysDict(dict[str, Any]):
    """A JSON object that keeps a repeated key under a second spelling, so that it can be refused if it is wanted."""

    def __setitem__(self, key: str, value: Any) -> None:
        # ijson gives a fraction as a Decimal, since its floats would cost it the long integers.
        value = float(value) if type(value) is Decimal else value
        super().__setitem__(f"{key} " if self.get(key) is not None else key, value)


def _keep_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record = RepeatedKeysDict()
        for key, value in pairs:
            record[key] = value
    return record


# Python writes a missing value as a bare NaN.
CONSTANTS = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
DECODER = json.JSONDecoder(object_pairs_hook=_keep_repeated_keys, parse_constant=CONSTANTS.get)


def read_json_lines(path: Path, request: Request, decoder: json.JSONDecoder = PLAIN) -> Iterator[tuple[int, Any]]:
    """Yield the line number and value of each JSON Lines record."""
    for text, first_line, _ in cut_at_line_ends(read_text(path, request)):
        for number, line in enumerate(text.split(b"\n"), first_line):
            if request.most_rows and number > request.most_rows:
                return
            if line.strip():
                yield number, parse_json(line.decode().rstrip(), number, decoder)


def read_json(path: Path, request: Request, decoder: json.JSONDecoder = PLAIN) -> Any:
    """Parse a file that is one JSON document. It is read whole, so the limit on one record applies."""
    text = read_up_to_limit(read_text(path, request))
    if len(text) > limits.RECORD_BYTES:
        raise too_large_error(1)
    return parse_json(text.decode(), 1, decoder)


def read_up_to_limit(chunks: Iterator[bytes]) -> bytes:
    """Join the chunks, but stop as soon as the text is larger than a record may be."""
    text = bytearray()
    for chunk in chunks:
        text += chunk
        if len(text) > limits.RECORD_BYTES:
            break
    return bytes(text)


def parse_json(text: str, first_line: int, decoder: json.JSONDecoder = PLAIN) -> Any:
    if len(text) > limits.NESTING and text.count("[") + text.count("{") > limits.NESTING:
        list(check_depth([text.encode()], first_line))
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        near = quote(text[max(0, error.pos - 30) : error.pos + 20].strip())
        line, cause = first_line + error.lineno - 1, f"{error.msg.removesuffix(' at')} near {near}"
    except ValueError:
        line, cause = first_line, "a number has thousands of digits"
    detail = f"line {line}: not valid JSON: {cause}. Repair it; if it is the end, the file was cut short."
    raise RefusalError("invalid_json", detail, 1)


class _Sequence(json.JSONDecoder):
    def decode(self, text: str, _: Any = None) -> list[Any]:
        values, end = [], 0
        while start := NOT_SPACE.search(text, end):
            value, end = self.raw_decode(text, start.start())
            values.append(value)
        return values


# Gives the list of the values that follow one another in a text, as jq and json.dump in a loop write them.
SEQUENCE = _Sequence(object_pairs_hook=_keep_repeated_keys, parse_constant=CONSTANTS.get)


def check_depth(texts: Iterable[bytes], line: int = 1) -> Iterator[bytes]:
    """Pass on pieces of JSON, refusing deep nesting, which neither parser limits. No piece may end in an escape."""
    depth, in_string = 0, False
    for text in texts:
        plain = text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text
        symbols = plain.translate(None, NOT_STRUCTURE).replace(b'""', b"")
        for start in range(0, len(symbols), 1 << 20):
            codes = np.frombuffer(symbols[start : start + (1 << 20)], np.uint8)
            inside = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
            depths = depth + np.cumsum(DEPTH_STEPS[codes] * ~inside)
            if depths.max() > limits.NESTING:
                line += symbols.count(b"\n", 0, start + np.argmax(depths > limits.NESTING))
                detail = f"line {line}: JSON is nested over {limits.NESTING} deep. Flatten or remove that field."
                raise RefusalError("nesting_too_deep", detail, 1)
            depth, in_string = int(depths[-1]), bool(inside[-1])
        line += symbols.count(b"\n")
        yield text
