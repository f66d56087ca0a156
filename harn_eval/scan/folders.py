"""Which files of a folder are data, and what its name says about their rows."""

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


def data_files(folder: Path) -> list[Path]:
    """The files at any depth, less those that a run wrote."""
    files = list(_below(folder, set()))
    if not files:
        is_run = bool(_written_by_run(folder))
        cause = "is that of a run. Name the answers, or its tally.parquet" if is_run else "has no data. Check its path"
        raise RefusalError("unreadable_file", f"{folder}: this folder {cause}.")
    return files


def is_hidden_folder(name: str) -> bool:
    """Spark and pyarrow pass over these, unless they are partitions."""
    return name.startswith(("_", ".")) and "=" not in name


def refuse_stale_parts(paths: Iterable[Path]) -> None:
    """Some tables keep files that are no longer part of them. That holds however the files were named."""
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
    """The parts that Databricks has added to a folder and not removed. None if it has no such record."""
    added, removed = [], []
    for path in folder.glob("_committed_*"):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            commit = json.loads(path.read_bytes())
            added.append(set(commit["added"]))
            removed.append(set(commit["removed"]))
    return set().union(*added).difference(*removed) if added else None


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that Hive keeps in the names of folders, as in `backend=a/day=1/0.parquet`."""
    if "=" not in str(path):
        return {}
    pairs = (part.split("=") for part in path.parent.parts if re.fullmatch(r"[^=]+=[^=]*", part))
    return {unquote(name): None if value in ("", NO_PARTITION) else unquote(value) for name, value in pairs}


def is_partitioned_table(folder: Path) -> bool:
    """Judged by its first file, which spares walking all of it."""
    first = next(_below(folder, set()), None)
    return bool(first and partitions(first) and first.suffix.lower() != ".json")


def less_output(paths: list[Path]) -> list[Path]:
    """Without the files that runs wrote. One that was edited since, such as a filled sheet, is the user's."""

    @cache
    def runs_above(parent: str) -> list[tuple[Path, dict[str, str]]]:
        folders = (Path(parent), Path(parent).parent)  # A figure is two levels down.
        return [(folder, files) for folder in folders if (files := _written_by_run(folder))]

    def is_output(path: Path) -> bool:
        for folder, files in runs_above(os.path.dirname(path)):  # noqa: PTH120
            if (name := path.relative_to(folder).as_posix()) in files:
                return name == _MANIFEST or (path.is_file() and sha256(path) == files[name])
        return False

    return [path for path in paths if not is_output(path)]


def is_only_a_run(folder: Path) -> bool:
    """Whether it is the folder of a run, or one inside it, with no data beside what the run wrote."""
    return bool(_written_by_run(folder) or _written_by_run(folder.parent)) and not any(_below(folder, set()))


def _below(folder: Path, seen: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in seen:  # A link can lead in a circle.
        return
    seen.add(real)
    entries = {entry.name: entry for entry in os.scandir(folder)}
    _refuse_versioned_table(folder)
    written = {name.partition("/")[0] for name in _written_by_run(folder)} if _MANIFEST in entries else set()
    for name, entry in sorted(entries.items()):
        if LEFTOVER.fullmatch(name) or name in written:
            continue
        if entry.is_dir():
            if not is_hidden_folder(name):
                yield from _below(folder / name, seen)
        elif is_results_summary(folder / name):
            continue
        # Spark writes an empty file for a part that has no rows.
        elif not NOT_A_TABLE.fullmatch(name) and (not name.startswith("part-") or entry.stat().st_size):
            yield folder / name


def _written_by_run(folder: Path) -> dict[str, str]:
    """The hash of each file that a run's manifest lists. The output may be a folder that also holds answers."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if isinstance(manifest["format"], int):
            return {_MANIFEST: "", **manifest["files"]}
    return {}
