"""Hydra puts presets and overrides on top of the study, which reaches it only as checked data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harn_eval import limits
from harn_eval.cli.arguments import OUTPUT_KEYS, Arguments, is_for_hydra, key_of
from harn_eval.refusal import RefusalError, quoted
from harn_eval.study.file import escaped, load_study
from harn_eval.study.keys import Study
from harn_eval.study.layers import (
    CONF,
    OPEN_MAPS,
    Options,
    default_presets,
    defaults,
    dotted,
    key_names,
    layered,
    merged,
    open_map_of,
    preset,
    preset_names,
    unknown_key,
    validated,
)
from harn_eval.study.tags import GLOB_KEYS, PATH_KEYS, SECTIONS, flattened

CONFIG_NAME = "harn_eval_study"
# Keys whose value is one text however it looks: revision 1.10 is not the number 1.1, nor `[draft]` a list.
_TEXT_KEYS = {
    *("title", "model_revision", "served_model_id", "data.sheet", "data.row_tag", "data.separator"),
    *(key for key in PATH_KEYS if key not in GLOB_KEYS),
}
_LONG_LIST, _SET_ASIDE = 10_000, "(a long list)"
_LIST_ITEM = re.compile(r"[^\[\],]+")
_MAP_ITEM = re.compile(r"[^\[\]{},:]+")
_parser = cache(OverridesParser.create)


def _parsed(override: str) -> Override | None:
    try:
        return _parser().parse_override(override)
    except HydraException:
        return None


def _is_readable(value: str) -> bool:
    """Hydra's grammar chokes on accents, `~`, `=` and brackets in bare text."""
    return _parsed(f"key={value}") is not None


def _quote(text: str) -> str:
    return text if text == "null" else QuotedString(text, Quote.single).with_quotes()


def _as_text(value: str, multirun: bool) -> str:
    if value.startswith(("'", '"')) and _is_readable(value):
        return value
    is_swept = multirun and value != ","
    return ",".join(map(_quote, value.split(","))) if is_swept else _quote(value)


def _as_structure(value: str) -> str:
    """A list or a map, with quotes around the items that need them."""
    items = _MAP_ITEM if "{" in value else _LIST_ITEM
    return items.sub(lambda item: item[0] if _is_readable(item[0]) else _quote(item[0].strip()), value)


def _value_for_hydra(key: str, value: str, multirun: bool) -> str:
    if key in _TEXT_KEYS:
        return _as_text(value, multirun and key != "output")
    if re.fullmatch(r"\[.*\]|\{.*\}|(range|choice|glob)\(.*\)", value):
        return value if _is_readable(value) else _as_structure(value)
    is_name = key in GLOB_KEYS or key.startswith("columns.")
    return _as_text(value, multirun) if is_name or not _is_readable(value) else value


def _for_hydra(override: str, multirun: bool) -> str:
    """The override as Hydra's grammar needs it. Every key has a default, so `+` and `++` change nothing."""
    key = "output" if key_of(override) in OUTPUT_KEYS else key_of(override)
    if not (key in (*key_names(), *SECTIONS, *default_presets()) or open_map_of(key)):
        raise RefusalError("invalid_options", unknown_key(key))
    if override.startswith("~"):
        return f"~{key}"
    return f"{'++' if open_map_of(key) else ''}{key}={_value_for_hydra(key, override.partition('=')[2], multirun)}"


def jobs(arguments: Arguments) -> list[list[str]]:
    """The overrides of each job: one job, or with -m the product of the swept values."""
    multirun, choices = arguments.flags.multirun, {}
    for typed in arguments.overrides:
        if is_for_hydra(typed):
            continue
        text = _for_hydra(typed, multirun)
        override, name = _parsed(text), text.partition("=")[0]
        if override is None:
            remedy = "Write key=value, 'key=[a,b]' or 'key={a:1}', or set it in a study file."
            raise RefusalError("invalid_options", f"{quoted(typed)} cannot be read. {remedy}")
        if not override.is_sweep_override():
            choices[name] = [text]
        elif multirun and override.is_discrete_sweep():
            choices[name] = [f"{name}={value}" for value in _swept_values(override)]
        else:
            remedy = "Add -m to sweep over the values, or write a list as 'key=[a,b]'."
            raise RefusalError("invalid_options", f"{quoted(typed)} gives several values. {remedy}")
    product: list[list[str]] = [[]]
    for values in choices.values():
        if len(product) * len(values) > limits.JOBS or not values:
            raise RefusalError(
                "invalid_options", f"A sweep has from 1 to {limits.JOBS:,} jobs. Change the swept values."
            )
        product = [[*job, value] for job in product for value in values]
    return product


