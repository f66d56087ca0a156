"""The one way to turn down bad input."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# Config values by dotted key.
Overrides = dict[str, Any]
_PLAIN_WORD = re.compile(r"(?!(?i:null|true|false|nan|inf)$)\.?[A-Za-z_][A-Za-z0-9_.-]*")
_PLAIN_NAME = re.compile(rf"{_PLAIN_WORD.pattern}|0|[1-9][0-9]*")


@dataclass(frozen=True)
class Choice:
    """One way to read an input. `meaning` completes "If ...", and the overrides select it."""

    meaning: str
    overrides: Overrides


def as_overrides(overrides: Overrides) -> str:
    """As they are typed in a shell."""
    return shlex.join(as_override(key, value) for key, value in overrides.items())


def as_override(key: str, value: Any) -> str:
    """One word of a command line, which reads back as exactly this value."""
    return f"{key}={_spell(value)}"


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, dict):
        names = [name if _PLAIN_NAME.fullmatch(name) else _quote(name) for name in map(str, value)]
        return "{" + ",".join(f"{name}:{_spell(item)}" for name, item in zip(names, value.values(), strict=True)) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    return value if _PLAIN_WORD.fullmatch(value) else _quote(re.sub(r"(\\*)\$\{", r"\1\1\\${", value))


def _quote(text: str) -> str:
    """In Hydra's grammar a backslash is doubled only before a quote, the closing one included."""
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '\\"') + '"'


class RefusalError(Exception):
    """Input or config that cannot be used. `detail` names the place, the cause and the remedy.

    Where the remedy is to say how the input is meant, `choices` holds each way, the likeliest first.
    """

    def __init__(
        self, reason: str, detail: str, rows: int = 0, choices: Sequence[Choice] = (), *, has_place: bool = False
    ) -> None:
        super().__init__(reason, detail, rows)
        self.reason = reason
        self.detail = detail
        self.rows = rows
        self.choices = list(choices)
        # Whether a check on all the rows has begun `detail` with a place, so that none need be added.
        self.has_place = has_place
        # The folder that the refused study names, once that is known.
        self.output: str | None = None

    def __str__(self) -> str:
        return self.worded()

    def at(self, place: str) -> "RefusalError":
        return type(self)(self.reason, f"{place}: {self.detail}", self.rows, self.choices)

    def worded(self, spell: Callable[[Overrides], str] = as_overrides) -> str:
        """The detail, then each choice with what to type for it on a line of its own."""
        return self.detail + "".join(f"\nIf {each.meaning}:\n  {spell(each.overrides)}" for each in self.choices)


def quoted(value: object, width: int = 60) -> str:
    """A user's value as it appears in a message: quoted, escaped and cut short."""
    text = str(value)
    return repr(text if len(text) <= width else text[:width] + "...")


def listed(values: list[str], most: int = 8) -> str:
    """The first few of a user's values, and how many more there are."""
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more
