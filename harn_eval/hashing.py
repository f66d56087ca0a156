"""The hash that identifies a file."""

import hashlib
import mmap
from pathlib import Path


def sha256(path: Path, first_bytes: int | None = None) -> str:
    with path.open("rb", buffering=0) as file:
        if first_bytes:
            with mmap.mmap(file.fileno(), first_bytes, access=mmap.ACCESS_READ) as start:
                return hashlib.sha256(start).hexdigest()
        digest = hashlib.sha256()
        while chunk := file.read(1 << 20):  # Each read waits for the GIL, so those of `file_digest` are too short.
            digest.update(chunk)
        return digest.hexdigest()
