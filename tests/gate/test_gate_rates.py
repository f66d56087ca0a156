"""The whole gate's false alarms, power and cost, by the simulation of benchmarks/gate.py."""

import runpy
from pathlib import Path

import pytest
from release_rows import answers
from scipy.stats import binomtest

from harn_eval.stats.permutation import Shuffler

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gate.py"))
Case = BENCHMARK["Case"]


@pytest.fixture
def model():
    rows = answers(20_000)
    return BENCHMARK["Model"](rows["confidence"].to_numpy(), rows["correct"].to_numpy())


@pytest.mark.parametrize(
    "shape",
    [{"groups": 2, "abstaining": 0.05}, {"clusters": 30}, {"clusters": 7, "paired": True}, {"graded": True}],
    ids=str,
)
def test_an_unchanged_model_at_the_bars_rarely_fails(model, shape):
    found = model.outcomes(Case(400, at_bars=True, **shape), draws=40)
    assert binomtest(found[True]["fail"], 40, 0.05, "greater").pvalue > 0.05 and found[False]["fail"] >= 15


@pytest.mark.parametrize("change", [{"auroc_drop": 0.12}, {"error_rise": 0.04}, {"abstaining_rise": 0.03}], ids=str)
def test_a_worse_model_fails(model, change):
    assert model.outcomes(Case(**change), 10, (True,))[True]["fail"] >= 9


def test_a_failing_gate_is_linear_in_its_groups(model, monkeypatch):
    batches, shuffled, counted = [], Shuffler._shuffled, []
    monkeypatch.setattr(Shuffler, "_shuffled", lambda self: batches.append(1) or shuffled(self))
    for groups in (50, 200):
        batches.clear()
        assert model.outcomes(Case(1000, groups=groups, auroc_drop=0.2), 1, (True,))[True] == {"fail": 1}
        counted.append(len(batches))
    assert counted[1] <= 4.2 * counted[0] and model.seconds < 10
