"""The hash that identifies a file."""

import hashlib
import mmap
from pathlib import Path


def sha256(path: Path, first_bytes: int | None = None) -> str:
    with path.open("rb") as file:
        if first_bytes:
            with mmap.mmap(file.fileno(), first_bytes, access=mmap.ACCESS_READ) as start:
                return hashlib.sha256(start).hexdigest()
        return hashlib.file_digest(file, "sha256").hexdigest()
