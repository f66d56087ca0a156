"""Two rows, with accuracy 0.5 and mean confidence 0.85, in each layout that tools write."""

import io
import json
import pickle
import shlex
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_reading import refused, report, scores, statuses, tally, write
from table_reading import batches, places, refusal, request, saved, table

from harn_eval import evaluate, limits
from harn_eval.formats.columns import select_source_columns
from harn_eval.formats.memory import read_rows
from harn_eval.formats.readers import read_file

RECORDS = [{"correct": True, "confidence": 0.9}, {"correct": False, "confidence": 0.8}]
FRAME = pd.DataFrame(RECORDS)
SCORES = {0.9: (1, 0), 0.8: (1, 1)}
CLAIMS = [{"prompt": prompt, "model": "m", "claims": RECORDS} for prompt in "pq"]


def npz(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def suggested(cli, *words):
    """The overrides of each command that the refusal suggests."""
    lines = cli(*words).refusal["detail"].splitlines()
    return [[word for word in shlex.split(line) if word.startswith("data.")][-1] for line in lines if line[:2] == "  "]


LAYOUTS = {
    **{f"{orient}.json": FRAME.to_json(orient=orient) for orient in ("columns", "index", "split", "table", "records")},
    **{f"named {o}.json": FRAME.set_axis(["p", "q"]).to_json(orient=o) for o in ("columns", "index", "split", "table")},
    "split with no index.json": FRAME.to_json(orient="split", index=False),
    "columns.jsonl": FRAME.to_json(),
    "ids that are column names.json": json.dumps({"label": RECORDS[0], "q": RECORDS[1]}),
    "lists.json": json.dumps(FRAME.to_dict("list") | {"classes": ["a", "b", "c"], "seed": 1, "model": "m"}),
    "under a header.json": json.dumps([list(FRAME), *(list(record.values()) for record in RECORDS)]),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "indented object.jsonl": json.dumps({"model": "m", "data": RECORDS}, indent=2),
    "concatenated.jsonl": "".join(map(json.dumps, RECORDS)),
    "deep.json": json.dumps({"run": "r", "model": "m", "seed": 1, "results": {"version": 3, "results": RECORDS}}),
    "in one section.json": json.dumps({"results": {"model": "m", "rows": RECORDS}}),
    "deep by id.json": json.dumps({"meta": {"seed": 1}, "results": dict(zip("pq", RECORDS, strict=True))}),
    "spaces.txt": "correct confidence\nTrue 0.9\nFalse 0.8\n",
    "aligned.txt": FRAME.to_string(index=False),
    "printed.txt": FRAME.to_string(),
    "an empty cell.txt": FRAME.assign(note=[None, "a b"], n=1).to_csv(sep=" ", index=False),
    "savetxt.txt": "# correct confidence\n1 9.0e-01\n0 8.0e-01\n",
    "write.table.txt": '"correct" "confidence" "note"\n"1" TRUE 0.9 "a  b"\n"2" FALSE 0.8 "c"\n',
    "row names.tsv": '"correct"\t"confidence"\n"p"\tTRUE\t0.9\n"q"\tFALSE\t0.8\n',
    "bare row names.tsv": "correct\tconfidence\n1\tTRUE\t0.9\n2\tFALSE\t0.8\n",
    "row names.csv": '"correct","confidence"\n"1",TRUE,0.9\n"2",FALSE,0.8\n',
    "arrays.npz": npz(**FRAME, classes=np.arange(5), notes=np.array([{}], object), model="m"),
    "columns.npz": npz(np.savez_compressed, correct=[[1], [0]], confidence=np.float32([[0.9], [0.8]])),
    "structured.npy": npz(np.save, arr=FRAME.to_records(index=False)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_with_no_override(tmp_path, name):
    assert scores(str(saved(tmp_path, LAYOUTS[name], name))) == SCORES


def test_values_with_no_names_are_numbered(tmp_path):
    path = str(saved(tmp_path, FRAME.to_json(orient="values")))
    assert scores(path, columns__correct="0", columns__confidence="1") == SCORES


@pytest.mark.parametrize(
    "text",
    [
        pd.DataFrame({"a": [1, 0, 1], "b": [0.9, 0.8, 0.7]}).to_json(orient=orient)
        for orient in ("columns", "index", "split", "table", "records")
    ]
    + [
        '{"a": [1, 0], "b": [0.9, 0.8]}',
        "a b\n1 0.9\n0 0.8\n",
        ",a,b\n0,1,0.9\n1,0,0.8\n",
        "a\tb\n1\t1\t0.9\n2\t0\t0.8\n",
    ],
)
def test_unknown_names_are_still_listed_as_the_columns(tmp_path, text):
    (batch,) = batches(saved(tmp_path, text))
    assert {*batch.frame.columns, *batch.unread_columns} - {"(column 1)"} == {"a", "b"}


def test_a_lone_record_with_a_list_is_one_row(tmp_path):
    for extra in ({"tags": ["a", "b"]}, {"model": ["a", "b"]}, {"x": [1, 2], "y": [1, 2], "z": [1, 2]}):
        assert table(saved(tmp_path, json.dumps(RECORDS[0] | {"expected": "a"} | extra))).height == 1


def test_commas_in_the_text_of_a_tsv(tmp_path):
    text = "n\ttext\tvotes\tscore\n0\tx\t[1, 2, 3]\t0.9\n1\ta , , , b\t[1, 2, 3]\t0.8\n2\tx\t[1, 2, 3]\t0.9\n"
    assert table(path := saved(tmp_path, text)).columns == ["n", "text", "votes", "score"]
    assert places(path)[0] == "line 2"
    assert "'n', 'text', 'votes', 'score'" in evaluate(path).detail


@pytest.mark.parametrize(
    "text",
    [
        "n,correct,confidence\n1,1,0,9\n2,0,0,8\n",
        '"expected","predicted","confidence"\n"a","a",0,9\n"b","a",0,8\n',
        "id\tcorrect\tconfidence\n1\t1\t0.9\t0.1\n2\t0\t0.8\t0.2\n",
    ],
)
def test_one_cell_too_many_is_not_taken_for_a_row_name(tmp_path, text):
    assert refusal(saved(tmp_path, text), wanted=["correct", "expected", "confidence"]).reason == "malformed_row"


def test_a_name_with_a_space_is_one_column(tmp_path):
    assert table(saved(tmp_path, "gold label\nbig cat\nold dog\n"), wanted=["gold_label"]).height == 2
    assert table(saved(tmp_path, "model answer,expected value\na b,c\n")).columns == ["model answer", "expected value"]


def test_each_array_of_several_is_offered(cli, save):
    path = save("a.json", json.dumps({"test": RECORDS, "train": RECORDS * 2}))
    assert suggested(cli, path) == ["data.records=test", "data.records=train"]
    assert cli(path, "data.records=test").code == cli(path, "data.records=train").code == 0
    assert scores(path, data__records="test") == SCORES
    assert tally(path, data__records="train").rows == 4
    refused(path, "invalid_options", "'tests'", "'test', 'train'", data__records="tests")


@pytest.mark.parametrize("record_bytes", [limits.RECORD_BYTES, 300])
@pytest.mark.parametrize(
    "text",
    ["\n".join(map(json.dumps, CLAIMS * 3)), json.dumps(CLAIMS * 3), "".join(map(json.dumps, CLAIMS * 3))],
    ids=["lines", "array", "concatenated"],
)
def test_each_line_is_a_cluster(tmp_path, monkeypatch, text, record_bytes):
    monkeypatch.setattr("harn_eval.formats.chunks.BLOCK_BYTES", 280)
    monkeypatch.setattr(limits, "RECORD_BYTES", record_bytes)
    path = saved(tmp_path, text)
    rows = table(path, records="claims", wanted=["correct", "cluster", "model"])
    assert rows["cluster"].rle().struct["len"].to_list() == [2] * 6 and rows["cluster"].n_unique() == 6
    assert rows["model"].to_list() == ["m"] * 12
    assert places(path, records="claims")[3].endswith(" 2, item 2")
    assert "cluster" in tally(str(path), data__records="claims").columns


def test_a_line_lends_its_rows_only_what_they_lack(tmp_path):
    lines = [
        {"id": "x", "expected": "a", "confidence": 0.1, "rows": [{"confidence": 0.9}, {"predicted": "b"}]},
        {"id": "y", "rows": []},
        {"id": "x", "expected": "b", "confidence": 0.1, "rows": [{"predicted": "b"}]},
    ]
    path = saved(tmp_path, "\n".join(map(json.dumps, lines)))
    rows = table(path, records="rows", wanted=["id", "cluster", "expected", "confidence"])
    assert rows.to_dict(as_series=False) == {
        "expected": ["a", "a", "b"], "cluster": ["x"] * 3, "confidence": ["0.9", None, None],
    }  # fmt: skip
    assert refusal(saved(tmp_path, path.read_text() + '\n{"id": "z"}'), records="rows").detail.startswith("line 4: ")


def test_records_deep_in_a_document_too_large_to_hold(tmp_path, monkeypatch):
    monkeypatch.setattr("harn_eval.formats.chunks.BLOCK_BYTES", 50)
    monkeypatch.setattr(limits, "RECORD_BYTES", 200)
    path = saved(tmp_path, json.dumps({"a": {"b": RECORDS * 9, "c": RECORDS}}))
    assert [choice.overrides["data.records"] for choice in refusal(path).choices] == ["a.b", "a.c"]
    assert table(path, records="a.b").height == 18
    assert "JSON Lines" in refusal(saved(tmp_path, pd.DataFrame(RECORDS * 20).to_json())).detail


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("rows", [RECORDS, FRAME, FRAME.to_dict("list")], ids=["list", "frame", "dict"])
def test_a_pickle_is_refused_by_name(tmp_path, protocol, rows):
    assert "pickle" in refusal(saved(tmp_path, pickle.dumps(rows, protocol))).detail


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    error = refusal(saved(tmp_path, npz(expected=np.array([Touching()]), confidence=[0.9])))
    assert "'expected'" in error.detail and "astype(str)" in error.detail
    assert not (tmp_path / "ran").exists()


def test_a_database_is_refused_by_name(tmp_path):
    connection = sqlite3.connect(tmp_path / "a.db")
    FRAME.to_sql("answers", connection)
    connection.close()
    assert "SQLite" in refusal(tmp_path / "a.db").detail
    assert "DuckDB" in refusal(saved(tmp_path, b"\x12\n\xf3checkDUCK@" + bytes(99))).detail


def test_every_cut_of_an_npz_is_refused(tmp_path):
    whole = npz(expected=["a", "b"], confidence=[0.9, 0.8])
    assert {refusal(saved(tmp_path, whole[:size])).reason for size in range(50, len(whole), 9)} == {"damaged_file"}


LABELS = pd.Series(["a", "b"], ["q", "p"], name="expected")
LABEL_LAYOUTS = {
    "map": LABELS.to_json(),
    "series": LABELS.to_json(orient="split"),
    **{orient: LABELS.to_frame().to_json(orient=orient) for orient in ("columns", "index", "split")},
    "table": LABELS.rename_axis("id").to_json(orient="table"),
    "npz": npz(id=["q", "p"], y_true=["a", "b"]),
}


@pytest.mark.parametrize("name", LABEL_LAYOUTS)
def test_labels_are_joined_by_their_keys(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    labels = str(saved(tmp_path, LABEL_LAYOUTS[name]))
    answers = write("a.csv", "id,predicted,confidence", "p,b,0.9", "q,b,0.8")
    assert scores(answers, data__labels=labels) == SCORES
    refused(write("b.csv", "predicted,confidence", "b,0.9", "b,0.8"), "unmatched_id", data__labels=labels)


@pytest.mark.parametrize(
    "content", ['["b", "a"]', '[["b"], ["a"]]', '{"label": ["b", "a"]}', npz(np.save, arr=["b", "a"])]
)
def test_bare_labels_are_joined_by_position(tmp_path, content):
    rows = {"predicted": ["b", "b"], "confidence": [0.9, 0.8]}
    assert scores(rows, data__labels=str(saved(tmp_path, content))) == SCORES


SHUFFLED = pd.Series(["a", "b"], [1, 0], name="expected")


@pytest.mark.parametrize(
    "content",
    [
        SHUFFLED.to_json(),
        SHUFFLED.to_csv(),
        '"expected"\n"1" "a"\n"0" "b"\n',
        *(SHUFFLED.to_json(orient=orient) for orient in ("split", "table")),
        *(SHUFFLED.to_frame().to_json(orient=orient) for orient in ("columns", "index", "split", "table")),
    ],
)
def test_labels_with_an_index_are_never_joined_by_position(tmp_path, content):
    rows = {"predicted": ["b", "a"], "confidence": [0.9, 0.8]}
    result = evaluate(rows, {"data.labels": str(saved(tmp_path, content))})
    assert (result.kind, getattr(result, "reason", None)) == ("refused", "unmatched_id")


@pytest.mark.parametrize("column", [np.array, pd.DataFrame, pl.DataFrame, list])
def test_a_matrix_of_one_column_is_that_column(column):
    make = {pl.DataFrame: lambda rows: pl.DataFrame(rows, orient="row")}.get(column, column)
    rows = {"expected": make([["a"], ["b"]]), "predicted": ["a", "a"], "confidence": make([[0.9], [0.8]])}
    assert scores(rows) == SCORES


@pytest.mark.parametrize("matrix", [np.array, np.float32, pd.DataFrame, list])
def test_a_matrix_of_probabilities(tmp_path, matrix):
    rows = {"expected": [1, 1], "probabilities": matrix([[0.1, 0.9], [0.8, 0.2]])}
    named = {"columns__probabilities": {"0": "probabilities.0", "1": "probabilities.1"}}
    for source in (rows, str(saved(tmp_path, npz(**rows)))):
        assert scores(source, **named) == SCORES
        assert scores(source) == SCORES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ("возврат", "да")),
        ("cp1250", ("zły", "żółć")),
        ("gb18030", ("退货", "发票")),
        ("mac_roman", ("été", "où")),
    ],
)
@pytest.mark.parametrize("legacy", ["answers", "labels"])
def test_two_files_in_different_encodings(cli, save, encoding, words, legacy):
    texts = {
        "answers": "id,predicted,confidence\n" + "".join(f"{n},{word},0.9\n" for n, word in enumerate([*words, "ok"])),
        "labels": "id,expected\n" + "".join(f"{n},{word}\n" for n, word in enumerate([*words, "ok"])),
    }
    for name, text in texts.items():
        save(name, text.encode(encoding if name == legacy else "utf-8"))
    detail = cli("answers", "data.labels=labels").refusal["detail"]
    assert detail.startswith(legacy) and "set data.encoding" in detail
    assert cli("answers", "data.labels=labels", f"data.encoding={encoding}").code == 0
    assert statuses("answers", data__labels="labels", data__encoding=encoding) == {"": {"answered": 3, "wrong": 0}}


def test_a_policy_with_an_encoding_serves_utf8_too(tmp_path):
    text = "backend,correct,confidence\n" + "модель,1,0.99\n" * 400
    policy = report(str(saved(tmp_path, text.encode("cp1251"))), data__encoding="cp1251").policy()
    for encoding in ("cp1251", "utf-8"):
        assert policy.accepts(saved(tmp_path, text.encode(encoding))).all()


@pytest.mark.slow
@pytest.mark.parametrize("key", ["sheet", "records", "metric", "answer_field", "row_key"])
def test_a_key_that_the_format_does_not_use_is_refused(cli, answers, rows, key):
    assert f"data.{key}=null" in cli(answers, f"data.{key}=x").refusal["detail"]
    assert cli(answers, f"data.{key}=x", f"data.{key}=null").code == 0
    refused(rows, "invalid_options", f"data.{key} would be ignored", **{f"data__{key}": "x"})


@pytest.mark.parametrize("nested", [{}, {"out": {"p": 0.5}, "tags": ["x", "y"]}])
@pytest.mark.parametrize("form", ["write_ndjson", "write_json", "write_parquet", "to_dicts", "to_dict", "to_pandas"])
def test_every_column_can_be_passed_on_in_order(tmp_path, form, nested):
    row = {"note": "a", "confidence": "0.9", "Note": "b"} | nested
    frame, asked = pl.DataFrame([row] * 2), replace(request(["confidence", "out.p"]), all_columns=True)
    if form.startswith("write"):
        getattr(frame, form)(tmp_path / "rows")
    (batch,) = read_file(tmp_path / "rows", asked) if form[0] == "w" else read_rows(getattr(frame, form)(), asked)
    assert not nested or str(batch.frame["out.p"][1]) == "0.5"
    found = select_source_columns(batch, asked).row(1, named=True)
    assert [(k, json.loads(v) if k in nested and isinstance(v, str) else v) for k, v in found.items()] == [*row.items()]


def test_the_other_arrays_of_an_npz_can_be_passed_on(tmp_path):
    path = saved(tmp_path, npz(note=["a", "b"], confidence=[0.9, 0.8], classes=[1, 2, 3]))
    (batch,) = read_file(path, replace(request(), all_columns=True))
    assert batch.frame.select("note", "confidence").rows() == [("a", 0.9), ("b", 0.8)]


def test_several_rows_on_a_line_are_offered_as_records(cli, save):
    path = save("claims.jsonl", "\n".join(map(json.dumps, CLAIMS)))
    assert "data.records=claims" in cli(path).refusal["detail"]
    assert cli(path, "data.records=claims").code == 0
    assert scores(path, data__records="claims") == {0.9: (2, 0), 0.8: (2, 2)}
