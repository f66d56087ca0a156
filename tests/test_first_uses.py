"""Ordinary first steps of a new user, each of which once needed a guess."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from release_rows import answers, saved

import harn_eval


def test_a_pipelines_top_k_lists_are_read_alike_from_a_file_and_from_memory():
    rows = [[{"label": "a", "score": score}, {"label": "b", "score": 1 - score}] for score in [0.99, 0.6] * 100]
    Path("top.json").write_text(json.dumps(rows))
    saved("gold.csv", pl.DataFrame({"expected": ["a", "b"] * 100}))
    keys = {"columns.predicted": "0.label", "columns.confidence": "0.score", "data.labels": "gold.csv"}
    from_file, from_memory = (harn_eval.evaluate(each, keys) for each in ("top.json", rows))
    assert from_file.corpus_digest == from_memory.corpus_digest
    policy = harn_eval.load_policy(from_file.write("run"))
    assert policy.accepts(rows[:2]).tolist() == [policy.accepts_one(row) for row in rows[:2]] == [True, False]


def test_shuffled_labels_are_said_to_be_joined_by_position_and_the_score_not_to_rank(cli):
    random = np.random.default_rng(0)
    saved("answers.csv", pl.DataFrame({"predicted": random.integers(4, size=3000), "confidence": random.random(3000)}))
    saved("gold.csv", pl.DataFrame({"expected": random.integers(4, size=3000)}))
    run = cli("answers.csv", "data.labels=gold.csv")
    assert "by row number" in run.stdout and "by row number" in run.page and "cannot tell" in run.page.splitlines()[0]


def test_declaring_says_that_it_binds_a_revision(cli):
    saved("rows.csv", answers())
    for name, revision in (("any", ""), ("one", "r1")):
        Path(f"{name}.yaml").write_text(f"{{data: {{paths: [rows.csv]}}, model_revision: '{revision}'}}")
        assert ("revision r1 alone" in cli(f"{name}.yaml", "mode=declare").stdout) == bool(revision)


def test_no_offer_under_target_miss_is_sequential(cli):
    saved("pool.csv", pl.DataFrame({"risk": np.linspace(0, 1, 200)}))
    assert "method=sequential" in cli("pool.csv").refusal["detail"]
    assert "method=sequential" not in cli("pool.csv", "target_miss=0.1").refusal["detail"]


def test_numbered_features_are_not_offered_as_the_classes_0_and_1(cli):
    random = np.random.default_rng(0)
    features = {f"feature_{number}": random.random(300) for number in range(10, 60)}
    saved("wide.csv", pl.DataFrame(features | {"truth": random.integers(2, size=300)}))
    assert "columns.probabilities" not in cli("wide.csv").refusal["detail"]
