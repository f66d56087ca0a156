import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import beta, binom

from harn_eval.stats import gaffke
from harn_eval.stats.exponentials import chance_not_negative
from harn_eval.stats.gaffke import Units


def rows(losses, counts=None):
    losses = np.asarray(losses, dtype=float)
    return Units(np.ones(len(losses)), losses, np.ones(len(losses)) if counts is None else np.array(counts), 1.0)


def clusters(entries, cap, left_out=0):
    count, accepted, loss = np.array(entries, dtype=float).T
    return Units(accepted, loss, count, cap, left_out)


def recursion(terms):
    """The chance by a race between the positive and the negative terms. Exact on fractions."""
    rising, falling = [c for c in terms if c > 0], [-c for c in terms if c < 0]
    chances = [1] + [0] * len(falling)
    for u in rising:
        for k, v in enumerate(falling, 1):
            chances[k] = (u * chances[k - 1] + v * chances[k]) / (u + v)
    return chances[-1]


def exact_p(units, target, number=Fraction):
    a = number(target)
    entries = zip(units.accepted.tolist(), units.loss.tolist(), units.count.tolist(), strict=True)
    terms = [number(loss) - a * number(accepted) for accepted, loss, count in entries for _ in range(int(count))]
    return recursion([*terms, (1 - a) * number(units.cap)])


MIXED = [(40, 8, 0), (15, 20, 1), (5, 40, 4)]


@pytest.mark.parametrize(
    ("units", "bound"),
    [
        (clusters([(3, 20, 20), (97, 20, 0)], 20), 0.075711),
        (clusters([(60, 20, 1), (40, 20, 0)], 20), 0.058926),
        (clusters(MIXED, 40), 0.167686),
        (clusters(MIXED, 40, left_out=1), 0.170743),
        (clusters([*MIXED[:2], (5, 0, 0)], 20), 0.112404),
        (clusters([(40, 0.8, 0), (15, 1, 0.05), (5, 1, 0.1)], 1), 0.078847),
        (rows([0, 0.25, 1], [90, 8, 2]), 0.082453),
        (rows([0.1], [50]), 0.152340),
        (rows([0, 0.25, 0.5]), 0.734335),
    ],
)
def test_known_bounds(units, bound):
    assert round(gaffke.upper_bound(units, 0.05), 6) == bound


@pytest.mark.parametrize("level", [0.999, 0.5, 0.05, 1e-4, 1e-12])
@pytest.mark.parametrize(
    ("errors", "size"),
    [(0, 1), (1, 2), (0, 59), (4, 400), (399, 400), (977, 22209), (10**5, 10**6)]
    + [(errors, 10**9) for errors in (0, 1, 5, 30, 10**5, 5 * 10**8, 10**9 - 3)],
)
def test_right_or_wrong_rows_give_clopper_pearson(errors, size, level):
    bound = gaffke.upper_bound(rows([1, 0], [errors, size - errors]), level)
    assert binom.cdf(errors, size, bound) <= level
    assert bound == pytest.approx(beta.isf(level, errors + 1, size - errors), rel=1e-6)


@pytest.mark.parametrize("target", [0, 1e-12, 1e-6, 0.01, 0.05, 0.5, 0.999, 1 - 1e-12, 1])
@pytest.mark.parametrize(("errors", "size"), [(0, 1), (1, 1), (0, 90), (7, 90), (89, 90), (3, 10**6), (5000, 10**5)])
def test_right_or_wrong_rows_give_both_binomial_tails(errors, size, target):
    units = rows([1, 0], [errors, size - errors])
    for found, exact in [
        (gaffke.p_value(units, target), binom.cdf(errors, size, target)),
        (gaffke.excess_p_value(units, target), binom.sf(errors - 1, size, target)),
    ]:
        assert exact * (1 - 1e-15) <= found <= exact * (1 + 1e-7) + 1e-300


