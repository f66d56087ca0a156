"""Seeded simulations of the promises that the report makes."""

import numpy as np
import pytest
from made_answers import CLUSTERS, INTERVALS
from scipy.stats import binom

from harn_eval import evaluate, selective_risk_report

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


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
@pytest.mark.parametrize("shape", RISKS)
@pytest.mark.parametrize("heavy_ties", [False, True])
def test_no_group_is_wrongly_certified_more_often_than_delta(method, shape, heavy_ties):
    draws = 600
    mass = np.where(np.arange(40) % 13 == 0, 100.0 if heavy_ties else 1.0, 1.0)

    def true_risk(threshold):
        return np.average(RISKS[shape], weights=mass * (threshold <= SCORES))

    random = np.random.RandomState(1)
    rows = random.multinomial(600, mass / mass.sum(), draws)
    wrong = random.binomial(rows, RISKS[shape])
    # Each draw is a group, and six share a run, at 0.05 each.
    options = {"method": method, "thresholds": SCORES[::4], "target_error": 0.1, "delta": 0.3, "columns.count": "count"}
    cells = {
        "backend": np.arange(6).repeat(80),
        "confidence": np.tile(SCORES, 12),
        "correct": np.tile(np.arange(80) < 40, 6),
    }
    counts = np.hstack([rows - wrong, wrong]).reshape(-1, 480)
    groups = [group for count in counts for group in selective_risk_report(cells | {"count": count}, options).groups]
    misled = [any(point.certified and true_risk(point.threshold) > 0.1 for point in g.candidates) for g in groups]
    assert within(np.mean(misled), draws)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
@pytest.mark.parametrize("name", ["long_documents", "huge_documents", "graded_losses"])
def test_certificates_hold_for_the_rows_that_the_policy_accepts(name, method):
    certified, wrong = CLUSTERS[name]().outcomes(60, method=method)
    assert within(wrong, 60)
    assert certified > 0.2 or name != "huge_documents"


@pytest.mark.parametrize("way", [{"columns.cluster": "none"}, {"clusters.count": "once"}])
def test_long_documents_break_a_certificate_that_ignores_their_length(way):
    assert CLUSTERS["long_documents"]().outcomes(20, **way)[1] > 0.2


@pytest.mark.slow
@pytest.mark.shared
def test_forecasts_of_one_game_break_only_the_row_level_certificate(shared):
    games = CLUSTERS["games"](shared / "forecasts" / "march_madness_in_game_men.csv", 100)
    assert within(games.outcomes(40)[1], 40) and games.outcomes(40, **{"columns.cluster": "none"})[1] > 0.2


@pytest.mark.slow
def test_the_jackknife_covers_at_50_clusters_and_delong_does_not():
    jackknife, delong = INTERVALS["interval_coverage"](100, 0.5)
    assert delong < 0.75 < 0.9 <= jackknife


@pytest.mark.slow
@pytest.mark.parametrize(("items", "error_rate", "scores", "copies"), [(60, 0.25, 100, 3), (100, 0.04, 2, 1)])
def test_equal_models_are_seldom_told_apart(items, error_rate, scores, copies):
    assert within(INTERVALS["false_wins"](100, items, error_rate, scores, copies), 100)


@pytest.mark.slow
@pytest.mark.parametrize("risks", [np.full(11, 0.305), np.linspace(0.15, 0.75, 11)], ids=["flat", "long is worse"])
def test_a_cap_on_runs_that_is_read_off_the_sample_holds_for_what_it_serves(risks):
    """Documents of up to four fields are run three times, and longer ones once. Each is all right or all wrong."""
    fields = np.arange(1, 12)
    runs, shares = np.where(fields <= 4, 3, 1), 0.7**fields / (0.7**fields).sum()

    def rows_of(kinds, wrong):
        sizes = (fields * runs)[kinds]
        document = np.arange(len(kinds)).repeat(sizes)
        run = np.concatenate([np.arange(runs[kind]).repeat(fields[kind]) for kind in kinds])
        return {"document": document, "run": run, "confidence": np.ones(len(run)), "correct": ~wrong[document]}

    traffic, random, draws = rows_of(np.arange(11), np.zeros(11, bool)), np.random.RandomState(2), 150
    misled, certified, capped = 0, 0, 0
    for _ in range(draws):
        kinds = random.choice(11, 60, p=shares)
        rows = rows_of(kinds, random.random(60) < risks[kinds])
        policy = evaluate(rows, {"thresholds": [0.5], "target_error": 0.3, "delta": 0.4}).policy()
        served = np.bincount(traffic["document"], policy.accepts(traffic)) * shares
        misled += served @ risks > 0.3 * served.sum()
        certified, capped = certified + served.any(), capped + (policy.groups[0].clusters.max_run_rows > 4)
    assert within(misled / draws, draws, 0.4)
    assert certified > 10 and capped > 0.9 * draws
