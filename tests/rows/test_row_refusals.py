"""A refusal says where, what, how many and what to do. Nothing is misread or dropped in silence."""

import gzip
import json
from pathlib import Path

import pytest
from input_reading import refused, scores, statuses, write

HEADER, GOOD = "expected,predicted,confidence,abstained", "a,a,0.9,no"


@pytest.mark.parametrize(
    ("row", "reason", "column", "value", "remedy"),
    [
        ("a,a,95,no", "invalid_confidence", "confidence", "'95'", "scales are mixed"),
        ("a,a,high,no", "invalid_confidence", "confidence", "'high'", "such as 0.95"),
        ("a,a,inf,no", "invalid_confidence", "confidence", "'inf'", "data.scale"),
        ("a,a,NaN,no", "invalid_confidence", "confidence", "'NaN'", "data.missing=count"),
        (",a,0.9,no", "missing_label", "expected", "the value", "data.unlabelled=pending"),
        ("a,,0.9,no", "missing_label", "predicted", "the value", "data.missing=count"),
        ("a,A,0.9,no", "label_mismatch", "predicted", "'A'", "data.label_case=ignore"),
        ("a,a,0.9,maybe", "invalid_boolean", "abstained", "'maybe'", "true or false"),
    ],
)
def test_each_fault_in_full(cli, row, reason, column, value, remedy):
    refusal = cli(write("a.csv", HEADER, GOOD), write("b.csv", HEADER, GOOD, "", row, row), write("c.csv", HEADER, row))
    assert (refusal.refusal["reason"], refusal.refusal["rows"]) == (reason, 3)
    for phrase in (f"b.csv, line 4, column '{column}': {value}", "3 rows have", remedy):
        assert phrase in refusal.refusal["detail"]


@pytest.mark.parametrize(("rows", "reason"), [([], "empty_corpus"), ([GOOD], "single_row")])
def test_too_few_rows(cli, rows, reason):
    refusal = cli(write("a.csv", HEADER, *rows)).refusal
    assert (refusal["reason"], refusal["detail"][:5]) == (reason, "a.csv")


@pytest.mark.parametrize(
    ("rows", "phrase"),
    [([GOOD, GOOD, "Total,,,"], "row of totals"), ([",,%,", GOOD, GOOD], "row of units"),
     ([GOOD, HEADER, GOOD], "repeats the header")],
)  # fmt: skip
def test_rows_that_are_not_answers(cli, rows, phrase):
    assert phrase in cli(write("a.csv", HEADER, *rows)).refusal["detail"]


def test_a_fault_deep_in_a_file_has_its_line():
    write("a.csv", HEADER, *[GOOD] * 899_999, "a,a,0.9x,no", *[GOOD] * 100_000)
    assert refused("a.csv", "invalid_confidence", "line 900001,").rows == 1


@pytest.mark.parametrize("rows", [["a,a,0,9,x"], ["a,a,0.9"], ['a,a,0.9,"x', "a,b,0.9,y", 'a,b,0.9,z"'], ["a,"]])
def test_damage_in_a_column_that_is_not_used(rows):
    write("a.csv", "expected,predicted,confidence,note", *["a,a,0.9,x"] * 5, *rows)
    refused("a.csv", "malformed_row", "line 7")


def test_labels_that_look_like_numbers_stay_text():
    assert scores(write("a.csv", HEADER, "007,7,0.9,", "1.10,1.1,0.9,", "1.0,1,0.9,")) == {0.9: (3, 2)}


def test_a_type_or_a_field_that_arrives_late():
    early = json.dumps({"expected": 1, "predicted": 1, "confidence": 1})
    late = [{"expected": "cat", "predicted": 1, "confidence": 0.5}, {"abstained": True}]
    write("a.jsonl", *[early] * 100_001, *map(json.dumps, late))
    assert statuses("a.jsonl") == {"": {"answered": 100_002, "abstained": 1, "wrong": 1}}
    write("a.csv", HEADER, *["1,1,1,"] * 100_001, "cat,1,0.5,")
    assert scores("a.csv") == {1: (100_001, 0), 0.5: (1, 1)}


def test_brackets_in_a_name_are_not_a_glob():
    write("run1.csv", HEADER, GOOD, GOOD)
    assert scores(write("run[1].csv", HEADER, GOOD, "a,b,0.9,")) == {0.9: (2, 1)}


def test_files_that_were_cut_short(cli):
    Path("a.jsonl").write_text('{"correct": 1, "confidence": 0.9}\n' * 3 + '{"correct": 1, "confidence": 0.')
    assert "a.jsonl, line 4" in cli("a.jsonl").refusal["detail"]
    Path("a.csv.gz").write_bytes(gzip.compress("\n".join([HEADER, *[GOOD] * 100]).encode())[:-6])
    assert "a.csv.gz" in cli("a.csv.gz").refusal["detail"]
