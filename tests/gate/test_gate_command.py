import json
import runpy
from pathlib import Path

import pytest
from release_rows import answers, blinded, cells, saved


@pytest.fixture
def baseline(cli):
    return cli(saved("old.csv", answers()), output="base").folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("rows", "code", "word"),
    [(answers(), 0, "Passed"), (blinded(answers()), 3, "Failed"), (answers().head(900), 4, "Inconclusive")],
)
def test_exit_code_and_comment(cli, baseline, rows, code, word):
    run = cli(saved("new.csv", rows), "gate.baseline=base")
    comment = (run.folder / "gate.md").read_text("utf-8")
    assert run.code == code
    assert f"**{word}" in comment and f"2,000 → {len(rows):,}" in comment
    assert "](figures" not in comment
    assert comment.strip() in run.page


def test_the_comment_shows_what_was_not_compared(cli, baseline):
    run = cli(saved("new.csv", cells((0.99, 2000, 0))), "gate.baseline=base", "model_revision=r9")
    comment = (run.folder / "gate.md").read_text("utf-8")
    assert "not compared" in comment and "the current run has no errors" in comment and "r9" in comment


def test_presets(cli):
    cli(saved("old.csv", cells((0.9, 1000, 100))), output="base")
    new = saved("new.csv", cells((0.9, 1000, 112)))
    runs = [cli(new, "gate.baseline=base", f"gate_bars={name}") for name in ("standard", "bare", "strict")]
    assert [run.code for run in runs] == [4, 3, 3]
    assert [f["metric"] for f in runs[2].report["gate"]["findings"] if f["outcome"] == "fail"] == ["forbid_flags"]


def test_a_missing_baseline_is_refused(cli, baseline):
    assert cli("old.csv", "gate.baseline=nowhere").refusal["reason"] == "missing_run"


@pytest.mark.parametrize("name", ["tally.parquet", "policy.json", "report.json", "run.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:100])])
def test_a_damaged_baseline_is_refused(cli, baseline, name, damage):
    damage(baseline / name)
    assert cli("old.csv", "gate.baseline=base").refusal["reason"] == "damaged_run"


def test_a_newer_baseline_is_refused(cli, baseline):
    manifest = json.loads((baseline / "run.json").read_bytes())
    (baseline / "run.json").write_text(json.dumps(manifest | {"format": 99}))
    assert cli("old.csv", "gate.baseline=base").refusal["reason"] == "newer_format"


@pytest.mark.parametrize("words", [[], ["-m", "seed=1,2"]])
def test_output_equal_to_the_baseline_loses_nothing(cli, baseline, words):
    before = contents(baseline)
    assert cli("old.csv", "gate.baseline=./base/", *words, output="base").refusal["reason"] == "output_in_use"
    assert contents(baseline) == before


@pytest.mark.shared
def test_a_release_of_the_same_grader_does_not_fail(cli, shared):
    old, new = (shared / "extraction-benchmark" / v / "confidence-model-nova-2-lite.json" for v in ("v0.6.8", "v0.6.9"))
    grouping = "group_by=[assessment,confidence_model,extraction_model]"
    cli(old, grouping, output="base")
    run = cli(new, grouping, "gate.baseline=base")
    outcomes = {(f["key"]["assessment"], f["metric"]): f["outcome"] for f in run.report["gate"]["findings"]}
    assert run.code in (0, 4)
    assert (outcomes["integrated", "auroc"], outcomes["separate", "auroc"]) == ("not_compared", "pass")


@pytest.mark.shared
def test_a_grader_that_stopped_ranking_fails(cli, shared):
    folder = shared / "extraction-benchmark" / "v0.6.8"
    cli(folder / "confidence-model-sonnet5.json", "group_by=[assessment]", output="base")
    assert cli(folder / "confidence-model-nova-2-lite.json", "group_by=[assessment]", "gate.baseline=base").code == 3


@pytest.mark.shared
def test_measured_rates(shared):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gate.py"))
    same, collapsed, worse = benchmark["measure"](shared / "vision" / "resnet34.csv", draws=20)
    assert max(same.guarded, collapsed.guarded) <= 0.1
    assert collapsed.bare >= 0.2
    assert worse.guarded >= 0.95 and worse.drop == pytest.approx(0.09, abs=0.015)


def test_unread_runs_leave_the_gate_undecided_and_nothing_served(cli):
    bare = {"cell": "base", "repeat": 0, "resolved": {"grader": "small"}, "success": True}
    counts = {"n_conf_leaves": 2, "calibration_observations": 2, "calibration_correct": 2}
    runs = [
        bare | counts | {"doc": f"{n}.pdf", "calibration_curve": {"valueTally": {"0.99": [2, 2]}}} for n in range(200)
    ]
    for name, extra in (("whole", []), ("partial", [bare | {"doc": "x.pdf", "sections_unreadable": 1}])):
        Path(f"{name}.json").write_text(json.dumps({"meta": {}, "rows": runs + extra}))
        cli(f"{name}.json", output=name)
    pairs = [("whole", "whole"), ("whole", "partial"), ("partial", "whole")]
    assert [cli(f"{new}.json", f"gate.baseline={old}").code for old, new in pairs] == [0, 4, 4]
    served = [json.loads(Path(name, "policy.json").read_bytes())["groups"][0] for name in ("whole", "partial")]
    assert [(group["threshold"], group["reason"]) for group in served] == [(0, None), (None, "unread_runs")]
