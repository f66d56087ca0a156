"""Reads a file or standard input in chunks of UTF-8, whatever its compression and encoding."""

import atexit
import codecs
import gzip
import io
import math
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path, PosixPath
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from harn_eval import limits
from harn_eval.formats.batch import Request
from harn_eval.refusal import Choice, RefusalError, quote

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 16 << 20
_CACHE_BYTES = 1 << 19  # Bytes that stay in the processor's cache.
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,
}
# The byte order mark of UTF-32 starts with that of UTF-16, so it comes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
ENCODING_NAMES = {"cp1252": "the Western code page of Windows", "utf-16-le": "UTF-16"}
STANDARD_INPUT = "-"
_LocalPath = PosixPath if TYPE_CHECKING else type(Path())
# The stream that was last read, and where it is saved.
_saved: dict[object, str] = {}


class Lines(NamedTuple):
    text: bytes
    first_line: int
    line_count: int


def read_chunks(path: Path, advance: Callable[[int], None] = lambda _: None, size: int = 0) -> Iterator[bytes]:
    """Yield the file's bytes, decompressed if they are gzip or zstd."""
    try:
        with as_openable_path(path).open("rb") as file:
            opener = next((opener for magic, opener in OPENERS.items() if file.peek(4).startswith(magic)), None)
            source, position = opener(file) if opener else file, 0
            # They start small, since nothing else can be done or refused until the first is parsed.
            wanted = math.ceil(BLOCK_BYTES / 8)
            while chunk := source.read(size or (wanted if opener else _extend_to_line_end(file, wanted))):
                advance(file.tell() - position)
                position, wanted = file.tell(), min(2 * wanted, BLOCK_BYTES)
                yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise damaged_file_error("archive", error) from None
    except OSError as error:
        raise RefusalError("unreadable_file", f"cannot be read: {error.strerror}.") from None


def _extend_to_line_end(file: BinaryIO, size: int) -> int:
    """Lengthen the next read to the end of a line, if one is near. Such a chunk is parsed without being copied."""
    start = file.tell()
    file.seek(start + size)
    rest = file.readline(size // 100)
    file.seek(start)
    return size + len(rest)


def read_text(path: Path, request: Request, size: int = 0) -> Iterator[bytes]:
    """Yield the file's text as UTF-8, with no byte order mark and with every line end as LF."""
    encoding = _choose_encoding(path, request.options.encoding)
    size = size or request.block_bytes
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    chunks_done = 0

    def count_lines(last: bytes) -> int:
        """Lines are counted only for a refusal, by reading the good chunks again."""
        again = islice(read_text(path, request.without_progress(), size), chunks_done)
        return 1 + sum(count_byte(chunk, b"\n") for chunk in again) + last.count(b"\n")

    try:
        for chunk in read_chunks(path, request.advance, size):
            is_usual = encoding == "utf-8" and decoder.getstate() == (b"", 0) and _is_usual_text(chunk)
            text = chunk.replace(b"\r", b"") if is_usual else decoder.decode(chunk).encode()
            if chunks_done == 0:
                text = text.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8)  # Some programs write two.
            if b"\0" in text:
                line = count_lines(text.partition(b"\0")[0])
                raise _encoding_error(f"line {line} holds binary data, or UTF-16 with no byte order mark", "utf-16-le")
            chunks_done += 1
            yield text
        yield decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        cause = f"byte {error.object[error.start]:#x} is not {encoding}"
        likely = "utf-16-le" if b"\0" in error.object else "cp1252"
        raise _encoding_error(f"line {count_lines(error.object[: error.start])}: {cause}", likely) from None
    except UnicodeError as error:
        raise _encoding_error(f"line {count_lines(b'')}: {error}", "cp1252") from None