def test_small_cases_agree_with_exact_rationals():
    random = np.random.default_rng(0)
    for _ in range(150):
        size = random.integers(1, 6)
        accepted = random.integers(0, 9, size).astype(float)
        units = Units(accepted, accepted * random.integers(0, 5, size) / 4, random.integers(0, 5, size), 8.0)
        target = random.integers(1, 64) / 64
        exact = exact_p(units, target)
        assert exact <= gaffke.p_value(units, target) <= exact * (1 + 1e-7)
        bound = gaffke.upper_bound(units, 0.05)
        assert bound == 1 or exact_p(units, bound) <= 0.05
        assert exact_p(units, bound - 1e-6, float) > 0.05


def test_terms_of_any_scale_agree_with_the_recursion():
    random = np.random.default_rng(1)
    for _ in range(400):
        size = random.integers(2, 7)
        counts = np.ceil(10 ** random.uniform(-1, 2, size))
        terms = random.choice([-1, 1], size) * 10 ** random.uniform(-random.choice([1, 3, 12]), 0, size) / counts
        exact = recursion(np.repeat(terms, counts.astype(int)).tolist())
        assert exact * (1 - 1e-13) <= chance_not_negative(terms, counts) <= exact * (1 + 1e-7) + 1e-300


@pytest.mark.parametrize("level", [0.05, 1e-12])
@pytest.mark.parametrize("shape", [(0.3, 3), (5, 5), (0.05, 20), (4, 0.2)])
def test_hundreds_of_distinct_losses_are_exact(shape, level):
    units = rows(np.random.default_rng(2).beta(*shape, 500))
    bound = gaffke.upper_bound(units, level)
    assert exact_p(units, bound, float) <= level < exact_p(units, bound - 1e-6, float)


def test_the_lattice_errs_on_the_safe_side_and_by_less_than_a_step():
    losses = np.random.default_rng(3).beta(1, 4, 50_000)
    unrounded = Units(np.full(len(losses), 2.0), 2 * losses, np.ones(len(losses)), 2.0)
    exact, bound = gaffke.upper_bound(unrounded, 0.05), gaffke.upper_bound(rows(losses), 0.05)
    rounded_up = np.ceil(losses * gaffke.LATTICE) / gaffke.LATTICE
    assert exact < bound < gaffke.upper_bound(rows(rounded_up), 0.05) < exact + 1 / gaffke.LATTICE
    assert gaffke.p_value(rows(losses), 0.2) > gaffke.p_value(unrounded, 0.2)
    assert gaffke.excess_p_value(rows(losses), 0.2) > gaffke.excess_p_value(unrounded, 0.2)


def test_many_entries_of_few_values_are_not_rounded_and_order_does_not_matter():
    losses = np.random.default_rng(4).permutation(np.repeat([0.1, 0.3], 20_000))
    merged = rows([0.3, 0.1], [20_000, 20_000])
    assert gaffke.upper_bound(rows(losses), 0.05) == gaffke.upper_bound(merged, 0.05)
    assert gaffke.excess_p_value(rows(losses), 0.2) == gaffke.excess_p_value(merged, 0.2)


def test_a_billion_equal_losses_leave_only_the_unseen_unit():
    size = 10**9
    assert gaffke.upper_bound(rows([0.25], [size]), 0.05) - 0.25 == pytest.approx(-0.75 * math.log(0.05) / size, 1e-3)


def test_raising_a_loss_never_lowers_the_bound():
    random = np.random.default_rng(5)
    losses, bounds = np.zeros(30), []
    for index in random.integers(0, 30, 100):
        losses[index] += (1 - losses[index]) * random.uniform(0.01, 1)
        bounds.append(gaffke.upper_bound(rows(losses), 0.05))
    assert bounds == sorted(bounds)


def test_the_units_left_out_are_those_that_most_favour_the_claim():
    def sample(counts, left_out=0):
        return clusters(list(zip(counts, [5, 10, 2, 10], [0, 2, 0, 0], strict=True)), 10, left_out)

    units = sample([50, 1, 1, 0], 1)
    assert gaffke.p_value(units, 0.1) == pytest.approx(gaffke.p_value(sample([49, 1, 1, 0]), 0.1))
    assert gaffke.p_value(sample([0, 9, 1, 0], 1), 0.1) == pytest.approx(gaffke.p_value(sample([0, 9, 0, 0]), 0.1))
    assert gaffke.p_value(sample([0, 9, 1, 0], 1), 0.4) == pytest.approx(gaffke.p_value(sample([0, 8, 1, 0]), 0.4))
    assert gaffke.p_value(sample([50, 1, 1, 1], 2), 0.1) == pytest.approx(gaffke.p_value(sample([49, 1, 1, 0]), 0.1))
    assert gaffke.excess_p_value(units, 0.001) == 1  # The one loss is left out.


