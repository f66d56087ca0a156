import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_answers import certified, drawn, quick, tallied

import harn_eval

TEN = [step / 10 for step in range(10)]


def only(rows, **options):
    (group,) = certified(rows, **options).groups
    return group


def in_groups(*names, rows):
    return {name: values * len(names) for name, values in rows.items()} | {
        "backend": np.repeat(names, len(rows["correct"]))
    }


def test_59_clean_rows_certify_one_threshold_and_58_do_not():
    chosen = only(tallied((0.9, 59, 0)), thresholds=[0.9]).recommendation
    assert (chosen.threshold, chosen.accepted, chosen.errors, chosen.coverage) == (0.9, 59, 0, 1)
    assert chosen.error_upper_bound == pytest.approx(0.049508, abs=1e-6)
    assert only(tallied((0.9, 58, 0)), thresholds=[0.9]).recommendation.reason == "risk_not_certified"


def test_ten_thresholds_need_104_clean_rows():
    group = only(tallied((0.9, 59, 0)), thresholds=TEN)
    assert group.recommendation.reason == "risk_not_certified"
    assert group.candidates[0].error_upper_bound == pytest.approx(0.085888, abs=1e-6)
    assert (group.advice.labels_needed, group.advice.fewest_possible) == (104, 104)
    assert only(tallied((0.9, 104, 0)), thresholds=TEN).advice is None


def test_the_most_accepted_rows_win():
    group = only(tallied((0.95, 100, 0), (0.85, 300, 4)), thresholds=[0.9, 0.8])
    assert [point.error_upper_bound for point in group.candidates] == pytest.approx([0.025405, 0.036217], abs=1e-6)
    assert (group.recommendation.threshold, group.recommendation.errors) == (0.8, 4)


def test_equal_coverage_goes_to_the_lower_threshold():
    assert only(tallied((0.95, 200, 0)), thresholds=[0.9, 0.5, 0.7]).recommendation.threshold == 0.5


def test_the_fine_grid_holds_its_decimals_exactly():
    chosen = only(tallied((0.95, 200, 0), (0.94, 200, 200)), grid="fine").recommendation
    assert (chosen.threshold, chosen.coverage) == (0.95, 0.5)


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
def test_no_threshold_splits_a_tie(method):
    rows = {"confidence": [0.9] * 200, "correct": [True] * 100 + [False] * 100}
    group = only(rows, grid="fine", method=method)
    assert group.recommendation.reason == "risk_not_certified"
    assert group.advice.labels_needed is None


def test_a_grid_above_every_score_accepts_nothing():
    group = only(tallied((0.5, 100, 0)), thresholds=[0.9])
    assert group.recommendation.reason == "no_accepted_rows"
    assert (group.candidates[0].error_upper_bound, group.candidates[0].certified) == (1, False)
    assert group.advice.smallest_target is None


def test_duplicate_thresholds_and_groups_each_cost_a_test():
    report = certified(in_groups("a", "b", rows=tallied((0.9, 59, 0))), thresholds=[0.9] * 5)
    assert report.family_size == 10
    assert report.groups[1].candidates[0].error_upper_bound == pytest.approx(0.085888, abs=1e-6)


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
def test_abstentions_lower_coverage_and_are_never_accepted(method):
    rows = tallied((0.9, 150, 0), (0.9, 50, 50), abstained=[False] * 150 + [True] * 50)
    chosen = only(rows, thresholds=[0], method=method).recommendation
    assert (chosen.accepted, chosen.errors, chosen.coverage) == (150, 0, 0.75)


def test_a_declared_group_with_no_rows_counts_in_the_family():
    rows = in_groups("a", rows=tallied((0.9, 59, 0)))
    report = certified(rows, thresholds=[0.9], groups=[{"backend": "b"}, {"backend": "a"}])
    assert report.family_size == 2
    assert [(group.backend, group.rows, group.recommendation.reason) for group in report.groups] == [
        ("a", 59, "risk_not_certified"),
        ("b", 0, "no_accepted_rows"),
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"groups": [{"backend": "b"}]}, "undeclared_group"),
        ({"groups": [{"tier": "a"}]}, "invalid_options"),
        ({"groups": []}, "empty_family"),
        ({"thresholds": []}, "empty_family"),
    ],
)
def test_a_family_that_does_not_fit_the_rows_is_refused(options, reason):
    rows = in_groups("a", rows=tallied((0.9, 5, 0)))
    assert harn_eval.selective_risk_report(rows, {"thresholds": [0.9]} | options).reason == reason


def test_budgets_share_the_bounds_of_bonferroni():
    rows, grid = tallied((0.99, 1000, 0), (0.8, 1000, 50)), [0.5, 0.9]
    group = only(rows, thresholds=grid, budgets={"act": 0.01, "verify": 0.05, "never": 0.001})
    assert group.candidates == only(rows, thresholds=grid).candidates
    assert group.budgets["act"].recommendation.threshold == 0.9
    assert group.budgets["verify"].recommendation.threshold == 0.5
    assert group.budgets["never"].recommendation.kind == "no_threshold"


def test_the_smallest_target_of_the_advice_is_exactly_enough():
    rows = drawn(1, 300)
    smallest = only(rows, thresholds=TEN, target_error=0.01).advice.smallest_target
    assert only(rows, thresholds=TEN, target_error=smallest).recommendation.kind == "threshold"
    assert only(rows, thresholds=TEN, target_error=np.nextafter(smallest, 0)).recommendation.kind == "no_threshold"


