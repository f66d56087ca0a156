import numpy as np
import pytest
from made_answers import calibrated, drawn, tallied
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss, roc_auc_score

from harn_eval.stats.counts import Counts


@pytest.mark.parametrize(
    ("confidence", "correct", "expected"),
    [
        ([0.92, 1], [1, 0], {"expected_calibration_error": 0.46}),
        ([0, 0.8], [1, 1], {"expected_calibration_error": 0.6, "auroc": None, "auroc_binned": None}),
        ([1, 1, 1, 1], [1, 1, 1, 1], {"expected_calibration_error": 0, "ece_midpoint": 0.05}),
        ([0.3, 0.35], [1, 0], {"expected_calibration_error": 0.175, "bin_coverage": 1}),
        ([0.9] * 4, [1, 0, 0, 0], {"ece_equal_mass": 0.65, "bin_coverage": 1}),
        ([0.9, 0.7], [1, 1], {"brier": 0.05, "mean_confidence": 0.8}),
    ],
)
def test_known_answers(confidence, correct, expected):
    group = calibrated({"confidence": np.array(confidence, float), "correct": correct})
    assert {name: getattr(group, name) for name in expected} == pytest.approx(expected)


def test_a_calibrated_score_and_its_threshold_row():
    group = calibrated(tallied((0.95, 20, 1), (0.55, 20, 9)), thresholds=[0.9])
    assert group.expected_calibration_error == pytest.approx(0)
    assert dict(group.thresholds[0]) == {
        "threshold": 0.9,
        "accepted": 20,
        "withheld": 20,
        "coverage": 0.5,
        "false_accept": 1,
        "false_accept_rate": 0.05,
        "false_reject": 11,
        "false_reject_rate": 0.55,
    }
    assert [item.accuracy for item in group.bins] == [None] * 5 + [0.55] + [None] * 3 + [0.95]
    assert group.bins[5].accuracy_interval == pytest.approx(tuple(binomtest(11, 20).proportion_ci(method="wilson")))


def test_an_edge_belongs_to_the_bin_above_it_and_one_to_the_last():
    group = calibrated(tallied(*((step / 10, step + 1, 0) for step in range(11))))
    assert [item.rows for item in group.bins] == [1, 2, 3, 4, 5, 6, 7, 8, 9, 21]


def test_abstentions_are_withheld_but_are_no_false_rejects():
    rows = tallied((0.9, 6, 1), (0.5, 2, 1), (0.9, 2, 0), abstained=[False] * 8 + [True] * 2)
    group = calibrated(rows, thresholds=[0.9])
    (row,) = group.thresholds
    assert (group.rows, group.scored_rows, group.abstained_rows, group.accuracy) == (10, 8, 2, 0.75)
    assert (row.withheld, row.coverage, row.false_reject, row.false_reject_rate) == (4, 0.6, 1, 0.25)


@pytest.mark.parametrize(("rows", "decimals"), [(500, 1), (500, 2), (6000, None)])
def test_auroc_and_brier_agree_with_scikit_learn(rows, decimals):
    table = drawn(3, rows, decimals)
    confidence, correct, group = table["confidence"], table["correct"], calibrated(table)
    assert group.auroc == pytest.approx(roc_auc_score(correct, confidence), abs=1e-12)
    assert group.brier == pytest.approx(brier_score_loss(correct, confidence), abs=1e-12)
    bins = np.digitize(confidence, np.arange(1, 10) / 10)
    assert group.auroc_binned == pytest.approx(roc_auc_score(correct, bins), abs=1e-12)


def test_equal_mass_bins_are_the_deciles():
    table = drawn(4, 200)
    gaps = (table["correct"] - table["confidence"])[np.argsort(table["confidence"])].reshape(10, 20)
    assert calibrated(table).ece_equal_mass == pytest.approx(np.abs(gaps.mean(axis=1)).mean())


