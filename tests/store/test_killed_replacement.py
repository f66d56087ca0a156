"""Wherever a kill falls while a run replaces another, the next reader finds one of them whole."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from harn_eval.refusal import RefusalError
from harn_eval.replacement import recover_interrupted_write
from harn_eval.store.folder import drafting

OLD = {"report.json": "old", "study.yaml": "same", "0/policy.json": "old", "gone/a.svg": "old"}
NEW = {"report.json": "new", "study.yaml": "same", "0/policy.json": "new", "added/a.svg": "new"}
WORK = ".harn-eval-replacing"
# Dies, with no clean-up, just before its nth change to any folder.
DOOMED = """
import itertools, os, sys
from pathlib import Path
from harn_eval.replacement import recover_interrupted_write
from harn_eval.store.folder import drafting
folder, steps = Path(sys.argv[1]), itertools.count()
changes = ("os.rename", "os.remove", "os.link", "os.rmdir")
sys.addaudithook(lambda event, _: event in changes and next(steps) == int(sys.argv[2]) and os.kill(os.getpid(), 9))
"""
PUBLISH = f"with drafting(folder) as draft:\n    for item in {NEW}.items():\n        draft.write(*item)"
NO_LINKS = "def link(*_): raise OSError\nos.link = link\n"
HALF_WAY = 14  # The old files have left, and some of the new have come.


def publish(folder, files):
    with drafting(folder) as draft:
        for item in files.items():
            draft.write(*item)
    return folder


def is_killed(script, folder, step):
    ended = subprocess.run([sys.executable, "-c", DOOMED + script, folder, str(step)], capture_output=True)
    assert not ended.stderr
    return bool(ended.returncode)


def visible(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_text() for name in names if name[0] != "." and name != "run.json"}


def read_only():
    return patch.object(Path, "unlink", side_effect=OSError("Read-only file system"))


@pytest.fixture
def half_replaced(tmp_path):
    folder = publish(tmp_path / "out", OLD)
    assert is_killed(PUBLISH, folder, HALF_WAY)
    assert visible(folder) == {"0/policy.json": "new", "added/a.svg": "new"}
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("old", "before"), [(OLD, ""), (OLD, NO_LINKS), ({}, "")], ids=["links", "copies", "no run"])
def test_a_kill_at_any_step_leaves_one_run_whole(tmp_path, old, before):
    found = []
    for step in itertools.count():
        folder = tmp_path / str(step)
        publish(folder, old) if old else folder.mkdir()
        if not is_killed(before + PUBLISH, folder, step):
            break
        assert "report.json" not in visible(folder) or visible(folder) in (old, NEW)
        with read_only():
            unmended = visible(recover_interrupted_write(folder))
        assert recover_interrupted_write(folder) == folder
        assert visible(folder) == unmended
        assert not unmended or json.loads((folder / "run.json").read_bytes())["files"].keys() == unmended.keys()
        found.append(unmended)
        assert visible(publish(folder, OLD)) == OLD
        assert not (folder / WORK).exists()
    assert [files for files, _ in itertools.groupby(found)] == [old, NEW]


@pytest.mark.slow
def test_a_kill_at_any_step_of_the_mending_loses_nothing(tmp_path):
    for step in itertools.count():
        folder = publish(tmp_path / str(step), OLD)
        assert is_killed(PUBLISH, folder, HALF_WAY + 1)
        killed = is_killed("recover_interrupted_write(folder)", folder, step)
        assert visible(recover_interrupted_write(folder)) == OLD
        if not killed:
            break
    assert step > len(OLD) + len(NEW)


@pytest.mark.parametrize(
    "name", ["out", "out/0", "out/0/policy.json", "out/*/policy.json", "*/*.json", "**/0/*", "link"]
)
def test_any_way_of_naming_the_folder_mends_it(half_replaced, tmp_path, name):
    (tmp_path / "link").symlink_to(half_replaced / "report.json")
    assert recover_interrupted_write(tmp_path / name) == tmp_path / name
    assert visible(half_replaced) == OLD
    assert {path.name for path in half_replaced.iterdir()} == {"run.json", "report.json", "study.yaml", "0", "gone"}


def test_a_read_only_folder_gives_the_earlier_files(half_replaced, tmp_path):
    with read_only():
        assert recover_interrupted_write(half_replaced / "0/policy.json").read_text() == "old"
        assert recover_interrupted_write(half_replaced / "*/policy.json") == half_replaced / WORK / ".old/*/policy.json"
        assert not recover_interrupted_write(half_replaced / "added/a.svg").exists()
        assert recover_interrupted_write(half_replaced / "mine.csv") == half_replaced / "mine.csv"
        with pytest.raises(RefusalError, match="Make it writable"):
            recover_interrupted_write(tmp_path / "*/report.json")


def test_a_new_run_mends_the_folder_first(half_replaced):
    assert visible(publish(half_replaced, {"report.json": "later"})) == {"report.json": "later"}


def test_what_the_user_wrote_after_the_kill_is_kept(half_replaced):
    (half_replaced / "added/a.svg").write_text("mine"), (half_replaced / "study.yaml").write_text("mine")
    assert visible(recover_interrupted_write(half_replaced)) == OLD | {"added/a.svg": "mine", "study.yaml": "mine"}


@pytest.mark.parametrize("journal", ["{", "[]", '{"old": ["../mine"], "new": {}}', '{"old": [1], "new": {}}'])
def test_a_damaged_journal_is_refused(half_replaced, journal):
    (half_replaced / WORK / ".journal.json").write_text(journal)
    with pytest.raises(RefusalError, match="Copy the earlier run out"):
        recover_interrupted_write(half_replaced)


@pytest.mark.skipif(sys.platform == "win32", reason="needs owners")
def test_the_journal_of_another_user_in_a_shared_folder_is_ignored(half_replaced):
    half_replaced.chmod(0o1777)
    with patch("os.getuid", return_value=os.getuid() + 1):
        assert visible(recover_interrupted_write(half_replaced)) == {"0/policy.json": "new", "added/a.svg": "new"}


@pytest.mark.parametrize("step", range(len(NEW) + 1))
def test_an_interrupted_replacement_is_undone_at_once(tmp_path, step):
    folder, calls, replace = publish(tmp_path / "out", OLD), itertools.count(), Path.replace
    before = sorted(folder.rglob("*"))

    def interrupted(source, target):
        if next(calls) == step:
            raise KeyboardInterrupt
        return replace(source, target)

    with patch.object(Path, "replace", interrupted), pytest.raises(KeyboardInterrupt):
        publish(folder, NEW)
    assert (visible(folder), sorted(folder.rglob("*"))) == (OLD, before)
