"""The one way to turn down bad input."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# Config values by dotted key.
Overrides = dict[str, Any]
_PLAIN_WORD = re.compile(r"(?!(?i:null|true|false|nan|inf)$)\.?[A-Za-z_][A-Za-z0-9_.-]*")


@dataclass(frozen=True)
class Choice:
    """One way to read an input. `meaning` completes "If ...", and the overrides select it."""

    meaning: str
    overrides: Overrides


def as_overrides(overrides: Overrides) -> str:
    """As they are typed in a shell."""
    return shlex.join(f"{key}={_hydra_value(value)}" for key, value in overrides.items())


def _hydra_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):  # Hydra's keys take no quotes.
        keys = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", key) for key in value)
        return (
            "{" + ",".join(f"{key}:{_hydra_value(item)}" for key, item in zip(keys, value.values(), strict=True)) + "}"
        )
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _PLAIN_WORD.fullmatch(value):
        return value
    return '"' + re.sub(r'(\\*)("|$)', lambda end: end[1] * 2 + (end[2] and '\\"'), value).replace("${", "\\${") + '"'


class RefusalError(Exception):
    """Input or config that cannot be used. `detail` names the place, the cause and the remedy.

    Where the remedy is to say how the input is meant, `choices` holds each way, the likeliest first.
    """

    def __init__(self, reason: str, detail: str, rows: int = 0, choices: Sequence[Choice] = ()) -> None:
        super().__init__(reason, detail, rows)
        self.reason = reason
        self.detail = detail
        self.rows = rows
        self.choices = list(choices)
        # The folder that the refused study names, once that is known.
        self.output: str | None = None

    def __str__(self) -> str:
        return self.worded()

    def at(self, place: str) -> "RefusalError":
        return RefusalError(self.reason, f"{place}: {self.detail}", self.rows, self.choices)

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
