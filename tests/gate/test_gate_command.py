import json
from pathlib import Path

import polars as pl
import pytest
import yaml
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
    assert f"**{word}" in comment and " of 2,000) → " in comment and f" of {len(rows):,}) |" in comment
    assert "](figures" not in comment
    _, lead, findings = comment.split("\n\n", 2)
    assert findings.strip() in run.page and run.page.count(lead.partition("** ")[2]) == 1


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
def test_a_release_whose_runs_crash_fails(cli, shared):
    old, new = (shared / "extraction-benchmark" / v / "confidence-model-nova-2-lite.json" for v in ("v0.6.8", "v0.6.9"))
    grouping = "group_by=[assessment,confidence_model,extraction_model]"
    cli(old, grouping, output="base")
    run = cli(new, grouping, "gate.baseline=base")
    outcomes = {(f["key"]["assessment"], f["metric"]): f["outcome"] for f in run.report["gate"]["findings"]}
    assert run.code == 3 and "0% (0 of 14) → 28.6% (4 of 14)" in lead_of(run)
    assert [check for check, outcome in outcomes.items() if outcome == "fail"] == [("integrated", "excluded_runs")]
    assert (outcomes["integrated", "auroc"], outcomes["separate", "auroc"]) == ("not_compared", "pass")


@pytest.mark.shared
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_grader_that_stopped_ranking_fails(cli, shared, seed):
    folder, words = shared / "extraction-benchmark" / "v0.6.8", ["group_by=[assessment]", f"seed={seed}"]
    cli(folder / "confidence-model-sonnet5.json", *words, output="base")
    run = cli(folder / "confidence-model-nova-2-lite.json", *words, "gate.baseline=base")
    assert run.code == 3 and "fell into one bin" in lead_of(run) and "could detect" not in run.page


def lead_of(run):
    return comment_of(run).splitlines()[2]


def comment_of(run):
    return (run.folder / "gate.md").read_text("utf-8")


@pytest.fixture
def served(cli):
    """A baseline that accepts half of its rows, 2% of them wrong."""
    return cli(saved("old.csv", cells((0.95, 2000, 40), (0.5, 2000, 1000))), "model_revision=r1", output="base")


def test_the_comment_leads_with_a_refuted_threshold_and_names_both_releases(cli, served):
    run = cli(saved("new.csv", cells((0.95, 2000, 140), (0.5, 2000, 1000))), "gate.baseline=base", "model_revision=r2")
    assert run.code == 3
    assert lead_of(run).startswith("**Failed.** Error at the baseline's threshold 0.6: 2.0% (40 of 2,000) → 7.0% (140")
    assert "Current: new (revision r2)" in comment_of(run) and "Baseline: base (revision r1)" in comment_of(run)
    assert "7.0% (140 of 2,000)" in run.stdout and "**Release gate: failed.** Error at" in run.page


def test_unlabelled_rows_are_unmeasured_and_accepted_ones_belong_to_the_monitor(cli, served):
    Path("new.csv").write_text("predicted,confidence\n" + "a,0.95\n" * 100)
    run = cli("new.csv", "data.unlabelled=pending", "gate.baseline=base")
    assert run.code == 4 and "unmeasured" in lead_of(run) and "(0 of 100)" not in comment_of(run)
    assert "mode=monitor" in comment_of(run) and "mode=monitor" in run.stdout
    assert [(group["threshold"], group["reason"]) for group in run.report["served"]] == [(None, "accepted_rows_only")]


@pytest.mark.shared
def test_the_shared_cases(cli, shared):
    cases = shared.parent / "cases" / "gate"
    cli(cases / "before.csv", "columns.count=count", output="base")
    assert cli(cases / "after.csv", "columns.count=count", "gate.baseline=base").code == 3
    assert cli(cases / "unlabelled.csv", "data.unlabelled=pending", "gate.baseline=base").code == 4


@pytest.mark.parametrize(("groups", "code"), [("all", 4), ("shared", 0)])
def test_an_absent_group_is_listed_once(cli, groups, code):
    cli(saved("old.csv", answers(backend="kept"), answers(seed=1, backend="retired")), output="base")
    new = saved("new.csv", answers(backend="kept"), answers(seed=1, backend="added"))
    run = cli(new, "gate.baseline=base", f"gate.groups={groups}")
    assert (run.code, comment_of(run).count("retired"), comment_of(run).count("added")) == (code, 1, 1)
    assert ("gate.groups=shared" in comment_of(run)) == (groups == "all")


