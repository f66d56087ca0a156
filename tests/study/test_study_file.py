"""Study files as people write and save them."""

import shutil
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore

from harn_eval.refusal import RefusalError
from harn_eval.study.compose import compose_study

PLAIN = "title: Café\ntarget_error: 0.02\nfigures: false\nseed: 10\ngrid: coarse\ndata:\n  missing: count\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n"),
        *(PLAIN.replace("0.02", number) for number in ("'0.02'", "2%", "2 %", "2e-2", ".02")),
        *(PLAIN.replace("false", word) for word in ("no", "Off", "FALSE", "'false'")),
        *(PLAIN.replace("10", number) for number in ("010", "'10'")),
        PLAIN.replace("target_error", "Target-Error").replace("missing: count", "MISSING: Count"),
        PLAIN.replace("data:\n  missing", "data.missing"),
        PLAIN.replace("grid: coarse", "defaults:\n  - override /grid: coarse\n  - _self_"),
        PLAIN + "model_revision:\ngate:\n",
    ],
    ids=lambda _: "",
)
def test_ordinary_spellings_mean_the_same(configured, save, content):
    assert configured(save("other.YML", content)) == configured(save("plain.yaml", PLAIN))


@pytest.mark.parametrize("text", ["0123", "no", "2024-01-02", "1:30", "0x1f"])
def test_yaml_does_not_rewrite_an_identity(configured, save, text):
    assert configured(save("s.yaml", f"model_revision: {text}"))["model_revision"] == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model_revision: 1.10", "in quotes"),
        ("model_revision: 123e4567", "in quotes"),
        ("delta: 0.1\ndelta: 0.2", "line 2: 'delta' is set twice"),
        ("data:\n\tmissing: count", "line 2.*indent with spaces"),
        ("- delta", "key: value"),
        ("delta: 0.1\n---\ndelta: 0.2", "line 2"),
        ("title: Café".encode("cp1252"), "Save it as UTF-8"),
        ("defaults: [{colour: red}]", "colour: there is no preset 'red'"),
        ("defaults: [[grid, fine]]", "Name a study file, or a preset"),
        *((f"seed: {value}", "s.yaml") for value in ("!!int [1]", "!!bool {}", "!!float ''", "!!map x")),
    ],
)
def test_an_unclear_study_is_refused(configured, save, content, message):
    with pytest.raises(RefusalError, match=message):
        configured(save("s.yaml", content))


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["my files [é] (2)", "${oc.env:HOME}"])
@pytest.mark.parametrize("path", ["a.csv", "*.csv"])
def test_paths_start_from_the_study(cli, configured, save, rows, folder, path):
    save(f"{folder}/a.csv", rows)
    study = save(f"{folder}/s.yaml", {"data": {"paths": path}, "output": "out[1]"})
    assert configured(study)["output"] == f"{folder}/out[1]"
    first = cli(study)
    assert first.report["inputs"][0]["path"] == f"{folder}/a.csv"
    assert cli(first.folder / "study.yaml").report["report_digest"] == first.report["report_digest"]


@pytest.mark.parametrize(
    "words",
    [["model_revision=123e456"], ["served_model_id=\\${x}", "title=no"], ["budgets.act=1e-5", "groups=[alpha,zeta,1]"]],
)
def test_the_stored_study_runs_again_after_a_move(cli, save, rows, tmp_path, words):
    digest = cli(save("project/a.csv", rows), *words, output="project/runs/1").report["report_digest"]
    shutil.move(tmp_path / "project", tmp_path / "moved")
    assert cli("moved/runs/1/study.yaml").report["report_digest"] == digest


def test_stored_paths_hold_through_a_linked_folder(cli, answers, tmp_path):
    (tmp_path / "far" / "away").mkdir(parents=True)
    (tmp_path / "runs").symlink_to(tmp_path / "far" / "away")
    cli(answers, output="runs/1")
    cli("runs/1/study.yaml", output="runs/2")
    assert cli("runs/2/study.yaml").code == 0


def test_the_stored_study_keeps_its_declared_plan(cli, save, answers):
    study = save("s.yaml", {"data": {"paths": answers}})
    cli(study, "mode=declare")
    first = cli(study, "delta=0.1")
    again = cli(first.folder / "study.yaml").report
    assert again["plan"]["status"] == "deviates"
    assert again["report_digest"] == first.report["report_digest"]


def test_composing_many_studies_leaves_no_more_in_hydras_store_than_one():
    sizes = set()
    for number in range(3):
        Path(f"study{number}.yaml").write_text("delta: 0.1")
        assert compose_study(Path(f"study{number}.yaml"), {}).delta == 0.1
        sizes.add(len(ConfigStore.instance().repo))
    assert len(sizes) == 1
