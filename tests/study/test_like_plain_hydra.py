"""A project composes as it does under plain Hydra, or is refused."""

import json
import random
import re
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harn_eval.cli.arguments import parse
from harn_eval.cli.composed import Command
from harn_eval.cli.main import main
from harn_eval.refusal import RefusalError
from harn_eval.study.options import study_from
from harn_eval.study.tags import flatten

GLOBAL = "# @package _global_\n"
FILES = {
    "assurance/loose": "delta: 0.2",
    "assurance/tight": "delta: 0.001",
    "assurance/big": "delta: 0.02",
    "model/big": "model_revision: b",
    "model/named": "name: resnet",
    "model/headed": "# @package columns\nconfidence: p",
    "experiment/prod": GLOBAL + "defaults: [{override /assurance: tight}]",
    "experiment/a": GLOBAL + "seed: 2",
    "experiment/b": GLOBAL + "title: b",
    "columns/x": "correct: ok\nrun: attempt",
    "data/v1": "scale: percent",
    "data/v2": "defaults: [v1, _self_]\nmissing: count",
    "data/v3": "defaults: [_self_, v1]\nscale: logit",
    "data/where/chat": "model: gpt",
    "source/x": "scale: logit",
    "team/eu/north": GLOBAL + "title: north",
    "extra/seed": GLOBAL + "seed: 7",
    "extra/title": GLOBAL + "title: extra",
    "dataset/cats": "name: cats\nlimit: 0.03",
    "dataset/stray": "delta: 0.01",
    "shared/base": "delta: 0.3\nthresholds: {start: 0.5, step: 0.25}",
}


@pytest.fixture
def project(save):
    for name, text in FILES.items():
        save(f"conf/{name}.yaml", text)


@pytest.mark.parametrize(
    ("study", "words", "expected"),
    [
        ("defaults: [_self_, assurance: loose, experiment: prod]", "", {"delta": 0.001}),
        ("defaults: [assurance: loose, _self_, experiment: prod]\ndelta: 0.3", "", {"delta": 0.3}),
        ("defaults: [shared/base, experiment: prod]", "", {"delta": 0.001}),
        ("defaults: [model: big, optional assurance: '${model}']", "", {"delta": 0.02}),
        ("defaults: [model: big, optional assurance: '${model}']", "model=example", {"delta": 0.05}),
        ("defaults: [model: headed]", "", {"columns.confidence": "p"}),
        ("defaults: [columns/x]", "", {"columns.correct": "ok", "columns.run": ["attempt"], "run": None}),
        ("", "+data=v1", {"data.scale": "percent"}),
        ("defaults: [data: v1]", "data=v2", {"data.scale": "percent", "data.missing": "count"}),
        ("defaults: [data: [v1, v2]]", "", {"data.scale": "percent", "data.missing": "count"}),
        ("defaults: [data: v1]", "~data", {"data.scale": "probability"}),
        ("defaults: [data/where: chat]", "", {"data.where": {"model": ["gpt"]}}),
        ("defaults: [team/eu: north]", "", {"title": "north"}),
        ("defaults: [source@data: x]", "", {"data.scale": "logit"}),
        ("", "+source@data=x", {"data.scale": "logit"}),
        ("defaults: [extra: [seed, title]]", "", {"seed": 7, "title": "extra"}),
        ("defaults: [_self_, experiment: [a, b]]\nseed: 3", "experiment=b", {"seed": 3}),
        ("", "+experiment=[a,b]", {"seed": 2, "title": "b"}),
        ("columns: {id: key, cluster: '${.id}'}", "", {"columns.cluster": ["key"]}),
        ("model_revision: ???", "model_revision=r1", {"model_revision": "r1"}),
        ("defaults: [model: '???']", "model=big", {"model_revision": "b"}),
        ("defaults: [dataset: cats]\ntarget_error: ${dataset.limit}", "dataset.limit=0.04", {"target_error": 0.04}),
        ("defaults: [model: named]\nmodel_revision: ${model.name}", "", {"model_revision": "resnet"}),
        ("model: big\ntitle: ${hydra:runtime.choices.model}", "", {"title": "big"}),
        ("defaults: [shared/base]\nthresholds: {step: 0.5}", "", {"thresholds": [0.5, 1]}),
        ("hydra: {run: {dir: one}, sweep: {dir: many}}", "", {"output": "one"}),
        ("hydra: {sweep: {dir: many}}", "", {"output": None}),
        ("output: here", "hydra.run.dir=there", {"output": "there"}),
    ],
)
def test_what_hydra_users_write_works(configured, save, project, study, words, expected):
    assert configured(save("s.yaml", study), *words.split()).items() >= expected.items()


