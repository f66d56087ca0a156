"""Seeded simulations of the promises that the report makes."""

import numpy as np
import pytest
from made_answers import CLUSTERS
from scipy.stats import binom

from harn_eval.certificate.methods import certifier, family_size
from harn_eval.stats.counts import Counts
from harn_eval.study.layers import study_from

SCORES = np.arange(40, 0, -1) / 40
RISKS = {
    "flat": np.full(40, 0.1001),
    "rising": np.linspace(0.07, 0.2, 40),
    "falling": np.linspace(0.12, 0.085, 40),
    "sawtooth": np.tile([0.2, 0.001], 20),
}


def within(rate, draws, promised=0.05):
    """Whether a rate is no more than chance makes of the promised one."""
    return rate * draws <= binom.ppf(0.99, draws, promised)


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
@pytest.mark.parametrize("shape", RISKS)
@pytest.mark.parametrize("heavy_ties", [False, True])
def test_no_group_is_wrongly_certified_more_often_than_delta(method, shape, heavy_ties):
    study = study_from({"method": method, "thresholds": SCORES[::4].tolist(), "target_error": 0.1, "delta": 0.1})
    mass = np.where(np.arange(40) % 13 == 0, 100.0 if heavy_ties else 1.0, 1.0)
    true_risk = dict(zip(SCORES, np.cumsum(mass * RISKS[shape]) / np.cumsum(mass), strict=True))
    random, level = np.random.RandomState(1), study.delta / family_size(study, 2)

    def wrongly_certified():
        rows = random.multinomial(600, mass / mass.sum())
        counts = Counts(SCORES[rows > 0], rows[rows > 0], random.binomial(rows, RISKS[shape])[rows > 0])
        found = certifier(study, counts, 600, level).candidates(0.1)
        return any(point.certified and true_risk[point.threshold] > 0.1 for point in found)

    assert within(np.mean([wrongly_certified() | wrongly_certified() for _ in range(300)]), 300, study.delta)


def test_duplicated_cells_break_only_the_row_level_certificate():
    default, row_level = CLUSTERS["duplicated_cells"](120, copies=10)
    assert default <= 0.05 < 0.2 < row_level


@pytest.mark.shared
def test_forecasts_of_one_game_break_only_the_row_level_certificate(shared):
    default, row_level = CLUSTERS["games"](shared / "forecasts" / "march_madness_in_game_men.csv", 60, clusters=100)
    assert default <= 0.05 < 0.2 < row_level


def test_the_jackknife_covers_at_50_clusters_and_delong_does_not():
    jackknife, delong = CLUSTERS["interval_coverage"](100, 0.5)
    assert delong < 0.75 < 0.9 <= jackknife


@pytest.mark.parametrize(("items", "error_rate", "scores", "copies"), [(60, 0.25, 100, 3), (100, 0.04, 2, 1)])
def test_equal_models_are_seldom_told_apart(items, error_rate, scores, copies):
    assert within(CLUSTERS["false_wins"](100, items, error_rate, scores, copies), 100)
