import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved

from harn_eval.cli import composed
from harn_eval.scan import batches
from harn_eval.store import run as stored_run

ROWS = answers(3000, tier=np.arange(3000) % 2, other=np.arange(3000) / 3000)
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SUBMITIT = ["hydra/launcher=submitit_local"]
needs_launchers = pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra 1.3 cannot start one")
# As sitecustomize.py, it ends the process of the job with seed 13 while that job writes.
DIES = """
import os, sys

def die(event, arguments):
    if event == "open" and str(arguments[0]).endswith("report.md") and "w" in str(arguments[1]):
        if "seed: 13" in open(str(arguments[0]).replace("report.md", "study.yaml")).read():
            os._exit(9)

sys.addaudithook(die)
"""


def summary_of(folder):
    return json.loads((Path(folder) / "summary.json").read_bytes())


def kinds(folder):
    return [job["kind"] for job in summary_of(folder)["jobs"]]


def in_subprocess(folder, *words, **variables):
    command = [sys.executable, "-m", "harn_eval", "rows.csv", "-m", "figures=false", "output=out", *words]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
@needs_launchers
@pytest.mark.parametrize("launcher", [[], JOBLIB, SUBMITIT], ids=["basic", "joblib", "submitit"])
def test_each_launcher_gives_the_same_summary_with_a_bad_job_in_it(cli, tmp_path, launcher):
    words = ("columns.confidence=confidence,absent,other", "target_error=0.1")
    expected = cli(saved("rows.csv", ROWS), "-m", *words).folder
    finished = in_subprocess(tmp_path, *words, *launcher)
    assert finished.returncode == 2 and "Traceback" not in finished.stderr, finished.stderr
    assert kinds("out") == ["report", "refused", "report"]
    assert summary_of("out")["families"] == 2
    for job, same in zip(summary_of("out")["jobs"], summary_of(expected)["jobs"], strict=True):
        assert job | {"overrides": []} == same | {"overrides": []}
    assert {path.name for path in Path("out").iterdir()} == {"0", "1", "2", "run.json"} | {
        f"summary.{suffix}" for suffix in ("json", "md", "html")
    }
    assert cli("mode=verify", "run=out/2").code == 0


@pytest.mark.slow
@needs_launchers
@pytest.mark.parametrize("launcher", [JOBLIB, SUBMITIT], ids=["joblib", "submitit"])
def test_a_process_that_dies_is_a_row_and_the_others_finish(tmp_path, launcher):
    saved(tmp_path / "rows.csv", ROWS)
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(DIES)
    finished = in_subprocess(tmp_path, "seed=13,1,2", *launcher, PYTHONPATH=str(tmp_path / "site"))
    assert finished.returncode == 1, finished.stderr
    assert kinds(tmp_path / "out") == ["crashed", "report", "report"]
    assert {path.name for path in (tmp_path / "out").iterdir() if path.is_dir()} == {"1", "2"}


