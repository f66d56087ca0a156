"""The hash that identifies a file."""

import hashlib
import mmap
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Version = tuple[int, ...]
# Each read waits for the GIL, so those of `hashlib.file_digest` are too short for a thread.
_READ_BYTES = 8 << 20
# For each file that `start_hashing` took, the thread and the list that will hold its hash.
_started: dict[Version | None, tuple[threading.Thread, list[str]]] = {}


def read_version(path: str | Path) -> Version | None:
    """Numbers that change whenever the file's content does, or None if there is no such file."""
    try:
        found = os.stat(path)  # noqa: PTH116 (a Path for each of many truth files is slow)
    except OSError:
        return None
    # The time of the last change also moves when a tool sets the time of modification back.
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def start_hashing(names: Iterable[str | Path]) -> None:
    """Hash the first large file on another thread, so that a later call of `sha256` need not wait as long."""
    large = (Path(name) for name in names if os.path.isfile(name) and Path(name).stat().st_size > _READ_BYTES)  # noqa: PTH113
    if not (path := next(large, None)) or not (before := read_version(path)):
        return
    digests: list[str] = []

    def work() -> None:
        with suppress(OSError):
            digests.append(_hash_whole_file(path))

    _started[before] = threading.Thread(target=work, daemon=True), digests
    _started[before][0].start()


def sha256(path: Path, first_bytes: int | None = None) -> str:
    if first_bytes:
        with path.open("rb") as file, mmap.mmap(file.fileno(), first_bytes, access=mmap.ACCESS_READ) as start:
            return hashlib.sha256(start).hexdigest()
    if _started and (early := _started.pop(read_version(path), None)):
        thread, digests = early
        thread.join()
        if digests:
            return digests[0]
    return _hash_whole_file(path)


def _hash_whole_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        buffer = memoryview(bytearray(min(os.fstat(file.fileno()).st_size + 1, _READ_BYTES)))
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()
