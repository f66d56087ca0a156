"""Dates and times as people write them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

import polars as pl

from harn_eval.formats.dates import NUMERIC, Order, read_time
from harn_eval.refusal import RefusalError, quoted

TIME = pl.Datetime("us")
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# Spreadsheet day numbers from 1927 to 2173. Smaller numbers are more likely years or counts.
SERIALS = (10_000, 100_000)
# Epoch seconds from 1973 to 2286; each finer unit is a thousand times that.
EPOCH_SECONDS = (1e8, 1e10)
# Each layout of a day, after a pattern for it: Polars alone would take the 31 of 31-1-24 for a year.
YEAR_FIRST = (r"^\d{4}-", "%Y-%m-%d")
# Polars puts the year 69 in another century than POSIX does.
YEAR_LAST = ((r"^\d\d?-\d+-\d{4}", "{}-%Y"), (r"^\d\d?-\d+-([^6]\d|6[0-8])($|\D)", "{}-%y"))
CLOCKS = ("", " %H:%M", *(f"{gap}%H:%M:%S%.f{zone}" for zone in ("", "%#z") for gap in "T "))
OFFSET = r"(:[0-9]{2}:[0-9.]+)(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)$"


class MonthFirstError(RefusalError):
    """Dates were read with the day first, until a later one showed that the month is."""

    remedy: ClassVar = {"data.date_order": "mdy"}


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
        shown = {clue: self.places.get(clue, "") + quoted(text) for clue, text in self.examples.items()}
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
    times = _by_format(text, *YEAR_FIRST, local)
    if times.null_count() > text.null_count():
        others = text.filter(times.is_null()).drop_nulls().unique(maintain_order=True)
        read = _from_other_forms(others, order, local)
        times = times.fill_null(text.replace_strict(others, read, default=None, return_dtype=TIME))
    return times.alias(values.name)


def _by_format(text: pl.Series, pattern: str, day: str, local: bool) -> pl.Series:
    text = text.set(~text.str.contains(pattern).fill_null(False), None)
    text = text.str.replace(OFFSET, "${1}") if local else text
    times = pl.repeat(None, len(text), dtype=TIME, eager=True)

    def parsed(cells: pl.Series, clock: str) -> pl.Series:
        return cells.str.to_datetime(day + clock, time_unit="us", strict=False).dt.replace_time_zone(None)

    # A column mostly keeps to the format of its first value.
    first = text.drop_nulls().head(1)
    for clock in sorted(CLOCKS, key=lambda clock: parsed(first, clock).has_nulls()) if len(first) else []:
        if times.null_count() > text.null_count() and not (local and "z" in clock):
            times = times.fill_null(parsed(text.set(times.is_not_null(), None), clock))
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
    if isinstance(order, OrderClues):
        first, second, year, _ = text.str.extract_groups(NUMERIC).struct.unnest()
        dated = year.str.len_bytes() > 1
        order = order.order(text.filter(dated), *(part.filter(dated).cast(pl.Int16) for part in (first, second)))
    times = _from_numbers(text.str.replace(",", ".", literal=True))
    dashed = text.str.replace(NUMERIC, "${1}-${2}-${3}${4}")
    for pattern, day in (YEAR_FIRST, *YEAR_LAST):
        times = times.fill_null(_by_format(dashed, pattern, day.format("%d-%m" if order == "dmy" else "%m-%d"), local))
    rest = (times.is_null() & text.cast(pl.Float64, strict=False).is_null()).arg_true()
    return times.scatter(rest, pl.Series([read_time(value, order, local) for value in text[rest]], dtype=TIME))
