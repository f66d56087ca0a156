import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom, hypergeom, norm, permutation_test

from harn_eval.stats.calibration import ece
from harn_eval.stats.counts import Counts
from harn_eval.stats.permutation import Shuffler, Side
from harn_eval.stats.ranking import auroc
from harn_eval.stats.shares import fisher_mid_p

# At this level the test never stops early, and makes 2,000 shuffles.
ALL_SHUFFLES = 1.0


def error_rate(counts):
    return counts.wrong.sum(axis=-1) / counts.rows.sum(axis=-1)


def drawn(units, rate, seed):
    """Rows of (score, wrong, unit)."""
    random = np.random.default_rng(seed)
    return np.column_stack([random.choice([0.55, 0.75, 0.95], len(units)), random.random(len(units)) < rate, units])


def side(rows, by_unit=True):
    return Side(rows[:, 0], np.ones(len(rows)), rows[:, 1], rows[:, 2].astype(int) if by_unit else None)


def value(statistic, rows):
    return float(statistic(Counts.of(rows[:, 0], np.ones(len(rows)), rows[:, 1])))


def brute_force(statistic, first, second):
    """Over every swap of pairs and every deal of the unpaired units."""
    old, new = ({unit: rows[rows[:, 2] == unit] for unit in rows[:, 2]} for rows in (first, second))
    pairs = [(old[unit], new[unit]) for unit in old if unit in new]
    loose = [rows for own, other in ((old, new), (new, old)) for unit, rows in own.items() if unit not in other]
    changes = []
    for flips in itertools.product((0, 1), repeat=len(pairs)):
        for chosen in itertools.combinations(range(len(loose)), len(old) - len(pairs)):
            before, after = (
                [pair[flip ^ later] for pair, flip in zip(pairs, flips, strict=True)]
                + [rows for index, rows in enumerate(loose) if (index in chosen) != later]
                for later in (False, True)
            )
            changes.append(value(statistic, np.vstack(after)) - value(statistic, np.vstack(before)))
    return np.mean(~(np.array(changes) < value(statistic, second) - value(statistic, first) - 1e-12))


def close_to(exact):
    return pytest.approx(exact, abs=4 * math.sqrt(exact * (1 - exact) / 2000) + 1e-3)


@pytest.mark.parametrize("statistic", [ece, lambda counts: -auroc(counts)], ids=["ece", "auroc"])
@pytest.mark.parametrize(
    ("old", "new"),
    [(range(6), range(6, 10)), (range(8), range(8)), (range(7), range(4, 10)), (range(9), range(6))],
    ids=["clusters", "pairs", "partly paired", "a subset"],
)
def test_units_move_as_brute_force_moves_them(statistic, old, new):
    first, second = drawn(np.repeat(old, 4), 0.25, 1), drawn(np.repeat(new, 3), 0.5, 2)
    found = Shuffler(side(first), side(second), 1).p_value(statistic, ALL_SHUFFLES)
    assert found == close_to(brute_force(statistic, first, second))


@pytest.mark.parametrize("statistic", [ece, error_rate])
def test_rows_agree_with_scipy(statistic):
    first, second = drawn(range(8), 0.2, 3), drawn(range(5), 0.6, 4)
    pooled = np.vstack([first, second])
    exact = permutation_test(
        (np.arange(8), np.arange(8, 13)),
        lambda old, new: value(statistic, pooled[new.astype(int)]) - value(statistic, pooled[old.astype(int)]),
        alternative="greater",
        n_resamples=np.inf,
    )
    found = Shuffler(side(first, False), side(second, False), 1).p_value(statistic, ALL_SHUFFLES)
    assert found == close_to(exact.pvalue)


@pytest.mark.parametrize("shift", [0, 1500, 3000], ids=["pairs", "partly paired", "unpaired"])
def test_units_in_blocks_have_the_spread_of_single_ones(shift):
    first, second = drawn(np.arange(3000), 0.2, 5), drawn(np.arange(3000) + shift, 0.2, 6)
    second[np.flatnonzero(second[:, 1] == 0)[:100], 1] = 1
    found = Shuffler(side(first), side(second), 1).rough_p_value(error_rate)
    rise = second[:, 1].mean() - first[:, 1].mean()
    assert norm.isf(found) == pytest.approx(rise / math.sqrt(2 * 0.22 * 0.78 / 3000), rel=0.3)


def plain(rows, wrong):
    return Side(np.array([0.9]), np.array([rows]), np.array([wrong]))


def test_a_p_value_is_never_zero_and_can_reach_a_small_level():
    shuffler = Shuffler(plain(1000, 0), plain(1000, 500), 1)
    assert shuffler.p_value(error_rate, 0.05) == 1 / 2001
    assert 0 < shuffler.p_value(error_rate, 1e-4) <= 1e-4


def test_ties_count_against_the_finding():
    assert Shuffler(plain(50, 0), plain(50, 0), 1).p_value(error_rate, 0.05) == 1


def test_stopping_early_never_changes_the_verdict():
    verdicts = set()
    for wrong in range(20, 45, 2):
        early, full = (Shuffler(plain(200, 20), plain(200, wrong), 1).p_value(error_rate, at) for at in (0.05, 1))
        assert (early <= 0.05) == (full <= 0.05)
        assert early == full or early > 0.05
        verdicts.add(early <= 0.05)
    assert verdicts == {True, False}


@pytest.mark.parametrize(("level", "deals"), [(1 / 16, 16), (1 / 17, 70)])
def test_pairs_that_are_too_few_for_the_level_are_dealt_apart(level, deals):
    first, second = (side(drawn(np.repeat(range(4), 9), rate, seed)) for rate, seed in ((0.1, 1), (0.9, 2)))
    assert Shuffler(first, second, 1, level).p_value(error_rate, ALL_SHUFFLES) == close_to(1 / deals)


def test_an_estimate_is_never_under_what_the_rows_allow():
    assert Shuffler(plain(6, 0), plain(6, 6), 1).rough_p_value(error_rate) >= 1 / math.comb(12, 6)


@pytest.mark.parametrize("size", [6, 400], ids=["each loss", "merged losses"])
def test_graded_rows_agree_with_scipy(size):
    random = np.random.default_rng(2)
    losses = [random.beta(2, 5, size) + shift for shift in (0, 0.2 / math.sqrt(size))]
    exact = permutation_test(losses, lambda old, new: new.mean() - old.mean(), alternative="greater", rng=1).pvalue
    first, second = (Side(random.random(size), np.ones(size), loss, graded=True) for loss in losses)
    assert Shuffler(first, second, 1).p_value(error_rate, ALL_SHUFFLES) == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize(("before", "after"), [(14, 14), (40, 12), (12, 40)])
def test_the_test_of_a_share_agrees_with_scipy_and_keeps_its_level(before, after):
    old, new = np.meshgrid(np.arange(before + 1), np.arange(after + 1))
    found = np.vectorize(fisher_mid_p)(old, new, before, after)
    drawn_after = hypergeom(before + after, old + new, after)
    assert found == pytest.approx(drawn_after.sf(new) + drawn_after.pmf(new) / 2)
    for rate in np.linspace(0.02, 0.98, 25):
        assert (binom.pmf(old, before, rate) * binom.pmf(new, after, rate))[found <= 0.025].sum() <= 0.025
