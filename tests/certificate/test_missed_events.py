"""`target_miss`: the lower cut's known answers, and its guarantee on the rows that a policy serves."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom, norm

from harn_eval import evaluate, selective_risk_report

EVENT = {"columns.probability": "p", "columns.outcome": "y"}
# No row is flagged, so nothing lowers the lower cut.
NO_FLAGS = EVENT | {"method": "bonferroni", "thresholds": [1]}


def clearing(rows, **keys):
    return selective_risk_report(rows, NO_FLAGS | keys).groups[0].clearing


def ladder(events):
    """The events score 0.001, 0.002 and so on, and one other row scores less."""
    return {"p": np.arange(events + 1) / 1000, "y": np.arange(events + 1) > 0}


def is_within_delta(false, draws, delta):
    return false <= binom.ppf(0.99, draws, delta)


@pytest.mark.parametrize(("events", "missed"), [(59, 0), (92, 0), (93, 1), (200, 4)])
def test_the_cut_is_an_order_statistic_of_the_events(events, missed):
    found = clearing(ladder(events), target_miss=0.05, delta=0.1)
    assert (found.below, found.missed, found.cleared) == ((missed + 1) / 1000, missed, missed + 1)
    assert binom.cdf(missed, events, 0.05) <= 0.05 < binom.cdf(missed + 1, events, 0.05)


def test_too_few_events_certify_no_cut():
    found = clearing(ladder(58), target_miss=0.05, delta=0.1)
    assert (found.below, found.reason, found.events_needed) == (None, "too_few_events", 59)


def test_the_rare_events_of_ontonotes(shared):
    options = {"columns.probability": "proxy_score", "columns.outcome": "label"}
    rows = pl.read_csv(shared / "events" / "onto.csv")
    (plain,) = evaluate(rows, options).events.groups
    assert (plain.events, plain.missed, plain.needs_target_miss) == (279, 43, True)
    result = evaluate(rows, options, target_miss=0.1)
    found = result.selective_risk.groups[0].clearing
    assert (found.missed, found.cleared) == (17, 10546)
    assert (result.policy().decide(rows)["decision"] == "0").sum() == 10546


def test_events_that_tie_at_the_cut_are_not_cleared():
    rows = {"p": [0.01] * 50 + [0.07] * 100, "y": [0] * 50 + [1] * 100}
    result = evaluate(rows, NO_FLAGS, target_miss=0.1)
    assert result.served[0].clear_below == 0.07  # 1 - (1 - 0.07) is not 0.07.
    served = [{"p": 0.07}, {"p": 0.0699}]
    assert result.policy().decide(served)["decision"].to_list() == [None, "0"]
    assert [result.policy().accepts_one(row) for row in served * 2] == [False, True] * 2


def test_no_cut_where_the_lowest_score_holds_too_many_events():
    found = clearing({"p": [0.1] * 200, "y": [0, 1] * 100}, target_miss=0.1)
    assert (found.below, found.reason) == (None, "no_rows_below")


def test_groups_and_the_two_cuts_share_delta():
    rows = pl.concat(pl.DataFrame(ladder(200)).with_columns(backend=pl.lit(name)) for name in "ab")
    options = EVENT | {"target_miss": 0.05, "delta": 0.2, "thresholds": [0.5, 0.9], "method": "bonferroni"}
    certificate = selective_risk_report(rows, options)
    assert [group.clearing.missed for group in certificate.groups] == [4, 4]
    assert certificate.family_size == 8


def test_the_upper_cut_is_the_ordinary_certificate_at_half_of_delta():
    random = np.random.RandomState(0)
    p = random.random_sample(3000).round(3)
    y = random.random_sample(3000) < p
    options = {"target_error": 0.3, "method": "staircase"}
    both = selective_risk_report({"p": p, "y": y}, EVENT | options | {"target_miss": 0.05})
    ordinary = selective_risk_report({"confidence": p, "correct": y}, options | {"delta": 0.025})
    assert both.groups[0].recommendation.threshold < 0.5
    assert both.groups[0].recommendation == ordinary.groups[0].recommendation


def test_rows_that_are_always_reviewed_are_never_cleared():
    rows = pl.DataFrame(ladder(200)).with_columns(site=pl.int_range(201), abstained=False)
    large = pl.DataFrame({"p": [0.0] * 30, "y": True, "site": -1, "abstained": False}, rows.schema)
    declined = large.with_columns(site=pl.int_range(30) + 1000, abstained=True)
    rows = pl.concat([rows, large, declined])
    keys = {"target_miss": 0.05, "delta": 0.1, "columns.cluster": "site", "clusters.max_rows": 1}
    result = evaluate(rows, NO_FLAGS | keys)
    assert (result.events.groups[0].missed, result.events.groups[0].events) == (4, 230)
    decisions = result.policy().decide(rows)
    assert decisions["decision"].count() == 5
    assert decisions["reason"][201:].to_list() == ["cluster_too_large"] * 30 + ["abstained"] * 30


def count_false_cuts(draw, true_miss_rate, draws, **keys):
    """With a delta of 0.4 the lower cut has a level of 0.2, which few draws can test."""
    random = np.random.RandomState(1)
    cuts = [clearing(draw(random), target_miss=0.1, delta=0.4, **keys).below for _ in range(draws)]
    assert sum(cut is not None for cut in cuts) > 0.9 * draws
    return sum(cut is not None and true_miss_rate(cut) > 0.1 for cut in cuts)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [10**6, 199])
def test_false_cuts_on_rows_are_within_delta_and_not_far_below(steps):
    """The events' scores are uniform, on a fine grid or with ties. Crowded other rows let the cut go up to an event."""

    def draw(random):
        events = random.randint(1, steps + 1, random.binomial(1000, 0.3)) / (2 * steps)
        return {"p": np.append(events, (events - 1e-9).clip(0)), "y": np.arange(2 * len(events)) < len(events)}

    false = count_false_cuts(draw, lambda cut: (np.ceil(cut * 2 * steps - 1e-6) - 1) / steps, 300)
    assert is_within_delta(false, 300, 0.2)
    assert false > 0.08 * 300


