"""Certifying and serving read rows in one way, whatever their order or container, and use every key that is given."""

import inspect
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from input_reading import refused, report, write

import harn_eval
from harn_eval.refusal import RefusalError
from harn_eval.rows import values


@pytest.mark.parametrize("is_sorted", [True, False])
def test_labels_in_other_words_than_the_answers_are_refused_in_any_order(is_sorted):
    rows = [*["0,A,0.9"] * 6000, *["1,B,0.8"] * 6000]
    if not is_sorted:
        random.Random(0).shuffle(rows)
    assert refused(write("a.csv", "expected,predicted,confidence", *rows), "label_mismatch", "'A', 'B'").rows == 12_000


@pytest.mark.slow
def test_a_late_date_gives_the_order_by_every_path():
    dates = ["01/02/2024"] * 500_000 + ["01/13/2024"]
    frame = pl.DataFrame({"date": dates}).with_columns(correct=pl.int_range(pl.len()) % 9 > 0, confidence=0.9)
    frame.write_csv("a.csv")
    months = report("a.csv", time_blocks="month", data__date_order="mdy").corpus_digest
    for rows in ("a.csv", frame, frame.iter_rows(named=True)):
        assert report(rows, time_blocks="month").corpus_digest == months


@pytest.fixture
def percent_run(cli):
    rows = (f"{n},note {n},{int(n % 50 > 0)},{90 + n % 10}" for n in range(1000))
    write("new.csv", "id,confidence", "1,95", "2,99")
    return cli(write("a.csv", "id,note,correct,confidence", *rows), "data.scale=percent", "show=[note]").folder


def test_a_key_at_its_default_is_refused_where_the_run_had_another_value(cli, percent_run):
    refusal = cli("mode=apply", f"run={percent_run}", "new.csv", "data.scale=probability").refusal
    assert refusal["detail"].startswith("data.scale: the run was certified with another value")


def test_a_key_at_its_default_is_used_where_it_may_differ_from_the_run(cli, percent_run):
    apply = "mode=apply", f"run={percent_run}", "new.csv", "audit.rows=2"
    assert "'show=[]'" in cli(*apply).refusal["detail"]
    assert len(pl.read_csv(cli(*apply, "show=[]").folder / "audit.csv")) == 2


def test_the_study_of_a_run_lists_every_key_and_still_runs(cli, percent_run):
    assert cli(percent_run / "study.yaml").code == 0
    assert cli(percent_run / "study.yaml", "mode=apply", f"run={percent_run}", "a.csv").code == 0


@pytest.mark.parametrize("order", [1, -1])
def test_each_job_of_a_sweep_is_judged_by_itself(cli, percent_run, order):
    sheet = cli("mode=apply", f"run={percent_run}", "a.csv", "audit.rows=200").folder / "audit.csv"
    pl.read_csv(sheet, infer_schema=False).with_columns(correct=pl.lit("1")).write_csv("audit.csv")
    baselines = ["null", percent_run.name][::order]
    sweep = cli("-m", "audit.csv", "data.scale=percent", f"gate.baseline={','.join(baselines)}")
    kinds = pl.read_json(sweep.folder / "summary.json")["jobs"].explode().struct.field("kind").to_list()
    assert kinds == ["refused", "report"][::order]


def test_a_confidence_in_a_plain_csv_is_parsed_near_the_surface(cli, monkeypatch):
    depths, numbers, package = [], values.numbers, Path(harn_eval.__file__).parent

    def measured(*arguments, **options):
        depths.append(1 + sum(Path(frame.filename).is_relative_to(package) for frame in inspect.stack(0)))
        return numbers(*arguments, **options)

    monkeypatch.setattr(values, "numbers", measured)
    assert cli(write("a.csv", "correct,confidence", "1,0.9", "0,0.6")).code == 0
    assert max(depths) + 1 <= 12  # The console script adds one call.


def withheld_rows(column, withheld, kept):
    """A fifth of the rows have a high score, and are withheld by this column."""
    is_withheld = np.arange(2000) % 5 == 0
    cells = [withheld if each else kept for each in is_withheld]
    return {"expected": ["a"] * 2000, "predicted": ["a"] * 2000, "confidence": [0.99] * 2000} | {column: cells}


@pytest.mark.slow
@pytest.mark.parametrize("signals", [[], ["confidence"]])
@pytest.mark.parametrize(("column", "withheld", "kept"), [("abstained", True, False), ("predicted", None, "a")])
def test_a_policy_needs_every_column_that_withheld_a_scored_row(column, withheld, kept, signals):
    rows = withheld_rows(column, withheld, kept)
    rows["expected"] = ["b" if n % 101 == 0 else "a" for n in range(2000)]
    result = report(rows, data__missing="count", fit__signals=signals)
    from_tally = report(result.write("run") / "tally.parquet", fit__signals=signals)
    for policy in (result.policy(), harn_eval.load_policy("run"), from_tally.policy()):
        assert policy.accepts({"confidence": [0.99] * 2, column: [kept, withheld]}).tolist() == [True, False]
        with pytest.raises(RefusalError, match=f"no column '{column}'"):
            policy.accepts({"confidence": [0.99]})
        with pytest.raises(RefusalError, match=f"no column '{column}'"):
            policy.accepts_one({"confidence": 0.99})


def test_a_column_that_withheld_no_scored_row_is_not_needed():
    rows = withheld_rows("abstained", True, False)
    rows["confidence"] = [None if abstained else 0.99 for abstained in rows["abstained"]]
    assert report(rows).policy().accepts_one({"confidence": 0.99})
