import json
import re
from importlib.resources import files
from pathlib import Path
from typing import get_args

import polars as pl
import pytest
import yaml
from release_rows import answers, blinded, cells, saved

from harn_eval.contracts.gate import Metric

ITEMS = answers(first_id=0)


@pytest.fixture
def baseline(cli):
    return cli(saved("old.csv", answers()), output="base").folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("rows", "code", "verdict"),
    [(ITEMS, 0, "✅ **Passed.**"), (blinded(ITEMS), 3, "❌ **Failed.**"), (ITEMS.head(900), 4, "⚠️ **Undecided.**")],
)
def test_exit_code_and_comment(cli, rows, code, verdict):
    cli(saved("old.csv", ITEMS), "model_revision=r1", output="base")
    run = cli(saved("new.csv", rows), "model_revision=r2", "gate.baseline=base")
    _, lead, table, rest = comment_of(run).split("\n\n", 3)
    assert run.code == code and lead.startswith(verdict) and "**new** (r2)" in lead and "**base** (r1)" in lead
    assert (
        table.startswith("| Answers | Certified coverage | Error | AUROC | ECE |") and f"2,000 → {len(rows):,}" in table
    )
    assert "|" not in rest and not re.search(r"<\w|&\w+;|]\(", comment_of(run))
    assert f"{table}\n\n{rest}" in run.page and run.page.count(lead) == 1


def test_a_pass_says_what_it_could_have_missed_and_what_moved(cli):
    cli(saved("old.csv", cells((0.75, 1000, 250))), output="base")
    run = cli(saved("new.csv", cells((0.75, 1000, 270))), "gate.baseline=base")
    assert run.code == 0 and re.search(r"could have missed a rise in error of up to [67]\.\d points", comment_of(run))
    assert "The error rose by 2.0 points, past its margin" in comment_of(run).partition("within noise:")[2]


def test_every_case_has_a_sentence():
    source = files("harn_eval.templates").joinpath("sections/gate_sentences.md.j2").read_text("utf-8")
    assert set(get_args(Metric)) - {"rows", "group", "provisional"} <= set(re.findall(r"macro (\w+)", source))


def test_the_comment_shows_what_was_not_compared(cli, baseline):
    run = cli(saved("new.csv", cells((0.99, 2000, 0))), "gate.baseline=base", "model_revision=r9")
    comment = (run.folder / "gate.md").read_text("utf-8")
    assert "not compared" in comment and "this run's answers are all right" in comment and "r9" in comment


def test_presets(cli):
    cli(saved("old.csv", cells((0.9, 1000, 100))), output="base")
    new = saved("new.csv", cells((0.9, 1000, 112)))
    runs = [cli(new, "gate.baseline=base", f"gate_bars={name}") for name in ("standard", "bare", "strict")]
    assert [run.code for run in runs] == [0, 3, 3]
    assert [f["metric"] for f in runs[2].report["gate"]["findings"] if f["outcome"] == "fail"] == ["forbid_flags"]


def test_a_missing_baseline_is_refused(cli, baseline):
    assert cli("old.csv", "gate.baseline=nowhere").refusal["reason"] == "missing_run"


@pytest.mark.slow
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
def test_a_release_whose_runs_crash_does_not_pass(cli, shared):
    for version in ("v0.6.8", "v0.6.9"):
        Path(version).mkdir()
        Path(version, "runs.json").write_bytes(
            (shared / "extraction-benchmark" / version / "confidence-model-nova-2-lite.json").read_bytes()
        )
    grouping = "group_by=[assessment,confidence_model,extraction_model]"
    cli("v0.6.8/runs.json", grouping, output="base")
    run = cli("v0.6.9/runs.json", grouping, "gate.baseline=base")
    outcomes = {(f["key"]["assessment"], f["metric"]): f["outcome"] for f in run.report["gate"]["findings"]}
    assert run.code == 4 and "v0.6.8" in lead_of(run) and "v0.6.9" in lead_of(run)
    assert "from 0 of 14 to 4 of 14" in comment_of(run) and "4 runs did not complete" in comment_of(run)
    assert [check for check, outcome in outcomes.items() if outcome == "inconclusive"] == [
        ("integrated", "excluded_runs")
    ]
    assert (outcomes["integrated", "auroc"], outcomes["separate", "auroc"]) == ("not_compared", "pass")


