"""A policy reads new rows as the certified ones were read."""

from pathlib import Path

import polars as pl
import pytest
from input_reading import refused, report, write

from harn_eval import load_policy
from harn_eval.refusal import RefusalError

RELEASED = Path(__file__).parents[1] / "stored" / "v1"
GRID = {"thresholds": [0.9], "columns__cluster": "none"}


def accepts(policy, rows):
    return policy.accepts(rows).tolist()


def test_a_policy_reads_no_other_score_and_asks_nothing():
    policy = report({"gold": ["a"] * 200, "pred": ["a"] * 200, "conf": [0.95] * 200}, **GRID).policy()
    others = {"confidence": 1.0, "probability": 1.0, "count": 7, "y_true": "x", "label": "y", "id": None}
    assert accepts(policy, [{"conf": 0.95} | others, {"conf": 0.5} | others]) == [True, False]
    assert accepts(policy, {"conf": [1.0] * 3, "pred": ["a", None, "NA"]}) == [True, False, False]
    assert accepts(policy, {"conf": [1.0] * 2, "abstained": [False, True]}) == [True, False]


def test_a_classifier_is_served_by_its_own_answer_only_if_it_was_judged_so():
    rows = {"y": ["cat"] * 200, "p": [0.95] * 200}
    options = GRID | {"columns__probability": "p", "columns__event": "cat"}
    new = {"p": [0.05, 0.05], "y_pred": ["cat", "dog"]}
    assert accepts(report(rows, **options).policy(), new) == [True, True]
    own = report(rows | {"y_pred": rows["y"]}, **options).policy()
    assert accepts(own, new) == [False, True]
    with pytest.raises(RefusalError, match="y_pred"):
        own.accepts({"p": [0.05]})


def test_a_released_policy_keeps_its_unnormalised_options():
    policy = load_policy(RELEASED / "options")
    (group, *_) = (group for group in policy.groups if group.threshold)
    rows = [group.key | {"p_A": p, "p_B": 0.0, "predicted": "B"} for p in (group.threshold, group.threshold / 2)]
    assert accepts(policy, rows) == [True, False]


def test_a_released_tally_takes_new_rows_under_another_usual_name():
    stored = str(RELEASED / "plain" / "tally.parquet")
    before = report(stored, group_by=[])
    after = report([stored, write("a.csv", "correct,conf", "1,0.9", "0,0.3")], group_by=[])
    assert after.selective_risk.rows == before.selective_risk.rows + 2
    assert after.reading["columns"]["confidence"] == "confidence"


def test_files_that_are_scored_in_different_ways_are_not_pooled():
    pl.DataFrame({"probability": [0.9, 0.2], "outcome": [1, 0]}).write_csv("a.csv")
    refused(["a.csv", write("b.csv", "correct,confidence", "1,0.9")], "invalid_options", "different ways")


def test_a_reading_keeps_each_serving_key_that_is_not_at_its_default():
    rows = {"correct": [1, 0], "conf": [0.9, 0.5]}
    plain = {"data.scale": "probability", "columns": {"confidence": "conf", "probability": "none"}}
    assert report(rows, delta=0.1).reading == plain
    assert report(rows, data__blank_values=[]).reading == plain | {"data.blank_values": []}
