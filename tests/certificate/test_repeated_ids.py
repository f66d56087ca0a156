"""A policy serves every repeat of an id, so an id counts once only where that changes nothing, or by choice."""

import polars as pl
import pytest
from input_reading import refused, report
from offered import certifies, offered

import harn_eval

# Three ids make up a sixteenth of the rows, and are always wrong.
POPULAR = pl.DataFrame({"id": [*range(1410), *[-1, -2, -3] * 30], "confidence": 0.9}).with_columns(
    correct=pl.col("id") >= 0
)


def test_ids_that_repeat_unevenly_are_asked_about(cli):
    POPULAR.write_csv("rows.csv")
    together, once, requests = offered(cli, "rows.csv", reason="duplicate_id")
    assert [certifies(run) for run in (together, once, requests)] == [False, True, False]
    assert "Counted by row, the target is missed" in once.page
    assert harn_eval.selective_risk_report(POPULAR, {"thresholds": [0.5]}).reason == "duplicate_id"


def test_they_are_asked_about_whatever_the_labels_say():
    refused(POPULAR.with_columns(correct=True), "duplicate_id", "1,500 rows have 1,413 ids", "up to 30 times")


def test_a_pool_is_asked_about_before_any_label_and_each_answer_can_be_labelled(cli):
    POPULAR.drop("correct").write_csv("pool.csv")
    assert len(offered(cli, "pool.csv", "method=sequential", reason="duplicate_id")) == 3
    for choice in refused("pool.csv", "duplicate_id", method="sequential").choices:
        options = choice.options | {"method": "sequential", "target_error": 0.2}
        sheet = harn_eval.evaluate("pool.csv", options).label_next()
        sheet.with_columns(correct=True).write_csv("sheet.csv")
        (group,) = harn_eval.evaluate("pool.csv", options | {"data.labels": ["sheet.csv"]}).labelling.groups
        assert group.labelled >= len(sheet) > 0


@pytest.mark.parametrize(
    "columns", [{"id": [*range(200)] * 3}, {"id": [*range(200), *range(100)], "run": [1] * 200 + [2] * 100}]
)
def test_equal_repeats_and_reruns_count_once_unasked(columns):
    (group,) = report(pl.DataFrame(columns | {"confidence": 0.9, "correct": True})).selective_risk.groups
    assert (group.clusters.count, group.independent_rows) == ("once", 200) and group.recommendation


def test_a_run_column_that_does_not_tell_the_repeats_apart_is_no_answer():
    refused(POPULAR.with_columns(run=pl.int_range(pl.len()) % 2), "duplicate_id")
