"""From the draw of an audit sheet, through a spreadsheet and a person's hands, to the monitor."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from document_traffic import simulate_alarms
from release_rows import cells, saved
from scipy.stats import chisquare
from spreadsheet import FRAGILE, resaved

import harn_eval
from harn_eval.contracts.monitor import Monitor

OPTIONS = {"thresholds": [0.9], "figures": False}
CLEAN = cells((0.95, 1200, 5), (0.5, 300, 100))
DOCUMENTS = CLEAN.with_columns(doc=pl.int_range(1500) % 300)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep"]
STORED = Path(__file__).parents[1] / "stored" / "v2" / "sheets"


def certify(rows, options=None, folder="certified"):
    return harn_eval.evaluate(rows, OPTIONS | (options or {})).write(folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return certify(CLEAN, folder=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def clustered_run(tmp_path_factory):
    """Its cap is 5, and it accepts 4 rows of a cluster."""
    return certify(DOCUMENTS, {"columns.cluster": "doc"}, tmp_path_factory.mktemp("run"))


def audited(run, rows, options=None, label="correct"):
    """The rows' sheet, labelled from their column. The folder is used again, so the monitor has only the sheet."""
    sheet = pl.read_csv(harn_eval.apply(run, rows, {"output": "week"} | (options or {})).audit, infer_schema=False)
    return sheet.with_columns(rows[label].gather(sheet["audit_id"].str.extract(r"r(\d+)").cast(int) - 1))


def week(number, wrong=0, size=50, **columns):
    """Ids start again in each week, and every score is the same."""
    return cells((0.95, size, wrong), week=number, **columns).with_row_index("id")


def history(result):
    return [[(batch.audited, batch.errors, batch.evidence) for batch in group.batches] for group in result.groups]


def errors(result):
    return [batch.errors for batch in result.groups[0].batches]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("clustered", [False, True])
def test_a_sheet_gives_the_same_result_after_a_spreadsheet_saved_it(suffix, clustered):
    groups = pl.DataFrame({"model": FRAGILE})
    run = certify(DOCUMENTS.join(groups, how="cross"), {"columns.cluster": "doc" if clustered else "none"})
    names = [*FRAGILE, *(str(4043394159092250000 + n) for n in range(43))]
    rows = cells((0.95, 50, 20)).with_columns(id=pl.Series(names), doc=pl.Series(names), date=pl.lit("2024-01-05"))
    path = saved("week1.csv", audited(run, rows.join(groups, how="cross"), {"audit.rows": 200}))
    before, after = (harn_eval.monitor(run, each) for each in (path, resaved(path, suffix)))
    assert [(group.audited, group.errors) for group in after.groups] == [(50, 20)] * len(FRAGILE)
    assert (history(after), after.notes, after.outcome) == (history(before), [], "alarm")


def test_a_quiet_result_does_not_replace_an_alarm(run, cli):
    for number, wrong in ((1, 25), (2, 0)):
        saved(f"week{number}.csv", audited(run, week(number, wrong)))
    assert cli("mode=monitor", f"run={run}", "week*.csv", output="watch").code == 3
    assert "holds an alarm" in cli("mode=monitor", f"run={run}", "week2.csv", output="watch").refusal["detail"]
    assert Monitor.model_validate_json(Path("watch/monitor.json").read_bytes()).outcome == "alarm"
    assert cli("mode=monitor", f"run={run}", "week2.csv").code == 0


@pytest.mark.parametrize(("typed", "keys"), [(["POS", "NEG"], {"data.label_map": {}}), (["yes", "no"], None)])
def test_one_sheet_of_several_is_labelled_in_other_words(typed, keys):
    rows = CLEAN.select("confidence", predicted=pl.lit("POS"), expected=pl.col("correct").cast(int))
    run, new = certify(rows, {"data.label_map": {"POS": 1, "NEG": 0}}), rows.head(50)
    saved("week1.csv", audited(run, new, label="expected"))
    words = new.with_columns(week=2, expected=pl.col("expected").replace_strict([1, 0], typed))
    saved("week2.csv", audited(run, words, label="expected"))
    refused = harn_eval.monitor(run, "week*.csv")
    assert (refused.reason, refused.detail[:17]) == ("label_mismatch", "week2.csv, line 2")
    if keys:
        assert errors(harn_eval.monitor(run, "week2.csv", keys)) == errors(harn_eval.monitor(run, "week1.csv"))


