import json
import math

import openpyxl
import pytest
from input_reading import digest, refused, report, scores, statuses, write

JOIN = {"data__labels": "labels.csv"}
COUNT = JOIN | {"data__missing": "count"}
PENDING = JOIN | {"data__unlabelled": "pending"}
ONE_OF_EACH = {0.9: (1, 0), 0.6: (1, 1)}


def labels(*lines):
    return write("labels.csv", *lines)


@pytest.fixture
def answers():
    return write("a.csv", "id,predicted,confidence", "007,a,0.9", "7,b,0.6")


@pytest.fixture
def unnamed():
    return write("a.csv", "predicted,confidence", "a,0.9", "b,0.6")


@pytest.fixture
def two_backends():
    return write("a.csv", "id,model,predicted,confidence", "1,m,a,0.9", "2,m,b,0.6", "1,n,b,0.9")


def test_by_id(answers):
    labels("Label,ID", "c,7.0", "a, 007")
    whole = {"id": ["007", "7"], "expected": ["a", "c"], "predicted": ["a", "b"], "confidence": [0.9, 0.6]}
    assert digest(answers, **JOIN) == digest(whole)
    assert [item.path for item in report(answers, **JOIN).inputs] == ["a.csv", "labels.csv"]
    del whole["expected"]
    assert scores(whole, **JOIN) == ONE_OF_EACH


def test_by_compound_id():
    write("a.csv", "set,n,predicted,confidence", "1,11,a,0.9", "11,1,a,0.6")
    labels("n,set,expected", "1,11,b", "11,1,a")
    assert scores("a.csv", columns__id=["set", "n"], **JOIN) == ONE_OF_EACH


def test_an_id_need_differ_only_within_its_group():
    write("a.csv", "id,question_id,predicted,confidence", "1,q,a,0.9", "1,r,a,0.6")
    labels("id,question_id,expected", "1,r,b", "1,q,a")
    assert statuses("a.csv", **JOIN) == {"q": {"answered": 1, "wrong": 0}, "r": {"answered": 1, "wrong": 1}}


def test_a_declared_id_must_be_in_one_of_the_files(answers):
    labels("key,expected", "007,a", "7,a")
    assert scores(answers, columns__id="key", **JOIN) == ONE_OF_EACH
    labels("id,expected", "007,a", "7,a")
    refused(answers, "unmapped_columns", "'key'", columns__id="key", **JOIN)


def test_by_position(unnamed):
    labels("expected", "a", "a")
    assert scores(unnamed, **JOIN) == ONE_OF_EACH


@pytest.mark.parametrize("lines", [["a"], ["a", "a", "a"]])
@pytest.mark.parametrize("options", [JOIN, COUNT, PENDING])
def test_position_needs_equal_lengths(unnamed, lines, options):
    labels("expected", *lines)
    refused(unnamed, "unmatched_id", f"{len(lines)} labels for 2 answers", **options)


def test_position_is_not_used_beside_a_column_that_could_be_the_id():
    write("a.csv", "image,predicted,confidence", "x,a,0.9", "y,b,0.6")
    labels("image,expected", "y,c", "x,a")
    refused("a.csv", "unmatched_id", "columns.id=image", **JOIN)
    assert scores("a.csv", columns__id="image", **JOIN) == ONE_OF_EACH
    assert scores("a.csv", columns__id="none", **JOIN) == {0.9: (1, 1), 0.6: (1, 1)}


def test_position_must_agree_with_the_groups():
    write("a.csv", "question_id,predicted,confidence", "q,a,0.9", "r,b,0.6")
    labels("question_id,expected", "r,b", "q,a")
    refused("a.csv", "label_mismatch", "'question_id'", **PENDING)


def test_ids_on_one_side_only(answers):
    labels("expected", "a", "a")
    refused(answers, "unmatched_id", "labels.csv: the other file has ids", **JOIN)
    labels("id,expected", "1,a", "2,a")
    refused({"predicted": ["a", "b"], "confidence": [1, 1]}, "unmatched_id", "the other file has ids", **JOIN)


