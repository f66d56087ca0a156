"""Two classes from the certificate to the monitor: the label to act on, with and without `target_miss`."""

import numpy as np
import polars as pl
import pytest

import harn_eval
from harn_eval import evaluate
from harn_eval.refusal import RefusalError

EVENT = {"columns.probability": "p", "columns.outcome": "y", "figures": False}
TWO_CUTS = EVENT | {"target_miss": 0.1, "target_error": 0.2}
CLASSES = {"columns.probabilities": {"legit": "q", "fraud": "p"}, "columns.expected": "word", "figures": False}


def payments(seed=0, size=4000, hidden=0.0):
    """A calibrated model, except that a `hidden` share of the frauds scores 0.001."""
    random = np.random.RandomState(seed)
    p = random.beta(0.2, 0.8, size).round(4)
    y = random.random_sample(size) < p
    p = np.where(y & (random.random_sample(size) < hidden), 0.001, p)
    return pl.DataFrame({"p": p, "q": (1 - p).round(4), "y": y.astype(int), "word": np.where(y, "fraud", "legit")})


def decide_by_hand(rows, rule, event, other):
    flagged = pl.when(pl.col("p") >= rule.threshold).then(pl.lit(event))
    return rows.select(flagged.when(pl.col("p") < rule.clear_below).then(pl.lit(other))).to_series().to_list()


@pytest.mark.parametrize(
    ("options", "event", "other"),
    [
        (EVENT, "1", "0"),
        (EVENT | {"columns.outcome": "truth"}, "true", "false"),
        (EVENT | {"columns.outcome": "word", "columns.event": "fraud"}, "fraud", "legit"),
        (EVENT | {"columns.predicted": "answer"}, "1", "0"),
        (CLASSES | {"columns.event": "fraud"}, "fraud", "legit"),
        (CLASSES | {"columns.probabilities": {"1": "p", "0": "q"}, "columns.expected": "y"}, "1", "0"),
    ],
)
def test_every_way_to_give_the_probability_has_the_same_cuts_and_decisions(options, event, other):
    rows = payments().with_columns(truth=pl.col("y") == 1, answer=(pl.col("p") > 0.8).cast(int))
    result = evaluate(rows, options, target_miss=0.1, target_error=0.2)
    assert result.served == evaluate(rows, TWO_CUTS).served
    (rule,), (counted,), policy = result.served, result.events.groups, result.policy()
    expected, decided = decide_by_hand(rows, rule, event, other), policy.decide(rows)
    assert decided["decision"].to_list() == expected
    assert set(decided.rows()) == {(True, "accepted", event), (True, "accepted", other), (False, "between_cuts", None)}
    assert (counted.flagged, counted.cleared) == (expected.count(event), expected.count(other))
    assert rule.coverage == pytest.approx(decided["accept"].mean())
    assert policy.accepts(rows).tolist() == decided["accept"].to_list()
    assert [policy.accepts_one(row) for row in rows.iter_rows(named=True)] == decided["accept"].to_list()


def test_without_target_miss_the_decision_is_the_accepted_answer():
    rows = payments().with_columns(answer=pl.when(pl.col("p") > 0.8).then(pl.lit("fraud")).otherwise(pl.lit("legit")))
    for extra in ({}, {"fit.signals": ["p"]}, {"columns.confidence": "q"}):
        result = evaluate(rows, CLASSES | {"columns.predicted": "answer"} | extra, target_error=0.08)
        decided = pl.read_csv(harn_eval.apply(result, rows, {"output": f"applied{len(str(extra))}"}).decisions)
        assert 0 < decided["accept"].sum() < len(rows)
        assert decided["decision"].equals(decided["answer"].set(~decided["accept"], None))
        assert result.events.classes.event == "fraud"  # The rarer class.
        (counted,), (certified,) = result.events.groups, result.selective_risk.groups
        assert counted.cleared + counted.flagged == certified.recommendation.accepted
        assert counted.missed + counted.false_flags == certified.recommendation.errors
        if "fit.signals" not in extra:
            missed = decided.filter(decision="legit", word="fraud")
            assert result.events.groups[0].miss_rate == pytest.approx(len(missed) / rows["y"].sum())


def test_the_report_says_when_accepting_every_answer_hides_the_events():
    rows = {"p": [0.01] * 960 + [0.01] * 10 + [0.99] * 30, "y": [0] * 960 + [1] * 10 + [0, 1] * 15}
    (group,) = evaluate(rows, EVENT).events.groups
    assert (group.base_rate, group.miss_rate, group.false_flag_rate) == (0.025, 0.4, 0.5)
    assert group.needs_target_miss


