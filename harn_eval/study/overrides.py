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
from harn_eval.refusal import RefusalError, quoted
from harn_eval.study.file import map_texts
from harn_eval.study.layers import GROUPS, map_of, preset_names, unknown_key
from harn_eval.study.tags import FIELDS, GLOB_KEYS, NAME_KEYS, SECTIONS, TEXT_KEYS

_LIST_ITEM = re.compile(r"[^\[\],]+")
_MAP_ITEM = re.compile(r"[^\[\]{},:]+")
_MAP_NAME = re.compile(r"""(?<=[{,])[^\[\]{},:'"]+(?=:)""")
_parser = cache(OverridesParser.create)


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def _parsed(override: str) -> Override | None:
    try:
        return _parser().parse_override(override)
    except (HydraException, RecursionError):
        return None


def _is_readable(value: str) -> bool:
    """Hydra's grammar chokes on accents, `~`, `=` and brackets in bare text."""
    return _parsed(f"key={value}") is not None


def _quote(text: str) -> str:
    return text if text == "null" else QuotedString(text, Quote.single).with_quotes()


def _in_ascii(name: str) -> str:
    """Hydra's grammar has no quotes for the name of a map's entry, so an accent travels as its code."""
    return re.sub(r"[^\0-\x7f]", lambda char: f"_U{ord(char[0]):06x}_", name)


def with_names_restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(with_names_restored, value)) if isinstance(value, list) else value
    restored = partial(re.sub, r"_U(0[0-9a-f]{5})_", lambda code: chr(int(code[1], 16)))
    return {restored(k) if isinstance(k, str) else k: with_names_restored(item) for k, item in value.items()}


def _item(found: re.Match[str]) -> str:
    return found[0] if _is_readable(found[0]) else _quote(found[0].strip())


def _in_grammar(key: str, value: str, multirun: bool) -> str:
    is_quoted = re.match(r"""['"]""", value) or (multirun and re.search(r"""^choice\(|,['"]""", value))
    if is_quoted and _is_readable(value):
        return value
    if key not in TEXT_KEYS and re.fullmatch(r"\[.*\]|\{.*\}|(range|glob)\(.*\)", value):
        value = _MAP_NAME.sub(lambda name: _in_ascii(name[0]), value) if "{" in value else value
        return value if _is_readable(value) else (_MAP_ITEM if "{" in value else _LIST_ITEM).sub(_item, value)
    if (map_of(key) or key) not in NAME_KEYS and _is_readable(value):
        return value
    # A comma is part of a text or a path, unless the command sweeps.
    is_whole = value == "," or key == "output" or (not multirun and key in (*TEXT_KEYS, *GLOB_KEYS))
    return _quote(value) if is_whole else ",".join(_quote(text.strip()) for text in value.split(","))


def parse(typed: str, multirun: bool) -> Override:
    """Every key has a default, so `+` and `++` change nothing."""
    key, value = key_of(typed), typed.partition("=")[2]
    if not (key in FIELDS or key in SECTIONS or key in GROUPS or map_of(key)):
        raise RefusalError("invalid_options", unknown_key(key))
    key = _in_ascii(key)
    text = f"~{key}" if typed[0] == "~" else f"{'++' if map_of(key) else ''}{key}={_in_grammar(key, value, multirun)}"
    if override := _parsed(text):
        return override
    remedy = "Write key=value, 'key=[a,b]' or 'key={a:1}', or set it in a study file."
    raise RefusalError("invalid_options", f"{quoted(typed)} cannot be read. {remedy}")


def _values(override: Override, folders: Sequence[Path]) -> Iterable[str]:
    if isinstance(sweep := override.value(), Glob):
        return map(_quote, sweep.filter(preset_names(override.key_or_group, folders)))
    if not isinstance(sweep, RangeSweep) or sweep.start is None or sweep.stop is None:
        return override.sweep_string_iterator() if override.is_discrete_sweep() else []
    # range(0.1,0.4,0.1) gives 0.30000000000000004.
    is_short = sweep.step and abs((sweep.stop - sweep.start) / sweep.step) <= limits.JOBS
    return (f"{value:.15g}" if isinstance(value, float) else str(value) for value in sweep.range()) if is_short else []


def jobs(typed: Iterable[str], folders: Sequence[Path] = ()) -> list[list[str]]:
    """The overrides of each job of a sweep. Of two overrides of one key, the later counts."""
    overrides = {override.key_or_group: override for override in (parse(text, True) for text in typed)}
    swept = {key: list(_values(each, folders)) for key, each in overrides.items() if each.is_sweep_override()}
    if not 1 <= math.prod(map(len, swept.values())) <= limits.JOBS:
        raise RefusalError("invalid_options", f"A sweep has from 1 to {limits.JOBS:,} jobs. Change the swept values.")
    overrides |= {key: parse(f"{key}={','.join(values)}", True) for key, values in swept.items()}
    return BasicSweeper.split_arguments(list(overrides.values()), max_batch_size=None)[0]


def single_values(job: Sequence[str]) -> dict[str, Any]:
    """The overrides that set a key to one number, word or text, where no other override reaches that key."""
    keys = list(map(key_of, job))
    alone = [key for key in keys if sum(f"{key}.".startswith(f"{k}.") or k.startswith(f"{key}.") for k in keys) == 1]
    parsed = {key: _parsed(text) for key, text in zip(keys, job, strict=True) if key in alone and key not in GROUPS}
    values = {key: override.value() for key, override in parsed.items() if override and not override.is_delete()}
    return {key: value for key, value in values.items() if isinstance(value, int | float | str)}


def with_swept_paths(key: str, sweep: str, change: Callable[[str], str]) -> str:
    """A sweep over paths, or over lists of them, with `change` applied to each path."""
    values = [map_texts(parse(job[0], False).value(), lambda p: _quote(change(p))) for job in jobs([f"{key}={sweep}"])]
    return ",".join(
        f"[{','.join(map(str, value))}]" if isinstance(value, list) else value or "null" for value in values
    )
