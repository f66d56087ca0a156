import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, saved

from harn_eval import evaluate
from harn_eval.contracts.base import digest_of
from harn_eval.contracts.report import report_digest
from harn_eval.hashing import sha256
from harn_eval.tally.parquet import read_tally, write_tally
from harn_eval.workflows.verify import _find_differences

ROWS = answers(3000, first_id=0)


def verified(cli, folder):
    return cli("mode=verify", f"run={folder}")


def gated(cli):
    cli(saved("in/old.csv", answers(1000, 1, first_id=500)), output="in/base")
    return cli(saved("in/rows.csv", ROWS), "gate.baseline=in/base").folder


def declared(cli):
    Path("in/study.yaml").write_text("data: {paths: [rows.csv]}\n")
    cli("in/study.yaml", "mode=declare")
    return cli("in/study.yaml", saved("in/rows.csv", ROWS), "seed=4").folder


def templated(cli):
    Path("in/own.j2").write_text("# {{ report.title }}\n")
    return cli(saved("in/rows.csv", ROWS), "template=in/own.j2").folder


def plain(rows, *words):
    return lambda cli: cli(saved("in/rows.csv", rows), *words).folder


KINDS = {
    "plain": plain(ROWS.drop("id")),
    "gated": gated,
    "declared": declared,
    "own template": templated,
    "holdout": lambda cli: plain(ROWS, f"holdout.paths={saved('in/held.csv', answers(500, 1, first_id=3000))}")(cli),
    "sweep job": lambda cli: plain(ROWS, "-m", "grid=coarse,standard")(cli) / "1",
    "clustered": plain(answers(3000, document=np.arange(3000) // 5), "seed=7", "budgets={loose:0.2}"),
    "many groups": plain(answers(3100, backend=np.arange(3100) % 62)),
    "pending": plain(ROWS.with_columns(pl.when(pl.col("id") % 9 > 0).then("correct")), "data.unlabelled=pending"),
    "pending clusters": plain(
        ROWS.with_columns(pl.when(pl.col("id") % 9 > 0).then("correct"), cluster=pl.col("id") // 3),
        "data.unlabelled=pending",
    ),
    "staircase": plain(ROWS.head(500), "method=staircase", "target_error=0.1"),
    "ranking only": plain(ROWS.rename({"confidence": "age"}), "selectors=[age]"),
    "from Python": lambda cli: evaluate(ROWS, {"figures": False}).write("written"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_verifies_after_its_inputs_are_deleted_and_it_is_moved(cli, kind):
    Path("in").mkdir()
    folder = KINDS[kind](cli)
    shutil.rmtree("in")
    Path("far/away").mkdir(parents=True)
    run = verified(cli, folder.rename("far/away/moved"))
    assert run.code == 0, run.stdout + run.stderr


@pytest.fixture
def folder(cli):
    words = ("method=bonferroni", "target_error=0.1", "budgets={loose:0.2}", "gate.min_coverage=0.1")
    return cli(saved("rows.csv", ROWS), *words).folder


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def rehash(folder):
    edit(folder / "run.json", lambda run: run.update(files={name: sha256(folder / name) for name in run["files"]}))


def rewrite(old, new):
    return lambda path: path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def nudged(by):
    """With every digest made to fit, as another machine would have written it."""

    def change(report):
        certificate = report["selective_risk"]
        certificate["groups"][0]["recommendation"]["error_upper_bound"] += by
        certificate["report_digest"] = digest_of(certificate | {"report_digest": ""})
        report["report_digest"] = report_digest(report)

    return lambda path: edit(path, change)


def one_error_fewer(path):
    tally = read_tally(path)
    wrong = tally.groups[0].cells.wrong.copy()
    wrong[wrong.argmax()] = 0
    write_tally(
        replace(tally, groups=[replace(tally.groups[0], cells=replace(tally.groups[0].cells, wrong=wrong))]), path
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("report.json", nudged(-1e-6), "error_upper_bound"),
        ("report.json", lambda path: edit(path, lambda r: r.update(report_digest="sha256:0")), "report_digest"),
        ("report.json", lambda path: edit(path, lambda r: r.pop("holdout")), "holdout"),
        ("report.json", lambda path: path.write_text("{"), "cannot be read"),
        ("tally.parquet", one_error_fewer, "report.json"),
        ("tally.parquet", lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        ("study.yaml", rewrite("delta: 0.05", "delta: 0.5"), "report.json"),
        ("policy.json", lambda path: edit(path, lambda p: p["groups"][0].update(threshold=0.01)), "threshold"),
        ("policy.json", lambda path: edit(path, lambda p: p["budgets"].update(loose=0.2 - 1e-12)), "loose"),
        ("policy.json", lambda path: edit(path, lambda p: p.update(report_digest="sha256:0")), "report_digest"),
        ("report.md", rewrite("10%", "1%"), "report.md"),
        ("gate.md", rewrite("Passed", "Failed"), "gate.md"),
    ],
)
def test_an_edit_fails_even_with_fresh_hashes(cli, folder, name, change, named):
    change(folder / name)
    assert f"{name} is missing or was edited" in verified(cli, folder).stdout
    rehash(folder)
    run = verified(cli, folder)
    assert run.code == 3 and named in run.stdout and "missing or was edited" not in run.stdout


def test_a_policy_cannot_hide_by_leaving_the_manifest(cli, folder):
    edit(folder / "policy.json", lambda policy: policy["groups"][0].update(threshold=0.01))
    edit(folder / "run.json", lambda run: run["files"].pop("policy.json"))
    assert verified(cli, folder).code == 3


def test_the_last_digits_of_another_machine_are_allowed(cli, folder):
    before = json.loads((folder / "report.json").read_bytes())["report_digest"]
    nudged(1e-13)(folder / "report.json")
    after = json.loads((folder / "report.json").read_bytes())["report_digest"]
    for name in ("policy.json", "report.md"):
        rewrite(before, after)(folder / name)
    rehash(folder)
    assert before != after and verified(cli, folder).code == 0


def test_a_sum_of_weights_may_be_whole_on_one_machine_only():
    def differences(stored, fresh):
        return len(list(_find_differences(stored, fresh, "report.json.review", exact_keys=True)))

    assert differences([800, 799.9999999999999], [800.0000000000001, 800]) == 0
    assert differences([800, 10**12, True], [800.001, 10**12 + 1, 1.0000000000001]) == 3


def test_a_folder_that_is_no_run_is_refused(cli):
    assert verified(cli, "nowhere").refusal["reason"] == "missing_run"


def test_two_runs_give_the_same_digests_and_figures(cli):
    first, second = (cli(saved("rows.csv", rows), figures=True) for rows in (ROWS, ROWS.reverse()))
    drawings = [{path.name: path.read_bytes() for path in run.folder.glob("figures/*")} for run in (first, second)]
    assert first.report["report_digest"] == second.report["report_digest"]
    assert drawings[0] and drawings[0] == drawings[1]
