"""A file whose columns have other names is refused, and the first offer reads it as it was meant."""

import json
import re
import textwrap

import numpy as np
import polars as pl
import pytest
from input_reading import refused, report, write
from offered import figures, offered
from sklearn.metrics import roc_auc_score

from harn_eval.formats.json.lines import JsonLinesParser

ROWS = 400
RANDOM = np.random.default_rng(0)
PROBABILITY = RANDOM.beta(0.7, 0.7, ROWS).round(4)
EVENT = (RANDOM.random(ROWS) < PROBABILITY).astype(int)
SIDE = (PROBABILITY >= 0.5).astype(int)
SURE = np.maximum(PROBABILITY, 1 - PROBABILITY).round(4)
MATRIX = RANDOM.dirichlet([0.5] * 3, ROWS).round(6)
CLASS = np.array([RANDOM.choice(3, p=row / row.sum()) for row in MATRIX])
ANIMALS = np.array(["cat", "dog", "fox"])
NOISE = {"age": RANDOM.integers(20, 80, ROWS), "member": RANDOM.integers(2, size=ROWS), "load": RANDOM.random(ROWS)}


def expected(right, score):
    return pytest.approx((np.mean(right), roc_auc_score(right, score)), abs=2e-4)


BINARY, CLASSES = expected(SIDE == EVENT, SURE), expected(MATRIX.argmax(1) == CLASS, MATRIX.max(1))
TABLES = {
    "an event with no telling name": ({"relapsed": EVENT, "p_hat": PROBABILITY}, BINARY),
    "the answer is called label": ({"label": SIDE, "prob": PROBABILITY, "groundTruth": EVENT}, BINARY),
    "the probability is called pred": ({"y_true": EVENT, "y_pred": PROBABILITY}, BINARY),
    "an event in words": ({"status": np.array(["ham", "spam"])[EVENT], "P(spam)": PROBABILITY}, BINARY),
    "a flag of errors": ({"is_error": (SIDE != EVENT).astype(int), "certainty": SURE}, BINARY),
    "a verdict is no event": ({"hit": (SIDE == EVENT).astype(int), "prob": SURE}, BINARY),
    "percentages": ({"was_right": SIDE == EVENT, "Confidence (%)": (SURE * 100).round(2)}, BINARY),
    "a pipeline's words": ({"label": np.array(["NEG", "POS"])[SIDE], "score": SURE, "target": EVENT}, BINARY),
    "class columns by name": (
        {"species": ANIMALS[CLASS]} | {f"{name}_share": MATRIX[:, n] for n, name in enumerate(ANIMALS)},
        CLASSES,
    ),
    "class columns that only add up": (
        {"result": CLASS} | {f"chance_{name}": MATRIX[:, n] for n, name in enumerate(["win", "tie", "loss"])},
        CLASSES,
    ),
    "classes by their initials": (
        {"result": np.array(list("HDA"))[CLASS]}
        | {f"elo_{name}": MATRIX[:, n] for n, name in enumerate(["home", "draw", "away"])},
        CLASSES,
    ),
    "an event's probability beside its verdict": (
        {"rain_prob": PROBABILITY, "rained": EVENT, "called_correctly": SIDE == EVENT},
        BINARY,
    ),
    "a verdict that the labels contradict": (
        {
            "target": ANIMALS[CLASS],
            "vote_sample": ANIMALS[np.where(NOISE["member"], CLASS, MATRIX.argmax(1))],
            "is_correct": MATRIX.argmax(1) == CLASS,
            "conf_vote": MATRIX.max(1),
        },
        CLASSES,
    ),
    "sentiment is not about time": ({"gold": EVENT, "sentiment_prob": PROBABILITY}, BINARY),
    "a random forest is not random": ({"gold": EVENT, "random_forest_prob": PROBABILITY}, BINARY),
    "results amid many features": (
        {f"x{n}": np.roll(NOISE["load"], n) for n in range(120)}
        | {"truth_flag": EVENT, "model_prob": PROBABILITY}
        | {f"z{n}": np.roll(NOISE["age"], n) for n in range(120)},
        BINARY,
    ),
    "class columns by order": ({"actual": ANIMALS[CLASS]} | {f"out{n + 1}": MATRIX[:, n] for n in range(3)}, CLASSES),
    "lists, with labels from one": ({"gold": CLASS + 1, "dist": list(map(json.dumps, MATRIX.tolist()))}, CLASSES),
    "logits": ({"gold": CLASS} | {f"logit_{n}": np.log(MATRIX[:, n] + 1e-12) + 3 for n in range(3)}, CLASSES),
    "values inside a cell": (
        {
            "reference": ANIMALS[CLASS],
            "reply": [str({"animal": str(ANIMALS[row.argmax()]), "sure": float(row.max())}) for row in MATRIX],
        },
        CLASSES,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_the_first_offer_is_the_reading_that_was_meant(cli, name):
    columns, right = TABLES[name]
    pl.DataFrame(NOISE | columns).write_csv("a.csv")
    first, *others = offered(cli, "a.csv")
    assert figures(first, "accuracy", "auroc") == right and len(others) <= 2

    detail = cli("a.csv").refusal["detail"]
    shown = re.search(r"accuracy ([\d.]+)% and AUROC ([\d.]+) on 400 rows", detail)
    assert (float(shown[1]) / 100, float(shown[2])) == pytest.approx(figures(first, "accuracy", "auroc"), abs=0.006)
    assert sum(len(textwrap.wrap(line, 80)) for line in detail.splitlines()) <= 25


def test_the_models_of_a_wide_file_keep_their_own_columns():
    other = RANDOM.random(ROWS).round(4)
    rows = {"actual": EVENT, "score_b": other, "score_a": PROBABILITY, "call_a": SIDE, "call_b": (other > 0.3) * 1}
    options = [choice.options for choice in refused(rows, "missing_label").choices]
    pairs = [(each["columns.probability"], each["columns.predicted"]) for each in options[:2]]
    assert pairs == [("score_a", "call_a"), ("score_b", "call_b")]


def test_a_bad_score_is_not_reversed():
    first = refused({"actual": EVENT, "prob_1": 1 - PROBABILITY}, "missing_label").choices[0]
    assert first.options == {"columns.probability": "prob_1", "columns.outcome": "actual"}


def test_a_constant_confidence_is_preferred_to_another_column_that_varies():
    rows = NOISE | {"correct": SIDE == EVENT, "model confidence": [0.9] * ROWS}
    assert refused(rows, "invalid_confidence").choices[0].options == {"columns.confidence": "model confidence"}


def test_no_label_is_invented_for_a_pool():
    first = refused(NOISE | {"answer": ANIMALS[CLASS], "sure": SURE}, "missing_label").choices[0]
    assert first.options == {"columns.confidence": "sure", "method": "sequential"}


def test_a_file_that_is_sorted_by_its_label_shows_both_classes():
    rows = pl.concat(
        [pl.DataFrame({"outcome_seen": EVENT, "risk": PROBABILITY + n * 1e-6 * (PROBABILITY < 0.9)}) for n in range(25)]
    )
    first = refused(rows.sort("outcome_seen"), "missing_label", columns__cluster="none").choices[0]
    assert first.options == {"columns.probability": "risk", "columns.outcome": "outcome_seen"}


@pytest.mark.parametrize(
    ("name", "score"), [("entropy", 2 * (1 - SURE)), ("confidence", np.where(SURE > 0.8, "High", "Low"))]
)
def test_a_score_that_is_no_probability_is_offered_as_a_signal(cli, name, score):
    pl.DataFrame({"correct": SIDE == EVENT, name: score}).write_csv("a.csv")
    first, *_ = offered(cli, "a.csv")
    assert first.report["study"]["fit"]["signals"] == [name] and figures(first, "auroc") > 0.6


def test_a_number_that_stands_for_no_score(cli):
    write("a.csv", "correct,confidence", "1,96", "0,-1", "0,40", "1,-1")
    assert figures(offered(cli, "a.csv")[0], "accuracy", "missing_rows", "mean_confidence") == (0.5, 2, 0.68)


def test_the_items_of_a_list_are_rows_where_each_has_its_label(cli):
    claims = [{"supported": bool(right), "certainty": sure} for right, sure in zip(SIDE == EVENT, SURE, strict=True)]
    write("a.jsonl", *(json.dumps({"claims": claims[start : start + 4]}) for start in range(0, ROWS, 4)))
    assert figures(offered(cli, "a.jsonl")[0], "accuracy", "auroc") == BINARY


def test_a_providers_log_is_offered_its_dotted_names(cli):
    def line(key, label, sure):
        text = json.dumps({"label": label, "sure": sure})
        return json.dumps({"key": key, "response": {"candidates": [{"content": {"parts": [{"text": text}]}}]}})

    write("log.jsonl", line("q1", "cat", 0.9), line("q2", "cat", 0.6))
    write("labels.csv", "id,expected", "q1,cat", "q2,dog")
    assert figures(offered(cli, "log.jsonl", "data.labels=labels.csv")[0]) == (0.5, 0.75)


def test_a_parquet_file_that_is_longer_than_the_sample_gets_offers():
    pl.DataFrame({"relapsed": np.tile(EVENT, 60), "p_hat": np.tile(PROBABILITY, 60)}).write_parquet("a.parquet")
    assert refused("a.parquet", "missing_label").choices[0].options["columns.outcome"] == "relapsed"


def test_columns_named_for_their_classes_are_not_also_offered_in_another_order():
    table = {"gold": np.where(CLASS == 0, 1, CLASS)} | {f"out_{n}": MATRIX[:, n] for n in range(3)}
    (choice,) = [each for each in refused(pl.DataFrame(table), "missing_label").choices if "classes" in each.meaning]
    assert choice.options["columns.probabilities"] == {str(n): f"out_{n}" for n in range(3)}


def test_probabilities_that_do_not_add_up_are_not_offered_as_logits():
    table = {"gold": CLASS} | {f"out_{n}": np.sqrt(MATRIX[:, n]) for n in range(3)}
    refusal = refused(pl.DataFrame(table), "missing_label")
    assert not [choice for choice in refusal.choices if choice.options.get("data.scale") == "logit"]


def test_evidence_never_chooses():
    rows = {"actual": EVENT, "risk": PROBABILITY}
    assert report(rows, **refused(rows, "missing_label").choices[0].options).mapping["outcome"] == "actual"


def test_many_class_columns_are_offered_as_a_pattern_that_picks_no_other_column():
    random = np.random.default_rng(0)
    matrix = random.dirichlet([0.05] * 40, ROWS).round(7)
    truth = [random.choice(40, p=row / row.sum()) for row in matrix]
    rows = {"actual": truth} | {f"out_{n}": matrix[:, n] for n in range(40)}
    assert refused(rows, "missing_label").choices[0].options["columns.probabilities"] == "out_*"
    beside_text = refused(rows | {"out_note": ["seen"] * ROWS}, "missing_label").choices[0].options
    assert beside_text["columns.probabilities"] == {str(n): f"out_{n}" for n in range(40)}


def test_the_items_of_a_list_are_not_offered_as_a_pattern():
    matrix = np.random.default_rng(0).dirichlet([0.1] * 8, ROWS)
    rows = {"ground_truth": np.where(EVENT, matrix.argmax(1), CLASS), "predictions": matrix}
    assert report(rows, **refused(rows, "missing_label").choices[0].options).kind == "report"


def test_a_file_of_long_records_is_refused_without_reading_far_into_it(monkeypatch):
    records = pl.DataFrame({"relapsed": EVENT, "p_hat": PROBABILITY, "notes": ["word " * 2000] * ROWS})
    pl.concat([records] * 15).write_ndjson("long.jsonl")
    parse, lines = JsonLinesParser.batch, []
    monkeypatch.setattr(JsonLinesParser, "batch", lambda *given: lines.append(given[2]) or parse(*given))
    assert refused("long.jsonl", "missing_label").choices[0].options["columns.probability"] == "p_hat"
    assert max(lines) < 2 * ROWS
