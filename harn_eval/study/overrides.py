"""Overrides as people type them, put into Hydra's grammar, and the jobs that Hydra's sweeper makes of them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from harn_eval import limits
from harn_eval.refusal import RefusalError, quote
from harn_eval.study.options import explain_unknown_key, find_map, is_config_key, list_presets
from harn_eval.study.project import Project
from harn_eval.study.tags import FIELDS, GLOB_KEYS, NAME_KEYS, SECTIONS, TEXT_KEYS, map_texts

_LIST_ITEM = re.compile(r"[^\[\],]+")
_MAP_ITEM = re.compile(r"[^\[\]{},:]+")
_QUOTED = r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\""""
# The name of a map's entry, or else a quoted text, in which there are no such names.
_MAP_NAME = re.compile(rf"""(?<=[{{,])\s*(?P<name>{_QUOTED}|[^\[\]{{}},:'"\\]+?)\s*(?=:)|{_QUOTED}""", re.DOTALL)
_parser = cache(OverridesParser.create)


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def _try_parse(override: str) -> Override | None:
    try:
        return _parser().parse_override(override)
    except (HydraException, RecursionError):
        return None


def _is_readable(value: str) -> bool:
    """Whether Hydra can parse a value. Its grammar has no accents, `~`, `=` or brackets in bare text."""
    return _try_parse(f"key={value}") is not None


def _quote(text: str) -> str:
    return text if text == "null" else QuotedString(text, Quote.single).with_quotes()


def _encode_name(name: str) -> str:
    """Spell the name of a map's entry in hexadecimal, since Hydra's grammar cannot quote one."""
    return f"_U{name.encode().hex()}U_"


def _encode_entry(found: re.Match[str]) -> str:
    name = found["name"]
    if name and name[0] in "'\"" and (override := _try_parse(f"key={name}")):
        return _encode_name(str(override.value()))
    return _encode_name(name) if name and not _is_readable(f"{{{name}:0}}") else found[0]


def restore_names(value: Any) -> Any:
    """Undo `_encode_name` in every map, and in a quoted `???`."""
    if value == _encode_name("???"):
        return "???"
    if isinstance(value, list):
        return list(map(restore_names, value))
    if not isinstance(value, dict):
        return value
    decode = partial(re.sub, r"_U((?:[0-9a-f]{2})*)U_", lambda code: bytes.fromhex(code[1]).decode(errors="replace"))
    return {decode(name) if isinstance(name, str) else name: restore_names(item) for name, item in value.items()}


def _quote_if_needed(found: re.Match[str]) -> str:
    return found[0] if _is_readable(found[0]) else _quote(found[0].strip())


def _translate_value(key: str, value: str, multirun: bool) -> str:
    """The value as Hydra must be given it, to read what the user meant."""
    value = re.sub(r'(?<![^\[,:])"\?\?\?"(?![^\]},])', _encode_name("???"), value)  # Or it means missing.
    is_quoted = re.match(r"""['"]""", value) or (multirun and re.search(r"""^choice\(|,['"]""", value))
    if is_quoted and _is_readable(value):
        return value
    if key not in TEXT_KEYS and re.fullmatch(r"\[.*\]|\{.*\}|(range|glob)\(.*\)", value, re.DOTALL):
        value = _MAP_NAME.sub(_encode_entry, value) if "{" in value else value
        return (
            value if _is_readable(value) else (_MAP_ITEM if "{" in value else _LIST_ITEM).sub(_quote_if_needed, value)
        )
    if (find_map(key) or key) not in NAME_KEYS and _is_readable(value):
        return value
    # A comma is part of a text or a path, unless the command sweeps.
    is_whole = value == "," or key == "output" or (not multirun and key in (*TEXT_KEYS, *GLOB_KEYS))
    return _quote(value) if is_whole else ",".join(_quote(text.strip()) for text in value.split(","))


def parse_override(typed: str, multirun: bool) -> Override:
    key, value = key_of(typed), typed.partition("=")[2]
    prefix = typed[: typed.index(key)]
    if name := find_map(key):
        key = name + re.sub(r"[^.]*[^\0-\x7f][^.]*", lambda part: _encode_name(part[0]), key.removeprefix(name))
    elif is_config_key(key) and key not in FIELDS and key not in SECTIONS:
        raise RefusalError("invalid_options", explain_unknown_key(key))
    text = f"~{key}" if prefix == "~" else f"{prefix}{key}={_translate_value(key, value, multirun)}"
    if override := _try_parse(text):
        return override
    remedy = "Write key=value, 'key=[a,b]' or 'key={a:1}', or set it in a study file."
    raise RefusalError("invalid_options", f"{quote(typed)} cannot be read. {remedy}")


