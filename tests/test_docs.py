"""The docs' commands run, and what is generated is in step with the code."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
GENERATE = runpy.run_path(str(ROOT / "docs" / "generate.py"))


def runnable_blocks(page):
    """Blocks that install, test or benchmark are left to `make`."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [
        (kind, code) for kind, code in blocks if not re.search(r"^(make|pip|dask) |benchmarks/", code, re.MULTILINE)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable_blocks(page)], ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("digits.csv", "digits.yaml"):
        shutil.copy(ROOT / "examples" / name, name)
    names = {}
    for kind, code in runnable_blocks(page):
        if kind == "python":
            exec(code, names)
        else:
            finished = subprocess.run(["bash", "-euc", code], capture_output=True, text=True)
            assert finished.returncode == 0, code + finished.stdout + finished.stderr


def test_only_commands_that_need_another_program_are_left_unrun():
    unrun = set()
    for page in PAGES:
        text = page.read_text("utf-8")
        for _, code in runnable_blocks(page):
            text = text.replace(code, "")
        unrun |= set(re.findall(r"^harn-eval ('[^']*'|\S+)", "".join(text.split("```")[1::2]), re.MULTILINE))
    assert unrun == {"'out/*/samples_*.jsonl'", "'logs/*.eval'", "'/data/part-*.parquet'"}  # Run beside those readers.


def test_the_benchmarks_that_are_named_exist():
    named = {name for page in PAGES for name in re.findall(r"benchmarks/\w+\.py", page.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = [link for link in re.findall(r"\]\(([^)#]+)", prose) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "config.md").read_text("utf-8") == GENERATE["config_reference"](), "run `make example`"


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
