"""Dates and times as people write them."""

from datetime import datetime

import polars as pl

from harn_eval.formats.dates import NUMERIC, Order, read_time
from harn_eval.rows.values import numbers

# The length of each period of `time_blocks`, and the format of its name.
PERIODS = {
    "day": ("1d", "%Y-%m-%d"),
    "week": ("1w", "%G-W%V"),
    "month": ("1mo", "%Y-%m"),
    "quarter": ("1q", "%Y-Q%q"),
    "year": ("1y", "%Y"),
}
TIME = pl.Datetime("us")
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# Spreadsheet day numbers from 1927 to 2173. Smaller numbers are more likely years or counts.
SERIALS = (10_000, 100_000)
# Epoch seconds from 1973 to 2286; each finer unit is a thousand times that.
EPOCH_SECONDS = (1e8, 1e10)
YEAR_FIRST = r"^\d{4}-"
# The hour, the minute, the seconds, and the A or P of a 12-hour clock.
CLOCK = r"[ T,]([0-9]+):([0-9]+(?:\.[0-9]+)?)(?::([0-9]+(?:[.,][0-9]+)?))?(?:\s*([AaPp])(?:\.?[Mm])?(?-u:\b)\.?)?"
MIDNIGHT = " 00:00"


def order_clues(values: pl.Series) -> dict[str, pl.Series]:
    """Which dates must have the day first (`dmy`) or the month first (`mdy`), and which could have `either`.

    A kind that no date is of is left out.
    """
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return {}
    text = values.cast(pl.String).str.strip_chars()
    if (is_year_first := text.str.contains(YEAR_FIRST)).all():
        return {}
    text = text.str.replace(CLOCK, MIDNIGHT)
    dates = text.filter(~is_year_first).unique()
    first, second, year, _ = dates.str.extract_groups(NUMERIC).struct.unnest()
    first, second, has_year = first.cast(pl.Int16), second.cast(pl.Int16), year.str.len_bytes() > 1
    kinds = {
        "dmy": first.is_between(13, 31) & (second <= 12),
        "mdy": second.is_between(13, 31) & (first <= 12),
        "either": (first <= 12) & (second <= 12) & (first != second),
    }
    found = {kind: dates.filter(where & has_year) for kind, where in kinds.items()}
    return {kind: text.is_in(some.implode()) for kind, some in found.items() if len(some)}


def parse_times(values: pl.Series, order: Order, *, local: bool = False) -> pl.Series:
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
    text = values.cast(pl.String).str.strip_chars().str.replace(r"T([0-9]{2})([0-9]{2})([0-9]{2})", "T${1}:${2}:${3}")
    # Days can be written in many ways but are few, so each is read once. The clock is then added to its midnight.
    days = text.str.replace(CLOCK, MIDNIGHT)
    distinct = days.unique().drop_nulls()
    midnights = days.replace_strict(distinct, _read_days(distinct, order, local), default=None, return_dtype=TIME)
    return (midnights.cast(TIME) + _read_clocks(text)).alias(values.name)


def _read_clocks(text: pl.Series) -> pl.Series:
    """Read the time since midnight. It is 0 where the text has no clock, and null where that is impossible."""
    hour, minute, seconds, half = text.str.extract_groups(CLOCK).struct.unnest()
    hour, minute, seconds = (numbers(part).fill_null(0) for part in (hour, minute, seconds))
    is_valid = (hour < 24) & (minute < 60) & (seconds < 61) & (half.is_null() | (hour <= 12))
    hour = hour.zip_with(half.is_null(), hour % 12 + 12 * ((half == "P") | (half == "p")).cast(pl.UInt8))
    nanoseconds = ((hour * 3600 + minute * 60 + seconds) * 1e9).round().set(~is_valid, None)
    return (nanoseconds.cast(pl.Int64) // 1000).cast(pl.Duration("us"))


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


def _read_days(text: pl.Series, order: Order, local: bool) -> pl.Series:
    times = _from_numbers(text.str.replace(",", ".", literal=True))
    rest = (times.is_null() & text.cast(pl.Float64, strict=False).is_null()).arg_true()
    return times.scatter(rest, pl.Series([read_time(value, order, local) for value in text[rest]], dtype=TIME))
