"""Every command in the docs runs, and what is generated is in step with the code."""

import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from doc_commands import COMMANDS, PAGES, ROOT, SPECIAL, commands_of, outputs_of
from release_rows import answers, blinded

import harn_eval
from harn_eval.cli.main import main

GENERATE = runpy.run_path(str(ROOT / "docs" / "generate.py"))
BIN, HOST = Path(sys.executable).parent, "127.0.0.1"


def matching(pattern):
    return [command for command in COMMANDS if command.kind in ("line", "inline") and re.match(pattern, command.text)]


def each(commands):
    return pytest.mark.parametrize("text", sorted({command.text for command in commands}))


def is_example(command):
    return command.kind in ("sh", "python") or (command.kind == "inline" and not re.match(SPECIAL, command.text))


EXAMPLES = list(filter(is_example, COMMANDS))
BENCHMARKS = matching(r"\S*python benchmarks/")
MAKE, INSTALL, PYTEST = matching("make "), matching("pip |source "), matching("pytest ")
DASK = matching("dask |harn-eval .*execution.scheduler")
WORKED_EXAMPLE = ROOT / "docs" / "guides" / "extraction-benchmark.md"
JOB = [command for command in COMMANDS if command.kind == "job"]


def left_over(commands):
    """A reader's own tests run the line for its logs, which they get from the fixture `documented`."""
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    asked = re.findall(r'cli\(\*documented\("(.+?)", "(.+?)"\)', tests)
    return [
        command.text
        for command in commands
        if not is_example(command)
        and command not in (*BENCHMARKS, *MAKE, *INSTALL, *PYTEST, *DASK, *JOB)
        and not any(command.page.name == page and text in command.text for page, text in asked)
    ]


def test_every_command_has_a_test():
    assert left_over(COMMANDS) == []


def test_a_new_command_is_noticed(tmp_path):
    page = tmp_path / "new.md"
    page.write_text("Try `uv sync` on `a / b`.\n```text\nlm_eval --tasks x\nid,label\n```\n```sh\nmake x\nnew y\n```\n")
    assert [command.text for command in commands_of(page) if is_example(command)] == ["uv sync"]
    assert left_over(commands_of(page)) == ["lm_eval --tasks x", "make x", "new y"]


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")


def shell(text, code=0):
    finished = subprocess.run(["bash", "-euc", text], capture_output=True, text=True)
    assert finished.returncode == code, text + finished.stdout + finished.stderr
    return finished.stdout


def name_page(page):
    return page.relative_to(ROOT).as_posix()


def run_examples(page):
    names, outputs = {}, outputs_of(page)
    for _, kind, text in (command for command in EXAMPLES if command.page == page):
        if kind == "python":
            exec(text, names)
        elif kind == "inline" and text.startswith("harn-eval "):  # This spares a start-up.
            assert main(shlex.split(text)[1:]) == 0, text
        else:
            assert outputs.get(text, "") in shell(text)


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({command.page for command in EXAMPLES} - {WORKED_EXAMPLE}), ids=name_page)
def test_the_examples_run_and_print_what_is_shown(page):
    """Only the README may assume a clone. The tutorial fetches the two files that the other pages use."""
    if page == ROOT / "README.md":
        shutil.copytree(ROOT / "examples", "examples")
    elif page.name != "tutorial.md":
        for name in ("digits.csv", "digits.yaml"):
            shutil.copy(ROOT / "examples" / name, name)
    run_examples(page)


@pytest.mark.slow
@pytest.mark.shared
def test_the_worked_example_runs_on_the_published_results(shared):
    for summary in (shared / "extraction-benchmark").glob("v*/*.json"):
        folder = Path(summary.parent.name, f"coresynth__{summary.stem}")
        folder.mkdir(parents=True)
        shutil.copyfile(summary, folder / "summary.json")
    run_examples(WORKED_EXAMPLE)
    assert "63 of the 66 errors come from 4 of 112 runs" in Path("graders/report.md").read_text("utf-8")
    assert "from 0 of 14 to 4 of 14" in Path("after/gate.md").read_text("utf-8")


