"""The staircase against known answers, a row-by-row reference in exact rationals, and its own guarantee."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import bdtr
from scipy.stats import binom
from staircase_reference import (
    GUARD,
    Step,
    exact,
    exact_design,
    exact_steps,
    exact_tail,
    one_more_row,
    plain_scan,
    rule_met,
    starts_after,
)

from harn_eval.limits import STAIRCASE_ROWS
from harn_eval.stats.staircase import certify, scan
from harn_eval.stats.staircase_design import StaircaseDesign, find_most_errors, make_design


def passes(rules):
    return [rule != "no" for rule in rules]


def corners_of(steps):
    return list(zip(steps.errors.tolist(), steps.rows.tolist(), strict=True))


def random_counts(rng, rows, target):
    """Labels whose risk wanders around the target, and thresholds with ties and abstentions."""
    risks = target * rng.uniform(0, 1.4, size=rng.integers(1, 6))
    wrong = rng.random(rows) < risks[np.arange(rows) * len(risks) // rows]
    answered = rows if rng.random() < 0.7 else rng.integers(rows + 1)
    accepted = np.flatnonzero(rng.random(answered) < rng.choice([0.03, 0.2, 1])) + 1
    return wrong, accepted


def errors_at(wrong, accepted):
    return np.append(0, np.cumsum(wrong))[accepted]


# Known answers


def test_design_of_200_rows():
    steps = make_design(200, 0.1, 0.05)
    assert corners_of(steps) == list(enumerate([37, 61, 80, 97, 112, 127, 141, 155, 169, 182, 195]))
    assert steps.mass[:2] == pytest.approx([0.02027556, 0.00664894], abs=5e-9)
    assert steps.mass.sum() == pytest.approx(0.0492183275, abs=5e-11)


def test_design_of_1000_rows():
    steps = make_design(1000, 0.05, 0.05)
    rows = [83, 136, 176, 211, 243, 274, 304, 333, 360, 388, 415, 441, 468, 494, 519, 545, 570]
    rows += [595, 620, 645, 669, 694, 718, 743, 766, 791, 814, 838, 862, 886, 909, 933, 956, 980]
    assert corners_of(steps) == list(enumerate(rows))
    assert steps.mass[0] == pytest.approx(0.01415987, abs=5e-9)
    assert steps.mass.sum() == pytest.approx(0.0494508453, abs=5e-11)


def test_design_with_jumps_and_a_shorter_last_step():
    steps = make_design(1000, 0.2, 0.05)
    assert corners_of(steps)[49:52] == [(49, 341), (50, 347), (52, 358)]
    assert corners_of(steps)[-3:] == [(163, 963), (167, 985), (169, 996)]
    assert steps.mass.sum() == pytest.approx(0.0498200927, abs=5e-11)


def test_59_clean_rows_are_the_fewest():
    assert corners_of(make_design(58, 0.05, 0.05)) == []
    assert corners_of(make_design(59, 0.05, 0.05)) == [(0, 59)]
    assert certify([58], [0], 58, 0.05, 0.05).tolist() == [False]
    assert certify([59], [0], 59, 0.05, 0.05).tolist() == [True]


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint32])
@pytest.mark.parametrize(
    ("accepted", "errors", "rules"),
    [
        ([36], [0], ["no"]),
        ([37], [0], ["i"]),
        ([200], [12], ["ii"]),
        ([200], [13], ["no"]),
        ([100, 200], [4, 12], ["ii", "ii"]),
        ([100, 200], [5, 12], ["no", "no"]),
        ([61, 80], [2, 2], ["no", "i"]),
        ([], [], []),
    ],
)
def test_known_scans(accepted, errors, rules, dtype):
    assert plain_scan(exact_design(200, 0.1, 0.05), exact(0.1), accepted, errors) == rules
    found = certify(np.array(accepted, dtype), np.array(errors, dtype), 200, 0.1, 0.05)
    assert found.dtype == bool
    assert found.tolist() == passes(rules)


@pytest.mark.parametrize(
    ("rows", "target", "most"),
    [(200, 0.1, 12), (1000, 0.05, 38), (59, 0.05, 0), (58, 0.05, -1), (0, 0.05, -1)],
)
def test_most_errors(rows, target, most):
    assert find_most_errors(rows, target, 0.05) == most


@pytest.mark.parametrize(("rows", "target", "rate"), [(200, 0.1, 0.115), (1000, 0.05, 0.152)])
def test_picking_the_best_single_threshold_afterwards_breaks_the_bound(rows, target, rate):
    alive = np.ones(1)
    for size in range(1, rows + 1):
        alive = np.convolve(alive, [1 - target, target])
        errors = 0
        while certify([size], [errors], rows, target, 0.05)[0]:
            alive[errors] = 0
            errors += 1
    assert 1 - alive.sum() == pytest.approx(rate, abs=5e-4)


# The fast code against the reference

SETTINGS = [
    (200, 0.1, 0.05),
    (400, 0.02, 0.1),
    (300, 0.3, 0.00625),
    (350, 0.5, 0.05),
    (150, 0.9, 0.3),
    (90, 0.99, 0.05),
    (500, 0.4, 1e-12),
    (120, 0.2, 0.95),
]


def test_design_matches_the_reference():
    small = itertools.product(range(0, 40, 3), [0.05, 0.3, 0.5, 0.8], [0.01, 0.2, 0.7])
    for setting in [*SETTINGS, (1000, 0.2, 0.05), *small]:
        fast, steps = make_design(*setting), exact_design(*setting)
        assert corners_of(fast) == [(step.k, step.m) for step in steps], setting
        assert fast.right.tolist() == [step.c for step in steps]
        assert fast.earliest.tolist() == [step.r for step in steps]
        assert fast.mass == pytest.approx([float(step.w) for step in steps], rel=1e-10, abs=1e-12 * setting[2])


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "target", "level"), SETTINGS)
def test_scan_matches_the_reference(rows, target, level):
    rng, steps, seen = np.random.default_rng(rows), exact_design(rows, target, level), set()

    def padded_tail(*where):
        return exact_tail(*where) + exact(level) / 10**11

    for _ in range(150):
        wrong, accepted = random_counts(rng, rows, target)
        errors = errors_at(wrong, accepted)
        rules = plain_scan(steps, exact(target), accepted, errors)
        # Above a target of one half some masses are negligible, and trimming them may cost a pass.
        surely = rules if target <= 0.5 else plain_scan(steps, exact(target), accepted, errors, padded_tail)
        found = certify(accepted, errors, rows, target, level)
        assert (passes(surely) <= found).all()
        assert (found <= passes(rules)).all()
        seen.update(rules)
    assert seen == {"i", "ii", "no"}


@pytest.mark.parametrize(("rows", "target", "level"), SETTINGS)
def test_most_errors_matches_the_reference(rows, target, level):
    most, rate = find_most_errors(rows, target, level), exact(target)
    assert exact_tail(most, rows, rate) <= exact(level) * GUARD < exact_tail(most + 1, rows, rate)


@pytest.mark.parametrize(("rows", "target", "level"), [(200_000, 0.05, 0.05), (60_000, 0.6, 1e-9)])
def test_large_designs_match_an_untrimmed_walk(rows, target, level):
    steps = make_design(rows, target, level)
    alive, done, masses = np.ones(1), 0, []
    for k, m in corners_of(steps):
        # Counts above the last step's k can meet no step, so leaving them out is exact.
        alive = np.convolve(alive, binom.pmf(np.arange(m - done + 1), m - done, target))[: steps.errors[-1] + 1]
        masses.append(alive[: k + 1].sum())
        alive[: k + 1], done = 0, m
    assert steps.mass == pytest.approx(masses, rel=1e-9, abs=0)
    assert (np.cumsum(masses) <= level * np.sqrt(steps.rows / rows)).all()
    assert sum(masses) > 0.99 * level


@pytest.mark.slow
@pytest.mark.parametrize("extra_errors", [0, 1, 3])
def test_scan_of_a_path_that_hovers_at_the_boundary(extra_errors):
    rows, target = 20_000, 0.4
    fast = make_design(rows, target, 0.05)
    steps = list(map(Step, fast.errors, fast.rows, fast.mass, fast.right, fast.earliest))
    allowed = np.append(0, fast.mass.cumsum())
    # Each row is wrong if rule (ii) still passes with it.
    errors, wrong = [], 0
    for size in range(1, rows + 1):
        reached = np.searchsorted(fast.right, size - wrong - 1, side="right")
        wrong += bool(reached and bdtr(wrong + 1, size, target) <= allowed[reached])
        errors.append(wrong)
    labels = np.diff(errors, prepend=0)
    late_right_rows = np.flatnonzero(labels == 0)[-2000:]
    labels[np.random.default_rng(0).choice(late_right_rows, extra_errors)] = 1
    accepted, errors = np.arange(1, rows + 1), labels.cumsum()
    tails = binom.cdf(errors, accepted, target)
    rules = plain_scan(steps, target, accepted, errors, tail=lambda _e, size, _rate: tails[size - 1])
    assert certify(accepted, errors, rows, target, 0.05).tolist() == passes(rules)
    assert rules.count("ii") > 10_000
    assert ("no" in rules[1000:]) == bool(extra_errors)


def test_an_empty_sum_certifies_nothing_when_the_tail_underflows():
    one_late_step = StaircaseDesign(np.array([0]), np.array([5000]), np.array([0.01]))
    assert scan(np.array([4000.0]), np.array([0.0]), one_late_step, 0.5).tolist() == [False]


@pytest.mark.parametrize(
    ("rows", "target", "level"),
    [
        (STAIRCASE_ROWS + 1, 0.05, 0.05),
        (-1, 0.05, 0.05),
        (99, 0, 0.05),
        (99, 1, 0.05),
        (99, 0.1, 0),
        (99, 0.1, math.nan),
    ],
)
def test_impossible_designs_are_refused(rows, target, level):
    with pytest.raises(ValueError, match="no staircase"):
        make_design(rows, target, level)


def test_more_accepted_rows_than_rows_are_refused():
    with pytest.raises(ValueError, match="201 rows are accepted"):
        certify([201], [0], 200, 0.1, 0.05)


@pytest.mark.parametrize("target", [5e-324, 1e-300, 1e-9, 1 - 1e-16])
@pytest.mark.parametrize("level", [5e-324, 1e-300, 0.05, 1 - 1e-16])
def test_extreme_rates_stay_within_the_level(target, level):
    steps = make_design(300, target, level)
    assert steps.mass.sum() <= level
    assert (binom.logcdf(steps.errors, steps.rows, target) <= math.log(level)).all()


# The guarantee


def worst_violation(steps, rows, rate, counts=starts_after):
    """The most that P(a bad threshold passes) can be, over every set of bad ranks, and a set that attains it.

    The risk is the target itself, the limit of risks just above it. Until a bad threshold passes, the
    last failure is the bad rank before it. Weights are integers over rate.denominator ** rows: exact.
    """
    assert rate.denominator**rows < 2**63
    alive = [np.ones((1, 1), dtype=np.int64)]  # by last bad rank, a row for each set of earlier ones
    for rank in range(1, rows + 1):
        parts = []
        for failed, weights in enumerate(alive):
            moves = np.eye(failed + 1, dtype=np.int64).tolist()
            for _ in range(rank - failed):
                moves = [one_more_row(move, rate) for move in moves]
            fails = [rule_met(steps, rate, rank, e, failed, counts) == "no" for e in range(rank + 1)]
            parts.append(weights @ (np.array(moves) * fails))
        alive.append(np.concatenate(parts))
    # Bit i of a position in this array says whether rank i + 1 is bad.
    survival = np.concatenate([part.sum(axis=1) * rate.denominator ** (rows - at) for at, part in enumerate(alive)])
    worst = int(survival.argmin())
    ranks = [bit + 1 for bit in range(rows) if worst >> bit & 1]
    return 1 - Fraction(int(survival[worst]), rate.denominator**rows), ranks


SMALL_DESIGNS = [
    (10, 0.5, 0.1),
    (13, 0.4, 0.2),
    (13, 0.6, 0.05),
    (16, 0.4, 0.3),
    (18, 0.2, 0.2),
    (20, 0.5, 0.05),
]
JUMPING_STAIRCASES = [[(1, 4), (2, 7), (3, 9)], [(1, 2), (3, 7), (4, 10)], [(2, 3), (3, 7), (5, 12)]]


@pytest.mark.parametrize(("rows", "target", "level"), SMALL_DESIGNS)
def test_no_set_of_bad_ranks_breaks_the_bound(rows, target, level):
    steps = exact_design(rows, target, level)
    assert corners_of(make_design(rows, target, level)) == [(step.k, step.m) for step in steps]
    violation, _ = worst_violation(steps, rows, exact(target))
    assert violation == sum(step.w for step in steps) < exact(level)


@pytest.mark.parametrize(("rows", "target", "level"), SMALL_DESIGNS[:4])
def test_counting_steps_that_start_at_the_failure_breaks_the_bound(rows, target, level):
    steps = exact_design(rows, target, level)
    violation, _ = worst_violation(steps, rows, exact(target), lambda step, failed: step.r >= failed)
    assert violation > exact(level)


@pytest.mark.parametrize("corners", JUMPING_STAIRCASES)
def test_counting_steps_that_end_after_the_failure_breaks_the_bound(corners):
    rate = Fraction(1, 2)
    steps = exact_steps(corners, rate)
    sound, _ = worst_violation(steps, 12, rate)
    broken, _ = worst_violation(steps, 12, rate, lambda step, failed: step.m > failed)
    assert sound <= sum(step.w for step in steps) < broken


@pytest.mark.parametrize(
    ("corners", "broken_rule"),
    [
        (corners_of(make_design(*SMALL_DESIGNS[0])), lambda step, failed: step.r >= failed),
        *[(corners, lambda step, failed: step.m > failed) for corners in JUMPING_STAIRCASES],
    ],
)
def test_the_fast_scan_holds_on_every_sample_where_a_broken_rule_fails(corners, broken_rule):
    rate, rows = Fraction(1, 2), 12
    steps = exact_steps(corners, rate)
    fast = StaircaseDesign(*np.array(corners).T, np.array([float(step.w) for step in steps]))
    broken, ranks = worst_violation(steps, rows, rate, broken_rule)
    accepted = np.array(ranks)
    samples = itertools.product([0, 1], repeat=rows)
    violations = sum(scan(accepted, errors_at(wrong, accepted), fast, 0.5).any() for wrong in samples)
    assert 0 < Fraction(int(violations), 2**rows) <= sum(step.w for step in steps) < broken


def flat(scores, target):
    return np.full(scores, target * 1.001)


def sawtooth(scores, target):
    """The risk of all that is accepted climbs just past the target, and dips, every tenth score."""
    return np.where(np.arange(scores) % 10 < 5, 0.5, 1.502) * target


def wrong_at_the_top(scores, target):
    return np.where(np.arange(scores) < scores / 10, 1.9, 0.901) * target


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "scores", "answered"),
    [
        (flat, 5000, 1),
        (flat, 4, 1),
        (flat, 1, 1),
        (flat, 30, 0.8),
        (sawtooth, 100, 1),
        (wrong_at_the_top, 10, 1),
    ],
)
@pytest.mark.parametrize(("rows", "target"), [(200, 0.1), (1000, 0.2)])
def test_simulated_violations_stay_within_delta(shape, scores, answered, rows, target):
    draws, delta, rng = 2500, 0.05, np.random.default_rng(scores)
    risks = shape(scores, target)
    is_bad = risks.cumsum() / np.arange(1, scores + 1) > target
    violations = 0
    for _ in range(draws):
        ranks = np.sort(rng.integers(scores, size=rng.binomial(rows, answered)))
        wrong = rng.random(len(ranks)) < risks[ranks]
        accepted = np.append(np.flatnonzero(np.diff(ranks)) + 1, len(ranks))
        passed = certify(accepted, errors_at(wrong, accepted), rows, target, delta)
        violations += is_bad[ranks[accepted - 1][passed]].any()
    # The bound is nearly tight on flat risk, so the count needs room for its own sampling error.
    assert 0 < violations <= binom.ppf(0.999, draws, delta)


# Labelling from the top


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "target", "level"), [*SETTINGS, (5000, 0.3, 0.05)])
def test_turning_an_error_into_a_right_answer_uncertifies_nothing(rows, target, level):
    rng, gains = np.random.default_rng(rows), 0
    for _ in range(60):
        wrong, accepted = random_counts(rng, rows, target)
        before = certify(accepted, errors_at(wrong, accepted), rows, target, level)
        for row in rng.permutation(np.flatnonzero(wrong))[:8]:
            wrong[row] = False
            after = certify(accepted, errors_at(wrong, accepted), rows, target, level)
            assert (before <= after).all()
            gains, before = gains + (after > before).any(), after
    assert gains


def test_every_small_sample_is_monotone():
    rows, target, level = SMALL_DESIGNS[0]
    for accepted in [np.arange(1, rows + 1), np.array([3, 6, 10]), np.array([5, 9])]:
        samples = itertools.product([0, 1], repeat=rows)
        passed = {wrong: certify(accepted, errors_at(wrong, accepted), rows, target, level) for wrong in samples}
        for wrong, row in itertools.product(passed, range(rows)):
            assert (passed[wrong] <= passed[*wrong[:row], 0, *wrong[row + 1 :]]).all()


@pytest.mark.parametrize(("rows", "target", "level"), SETTINGS)
def test_labels_past_the_most_errors_change_nothing(rows, target, level):
    rng, most, stopped_early = np.random.default_rng(rows), find_most_errors(rows, target, level), 0
    steps = make_design(rows, target, level)
    for _ in range(100):
        wrong, accepted = random_counts(rng, rows, min(1.5 * target, 1))
        unlabelled = errors_at(wrong, np.arange(rows)) > most
        so_far = certify(accepted, errors_at(wrong | unlabelled, accepted), rows, target, level)
        # `scan` looks at every threshold, where `certify` skips those with too many errors.
        assert so_far.tolist() == scan(accepted, errors_at(wrong, accepted), steps, target).tolist()
        stopped_early += unlabelled.any()
    assert stopped_early


@pytest.mark.parametrize("level", [0.01, 0.49, 0.5, 0.99])
def test_skipping_thresholds_that_err_as_much_as_the_target_changes_nothing(level):
    rng, rows, target, skipped = np.random.default_rng(3), 60, 0.2, 0
    for _ in range(300):
        accepted = np.unique(rng.integers(1, rows + 1, rng.integers(1, 6)))
        errors = errors_at(rng.random(rows) < target, accepted)
        every = scan(accepted, errors, make_design(rows, target, level), target)
        assert certify(accepted, errors, rows, target, level).tolist() == every.tolist()
        skipped += errors[-1] >= target * accepted[-1]
    assert skipped
