"""Reads one date or time from the text that a person wrote."""

import re
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Literal, get_args

Order = Literal["dmy", "mdy"]
# Three numbers, perhaps after a weekday, and whatever follows them.
NUMERIC = r"^(?:[A-Za-z]+,? +)?([0-9]{4}|[0-9]{1,2})[-/. ] ?([0-9]{1,2})[-/. ] ?([0-9]{4}|[0-9]{1,2})($|[ T,].*)"
WHOLE_DATE = re.compile(r"(?=.*\d{4})(\w{1,9})(?:[-/.]|,? )(\w{1,9})(?:[-/.]|,? )(\d{1,4})", re.ASCII)
# Abbreviations such as CST and IST name several zones, so only these are read.
ZONES = {"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "z": 0, "CET": 3600, "CEST": 7200, "EDT": -14400, "PDT": -25200}


def read_date(text: str, order: Order | None) -> date | None:
    """Read a date that has a four-digit year and no time. Return None unless it has exactly one reading."""
    if not (parts := WHOLE_DATE.fullmatch(text)):
        return None
    times = {read_time(" ".join(parts.groups()), one) for one in ([order] if order else get_args(Order))}
    dates = [time.date() for time in times if time]
    return dates[0] if len(dates) == 1 else None


@lru_cache(1 << 16)  # Batch after batch has the same days.
def read_time(text: str, order: Order, local: bool = False) -> datetime | None:
    from dateutil import parser

    numeric = re.match(NUMERIC, text)
    is_named = any(name.lower() in text.lower() for names in parser.parserinfo.MONTHS for name in names)
    # dateutil would guess at the order of numbers, and takes the century from today's date.
    if numeric and not is_named:
        first, second, last, rest = numeric.groups()
        day, month = (first, second) if order == "dmy" else (second, first)
        year, month, day = (first, second, last) if len(first) == 4 else (_add_century(last), month, day)
        text = f"{year}-{month:0>2}-{day:0>2}{rest}"
    else:
        text = re.sub(r"^(\d\d?[-/ ][A-Za-z]+[-/ ])(\d\d)(?![\d:])", lambda at: at[1] + _add_century(at[2]), text)
    is_iso = re.match(r"\d{4}-\d\d-\d\d|\d{8}[T ]", text)
    # dateutil reads GMT+2 as POSIX does, two hours west; people mean two hours east.
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-][0-9])| \([A-Za-z ]+\)$", "", text)
    if len(text) > 100 or not (is_iso or is_named) or not re.search("[0-9]{4}", text):
        return None
    try:
        # A part that the text lacks comes from the default, so the two readings then differ.
        one, other = (
            parser.parse(text, default=default, ignoretz=local, tzinfos=_look_up_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one != other or (is_iso and f"{one.year:04}{one:%m%d}" != text.replace("-", "")[:8]):
            return None
        return one.replace(tzinfo=None) - (one.utcoffset() or timedelta())
    except (ValueError, ArithmeticError, LookupError):
        return None


def _add_century(year: str) -> str:
    return str(datetime.strptime(year, "%y").year) if len(year) == 2 else year


def _look_up_offset(zone: str | None, seconds: int | None) -> int | None:
    return seconds if zone is None or seconds is not None else ZONES[zone]
