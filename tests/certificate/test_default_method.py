import json
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, saved
from scipy.stats import multinomial

import harn_eval
from harn_eval.stats.staircase_design import make_design
from harn_eval.study.options import study_from


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "staircase"),
        ({"thresholds": [0.9]}, "bonferroni"),
        ({"grid": "standard"}, "bonferroni"),
        ({"budgets": {"a": 0.01, "b": 0.02, "c": 0.03, "same": 0.05}}, "staircase"),
        ({"budgets": {"a": 0.01, "b": 0.02, "c": 0.03, "d": 0.04}}, "bonferroni"),
        ({"method": "staircase", "grid": "standard"}, "staircase"),
    ],
)
def test_the_default_follows_the_grid_and_the_targets(options, method):
    assert study_from(options).method == method


def test_a_lock_keeps_its_method_and_the_run_records_it(cli):
    saved("rows.csv", answers(500))
    Path("study.yaml").write_text("data: {paths: [rows.csv]}\n")
    assert cli("study.yaml").report["study"]["method"] == "staircase"
    assert cli("study.yaml", "method=bonferroni", "mode=declare").code == 0
    assert json.loads(Path("study.lock.json").read_bytes())["choices"]["method"] == "bonferroni"
    run = cli("study.yaml")
    assert (run.report["plan"]["status"], run.report["study"]["method"]) == ("declared", "bonferroni")
    assert "method: bonferroni" in (run.folder / "study.yaml").read_text()
    assert cli("study.yaml", "method=staircase").report["plan"]["deviations"] == ["method"]
    from_python = harn_eval.evaluate(None, "study.yaml")
    assert (from_python.plan.status, from_python.study["method"]) == ("declared", "bonferroni")


def test_a_grid_on_the_command_line_counts_even_if_it_is_the_default_one(cli):
    saved("rows.csv", answers(500))
    assert cli("rows.csv", "grid=standard").report["study"]["method"] == "bonferroni"


def test_labelling_that_began_under_bonferroni_goes_on_under_it(cli):
    pl.DataFrame({"id": range(400), "confidence": np.linspace(0.5, 1, 400), "correct": None}).write_csv("pool.csv")
    first = cli("pool.csv", "data.unlabelled=pending", "method=bonferroni")
    sheet = pl.read_csv(first.folder / "label_next.csv", infer_schema=False)
    sheet.with_columns(correct=True).write_csv("labels.csv")
    again = ("pool.csv", "data.unlabelled=pending", "data.labels=labels.csv")
    assert cli(*again).report["study"]["method"] == "bonferroni"
    assert cli(*again, "method=staircase").refusal["reason"] == "changed_plan"


def counted(scores, correct, counts, **options):
    rows = pl.DataFrame({"confidence": scores, "correct": correct, "n": counts}).filter(pl.col("n") > 0)
    return harn_eval.evaluate(rows, {"columns.count": "n"} | options)


def test_the_threshold_is_a_short_number_in_the_gap_or_zero():
    assert counted([0.97318264, 0.9730001], [True, False], [200, 100]).served[0].threshold == 0.9731
    assert counted([0.97318264, 0.9731820], [True, False], [200, 100]).served[0].threshold == 0.9731826
    assert counted([0.97318264, 0.5], [True, True], [200, 100]).served[0].threshold == 0


@pytest.mark.slow
@pytest.mark.parametrize(("size", "low_share", "least"), [(59, 0, 0.048), (200, 0, 0.02), (62, 0.02, 0.035)])
def test_wrong_rows_that_hide_in_the_gap_make_few_certificates_false(size, low_share, least):
    """An exact sum. The middle score is rare and always wrong, and accepting it takes the error just past 5%."""
    scores, correct = [0.90004, 0.90001, 0.1], [True, False, False]
    shares = np.array([0.9499 * (1 - low_share), 0.0501 * (1 - low_share), low_share])
    false = 0.0
    for middle, low in product(range(8), range(8 if low_share else 1)):
        counts = [size - middle - low, middle, low]
        served = shares * counted(scores, correct, counts).policy().accepts({"confidence": scores})
        if served[1:].sum() > 0.05 * served.sum():
            false += multinomial.pmf(counts, size, shares)
    assert least < false <= 0.05


def test_a_group_that_is_too_large_for_the_staircase_gets_the_chain():
    rows = ([0.995, 0.975, 0.965, 0.5], [True, False, False, True], [10**9, 4 * 10**7, 4 * 10**7, 10])
    (group,) = counted(*rows).selective_risk.groups
    assert (group.multiplicity, group.recommendation.threshold) == ("fallback_chain", 0.97)


def test_many_groups_share_few_designs():
    sizes = np.arange(300, 400)
    make_design.cache_clear()
    rows = {"question_id": sizes, "confidence": np.full(100, 0.9), "correct": np.full(100, True), "n": sizes}
    report = harn_eval.evaluate(rows, {"columns.count": "n"})
    assert make_design.cache_info().misses == 3 and all(rule.coverage == 1 for rule in report.served)
