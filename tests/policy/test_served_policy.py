import json

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved

from harn_eval import evaluate, load_policy
from harn_eval.refusal import RefusalError

ROWS = pl.concat([answers(3000, model="a"), answers(3000, 1, model="b"), cells((0.99, 100, 50), model="bad")])
PLAIN, CONFIDENCE = answers(3000), pl.col("confidence")


def accepted(report):
    return sum(getattr(group.recommendation, "accepted", 0) for group in report.selective_risk.groups)


@pytest.fixture(scope="module")
def report():
    return evaluate(ROWS, {"target_error": 0.1, "budgets": {"loose": 0.3}, "figures": False, "model_revision": "r7"})


def test_the_file_is_small_and_says_what_it_rests_on(report, tmp_path):
    text = (report.write(tmp_path / "run") / "policy.json").read_text()
    stored = json.loads(text)
    assert len(text) < 2000
    assert [stored[key] for key in ("target_error", "delta", "model_revision")] == [0.1, 0.05, "r7"]
    assert (stored["report_digest"], stored["corpus_digest"]) == (report.report_digest, report.corpus_digest)
    assert [group["action"] for group in stored["groups"]] == ["accept_at_threshold"] * 2 + ["review_everything"]
    assert load_policy(tmp_path / "run") == load_policy(tmp_path / "run" / "policy.json") == report.policy()


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        pl.DataFrame.to_dicts,
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        lambda rows: saved("new.csv", rows),
        lambda rows: rows.with_columns(CONFIDENCE.cast(pl.Float32)),
    ],
    ids=["polars", "dicts", "pandas", "arrow", "file", "float32"],
)
def test_it_accepts_the_certified_rows_in_order(report, form, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    policy, rows = report.policy(), ROWS.sample(fraction=1, shuffle=True, seed=1).drop("correct")
    limits = {group.key["backend"]: 2 if group.threshold is None else group.threshold for group in policy.groups}
    expected = [row["confidence"] >= limits[row["model"]] for row in rows.to_dicts()]
    assert policy.accepts(form(rows)).tolist() == expected
    assert sum(expected) == accepted(report) > 0


@pytest.mark.parametrize(
    "change",
    [
        {"model": "unknown"},
        {"model": None},
        {"model": "bad"},
        {"abstained": True},
        {"confidence": None},
        {"confidence": float("nan")},
        {"predicted": None},
    ],
    ids=str,
)
def test_rows_that_are_never_accepted(report, change):
    good = {"model": "a", "confidence": 1.0, "predicted": "x", "abstained": False}
    assert report.policy().accepts([good, good | change]).tolist() == [True, False]
    assert report.policy().accepts([good | change]).tolist() == [False]


def test_rows_without_the_group_column_are_not_accepted(report):
    assert report.policy().accepts([{"confidence": 1.0}]).tolist() == [False]
    assert report.policy().accepts([]).tolist() == []


@pytest.mark.parametrize("row", [{"confidence": 95}, {"confidence": "high"}, {"conf": 1.0}], ids=str)
def test_a_score_that_is_not_the_certified_one_is_refused(report, row):
    with pytest.raises(RefusalError):
        report.policy().accepts([{"model": "a"} | row])


def test_budgets(report):
    loose = sum(getattr(g.budgets["loose"].recommendation, "accepted", 0) for g in report.selective_risk.groups)
    assert report.policy().accepts(ROWS, "loose").sum() == loose > accepted(report)
    with pytest.raises(RefusalError, match="loose"):
        report.policy().accepts(ROWS, "other")


FORECASTS = PLAIN.filter(CONFIDENCE > 0.5).select(
    probability=pl.when(pl.int_range(pl.len()) % 2 == 0).then(CONFIDENCE).otherwise((1 - CONFIDENCE).round(2)),
    outcome=pl.col("correct") == (pl.int_range(pl.len()) % 2 == 0),
)
OPTIONS = FORECASTS.select(pa="probability", pb=(1 - pl.col("probability")).round(2), expected="outcome")


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (PLAIN.with_columns((CONFIDENCE * 100).round()), {"data.scale": "percent"}),
        (PLAIN.with_columns(CONFIDENCE.log()), {"data.scale": "logprob"}),
        (FORECASTS, {}),
        (OPTIONS, {"columns.probabilities": {"true": "pa", "false": "pb"}}),
        (PLAIN.with_columns(stated=CONFIDENCE, confidence=1.0), {"columns.confidence": "stated"}),
        (PLAIN.with_columns(arm=pl.lit("x"), model=pl.lit("y")), {"columns.backend": "arm"}),
        (PLAIN.with_columns(batch=pl.lit(1.0)), {"columns.run": "batch", "group_by": ["run"]}),
        (PLAIN.with_columns(skipped=np.arange(3000) % 4 == 0), {"columns.abstained": "skipped"}),
        (PLAIN.with_columns(pl.when(CONFIDENCE != 0.97).then(CONFIDENCE)), {"data.missing": "count"}),
        (PLAIN.head(800), {"method": "staircase"}),
    ],
    ids=["percent", "logprob", "forecast", "options", "score", "backend", "run", "abstained", "missing", "staircase"],
)
def test_each_layout_agrees_with_its_certificate(rows, options):
    report = evaluate(rows, {"target_error": 0.1} | options)
    unlabelled = rows.drop("correct", "outcome", "expected", strict=False)
    assert 0 < report.policy().accepts(unlabelled).sum() == accepted(report) < len(rows)


def test_the_certified_column_wins_over_one_with_the_usual_name():
    policy = evaluate(PLAIN.rename({"confidence": "conf"}), {"target_error": 0.1}).policy()
    assert policy.accepts({"conf": [0.1, 1.0], "confidence": [1.0, 0.1]}).tolist() == [False, True]


def test_a_row_that_its_reader_excludes_is_not_accepted(report):
    from harn_eval.formats.batch import STATUS

    rows = pl.DataFrame({"model": "a", "confidence": 1.0, STATUS: [None, "abstained", "unscored", "unlabelled"]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harn_eval.policy.reading.wanted_columns", lambda _: frozenset(rows.columns))
        assert report.policy().accepts(rows).tolist() == [True, False, False, True]


def test_a_job_of_a_sweep_serves_its_joint_threshold(cli):
    rows = cells((0.99, 500, 0), (0.8, 500, 38))
    run = cli(saved("rows.csv", rows), "-m", "thresholds=[0.8,0.9],[0.7,0.9],[0.6,0.9]", "delta=0.12")
    (group,) = json.loads((run.folder / "summary.json").read_bytes())["jobs"][0]["groups"]
    assert (group["recommendation"]["accepted"], group["joint_recommendation"]["accepted"]) == (1000, 500)
    assert load_policy(run.folder / "0").accepts(rows).sum() == 500


@pytest.mark.parametrize(
    ("old", "new", "reason"), [("policy.v3", "policy.v99", "newer_format"), ('"groups"', '"g"', "damaged_run")]
)
def test_a_newer_or_damaged_policy_is_refused(report, tmp_path, old, new, reason):
    (tmp_path / "policy.json").write_text(report.policy().model_dump_json().replace(old, new))
    with pytest.raises(RefusalError) as caught:
        load_policy(tmp_path)
    assert caught.value.reason == reason
