import math

import numpy as np
import pytest

from harn_eval.stats.betting import compute_terms, estimate_units_needed, find_first_crossing

PLAIN = compute_terms(1, [1, 0], 0.05)


def wealth(terms):
    return np.mean([np.exp(np.log1p(-stake * terms).sum()) for stake in (0.9, 0.6, 0.35, 0.15)])


@pytest.mark.parametrize(("wrong", "right", "known"), [(0, 87, 19.472243), (0, 88, 20.280611), (4, 196, 5.259932)])
def test_known_wealth(wrong, right, known):
    stream = np.repeat(PLAIN, [wrong, right])
    assert find_first_crossing(stream, 1 / (known - 1e-6)) == len(stream) - 1
    assert find_first_crossing(stream, 1 / (known + 1e-6)) is None


def test_a_certificate_is_earned_at_the_first_crossing_and_kept():
    assert find_first_crossing(np.repeat(PLAIN[::-1], [87, 50]), 0.05) is None
    assert find_first_crossing(np.repeat(PLAIN[::-1], [88, 50]), 0.05) == 87
    assert estimate_units_needed(np.repeat(PLAIN[::-1], [88, 50]), 0.05, PLAIN, np.array([1, 0])) == 0


def test_a_crossing_late_in_a_long_stream():
    stream = np.repeat(PLAIN, [2000, 60_000])
    index = find_first_crossing(stream, 0.01)
    assert index > 40_000
    assert wealth(stream[:index]) < 100 <= wealth(stream[: index + 1])


def test_no_units_and_very_many():
    assert find_first_crossing(np.zeros(0), 0.05) is None
    with np.errstate(over="raise"):
        assert estimate_units_needed(np.zeros(0), 0.05, PLAIN, np.array([0, 10**9])) == 88


@pytest.mark.parametrize(
    ("accepted", "loss", "shares"),
    [([1, 1], [1, 0], [0.05, 0.95]), ([1, 1, 1], [0, 0.3, 1], [0.6, 0.3, 0.1]), ([2, 9], [0, 9], [0.9, 0.1])],
    ids=["plain", "graded", "clustered"],
)
def test_a_threshold_at_the_target_is_ever_certified_at_most_at_the_level(accepted, loss, shares):
    terms = compute_terms(accepted, loss, np.dot(shares, loss) / np.dot(shares, accepted)) / max(accepted)
    streams = np.random.default_rng(0).choice(terms, (3000, 1500), p=shares)
    assert 0.04 < np.mean([find_first_crossing(stream, 0.1) is not None for stream in streams]) <= 0.11


@pytest.mark.parametrize("rate", [0.01, 0.025, 0.035])
def test_the_units_to_go_are_near_the_usual_wait(rate):
    shares = np.array([rate, 1 - rate])
    streams = np.random.default_rng(1).choice(PLAIN, (200, 10_000), p=shares)
    usual = np.median([find_first_crossing(stream, 0.05) for stream in streams])
    assert estimate_units_needed(np.zeros(0), 0.05, PLAIN, 100 * shares) == pytest.approx(usual, rel=0.5)


@pytest.mark.parametrize("shares", [[0.05, 0.95], [1, 0], [0, 0]])
def test_no_number_of_bad_units_is_enough(shares):
    assert estimate_units_needed(np.zeros(0), 0.05, PLAIN, np.array(shares)) == math.inf


@pytest.mark.parametrize("target", [0.002, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("level", [1e-6, 0.05, 0.9])
@pytest.mark.parametrize("wrong", [0, 3])
def test_the_units_needed_are_those_that_a_stream_with_no_more_errors_takes(target, level, wrong):
    terms = compute_terms(1, [1, 0], target)
    needed = estimate_units_needed(np.repeat(terms[0], wrong), level, terms, np.array([0, 1]))
    assert wrong + needed - 1 == find_first_crossing(np.repeat(terms, [wrong, 20_000]), level)
