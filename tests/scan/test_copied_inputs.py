"""An input that repeats another is not more evidence."""

import gzip
import shutil
from pathlib import Path

import polars as pl
import pytest
from input_reading import refused, report, tally, write

HEADER = "correct,confidence"
VARIED = [f"1,0.{80 + n}" for n in range(12)]


def stored(rows, folder, **options):
    return report(rows, figures=False, **options).write(folder) / "tally.parquet"


@pytest.mark.parametrize("rows", [3, 70])
def test_two_tallies_of_one_file(rows):
    write("a.csv", HEADER, *["1,0.9"] * rows), write("b.csv", HEADER, "1,0.8")
    refused([stored("a.csv", "one"), stored("*.csv", "two")], "duplicate_file", "a.csv", "already counts")


def test_tallies_may_share_their_labels():
    write("labels.csv", "expected", *["a"] * 60)
    write("a.csv", "predicted,confidence", *["a,0.9"] * 60), write("b.csv", "predicted,confidence", *["a,0.8"] * 60)
    assert report([stored(f"{name}.csv", name, data__labels="labels.csv") for name in "ab"]).selective_risk.rows == 120


def test_a_file_and_its_archive():
    Path("a.csv.gz").write_bytes(gzip.compress(Path(write("a.csv", HEADER, *["1,0.9"] * 70)).read_bytes()))
    refused("a.csv*", "duplicate_file", "a.csv.gz is a copy of a.csv")


def test_the_same_rows_in_another_format():
    pl.read_csv(write("a.csv", HEADER, *VARIED)).write_parquet("a.parquet")
    refused("a.*", "duplicate_file", "a.parquet is a copy of a.csv")


def test_a_small_copy_with_many_scores():
    write("a.csv", HEADER, "0,0.5"), shutil.copy(write("b.csv", HEADER, *VARIED), "c.csv")
    refused("*.csv", "duplicate_file", "c.csv is a copy of b.csv")


def test_files_that_are_alike_by_chance():
    shutil.copy(write("a.csv", HEADER, *VARIED[:3]), "b.csv")
    for name in "cd":
        write(f"{name}.csv", "prompt," + HEADER, *(f"{name}{n},1,0.99" for n in range(60)))
    assert tally("*.csv").rows == 126
