import numpy as np
import pytest
from made_answers import INTERVALS, calibrated, drawn, tallied
from scipy.special import expit, logit
from scipy.stats import t

from harn_eval.stats import resample
from harn_eval.stats.bounds import wilson
from harn_eval.stats.calibration import Bins
from harn_eval.stats.numbering import renumber


def wins(confidence, correct):
    return (1 + np.sign(confidence[correct][:, None] - confidence[~correct])) / 2


def on_logit_scale(area, variance, freedom):
    width = t.ppf(0.975, freedom) * np.sqrt(variance) / (area * (1 - area))
    return tuple(expit(logit(area) + np.array([-width, width])))


@pytest.mark.parametrize("decimals", [1, None])
def test_delong_agrees_with_the_table_of_all_pairs(decimals):
    table = drawn(1, 120, decimals)
    pairs = wins(**table)
    variance = sum(pairs.mean(axis=axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))
    assert calibrated(table).auroc_interval == pytest.approx(
        on_logit_scale(pairs.mean(), variance, min(pairs.shape) - 1)
    )


def test_the_jackknife_agrees_with_deleting_each_cluster():
    table, cluster = drawn(2, 300, 2), np.random.RandomState(0).randint(25, size=300)
    table["correct"] &= cluster > 2
    rests = [{name: values[cluster != left] for name, values in table.items()} for left in range(25)]
    group = calibrated(table | {"cluster": cluster})
    variance = 24 * np.var([wins(**rest).mean() for rest in rests])
    assert group.auroc_interval == pytest.approx(on_logit_scale(wins(**table).mean(), variance, 24))
    accuracy = table["correct"].mean()
    size = accuracy * (1 - accuracy) / (24 * np.var([rest["correct"].mean() for rest in rests]))
    expected = np.array(wilson(accuracy * size, size, t.ppf(0.975, 24)))
    assert group.accuracy_cluster_interval == pytest.approx(expected)


def test_with_no_errors_each_cluster_counts_once():
    group = calibrated(tallied((0.9, 700, 0), cluster=np.arange(700) % 7))
    assert group.accuracy_cluster_interval == pytest.approx((7 / (7 + t.ppf(0.975, 6) ** 2), 1))


@pytest.mark.parametrize(("clusters", "descriptive"), [(19, True), (20, False)])
def test_under_20_clusters_an_interval_is_descriptive(clusters, descriptive):
    group = calibrated(drawn(3, 200) | {"cluster": np.arange(200) % clusters})
    assert (group.clusters, group.descriptive) == (clusters, descriptive)


def test_blocks_of_clusters_and_merged_scores_keep_the_width(monkeypatch):
    table = {name: values.repeat(2) for name, values in drawn(4, 3000).items()}
    clustered = table | {"cluster": np.arange(6000) // 2}
    merged = calibrated(clustered).auroc_interval
    assert np.ptp(merged) == pytest.approx(np.ptp(calibrated(drawn(4, 3000)).auroc_interval), rel=0.12)
    monkeypatch.setattr(resample, "MOST_CELLS", 10**7)
    assert merged == pytest.approx(calibrated(clustered).auroc_interval, abs=1e-4)


def test_perfect_separation_is_not_certainty():
    few, many = (calibrated(tallied((0.9, 200, 0), (0.1, errors, errors))) for errors in (2, 60))
    assert few.auroc_interval == pytest.approx((0.025**0.5, 1))
    assert many.ranking == "ranks" != few.ranking
    assert calibrated(tallied((0.9, 2, 2), (0.1, 9, 0))).auroc_interval == pytest.approx((0, 1 - 0.025**0.5))


@pytest.mark.parametrize(("lowest", "interval"), [(0.1, (0.025, 1)), (0.5, (0, 1))])
def test_errors_in_one_cluster_show_nothing(lowest, interval):
    rows = tallied((0.9, 99, 0), (0.3, 1, 0), (lowest, 30, 30), cluster=[*range(100)] + [100] * 30)
    assert calibrated(rows).auroc_interval == pytest.approx(interval)


def test_three_errors_in_one_of_a_few_clusters_leave_the_ranking_unclear():
    confidence = np.linspace(0.05, 0.99, 300)
    correct = ~np.isin(np.arange(300), [10, 20, 30])
    group = calibrated({"confidence": confidence, "correct": correct, "cluster": np.arange(300) % 10})
    assert (group.auroc_interval, group.ranking) == ((0, 1), "unclear") and group.auroc > 0.9


@pytest.mark.parametrize("units", [{}, {"cluster": np.arange(1000) // 2}])
def test_errors_that_all_tie_at_the_top_do_not_show_a_score_worse_than_chance(units):
    low, high = calibrated(tallied((1.0, 970, 30), (0.5, 30, 0), **units)).auroc_interval
    assert low < 0.5 < high


@pytest.mark.parametrize("tied", [0.9, 0.97])
def test_the_interval_covers_under_heavy_ties(tied):
    assert INTERVALS["coverage_under_ties"](100, tied) >= 0.93


def test_one_error_gives_no_interval():
    assert calibrated(tallied((0.9, 60, 0), (0.5, 60, 1))).auroc_interval is None


def test_merged_scores_stay_in_their_calibration_bins():
    table, cluster = drawn(5, 6000), np.arange(6000) % 200
    cells = (table["confidence"], np.ones(6000), ~table["correct"])
    _, rests = resample.leave_one_out(*cells, resample.deal_units_into_blocks(*renumber(cluster), 1))
    assert len(rests.score) < 1300
    expected = np.histogram(table["confidence"][cluster != 0], np.arange(11) / 10)[0]
    assert Bins.equal_width(rests).rows[0].tolist() == expected.tolist()
