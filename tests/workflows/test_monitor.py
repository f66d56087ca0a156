import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved

import harn_eval
from harn_eval import evaluate

OPTIONS = {"thresholds": [0.9], "figures": False}
CLEAN = cells((0.95, 1200, 5), (0.5, 300, 100))
DOCUMENTS = CLEAN.with_columns(doc=pl.int_range(1500) % 300)
STORED = Path(__file__).parents[1] / "stored" / "v1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evaluate(CLEAN, OPTIONS).write(tmp_path_factory.mktemp("run"))


def certify(rows, options=None):
    return evaluate(rows, OPTIONS | (options or {})).write("certified")


def audit(rows, wrong, **columns):
    """With rows that the policy does not accept, all wrong."""
    return cells((0.95, rows, wrong), (0.5, 9, 9), **columns)


def evidence_by_hand(batches, a=0.05, stake=1):
    """Each batch lists its units' accepted amount and loss, as shares of the cap."""
    rates, sums = np.array([odds * a / (1 - a + odds * a) for odds in (1.5, 2, 3, 5)]), 0
    for k, units in enumerate(batches, 1):
        factors = [1 + stake * (rates - a) * (loss - a * amount) / (a * (1 - a)) for amount, loss in units]
        sums = (sums + 52 / ((k + 51) * (k + 52))) * np.prod(factors, axis=0)
    return pytest.approx(sums.mean())


def last_evidence(result):
    return result.groups[0].batches[-1].evidence


@pytest.mark.parametrize(
    ("batches", "expected"),
    [([(100, 5)], 0.004263), ([(100, 15)], 7.999901), ([(50, 2), (50, 6), (50, 7), (50, 6)], 7.193098)],
)
def test_the_known_answers(cli, run, batches, expected):
    for week, batch in enumerate(batches, 8):
        saved(f"week{week}.csv", audit(*batch))
    done = cli("mode=monitor", f"run={run}", "week*.csv")
    result = json.loads((done.folder / "monitor.json").read_bytes())
    (group,) = result["groups"]
    assert (done.code, result["contract"], result["outcome"]) == (0, "harn_eval.monitor.v1", "quiet")
    assert [(batch["audited"], batch["errors"]) for batch in group["batches"]] == batches
    assert (group["alarm_at"], round(group["batches"][-1]["evidence"], 6)) == (None, expected)
    assert done.stdout.startswith("No alarm")


def test_an_alarm_stays_raised_and_leads_the_page(cli):
    run = certify(CLEAN.with_columns(model=pl.lit("<b>*")))
    for week, wrong in enumerate([2, 20, 0, 0, 0, 0, 0, 0, 0, 0], 1):
        saved(f"week{week}.csv", audit(100, wrong, model="<b>*"))
    done = cli("mode=monitor", f"run={run}", "week*.csv", "monitor.traffic=week*.csv", figures=True)
    (group,) = json.loads((done.folder / "monitor.json").read_bytes())["groups"]
    assert (done.code, group["alarm_at"], group["batches"][-1]["evidence"] < 1) == (3, "week2.csv", True)
    page = (done.folder / "monitor.md").read_text("utf-8")
    assert page.split("\n")[4].startswith("Act: the error among accepted answers rose above 5% for &lt;b&gt;\\*")
    assert "(monitor.svg)" in page
    assert "<b>*" in "".join(ElementTree.parse(done.folder / "monitor.svg").getroot().itertext())


def test_the_drifting_housing_model(cli, shared):
    words = ["columns.probability=y_pred_proba", "columns.outcome=clf_target", "target_error=0.1"]
    run = cli(shared / "drift/reference.csv", *words, "thresholds=[0.5,0.7,0.8,0.9,0.95]").folder
    done = cli("mode=monitor", f"run={run}", shared / "drift/later.csv", "time_blocks=month")
    (group,) = json.loads((done.folder / "monitor.json").read_bytes())["groups"]
    assert [(batch["audited"], batch["errors"]) for batch in group["batches"][:3]] == [(435, 19), (154, 17), (276, 68)]
    assert (done.code, group["alarm_at"]) == (3, "2021-08")


