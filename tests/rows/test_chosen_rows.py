"""data.where, and groups that only the label gives."""

import polars as pl
import pytest
from input_reading import digest, refused, report, scores, statuses, tally, write

LINES = "model,task,correct,confidence", "a,qa,1,0.9", "b,qa,oops,77", "a,mc2,,", "c,qa,0,0.6"
KEPT = {0.9: (1, 0), 0.6: (1, 1)}


@pytest.mark.parametrize(
    "where", [{"task": "qa", "model": ["a", "c"]}, {"Task": {"not": "mc2"}, "backend": {"not": ["b"]}}]
)
def test_rows_left_out_are_counted_and_not_checked(where):
    write("a.csv", *LINES)
    assert scores("a.csv", group_by=[], data__where=where) == KEPT
    result = report("a.csv", data__where=where)
    assert result.left_out == 2
    assert "left out 2 rows" in result.to_markdown()
    assert result.corpus_digest == digest(write("b.csv", *LINES[:2], LINES[4]))


def test_a_fault_keeps_its_line():
    refused(write("a.csv", *LINES), "invalid_confidence", "line 4", data__where={"model": "a"})


def test_a_file_that_is_left_out_needs_no_roles():
    files = [write("a.csv", "task,x", "mc2,1"), write("b.csv", *LINES[:2], LINES[4])]
    assert scores(files, group_by=[], data__where={"task": "qa"}) == KEPT


@pytest.mark.parametrize(
    ("where", "reason", "phrase"),
    [
        ({"model": ["a", "z"]}, "invalid_options", "no row has 'z'"),
        ({"model": {"not": "B"}}, "invalid_options", "'a', 'b', 'c'"),
        ({"model": "c", "task": "mc2"}, "empty_corpus", "data.where"),
        ({"split": "test"}, "unmapped_columns", "'split'"),
    ],
)
def test_a_condition_that_matches_nothing(where, reason, phrase):
    refused(write("a.csv", *LINES), reason, phrase, data__where=where)


def test_a_tally_cannot_take_another_condition(cli):
    stored = str(cli(write("a.csv", *LINES), "data.where={model:[a,c],task:qa}").folder / "tally.parquet")
    assert report(stored, data__where={"model": ["a", "c"], "task": "qa"}).left_out == report(stored).left_out == 2
    refused(stored, "unmapped_columns", "data.where", data__where={"model": "a"})


def test_rows_keep_their_position():
    rows = {"task": ["x", "qa", "x", "qa"], "predicted": ["a"] * 4, "confidence": [0.1, 0.9, 0.2, 0.6]}
    write("labels.csv", "expected", "b", "a", "a", "b")
    assert scores(rows, data__where={"task": "qa"}, data__labels="labels.csv") == KEPT
    sheet = report(rows, data__where={"task": "qa"}, data__unlabelled="pending", target_error=0.99).label_next()
    assert set(sheet["source_row"].cast(int)) <= {2, 4}
    assert len(sheet)


def test_rows_left_out_need_no_label_and_their_labels_no_answer():
    rows = {"id": [1, 2, 3, 4], "task": ["x", "qa", "x", "qa"], "predicted": ["a"] * 4, "confidence": [1, 0.9, 1, 0.6]}
    options = {"data__where": {"task": "qa"}, "data__labels": "labels.csv"}
    write("labels.csv", "id,expected", "1,a", "2,a", "4,b")
    assert scores(rows, **options) == KEPT
    write("labels.csv", "id,expected", "2,a", "4,b", "5,a")
    refused(rows, "unmatched_id", "'5'", **options)


def test_the_labels_can_hold_the_condition():
    rows = {"id": [1, 2, 3], "predicted": ["a"] * 3, "confidence": [1, 0.9, 0.6]}
    options = {"data__where": {"split": "test"}, "data__labels": "labels.csv"}
    write("labels.csv", "id,split,expected", "1,dev,", "2,test,a", "3,test,b", "9,dev,a")
    assert scores(rows, **options) == KEPT
    write("labels.csv", "id,split,expected", "2,test,a", "3,test,b")
    refused(rows, "unmatched_id", "row 1", **options)


APPROVALS = pl.DataFrame({"expected": ["approve", "deny"] * 150, "predicted": "approve", "confidence": 0.9})
APPROVALS = APPROVALS.with_columns(
    class_id=pl.Series([7, 8] * 150), ok=pl.col("expected") == "approve", region=pl.Series(["n", "n", "s"] * 100)
)


@pytest.mark.parametrize(("name", "value"), [("expected", "approve"), ("class_id", 7), ("ok", True)])
def test_nothing_is_certified_on_the_label(name, value):
    for options in ({"group_by": [name]}, {"data__where": {name: value}}):
        result = report(APPROVALS, **options)
        assert tally(APPROVALS, **options).origin.from_label == [name]
        assert {group.threshold for group in result.served} == {None}
        assert max(group.accuracy for group in result.calibration.groups) == 1


def test_what_is_known_beforehand_is_no_label():
    assert tally(APPROVALS, group_by=["region", "predicted"]).origin.from_label == []
    always_right = APPROVALS.with_columns(predicted="expected")
    assert tally(always_right, group_by=["class_id"]).origin.from_label == []
    assert len(statuses(always_right, group_by=["predicted"])) == 2


def test_a_selector_that_is_the_label_is_marked():
    result = report(APPROVALS, selectors=["confidence", "class_id"])
    assert result.label_selectors == ["class_id"]
    assert "Not a usable score" in result.to_markdown()
