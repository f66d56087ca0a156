"""A layout that can be read in two ways is refused, and a refusal leads to the next command."""

import polars as pl
import pytest
from input_reading import refused, report, scores, write

from harn_eval import evaluate
from harn_eval.refusal import RefusalError

PLAIN = {"correct": [True, False], "confidence": [0.9, 0.6]}


def test_a_verdict_that_contradicts_the_labels():
    path = write("a.csv", "expected,predicted,correct,confidence", "a,a,true,0.9", "a,b,true,0.6", "a,A,true,0.9")
    assert refused(path, "label_mismatch", "line 3", "columns.correct=correct", "columns.correct=none").rows == 1
    assert scores(path, columns__correct="correct")[0.6] == (1, 0)
    assert scores(path, columns__correct="none", data__label_case="ignore")[0.6] == (1, 1)


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("1", "0"), ("True", "False")])
def test_a_column_named_correct_may_hold_the_label(yes, no):
    path = write("a.csv", "prediction,correct,confidence", f"{yes},{yes},0.9", f"{no},{yes},0.6")
    refused(path, "unmapped_columns", "columns.correct=correct", "columns.expected=correct")
    assert scores(path, columns__correct="correct")[0.6] == (1, 0)
    assert scores(path, columns__expected="correct")[0.6] == (1, 1)


def test_a_verdict_in_other_words_than_the_answers():
    assert scores(PLAIN | {"prediction": ["no", "yes"]}) == {0.9: (1, 0), 0.6: (1, 1)}


def test_the_id_offered_for_tiny_groups_is_unique():
    rows = (f"{model},{qset},{item},1,0.9" for model in "mn" for qset in ("law", "art") for item in range(25))
    path = write("a.csv", "model,qset,question_id,correct,confidence", *rows)
    refused(path, "tiny_groups", "'group_by=[model,qset]' 'columns.id=[qset,question_id]'")
    assert report(path, group_by=["model", "qset"], columns__id=["qset", "question_id"]).selective_risk.rows == 100


def test_forecast_columns_are_offered_as_a_forecast():
    path = write("a.csv", "period,prob1,prob1_outcome", "1,0.9,1", "2,0.4,1")
    first = refused(path, "missing_label").choices[0]
    assert first.options == {"columns.probability": "prob1", "columns.outcome": "prob1_outcome"}


@pytest.mark.parametrize(("extra", "reason"), [({}, "unmapped_columns"), ({"date": ["x", "y"]}, "invalid_time")])
def test_time_blocks_can_be_a_column(extra, reason):
    refused(PLAIN | extra, reason, "time_blocks=COLUMN", time_blocks="year")


def test_only_numbers_are_offered_as_a_selector():
    path = write("a.csv", "correct,confidence,score_name", "1,0.9,x", "0,0.6,y")
    refused(path, "unmapped_columns", "selectors=COLUMN", selectors=["score"])


def test_rows_with_no_labels_can_be_pending():
    refused({"predicted": ["a", "b"], "confidence": [0.9, 0.6]}, "missing_label", "data.unlabelled=pending")


def test_a_policy_names_the_column_that_it_needs():
    policy = report({"correct": [True, False], "p": [0.9, 0.6]}, columns__confidence="p").policy()
    with pytest.raises(RefusalError, match=r"'p', which is not a column.*give the rows") as caught:
        policy.accepts([{"q": 0.9}])
    assert "as in" not in caught.value.detail


@pytest.mark.parametrize("name", ["y_prob", "proba", "p_spam", "score"])
def test_a_pool_of_probabilities_is_offered_both_readings(name):
    pool = write("a.csv", f"id,{name}", "1,0.02", "2,0.7")
    few = {"method": "staircase", "target_error": 0.9, "thresholds": [0.5], "delta": 0.4}
    asked = [evaluate(pool, few | choice.options).label_next() for choice in evaluate(pool, few).choices]
    assert [sheet["confidence"].cast(float).max() for sheet in asked] == [0.98, 0.7]


def test_a_pending_pool_is_still_asked_what_its_score_is():
    choices = evaluate({"id": [1, 2], "score": [0.02, 0.7]}, {"method": "sequential"}).choices
    assert [choice.options for choice in choices] == [{"columns.probability": "score"}, {"columns.confidence": "score"}]


def test_a_lone_answer_may_be_the_models():
    choice, _ = evaluate({"answer": ["a", "b", "c"], "score": [0.4, 0.7, 0.9]}).choices
    assert choice.options == {"columns.confidence": "score", "method": "sequential"}


@pytest.mark.parametrize(
    ("options", "offer"), [({}, {"method": "sequential"}), ({"method": "staircase"}, {"data.unlabelled": "pending"})]
)
def test_a_pool_is_labelled_in_turn_unless_a_method_was_chosen(options, offer):
    pool = {"predicted": ["a", "b"] * 200, "confidence": [0.5 + n / 1000 for n in range(400)]}
    (choice,) = evaluate(pool, options).choices
    assert choice.options == offer and len(evaluate(pool, options | offer).label_next()) > 0


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson", "write_json", "write_parquet", None])
def test_advice_is_the_same_in_every_format(writer):
    rows = pl.DataFrame({"answer": list("abcd"), "logprob": [-0.1, -0.2, -0.9, -2.0], "judge_score": [5, 4, 5, 1]})
    if writer:
        getattr(rows, writer)("answers")
    graded = {"columns.credit": "judge_score", "credit_range": [1, 5]}
    refusal = evaluate("answers" if writer else rows)
    assert refusal.choices[0].options == graded | {"columns.confidence": "logprob", "data.scale": "logprob"}
    assert "more to mend" not in refusal.detail


def test_a_value_of_the_wrong_type_is_named_by_its_key():
    detail = evaluate({"correct": [True]}, {"columns.probabilities": ["ham", "spam"]}).detail
    assert "columns.probabilities: " in detail and "constrained" not in detail


def test_a_blank_column_of_labels_is_a_pool_too():
    pool = write("a.csv", "expected,predicted,confidence", ",a,0.9", ",b,0.6")
    assert [choice.options for choice in evaluate(pool).choices] == [
        {"method": "sequential"},
        {"data.unlabelled": "pending"},
    ]
