import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_answers import curve, drawn, evaluated, quick, tallied

import harn_eval

FIVE = {"confidence": [0.9, 0.8, 0.7, 0.6, 0.5], "correct": [1, 1, 0, 1, 0]}


def test_five_ranked_rows():
    report = evaluated(FIVE)
    (group,) = report.risk_coverage.groups
    assert (group.aurc, group.oracle_aurc, group.augrc) == pytest.approx((59 / 300, 0.13, 0.12))
    assert report.curves()["risk"].to_list() == pytest.approx([0, 0, 1 / 3, 1 / 4, 2 / 5])
    assert group.curve == report.curves().select("coverage", "risk").rows()
    assert [risk for _, risk in group.oracle_curve] == pytest.approx([0, 0, 0, 1 / 4, 2 / 5])


def test_four_tied_rows():
    group = curve(tallied((0.9, 4, 2)), coverage_levels=[0.5])
    half, whole = group.levels
    assert (group.curve, group.aurc, whole.level) == ([(1, 0.5)], pytest.approx(0.5), 1)
    assert (half.retained, half.risk_matched, half.risk_best, half.risk_worst) == (4, 0.5, 0, 1)


def test_a_level_is_counted_in_decimals():
    levels = curve(drawn(1, 100), coverage_levels=[0.07, 0.29, 0.291]).levels
    assert [level.retained for level in levels] == [7, 29, 30, 100]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["zero_one", "brier", "harm"])
@quick(30)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from([0.2, 0.7]), st.booleans(), st.sampled_from([-1.0, 0, 0.5, 4])),
        min_size=2,
        max_size=6,
    )
)
def test_ties_agree_with_every_order(loss, rows):
    age, confidence, correct, harm = (np.array(column) for column in zip(*rows, strict=True))
    losses = {"zero_one": 1.0 - correct, "brier": (confidence - correct) ** 2, "harm": harm}[loss]
    size, ties = len(rows), [losses[age == value] for value in np.unique(age)]
    orders = np.array([np.concatenate(order) for order in itertools.product(*map(itertools.permutations, ties))])
    risks = orders.cumsum(axis=1) / np.arange(1, size + 1)
    table = {"age": age, "confidence": confidence, "correct": correct, "harm": harm}
    group = curve(table, selectors=["age:lower"], loss=loss, coverage_levels=[0.2, 0.5, 0.7])
    assert group.aurc == pytest.approx(risks.mean())
    assert group.augrc == pytest.approx((orders.cumsum(axis=1) - orders / 2).mean() / size)
    assert group.oracle_aurc == pytest.approx((np.sort(losses).cumsum() / np.arange(1, size + 1)).mean())
    for level in group.levels:
        last = math.ceil(Fraction(str(level.level)) * size) - 1
        at, kept = risks[:, last], age <= np.sort(age)[last]
        assert (level.risk_best, level.risk_matched, level.risk_worst) == pytest.approx((at.min(), at.mean(), at.max()))
        assert (level.cutoff, level.retained) == (age[kept].max(), kept.sum())
        assert level.risk == pytest.approx(losses[kept].mean())


def test_the_denominators_stay_apart():
    rows = {
        "confidence": [0.9, 0.8, 0.7, 0.6, 0.5, None, None, None],
        "correct": [1, 1, 0, 1, 0, None, None, None],
        "abstained": [0, 0, 0, 0, 0, 1, 1, 0],
        "acted": [1, 1, 1, 0, 0, 0, 0, 0],
    }
    group = curve(rows, data={"missing": "count"}, coverage_levels=[0.625, 0.626])
    assert (group.eligible, group.missing, group.abstained, group.answered, group.acted) == (8, 1, 2, 5, 3)
    assert [level.retained for level in group.levels] == [5, None, None]
    assert (group.aurc, group.curve[-1]) == (pytest.approx(59 / 300), (0.625, 0.4))


def test_a_ranking_score_alone_gets_curves_and_no_certificate():
    report = evaluated({"score": [70, 3, -2, -2.5, -900], "correct": FIVE["correct"]}, selectors=["score"])
    assert report.risk_coverage.groups[0].aurc == pytest.approx(59 / 300)
    assert (report.selective_risk, report.calibration) == (None, None)
    assert "score" in report.to_markdown()


def test_only_the_drawing_is_thinned():
    report = evaluated(drawn(2, 3000))
    (group,) = report.risk_coverage.groups
    assert len(group.curve) <= 150 < len(report.curves()) == 3000
    assert group.curve[-1] == (1, group.risk)


def test_composition_counts_each_prefix_against_the_whole():
    (found,) = curve(FIVE | {"desk": list("aabab")}, composition_by=["desk"], coverage_levels=[0.6]).composition
    assert [(part.value, part.rows, part.retained) for part in found.parts] == [("a", 3, [2, 3]), ("b", 2, [1, 2])]


def test_composition_gathers_the_rarest_values():
    (found,) = curve(tallied((0.9, 40, 0), desk=[*range(30)] + [29] * 10), composition_by=["desk"]).composition
    sizes = {part.value: part.rows for part in found.parts}
    assert (sizes["29"], sizes[None], sum(sizes.values())) == (11, 6, 40)


@pytest.mark.parametrize(("useful_in", "rests_on"), [([2], "2"), (range(6), None)])
def test_a_gain_from_one_time_block_is_flagged(useful_in, rests_on):
    random, block = np.random.RandomState(1), np.arange(3000) % 6
    correct = random.random_sample(3000) > 0.3
    hint = random.random_sample(3000) + np.isin(block, useful_in) * (correct - 0.5)
    rows = {"confidence": np.full(3000, 0.7), "correct": correct, "hint": hint, "spell": block}
    _, hinted = evaluated(rows, selectors=["confidence", "hint"], time_blocks="spell").risk_coverage.groups
    assert [(found.against, found.rests_on) for found in hinted.sensitivity] == [
        (None, rests_on),
        ("confidence", rests_on),
    ]
    rest = curve({name: values[block != 2] for name, values in rows.items()}, selectors=["hint"])
    assert hinted.sensitivity[0].without[2].advantage == pytest.approx(rest.risk - rest.aurc, abs=1e-9)


def test_a_score_saved_after_its_outcome_is_refused():
    rows = tallied((0.9, 2, 1), scored_at=["2024-01-01", "2024-03-01"], resolved_at=["2024-02-01"] * 2)
    assert harn_eval.evaluate(rows).reason == "scored_after_outcome"
