"""Paths, globs, the column `file`, and tallies as input."""

import shutil
from pathlib import Path

import pytest
from input_reading import digest, refused, report, statuses, write

HEADER = "correct,confidence"


def test_the_file_name_is_a_column(cli):
    files = write("a.csv", HEADER, "1,0.9", "0,0.6"), write("b.csv", HEADER, "1,0.9")
    groups = cli(*files, "group_by=[file]").report["accounting"]["groups"]
    assert [(group["key"], group["rows"]) for group in groups] == [({"file": "a.csv"}, 2), ({"file": "b.csv"}, 1)]


def test_a_glob_finds_each_file_once_and_tells_equal_names_apart():
    write("runs/x/a.csv", HEADER, "1,0.9"), write("runs/y/a.csv", HEADER, "0,0.9")
    assert statuses(["runs/**/*.csv", "runs/x/../x/a.csv"], group_by=["file"]) == {
        "x/a.csv": {"answered": 1, "wrong": 0},
        "y/a.csv": {"answered": 1, "wrong": 1},
    }


@pytest.mark.parametrize(
    ("path", "phrase"), [("*.csv", "no such file"), (".", "has no data"), ("file:///a", "never URLs")]
)
def test_paths_that_are_no_file(path, phrase):
    refused(path, "unreadable_file", phrase)


def test_a_copy_is_not_more_evidence():
    shutil.copy(write("a.csv", HEADER, *["1,0.9"] * 50), "b.csv")
    refused("*.csv", "duplicate_file", "b.csv is a copy of a.csv")
    stored = report("a.csv").write("run") / "tally.parquet"
    refused([stored, "a.csv"], "duplicate_file", "already counts")


def test_the_order_of_files_with_different_keys_does_not_matter():
    files = [write("a.csv", "backend," + HEADER, "m,1,0.9"), write("b.csv", "question_id," + HEADER, "q,0,0.9")]
    assert report(files).report_digest == report(files[::-1]).report_digest
    assert list(statuses(files)) == ["default/m", "q/default"]


def test_ids_in_only_some_files():
    write("a.csv", HEADER, "1,0.9"), write("b.csv", "id," + HEADER, "1,1,0.9")
    refused("*.csv", "missing_id", "columns.id=none")


@pytest.fixture
def stored():
    rows = (f"{'qr'[n % 2]},{'mn'[n % 3 > 0]},{n % 5 > 0},0.{n % 7}" for n in range(40))
    return report(write("a.csv", "question_id,model," + HEADER, *rows)).write("run") / "tally.parquet"


@pytest.mark.parametrize("group_by", [None, ["backend"], ["backend", "question_id"], []])
def test_a_tally_gives_the_report_of_its_rows(stored, group_by):
    theirs, ours = report(stored, group_by=group_by), report("a.csv", group_by=group_by)
    assert (theirs.corpus_digest, theirs.report_digest) == (ours.corpus_digest, ours.report_digest)


def test_a_regrouped_tally_keeps_its_groups(stored):
    regrouped = report(stored, group_by=["backend"])
    assert digest(regrouped.write("again") / "tally.parquet") == regrouped.corpus_digest


def test_a_tally_adds_to_new_rows(stored):
    write("b.csv", "question_id,model," + HEADER, "q,m,0,0.35")
    assert digest([stored, "b.csv"]) == digest(["a.csv", "b.csv"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"group_by": ["team"]}, {"selectors": ["age"]}, {"loss": "cost"}, {"time_blocks": "month"},
     {"composition_by": ["team"]}, {"columns__cluster": "team"}, {"columns__document": "team"},
     {"columns__id": "team"}],
)  # fmt: skip
def test_a_tally_cannot_give_what_it_did_not_keep(stored, options):
    refused(stored, "unmapped_columns", "tally.parquet", "original rows", **options)


@pytest.mark.parametrize("role", ["cluster", "document", "id"])
def test_a_tally_keeps_the_units_that_it_was_made_with(cli, role):
    write("a.csv", "patient,ward," + HEADER, "1,a,1,0.9", "2,a,0,0.6")
    first = cli("a.csv", f"columns.{role}=patient")
    again = (first.folder / "study.yaml", first.folder / "tally.parquet")
    assert cli(*again).report["report_digest"] == first.report["report_digest"]
    refused(again[1], "unmapped_columns", "'patient'", **{f"columns__{role}": "ward"})


def test_a_tally_needs_no_cluster_that_is_switched_off(stored):
    assert digest(stored, columns__cluster="none") == digest("a.csv")


def test_a_tally_keeps_the_way_that_its_confidences_were_read():
    stored = report(write("a.csv", HEADER, "1,90", "0,60"), data__scale="percent").write("run") / "tally.parquet"
    assert report(stored).policy().reading["data.scale"] == "percent"
    refused([stored, write("b.csv", HEADER, "1,0.8")], "invalid_options", "percent", "b.csv")
    assert report([stored, write("b.csv", HEADER, "1,80")], data__scale="percent").selective_risk.rows == 3


@pytest.mark.parametrize("ids", [("id,", "1,", "2,"), ("", "", "")])
def test_a_run_with_joined_labels_reruns_from_its_folder(cli, ids):
    write("a.csv", *map("".join, zip(ids, ("predicted,confidence", "a,90", "a,60"), strict=True)))
    write("labels.csv", *map("".join, zip(ids, ("expected", "a", "b"), strict=True)))
    first = cli("a.csv", "data.labels=labels.csv", "data.scale=percent")
    again = (first.folder / "study.yaml", first.folder / "tally.parquet")
    assert cli(*again).report["report_digest"] == first.report["report_digest"]
    write("labels.csv", "expected", "b", "b")
    assert "cannot take new labels" in cli(*again).refusal["detail"]
    Path("labels.csv").unlink()
    assert cli(*again).report["report_digest"] == first.report["report_digest"]