def read_labels_table(situation):
    """One row of the table of labels to plan for, as (target, labels)."""
    lines = (ROOT / "docs" / "concepts.md").read_text("utf-8").replace("**", "").splitlines()
    (row,) = [line for line in lines if line.startswith(f"| {situation} |")]
    return zip((0.1, 0.05, 0.01), (int(cell.replace(",", "")) for cell in row.split("|")[2:-1]), strict=True)


def make_pool(rows, groups):
    scores = np.tile(np.linspace(0.5, 1, rows), groups)
    return {"id": np.arange(rows * groups), "backend": np.arange(groups).repeat(rows), "confidence": scores}


@pytest.mark.parametrize(
    ("situation", "groups", "options"),
    [
        ("The least possible, with no answer wrong", 1, {}),
        ("No answer wrong, two groups", 2, {}),
        ("No answer wrong, ten groups", 10, {}),
        ("No answer wrong, `bonferroni` on the standard grid", 1, {"method": "bonferroni"}),
    ],
)
def test_the_floors_in_the_table_of_labels(situation, groups, options):
    def certifies(rows, target):
        faultless = make_pool(rows, groups) | {"correct": [True] * rows * groups}
        return harn_eval.evaluate(faultless, options, target_error=target).summary()["threshold"][0] is not None

    for target, labels in read_labels_table(situation):
        assert certifies(labels, target) and not certifies(labels - 1, target)


def test_the_sequential_floor_in_the_table_of_labels():
    for target, labels in read_labels_table("No answer wrong, `sequential`"):
        pool = make_pool(20_000, 1)
        options = {"method": "sequential", "target_error": target, "data.label_batch": labels}
        asked = harn_eval.evaluate(pool, options).label_next()["id"].cast(int).to_list()
        for labelled, certifies in ((set(asked), True), (set(asked[:-1]), False)):
            correct = [True if number in labelled else None for number in range(20_000)]
            assert (
                harn_eval.evaluate(pool | {"correct": correct}, options).labelling.groups[0].coverage > 0
            ) == certifies


@pytest.mark.parametrize(
    ("situation", "groups"), [("The first estimate that `sequential` prints", 1), ("That estimate with two groups", 2)]
)
def test_the_estimates_in_the_table_of_labels(situation, groups):
    for target, labels in read_labels_table(situation):
        report = harn_eval.evaluate(make_pool(20_000, groups), method="sequential", target_error=target)
        assert report.labelling.groups[0].labels_to_first == labels


@pytest.mark.slow
def test_the_labels_to_plan_for_suffice_four_times_in_five():
    random = np.random.RandomState(0)
    for target, labels in read_labels_table("To plan for: the true error is half the target"):
        successes = []
        for _ in range(300):
            rows = {"confidence": random.random_sample(labels), "correct": random.random_sample(labels) > target / 2}
            certificate = harn_eval.selective_risk_report(rows, {"method": "staircase", "target_error": target})
            found = certificate.groups[0].recommendation
            successes.append(bool(found) and found.coverage >= 0.9)
        assert 0.75 <= np.mean(successes) <= 0.9


@pytest.fixture
def clone(monkeypatch):
    """A copy of the project. Its `.venv` stands for this environment, and is marked so that make installs nothing."""
    for name in ("harn_eval", "conf", "templates", "examples", "docs", "benchmarks"):
        shutil.copytree(ROOT / name, Path("clone", name), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Makefile", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "clone")
    monkeypatch.chdir("clone")
    shell("python -m venv --without-pip .venv")
    for name in ("python", "harn-eval", "pytest"):
        script = Path(".venv/bin", name)
        script.unlink(missing_ok=True)
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(BIN / name))} "$@"\n')
        script.chmod(0o755)
    for extra in ("", "-test", "-bench"):
        Path(f".venv/.installed{extra}").touch()
    for name in ("MAKEFLAGS", "ARGS", "VENV"):  # From the make that runs these tests.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TMPDIR", str(Path.cwd().parent))


