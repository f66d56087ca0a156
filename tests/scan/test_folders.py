import io
import os
import sys
import tempfile
from pathlib import Path

import polars as pl
import pytest
from input_reading import digest, refused, report, statuses, tally, write

from harn_eval.scan.files import find_files

ROWS = ("correct,confidence", "1,0.9", "0,0.8")


def test_a_folder_is_its_data_at_any_depth():
    for name in ("_SUCCESS", ".a.csv.crc", "_temporary/0/a.csv", ".git/config", "~$a.xlsx", "README.md", "study.yaml"):
        write(f"in/{name}", "not a table")
    write("in/part-00001.csv")
    files = [write(name, *ROWS, f"1,0.{n}") for n, name in enumerate(["in/a.csv", "in/_b.csv", "in/x/000000_0"], 1)]
    Path("in/x/up").symlink_to("..")
    assert tally("in").rows == 9
    assert digest("in") == digest(files)


@pytest.mark.parametrize(
    ("name", "lines", "phrase"),
    [("b.db", ["SQLite format 3\0"], "SQLite"), ("b.csv", [], "empty"), ("_delta_log/0.json", ["{}"], "Delta")],
)
def test_what_may_be_data_is_never_skipped(cli, name, lines, phrase):
    write("in/a.csv", *ROWS), write(f"in/{name}", *lines)
    assert phrase in cli("in").refusal["detail"]


@pytest.mark.parametrize("output", ["in/run", "in"])
def test_a_run_in_the_folder_is_not_read(cli, output):
    write("in/a.csv", *ROWS)
    first = cli("in", output=output).report["corpus_digest"]
    assert cli("in", output=output).report["corpus_digest"] == first
    assert cli("in", "-m", "delta=0.05,0.1", output="in/sweep").code == 0
    assert digest("in") == first


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["**/*.csv", "in/*", "in/**", "in/*/*", "in/*/*.*"])
def test_a_glob_leaves_out_what_runs_wrote(cli, pattern):
    answers = write("in/new/a.csv", "correct,confidence", *["1,0.9"] * 200, "0,0.8")
    expected = digest(answers)
    assert cli(answers, output="in/run", figures=pattern == "in/**").code == 0
    assert cli(answers, "-m", "delta=0.05,0.1", output="in/sweep").code == 0
    assert cli("mode=apply", "run=in/run", answers, output="in/week").code == 0
    assert digest(pattern) == expected


def test_a_glob_can_still_mean_the_files_of_runs(cli):
    answers = write("a.csv", "correct,confidence", *["1,0.9"] * 200, "0,0.8")
    cli(answers, output="run"), cli("mode=apply", "run=run", answers, output="week")
    write("week/audit-2.csv", *ROWS)

    def names(pattern):
        return [file.name for file in find_files([pattern])]

    assert names("*/audit*.csv") == ["audit-2.csv", "audit.csv"] and names("*/*.parquet") == ["tally.parquet"]
    assert names("week/*.csv") == ["audit-2.csv"]
    write("week/audit.csv", *ROWS)  # It is filled in where it lies.
    assert names("week/*.csv") == ["audit-2.csv", "audit.csv"]


def test_a_run_among_extraction_results_is_no_result(cli):
    write("results/bill.json", '{"a": {"_value": 1, "_confidence": 0.9}, "b": {"_value": 2, "_confidence": 0.6}}')
    write("truth/bill.json", '{"a": 1, "b": 3}')
    first, second = (cli("results", "data.truth=truth", output=f"results/{name}").report for name in "ab")
    assert first["report_digest"] == second["report_digest"] and len(first["inputs"]) == len(second["inputs"])


def test_a_run_folder_is_no_input(cli):
    first = cli(write("a.csv", *ROWS))
    assert "tally.parquet" in cli(first.folder).refusal["detail"]
    assert cli(first.folder / "tally.parquet").report["corpus_digest"] == first.report["corpus_digest"]


