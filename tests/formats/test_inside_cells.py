"""Dotted names that continue into a cell, and the logs and samples that rely on them."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_reading import refused, report, scores, statuses, write
from table_reading import request

from harn_eval.formats import sample
from harn_eval.formats.nested import parse_cell
from harn_eval.formats.sample import sample_columns

CELLS = ['{"label": "cat", "p": [0.9]}', "{'label': 'cat', 'p': [0.6]}", '```json\n{"label": "dog", "p": [0.8]}\n```']
ROWS = pl.DataFrame({"expected": ["cat", "dog", "dog"], "prediction": CELLS})
NAMES = {"columns__predicted": "prediction.label", "columns__confidence": "prediction.p.0"}


def saved_by(method):
    def save(frame):
        getattr(frame, method)("rows.xlsx" if method == "write_excel" else "rows")
        return "rows.xlsx" if method == "write_excel" else "rows"

    return save


def as_npz(frame):
    np.savez("rows.npz", **frame.to_dict(as_series=False))
    return "rows.npz"


def in_small_files(frame):
    for number, part in enumerate(frame.iter_slices(1)):
        part.write_csv(f"part{number}.csv")
    return "part*.csv"


FORMS = {
    **{name: saved_by(f"write_{name}") for name in ("csv", "ndjson", "json", "parquet", "excel")},
    "npz": as_npz,
    "small files": in_small_files,
    "polars": lambda frame: frame,
    "categorical": lambda frame: frame.cast(pl.Categorical),
    "records": pl.DataFrame.to_dicts,
    "columns": lambda frame: frame.to_dict(as_series=False),
    "pandas": lambda frame: pd.DataFrame(frame.to_dicts()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dotted_name_continues_into_text(form):
    assert scores(FORMS[form](ROWS), **NAMES) == {0.9: (1, 0), 0.8: (1, 0), 0.6: (1, 1)}


@pytest.mark.parametrize("form", FORMS)
def test_a_sample_has_the_values_inside_cells(form):
    source = FORMS[form](ROWS)
    source = Path(source.replace("*", "0")) if isinstance(source, str) else source
    first = sample_columns(source, request()).row(0, named=True)
    assert first == {"expected": "cat", "prediction": CELLS[0], "prediction.label": "cat", "prediction.p.0": "0.9"}


def test_a_sample_reads_only_the_start_of_a_long_array(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_BYTES", 1000)
    records = ",".join(json.dumps({"gold": n, "out": [{"p": 0.5}]}) for n in range(2000))
    path = Path(write("long.json", f"[{records},never read]"))
    gold = sample_columns(path, request(), 20)["gold"].cast(int)
    assert gold[0] == 0 and 15 <= gold.n_unique() == len(gold) <= 20 and gold.max() < 200


@pytest.mark.parametrize("cell", ["no JSON", '{"p": [0.9', "[" * 5000 + "]" * 5000, "[print(1)]", "{1, 2}"], ids=len)
def test_a_cell_that_does_not_parse_has_no_value(cell):
    rows = [*ROWS.to_dicts(), {"expected": "cat", "prediction": cell}]
    assert statuses(rows, data__missing="count", **NAMES) == {"": {"answered": 3, "missing": 1, "wrong": 1}}


def test_a_policy_reads_inside_cells_and_apply_keeps_them(cli):
    run = report(pl.concat([ROWS] * 200), thresholds=[0.7], **NAMES)
    new = ROWS.drop("expected")
    assert run.policy().accepts(new).tolist() == [True, False, True]
    assert [run.policy().accepts_one(row) for row in new.to_dicts()] == [True, False, True]
    run.write("certified")
    new.write_csv("new.csv")
    assert cli("new.csv", "mode=apply", "run=certified", output="applied").code == 0
    assert pl.read_csv("applied/decisions.csv").drop("reason").equals(new.with_columns(accept=pl.Series([1, 0, 1]) > 0))


def test_apply_keeps_a_column_whose_name_ends_in_whole(cli):
    report({"correct": [1] * 400, "confidence": [0.99] * 400}).write("certified")
    write("new.csv", "confidence,milk,milk (whole)", "0.99,2 l,5 l")
    assert cli("new.csv", "mode=apply", "run=certified", output="applied").code == 0
    assert pl.read_csv("applied/decisions.csv").select("milk", "milk (whole)").rows() == [("2 l", "5 l")]


def stated(sure):
    return json.dumps({"label": "cat", "sure": sure})


def completion(name, message, **choice):
    return {"custom_id": name, "response": {"status_code": 200, "body": {"choices": [{"message": message} | choice]}}}


def anthropic(name, sure):
    message = {"content": [{"type": "text", "text": stated(sure)}]}
    return {"custom_id": name, "result": {"type": "succeeded", "message": message}}


def gemini(name, sure):
    candidate = {"content": {"parts": [{"text": stated(sure)}]}, "avgLogprobs": math.log(sure)}
    return {"custom_id": name, "response": {"candidates": [candidate]}}


def tool_call(name, sure):
    return completion(name, {"content": None, "tool_calls": [{"function": {"name": "f", "arguments": stated(sure)}}]})


@pytest.mark.parametrize(
    ("record", "path"),
    [
        (anthropic, "result.message.content.0.text"),
        (gemini, "response.candidates.0.content.parts.0.text"),
        (tool_call, "tool_calls.0.function.arguments"),
        (tool_call, "response.body.choices.0.message.tool_calls.0.function.arguments"),
    ],
)
def test_any_providers_log_is_read_by_dotted_names(record, path):
    write("log.jsonl", json.dumps(record("q1", 0.9)), json.dumps(record("q2", 0.6)))
    labels = write("labels.csv", "id,expected", "q1,cat", "q2,dog")
    refused("log.jsonl", "missing_label", f"{path[-14:]}.label'", f"{path[-14:]}.sure'", data__labels=labels)
    names = {"columns__predicted": f"{path}.label", "columns__confidence": f"{path}.sure"}
    assert scores("log.jsonl", data__labels=labels, **names) == {0.9: (1, 0), 0.6: (1, 1)}


def test_an_output_that_was_cut_short_is_no_answer():
    def line(name, text, reason):
        logprobs = {"content": [{"token": text, "logprob": -0.001}]}
        return json.dumps(completion(name, {"content": text}, logprobs=logprobs, finish_reason=reason))

    write("log.jsonl", line("q1", "cat", "stop"), line("q2", "The", "length"))
    options = {"data__labels": write("labels.csv", "id,expected", "q1,cat", "q2,dog")}
    refused("log.jsonl", "missing_label", "line 2 (the output was cut short", **options)
    (counted,) = statuses("log.jsonl", data__missing="count", **options).values()
    assert counted == {"answered": 1, "missing": 1, "wrong": 0}
    (whole,) = statuses("log.jsonl", data__answer_part="whole", **options).values()
    assert whole == {"answered": 2, "wrong": 1}


def test_rows_in_the_lists_of_wrapped_records():
    claims = [{"correct": True, "confidence": 0.9}, {"correct": False, "confidence": 0.6}]
    write("claims.json", json.dumps({"data": [{"claims": claims}, {"claims": claims[:1]}]}, indent=1))
    assert scores("claims.json", data__records="claims") == {0.9: (2, 0), 0.6: (1, 1)}


@pytest.mark.parametrize("word", ["a", "it's", 'say "a"', "both ' and \"", "back\\slash", "a\nb", "a', 'b", "é😀", ""])
def test_what_python_prints_is_read_back(word):
    for value in ([word, "z"], {"answer": word, "p": 0.9}, {word: [None, True, 1e-7]}, {1: word}):
        assert parse_cell(repr(value)) == value