def test_a_weighted_queue_is_no_audit():
    queue = CLEAN.with_columns(weight=1 + pl.int_range(1500) % 2)
    run = certify(queue, {"columns.weight": "weight", "data.max_weight": 2})
    assert harn_eval.monitor(run, queue).reason == "not_a_sample"
    assert errors(harn_eval.monitor(run, queue.with_columns(weight=3))) == [5]
    fractions = queue.with_columns(weight=pl.format("1/{}", "weight"))
    assert harn_eval.monitor(run, fractions).reason == "not_a_sample"
    # One file for each stratum, in two formats, so that they are never read as one batch.
    queue.filter(weight=1).write_csv("stratum1.csv")
    queue.filter(weight=2).write_parquet("stratum2.parquet")
    assert harn_eval.monitor(run, "stratum*").reason == "not_a_sample"


def test_small_files_that_are_read_together_give_what_each_gives_alone(clustered_run, monkeypatch):
    """The documents' names come back each week. Over all the weeks each would be larger than the cap."""
    for number in range(1, 6):
        saved(f"week{number}.csv", week(number, wrong=number).with_columns(doc=pl.col("id") // 4))

    watch = partial(harn_eval.monitor, clustered_run, "week*.csv", {"monitor.traffic": ["week*.csv"]})
    together = watch()
    monkeypatch.setattr("harn_eval.scan.batches._ENOUGH_ROWS", 1)
    assert together == watch() and errors(together) == [1, 2, 3, 4, 5]


def test_each_row_of_a_sheet_is_named_by_its_place_in_its_own_file(run):
    for number in (1, 2):
        saved(f"week{number}.csv", week(number, size=5 * number))
    sheet = pl.read_csv(harn_eval.apply(run, "week*.csv", {"output": "both"}).audit)
    names = sheet["audit_id"].str.extract_groups(r"r(\d+)-(\w+)").struct.unnest()
    assert (names["1"].cast(int) == sheet["id"] + 1).all() and sorted(names["2"].unique_counts()) == [5, 10]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_label_that_a_spreadsheet_rewrote_with_its_answer(suffix):
    run = certify(CLEAN.select("confidence", predicted=pl.lit("x"), expected=pl.lit("x")))
    rows = pl.DataFrame({"confidence": 0.95, "predicted": ["007", "1.10", "a"], "expected": ["007", "1.10", "b"]})
    result = harn_eval.monitor(run, resaved(saved("week.csv", audited(run, rows, label="expected")), suffix))
    assert (errors(result), "'007', '1.10'" in result.notes[0]) == ([1], True)
    rows = pl.DataFrame({"confidence": 0.95, "predicted": FRAGILE[-1:], "expected": FRAGILE[-2:-1]})
    refused = harn_eval.monitor(run, resaved(saved("week.csv", audited(run, rows, label="expected")), suffix))
    assert (refused.reason, "as text" in refused.detail) == ("changed_sheet", True)


def test_yes_and_no_typed_into_expected_are_asked_about():
    run = certify(CLEAN.select("confidence", predicted=pl.lit("x"), expected=pl.lit("x")))
    rows = pl.DataFrame({"confidence": 0.95, "predicted": "x", "expected": ["yes"] * 18 + ["no"] * 2})
    sheet = audited(run, rows, label="expected")
    readings = [harn_eval.monitor(run, sheet, choice.options) for choice in harn_eval.monitor(run, sheet).choices]
    assert list(map(errors, readings)) == [[2], [20]]


def test_every_drawn_row_counts_when_ids_start_again(run):
    result = harn_eval.monitor(run, {f"w{n}": audited(run, week(n, wrong)) for n, wrong in enumerate([0, 15, 15])})
    assert (result.groups[0].audited, errors(result), result.outcome, result.notes) == (150, [0, 15, 15], "alarm", [])


def test_every_drawn_row_counts_when_one_question_is_popular(run):
    rows = week(1, 30, 100).with_columns(id=pl.when("correct").then("id").otherwise(0))
    result = harn_eval.monitor(run, audited(run, rows, {"audit.rows": 100}))
    assert (errors(result), result.outcome) == ([30], "alarm")


def test_the_same_customers_may_return_each_week(clustered_run):
    weeks = [week(n, 8 * n, 40).with_columns(doc=pl.col("id") % 10) for n in range(3)]
    sheets = {f"w{n}": audited(clustered_run, rows) for n, rows in enumerate(weeks)}
    result = harn_eval.monitor(clustered_run, sheets)
    assert (result.groups[0].audited, errors(result), result.outcome) == (120, [0, 8, 16], "alarm")
    assert history(harn_eval.monitor(clustered_run, pl.concat(sheets.values()))) == history(result)


def test_deleted_rows_are_refused_by_their_numbers(run):
    sheet = audited(run, week(1, 3))
    numbers = ", ".join(str(row + 2) for row in (~sheet["correct"]).arg_true())
    refused = harn_eval.monitor(run, saved("week.csv", sheet.filter("correct")), {"data.unlabelled": "pending"})
    assert (refused.reason, refused.rows, f"rows {numbers} of audit.csv" in refused.detail) == (
        "changed_sheet",
        3,
        True,
    )
    assert "rows 51 of" in harn_eval.monitor(run, sheet[:-1]).detail


def test_a_corrected_answer_or_a_column_sorted_alone_is_refused():
    run = certify(CLEAN.select("confidence", predicted=pl.lit("x"), expected=pl.lit("x")))
    rows = week(1, 2, predicted="x").with_columns(
        expected=pl.when("correct").then("predicted").otherwise(pl.lit("y")), text=pl.format("Question {}", "id")
    )
    sheet = audited(run, rows.drop("correct"), {"show": ["text"]}, "expected")
    refused = harn_eval.monitor(run, saved("week.csv", sheet.with_columns(predicted="expected")))
    assert (refused.reason, refused.rows) == ("changed_sheet", 2)
    assert all(f"line {row + 2}" in refused.detail for row in (sheet["expected"] == "y").arg_true())
    for name in ("id", "audit_id", "text"):
        assert (
            harn_eval.monitor(run, saved("week.csv", sheet.with_columns(pl.col(name).sort()))).reason == "changed_sheet"
        )
    assert errors(harn_eval.monitor(run, sheet.select("audit_id", "expected"))) == [2]


def test_sheets_may_be_split_joined_sorted_or_reordered(run):
    sheets = [audited(run, week(n, wrong, date=f"2024-0{n + 1}-01")) for n, wrong in enumerate([1, 0, 12])]
    expected = history(harn_eval.monitor(run, {f"w{n}": sheet for n, sheet in enumerate(sheets)}))
    joined = pl.concat(sheets)
    for audits in (
        {f"w{n}": sheet.sort("correct").select(reversed(sheet.columns)) for n, sheet in enumerate(sheets)},
        {f"w{n}{part}": sheet[start::2] for n, sheet in enumerate(sheets) for start, part in enumerate("ab")},
        [saved("alice.csv", joined[::2]), saved("bob.csv", joined[1::2])],
        joined,
        joined.reverse(),
        joined.sort("correct", "id"),
    ):
        assert history(harn_eval.monitor(run, audits)) == expected


def test_joined_sheets_with_no_times_must_stay_together(run):
    joined = pl.concat(audited(run, week(n, n)) for n in range(3))
    batches = harn_eval.monitor(run, saved("all.csv", joined)).groups[0].batches
    assert [(batch.name, batch.errors) for batch in batches] == [(f"all.csv, sheet {n + 1}", n) for n in range(3)]
    assert harn_eval.monitor(run, joined.sort("id")).reason == "unordered_batches"


def test_a_row_that_is_drawn_or_labelled_twice_counts_once(run):
    small, large = (audited(run, week(1, 10, 100), {"audit.rows": rows}) for rows in (20, 100))
    result = harn_eval.monitor(run, {"first": small, "topped up": large})
    assert (history(result), "20 of the rows repeat" in result.notes[0]) == (
        history(harn_eval.monitor(run, large)),
        True,
    )
    disputed = harn_eval.monitor(run, {"first": small.with_columns(~pl.col("correct")), "topped up": large})
    assert (disputed.reason, disputed.rows) == ("repeated_rows", 20)


def test_batches_keep_the_order_given_or_that_of_their_times(run):
    months = {name: cells((0.95, 20, n), month=name) for n, name in enumerate(MONTHS)}
    files, in_order = [saved(f"{name}.csv", rows) for name, rows in months.items()], list(range(9))
    assert errors(harn_eval.monitor(run, months)) == errors(harn_eval.monitor(run, files)) == in_order
    assert errors(harn_eval.monitor(run, pl.concat(months.values()), {"time_blocks": "month"})) == in_order
    for audits, options in (("*.csv", {}), (sorted(files), {}), ([], {"monitor.traffic": "*.csv"})):
        assert harn_eval.monitor(run, audits, options).reason == "unordered_batches"
    assert harn_eval.monitor(run, "*.csv", {"time_blocks": "month"}).reason == "unordered_batches"
    for n, (name, rows) in enumerate(months.items(), 1):
        saved(f"{name}.csv", rows.with_columns(date=pl.lit(f"15/{n}/2024")))
    result = harn_eval.monitor(run, "*.csv", {"monitor.traffic": "*.csv"})
    assert (errors(result), [batch.name for batch in result.groups[0].traffic.batches]) == (in_order, files)


def test_an_escaped_group_name_in_the_decisions_is_watched():
    rows = pl.concat(CLEAN.with_columns(model=pl.lit(name)) for name in ("+44 (UK)", "'-a"))
    run = certify(rows)
    decisions = harn_eval.apply(run, rows).decisions
    assert "'+44 (UK)" in decisions.read_text()
    result = harn_eval.monitor(run, [], {"monitor.traffic": str(decisions)})
    assert ([group.traffic.batches[0].accepted for group in result.groups], result.notes) == ([1200, 1200], [])


def test_the_known_answer_for_clusters():
    run = certify(CLEAN.with_columns(doc=pl.int_range(1500) % 150), {"columns.cluster": "doc"})
    rows = pl.concat(cells((0.95, *unit), doc=doc) for doc, unit in enumerate([(10, 10), (5, 0), (5, 1)]))
    for audit in (rows, audited(run, rows)):
        assert round(harn_eval.monitor(run, audit).groups[0].batches[0].evidence, 6) == 0.173150


def test_each_accepted_row_has_the_same_chance_whatever_its_cluster(clustered_run, monkeypatch):
    """f = 1,200 / (1,000 x 4) = 0.3, so a cluster gives at most ceil(0.3 x 5) = 2 rows."""
    rows = pl.DataFrame(
        [(doc, f"{n}/{doc % 5}") for n in range(5) for doc in range(1000) if n <= doc % 5],
        ["doc", "place"],
        orient="row",
    )
    rows = rows.with_columns(confidence=0.95, correct=True)
    options = {"audit.rows": 1200, "show": ["place"]}
    monkeypatch.setattr("harn_eval.scan.source.Source.digest", lambda *_: "0" * 64)
    sheet = audited(clustered_run, rows, options)
    assert (sheet["doc"].value_counts()["count"].max(), len(sheet)) == (2, pytest.approx(900, abs=40))
    assert (sheet["place"].n_unique(), chisquare(sheet["place"].value_counts()["count"]).pvalue > 0.01) == (15, True)
    monkeypatch.setattr("harn_eval.formats.columns.BATCH_ROWS", 700)
    assert audited(clustered_run, rows, options).equals(sheet)


def test_clusters_that_count_once_give_one_row_each_with_equal_weight():
    run = certify(DOCUMENTS, {"columns.cluster": "doc", "clusters.count": "once"})
    # Small clusters are right and wholly accepted. Large ones are wrong and half accepted, so the error is 1 / 3.
    small = pl.DataFrame({"doc": range(2000), "confidence": 0.95, "correct": True})
    large = pl.DataFrame({"doc": np.arange(20_000) // 10 + 2000, "confidence": [0.95, 0.5] * 10_000, "correct": False})
    sheet = audited(run, pl.concat([small, large]), {"audit.rows": 900})
    assert (len(sheet), sheet["doc"].n_unique()) == (900, 900)
    assert errors(harn_eval.monitor(run, sheet)) == [pytest.approx(300, abs=45)]


@pytest.mark.parametrize("name", ["plain", "once", "capped"])
def test_filled_sheets_of_the_second_release_give_their_results(name):
    stored = Monitor.model_validate_json((STORED / name / "monitor.json").read_bytes())
    result = harn_eval.monitor(STORED / name / "run", str(STORED / name / "week*.csv"))
    (before,), (after,) = history(stored), history(result)
    assert (result.groups[0].alarm_at, result.notes) == (stored.groups[0].alarm_at, [])
    # Clusters under a cap now get higher stakes, so their evidence is greater.
    compared = 2 if name == "capped" else 3
    assert np.array(after)[:, :compared] == pytest.approx(np.array(before)[:, :compared])


def test_a_sheet_of_the_second_release_whose_clusters_were_rounded_is_refused():
    sheet = pl.read_csv(STORED / "capped" / "week2.csv").with_columns(doc=pl.lit("4.04339E+18"))
    assert harn_eval.monitor(STORED / "capped" / "run", sheet).reason == "changed_sheet"


@pytest.mark.slow
@pytest.mark.parametrize("together", [0, 1])
def test_a_rise_to_20_percent_on_documents_shows_within_three_weeks(tmp_path, together):
    assert np.median(simulate_alarms(tmp_path, 40, 4, 0.2, together)) <= 3


@pytest.mark.slow
def test_documents_that_fail_whole_at_the_target_raise_few_false_alarms(tmp_path):
    """One year here, and ten in benchmarks/monitor.py."""
    assert np.isfinite(simulate_alarms(tmp_path, 40, 52, 0.05, 1)).mean() <= 0.05
