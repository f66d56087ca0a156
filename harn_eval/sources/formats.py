"""Picks the reader for a file: a module with `read(path, request)` and `recognises(head)`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables.stream import text_chunks, unpacked_chunks

HEAD_BYTES = 64 << 10
# `data.format`, its module, and what the format is built on. The first that recognises a file reads it.
# A module is imported only for a file of its kind, which keeps start-up short.
READERS = {
    "inspect": ("logs.inspect_log", {"binary", "json"}),
    "xlsx": ("tables.xlsx", {"binary"}),
    "parquet": ("tables.parquet", {"binary"}),
    "lm_eval": ("logs.lm_eval", {"json"}),
    "openai_batch": ("logs.openai_batch", {"json"}),
    "benchmark": ("logs.benchmark", {"json"}),
    "jsonl": ("tables.json_lines", {"json"}),
    "json": ("tables.json_array", {"json"}),
    "extraction": ("extraction.results", set()),
    "csv": ("tables.delimited", set()),
    "tsv": ("tables.delimited", set()),
}
BINARY_MAGICS = (b"PK\x03\x04", b"PAR1")
JSON_UNDER_COMMENTS = re.compile(rb'(?:\s*+(?:#|//|/\*|```)[^\n]*+\n)++[\s\[]*+\{\s*+"')
UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx or CSV.",
    b"\xfd7zXZ": "an xz archive. Unpack it, or use gzip or zstd.",
    b"BZh91AY": "a bzip2 archive. Unpack it, or use gzip or zstd.",
    b"ARROW1": "an Arrow file. Save it as Parquet.",
}


def read_file(path: Path, request: Request) -> Iterator[Batch]:
    name = request.data.format or ("extraction" if request.data.truth else _detected(path, request))
    yield from _reader(name).read(path, request)


def _reader(name: str) -> ModuleType:
    return import_module(f"{__package__}.{READERS[name][0]}")


def _detected(path: Path, request: Request) -> str:
    head = next(unpacked_chunks(path, size=HEAD_BYTES), b"")
    for magic, what in UNSUPPORTED.items():
        if head.startswith(magic):
            raise RefusalError("unknown_format", f"this is {what}")
    if head.startswith(BINARY_MAGICS) and (name := _recognised("binary", head)):
        with path.open("rb") as file:
            if not file.read(4).startswith(BINARY_MAGICS):
                raise RefusalError("unknown_format", f"this is a compressed {name} file. Unpack it first.")
        return name
    head = next(text_chunks(path, replace(request, advance=lambda _: None), HEAD_BYTES))[:HEAD_BYTES]
    if JSON_UNDER_COMMENTS.match(head):
        raise RefusalError("invalid_json", "line 1: JSON cannot hold comments or code fences. Remove them.")
    if not head.lstrip().startswith((b"{", b"[")):
        return "csv"
    name = _recognised("json", head)
    # The content cannot tell a lone record from an object around an array, nor from a broken record.
    if name in ("json", None) and head.lstrip()[:1] == b"{" and {".jsonl", ".ndjson"} & set(path.suffixes):
        return "jsonl"
    return name or ("json" if ".json" in path.suffixes else "csv")


def _recognised(kind: str, head: bytes) -> str | None:
    names = (name for name, (_, kinds) in READERS.items() if kind in kinds)
    return next((name for name in names if _reader(name).recognises(head)), None)