@pytest.mark.parametrize(
    ("lines", "reason", "phrases"),
    [
        (["007,a"], "unmatched_id", ["a.csv, line 3", "'7' has no label"]),
        (["007,a", "7,a", "8,a"], "unmatched_id", ["labels.csv, line 4", "'8'", "data.missing=count"]),
        (["007,a", "7,a", "7,b"], "duplicate_id", ["labels.csv, line 3", "'7'"]),
        (["007,a", "7,"], "missing_label", ["a.csv, line 3", "labels.csv, line 3"]),
        (["007,a", ",a"], "missing_id", ["labels.csv, line 3"]),
        ([], "unmatched_id", ["2 rows"]),
    ],
)
def test_labels_that_do_not_fit(answers, lines, reason, phrases):
    labels("id,expected", *lines)
    refused(answers, reason, *phrases, **JOIN)


def test_files_with_no_labels(answers):
    labels("id,truth", "007,a", "7,a")
    refused(answers, "unmapped_columns", "labels.csv", "'truth'", **JOIN)
    assert scores(answers, columns__expected="truth", **JOIN) == ONE_OF_EACH
    refused(answers, "unmapped_columns", "labels.json", data__labels=write("labels.json", "[]"))


def test_repeated_answers_must_be_declared():
    write("a.csv", "id,predicted,confidence", "1,a,0.9", "1,b,0.6")
    labels("id,expected", "1,a")
    refused("a.csv", "duplicate_id", "'1'", "columns.cluster", **JOIN)
    assert scores("a.csv", columns__cluster="id", **JOIN) == ONE_OF_EACH


def test_every_backend_owes_every_item(two_backends):
    labels("id,expected", "1,a", "2,b", "3,c")
    assert statuses(two_backends, **COUNT) == {
        "m": {"answered": 2, "missing": 1, "wrong": 0},
        "n": {"answered": 1, "missing": 2, "wrong": 1},
    }


def test_a_missing_answer_has_the_group_and_cluster_of_its_item():
    header = "id,question_id,cluster,model,predicted,confidence"
    rows = ["1,q,x,m,a,0.9", "2,r,x,m,a,0.6", "1,q,x,n,a,0.9"]
    labels("id,expected", "1,a", "2,b")
    whole = digest(write("whole.csv", header, *rows, "2,r,x,n,,"), **COUNT)
    assert digest(write("a.csv", header, *rows), **COUNT) == whole
    labels("id,expected", "1,a", "2,b", "3,c")
    refused("a.csv", "unmatched_id", "Add the column 'question_id'", **COUNT)


def test_one_verdict_does_not_serve_two_backends(two_backends):
    labels("id,correct", "1,yes", "2,no")
    refused(two_backends, "duplicate_id", "about one answer", **JOIN)
    labels("id,backend,correct", "1,m,yes", "2,m,yes", "1,n,no")
    assert statuses(two_backends, **JOIN) == {"m": {"answered": 2, "wrong": 0}, "n": {"answered": 1, "wrong": 1}}


@pytest.mark.parametrize("named", [{}, {"columns__expected": "label"}])
def test_label_can_be_the_prediction_in_one_file_and_the_truth_in_the_other(named):
    write("a.csv", "id,label,confidence", "1,a,0.9", "2,b,0.6")
    labels("id,label", "1,a")
    assert scores("a.csv", columns__predicted="label", **named, **PENDING) == ONE_OF_EACH


def test_labels_are_never_ignored():
    write("a.csv", "id,predicted,correct,confidence", "1,a,1,0.9", "2,b,1,0.6")
    labels("id,expected", "1,a", "2,a")
    refused("a.csv", "unmapped_columns", "columns.correct=none", **JOIN)
    assert scores("a.csv", columns__correct="none", **JOIN) == ONE_OF_EACH


