"""Where two readings give different figures, the refusal offers both, and each command works."""

import pickle
import random
import shlex

import polars as pl
import pytest
from input_reading import refused, report, scores, statuses, write
from offered import certifies, figures, offered

from harn_eval.formats.batch import Batch
from harn_eval.refusal import as_overrides
from harn_eval.rows.spec import ReadSpec
from harn_eval.scan.collector import Collector
from harn_eval.study.options import study_from

WORDS = "text,count,expected,predicted,confidence", "x,412,a,a,0.9", "y,388,b,b,0.8", "z,530,a,a,0.95"
EVENTS = "y_true,y_pred,y_prob", *["0,0,0.05"] * 10, *["1,1,0.95"] * 10, *["1,0,0.45"] * 5


def test_a_count_multiplies_rows_only_when_named(cli):
    runs = offered(cli, write("a.csv", *WORDS))
    assert [(figures(run, "rows"), certifies(run)) for run in runs] == [(3, False), (1330, True)]


def test_a_warehouse_query_is_offered_its_counts_first(cli):
    write("a.csv", "question_id,backend,confidence,correct,count", "q,m,0.9,1,30", "q,m,0.6,0,10")
    assert [figures(run, "rows") for run in offered(cli, "a.csv")] == [40, 2]
    assert scores({"correct": [1, 0], "confidence": [0.9, 0.9], "count": [1, 1]}) == {0.9: (2, 1)}


def test_a_probability_and_an_outcome_beside_labels(cli):
    write("a.csv", "expected,predicted,probability,outcome", *["a,a,0.99,correct"] * 3, *["a,b,0.01,wrong"] * 2)
    assert [figures(run, "accuracy") for run in offered(cli, "a.csv")] == [0.6, 1]


def test_an_outcome_that_reads_as_a_verdict(cli):
    write("a.csv", "probability,outcome", "0.9,correct", "0.2,wrong")
    assert [figures(run) for run in offered(cli, "a.csv")] == [(0.5, 0.55), (1, 0.85)]