def test_flagging_wins_where_a_budget_crosses_the_lower_cut():
    rows = payments()
    result = evaluate(rows, TWO_CUTS, budgets={"loose": 0.6}, method="staircase")
    (rule,) = result.served
    assert rule.budgets["loose"] < rule.clear_below < rule.threshold
    decisions = result.policy().decide(rows, "loose")["decision"]
    assert decisions.to_list() == np.where(rows["p"] >= rule.budgets["loose"], "1", "0").tolist()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (CLASSES, "columns.event"),
        (CLASSES | {"columns.event": "fraud", "data.normalise": False}, "data.normalise"),
        (EVENT | {"columns.confidence": "q"}, "columns.confidence"),
        (EVENT | {"slices": ["word"]}, "slices"),
        ({"columns.confidence": "p", "columns.correct": "y"}, "columns.probability"),
    ],
)
def test_target_miss_is_refused_by_name(options, named):
    refused = evaluate(payments(), options, target_miss=0.1)
    assert not refused and "target_miss" in refused.detail and named in refused.detail


def test_a_stored_tally_takes_target_miss_but_no_other_event():
    options = EVENT | {"columns.outcome": "word", "columns.event": "fraud"}
    stored = {"data.paths": [str(evaluate(payments(), options).write("plain") / "tally.parquet")]}
    again = evaluate(None, stored, target_miss=0.1, target_error=0.2)
    assert again.served == evaluate(payments(), TWO_CUTS).served
    assert (again.events.classes.event, again.events.classes.other) == ("fraud", "legit")
    assert "columns.event" in evaluate(None, stored | {"columns.event": "legit"}, target_miss=0.1).detail


def test_the_summary_has_the_lower_cut_where_nothing_is_flagged():
    result = evaluate(payments(), TWO_CUTS, target_error=0.001)
    row, (rule,) = result.summary().row(0, named=True), result.served
    assert (row["threshold"], row["clear_below"], row["coverage"]) == (None, rule.clear_below, rule.coverage)
    assert 0 < row["miss_rate"] < 0.1


def test_a_holdout_that_refutes_the_lower_cut_withdraws_the_policy():
    for hidden, holds in ((0, True), (0.2, False)):
        payments(1, hidden=hidden).write_csv("held.csv")
        result = evaluate(payments(), TWO_CUTS | {"holdout.paths": ["held.csv"]})
        assert (result.holdout.misses[0].consistent, result.holdout.groups[0].consistent) == (holds, True)
        assert result.policy().accepts(payments()).any() == holds


def test_a_sweep_over_target_miss_shares_delta(cli):
    payments().write_csv("rows.csv")
    words = ["rows.csv", "columns.probability=p", "columns.outcome=y", "target_error=0.2", "method=bonferroni"]
    assert cli("-m", *words, "target_miss=0.1,0.05", output="sweep").code == 0
    (served,) = harn_eval.load_policy("sweep/0").groups
    alone, halved = (evaluate(payments(), TWO_CUTS, method="bonferroni", delta=d).served[0] for d in (0.05, 0.025))
    assert served.clear_below == halved.clear_below < alone.clear_below


def failed_checks(baseline, rows, **keys):
    gate = evaluate(rows, TWO_CUTS | {"gate.baseline": baseline} | keys).gate
    return {finding.metric for finding in gate.findings if finding.outcome == "fail"}


def test_the_gate_fails_a_release_that_misses_more_events():
    baseline = evaluate(payments(), TWO_CUTS, model_revision="old")
    assert failed_checks(baseline, payments(1), model_revision="old") == set()
    assert {"clear_cut", "coverage"} <= failed_checks(baseline, payments(1, hidden=0.15), model_revision="old")
    # Another model brings new cuts, so only the share that they decide can fail.
    failed = failed_checks(baseline, payments(1, hidden=0.15), model_revision="new")
    assert "coverage" in failed and "clear_cut" not in failed


def test_the_gate_refuses_rows_that_cannot_test_the_baselines_cuts():
    baseline = evaluate(payments(), TWO_CUTS)
    refused = evaluate(payments(1), {"columns.confidence": "p", "columns.correct": "y", "gate.baseline": baseline})
    assert not refused and "gate.baseline: its target_miss" in refused.detail


