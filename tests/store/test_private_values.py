"""Knowing an id does not reveal that row's private values, and the folder still verifies, gates and runs again."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

from harn_eval.store.privacy import RARE
from harn_eval.text import hash_texts

USES = ["fit.signals=[salary]", "fit.signals=[salary,confidence]", "selectors=[salary]", "loss=salary"]


def write_people(name="people.csv", first=0, model=0):
    """The same people have the same salaries, whichever model answers."""
    salary, random = np.random.default_rng(first).uniform(2e4, 9e4, 400).round(), np.random.default_rng(model + 7)
    confidence = random.uniform(0.7, 1, 400)
    ids = [f"person-{n}" for n in range(first, first + 400)]
    rows = pl.DataFrame(
        {"id": ids, "salary": salary, "confidence": confidence, "correct": random.random(400) < confidence}
    )
    rows.write_csv(name)
    return rows.with_columns(hash=hash_texts(pl.col("id")))


@pytest.mark.slow
@pytest.mark.parametrize("use", USES)
def test_no_stored_tally_has_the_hash_of_an_id(cli, use):
    people, held = write_people(), write_people("held.csv", first=400)
    baseline = cli("people.csv").folder
    run = cli("people.csv", use, "holdout.paths=held.csv", f"gate.baseline={baseline}")
    for name in ("tally", "holdout", "baseline"):
        stored = pl.read_parquet(run.folder / f"{name}.parquet")
        assert stored["id"].n_unique() == 400 and set(stored["id"]).isdisjoint([*people["hash"], *held["hash"]])
    both = people.join(pl.read_parquet(run.folder / "tally.parquet"), on="confidence")
    assert len(both) == 400 and abs(spearmanr(both["hash"], both["id_right"]).statistic) < 0.2
    assert cli("mode=verify", f"run={run.folder}").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("use", USES)
def test_the_folder_runs_again_from_its_rows_or_its_tally(cli, use):
    write_people(), write_people("held.csv", first=400)
    run = cli("people.csv", use, "holdout.paths=held.csv")
    for rows in ([], [run.folder / "tally.parquet"]):
        assert cli(run.folder / "study.yaml", *rows).report["report_digest"] == run.report["report_digest"]


@pytest.mark.parametrize("words", [[], ["columns.cluster=team"], ["fit.share=0.2", "seed=3"]])
def test_pseudonyms_change_neither_the_fitted_score_nor_its_certificate(cli, monkeypatch, words):
    write_people().drop("hash").with_columns(team=pl.int_range(400) // 2).write_csv("people.csv")
    hidden = cli("people.csv", USES[1], "target_error=0.25", *words).report
    monkeypatch.setattr("harn_eval.store.privacy._derive_secret", lambda _: None)
    plain = cli("people.csv", USES[1], "target_error=0.25", *words).report
    assert hidden["corpus_digest"] != plain["corpus_digest"]
    assert (hidden["fit"]["scoring"], hidden["served"]) == (plain["fit"]["scoring"], plain["served"])


@pytest.mark.slow
@pytest.mark.parametrize("signals", ["[salary],[confidence]", "[confidence],[salary]"])
def test_no_job_of_a_sweep_undoes_the_pseudonyms_of_another(cli, signals):
    """A confidence that one job stored beside an id's hash would find that row's salary in the other."""
    people, run = write_people(), cli("-m", "people.csv", f"fit.signals={signals}")
    for job in ("0", "1"):
        stored = pl.read_parquet(run.folder / job / "tally.parquet")
        assert stored["id"].n_unique() == 400 and set(stored["id"]).isdisjoint(people["hash"])
        assert cli("mode=verify", f"run={run.folder / job}").code == 0


def test_row_order_changes_no_pseudonym(cli):
    write_people().drop("hash").reverse().write_csv("reversed.csv")
    first, second = (cli(name, USES[0]).report["report_digest"] for name in ("people.csv", "reversed.csv"))
    assert first == second


@pytest.mark.parametrize("baseline_use", ["selectors=[salary]", "selectors=[confidence]"])
def test_a_gate_pairs_the_same_people(cli, baseline_use):
    write_people(), write_people("next.csv", model=1)
    baseline = cli("people.csv", baseline_use).folder
    run = cli("next.csv", "selectors=[salary]", f"gate.baseline={baseline}")
    old, new = (set(pl.read_parquet(run.folder / name)["id"]) for name in ("baseline.parquet", "tally.parquet"))
    assert old == new


def test_an_overlap_is_still_found(cli):
    write_people(), write_people("held.csv", first=399)
    assert "shares 1 of `id`" in cli("people.csv", USES[0], "holdout.paths=held.csv").refusal["detail"]


@pytest.mark.parametrize(
    "words", [["{}", "again.csv"], ["{}", "holdout.paths=again.csv"], ["again.csv", "holdout.paths={}"]]
)
def test_pseudonyms_are_not_mixed_with_rows_that_may_repeat_them(cli, words):
    write_people(), write_people("again.csv", first=200)
    tally = cli("people.csv", USES[0]).folder / "tally.parquet"
    assert "pseudonyms" in cli(*(word.format(tally) for word in words), USES[0]).refusal["detail"]


def test_a_run_with_no_private_value_keeps_its_hashes(cli):
    people = write_people()
    run = cli("people.csv", "fit.signals=[confidence]", "columns.cost=salary")
    stored = pl.read_parquet(run.folder / "tally.parquet")
    assert set(stored["id"].drop_nulls()) == set(people["hash"])
    assert stored.filter(pl.col("amount") == "cost")["id"].null_count() == people["salary"].n_unique()


def write_extraction():
    for folder in ("results", "truth"):
        Path(folder).mkdir()
    for n in range(8):
        cell = {"_value": "x", "_confidence": 0.9}
        Path(f"results/{n}.json").write_text(json.dumps({"total": cell, "patients": {f"Secret {n // 2}": cell}}))
        Path(f"truth/{n}.json").write_text(json.dumps({"total": "x", "patients": {f"Secret {n // 2}": "y"}}))
    return "results/*.json", "data.truth=truth"


def test_a_field_that_few_documents_have_is_stored_under_no_name(cli):
    run = cli(*write_extraction())
    (sliced,) = run.report["slices"]["groups"]
    assert {item["value"]: item["all_errors"] for item in sliced["values"]} == {"total": 0, RARE: 8}
    assert set(pl.read_parquet(run.folder / "tally.parquet")["slice:field"]) == {"total", RARE}
    assert [path.name for path in run.folder.iterdir() if b"Secret" in path.read_bytes()] == []
    assert cli("mode=verify", f"run={run.folder}").code == 0
    assert cli(run.folder / "tally.parquet").report["report_digest"] == run.report["report_digest"]


def test_a_slice_that_the_study_asks_for_keeps_every_name(cli):
    (sliced,) = cli(*write_extraction(), "slices=[field]").report["slices"]["groups"]
    assert sliced["value_count"] == 5
