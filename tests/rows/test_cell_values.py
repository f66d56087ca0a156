import math

import polars as pl
import pytest
from input_reading import refused, report, scores, write

from harn_eval.rows.values import numbers


def is_right(expected, predicted, **options):
    rows = {"expected": [expected, "z"], "predicted": [predicted, "z"], "confidence": [0.9, 0.1]}
    return scores(rows, **options)[0.9] == (1, 0)


@pytest.mark.parametrize(
    ("expected", "predicted"),
    [(" a ", "a"), ("café", "cafe\u0301"), ("NA", "NA"), ("None", "None"), ("1", "1.0"), ("-2.00", "-2"),
     ("true", "TRUE"), (1, "1"), (1.0, 1), (True, "True")],
)  # fmt: skip
def test_equal_labels(expected, predicted):
    assert is_right(expected, predicted, data__blank_values=[])


@pytest.mark.parametrize(
    ("expected", "predicted"),
    [("007", "7"), ("1.10", "1.1"), ("NA", "None"), ("1", "true"), ("1e3", "1000"), (2**53, 2**53 + 1)],
)
def test_different_labels(expected, predicted):
    assert not is_right(expected, predicted, data__blank_values=[])


def test_letter_case_must_be_settled():
    rows = {"expected": ["a", "Cat"], "predicted": ["a", "cat"], "confidence": [0.9, 0.1]}
    refused(rows, "label_mismatch", "row 2", "data.label_case")
    assert is_right("Cat", "cat", data__label_case="ignore")
    assert not is_right("Cat", "cat", data__label_case="exact")


def test_labels_and_answers_in_different_codes():
    rows = {"expected": [0, 1] * 60, "predicted": ["A", "B"] * 60, "confidence": [0.9] * 120}
    refused(rows, "label_mismatch", "'A', 'B'", "'0', '1'")


def verdicts(*words):
    return {"correct": list(words), "confidence": [0.9] + [0.6] * (len(words) - 1)}


@pytest.mark.parametrize(
    "words",
    [(True, False), (1, 0), (1.0, 0.0), ("1.0", "0,0"), (" TRUE", "False"), ("Y", "n"), ("correct", "incorrect")],
)
def test_booleans(words):
    assert scores(verdicts(*words)) == {0.9: (1, 0), 0.6: (1, 1)}


def test_other_words_must_be_named():
    rows = verdicts("Good", "bad", "partial")
    assert refused(rows, "invalid_boolean", "'Good'", "columns.correct_values").rows == 3
    words = {"columns__correct_values": ["good"], "columns__wrong_values": ["bad", "partial"]}
    assert scores(rows, **words) == {0.9: (1, 0), 0.6: (2, 2)}


def test_a_usual_word_is_not_right_once_the_right_ones_are_named():
    refused(verdicts(5, 2, 1), "invalid_boolean", "row 3", columns__correct_values=["5"], columns__wrong_values=["2"])
    assert scores(verdicts(0, 1), columns__correct_values=["0"], columns__wrong_values=["1"])[0.9] == (1, 0)


@pytest.mark.parametrize(
    ("value", "scale", "confidence"),
    [("95%", "probability", 0.95), ("99.9 %", "probability", 0.999), ("0,95", "probability", 0.95),
     (" 9.5e-1 ", "probability", 0.95), (95, "percent", 0.95), (99.9, "percent", 0.999), ("95%", "percent", 0.95),
     (1, "percent", 0.01), (0.0, "logprob", 1), (-0.5, "logprob", math.exp(-0.5)), ("-inf", "logprob", 0)],
)  # fmt: skip
def test_scales(value, scale, confidence):
    assert scores({"correct": [1, 0], "confidence": [value] * 2}, data__scale=scale) == {confidence: (2, 1)}


@pytest.mark.parametrize(
    ("value", "scale"),
    [(95, "probability"), (-0.1, "probability"), (1.01, "probability"), (101, "percent"), (0.9, "logprob")],
)
def test_a_scale_is_never_guessed(value, scale):
    refused({"correct": [1, 0], "confidence": [0, value]}, "invalid_confidence", "data.scale", data__scale=scale)


SPELLINGS = {
    "0,5": 0.5, " 0.5 ": 0.5, "99,9 %": 0.999, "5e1%": 0.5, "$ 1,234.5": 1234.5, "1.234,5": 1234.5, "1 234": 1234,
    "\u22120.5": -0.5, "\uff15\uff10\uff05": 0.5, "1,2,3": None, "%": None, None: None,
}  # fmt: skip


@pytest.mark.parametrize("common", ["0.5", *SPELLINGS])
def test_a_number_is_read_alike_whatever_spelling_most_cells_have(common):
    cells = pl.Series([*SPELLINGS, *[common] * 30], dtype=pl.String)
    assert numbers(cells).to_list() == [*SPELLINGS.values(), *[SPELLINGS.get(common, 0.5)] * 30]


def test_slight_excess_is_clipped_and_counted():
    rows = {"correct": [1, 1, 0, 0], "confidence": [1 + 5e-7, 1.0, -5e-7, -0.0]}
    assert scores(rows) == {1: (2, 0), 0: (2, 2)}
    assert report(rows).clipped == 2
    assert report(rows | {"count": [10, 1, 0, 1]}, columns__count="count").clipped == 10
    assert report(rows | {"abstained": [1, 0, 0, 0]}).clipped == 1


def test_a_file_with_no_rows_adds_nothing():
    files = [write("none.csv", "correct,confidence"), write("a.csv", "correct,confidence", "1,1.0000001", "0,0.5")]
    result = report(files)
    assert (result.clipped, [item.rows for item in result.inputs]) == (1, [0, 2])


def test_a_bare_json_nan_is_blank():
    right = '{"expected": "a", "predicted": "a", "confidence": 0.9}'
    write("a.jsonl", right, '{"expected": NaN, "predicted": NaN, "confidence": 0.9}')
    refused("a.jsonl", "missing_label", "line 2")
    assert scores(write("b.jsonl", right, right.replace('"a"', '"NaN"')), data__blank_values=[]) == {0.9: (2, 0)}
