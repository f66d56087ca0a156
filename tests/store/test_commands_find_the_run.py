"""Each command that opens a run finds it after a killed replacement, and after Git rewrote its line ends."""

import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest

from harn_eval import load_policy

STORED = Path(__file__).parents[1] / "stored" / "v1"
# The old files have left, and the new policy has come.
DIE = """
import os, sys
last = os.path.join("out", "study.yaml")
sys.addaudithook(lambda event, a: event == "os.rename" and str(a[1]).endswith(last) and os.kill(os.getpid(), 9))
"""


@pytest.mark.slow
def test_each_command_finds_the_earlier_run_after_a_kill(cli, process, answers, tmp_path):
    folder = cli(answers, output="out").folder
    before, policy = {path.name: path.read_bytes() for path in folder.iterdir()}, load_policy(folder)
    run = process(answers, "target_error=0.2", "figures=false", "output=out", before=DIE)
    run.communicate()
    assert (folder / "policy.json").read_bytes() != before["policy.json"]
    assert not (folder / "tally.parquet").exists()
    shutil.copytree(folder, tmp_path / "killed")

    with patch("harn_eval.replacement.undo", side_effect=OSError("Read-only file system")):
        assert load_policy(folder) == load_policy(folder / "policy.json") == policy
        assert cli("mode=verify", "run=out").code == cli(answers, "gate.baseline=out").code == 0
    commands = {
        "verify": lambda: cli("mode=verify", "run=out").code == 0,
        "gate": lambda: cli(answers, "gate.baseline=out").code == 0,
        "serve": lambda: load_policy(folder) == policy,
        "tally": lambda: cli("out/tally.parquet").code == 0,
        "study": lambda: cli("out/study.yaml").code == 0,
        "refused run": lambda: cli("absent.csv", output="out").code == 2,
    }
    for name, succeeds in commands.items():
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "killed", folder)
        assert succeeds(), name
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == before, name


def check_out_with_crlf(folder):
    def git(*words):
        subprocess.run(["git", "-c", "core.autocrlf=true", *words], cwd=folder.parent, check=True, capture_output=True)

    git("init"), git("add", folder.name)
    shutil.rmtree(folder)
    git("checkout-index", "--all")
    assert b"\r\n" in (folder / "report.json").read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs Git")
@pytest.mark.parametrize("released", [False, True])
def test_a_baseline_that_git_gave_other_line_ends(cli, answers, tmp_path, released):
    folder = tmp_path / "base"
    shutil.copytree(STORED / "staircase", folder) if released else cli(answers, output="base")
    check_out_with_crlf(folder)
    assert cli("mode=verify", "run=base").code == 0
    assert cli("base/tally.parquet", "gate.baseline=base").report["gate"]["outcome"] == "pass"
    assert cli(answers, output="base").code == 0
