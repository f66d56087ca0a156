"""A user's own presets, base studies and experiments."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

from harn_eval.refusal import RefusalError
from harn_eval.study.keys import Study
from harn_eval.study.options import CONF, DEFAULT_PRESETS, get_defaults, list_presets, study_from

ROOT = Path(__file__).resolve().parents[2]
PRESETS = [(group, name) for group in DEFAULT_PRESETS for name in list_presets(group)]
FILES = {
    "model/prod": "# @package _global_\nmodel_revision: p\nserved_model_id: served\nholdout: {paths: held.csv}",
    "model/canary": "model_revision: c",
    "model/next": "defaults: [prod]\nmodel_revision: n",
    "model/2024": "model_revision: year",
    "grid/ours": "thresholds: {start: 0.8, step: 0.1}",
    "gate_bars/strict": "defaults: [strict]\nbars: {ece: 0.05}",
    "experiment/tight": "defaults: [{override /grid: ours}, {override /assurance: strict}]\ntarget_error: 0.01",
}


@pytest.fixture
def project(save):
    for name, text in FILES.items():
        save(f"p/conf/{name}.yaml", text)
    save("p/base.yaml", "model: prod\ndelta: 0.2\nthresholds: [0.5]\nbudgets: {a: 0.1}\ntemplate: page.j2")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("group", "name"), PRESETS)
def test_conf_composes_under_plain_hydra(group, name):
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        options = OmegaConf.to_container(hydra.compose("config", [f"{group}={name}"]))
        study = study_from({group: name})  # Also inside a Hydra application.
    assert Study.model_validate(options | {"method": study.method}) == study
    assert name != DEFAULT_PRESETS[group] or options == get_defaults()


@pytest.mark.parametrize(
    ("study", "words", "expected"),
    [
        ("", "model=prod grid=ours +experiment=tight", {"model_revision": "p", "thresholds": [0.8, 0.9, 1]}),
        ("", "model=prod", {"holdout.paths": ["p/conf/model/held.csv"]}),
        ("", "model=next", {"model_revision": "n", "served_model_id": "served"}),
        ("", "model=2024", {"model_revision": "year"}),
        ("", "gate_bars=strict", {"bars.ece": 0.05, "bars.auroc": 0.7}),
        ("defaults: [base]", "", {"model_revision": "p", "delta": 0.2, "template": "p/page.j2"}),
        ("defaults: [base.yaml, _self_]\ndelta: 0.3", "", {"delta": 0.3}),
        ("defaults: [_self_, base]\ndelta: 0.3", "", {"delta": 0.2}),
        ("defaults: [base, {model: canary}]", "", {"model_revision": "c", "served_model_id": ""}),
        ("defaults: [base]\ngrid: ours", "", {"thresholds": [0.8, 0.9, 1]}),
        ("defaults: [base]\nbudgets: {b: 0.2}", "", {"budgets": {"a": 0.1, "b": 0.2}}),
        ("defaults: [base]\nbudgets: null", "", {"budgets": None}),
        ("defaults: [base]\ntitle: At ${delta}", "", {"title": "At 0.2"}),
        ("defaults: [base]", "model=canary", {"model_revision": "c", "holdout.paths": []}),
        ("defaults: [base]", "~model", {"model_revision": ""}),
        ("defaults: [base]", "+experiment=tight", {"delta": 0.01, "thresholds": [0.8, 0.9, 1], "target_error": 0.01}),
        ("defaults: [base]", "grid=coarse experiment=tight", {"thresholds": [0.5, 0.7, 0.9]}),
        ("defaults: [base]", "+experiment=tight thresholds.step=0.2", {"thresholds": [0.8, 1]}),
        ("defaults: [model/next]", "", {"model_revision": "n", "served_model_id": "served"}),
        ("thresholds: {stop: 0.9, step: 0.3}", "grid=ours", {"thresholds": [0.8, 0.9, 1]}),
        ("defaults: [{optional model: absent}]", "", {"model_revision": ""}),
        ("experiment: tight\ntarget_error: 0.03", "", {"delta": 0.01, "target_error": 0.03}),
    ],
)
def test_later_layers_win(configured, save, project, study, words, expected):
    assert configured(save("p/s.yaml", study), *words.split()).items() >= expected.items()


@pytest.mark.parametrize(
    "words",
    [
        "-cd p/conf model=prod",
        "--config-dir=p/conf model=prod",
        "--config-path p --config-name base",
        "-cp p -cn base.yaml",
        "-cd p -cn base",
        "other/s.yaml",
    ],
)
def test_each_way_to_name_a_project(configured, save, project, words):
    save("other/s.yaml", "defaults: [../p/base]")
    found = configured(*words.split())
    assert Path(*found["holdout.paths"]).resolve() == Path("p/conf/model/held.csv").resolve()


def test_an_own_preset_replaces_the_default_of_its_name(configured, save):
    save("conf/grid/standard.yaml", "thresholds: [0.4]")
    assert configured(save("s.yaml", ""))["thresholds"] == [0.4]
    assert configured(save("s.yaml", "thresholds: [0.6]"))["thresholds"] == [0.6]


def test_a_preset_can_bring_the_data_and_the_command_reproduces_the_run(cli, save, rows):
    save("mine/answers.csv", rows)
    save("mine/model/prod.yaml", "data: {paths: ../answers.csv}")
    run = cli("-cd", "mine", "model=prod")
    assert [item["rows"] for item in run.report["inputs"]] == [500]
    assert "harn-eval --config-dir mine model=prod" in run.page
    assert "prod" in cli("-cd", "mine", "--help").stdout


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ("title: ${oc.env:HOME}", "cannot use resolvers"),
        ("title: ${hydra.runtime.cwd}", "cannot use resolvers"),
        ("_target_: os.getcwd", "not a config key"),
        ("hydra: {job_logging: {handlers: {a: {'()': os.getcwd}}}}", "only what to sweep"),
        ("hydra: {sweeper: {_target_: os.getcwd}}", "only what to sweep"),
        ("hydra: {sweep: {subdir: '${oc.env:HOME}'}}", "cannot use resolvers"),
        ("hydra.sweeper.params: {title: 'a,$\\{oc.env:HOME\\}'}", "on the command line"),
        ("hydra.sweeper.params: {execution: {scheduler: 'a,b'}}", "on the command line"),
        ("hydra.sweeper.params: {hydra/launcher: joblib}", "not a config key"),
        ("execution: {scheduler: own}", "cannot name one"),
        ("defaults: [{override /hydra/callbacks: mine}]", "cannot be used"),
        ("defaults: [absent]", "no file 'absent'"),
        ("defaults: [other]", "in a circle"),
        ("title: !!binary YQ==", "constructor"),
        ("delat: 0.1", "Did you mean delta"),
    ],
)
def test_a_preset_is_data_and_a_fault_names_its_file(configured, save, preset, message):
    save("conf/model/own.yaml", preset)
    save("conf/model/other.yaml", "defaults: [own]")
    with pytest.raises(RefusalError, match=rf"conf/model/\w+.yaml: .*{message}"):
        configured(save("s.yaml", ""), "model=own")
    assert configured("s.yaml")["title"] is None  # A preset that is not chosen is not opened.


def python(code, folder):
    return subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)


def test_serving_and_the_api_without_a_preset_import_no_hydra(tmp_path):
    code = f"""
