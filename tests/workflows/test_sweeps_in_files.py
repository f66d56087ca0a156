"""Sweeps that a study declares, their folders and their locks."""

import json
from pathlib import Path

import pytest
from release_rows import cells, saved

STUDY = "data: {paths: rows.csv}\nhydra: {sweeper: {params: {grid: 'coarse,standard', delta: '0.05,0.1'}}}\n"


@pytest.fixture(autouse=True)
def rows_and_study(cli, save):
    saved("rows.csv", cells((0.9, 200, 0), (0.5, 50, 20)))
    save("s.yaml", STUDY)


def jobs(run, field):
    return [job[field] for job in json.loads((run.folder / "summary.json").read_bytes())["jobs"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "deltas"),
    [
        (["s.yaml", "-m"], [0.05, 0.1, 0.05, 0.1]),
        (["s.yaml", "hydra.mode=MULTIRUN", "grid=fine"], [0.05, 0.1]),
        (["s.yaml", "-m", "delta=0.2"], [0.2, 0.2]),
        (["rows.csv", "-m", '+hydra.sweeper.params={delta:"0.05,0.1"}'], [0.05, 0.1]),
        (["rows.csv", "-m", "hydra.sweeper.params.delta='0.05,0.1'"], [0.05, 0.1]),
        (["rows.csv", "-m", "assurance=glob(s*)"], [0.05, 0.01]),
    ],
)
def test_the_jobs_of_a_sweep(cli, words, deltas):
    assert jobs(cli(*words), "delta") == deltas


def test_an_experiment_sweeps_paths_from_its_own_folder(cli, save):
    save("conf/experiment/both.yaml", "hydra: {mode: MULTIRUN, sweeper: {params: {data.paths: 'é 1.csv,b.csv'}}}")
    saved("conf/experiment/é 1.csv", cells((0.9, 200, 0)))
    saved("conf/experiment/b.csv", cells((0.9, 20, 0)))
    assert jobs(cli(save("plain.yaml", ""), "+experiment=both"), "joint_coverage") == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "output", "folders"),
    [
        ([], "o/${delta}", ["0.05", "0.1"]),
        ([], "o/at ${delta}/run", ["at 0.05/run", "at 0.1/run"]),
        (["hydra.sweep.subdir=s${seed}"], "o/${delta}", ["0.05/s1", "0.1/s1"]),
        (["hydra.sweep.subdir=d${delta}"], "o", ["d0.05", "d0.1"]),
        (["hydra.sweep.subdir=${hydra.job.override_dirname}"], "o", ["delta=0.05", "delta=0.1"]),
    ],
)
def test_jobs_can_name_their_folders(cli, words, output, folders):
    assert cli("rows.csv", "-m", "delta=0.05,0.1", *words, output=output).code == 0
    assert [job["folder"] for job in json.loads(Path("o/summary.json").read_bytes())["jobs"]] == folders
    reports = [json.loads(Path("o", name, "report.json").read_bytes()) for name in folders]
    assert [report["study"]["delta"] for report in reports] == [0.05, 0.1]
    assert cli("mode=verify", f"run=o/{folders[1]}").code == 0


@pytest.mark.parametrize(
    ("subdir", "output"),
    [("same", "o"), ("../${delta}", "o"), ("figures/${delta}", "o"), ("${hydra.job.num}", "o${delta}")],
)
def test_folders_that_clash_or_leave_the_sweep_are_refused(cli, subdir, output):
    assert "folder" in cli("s.yaml", "-m", "grid=fine", f"hydra.sweep.subdir={subdir}", output=output).refusal["detail"]
    assert not list(Path().rglob("policy.json"))


@pytest.mark.slow
def test_the_declared_jobs_are_declared_and_added_ones_are_not(cli):
    assert "4 jobs" in cli("s.yaml", "mode=declare").stdout
    whole = cli("s.yaml", "-m")
    assert jobs(whole, "exploratory") == [False] * 4
    assert json.loads((whole.folder / "3/report.json").read_bytes())["plan"]["status"] == "declared"
    assert cli("mode=verify", f"run={whole.folder}/3").code == 0
    assert "xploratory" not in whole.stdout + (whole.folder / "summary.md").read_text("utf-8")
    assert jobs(cli("s.yaml", "-m", "delta=0.2,0.1,0.05"), "exploratory") == [True, False, False] * 2
    assert cli(whole.folder / "3/study.yaml").report["plan"]["status"] == "deviates"


