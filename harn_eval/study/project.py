"""Where a user's study and presets are found, and what they may hold.

A file is data. Its `${...}` may name another value or the time, but can run no code and read no environment.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harn_eval import limits
from harn_eval.refusal import RefusalError, quote
from harn_eval.study.options import CONF, GROUPS, is_config_key, list_presets, to_dotted_keys
from harn_eval.study.tags import GLOB_KEYS, PATH_KEYS, TEXT_KEYS, Options, nest

PARAMS, RUN_DIR, SWEEP_DIR = "hydra.sweeper.params", "hydra.run.dir", "hydra.sweep.dir"
_HYDRA_KEYS = (RUN_DIR, SWEEP_DIR, "hydra.sweep.subdir", "hydra.job.name")
# Many Hydra projects set these, to what we do anyway.
_HYDRA_NO_OPS = (("hydra.job.chdir", False), ("hydra.verbose", False))

_INTERPOLATION = re.compile(r"(?P<backslashes>\\*)\$\{(?:(?P<body>[^${}]*)\})?")
_TIME = re.compile(r"now:[\w%:./ -]+")
_KEY_REFERENCE = re.compile(r"[\w/-]+(\.[\w/-]+|\[\d+\])*")
_HYDRA_REFERENCE = re.compile(r"hydra\.(job\.(num|name|override_dirname)|(run|sweep)\.dir|runtime\.choices\.[\w/-]+)")
_MOST_CHARACTERS = 4 * limits.STUDY_BYTES
_REFERENCE_COST = 1_000  # In characters, since to follow a reference takes far longer than to copy one.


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
            return name not in (*TEXT_KEYS, *PATH_KEYS) and bool(list_presets(name, self.folders))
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
    for key, value in (nest({package: written}) if package else written).items():
        if str(key).partition(".")[0] == "hydra":
            values |= _check_hydra_keys(key, value)
        elif is_config_key(key):
            config_keys[key] = value
        else:
            values[str(key)] = value  # A variable, for `${key}` to name.
    values |= to_dotted_keys(config_keys)
    if values.get("execution.scheduler") is not None:
        cause = "execution.scheduler: a scheduler can run code on this machine, so a study cannot name one"
        raise RefusalError("invalid_options", f"{cause}. Pass execution.scheduler=ADDRESS as an override.")
    return {key: _check_references(value, key.split(".")) for key, value in values.items()}


def _check_hydra_keys(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Let through the few keys of Hydra that cannot run code, and refuse the rest."""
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
        raise RefusalError("invalid_options", f"{quote(key)}: {cause}. Set the rest on the command line.")


def _check_references(value: Any, place: list[str]) -> Any:
    """A copy of the value at `place`, in which each reference is allowed and names its key in full."""
    if isinstance(value, dict):
        return {name: _check_references(item, [*place, str(name)]) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_check_references(item, [*place, str(index)]) for index, item in enumerate(value)]
    if isinstance(value, str):
        return _INTERPOLATION.sub(lambda found: _check_reference(found, place), value)
    return value


def _check_reference(found: re.Match[str], place: list[str]) -> str:
    body = re.sub(r"^hydra:", "hydra.", (found["body"] or "").strip())
    is_escaped = len(found["backslashes"]) % 2 == 1
    if is_escaped or _TIME.fullmatch(body):
        return found[0]
    key = body.lstrip(".")
    if levels_up := len(body) - len(key):
        key = ".".join([*place[:-levels_up], key])
    allowed = _HYDRA_REFERENCE if re.match(r"hydra\b", key) else _KEY_REFERENCE
    if levels_up <= len(place) and allowed.fullmatch(key):
        return f"{found['backslashes']}${{{key}}}"
    cause = "a study cannot use resolvers or read the environment; it can use `${key}` and `${now:%Y-%m-%d}`"
    remedy = "Write the value, or pass it on the command line."
    raise RefusalError("invalid_options", f"{'.'.join(place)}: {quote(found.string)}: {cause}. {remedy}")


def find_references(value: Any) -> list[tuple[str, ...]]:
    """The keys that a value refers to, each split into its parts."""
    bodies = re.findall(r"\$\{([^${}]*)\}", str(value))
    return [tuple(re.findall(r"[\w/-]+", body)) for body in bodies if _KEY_REFERENCE.fullmatch(body)]


def check_expansion(config: Options) -> None:
    """Refuse references that go round in a circle, or that would expand to a huge text."""

    @cache
    def measure(key: tuple[str, ...]) -> int:
        value: Any = config
        for part in key:
            if isinstance(value, dict):
                value = {str(name): item for name, item in value.items()}.get(part)
            elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
                value = value[int(part)]
        return _REFERENCE_COST + len(str(value)) + sum(map(measure, find_references(value)))

    size = 0
    for key in find_references(config):
        try:
            size += measure(key)
        except RecursionError:
            raise RefusalError("invalid_options", f"${{{'.'.join(key)}}} leads in a circle. Write its value.") from None
        if size > _MOST_CHARACTERS:
            raise RefusalError("invalid_options", "The `${key}` references expand to over 4 MiB, the limit. Use fewer.")
