import math
import re
import shlex
from datetime import timedelta

import polars as pl
import pytest
from input_reading import refused, report, scores, statuses, tally, write

ONE_OF_EACH = {0.9: (1, 0), 0.6: (1, 1)}


@pytest.mark.parametrize(
    "header",
    ["expected,predicted,confidence", "true_label,pred_label,conf", "y_true,y_pred,Confidence",
     "label,prediction,confidence", " True Label ,PRED-LABEL,Confidence Score"],
)  # fmt: skip
def test_common_names(header):
    write("a.csv", header, "a,a,0.9", "a,b,0.6")
    assert scores("a.csv") == ONE_OF_EACH
    names = [name.strip() for name in header.split(",")]
    assert report("a.csv").mapping == dict(zip(("expected", "predicted", "confidence"), names, strict=True))


def test_the_page_states_the_mapping(cli):
    page = cli(write("a.csv", "model,is_correct,conf", "m,1,0.9", "m,0,0.6")).page
    assert "is_correct" in page.replace("\\", "")


def test_two_names_that_fit_are_refused():
    write("a.csv", "label,y_true,predicted,confidence", "x,a,a,0.9", "x,a,b,0.6")
    refused("a.csv", "unmapped_columns", "'y_true', 'label'", "columns.expected=y_true")
    assert scores("a.csv", columns__expected="Y-TRUE") == ONE_OF_EACH


def test_an_unmapped_role_lists_the_columns_and_an_override_that_works(cli):
    write("a.csv", "correct,stated_confidence", "1,0.9", "0,0.6")
    detail = cli("a.csv").refusal["detail"]
    assert "'correct', 'stated_confidence'" in detail
    assert cli("a.csv", shlex.split(detail.splitlines()[-1])[-1]).code == 0


def test_a_column_with_another_role_is_not_suggested():
    refused({"expected": ["a", "b"], "confidence": [1, 1]}, "missing_label", "columns.predicted=COLUMN")


def test_a_misspelt_column():
    rows = {"correct": [1, 0], "confidence": [0.9, 0.6]}
    refused(rows, "unmapped_columns", "columns.confidence=confidence", columns__confidence="confidnce")
    refused(rows, "unmapped_columns", "group_by names 'team'", group_by=["team"])


def test_answers_are_never_scored_against_themselves():
    rows = {"label": ["a", "b"], "confidence": [0.9, 0.6]}
    refused(rows, "unmapped_columns", "is both", columns__expected="label", columns__predicted="label")


def test_dotted_paths():
    rows = [{"gold": "a", "out": [{"text": text, "p": p}]} for text, p in (("a", 0.9), ("b", 0.6))]
    assert scores(rows, columns__predicted="out.0.text", columns__confidence="out.0.p") == ONE_OF_EACH


def test_named_labels_beat_a_correct_column():
    rows = {"correct": [1, 1], "truth": ["a", "a"], "predicted": ["a", "b"], "confidence": [0.9, 0.6]}
    assert scores(rows, columns__expected="truth") == ONE_OF_EACH


OPTIONS = {"columns__probabilities": {"A": "p_A", "B": "p_B", "C": "p_C"}}


def test_option_probabilities():
    write("a.csv", "label,p_A,p_B,p_C", "A,0.5,0.25,0.25", "A,0.1,0.9,0")
    assert scores("a.csv", **OPTIONS) == {0.9: (1, 1), 0.5: (1, 0)}
    cells = tally("a.csv", selectors=["margin", "entropy"], **OPTIONS).groups[0].cells
    assert cells.selectors["margin"].tolist() == [0.8, 0.25]
    entropies = [-0.1 * math.log(0.1) - 0.9 * math.log(0.9), 1.5 * math.log(2)]
    assert cells.selectors["entropy"] == pytest.approx(entropies)


@pytest.mark.parametrize(
    ("row", "reason", "phrase"),
    [
        ("D,0.5,0.3,0.2", "label_mismatch", "'D' is not one of the options"),
        ("a,0.5,0.3,0.2", "label_mismatch", "data.label_case=ignore"),
        ("A,0.9,0.9,0.2", "invalid_confidence", "add up"),
        ("A,0,0,0", "invalid_confidence", "add up"),
        ("A,0.9,,0.1", "invalid_confidence", "'p_B'"),
        (",0.9,0,0.1", "missing_label", "'label'"),
    ],
)
def test_faulty_options(row, reason, phrase):
    refused(write("a.csv", "label,p_A,p_B,p_C", "A,1,0,0", row), reason, "line 3", phrase, **OPTIONS)


def test_each_option_needs_its_own_column():
    rows = {"label": ["A", "B"], "p": [0.4, 0.5]}
    refused(rows, "invalid_options", "its own column", columns__probabilities={"A": "p", "B": "p"})