def test_time_blocks_take_the_order_of_dates_that_the_rows_prove(run):
    files = [saved(f"{n}.csv", audit(10, n, date=date)) for n, date in enumerate(["02/01/2024", "01/13/2024"])]
    (group,) = harn_eval.monitor(run, files, {"time_blocks": "month"}).groups
    assert [(batch.name, batch.errors) for batch in group.batches] == [("2024-01", 1), ("2024-02", 0)]
    assert "columns.time" in harn_eval.monitor(run, audit(10, 0), {"time_blocks": "month"}).detail


def test_groups_share_delta_and_keep_their_own_targets():
    rows = pl.concat(CLEAN.with_columns(model=pl.lit(name)) for name in "ab")
    run = certify(rows, {"groups": [{"backend": "a"}, {"backend": "b", "target_error": 0.2}]})
    a, b = harn_eval.monitor(run, pl.concat(audit(100, 20, model=name) for name in "ab")).groups
    assert (a.bar, a.alarm_at, b.alarm_at) == (40, "rows", None)
    assert b.batches[0].evidence == evidence_by_hand([[(1, 1)] * 20 + [(1, 0)] * 80], 0.2)


def filled(run, rows, week, label, options=None):
    """The rows' audit sheet, labelled from their own column."""
    rows = rows.with_row_index("id") if "id" not in rows else rows
    sheet = pl.read_csv(harn_eval.apply(run, rows, {"output": week} | (options or {})).audit)
    assert sheet.columns[-1] == label
    assert sheet[label].is_null().all()
    place = sheet["audit_id"].str.extract(r"r(\d+)").cast(pl.Int64) - 1
    return saved(f"{week}.csv", sheet.with_columns(rows[label].gather(place)))


SCORE, RIGHT = pl.col("confidence"), pl.col("correct")
LABELS = pl.when(RIGHT).then(pl.lit("x")).otherwise(pl.lit("y"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "options", "label"),
    [
        (
            {"p": SCORE, "ok": pl.when(RIGHT).then(pl.lit("good")).otherwise(pl.lit("bad"))},
            {"columns": {"confidence": "p", "correct": "ok", "correct_values": ["good"], "wrong_values": ["bad"]}},
            "ok",
        ),
        ({"conf": SCORE, "pred": pl.lit("X"), "gold": LABELS}, {"data.label_case": "ignore"}, "gold"),
        ({"probability": 1 - SCORE, "won": ~RIGHT}, {"columns.outcome": "won"}, "won"),
        ({"p": SCORE, "q": 1 - SCORE, "label": LABELS}, {"columns.probabilities": {"x": "p", "y": "q"}}, "label"),
        ({"probs": pl.concat_list(1 - SCORE, SCORE), "label": RIGHT.cast(pl.Int8)}, {}, "label"),
        ({"confidence": SCORE, "stars": RIGHT * 4 + 1}, {"columns.credit": "stars", "credit_range": [1, 5]}, "stars"),
    ],
    ids=["words", "labels", "forecast", "options", "lists", "graded"],
)
def test_a_filled_sheet_reads_as_the_labelled_rows_do(layout, options, label):
    run, rows = certify(CLEAN.select(**layout), options), audit(100, 15).select(**layout)
    sheet = filled(run, rows, "week", label, {"audit.rows": 100})
    assert [round(last_evidence(harn_eval.monitor(run, each)), 6) for each in (sheet, rows)] == [7.999901] * 2


