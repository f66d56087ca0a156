"""label_next.csv, after a spreadsheet or a person has changed more than its labels."""

from pathlib import Path

import polars as pl
import pytest
from input_reading import refused, report
from spreadsheet import FRAGILE, resaved

import harn_eval

IDS = [*FRAGILE, *(str(4043394159092250000 + n) for n in range(33))]
PENDING = {"data__unlabelled": "pending", "data__label_batch": 40}
STORED = Path(__file__).parents[2] / "stored" / "v2" / "sheets" / "labels"


def filled(result):
    """Only the answers with the ids 1.10 and 007 are wrong."""
    sheet = pl.read_csv(result.write("round") / "label_next.csv", infer_schema=False)
    return sheet.with_columns(correct=~pl.col("id").is_in(["1.10", "007"]))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_sheet_gives_the_same_result_after_a_spreadsheet_saved_it(suffix):
    items = pl.DataFrame({"id": IDS, "confidence": [0.999 - n / 1000 for n in range(40)]})
    pool = items.join(pl.DataFrame({"model": FRAGILE}), how="cross")
    options = PENDING | {"target_error": 0.5, "thresholds": [0.9], "figures": False}
    filled(report(pool, **options)).write_csv("sheet.csv")
    before, after = (report(pool, **options, data__labels=path) for path in ("sheet.csv", resaved("sheet.csv", suffix)))
    assert (after.corpus_digest, after.served) == (before.corpus_digest, before.served)
    assert [group.recommendation.errors for group in after.selective_risk.groups] == [2] * len(FRAGILE)


@pytest.mark.parametrize("column", ["id", "pool_check", "text"])
def test_a_column_that_was_sorted_alone_is_refused(column):
    pool = pl.DataFrame({"id": [f"q{n}" for n in range(200)], "confidence": 0.9}).with_columns(
        text="about " + pl.col("id")
    )
    sheet = filled(report(pool, method="sequential", show=["text"], figures=False))
    sheet.with_columns(pl.col(column).sort()).write_csv("sheet.csv")
    refused(pool, "changed_sheet", "sheet.csv, line", method="sequential", data__labels="sheet.csv")


def test_an_id_that_starts_with_an_apostrophe_keeps_it():
    pool = pl.DataFrame({"id": ["'-5", "-5", "''x", *IDS[3:]], "confidence": 0.9})
    options = PENDING | {"target_error": 0.5, "figures": False}
    filled(report(pool, **options)).write_csv("sheet.csv")
    assert report(pool, **options, data__labels="sheet.csv").labelling.groups[0].labelled == 40


@pytest.mark.parametrize("suffix", [None, "csv", "xlsx"])
def test_a_filled_sheet_of_the_second_release_gives_its_result(suffix):
    sheet = resaved(STORED / "sheet.csv", suffix) if suffix else str(STORED / "sheet.csv")
    result = report(str(STORED / "pool.csv"), method="sequential", data__labels=sheet)
    assert (result.labelling.groups[0].labelled, result.served[0].threshold) == (88, 0.9)


@pytest.mark.parametrize("answers", [["cat", "dog"], ["cat"], [f"answer {n}" for n in range(200)]])
@pytest.mark.parametrize("words", [["yes", "no"], ["Yes"]])
def test_yes_and_no_typed_into_expected_are_asked_about(answers, words):
    pool = pl.DataFrame({"id": range(200), "confidence": 0.9, "predicted": (answers * 200)[:200]})
    typed = pl.Series("expected", (words * 40)[:40])
    report(pool, method="sequential").label_next().with_columns(typed).write_csv("sheet.csv")
    options = {"method": "sequential", "data.labels": "sheet.csv"}
    (choice,) = harn_eval.evaluate(pool, options).choices
    (group,) = harn_eval.evaluate(pool, options | choice.options).selective_risk.groups
    sheet = pl.read_csv("sheet.csv")
    sheet.rename({"expected": "correct"}).write_csv("sheet.csv")
    assert choice.options == {"columns.correct": "expected"}
    assert [group] == harn_eval.evaluate(pool, options).selective_risk.groups