def test_binary_forecasts():
    rows = {"probability": [0.5, 0.07, 0.93, 0.2], "outcome": [0, 0, 1, 1]}
    assert scores(rows) == {0.93: (2, 0), 0.8: (1, 1), 0.5: (1, 1)}
    refused(rows | {"outcome": [0, 0.5, 1, 1]}, "invalid_boolean", "row 2", "'0.5'")


def test_an_abstention_needs_no_answer_and_is_never_accepted():
    write("a.csv", "expected,predicted,confidence,abstained", "a,a,0.9,", "a,,,yes", "a,b,1,true", "a,b,0.6,no")
    assert statuses("a.csv") == {"": {"answered": 2, "abstained": 2, "wrong": 1}}
    assert scores("a.csv") == ONE_OF_EACH


def test_missing_answers_are_refused_or_counted():
    write("a.csv", "expected,predicted,confidence", "a,a,0.9", "a,,0.7", "a,a,", "a,a,NA")
    refused("a.csv", "missing_label", "line 3", "data.missing=count")
    assert statuses("a.csv", data__missing="count") == {"": {"answered": 1, "missing": 3, "wrong": 0}}


def test_an_unlabelled_row_is_an_error_only_when_pending():
    write("a.csv", "expected,predicted,confidence", "a,a,0.9", " ,a,0.6")
    refused("a.csv", "missing_label", "line 3", "data.unlabelled=pending", data__missing="count")
    assert scores("a.csv", data__unlabelled="pending") == ONE_OF_EACH


def test_pending_rows_cannot_be_grouped_by_their_label():
    rows = {"expected": ["a", None], "predicted": ["a", "a"], "confidence": [0.9, 0.6]}
    refused(rows, "invalid_options", "labelled so far", group_by=["expected"], data__unlabelled="pending")


@pytest.mark.parametrize("value", [[1], timedelta(1), b"x"])
def test_a_column_of_neither_text_nor_numbers(value):
    refused(pl.DataFrame({"correct": [1, 0], "confidence": [value] * 2}), "invalid_value", "'confidence'")


def test_default_groups():
    write("a.csv", "question_id,model,correct,confidence", "q,m,1,0.9", "q, m ,0,0.9", ",n,1,0.9")
    assert statuses("a.csv") == {"default/n": {"answered": 1, "wrong": 0}, "q/m": {"answered": 2, "wrong": 1}}
    (group,) = report("a.csv", group_by=[]).selective_risk.groups
    assert (group.question_id, group.backend, group.rows) == ("default", "default", 3)


@pytest.mark.parametrize("slip", ["Alpha", "alpha.", "ａlpha"])
def test_a_slip_in_a_group_name_is_refused(slip):
    rows = {"model": ["alpha", "alpha", slip], "correct": [1, 1, 0], "confidence": [0.9] * 3}
    assert refused(rows, "label_mismatch", slip, "data.label_case=exact").rows == 1
    assert set(statuses(rows, data__label_case="exact")) == {"alpha", slip}


@pytest.mark.parametrize("role", ["id", "cluster", "document"])
def test_rows_that_share_a_unit_count_once(role):
    rows = {"a": ["1", "1", "11", "1.0"], "b": ["11", "2", "1", "2"], "correct": [1] * 4, "confidence": [0.9] * 4}
    (group,) = report(rows, clusters__count="once", **{f"columns__{role}": ["a", "b"]}).selective_risk.groups
    assert (group.cluster_by, group.independent_rows) == (role, 3)
    refused(rows | {"a": ["1", "", "2", "3"]}, "missing_id", "row 2", **{f"columns__{role}": "a"})


def test_optional_numbers():
    rows = {"correct": [1, 0], "confidence": [0.9, 0.6], "cost": ["$0.25", None], "acted": ["yes", None]}
    (group,) = tally(rows).groups
    assert (group.amounts["cost"].values.tolist(), group.cells.acted.tolist()) == ([0.25], [1, 0])
    refused(rows | {"latency_ms": [5, -1]}, "invalid_number", "row 2", "negative")
    refused(rows | {"latency_ms": ["1,234", "5"]}, "invalid_number", "decimals or thousands")


def test_level_error():
    rows = {"expected": ["low", "low"], "predicted": ["low", "high"], "confidence": [0.9, 0.6]}
    assert tally(rows, level_order=["low", "mid", "high"]).groups[0].cells.level_error.tolist() == [0, 2]
    refused(rows, "label_mismatch", "row 2", "'high'", level_order=["low", "mid"])


def test_items_in_question_id_are_refused_with_an_override_that_works(cli):
    rows = (f"{model},{item},{'AB'[item % 2]},{item % 3 > 0},0.9" for model in "mn" for item in range(30))
    refusal = cli(write("a.csv", "LLM,Question ID,gold,correct,confidence", *rows)).refusal
    assert refusal["reason"] == "tiny_groups"
    overrides = shlex.split(re.search("Add (.*), or say", refusal["detail"])[1])
    groups = cli("a.csv", *overrides).report["selective_risk"]["groups"]
    assert [(list(group["key"].values()), group["rows"]) for group in groups] == [(["m"], 30), (["n"], 30)]