def offline(text):
    return f"python -m {text} --no-deps --no-index --no-build-isolation --no-compile --target target"


@pytest.mark.slow
@each(INSTALL)
def test_installing_gives_the_command(clone, text):
    if text.startswith("pip"):
        assert "Successfully installed harn" in shell(offline(text)) and Path("target/bin/harn-eval").exists()
    else:
        assert shell(f"{text}; command -v harn-eval").strip().endswith("clone/.venv/bin/harn-eval")


def test_the_extras_that_are_named_exist():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(r"`(\w+)` extra\b", text)) | set(re.findall(r"\.\[(\w+)\]", text))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert named and named <= extras.keys()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@each(MAKE)
def test_make(clone, text):
    match text.split()[1]:
        case "run":
            assert "accept at" in shell(text)
        case "test":  # All of them would start this one again.
            assert " passed" in shell(f"{text} ARGS='-n 0 -p no:cacheprovider {ROOT}/harn_eval/stats/bounds.py'")
        case "example":
            assert shell(text) and Path("outputs/example/report.md").exists()
        case "bench":
            pytest.importorskip("mapie" if "pandas" in text else "rapidstats")
            own = shlex.split(text.partition("ARGS=")[2])
            small = " ".join([*own, "--shapes million --scale 0.01 --repeats 1"])
            assert "Both sides agree" in shell(f"{text} ARGS='{small}'")
        case _:  # Too slow to run twice.
            assert text in (ROOT / ".ci" / "run").read_text().splitlines()


@each(PYTEST)
def test_the_tests_that_are_named_are_in_this_suite(text):
    paths = [ROOT / word for word in text.split()[1:]]
    assert paths and all(path in list((ROOT / "tests").rglob("test_*.py")) for path in paths)


@pytest.mark.slow
def test_the_job_for_ci(clone, monkeypatch):
    """GitHub's part is played by a `gh` that prints the comment."""
    Path("requirements.txt").write_text(".\n")
    Path("study.yaml").write_text("{data: {paths: [answers.csv]}, figures: false}")
    answers().write_csv("answers.csv")
    assert main(["study.yaml", "output=baseline"]) == 0
    blinded(answers()).write_csv("answers.csv")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    install, gate, summarise, comment = (re.sub(r"\$\{\{.*?\}\}", "7", command.text) for command in JOB)
    shell(offline(install)), shell(gate, code=3), shell(summarise)
    posted = shell('gh() { test "$1 $2 $3 $4" = "pr comment 7 --body-file" && cat "$5"; }\n' + comment)
    assert "**Failed.**" in posted and posted == Path("summary.md").read_text("utf-8")


@pytest.mark.slow
def test_the_cluster(cli):
    pytest.importorskip("distributed")
    pl.DataFrame({"correct": [True, False], "confidence": [0.9, 0.6]}).write_parquet("part-0.parquet")
    with socket.create_server((HOST, 0)) as free:
        port = str(free.getsockname()[1])
    texts = (command.text.replace("HOST", HOST).replace("8786", port).replace("/data/", "") for command in DASK)
    scheduler, worker, run = map(shlex.split, texts)
    local = ["--host", HOST, "--dashboard-address", f"{HOST}:0"]
    with ExitStack() as stack:
        for words, sign in (([*scheduler, "--port", port], "Scheduler at"), (worker, "Registered to")):
            log = Path(f"{words[1]}.log")
            with log.open("w") as stream:
                process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *words, *local], stderr=stream))
            stack.callback(process.terminate)
            deadline = time.monotonic() + 120
            while sign not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
        assert cli(*run[1:]).report["selective_risk"]["rows"] == 2


