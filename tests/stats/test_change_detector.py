import math

import numpy as np
import pytest
from scipy.stats import binomtest

from harn_eval.stats.betting import compute_terms
from harn_eval.stats.detector import watch_errors, watch_traffic


def audits(batches, target=0.05):
    terms = compute_terms(1, [1, 0], target)
    return watch_errors([(terms, np.array([wrong, rows - wrong])) for rows, wrong in batches], target, 0.05)


def traffic(batches, level=0.05):
    return watch_traffic([(np.array([1, 0]), np.array([taken, rows - taken])) for rows, taken in batches], level)


@pytest.mark.parametrize(
    ("batches", "known"),
    [([(100, 5)], 0.004263), ([(100, 15)], 7.999901), ([(50, 2), (50, 6), (50, 7), (50, 6)], 7.193098)],
)
def test_known_evidence(batches, known):
    watch = audits(batches)
    assert (round(watch.evidence[-1], 6), watch.alarm_at) == (known, None)


def test_an_alarm_stays_raised():
    watch = audits([(435, 19), (154, 17), (276, 68), (5000, 0)], 0.1)
    assert watch.alarm_at == 2
    assert watch.evidence[-1] < watch.bar == 20


def test_huge_and_empty_batches():
    watch = audits([(10**9, 0), (0, 0), (10**9, 10**8)])
    assert watch.evidence[:2] == [0, pytest.approx(52 / (53 * 54))]
    assert 1e300 < watch.evidence[2] < math.inf
    assert audits([]).alarm_at is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("accepted", "loss", "shares"),
    [([1, 1], [1, 0], [0.05, 0.95]), ([1, 1, 1], [0, 0.3, 1], [0.6, 0.3, 0.1]), ([2, 9], [0, 9], [0.9, 0.1])],
    ids=["plain", "graded", "clustered"],
)
def test_a_false_alarm_is_ever_raised_at_most_at_the_level(accepted, loss, shares):
    target = np.dot(shares, loss) / np.dot(shares, accepted)
    terms = compute_terms(accepted, loss, target) / max(accepted)
    histories = np.random.default_rng(0).multinomial(20, shares, (300, 200))
    watches = [watch_errors([(terms, counts) for counts in history], target, 0.2) for history in histories]
    assert 0.02 < np.mean([watch.alarm_at is not None for watch in watches]) <= 0.2


@pytest.mark.slow
def test_ten_years_of_weekly_checks_at_the_target_stay_within_delta():
    histories = np.random.default_rng(2).binomial(50, 0.05, (300, 520))
    assert 0 < np.mean([audits((50, wrong) for wrong in history).alarm_at is not None for history in histories]) <= 0.05


def test_a_doubled_error_is_seen_in_about_seven_batches_of_fifty():
    histories = np.random.default_rng(1).binomial(50, 0.1, (300, 50))
    assert 6 <= np.median([audits((50, wrong) for wrong in history).alarm_at + 1 for history in histories]) <= 8


def test_the_traffic_limits_are_widened_clopper_pearson_limits_of_the_first_batch_with_rows():
    watch, limits = traffic([(0, 0), (1000, 600), (1000, 720)]), binomtest(600, 1000).proportion_ci(1 - 0.05 / 2)
    assert (watch.low, watch.high) == pytest.approx((limits.low - 0.05, limits.high + 0.05))
    a = watch.high
    rates = [times * a / (1 - a + times * a) for times in (1.05, 1.1, 1.25, 1.5)]
    evidence = np.mean([(b / a) ** 720 * ((1 - b) / (1 - a)) ** 280 for b in rates]) / 53
    assert (watch.evidence, watch.bar) == ([0, 0, pytest.approx(evidence)], 80)


@pytest.mark.parametrize(("taken", "alarm_at"), [(400, 2), (560, None), (640, None), (800, 2)])
def test_traffic_that_moves_either_way_raises_an_alarm(taken, alarm_at):
    assert traffic([(1000, 600), (1000, 600)] + [(1000, taken)] * 20).alarm_at == alarm_at


def test_traffic_at_an_extreme_can_move_only_one_way():
    assert traffic([(500, 500)] * 5).alarm_at is traffic([(500, 0)] * 5).alarm_at is None
    assert traffic([(500, 500), (500, 300)]).alarm_at == traffic([(500, 0), (500, 200)]).alarm_at == 1
    assert (traffic([]).evidence, traffic([(0, 0)]).evidence) == ([], [0])


def test_traffic_that_stays_within_the_slack_raises_an_alarm_at_most_at_the_level():
    """The units are clusters, and their mean accepted share goes from 0.5 to 0.55."""
    random, shares, alarms = np.random.default_rng(2), np.array([0, 0.5, 1]), []
    for _ in range(300):
        history = [random.multinomial(300, [0.4, 0.2, 0.4]), *random.multinomial(3000, [0.35, 0.2, 0.45], 40)]
        alarms.append(watch_traffic([(shares, counts) for counts in history], 0.4).alarm_at is not None)
    assert 0 < np.mean(alarms) <= 0.4
