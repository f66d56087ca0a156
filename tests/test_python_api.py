"""The three functions, and what they return."""

import json
import pickle
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

import harn_eval
from harn_eval import Refused, calibration_report, evaluate, selective_risk_report

GRID = {"thresholds": [0.5, 0.9]}
FUNCTIONS = [evaluate, calibration_report, selective_risk_report]


@pytest.mark.parametrize(
    "table",
    [
        list,
        iter,
        lambda rows: {name: np.array([row[name] for row in rows]) for name in rows[0]},
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        pa.Table.from_pylist,
    ],
)
def test_every_table_gives_the_report_of_the_file(rows, answers, tmp_path, table):
    assert evaluate(table(rows)).report_digest == evaluate(tmp_path / answers).report_digest


def test_paths_give_the_report_of_the_command(cli, answers, tmp_path):
    report = cli(answers, "thresholds=[0.5,0.9]").report
    options = {"thresholds": np.array([0.5, 0.9]), "figures": False}
    assert json.loads(evaluate(answers, options).model_dump_json()) == report
    assert evaluate(None, options | {"data.paths": tmp_path / answers}).report_digest == report["report_digest"]
    assert selective_risk_report([answers], GRID).model_dump(mode="json") == report["selective_risk"]
    assert calibration_report("*.csv", GRID).model_dump(mode="json") == report["calibration"]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_are_frozen_and_pickle(rows, function):
    result = function(rows, GRID)
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(ValidationError, match="frozen"):
        setattr(result, next(iter(type(result).model_fields)), None)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "bad",
    [None, [], {}, 7, b"a", "", "a\0b", "\ud800", "absent.csv", [1], [{}], {"a": 1}, np.zeros(3), pd.DataFrame()],
    ids=lambda bad: type(bad).__name__,
)
def test_bad_rows_are_refused(function, bad):
    refused = function(bad, GRID)
    assert isinstance(refused, Refused)
    assert json.loads(refused.model_dump_json())["kind"] == "refused"


@pytest.mark.parametrize(
    "options",
    [
        "delta=0.1",
        {1: 2},
        {"delta": object()},
        {"grid": np.array([1, 2])},
        {"thresholds": None},
        {"mode": "verify"},
        {"template": "absent.j2"},
        {"gate.baseline": "~nobody-here"},
        {"holdout.paths": "absent.csv"},
    ],
)
def test_bad_options_are_refused(rows, options):
    assert isinstance(evaluate(rows, options), Refused)


def test_a_refusal_counts_its_rows(rows):
    assert evaluate(rows[:10] + [row | {"confidence": 7} for row in rows[10:13]]).rows == 3


def test_bonferroni_alone_needs_a_declared_grid(rows):
    assert "declare the grid" in selective_risk_report(rows, {}).detail
    for options in ({"method": "staircase"}, {"grid": "coarse"}, {"thresholds.step": 0.1}):
        assert selective_risk_report(rows, options).groups[0].recommendation.accepted == 200


def test_the_baseline_is_checked_before_the_rows_are_read(rows):
    stream = iter(rows)
    assert evaluate(stream, {"gate.baseline": "absent"}).reason == "missing_run"
    assert list(stream) == rows


@pytest.mark.parametrize("labels_apart", [False, True])
def test_a_written_folder_is_a_run(cli, save, rows, monkeypatch, labels_apart):
    options = {"figures": False}
    if labels_apart:
        options["data.labels"] = save("labels.csv", [{"id": n, "expected": "a"} for n in range(250)])
        rows = [{name: value for name, value in row.items() if name != "expected"} for row in rows]
    result = pickle.loads(pickle.dumps(evaluate(rows, options)))
    folder = result.write("out")
    assert (folder / "report.md").read_bytes().decode() == result.to_markdown()
    assert harn_eval.load_policy(folder) == result.policy()
    assert cli("mode=verify", "run=out").code == 0
    (command,) = re.findall(r"^harn-eval (.*)$", result.to_markdown(), re.MULTILINE)
    monkeypatch.chdir(folder)
    assert (
        cli(*shlex.split(command, comments=True), output=folder.absolute().parent / "again").report["report_digest"]
        == result.report_digest
    )


def test_a_notebook_gets_the_first_screen_and_a_short_repr(rows):
    result = evaluate(rows)
    shown = result._repr_markdown_()
    assert "alpha" in shown and "figures/" not in shown and len(shown) < len(result.to_markdown()) / 3
    assert re.fullmatch(r"<Evaluation 'Saved answers', 2 groups, sha256:\w{12}>", repr(result))
    assert str(result) == repr(result)


def test_the_api_imports_neither_hydra_nor_matplotlib(answers, tmp_path):
    script = "import harn_eval, sys; harn_eval.evaluate(sys.argv[1]).to_markdown(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / answers], text=True).split()
    assert {"polars", "hydra", "omegaconf", "matplotlib"} & set(modules) == {"polars"}


def test_a_refusal_that_is_taken_for_a_report_gives_its_cause():
    result = evaluate([{"correct": True, "confidence": 7}])
    with pytest.raises(AttributeError, match=re.escape(result.detail)):
        result.policy()
    assert pickle.loads(pickle.dumps(result)) == result
