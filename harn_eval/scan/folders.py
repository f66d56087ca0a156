"""Finds the data files in a folder, and the columns that a Hive folder's name gives them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from harn_eval.formats.logs.lm_eval import is_results_summary
from harn_eval.hashing import sha256
from harn_eval.refusal import RefusalError

# What Spark, archivers, Office and desktops leave beside the data.
LEFTOVER = re.compile(
    r"\..*|~\$.*|.*\.crc|_(SUCCESS|metadata|common_metadata|temporary|(started|committed)_.*)"
    r"|__(MACOSX|pycache)__|Thumbs\.db|desktop\.ini"
)
# Any file that is not plainly something else is read, so that no rows are left out in silence.
NOT_A_TABLE = re.compile(r"(?i)(readme|licen[cs]e)(\.txt)?|.*\.(md|ya?ml|toml|py|ipynb|r|sh|png|jpe?g|svg|pdf)")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MANIFEST = "run.json"


def list_data_files(folder: Path) -> list[Path]:
    """List the data files at any depth, leaving out those that a run wrote."""
    files = list(_walk_data_files(folder, set()))
    if not files:
        is_run = bool(_read_manifest(folder))
        cause = "is that of a run. Name the answers, or its tally.parquet" if is_run else "has no data. Check its path"
        raise RefusalError("unreadable_file", f"{folder}: this folder {cause}.")
    return files


def is_hidden_folder(name: str) -> bool:
    """Whether Spark and pyarrow would skip a folder of this name."""
    return name.startswith(("_", ".")) and "=" not in name


def refuse_stale_parts(paths: Iterable[Path]) -> None:
    """Refuse files that may no longer be part of their table, as in Delta Lake, however the user named them."""
    parts: defaultdict[Path, list[str]] = defaultdict(list)
    for path in paths:
        if path.name.startswith("part-") or path.name.endswith(".parquet"):
            parts[path.absolute().parent].append(path.name)
    for ancestor in {above for folder in parts for above in (folder, *folder.parents)}:
        _refuse_versioned_table(ancestor)
    for folder, names in parts.items():
        committed = _list_committed_parts(folder)
        stale = [name for name in names if name.startswith("part-") and committed is not None and name not in committed]
        if stale:
            cause = "the `_committed_*` files beside it do not list it, so it may be left from a failed or earlier job"
            remedy = "Remove such parts with VACUUM, or export the table again."
            raise RefusalError("unreadable_file", f"{folder / stale[0]}: {cause}. {remedy}")


def _refuse_versioned_table(folder: Path) -> None:
    is_iceberg = any(folder.glob("metadata/*.metadata.json"))
    if is_iceberg or (folder / "_delta_log").exists() or (folder / ".hoodie").exists():
        detail = f"{folder}: a Delta, Hudi or Iceberg table keeps its deleted rows too. Export it as plain Parquet."
        raise RefusalError("unreadable_file", detail)


def _list_committed_parts(folder: Path) -> set[str] | None:
    """List the parts that Databricks has added to a folder and not removed, or None if it keeps no such record."""
    added, removed = [], []
    for path in folder.glob("_committed_*"):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            commit = json.loads(path.read_bytes())
            added.append(set(commit["added"]))
            removed.append(set(commit["removed"]))
    return set().union(*added).difference(*removed) if added else None


def read_partitions(path: Path) -> dict[str, str | None]:
    """Return the columns that Hive keeps in the names of folders, as in `backend=a/day=1/0.parquet`."""
    if "=" not in str(path):
        return {}
    pairs = (part.split("=") for part in path.parent.parts if re.fullmatch(r"[^=]+=[^=]*", part))
    return {unquote(name): None if value in ("", NO_PARTITION) else unquote(value) for name, value in pairs}


def is_partitioned_table(folder: Path) -> bool:
    """Whether a folder is a Hive table. Only its first file is looked at."""
    first = next(_walk_data_files(folder, set()), None)
    return bool(first and read_partitions(first) and first.suffix.lower() != ".json")


def drop_run_outputs(paths: list[Path]) -> list[Path]:
    """Drop the files that runs wrote. One that was edited since, such as a filled sheet, is the user's."""

    @cache
    def find_runs_above(parent: str) -> list[tuple[Path, dict[str, str]]]:
        folders = (Path(parent), Path(parent).parent)  # A figure is two levels down.
        return [(folder, files) for folder in folders if (files := _read_manifest(folder))]

    def is_output(path: Path) -> bool:
        for folder, files in find_runs_above(os.path.dirname(path)):  # noqa: PTH120
            if (name := path.relative_to(folder).as_posix()) in files:
                return name == _MANIFEST or (path.is_file() and sha256(path) == files[name])
        return False

    return [path for path in paths if not is_output(path)]


def is_only_a_run(folder: Path) -> bool:
    """Whether a folder is a run's, or inside one, and holds nothing but what the run wrote."""
    return bool(_read_manifest(folder) or _read_manifest(folder.parent)) and not any(_walk_data_files(folder, set()))


def _walk_data_files(folder: Path, seen: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in seen:  # A link can lead in a circle.
        return
    seen.add(real)
    entries = {entry.name: entry for entry in os.scandir(folder)}
    _refuse_versioned_table(folder)
    written = {name.partition("/")[0] for name in _read_manifest(folder)} if _MANIFEST in entries else set()
    for name, entry in sorted(entries.items()):
        if LEFTOVER.fullmatch(name) or name in written:
            continue
        if entry.is_dir():
            if not is_hidden_folder(name):
                yield from _walk_data_files(folder / name, seen)
            continue
        is_empty_part = name.startswith("part-") and not entry.stat().st_size  # Spark writes these.
        if not (is_empty_part or NOT_A_TABLE.fullmatch(name) or is_results_summary(folder / name)):
            yield folder / name


def _read_manifest(folder: Path) -> dict[str, str]:
    """Return the hash of each file that a run's manifest lists. Its folder may hold answers too."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if isinstance(manifest["format"], int):
            return {_MANIFEST: "", **manifest["files"]}
    return {}
