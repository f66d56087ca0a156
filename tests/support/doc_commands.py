"""Every command that the READMEs and the docs give, in blocks or inline."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([ROOT / "README.md", ROOT / "benchmarks" / "README.md", *(ROOT / "docs").rglob("*.md")])
# These need more than the bundled example, so each of their lines has a test of its own.
SPECIAL = r"(make|pip|source|pytest|dask) |\S*python benchmarks/"
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_OUTPUT = re.compile(r"^```sh\n((?:(?!```).*\n)*)```\n\n```text\n((?:(?!```).*\n)*)```$", re.MULTILINE)
# Whether or not they are installed.
_PROGRAMS = {"harn-eval", "python", "pip", "pytest", "make", "source", "dask", "lm_eval", "inspect", "gh", "uv"}


class Command(NamedTuple):
    page: Path
    # `sh` or `python` for a whole block, `inline`, `job` for a step in CI, or `line` for a line of any other block.
    kind: str
    text: str

    def __str__(self):
        return f"{self.page.name}: {self.text}"


def _is_command(text):
    program = re.match(r"([a-z.][\w./-]*)\s+[^\s=+/<>]", text)
    return bool(program and (Path(program[1]).name in _PROGRAMS or shutil.which(program[1])))


def commands_of(page):
    """The blocks in order, then what is inline."""
    text = page.read_text("utf-8")
    for language, code in _BLOCK.findall(text):
        if language == "python" or (language == "sh" and not re.search(f"^({SPECIAL})", code, re.MULTILINE)):
            yield Command(page, language, code)
        elif language == "yaml":
            steps = [step for job in yaml.safe_load(code).get("jobs", {}).values() for step in job["steps"]]
            yield from (Command(page, "job", step["run"]) for step in steps if "run" in step)
        else:
            lines = (line.partition(" #")[0].strip() for line in code.splitlines())
            is_shell = language in ("sh", "bash", "shell", "console")
            yield from (Command(page, "line", line) for line in lines if line and (is_shell or _is_command(line)))
    spans = (" ".join(span.split()) for span in re.findall(r"`([^`]+)`", _BLOCK.sub("", text)))
    yield from (Command(page, "inline", span) for span in spans if _is_command(span))


def outputs_of(page):
    """What the page says that a block of shell prints: the block of text right after it."""
    return dict(_OUTPUT.findall(page.read_text("utf-8")))


COMMANDS = [command for page in PAGES for command in commands_of(page)]
