import json

import numpy as np
import polars as pl
import pytest
from input_reading import digest, refused, report, scores, tally, write
from offered import figures, offered
from sklearn.metrics import roc_auc_score

from harn_eval import evaluate

FORECAST = {"columns__probability": "p", "columns__outcome": "y"}
OPTIONS = {"columns__probabilities": {"A": "A", "B": "B"}}


@pytest.mark.parametrize(
    "lines",
    [
        ("y_true,y_prob", "1,0.9", "1,0.2"),
        ("y_true,y_score", "1,0.9", "+1,0.2"),
        ("target,y_pred_proba", "-1,0.1", "-1,0.8"),
        ("truth,.pred_yes", "yes,0.9", "yes,0.2"),
        ("truth,.pred_class,.pred_cat,.pred_dog", "cat,cat,0.9,0.1", "cat,dog,0.2,0.8"),
        ("y_true,y_pred,y_pred_proba_a,y_pred_proba_b,y_pred_proba_c", "a,a,0.9,0.1,0", "a,c,0.1,0.1,0.8"),
    ],
)
def test_usual_names_need_no_override(lines):
    assert scores(write("a.csv", *lines)) == {0.9: (1, 0), 0.8: (1, 1)}
    assert scores(pl.read_csv("a.csv", infer_schema=False)) == {0.9: (1, 0), 0.8: (1, 1)}


@pytest.mark.parametrize("header", ["y_true,prob,my_pred", "label,prob,x"])
def test_a_probability_that_could_be_a_confidence_is_not_guessed(header):
    refused(write("a.csv", header, "1,0.9,1", "0,0.8,0"), "missing_label")


def test_the_models_own_answer_is_judged(cli):
    write("a.csv", "y,y_pred,p", "0,1,0.08", "1,1,0.99")
    assert scores("a.csv", **FORECAST) == {0.99: (1, 0), 0.08: (1, 1)}
    assert scores("a.csv", columns__predicted="none", **FORECAST) == {0.99: (1, 0), 0.92: (1, 0)}
    assert "the model's own, in y_pred" in cli("a.csv", "columns.probability=p").page.replace("\\", "")
    rows = {"expected": ["A", "A"], "predicted": ["A", "B"], "A": [0.9, 0.7], "B": [0.1, 0.3]}
    assert scores(rows, **OPTIONS) == {0.9: (1, 0), 0.3: (1, 1)}


def test_a_named_event(cli):
    write("a.csv", "truth,p_cat", "cat,0.9", "dog,0.2")
    assert [figures(run) for run in offered(cli, "a.csv")] == [(1, 0.85), (0, 0.85)]
    refused("a.csv", "label_mismatch", "'cow' is none", columns__probability="p_cat", columns__event="cow")


def test_a_third_class_is_not_a_right_answer():
    rows = {"y": ["cat", "bird"], "predicted": ["cat", "dog"], "p": [0.9, 0.2]}
    refused(rows, "label_mismatch", "row 2", columns__event="cat", **FORECAST)


def test_minus_one_beside_zero_is_asked_about():
    refused({"y": [1, 0, -1], "p": [0.9, 0.2, 0.1]}, "ambiguous_value", "-1 and 0", **FORECAST)


def test_the_answer_can_be_a_group_without_a_column():
    result = report({"y": [1, 0, 1], "p": [0.9, 0.2, 0.1]}, group_by=["predicted"], **FORECAST)
    assert [(g.key["predicted"], g.wrong_rows) for g in result.calibration.groups] == [("0", 1), ("1", 0)]


def test_a_second_score_is_the_confidence():
    rows = {"expected": ["A", "A"], "A": [0.99, 0.4], "B": [0.01, 0.6], "cal": [0.2, 0.7]}
    assert scores(rows, columns__confidence="cal", **OPTIONS) == {0.7: (1, 1), 0.2: (1, 0)}
    refused(rows, "unmapped_columns", columns__confidence="absent", **OPTIONS)


@pytest.mark.parametrize(
    ("scale", "high", "low", "confidence"),
    [
        ("probability", 0.0003, 0.0001, 0.75),
        ("logprob", -800, -802, 0.880797),
        ("logit", 2, 0, 0.880797),
        ("logit", 1002, 1000, 0.880797),
        ("percent", 30, 10, 0.75),
    ],
)
def test_options_are_normalised(cli, scale, high, low, confidence):
    write("a.csv", "expected,A,B", f"A,{high},{low}", f"B,{low},{high}")
    run = cli("a.csv", "columns.probabilities={A:A,B:B}", f"data.scale={scale}")
    assert figures(run) == (1, confidence)
    assert ("softmax" if scale == "logit" else "normalised") in run.page


