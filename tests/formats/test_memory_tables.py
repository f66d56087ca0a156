import subprocess
import sys
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from input_reading import report, scores
from table_reading import WANTED, request

from harn_eval.formats import memory
from harn_eval.refusal import RefusalError

COLUMNS = {"expected": ["a", None, "c"], "confidence": [0.5, 1.0, None], "note": [1, 2, 3]}
RECORDS = pl.DataFrame(COLUMNS).to_dicts()


def read(rows, wanted=WANTED):
    return list(memory.read_rows(rows, request(wanted)))


def cells(rows, wanted=WANTED):
    (batch,) = read(rows, wanted)
    return batch.frame.to_dict(as_series=False)


FORMS = {
    "records": lambda: RECORDS,
    "generator": lambda: iter(RECORDS),
    "records with NaN": lambda: pd.DataFrame(COLUMNS).to_dict("records"),
    "lists": lambda: COLUMNS,
    "arrays": lambda: {name: pd.Series(values).to_numpy() for name, values in COLUMNS.items()},
    "pandas series": lambda: {name: pd.Series(values, index=[9, 8, 7]) for name, values in COLUMNS.items()},
    "polars series": lambda: pl.DataFrame(COLUMNS).to_dict(),
    "arrow arrays": lambda: {name: pa.array(values) for name, values in COLUMNS.items()},
    "polars": lambda: pl.DataFrame(COLUMNS),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas on arrow": lambda: pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "pandas index": lambda: pd.DataFrame(COLUMNS).set_index("expected"),
    "arrow": lambda: pa.table(COLUMNS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_columns(form):
    (batch,) = read(FORMS[form]())
    frame = batch.frame.with_columns(pl.col(pl.Categorical).cast(pl.String)).cast({"confidence": pl.Float64})
    assert frame.to_dict(as_series=False) == {name: COLUMNS[name] for name in ("expected", "confidence")}
    assert (batch.unread_columns, batch.locate(2)) == (("note",), "row 3")


def test_mixed_values_become_text():
    values = [1, "a", True, 2.0, np.float32(0.9), np.int64(3), np.str_("b"), np.True_, 10**30, b"c"]
    values += [np.nan, pd.NA, pd.NaT, None]
    texts = ["1", "a", "true", "2", "0.9", "3", "b", "true", str(10**30), "c", None, None, None, None]
    assert cells([{"expected": value} for value in values]) == {"expected": texts}
    assert cells(pd.DataFrame({"expected": pd.Series(values, dtype=object)})) == {"expected": texts}


def test_integers_keep_every_digit():
    assert cells(pd.DataFrame({"model": pd.array([2**60 + 1, None])})) == {"model": [2**60 + 1, None]}
    assert cells({"model": [2**70, 1]}) == {"model": [str(2**70), "1"]}


def test_times_keep_their_offset():
    times = pd.to_datetime(["2024-01-31 12:00", None])
    assert cells(pd.DataFrame({"date": times})) == {"date": [datetime(2024, 1, 31, 12), None]}
    for zone, offset in [("Europe/Paris", "+01:00"), (timezone(timedelta(minutes=330)), "+05:30")]:
        found = cells(pd.DataFrame({"date": times.tz_localize(zone)}))["date"]
        assert list(map(str, found)) == [f"2024-01-31 12:00:00{offset}", "None"]


def test_nested_paths():
    records = [{"out": {"p": [0.25, 0.75]}}, {"out": {"p": np.array([1.0])}}, {"out": "none"}]
    assert cells(records, ["out.p.1"]) == {"out.p.1": [0.75, None, None]}
    assert cells({"p": np.array([[0.25, 0.75]])}, ["p.1"]) == {"p.1": [0.75]}


def test_batches_keep_late_keys_and_count_rows(monkeypatch):
    monkeypatch.setattr(memory, "BATCH_ROWS", 2)
    found = read([{"expected": "a"}] * 2 + [{"Expected": "b", "model": "m"}] * 2 + [{}])
    assert [batch.frame.rows()[0] for batch in found] == [("a",), ("b", "m"), (None, None)]
    assert [batch.locate(0) for batch in read(COLUMNS)] == ["row 1", "row 3"]


@pytest.mark.parametrize("rows", [[], {}, {"expected": []}, pd.DataFrame(), pl.DataFrame()])
def test_no_rows_is_one_empty_batch(rows):
    assert [batch.frame.height for batch in read(rows)] == [0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (3, "not a table"),
        ("answers.csv", "not a table"),
        ([{"expected": "a"}, ("b",)], "row 2: "),
        (np.zeros((2, 2)), "not a record"),
        ({"expected": ["a"], "note": [1, 2]}, "has 2 values"),
        ({"expected": "abc"}, "list or an array"),
        ([{"expected": "a", "Expected": "b"}], "same column"),
        (pd.DataFrame([["a", "b"]], columns=["expected", "expected"]), "same column"),
    ],
)
def test_anything_else_is_refused(rows, cause):
    with pytest.raises(RefusalError, match=cause):
        read(rows)


def test_pandas_works_without_pyarrow_and_is_not_imported_for_nothing():
    script = """
import sys
sys.modules["pyarrow"] = None
from harn_eval.formats.batch import Request
from harn_eval.formats.memory import read_rows
request = Request(None, frozenset("ab"))
list(read_rows([{"a": 1}], request)), list(read_rows({"a": [1]}, request))
print("pandas" in sys.modules)
import pandas
frame = pandas.DataFrame({"a": ["x", None], "b": pandas.Categorical([1, None])})
print(next(read_rows(frame, request)).frame.rows())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["False", "[('x', '1'), (None, None)]"], result.stderr


def test_series_with_different_indexes_are_not_paired_by_position():
    columns = {"expected": pd.Series(["a", "b"], [1, 0]), "confidence": pd.Series([0.9, 0.8])}
    with pytest.raises(RefusalError, match="different pandas indexes"):
        read(columns)
    assert cells(pd.DataFrame(columns)) == {"expected": ["b", "a"], "confidence": [0.9, 0.8]}
    assert cells({name: values.to_numpy() for name, values in columns.items()})["expected"] == ["a", "b"]


def test_the_columns_of_a_pandas_matrix_keep_their_names():
    assert cells({"p": pd.DataFrame([[0.9, 0.1]], columns=[1, 0])}, ["p.0", "p.1"]) == {"p.1": [0.9], "p.0": [0.1]}


@pytest.mark.parametrize("width", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("form", [list, np.ndarray.tolist, lambda matrix: [tuple(row) for row in matrix]])
@pytest.mark.parametrize("last", [[], [None], [[0.5, 0.25, 0.25]]])
def test_a_column_of_lists_is_read_as_the_matrix_that_it_came_from(width, form, last):
    lists = form(np.array([[0.9, 0.1], [0.3, 0.7], [0.9, 0.1]], width)) + last
    expected = {0.9: (2, 1), 0.7: (1, 0)} | ({0.5: (1, 0)} if any(last) else {})
    frame = pd.DataFrame({"label": [0, 1, 1, 0][: len(lists)], "probs": lists})
    for rows in (frame, frame.to_dict("list"), frame.to_dict("records")):
        assert scores(rows, data__missing="count") == expected


@pytest.mark.parametrize("options", [{"show": ["box"]}, {"columns__cluster": "box"}, {"group_by": ["box"]}])
def test_a_column_of_lists_that_are_no_probabilities_can_name_rows(options):
    rows = {"correct": [1, 0, 1], "confidence": [0.9, 0.6, 0.8], "box": [[0.5, 2.5], [1.5, 2.5], [0.5, 2.5]]}
    assert report(pd.DataFrame(rows), **options).selective_risk.rows == 3


def test_beside_sets_of_labels_a_list_of_one_stays_a_list():
    found = cells({"expected": [["a"], ["a", "b"]], "predicted": [["a"], ["b"]]})
    assert found["expected"][0] == found["predicted"][0]


@pytest.mark.parametrize("form", [list, pl.DataFrame, pd.DataFrame])
def test_paths_inside_a_wanted_column_are_listed(form):
    (batch,) = read(form([{"predicted": {"label": "a", "confidence": 0.9}}]))
    assert batch.unread_columns == ("predicted.label", "predicted.confidence")
