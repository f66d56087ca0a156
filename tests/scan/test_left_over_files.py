"""Files that other tools leave among their data."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from input_reading import digest, refused, scores, write


def part(name, confidence=0.9):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"correct": [True, False], "confidence": confidence}).write_parquet(name)


@pytest.mark.parametrize("named", ["t", "t/**/*.parquet", "t/day=1", "t/day=1/part-0.parquet"])
def test_a_delta_table_is_refused_however_it_is_named(named):
    part("t/day=1/part-0.parquet")
    write("t/_delta_log/0.json", "{}")
    refused(named, "unreadable_file", "Delta")


@pytest.mark.parametrize("named", ["t", "t/*", "t/**", "t/**/*.parquet"])
def test_folders_that_spark_skips_are_skipped(named):
    part("t/_day=1/part-0.parquet")
    part("t/_temporary/0/part-0.parquet", 0.1)
    part("t/_old/part-0.parquet", 0.2)
    assert scores(named) == {0.9: (2, 1)}
    assert scores("t/_old/*.parquet") == {0.2: (2, 1)}


def test_a_part_that_was_not_committed_is_refused():
    part("t/part-1.parquet")
    write("t/_committed_1", json.dumps({"added": ["part-0.parquet"], "removed": []}))
    write("t/_committed_2", json.dumps({"added": ["part-1.parquet"], "removed": ["part-0.parquet"]}))
    assert scores("t") == {0.9: (2, 1)}
    part("t/part-0.parquet", 0.1)
    refused("t", "unreadable_file", "part-0.parquet", "_committed_")


@pytest.mark.parametrize("named", ["out", "out/*/*.json*"])
def test_the_output_folder_of_lm_eval_is_read_by_its_samples(named):
    (samples,) = (Path(__file__).parents[1] / "formats/logs/fixtures/lm_eval").glob("samples_*.jsonl")
    write("out/model/results_2025-01-02T03-04-05.678.json", json.dumps({"configs": {}}))
    copy = shutil.copy(samples, "out/model/samples_task_2025-01-02T03-04-05.678.jsonl")
    assert digest(named) == digest(copy)
