"""The same rows, however they are held, are one corpus."""

import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from input_reading import digest, statuses

from harn_eval.formats.chunks import zstd

ROWS = pl.DataFrame(
    {
        "id": [1, 2, 3, 4, 5, 6],
        "model": ["m", "m", "né", "né", "m", "m"],
        "expected": ["007", "NA", "1", "true", "a", "a"],
        "predicted": ["7", "NA", "1", "true", None, "a"],
        "confidence": [0.9, 0.7, 1.0, 0.1, None, None],
        "abstained": [False, False, False, False, True, False],
    }
)
NUMBERS = pl.DataFrame({"correct": [True, False, None, True], "confidence": [0.9, 0.7, 0.3, None]})
LENIENT = {"data__missing": "count", "data__unlabelled": "pending", "data__blank_values": []}


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def parquet(frame):
    frame.write_parquet("a.parquet")
    return "a.parquet"


def workbook(frame):
    book = openpyxl.Workbook()
    for row in (frame.columns, *frame.rows()):
        book.active.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


def with_nan(frame):
    return [{name: np.nan if value is None else value for name, value in row.items()} for row in frame.to_dicts()]


def as_pandas(frame):
    return pytest.importorskip("pandas").DataFrame(with_nan(frame))


FORMS = {
    "csv": lambda frame: saved("a.csv", frame.write_csv()),
    "tsv": lambda frame: saved("a.tsv", frame.write_csv(separator="\t")),
    "semicolons": lambda frame: saved("a.csv", frame.write_csv(separator=";", decimal_comma=True).encode("utf-8-sig")),
    "utf-16": lambda frame: saved("a.csv", frame.write_csv(line_terminator="\r\n").encode("utf-16")),
    "gzip": lambda frame: saved("a.csv.gz", gzip.compress(frame.write_csv().encode())),
    "zstd": lambda frame: saved("a.jsonl.zst", zstd.compress(frame.write_ndjson().encode())),
    "json": lambda frame: saved("a.json", frame.write_json()),
    "json with NaN": lambda frame: saved("a.json", json.dumps(with_nan(frame))),
    "parquet": parquet,
    "parquet float32": lambda frame: parquet(frame.cast({"confidence": pl.Float32})),
    "parquet decimal": lambda frame: parquet(frame.cast({"confidence": pl.Decimal(5, 3)})),
    "xlsx": workbook,
    "two formats": lambda frame: [saved("b.csv", frame[2:].write_csv()), parquet(frame[:2])],
    "reversed": pl.DataFrame.reverse,
    "lazy": pl.DataFrame.lazy,
    "text": lambda frame: frame.cast(pl.String),
    "categorical": lambda frame: frame.cast(pl.String).cast(pl.Categorical),
    "float32 with NaN": lambda frame: frame.with_columns(pl.exclude(pl.String).cast(pl.Float32).fill_null(np.nan)),
    "records": pl.DataFrame.to_dicts,
    "generator with NaN": lambda frame: iter(with_nan(frame)),
    "lists": lambda frame: frame.to_dict(as_series=False),
    "arrays": lambda frame: {column.name: column.to_numpy() for column in frame.cast({"confidence": pl.Float32})},
    "pandas": as_pandas,
    "pandas float32": lambda frame: as_pandas(frame).astype({"confidence": "float32"}),
    "pandas nullable": lambda frame: as_pandas(frame).convert_dtypes().astype({"confidence": "Float32"}),
    "pandas categorical": lambda frame: as_pandas(frame).astype({"confidence": "float32"}).astype("category"),
}


def test_the_reference_rows():
    assert statuses(ROWS, **LENIENT) == {
        "m": {"answered": 2, "abstained": 1, "missing": 1, "wrong": 1},
        "né": {"answered": 2, "wrong": 0},
    }
    assert statuses(NUMBERS, **LENIENT) == {"": {"answered": 2, "unlabelled": 1, "missing": 1, "wrong": 2}}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("frame", [ROWS, NUMBERS], ids=["labels", "verdicts"])
def test_one_digest(frame, form):
    assert digest(FORMS[form](frame), **LENIENT) == digest(frame, **LENIENT)


def test_a_float32_matrix_keeps_its_decimals():
    rows = {"label": ["A", "A"], "p": [[0.9, 0.1], [0.3, 0.7]]}
    options = {"columns__probabilities": {"A": "p.0", "B": "p.1"}}
    assert digest(rows | {"p": np.array(rows["p"], np.float32)}, **options) == digest(rows, **options)


def test_one_changed_outcome_changes_the_digest():
    assert digest(NUMBERS[:2]) != digest(NUMBERS[:2].with_columns(correct=True))