def test_labels_fill_the_gaps_in_the_answers_but_cannot_contradict_them():
    write("a.csv", "id,expected,predicted,confidence", "1,a,a,0.9", "2,,b,0.6")
    labels("id,expected", "1,a", "2,c")
    assert scores("a.csv", **JOIN) == ONE_OF_EACH
    labels("id,expected", "1,b", "2,c")
    refused("a.csv", "label_mismatch", "line 2", **JOIN)


def test_nothing_about_the_answer_comes_from_the_labels():
    write("a.csv", "id,predicted,conf", "1,a,0.9", "2,b,0.6")
    labels("id,expected,confidence,count,abstained", "1,a,0.1,50,no", "2,a,0.1,50,yes")
    assert scores("a.csv", **JOIN) == ONE_OF_EACH


def test_groups_and_clusters_can_come_from_the_labels(answers):
    labels("id,topic,cluster,expected", "007,t,x,a", "7,t,x,")
    (group,) = report(answers, group_by=["topic"], **PENDING).selective_risk.groups
    assert (group.key, group.rows, group.independent_rows) == ({"topic": "t"}, 2, 1)
    # A group of only the labelled rows would hide the pending ones from its certificate.
    labels("id,topic,expected", "007,t,a")
    refused(answers, "unmatched_id", "'7'", "'topic'", group_by=["topic"], **PENDING)


def test_label_files_can_differ_in_their_names_and_overlap(answers):
    write("labels1.csv", "id,label", "007,a", "7,")
    write("labels2.csv", "item_id,expected", "7,b", "007,a")
    rounds = PENDING | {"data__labels": "labels?.csv"}
    assert scores(answers, **rounds) == {0.9: (1, 0), 0.6: (1, 0)}
    write("labels3.csv", "id,expected", "7,c")
    refused(answers, "duplicate_id", "'7'", **rounds)


@pytest.mark.parametrize("name", ["id", "custom_id"])
@pytest.mark.parametrize("named", [{}, {"columns__id": "custom_id"}])
def test_openai_batch_output(name, named):
    def result(item, text, share):
        choice = {"message": {"content": text}, "logprobs": {"content": [{"token": text, "logprob": math.log(share)}]}}
        response = {"status_code": 200, "body": {"model": "m", "choices": [choice]}}
        return json.dumps({"id": f"batch_req_{item}", "custom_id": item, "response": response})

    failed = json.dumps({"id": "batch_req_3", "custom_id": "q3", "response": None})
    write("out.jsonl", result("q2", "a", 0.5), result("q1", "a", 1), failed)
    labels(f"{name},expected", "q1,a", "q2,b", "q3,a", "q4,a")
    options = COUNT | named | {"data__format": "openai_batch"}
    assert statuses("out.jsonl", **options) == {"m": {"answered": 2, "missing": 2, "wrong": 1}}
    assert scores("out.jsonl", **options) == {1: (1, 0), 0.5: (1, 1)}
    refused("out.jsonl", "invalid_options", "Remove data.scale", data__scale="logprob", **options)


def test_the_sheet_and_separator_are_those_of_the_answers():
    for name, sheet, rows in (
        ("a.xlsx", "March", [("id", "predicted", "confidence"), (1, "a", 0.9), (2, "b", 0.6)]),
        ("labels.xlsx", "Truth", [("id", "expected"), (1, "a"), (2, "a")]),
    ):
        book = openpyxl.Workbook()
        book.active.title = sheet
        for row in rows:
            book.active.append(row)
        book.save(name)
    assert scores("a.xlsx", data__sheet="March", data__labels="labels.xlsx") == ONE_OF_EACH
    write("a.txt", "id~predicted~confidence", "1~a~0.9", "2~b~0.6"), labels("id,expected", "1,a", "2,a")
    assert scores("a.txt", data__separator="~", **JOIN) == ONE_OF_EACH