@pytest.fixture
def hive():
    rows = {"backend": ["good"] * 300 + ["a/b c"] * 300, "correct": [1] * 300 + [0, 1] * 150, "confidence": 0.99}
    pl.DataFrame(rows).with_columns(day=1).write_parquet("hive", partition_by=["backend", "day"])
    for path in Path("hive").rglob("*.parquet"):
        pl.read_parquet(path).drop("backend", "day").write_parquet(path)
    write("hive/_SUCCESS")


@pytest.mark.parametrize("path", ["hive", "hive/*/*/*.parquet", "hive/*", "hive/**"])
def test_partitions_are_columns(hive, path):
    assert statuses(path) == {"a/b c": {"answered": 300, "wrong": 150}, "good": {"answered": 300, "wrong": 0}}
    assert list(statuses(path, group_by=["day"])) == ["1"]


@pytest.mark.parametrize("is_far", [False, True])
def test_several_files_are_known_by_the_folder_that_they_share(hive, cli, tmp_path, monkeypatch, is_far):
    if is_far:
        monkeypatch.setattr("harn_eval.paths.make_relative", lambda _: None)
    run = cli(tmp_path / "hive")
    paths = [item["path"] for item in run.report["inputs"]]
    assert run.report["title"] == "hive: 2 files" and [path[:13] for path in paths] == ["hive/backend="] * 2
    assert set(pl.read_csv(run.folder / "errors.csv")["file"]) == {paths[0]}
    assert cli("mode=verify", f"run={run.folder}").code == 0


def test_a_small_file_out_of_reach_is_still_known_to_its_tally(cli, tmp_path, monkeypatch):
    for module in ("paths", "checks.file_copies"):
        monkeypatch.setattr(f"harn_eval.{module}.make_relative", lambda _: None)
    write("in/a.csv", *ROWS), write("in/b.csv", *ROWS, "1,0.7")
    stored = cli(tmp_path / "in").folder / "tally.parquet"
    assert cli(stored, tmp_path / "in/a.csv").refusal["reason"] == "duplicate_file"


def test_a_partitioned_folder_is_walked_once(cli, monkeypatch):
    for day in range(10):
        write(f"hive/day={day}/part-0.csv", *ROWS, f"1,0.{day}")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(str(folder)) or scandir(folder))
    assert cli("hive").code == 0 and listed.count("hive/day=9") == 1


def test_partitions_are_served_and_listed(hive):
    assert report("hive").policy().accepts("hive").tolist() == [False] * 300 + [True] * 300
    refused("hive", "unmapped_columns", "'day'", group_by=["week"])


def test_a_column_of_the_file_outranks_its_folder():
    assert list(statuses(write("backend=x/a.csv", "backend,correct,confidence", "m,1,0.9", "m,0,0.8"))) == ["m"]


def piped(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson", "write_json", "write_parquet", "write_excel"])
def test_standard_input(cli, monkeypatch, tmp_path_factory, writer):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("spooled")))
    getattr(pl.read_csv(write("a.csv", *ROWS)), writer)(file := io.BytesIO())
    piped(monkeypatch, file.getvalue())
    run = cli("-")
    assert run.report["corpus_digest"] == digest("a.csv")
    written = b"".join(path.read_bytes() for path in run.folder.iterdir() if path.is_file()) + run.stdout.encode()
    assert b"spooled" not in written and b"harn-eval-" not in written
    assert cli("mode=verify", f"run={run.folder}").code == 0


def test_standard_input_in_refusals_as_labels_and_beside_a_file(cli, monkeypatch):
    piped(monkeypatch, b"correct,confidence\n1,0.9\n1\n")
    assert cli("-").refusal["detail"].startswith("-, line 3")
    piped(monkeypatch, b"")
    assert cli("-").refusal["detail"].startswith("-: ")
    piped(monkeypatch, b"correct\n1\n0\n")
    answers = write("scores.csv", "confidence", "0.9", "0.8")
    assert cli(answers, "data.labels=-").report["corpus_digest"] == digest(write("a.csv", *ROWS))
    piped(monkeypatch, b"correct,confidence\n1,0.7\n")
    assert list(statuses(["-", "a.csv"], group_by=["file"])) == ["-", "a.csv"]
