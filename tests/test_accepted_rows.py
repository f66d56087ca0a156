"""Ways in which a certificate could be about other rows than those that its policy accepts."""

import json
from pathlib import Path

import polars as pl
import pytest
from input_reading import refused, report, write

import harn_eval

BOTH = pl.DataFrame({"id": [*range(400)] * 2, "backend": ["a"] * 400 + ["b"] * 400, "confidence": 0.9})
GRADED = pl.DataFrame({"confidence": 0.9, "other": 0.5, "marks": [10, 9] * 200})


def accepted(result):
    return sum(group.recommendation.accepted for group in result.selective_risk.groups if group.recommendation)


@pytest.mark.parametrize("blank", [None, "", "None"])
@pytest.mark.parametrize("options", [{}, {"columns__credit": "correct", "columns__correct": "none"}])
def test_blank_answers_that_were_judged_right_are_served(blank, options):
    """Without them the accepted rows would be 20% wrong."""
    rows = pl.DataFrame(
        {"confidence": 0.9, "prediction": [blank] * 1800 + ["x"] * 200, "correct": [1] * 1960 + [0] * 40}
    )
    result = report(rows, **options)
    policy = result.policy()
    assert accepted(result) == policy.accepts(rows).sum() == 2000
    assert policy.accepts_one(rows.row(0, named=True))


@pytest.mark.parametrize("first", [{"correct": 0}, {"correct": 1, "abstained": True}])
def test_other_blank_answers_are_reviewed(first):
    rows = [
        {"confidence": 0.9, "prediction": None} | first,
        *[{"confidence": 0.9, "prediction": "x", "correct": 1}] * 400,
    ]
    new = [{"confidence": 0.9, "prediction": answer, "abstained": False} for answer in (None, "None", "x")]
    assert report(rows).policy().accepts(new).tolist() == [False, False, True]


def test_a_grade_is_asked_for_each_backend():
    options = {"columns__credit": "f1", "data__unlabelled": "pending", "data__label_batch": 400}
    sheet = report(BOTH, **options).label_next()
    sheet.with_columns(f1=(pl.col("backend") == "a").cast(int)).write_csv("grades.csv")
    groups = report(BOTH, **options, data__labels=["grades.csv"]).selective_risk.groups
    assert [bool(group.recommendation) for group in groups] == [True, False]


def test_one_grade_does_not_serve_two_answers():
    pl.DataFrame({"id": range(400), "f1": 1.0}).write_csv("grades.csv")
    refused(BOTH, "duplicate_id", "`credit` is about one answer", columns__credit="f1", data__labels=["grades.csv"])


