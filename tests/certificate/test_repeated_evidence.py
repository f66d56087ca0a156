"""The same rows, given twice in any way, are not twice the evidence."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved


@pytest.fixture
def once():
    random = np.random.RandomState(0)
    return pl.DataFrame({"confidence": random.uniform(0.5, 1, 200), "correct": random.random_sample(200) > 0.02})


def test_pasted_twice_or_beside_a_sorted_copy(cli, once):
    assert cli(saved("once.csv", once)).code == 0
    assert cli(saved("twice.csv", once, once)).refusal["reason"] == "repeated_rows"
    assert cli("once.csv", saved("sorted.csv", once.sort("confidence"))).refusal["reason"] == "repeated_rows"
    assert cli("twice.csv", "columns.cluster=none").report["selective_risk"]["rows"] == 400


def test_graded_rows_pasted_twice(cli, once):
    once = once.select(pl.col("confidence").round(1), grade=pl.int_range(200) / 200)
    assert cli(saved("once.csv", once), "columns.credit=grade").code == 0
    assert cli(saved("twice.csv", once, once), "columns.credit=grade").refusal["reason"] == "repeated_rows"


@pytest.mark.parametrize("rows", [199, 30])
def test_a_holdout_that_is_part_of_the_rows(cli, once, rows):
    run = cli(saved("once.csv", once), f"holdout.paths={saved('held.csv', once.head(rows))}")
    assert run.refusal["reason"] == "holdout_overlap"


@pytest.mark.parametrize("decimals", [1, 2, 3, 4])
def test_a_holdout_of_other_rows_is_no_overlap(cli, decimals):
    random = np.random.RandomState(decimals)
    rows = pl.DataFrame(
        {"confidence": random.random_sample(3000).round(decimals), "correct": random.random_sample(3000) > 0.1}
    )
    assert cli(saved("rows.csv", rows.head(2000)), f"holdout.paths={saved('held.csv', rows.tail(1000))}").code == 0


def test_a_tally_beside_its_source_that_has_grown(cli):
    tally = cli(saved("rows.csv", cells((0.9, 100, 1)))).folder / "tally.parquet"
    second_hand = cli(tally).folder / "tally.parquet"
    with Path("rows.csv").open("a") as file:
        file.write("0.9,true\n")
    assert [cli(stored, "rows.csv").refusal["reason"] for stored in (tally, second_hand)] == ["duplicate_file"] * 2
    saved("rows.csv", cells((0.8, 150, 2)))
    assert cli(tally, "rows.csv").report["selective_risk"]["rows"] == 250


def test_shared_labels_are_no_overlap_however_many_answers_are_missing(cli):
    whole = answers(400, first_id=0).with_columns(backend=pl.lit("a"))
    saved("labels.csv", whole.select("id", "correct"))
    blank = pl.when(pl.col("id") % 2 == 0).then("confidence")
    (
        saved("rows.csv", whole.head(300).drop("correct").with_columns(blank)),
        saved("held.csv", whole.tail(100).drop("correct")),
    )
    run = cli(
        "rows.csv",
        "data.labels=labels.csv",
        "holdout.labels=labels.csv",
        "data.missing=count",
        "holdout.paths=held.csv",
    )
    assert [item["holds"] for item in run.report["inputs"]] == ["answers", "labels"]


def test_a_holdout_that_accepts_nothing_is_untested(cli):
    run = cli(
        saved("rows.csv", cells((0.99, 500, 0), (0.4, 99, 60))),
        f"holdout.paths={saved('held.csv', cells((0.4, 50, 9)))}",
    )
    assert run.report["holdout"]["groups"][0]["consistent"] is None and run.report["served"][0]["threshold"] == 0.99
    assert "Holdout: untested" in run.stdout and "| untested |" in run.page


@pytest.mark.parametrize(("questions", "is_asked"), [(40, True), (4, False), (390, False)])
def test_a_column_of_many_questions_that_all_come_back_is_asked_about(cli, questions, is_asked):
    run = cli(saved("rows.csv", answers(400, question=np.arange(400) % questions)))
    assert (run.code, "columns.cluster=question" in run.stderr) == (2 * is_asked, is_asked)
    named = cli("rows.csv", "columns.id=question", "clusters.count=once")
    assert named.report["selective_risk"]["groups"][0]["independent_rows"] == questions