@pytest.mark.parametrize("kind", [np.array, np.float32, list])
def test_a_matrix_of_probabilities(kind):
    rows = {"y_true": [2, 0], "y_proba": kind([[0.05, 0.05, 0.9], [0.1, 0.8, 0.1]])}
    assert scores(rows) == {0.9: (1, 0), 0.8: (1, 1)}
    named = rows | {"y_true": ["c", "a"]}
    refused(named, "label_mismatch", "not one of the options")


def test_a_matrix_is_offered_its_classes_and_its_scale(cli):
    lines = [json.dumps({"label": label, "logits": row}) for label, row in (("dog", [0, 2]), ("cat", [-1, 1]))]
    (run,) = offered(cli, write("a.jsonl", *lines))
    assert figures(run) == (0.5, 0.880797)


@pytest.mark.parametrize(
    ("rows", "confidence"),
    [
        ({"labels": [1, 0], "logits": np.array([[0, 0.5], [0, 0.5]])}, 0.622459),
        ({"expected": [1, 0], "confidence": np.array([[0.1, 0.9], [0.1, 0.9]])}, 0.9),
        ({"true_label": ["P", "N"], "label": ["P", "P"], "score": [0.9, 0.9]}, 0.9),
    ],
)
def test_the_first_choice_is_the_right_one(rows, confidence):
    (group,) = report(rows, **evaluate(rows).choices[0].options).calibration.groups
    assert (group.accuracy, round(group.mean_confidence, 6)) == (0.5, confidence)


@pytest.mark.parametrize("decimals", [1, 12])
def test_the_events_auroc(tmp_path, decimals):
    random = np.random.default_rng(1)
    p = random.random(30_000).round(decimals)
    rows = pl.DataFrame({"p": p, "y": random.random(len(p)) < p, "y_pred": p >= 0.8})
    (group,) = report(rows, columns__cluster="none", **FORECAST).calibration.groups
    assert group.event_auroc == pytest.approx(roc_auc_score(rows["y"], p))
    assert group.auroc == pytest.approx(roc_auc_score(rows["y"] == rows["y_pred"], np.where(p >= 0.8, p, 1 - p)))


def test_many_distinct_forecasts_give_one_tally_by_every_path():
    random = np.random.default_rng(2)
    rows = pl.DataFrame({"p": random.random(30_000).round(5), "y": random.choice(["1", "0", ""], 30_000)})
    rows = rows.with_columns(abstained=random.random(30_000) < 0.01)
    options = FORECAST | {"data__unlabelled": "pending", "columns__cluster": "none"}
    assert digest(rows, **options) == digest(rows.with_columns(count=1), **options)


def test_the_published_drift_figures(shared):
    options = {"columns.probability": "y_pred_proba", "columns.outcome": "clf_target", "target_error": 0.1}
    result = report(str(shared / "drift" / "reference.csv"), thresholds=[0.5, 0.7, 0.8, 0.9, 0.95], **options)
    (group,) = result.selective_risk.groups
    (chosen,) = (each for each in group.candidates if each.threshold == group.recommendation.threshold)
    assert result.calibration.groups[0].accuracy == pytest.approx(0.670439, abs=1e-6)
    assert (chosen.threshold, chosen.accepted, chosen.errors) == (0.8, 3189, 217)
    assert chosen.error_upper_bound == pytest.approx(0.079124, abs=1e-6)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_a_pattern_names_the_class_columns_and_the_policy_keeps_those_that_it_found(name):
    rows = pl.DataFrame({"expected": ["Cat", "Cat"], "P(Cat)": [0.9, 0.2], "P(dog)": [0.1, 0.8], "Price": [3, 4]})
    {"csv": rows.write_csv, "parquet": rows.write_parquet, "jsonl": rows.write_ndjson}[name[2:]](name)
    assert scores(name, columns__probabilities="p(*)") == {0.9: (1, 0), 0.8: (1, 1)}
    stored = tally(name, columns__probabilities="p(*)").origin.reading["columns"]["probabilities"]
    assert stored == {"Cat": "P(Cat)", "dog": "P(dog)"}
    refused(name, "unmapped_columns", "fits fewer than two columns", columns__probabilities="q_*")
