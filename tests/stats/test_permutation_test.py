import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom, hypergeom, permutation_test

from harn_eval.stats.bounds import fisher_mid_p
from harn_eval.stats.permutation import PooledCells, adjust_p_value, shuffle, standardise
from harn_eval.stats.resample import make_generator


def shuffle_means(*groups):
    """For each group of (sample, loss of one row), the rise in the mean loss in every shuffle, the observed first."""
    rises = []
    for (sample, loss), shuffles in zip(
        groups, shuffle([g[0] for g in groups], make_generator(1, "test")), strict=True
    ):
        rows, losses = shuffles.sum_by_sample(sample.in_second, [np.ones(len(loss)), loss], np.zeros(len(loss), int), 1)
        before, after = (losses / rows)[0]
        rises.append(after - before)
    return rises


def joined(first, second, units=None):
    loss = np.concatenate([first, second]).astype(float)
    unit = None if units is None else np.concatenate(units)
    return PooledCells(np.ones(len(loss), int), np.arange(len(loss)) >= len(first), unit), loss


def p_value(group):
    (rises,) = shuffle_means(group)
    statistics = standardise(rises)
    return adjust_p_value(statistics[0], statistics)


def close_to(exact):
    return pytest.approx(exact, abs=4 * math.sqrt(exact * (1 - exact) / 999) + 2e-3)


def brute_force(old, new):
    """Over every swap of pairs and every deal of the unpaired units, each given as a dict of its rows."""
    pairs = [(old[unit], new[unit]) for unit in old if unit in new]
    unpaired = [rows for one, other in ((old, new), (new, old)) for unit, rows in one.items() if unit not in other]
    rises = []
    for flips in itertools.product((0, 1), repeat=len(pairs)):
        for chosen in itertools.combinations(range(len(unpaired)), len(old) - len(pairs)):
            before, after = (
                [pair[flip ^ later] for pair, flip in zip(pairs, flips, strict=True)]
                + [rows for index, rows in enumerate(unpaired) if (index in chosen) != later]
                for later in (False, True)
            )
            rises.append(np.concatenate(after).mean() - np.concatenate(before).mean())
    return np.mean(np.array(rises) >= rises[0] - 1e-12)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (range(6), range(6, 10)),
        (range(8), range(8)),
        (range(10), range(10)),
        (range(9), range(2, 11)),
        (range(9), range(7)),
    ],
    ids=["clusters", "few pairs", "pairs", "partly paired", "a subset"],
)
def test_units_move_as_brute_force_moves_them(old, new):
    random = np.random.default_rng(1)
    first, second = random.random((len(old), 4)), random.random((len(new), 3)) + 0.05
    group = joined(first.ravel(), second.ravel(), [np.repeat(old, 4), np.repeat(new, 3)])
    assert p_value(group) == close_to(
        brute_force(dict(zip(old, first, strict=True)), dict(zip(new, second, strict=True)))
    )


@pytest.mark.parametrize("sizes", [(8, 5), (400, 400), (3000, 700)], ids=str)
def test_rows_agree_with_scipy(sizes):
    random = np.random.default_rng(2)
    losses = [random.beta(2, 5, size) + shift / math.sqrt(size) for size, shift in zip(sizes, (0, 0.2), strict=True)]
    exact = permutation_test(
        losses, lambda old, new, axis: new.mean(axis) - old.mean(axis), alternative="greater", rng=1, n_resamples=2000
    )
    assert p_value(joined(*losses)) == pytest.approx(exact.pvalue, abs=0.05)


@pytest.mark.parametrize("shift", [0, 1500, 3000], ids=["pairs", "partly paired", "unpaired"])
def test_units_in_blocks_have_the_spread_of_single_ones(shift):
    first, second = np.random.default_rng(5).random((2, 3000)) < 0.2
    (rises,) = shuffle_means(joined(first, second, [np.arange(3000), np.arange(3000) + shift]))
    assert rises[0] == pytest.approx(second.mean() - first.mean())
    assert rises.std() == pytest.approx(math.sqrt(2 * 0.2 * 0.8 / 3000), rel=0.12)


@pytest.mark.parametrize(("before", "after"), [(10**4, 10**4), (10**11, 10**11), (10**11, 1000)])
def test_cells_of_any_size_have_the_spread_of_their_rows(before, after):
    rows = np.array([4, 1, 0, 0]) * before // 5 + np.array([0, 0, 4, 1]) * after // 5
    (rises,) = shuffle_means((PooledCells(rows, np.arange(4) >= 2, None), np.array([0.0, 1, 0, 1])))
    assert rises[0] == pytest.approx(0, abs=1e-12)
    assert rises.std() == pytest.approx(math.sqrt(0.16 / before + 0.16 / after), rel=0.15)


@pytest.mark.parametrize("shift", [0, 500], ids=["pairs", "unpaired"])
def test_a_unit_moves_in_all_of_its_groups_at_once(shift):
    losses, units = np.random.default_rng(3).random((2, 500)), [np.arange(500), np.arange(500) + shift]
    one, same, other = shuffle_means(
        joined(*losses, units), joined(*losses, units), joined(*losses, [unit + 5000 for unit in units])
    )
    assert np.array_equal(one, same) and abs(np.corrcoef(one, other)[0, 1]) < 0.15


def test_groups_keep_their_sizes_when_the_mix_has_changed():
    large_first = joined(np.zeros(90), np.zeros(30), [np.arange(90), np.arange(100, 130)])[0]
    large_second = joined(np.zeros(30), np.zeros(90), [np.arange(200, 230), np.arange(300, 390)])[0]
    shuffles = next(shuffle([large_first, large_second], make_generator(1, "test")))
    sizes = shuffles.sum_by_sample(large_first.in_second, [np.ones(120)], np.zeros(120, int), 1)[0, 0]
    assert (sizes == [[90], [30]]).all()


def test_a_p_value_is_never_zero_and_ties_count_against_it():
    assert p_value(joined(np.zeros(1000), np.arange(1000) % 2)) == 1 / 1000
    assert p_value(joined(np.zeros(50), np.zeros(50))) == 1


@pytest.mark.parametrize(("pairs", "ways"), [(4, math.comb(8, 4)), (7, 2**7)])
def test_too_few_pairs_are_shuffled_as_if_unpaired(pairs, ways):
    units = [np.arange(pairs)] * 2
    assert p_value(joined(np.zeros(pairs), np.ones(pairs), units)) == close_to(1 / ways)


@pytest.mark.parametrize(("before", "after"), [(14, 14), (40, 12), (12, 40)])
def test_the_test_of_a_share_agrees_with_scipy_and_keeps_its_level(before, after):
    old, new = np.meshgrid(np.arange(before + 1), np.arange(after + 1))
    found = np.vectorize(fisher_mid_p)(old, new, before, after)
    drawn_after = hypergeom(before + after, old + new, after)
    assert found == pytest.approx(drawn_after.sf(new) + drawn_after.pmf(new) / 2)
    for rate in np.linspace(0.02, 0.98, 25):
        assert (binom.pmf(old, before, rate) * binom.pmf(new, after, rate))[found <= 0.025].sum() <= 0.025
