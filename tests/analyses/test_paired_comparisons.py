import numpy as np
import pytest
from made_answers import INTERVALS, calibrated, curve, drawn, evaluated, tallied
from scipy.stats import t

import harn_eval
from harn_eval.analyses import comparisons
from harn_eval.stats.resample import deal_rows_into_blocks, jackknife_variance


def side_by_side(**backends):
    tables = [
        {"id": np.arange(len(rows["correct"])), "backend": np.full(len(rows["correct"]), name)} | rows
        for name, rows in backends.items()
    ]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def differences(comparison):
    return {difference.metric: difference for difference in comparison.differences}


def sharp_and_blind(size):
    rows = drawn(1, size, error_rate=0.5)
    return rows, rows | {"confidence": 1 - rows["confidence"]}


def test_an_id_that_one_backend_lacks_is_missing_for_it():
    first, second = drawn(1, 60), drawn(2, 40) | {"id": np.arange(30, 70)}
    section = evaluated(side_by_side(a=first, b=second)).risk_coverage
    assert [(group.eligible, group.missing, group.answered) for group in section.groups] == [(70, 10, 60), (70, 30, 40)]
    (comparison,) = section.comparisons
    common = {name: values[30:] for name, values in first.items()}
    found, alone = differences(comparison), calibrated(common)
    assert (comparison.items, comparison.paired_by, comparison.axis) == (30, "id", "backend")
    assert {metric: difference.first for metric, difference in found.items()} == pytest.approx(
        {
            "aurc": curve(common).aurc,
            "auroc": alone.auroc,
            "ece": alone.expected_calibration_error,
            "brier": alone.brier,
        }
    )


