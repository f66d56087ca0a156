"""Numbers and users' text, as they are printed."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import ROUND_CEILING, Decimal

from harn_eval.rules import ROUNDING

UNDEFINED = "—"
_JOINERS = "\u200c\u200d"  # Some scripts and emoji need them.


def printable(text: str) -> str:
    """With control characters spelled out, so that text cannot move a cursor, end a line or turn around."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) in hidden and char not in _JOINERS else char for char in text
    )


def group_name(key: dict[str, str]) -> str:
    return " / ".join(value or "(blank)" for value in key.values()) or "all rows"


def count(value: float | None) -> str:
    return UNDEFINED if value is None else f"{round(value):,}"


def about(value: float) -> str:
    """A count to three significant digits, rounded up."""
    step = 10 ** max(0, math.floor(math.log10(max(value, 1))) - 2)
    return count(math.ceil(value / step) * step)


def plural(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def number(value: float | None, places: int = 3, sign: str = "") -> str:
    return UNDEFINED if value is None else f"{value:{sign}z,.{places}f}".replace("-", "−")


def small(value: float | None) -> str:
    """Four places, or as many as three significant digits take."""
    return number(value, min(8, max(4, 2 - math.floor(math.log10(abs(value))))) if value else 4)


def amount(value: float | None) -> str:
    """A quantity of any size, to four significant digits."""
    return count(value) if value is None or abs(value) >= 1000 else f"{value:.4g}"


def of(part: float, whole: float, rate: float | None = None) -> str:
    """A rate with its counts. Where rows have weights, it is not their ratio and must be given."""
    if rate is None and whole:
        rate = part / whole
    return f"{percent(rate)} ({count(part)} of {count(whole)})"


def money(value: float | None) -> str:
    """Two places, or as many as three significant digits take."""
    places = min(10, max(2, 2 - math.floor(math.log10(value)))) if value else 2
    return re.sub(r"(\.\d\d\d*?)0+$", r"\1", number(value, places))


def percents(ends: tuple[float, float] | None) -> str:
    return UNDEFINED if ends is None else f"{percent(ends[0])} to {percent(ends[1])}"


def interval(ends: tuple[float, float] | None, places: int = 3, sign: str = "") -> str:
    return UNDEFINED if ends is None else f"{number(ends[0], places, sign)} to {number(ends[1], places, sign)}"


def percent(value: float | None) -> str:
    """With more places near 0 and 100%, so that neither is shown unless it is exact."""
    if value is None:
        return UNDEFINED
    nearest_end = min(value, 1 - value)
    if nearest_end <= ROUNDING:
        return f"{value:z.0%}"
    digits = 1 if value < 0.5 or nearest_end >= 0.001 else 0  # of the distance to the end, past its first
    places = digits - 2 - math.floor(math.log10(nearest_end) + 1e-9)
    return f"{value:.{min(12, max(1, places))}%}"


def exact_percent(value: float) -> str:
    """A setting, as it was typed."""
    return f"{(Decimal(repr(value)) * 100).normalize():f}%"


def confidence(delta: float) -> str:
    return f"{((1 - Decimal(repr(delta))) * 100).normalize():f}%"


def _rounded_up(value: float) -> float:
    """To three significant digits. A bound is never printed below its value."""
    exact = Decimal(repr(value))
    return float(exact.quantize(Decimal(1).scaleb(exact.adjusted() - 2), ROUND_CEILING))


def bound(value: float) -> str:
    return exact_percent(_rounded_up(value))


def threshold(value: float | None) -> str:
    """The shortest text that parses back to the very value."""
    return UNDEFINED if value is None else repr(float(value)).removesuffix(".0")


def complement(value: float) -> float:
    """One minus a threshold, with no rounding error to show."""
    return float(1 - Decimal(repr(value)))


def series(items: Iterable[str], most: int = 6) -> str:
    names = list(items)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
