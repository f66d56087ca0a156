"""Reads NumPy's .npz, with an array for each column, and .npy. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import mode
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_magic

from harn_eval import limits
from harn_eval.formats.batch import PREVIEW_BYTES, Batch, Request
from harn_eval.formats.chunks import damaged_file_error
from harn_eval.formats.columns import LABELS, ColumnPicker
from harn_eval.formats.memory import read_rows
from harn_eval.refusal import RefusalError, quote

MAGIC = b"\x93NUMPY"
ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, ValueError)


def recognises(head: bytes) -> bool:
    first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return head.startswith(MAGIC) or (head.startswith(b"PK") and first_member.endswith(b".npy"))


def read(path: Path, request: Request) -> Iterator[Batch]:
    try:
        with path.open("rb") as file:
            saved = np.load(file, allow_pickle=False)
            table = saved if isinstance(saved, np.ndarray) else _select_columns(_load_arrays(saved, request), request)
    except ERRORS as error:
        raise _explain_failure(error, "the array") from None
    if isinstance(table, np.ndarray) and not table.dtype.names:
        table = {LABELS if request.labels else "array": table}
    request.advance(path.stat().st_size)
    yield from read_rows(table, request)


def preview(path: Path, request: Request) -> Batch | None:
    """Unpack only the first rows of an .npz."""
    with suppress(*ERRORS), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size <= 2 * PREVIEW_BYTES:
            return None
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as file:
                # The same share of each, so that arrays of one length still have one length.
                arrays[name.removesuffix(".npy")] = _read_first_rows(file, PREVIEW_BYTES / size)
        return next(read_rows(_select_columns(arrays, request), request))
    return None


def _read_first_rows(file: IO[bytes], share: float) -> Any:
    read_magic(file)
    shape, is_by_column, dtype = read_array_header_1_0(file)
    wanted = (math.ceil(shape[0] * share), *shape[1:]) if shape else ()
    if not is_by_column:
        return np.frombuffer(file.read(math.prod(wanted) * dtype.itemsize), dtype).reshape(wanted)
    start, columns = file.tell(), []
    for column in range(math.prod(shape[1:])):
        file.seek(start + column * shape[0] * dtype.itemsize)
        columns.append(file.read(wanted[0] * dtype.itemsize))
    return np.frombuffer(b"".join(columns), dtype).reshape(wanted, order="F")


def _load_arrays(saved: Any, request: Request) -> dict[str, Any]:
    """Load the arrays of an .npz. One that cannot be loaded is left out, unless it is wanted."""
    if sum(member.file_size for member in saved.zip.infolist()) > limits.WORKBOOK_BYTES:
        detail = f"the arrays unpack to more than {limits.WORKBOOK_BYTES >> 30} GiB. Save them as Parquet."
        raise RefusalError("record_too_large", detail)
    arrays, needs = {}, ColumnPicker(request).needs
    for name in saved.files:
        try:
            arrays[name] = np.asarray(saved[name])
        except ERRORS as error:
            if needs(name):
                raise _explain_failure(error, f"array {quote(name)}") from None
    return arrays


def _select_columns(arrays: dict[str, Any], request: Request) -> dict[str, Any]:
    """An array of another length than the rest is left out, unless it is wanted."""
    needs = ColumnPicker(request).needs
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    height = mode([lengths[name] for name in lengths if needs(name)] or lengths.values() or [1])
    columns = {}
    for name, array in arrays.items():
        if not array.ndim:  # A single value, such as the model's name, holds for every row.
            columns[name] = np.broadcast_to(array, height)
        elif needs(name) or len(array) == height:
            columns[name] = array
    return columns


def _explain_failure(error: Exception, name: str) -> RefusalError:
    if "Object arrays" not in str(error):
        return damaged_file_error("NumPy file", error)
    detail = f"{name} holds Python objects, which only a pickle can load, and that can run code."
    return RefusalError("unknown_format", f"{detail} Save it as numbers, or as text with .astype(str).")
