"""A run folder is whole or absent, and replaces only what a run wrote."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import pytest

from harn_eval.refusal import RefusalError
from harn_eval.store.folder import drafting, find_changed_files, read_manifest

NAMES = ("report.json", "report.md", "figures/a.svg", "label_next.csv", "tally.parquet")


def publish(folder, content):
    with drafting(folder) as draft:
        for name in NAMES:
            draft.write(name, content)
    return draft.folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_whole(folder):
    manifest = read_manifest(folder)
    return bool(manifest) and not find_changed_files(folder, manifest, NAMES)


def test_a_run_replaces_the_earlier_one_and_nothing_else(cli, save, answers):
    first = contents(cli(answers, "grid=standard", output="out", figures=True).folder)
    assert first.keys() >= {"report.md", "report.json", "tally.parquet", "study.yaml", "figures/bounds.svg"}
    save("out/notes.md", "mine"), save("out/figures/own.svg", "mine")
    second = cli(answers, "delta=0.1", output="out")
    assert second.report["study"]["delta"] == 0.1
    left = contents(second.folder)
    assert left.keys() == {name for name in first if not name.startswith("figures/")} | {"notes.md", "figures/own.svg"}
    assert left["notes.md"] == left["figures/own.svg"] == b"mine"


def test_the_current_folder_can_be_the_output(cli, answers, tmp_path):
    before = (tmp_path / answers).read_bytes()
    assert [cli(answers, output=".").code for _ in range(2)] == [0, 0]
    assert (tmp_path / answers).read_bytes() == before


@pytest.mark.parametrize("name", ["out", "out/report.md", "out/report.json", "out/study.yaml", "out/run.json"])
def test_a_file_of_the_user_is_never_replaced(cli, save, answers, tmp_path, name):
    save(name, "mine")
    assert cli(answers, output="out").refusal["reason"] == "output_in_use"
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("name", ["report.md", "figures"])
@pytest.mark.parametrize("target", ["out/kept", "elsewhere"])
def test_a_link_is_neither_followed_nor_replaced(tmp_path, name, target):
    folder = publish(tmp_path / "out", "old")
    (folder / name).rename(tmp_path / target)
    (folder / name).symlink_to(tmp_path / target)
    before = contents(tmp_path)
    with pytest.raises(RefusalError, match="which no run wrote"):
        publish(folder, "new")
    assert contents(tmp_path) == before
    assert (folder / name).is_symlink()


@pytest.mark.parametrize("target", ["out", "absent"])
def test_an_output_that_is_a_link_to_nowhere_is_refused(cli, answers, tmp_path, target):
    (tmp_path / "out").symlink_to(target)
    assert "leads nowhere" in cli(answers, output="out").refusal["detail"]


def test_a_manifest_cannot_claim_a_file_outside(tmp_path, save):
    save("mine", "mine"), save("out/run.json", json.dumps({"format": 1, "files": {"../mine": ""}}))
    with pytest.raises(RefusalError):
        publish(tmp_path / "out", "new")
    assert (tmp_path / "mine").read_text() == "mine"


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_file_is_kept_until_the_user_removes_it(tmp_path, save, name):
    folder = publish(tmp_path / "out", "old")
    save(f"out/{name}", "mine")
    before = contents(folder)
    with pytest.raises(RefusalError, match=f"'{name}' has been edited"):
        publish(folder, "new")
    assert contents(folder) == before
    (folder / name).unlink()
    assert is_whole(publish(folder, "new"))


@pytest.mark.parametrize("name", ["report.md", "study.yaml"])
def test_an_edit_is_refused_before_any_data_is_read(cli, answers, name):
    folder = cli(answers, output="out").folder
    (folder / name).write_bytes((folder / name).read_bytes() + b"# mine\n")
    before = contents(folder)
    assert cli("absent.csv", output="out").refusal["reason"] == "output_in_use"
    assert contents(folder) == before


@pytest.mark.parametrize(("written", "found"), [("a\nb\n", "a\r\nb\r\n"), ("a\r\nb\r\n", "a\nb\n")])
def test_other_line_ends_are_no_edit_of_a_text_file(tmp_path, save, written, found):
    names = ["report.md", "tally.parquet", "study.yaml"]
    with drafting(tmp_path / "out") as draft:
        for name in names:
            draft.write(name, written)
    save("out/report.md", found), save("out/tally.parquet", found), save("out/study.yaml", found + "\r\n")
    assert find_changed_files(draft.folder, read_manifest(draft.folder), names) == names[1:]


@pytest.mark.parametrize("words", [["out/tally.parquet"], ["answers.csv", "gate.baseline=out"], ["absent.csv"]])
def test_a_refusal_keeps_the_earlier_result(cli, answers, words):
    before = contents(cli(answers, output="out").folder)
    refused = cli(*words, output="out")
    assert (refused.code, contents(refused.folder)) == (2, before)


SWEEP = ("-m", "delta=0.05,0.1")
KINDS = ("run", "sweep", "apply", "monitor")


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(KINDS, 2)))
def test_one_kind_of_result_never_replaces_another(cli, answers, first, second):
    cli(answers, output="certified")
    commands = {
        "run": [answers],
        "sweep": [answers, *SWEEP],
        "apply": [answers, "mode=apply", "run=certified"],
        "monitor": ["mode=monitor", "run=certified", f"monitor.traffic={answers}"],
    }
    earlier = cli(*commands[first], output="out")
    before = contents(earlier.folder)
    assert earlier.code == 0, earlier.stderr
    assert cli(*commands[second], output="out").refusal["reason"] == "output_in_use"
    assert contents(earlier.folder) == before
    assert cli(*commands[first], output="out").code == 0


@pytest.mark.parametrize("words", [["absent.csv", *SWEEP], ["-m", "data.paths=answers.csv,absent.csv"]])
def test_a_sweep_with_a_failed_job_keeps_the_earlier_sweep(cli, answers, words):
    before = contents(cli(answers, *SWEEP, output="out").folder)
    refusal = cli(*words, output="out").refusal
    assert refusal["reason"] == "unfinished_sweep" and "absent.csv" in refusal["detail"]
    assert contents(Path("out")) == before


def test_a_job_that_failed_before_may_fail_again(cli, answers):
    for delta in (0.05, 0.1):
        run = cli("-m", "data.paths=answers.csv,absent.csv", f"delta={delta}", output="out")
        assert json.loads((run.folder / "summary.json").read_bytes())["delta"] == delta


def test_a_sweep_keeps_a_sheet_that_was_filled_in(cli, save):
    save("pool.csv", [{"id": n, "confidence": 0.9, "correct": None} for n in range(200)])
    words = ("pool.csv", "method=sequential", *SWEEP)
    sheet = cli(*words, output="out").folder / "0" / "label_next.csv"
    sheet.write_bytes(sheet.read_bytes() + b"filled\n")
    before = contents(Path("out"))
    assert cli(*words, output="out").refusal["reason"] == "output_in_use"
    assert contents(Path("out")) == before


def test_a_run_replaces_a_refusal(cli, answers):
    kinds = [cli(name, output="out").report["kind"] for name in ("absent.csv", "other.csv", answers)]
    assert kinds == ["refused", "refused", "report"]


@pytest.mark.parametrize("output", ["x" * 300, "answers.csv/out"], ids=["long", "under a file"])
def test_an_impossible_output_is_refused(cli, answers, output):
    assert cli(answers, output=output).refusal["reason"] == "cannot_write"


def test_a_killed_command_keeps_the_earlier_run(cli, process, answers):
    cli(answers, output="out")
    die = (
        "import os, sys; sys.addaudithook(lambda e, a: e == 'open' and str(a[0]).endswith('report.md') and os._exit(9))"
    )
    run = process(answers, "delta=0.1", "figures=false", "output=out", before=die)
    run.communicate()
    assert run.returncode == 9
    assert cli("mode=verify", "run=out").code == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize("size", [12_000, 50_000], ids=["in the report", "in the tally"])
def test_a_full_disk_is_a_refusal_that_keeps_the_earlier_run(cli, process, save, rows, answers, size):
    before = contents(cli(answers, output="out").folder)
    if size == 50_000:  # Past Python's buffer, so that the write fails inside Polars.
        save(answers, [{"correct": n % 2, "confidence": n / 30_011} for n in range(30_000)])
    cap = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({size}, {size}))"
    run = process(answers, "figures=false", "output=out", before=cap, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert json.loads(run.communicate()[1])["reason"] == "cannot_write"
    assert (run.returncode, contents(Path("out"))) == (2, before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_keeps_the_earlier_sweep(cli, process, answers):
    before = contents(cli(answers, *SWEEP, output="out").folder)
    cap = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (12_000, 12_000))"
    run = process(answers, *SWEEP, "figures=false", "output=out", before=cap, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert "cannot write" in json.loads(run.communicate()[1])["detail"]
    assert (run.returncode, contents(Path("out"))) == (2, before)


def test_runs_in_one_second_each_get_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch("harn_eval.store.folder.datetime") as clock, ThreadPoolExecutor(8) as pool:
        clock.now.return_value = datetime(2026, 1, 1)
        folders = list(pool.map(publish, [None] * 8, "abcdefgh"))
    assert "".join((folder / "report.md").read_text() for folder in folders) == "abcdefgh"
    assert all(map(is_whole, folders))


def test_runs_into_one_output_take_turns(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(publish, [tmp_path / "out"] * 40, map(str, range(40))))
    assert is_whole(tmp_path / "out")
    assert contents(tmp_path / "out").keys() == {*NAMES, "run.json"}
