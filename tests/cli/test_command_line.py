"""What the command prints, and how it ends."""

import json
import os
import re
import shlex
from contextlib import suppress

import pytest
import yaml

from harn_eval import __version__
from harn_eval.cli.main import main


def test_with_no_words_the_example_runs_to_a_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["figures=false"]) == 0
    (page,) = tmp_path.glob("outputs/*/report.md")
    assert capsys.readouterr().out.endswith(f"Page: {page.relative_to(tmp_path)}\n")


@pytest.mark.slow
def test_every_example_in_the_help_runs(cli, save, rows):
    more = {"ok": 1, "p": 0.9, "logprob": -0.1, "topic": "tax"}
    save("answers.csv", [row | more | {"model": row["backend"]} for row in rows])
    save("pool.csv", [row | {"expected": ""} if row["id"] % 2 else row for row in rows])
    cli(save("study.yaml", {"data": {"paths": "answers.csv"}}), output="last-release")
    cli("answers.csv", output="outputs/RUN")
    cli("answers.csv", output="releases/v1")
    save("new.csv", rows)
    save("audits/week1.csv", rows)
    examples = re.findall(r"^  harn-eval ?(.*?)(?:  .*)?$", cli("--help").stdout, re.MULTILINE)
    assert len(examples) == 13
    assert {example: cli(*shlex.split(example)).code for example in examples} == dict.fromkeys(examples, 0)


def test_version_and_hydra_help(cli):
    assert cli("--version").stdout == f"harn-eval {__version__}\n"
    assert "hydra/launcher: basic" in cli("--hydra-help").stdout


def test_cfg_prints_a_study_and_runs_nothing(cli, save, answers):
    shown = cli(save("s.yaml", "delta: 0.2"), answers, "grid=coarse", "--cfg", "job")
    options = yaml.safe_load(shown.stdout)
    assert (options["delta"], options["thresholds"]) == (0.2, [0.5, 0.7, 0.9])
    assert not shown.folder.exists()
    assert cli(save("again.yaml", shown.stdout)).report["selective_risk"]["delta"] == 0.2


def test_the_command_on_the_page_reproduces_it(cli, save, rows):
    first = cli(save("s [1].yaml", "delta: 0.2"), save("it's é.csv", rows), "title=A, b", "budgets={a:0.1}", "~seed")
    (command,) = re.findall(r"^harn-eval (.*)$", first.page, re.MULTILINE)
    assert cli(*shlex.split(command)).report == first.report


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["absent.csv"], "Check the path"),
        (["absent.yaml"], "Check its path"),
        (["a.yaml", "b.yaml"], "one at a time"),
        (["--config-dir", "absent"], "no folder absent"),
        (["--shell-completion"], "--help"),
        (["delta=2"], "0.05 or 5%"),
        (["delat=0.1"], "Did you mean delta?"),
        (["+hydrant=1"], "--cfg job"),
        (["delta=0.1,0.2"], "Add -m"),
        (["-m", "delta=2,3"], "0.05 or 5%"),
        (["-m", "seed=range(100000000)"], "Change the swept values"),
        (["grid=huge"], "Choose from coarse"),
        (["groups=[a,,]"], "study file"),
        (["title=${absent}"], "--help"),
        (["title=${absent}", "--cfg", "job", "--resolve"], "--help"),
        (["title=???"], "--help"),
        (["answers.csv", "data.paths=b.csv"], "not both"),
        (["mode=verify"], "Add run=FOLDER"),
        (["mode=verify", "run=~nobody-here"], "Name the folder"),
        (["answers.csv", "mode=declare"], "STUDY.yaml mode=declare"),
        (["absent.csv", "gate.baseline=absent"], "gate.baseline: there is no folder"),
    ],
)
def test_a_refusal_says_what_to_type_next(cli, answers, words, remedy):
    result = cli(*words)
    assert list(result.refusal) == ["kind", "reason", "detail", "rows"]
    assert remedy in result.refusal["detail"]
    assert (result.report["reason"], result.stdout) == (result.refusal["reason"], "")
    assert remedy not in result.report["detail"]  # A message can quote the data, so it is not stored.


