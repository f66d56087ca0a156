"""What `${...}` may do in a user's file: name another value or the time, but run no code and read no environment."""

import re
from functools import cache
from typing import Any

from harn_eval import limits
from harn_eval.refusal import RefusalError, quoted
from harn_eval.study.layers import Options

_INTERPOLATION = re.compile(r"(?P<backslashes>\\*)\$\{(?:(?P<body>[^${}]*)\})?")
_TIME = re.compile(r"now:[\w%:./ -]+")
_KEY = re.compile(r"[\w/-]+(\.[\w/-]+|\[\d+\])*")
_HYDRA_KEY = re.compile(r"hydra\.(job\.(num|name|override_dirname)|(run|sweep)\.dir|runtime\.choices\.[\w/-]+)")
_MOST_CHARACTERS = 4 * limits.STUDY_BYTES
_REFERENCE_COST = 1_000  # In characters, since to follow a reference takes far longer than to copy one.


def check_references(value: Any, place: list[str]) -> Any:
    """A copy of the value at `place`, in which each reference is allowed and names its key in full."""
    if isinstance(value, dict):
        return {name: check_references(item, [*place, str(name)]) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [check_references(item, [*place, str(index)]) for index, item in enumerate(value)]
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
    allowed = _HYDRA_KEY if re.match(r"hydra\b", key) else _KEY
    if levels_up <= len(place) and allowed.fullmatch(key):
        return f"{found['backslashes']}${{{key}}}"
    cause = "a study cannot use resolvers or read the environment; it can use `${key}` and `${now:%Y-%m-%d}`"
    remedy = "Write the value, or pass it on the command line."
    raise RefusalError("invalid_options", f"{'.'.join(place)}: {quoted(found.string)}: {cause}. {remedy}")


def find_references(value: Any) -> list[tuple[str, ...]]:
    """The keys that a value refers to, each split into its parts."""
    bodies = re.findall(r"\$\{([^${}]*)\}", str(value))
    return [tuple(re.findall(r"[\w/-]+", body)) for body in bodies if _KEY.fullmatch(body)]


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
