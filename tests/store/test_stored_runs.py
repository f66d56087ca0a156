"""What a released version stored opens, whole, in this one. Add a folder for each new format; never edit one."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import harn_eval
from harn_eval.contracts.monitor import Monitor
from harn_eval.contracts.sweep import Summary
from harn_eval.tally.parquet import read_tally

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.rglob("tally.parquet"))
# For some runs: rows, and what that release's policy decided on them.
DECISIONS = {
    f"{release}/{name}": decided
    for release in ("v2", "v3")
    for name, decided in json.loads((STORED / f"{release}_decisions.json").read_bytes()).items()
}


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / "stored")


def report_in(folder):
    return json.loads((folder / "report.json").read_bytes())


def run_again(cli, name, folder, baseline):
    """Two of the runs are now asked a question. Each answer is what that run assumed."""
    answers = {"v2/repeated_ids": ["clusters.count=once"], "v3/weighted": ["data.max_weight=3"]}.get(name, [])
    return cli(
        folder / "study.yaml", folder / "tally.parquet", "holdout.paths=[]", f"gate.baseline={baseline}", *answers
    )


def described(report):
    fields = ("key", "rows", "wrong_rows", "cost_usd", "latency_ms", "bin_coverage", "auroc")
    return [[group[field] for field in fields] for group in report["calibration"]["groups"]]


@pytest.mark.parametrize("name", RUNS)
def test_it_verifies(cli, copy_of, name):
    run = cli("mode=verify", f"run={copy_of(name)}")
    assert run.code == 0, f"If the page or the report has changed, raise VERSION.\n{run.stdout}"
    assert ("one drawn row of each cluster" in run.stdout) == (name == "v1/clustered")


@pytest.mark.parametrize("name", ["v1/clustered", "v1/paired"])
def test_an_edited_figure_does_not_verify(cli, copy_of, name):
    folder = copy_of(name)
    report = report_in(folder)
    report["calibration"]["groups"][0]["accuracy_interval"][0] += 1e-6
    (folder / "report.json").write_text(json.dumps(report))
    assert "accuracy_interval[0] is" in cli("mode=verify", f"run={folder}").stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_its_tally_and_lock_give_its_results(cli, copy_of, name):
    folder = copy_of(name)
    old, new = (
        report_in(folder),
        run_again(cli, name, folder, "null").report,
    )
    assert (described(new), new["plan"]["digest"]) == (described(old), old["plan"]["digest"])
    assert new["plan"] == old["plan"] or old["sweep"]  # One job of a declared sweep, run alone, deviates.
    if name == "v1/staircase":  # Every answer passes, which was served as the lowest score and is now served as 0.
        assert [(group["threshold"], group["coverage"]) for group in new["served"]] == [
            (0, old["served"][0]["coverage"])
        ]
    elif name != "v1/clustered" and not old["sweep"]:
        assert [group["threshold"] for group in new["served"]] == [group["threshold"] for group in old["served"]]


def test_a_tally_of_counts_alone_keeps_its_digest(cli, copy_of):
    folder = copy_of("v1/plain")
    assert cli(folder / "tally.parquet").report["corpus_digest"] == report_in(folder)["corpus_digest"]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_it_is_a_baseline_and_that_run_verifies(cli, copy_of, name):
    folder = copy_of(name)
    run = run_again(cli, name, folder, folder)
    assert run.report["gate"]["outcome"] == ("fail" if name == "v2/failed_gate" else "pass")
    assert cli("mode=verify", f"run={run.folder}").code == 0


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("plain", {}),
        ("staircase", {}),
        ("clustered", {}),
        ("paired", {"backend": "small"}),
        ("gated_and_locked", {"scorer": "own probability"}),
    ],
)
def test_it_serves(name, key):
    rows = [key | {"confidence": score} for score in (0.99, 0.4)]
    assert harn_eval.load_policy(STORED / "v1" / name).accepts(rows).tolist() == [True, False]


def test_the_ids_of_format_1_meet_those_of_new_rows(cli, copy_of):
    tally = copy_of("v1/paired") / "tally.parquet"
    pl.DataFrame({"id": ["item-7", "new"], "backend": "large", "confidence": 0.9, "correct": True}).write_csv("new.csv")
    assert "shares 1 of `id`" in cli(tally, "holdout.paths=new.csv").refusal["detail"]
    joined = cli(tally, "new.csv", "clusters.count=once")
    assert joined.report["selective_risk"]["groups"][0]["independent_rows"] == 401
    assert b"item-7" not in (joined.folder / "tally.parquet").read_bytes() and read_tally(tally).rows == 800


@pytest.mark.parametrize("name", ["clustered_and_graded", "fitted", "sequential"])
def test_a_policy_of_version_2_serves(name):
    rows = [{"confidence": score, "topic": "tax", "document": "new"} for score in (0.99, 0.05)]
    assert harn_eval.load_policy(STORED / "v2" / name).accepts(rows)[0]
    assert harn_eval.load_policy(STORED / "v2" / name).accepts(rows[:1] * 5).any() == (name != "clustered_and_graded")


@pytest.mark.parametrize("name", DECISIONS)
def test_a_policy_decides_as_it_did(name):
    policy = harn_eval.load_policy(STORED / name)
    assert policy.accepts(DECISIONS[name]["rows"]).tolist() == DECISIONS[name]["accepts"]


def test_a_first_policy_is_loaded_in_the_current_format():
    stored = json.loads((STORED / "v1" / "plain" / "policy.json").read_bytes())
    stored["reading"]["columns"] = {"probability": "p", "confidence": "c", "predicted": "answer"}
    policy = harn_eval.Policy.model_validate(stored)
    assert policy.reading["columns"] == {"probability": "p", "confidence": "none", "predicted": "none"}
    assert (policy.outdated_for, policy.group_columns_optional) == ("model_output", True)
    assert harn_eval.Policy.model_validate_json(policy.model_dump_json()) == policy
    assert harn_eval.Policy.model_validate(stored | {"group_by": ["predicted"]}).outdated_for == "all_rows"


def test_a_policy_that_is_certified_from_a_first_tally_refuses_model_output(cli, copy_of):
    run = cli(copy_of("v1/plain") / "tally.parquet")
    assert harn_eval.load_policy(run.folder).outdated_for == "model_output"


def test_a_policy_from_an_earlier_tally_requires_its_abstentions(cli, copy_of):
    run = cli(copy_of("v2/abstentions") / "tally.parquet", "target_error=0.1")
    with pytest.raises(harn_eval.RefusalError, match="abstained"):
        harn_eval.load_policy(run.folder).accepts([{"confidence": 0.99}])


def test_a_monitor_opens():
    assert Monitor.model_validate_json((STORED / "v2" / "monitor" / "monitor.json").read_bytes()).outcome == "quiet"


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_sweep_summary_opens(release):
    summary = Summary.model_validate_json((STORED / release / "sweep" / "summary.json").read_bytes())
    assert [job.groups[0].joint_recommendation.threshold for job in summary.jobs] == [0.9, 0.5]


def test_a_first_policy_still_takes_rows_with_no_backend_for_its_blank_group():
    policy = harn_eval.load_policy(STORED / "v1_policy_with_a_blank_group.json")
    assert policy.accepts([{"confidence": 0.9}]).tolist() == [True]


def test_a_sweep_summary_of_version_3_opens():
    summary = Summary.model_validate_json((STORED / "v3" / "sweep" / "summary.json").read_bytes())
    assert [round(job.joint_coverage, 3) for job in summary.jobs] == [0.544, 1]


@pytest.mark.parametrize("name", ["plain", "capped"])
def test_audit_sheets_with_codes_give_their_results(name):
    folder = STORED / "v3" / "sheets" / name
    (stored,) = Monitor.model_validate_json((folder / "monitor.json").read_bytes()).groups
    (group,) = harn_eval.monitor(folder / "run", str(folder / "week*.csv")).groups
    assert group.alarm_at == stored.alarm_at is not None
    assert [batch.evidence for batch in group.batches] == pytest.approx([batch.evidence for batch in stored.batches])


def test_a_labelling_sheet_with_codes_gives_its_labels():
    folder = STORED / "v3" / "sheets" / "labels"
    options = {"method": "sequential", "target_error": 0.1, "data.labels": str(folder / "sheet.csv")}
    assert harn_eval.evaluate(folder / "pool.csv", options).labelling.groups[0].labelled == 40
