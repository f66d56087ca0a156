"""`accepts_one` is `accepts([row])`, whatever it has been asked before."""

import copy
import pickle
import random
import subprocess
import sys
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from release_rows import answers

from harn_eval import RefusalError, evaluate
from harn_eval.policy.decide import Decider

ROWS = pl.concat([answers(1500, model="a"), answers(1500, 1, model="1")]).filter(pl.col("confidence") > 0.5)
SCORE, RIGHT, EVEN = pl.col("confidence"), pl.col("correct"), pl.int_range(pl.len()) % 2 == 0
FORECASTS = ROWS.select("model", p=pl.when(EVEN).then(SCORE).otherwise(1 - SCORE), outcome=RIGHT == EVEN)
OPTIONS = ROWS.select(
    "model", p=SCORE * 0.9, q=(1 - SCORE) * 0.9, expected=pl.when(RIGHT).then(pl.lit("x")).otherwise(pl.lit("y"))
)
AS_FORECASTS, AS_OPTIONS = {"columns.probability": "p"}, {"columns.probabilities": {"x": "p", "y": "q"}}
# The rows, their options, and what each cell of a new row is made from, given a probability.
LAYOUTS = {
    "plain": (ROWS, {}, {"confidence": lambda p: p}),
    "percent": (ROWS.with_columns(SCORE * 100), {"data.scale": "percent"}, {"confidence": lambda p: round(p * 100, 9)}),
    "out of ten": (ROWS.with_columns(SCORE * 10), {"data.scale": 10}, {"confidence": lambda p: p * 10}),
    "logprob": (ROWS.with_columns(SCORE.log()), {"data.scale": "logprob"}, {"confidence": np.log}),
    "forecast": (FORECASTS, AS_FORECASTS, {"p": lambda p: random.choice([p, 1 - p])}),
    "forecast with an answer": (
        FORECASTS.with_columns(predicted=pl.col("p") > 0.5),
        AS_FORECASTS,
        {"p": lambda p: random.choice([p, 1 - p]), "predicted": lambda _: random.choice([0, 1, True, "no"])},
    ),
    "grouped by the likeliest label": (
        FORECASTS.filter((pl.col("p") > 0.5) | (pl.col("p") < 0.2)),
        AS_FORECASTS | {"group_by": ["predicted"]},
        {"p": lambda p: random.choice([p, 1 - p])},
    ),
    "options": (OPTIONS, AS_OPTIONS, {"p": lambda p: p / 2, "q": lambda p: (1 - p) / 2}),
    "logits with an answer": (
        OPTIONS.with_columns(pl.col("p", "q").clip(1e-3).log(), predicted=pl.lit("x")),
        AS_OPTIONS | {"data.scale": "logit"},
        {
            "p": lambda p: np.log(p) + 2,
            "q": lambda p: np.log(1.001 - p) + 2,
            "predicted": lambda _: random.choice("xy"),
        },
    ),
    "where": (
        ROWS.with_columns(lang=pl.lit("en")),
        {"data.where": {"lang": "en"}},
        {"confidence": lambda p: p, "lang": lambda _: random.choice(["en", "en", "fr"])},
    ),
    "clusters": (
        ROWS.with_columns(cluster=pl.int_range(pl.len()) // 2),
        {},
        {"confidence": lambda p: p, "cluster": lambda _: random.randrange(10**6)},
    ),
}
ODD = [
    None,
    float("nan"),
    "",
    " ",
    "NA",
    "-100.0",
    "high",
    True,
    1,
    0,
    95,
    -0.5,
    1.0005,
    "95%",
    " 0.95",
    "1_0",
    [1],
    10**30,
]


def outcome(decide, rows):
    try:
        return bool(decide(rows))
    except RefusalError as error:
        return error.reason


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_agrees_with_accepts(layout):
    rows, options, cells = LAYOUTS[layout]
    declared = {"clusters.max_rows": 5} if layout == "clusters" else {}
    policy = evaluate(rows, {"target_error": 0.1, "budgets": {"loose": 0.2}} | options | declared).policy()
    thresholds, seen = [group.threshold for group in policy.groups if group.threshold], set()
    random.seed(layout)
    for _ in range(100):
        p = random.choice(
            [random.uniform(0.5, 1), random.choice(thresholds) + random.choice([0, 0, 1e-15, -1e-15, -1e-8])]
        )
        row = {"model": random.choice(["a", "a", "a", " a", 1, 1.0, True])}
        row |= random.choice([{}, {"predicted": f"text {p}", "abstained": random.random() < 0.2}])
        row |= {name: make(p) for name, make in cells.items()}
        name = random.choice(list(row))
        with suppress(ValueError):
            row[name] = random.choices([row[name], str(row[name]), random.choice(ODD)], [6, 1, 2])[0]
            row[name] = np.float32(row[name]) if isinstance(row[name], float) and random.random() < 0.2 else row[name]
        row = {key: cell for key, cell in row.items() if random.random() > 0.02}
        budget = random.choice([None, None, None, "loose"])
        seen.add(expected := outcome(lambda row, budget=budget: policy.accepts([row], budget)[0], row))
        assert outcome(lambda row, budget=budget: policy.accepts_one(row, budget), row) == expected, row
    assert {True, False} < seen


@pytest.fixture(scope="module")
def report():
    return evaluate(ROWS, {"target_error": 0.1, "figures": False})


def test_the_boundary_is_asked_once_for_each_kind_of_row(report, monkeypatch):
    policy, asked, decide = report.policy(), [], Decider.decide
    monkeypatch.setattr(Decider, "decide", lambda *arguments: asked.append(1) or decide(*arguments))
    rows = [{"id": n, "model": "a", "predicted": f"answer {n}", "confidence": n / 1000} for n in range(1001)]
    decisions = list(map(policy.accepts_one, rows))
    assert len(asked) <= 3
    assert {type(each) for each in decisions} == {bool}
    assert decisions == policy.accepts(rows).tolist()


def test_nested_and_doubled_names():
    rows = ROWS.select("correct", meta=pl.struct("confidence"))
    policy = evaluate(rows, {"target_error": 0.1, "columns.confidence": "meta.confidence"}).policy()
    assert [policy.accepts_one({"meta": {"confidence": p}}) for p in (1.0, 0.1)] == [True, False]
    with pytest.raises(RefusalError, match="same column"):
        policy.accepts_one({"meta.confidence": 1.0, "Meta.Confidence": 0.1})


def test_a_copy_forgets_what_the_original_learned(report):
    policy, row = report.policy(), {"model": "a", "confidence": 1.0}
    assert policy.accepts_one(row)
    assert pickle.loads(pickle.dumps(policy)) == copy.deepcopy(policy) == report.policy()
    withdrawn = [group.model_copy(update={"threshold": None}) for group in policy.groups]
    assert not policy.model_copy(update={"groups": withdrawn}).accepts_one(row)


def test_serving_imports_nothing_heavy(report):
    script = f"""
import sys, harn_eval
policy = harn_eval.load_policy({str(report.write("run"))!r})
assert "polars" not in sys.modules
assert policy.accepts_one({{"model": "a", "confidence": 1.0}})
print(*(name for name in ("scipy", "jinja2", "hydra", "omegaconf", "matplotlib") if name in sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