@pytest.mark.slow
@pytest.mark.shared
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_grader_that_stopped_ranking_fails(cli, shared, seed):
    folder, words = shared / "extraction-benchmark" / "v0.6.8", ["group_by=[assessment]", f"seed={seed}"]
    cli(folder / "confidence-model-sonnet5.json", *words, output="base")
    run = cli(folder / "confidence-model-nova-2-lite.json", *words, "gate.baseline=base")
    assert run.code == 3 and "fell into one of the 10 bins" in comment_of(run)


def lead_of(run):
    return comment_of(run).splitlines()[2]


def comment_of(run):
    return (run.folder / "gate.md").read_text("utf-8")


@pytest.fixture
def served(cli):
    """A baseline that accepts half of its rows, 2% of them wrong."""
    return cli(saved("old.csv", cells((0.95, 2000, 40), (0.5, 2000, 1000))), "model_revision=r1", output="base")


def test_a_refuted_threshold_is_told_with_its_remedy(cli, served):
    run = cli(saved("new.csv", cells((0.95, 2000, 140), (0.5, 2000, 1000))), "gate.baseline=base", "model_revision=r1")
    assert run.code == 3
    for output in (comment_of(run), run.page, " ".join(run.stdout.split())):
        assert "an error of 7.0% (140 of 2,000), over its target of 5%" in output and "no longer holds" in output
    assert "**" not in run.stdout


def test_unlabelled_rows_are_unmeasured_and_accepted_ones_belong_to_the_monitor(cli, served):
    Path("new.csv").write_text("predicted,confidence\n" + "a,0.95\n" * 100)
    run = cli("new.csv", "data.unlabelled=pending", "gate.baseline=base")
    assert (
        run.code == 4 and "Labels are missing for 100 of the 100 rows" in comment_of(run) and "→" not in comment_of(run)
    )
    assert "mode=monitor" in comment_of(run) and "mode=monitor" in run.stdout
    assert [(group["threshold"], group["reason"]) for group in run.report["served"]] == [(None, "accepted_rows_only")]


@pytest.mark.shared
def test_a_release_that_lost_its_hard_items_is_undecided(cli, shared):
    cases = shared.parent / "cases" / "gate"
    cli(cases / "before.csv", output="base")
    run = cli(cases / "lost-ids.csv", "gate.baseline=base")
    assert run.code == 4 and "lacks 300 of the baseline's" in comment_of(run)


@pytest.mark.shared
def test_a_better_model_passes_with_its_new_policy(cli, shared):
    cli(shared / "vision" / "resnet34.csv", "model_revision=34", output="base")
    run = cli(shared / "vision" / "resnet101.csv", "model_revision=101", "gate.baseline=base")
    assert run.code == 0 and "Ship this run's `policy.json`" in comment_of(run)


@pytest.mark.shared
def test_capped_scores_fail(cli, shared):
    path = shared / "vision" / "resnet101.csv"
    cli(path, "grid=standard", output="base")
    capped = pl.read_csv(path).with_columns(pl.col("confidence").clip(upper_bound=0.9499))
    run = cli(saved("capped.csv", capped), "grid=standard", "gate.baseline=base")
    assert run.code == 3 and "Certified coverage fell" in comment_of(run).partition("What failed")[2]


@pytest.mark.shared
def test_the_page_calls_overconfident_only_what_the_gate_does(cli, shared):
    words = ("data.where={llm:gpt-4o}", "columns.confidence=stated_confidence", "group_by=[llm]")
    run = cli(shared / "llm" / "llm-confidence-correct.csv", *words, "gate.forbid_flags=[overconfident]")
    assert run.code == 0 and "overconfident" not in run.page.partition("## Reproduce")[0].partition("harn-eval ")[0]


