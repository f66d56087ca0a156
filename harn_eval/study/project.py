"""Where a user's study and presets are found, and what they may hold."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harn_eval.refusal import RefusalError, quoted
from harn_eval.study.layers import CONF, GROUPS, Options, dotted, is_config_key, preset_names
from harn_eval.study.references import check_references
from harn_eval.study.tags import GLOB_KEYS, PATH_KEYS, TEXT_KEYS, nested

PARAMS, RUN_DIR, SWEEP_DIR = "hydra.sweeper.params", "hydra.run.dir", "hydra.sweep.dir"
_HYDRA_KEYS = (RUN_DIR, SWEEP_DIR, "hydra.sweep.subdir", "hydra.job.name")
# Many Hydra projects set these, to what we do anyway.
_HYDRA_NO_OPS = (("hydra.job.chdir", False), ("hydra.verbose", False))


@dataclass(frozen=True)
class Project:
    study: Path | None = None
    config_dirs: tuple[Path, ...] = ()
    data: tuple[str, ...] = ()

    @classmethod
    def of(cls, study: str | None, config_dirs: Sequence[str], data: Sequence[str] = ()) -> "Project":
        return cls(Path(study) if study else None, tuple(map(Path, config_dirs)), tuple(data))

    @property
    def folders(self) -> list[Path]:
        """Where a preset is looked for, in order."""
        return [*self.config_dirs, *([self.study.parent / "conf", self.study.parent] if self.study else []), CONF]

    def has_group(self, name: str) -> bool:
        """Whether `name=...` chooses a preset. A folder of data or of results can have the name of a key too."""
        if name in GROUPS:
            return True
        if is_config_key(name):
            return name not in (*TEXT_KEYS, *PATH_KEYS) and bool(preset_names(name, self.folders))
        return any(os.path.isdir(folder / name) for folder in self.folders)  # noqa: PTH112


def join_path(folder: Path, key: str, path: str) -> str:
    """A path that starts from `folder`, as seen from the current folder."""
    if folder == Path() or path in ("none", "-") or path.startswith("~") or "://" in path:
        return path
    is_pattern = key in GLOB_KEYS and re.search(r"[*?\[]", path) and not os.path.exists(folder / path)  # noqa: PTH110
    return os.path.join(glob.escape(str(folder)) if is_pattern else folder, path)  # noqa: PTH118


def check_values(written: Options, package: str) -> Options:
    """A file's values by dotted key, once they are placed in its Hydra package and shown to be only data."""
    values: Options = {}
    config_keys: Options = {}
    for key, value in (nested({package: written}) if package else written).items():
        if str(key).partition(".")[0] == "hydra":
            values |= _check_hydra_keys(key, value)
        elif is_config_key(key):
            config_keys[key] = value
        else:
            values[str(key)] = value  # A variable, for `${key}` to name.
    values |= dotted(config_keys)
    if values.get("execution.scheduler") is not None:
        cause = "execution.scheduler: a scheduler can run code on this machine, so a study cannot name one"
        raise RefusalError("invalid_options", f"{cause}. Pass execution.scheduler=ADDRESS as an override.")
    return {key: check_references(value, key.split(".")) for key, value in values.items()}


def _check_hydra_keys(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Most of Hydra's keys can run code, so only these pass."""
    if key == "hydra.mode":
        yield key, str(value).upper()
    elif key.startswith(f"{PARAMS}.") and not isinstance(value, dict):
        yield key, value
    elif isinstance(value, dict | None):
        for name, inner in (value or {}).items():
            yield from _check_hydra_keys(f"{key}.{name}", inner)
    elif key in _HYDRA_KEYS or (re.fullmatch(r"hydra\.launcher\.[a-z]\w*", key) and isinstance(value, int | float)):
        yield key, value
    elif (key, value) not in _HYDRA_NO_OPS:
        cause = "a file can tell Hydra only what to sweep, where to write, and a launcher's numbers"
        raise RefusalError("invalid_options", f"{quoted(key)}: {cause}. Set the rest on the command line.")
