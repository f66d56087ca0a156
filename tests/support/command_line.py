import os
import subprocess
import sys

import pytest
import yaml

from harn_eval.cli.arguments import parse
from harn_eval.cli.composed import Command


@pytest.fixture
def rows():
    """Two backends, out of order. Each is always right at 0.95, and right half the time at 0.6."""
    return [
        {"id": n, "backend": backend, "expected": "a", "predicted": predicted, "confidence": confidence}
        for backend in ("zeta", "alpha")
        for n, (predicted, confidence) in enumerate([("a", 0.95)] * 200 + [("a", 0.6), ("b", 0.6)] * 25)
    ]


@pytest.fixture
def save(tmp_path):
    """Writes text, rows as CSV, or options as YAML, under `tmp_path`, and returns the name."""

    def write(name, content):
        if isinstance(content, dict):
            content = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
        elif isinstance(content, list):
            content = "".join(",".join(map(str, line)) + "\n" for line in [content[0], *map(dict.values, content)])
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def answers(save, rows):
    return save("answers.csv", rows)


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """The study that a command line composes, by dotted key, with no data read."""
    monkeypatch.chdir(tmp_path)

    def study(*words):
        arguments = parse(["a.csv", *words] if not any("data.paths" in word for word in words) else words)
        options = Command(arguments).study.model_dump()
        sections = {key: value for key, value in options.items() if isinstance(value, dict)}
        return options | {f"{key}.{name}": item for key, value in sections.items() for name, item in value.items()}

    return study


@pytest.fixture
def process(tmp_path):
    """Starts the real command in `tmp_path`, after the Python statements in `before`."""

    def start(*words, before="", env=(), **streams):
        command = [sys.executable, "-c", f"{before}\nfrom harn_eval.cli.main import run\nrun()", *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | dict(env), **(pipes | streams))

    return start
