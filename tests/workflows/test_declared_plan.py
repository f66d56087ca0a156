import json
from pathlib import Path

import polars as pl
import pytest
from release_rows import answers, saved

from harn_eval.contracts.base import digest_of

LOCK = Path("study.lock.json")


@pytest.fixture(autouse=True)
def declared(cli):
    Path("study.yaml").write_text("data: {paths: [rows.csv]}\nthresholds: [0.9, 1]\ntarget_error: 0.1\n")
    assert cli("study.yaml", "mode=declare").code == 0  # There are no rows yet.
    saved("rows.csv", answers(500))


def test_places_and_presentation_are_no_deviation(cli):
    run = cli("study.yaml", saved("other.csv", answers(300)), "title=Other")
    assert run.report["plan"] == {
        "status": "declared",
        "digest": json.loads(LOCK.read_bytes())["digest"],
        "deviations": [],
    }
    assert not run.report["selective_risk"]["exploratory"]
    assert cli("rows.csv").report["plan"]["status"] == "undeclared"


def test_a_deviation_names_its_keys_and_marks_the_certificate(cli):
    run = cli("study.yaml", "grid=fine", "seed=2", "columns.cluster=none")
    assert run.report["plan"]["status"] == "deviates"
    assert run.report["plan"]["deviations"] == ["columns.cluster", "seed", "thresholds"]
    assert run.report["selective_risk"]["exploratory"] and "exploratory" in run.page.lower()
    assert json.loads((run.folder / "policy.json").read_bytes())["exploratory"]


def test_a_lock_is_never_replaced(cli):
    before = LOCK.read_bytes()
    assert cli("study.yaml", "mode=declare").code == 0
    assert cli("study.yaml", "mode=declare", "delta=0.2").refusal["reason"] == "already_declared"
    assert LOCK.read_bytes() == before


def test_an_edited_lock_is_refused(cli):
    LOCK.write_text(LOCK.read_text().replace('"target_error": 0.1', '"target_error": 0.2'))
    assert cli("study.yaml", "target_error=0.2").refusal["reason"] == "damaged_run"


def test_a_key_that_the_lock_lacks_was_declared_at_its_default(cli):
    choices = json.loads(LOCK.read_bytes())["choices"]
    del choices["delta"]
    LOCK.write_text(json.dumps({"digest": digest_of(choices), "choices": choices}))
    assert cli("study.yaml").report["plan"]["status"] == "declared"
    assert cli("study.yaml", "delta=0.3").report["plan"]["deviations"] == ["delta"]


def test_declaring_needs_a_study_file(cli):
    assert cli("rows.csv", "mode=declare").refusal["reason"] == "invalid_options"


def test_saying_that_a_column_is_no_weight_is_no_deviation(cli):
    saved("rows.csv", answers(500).with_columns(weight=pl.int_range(500) % 3 + 1))
    assert "columns.weight=none" in cli("study.yaml").stderr
    assert cli("study.yaml", "columns.weight=none").report["plan"]["status"] == "declared"
