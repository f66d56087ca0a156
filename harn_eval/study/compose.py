"""Composes a study. Hydra merges the defaults, checked copies of the user's files and the overrides, in that order."""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from harn_eval.refusal import RefusalError, as_override, quote, quote_all
from harn_eval.study.defaults_list import DefaultsList, Layer
from harn_eval.study.file import escape_references
from harn_eval.study.keys import Study
from harn_eval.study.options import (
    build_study,
    explain_unknown_key,
    find_map,
    get_defaults,
    is_config_key,
    list_entries,
    to_dotted_keys,
)
from harn_eval.study.overrides import (
    keep_last_overrides,
    key_of,
    map_swept_paths,
    parse_choice,
    parse_override,
    restore_names,
)
from harn_eval.study.project import (
    PARAMS,
    RUN_DIR,
    SWEEP_DIR,
    Project,
    check_expansion,
    check_values,
    find_references,
    join_path,
)
from harn_eval.study.tags import FIELDS, LIST_KEYS, MAP_KEYS, PATH_KEYS, SECTIONS, Options, flatten, map_texts, nest

CONFIG_NAME = "harn_eval_study"
# Hydra logs nothing and prints no help for us, and loading these is a third of its time.
_UNUSED = [{f"override hydra/{group}": None} for group in ("job_logging", "hydra_logging", "help", "hydra_help")]
_LONG_LIST = 10_000
_one_at_a_time = threading.Lock()  # Hydra's store is global.
_stored_layers: list[str] = []


@cache
def get_loader() -> ConfigLoaderImpl:
    """A loader apart from that of `hydra.initialize`, since the caller can be a Hydra application too."""
    setup_globals()  # Hydra's resolvers, such as ${now:...}.
    return ConfigLoaderImpl(create_config_search_path(None))


@contextmanager
def refusing_faults() -> Iterator[None]:
    """Turn the errors of Hydra and OmegaConf into refusals."""
    try:
        yield
    except MissingMandatoryValue as error:
        detail = f"{error.full_key} is `???`, so it needs a value. Add {error.full_key}=VALUE; see harn-eval --help."
        raise RefusalError("invalid_options", detail) from None
    # Hydra does not wrap what an override raises where it reaches into a null.
    except (HydraException, OmegaConfBaseException, AssertionError, AttributeError, TypeError, ValueError) as error:
        message = f"{error} {error.__cause__ or ''}"
        cause = " ".join(re.split("full_key:|Config search path:", message)[0].split())
        remedy = "See harn-eval --help."
        if "'hydra/launcher/" in cause:
            remedy = 'Launchers are extras: in a clone, pip install ".[joblib]" or ".[submitit]".'
        elif re.match(r"In .*Could not override", cause):
            remedy = "List that group before the file that overrides it."
        raise RefusalError("invalid_options", f"The config cannot be composed: {cause.rstrip('.')}. {remedy}") from None


@dataclass(frozen=True)
class ComposedConfig:
    """The merged config, with its `${...}` not yet resolved."""

    config: DictConfig
    # Each key that the user set, the latest last, with the folder that a path in it starts from.
    folders: dict[str, Path]
    # Where this config differs from what plain Hydra would compose, beyond the rules for presets.
    notes: list[str]

    def value(self, key: str) -> Any:
        """One key, resolved. A path starts from the current folder."""
        with refusing_faults():
            value = OmegaConf.select(self.config, key, throw_on_missing=True)
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        return self._locate(key, value)

    def _locate(self, key: str, value: Any) -> Any:
        value = json.loads(value) if isinstance(value, bytes) else value
        if key in self.folders and key in (*PATH_KEYS, RUN_DIR, SWEEP_DIR):
            return map_texts(value, partial(join_path, self.folders[key], key))
        return value

    def output(self, *, is_sweep: bool = False) -> Any:
        """`output`, or Hydra's key for this kind of run, whichever was set last."""
        keys = [key for key in self.folders if key in ("output", SWEEP_DIR if is_sweep else RUN_DIR)]
        return self.value(keys[-1]) if keys else None

    def study(self, place: str = "", *, is_sweep: bool = False) -> Study:
        sections = {name: self.value(name) for name in Study.model_fields if name in SECTIONS}
        values = {key: self._locate(key, value) for key, value in to_dotted_keys(restore_names(sections)).items()}
        values |= restore_names({key: self.value(key) for key in FIELDS if "." not in key})
        values["output"] = self.output(is_sweep=is_sweep)
        return build_study(values, frozenset(self.folders.keys() & FIELDS.keys()), place)


