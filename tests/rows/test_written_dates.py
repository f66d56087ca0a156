from datetime import date, datetime, timedelta

import polars as pl
import pytest
from input_reading import refused

from harn_eval.formats.dates import read_date, read_time
from harn_eval.rows.dates import order_clues, parse_times

DAY = datetime(2024, 1, 31)
TIME = datetime(2024, 1, 31, 14, 30)
READINGS = {
    DAY: [
        " 2024-01-31 ", "2024/01/31", "2024.1.31", "31.01.2024", "31/1/24", "1/31/2024", "20240131", "45322",
        "31 Jan 2024", "January 31st, 2024", "31-Jan-24", "Wed, 31 Jan 2024", "2024-Jan-31", "1706659200",
    ],
    TIME: [
        "2024-01-31T14:30:00", "2024-01-31 14:30", "2024-01-31T14:30:00.000Z", "2024-01-31 15:30:00+01:00",
        "2024-01-31T09:30:00-0500", "2024-01-31 16:30:00+02", "2024-01-31 14:30:00 UTC", "20240131T143000Z",
        "1/31/2024 2:30 PM", "31.01.2024, 14:30", "Wed, 31 Jan 2024 14:30:00 GMT", "20240131143000",
        "Wed Jan 31 2024 15:30:00 GMT+0100 (Central European Time)", "1706711400000", "1706711400.0",
        "45322.604166666664", "45322,604166666664", "1/31/2024, 2:30:00\u202fPM", "Wed Jan 31 14:30:00 2024",
    ],
    None: [
        None, "", "soon", "14:30", "2024", "Jan 2024", "31 Jan", "Monday", "2024-02-30", "2024-13-01", "7",
        "2024-13-01 10:00 UTC", "32/01/2024", "2024-01-31 14:30 CST", "20241331", "nan", "inf", "1e400",
        "2024-01-31 24:00", "2024-01-31 14:60", "2024-01-31 14:30 AM",
    ],
}  # fmt: skip


def parsed(values, order=None, **options):
    values = pl.Series(values)
    times = parse_times(values, order or ("mdy" if "mdy" in order_clues(values) else "dmy"), **options)
    assert times.dtype == pl.Datetime("us")
    return times.to_list()


@pytest.mark.parametrize(("text", "time"), [(text, time) for time in READINGS for text in READINGS[time]])
def test_written_forms(text, time):
    assert parsed([text, "2024-01-31", None, text]) == [time, DAY, None, time]


@pytest.mark.parametrize("value", [date(2024, 1, 31), DAY, 20240131, 45322.0, 1706659200, 1706659200 * 10**9])
def test_typed_values(value):
    assert parsed([value, None]) == [DAY, None]


@pytest.mark.parametrize("value", [True, [1], None])
def test_other_types_cannot_be_read(value):
    assert parsed([value]) == [None]


def test_the_order_comes_from_the_option_or_the_other_dates():
    assert parsed(["01/02/2024"], "dmy") == [datetime(2024, 2, 1)]
    assert parsed(["01/02/2024", "01/31/2024"]) == [datetime(2024, 1, 2), DAY]
    assert parsed(["01/02/2024", "31/01/2024"]) == [datetime(2024, 2, 1), DAY]
    assert parsed(["02/02/2024"]) == [datetime(2024, 2, 2)]
    assert parsed(["01/31/2024", "01/31/2024 2:30 PM"], "dmy") == [None, None]


@pytest.mark.parametrize("values", [["01/02/2024", "2024-01-31"], ["31/01/2024", "01/31/2024"]])
def test_an_unsettled_order_is_refused(values):
    rows = {"correct": [1, 0], "confidence": [0.9, 0.6], "date": values}
    refused(rows, "ambiguous_date", values[0], "data.date_order", time_blocks="month")


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%dT%H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%b %d, %Y %I:%M:%S,%f%p UTC", "%Y%m%dT%H%M%S.%fZ"],
)
def test_every_hour_is_read_as_python_wrote_it_and_each_day_only_once(form):
    times = [datetime(2023, 12, 30) + step * timedelta(minutes=7, seconds=1, microseconds=3) for step in range(800)]
    read_time.cache_clear()
    assert parsed([time.strftime(form) for time in times], "mdy") == times
    assert read_time.cache_info().misses == len({time.date() for time in times})


def test_local_times_ignore_their_offset():
    assert parsed(["2024-01-31T14:30:00+09:00", "31 Jan 2024 14:30 -0800"], local=True) == [TIME, TIME]
    assert parsed(["2024-01-31 14:30:00 -08:00"], local=True) == [TIME]
    zoned = pl.Series([TIME]).dt.replace_time_zone("Asia/Tokyo")
    assert (parsed(zoned, local=True), parsed(zoned)) == ([TIME], [datetime(2024, 1, 31, 5, 30)])


@pytest.mark.parametrize(
    ("text", "order", "day"),
    [
        *((text, None, DAY.date()) for text in ("2024-01-31", "31/1/2024", "1.31.2024", "January 31, 2024")),
        *((text, None, None) for text in ("01/02/2024", "31/1/24", "2024-01-31 14:30", "20240131", "Jan 2024")),
        ("02/02/2024", None, date(2024, 2, 2)),
        ("01/02/2024", "mdy", date(2024, 1, 2)),
        ("31/01/2024", "mdy", None),
    ],
)
def test_one_date_is_read_only_if_it_is_whole_and_certain(text, order, day):
    assert read_date(text, order) == day
