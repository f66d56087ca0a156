"""A file as blocks of UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from backports import zstd

from harn_eval import limits
from harn_eval.formats.batch import Request
from harn_eval.formats.standard_input import openable
from harn_eval.refusal import RefusalError, quoted

BLOCK_BYTES = 8 << 20
_CACHED = 1 << 19  # Bytes that stay in the processor's cache.
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,
}


def unpacked_chunks(path: Path, advance: Callable[[int], None] = lambda _: None, size: int = 0) -> Iterator[bytes]:
    """The file's bytes, decompressed if they are gzip or zstd."""
    try:
        with openable(path).open("rb") as file:
            opener = next((opener for magic, opener in OPENERS.items() if file.peek(4).startswith(magic)), None)
            source, position = opener(file) if opener else file, 0
            while chunk := source.read(size or (BLOCK_BYTES if opener else _to_line_end(file))):
                advance(file.tell() - position)
                position = file.tell()
                yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise damaged("archive", error) from None
    except OSError as error:
        raise RefusalError("unreadable_file", f"cannot be read: {error.strerror}.") from None


def _to_line_end(file: BinaryIO) -> int:
    """The size of the next block. One that ends with a line need not be cut and copied."""
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    rest = file.readline(BLOCK_BYTES // 64)
    file.seek(start)
    return BLOCK_BYTES + len(rest)


def text_chunks(path: Path, request: Request, size: int = 0) -> Iterator[bytes]:
    """The file's text as UTF-8, with no byte order mark and with every line end as LF."""
    line_ends, chunks, is_first_line = io.IncrementalNewlineDecoder(None, translate=True), 0, True

    def line(within: bytes, end: int | None = None) -> int:
        """Lines are counted only for a refusal, by reading the good chunks again."""
        again = text_chunks(path, replace(request, advance=lambda _: None), size)
        return 1 + sum(count_byte(chunk, b"\n") for chunk in islice(again, chunks)) + within.count(b"\n", 0, end)

    try:
        for text in _decoded(unpacked_chunks(path, request.advance, size), request.options.encoding):
            if isinstance(text, bytes) and b"\r" not in text and not line_ends.getstate()[1]:
                utf8 = text
            else:
                decoded = text.decode() if isinstance(text, bytes) else text
                utf8 = line_ends.decode(decoded.lstrip("\ufeff") if is_first_line else decoded).encode()
            if isinstance(text, str) and (nul := utf8.find(b"\0")) >= 0:
                raise _not_text(f"line {line(utf8, nul)} holds binary data, or UTF-16 with no byte order mark")
            chunks, is_first_line = chunks + 1, is_first_line and b"\n" not in utf8
            yield utf8
        yield line_ends.decode("", final=True).encode()
    except LookupError:
        detail = f"data.encoding {quoted(request.options.encoding)} is not an encoding. Use a name such as cp1252."
        raise RefusalError("invalid_options", detail) from None
    except UnicodeDecodeError as error:
        cause = f"byte {error.object[error.start]:#x} is not {error.encoding}"
        raise _not_text(f"line {line(error.object, error.start)}: {cause}") from None
    except UnicodeError as error:
        raise _not_text(f"line {line(b'')}: {error}") from None


def line_blocks(chunks: Iterable[bytes], end: bytes = b"\n") -> Iterator[tuple[int, bytes]]:
    """The text in blocks that are cut only after `end`, each with the number of its first line."""
    line, block, pending = 1, b"", b""
    for chunk in chunks:
        cut = chunk.rfind(end) + 1
        if len(pending) + (chunk.index(end) if cut else len(chunk)) > limits.RECORD_BYTES:
            raise record_too_large(line + block.count(b"\n") + pending.count(b"\n"))
        if cut:
            if block:  # It has waited, so that a last line with no end can stay with the lines before it.
                yield line, block
            line += count_byte(block, b"\n")
            block, pending = pending + memoryview(chunk)[:cut] if pending else chunk[:cut], b""
        pending += chunk[cut:]
    if block or pending:
        yield line, block + (pending and pending + b"\n")


def count_byte(text: bytes, byte: bytes) -> int:
    """As `text.count(byte)`, which is several times slower on some builds of Python."""
    codes, code = np.frombuffer(text, np.uint8), ord(byte)
    return sum(int(np.count_nonzero(codes[start : start + _CACHED] == code)) for start in range(0, len(text), _CACHED))


def damaged(kind: str, error: BaseException) -> RefusalError:
    cause = quoted(str(error).strip().partition("\n")[0], 100)
    return RefusalError("damaged_file", f"the {kind} is cut short or damaged ({cause}). Copy or save it again.")


def record_too_large(line: int, advice: str = "Remove the fields that are not needed.") -> RefusalError:
    detail = f"line {line}: a record is larger than {limits.RECORD_BYTES >> 20} MiB. {advice}"
    return RefusalError("record_too_large", detail)


def _decoded(chunks: Iterator[bytes], declared: str | None) -> Iterator[str | bytes]:
    """ASCII is left as it is."""
    "".encode(declared or "ascii")  # LookupError for codecs that are not text encodings, such as base64
    for chunk in chunks:
        # ASCII says nothing of the encoding, unless it has the NULs of UTF-16 or the escapes of ISO 2022.
        if chunk.isascii() and b"\0" not in chunk and b"\x1b" not in chunk:
            yield chunk
        else:
            chunk += next(chunks, b"")  # The first accent may be cut in two.
            yield from codecs.iterdecode(chain([chunk], chunks), _encoding(chunk, declared))


def _encoding(text: bytes, declared: str | None) -> str:
    """Unicode shows itself, so `declared` is only for other text: one key then serves files of both kinds."""
    from charset_normalizer import from_bytes, utils

    if marked := utils.identify_sig_or_bom(text)[0]:
        return marked
    if declared and (b"\0" in text or (text.isascii() and b"\x1b$" in text)):
        return declared
    # Undeclared, the first accent decides, so that a stray byte later is refused and does not recast the rest.
    start = int(np.argmax(np.frombuffer(text, np.uint8) > 0x7F))
    sample = re.compile(rb"(?s).{,65536}[\x80-\xff]*" if declared else rb"[\x80-\xff]*").match(text, start)
    # A table is not prose, so the detector is to judge by what decodes, and not by how the text looks.
    is_utf8 = sample and from_bytes(sample[0], steps=1, cp_isolation=["utf_8"], threshold=math.inf)
    # Guesses among other code pages are mostly wrong on tables, and cp1252 keeps labels distinct.
    return "utf-8" if is_utf8 else declared or "cp1252"


def _not_text(cause: str) -> RefusalError:
    return RefusalError("invalid_encoding", f"{cause}. Save it as CSV in UTF-8, or set data.encoding.")
