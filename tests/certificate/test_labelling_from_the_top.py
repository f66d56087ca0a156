import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_answers import drawn, evaluated, quick, tallied


def thresholds(report):
    return [
        (getattr(chosen, "threshold", None), getattr(chosen, "accepted", None))
        for group in report.selective_risk.groups
        for chosen in (group.recommendation, *(budget.recommendation for budget in group.budgets.values()))
    ]


def partly(rows, known, **options):
    correct = [bool(right) if seen else None for right, seen in zip(rows["correct"], known, strict=True)]
    return evaluated(rows | {"correct": correct}, data={"unlabelled": "pending", "label_batch": 40}, **options)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
@pytest.mark.parametrize("clustered", [False, True])
@quick(5)
@given(st.integers(0, 999), st.sampled_from([1, 3]), st.sampled_from([None, {"loose": 0.2}]), st.booleans())
def test_labelling_from_the_top_ends_at_the_certificate_of_all_labels(
    method, clustered, seed, decimals, budgets, grouped
):
    size = 1500 if clustered else 500
    rows = drawn(seed, size, decimals, 0.4) | {"id": np.arange(size), "abstained": np.arange(size) % 50 == 0}
    rows |= {"cluster": np.arange(size) // 3} if clustered else {}
    rows |= {"question_id": np.arange(size) * 2 // size} if grouped else {}
    options, known = {"method": method, "target_error": 0.15, "budgets": budgets}, np.zeros(size, bool)
    final = thresholds(evaluated(rows, **options))
    while not (report := partly(rows, known, **options)).labelling.done:
        for (_, so_far), (_, at_last) in zip(thresholds(report), final, strict=True):
            assert (so_far or 0) <= (at_last or 0)
        asked = report.label_next()["id"].cast(int).to_numpy()
        assert len(asked) and not known[asked].any()
        known[asked] = True
    assert thresholds(report) == final
    assert report.label_next().is_empty()
    assert known.sum() < 0.99 * size


def test_rows_that_tie_within_a_cluster_are_all_labelled():
    rows = drawn(1, 600, error_rate=0.1) | {"confidence": np.full(600, 0.9), "cluster": np.arange(600) // 4}
    options, known = {"thresholds": [0.9], "target_error": 0.2}, np.zeros(600, bool)
    while not (report := partly(rows, known, **options)).labelling.done:
        asked = report.label_next().to_series(0).to_numpy() - 1
        assert len(asked) and not known[asked].any()
        known[asked] = True
    assert thresholds(report) == thresholds(evaluated(rows, **options)) == [(0.9, 600)]


def test_a_pending_row_is_an_error_and_biased_figures_are_left_out():
    report = partly(tallied((0.9, 100, 0), (0.5, 100, 0)), np.arange(200) < 100, thresholds=[0.5, 0.9])
    (group,), (progress,) = report.calibration.groups, report.labelling.groups
    assert [point.errors for point in report.selective_risk.groups[0].candidates] == [100, 0]
    assert (progress.labelled, progress.pending, progress.best_coverage, progress.done) == (100, 100, 1, False)
    assert group.left_out and (group.accuracy, group.auroc, group.recommendation.threshold) == (None, None, None)
    assert (report.risk_coverage, report.review, report.accounting.groups[0].errors) == (None, None, 0)
    assert report.label_next()["confidence"].to_list() == [0.5] * 40


def test_a_batch_reaches_down_to_the_loosest_open_budget():
    rows, known = tallied((0.9, 100, 0), (0.5, 100, 10)), np.arange(200) % 100 >= 10
    rows["correct"][110:118] = [False] * 8
    report = partly(rows, known, thresholds=[0.5, 0.9], budgets={"loose": 0.1})
    assert report.label_next()["confidence"].to_list() == [0.9] * 10 + [0.5] * 10
