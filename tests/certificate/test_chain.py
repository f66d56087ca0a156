"""The fallback chain, which stands in for the staircase on clustered and graded rows."""

import math

import numpy as np
import pytest

from harn_eval import selective_risk_report
from harn_eval.certificate.methods.staircase import _SHARES, CHAIN
from harn_eval.contracts.selective_risk import coverage_of


def test_the_shares_spend_the_level_once():
    assert math.fsum(_SHARES.values()) == pytest.approx(1, abs=1e-15) and set(_SHARES) <= set(CHAIN)


@pytest.mark.parametrize(("lowest", "highest"), [(0, 0.4), (0.4, 0.75), (0, 1), (0.99, 1)])
def test_it_certifies_all_that_the_standard_grid_does_at_half_the_level(lowest, highest):
    random, certified = np.random.RandomState(0), 0
    for _ in range(6):
        rank = random.random_sample(600)
        rows = {
            "cluster": np.arange(600) // 3,
            "confidence": lowest + (highest - lowest) * rank,
            "correct": random.random_sample(600) > 0.3 * (1 - rank) ** 2,
        }
        chain, grid = (
            coverage_of(selective_risk_report(rows, options | {"target_error": 0.15}).groups[0].recommendation)
            for options in ({"method": "staircase"}, {"grid": "standard", "delta": 0.025})
        )
        assert chain >= grid
        certified += grid > 0
    assert certified
