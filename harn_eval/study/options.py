"""From options, as a user writes them, to a validated study. This needs no Hydra, even for a bundled preset."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from harn_eval.refusal import Choice, RefusalError, quote
from harn_eval.study.keys import Need, Study
from harn_eval.study.tags import FIELDS, FORMS, MAP_KEYS, SECTIONS, Options, flatten, nest

CONF = Path(str(files("harn_eval.conf")))
_MOST_FAULTS = 3
_MANY_TARGETS = 5


def _read_bundled(name: str) -> Options:
    options: Options = yaml.load((CONF / f"{name}.yaml").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return options


_CONFIG = _read_bundled("config")
DEFAULT_PRESETS = {g: name for entry in _CONFIG.pop("defaults") if isinstance(entry, dict) for g, name in entry.items()}
# Hydra's config groups. Of the presets that are named together, a later one here wins.
GROUPS = ("experiment", *DEFAULT_PRESETS)


def list_presets(group: str, folders: Iterable[Path] = (CONF,)) -> list[str]:
    return sorted({path.stem for folder in folders for path in (folder / group).glob("*.y*ml")})


@cache
def get_defaults() -> Options:
    """The default of every key, from conf/config.yaml and the default presets."""
    presets = [_read_preset(group, name) for group, name in DEFAULT_PRESETS.items()]
    return nest({key: value for preset in presets for key, value in preset.items()}, _CONFIG)


def _to_plain_values(value: Any) -> Any:
    """Tuples, arrays, paths and other mappings as the values that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _to_plain_values(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_to_plain_values(item) for item in value] if isinstance(value, list | tuple | range) else value


def is_config_key(key: object) -> bool:
    """Whether a key, dotted or not, starts with one of the study's keys or sections."""
    return str(key).partition(".")[0].lower().replace("-", "_") in Study.model_fields


def find_map(key: str) -> str | None:
    """The map that a dotted key is an entry of."""
    return next((name for name in MAP_KEYS if key.startswith(f"{name}.")), None)


