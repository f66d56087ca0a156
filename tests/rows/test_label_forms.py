"""Labels that are lists, answers in other words, and classes in another order."""

import numpy as np
import polars as pl
import pytest
from input_reading import refused, report, scores, write
from offered import figures, offered

GOLD = {
    "expected": [["a", "the a"], ["b", "the b"], ["1", "one"], ["d"]],
    "predicted": ["the a", "b", "1.0", "e"],
    "confidence": [0.9] * 4,
}


@pytest.mark.parametrize("form", ["memory", "write_ndjson", "write_parquet", "python"])
def test_an_answer_is_right_if_it_is_any_of_a_list(form):
    rows = GOLD | {"expected": list(map(str, GOLD["expected"]))} if form == "python" else GOLD
    if form.startswith("write"):
        getattr(pl.DataFrame(GOLD), form)(rows := "answers")
    assert scores(rows) == {0.9: (4, 1)}


def test_letter_case_is_asked_about_within_a_list_too():
    rows = GOLD | {"predicted": ["The A", "b", "one", "e"]}
    assert refused(rows, "label_mismatch", "letter case").rows == 1
    assert (scores(rows, data__label_case="ignore"), scores(rows, data__label_case="exact")) == (
        {0.9: (4, 1)},
        {0.9: (4, 2)},
    )


def test_lists_in_another_order_are_asked_about(cli):
    rows = {"expected": [["a", "b"]] * 4, "predicted": [["a", "b"], ["b", "a"]] * 2, "confidence": [0.9] * 4}
    pl.DataFrame(rows).write_ndjson("a.jsonl")
    assert [figures(run, "accuracy") for run in offered(cli, "a.jsonl")] == [1, 0.5]


def test_answers_in_other_words_are_offered_a_map(cli):
    write("a.csv", "expected,predicted,confidence", *["1,POS,0.9", "0,NEG,0.8", "1,POS,0.95", "0,POS,0.6"] * 25)
    mapped, as_they_are = offered(cli, "a.csv", reason="label_mismatch")
    assert mapped.report["study"]["data"]["label_map"] == {"NEG": "0", "POS": "1"}
    assert (figures(mapped, "accuracy"), figures(as_they_are, "accuracy")) == (0.75, 0)


def test_a_policy_maps_a_classifiers_answers_too():
    rows = {"outcome": [1, 0] * 200, "predicted": ["POS", "NEG"] * 200, "probability": [0.99, 0.01] * 200}
    options = {"columns__probability": "probability", "data__label_map": {"POS": 1, "NEG": 0}, "thresholds": [0.9]}
    policy, new = (
        report(rows, **options).policy(),
        [{"predicted": word, "probability": 0.01} for word in ("NEG", "POS")],
    )
    assert policy.accepts(new).tolist() == list(map(policy.accepts_one, new)) == [True, False]


def test_a_map_needs_answers():
    refused({"correct": [1, 0], "confidence": [0.9, 0.5]}, "invalid_options", "label_map", data__label_map={"a": "b"})


def test_classes_that_were_sorted_as_text(cli):
    truth, order = np.arange(240) % 12, sorted(range(12), key=str)
    np.savez("a.npz", y_true=truth.astype(str), predict_proba=np.where(np.equal.outer(truth, order), 0.89, 0.01))
    assert [figures(run, "accuracy") for run in offered(cli, "a.npz", reason="label_mismatch")] == [1, 0.166667]


def test_a_poor_model_is_not_questioned():
    random = np.random.default_rng(0)
    rows = {name: random.integers(4, size=200) for name in ("expected", "predicted")}
    assert report(rows | {"confidence": random.random(200)}).kind == "report"


def test_one_hot_labels_are_read_and_several_are_multi_label(cli):
    probabilities = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1]] * 2)
    assert scores({"y_true": np.eye(3)[[0, 1, 0, 2]], "y_prob": probabilities}) == {0.8: (2, 0), 0.7: (2, 1)}
    np.savez(
        "a.npz", y_true=[[1, 1, 0], [0, 1, 0], [1, 0, 0], [1, 0, 1]], y_prob=[[0.9, 0.9, 0.2], [0.1, 0.8, 0.3]] * 2
    )
    assert "multi-label" in cli("a.npz").refusal["detail"]
    assert [figures(run, "accuracy") for run in offered(cli, "a.npz")] == [0.75, 0.5, 0.75]


def test_log_probabilities_too_low_for_a_float_are_offered_as_a_signal(cli):
    write("a.csv", "correct,confidence", *(f"{int(n % 10 > 3)},{-900 + n % 10 + n / 1000}" for n in range(400)))
    (run,) = offered(cli, "a.csv", "data.scale=logprob")
    assert figures(run, "auroc") == pytest.approx(1, abs=0.02)