def test_the_labels_of_the_advice_are_about_enough():
    def group(scale):
        return only(tallied((0.9, 50 * scale, scale), (0.2, 50 * scale, 25 * scale)), thresholds=[0.1, 0.8])

    hundreds = -(-group(1).advice.labels_needed // 100)
    assert group(hundreds).recommendation.kind == "threshold"
    assert group(hundreds - 1).recommendation.kind == "no_threshold"


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
def test_advice_names_a_target_that_certifies(method):
    rows = drawn(2, 300)
    smallest = only(rows, grid="standard", method=method, target_error=0.01).advice.smallest_target
    assert only(rows, grid="standard", method=method, target_error=smallest).recommendation.kind == "threshold"


@pytest.mark.parametrize("size", [3, 30, 100, 300, 1000])
@pytest.mark.parametrize("outcome", ["credit", "correct"])
def test_the_advice_of_the_fallback_chain_names_the_first_round_target_that_certifies(size, outcome, monkeypatch):
    monkeypatch.setattr("harn_eval.limits.STAIRCASE_ROWS", 0)
    random = np.random.default_rng(size)
    confidence = random.random(size)
    credit = random.beta(1 + 9 * confidence**4, 1)
    rows = {"confidence": confidence, outcome: credit if outcome == "credit" else credit > 0.4}

    def group(target):
        return only(rows, method="staircase", columns={outcome: outcome}, target_error=target)

    looser = (0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75)
    first = next((target for target in looser if group(target).recommendation.kind == "threshold"), None)
    assert group(0.01).advice.smallest_target == first
    assert (first is None) == (size == 3)


@quick(25)
@given(st.integers(0, 999), st.lists(st.floats(0.02, 0.6), min_size=2, max_size=5))
def test_loosening_the_target_never_raises_the_threshold(seed, targets):
    budgets = {f"b{number}": target for number, target in enumerate(sorted(targets))}
    group = only(drawn(seed, 400, 2), grid="fine", budgets=budgets)
    chosen = [getattr(group.budgets[name].recommendation, "threshold", 2) for name in budgets]
    assert chosen == sorted(chosen, reverse=True)


def test_the_staircase_accepts_all_where_its_lowest_score_passes():
    report = certified(tallied((0.9, 100, 4), (0.6, 100, 8)), method="staircase", target_error=0.1)
    chosen = report.groups[0].recommendation
    assert report.contract == "harn_eval.staircase.v1"
    assert (chosen.threshold, chosen.accepted, chosen.errors, chosen.error_upper_bound) == (0, 200, 12, 0.1)
    failed = only(tallied((0.9, 100, 5), (0.6, 100, 7)), method="staircase", target_error=0.1)
    assert failed.recommendation.kind == "no_threshold"


def test_the_staircase_divides_delta_among_groups_and_distinct_targets():
    def report(rows):
        options = {"method": "staircase", "budgets": {"same": 0.05, "loose": 0.2}}
        return certified(in_groups("a", "b", rows=tallied((0.9, rows, 0))), **options)

    # 0.95^86 is the first power under delta / 4.
    assert report(86).family_size == 4
    assert [group.recommendation.kind for group in report(86).groups] == ["threshold"] * 2
    assert [group.recommendation.kind for group in report(85).groups] == ["no_threshold"] * 2
    assert report(85).groups[0].budgets["loose"].recommendation.error_upper_bound == 0.2


def test_the_staircase_is_designed_for_the_abstentions_too():
    """How many rows answer is not known in advance, so the design may not depend on it."""
    for rows, kind in ((37, "threshold"), (36, "no_threshold")):
        table = tallied((0.9, 200, 0), abstained=np.arange(200) >= rows)
        assert only(table, method="staircase", target_error=0.1).recommendation.kind == kind


def test_a_sweep_divides_delta_among_its_families(cli, tmp_path):
    (tmp_path / "clean.csv").write_text("confidence,correct\n" + "0.9,true\n" * 59)
    run = cli("clean.csv", "-m", "thresholds=[0.8],[0.9]")
    for job in json.loads((run.folder / "summary.json").read_bytes())["jobs"]:
        (group,) = job["groups"]
        assert (group["recommendation"]["kind"], group["joint_recommendation"]["kind"]) == ("threshold", "no_threshold")


@pytest.mark.parametrize("seed", range(8))
def test_the_labels_needed_for_clusters_are_those_of_the_best_threshold(seed):
    rows, level = drawn(seed, 120) | {"page": np.arange(120) // 4}, 0.001

    def needed(thresholds):
        options = {"columns": {"cluster": "page"}, "target_error": 0.2, "delta": level * len(thresholds)}
        return only(rows, thresholds=thresholds, **options).advice.labels_needed

    assert needed(TEN) == min(filter(None, (needed([threshold]) for threshold in TEN)))


@pytest.mark.parametrize("weights", [{}, {"columns.weight": "w", "data.max_weight": 2}])
def test_a_declared_group_with_no_clusters_is_told_how_many_it_needs(weights):
    page = np.arange(120) // 4
    rows = drawn(0, 120) | {"page": page, "w": 1 + page % 2, "question_id": ["a"] * 120}
    options = {"columns.cluster": "page", "groups": [{"question_id": "a"}, {"question_id": "b"}], "target_error": 0.1}
    _, empty = harn_eval.evaluate(rows, options | weights, clusters={"max_rows": 10}).selective_risk.groups
    assert empty.rows == 0 and empty.advice.fewest_possible >= np.log(0.05) / np.log(0.9)