def list_entries(options: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. An entry of a map can be a key too, as `budgets.act` is."""
    for typed, value in options.items():
        key = f"{prefix}{typed}".lower().replace("-", "_")
        if key in SECTIONS and isinstance(value, Mapping | None):
            yield from list_entries(value or {}, f"{key}.")
        elif key in SECTIONS:
            example = f"{key}: {{{next(iter(get_defaults()[key]))}: ...}}"
            raise RefusalError("invalid_options", f"{key} is a section. Put its keys under it, as in `{example}`.")
        elif name := find_map(key):
            yield name + f"{prefix}{typed}"[len(name) :], value  # The entry's name keeps its letter case.
        elif key in FIELDS or key in GROUPS:
            yield key, value
        else:
            raise RefusalError("invalid_options", explain_unknown_key(f"{prefix}{typed}"))


def to_dotted_keys(options: Mapping[str, Any]) -> Options:
    """Each option under its dotted key, whether it was written nested or dotted, and in whatever letter case."""
    result: Options = {}
    for key, value in list_entries(_to_plain_values(options)):
        holder, entry = result, key
        if name := find_map(key):
            holder, entry = result.setdefault(name, {}), key.removeprefix(f"{name}.")
        if not isinstance(holder, dict) or entry in holder:
            raise RefusalError("invalid_options", f"{quote(key)} is set twice. Keep one.")
        holder[entry] = value
    return result


def _interpret_none(key: str) -> Any:
    """What `none` means: off, for a key that is off by default. Among the columns it means that there is none."""
    default = flatten(get_defaults())[key]
    if key.startswith("columns.") or default not in (None, []):
        return "none"
    return [] if list[str] in FORMS[key] else default


def _read_preset(group: str, name: Any) -> Options:
    """A bundled preset, by dotted key."""
    if name in (None, "null"):
        return {}
    if str(name).lower() not in list_presets(group):
        raise no_preset_error(group, name, [CONF])
    return flatten(_read_bundled(f"{group}/{name}".lower()))


def no_preset_error(group: str, name: Any, folders: Iterable[Path]) -> RefusalError:
    names = list_presets(group, folders)
    remedy = f"Choose from {', '.join(names)}, or save" if names else "Save"
    remedy += f" your own in conf/{group}/ beside the study, or in {group}/ under --config-dir."
    return RefusalError("invalid_options", f"{group}: there is no preset {quote(name)}. {remedy}")


def explain_unknown_key(key: str) -> str:
    known = [*sorted(FIELDS), *GROUPS]
    close = [name for name in known if name.endswith(f".{key}")] or get_close_matches(key, known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else "`harn-eval --cfg job` lists the keys."
    return f"{quote(key)} is not a config key. {remedy}"


def _explain(error: ErrorDetails) -> str:
    # Pydantic adds the branch of a union to the path; those parts hold brackets, or name a type.
    key = ".".join(str(part) for part in error["loc"] if not re.search(r"\[|^constrained-", str(part)))
    if error["type"] == "extra_forbidden":
        return explain_unknown_key(key)
    if error["type"] == "missing":
        return f"{key} is missing. Add it."
    value = error["input"]
    if error["type"] == "string_type" and not isinstance(value, list | dict | None):
        return f"{key}: must be text, but was read as {value!r}. Put it in quotes."
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    hint = " Write a share as 0.05 or 5%." if error["type"].startswith("less_than") else ""
    return f"{key}: {quote(value)} cannot be used: {cause}.{hint}"


def validate_study(options: Options, place: str = "", given: Iterable[str] = ()) -> Study:
    try:
        study = Study.model_validate(options)
    except ValidationError as error:
        faults = list(dict.fromkeys(map(_explain, error.errors()[:_MOST_FAULTS])))
        raise RefusalError("invalid_options", place + " ".join(faults)) from None
    study._given = frozenset(given)
    return study


def restore_study(options: Mapping[str, Any], file: Path) -> Study:
    """The study that a run stored in `file`. A key that is newer than the run has its default."""
    return validate_study(nest(to_dotted_keys(options), get_defaults()), f"{file}: ")


def build_study(values: Options, given: frozenset[str], place: str = "") -> Study:
    """The study with these values, by dotted key, and the defaults for the rest."""
    values = {key: _interpret_none(key) if value == "none" else value for key, value in values.items()}
    options = nest(values, get_defaults())
    # The default grid suits a model's confidence. A fitted score with no grid gets its quantiles.
    if options["fit"]["signals"] and "thresholds" not in given:
        options["thresholds"] = []
    if options["method"] is not None:
        return validate_study(options, place, given)
    study = validate_study(options | {"method": "staircase"}, place, given - {"method"})
    return study.model_copy(update={"method": _choose_default_method(study)})


def _choose_default_method(study: Study) -> str:
    """The staircase pays for each target, while one bound at each grid point serves them all."""
    targets = {study.target_error, *(study.budgets or {}).values()}
    return "bonferroni" if "thresholds" in study.given or len(targets) >= _MANY_TARGETS else "staircase"


def study_from(options: Mapping[str, Any] | None = None, place: str = "") -> Study:
    """The defaults, then the presets that `options` names, then its other keys."""
    if not isinstance(options, Mapping | None):
        raise RefusalError("invalid_options", "options must be a mapping of config keys, such as {'delta': 0.05}.")
    values = to_dotted_keys(options or {})
    presets: Options = {}
    for group in GROUPS:
        presets |= _read_preset(group, values.pop(group, None))
    return build_study(presets | values, frozenset(presets | values), place)


NEEDS = {key: [need for need in field.metadata if isinstance(need, Need)] for key, field in FIELDS.items()}


def check_unused_keys(given: Mapping[str, Any], is_met: Mapping[Need, bool]) -> RefusalError | None:
    """The refusal of a key that would have no effect, so that its author does not rely on it.

    `given` has values by dotted key, and `is_met` the needs that the caller can judge.

    A key that is left at its default asks for nothing. So a run's study.yaml, which lists every key, passes.
    """
    unmet = {key: need for key in given for need in NEEDS[key] if not is_met.get(need, True)}
    default = flatten(get_defaults()) if unmet else {}
    unused = [key for key in unmet if given[key] != default[key]]
    if not unused:
        return None
    causes = "; ".join(f"{key} would be ignored, since it needs {unmet[key].value}" for key in unused)
    choices = [Choice("it can be left out", {key: default[key] for key in unused})]
    return RefusalError("invalid_options", f"{causes}. Remove it, or add what it needs.", choices=choices)


def refuse_unused_keys(given: Mapping[str, Any], is_met: Mapping[Need, bool]) -> None:
    if refusal := check_unused_keys(given, is_met):
        raise refusal