def _check_layer(layer: Layer) -> Options:
    try:
        values = check_values(layer.written, layer.package)
        params = {key.removeprefix(f"{PARAMS}."): values.pop(key) for key in list(values) if key.startswith(PARAMS)}
        if params:
            values[PARAMS] = dict(_check_sweep(key, value, layer.file.parent) for key, value in params.items())
        return values
    except RefusalError as error:
        raise error.at(str(layer.file)) from None


def _check_sweep(key: str, value: Any, folder: Path) -> tuple[str, str]:
    """Check one entry of a declared sweep. It becomes an override, and an override could use any resolver."""
    sweep = "null" if value is None else str(value)
    if is_config_key(key.lstrip("+")) or not re.fullmatch(r"\+*(?!hydra)\w[\w/@.-]*", key):
        key, _ = next(list_entries({key.lstrip("+"): sweep}))
    if "$" in sweep or key.startswith("execution."):
        raise RefusalError("invalid_options", f"{PARAMS}: {quote(key)}: pass this sweep on the command line.")
    if key in PATH_KEYS:
        sweep = map_swept_paths(key, sweep, lambda path: escape_references(join_path(folder, key, path)))
    return key, sweep


def _refuse_unknown_keys(layers: list[tuple[Layer, Options]], overrides: Sequence[str]) -> None:
    """Refuse a key that is neither a config key nor a variable that some `${...}` names."""
    used = {"hydra"} | {key[0] for key in find_references([*overrides, *(values for _, values in layers)])}

    def is_unused(key: str) -> bool:
        return not is_config_key(key) and re.split("[./]", key)[0] not in used

    for layer, values in layers:
        for key in filter(is_unused, values):
            inner = str(next(iter(layer.written), key)) if layer.package else key
            if is_config_key(inner):
                remedy = "Start the file with `# @package _global_`, or with the section that they belong in."
                raise RefusalError("invalid_options", f"{layer.file}: its keys land under {quote(key)}. {remedy}")
            raise RefusalError("invalid_options", f"{layer.file}: {explain_unknown_key(inner)}")
    if unused := [key for key in map(key_of, overrides) if is_unused(key)]:
        raise RefusalError("invalid_options", explain_unknown_key(unused[0]))


def _refuse_repeated_files(layers: list[tuple[Layer, Options]]) -> None:
    """Refuse a file that comes twice, if a key in one of its sections is changed in between.

    Hydra then keeps either value, depending on which file began the section.
    """
    seen: set[tuple[Path, str]] = set()
    latest: dict[str, tuple[Any, Path]] = {}
    for layer, values in layers:
        if (layer.file, layer.package) in seen:
            for key, value in values.items():
                if ("." in key or isinstance(value, dict)) and latest[key][0] != value:
                    cause = f"the defaults lists name it twice, and {latest[key][1]} sets {quote(key)} in between"
                    raise RefusalError("invalid_options", f"{layer.file}: {cause}. List it once.")
        seen.add((layer.file, layer.package))
        latest |= {key: (value, layer.file) for key, value in values.items()}


def _describe_replaced_maps(layers: list[tuple[Layer, Options]], typed: Sequence[str]) -> Iterator[str]:
    """A map that is typed whole replaces that of the files, where Hydra would merge the two."""
    for text in typed:
        key = key_of(text)
        if key in MAP_KEYS and isinstance(kept := parse_override(text, multirun=False).value(), dict):
            maps = [values[key] for _, values in layers if isinstance(values.get(key), dict)]
            names = {str(name) for each in maps for name in each}
            if dropped := sorted(names - set(map(str, restore_names(kept)))):
                yield f"The map that you typed for {key} drops {quote_all(dropped)}, which plain Hydra would keep."


def _pack_long_list(value: Any) -> Any:
    """Hide a long list from Hydra as bytes. It would take a minute over the longest, and never merges lists."""
    text = json.dumps(value) if isinstance(value, list) else ""
    return text.encode() if len(text) > _LONG_LIST and "${" not in text else value


def _list_merges(layers: list[tuple[Layer, Options]], last: Options) -> Iterator[tuple[str, Options]]:
    """Each set of values to merge, under its name for --info."""
    # `???` never replaces a value, so such a key must have no default.
    required = {key: MISSING for _, values in layers for key, value in values.items() if value == MISSING}
    merged = flatten(get_defaults()) | required
    yield "defaults", {"hydra.job.name": "harn-eval"} | merged
    for layer, values in layers:
        cleared: Options = {}
        for key, value in values.items():
            kinds = {type(value), type(merged.get(key))}
            # Hydra cannot merge a list with a map. A named preset's grid is meant whole, even if it is a range.
            if kinds == {list, dict} or (kinds == {dict} and layer.is_named_preset and key in LIST_KEYS):
                cleared[key] = None
        yield str(layer.file), cleared
        yield str(layer.file), values
        merged |= {key: value for key, value in values.items() if value != MISSING}
    yield "the command line", {key: None for key in last if isinstance(merged.get(key), list) or last[key] != {}}
    yield "the command line", last


