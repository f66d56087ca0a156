"""Dates and times as people write them."""

from datetime import datetime

import polars as pl

from harn_eval.formats.dates import NUMERIC, Order, read_time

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
# Each layout of a day, after a pattern for it: Polars alone would take the 31 of 31-1-24 for a year.
YEAR_FIRST = (r"^\d{4}-", "%Y-%m-%d")
# Polars puts the year 69 in another century than POSIX does.
YEAR_LAST = ((r"^\d\d?-\d+-\d{4}", "{}-%Y"), (r"^\d\d?-\d+-([^6]\d|6[0-8])($|\D)", "{}-%y"))
CLOCKS = ("", " %H:%M", *(f"{gap}%H:%M:%S%.f{zone}" for zone in ("", "%#z") for gap in "T "))
OFFSET = r"(:[0-9]{2}:[0-9.]+)(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)$"


def order_clues(values: pl.Series) -> dict[str, pl.Series]:
    """Which dates must have the day first (`dmy`) or the month first (`mdy`), and which could have `either`.

    A kind that no date is of is left out.
    """
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return {}
    text = values.cast(pl.String).str.strip_chars()
    dates = text.filter(~text.str.contains(YEAR_FIRST[0])).unique()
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


def _from_other_forms(text: pl.Series, order: Order, local: bool) -> pl.Series:
    times = _from_numbers(text.str.replace(",", ".", literal=True))
    dashed = text.str.replace(NUMERIC, "${1}-${2}-${3}${4}")
    for pattern, day in (YEAR_FIRST, *YEAR_LAST):
        times = times.fill_null(_by_format(dashed, pattern, day.format("%d-%m" if order == "dmy" else "%m-%d"), local))
    rest = (times.is_null() & text.cast(pl.Float64, strict=False).is_null()).arg_true()
    return times.scatter(rest, pl.Series([read_time(value, order, local) for value in text[rest]], dtype=TIME))