@pytest.mark.parametrize("size", [50, 5000])
def test_a_threshold_accepts_a_score_equal_to_it(size):
    table = drawn(5, size)
    score, wrong = table["confidence"], ~table["correct"]
    thresholds = np.array([0, 1, score.min(), score.max(), *score[:20]])
    rows, errors = Counts.of(score, np.ones(size), wrong).accepted(thresholds)
    assert rows.tolist() == [(score >= threshold).sum() for threshold in thresholds]
    assert errors.tolist() == [wrong[score >= threshold].sum() for threshold in thresholds]


def test_the_power_floor():
    rows = {"confidence": [0.9, 0.8], "correct": [1, 1], "count": [8000, 820]}
    floor = calibrated(rows, columns={"count": "count"}).power_floor
    assert floor.accuracy_at_least == pytest.approx(0.999565, abs=5e-7)
    assert (round(floor.one_error_in), round(floor.expected_errors, 2)) == (2297, 3.84)
    assert round(floor.rows_for_100_errors, -4) == 230_000
    assert calibrated(tallied((0.9, 50, 1))).power_floor is None


@pytest.mark.parametrize(
    ("cells", "target", "above", "accepted"),
    [
        ([(0.9, 18, 0)], 0.05, None, 0),
        ([(0.9, 19, 0)], 0.05, None, 19),
        ([(0.9, 17, 0), (0.5, 2, 1)], 0.05, 0.5, 17),
        ([(0.9, 36, 0), (0.7, 1, 1), (0.6, 1, 0), (0.5, 1, 1)], 0.05, 0.5, 38),
        ([(0.9, 35, 0), (0.7, 1, 1), (0.6, 1, 0), (0.5, 1, 1)], 0.05, 0.7, 35),
        ([(1.0, 19, 1)], 0.05, None, 0),
        ([(0.9, 99, 28)], 0.29, None, 99),
    ],
)
def test_the_marginal_threshold(cells, target, above, accepted):
    marginal = calibrated(tallied(*cells), target_error=target).recommendation
    assert (marginal.strictly_above, marginal.accepted) == (above, accepted)
    assert marginal.kind == ("threshold" if accepted else "no_threshold")


def test_the_marginal_promise_holds_for_each_row_left_out():
    table, misses = drawn(6, 40), 0
    for row in range(40):
        rest = {name: np.delete(values, row) for name, values in table.items()}
        threshold = calibrated(rest, target_error=0.1).recommendation.threshold
        misses += table["confidence"][row] >= threshold and not table["correct"][row]
    assert misses == 4


def test_level_error_counts_steps_of_the_declared_order():
    rows = {
        "expected": ["low", "low", "high", "mid"],
        "predicted": ["low", "high", "mid", "mid"],
        "confidence": [0.9] * 4,
        "count": [1, 2, 1, 1],
    }
    counted = {"columns": {"count": "count"}}
    assert calibrated(rows, level_order=["low", "mid", "high"], **counted).mean_absolute_level_error == 1
    assert calibrated(rows, **counted).mean_absolute_level_error is None


def test_cost_and_latency_are_nearest_ranks_of_the_rows_that_have_them():
    rows = tallied((0.9, 11, 0), cost=[None, *range(1, 11)], latency_ms=range(11, 0, -1), abstained=[0] * 10 + [1])
    group = calibrated({name: list(values) for name, values in rows.items()})
    assert dict(group.cost_usd) == {"rows": 10, "p50": 5, "p90": 9, "max": 10}
    assert dict(group.latency_ms) == {"rows": 11, "p50": 6, "p90": 10, "max": 11}
    assert dict(calibrated(tallied((0.9, 2, 0))).cost_usd) == {"rows": 0, "p50": None, "p90": None, "max": None}


def test_a_row_in_the_wrong_equal_mass_bin_would_show():
    # Right and wrong pairs alternate, so within any other cut the gaps would cancel.
    rows = {"confidence": np.linspace(0.4, 0.6, 20), "correct": np.arange(20) // 2 % 2}
    assert calibrated(rows).ece_equal_mass == pytest.approx(np.abs(rows["correct"] - rows["confidence"]).mean())