import sys, harn_eval
policy = harn_eval.evaluate({{"correct": [1, 0, 1], "confidence": [0.9, 0.5, 0.8]}}).policy()
policy.accepts([{{"confidence": 0.9}}])
harn_eval.load_policy({str(ROOT / "tests/stored/v1/plain")!r})
print("hydra" in sys.modules)"""
    assert python(code, tmp_path) == "False\n"


def test_a_new_key_needs_only_its_model_and_its_default(tmp_path):
    package = shutil.copytree(ROOT / "harn_eval", tmp_path / "harn_eval")
    shutil.copytree(ROOT / "conf", package / "conf")
    section = """
class Extra(Settings):
    word: str | None = key(CHOICE, "A text.")
    weights: dict[str, Rate] | None = key(CHOICE, "A map.")
    files: FilePaths = key(PATH | READING, "Paths.")
    floor: Share | None = key(CHOICE, "A number.")

class Study(Settings):
    extra: Extra"""
    keys = package / "study/keys.py"
    served = 'class Data(Settings):\n    extra: str | None = key(READING | SERVING, "For a policy too.")'
    keys.write_text(
        keys.read_text().replace("class Study(Settings):", section).replace("class Data(Settings):", served)
    )
    config = package / "conf/config.yaml"
    with_default = config.read_text().replace("\ndata:\n", "\ndata:\n  extra: null\n")
    config.write_text(with_default + "extra: {word: null, weights: null, files: [], floor: null}\n")
    (tmp_path / "p").mkdir()
    (tmp_path / "p/s.yaml").write_text("extra: {files: a.csv, floor: 0.5, weights: {a: 0.1}}")
    code = """
import json
from harn_eval.cli.arguments import parse
from harn_eval.cli.composed import Command
from harn_eval.study.tags import select_choices
from harn_eval.workflows.inputs import read_table
typed = ["extra.word=[1.10], é", "extra.weights.B=2%", "extra.floor=none", "data.extra=x"]
study = Command(parse(["p/s.yaml", *typed])).study
reading = read_table({"correct": [1, 0], "confidence": [0.9, 0.5]}, study).origin.reading
print(json.dumps([study.extra.model_dump(), list(select_choices(study.model_dump())), list(reading)]))"""
    extra, declared, serving = json.loads(python(code, tmp_path))
    assert extra == {"word": "[1.10], é", "weights": {"a": 0.1, "B": 0.02}, "files": ["p/a.csv"], "floor": None}
    assert [key for key in declared if key.startswith("extra.")] == ["extra.floor", "extra.weights", "extra.word"]
    assert "data.extra" in serving
