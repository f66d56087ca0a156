"""A user's study and presets, found and checked. Hydra never opens them: it would treat them as code."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harn_eval import limits
from harn_eval.refusal import RefusalError, quoted
from harn_eval.replacement import settled
from harn_eval.study.file import escaped, map_texts, read_yaml
from harn_eval.study.layers import CONF, DEFAULT_PRESETS, GROUPS, Options, defaults, dotted, entries, preset_names
from harn_eval.study.tags import GLOB_KEYS, PATH_KEYS, flattened

PARAMS, _SUBDIR, _SELF = "hydra.sweeper.params", "hydra.sweep.subdir", "_self_"
_REFERENCE = re.compile(r"\$\{([A-Za-z_][\w.]*)\}")
_JOB_NAMES = ("hydra.job.num", "hydra.job.override_dirname", *(f"hydra.runtime.choices.{group}" for group in GROUPS))
_MOST_REFERENCES = 32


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


def _find(name: str, folders: list[Path], besides: Path | None = None) -> Path | None:
    names = [name] if name.lower().endswith((".yaml", ".yml")) else [f"{name}.yaml", f"{name}.yml"]
    paths = (folder / each for folder in folders for each in names)
    return next((path for path in paths if path != besides and os.path.lexists(path)), None)


@contextmanager
def _inside(path: Path) -> Iterator[None]:
    try:
        yield
    except RefusalError as error:
        raise error.at(str(path)) from None


def _from_folder(folder: Path, key: str, path: str) -> str:
    if path in ("none", "-") or path.startswith("~") or "://" in path:
        return path
    is_pattern = key in GLOB_KEYS and re.search(r"[*?\[]", path) and not os.path.exists(folder / path)  # noqa: PTH110
    start = glob.escape(str(folder)) if is_pattern else str(folder)
    return os.path.join(escaped(start), path).removeprefix("./")  # noqa: PTH118


def _hydra_entries(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if key == "hydra.mode":
        yield key, str(value).upper()
    elif key in (_SUBDIR, "hydra.run.dir", "hydra.sweep.dir"):
        yield "output" if key.endswith(".dir") else key, value
    elif key.startswith(f"{PARAMS}."):
        yield key, value
    elif isinstance(value, dict | None):
        yield from (entry for name, inner in (value or {}).items() for entry in _hydra_entries(f"{key}.{name}", inner))
    else:
        remedy = f"Write the sweep as `{PARAMS}: {{grid: 'coarse,fine'}}`, and set the rest on the command line."
        raise RefusalError("invalid_options", f"{quoted(key)}: a file can tell Hydra only what to sweep. {remedy}")


def _checked_sweep(params: Options, folder: Path) -> Iterator[tuple[str, str]]:
    from harn_eval.study.overrides import with_swept_paths

    for key, value in entries(params):
        sweep = "null" if value is None else str(value)
        if "$" in sweep or key.startswith("execution."):
            raise RefusalError("invalid_options", f"{PARAMS}: {quoted(key)}: pass this sweep on the command line.")
        yield key, with_swept_paths(key, sweep, partial(_from_folder, folder, key)) if key in PATH_KEYS else sweep


def _load(path: Path) -> tuple[list[Any], Options]:
    """A file's defaults list, and its own keys, dotted, with paths that start from the current folder."""
    settled(path)  # It can be in a run folder whose replacement was cut short.
    written = read_yaml(path)
    with _inside(path):
        listed = written.pop("defaults", None) or []
        keys = [key for key in written if str(key).partition(".")[0] == "hydra"]
        hydra = dict(entry for key in keys for entry in _hydra_entries(key, written.pop(key)))
        params = {key[len(PARAMS) :].lstrip(".+"): hydra.pop(key) for key in list(hydra) if key.startswith(PARAMS)}
        own = hydra | dotted(written) | ({PARAMS: dict(_checked_sweep(params, path.parent))} if params else {})
    own |= {key: map_texts(own[key], partial(_from_folder, path.parent, key)) for key in PATH_KEYS if key in own}
    listed = listed if isinstance(listed, list) else [listed]
    at = listed.index(_SELF) if _SELF in listed else len(listed)
    return [*listed[:at], *({group: own.pop(group)} for group in GROUPS if group in own), _SELF, *listed[at + 1 :]], own


