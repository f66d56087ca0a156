"""How often the whole gate blocks a release, by the simulation of benchmarks/gate.py."""

import runpy
from pathlib import Path

import pytest
from release_rows import answers
from scipy.stats import binomtest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gate.py"))
Case, simulate = BENCHMARK["Case"], BENCHMARK["simulate"]


@pytest.fixture
def model():
    return BENCHMARK["Model"](answers(20_000))


def count_blocked(results, bare=False):
    return sum(result[bare].outcome != "pass" for result in results)


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [{"groups": 3, "abstaining": 0.05}, {"clusters": 30}, {"clusters": 7, "same_clusters": True}, {"graded": True}],
    ids=str,
)
def test_an_unchanged_model_at_the_bars_is_rarely_blocked(model, shape):
    options = model.at_bars | ({"columns.credit": "grade"} if "graded" in shape else {})
    results = simulate(Case(model.release(400, **shape), options=options), 40)
    assert binomtest(count_blocked(results), 40, 0.05, "greater").pvalue > 0.05
    assert count_blocked(results, bare=True) >= 15


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"auroc_drop": 0.12}, {"error_rise": 0.04}, {"abstaining": 0.03}], ids=str)
def test_a_worse_model_fails(model, change):
    results = simulate(Case(model.release(), model.release(**change)), 10)
    assert sum(gate.outcome == "fail" for gate, _, _ in results) >= 9


@pytest.mark.slow
def test_the_rise_that_a_pass_states_is_caught_about_four_times_in_five(model):
    ((gate, _, _),) = simulate(Case(model.release(1000)), 1)
    (rise,) = [finding.detectable for finding in gate.findings if finding.detectable]
    results = simulate(Case(model.release(1000), model.release(1000, error_rise=rise)), 60)
    assert 44 <= count_blocked(results) < 60
