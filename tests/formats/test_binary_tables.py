import gzip
import io
import json
import random
import zipfile
from datetime import date, datetime

import openpyxl
import polars as pl
import pytest
from table_reading import NAMES, ROWS, batches, places, refusal, saved, table

from harn_eval.formats import columns
from harn_eval.refusal import RefusalError

FRAME = pl.DataFrame(ROWS, schema=NAMES, orient="row")


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_parquet_keeps_types_and_reads_only_wanted_paths(tmp_path):
    frame = pl.DataFrame({"Confidence": [0.5], "out": [{"label": 3, "n": 1}], "l": [[{"p": 0.1}]], "x": [1]})
    (batch,) = batches(saved(tmp_path, parquet(frame)), wanted=["confidence", "out.label", "l.0.p", "l.1.p"])
    assert batch.frame.to_dicts() == [{"Confidence": 0.5, "out.label": 3, "l.0.p": 0.1, "l.1.p": None}]
    assert batch.unread_columns == ("out.n", "x")


def test_a_parquet_path_is_neither_a_glob_nor_a_partition(tmp_path):
    (folder := tmp_path / "backend=m").mkdir()
    saved(folder, parquet(FRAME.head(1)), "run1.parquet")
    assert table(saved(folder, parquet(FRAME), "run[1].parquet")).rows() == ROWS


def test_parquet_rows_are_numbered_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "BATCH_ROWS", 2)
    assert places(saved(tmp_path, parquet(FRAME))) == ["row 1", "row 2", "row 3"]
    assert table(saved(tmp_path, parquet(FRAME.clear()))).columns == NAMES


def test_a_sheet_may_have_titles_gaps_and_an_offset(tmp_path):
    rows = [[], [None, "Results"], [], *([None, None, *row] for row in [NAMES, *ROWS[:2], [], ROWS[2]])]
    path = saved(tmp_path, workbook(Notes=[["About the model"]], Data=rows, Empty=[]))
    assert table(path).select(NAMES).rows() == ROWS
    assert places(path) == [f"sheet 'Data', row {row}" for row in (5, 6, 8)]


def test_cells_read_as_a_csv_would_hold_them(tmp_path):
    cells = {
        0.1234567890123456: "0.1234567890123456",
        1e-12: "1e-12",
        7: "7",
        "1.10": "1.10",
        "NULL": "NULL",
        False: "false",
        date(2024, 1, 31): "2024-01-31",
        datetime(2024, 1, 31, 12, 30): "2024-01-31 12:30:00",
    }
    path = saved(tmp_path, workbook(Data=[["expected"], *([cell] for cell in cells)]))
    assert table(path)["expected"].to_list() == list(cells.values())


def test_the_user_chooses_between_likely_sheets(tmp_path):
    path = saved(tmp_path, workbook(A=[NAMES, ROWS[0]], B=[NAMES, ROWS[1]]))
    assert "data.sheet" in refusal(path).detail
    assert table(path, sheet="B").rows() == [ROWS[1]]
    assert "'A', 'B'" in refusal(path, sheet="C").detail


@pytest.mark.parametrize(("cell", "cause"), [("#N/A", "#N/A"), ("#DIV/0!", "#DIV/0!"), ("=1/2", "formula")])
def test_cells_with_no_value_are_refused_where_wanted(tmp_path, cell, cause):
    header = [None, *NAMES, "note"]
    error = refusal(saved(tmp_path, workbook(Data=[[], header, [None, *ROWS[0]], [None, cell, cell, cell]])))
    assert error.detail.startswith("sheet 'Data', row 4: column 'expected'") and cause in error.detail
    assert table(saved(tmp_path, workbook(Data=[header, [None, *ROWS[0], cell]]))).height == 1


def test_other_kinds_of_file_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "a,b\n")
    assert "not an xlsx" in refusal(tmp_path / "a.zip").detail
    assert "Unpack" in refusal(saved(tmp_path, gzip.compress(parquet(FRAME)))).detail
    assert "Office" in refusal(saved(tmp_path, b"\xd0\xcf\x11\xe0" + bytes(99))).detail
    assert refusal(saved(tmp_path, random.Random(0).randbytes(5000))).reason == "invalid_encoding"


@pytest.mark.parametrize(
    "whole",
    [
        parquet(FRAME),
        workbook(Data=[NAMES, *ROWS]),
        FRAME.write_csv(quote_style="always").encode(),
        FRAME.write_ndjson().encode(),
        json.dumps({"rows": FRAME.to_dicts()}).encode(),
    ],
    ids=["parquet", "xlsx", "csv", "jsonl", "json"],
)
def test_damage_raises_nothing_but_refusals(tmp_path, whole):
    rng, refused = random.Random(1), 0
    for trial in range(60):
        at = rng.randrange(len(whole))
        content = whole[:at] + (rng.randbytes(2) + whole[at + 2 :] if trial % 3 else b"")
        try:
            batches(saved(tmp_path, content))
        except RefusalError:
            refused += 1
    assert refused >= 20