def parse_choice(text: str, project: Project) -> Override | None:
    """The override as a choice of presets, or None if it sets a value."""
    key, value = key_of(text), text.partition("=")[2]
    if key.startswith("hydra") or value.startswith("{") or not project.has_group(key.partition("@")[0]):
        return None
    if value == "null":
        return _try_parse(f"~{key}")
    override = _try_parse(text)
    if override is None or override.is_delete() or isinstance(override.value(), str):
        return override
    if isinstance(override.value(), list):
        return None if key in FIELDS else override
    return _try_parse(f"{text.partition('=')[0]}={_quote(value)}")  # A preset's name can look like a number.


def keep_last_overrides(overrides: Iterable[str]) -> list[str]:
    """Keep the last override of each key. Adding two presets of one group is refused, since one would be lost."""
    kept: dict[str, str] = {}
    for text in overrides:
        key = key_of(text)
        earlier = kept.get(key, text)
        if earlier != text and earlier[0] == text[0] == "+" and not (is_config_key(key) or key.startswith("hydra")):
            remedy = f"Keep one, or use both as '+{key}=[a,b]'."
            raise RefusalError("invalid_options", f"{quote(earlier)} and {quote(text)} add {key} twice. {remedy}")
        kept[key] = text
    return list(kept.values())


def _expand_sweep(override: Override, folders: Sequence[Path]) -> Iterable[str]:
    if isinstance(sweep := override.value(), Glob):
        return map(_quote, sweep.filter(list_presets(override.key_or_group, folders)))
    if not isinstance(sweep, RangeSweep) or sweep.start is None or sweep.stop is None:
        return override.sweep_string_iterator() if override.is_discrete_sweep() else []
    # range(0.1,0.4,0.1) gives 0.30000000000000004.
    is_short = sweep.step and abs((sweep.stop - sweep.start) / sweep.step) <= limits.JOBS
    return (f"{value:.15g}" if isinstance(value, float) else str(value) for value in sweep.range()) if is_short else []


def list_jobs(typed: Iterable[str], folders: Sequence[Path] = ()) -> list[list[str]]:
    """The overrides of each job of a sweep."""
    overrides = {text.partition("=")[0]: parse_override(text, True) for text in keep_last_overrides(typed)}
    swept = {key: list(_expand_sweep(each, folders)) for key, each in overrides.items() if each.is_sweep_override()}
    if not 1 <= math.prod(map(len, swept.values())) <= limits.JOBS:
        raise RefusalError("invalid_options", f"A sweep has from 1 to {limits.JOBS:,} jobs. Change the swept values.")
    overrides |= {key: parse_override(f"{key}={','.join(values)}", True) for key, values in swept.items()}
    return BasicSweeper.split_arguments(list(overrides.values()), max_batch_size=None)[0]


def find_single_values(job: Sequence[str], project: Project) -> dict[str, Any]:
    """The overrides that set a key to one number, word or text, where no other override reaches that key."""
    keys = list(map(key_of, job))
    alone = [key for key in keys if sum(f"{key}.".startswith(f"{k}.") or k.startswith(f"{key}.") for k in keys) == 1]
    plain = [key for key in alone if is_config_key(key) and not project.has_group(key)]
    parsed = {key: _try_parse(text) for key, text in zip(keys, job, strict=True) if key in plain}
    values = {key: override.value() for key, override in parsed.items() if override and not override.is_delete()}
    return {key: value for key, value in values.items() if isinstance(value, int | float | str)}


def map_swept_paths(key: str, sweep: str, change: Callable[[str], str]) -> str:
    """A sweep over paths, or over lists of them, with `change` applied to each path."""
    values = [
        map_texts(parse_override(job[0], False).value(), lambda p: _quote(change(p)))
        for job in list_jobs([f"{key}={sweep}"])
    ]
    return ",".join(
        f"[{','.join(map(str, value))}]" if isinstance(value, list) else value or "null" for value in values
    )
