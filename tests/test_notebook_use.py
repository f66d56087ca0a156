"""The Python API as a notebook uses it."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import harn_eval
from harn_eval import RefusalError, evaluate, load_policy, load_run

ROOT = Path(__file__).resolve().parents[1]
STORED = sorted(path.parent for path in (ROOT / "tests/stored").rglob("policy.json"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_keywords_win_over_options(rows):
    study = evaluate(rows, {"delta": 0.2, "bars.ece": 0.3}, delta=0.1, bars={"auroc": 0.6}, grid="coarse").study
    assert (study["delta"], study["bars"]["ece"], study["bars"]["auroc"]) == (0.1, 0.3, 0.6)
    assert study["thresholds"] == [0.5, 0.7, 0.9]


def test_a_study_file_brings_its_presets_and_its_plan(cli, save, rows):
    save("p/rows.csv", rows)
    save("p/conf/model/prod.yaml", "model_revision: r1")
    save("p/conf/data/v1.yaml", "missing: count")
    save("p/conf/data/v2.yaml", "missing: count\npaths: ../../rows.csv")
    study = save("p/s.yaml", "defaults: [data: v1]\ntitle: At ${delta}")
    cli(study, "mode=declare")
    result = evaluate(None, Path(study), model="prod", data="v2", delta=0.1, output=Path("Out"), figures=False)
    assert (result.title, result.study["model_revision"], result.plan.deviations) == ("At 0.1", "r1", ["delta"])
    assert result.write().name == "Out"
    assert evaluate(rows, "absent.yaml").reason == "invalid_options"


def test_a_summary_has_the_served_figures_and_nulls_for_the_rest(rows):
    rows = [row | {"predicted": "b"} if row["backend"] == "zeta" else row for row in rows]
    alpha, zeta = evaluate(rows, method="bonferroni", thresholds=[0.9]).summary().to_dicts()
    bound, ece = 1 - 0.025 ** (1 / 200), 0.8 * 0.05 + 0.2 * 0.1
    assert alpha == pytest.approx(
        {"backend": "alpha", "threshold": 0.9, "coverage": 0.8, "error": 0, "error_upper_bound": bound}
        | {"accuracy": 0.9, "ece": ece, "auroc": 1 - 0.5 * 25 / 225}
    )
    assert [zeta[name] for name in ("threshold", "coverage", "error", "error_upper_bound")] == [None] * 4
    assert zeta["accuracy"] == 0


def test_a_stored_run_loads_as_it_was_evaluated(rows):
    result = evaluate(rows, figures=False)
    loaded = load_run(result.write("run"))
    assert loaded.summary().equals(result.summary()) and loaded.curves().equals(result.curves())
    for each in (result, loaded):
        bins = each.calibration.groups[0].bins
        assert bins.to_frame()["rows"].to_list() == [row.rows for row in bins]
    assert load_run(loaded.write("copy")).report_digest == result.report_digest
    Path("run/report.json").write_text("{}")
    with pytest.raises(RefusalError, match="edited"):
        load_run("run")


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: "/".join(folder.parts[-2:]))
def test_a_run_of_an_earlier_release_loads_with_the_thresholds_that_it_served(folder):
    loaded, groups = load_run(folder), json.loads((folder / "policy.json").read_bytes())["groups"]
    assert loaded.summary()["threshold"].to_list() == [group["threshold"] for group in groups]
    assert loaded.title in loaded._repr_markdown_().replace("\\", "")


def test_an_evaluation_is_a_baseline_like_its_folder(cli, rows):
    before = evaluate(rows, figures=False)
    worse = [row | {"predicted": "b"} if row["id"] < 60 else row for row in rows]
    gated = evaluate(worse, {"gate.baseline": before}, figures=False)
    assert gated.gate.outcome == "fail"
    assert gated.gate == evaluate(worse, gate={"baseline": before.write("before")}).gate
    assert gated.gate == evaluate(worse, gate={"baseline": load_run("before")}).gate
    assert cli("mode=verify", f"run={gated.write('after')}").code == 0


def test_apply_and_monitor_take_a_run_in_any_form(rows):
    result = evaluate(rows, figures=False)
    folder = result.write("run")
    for number, run in enumerate([folder, result, result.policy(), load_policy(folder), load_run(folder)]):
        assert harn_eval.apply(run, rows, {"output": f"applied{number}"}).accepted == 400
        assert harn_eval.monitor(run, {"week1": rows}).outcome == "quiet"
    assert harn_eval.monitor(pickle.loads(pickle.dumps(result.policy())), rows).reason == "missing_run"


def test_a_policy_gives_its_reasons(rows):
    policy = evaluate(rows).policy()
    new = [rows[0], rows[-1], rows[0] | {"backend": "other"}]
    assert policy.decide(new).rows() == [(True, "accepted"), (False, "below_threshold"), (False, "unknown_group")]
    assert policy.decide([]).columns == ["accept", "reason"]


def test_a_refusal_is_false_and_raises_when_used():
    refused = evaluate([{"correct": True, "confidence": 7}])
    assert not refused and not hasattr(refused, "summary")
    with pytest.raises(RefusalError) as raised:
        refused.summary()
    assert (raised.value.reason, raised.value.detail) == (refused.reason, refused.detail)


@pytest.mark.slow
def test_ordinary_use_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text(
        """import harn_eval
report = harn_eval.evaluate("answers.csv", target_error=0.02)
print(report.summary().sort("coverage"), report.policy().decide([{"confidence": 0.9}]))
gated = harn_eval.evaluate("new.csv", "study.yaml", gate={"baseline": harn_eval.load_run(report.write())})
if gated and gated.calibration:
    print(gated.calibration.groups[0].bins.to_frame(), harn_eval.monitor(gated, "audit.csv").outcome)
"""
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