@pytest.mark.slow
def test_false_cuts_on_games_are_within_delta_only_with_their_clusters():
    """All the forecasts of a game share its outcome and most of their score. Long games that are won score lower."""

    def draw(random):
        sizes, won = random.choice([2, 20], 600), random.random_sample(600) < 0.5
        centre = random.normal(np.where(won, np.where(sizes == 20, -1, 1), -3))
        game = np.arange(600).repeat(sizes)
        return {"p": norm.cdf(centre[game] + random.normal(0, 0.2, len(game))), "y": won[game], "game": game}

    def true_miss_rate(cut):
        return np.average(norm.cdf(norm.ppf(cut), [-1, 1], np.hypot(1, 0.2)), weights=[20, 2])

    assert is_within_delta(count_false_cuts(draw, true_miss_rate, 100, **{"columns.cluster": "game"}), 100, 0.2)
    assert not is_within_delta(count_false_cuts(draw, true_miss_rate, 100, **{"columns.cluster": "none"}), 100, 0.2)


@pytest.mark.slow
def test_false_cuts_on_a_weighted_sample_are_within_delta_only_with_its_weights():
    """Rows that score under 0.2 are sampled a third as often."""

    def draw(random):
        p, y = random.random_sample(2000), random.random_sample(2000) < 0.5
        weight = np.where(p < 0.2, 3, 1)
        return pl.DataFrame({"p": p, "y": y, "w": weight}).filter(random.random_sample(2000) < 1 / weight)

    weighted = {"columns.weight": "w", "data.max_weight": 3}
    assert is_within_delta(count_false_cuts(draw, float, 100, **weighted), 100, 0.2)
    assert count_false_cuts(draw, float, 20, **{"columns.weight": "none"}) == 20
