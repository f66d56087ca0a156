"""A run folder gets committed, so it holds no cell's text that the study did not ask for, and no absolute path."""

import json
from pathlib import Path

import polars as pl
import pytest
from release_rows import answers

from harn_eval.paths import make_all_portable, make_command_portable, make_portable
from harn_eval.tally.parquet import read_tally


def contents(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        if path.suffix == ".parquet":
            yield path.name, pl.read_parquet(path).write_csv() + json.dumps(pl.read_parquet_metadata(path))
        else:
            yield path.name, path.read_text("utf-8")


def private_rows(first):
    number = pl.int_range(first, first + 300)
    texts = {
        "id": pl.format("secret{}@mail", number),
        "document": pl.format("secret text {}", number // 3),
        "run": pl.lit("secret"),
    }
    return answers(300, first).with_columns(**texts, cost=number / 100, backend=pl.lit("large"))


@pytest.mark.slow
@pytest.mark.parametrize("sweep", [(), ("-m", "delta=0.05,0.1")])
def test_no_text_of_a_unit_and_no_absolute_path(cli, tmp_path, sweep):
    private_rows(0).drop("correct").write_csv("rows.csv"), private_rows(300).write_csv("held.csv")
    private_rows(0).select("id", "correct").write_csv("labels.csv")
    Path("own.j2").write_text("{{ report.title }}")
    words = (tmp_path / "rows.csv", f"data.labels=[{tmp_path}/labels.csv]", f"holdout.paths={tmp_path}/held.csv")
    baseline = cli(*words).folder
    run = cli(*words, f"gate.baseline={baseline}", f"template={tmp_path}/own.j2", *sweep, output=tmp_path / "out")
    assert run.code == 0, run.stderr
    for folder in (baseline, run.folder):
        assert [name for name, text in contents(folder) if "secret" in text or str(tmp_path.parent) in text] == []
    assert (
        cli(baseline / "study.yaml").report["report_digest"]
        == json.loads((baseline / "report.json").read_bytes())["report_digest"]
    )


@pytest.mark.parametrize("sweep", [(), ("-m", "delta=0.05,0.1")])
def test_a_refused_cell_stays_on_the_terminal(cli, save, sweep):
    save("rows.csv", "confidence,correct\n0.9,1\n0.8,0\nsecret@example.org,1\n")
    run = cli("rows.csv", *sweep)
    assert run.code == 2 and "secret@example.org" in run.stderr
    assert [name for name, text in contents(run.folder) if "secret" in text] == []
    assert all(json.loads(path.read_bytes())["reason"] for path in run.folder.rglob("report.json"))


def test_a_crashed_job_stores_no_message(cli, monkeypatch):
    answers(100).write_csv("rows.csv")
    monkeypatch.setattr("harn_eval.workflows.sweep.analyse_and_write", lambda *_: float("secret"))
    run = cli("rows.csv", "-m", "delta=0.05,0.1")
    assert run.code == 1 and "secret" in run.stderr
    assert [name for name, text in contents(run.folder) if "secret" in text] == []


def test_rows_that_share_only_the_root_with_the_folder_are_read_from_its_tally(cli):
    example = Path(__file__).parents[2] / "examples" / "digits.csv"
    run = cli(example, "group_by=[scorer]")
    assert [name for name, text in contents(run.folder) if str(example.parent) in text] == []
    assert cli(run.folder / "study.yaml").report["report_digest"] == run.report["report_digest"]


def test_only_paths_are_shortened(tmp_path):
    assert make_portable("/nowhere/else/a.csv") == "a.csv" and make_portable("~/a.csv") == "~/a.csv"
    assert (
        make_command_portable(f"harn-eval '{tmp_path}/a b.csv' title=/draft/x") == "harn-eval 'a b.csv' title=/draft/x"
    )


def test_a_shared_folder_is_kept_unless_it_is_a_top_folder_or_a_home(monkeypatch):
    monkeypatch.setenv("HOME", "/nowhere/someone")
    for folder, kept in (("/nowhere/else", "else/"), ("/nowhere", ""), ("/nowhere/someone", "")):
        assert make_all_portable([f"{folder}/a.csv", f"{folder}/b.csv"]) == [f"{kept}a.csv", f"{kept}b.csv"]


def test_cost_and_latency_do_not_split_the_cells(cli):
    rows = answers(2000).with_columns(cost=pl.int_range(2000), latency_ms=pl.int_range(2000) % 10)
    rows.write_csv("rows.csv")
    run = cli("rows.csv")
    tally = read_tally(run.folder / "tally.parquet")
    assert tally.cell_count == rows["confidence"].n_unique()
    assert run.report["calibration"]["groups"][0]["cost_usd"] == {"rows": 2000, "p50": 999, "p90": 1799, "max": 1999}
    assert cli(run.folder / "tally.parquet").report["report_digest"] == run.report["report_digest"]


def test_the_hash_of_a_unit_never_changes(cli):
    pl.DataFrame({"id": ["x", "é"], "confidence": [0.9, 0.8], "correct": True}).write_csv("rows.csv")
    xxh3 = [16929150178197425425, 17839895020865391795]
    assert pl.read_parquet(cli("rows.csv").folder / "tally.parquet")["id"].to_list() == [value // 2 for value in xxh3]