@pytest.mark.parametrize("mapped", [[], ["columns.confidence=y_prob"]])
def test_the_probability_of_an_event_is_not_taken_for_a_confidence(cli, mapped):
    runs = offered(cli, write("a.csv", *EVENTS), *mapped)
    assert [figures(run, "expected_calibration_error", "auroc") for run in runs] == [(0.15, 1), (0.49, 0.5)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_sides_of_a_confidence_are_seen_in_any_order_and_any_words(cli, seed):
    rows = [*["ham,ham,0.1"] * 1500, *["spam,spam,0.9"] * 20, *["spam,ham,0.7"] * 5]
    random.Random(seed).shuffle(rows) if seed else None
    event, _ = offered(cli, write("a.csv", "expected,predicted,confidence", *rows))
    assert event.report["reading"]["columns"]["event"] == "spam"
    assert figures(event, "auroc") == 1


def test_a_rare_answer_that_deserves_its_low_confidence_is_not_questioned():
    write("a.csv", "expected,predicted,confidence", *["a,a,0.9"] * 20, *["a,b,0.2"] * 9, "b,b,0.3")
    assert scores("a.csv")[0.2] == (9, 9)


def test_every_question_is_answered_in_one_command(cli):
    rows = ["it's", "NA", "a", "b"], ["it's", "NA", "a", "a"]
    table = {"gold": rows[0], "pred": rows[1], "Stated confidence (%)": [90, 99, 80, 70], "count": [5, 6, 7, 8]}
    pl.DataFrame(table).write_csv("my answers.csv")
    first, *others = offered(cli, "my answers.csv", "target_error=0.2")
    assert first.report["study"]["target_error"] == 0.2
    found = [figures(run, "scored_rows", "missing_rows", "mean_confidence") for run in (first, *others)]
    assert sorted(found) == [(3, 1, 0.8), (4, 0, 0.8475), (20, 6, 0.785)]


def test_in_python_the_choices_are_options():
    rows = {"correct": [1, 0], "confidence": [9, 4]}
    (choice,) = refused(rows, "invalid_confidence", "{'data.scale': 10}").choices
    assert scores(rows, **choice.options) == {0.9: (1, 0), 0.4: (1, 1)}


def test_a_reading_that_cannot_work_yet_says_what_else_is_wrong():
    result = refused(
        {"correct": [1, 0], "sure": [0.9, 0.4], "cost": [1, "free"]}, "invalid_confidence", "=sure", "'free'"
    )
    assert result.choices == []


@pytest.mark.parametrize("value", ["a b", "null", "1.10", "\\N", 'say "x"', "é,[", "a\\", "-100", "#N/A", "it's"])
def test_any_text_survives_the_shell(cli, value):
    write("a.csv", "correct,confidence", "1,0.9", "0,0.5")
    run = cli("a.csv", *shlex.split(as_overrides({"data.blank_values": [value]})))
    assert run.report["study"]["data"]["blank_values"] == [value]


@pytest.mark.slow
@pytest.mark.parametrize("word", ["NA", "<NA>", "nan", "None", "NULL", "\\N", "#N/A"])
def test_a_placeholder_is_not_a_right_answer(cli, word):
    write("a.csv", "expected,predicted,confidence", "a,a,0.6", "a,b,0.5", *[f"{word},{word},0.99"] * 120)
    blank, label = offered(cli, "a.csv", reason="ambiguous_value")
    assert (figures(blank, "accuracy", "missing_rows"), certifies(blank), certifies(label)) == ((0.5, 120), False, True)


def test_an_ignored_index_is_no_label(cli):
    write("a.csv", "expected,predicted,confidence", "1,1,0.8", "-100,1,0.9")
    blank, label = offered(cli, "a.csv")
    assert (bool(blank.report["labelling"]), figures(label, "accuracy")) == (True, 0.5)
    rows = {"correct": [1, -1, 0], "confidence": [0.9, 0.8, 0.7]}
    pending = statuses(rows, data__blank_values=[-1], data__unlabelled="pending")
    assert pending == {"": {"answered": 2, "unlabelled": 1, "wrong": 2}}


@pytest.mark.parametrize(
    ("saved", "means"),
    [
        ([9, 8, 4], [0.7]),
        ([5, 4, 3], [0.8, 0.4]),
        ([90, 80, 40], [0.7]),
        ([-0.0001, -0.0002, 0], [0.9999]),
        ([2, -2, 0], [0.5]),
        ([90, 0.9, 60, 0.95], []),
    ],
)
def test_the_scales_that_fit_are_offered(cli, saved, means):
    write("a.csv", "correct,confidence", *(f"1,{value}" for value in saved))
    assert [figures(run, "mean_confidence") for run in offered(cli, "a.csv", reason="invalid_confidence")] == means


def test_mixed_scales_are_refused_on_either():
    rows = {"correct": [1] * 4, "confidence": ["90", "0.9", "60", "0.95"]}
    assert "percent" not in refused(rows, "invalid_confidence", "scales are mixed").detail
    refused(rows, "invalid_confidence", "row 2", "mixed", data__scale="percent")
    assert min(scores(rows, data__scale=100)) == 0.009
    assert min(scores(rows | {"confidence": ["90", "0.9%", "60", "95"]}, data__scale="percent")) == 0.009


def test_rounding_just_over_one():
    assert scores({"correct": [1, 0], "confidence": [1.00001, 0.5]}) == {1: (1, 0), 0.5: (1, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("run", ["run", "trial", "epoch", "seed"])
def test_several_runs_need_an_id(cli, run):
    files = [
        write(f"{n}.csv", f"qid,{run},correct,confidence", *(f"{q},{n},1,0.9" for q in range(20))) for n in range(5)
    ]
    same, distinct = offered(cli, *files, reason="missing_id")
    assert (same.report["selective_risk"]["groups"][0]["independent_rows"], certifies(same)) == (20, False)
    assert distinct.report["selective_risk"]["groups"][0]["independent_rows"] == 100
    assert cli(*files, f"group_by=[{run}]").code == cli(files[0]).code == 0


def test_a_unique_id_does_not_hide_the_item(cli):
    write("a.csv", "id,item_id,correct,confidence", *(f"{n},{n % 10},1,0.9" for n in range(200)))
    runs = offered(cli, "a.csv", reason="missing_id")
    assert [run.report["selective_risk"]["groups"][0]["independent_rows"] for run in runs] == [10, 200]
    write("b.csv", "id,item_id,model,correct,confidence", *(f"{n},{n % 10},m{n // 10},1,0.9" for n in range(20)))
    assert cli("b.csv").code == 0


def test_a_score_inside_an_object(cli):
    line = '{"correct": %s, "prediction": {"label": "a", "confidence": 0.9}}'
    (run,) = offered(cli, write("a.jsonl", line % "true", line % "false"))
    assert (run.report["mapping"]["confidence"], figures(run)) == ("prediction.confidence", (0.5, 0.9))


def test_a_table_with_no_labels_lists_its_columns():
    write("a.tsv", "n\ttext\tvotes\tscore", "0\tx\t[1, 2, 3]\t0.9", "1\ta , , , b\t[1, 2, 3]\t0.8")
    refused("a.tsv", "missing_label", "'n', 'text', 'votes', 'score'")


def test_a_grade_is_offered_with_its_range(cli):
    run, _ = offered(cli, write("a.csv", "confidence,chrf", "0.9,80.5", "0.7,39.5"))
    assert figures(run) == (0.6, 0.8)


@pytest.mark.parametrize(
    "options",
    [
        {"columns.event": "a"},
        {"columns.outcome": "other"},
        {"columns.scored_at": "other"},
        {"columns.correct_values": ["good"]},
        {"columns.correct": "other", "columns.expected": "expected"},
        {"credit_range": [0, 100]},
    ],
    ids=str,
)
def test_a_key_that_would_be_ignored_is_refused(options):
    rows = {"expected": ["a", "b"], "predicted": ["a", "a"], "confidence": [0.9, 0.6], "other": [1, 0]}
    result = refused(rows, "invalid_options", "would be ignored", **options)
    assert result.choices
    for choice in result.choices:
        assert scores(rows, **options | choice.options) == {0.9: (1, 0), 0.6: (1, 1)}


@pytest.mark.parametrize("options", [{"group_by": ["backend"]}, {"columns.time": "x"}, {"columns.question_id": "x"}])
def test_a_named_column_that_is_absent_is_refused(options):
    refused({"correct": [1, 0], "confidence": [0.9, 0.6]}, "unmapped_columns", **{"group_by": []} | options)


def test_an_index_is_not_joined_by_position():
    write("labels.csv", "Unnamed: 0,expected", "2,a", "0,b", "1,b")
    rows = {"predicted": ["b", "b", "a"], "confidence": [0.9] * 3}
    refused(rows, "unmatched_id", "index", data__labels="labels.csv")
    write("labels.csv", "Unnamed: 0,expected", "0,b", "1,b", "2,a")
    assert scores(rows, data__labels="labels.csv") == {0.9: (3, 0)}


def test_the_terminal_names_what_it_guessed(cli):
    run = cli(write("a.csv", "gold,pred,p,model", "a,a,0.9,m", "a,b,0.6,m"), "columns.confidence=p")
    assert "Columns taken by name: backend=model, expected=gold, predicted=pred\n" in run.stdout
    assert report("a.csv", columns__confidence="p").mapping["confidence"] == "p"


@pytest.mark.parametrize(
    ("header", "halves", "phrase"),
    [
        ("run,correct,confidence", (["1,1,0.9"], ["2,1,0.9"]), "several values"),
        ("qid,correct,confidence", (["1,1,0.9", "2,1,0.8"], ["1,1,0.9", "2,1,0.8"]), "share their"),
        ("expected,predicted,confidence", (["0,0,0.1"] * 5, ["1,1,0.9"] * 5), "is high where"),
        ("expected,predicted,confidence", (["NA,a,0.9"], ["a,NULL,0.9"]), "'NA', 'NULL'"),
        ("probability,outcome", (["0.9,0"], ["0.9,-1"]), "-1 and 0"),
    ],
)
def test_a_mistake_that_no_worker_sees_alone(header, halves, phrase):
    collectors = [Collector(ReadSpec.of_answers(study_from({}))) for _ in halves]
    for collector, lines in zip(collectors, halves, strict=True):
        collector.add(Batch(pl.read_csv(write("a.csv", header, *lines), infer_schema=False), str))
    collectors[0].merge(pickle.loads(pickle.dumps(collectors[1])))
    assert phrase in str(collectors[0].finish([], "rows"))