@pytest.mark.parametrize("fault", ["delta: 2", "group_by: absent"])
def test_a_refusal_goes_to_the_output_of_the_study(cli, save, answers, tmp_path, fault):
    assert main([save("in/s.yaml", f"output: out\n{fault}"), answers]) == 2
    assert json.loads((tmp_path / "in/out/report.json").read_bytes())["kind"] == "refused"


@pytest.mark.slow
def test_an_ascii_locale_spoils_neither_a_run_nor_a_refusal(process, save, answers, tmp_path):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    good = process(save("good.yaml", "title: Café\nfigures: no\noutput: out"), answers, env=locale)
    bad = process(save("bad.yaml", "method: Café"), answers, env=locale)
    assert (good.communicate()[1], good.returncode) == (b"", 0)
    assert "Café" in (tmp_path / "out/report.md").read_text("utf-8")
    assert "café" in json.loads(bad.communicate()[1])["detail"].lower()
    assert bad.returncode == 2


def test_a_closed_pipe_keeps_the_exit_code_of_the_gate(process, answers):
    run = process(answers, "figures=false", "gate.min_coverage=1")
    run.stdout.close()
    assert (run.communicate()[1], run.returncode) == (b"", 3)


@pytest.mark.slow
def test_a_terminal_gets_progress_and_a_sentence(process, cli, answers, monkeypatch):
    screen, terminal = pytest.importorskip("pty").openpty()
    at_once = "from harn_eval.cli import commands; commands._QUIET_SECONDS = 0"
    run = process(answers, "groups=[alpha]", before=at_once, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # How Linux ends a terminal's output.
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    run.communicate()
    assert re.match(rb"(\rReading \d+ of \d+ MB)+\r\x1b\[KRefused: ", shown)
    monkeypatch.setattr("harn_eval.cli.commands._QUIET_SECONDS", 0)
    assert cli(answers).stderr == ""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
@pytest.mark.parametrize(("words", "code"), [(["figures=false"], 0), (["--cfg", "job"], 2), (["--help"], 2)])
def test_a_full_standard_output_gives_no_traceback(process, answers, words, code):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        run = process(answers, *words, stdout=full)
    errors = run.communicate()[1]
    assert run.returncode == code
    assert json.loads(errors)["reason"] == "cannot_write" if code else errors == b""


@pytest.mark.parametrize(
    "words",
    [
        "loop.yaml",
        "loop/s.yaml",
        "loop",
        "loop/*.csv",
        "answers.csv output=loop",
        "answers.csv output=loop/run",
        "answers.csv output=loop -m seed=1,2",
        "answers.csv gate.baseline=loop",
        "answers.csv template=loop",
        "answers.csv data.labels=loop",
        "answers.csv -cd loop",
        "answers.csv s.yaml",
        "mode=verify run=loop",
    ],
)
def test_a_symlink_loop_is_refused(cli, save, answers, tmp_path, words):
    save("s.yaml", "")
    for name in ("loop", "loop.yaml", "s.lock.json"):
        (tmp_path / name).symlink_to(name)
    assert main(words.split()) == 2


def test_a_refusal_shows_text_as_it_is_and_hides_none(cli, answers):
    refused = cli(answers, "naïve\u202e.csv")
    assert "naïve\\u202e.csv" in refused.stderr and "naïve\u202e.csv" in refused.refusal["detail"]


def test_the_help_fits_a_screen(cli):
    lines = cli("--help").stdout.splitlines()
    assert len(lines) <= 36 and max(map(len, lines)) <= 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--cfg job -p gate", "noise_guard: true"),
        ("--cfg job --resolve title=${delta}", "title: 0.2"),
        ("--cfg hydra", "coarse,fine"),
        ("--cfg all --resolve", "delta: 0.2"),
        ("-m --cfg job", "- 0.7\n- 0.9\n"),
        ("--info", "s_yaml"),
        *((f"--info {part}", "hydra") for part in ("config", "defaults", "defaults-tree", "searchpath")),
        ("--info plugins", "BasicSweeper"),
    ],
)
def test_what_hydra_help_lists_works(process, save, words, shown):
    run = process(save("s.yaml", "delta: 0.2\nhydra.sweeper.params.grid: coarse,fine"), *words.split())
    out, errors = run.communicate()
    assert (shown in out.decode(), errors, run.returncode) == (True, b"", 0)
