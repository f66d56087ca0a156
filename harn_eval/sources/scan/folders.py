"""Which files of a folder are data, and what its name says about their rows."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from harn_eval.refusal import RefusalError

# What Spark, archivers, Office and desktops leave beside the data.
LEFTOVER = re.compile(
    r"\..*|~\$.*|.*\.crc|_(SUCCESS|metadata|common_metadata|temporary|(started|committed)_.*)"
    r"|__(MACOSX|pycache)__|Thumbs\.db|desktop\.ini"
)
# Any file that is not plainly something else is read, so that no rows are left out in silence.
NOT_A_TABLE = re.compile(r"(?i)(readme|licen[cs]e)(\.txt)?|.*\.(md|ya?ml|toml|py|ipynb|r|sh|png|jpe?g|svg|pdf)")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def data_files(folder: Path) -> list[Path]:
    """The files at any depth, less those that a run wrote."""
    files = list(_below(folder, set()))
    if not files:
        is_run = bool(_written_by_run(folder))
        cause = "is that of a run. Name the answers, or its tally.parquet" if is_run else "has no data. Check its path"
        raise RefusalError("unreadable_file", f"{folder}: this folder {cause}.")
    return files


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that Hive keeps in the names of folders, as in `backend=a/day=1/0.parquet`."""
    if "=" not in str(path):
        return {}
    pairs = (part.split("=") for part in path.parent.parts if re.fullmatch(r"[^=]+=[^=]*", part))
    return {unquote(name): None if value in ("", NO_PARTITION) else unquote(value) for name, value in pairs}


def _below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # A link can lead in a circle.
        return
    seen.add(folder.resolve())
    if (
        (folder / "_delta_log").is_dir()
        or (folder / ".hoodie").is_dir()
        or any(folder.glob("metadata/*.metadata.json"))
    ):
        detail = f"{folder}: a Delta, Hudi or Iceberg table keeps its deleted rows too. Export it as plain Parquet."
        raise RefusalError("unreadable_file", detail)
    written = _written_by_run(folder)
    for path in sorted(folder.iterdir()):
        if LEFTOVER.fullmatch(path.name) or path.name in written:
            continue
        if path.is_dir():
            yield from _below(path, seen)
        # Spark writes an empty file for a part that has no rows.
        elif not NOT_A_TABLE.fullmatch(path.name) and (not path.name.startswith("part-") or path.stat().st_size):
            yield path


def _written_by_run(folder: Path) -> set[str]:
    """The files and folders that a run's manifest lists. The output may be a folder that also holds answers."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        manifest = json.loads((folder / "run.json").read_bytes())
        if isinstance(manifest["format"], int):
            return {"run.json", *(name.partition("/")[0] for name in manifest["files"].keys())}  # noqa: SIM118
    return set()
