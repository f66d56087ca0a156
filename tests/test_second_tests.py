"""A sheet is no sample, and what a round of labelling tests stays as it was in the first."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from input_reading import refused, report

import harn_eval
from harn_eval.sheet_code import read_names, restore_rows
from harn_eval.store.migrations.sheets import upgrade_labels

SCORES = np.random.RandomState(0).random_sample(2000).round(4)
# Right above 0.5 and wrong below, so a threshold of 0 accepts rows of which half are wrong.
LABELLED = pl.DataFrame({"id": range(2000), "confidence": SCORES, "other": SCORES**2, "correct": SCORES > 0.5})
LABELLED = LABELLED.with_columns(tier=pl.col("id") % 2, site=pl.col("id") // 2)
POOL = LABELLED.drop("correct")
TOP, IN_TURN = {"data__unlabelled": "pending", "data__label_batch": 200}, {"method": "sequential"}


def filled(sheet, name="sheet.csv"):
    sheet = sheet.with_columns(correct=LABELLED["correct"].gather(sheet["id"].cast(int)))
    sheet.write_csv(name)
    return sheet


def labelled(result):
    return sum(group.labelled for group in result.labelling.groups)


@pytest.mark.parametrize("options", [TOP, IN_TURN])
def test_the_rows_of_a_sheet_certify_nothing(options):
    sheet = filled(report(POOL, **options).label_next())
    report(LABELLED).write("earlier")
    refused(sheet, "not_a_sample", "data.labels")
    refused(sheet, "not_a_sample", gate__baseline="earlier")
    asked = POOL.filter(pl.col("id").is_in(sheet["id"].cast(int).implode()))
    refused(asked, "changed_pool", data__labels="sheet.csv")
    certificate = harn_eval.selective_risk_report(asked, {"data.labels": "sheet.csv", "thresholds": [0]})
    assert certificate.reason == "changed_pool"
    assert harn_eval.monitor("earlier", "sheet.csv").reason == "not_a_sample"


@pytest.mark.parametrize("options", [TOP, IN_TURN])
def test_a_sheet_may_be_merged_into_its_pool(options):
    sheet = filled(report(POOL, **options).label_next())
    merged = POOL.join(sheet.drop("confidence").cast({"id": int}), on="id", how="left")
    assert labelled(report(merged, **options)) == len(sheet)
    refused(merged.filter(pl.col("confidence") > 0.3), "changed_pool", **options)


def test_an_audit_certifies_nothing_by_way_of_a_gate_a_tally_or_a_join():
    """It is too small for the gate to tell from its scores alone."""
    run = report(LABELLED, thresholds=[0.5], target_error=0.5).write("earlier")
    audit = filled(pl.read_csv(harn_eval.apply(run, POOL, {"audit.rows": 8}).audit))
    options = {"thresholds": [0], "target_error": 0.5}
    gated = report(audit, gate__baseline="earlier", **options)
    assert [(rule.threshold, rule.reason) for rule in gated.policy().groups] == [(None, "accepted_rows_only")]
    assert gated.gate.outcome == "inconclusive" and "mode=monitor" in gated.to_markdown()
    refused(str(gated.write("gated") / "tally.parquet"), "not_a_sample", **options)
    refused(audit.select("id", "confidence"), "not_a_sample", data__labels="sheet.csv", **options)
    assert labelled(report(POOL, data__labels="sheet.csv", **TOP)) == 8


@pytest.mark.parametrize(
    ("first", "change", "named"),
    [
        (IN_TURN, {"seed": 2}, "the seed"),
        (IN_TURN, {"target_error": 0.1}, "a target"),
        (IN_TURN, {"target_error": 0.1, "model_revision": "r1"}, "a target"),
        (IN_TURN, {"budgets": {"loose": 0.1}}, "a target"),
        (IN_TURN, {"delta": 0.1}, "delta"),
        (IN_TURN, {"columns__confidence": "other"}, "the scores"),
        (IN_TURN, {"group_by": ["tier"]}, "the groups"),
        (IN_TURN, {"columns__cluster": "site"}, "clusters"),
        (IN_TURN, TOP | {"method": "staircase"}, "the method"),
        (TOP | {"method": "bonferroni"}, {"grid": "fine"}, "the grid"),
        (TOP, {"grid": "fine"}, "the method"),
        (TOP, {"target_error": 0.1}, "a target"),
    ],
)
def test_a_change_after_the_first_labels_is_refused(first, change, named):
    blank = report(POOL, **first).label_next()
    blank.write_csv("blank.csv")
    assert labelled(report(POOL, **first | change, data__labels="blank.csv")) == 0
    sheet = filled(blank)
    refused(POOL, "changed_plan", named, "pool_check", **first | change, data__labels="sheet.csv")
    sheet.drop("pool_check").write_csv("own.csv")
    assert labelled(report(POOL, **first | change, data__labels="own.csv")) == len(sheet)


@pytest.mark.parametrize(
    ("first", "change"),
    [
        (IN_TURN, {"data__label_batch": 7, "grid": "fine", "slices": ["tier"], "model_revision": "r1"}),
        (IN_TURN, {"columns__confidence": "other", "model_revision": "another model"}),
        (IN_TURN | {"columns__cluster": "site"}, {"clusters__count": "rows"}),
        (TOP | {"method": "bonferroni"}, {"target_error": 0.1, "delta": 0.1, "seed": 2}),
        (TOP, {"seed": 2}),
    ],
)
def test_a_change_that_costs_nothing_is_free(first, change):
    sheet = filled(report(POOL, **first).label_next())
    saved_again = POOL.reverse().with_columns(pl.col("confidence") * (1 + 2e-16))
    assert labelled(report(saved_again, **first | change, data__labels="sheet.csv")) == len(sheet)


def test_the_answers_of_another_model_can_share_the_labels():
    POOL.write_csv("a.csv")
    POOL.with_columns(confidence="other").write_csv("b.csv")
    filled(report("a.csv", **TOP).label_next())
    assert labelled(report("b.csv", **TOP, data__labels="sheet.csv")) == 200


def test_the_rows_that_fit_the_score_stay_the_same():
    options = IN_TURN | {"fit__signals": ["confidence"], "fit__paths": "fitting.csv"}
    others = LABELLED.with_columns(pl.col("id") + 2000)
    others.head(500).write_csv("fitting.csv")
    sheet = filled(report(POOL, **options).label_next())
    assert labelled(report(POOL, **options, data__labels="sheet.csv")) == len(sheet)
    others.write_csv("fitting.csv")
    refused(POOL, "changed_plan", "the scores", **options, data__labels="sheet.csv")


def test_a_sweep_goes_on_whole(cli):
    POOL.write_csv("pool.csv")
    study, swept = ("pool.csv", "method=sequential"), ("-m", "seed=1,2")
    first = cli(*study, *swept).folder
    for job in "01":
        filled(pl.read_csv(first / job / "label_next.csv"), f"sheet{job}.csv")
    study = (*study, "data.labels=sheet*.csv")
    again = cli(*study, *swept)
    assert (again.code, cli("mode=verify", f"run={again.folder / '0'}").code) == (0, 0)
    assert cli(*study, "seed=2").refusal["reason"] == "changed_plan"
    assert cli(*study, "-m", "seed=2,3").code == 2


def test_labels_that_are_typed_into_the_pool_are_held_to_the_round_in_output(cli):
    POOL.write_csv("pool.csv")
    study = ("pool.csv", "method=sequential")
    assert cli(*study, "seed=2", output="round").code == cli(*study, output="round").code == 0
    asked = pl.read_csv(Path("round/label_next.csv"))["id"].implode()
    LABELLED.with_columns(correct=pl.when(pl.col("id").is_in(asked)).then("correct")).write_csv("pool.csv")
    assert cli(*study, "seed=2", output="round").refusal["reason"] == "changed_plan"
    assert cli(*study, output="round").code == 0
    LABELLED.head(1000).write_csv("pool.csv")
    assert cli(*study, "seed=2", output="round").code == 0


@pytest.mark.parametrize("options", [TOP, IN_TURN])
def test_labels_do_not_move_the_mark(options):
    """They split cells of equal scores, and bring the answers that a backend never gave."""
    both = pl.concat([POOL.with_columns(backend=pl.lit("a")), POOL.head(1000).with_columns(backend=pl.lit("b"))])
    pool = both.with_columns(pl.col("confidence").round(1), predicted=pl.lit("x"))
    options = options | {"columns__cluster": "site", "data__missing": "count", "data__label_batch": 41}
    first = report(pool, **options).label_next()
    first.with_columns(expected=pl.lit("x")).write_csv("sheet.csv")
    second = report(pool, **options, data__labels="sheet.csv")
    assert second.selective_risk.rows > len(pool)
    assert set(read_names(second.label_next(), "pool_check")) == set(read_names(first, "pool_check"))


@pytest.mark.parametrize("name", ["Pool Check", "POOL_CHECK", "pool-check"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_sheet_is_known_however_its_mark_is_saved(name, dtype):
    sheet = filled(report(POOL, **TOP).label_next())
    refused(sheet.cast({"pool_check": dtype}).rename({"pool_check": name}), "not_a_sample")


def test_an_audit_is_known_however_its_mark_is_named():
    run = report(LABELLED, thresholds=[0.5], target_error=0.5).write("earlier")
    audit = filled(pl.read_csv(harn_eval.apply(run, POOL, {"audit.rows": 80}).audit)).rename({"audit_id": "Audit ID"})
    refused(audit, "not_a_sample", "mode=monitor")
    twice = {"first": audit.drop("id"), "second": audit.drop("id")}
    plain = {name: rows.rename({"Audit ID": "audit_id"}) for name, rows in twice.items()}
    assert harn_eval.monitor(run, twice) == harn_eval.monitor(run, plain)


def test_a_sheet_may_stand_beside_the_rest_of_its_pool():
    sheet = filled(report(POOL, **TOP).label_next())
    rest = POOL.filter(~pl.col("id").is_in(sheet["id"].cast(int).implode())).with_columns(correct=None)
    rest.write_csv("rest.csv")
    assert labelled(report(["sheet.csv", "rest.csv"], **TOP)) == len(sheet)
    rest.head(500).write_csv("rest.csv")
    refused(["sheet.csv", "rest.csv"], "changed_pool", **TOP)


@pytest.mark.parametrize("name", ["pool.csv", "saved again.csv"])
@pytest.mark.parametrize("decimals", [6, 9])
def test_a_pool_whose_scores_were_rounded_is_the_same_pool(name, decimals):
    pool = POOL.with_columns(pl.col("confidence").sqrt())
    pool.write_csv("pool.csv")
    sheet = filled(report("pool.csv", **IN_TURN).label_next())
    pool.write_csv(name, float_precision=decimals)
    assert labelled(report(name, **IN_TURN, data__labels="sheet.csv")) == len(sheet)
    refused(name, "changed_plan", "a target", **IN_TURN, data__labels="sheet.csv", target_error=0.1)


def test_models_are_told_apart_by_their_folders():
    for folder, column in (("a", "confidence"), ("b", "other")):
        Path(folder).mkdir()
        POOL.with_columns(confidence=column).write_csv(f"{folder}/answers.csv")
    filled(report("a/answers.csv", **TOP).label_next())
    assert labelled(report("b/answers.csv", **TOP, data__labels="sheet.csv")) == 200


@pytest.mark.parametrize("digits", [16, 17, 18, 19])
def test_a_long_id_comes_back_from_the_number_that_a_workbook_made_of_it(digits):
    name = "4043394159092251234"[:digits]
    number = float(name[:15].ljust(digits, "0"))
    old_sheet = pl.DataFrame({"id": [f"{number:.0f}"], "pool_check": [f"pool-01234567/{name}"]})
    assert restore_rows(upgrade_labels(old_sheet, "pool_check"), "pool_check", str)["id"].to_list() == [name]