def _prepare_overrides(overrides: Sequence[str], folders: dict[str, Path]) -> tuple[Options, list[str]]:
    """The values to merge under the overrides, and the overrides that Hydra is to apply. Updates `folders`.

    A config key always exists, so it needs no `+`, and `~key` gives its default. A map typed whole replaces the old.
    """
    values: Options = {}
    applied = []
    for text in overrides:
        key, _, value = text.lstrip("+~").partition("=")
        holder = PARAMS if key.startswith(PARAMS) else find_map(key)
        if text[0] == "~" and (key in FIELDS or key in SECTIONS):
            for name, default in flatten(get_defaults()).items():
                if key in (name, name.partition(".")[0]):
                    values[name] = default
                    folders.pop(name, None)
            continue
        if holder:
            values.setdefault(holder, {})
        elif key in MAP_KEYS:
            values[key] = None
        if text[0] != "~" and (holder or is_config_key(key)):
            text = f"{'++' if holder else ''}{key}={value}"
        applied.append(text)
        inner = [f"{key}.{name}" for name in re.findall(r"[{,]\s*(\w+)\s*:", value)] if key in SECTIONS else []
        for name in inner or [holder or key]:
            folders.pop(name, None)
            folders[name] = Path()
    return values, applied


class Registered(NamedTuple):
    # Those that Hydra is to apply.
    overrides: list[str]
    # The preset that is chosen in each group.
    choices: Options
    # As in `ComposedConfig`.
    folders: dict[str, Path]
    notes: list[str]


def register(
    project: Project, overrides: Sequence[str], *, packed: bool = True, skip_missing: bool = False
) -> Registered:
    """Put checked copies of the project's files in Hydra's store, under `CONFIG_NAME`."""
    choices = {text: parse_choice(text, project) for text in keep_last_overrides(overrides)}
    listed = DefaultsList(project, list(filter(None, choices.values())), skip_missing=skip_missing)
    typed = [text for text, choice in choices.items() if not choice]
    layers = [(layer, _check_layer(layer)) for layer in listed.layers]
    _refuse_unknown_keys(layers, typed)
    _refuse_repeated_files(layers)
    notes = [f"{used} is used, where plain Hydra would use {own}." for used, own in listed.list_shadowed()]
    notes += _describe_replaced_maps(layers, typed)

    folders: dict[str, Path] = {}
    launcher = [f"hydra/launcher={listed.launcher}"] if listed.launcher else []
    for layer, values in layers:
        for key in list(values):
            if key.startswith("hydra.launcher."):
                launcher.append(f"++{key}={values.pop(key)}")
            elif values[key] != MISSING:
                folders.pop(key, None)
                folders[key] = layer.file.parent
    last, applied = _prepare_overrides(keep_last_overrides([*launcher, *typed]), folders)
    if project.data:
        last["data.paths"], folders["data.paths"] = escape_references(list(project.data)), Path()

    store = ConfigStore.instance()
    # Hydra copies its whole store for each composition, so earlier layers would make every one slower than the last.
    while _stored_layers:
        store.repo.pop(f"{_stored_layers.pop()}.yaml", None)
    for source, values in _list_merges(layers, last):
        if values:
            _stored_layers.append(re.sub(r"\W", "_", f"{len(_stored_layers)} {source}"))
            node = {key: _pack_long_list(value) if packed else value for key, value in values.items()}
            store.store(_stored_layers[-1], nest(node))
    store.store(CONFIG_NAME, {"defaults": [*_stored_layers, *_UNUSED]})
    return Registered(applied, listed.choices, folders, notes)


def compose(project: Project, overrides: Sequence[str], *, skip_missing: bool = False) -> ComposedConfig:
    """Compose the config. `skip_missing` leaves out a group that is `???`, which a sweep has yet to choose."""
    with _one_at_a_time, refusing_faults():
        applied, choices, folders, notes = register(project, overrides, skip_missing=skip_missing)
        config = get_loader().load_configuration(CONFIG_NAME, applied, RunMode.RUN, from_shell=False)
        config.hydra.runtime.choices = dict(config.hydra.runtime.choices) | escape_references(choices)
        unresolved: Any = OmegaConf.to_container(config)
    check_expansion(unresolved)
    return ComposedConfig(config, folders, notes)


def compose_study(file: Path, values: Mapping[str, Any]) -> Study:
    """A study file, with values and presets over it as if they were typed on the command line."""
    overrides = [
        str(parse_override(as_override(key, value), multirun=False).input_line) for key, value in values.items()
    ]
    return compose(Project(file), overrides).study(f"With {file}: ")
