"""errors.csv."""

import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, saved

import harn_eval
from harn_eval import limits


def listed(folder):
    return pl.read_csv(folder / "errors.csv")


@pytest.mark.parametrize("where", [[], ["data.where.site=1"]])
def test_the_most_confident_are_found_by_file_and_row(cli, where):
    sizes = {"a.csv": 60_000, "b.csv": 30, "c.csv": 60_000}
    files = {name: answers(size, seed, site=np.arange(size) % 2) for seed, (name, size) in enumerate(sizes.items())}
    run = cli(*(saved(name, rows) for name, rows in files.items()), *where)
    every = pl.concat(rows.with_row_index("row", 1).with_columns(file=pl.lit(name)) for name, rows in files.items())
    wrong = every.filter(~pl.col("correct"), pl.col("site") >= len(where))
    expected = wrong.sort("confidence", descending=True, maintain_order=True).head(limits.LISTED_ERRORS)
    assert listed(run.folder).rows() == expected.select("file", "row", "confidence").rows()


def test_text_is_there_only_if_shown_and_stays_text(cli):
    path = saved("rows.csv", answers(100).with_columns(prompt=pl.lit("=secret\x1b[2J\n\u202e\x85"), row=7))
    assert not any(b"secret" in file.read_bytes() for file in cli(path).folder.iterdir())
    shown = cli(path, "show=[prompt,row]")
    content = (shown.folder / "errors.csv").read_bytes().decode("utf-8-sig")
    assert content.startswith("file,row,confidence,prompt,row (input)\n") and ",'=secret␛[2J␊" in content
    assert {char for char in content if unicodedata.category(char) in ("Cc", "Cf")} == {"\n"}
    assert [file.name for file in shown.folder.iterdir() if b"secret" in file.read_bytes()] == ["errors.csv"]
    assert "'promt'" in cli(path, "show=[promt]").refusal["detail"]


def test_no_digest_depends_on_it_and_verify_checks_its_hash(cli):
    rows = answers(300, note=np.arange(300))
    first, second = cli(saved("a.csv", rows)), cli(saved("b.csv", rows.reverse()), "show=[note]")
    assert first.report["report_digest"] == second.report["report_digest"]
    assert cli("mode=verify", f"run={second.folder}").code == 0
    (second.folder / "errors.csv").write_text("file\n")
    assert "errors.csv is missing or was edited" in cli("mode=verify", f"run={second.folder}").stdout


def test_memory_has_rows_and_a_tally_has_counts(cli):
    rows = {"confidence": [0.9, 0.8, 0.8, 0.99, 0.95], "correct": [True, False, False, None, False]}
    folder = harn_eval.evaluate(rows, {"figures": False, "data.unlabelled": "pending"}).write("memory")
    assert listed(folder).rows() == [(None, 5, 0.95), (None, 2, 0.8), (None, 3, 0.8)]
    Path("new.csv").write_text("confidence,correct\n0.5,1\n0.9,0\n")
    run = cli(folder / "tally.parquet", "new.csv", "data.unlabelled=pending")
    tally = "memory/tally.parquet"
    assert listed(run.folder).rows() == [(tally, None, 0.95, 1), ("new.csv", 2, 0.9, 1), (tally, None, 0.8, 2)]


def test_graded_rows_come_with_their_loss(cli):
    run = cli(saved("a.csv", pl.DataFrame({"confidence": [0.9] * 3, "f1": [0.75, 1, 0.5]})), "columns.credit=f1")
    assert listed(run.folder).select("row", "credit_lost").rows() == [(3, 0.5), (1, 0.25)]


def test_a_benchmark_names_the_entry(cli, save_records):
    run = {"doc": "d", "cell": "c", "resolved": {}, "success": True}
    runs = [run | {"calibration_curve": {"valueTally": {"0.9": [7, right], "1": [3, 3]}}} for right in (7, 5)]
    found = listed(cli(save_records("s.json", {"rows": runs})).folder)
    assert found.select("row", "count", "cell").rows() == [(2, 2, "c")]


def test_an_id_with_a_control_character_comes_back_from_a_sheet(cli):
    rows = answers(40).drop("correct").with_columns(id=pl.format("a\t{}", pl.int_range(40)))
    words = [saved("rows.csv", rows), "data.unlabelled=pending", "target_error=0.4"]
    sheet = pl.read_csv(cli(*words).folder / "label_next.csv")
    assert not sheet["id"].str.contains("\t").any()
    run = cli(*words, f"data.labels={saved('labels.csv', sheet.with_columns(correct=True))}")
    assert run.report["labelling"]["groups"][0]["labelled"] == len(sheet) > 0
