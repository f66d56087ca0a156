"""From the words of a command line to a study."""

import pytest

from harn_eval.cli.arguments import parse
from harn_eval.cli.composed import Command

STEPS = "thresholds: {start: 0.5, stop: 0.9, step: 0.4}"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        *(
            (f"title={text}", text)
            for text in ("Café crème", "~a=b", "a, b", "[draft]", "{x}", "it's", "'a' or 'b'", "a\\", "1.10", "(1)")
        ),
        ("title='in quotes'", "in quotes"),
        ("model_revision=1.10", "1.10"),
        ("model_revision=123e4567", "123e4567"),
        ("served_model_id=org/m:7b@2024", "org/m:7b@2024"),
        ("+target_error=0.02", 0.02),
        ("++target_error=2%", 0.02),
        ("delta=1e-3", 0.001),
        ("figures=no", False),
        ("output=[x]", "[x]"),
        ("output=~/é, 1", "~/é, 1"),
        ("budgets.act=0.01", 0.01),
        ("+budgets.Act=0.01", 0.01),
        ("budgets={act:0.01, verify:0.05}", {"act": 0.01, "verify": 0.05}),
        ("thresholds={start:0.1,stop:0.3,step:0.1}", [0.1, 0.2, 0.3]),
        ("thresholds=0.9", [0.9]),
        ("groups=[a b,é,1]", [["a b"], ["é"], ["1"]]),
        ("groups=[[q,é:1],[q,b]]", [["q", "é:1"], ["q", "b"]]),
        ("groups=[{backend:é}]", [{"backend": "é"}]),
        ("group_by=[]", []),
        ("columns.probabilities={0:p0,1:pé}", {"0": "p0", "1": "pé"}),
        ("columns.confidence=P(right) %", "P(right) %"),
        ("columns.probabilities={é:p0,b:pé}", {"é": "p0", "b": "pé"}),
        ("data.where={modèle:[é,b],Task name:qa}", {"modèle": ["é", "b"], "Task name": ["qa"]}),
        ("groups=[{modèle:a,target_error:1%}]", [{"modèle": "a", "target_error": 0.01}]),
        ("columns.confidence=2024", "2024"),
        ("columns.id=[a,b]", ["a", "b"]),
        ("selectors=[age:lower]", [{"column": "age", "direction": "lower"}]),
        ("selectors=[âge:lower]", [{"column": "âge", "direction": "lower"}]),
        ("data.paths=run[1], é.csv", ["run[1], é.csv"]),
        ("data.paths=[a.csv,~/é.csv]", ["a.csv", "~/é.csv"]),
        ("data.separator=,", ","),
    ],
)
def test_an_override_means_what_was_typed(configured, word, expected):
    assert configured(word)[word.lstrip("+").partition("=")[0]] == expected


@pytest.mark.parametrize(
    ("study", "words", "key", "expected"),
    [
        ("delta: 0.2", [], "delta", 0.2),
        ("delta: 0.2", ["assurance=strict"], "delta", 0.01),
        ("delta: 0.2", ["delta=0.3", "assurance=strict"], "delta", 0.3),
        ("delta: 0.2\nassurance: strict", [], "delta", 0.2),
        ("delta: 0.2", ["grid=fine"], "delta", 0.2),
        ("delta: 0.2", ["~delta"], "delta", 0.05),
        ("delta: 0.2", ["~title"], "title", None),
        ("assurance: strict", ["~assurance"], "delta", 0.05),
        ("gate: {min_coverage: 0.5}", ["~gate"], "gate.min_coverage", None),
        ("gate_bars: strict", ["gate_bars=standard"], "gate.forbid_flags", []),
        (STEPS, ["grid=coarse"], "thresholds", [0.5, 0.7, 0.9]),
        (STEPS, ["thresholds.step=0.2"], "thresholds", [0.5, 0.7, 0.9]),
        (STEPS, ["thresholds=[0.1]"], "thresholds", [0.1]),
        ("grid: fine", ["thresholds.step=0.5"], "thresholds", [0, 0.5, 1]),
        ("", ["grid=fine", "thresholds={step:0.5}"], "thresholds", [0, 0.5, 1]),
        ("budgets: {a: 0.1}", ["budgets.b=0.2"], "budgets", {"a": 0.1, "b": 0.2}),
        ("budgets: {a: 0.1}", ["budgets={b:0.2}"], "budgets", {"b": 0.2}),
        ("budgets: {a: 0.1, b: 0.2}", ["~budgets.a"], "budgets", {"b": 0.2}),
        ("columns: {probabilities: {A: a}}", ["columns.probabilities={B:b}"], "columns.probabilities", {"B": "b"}),
        ("columns: {probabilities: {0: a}}", ["columns.probabilities.0=b"], "columns.probabilities", {"0": "b"}),
        (
            "data: {where: {modèle: a, b: c}}",
            ["data.where.modèle=1.10"],
            "data.where",
            {"modèle": ["1.10"], "b": ["c"]},
        ),
        ("group_by: [a]", ["group_by=none"], "group_by", []),
        ("title: At ${delta}", ["delta=0.2"], "title", "At 0.2"),
        ("data: {paths: [old.csv]}", [], "data.paths", ["a.csv"]),
        ("", ["hydra.run.dir=there"], "output", "there"),
    ],
)
def test_defaults_then_study_then_preset_then_override(configured, save, study, words, key, expected):
    assert configured(save("s.yaml", study), *words)[key] == expected


@pytest.mark.parametrize("place", range(4))
def test_multirun_can_stand_anywhere(place):
    words = ["a.csv", "delta=range(0.1,0.35,0.1)", "model_revision=1.10,é"]
    words.insert(place, "-m")
    assert Command(parse(words)).jobs == [
        [f"delta={delta}", f"model_revision='{revision}'"] for delta in (0.1, 0.2, 0.3) for revision in ("1.10", "é")
    ]


@pytest.mark.parametrize("name", ["k=5.csv", "run[1].csv", "é, (2).txt", "${x}.csv", "~a.csv", "none", "./-a.csv"])
def test_a_data_file_can_have_any_name(cli, save, rows, name):
    assert [item["rows"] for item in cli(save(name, rows)).report["inputs"]] == [500]


def test_a_long_list_is_kept_or_replaced_like_any_other(configured, save):
    names = [f"group {n}" for n in range(2000)]
    study = save("s.yaml", f"groups: &a {names}\nholdout: {{paths: *a}}")
    kept = configured(study, "delta=0.1")
    assert (kept["groups"], kept["holdout.paths"]) == ([[name] for name in names], names)
    replaced = configured(study, "grouping=standard", "holdout.paths=[b]")
    assert (replaced["groups"], replaced["holdout.paths"]) == (None, ["b"])


def test_a_glob_over_partitions_is_data(cli, save, rows):
    save("day=1/a.csv", rows)
    assert cli("day=*/a.csv").report["inputs"][0]["path"] == "day=1/a.csv"


def test_a_dash_names_standard_input(configured, save):
    assert Command(parse(["-", "data.labels=-"])).study.data.model_dump(include={"paths", "labels"}) == {
        "paths": ["-"],
        "labels": ["-"],
    }
    assert configured(save("p/s.yaml", "data: {labels: '-'}"))["data.labels"] == ["-"]
