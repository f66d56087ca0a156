"""Picks the reader for a file.

A reader is a module with `read(path, request)`, listed in `READERS`. A binary or JSON format also has
`recognises(head)`, and a binary one has its first bytes in `BINARY_MAGICS`. Any other text is read as CSV.
A reader that loads a file whole also has `preview(path, request)`, which reads only the first rows of a large one.
"""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.chunks import read_chunks, read_text
from harn_eval.formats.columns import add_inner_columns
from harn_eval.refusal import RefusalError

HEAD_BYTES = 64 << 10
# `data.format`, its module, and what the format is built on. The first that recognises a file reads it.
# A module is imported only for a file of its kind, which keeps start-up short.
READERS = {
    "inspect": ("logs.inspect_log", {"binary", "json"}),
    "npz": ("npz", {"binary"}),
    "xlsx": ("xlsx", {"binary"}),
    "parquet": ("parquet", {"binary"}),
    "lm_eval": ("logs.lm_eval", {"json"}),
    "openai_batch": ("logs.openai_batch", {"json"}),
    "benchmark": ("logs.benchmark", {"json"}),
    "jsonl": ("json.lines", {"json"}),
    "json": ("json.document", {"json"}),
    "extraction": ("extraction.results", set()),
    "csv": ("csv.reader", set()),
    "tsv": ("csv.reader", set()),
}
# Formats in which a cell can hold JSON or a list only as text.
_WITH_TEXT_CELLS = ("csv", "tsv", "xlsx")
BINARY_MAGICS = (b"PK\x03\x04", b"PAR1", b"\x93NUMPY")
JSON_UNDER_COMMENTS = re.compile(rb'(?:\s*+(?:#|//|/\*|```)[^\n]*+\n)++[\s\[]*+\{\s*+"')
PICKLE = "a Python pickle, which is never loaded, since that can run code. Save the table as Parquet or CSV."
UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx or CSV.",
    rb"\xfd7zXZ": "an xz archive. Unpack it, or use gzip or zstd.",
    rb"BZh91AY": "a bzip2 archive. Unpack it, or use gzip or zstd.",
    rb"ARROW1": "an Arrow file. Save it as Parquet.",
    rb"SQLite format 3\x00": "a SQLite database. Export the table, as `sqlite3 -header -csv` does.",
    rb".{8}DUCK.\x00": "a DuckDB database. Export the table, as `COPY answers TO 'answers.parquet'` does.",
    rb"\x89HDF\r\n": "an HDF5 file. Save the table as Parquet or .npz.",
    rb"(RD[XA]\d\n)?X\n\x00": "an R data file. Save the table with write.csv.",
    # Protocols 2 and later, a file of PyTorch, then the usual starts of protocols 0 and 1.
    rb"\x80[\x02-\x05]|PK\x03\x04.{26}[^\x00]{,200}/data\.pkl": PICKLE,
    rb"\([dl]p0\n|[\]}]q\x00|c[\w.]+\n\w+\n(p0\n|q\x00)": PICKLE,
}


def read_file(path: Path, request: Request) -> Iterator[Batch]:
    name = find_format(path, request)
    batches = _import_reader(name).read(path, request)
    yield from add_inner_columns(batches, request) if name in _WITH_TEXT_CELLS else batches


def preview_file(path: Path, request: Request) -> Batch | None:
    """Return the first rows of a file whose first batch would be slow to read, and None for any other.

    A preview shows which columns there are. No figure is computed from it, and the file is then read from its start.
    """
    with suppress(RefusalError, OSError):  # Reading the whole file will say what is wrong, if anything is.
        name = find_format(path, request)
        reader = _import_reader(name)
        if hasattr(reader, "preview") and (batch := reader.preview(path, request.without_progress())):
            return next(add_inner_columns([batch], request)) if name in _WITH_TEXT_CELLS else batch
    return None


def find_format(path: Path, request: Request) -> str:
    if request.options.format:
        return request.options.format
    return "extraction" if request.options.truth else _detect_format(path, request)


def _import_reader(name: str) -> ModuleType:
    return import_module(f"{__package__}.{READERS[name][0]}")


def _detect_format(path: Path, request: Request) -> str:
    head = next(read_chunks(path, size=HEAD_BYTES), b"")
    for magic, what in UNSUPPORTED.items():
        if re.match(magic, head, re.DOTALL):
            raise RefusalError("unknown_format", f"this is {what}")
    if head.startswith(BINARY_MAGICS) and (name := _find_reader("binary", head)):
        with path.open("rb") as file:
            if not file.read(8).startswith(BINARY_MAGICS):
                raise RefusalError("unknown_format", f"this is a compressed {name} file. Unpack it first.")
        return name
    head = next(read_text(path, request.without_progress(), HEAD_BYTES))[:HEAD_BYTES]
    if JSON_UNDER_COMMENTS.match(head):
        raise RefusalError("invalid_json", "line 1: JSON cannot hold comments or code fences. Remove them.")
    if not head.lstrip().startswith((b"{", b"[")):
        return "csv"
    # Records that a user points to are a table, whatever log they resemble.
    name = _find_reader("json", head, only=("json", "jsonl") if request.options.records else READERS)
    # A first line that is longer than the head leaves only the file's name to go by.
    if name == "json" and len(head) == HEAD_BYTES and re.fullmatch(rb"\{[^\n]*", head) and ".jsonl" in path.suffixes:
        return "jsonl"
    return name or ("json" if {".json", ".jsonl", ".ndjson"} & set(path.suffixes) else "csv")


def _find_reader(kind: str, head: bytes, only: Container[str] = READERS) -> str | None:
    names = (name for name, (_, kinds) in READERS.items() if kind in kinds and name in only)
    return next((name for name in names if _import_reader(name).recognises(head)), None)