def test_the_monitor_judges_the_miss_rate_on_fully_labelled_batches():
    result = evaluate(payments(), TWO_CUTS)
    rows = payments(1)
    decided, watched = result.policy().decide(rows)["decision"], harn_eval.monitor(result, rows)
    (group,) = watched.groups
    assert (watched.outcome, watched.notes) == ("quiet", [])
    assert (group.misses.events, group.misses.missed) == (rows["y"].sum(), rows["y"].filter(decided == "0").sum())
    assert (group.audited, group.errors) == ((decided == "1").sum(), (1 - rows["y"]).filter(decided == "1").sum())
    worse = harn_eval.monitor(result, payments(1, hidden=0.15))
    assert worse.outcome == "alarm" and worse.groups[0].misses.alarm_at and not worse.groups[0].alarm_at


@pytest.mark.slow
@pytest.mark.parametrize("target_error", [0.2, 0.001])
def test_the_pages_name_a_miss_rate_that_rose(cli, target_error):
    payments().write_csv("old.csv")
    payments(1, hidden=0.15).write_csv("new.csv")
    keys = ["columns.probability=p", "columns.outcome=y", "target_miss=0.1", f"target_error={target_error}"]
    assert "Clear a row" in cli("old.csv", *keys, output="old").page
    gated = cli("new.csv", *keys, "gate.baseline=old")
    assert "now misses" in (gated.folder / "gate.md").read_text("utf-8")
    watched = cli("mode=monitor", "run=old", "new.csv")
    assert watched.code and "events that are missed rose above 10%" in watched.stdout
    assert "## Missed events" in (watched.folder / "monitor.md").read_text("utf-8")
    assert 'accepted as "0"' in cli("mode=apply", "run=old", "new.csv").stdout


@pytest.mark.parametrize("labelled", ["cleared", "accepted", "not cleared", "most"])
def test_the_monitor_says_when_it_has_no_fully_labelled_batch(labelled):
    result, rows = evaluate(payments(), TWO_CUTS), payments(1)
    is_cleared = result.policy().decide(rows)["decision"] == "0"
    some = {
        "cleared": rows.filter(is_cleared),
        "accepted": rows.filter(is_cleared.is_not_null()),
        "not cleared": rows.filter(~is_cleared.fill_null(False)),
        "most": rows.with_columns(rows["y"].scatter(is_cleared.arg_true()[:5], None)),
    }
    watched = harn_eval.monitor(result, some[labelled])
    assert (watched.outcome, watched.groups[0].misses.events) == ("quiet", 0)
    assert "miss rate" in " ".join(watched.notes)


@pytest.mark.parametrize("score", [pl.lit(0.0), (pl.col("p") > 0.9).cast(pl.Float64)], ids=["all 0", "0 or 1"])
def test_scores_that_collapse_raise_the_alarm(score):
    watched = harn_eval.monitor(evaluate(payments(), TWO_CUTS), payments(1).with_columns(p=score))
    assert watched.outcome == "alarm" and watched.groups[0].misses.alarm_at


def test_a_group_that_clears_only_events_is_monitored_beside_a_usual_one():
    def two_groups(seed):
        p = np.random.RandomState(seed).random_sample(4000).round(4)
        backwards = pl.DataFrame({"p": p, "y": (p < 0.7).astype(int), "question_id": "a"})
        return pl.concat([backwards, payments(seed).select("p", "y", question_id=pl.lit("b"))])

    watched = harn_eval.monitor(evaluate(two_groups(0), TWO_CUTS), two_groups(1))
    assert [group.misses.events for group in watched.groups] == [
        two_groups(1).filter(question_id=name)["y"].sum() for name in "ab"
    ]
    assert watched.outcome != "alarm"


def test_an_audit_sheet_holds_flagged_rows_alone():
    result, rows = evaluate(payments(), TWO_CUTS), payments(1).drop("y", "word")
    sheet = pl.read_csv(harn_eval.apply(result, rows, {"output": "applied"}).audit)
    assert len(sheet) == 50 and sheet["p"].min() >= result.served[0].threshold
    watched = harn_eval.monitor(result, sheet.with_columns(y=0))
    assert (watched.outcome, watched.groups[0].errors, watched.groups[0].misses.events) == ("alarm", 50, 0)


def test_a_policy_of_two_cuts_refuses_rows_of_three_classes():
    rows = payments().select("y", probabilities=pl.concat_list("q", "p"))
    policy = evaluate(rows, {"columns.expected": "y"}, target_miss=0.1).policy()
    assert policy.decide([{"probabilities": [0.9999, 0.0001]}])["decision"].to_list() == ["0"]
    with pytest.raises(RefusalError, match="two classes"):
        policy.decide([{"probabilities": [0.8, 0.1, 0.1]}])