def test_other_group_columns_are_named(cli, baseline):
    run = cli(saved("new.csv", answers(backend="a")), "gate.baseline=base")
    assert run.code == 4 and "grouped by nothing, and this run by backend" in lead_of(run)


def test_a_pass_says_that_the_certificate_is_gone(cli, served):
    run = cli("old.csv", "target_error=0.01", "gate.baseline=base")
    assert run.code == 0 and "this run certifies nothing" in comment_of(run)


def test_an_exploratory_certificate_says_so(cli):
    Path("study.yaml").write_text(f"data: {{paths: [{saved('old.csv', answers())}]}}\n")
    cli("study.yaml", "mode=declare")
    cli("study.yaml", "target_error=0.2", output="base")
    comment = comment_of(cli("study.yaml", "target_error=0.3", "gate.baseline=base"))
    assert "This run is exploratory" in comment and "The baseline is exploratory" in comment


def test_other_outcomes_are_refused_by_name(cli, baseline):
    rows, credit = saved("graded.csv", answers().with_columns(grade=0.9)), "columns.credit=grade"
    cli(rows, credit, output="graded")
    assert "this run is graded by columns.credit" in cli(rows, credit, "gate.baseline=base").refusal["detail"]
    assert "the baseline is graded by columns.credit" in cli(rows, "gate.baseline=graded").refusal["detail"]
    detail = cli(rows, credit, "credit_range=[0,5]", "gate.baseline=graded").refusal["detail"]
    assert "credit_range=[0,1] and this run [0,5]" in detail
    run = cli(rows, credit, "gate.baseline=graded")
    assert (run.code, cli("mode=verify", f"run={run.folder}").code) == (0, 0) and "Mean loss" in comment_of(run)


def test_the_threshold_of_a_first_format_baseline_is_judged(cli):
    stored = Path(__file__).parents[1] / "stored" / "v1" / "plain"
    gate = cli(saved("new.csv", cells((0.99, 1000, 200), (0.1, 500, 400))), f"gate.baseline={stored}").report["gate"]
    assert (gate["findings"][0]["metric"], gate["findings"][0]["outcome"]) == ("threshold", "fail")


def benchmark_file(name, documents, repeats, crashed):
    counts = {"n_conf_leaves": 2, "calibration_observations": 2, "calibration_correct": 2}
    counts |= {"calibration_curve": {"valueTally": {"0.99": [2, 2]}}}
    runs = [
        {"cell": "base", "repeat": repeat, "resolved": {"grader": "small"}, "doc": f"{name}{n}.pdf"}
        | ({"success": False} if n < crashed else {"success": True} | counts)
        for n in range(documents)
        for repeat in range(repeats)
    ]
    Path(f"{name}.json").write_text(json.dumps({"meta": {}, "rows": runs}))
    return f"{name}.json"


@pytest.mark.parametrize(
    ("repeats", "before", "after", "code"), [(1, 0, 6, 3), (1, 0, 1, 4), (8, 0, 1, 4), (1, 3, 3, 0), (1, 0, 19, 3)]
)
def test_a_rise_in_excluded_runs(cli, repeats, before, after, code):
    cli(benchmark_file("old", 20, repeats, before), output="base")
    assert cli(benchmark_file("new", 20, repeats, after), "gate.baseline=base").code == code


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


def test_the_documented_job_needs_no_right_to_comment():
    page = (Path(__file__).parents[2] / "docs" / "gates.md").read_text("utf-8")
    steps = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])["jobs"]["gate"]["steps"]
    summary, comment = (step for step in steps if "gate.md" in step.get("run", ""))
    assert "GITHUB_STEP_SUMMARY" in summary["run"] and "env" not in summary
    assert comment["continue-on-error"] and "head.repo.full_name == github.repository" in comment["if"]


def test_the_gate_says_when_the_runs_keep_other_rows(cli):
    pl.DataFrame({"version": ["v1", "v2", "v3"] * 300, "confidence": 0.9, "correct": True}).write_csv("all.csv")
    cli("all.csv", "data.where={version:[v1,v3]}", output="base")
    same = cli("all.csv", "data.where={version:[v3,v1]}", "gate.baseline=base")
    other = cli("all.csv", "data.where={version:{not:v1}}", "gate.baseline=base")
    assert (same.code, other.code) == (0, 0) and "data.where" not in comment_of(same)
    sentence = "The baseline has rows where version is v1 or v3, and this run rows where version is not v1."
    assert sentence in comment_of(other) and sentence in " ".join(other.stdout.split())
    assert "and this run all rows" in comment_of(cli("all.csv", "gate.baseline=base"))