def _is_usual_text(chunk: bytes) -> bool:
    """Whether it is valid UTF-8 whose lines end in LF or CRLF. Decoding and encoding it again would be far slower."""
    if not chunk.isascii():
        try:
            pl.Series([chunk]).cast(pl.String)
        except pl.exceptions.ComputeError:
            return False
    if b"\r" not in chunk:
        return True
    codes = np.frombuffer(chunk, np.uint8)
    return bool((codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip") == ord("\n")).all())


def _choose_encoding(path: Path, declared: str | None) -> str:
    """Use the declared encoding only if the file is not Unicode. UTF-8 answers may have labels in a code page."""
    try:
        "".encode(declared or "utf-8")
    except LookupError:
        detail = f"data.encoding {quote(declared)} is not an encoding. Use a name such as cp1252."
        raise RefusalError("invalid_options", detail) from None
    start = next(read_chunks(path, size=4), b"")
    for byte_order_mark, encoding in BYTE_ORDER_MARKS.items():
        if start.startswith(byte_order_mark):
            return encoding
    return "utf-8" if declared is None or _is_utf8(path) else declared


def _is_utf8(path: Path) -> bool:
    # UTF-16 and ISO 2022 can be valid UTF-8 too, with these control characters in it.
    try:
        texts = codecs.iterdecode(read_chunks(path), "utf-8")
        return not any("\0" in text or "\x1b$" in text for text in texts)
    except UnicodeDecodeError:
        return False


def _encoding_error(cause: str, likely_encoding: str) -> RefusalError:
    choice = Choice(f"it is text in {ENCODING_NAMES[likely_encoding]}", {"data.encoding": likely_encoding})
    return RefusalError("invalid_encoding", f"{cause}. Save it as UTF-8, or set data.encoding.", choices=[choice])


def cut_at_line_ends(chunks: Iterable[bytes], end: bytes = b"\n") -> Iterator[Lines]:
    """Yield the text in blocks that are cut only after `end`."""
    block, pending = Lines(b"", 1, 0), b""
    for chunk in chunks:
        cut = chunk.rfind(end) + 1
        if len(pending) + (chunk.index(end) if cut else len(chunk)) > limits.RECORD_BYTES:
            raise too_large_error(block.first_line + block.line_count + pending.count(b"\n"))
        if cut:
            if block.text:  # It has waited, so that a last line with no end can stay with the lines before it.
                yield block
            text = pending + (chunk if cut == len(chunk) else memoryview(chunk)[:cut])
            block, pending = Lines(text, block.first_line + block.line_count, count_byte(text, b"\n")), b""
        pending += chunk[cut:]
    if pending:
        block = Lines(block.text + pending + b"\n", block.first_line, block.line_count + pending.count(b"\n") + 1)
    if block.text:
        yield block


def count_byte(text: bytes, byte: bytes) -> int:
    """Count a byte with numpy, since `bytes.count` is several times slower on some builds of Python."""
    codes, code = np.frombuffer(text, np.uint8), ord(byte)
    return sum(
        int(np.count_nonzero(codes[start : start + _CACHE_BYTES] == code))
        for start in range(0, len(text), _CACHE_BYTES)
    )


def damaged_file_error(kind: str, error: BaseException) -> RefusalError:
    cause = quote(str(error).strip().partition("\n")[0], 100)
    return RefusalError("damaged_file", f"the {kind} is cut short or damaged ({cause}). Copy or save it again.")


def too_large_error(line: int, advice: str = "Remove the fields that are not needed.") -> RefusalError:
    detail = f"line {line}: a record is larger than {limits.RECORD_BYTES >> 20} MiB. {advice}"
    return RefusalError("record_too_large", detail)


class StandardInput(_LocalPath):  # type: ignore[valid-type, misc]
    """A path that opens the saved copy of standard input, but is written as `-` in messages and in a run."""

    def __fspath__(self) -> str:
        return _saved[sys.stdin] if self.name == STANDARD_INPUT else str(self)

    def __reduce__(self) -> Any:
        return Path, (self.__fspath__(),)


def save_standard_input() -> Path:
    if sys.stdin not in _saved:
        if not hasattr(sys.stdin, "buffer") or sys.stdin.isatty():
            raise RefusalError(
                "unreadable_file", "-: nothing is piped to standard input. Pipe the rows, or name a file."
            )
        with tempfile.NamedTemporaryFile(prefix="harn-eval-", delete=False) as copy:
            atexit.register(Path(copy.name).unlink, missing_ok=True)
            shutil.copyfileobj(sys.stdin.buffer, copy)
        _saved[sys.stdin] = copy.name
    return StandardInput(STANDARD_INPUT)


def as_openable_path(path: str | Path) -> Path:
    """Turn an input's path, which may be `-`, into one that can be opened."""
    return save_standard_input() if str(path) == STANDARD_INPUT else Path(path)