@pytest.mark.shared
def test_a_baseline_that_judged_the_likelier_side_is_not_blamed_on_the_release(cli, shared):
    """0.1.0 passed over a classifier's own prediction, as `columns.predicted=none` does."""
    words = (shared / "drift" / "reference.csv", "columns.probability=y_pred_proba", "columns.outcome=clf_target")
    cli(*words, "columns.predicted=none", output="base")
    run = cli(*words, "gate.baseline=base")
    assert run.code == 4 and "The two runs were read differently" in comment_of(run)


@pytest.mark.parametrize(("groups", "code"), [("all", 4), ("shared", 0)])
def test_an_absent_group_is_listed_once(cli, groups, code):
    cli(saved("old.csv", answers(backend="kept"), answers(seed=1, backend="retired")), output="base")
    new = saved("new.csv", answers(backend="kept"), answers(seed=1, backend="added"))
    run = cli(new, "gate.baseline=base", f"gate.groups={groups}")
    assert (run.code, comment_of(run).count("retired"), comment_of(run).count("added")) == (code, 1, 1)
    assert ("gate.groups=shared" in comment_of(run)) == (groups == "all")


def test_other_group_columns_are_named(cli, baseline):
    run = cli(saved("new.csv", answers(backend="a")), "gate.baseline=base")
    assert run.code == 4 and "grouped by nothing, and this run by backend" in comment_of(run)


def test_a_pass_says_that_the_certificate_is_gone(cli, served):
    run = cli("old.csv", "target_error=0.01", "gate.baseline=base")
    assert run.code == 0 and "50.0% → 0%" in comment_of(run) and "coverage fell by 50.0 points" in comment_of(run)


def test_an_exploratory_certificate_says_so(cli):
    Path("study.yaml").write_text(f"data: {{paths: [{saved('old.csv', answers())}]}}\n")
    cli("study.yaml", "mode=declare")
    cli("study.yaml", "target_error=0.2", output="base")
    comment = comment_of(cli("study.yaml", "target_error=0.3", "gate.baseline=base"))
    assert "This run is exploratory" in comment and "The baseline is exploratory" in comment


def test_a_graded_release_that_abstains_on_everything_fails(cli):
    rows, credit = answers().with_columns(grade=0.9), "columns.credit=grade"
    cli(saved("graded.csv", rows), credit, output="graded")
    silent = cli(saved("silent.csv", rows.with_columns(abstained=True)), credit, "gate.baseline=graded")
    assert silent.report["gate"]["outcome"] == "fail"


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repeats", "before", "after", "code"), [(1, 0, 7, 3), (1, 0, 1, 4), (8, 0, 1, 4), (1, 3, 3, 0), (1, 0, 19, 3)]
)
def test_a_rise_in_excluded_runs(cli, repeats, before, after, code):
    cli(benchmark_file("old", 20, repeats, before), output="base")
    assert cli(benchmark_file("new", 20, repeats, after), "gate.baseline=base").code == code


@pytest.mark.slow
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
    page = (Path(__file__).parents[2] / "docs" / "guides" / "gates.md").read_text("utf-8")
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


def test_pseudonyms_keep_the_rows_from_being_paired(cli):
    private = "selectors=[{column:salary}]"
    cli(saved("old.csv", ITEMS.with_columns(salary=pl.col("id") * 3)), private, output="base")
    run = cli(saved("new.csv", ITEMS.with_columns(salary=pl.col("id") * 5)), private, "gate.baseline=base")
    assert run.code == 0 and "could not be paired" in comment_of(run)


@pytest.mark.parametrize(
    ("added", "dropped", "words"),
    [
        ({"document": pl.col("id") // 10}, [], []),
        ({"salary": pl.col("id") * 3}, [], ["selectors=[{column:salary}]"]),
        ({}, ["id"], []),
    ],
    ids=["within documents", "under pseudonyms", "with their column"],
)
def test_lost_ids_leave_the_gate_undecided(cli, added, dropped, words):
    rows = ITEMS.with_columns(**added)
    cli(saved("old.csv", rows), *words, output="base")
    run = cli(saved("new.csv", rows.filter(pl.col("id") % 10 > 0).drop(dropped)), *words, "gate.baseline=base")
    assert run.code == 4 and "lacks 200 of the baseline's 2,000 ids" in comment_of(run)