@pytest.mark.parametrize("names", ["ab", "abc"])
@pytest.mark.parametrize("cluster_size", [1, 4])
def test_the_brier_interval_is_the_paired_t_interval_corrected_for_all_differences(names, cluster_size):
    backends = {name: drawn(seed, 120) | {"cluster": np.arange(120) // cluster_size} for seed, name in enumerate(names)}
    found = evaluated(side_by_side(**backends)).risk_coverage.comparisons
    first, second = ((backends[name]["confidence"] - backends[name]["correct"]) ** 2 for name in "ab")
    gaps = (first - second).reshape(-1, cluster_size).mean(axis=1)
    width = t.ppf(1 - 0.025 / (4 * len(found)), len(gaps) - 1) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    assert len(found) == {"ab": 1, "abc": 3}[names]
    assert differences(found[0])["brier"].interval == pytest.approx((gaps.mean() - width, gaps.mean() + width))


def test_the_better_model_is_named_on_every_metric():
    sharp, blind = sharp_and_blind(400)
    for rows, winner in ((side_by_side(a=sharp, b=blind), "first"), (side_by_side(a=blind, b=sharp), "second")):
        (comparison,) = evaluated(rows).risk_coverage.comparisons
        assert [difference.better for difference in comparison.differences] == [winner] * 4


def test_identical_models_differ_in_nothing():
    (comparison,) = evaluated(side_by_side(a=drawn(1, 99), b=drawn(1, 99))).risk_coverage.comparisons
    assert [(found.difference, found.better) for found in comparison.differences] == [(0, None)] * 4
    # That of ECE allows for the bias of each estimate.
    assert [found.interval for found in comparison.differences if found.metric != "ece"] == [(0, 0)] * 3


def test_the_bias_of_ece_decides_no_comparison():
    assert INTERVALS["ece_wins"](40, overconfidence=0) == 0 and INTERVALS["ece_wins"](10, overconfidence=0.15) == 1


@pytest.mark.parametrize(("clusters", "better"), [(19, None), (20, "first")])
def test_under_20_clusters_nothing_is_decided(clusters, better):
    sharp, blind = (rows | {"cluster": np.arange(400) % clusters} for rows in sharp_and_blind(400))
    (comparison,) = evaluated(side_by_side(a=sharp, b=blind)).risk_coverage.comparisons
    assert (comparison.descriptive, differences(comparison)["aurc"].better) == (better is None, better)


@pytest.mark.parametrize("count", [1, 5000])
def test_selectors_are_compared_on_the_same_rows(count):
    sharp, blind = sharp_and_blind(200)
    rows = sharp | {"other": blind["confidence"], "count": np.full(200, count)}
    section = evaluated(rows, columns={"count": "count"}, selectors=["other", "confidence"]).risk_coverage
    found = differences(section.comparisons[0])
    assert section.comparisons[0].items == 200 * count
    assert (found["aurc"].first, found["aurc"].second) == pytest.approx([group.aurc for group in section.groups])
    assert (found["aurc"].better, found["auroc"].better) == ("second", "second")
    # One score mirrors the other, so the difference is 1 - 2 AUROC and its interval about twice as wide.
    width = np.ptp(calibrated(rows, columns={"count": "count"}).auroc_interval)
    assert np.ptp(found["auroc"].interval) == pytest.approx(2 * width * 2.24 / 1.96, rel=0.2)


def test_kinds_of_question_that_reuse_ids_are_not_paired():
    rows = side_by_side(a=drawn(1, 50), b=drawn(2, 40))
    rows["question_id"] = rows.pop("backend")
    section = evaluated(rows).risk_coverage
    assert (section.comparisons, [group.eligible for group in section.groups]) == ([], [50, 40])
    assert len(evaluated(rows, compare_by=["question_id"]).risk_coverage.comparisons) == 1
    assert harn_eval.evaluate(rows, {"compare_by": ["tier"]}).reason == "invalid_options"


@pytest.mark.parametrize(("errors", "better"), [(4, None), (5, "first")])
def test_a_few_errors_that_happen_to_tie_decide_no_auroc(errors, better):
    low, high = tallied((0.9, 50, 0), (0.8, 50, errors)), tallied((0.9, 50, errors), (0.8, 50, 0))
    (comparison,) = evaluated(side_by_side(a=low, b=high)).risk_coverage.comparisons
    assert differences(comparison)["auroc"].better == better


def test_an_auroc_difference_has_the_degrees_of_freedom_of_its_rarer_class():
    rows = drawn(1, 60) | {"correct": np.arange(60) >= 6}
    other = rows | {"confidence": drawn(2, 60)["confidence"]}
    (comparison,) = evaluated(side_by_side(a=rows, b=other)).risk_coverage.comparisons
    correct = rows["correct"]
    first, second = (side["confidence"][correct][:, None] > side["confidence"][~correct] for side in (rows, other))
    gaps = first.astype(float) - second
    without = [np.delete(gaps, row, axis).mean() for axis in (0, 1) for row in range(gaps.shape[axis])]
    width = t.ppf(1 - 0.025 / 4, 5) * np.sqrt(59 * np.var(without))
    assert differences(comparison)["auroc"].interval == pytest.approx((gaps.mean() - width, gaps.mean() + width))


def test_better_is_set_exactly_where_the_interval_excludes_zero():
    backends = {name: drawn(seed, 200, error_rate=0.1 + seed / 15) for seed, name in enumerate("abcdef")}
    found = [d for pair in evaluated(side_by_side(**backends)).risk_coverage.comparisons for d in pair.differences]
    assert [d.better is None for d in found] == [d.interval[0] <= 0 <= d.interval[1] for d in found]
    assert 5 < sum(d.better is None for d in found) < len(found) - 5


def test_past_the_pair_limit_each_is_compared_with_the_best_as_widely_as_among_all(monkeypatch):
    backends = {name: drawn(seed, 200) for seed, name in enumerate("abcde")}
    backends["lucky"] = {"confidence": np.full(5, 0.9), "correct": np.ones(5, bool)}
    whole = evaluated(side_by_side(**backends)).risk_coverage
    monkeypatch.setattr(comparisons, "MOST_PAIRS", 14)
    part = evaluated(side_by_side(**backends)).risk_coverage
    best = min(whole.groups[:5], key=lambda group: group.aurc).key
    assert [pair.first.key for pair in part.comparisons] == [best] * 5
    assert whole.not_compared is None
    assert "15 pairs" in part.not_compared

    def width(section):
        pair = next(pair for pair in section.comparisons if best in (pair.first.key, pair.second.key))
        return np.ptp(differences(pair)["brier"].interval)

    assert width(whole) <= width(part) <= 1.02 * width(whole)


def test_each_backend_and_selector_is_measured_once(monkeypatch):
    calls, measures = [], comparisons._measure_metrics
    monkeypatch.setattr(comparisons, "_measure_metrics", lambda *given: calls.append(1) or measures(*given))
    assert len(evaluated(side_by_side(**{f"m{n}": drawn(n, 50) for n in range(8)})).risk_coverage.comparisons) == 28
    assert len(calls) == 8
    scores = {f"s{n}": drawn(n, 50)["confidence"] for n in range(6)}
    assert len(harn_eval.evaluate(drawn(0, 50) | scores, {"selectors": list(scores)}).risk_coverage.comparisons) == 15
    assert len(calls) == 8 + 6


def test_a_pair_does_not_depend_on_what_others_answered():
    backends = {name: drawn(seed, 90) | {"cluster": np.arange(90) // 3} for seed, name in enumerate("abcd")}
    backends["b"]["cluster"] = np.arange(90) // 2
    backends["c"] = {name: values[:61] for name, values in backends["c"].items()}
    for pair in evaluated(side_by_side(**backends)).risk_coverage.comparisons:
        names = (pair.first.key["backend"], pair.second.key["backend"])
        (alone,) = evaluated(side_by_side(**{name: backends[name] for name in names})).risk_coverage.comparisons
        assert pair.items == alone.items == (61 if "c" in names else 90)
        assert [d.difference for d in pair.differences] == [d.difference for d in alone.differences]
        wider = np.ptp(differences(pair)["brier"].interval) / np.ptp(differences(alone)["brier"].interval)
        assert 1.2 < wider < 1.3


@pytest.mark.parametrize("cluster_size", [None, 2, 30])
def test_backends_that_abstain_apart_compare_as_on_their_common_items_alone(cluster_size):
    size, random = 700, np.random.default_rng(0)
    units = {"id": np.arange(size)} | ({"cluster": np.arange(size) // cluster_size} if cluster_size else {})
    backends = {name: drawn(n, size) | units | {"abstained": random.random(size) < 0.1} for n, name in enumerate("abc")}
    found = evaluated(side_by_side(**backends)).risk_coverage.comparisons
    assert len(found) == 3
    for pair in found:
        both = {name: backends[name] for name in (pair.first.key["backend"], pair.second.key["backend"])}
        common = ~np.any([rows["abstained"] for rows in both.values()], axis=0)
        both = {name: {column: values[common] for column, values in rows.items()} for name, rows in both.items()}
        # A third backend keeps the number of intervals, and so their width.
        alone = evaluated(side_by_side(**both, z=both[pair.first.key["backend"]])).risk_coverage.comparisons[0]
        assert (pair.items, pair.differences) == (common.sum(), alone.differences)


def test_blocks_vary_as_independent_rows_do_when_errors_are_few_and_right_answers_many():
    rows = np.array([50_000, 500])
    cell, pieces, blocks = deal_rows_into_blocks(rows, 0)
    sizes, errors = (np.bincount(blocks.of_cell, values) for values in (pieces, pieces * (cell == 1)))
    variance = jackknife_variance((errors.sum() - errors) / (sizes.sum() - sizes))
    rate = rows[1] / rows.sum()
    assert variance == pytest.approx(rate * (1 - rate) / rows.sum(), rel=0.25)
