"""Which files make up a study, and in what order. Hydra decides, from checked copies of their defaults lists.

Hydra never opens a user's file, because it would treat it as code.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import Overrides, _create_defaults_list
from hydra.core.default_element import GroupDefault, InputDefault, ResultDefault
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from harn_eval import limits
from harn_eval.refusal import RefusalError, quote
from harn_eval.replacement import recover_interrupted_write
from harn_eval.study.file import read_header, read_yaml
from harn_eval.study.options import DEFAULT_PRESETS, GROUPS, is_config_key, list_presets, no_preset_error
from harn_eval.study.project import Project
from harn_eval.study.tags import Options

_ROOT, _STUDY, _SELF, _GLOBAL = "_root_", "_study_", "_self_", "_global_"
_LAUNCHERS = ("basic", "joblib", "submitit_local", "submitit_slurm")
_LOGGING = ("hydra/job_logging", "hydra/hydra_logging")
# What the command line names beats the files: first an experiment, then the other presets.
_IN_PLACE, _EXPERIMENT, _PRESET = range(3)


@dataclass(frozen=True)
class Layer:
    file: Path
    package: str
    written: Options
    is_named_preset: bool  # By the command line.


def _find(name: str, folders: Sequence[Path], besides: Path | None = None) -> Path | None:
    names = [name] if name.lower().endswith((".yaml", ".yml")) else [f"{name}.yaml", f"{name}.yml"]
    paths = (folder / each for folder in folders for each in names)
    return next((path for path in paths if path != besides and os.path.lexists(path)), None)


class _CheckedFiles(ConfigRepository):
    """What Hydra sees of a project: the package and the defaults list of each file that it asks for."""

    def __init__(self, project: Project) -> None:
        self.project, self.folders, self.sources = project, project.folders, []
        self.files = {_STUDY: project.study} if project.study else {}  # By Hydra's name for each.
        self.contents: dict[str, Options] = {}
        self.launchers: list[str] = []
        self._base_studies: set[str] = set()  # Those that a defaults list names in another folder.
        self._copies: dict[str, ConfigResult] = {}
        self._loads = 0

    def group_exists(self, config_path: str) -> bool:
        return self.project.has_group(config_path)

    def config_exists(self, config_path: str) -> bool:
        return config_path in self._copies

    def get_group_options(self, group_name: str, results_filter: Any = None) -> list[str]:
        return list_presets(group_name, self.folders)

    def set_root(self, entries: list[Any]) -> None:
        self._copies[_ROOT], self._loads = self._copy(_ROOT, entries, None), 0

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._copies:
            file = self.files.get(config_path) or self._find_preset(config_path)
            if file is None:
                return None
            self._copies[config_path] = self._read(config_path, file)
        self._loads += 1
        if self._loads > 2 * limits.NESTING and config_path != _ROOT:  # Hydra loads each file twice.
            detail = f"the defaults lists go round in a circle, or name over {limits.NESTING} files. Remove an entry."
            raise RefusalError("invalid_options", f"{self.files[config_path]}: {detail}")
        return self._copies[config_path]

    def _find_preset(self, name: str) -> Path | None:
        if ".." in posixpath.basename(name) or "/../" in name or name.endswith("/None"):
            return None
        return _find(name, self.folders) or _find(name.lower(), self.folders)

    def _copy(self, name: str, entries: list[Any], package: str | None) -> ConfigResult:
        listed = self._create_defaults_list(name, OmegaConf.create(entries))
        return ConfigResult("harn-eval", name, OmegaConf.create(), {"package": package}, listed)

    def _read(self, name: str, file: Path) -> ConfigResult:
        recover_interrupted_write(file)  # It can be in a run folder whose replacement was cut short.
        written = self.contents[name] = read_yaml(file)
        self.files[name] = file
        if name in self._base_studies and file.parent / "conf" not in self.folders:
            self.folders.insert(-1, file.parent / "conf")
        try:
            package = ConfigSource._get_header_dict(read_header(file))["package"] or self._default_package(name)
            listed = written.pop("defaults", None) or []
            listed = listed if isinstance(listed, list) else [listed]
            if package == _GLOBAL or (package is None and "/" not in name):
                listed = _move_preset_keys(listed, written)
            entries = [self._check_entry(entry, name) for entry in listed]
            return self._copy(name, list(filter(None, entries)), package)
        except (RefusalError, ValueError, AssertionError) as error:
            raise RefusalError("invalid_options", f"{file}: {error}") from None

    def _default_package(self, name: str) -> str | None:
        """`_global_` for a preset of a bundled group or a study in another folder, unless it has no config key."""
        folder, is_nested, _ = name.partition("/")
        keys = self.contents[name].keys() - {"defaults"}
        is_top_level = not keys or any(is_config_key(k) or str(k).split(".")[0] in ("hydra", *GROUPS) for k in keys)
        return _GLOBAL if is_nested and is_top_level and (folder in GROUPS or name in self._base_studies) else None

    def _check_entry(self, entry: Any, parent: str) -> Any:
        """An entry of a defaults list as Hydra is to see it, or None to leave it out."""
        if "${" in re.sub(r"\$\{[\w/@.-]+\}", "", str(entry)):
            cause = "a study cannot use resolvers. Name a file, or another group's choice as in `${model}`."
            raise RefusalError("invalid_options", f"defaults: {quote(entry)}: {cause}")
        if isinstance(entry, str):
            return entry if entry == _SELF or "${" in entry else self._check_file_entry(entry, parent)
        if not isinstance(entry, dict) or len(entry) != 1:
            remedy = "Name a study file, or a preset, as in `defaults: [base, {grid: fine}]`."
            raise RefusalError("invalid_options", f"defaults: {quote(entry)} cannot be used. {remedy}")
        ((key, option),) = entry.items()
        *keywords, group = str(key).split(" ")
        if group.lstrip("/").startswith("hydra/"):
            self._choose_plugin(group.lstrip("/"), option)
            return None
        is_subgroup = (
            "/" in parent and (self.files[parent].parent / group).is_dir() and parent not in self._base_studies
        )
        if group.partition("@")[0] in GROUPS and not is_subgroup:
            group = f"/{group}"
        return {" ".join([*keywords, group]): str(option) if isinstance(option, int | float) else option}

    def _check_file_entry(self, entry: str, parent: str) -> str:
        path, at, package = entry.partition("@")
        name = path[1:] if path.startswith("/") else posixpath.join(posixpath.dirname(parent), path)
        if name == parent:  # A preset builds on the bundled one that it replaces, which needs another name.
            return self._check_file_entry(f"{path}.yaml{at}{package}", parent)
        lister = self.files[parent]
        beside = [] if path.startswith("/") else [lister.parent]
        file = _find(path, beside, lister) or _find(name, self.folders, lister) or _find(path, self.folders, lister)
        if file is None:
            raise RefusalError("invalid_options", f"defaults: there is no file {quote(path)}. Check its path.")
        self.files.setdefault(name, file)
        if "/" in path and not is_config_key(name.partition("/")[0]):
            self._base_studies.add(name)
        return entry

    def _choose_plugin(self, group: str, option: Any) -> None:
        if group == "hydra/launcher" and option in _LAUNCHERS:
            self.launchers.append(option)
        elif group not in _LOGGING and (group, option) != ("hydra/sweeper", "basic"):  # We log nothing anyway.
            cause = f"of Hydra's plugins, a file can choose only a launcher: {', '.join(_LAUNCHERS)}"
            raise RefusalError("invalid_options", f"defaults: {group}: {quote(option)} cannot be used: {cause}.")


def _move_preset_keys(listed: list[Any], written: Options) -> list[Any]:
    """Move each `grid: fine` among a file's keys into its defaults list, ahead of its other keys and its overrides."""
    groups = [group for group in GROUPS if group in written and not isinstance(written[group], dict)]
    later = [index for index, entry in enumerate(listed) if re.match(r"_self_$|\{'override ", str(entry))]
    at = min(later, default=len(listed))
    return [*listed[:at], *({group: written.pop(group)} for group in groups), *listed[at:]]