@pytest.mark.parametrize("unit", [{"document": [0, *range(399)]}, {"cluster": range(400)}])
@pytest.mark.parametrize("items", [5, 20])
def test_items_that_come_back_in_other_clusters_are_asked_about(unit, items):
    rows = pl.DataFrame({"id": [n * items // 400 for n in range(400)], "confidence": 0.9, "correct": True} | unit)
    refused(rows, "missing_id", "more than one", "columns.cluster")
    (group,) = report(rows, columns__cluster="id").selective_risk.groups
    assert (group.independent_rows, bool(group.recommendation)) == (items, False)


def test_ids_may_start_again_in_each_document():
    rows = pl.DataFrame({"document": [n // 4 for n in range(800)], "id": [*"abcd"] * 200})
    assert accepted(report(rows.with_columns(confidence=0.9, correct=True))) == 800


def test_a_tally_is_graded_and_audited_as_it_was_made():
    options = {"columns__credit": "marks", "target_error": 0.1}
    tally = str(report(GRADED, **options, credit_range=[0, 10]).write("first") / "tally.parquet")
    for other in ({}, {"credit_range": [0, 100]}):
        refused(tally, "invalid_options", "credit_range", "[0.0, 10.0]", **other)
    run = report(tally, credit_range=[0, 10], target_error=0.1).write("second")
    (group,) = harn_eval.monitor(run, GRADED).groups
    assert [(batch.audited, batch.errors) for batch in group.batches] == [(400, pytest.approx(20))]


@pytest.mark.parametrize("role", ["confidence", "correct"])
def test_a_tally_cannot_take_another_column(role):
    folder = report(BOTH.with_columns(ok=True), columns__correct="ok").write("first")
    refused(str(folder / "tally.parquet"), "unmapped_columns", f"columns.{role}", **{f"columns__{role}": "other"})


def test_the_monitor_ignores_no_file(cli):
    BOTH.write_csv("answers.csv")
    BOTH.select("id", "backend", correct=True).write_csv("labels.csv")
    BOTH.with_columns(correct=True).write_csv("audit.csv")
    Path("study.yaml").write_text("data: {paths: [answers.csv], labels: [labels.csv]}")
    run = f"run={cli('study.yaml').folder}"
    assert cli("study.yaml", "mode=monitor", run, "audit.csv").code == 0
    assert (
        "data.labels would be ignored" in cli("mode=monitor", run, "audit.csv", "data.labels=new.csv").refusal["detail"]
    )


@pytest.mark.parametrize("key", ["run=earlier", "budget=act", "audit.rows=5", "monitor.traffic=all.csv"])
def test_a_forgotten_mode_certifies_nothing(cli, answers, key):
    assert "would be ignored, since it needs mode=" in cli(answers, key).refusal["detail"]


@pytest.mark.parametrize("name", ["clear", "backend"])
def test_rows_must_show_that_they_meet_data_where(name):
    rows = pl.DataFrame({name: ["yes"] * 400 + ["no"] * 400, "confidence": 0.9, "correct": [1] * 600 + [0] * 200})
    policy = report(rows, data__where={name: "yes"}, group_by=[]).policy()
    assert policy.accepts(rows).sum() == 400
    for decide in (policy.accepts_one, lambda row: policy.accepts([row])):
        with pytest.raises(harn_eval.RefusalError, match=name):
            decide({"confidence": 0.9})


def documents(sizes, runs, first=0, correct=True):
    cells = [(first + n, run) for n, size in enumerate(sizes) for run in range(runs) for _ in range(size)]
    return pl.DataFrame(cells, ["document", "run"], orient="row").with_columns(confidence=0.9, correct=correct)


@pytest.mark.parametrize("options", [{}, {"clusters__max_rows": 12}, {"method": "sequential"}])
def test_several_runs_do_not_vouch_for_longer_documents(options):
    rows = documents([4] * 300, 3)
    result = report(rows, **options)
    policy = result.policy()
    assert accepted(result) == policy.accepts(rows).sum() == 3600
    new = documents([4, 5, 12], 1)
    assert policy.accepts(new).tolist() == policy.accepts(new.drop("run")).tolist() == [True] * 4 + [False] * 17


def test_documents_over_the_cap_by_their_runs_are_not_served_from_one():
    long = documents([10] * 100, 3, 1000, correct=False)
    rows = pl.concat([documents([4] * 300, 3), long])
    documents([10] * 100, 1, 2000, correct=False).drop("run").write_csv("held.csv")
    result = report(rows, clusters__max_rows=12, holdout__paths=["held.csv"])
    assert (accepted(result), result.holdout.groups[0].accepted) == (3600, 0)
    assert not result.policy().accepts(long.filter(run=0)).any()


def test_a_holdout_is_read_as_the_tally_was():
    rows = BOTH.with_columns(correct=True, other=0.5)
    tally = str(report(rows, columns__confidence="other").write("first") / "tally.parquet")
    rows.with_columns(pl.col("id") + 400).write_csv("held.csv")
    refused(tally, "invalid_options", "holdout.paths", "other", holdout__paths=["held.csv"])
    held = report(tally, holdout__paths=["held.csv"], columns__confidence="other").holdout
    assert [group.accepted for group in held.groups] == [400, 400]


def test_a_filled_sheet_is_no_sample():
    """It has no row of low confidence, so a threshold of 0 would pass."""
    pool = pl.DataFrame({"id": range(2000), "confidence": [0.9, 0.1] * 1000})
    run = report(pool.with_columns(correct=pl.col("confidence") > 0.5)).write("first")
    audit = pl.read_csv(harn_eval.apply(run, pool, {"audit.rows": 200}).audit).with_columns(correct=True)
    refused(audit, "not_a_sample", "mode=monitor")
    asked = report(pool, method="sequential").label_next().with_columns(correct=True)
    refused(asked, "not_a_sample", "data.labels")
    assert accepted(report(audit.with_columns(audit_id=pl.lit("ours")))) == 200


@pytest.mark.parametrize("runs", [["a"], ["a", "b"]])
def test_extracted_documents_have_the_size_that_they_are_served_with(runs):
    """The truth leaves out an empty field, which a new result does not show."""
    for number in range(30):
        result = {name: {"_value": value, "_confidence": 0.9} for name, value in (("total", number), ("fax", None))}
        write(f"truth/{number}.json", json.dumps({"total": number}))
        for run in runs:
            write(f"results/{run}/{number}.json", json.dumps(result))
    result = report("results/*/*.json", data__truth="truth", target_error=0.5)
    assert accepted(result) == result.accounting.groups[0].unscored == 30 * len(runs)
    assert result.policy().accepts("results/*/*.json").tolist() == [True, False] * 30 * len(runs)
    write("long/0.json", json.dumps({name: {"_value": 1, "_confidence": 0.9} for name in "abc"}))
    assert not result.policy().accepts("long/0.json").any()


def test_a_sheets_label_does_not_spread_to_other_clusters():
    rows = pl.DataFrame(
        {"cluster": [n // 2 for n in range(400)], "id": [1, 2] * 200, "predicted": "a", "confidence": 0.9}
    )
    options = {"data__unlabelled": "pending", "data__labels": ["sheet.csv"]}
    report(rows, data__unlabelled="pending").label_next().with_columns(expected=pl.lit("a")).write_csv("sheet.csv")
    refused(rows, "duplicate_id", "columns.id=[cluster,ID]", **options)


def test_a_sheet_says_which_part_of_the_file_it_is_about():
    rows, options = BOTH.rename({"backend": "arm"}), {"data__unlabelled": "pending", "data__label_batch": 400}
    for arm in "ab":
        sheet = report(rows, data__where={"arm": arm}, **options).label_next()
        sheet.with_columns(correct=arm == "a").write_csv(f"sheet_{arm}.csv")
    labelled = [report(rows, data__where={"arm": arm}, data__labels=["sheet_*.csv"], **options) for arm in "ab"]
    assert list(map(accepted, labelled)) == [400, 0]
    assert accepted(report(rows, data__where={"arm": "b"}, data__labels=["sheet_a.csv"], **options)) == 0


def extracted(number, **values):
    return json.dumps({name: {"_value": value, "_confidence": 0.9 + number / 1e4} for name, value in values.items()})


@pytest.mark.parametrize("options", [{}, {"slices": [], "fit__signals": ["field"]}])
def test_empty_values_are_served_only_where_the_truth_has_judged_them(options):
    """Nobody labelled `fax`, so each of its empty values may be a miss."""
    for number in range(100):
        write(f"truth/{number}.json", json.dumps({"total": number, "note": None}))
        write(f"results/{number}.json", extracted(number, total=number, note=None, fax=None))
    result = report("results/*.json", data__truth="truth", target_error=0.3, **options)
    assert "reviews empty values in 1 field" in result.to_markdown()
    run = result.write("run")
    write("new/0.json", extracted(0, total=1, note="", fax=" "))
    applied = harn_eval.apply(run, "new/0.json")
    decisions = pl.read_csv(applied.decisions)
    assert decisions["reason"].to_list() == ["accepted", "accepted", "no_answer"]
    again = report(str(run / "tally.parquet"), target_error=0.3, **options).policy()
    assert again.accepts(decisions).tolist() == [True, True, False]
    assert (
        harn_eval.monitor(run, pl.read_csv(applied.audit).with_columns(correct=True)).groups[0].batches[0].audited == 2
    )
    with pytest.raises(harn_eval.RefusalError, match="is_empty"):
        again.accepts(decisions.drop("is_empty"))


@pytest.mark.parametrize("name", ["backend", "question_id"])
def test_rows_without_their_group_column_do_not_pass_for_blank_ones(name):
    rows = pl.DataFrame({name: [None] * 400 + ["poor"] * 400, "confidence": 0.9, "correct": [1] * 600 + [0] * 200})
    policy = report(rows).policy()
    assert policy.accepts(rows).sum() == 400 and policy.accepts_one({name: None, "confidence": 0.9})
    for decide in (policy.accepts_one, lambda row: policy.accepts([row])):
        with pytest.raises(harn_eval.RefusalError, match=name):
            decide({"confidence": 0.9})
    assert report(rows.head(400)).policy().accepts_one({"confidence": 0.9})


@pytest.mark.parametrize("method", ["bonferroni", "sequential"])
def test_runs_are_capped_in_any_cluster(method):
    def sites(*sizes):
        return documents(*sizes).rename({"document": "site"})

    policy = report(sites([4] * 300, 3), columns__cluster="site", method=method).policy()
    assert policy.accepts(sites([4, 12], 1)).tolist() == [True] * 4 + [False] * 12


@pytest.mark.parametrize("method", ["bonferroni", "sequential"])
def test_documents_that_retries_took_over_the_cap_are_not_served_from_one_run(method):
    """The hard documents were run three times, and so left out of the test."""
    hard = documents([6] * 300, 3, 2000, correct=False)
    rows = pl.concat([documents([4] * 600, 1), documents([10] * 300, 1, 1000), hard])
    result = report(rows, clusters__max_rows=12, method=method)
    policy = result.policy()
    assert accepted(result) == policy.accepts(rows).sum() == 2400
    assert not policy.accepts(hard.filter(run=0)).any()


def test_a_fitted_score_serves_no_extracted_cell_that_lacks_a_confidence():
    for number in range(100):
        write(f"truth/{number}.json", json.dumps({"total": number, "tax": 0}))
        write(f"results/{number}.json", extracted(number, total=number, tax=0))
    run = report("results/*.json", data__truth="truth", target_error=0.3, fit__signals=["field"]).write("run")
    write("new/some.json", json.dumps({"total": {"_value": 1, "_confidence": 0.9}, "tax": 1}))
    write("new/unassessed.json", json.dumps({"total": 1, "tax": 1}))
    decisions = pl.read_csv(harn_eval.apply(run, "new/*.json").decisions)
    assert decisions["reason"].to_list() == ["accepted", "no_answer", "no_answer"] and "_status" not in decisions