@pytest.mark.parametrize(
    "units", [rows([]), rows([0], [0]), rows([1], [9]), clusters([(9, 0, 0)], 4), clusters([(1, 4, 0)], 4, 2)]
)
def test_no_evidence_bounds_nothing(units):
    assert (gaffke.upper_bound(units, 0.05), gaffke.p_value(units, 0.5)) == (1, 1)


@pytest.mark.parametrize("left_out", [0, 1, 2])
@pytest.mark.parametrize("target", [0.05, 0.1, 0.15])
def test_the_units_needed_just_certify(target, left_out):
    times = gaffke.units_needed(clusters(MIXED, 40, left_out), target, 0.01)
    more = clusters([(count * times, *rest) for count, *rest in MIXED], 40, left_out)
    assert gaffke.upper_bound(more, 0.01) == pytest.approx(target, rel=1e-3)
    assert gaffke.units_needed(clusters(MIXED, 40, left_out), 35 / 820, 0.01) == math.inf
    assert gaffke.units_needed(rows([]), target, 0.01) == math.inf


@pytest.mark.parametrize("left_out", [0, 1])
def test_the_units_needed_stop_at_a_limit_and_are_unchanged_below_it(left_out):
    units = clusters(MIXED, 40, left_out)
    times = gaffke.units_needed(units, 0.1, 0.01)
    for most in (times / 100, times * 0.99, times * 1.01, times * 100):
        assert gaffke.units_needed(units, 0.1, 0.01, most) == min(times, most)


def test_naming_the_level_changes_no_decision():
    random, skipped = np.random.default_rng(8), 0
    for _ in range(300):
        accepted = random.integers(1, 6, 4).astype(float)
        units = Units(accepted, random.binomial(accepted.astype(int), 0.1) * 1.0, random.integers(1, 9, 4), 5.0)
        target = random.choice([0.05, 0.2, 0.5])
        exact = float(exact_p(units, target))
        assert gaffke.p_value(units, target, exact * 1.001) == pytest.approx(exact, rel=1e-6)
        quick = gaffke.p_value(units, target, 0.05)
        assert quick >= exact
        skipped += quick == 1
    assert skipped > 50


def test_a_true_ratio_is_rejected_at_most_at_the_level():
    accepted, loss, shares = np.array([2.0, 10, 10]), np.array([0.0, 1, 10]), np.array([0.8, 0.17, 0.03])
    truth = shares @ loss / (shares @ accepted)
    draws = [Units(accepted, loss, count, 10.0) for count in np.random.default_rng(6).multinomial(200, shares, 1500)]
    for test in (gaffke.p_value, gaffke.excess_p_value):
        assert 0.02 < np.mean([test(units, truth) <= 0.1 for units in draws]) <= 0.1


def test_a_bound_does_not_depend_on_the_samples_before_it():
    random = np.random.default_rng(0)
    accepted = [random.integers(0, 20, size) for size in (900, 3, 2000, 2100, 1, 40, 600)]
    samples = [gaffke.Units(a, random.binomial(a, random.random() ** 3), np.ones(len(a)), 20.0) for a in accepted]
    alone = [gaffke.upper_bound(units, 0.001) for units in samples]
    assert list(gaffke.upper_bounds(samples, 0.001)) == pytest.approx(alone, rel=2e-7)
    # Halved, the numbers are no longer whole, and are merged by sorting.
    halves = [gaffke.Units(units.accepted / 2, units.loss / 2, units.count, 10.0) for units in samples]
    assert list(gaffke.upper_bounds(halves, 0.001)) == pytest.approx(alone, rel=2e-7)
