"""Turns Python values into text, and finds the values and dotted names inside nested ones."""

import ast
import hashlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.refusal import RefusalError

# Values are listed down to this depth. A deeper one can still be named.
DEEPEST_PATH = 12
# A cell that holds an object or a list as text. Models often put a code fence around it.
NESTED_TEXT = re.compile(r"\s*+(?:```\w*+\s*+)?+([\[{(].*[\]})])\s*+(?:```\s*+)?", re.DOTALL)
# Python's parser needs hundreds of bytes of memory for each character.
LONGEST_LITERAL = 100_000
_LONGEST_BYTES_OF_TEXT = 200
LISTS = (list, tuple, np.ndarray)
# pandas' missing values, known by name so that pandas is never imported.
MISSING_TYPES = {"NoneType", "NAType", "NaTType"}


def list_paths(path: str, example: Any) -> Iterator[str]:
    """Yield the dotted names of the values inside an example. In a list of objects, the first stands for all."""
    example = parse_cell(example)
    if isinstance(example, list) and example and isinstance(example[0], dict):
        example = {0: example[0]}
    if isinstance(example, dict) and example and path.count(".") < DEEPEST_PATH:
        for key, value in example.items():
            yield from list_paths(make_child_path(path, key), value)
    else:
        yield path


def make_child_path(prefix: str, key: Any) -> str:
    name = _make_encodable(str(key).strip())
    return f"{prefix}.{name}" if prefix else name


def make_text_series(values: list[Any]) -> pl.Series:
    # Most values are plain text, for which a call would take longer than the rest of the reading.
    texts = [value if type(value) is str and value and value.isascii() else as_text(value) for value in values]
    return pl.Series(texts, dtype=pl.String)


def as_text(value: Any) -> str | None:
    """Spell a value as Polars does when it reads JSON as text, so that both routes agree."""
    if isinstance(value, np.float16):
        return as_text(np.float32(value))
    if isinstance(value, float | np.floating):
        return None if value != value else np.format_float_positional(value, trim="-")
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, str):
        return _make_encodable(str(value)) or None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if type(value).__name__ in MISSING_TYPES:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace") or None
    if isinstance(value, dict | list | tuple):
        return _make_encodable(_write_json(value))
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "f":
        return as_text(list(value))
    if hasattr(value, "tolist") and not isinstance(value, np.datetime64):  # arrays and tensors
        return as_text(value.tolist())
    return str(value) if value == value else None


def _write_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True, default=_as_json_value)
    except (RecursionError, TypeError, ValueError) as error:
        detail = (
            f"a cell holds a {type(value).__name__} that is not JSON of at most {limits.NESTING} levels "
            f"({error}). Give one label or number in each cell."
        )
        raise RefusalError("invalid_rows", detail) from None


def _as_json_value(value: Any) -> float | str | None:
    # By way of its text, a 32-bit 0.9 stays 0.9.
    return float(as_text(value) or "nan") if isinstance(value, np.floating) else as_text(value)


def hash_vectors(value: Any, depth: int = DEEPEST_PATH) -> Any:
    """Replace each array, list of floats or file's bytes inside a value by a hash, which is quicker than its text."""
    if isinstance(value, str | float | int) or not depth:
        return value
    if isinstance(value, bytes) and len(value) > _LONGEST_BYTES_OF_TEXT:
        return "#" + hashlib.sha256(value).hexdigest()
    if isinstance(value, dict):
        return {key: hash_vectors(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and value:
        if isinstance(value[0], float | np.floating):
            with suppress(TypeError, ValueError, OverflowError):
                return hash_vectors(np.array(value, float))
        return value if isinstance(value[0], str | int) else [hash_vectors(item, depth - 1) for item in value]
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf":
        return "#" + hashlib.sha256(value.tobytes()).hexdigest()
    is_array = hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0
    return hash_vectors(value.tolist(), depth - 1) if is_array else value


def _make_encodable(text: str) -> str:
    """Escape half a surrogate pair, which a cut through an emoji leaves and which has no UTF-8 form."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def parse_cell(cell: Any) -> Any:
    """Parse a cell that holds an object or a list, as JSON or as Python prints it. Return any other unchanged."""
    if not isinstance(cell, str) or not (nested := NESTED_TEXT.fullmatch(cell)):
        return cell
    with suppress(ValueError, RecursionError):
        # What Python prints is mostly JSON but for its quotes, and JSON is parsed ten times faster.
        return json.loads(nested[1] if '"' in cell or "\\" in cell else nested[1].replace("'", '"'), strict=False)
    if len(cell) <= LONGEST_LITERAL:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An unknown escape in the user's text is not our warning to give.
            value = ast.literal_eval(nested[1])
            if isinstance(value, dict | list | tuple):
                return value
    return cell


def get_children(value: Any) -> Mapping[Any, Any]:
    """Return the fields of an object or the items of a list, by key or position. A single value has none."""
    if isinstance(value, LISTS):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else {}
