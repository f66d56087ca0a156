"""A fitted score through a run's life: stored, verified, served, held out, gated, swept and labelled."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from signal_rows import SIGNALS, fitted, signal_rows, written

import harn_eval
from harn_eval import RefusalError, load_policy
from harn_eval.cli.main import main
from harn_eval.formats.memory import read_rows
from harn_eval.policy.decide import Decider

INDEX = pl.int_range(pl.len())
ROWS, OTHERS, NEW = signal_rows(3000), signal_rows(1000, 1), signal_rows(1000, 2)
FIT = ("fit.signals=[logit,topic]", "target_error=0.1")


def verifies(run):
    return run.code == 0 and main(["mode=verify", f"run={run.folder}"]) == 0


def test_a_run_verifies_reruns_from_its_tallies_and_stores_no_text(cli):
    aside = (f"fit.paths={written('fit.csv', OTHERS)}", f"holdout.paths={written('new.csv', NEW)}")
    for more in ((), aside):
        run = cli(written("rows.csv", ROWS), *FIT, *more, figures=not more)
        assert verifies(run), run.stderr
        assert "score fitted from logit and topic" in run.stdout
        assert not any(b"secret" in path.read_bytes() for path in run.folder.rglob("*.*"))
        assert pl.String not in pl.read_parquet(run.folder / "tally.parquet").dtypes
        stored = [f"fit.paths={run.folder / 'fitting.parquet'}"] if more else []
        again = cli(run.folder / "study.yaml", run.folder / "tally.parquet", *stored)
        assert again.report["report_digest"] == run.report["report_digest"]


def test_a_tally_without_the_signals_is_refused(cli):
    plain = cli(written("rows.csv", ROWS))
    assert "without the signals" in cli(plain.folder / "tally.parquet", *FIT).refusal["detail"]


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
def test_the_policy_accepts_the_very_rows_that_were_certified(method):
    """Coarse signals put many rows exactly on the threshold."""
    rows, others = (table.with_columns(pl.col("logit").round(), model=INDEX % 2) for table in (ROWS, OTHERS))
    groups = [{"model": 0, "target_error": 0.15}, {"model": 1}]
    options = {"fit.paths": written("fit.csv", others), "budgets": {"act": 0.07}, "groups": groups, "group_by": "model"}
    result = fitted(rows, method=method, **options)
    policy, signals = load_policy(result.write("run")), rows.select("model", *SIGNALS)
    for budget in (None, "act"):
        accepted = policy.accepts(signals, budget)
        assert [policy.accepts_one(row, budget) for row in signals.to_dicts()] == accepted.tolist()
        for group in result.selective_risk.groups:
            found = group.budgets[budget].recommendation if budget else group.recommendation
            own = rows.filter(accepted).filter(model=int(group.key["model"]))
            assert (len(own), (~own["correct"]).sum()) == (found.accepted, found.errors)


def test_one_row_agrees_with_many_and_seldom_asks_the_boundary(monkeypatch):
    policy, asked, decide = fitted(ROWS, [*SIGNALS, "confidence"]).policy(), [], Decider.decide
    rows = NEW.to_dicts()
    odd = [None, "", "NA", "3.5", " 3,5", 3, True, np.float32(0.1), float("nan"), float("inf"), 1e300, "high"]
    rows += [row | {"logit": cell} for cell in odd for row in rows[:3]]
    rows += [row | {"topic": cell} for cell in (None, "SECRET-SUMS ", "new", 1.0) for row in rows[:3]]
    expected = [policy.accepts([row])[0] for row in rows[1000:]]
    expected = [*policy.accepts(NEW), *expected]
    monkeypatch.setattr(Decider, "decide", lambda self, batch: asked.append(1) or decide(self, batch))
    assert [policy.accepts_one(row) for row in rows] == expected
    assert len(asked) < 40


def test_margin_and_entropy_are_signals():
    share = 1 / (1 + (-pl.col("logit").abs()).exp())
    rows = ROWS.select(p=share, q=(1 - share) * 0.6, r=(1 - share) * 0.4, expected=pl.col("correct").not_() * 1)
    options = {"columns.probabilities": {"0": "p", "1": "q", "2": "r"}, "target_error": 0.2}
    result = fitted(rows, ["confidence", "margin", "entropy"], **options)
    policy, new = result.policy(), rows.drop("expected")
    assert [term.signal for term in policy.fit.groups[0].terms] == ["confidence", "entropy", "margin"]
    assert policy.accepts(new).mean() == pytest.approx(result.served[0].coverage, abs=0.03)
    assert [policy.accepts_one(row) for row in new.head(30).to_dicts()] == policy.accepts(new.head(30)).tolist()


def test_rows_that_lack_a_signal_are_refused():
    policy, row = fitted(ROWS).policy(), {"logit": 9.0, "confidence": 1.0}
    for decide in (policy.accepts_one, lambda one: policy.accepts([one])):
        with pytest.raises(RefusalError, match="topic"):
            decide(row)


def test_a_row_that_was_missing_is_never_accepted():
    rows = ROWS.with_columns(confidence=pl.when(INDEX % 10 > 0).then("confidence"))
    policy, row = fitted(rows, **{"data.missing": "count"}).policy(), {"logit": 9.0, "topic": "secret-sums"}
    assert [policy.accepts_one(row | {"confidence": cell}) for cell in (0.5, None)] == [True, False]
    with pytest.raises(RefusalError, match="confidence"):
        policy.accepts_one(row)


def test_an_unseen_value_is_reviewed_unless_rare_values_were_common(cli):
    new = {"logit": [9.0, 9.0, None], "topic": ["secret-sums", "never seen", "secret-sums"]}
    result = fitted(ROWS)
    assert result.policy().accepts(new).tolist() == [True, False, False]
    applied = cli("mode=apply", f"run={result.write('run')}", written("new.csv", pl.DataFrame(new)))
    assert "2 of the rows have a signal's value that no fitting row had" in applied.stdout
    with_tail = ROWS.with_columns(topic=pl.when(INDEX % 5 > 0).then("topic").otherwise("t" + INDEX.cast(pl.String)))
    assert fitted(with_tail).policy().accepts(new).tolist() == [True, True, False]


def test_audits_are_drawn_and_monitored_by_the_fitted_score(cli):
    run = cli(written("rows.csv", ROWS.drop("confidence")), *FIT)
    applied = cli("mode=apply", f"run={run.folder}", written("new.csv", NEW.select(SIGNALS)))
    accepted = load_policy(run.folder).accepts(NEW)
    assert pl.read_csv(applied.folder / "decisions.csv")["accept"].to_list() == accepted.tolist()
    sheet = pl.read_csv(applied.folder / "audit.csv")
    quiet, alarm = (harn_eval.monitor(run.folder, sheet.with_columns(correct=right)) for right in (True, False))
    assert (quiet.outcome, alarm.outcome, alarm.groups[0].batches[0].audited) == ("quiet", "alarm", 50)
    assert harn_eval.monitor(run.folder, NEW).groups[0].batches[0].audited == accepted.sum()


def test_the_holdout_is_scored_as_the_policy_scores_it():
    result = fitted(ROWS, **{"holdout.paths": written("new.csv", NEW)})
    (check,), accepted = result.holdout.groups, NEW.filter(result.policy().accepts(NEW))
    assert (check.accepted, check.errors, check.consistent) == (len(accepted), (~accepted["correct"]).sum(), True)


@pytest.mark.parametrize("naming", [{}, {"id": pl.col("logit")}], ids=["unnamed", "ids"])
def test_rows_that_were_to_be_set_aside_must_not_overlap(naming):
    rows, others = (table.drop("confidence").with_columns(**naming) for table in (ROWS, OTHERS))
    mixed, part = written("mixed.csv", pl.concat([others, rows.head(300)])), written("part.csv", others.head(300))

    def reason(**paths):
        return harn_eval.evaluate(rows, {"fit.signals": SIGNALS} | {f"{k}.paths": v for k, v in paths.items()}).reason

    assert reason(fit=mixed) == "fit_overlap"
    assert reason(fit=written("others.csv", others), holdout=part) == "fit_overlap"
    assert reason(holdout=mixed) == "holdout_overlap"


def test_a_holdout_of_the_fitting_rows_is_refused():
    rows = ROWS.with_columns(id=INDEX)
    options = {"fit.signals": SIGNALS, "fit.share": 0.99, "holdout.paths": written("h.csv", rows.head(3))}
    assert harn_eval.evaluate(rows, options).reason == "holdout_overlap"


def test_the_gate_tries_the_baseline_with_its_own_score(cli):
    old = cli(written("rows.csv", ROWS), *FIT)
    gated = (*FIT, f"gate.baseline={old.folder}")
    same = cli("rows.csv", *gated)
    assert verifies(same) and same.report["gate"]["outcome"] == "pass"
    (check,) = same.report["gate"]["baseline_thresholds"]["groups"]
    assert check["accepted"] == old.report["selective_risk"]["groups"][0]["recommendation"]["accepted"]

    # The new fit learns that the logit has turned around. The policy that is being served does not know.
    turned = cli(written("turned.csv", ROWS.with_columns(logit=3 - pl.col("logit"))), *gated)
    assert turned.report["served"][0]["coverage"] > 0.5
    assert [f["metric"] for f in turned.report["gate"]["findings"] if f["outcome"] == "fail"] == ["threshold"]
    assert "topic" in cli("rows.csv", f"gate.baseline={old.folder}").refusal["detail"]


@pytest.mark.parametrize("by", ["slices=[shop]", "composition_by=[shop]", "time_blocks=shop"])
def test_a_gated_run_verifies_where_only_the_fitting_rows_of_its_baseline_have_some_value(cli, by):
    shop = pl.when(INDEX < 30).then(pl.format("rare{}", INDEX)).otherwise(pl.format("shop{}", INDEX % 2))
    old = cli(written("rows.csv", ROWS.with_columns(shop=shop)), *FIT, by)
    assert verifies(cli("rows.csv", *FIT, by, f"gate.baseline={old.folder}"))


def test_a_plain_baseline_meets_the_raw_confidence(cli):
    old = cli(written("rows.csv", ROWS), "target_error=0.2")
    gated = (*FIT, f"gate.baseline={old.folder}", f"fit.paths={written('fit.csv', OTHERS)}")
    (check,) = cli("rows.csv", *gated).report["gate"]["baseline_thresholds"]["groups"]
    assert check["accepted"] == load_policy(old.folder).accepts(ROWS).sum() > 0
    assert "columns.confidence" in cli("rows.csv", *gated, "columns.confidence=none").refusal["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("swept", "families"),
    [
        ("fit.signals=[logit],[logit,topic],[]", 3),
        ("fit.signals=[topic,logit],[logit,topic]", 1),
        ("fit.share=0.3,0.4", 2),
        ("seed=1,2", 2),
        ("fit.paths=a.csv,b.csv", 2),
        ("grid=standard,coarse", 2),
        ("target_error=0.1,0.2", 2),
        ("target_error=0.1,0.2 method=bonferroni", 1),
    ],
)
def test_a_sweep_pays_for_each_score(cli, swept, families):
    written("a.csv", OTHERS), written("b.csv", NEW)
    run = cli("-m", written("rows.csv", ROWS), *([] if "signals" in swept else FIT[:1]), *swept.split())
    assert run.code == 0, run.stdout + run.stderr
    assert json.loads((run.folder / "summary.json").read_bytes())["families"] == families


def test_signals_are_part_of_a_plan(cli):
    Path("study.yaml").write_text(f"data: {{paths: [{written('rows.csv', ROWS)}]}}\nfit: {{signals: [logit]}}\n")
    assert main(["study.yaml", "mode=declare"]) == 0
    assert cli("study.yaml").report["plan"]["status"] == "declared"
    assert cli("study.yaml", FIT[0], "fit.share=0.4").report["plan"]["deviations"] == ["fit.share", "fit.signals"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bonferroni", "sequential"])
@pytest.mark.parametrize("named", [True, False])
def test_labels_are_asked_for_by_a_score_that_other_rows_fitted(method, named):
    pool = ROWS.with_columns(model=INDEX % 2, **{"id": INDEX} if named else {})
    others = OTHERS.with_columns(model=INDEX % 2, **{"id": -1 - INDEX} if named else {})
    options = {"method": method, "data.unlabelled": "pending", "data.label_batch": 400}
    answers, sheets = written("pool.csv", pool.drop("correct")), []
    assert "fit.paths" in harn_eval.evaluate(answers, options | {"fit.signals": SIGNALS}).detail
    options["fit.paths"] = written("fit.csv", others)
    for number in range(2):
        sheet = fitted(answers, **options, **{"data.labels": sheets}).label_next()
        row = sheet["id"].cast(int) if named else sheet["source_row"] - 1
        sheets.append(written(f"labels{number}.csv", sheet.with_columns(correct=pool["correct"].gather(row))))
    result = fitted(answers, **options, **{"data.labels": sheets})
    accepted = pool.filter(result.policy().accepts(pool))
    assert len(accepted) > 900 and accepted["correct"].mean() > 0.9
    assert main(["mode=verify", f"run={result.write('run')}"]) == 0


def test_slices_are_of_the_certifying_rows_and_costs_of_all():
    result = fitted(ROWS.with_columns(cost=0.5), slices="topic")
    (sliced,), (costed,) = result.slices.groups, result.cost.groups
    assert sum(value.rows for value in sliced.values) == result.fit.certifying_rows
    assert sum(value.accepted for value in sliced.values) == result.selective_risk.groups[0].recommendation.accepted
    assert (costed.total, costed.per_answer, costed.rows_without) == (1500, 0.5, 0)


def test_a_confidence_that_is_a_signal_is_still_checked_when_served():
    policy = fitted(ROWS.rename({"confidence": "stated"}), ["stated"], **{"columns.confidence": "stated"}).policy()
    with pytest.raises(RefusalError, match="not a probability"):
        policy.accepts_one({"stated": 85})


def test_the_page_shows_both_scores_and_what_was_left_out(cli):
    small = OTHERS.head(20).with_columns(model=pl.lit("small"))
    rows = pl.concat([ROWS.with_columns(model=pl.lit("large")), small]).with_columns(same=1)
    run = cli(written("rows.csv", rows), "fit.signals=[logit,topic,same]", "target_error=0.1", figures=True)
    large = run.report["fit"]["groups"][0]
    for name in ("raw", "fitted"):
        assert any(f"| {name} |" in line and f"{large[name]['auroc']:.3f}" in line for line in run.page.splitlines())
    for phrase in ("only the fitted score is certified", "left out: constant", "**: too few rows", "fit.svg"):
        assert phrase in run.page
    assert "raw confidence" in (run.folder / "figures" / "fit.svg").read_text("utf-8")


@pytest.mark.slow
def test_a_grid_that_is_named_is_used_though_it_is_the_default_one(cli):
    standard = list(fitted(ROWS, **{"fit.signals": []}).study["thresholds"])
    Path("named.yaml").write_text("defaults: [{grid: standard}]\nfit: {signals: [logit]}")
    Path("silent.yaml").write_text("fit: {signals: [logit]}")
    rows = written("rows.csv", ROWS)
    named = [(*FIT, "grid=standard"), (*FIT, f"thresholds={standard}"), ("named.yaml",)]
    silent = [FIT, (*FIT, "assurance=strict"), ("silent.yaml",), ("named.yaml", "~grid")]
    for words in named + silent:
        run = cli(*words, rows)
        assert (run.report["fit"]["groups"][0]["thresholds"] == standard) == (words in named) and verifies(run)
    for options in ({"grid": "standard"}, {"thresholds": standard}, {}, {"assurance": "strict"}):
        assert fitted(ROWS, **options).fit.own_grid == ("standard" not in str(options) and "thresholds" not in options)
    assert cli("silent.yaml", rows, "fit.signals=none").report["study"]["thresholds"] == standard


@pytest.mark.parametrize("without", [[], ["confidence"]])
def test_errors_are_listed_by_the_score_that_the_policy_uses(cli, without):
    rows = signal_rows(8000).drop(without).with_columns(backend=INDEX % 2)
    run = cli(written("a.csv", rows.head(5000)), written("b.csv", rows.tail(3000)), *FIT, "show=[topic]")
    decider = Decider(load_policy(run.folder))
    (batch,) = read_rows(rows, decider.reader.request())
    wrong = rows.with_columns(decider.decide(batch).rows["score"], place=INDEX + 1).filter(~pl.col("correct"))
    expected = wrong.sort("score", descending=True, maintain_order=True).head(1000)
    listed = pl.read_csv(run.folder / "errors.csv")
    assert len(wrong) > len(listed) and listed["fitted_score"].to_list() == expected["score"].to_list()
    assert (listed["row"] + 5000 * (listed["file"] == "b.csv").cast(int)).to_list() == expected["place"].to_list()
    assert listed.columns == ["file", "row", "fitted_score", *["confidence"] * (not without), "backend", "topic"]