def test_a_job_picked_out_of_a_declared_sweep_is_exploratory(cli):
    cli("s.yaml", "mode=declare")
    run = cli("s.yaml", "grid=coarse")
    assert "the declared plan is a sweep" in run.stdout and "hydra" not in run.stdout
    alone = run.report
    assert alone["plan"]["deviations"] == ["hydra.sweeper.params"] and alone["selective_risk"]["exploratory"]
    part = cli("s.yaml", "-m", "grid=coarse", "title=a,b")
    assert jobs(part, "exploratory") == [True] * 4
    assert "Exploratory" in (part.folder / "summary.md").read_text("utf-8").split("\n\n")[0]
    assert part.stdout.count("(exploratory") == 4


def test_a_declared_sweep_over_files_needs_each_file(cli, save):
    saved("more.csv", cells((0.9, 300, 1)))
    study = save("files.yaml", "hydra.sweeper.params: {data.paths: 'rows.csv,more.csv'}")
    cli(study, "mode=declare")
    assert jobs(cli(study, "-m"), "exploratory") == [False, False]
    assert jobs(cli(study, "-m", "data.paths=rows.csv", "title=a,b"), "exploratory") == [True, True]
    Path("more.csv").unlink()
    summary = json.loads((cli(study, "-m").folder / "summary.json").read_bytes())
    assert (summary["families"], summary["jobs"][0]["exploratory"]) == (2, False)


@pytest.mark.slow
def test_a_declared_sweep_is_never_replaced(cli):
    assert [cli("s.yaml", "mode=declare", *words).code for words in ([], ["-m"], ["delta=0.1,0.05"])] == [0, 0, 0]
    for word in ("delta=0.1", "delta=0.05,0.1,0.2", "seed=2"):
        assert cli("s.yaml", "mode=declare", word).refusal["reason"] == "already_declared"


@pytest.mark.slow
def test_a_summary_follows_the_targets_of_the_groups(cli, save, answers):
    groups = [{"backend": "alpha", "target_error": 0.2}, {"backend": "zeta", "target_error": "2%"}]
    run = cli(save("own.yaml", {"groups": groups}), answers, "-m", "grid=coarse,standard")
    assert jobs(run, "target_error") == [0.2, 0.2]
    assert "At 20% error or a group's own tighter target" in (run.folder / "summary.md").read_text("utf-8")


def test_the_folder_of_a_sweep_holds_no_absolute_path(cli, tmp_path):
    run = cli(tmp_path / "s.yaml", "-m", "grid=fine", f"data.paths={tmp_path}/rows.csv,{tmp_path}/absent.csv")
    assert jobs(run, "kind") == ["report", "refused"] * 2
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if tmp_path.parent.name.encode() in path.read_bytes()] == []


@pytest.mark.slow
@pytest.mark.parametrize(("values", "kinds"), [("30,5", ["refused", "report"]), ("5,30", ["report", "refused"])])
def test_a_check_on_the_tally_follows_each_job(cli, save, values, kinds):
    rows = [{"question_id": f"q{n % 20}", "correct": 1, "confidence": n / 200} for n in range(200)]
    assert jobs(cli(save("tiny.csv", rows), "-m", f"bars.min_rows={values}"), "kind") == kinds
    assert [cli("tiny.csv", f"bars.min_rows={value}").code for value in (30, 5)] == [2, 0]


def test_a_date_order_that_changes_outcomes_is_another_family(cli, save):
    for n in range(4):
        save(f"results/{n}.json", json.dumps({"due": {"_value": f"0{n + 1}/06/2024", "_confidence": 0.9}}))
        save(f"truth/{n}.json", json.dumps({"due": f"2024-06-0{n + 1}"}))
    run = cli("results/*.json", "data.truth=truth", "-m", "data.date_order=dmy,mdy")
    first, second = (json.loads((run.folder / name / "report.json").read_bytes()) for name in "01")
    assert first["corpus_digest"] != second["corpus_digest"]
    assert json.loads((run.folder / "summary.json").read_bytes())["families"] == 2
