"""What people write when they have not looked it up."""

import json

import pytest

import harn_eval
from harn_eval.study.options import study_from


@pytest.mark.parametrize(
    "selectors",
    [
        "age:lower",
        {"age": "low"},
        [{"age": "ascending"}],
        [{"column": "age", "direction": "min"}],
        {"column": "age", "direction": "lower"},
    ],
)
def test_a_selector_and_its_direction(selectors):
    assert study_from({"selectors": selectors}).model_dump()["selectors"] == [{"column": "age", "direction": "lower"}]


def test_an_unknown_form_of_selector_is_shown_the_known_ones():
    refused = harn_eval.evaluate([], {"selectors": [{"column": "age", "higher_is_better": False}]})
    assert "COLUMN:lower" in refused.detail


def test_none_turns_a_key_off(cli, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "study.yaml").write_text("gate: {baseline: none, min_coverage: none}\ngroups: none\n")
    (tmp_path / "rows.csv").write_text("correct,confidence\n1,0.9\n0,0.5\n")
    report = cli("sub/study.yaml", "rows.csv", "holdout.paths=none", "gate.forbid_flags=none").report
    assert (report["gate"], report["holdout"], report["study"]["groups"]) == (None, None, None)


@pytest.fixture
def extraction(tmp_path):
    for folder, value in (("results", {"_value": 1, "_confidence": 0.9}), ("truth", 1)):
        (tmp_path / folder).mkdir()
        for name in "ab":
            (tmp_path / folder / f"{name}.json").write_text(json.dumps({"total": value}))


@pytest.mark.parametrize("labels", ["truth", "truth/*.json"])
def test_the_truth_of_an_extraction_can_be_named_as_its_labels(cli, extraction, labels):
    expected = cli("results/*.json", "data.truth=truth").report["report_digest"]
    assert cli("results/*.json", f"data.labels={labels}").report["report_digest"] == expected


@pytest.mark.parametrize("words", [[], ["data.labels=truth/a.json"]])
def test_extraction_results_without_their_whole_truth_name_the_key(cli, extraction, words):
    assert "data.truth=FOLDER" in cli("results/*.json", *words).refusal["detail"]


def test_a_model_named_only_among_the_labels_does_not_regroup_the_answers(cli, tmp_path):
    (tmp_path / "answers.csv").write_text("id,predicted,confidence\n1,a,0.9\n2,b,0.8\n")
    (tmp_path / "labels.csv").write_text("id,expected,model\n1,a,first\n2,a,second\n")
    words = ("answers.csv", "data.labels=labels.csv")
    assert "columns.backend=none" in cli(*words).refusal["detail"]
    for backend, groups in (("none", 1), ("model", 2)):
        assert len(cli(*words, f"columns.backend={backend}").report["accounting"]["groups"]) == groups
