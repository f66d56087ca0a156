"""One stored value gets one decision, whatever holds it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_reading import report

from harn_eval import load_policy
from harn_eval.rows.values import restore_decimal, restore_decimals


def saved(name, write):
    write(name)
    return name


CONTAINERS = {
    "array": lambda scores: {"confidence": scores},
    "tolist": lambda scores: {"confidence": scores.tolist()},
    "widened": lambda scores: {"confidence": scores.astype(np.float32)},
    "dicts": lambda scores: [{"confidence": score} for score in scores],
    "dicts of floats": lambda scores: [{"confidence": score} for score in scores.tolist()],
    "pandas": lambda scores: pd.DataFrame({"confidence": scores}),
    "parquet": lambda scores: saved("a.parquet", pl.DataFrame({"confidence": scores}).write_parquet),
    "csv by Polars": lambda scores: saved("a.csv", pl.DataFrame({"confidence": scores}).write_csv),
    "csv by pandas": lambda scores: saved("a.csv", pd.DataFrame({"confidence": scores}).to_csv),
    "csv of tolist": lambda scores: saved("a.csv", pl.DataFrame({"confidence": scores.tolist()}).write_csv),
}


@pytest.mark.parametrize("width", [np.float32, np.float16])
@pytest.mark.parametrize(("scale", "top"), [("probability", 1), ("percent", 100)])
@pytest.mark.parametrize("wrong", [0, 1])
def test_a_score_at_the_threshold_is_served_as_it_was_certified(width, scale, top, wrong):
    # Both widths hold 0.9 and 90.1 as a little less.
    edge = 0.9 if top == 1 else 90.1
    scores = width([0.99 * top, edge, 0.5 * top])
    rows = {"confidence": np.repeat(scores, 200).tolist(), "correct": np.repeat([1, 1 - wrong, 0], 200)}
    policy = report(rows, thresholds=[0.95, 0.9 if top == 1 else 0.901], data__scale=scale).policy()
    expected = [True, not wrong, False]
    assert {name: policy.accepts(hold(scores)).tolist() for name, hold in CONTAINERS.items()} == dict.fromkeys(
        CONTAINERS, expected
    )
    for forms in (list(scores), scores.tolist(), list(map(str, scores)), list(map(repr, scores.tolist()))):
        assert [policy.accepts_one({"confidence": score}) for score in forms * 2] == expected * 2


def test_ordinary_numbers_stay_as_they_are():
    random = np.random.default_rng(0)
    numbers = [*random.random(50_000), *(np.arange(100_001) / 100_000), *(np.arange(129) / 128), 2.0**40, 1e300, -0.0]
    assert restore_decimals(pl.Series(numbers)).to_list() == numbers


def test_one_number_is_read_as_a_column_is():
    halves = np.arange(0, 1 << 16, 7, dtype=np.uint16).view(np.float16)
    singles = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    numbers = [*halves.tolist(), *singles.tolist(), *map(float, halves.astype(np.float32).astype(str))]
    np.testing.assert_array_equal(restore_decimals(pl.Series(numbers)), list(map(restore_decimal, numbers)))


@pytest.mark.parametrize("stored", [False, True])
def test_a_category_that_was_never_seen_is_reviewed(stored):
    kind = np.tile([1, 2, 3], 1000)
    rows = pd.DataFrame({"kind": pd.Categorical(kind), "correct": (kind == 3) | (np.arange(3000) % 2 == 0)})
    run = report(rows, fit__signals=["kind"])
    policy = load_policy(run.write("run")) if stored else run.policy()
    new, expected = [1, 3, 4, 99], [False, True, False, False]
    Path("new.csv").write_text("kind\n1\n3.0\n4\n99\n")
    for served in (pd.DataFrame({"kind": pd.Categorical(new)}), {"kind": new}, "new.csv"):
        assert policy.accepts(served).tolist() == expected
    assert [policy.accepts_one({"kind": kind}) for kind in new * 2] == expected * 2


def test_it_is_reviewed_also_where_every_certified_row_passes():
    rows = {"kind": ["a", "b", "c"] * 1000, "correct": np.arange(3000) % 100 > 0}
    policy = report(rows, fit__signals=["kind"], method="staircase").policy()
    assert policy.accepts({"kind": ["a", "b", "c", "new"]}).tolist() == [True, True, True, False]


def test_an_earlier_policy_reads_floats_as_it_was_certified():
    run = report({"confidence": [0.99] * 400, "correct": [1] * 400}, thresholds=[0.9])
    stored = json.loads((run.write("run") / "policy.json").read_text())
    del stored["floats_as_stored"]
    Path("earlier.json").write_text(json.dumps(stored | {"contract": "harn_eval.policy.v2"}))
    policy, rows = load_policy("earlier.json"), [{"confidence": np.float32(0.9).item()}, {"confidence": 0.9}]
    assert policy.accepts(rows).tolist() == [policy.accepts_one(row) for row in rows] == [False, True]
