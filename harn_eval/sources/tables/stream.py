"""A file as a stream of UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import io
import math
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from charset_normalizer import from_bytes

from harn_eval import limits
from harn_eval.refusal import RefusalError, quoted
from harn_eval.sources.batch import Request

BLOCK_BYTES = 8 << 20
CHUNK_BYTES = 1 << 20
# zstd expands a byte up to 32,768 times and its decoder cannot cap its output, so it is fed in sips.
ZSTD_SIP_BYTES = 2048
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
# Guesses among other code pages are mostly wrong on tables, and cp1252 keeps labels distinct.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@contextmanager
def open_text_bytes(path: Path, request: Request) -> Iterator[BinaryIO]:
    """The file's text as UTF-8, with no byte order mark and with every line end as LF."""
    with closing(unpacked_chunks(path, request.advance)) as chunks:
        yield io.BufferedReader(_ChunkStream(_as_utf8(chunks, request.data.encoding)), CHUNK_BYTES)


def unpacked_chunks(path: Path, advance: Callable[[int], None] = lambda _: None) -> Generator[bytes, None, None]:
    """The file's bytes, decompressed if they are gzip or zstd."""
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic in ZSTD_MAGICS:
                chunks = _zstd_chunks(file)
            else:
                source = gzip.GzipFile(fileobj=file) if magic.startswith(GZIP_MAGIC) else file
                chunks = iter(partial(source.read, CHUNK_BYTES), b"")
            position = 0
            for chunk in chunks:
                advance(file.tell() - position)
                position = file.tell()
                yield chunk
            advance(file.tell() - position)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged("archive", error) from None
    except OSError as error:
        raise RefusalError("unreadable_file", f"cannot be read: {error.strerror}.") from None


def count_byte(text: bytes, byte: bytes) -> int:
    """As `text.count(byte)`, which is several times slower on some builds of Python."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))


def next_block(stream: BinaryIO, pending: bytes) -> bytes:
    """More text, but only enough to take the unfinished record `pending` just past the size limit."""
    return stream.read(min(BLOCK_BYTES, limits.RECORD_BYTES + 1 - len(pending)))


def damaged(kind: str, error: BaseException) -> RefusalError:
    cause = quoted(str(error).strip().partition("\n")[0], 100)
    return RefusalError("damaged_file", f"the {kind} is cut short or damaged ({cause}). Copy or save it again.")


def record_too_large(line: int, advice: str = "Remove the fields that are not needed.") -> RefusalError:
    return RefusalError(
        "record_too_large", f"line {line}: a record is larger than {limits.RECORD_BYTES >> 20} MiB. {advice}"
    )


def _zstd_chunks(file: BinaryIO) -> Iterator[bytes]:
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    frame, output = decompressor.decompressobj(), bytearray()
    try:
        while sip := (frame.eof and frame.unused_data) or file.read(ZSTD_SIP_BYTES):
            if frame.eof:
                frame = decompressor.decompressobj()
            output += frame.decompress(sip)
            while len(output) >= CHUNK_BYTES:
                yield bytes(output[:CHUNK_BYTES])
                del output[:CHUNK_BYTES]
    except zstandard.ZstdError as error:
        raise damaged("archive", error) from None
    if not frame.eof:
        raise EOFError("the last frame has no end")
    yield bytes(output)


def _as_utf8(chunks: Iterator[bytes], declared: str | None) -> Iterator[bytes]:
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    try:
        for position, text in enumerate(_decoded(chunks, declared)):
            utf8 = line_ends.decode(text if position else text.lstrip("\ufeff")).encode()
            if b"\0" in utf8:
                line += utf8.count(b"\n", 0, utf8.index(b"\0"))
                raise _not_text(f"line {line} holds binary data, or UTF-16 with no byte order mark")
            line += count_byte(utf8, b"\n")
            yield utf8
        yield line_ends.decode("", final=True).encode()
    except LookupError:
        detail = f"data.encoding {quoted(declared)} is not an encoding. Use a name such as cp1252."
        raise RefusalError("invalid_options", detail) from None
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise _not_text(f"line {line}: byte {error.object[error.start]:#x} is not {error.encoding}") from None
    except UnicodeError as error:
        raise _not_text(f"line {line}: {error}") from None


def _decoded(chunks: Iterator[bytes], declared: str | None) -> Iterator[str]:
    head = next(chunks, b"")
    # A table is not prose, so the detector is to judge by what decodes, and not by how the text looks.
    match = from_bytes(
        _sample(head),
        cp_isolation=ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        language_threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    # A byte order mark outranks data.encoding, which also applies to a filled label_next.csv.
    encoding = match.encoding if match and (match.bom or not declared) else declared or "utf-8"
    "".encode(encoding)  # LookupError for codecs that are not text encodings, such as base64
    return codecs.iterdecode(chain([head], chunks), encoding)


def _sample(head: bytes) -> bytes:
    """The head to just past its first accent or the like, so that a stray byte later cannot recast the rest."""
    start = int(np.argmax(np.frombuffer(head + b"\0", np.uint8) > 0x7F))
    # In none of the encodings does a character span such a cut, as one can span the end of a full chunk.
    cuts = (end for end in range(start // 4 * 4 + 4, len(head) - 1, 4) if head[end : end + 2].isascii())
    return head[: next(cuts, start if len(head) == CHUNK_BYTES else None)]


def _not_text(cause: str) -> RefusalError:
    return RefusalError("invalid_encoding", f"{cause}. Save it as CSV in UTF-8, or set data.encoding.")


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
