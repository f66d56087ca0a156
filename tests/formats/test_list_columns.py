"""A column of lists is read without Python's help where it can be, and gives the same result either way."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_reading import digest, refused, report, scores, write
from table_reading import request

import harn_eval
from harn_eval.formats import memory, nested
from harn_eval.formats.json import lines as json_lines

ITEMS = ["cat", "", "é", "😀", "\ud83d", 'a"b', "a/b", "a\nb\r", "a\\b", "a\tb", "\0", "\x7f", "\u2028", "]", ", "]
ITEMS += [0, -7, 10**17, 10**19, 1.0, 1e-5, 0.25, True, None, ["a"], {"a": 1}]


def refuse_text(monkeypatch):
    monkeypatch.setattr(nested, "_write_json", lambda value: pytest.fail(f"Python wrote {value} as text"))


def read_lists(text, all_columns=False):
    parser = json_lines.JsonLinesParser(replace(request(["expected"]), all_columns=all_columns))
    return parser.batch(text.encode(errors="backslashreplace"), 1).frame["expected"].to_list()


@pytest.mark.parametrize("all_columns", [False, True])
@pytest.mark.parametrize("style", [{}, {"ensure_ascii": False, "separators": (",", ":")}])
def test_a_list_has_the_text_that_python_gives_it(style, all_columns):
    draw = random.Random(0)
    for item in ITEMS:
        lists = [["first"], [item], [], [draw.choice(ITEMS[:4]), item, 3]]
        text = "".join(json.dumps({"expected": each}, **style) + "\n" for each in lists)
        assert read_lists(text, all_columns) == list(map(nested.as_text, lists))


@pytest.mark.parametrize("written", [r'["\u005c"]', r'["\u0022"]', r'["\u0009"]', r'["\/"]', r'["\u00E9"]', "[ -0 ]"])
def test_other_spellings_of_an_item(written):
    assert read_lists(f'{{"expected": {written}}}\n') == [nested.as_text(json.loads(written))]


def test_lists_of_words_need_no_python(monkeypatch):
    refuse_text(monkeypatch)
    assert read_lists('{"expected":["a","\\u00e9",1]}\n{"expected":null}\n') == ['["a", "é", 1]', None]


@pytest.fixture
def classifier():
    draw = np.random.default_rng(0)
    probabilities = np.vstack([draw.dirichlet([0.05] * 3, 300), np.eye(3), [[0.9, 0.1, 1e-300]]])
    return {"label": probabilities.argmax(axis=1), "probs": probabilities}


def as_lists(columns):
    return {name: values.tolist() for name, values in columns.items()}


def as_records(columns):
    return pd.DataFrame(as_lists(columns)).to_dict("records")


FORMS = {
    "lists": as_lists,
    "pandas": lambda columns: pd.DataFrame({name: list(values) for name, values in columns.items()}),
    "lines": lambda columns: write("a.jsonl", *map(json.dumps, as_records(columns))),
    "array": lambda columns: write("a.json", json.dumps(as_records(columns), indent=1)),
}


@pytest.mark.parametrize("width", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("form", FORMS)
def test_probabilities_are_certified_and_served_as_their_matrix_is(classifier, monkeypatch, form, width):
    matrix = classifier | {"probs": classifier["probs"].astype(width)}
    rows, expected = FORMS[form](matrix), report(matrix)
    refuse_text(monkeypatch)
    assert digest(rows) == expected.corpus_digest
    assert expected.policy().decide(rows).equals(expected.policy().decide(matrix))


@pytest.mark.parametrize("odd", [None, [1, 0, 0], [0.5, 0.5], [], [0.5, None, 0.5], [0.5, np.nan, 0.5], "[1, 0, 0]"])
@pytest.mark.parametrize("place", [0, 5])
def test_an_odd_row_is_read_as_it_is_in_records(classifier, odd, place):
    columns = as_lists(classifier)
    columns["probs"][place] = odd
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    expected = digest(records, data__missing="count")
    for rows in (columns, pd.DataFrame(columns), write("a.jsonl", *map(json.dumps, records))):
        assert digest(rows, data__missing="count") == expected


@pytest.mark.parametrize("bad", [[0.5, 7.0, 0.5], [True, 0.0, 0.0], ["high", 0.0, 0.0]])
def test_a_bad_probability_is_refused_with_its_place(classifier, bad):
    columns = as_lists(classifier)
    columns["probs"][5] = bad
    refused(columns, "invalid_confidence", "row 6")
    lines = map(json.dumps, pd.DataFrame(columns).to_dict("records"))
    refused(write("a.jsonl", *lines), "invalid_confidence", "line 6")


@pytest.mark.parametrize("probs", [["0.25", "0.75"], ["0,25", "0,75"], ["25%", 0.75]])
def test_probabilities_in_quotes_are_numbers(probs):
    lines = [json.dumps({"label": label, "probs": probs}) for label in (0, 1)]
    assert scores(write("a.jsonl", *lines)) == {0.75: (2, 1)}


def test_a_refusal_shows_a_cell_as_it_was_given():
    refused(pl.DataFrame({"label": [0], "probs": [[0.5]]}), "invalid_confidence", "'[0.5]' holds one number")
    refused({"label": [0], "probs": [np.float32([1.1, 0])]}, "invalid_confidence", "'1.1' is not a probability")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_logit_that_is_nan_gives_no_warning():
    rows = {"label": [0, 1], "logits": [[2.0, -1.0], [np.nan, np.nan]]}
    written = write("a.jsonl", *map(json.dumps, pd.DataFrame(rows).to_dict("records")))
    options = {"data__scale": "logit", "data__missing": "count"}
    assert digest(written, **options) == digest(rows, **options)


def test_lists_that_also_name_a_group_keep_their_spelling():
    rows = {"confidence": [0.9, 0.8], "correct": [1, 1], "probs": [[1.0, 1e-5]] * 2}
    for given in (rows, write("a.jsonl", *map(json.dumps, pd.DataFrame(rows).to_dict("records")))):
        (group,) = report(given, group_by=["probs"]).selective_risk.groups
        assert group.key == {"probs": "[1.0, 1e-05]"}


def test_decisions_keep_the_spelling_of_their_probabilities(classifier):
    rows = FORMS["lines"](classifier)
    applied = harn_eval.apply(report(classifier), rows, {"output": "decided"})
    written = pl.read_csv(Path(applied.decisions))["probs"]
    assert written.to_list() == list(map(json.dumps, classifier["probs"].tolist()))


def test_a_matrix_is_not_made_of_rows_of_different_widths_of_float():
    rows = {"probs": [np.float32([0.9, 0.1]), np.float64([0.3, 0.7])]}
    (batch,) = memory.read_rows(rows, replace(request(["probs"]), probability_columns=frozenset(["probs"])))
    assert batch.frame["probs"].to_list() == ["[0.9, 0.1]", "[0.3, 0.7]"]