def _swept_values(override: Override) -> list[str]:
    if isinstance(glob := override.value(), Glob):
        return glob.filter(preset_names(override.key_or_group) if override.key_or_group in default_presets() else [])
    values = list(islice(override.sweep_string_iterator(), limits.JOBS + 1))
    # range(0.1,0.4,0.1) gives 0.30000000000000004.
    return [f"{float(value):.15g}" for value in values] if override.is_range_sweep() else values


def base_options(arguments: Arguments) -> Options:
    """The defaults and the study. With no study and no data, that is the bundled example."""
    keys = set(map(key_of, arguments.overrides))
    study_file = arguments.study_file
    if not (study_file or arguments.data or keys & {"data.paths", "data", "run", "mode"} or arguments.flags.cfg):
        study_file = Path(str(files("harn_eval.examples") / "digits.yaml"))
    options = load_study(study_file, keys) if study_file else defaults()
    if arguments.data and "data.paths" in keys:
        raise RefusalError("invalid_options", "Name the data as files or with data.paths, not both.")
    return merged(options, {"data": {"paths": escaped(arguments.data)}}) if arguments.data else options


@contextmanager
def refusing_faults() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        detail = f"The config cannot be composed: {cause}. See harn-eval --help."
        raise RefusalError("invalid_options", detail) from None


def register(options: Options, overrides: Sequence[str]) -> list[str]:
    """Store the study, nested or by dotted key, for Hydra. Returns the overrides that are left for Hydra to apply."""
    own, keys = flattened(options), set(map(key_of, overrides))
    removed = {key_of(override) for override in overrides if override.startswith("~")}
    kept = [override for override in overrides if key_of(override) not in removed]
    for override in kept:
        if key_of(override) in default_presets():
            preset(key_of(override), override.partition("=")[2].strip("'"))
    # Hydra merges a map into what is there, and cannot merge a list with a map. What is typed whole is meant whole.
    own |= {name: None for name in OPEN_MAPS if name in keys}
    if "grid" in keys - removed or ("thresholds" in map(open_map_of, keys) and not isinstance(own["thresholds"], dict)):
        own["thresholds"] = None
    if "thresholds" in (*keys, *map(open_map_of, keys)):
        kept = [override for override in kept if key_of(override) != "grid"]
    # `~key` takes a key back to its default.
    own = {key: value for key, value in own.items() if not {key, key.partition(".")[0]} & removed}
    for key in removed:
        if (name := open_map_of(key)) and isinstance(own.get(name), dict):
            own[name] = {entry: value for entry, value in own[name].items() if f"{name}.{entry}" != key}
    # Presets come after the study in the defaults list, so one that is named on the command line wins.
    groups = [{group: None} for group in default_presets()]
    with refusing_faults():
        ConfigStore.instance().store(CONFIG_NAME, {"defaults": ["_self_", *groups], **layered(own)})
    return kept


@contextmanager
def composing() -> Iterator[None]:
    with initialize_config_module(CONF, version_base="1.3"):
        yield


def _long_lists(options: Options) -> Options:
    """Hydra takes a minute over the longest list that a study can hold, and can only replace one whole."""
    texts = {key: (value, repr(value)) for key, value in flattened(options).items() if isinstance(value, list)}
    return {key: value for key, (value, text) in texts.items() if len(text) > _LONG_LIST and "${" not in text}


def composed(options: Options, overrides: Sequence[str], arguments: Arguments) -> Study:
    """Call inside `composing()`."""
    aside = _long_lists(options)
    with refusing_faults():
        config = compose(CONFIG_NAME, register(flattened(options) | dict.fromkeys(aside, _SET_ASIDE), overrides))
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(resolved, dict)
    own = dotted({str(key): value for key, value in resolved.items()})
    typed = layered(own | {key: value for key, value in aside.items() if own.get(key) == _SET_ASIDE})
    try:
        return validated(typed, f"With {arguments.study_file}: " if arguments.study_file else "")
    except RefusalError as error:
        error.output = typed["output"] if isinstance(typed["output"], str) else None
        raise