@pytest.mark.parametrize(
    ("study", "words", "message"),
    [
        ("", "+experiment=a +experiment=b", "add experiment twice"),
        ("", "-m +experiment=a +experiment=b", "add experiment twice"),
        ("defaults: [experiment: prod, assurance: loose]", "", "Could not override 'assurance'.*List that group"),
        (
            "defaults: [data: [v1, v3]]",
            "",
            "v1.yaml: the defaults lists name it twice, and .*v3.yaml sets 'data.scale'",
        ),
        ("model_revision: ???", "", "Add model_revision=VALUE"),
        ("defaults: [model: '???']", "", "must specify 'model'.*big"),
        ("", "data=v1", r"use \+data=v1"),
        ("defaults: [dataset: stray]", "", "stray.yaml: its keys land under 'dataset'"),
        ("defaults: [dataset: cats]\ntitle: ${dataset.name}", "dataset.nmae=x", "Could not override"),
        ("defaults: [override hydra/launcher: ray]", "", "only a launcher: basic"),
        ("hydra: {launcher: {setup: [ls]}}", "", "a launcher's numbers"),
        ("hydra: {run: {dir: '${..runtime.cwd}'}}", "", "cannot use resolvers"),
        ("alias: ${hydra}\ntitle: ${alias.runtime.cwd}", "", "cannot use resolvers"),
        ("title: ${notes}\nnotes: ${title}", "", "in a circle"),
        ("title: ${v0}\nv30: x\n" + "".join(f"v{n}: ${{v{n + 1}}}${{v{n + 1}}}\n" for n in range(30)), "", "4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_composed_is_refused_with_its_cause(configured, save, project, study, words, message):
    with pytest.raises(RefusalError, match=message):
        configured(save("s.yaml", study), *words.split())


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra 1.3 cannot start a launcher")
def test_a_file_chooses_a_launcher_and_the_command_line_beats_it(save, configured):
    study = save("s.yaml", "defaults: [override hydra/launcher: joblib]\nhydra: {launcher: {n_jobs: 2}}")
    command = Command(parse([study, "-m", "seed=1,2", "hydra.launcher.n_jobs=1"]))
    assert command.for_launcher == ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]


def test_a_run_says_when_it_takes_another_preset_than_hydra_would(cli, save, rows):
    save("shared/assurance/ours.yaml", "delta: 0.01")
    words = [save("s.yaml", "defaults: [assurance: ours]"), save("rows.csv", rows), "--config-dir", "shared"]
    assert "Note" not in cli(*words).stdout
    save("conf/assurance/ours.yaml", "delta: 0.2")
    assert re.search(r"Note: \S*shared/assurance/ours.yaml is used, .* \S*conf/assurance/ours.yaml", cli(*words).stdout)


def test_a_run_says_when_a_typed_map_drops_entries(cli, save, rows):
    words = [save("s.yaml", "budgets: {act: 0.01, show: 0.1}"), save("rows.csv", rows)]
    assert "drops 'show', which plain Hydra would keep" in cli(*words, "budgets={act:0.02}").stdout
    for typed in ("budgets={act:0.02,show:0.2}", "budgets.act=0.02", "~budgets"):
        assert "Note" not in cli(*words, typed).stdout


def test_a_teams_project_runs_alone_and_as_a_sweep(cli, save, rows):
    save("rows/v1.csv", rows)
    save("rows/v2.csv", rows[:250])
    for version in ("v1", "v2"):
        save(f"conf/data/{version}.yaml", f"paths: [../../rows/{version}.csv]")
    for name in ("small", "large"):
        save(f"conf/model/{name}.yaml", f"{GLOBAL}model_revision: {name}")
    save("conf/experiment/release.yaml", GLOBAL + "defaults: [override /data: v2, override /assurance: strict]")
    save(
        "conf/config.yaml",
        """
defaults: [_self_, data: v1, model: '???', assurance: relaxed, experiment: null, override hydra/job_logging: disabled]
figures: false
hydra:
  job: {chdir: false}
  run: {dir: '../runs/${model_revision}/${now:%Y}'}
  sweep: {dir: '../sweeps/${now:%Y}', subdir: '${hydra:runtime.choices.data}-${model_revision}'}
""",
    )
    assert main(["-cn", "config", "-m", "model=small,large", "data=v1,v2"]) == 0
    assert main(["-cn", "config", "model=large", "experiment=release"]) == 0
    reports = {re.sub(r"\d{4}", "YEAR", str(p.parent)): json.loads(p.read_bytes()) for p in Path().rglob("report.json")}
    found = {name: (report["inputs"][0]["rows"], report["study"]["delta"]) for name, report in reports.items()}
    assert found == {
        "runs/large/YEAR": (250, 0.01),
        **{f"sweeps/YEAR/v1-{name}": (500, 0.1) for name in ("small", "large")},
        **{f"sweeps/YEAR/v2-{name}": (250, 0.1) for name in ("small", "large")},
    }


GROUPS = ("model", "assurance", "team", "team/site", "data", "experiment")


def random_project(draw):
    """Files by name, and a command line. Each value is its file's name, so a result shows which file won."""

    def keys(name):
        values = {key: name for key in ("title", "notes", "model_revision") if draw.random() < 0.5}
        if draw.random() < 0.4:
            values["data"] = {draw.choice(["metric", "records"]): name}
        if draw.random() < 0.1:
            values["served_model_id"] = draw.choice(["${title}", "${.notes}", "???"])
        if draw.random() < 0.1:
            values["budgets"] = {name.replace("/", "_"): 0.1}
        return values

    def with_self(entries, overrides=()):
        if draw.random() < 0.8:
            entries.insert(draw.randint(0, len(entries)), "_self_")
        return [*entries, *overrides]

    listed = draw.sample(GROUPS[:-1], draw.randint(1, 5))
    files = {"base": keys("base")}
    for group in GROUPS:
        for option in "ab":
            name = f"{group}/{option}"
            files[name] = {draw.choice(["metric", "records"]): name} if group == "data" else keys(name)
            entries = ["a"] if option == "b" and draw.random() < 0.3 else []
            chosen = draw.sample(listed, draw.randint(0, min(2, len(listed)))) if group == "experiment" else []
            files[name]["defaults"] = with_self(entries, [{f"override /{g}": draw.choice("ab")} for g in chosen])
    entries = [{group: draw.choice(["a", "b", "a", "b", None, ["a", "b"]])} for group in listed]
    if "model" in listed and "assurance" not in listed:
        entries.append({"optional assurance": "${model}"})
    if draw.random() < 0.4:
        entries.insert(draw.randint(0, len(entries)), "base")
    words = [f"{group}={draw.choice('ab')}" for group in listed if draw.random() < 0.15]
    if draw.random() < 0.5:
        entries.insert(draw.choice([0, len(entries), len(entries)]), {"experiment": draw.choice("ab")})
    elif draw.random() < 0.5:
        words.append(f"+experiment={draw.choice('ab')}")
    words += [word for word in ("++title=typed", f"~{listed[0]}", "++budgets={typed:0.2}") if draw.random() < 0.1]
    files["study"] = keys("study") | {"defaults": with_self(entries), "title": "study"}
    return files, words


def under_plain_hydra(folder, words):
    with hydra.initialize_config_dir(str(folder), version_base="1.3"):
        try:
            return OmegaConf.to_container(hydra.compose("study", words), resolve=True, throw_on_missing=True)
        except (HydraException, OmegaConfBaseException, AssertionError):
            return None


def files_named_by(words, files):
    """The presets that a command line names, and those that they bring."""
    names = [word.lstrip("+").replace("=", "/") for word in words if word.lstrip("+").replace("=", "/") in files]
    for name in names:
        for entry in files[name]["defaults"]:
            if isinstance(entry, dict):
                names += [f"{key.removeprefix('override /')}/{option}" for key, option in entry.items()]
            elif entry == "a":
                names.append(f"{name[:-1]}a")
    return names


def compare_with_plain_hydra(folder, seed):
    """How a random project comes out. Fails on any difference that is neither documented nor announced."""
    files, words = random_project(random.Random(seed))
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        header = "" if name.startswith("data/") else GLOBAL
        (folder / f"{name}.yaml").write_text(header + yaml.safe_dump(content))
    expected = under_plain_hydra(folder, words)
    try:
        command = Command(parse([str(folder / "study.yaml"), *words]))
        ours = flatten(command.study.model_dump())
    except RefusalError as refusal:
        assert expected is None or re.search("name it twice|Could not delete", refusal.detail), seed
        return "both refuse" if expected is None else "only we refuse"
    if expected is None:  # We are more lenient: every config key exists, for one.
        return "only Hydra refuses"
    expected = flatten(study_from(expected).model_dump())
    differing = {key for key in ours if ours[key] != expected[key]}
    assert ("budgets" in differing) == bool(command.notes), seed
    # The documented difference: a preset that the command line names beats the files, in the keys that it sets.
    named = {key for name in files_named_by(words, files) for key in keys_set_by(name, files)}
    if named & {"title", "notes"}:
        named.add("served_model_id")  # It can refer to either.
    assert differing <= named | {"budgets"}, seed
    assert {ours[key] for key in differing - {"budgets", "served_model_id"}} <= set(files_named_by(words, files)), seed
    return "differs as documented" if differing else "equal"


def keys_set_by(name, files):
    return flatten({"data": files[name]} if name.startswith("data/") else files[name])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*missing `_self_`")
def test_random_projects_compose_as_under_plain_hydra(tmp_path):
    outcomes = [compare_with_plain_hydra(tmp_path / str(seed), seed) for seed in range(50)]
    assert outcomes.count("equal") > len(outcomes) / 3
