"""NumPy's .npz, with an array for each column, and .npy. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from harn_eval import limits
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import LABELS, Picker
from harn_eval.formats.memory import read_rows
from harn_eval.formats.stream import damaged_file_error
from harn_eval.refusal import RefusalError, quoted

MAGIC = b"\x93NUMPY"
ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, ValueError)


def recognises(head: bytes) -> bool:
    first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return head.startswith(MAGIC) or (head.startswith(b"PK") and first_member.endswith(b".npy"))


def read(path: Path, request: Request) -> Iterator[Batch]:
    name = "the array"
    try:
        with path.open("rb") as file:
            saved = np.load(file, allow_pickle=False)
            if isinstance(saved, np.ndarray):
                table: Any = saved if saved.dtype.names else {LABELS if request.labels else "array": saved}
            else:
                if sum(member.file_size for member in saved.zip.infolist()) > limits.WORKBOOK_BYTES:
                    detail = f"the arrays unpack to more than {limits.WORKBOOK_BYTES >> 30} GiB. Save them as Parquet."
                    raise RefusalError("record_too_large", detail)
                table, picker = dict.fromkeys(saved.files), Picker(request)
                for key in filter(picker.needs, saved.files):
                    name = f"array {quoted(key)}"
                    table[key] = saved[key]
                table = _as_columns(table)
                for key in saved.files:
                    if request.whole and not picker.needs(key):
                        with suppress(ValueError):  # It holds objects, or is no column.
                            table[key] = _as_column(saved[key], len(table[key]))
    except ERRORS as error:
        if "Object arrays" in str(error):
            detail = f"{name} holds Python objects, which only a pickle can load, and that can run code."
            raise RefusalError(
                "unknown_format", f"{detail} Save it as numbers, or as text with .astype(str)."
            ) from None
        raise damaged_file_error("NumPy file", error) from None
    request.advance(path.stat().st_size)
    yield from read_rows(table, request)


def _as_columns(arrays: dict[str, Any]) -> dict[str, Any]:
    """Repeat each single value, such as the model's name, for every row. An unread array is a single None."""
    height = next((len(array) for array in arrays.values() if np.ndim(array)), 1)
    return {name: array if np.ndim(array) else _as_column(array, height) for name, array in arrays.items()}


def _as_column(array: Any, height: int) -> Any:
    return np.broadcast_to(array, (height, *np.shape(array)[1:]))
