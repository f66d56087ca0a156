"""mode=index: one page for many run folders."""

import json
import re
import shutil
from datetime import date
from pathlib import Path

import pytest
from release_rows import cells, saved

STORED = Path(__file__).parents[1] / "stored"
GRID = ["method=bonferroni", "thresholds=[0.5,0.9]"]


def read_rows(folder):
    lines = [line for line in (folder / "index.md").read_text("utf-8").splitlines() if line.startswith("| ")]
    headings, *rows = (line[2:-2].split(" | ") for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


@pytest.fixture
def releases(cli):
    rows = saved("rows.csv", cells((0.95, 905, 5), (0.55, 95, 45), (0.15, 20, 20)))
    worse = saved("worse.csv", cells((0.95, 905, 200), (0.55, 95, 45), (0.15, 20, 20)))
    cli(rows, *GRID, "model_revision=r9", output="releases/v0.9")
    cli(rows, *GRID, "target_error=0.1", output="releases/v0.10")
    cli(worse, *GRID, "target_error=0.1", "gate.baseline=releases/v0.10", output="releases/v0.11")


def test_each_release_has_its_figures_and_a_change_of_target_is_named(cli, releases):
    run = cli("mode=index", "releases/*", output="site", figures=True)
    first, second, last = read_rows(run.folder)
    assert first["Release"] == "[v0.9](../releases/v0.9/report.md)" and "v0.10" in second["Release"]
    assert (first["Accept at"], first["Wrong at most"], first["Accepted"]) == ("**≥&nbsp;0.9**", "1.29%", "88.7%")
    assert (first["Wrong in all"], first["AUROC"], first["ECE"]) == ("6.9%", "0.945", "0.0446")
    assert first["Model"] == "r9" and (date.today() - date.fromisoformat(first["Date"])).days in (0, 1)
    assert (last["Accept at"], last["Gate"]) == ("review all", "**failed**")
    page = (run.folder / "index.md").read_text("utf-8")
    assert page.startswith("# The last release, v0.11, fails its gate") and "certifies nothing" in page
    assert re.findall("- In (.*) changed", page) == ["v0.10, the target"]
    assert run.code == 0 and (run.folder / "figures/releases.svg").exists()
    assert 'href="../releases/v0.9/report.html"' in (run.folder / "releases.html").read_text("utf-8")


def test_the_index_can_stand_among_its_runs_and_be_written_again(cli, releases):
    Path("releases/drafts").mkdir()
    for _ in range(2):
        run = cli("mode=index", "releases/*", output="releases", figures=True)
        assert len(read_rows(run.folder)) == 3 and "no finished run: drafts." in run.stdout
    assert cli("mode=verify", "run=releases/v0.9").code == 0


def test_bad_folders_are_refused_and_nothing_is_replaced(cli, releases):
    assert cli("mode=index", "absent/*").refusal["reason"] == "missing_run"
    assert cli("mode=index").refusal["reason"] == "missing_run"
    assert cli("mode=index", "releases/*", output="releases/v0.9").refusal["reason"] == "output_in_use"
    assert cli("mode=verify", "run=releases/v0.9").code == 0
    report = Path("releases/v0.9/report.json")
    report.write_text(report.read_text().replace("0.9", "0.8"))
    assert cli("mode=index", "releases/*").refusal["reason"] == "damaged_run"


def test_it_reads_the_runs_of_every_released_version(cli):
    shutil.copytree(STORED, "stored")
    run = cli("mode=index", "stored/v*/**")
    page, html = ((run.folder / name).read_text("utf-8") for name in ("index.md", "releases.html"))
    reports = [
        path for path in Path("stored").rglob("report.json") if json.loads(path.read_bytes())["kind"] == "report"
    ]
    assert len(reports) > 20 and all(f"(../{path.parent.as_posix()}/report.md)" in page for path in reports)
    assert 'href="../stored/v1/plain/report.md"' in html
