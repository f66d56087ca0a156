"""Defaults, presets and a user's options, layered into one validated study."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from harn_eval.refusal import RefusalError, quoted
from harn_eval.study.keys import Study
from harn_eval.study.tags import SECTIONS, flattened

Options = dict[str, Any]
CONF = "harn_eval.conf"
_MOST_FAULTS = 3
# Maps that can also be set an entry at a time, as in `budgets.act`.
OPEN_MAPS = ("budgets", "thresholds", "columns.probabilities")
_OPTIONAL_KEYS = (
    *("groups", "budgets", "level_order", "selectors", "time_blocks", "template", "data.labels", "holdout.paths"),
    *("gate.baseline", "gate.min_coverage", "gate.forbid_flags", "execution.scheduler"),
)


@cache
def _packaged(name: str) -> Options:
    options: Options = yaml.safe_load(files(CONF).joinpath(name).read_text("utf-8"))
    return options


def default_presets() -> dict[str, str]:
    """Each config group, with the preset that is in force by default."""
    return {group: name for entry in _packaged("config.yaml")["defaults"] for group, name in entry.items()}


def preset_names(group: str) -> list[str]:
    return sorted(path.name.removesuffix(".yaml") for path in files(CONF).joinpath(group).iterdir())


def preset(group: str, name: object) -> Options:
    if str(name).lower() not in preset_names(group):
        choices = ", ".join(preset_names(group))
        raise RefusalError("invalid_options", f"{group}: there is no preset {quoted(name)}. Choose from {choices}.")
    return _packaged(f"{group}/{str(name).lower()}.yaml")


@cache
def defaults() -> Options:
    options = {key: value for key, value in _packaged("config.yaml").items() if key != "defaults"}
    for group, name in default_presets().items():
        options = merged(options, preset(group, name))
    return options


def merged(under: Options, over: Options) -> Options:
    """`over` on top of `under`. Sections merge key by key; any other value is replaced whole."""
    result = dict(under)
    for key, value in over.items():
        is_section = key in SECTIONS and isinstance(value, dict | None)
        result[key] = under.get(key, {}) | (value or {}) if is_section else value
    return result


def _plain(value: Any) -> Any:
    """Tuples, arrays and other mappings as the lists and dicts that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def open_map_of(key: str) -> str | None:
    """The map that a dotted key is an entry of."""
    return next((name for name in OPEN_MAPS if key.startswith(f"{name}.")), None)


def _entries(options: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for typed, value in options.items():
        key = f"{prefix}{typed}".lower().replace("-", "_")
        if key in SECTIONS and isinstance(value, Mapping | None):
            yield from _entries(value or {}, f"{key}.")
        elif key in SECTIONS:
            example = f"{key}: {{{next(iter(defaults()[key]))}: ...}}"
            raise RefusalError("invalid_options", f"{key} is a section. Put its keys under it, as in `{example}`.")
        elif name := open_map_of(key):
            yield name + f"{prefix}{typed}"[len(name) :], value  # The entry's name is the user's own.
        elif key in key_names() or key in default_presets():
            yield key, value
        else:
            raise RefusalError("invalid_options", unknown_key(f"{prefix}{typed}"))


def dotted(options: Mapping[str, Any]) -> Options:
    """Each option under its dotted key, whether it was written nested or dotted, and in whatever letter case."""
    result: Options = {}
    for key, value in _entries(_plain(options)):
        holder = result
        if name := open_map_of(key):
            holder = result.setdefault(name, {})
        entry = key.removeprefix(f"{name}.") if name else key
        if not isinstance(holder, dict) or entry in holder:
            raise RefusalError("invalid_options", f"{quoted(key)} is set twice. Keep one.")
        holder[entry] = value
    return result


def layered(options: Mapping[str, Any]) -> Options:
    """The defaults, then the presets that `options` names, then its keys."""
    result, own = defaults(), dotted(options)
    for group in default_presets():
        if group in own:
            result = merged(result, preset(group, own.pop(group)))
    for key, value in own.items():
        section, _, name = key.partition(".")
        result = merged(result, {section: {name: value} if name else value})
    return result


@cache
def key_names() -> list[str]:
    """Every config key, dotted."""
    return list(flattened(defaults()))


def unknown_key(key: str) -> str:
    known = [*key_names(), *default_presets()]
    close = [name for name in known if name.endswith(f".{key}")] or get_close_matches(key, known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else "`harn-eval --cfg job` lists the keys."
    return f"{quoted(key)} is not a config key. {remedy}"


def _explain(error: ErrorDetails) -> str:
    # Pydantic adds the branch of a union to the path; those parts hold brackets.
    key = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
    if error["type"] == "extra_forbidden":
        return unknown_key(key)
    if error["type"] == "missing":
        return f"{key} is missing. Add it."
    value = error["input"]
    if error["type"] == "string_type" and not isinstance(value, list | dict | None):
        return f"{key}: must be text, but was read as {value!r}. Put it in quotes."
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    hint = " Write a share as 0.05 or 5%." if error["type"].startswith("less_than") else ""
    return f"{key}: {quoted(value)} cannot be used: {cause}.{hint}"


def _with_none_unset(options: Options) -> Options:
    """`none` turns off what is off by default. Among the columns it has a meaning of its own."""
    for key in _OPTIONAL_KEYS:
        section, _, name = key.rpartition(".")
        holder = options.get(section) if section else options
        if isinstance(holder, dict) and holder.get(name) == "none":
            default = {name: flattened(defaults())[key]}
            options = merged(options, {section: default} if section else default)
    return options


def validated(options: Options, place: str = "") -> Study:
    try:
        return Study.model_validate(_with_none_unset(options))
    except ValidationError as error:
        faults = list(dict.fromkeys(map(_explain, error.errors()[:_MOST_FAULTS])))
        raise RefusalError("invalid_options", place + " ".join(faults)) from None


def study_from(options: Mapping[str, Any] | None = None) -> Study:
    if not isinstance(options, Mapping | None):
        raise RefusalError("invalid_options", "options must be a mapping of config keys, such as {'delta': 0.05}.")
    return validated(layered(options or {}))