class _PresetChoices(Overrides):
    """Lets a bundled group be chosen twice, which Hydra refuses. The last choice counts; Hydra meets it first."""

    def __init__(self, files: _CheckedFiles, overrides: list[Override]) -> None:
        super().__init__(files, overrides)
        self.passed_over: set[str] = set()

    def _is_chosen(self, entry: InputDefault) -> bool:
        group = entry.get_override_key().removesuffix(f"@{_GLOBAL}") if isinstance(entry, GroupDefault) else None
        return group in GROUPS and bool({group, f"{group}@{_GLOBAL}"} & self.known_choices.keys())

    def override_default_option(self, default: GroupDefault) -> None:
        if self._is_chosen(default):  # The entry will be passed over, so the override has not yet had an effect.
            default.value = self.override_choices[default.get_override_key()]
        else:
            super().override_default_option(default)

    def is_deleted(self, default: InputDefault) -> bool:
        return super().is_deleted(default) or self._is_chosen(default)

    def delete(self, default: InputDefault) -> None:
        assert isinstance(default, GroupDefault)
        if super().is_deleted(default):
            super().delete(default)
        else:
            default.deleted = True
            self.passed_over.add(default.get_override_key())


class DefaultsList:
    """The layers of a study, of which a later one wins, and the preset that is chosen in each group."""

    def __init__(self, project: Project, overrides: Sequence[Override], *, skip_missing: bool = False) -> None:
        self._files, self._skip_missing = _CheckedFiles(project), skip_missing
        # A bundled group is always there to choose from, so it needs no `+`.
        self._overrides = [
            replace(each, type=OverrideType.CHANGE) if each.key_or_group in GROUPS and _adds_choice(each) else each
            for each in overrides
        ]
        self._named = {each.get_key_element().lstrip("+"): each.value() for each in overrides if not each.is_delete()}
        named = [group for group in GROUPS if group in self._named]
        self._walk(appended=named)
        if listed := self._choices.passed_over.intersection(named) - {"experiment"}:  # These keep their places.
            self._walk(appended=[group for group in named if group not in listed])
        self._choices.ensure_overrides_used()
        self._choices.ensure_deletions_used()
        self.choices = DEFAULT_PRESETS | {key: name for key, name in self._choices.known_choices.items() if name}
        self.launcher = next(iter(self._files.launchers), None)
        order = {
            index: self._sort_key(index) for index, entry in enumerate(self._entries) if entry.config_path != _ROOT
        }
        in_order = sorted(order.items(), key=lambda item: item[1])
        self.layers = [self._make_layer(self._entries[index], rank) for index, (rank, _) in in_order]

    def list_shadowed(self) -> Iterator[tuple[Path, Path]]:
        """Each preset taken from a `--config-dir` folder, with the study's own of that name, which Hydra would take."""
        project = self._files.project
        for name, file in self._files.files.items():
            own = _find(name, project.folders[len(project.config_dirs) : -1])
            if own and file == _find(name, project.config_dirs) and own.resolve() != file.resolve():
                yield file, own

    def _walk(self, appended: list[str]) -> None:
        """Expand a defaults list of the study and an entry for every bundled group, for overrides to act on."""
        project = self._files.project
        # The bundled default presets change nothing, but the user's file of the same name replaces one.
        replaced = {g: name for g, name in DEFAULT_PRESETS.items() if _find(f"{g}/{name}", project.folders[:-1])}
        first = [{group: replaced.get(group)} for group in reversed(GROUPS) if group not in self._named]
        last = [{group: None} for group in sorted(appended, key=lambda group: group == "experiment")]
        self._files.set_root([*first, *([_STUDY] if project.study else []), *last, _SELF])
        self._choices = _PresetChoices(self._files, self._overrides)
        try:
            self._entries, _ = _create_defaults_list(self._files, _ROOT, self._choices, False, self._skip_missing)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise no_preset_error(group, name, self._files.folders) from None

    def _sort_key(self, index: int) -> tuple[int, float]:
        """An entry's sort key: its rank, and then its position in Hydra's order.

        A file has the rank of whatever brought it in: the command line, a defaults list, or an `override`.
        """
        entry, paths = self._entries[index], [each.config_path for each in self._entries]
        rank, position = _IN_PLACE, float(index)
        if entry.parent not in (None, _ROOT) and entry.parent in paths:
            rank, parent_position = self._sort_key(paths.index(entry.parent))
            if parent_position != paths.index(entry.parent):  # It moves with its parent.
                position = parent_position
        for key, option in (self._choices.override_choices | self._named).items():
            options = option if isinstance(option, list) else [option]
            if entry.config_path not in [f"{key.partition('@')[0]}/{name}" for name in options]:
                continue
            if key in self._named:
                rank = max(rank, _EXPERIMENT if key == "experiment" else _PRESET)
            elif (chooser := self._choices.override_metadata[key].containing_config_path) in paths:
                chooser_rank, chooser_position = self._sort_key(paths.index(chooser))
                rank = max(rank, chooser_rank)
                if entry.parent == _ROOT:  # No file lists its group, so it goes just before the file that chose it.
                    position = chooser_position - 0.5
        return rank, position

    def _make_layer(self, entry: ResultDefault, rank: int) -> Layer:
        name = str(entry.config_path)
        return Layer(self._files.files[name], entry.package or "", self._files.contents[name], rank == _PRESET)


def _adds_choice(override: Override) -> bool:
    return override.package is None and (override.is_add() or override.is_force_add())
