"""Dates and times as people write them."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

import polars as pl

from harn_eval.refusal import RefusalError, quoted

Order = Literal["dmy", "mdy"]
TIME = pl.Datetime("us")
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# Spreadsheet day numbers from 1927 to 2173. Smaller numbers are more likely years or counts.
SERIALS = (10_000, 100_000)
# Epoch seconds from 1973 to 2286; each finer unit is a thousand times that.
EPOCH_SECONDS = (1e8, 1e10)
ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
ISO_CLOCK = r"[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?"
ISO_OFFSET = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
DAY_AND_MONTH = r"^(?:[A-Za-z]+,? +)?([0-9]{1,2})[-/. ] ?([0-9]{1,2})[-/. ] ?([0-9]{4}|[0-9]{2})($|[ T,].*)"
YEAR_FIRST = r"^([0-9]{4})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{1,2})($|[ T,].*)"
# Abbreviations such as CST and IST name several zones, so only these are read.
ZONES = {"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "z": 0, "CET": 3600, "CEST": 7200, "EDT": -14400, "PDT": -25200}


class MonthFirstError(RefusalError):
    """Dates were read with the day first, until a later one showed that the month is."""


@dataclass
class OrderClues:
    """What the dates so far say about 01/02/2024. All the dates of a corpus have one order."""

    # The first date with the day first (`dmy`), with the month first (`mdy`), and taken for day-first (`guess`).
    examples: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)

    def order(self, text: pl.Series, first: pl.Series, second: pl.Series) -> Order:
        self._note("dmy", text.filter(first.is_between(13, 31) & (second <= 12)))
        self._note("mdy", text.filter(second.is_between(13, 31) & (first <= 12)))
        if "mdy" in self.examples:
            return "mdy"
        self._note("guess", text.filter((first <= 12) & (second <= 12) & (first != second)))
        return "dmy"

    def _note(self, clue: str, dates: pl.Series) -> None:
        if len(dates):
            self.examples.setdefault(clue, dates[0])

    def merge(self, later: "OrderClues") -> None:
        self.examples, self.places = later.examples | self.examples, later.places | self.places

    def check(self) -> None:
        """Refuse unless every date was read in the order that the others prove."""
        shown = {clue: self.places.get(clue, "") + quoted(date) for clue, date in self.examples.items()}
        remedy = "Set data.date_order to dmy or mdy"
        if "dmy" in shown and "mdy" in shown:
            detail = f"{shown['dmy']} has the day first, but {shown['mdy']} has the month first."
            raise RefusalError("ambiguous_date", f"{detail} {remedy}, and rewrite the dates that are the other way.")
        if "guess" in shown and "dmy" not in shown:
            error = MonthFirstError if "mdy" in shown else RefusalError
            raise error("ambiguous_date", f"{shown['guess']} could have the day or the month first. {remedy}.")


def parse_times(values: pl.Series, order: Order | OrderClues, *, local: bool = False) -> pl.Series:
    """Times in UTC with no time zone, null where a value is null or cannot be read.

    With `local`, the wall-clock time as it is written, whatever its offset.
    """
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        values = (values if local else values.dt.convert_time_zone("UTC")).dt.replace_time_zone(None)
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return values.cast(TIME)
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Time):
        return pl.Series(values.name, dtype=TIME).extend_constant(None, len(values))
    if values.dtype.is_numeric():
        return _from_numbers(values).alias(values.name)
    text = values.cast(pl.String).str.strip_chars()
    times = _from_iso(text, local)
    if times.null_count() > text.null_count():
        others = text.filter(times.is_null()).drop_nulls().unique(maintain_order=True)
        read = _from_other_forms(others, order, local)
        times = times.fill_null(text.replace_strict(others, read, default=None, return_dtype=TIME))
    return times.alias(values.name)


def _from_iso(text: pl.Series, local: bool) -> pl.Series:
    forms = {
        ISO_DATE: "%Y-%m-%d",
        ISO_DATE + ISO_CLOCK: "%Y-%m-%dT%H:%M:%S%.f",
        ISO_DATE + ISO_CLOCK + ISO_OFFSET: "%Y-%m-%dT%H:%M:%S%.f%#z",
    }
    times = pl.repeat(None, len(text), dtype=TIME, eager=True)
    for pattern, form in forms.items():
        fits = text.str.contains(f"^{pattern}$")
        if not fits.any():
            continue
        chosen = text.set(~fits.fill_null(False), None).str.replace(" ", "T", literal=True)
        if local and form.endswith("z"):
            chosen, form = chosen.str.replace(f"{ISO_OFFSET}$", ""), form.removesuffix("%#z")
        parsed = chosen.str.to_datetime(form, time_unit="us", strict=False)
        times = times.fill_null(parsed.dt.replace_time_zone(None))
    return times


def _from_numbers(values: pl.Series) -> pl.Series:
    number = pl.lit(values).cast(pl.Float64, strict=False)
    whole = pl.when(number == number.floor()).then(number.cast(pl.Int64, strict=False))
    digits = pl.when(whole.is_between(19000101, 29991231) | whole.is_between(19e12, 30e12)).then(whole)
    readings = [digits.cast(pl.String).str.pad_end(14, "0").str.to_datetime("%Y%m%d%H%M%S", strict=False)]
    milliseconds = (pl.when(number.is_between(*SERIALS)).then(number) * 86_400_000).round().cast(pl.Int64)
    readings.append(pl.lit(SPREADSHEET_EPOCH) + pl.duration(milliseconds=milliseconds))
    for per_second in (1, 1e3, 1e6, 1e9):
        in_range = (number / per_second).is_between(*EPOCH_SECONDS)
        readings.append((pl.when(in_range).then(number) * (1e6 / per_second)).round().cast(pl.Int64))
    return pl.select(pl.coalesce(reading.cast(TIME) for reading in readings)).to_series()


def _from_other_forms(text: pl.Series, order: Order | OrderClues, local: bool) -> pl.Series:
    times = _from_numbers(text.str.replace(",", ".", literal=True))
    text = _year_first(text, order)
    times = times.fill_null(_from_iso(text, local))
    rest = (times.is_null() & text.cast(pl.Float64, strict=False).is_null()).arg_true()
    return times.scatter(rest, pl.Series([_from_words(value, local) for value in text[rest]], dtype=TIME))


def _year_first(text: pl.Series, order: Order | OrderClues) -> pl.Series:
    """All-numeric dates rewritten as ISO dates, with whatever follows them."""
    first, second, year, rest = text.str.extract_groups(DAY_AND_MONTH).struct.unnest()
    if isinstance(order, OrderClues):
        order = order.order(text, first.cast(pl.Int8), second.cast(pl.Int8))
    day, month = (first, second) if order == "dmy" else (second, first)
    # The POSIX rule for two-digit years, since dateutil's depends on today's date.
    century = pl.when(year.str.len_bytes() == 4).then(pl.lit("")).when(year < "69").then(pl.lit("20"))
    full_year = century.otherwise(pl.lit("19")) + pl.lit(year)

    def iso(year: pl.Expr, month: pl.Series, day: pl.Series, rest: pl.Series) -> pl.Expr:
        clock = rest.str.replace(r"^,? +([0-9]{2}:[0-9]{2})$", " ${1}:00")
        return pl.format("{}-{}-{}{}", year, month.str.zfill(2), day.str.zfill(2), clock)

    leading_year, *others = text.str.extract_groups(YEAR_FIRST).struct.unnest()
    rewritten = pl.coalesce(iso(full_year, month, day, rest), iso(pl.lit(leading_year), *others), text)
    return pl.select(rewritten).to_series()


def _from_words(text: str, local: bool) -> datetime | None:
    from dateutil import parser

    # Without a month's name or a leading year, dateutil would guess at the order.
    is_iso = re.match(rf"{ISO_DATE}|[0-9]{{8}}T", text)
    months = (name for names in parser.parserinfo.MONTHS for name in names)
    if len(text) > 100 or not (is_iso or any(name.lower() in text.lower() for name in months)):
        return None
    if not is_iso:
        text = re.sub(r"^([0-9]{1,2}[-/ ][A-Za-z]+[-/ ])([0-9]{2})(?![0-9:])", _with_century, text)
    # dateutil reads GMT+2 as POSIX does, two hours west; people mean two hours east.
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-][0-9])| \([A-Za-z ]+\)$", "", text)
    if not re.search("[0-9]{4}", text):
        return None
    try:
        # A part that the text lacks comes from the default, so the two readings then differ.
        one, other = (
            parser.parse(text, default=default, ignoretz=local, tzinfos=_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one != other or (is_iso and f"{one:%Y%m%d}" != text.replace("-", "")[:8]):
            return None
        return one.replace(tzinfo=None) - (one.utcoffset() or timedelta())
    except (ValueError, ArithmeticError, LookupError):
        return None


def _with_century(match: re.Match[str]) -> str:
    return f"{match[1]}{datetime.strptime(match[2], '%y').year}"


def _offset(zone: str | None, seconds: int | None) -> int | None:
    return seconds if zone is None or seconds is not None else ZONES[zone]