def test_a_run_whose_labels_were_in_another_file():
    rows = CLEAN.with_row_index("id").select("id", "confidence", predicted=pl.lit("x"), truth=LABELS)
    options = {"data.labels": saved("labels.csv", rows.select("id", "truth")), "columns.expected": "truth"}
    run = certify(rows.drop("truth"), options)
    assert harn_eval.monitor(run, filled(run, rows[:20], "week", "truth")).groups[0].errors == 5


def test_partial_credit_is_partial_evidence():
    run = certify(CLEAN.select("confidence", f1=RIGHT * 1.0), {"columns.credit": "f1"})
    result = harn_eval.monitor(run, {"confidence": [0.95] * 3, "f1": [1, 0.75, 0.5]})
    assert (result.groups[0].errors, last_evidence(result)) == (0.75, evidence_by_hand([[(1, 0), (1, 0.25), (1, 0.5)]]))


@pytest.mark.parametrize(
    ("count", "units", "stake"),
    [("rows", [(3 / 5, 2 / 5), (2 / 5, 0)], 4), ("once", [(3 / 4, 2 / 4), (1, 0), (1, 1)], 1)],
)
def test_a_cluster_is_one_unit(count, units, stake):
    run = certify(DOCUMENTS, {"columns.cluster": "doc", "clusters.count": count})
    parts = [cells((0.95, 3, 2), (0.5, 1, 1), doc=1), cells((0.95, 2, 0), doc=2), cells((0.95, 6, 6), doc=3)]
    assert last_evidence(harn_eval.monitor(run, pl.concat(parts))) == evidence_by_hand([units], stake=stake)
    result = harn_eval.monitor(run, {"w1": parts[0], "w2": pl.concat(parts[:2])})
    assert [batch.audited for batch in result.groups[0].batches] == [3, 5]


