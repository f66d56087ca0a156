import itertools
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from harn_eval.cli.main import main

pytest.register_assert_rewrite("input_reading")
pytest_plugins = ["command_line", "log_reading"]

# Shrinking a failure that runs the whole product takes minutes.
settings.register_profile("unshrunk", phases=[Phase.explicit, Phase.generate])
settings.load_profile("unshrunk")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real results in ../shared/data are absent")
    return SHARED


@pytest.fixture
def documented():
    """The words of the one command in a page of the reference that holds this text."""

    def words(page, text):
        lines = (Path(__file__).parents[1] / "docs" / "reference" / page).read_text("utf-8").splitlines()
        (line,) = [line for line in lines if line.startswith("harn-eval ") and text in line]
        return shlex.split(line, comments=True)[1:]

    return words


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_bytes())

    @property
    def page(self):
        return (self.folder / "report.md").read_text("utf-8")

    @property
    def refusal(self):
        assert self.code == 2, self.stdout + self.stderr
        return json.loads(self.stderr)


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    """The command line, in this process and in `tmp_path`. By default it draws nothing and gets a new folder."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def run(*words, output=None, figures=False):
        folder = Path(output or f"run{next(numbers)}")
        capsys.readouterr()
        code = main([*map(str, words), f"figures={str(figures).lower()}", f"output={folder}"])
        return Finished(code, *capsys.readouterr(), tmp_path / folder)

    return run
