"""What a released version stored opens, whole, in this one. Add a folder for each new format; never edit one."""

import json
import shutil
from pathlib import Path

import pytest

import harn_eval

STORED = [Path(__file__).parents[1] / "stored" / "v1" / "gated_and_locked"]


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_it_verifies(cli, stored):
    run = cli("mode=verify", f"run={stored}")
    assert run.code == 0, f"If the page or the report has changed, raise VERSION.\n{run.stdout}"


def test_its_tally_and_lock_give_its_results(cli, stored):
    old = json.loads((stored / "report.json").read_bytes())
    new = cli(stored / "study.yaml", stored / "tally.parquet", "holdout.paths=[]", "gate.baseline=null").report
    assert (new["corpus_digest"], new["plan"]) == (old["corpus_digest"], old["plan"])
    assert new["plan"]["status"] == "declared"
    assert [group["threshold"] for group in new["served"]] == [group["threshold"] for group in old["served"]]


def test_it_serves_and_is_a_baseline(cli, stored):
    rows = [{"scorer": "own probability", "confidence": score} for score in (0.99, 0.5)]
    assert harn_eval.load_policy(stored).accepts(rows).tolist() == [True, False]
    assert cli(stored / "tally.parquet", f"gate.baseline={stored}").report["gate"]["outcome"] == "pass"