@pytest.mark.parametrize("step", ["harn_eval.workflows.evaluate.analyse", "harn_eval.workflows.sweep.describe_family"])
def test_a_crash_is_a_row_and_the_worst_code(cli, monkeypatch, step):
    module, _, name = step.rpartition(".")
    real = getattr(__import__(module, fromlist=[name]), name)
    monkeypatch.setattr(step, lambda inputs: 1 / 0 if inputs.study.seed == 13 else real(inputs))
    run = cli(saved("rows.csv", ROWS), "-m", "seed=-1,13,1")
    assert (run.code, kinds(run.folder)) == (1, ["refused", "crashed", "report"])
    assert "ZeroDivisionError" in (run.folder / "summary.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("margins", "code"), [("1,1", 0), ("1,0.01", 4), ("0.01,7", 2)])
def test_the_worst_exit_code_wins(cli, margins, code):
    """Only the baseline has clusters, so a figure that is past its margin leaves the gate undecided."""
    cli(saved("old.csv", cells((0.9, 1000, 100)).with_columns(cluster=pl.int_range(1000) // 2)), output="base")
    words = (saved("new.csv", cells((0.9, 1000, 112))), "gate.baseline=base", "gate.error_worse=1")
    words += ("-m", f"gate.ece_worse={margins}")
    assert cli(*words).code == code
    assert cli(*words, "gate.noise_guard=true,false").code == (3 if code == 4 else code)


def test_each_input_is_read_once(cli, monkeypatch):
    cli(saved("rows.csv", ROWS), output="base")
    saved("held.csv", answers(500, 7, tier=np.arange(500) % 2, other=np.random.default_rng(7).random(500)))
    reads, baselines = Mock(wraps=batches.read_file), Mock(wraps=stored_run.read_baseline)
    monkeypatch.setattr(batches, "read_file", reads)
    monkeypatch.setattr(stored_run, "read_baseline", baselines)
    run = cli("rows.csv", "holdout.paths=held.csv", "-m", "group_by=[],[tier]", "columns.confidence=confidence,other")
    assert kinds(run.folder) == ["report"] * 4
    assert [call.args[0].name for call in reads.call_args_list] == ["rows.csv", "held.csv"]
    assert cli("rows.csv", "gate.baseline=base", "-m", "seed=1,2", "loss=zero_one,brier").code == 0
    assert baselines.call_count == 1


def test_a_job_equals_the_same_run_alone(cli):
    run = cli(saved("rows.csv", ROWS), "-m", "group_by=[],[tier]", "columns.confidence=confidence,other")
    for job in summary_of(run.folder)["jobs"]:
        alone = cli("rows.csv", *(f"{key}={value}" for key, value in job["swept"].items()))
        assert (
            json.loads((run.folder / job["folder"] / "report.json").read_bytes())["report_digest"]
            == (alone.report["report_digest"])
        )


def test_a_rerun_sees_new_rows_and_leaves_no_earlier_job(cli):
    stamp = Path(saved("rows.csv", cells((0.9, 500, 0)))).stat()
    cli("rows.csv", "-m", "seed=1,2,3", output="out")
    Path("out/notes.txt").write_text("mine")
    saved("rows.csv", cells((0.8, 500, 0)))
    os.utime("rows.csv", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert cli("rows.csv", "-m", "thresholds=[0.9],[0.8]", output="out").code == 0
    assert [job["joint_coverage"] for job in summary_of("out")["jobs"]] == [0, 1]
    assert not Path("out/2").exists() and Path("out/notes.txt").read_text() == "mine"


def test_a_range_is_swept_and_summarised(cli):
    run = cli(saved("rows.csv", ROWS), "-m", "target_error=range(0.1,0.35,0.1)")
    assert [job["target_error"] for job in summary_of(run.folder)["jobs"]] == [0.1, 0.2, 0.3]
    assert "(2/report.md)" in (run.folder / "summary.md").read_text("utf-8")
    assert "sweep" in (run.folder / "2" / "report.md").read_text("utf-8")


def test_the_summary_has_a_figure(cli):
    run = cli(saved("rows.csv", cells((0.9, 200, 0))), "-m", "target_error=0.1,2", figures=True)
    assert "figures/coverage.svg" in (run.folder / "summary.md").read_text("utf-8")
    assert "<svg" in (run.folder / "figures" / "coverage.svg").read_text("utf-8")


def test_an_unknown_launcher_is_refused(cli):
    assert (
        cli(saved("rows.csv", ROWS), "-m", "seed=1,2", "hydra/launcher=absent").refusal["reason"] == "invalid_options"
    )


def test_a_crash_while_reading_is_the_row_of_its_job_alone(cli, monkeypatch):
    real = batches.read_file
    monkeypatch.setattr(
        batches, "read_file", lambda path, request: 1 / 0 if path.stem == "bad" else real(path, request)
    )
    run = cli("-m", f"data.paths={saved('bad.csv', ROWS)},{saved('good.csv', ROWS)}")
    assert (run.code, kinds(run.folder)) == (1, ["crashed", "report"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["target_error=0.1,0.2", "delta=0.05,0.1", "loss=zero_one,brier"],
        ["method=bonferroni,staircase", "seed=1,2", "selectors=[confidence,other]"],
        ["thresholds=[0.5,0.9],[0.7]", "budgets.act=0.2,0.3"],
        ["grid=standard,fine", "title=a,null,'at ${delta}',b"],
        ["budgets={act:0.2}", "budgets.look=0.3,0.4", "data.where.tier=0,1"],
        ["fit.signals=[confidence,other]", "target_error=0.1,0.2"],
    ],
    ids=" ".join,
)
def test_jobs_that_share_their_config_get_the_results_of_a_run_alone(cli, words):
    run = cli(saved("rows.csv", ROWS), "-m", *words)
    for job in summary_of(run.folder)["jobs"]:
        own, alone = (
            json.loads((run.folder / job["folder"] / "report.json").read_bytes()),
            cli("rows.csv", *job["overrides"]),
        )
        assert (own["study"], own["risk_coverage"]) == (alone.report["study"], alone.report["risk_coverage"])


def test_jobs_are_composed_once_for_each_kind(cli, monkeypatch):
    composing = Mock(wraps=composed.compose)
    monkeypatch.setattr(composed, "compose", composing)
    run = cli(saved("rows.csv", ROWS), "-m", "target_error=0.1,7,0.2", "grid=standard,fine")
    assert kinds(run.folder) == ["report"] * 2 + ["refused"] * 2 + ["report"] * 2
    assert composing.call_count == 1 + 2


def test_all_jobs_see_one_time(cli):
    assert cli(saved("rows.csv", ROWS), "-m", "delta=0.1,0.2", "grid=standard,fine", output="at${now:%f}").code == 0
    (folder,) = Path().glob("at*")
    assert kinds(folder) == ["report"] * 4


def test_python_3_14_refuses_a_launcher_by_name(cli, monkeypatch):
    monkeypatch.setattr("harn_eval.cli.composed.sys", SimpleNamespace(version_info=(3, 14)))
    rows = saved("rows.csv", ROWS)
    assert "hydra/launcher=joblib cannot run on Python 3.14" in cli(rows, "-m", "seed=1,2", *JOBLIB).refusal["detail"]
    assert cli(rows, "-m", "seed=1,2", "hydra/launcher=basic").code == 0
