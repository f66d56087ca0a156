"""Totals, means and the worth of the policy."""

import polars as pl
import pytest
from release_rows import cells, saved

import harn_eval

ROWS = cells((0.99, 750, 0), (0.4, 250, 100))
NUMBER = pl.int_range(1000)
# Each of 100 documents has its own cost on all ten of its rows: 1, 2, 1, 2...
REPEATED = ROWS.with_columns(document=NUMBER % 100, cost=1 + NUMBER % 2)


def cost_of(rows, **options):
    report = harn_eval.evaluate(rows, options)
    return report.cost.groups[0], report.to_markdown()


def test_rows_and_their_review():
    cost, page = cost_of(ROWS.with_columns(cost=0.01 + NUMBER % 2 * 0.02), review={"cost": 2})
    assert (cost.total, cost.per_answer) == pytest.approx((20, 0.02))
    assert (cost.with_policy, cost.reviewing_all) == pytest.approx((20 + 250 * 2, 20 + 1000 * 2))
    assert "cost 520.00** under this policy, against 2,020.00" in page.partition("\n## ")[0]
    assert harn_eval.evaluate(ROWS).cost is None


def test_review_can_be_priced_alone():
    cost, page = cost_of(ROWS, review={"cost": 2})
    assert (cost.total, cost.with_policy) == (None, 500) and "Review of 1,000 answers costs 500.00" in page


def test_a_repeated_cost_has_both_totals_until_the_study_says_which():
    cost, page = cost_of(REPEATED)
    assert (cost.total, cost.per_answer, cost.readings) == (None, None, pytest.approx({"row": 1500, "document": 150}))
    assert "1,500.00 if it is each row's and 150.00 if it is each document's" in page
    assert cost_of(REPEATED, data={"cost_per": "row"})[0].total == 1500
    cost = cost_of(REPEATED, data={"cost_per": "document"})[0]
    assert (cost.total, cost.per_document, cost.per_answer) == pytest.approx((150, 1.5, 0.15))


def test_a_document_in_several_files_is_paid_for_once_and_the_tally_remembers(cli):
    run = cli(saved("a.csv", REPEATED[:500]), saved("b.csv", REPEATED[500:].with_columns(other=1)))
    again = cli(run.folder / "tally.parquet", "data.cost_per=document")
    assert again.report["cost"]["groups"][0]["total"] == pytest.approx(150)
    assert cli("mode=verify", f"run={run.folder}").code == 0


def test_a_cost_that_varies_or_stands_once_in_a_document_is_summed():
    varying = REPEATED.with_columns(cost=pl.when(NUMBER == 999).then(7).otherwise("cost"))
    assert cost_of(varying)[0].total == 1505
    assert "differs within one" in harn_eval.evaluate(varying, {"data.cost_per": "document"}).detail
    once = cost_of(REPEATED.with_columns(cost=pl.when(NUMBER < 100).then("cost")))[0]
    assert (once.total, once.per_answer) == pytest.approx((150, 0.15))


def test_the_runs_of_a_benchmark_are_paid_for_once_even_if_they_fail(save_records):
    run = {"resolved": {"arm": "a"}, "success": True, "calibration_curve": {"valueTally": {"0.9": [7, 5], "1": [3, 3]}}}
    runs = [
        run | {"doc": "a", "cost": 2},
        run | {"doc": "a", "cost": 3},
        run | {"doc": "b", "cost": 4, "success": False},
    ]
    cost = cost_of(save_records("s.json", {"rows": runs}))[0]
    assert (cost.total, cost.excluded_runs, cost.per_run, cost.per_answer) == pytest.approx((9, 4, 3, 0.45))


@pytest.mark.parametrize("name", ["cost", "cost_usd"])
def test_the_cost_of_a_document_is_shared_among_its_fields(save_records, name):
    for number in range(3):
        save_records(f"truth/{number}.json", {"a": 1, "b": 2})
        scores = [{key: {"confidence": 0.9} for key in "ab"}]
        save_records(
            f"out/{number}.json", {"inference_result": {"a": 1, "b": 2}, "explainability_info": scores, name: 4}
        )
    assert cost_of("out", data={"truth": "truth"})[0].per_document == 4
    by_field = harn_eval.evaluate("out", {"data.truth": "truth", "group_by": ["field"]})
    assert [group.total for group in by_field.cost.groups] == [6, 6]
