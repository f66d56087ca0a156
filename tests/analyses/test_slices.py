"""The accepted error by the values of a column."""

import json

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved
from scipy.stats import binomtest

import harn_eval
from harn_eval import limits

MIXED = pl.concat(
    [
        cells((0.99, 2000, 10), (0.3, 100, 60), site="north"),
        cells((0.99, 40, 20), site="south"),
        cells((0.99, 30, 3), site="west"),
    ]
)


def sliced(rows, **options):
    report = harn_eval.evaluate(rows, {"slices": ["site"], "thresholds": [0.9]} | options)
    return report, {own.value: own for own in report.slices.groups[0].values}


def test_counts_intervals_and_the_mark_agree_with_scipy():
    report, found = sliced(MIXED)
    assert [(own.rows, own.accepted, own.errors, own.all_errors) for own in found.values()] == [
        (40, 40, 20, 20),
        (2100, 2000, 10, 70),
        (30, 30, 3, 3),
    ]
    for own in found.values():
        test = binomtest(own.errors, own.accepted, 0.05, alternative="greater")
        assert own.above_target == (test.pvalue <= 0.05 / 3) == (own.value == "south")
        assert own.interval == pytest.approx(binomtest(own.errors, own.accepted).proportion_ci(method="wilson"))
    first_screen = report.to_markdown().partition("\n## ")[0]
    assert "Where site is south" in first_screen and "50.0% (20 of 40)" in first_screen
    assert first_screen.index("group_by=[site]") < first_screen.index("**Accept") and "west" not in first_screen


@pytest.mark.parametrize("cluster_rows", [1, 10])
def test_slices_at_the_target_are_seldom_marked_although_whole_clusters_err(cluster_rows):
    random, marked = np.random.default_rng(0), 0
    cluster = np.repeat(np.arange(1200), cluster_rows)
    for _ in range(30):
        wrong = (random.random(1200) < 0.2) & (np.arange(1200) < 600)
        site = np.where(cluster < 600, cluster % 20, -1)
        rows = {"confidence": np.full(len(cluster), 0.95), "correct": ~wrong[cluster], "site": site, "cluster": cluster}
        report, found = sliced(rows, target_error=0.2)
        assert report.served[0].threshold == 0.9
        marked += any(own.above_target for own in found.values())
    assert marked <= 4  # Tests by row would mark nearly every clustered draw.


def test_a_cluster_over_the_cap_is_not_accepted_and_one_bad_cluster_is_noise():
    rows = cells((0.99, 3000, 0), site="north").with_columns(cluster=pl.int_range(3000) // 3)
    rows = pl.concat(
        [rows, cells((0.99, 50, 50), site="south", cluster=-1), cells((0.99, 3, 3), site="west", cluster=-2)],
        how="vertical_relaxed",
    )
    report, found = sliced(rows, clusters={"max_rows": 3})
    assert (found["south"].accepted, found["south"].all_errors, found["west"].errors) == (0, 50, 3)
    assert not any(own.above_target for own in found.values()) and found["west"].interval is None
    assert sum(own.accepted for own in found.values()) == report.selective_risk.groups[0].recommendation.accepted


def test_graded_rows_lose_credit_and_a_group_has_its_own_target():
    rows = MIXED.with_columns(grade=0.5 + pl.col("correct") / 2, backend=pl.lit("a")).drop("correct")
    report, found = sliced(rows, columns={"credit": "grade"})
    assert (found["south"].errors, found["south"].above_target) == (10, True)
    assert "Credit lost: 25.0% (of 40)" in report.to_markdown()
    own = [{"backend": "a", "target_error": 0.3}]
    assert not sliced(rows, columns={"credit": "grade"}, groups=own)[1]["south"].above_target


def test_a_withdrawn_threshold_accepts_nothing():
    held = saved("held.csv", cells((0.99, 500, 250), site="north"))
    report, found = sliced(MIXED, holdout={"paths": [held]})
    assert report.served[0].withdrawn and not any(own.accepted or own.above_target for own in found.values())


def test_a_row_with_no_label_is_no_error():
    rows = pl.concat([MIXED, cells((0.99, 15, 0), site="east").with_columns(correct=None)], how="vertical_relaxed")
    east = sliced(rows, data={"unlabelled": "pending"})[1]["east"]
    assert (east.accepted, east.labelled, east.errors, east.above_target) == (15, 0, 0, False)


def test_a_slice_of_the_label_is_not_offered_as_a_group():
    rows = MIXED.select("confidence", expected="site", predicted=pl.when("correct").then("site").otherwise(pl.lit("x")))
    page = sliced(rows, slices=["expected"])[0].to_markdown()
    assert "Where expected is south" in page and "group_by" not in page


@pytest.mark.parametrize("method", ["bonferroni", "staircase", "sequential"])
@pytest.mark.parametrize("columns", [{}, {"cluster": "page"}])
def test_slices_change_no_certificate(method, columns):
    rows = answers(3000, site=np.arange(3000) % 7, page=np.arange(3000) // 3)
    options = {"method": method, "columns": columns, "target_error": 0.15}
    plain, by_site = (harn_eval.evaluate(rows, options | more) for more in ({}, {"slices": ["site"]}))
    assert plain.served[0].threshold is not None and plain.slices is None
    assert (plain.served, plain.selective_risk.groups) == (by_site.served, by_site.selective_risk.groups)


def test_slices_are_one_family_of_a_sweep_and_come_back_from_the_tally(cli):
    run = cli("-m", saved("rows.csv", MIXED), "slices=[],[site]")
    assert json.loads((run.folder / "summary.json").read_bytes())["families"] == 1
    job = run.folder / "1"
    assert cli(job / "tally.parquet").report["slices"] == json.loads((job / "report.json").read_bytes())["slices"]
    assert cli("mode=verify", f"run={job}").code == 0
    assert "made without the slices" in cli(run.folder / "0/tally.parquet", "slices=[site]").refusal["detail"]


def test_too_many_values_are_refused():
    rows = answers(limits.SLICE_VALUES + 1, site=np.arange(limits.SLICE_VALUES + 1))
    assert "'site' has over 1,000 values" in harn_eval.evaluate(rows, {"slices": ["site"]}).detail


def test_the_fields_of_an_extraction_are_sliced_unasked(save_records):
    for number in range(30):
        save_records(f"truth/{number}.json", {"name": "a", "date": "b", "total": "c"})
        values = {"name": "a", "date": "b", "total": "x"}
        save_records(
            f"out/{number}.json", {key: {"_value": value, "_confidence": 0.9} for key, value in values.items()}
        )
    options = {"data.truth": "truth"}
    (group,) = harn_eval.evaluate("out", options).slices.groups
    assert (group.column, group.hotspot, group.value_count) == ("field", "total", 3)
    assert harn_eval.evaluate("out", options | {"slices": []}).slices is None
