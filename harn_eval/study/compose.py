"""The one composer. Hydra merges conf/config.yaml, the user's checked files and the overrides, in that order."""

import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harn_eval.refusal import RefusalError
from harn_eval.study.file import escaped
from harn_eval.study.layers import GROUPS, Options, defaults, dotted, map_of
from harn_eval.study.overrides import key_of, with_names_restored
from harn_eval.study.project import PARAMS, Layers, Project
from harn_eval.study.tags import FIELDS, LIST_KEYS, MAP_KEYS, SECTIONS, flattened, nested

CONFIG_NAME = "harn_eval_study"
# Hydra logs nothing and prints no help for us, and loading these is a third of its time.
_UNUSED = [{f"override hydra/{group}": None} for group in ("job_logging", "hydra_logging", "help", "hydra_help")]
_LONG_LIST = 10_000
_one_at_a_time = threading.Lock()  # Hydra's store is global.


@cache
def loader() -> ConfigLoaderImpl:
    """Not the global one of `hydra.initialize`, since the caller can be a Hydra application too."""
    return ConfigLoaderImpl(create_config_search_path("pkg://harn_eval.conf"))


@contextmanager
def refusing_faults() -> Iterator[None]:
    try:
        yield
    # Hydra does not wrap what an override raises where it reaches into a null.
    except (HydraException, OmegaConfBaseException, AssertionError, AttributeError, ValueError) as error:
        cause = str(error.__cause__ or error).replace(":\n", ": ").partition("\n")[0].rstrip(".")
        extras = 'Launchers are extras: in a clone, pip install ".[joblib]" or ".[submitit]".'
        remedy = extras if "'hydra/launcher/" in cause else "See harn-eval --help."
        raise RefusalError("invalid_options", f"The config cannot be composed: {cause}. {remedy}") from None


def _packed(value: Any) -> Any:
    """Hydra takes a minute over the longest list that a study can hold, and can only replace one whole."""
    text = json.dumps(value) if isinstance(value, list) else ""
    return text.encode() if len(text) > _LONG_LIST and "${" not in text else value


def _replaces(key: str, value: Any, earlier: Any) -> bool:
    """Hydra cannot merge a list with a map, and must not merge two maps that each stand for a list, as grids do."""
    kinds = {type(value), type(earlier)}
    return kinds == {list, dict} or (kinds == {dict} and bool(value) and key in LIST_KEYS)


def _readied(project: Project, files: list[tuple[Path, Options]], typed: dict[str, str | None]) -> Options:
    """The layer under the overrides: a map that is typed whole is meant whole, and `~key` gives the default."""
    layer: Options = {name: {} for key in typed if (name := PARAMS if key.startswith(PARAMS) else map_of(key))}
    layer |= {key: None for key in typed if key in MAP_KEYS}
    removed = {key for key, value in typed.items() if value is None}
    layer |= {key: value for key, value in flattened(defaults()).items() if {key, key.partition(".")[0]} & removed}
    return layer | ({"data.paths": escaped(list(project.data))} if project.data else {})


def _given(project: Project, files: list[tuple[Path, Options]], overrides: Sequence[str]) -> frozenset[str]:
    given = {key for _, keys in files for key in keys} | ({"data.paths"} if project.data else set())
    for text in overrides:
        key = map_of(key_of(text)) or key_of(text)
        if text[0] == "~":
            given -= {name for name in given if key_of(text) in (name, name.partition(".")[0])}
        elif key in SECTIONS:
            given |= {f"{key}.{name}" for name in re.findall(r"(\w+)\s*:", text)}
        else:
            given.add(key)
    return frozenset(given & FIELDS.keys())


def register(
    project: Project, overrides: Sequence[str], *, packed: bool = True
) -> tuple[list[str], Options, frozenset[str]]:
    """Store the project under `CONFIG_NAME`. Returns the overrides left for Hydra, the presets and the given keys."""
    by_key = {key_of(text): text for text in overrides}
    typed = {key: None if text[0] == "~" else text.partition("=")[2].strip("'\"") for key, text in by_key.items()}
    layers = Layers(project, {key: None if name == "null" else name for key, name in typed.items() if key in GROUPS})
    held, names = flattened(defaults()), ["config"]
    for path, layer in [*layers.files, ("the command line", _readied(project, layers.files, typed))]:
        clashes = {key: None for key, value in layer.items() if _replaces(key, value, held.get(key))}
        held |= layer
        for node in filter(None, (clashes, {key: _packed(v) if packed else v for key, v in layer.items()})):
            names.append(re.sub(r"\W", "_", f"{len(names)} {path}"))  # What --info calls it.
            ConfigStore.instance().store(names[-1], nested(node))
    ConfigStore.instance().store(CONFIG_NAME, {"defaults": [*names, *_UNUSED]})
    done = {*GROUPS, *(key for key in (*FIELDS, *SECTIONS) if typed.get(key, "") is None)}
    left = [text for key, text in by_key.items() if key not in done]
    return left, layers.choices, _given(project, layers.files, overrides)


def compose(project: Project, overrides: Sequence[str]) -> tuple[DictConfig, frozenset[str]]:
    with _one_at_a_time, refusing_faults():
        left, choices, given = register(project, overrides)
        config = loader().load_configuration(CONFIG_NAME, left, RunMode.RUN, from_shell=False)
        config.hydra.runtime.choices = dict(config.hydra.runtime.choices) | escaped(choices)
        return config, given


def options_of(config: DictConfig) -> Options:
    """Every key, resolved but not yet validated."""
    with refusing_faults():
        found = {str(key): config[key] for key in config if key != "hydra"}
        for key, value in found.items():
            if OmegaConf.is_config(value):
                found[key] = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    found = dotted(with_names_restored(found))
    return {key: json.loads(v) if isinstance(v, bytes) else v for key, v in found.items()}
