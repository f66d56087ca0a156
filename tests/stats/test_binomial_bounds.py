import mpmath
import numpy as np
import pytest
from scipy.stats import binom, binomtest

from harn_eval.stats import bounds


def exact_tail(errors, rows, rate):
    """P(Binomial(rows, rate) <= errors), summed downward until the terms vanish."""
    with mpmath.workdps(35):
        rate = mpmath.mpf(rate)
        term = total = mpmath.binomial(rows, errors) * rate**errors * (1 - rate) ** (rows - errors)
        odds = (1 - rate) / rate
        while errors and term > total * 1e-16:
            term *= odds * errors / (rows - errors + 1)
            total, errors = total + term, errors - 1
        return total


@pytest.mark.parametrize("level", [0.9, 0.05, 1e-4, 5e-9])
@pytest.mark.parametrize(
    ("errors", "rows"),
    [(0, 1), (1, 2), (0, 59), (4, 400), (399, 400), (977, 22209), (10**5, 10**6)]
    + [(errors, 10**9) for errors in (0, 1, 999, 1000, 10**5)],
)
def test_a_bound_is_never_below_the_exact_one_and_within_a_millionth(errors, rows, level):
    bound = float(bounds.upper_bound(errors, rows, level))
    assert (
        exact_tail(errors, rows, bound)
        <= level
        < exact_tail(errors, rows, bound * (1 - 3e-6) if rows > 9 else bound - 1e-6)
    )
    assert bound <= 1e-6 or exact_tail(errors, rows, bound - 1e-6) > level


def test_the_case_that_scipy_inverts_wrongly():
    assert bounds.upper_bound(999, 10**9, 0.05) == pytest.approx(1.052577e-6, rel=1e-6)


@pytest.mark.parametrize("guess", [1e-9, 0.9, np.nan])
def test_a_bad_first_guess_is_repaired(monkeypatch, guess):
    monkeypatch.setattr(bounds, "betainccinv", lambda first, *_: np.full(len(first), guess))
    bound = float(bounds.upper_bound(4, 400, 0.025))
    assert exact_tail(4, 400, bound) <= 0.025 < exact_tail(4, 400, bound - 1e-6)


def test_no_right_answer_bounds_nothing():
    assert bounds.upper_bound([0, 7], [0, 7], 0.05).tolist() == [1, 1]


@pytest.mark.parametrize(("errors", "rows"), [(0, 9), (1, 9), (4, 30), (30, 30)])
def test_upper_tail(errors, rows):
    assert bounds.upper_tail(errors, rows, 0.2) == pytest.approx(binom.sf(errors - 1, rows, 0.2))


@pytest.mark.parametrize(("target", "level"), [(0.05, 0.05), (0.05, 0.005), (0.01, 0.05), (0.3, 1e-6)])
def test_the_clean_rows_needed_are_the_fewest_that_certify(target, level):
    rows = bounds.clean_rows_needed(target, level)
    assert bounds.upper_bound(0, rows, level) <= target < bounds.upper_bound(0, rows - 1, level)


@pytest.mark.parametrize(("right", "rows"), [(0, 1), (0, 40), (1, 3), (19, 20), (40, 40), (37556, 50000)])
def test_wilson_agrees_with_scipy(right, rows):
    expected = binomtest(right, rows).proportion_ci(method="wilson")
    assert [float(end) for end in bounds.wilson(right, rows)] == pytest.approx(list(expected), abs=1e-12)