def test_clusters_that_fail_together_raise_few_false_alarms():
    """Each group is a year at exactly the target. Taken as rows, most of these would raise an alarm."""
    models, weeks, random = 100, 52, np.random.default_rng(0)
    clean = pl.DataFrame({"doc": np.arange(400) // 2, "confidence": 0.95, "correct": True})
    options = {"columns.cluster": "doc", "clusters": {"count": "once"}, "target_error": 0.1}
    run = certify(clean.join(pl.DataFrame({"model": range(models)}), how="cross"), options)
    doc = np.arange(models * weeks * 5)
    documents = pl.DataFrame({"doc": doc, "model": doc % models, "week": doc // (5 * models), "confidence": 0.95})
    rows = pl.concat([documents.with_columns(correct=random.random(len(doc)) >= 0.1)] * 10)
    groups = harn_eval.monitor(run, rows, {"time_blocks": "week"}).groups
    assert {group.audited for group in groups} == {weeks * 50}
    assert sum(max(batch.evidence for batch in group.batches) >= 20 for group in groups) <= 5


def test_a_half_filled_sheet_is_refused_or_waited_for(cli, run):
    for blank in (None, "NA"):
        rows = pl.DataFrame({"confidence": [0.95] * 10 + [0.5], "correct": ["0"] * 4 + [blank] * 7})
        refusal = cli("mode=monitor", f"run={run}", saved("week.csv", rows)).refusal
        assert (refusal["reason"], refusal["rows"], "line 6" in refusal["detail"]) == ("missing_label", 6, True)
    result = harn_eval.monitor(run, "week.csv", {"data.unlabelled": "pending", "output": "page"})
    assert [(batch.audited, batch.errors, batch.unlabelled) for batch in result.groups[0].batches] == [(4, 4, 6)]
    assert last_evidence(result) == evidence_by_hand([[(1, 1)] * 4 + [(1, 0)] * 6])
    assert "Label the 6 rows still blank" in Path("page/monitor.md").read_text("utf-8")
    assert "monitor.traffic" in harn_eval.monitor(run, rows.drop("correct")).detail


def test_a_sheet_given_twice_is_refused(run):
    rows = answers(500)
    drawn = pl.read_csv(filled(run, rows, "drawn", "correct")).drop("id")
    for sheet in (drawn, rows.with_row_index("id"), rows):
        shutil.copy(saved("week1.csv", sheet), "week1 copy.csv")
        assert harn_eval.monitor(run, "week1*.csv").reason == "repeated_rows"
    assert "copy" in harn_eval.monitor(run, {"a": audit(50, 2), "b": audit(50, 2)}).notes[0]


def test_rows_with_no_code_all_count_and_a_likely_overlap_is_named(run):
    rows = audit(100, 10).with_row_index("id")
    result = harn_eval.monitor(run, {"w1": rows[:60], "w2": rows[5:]})
    assert [(batch.audited, batch.errors) for batch in result.groups[0].batches] == [(60, 10), (95, 5)]
    assert "55 of the rows have the id and the score" in result.notes[0]


def test_a_sheet_serves_its_own_budget_and_stricter_ones():
    run = certify(CLEAN, {"thresholds": [0.5, 0.9], "budgets": {"loose": 0.1}})
    main, loose = (filled(run, audit(20, 5), str(name), "correct", {"budget": name}) for name in (None, "loose"))
    assert harn_eval.monitor(run, main, {"budget": "loose"}).choices[0].options == {"budget": None}
    expected = evidence_by_hand([[(1, 1)] * 14 + [(1, 0)] * 15], 0.1)
    assert last_evidence(harn_eval.monitor(run, loose, {"budget": "loose"})) == expected
    assert harn_eval.monitor(run, loose).notes == []
    assert last_evidence(harn_eval.monitor(run, loose)) == evidence_by_hand([[(1, 1)] * 5 + [(1, 0)] * 15])


@pytest.mark.parametrize(("accepted", "alarm_at"), [(600, None), (350, "day10.csv"), (850, "day10.csv")])
def test_the_accepted_share_is_watched_without_labels(cli, run, accepted, alarm_at):
    for day, rows in ((2, 600), (3, 630), (10, accepted)):
        saved(f"day{day}.csv", cells((0.95, rows, 0), (0.5, 1000 - rows, 0)).drop("correct"))
    done = cli("mode=monitor", f"run={run}", "monitor.traffic=day*.csv", figures=True)
    (group,) = json.loads((done.folder / "monitor.json").read_bytes())["groups"]
    assert [batch["accepted"] for batch in group["traffic"]["batches"]] == [600, 630, accepted]
    assert (group["alarm_at"], group["traffic"]["alarm_at"], done.code) == (None, alarm_at, 3 if alarm_at else 0)
    assert ("share has moved" if alarm_at else "error is unchecked") in done.stdout


@pytest.mark.parametrize(
    "name", ["plain", "clustered", "options", "paired", "staircase", "gated_and_locked", "sweep/0"]
)
def test_a_run_of_the_first_release_is_applied_and_watched(name):
    mapping = json.loads((STORED / name / "report.json").read_bytes())["mapping"]
    policy = harn_eval.load_policy(STORED / name)
    served = next(group for group in policy.groups if group.threshold is not None)
    unit = {
        mapping[role]: np.arange(40) // (2 if name == "clustered" else 1)
        for role in ("cluster", "document", "id")
        if role in mapping
    }
    rows = pl.DataFrame({"n": range(40), **unit, **served.key, "confidence": 1.0, "p_A": 0.9, "p_B": 0.0})
    label = mapping.get("correct") or mapping["expected"]
    rows = rows.with_columns(pl.lit("no" if "correct" in mapping else "B").alias(label), predicted=pl.lit("A"))
    result = harn_eval.monitor(STORED / name, filled(STORED / name, rows, "week", label))
    (group,) = (group for group in result.groups if group.key == served.key)
    units = 20 if name == "clustered" else 40
    assert (group.audited, result.outcome) == (units, "alarm")
    assert group.batches[0].evidence == evidence_by_hand([[(1, 1)] * units], policy.target_error)
