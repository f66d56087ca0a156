"""The page, the gate and the policy stand behind the same thresholds."""

import json

from release_rows import cells, saved


def policy_of(folder):
    return json.loads((folder / "policy.json").read_bytes())["groups"][0]


def test_a_refuted_threshold_is_not_recommended_and_covers_nothing(cli):
    held = saved("held.csv", cells((0.9, 500, 250)))
    run = cli(saved("rows.csv", cells((0.9, 500, 0))), f"holdout.paths={held}", "gate.min_coverage=0.5")
    assert run.code == 3 and run.report["gate"]["findings"][0]["current"] == 0
    assert "Accept answers" not in run.page and "It licenses" not in run.page and "the holdout refutes it" in run.page
    assert "threshold withdrawn" in run.stdout


def test_a_holdout_checks_the_joint_threshold_of_a_sweep(cli):
    rows = saved("rows.csv", cells((0.95, 200, 0), (0.6, 819, 37)))
    held = saved("held.csv", cells((0.95, 100, 40), (0.6, 900, 0)))
    run = cli(rows, f"holdout.paths={held}", "-m", "thresholds=[0.5,0.9],[0.5,0.91],[0.5,0.92],[0.5,0.93]")
    job = json.loads((run.folder / "summary.json").read_bytes())["jobs"][0]
    assert [job["groups"][0][name]["threshold"] for name in ("recommendation", "joint_recommendation")] == [0.5, 0.9]
    assert (policy_of(run.folder / "0")["reason"], job["joint_coverage"]) == ("refuted_by_holdout", 0)
    assert "accept at" not in (run.folder / "summary.md").read_text("utf-8")


def test_a_refuted_budget_is_withdrawn_alone(cli):
    held = saved("held.csv", cells((0.9, 1000, 40)))
    run = cli(saved("rows.csv", cells((0.9, 2000, 0))), f"holdout.paths={held}", "budgets={act:0.01,check:0.1}")
    assert (policy_of(run.folder)["threshold"], policy_of(run.folder)["budgets"]) == (0, {"act": None, "check": 0})
    assert "refutes 1 threshold of the budget act" in run.page and "REFUTES" in run.stdout


def test_a_file_that_is_no_template_is_not_copied_into_the_page(cli, tmp_path):
    (tmp_path / "notes").write_text("private")
    run = cli(saved("rows.csv", cells((0.9, 100, 0))), "template=notes")
    assert run.refusal["reason"] == "invalid_template" and "private" not in run.stderr