# What makes each benchmark take a moment, and what it needs beyond the tests' own libraries.
SMALL = {
    "clusters.py": ("--draws 1", None),
    "default_method.py": ("--draws 1", "mapie"),
    "features.py": ("--scale 0.001 --only Weights", None),
    "fit.py coverage": ("--seeds 1", "mapie"),
    "fit.py noise": ("--draws 1", None),
    "fit.py speed": ("--rows 1000 --repeats 1", None),
    "gate.py": ("--draws 1 --groups 2 --only LLMs", None),
    "intervals.py": ("--draws 1", None),
    "labels.py": ("--draws 1", "mapie"),
    "missed_events.py": ("--draws 1", "mapie"),
    "monitor.py": ("--draws 1 --errors 0.2", "mapie"),
    "serving.py": ("--rows 2000", None),
    "units.py": ("--draws 1 --goal 0.05", "mapie"),
    "weights.py": ("--draws 1", None),
}


@pytest.fixture
def public_data():
    """Made-up rows, under the names and columns of the public files."""
    rows = answers(600).select("confidence", "correct")
    for folder in ("DATA/vision", "DATA/llm"):
        Path(folder).mkdir(parents=True)
    for name in ("resnet34.csv", "DATA/vision/resnet34.csv", "DATA/vision/resnet101.csv"):
        rows.with_columns(true_label=1, pred_label=pl.col("correct").cast(int)).write_csv(name)
    stated = {"stated_confidence": pl.col("confidence").round(1), "chosen_token_confidence": "confidence"}
    llm = rows.with_columns(**stated, llm=pl.lit("Llama"), qset=pl.lit("a"), question_id=pl.int_range(600)).drop(
        "confidence"
    )
    llm.write_csv("DATA/llm/llm-confidence-correct.csv")
    rows.select(proxy_score="confidence", label=pl.col("correct").cast(int)).write_csv("onto.csv")
    games = rows.select(season=1, team1=pl.int_range(600) // 3, team2=0, prob1="confidence", prob1_outcome="correct")
    games.cast({"prob1_outcome": int}).write_csv("march_madness_in_game_men.csv")


@pytest.mark.slow
@each(BENCHMARKS)
def test_a_benchmark_runs_at_a_small_size(public_data, text, tmp_path, monkeypatch, capsys):
    ((small, library),) = (value for name, value in SMALL.items() if f"/{name}" in text)
    if library:
        pytest.importorskip(library)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("data.FOLDER", tmp_path / "inputs")
    timing, runs = import_module("timing"), [None]

    def timed(program, *words, allowed=(0,), in_a_process=timing.timed):
        """In this process, and not twice in a row: start-ups and repeats would be most of the time."""
        if program != timing.HARN_EVAL:
            return in_a_process(program, *words)
        runs.append([word for word in map(str, words) if not word.startswith("output=")])
        assert runs[-1] == runs[-2] or main([*map(str, words), "figures=false"]) in allowed, words
        return timing.Timed(1, 1, 0, "")

    monkeypatch.setattr(timing, "timed", timed)
    monkeypatch.setattr(sys, "argv", shlex.split(f"{text} {small}")[1:])
    runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
    assert re.search(r"\d", capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_page)
def test_the_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (link, anchor)


def test_the_config_reference_is_current():
    committed = (ROOT / "docs" / "reference" / "config.md").read_text("utf-8")
    assert committed == GENERATE["config_reference"](), "run `make example`"


def test_the_example_page_is_current(tmp_path):
    GENERATE["write_example"](tmp_path / "example")
    folders = (ROOT / "outputs" / "example", tmp_path / "example")
    # The last bits of a float, and so this digest, can differ between machines; so can matplotlib's drawing.
    committed, fresh = (re.sub("Report digest.*", "", (folder / "report.md").read_text("utf-8")) for folder in folders)
    assert committed == fresh, "run `make example`"
    assert sorted(os.listdir(folders[0] / "figures")) == sorted(os.listdir(folders[1] / "figures"))  # noqa: PTH208


def test_the_readme_shows_what_the_example_prints(cli):
    printed = cli().stdout.splitlines()[:-1]
    assert "\n".join(printed) in (ROOT / "README.md").read_text("utf-8")
