import pytest
from input_reading import digest, refused, spelled, statuses, write

from harn_eval.scan import batches


def dated(*dates):
    return {"correct": [1] * len(dates), "confidence": [0.9] * len(dates), "date": list(dates)}


@pytest.mark.parametrize(
    ("period", "blocks"),
    [("day", ["2024-03-31", "2024-12-30"]), ("week", ["2024-W13", "2025-W01"]), ("month", ["2024-03", "2024-12"]),
     ("quarter", ["2024-Q1", "2024-Q4"]), ("year", ["2024"])],
)  # fmt: skip
def test_periods_follow_the_written_day(period, blocks):
    assert spelled(dated("2024-03-31T23:30:00-08:00", "30 Dec 2024"), "block", time_blocks=period) == blocks


def test_a_column_of_blocks():
    assert spelled(dated("spring", "autumn"), "block", time_blocks="date") == ["autumn", "spring"]


@pytest.mark.parametrize("date", ["soon", None, "2024-02-30"])
def test_every_answer_needs_its_date(date):
    refused(dated("2024-01-31", date), "invalid_time", "row 2", "'date'", time_blocks="month")


def test_dates_are_read_only_when_they_are_used():
    assert statuses(dated("soon", "01/02/2024")) == {"": {"answered": 2, "wrong": 0}}


def test_a_score_saved_after_its_outcome():
    rows = dated("", "") | {"scored_at": ["2024-01-31T10:00:00+02:00", "2024-01-31T10:00:00-02:00"]}
    late = refused(rows | {"resolved_at": ["2024-01-31T09:00:00Z"] * 2}, "scored_after_outcome", "row 2")
    assert late.rows == 1
    assert statuses(rows | {"resolved_at": ["2024-01-31T12:00:00Z"] * 2})[""]["answered"] == 2


@pytest.fixture
def in_batches(monkeypatch):
    """One date to a file, and so to a batch."""
    monkeypatch.setattr(batches, "_ENOUGH_ROWS", 1)
    return lambda *dates: [write(f"{n}.csv", "correct,confidence,date", f"1,0.9,{d}") for n, d in enumerate(dates)]


@pytest.mark.parametrize("dates", [("01/02/2024", "31/01/2024"), ("02/01/2024", "01/31/2024")])
@pytest.mark.parametrize("step", [1, -1])
def test_any_batch_settles_the_order_of_all(in_batches, dates, step):
    assert spelled(in_batches(*dates[::step]), "block", time_blocks="day") == ["2024-01-31", "2024-02-01"]


def test_batches_cannot_differ_in_order(in_batches):
    files = in_batches("31/01/2024", "01/31/2024")
    refused(files, "ambiguous_date", "0.csv, line 2, column 'date': '31/01/2024'", "1.csv, line 2", time_blocks="day")


def test_an_order_that_nothing_settles(in_batches):
    files = in_batches("2024-01-31", "01/02/2024")
    refused(files, "ambiguous_date", "1.csv, line 2", "data.date_order", time_blocks="day")
    assert spelled(files, "block", time_blocks="day", data__date_order="mdy") == ["2024-01-02", "2024-01-31"]


def test_a_large_file_sorted_by_date():
    rows = ["1,0.9,1/2/2024"] * 400_000 + ["0,0.9,1/13/2024"]
    write("a.csv", "correct,confidence,date", *rows)
    counted = dated("2024-01-02", "2024-01-13") | {"correct": [1, 0], "count": [400_000, 1]}
    assert digest("a.csv", time_blocks="day") == digest(counted, columns__count="count", time_blocks="day")