class Layers:
    """The files that a study and some presets come to. A later one wins, and only a group's last choice counts."""

    def __init__(self, project: Project, presets: dict[str, str | None]) -> None:
        self.files: list[tuple[Path, Options]] = []
        self.choices: dict[str, Any] = {}
        self._opened, folders = 0, project.folders
        # Files are visited last first, and a file chooses its presets before the files that it names choose theirs.
        named = [self._preset(group, presets[group], folders) for group in reversed(GROUPS) if group in presets]
        for path in filter(None, (*named, project.study)):
            self._open(path, folders)
        for group, name in DEFAULT_PRESETS.items():  # The user's own file of that name replaces a default.
            if _find(f"{group}/{name}", folders[:-1]) and (own := self._preset(group, name, folders)):
                self._open(own, folders)
        self._check_inert()

    def _open(self, path: Path, folders: list[Path]) -> None:
        self._opened += 1
        if self._opened > limits.NESTING:
            detail = f"{path}: the defaults lists go round in a circle, or name over {limits.NESTING} files."
            raise RefusalError("invalid_options", f"{detail} Remove an entry.")
        (listed, own), folders = _load(path), [*folders[:-1], path.parent / "conf", CONF]
        with _inside(path):
            named = [path if entry == _SELF else self._entry(entry, path, folders) for entry in reversed(listed)]
        for file in filter(None, named):
            if file is path:
                self.files.insert(0, (path, own))
            else:
                self._open(file, folders)

    def _entry(self, entry: Any, path: Path, folders: list[Path]) -> Path | None:
        """The file that an entry of the defaults list of `path` names."""
        if isinstance(entry, str):
            name = re.sub(r"@_(here|global)_$", "", entry)
            siblings = [folder / path.parent.name for folder in folders if path.parent.name in GROUPS]
            places = [*folders, Path("/")] if name.startswith("/") else [path.parent, *siblings, *folders]
            if file := _find(name.lstrip("/"), places, besides=path):
                return file
            raise RefusalError("invalid_options", f"defaults: there is no file {quoted(name)}. Check its path.")
        key, option = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else ("", "")
        *keywords, group = str(key).removesuffix("@_global_").replace("/", "").split(" ")
        if group not in GROUPS:
            remedy = f"Name a study file, or a preset of {', '.join(GROUPS)}, as in `defaults: [base, {{grid: fine}}]`."
            raise RefusalError("invalid_options", f"defaults: {quoted(entry)} cannot be used. {remedy}")
        is_skipped = "optional" in keywords and not _find(f"{group}/{option}", folders)
        return None if is_skipped else self._preset(group, option, folders)

    def _preset(self, group: str, name: Any, folders: list[Path]) -> Path | None:
        if group in self.choices:
            return None
        self.choices[group] = name
        file = _find(f"{group}/{name}", folders) or _find(f"{group}/{name}".lower(), folders)
        if name is None or (file and ".." not in str(name)):
            return None if name is None else file
        remedy = f"Choose from {', '.join(names)}, or save" if (names := preset_names(group, folders)) else "Save"
        remedy += f" your own in conf/{group}/ beside the study, or in {group}/ under --config-dir."
        raise RefusalError("invalid_options", f"{group}: there is no preset {quoted(name)}. {remedy}")

    def _check_inert(self) -> None:
        """Allows `${key}` of a plain value, and nothing else that Hydra would evaluate."""
        final = flattened(defaults()) | {key: value for _, own in self.files for key, value in own.items()}
        plain = {key for key, value in final.items() if not isinstance(value, dict | list) and "${" not in str(value)}
        references: list[str] = []

        def check(key: str, written: str) -> str:
            text = re.sub(r"(?<!\\)(\\\\)*\\\$\{", " ", written)
            references.extend(names := _REFERENCE.findall(text))
            odd = set(names) - plain - set(_JOB_NAMES if key in (_SUBDIR, "output") else ())
            if text == "???" or "${" in _REFERENCE.sub("", text) or odd or len(references) > _MOST_REFERENCES:
                cause = "a study cannot use resolvers or `???`; `${key}` may name only a plain value of the study"
                remedy = f"Write the value, or pass it as {key}=VALUE."
                raise RefusalError("invalid_options", f"{key}: {quoted(written)}: {cause}. {remedy}")
            return written

        for path, own in self.files:
            with _inside(path):
                for key, value in own.items():
                    map_texts(value, partial(check, key))
                if own.get("execution.scheduler") is not None:
                    cause = "execution.scheduler: a scheduler can run code on this machine, so a study cannot name one"
                    raise RefusalError("invalid_options", f"{cause}. Pass execution.scheduler=ADDRESS as an override.")
