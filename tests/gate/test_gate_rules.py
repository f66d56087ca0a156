from functools import partial

import numpy as np
import polars as pl
import pytest
from release_rows import answers, blinded, cells
from scipy.stats import binom

from harn_eval import evaluate
from harn_eval.gate.measures import GateCells, compute_figures
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import read_table

BARE = {"gate_bars": "bare"}


@pytest.fixture
def gated(tmp_path):
    def run(before, after, options=None, both=None):
        both = {"figures": False, "model_revision": "r1"} | (both or {})
        folder = evaluate(before, both).write(tmp_path / "baseline")
        return evaluate(after, both | {"gate.baseline": folder} | (options or {})).gate

    return run


def finding(gate, metric, **key):
    (found,) = [f for f in gate.findings if f.metric == metric and key.items() <= f.key.items()]
    return found


def test_an_unchanged_model_passes(gated):
    gate = gated(answers(500), answers(500))
    assert (gate.outcome, gate.level, gate.pooled, gate.identity_changes) == ("pass", 0.04, [], [])
    assert {f.outcome for f in gate.findings} == {"pass"}
    assert {f.metric for f in gate.findings} >= {"coverage", "error", "ece", "auroc", "ece_bar", "auroc_bar"}
    assert gate.replication[0].baseline == gate.replication[0].current
    assert gate.replication[0].current.errors == (~answers(500)["correct"]).sum()


@pytest.mark.parametrize(("wrong", "bare", "reason"), [(110, "pass", "within_limit"), (111, "fail", "within_noise")])
def test_ece_margin_at_its_boundary(gated, wrong, bare, reason):
    before, after = cells((0.9, 1000, 100)), cells((0.9, 1000, wrong))
    assert finding(gated(before, after, BARE), "ece").outcome == bare
    gate = gated(before, after)
    assert (gate.outcome, finding(gate, "ece").reason) == ("pass", reason)


@pytest.mark.parametrize(("moved", "outcome"), [(10, "pass"), (11, "fail")])
def test_auroc_margin_at_its_boundary(gated, moved, outcome):
    before, after = cells((0.9, 100, 0), (0.5, 100, 100)), cells((0.9, 100 + moved, moved), (0.5, 100 - moved, 100))
    found = finding(gated(before, after, BARE), "auroc")
    assert (found.outcome, found.baseline, found.current) == (outcome, 1, pytest.approx(1 - moved / 200))


def test_an_improvement_passes(gated):
    assert gated(blinded(answers()), answers()).outcome == "pass"


def test_a_confirmed_regression_fails(gated):
    gate = gated(answers(), blinded(answers(seed=1)))
    assert gate.outcome == "fail"
    assert [finding(gate, metric).outcome for metric in ("ece", "auroc")] == ["fail", "fail"]


def in_groups(wrong, column, groups=20):
    return pl.concat([cells((0.9, 300, wrong), **{column: f"g{n}"}) for n in range(groups)])


def test_a_small_rise_in_every_group_fails_the_pooled_check(gated):
    gate = gated(in_groups(60, "question_id"), in_groups(69, "question_id"))
    assert (gate.outcome, gate.level, {f.outcome for f in gate.findings}) == ("fail", 0.02, {"pass"})
    (error,) = [f for f in gate.pooled if f.metric == "error"]
    assert (error.outcome, error.baseline, error.current) == ("fail", pytest.approx(0.2), pytest.approx(0.23))


def test_groups_are_pooled_by_their_sizes_in_both_runs(gated):
    before = pl.concat([cells((0.9, 100, 10), question_id="a"), cells((0.9, 300, 90), question_id="b")])
    after = pl.concat([cells((0.9, 900, 90), question_id="a"), cells((0.9, 100, 30), question_id="b")])
    (error,) = [f for f in gated(before, after).pooled if f.metric == "error"]
    assert error.baseline == error.current == pytest.approx((90 * 0.1 + 75 * 0.3) / 165)


def test_rival_models_are_pooled_only_if_ids_show_what_they_share(gated):
    before, after = in_groups(60, "backend"), in_groups(69, "backend")
    gate = gated(before, after)
    assert (gate.outcome, gate.pooled, gate.level) == ("pass", [], 0.04)
    # The same 300 items for all, and new ones in the release: nine more hard items are one piece of evidence, not 20.
    items = pl.int_range(pl.len()) % 300
    gate = gated(before.with_columns(id=items), after.with_columns(id=items + 300))
    assert (gate.outcome, gate.level) == ("pass", 0.02) and gate.pooled


def test_one_bad_group_among_many_fails(gated):
    after = pl.concat([in_groups(60, "question_id", 19), cells((0.9, 300, 110), question_id="g19")])
    failed = [f for f in gated(in_groups(60, "question_id"), after).findings if f.outcome == "fail"]
    assert {f.key["question_id"] for f in failed} == {"g19"}


def test_coverage_is_the_mean_of_what_the_target_and_its_half_allow():
    rows = pl.DataFrame({"confidence": np.linspace(0.99, 0.6, 40), "correct": ~np.isin(np.arange(1, 41), [21, 39, 40])})
    (group,) = read_table(rows, study_from({})).groups
    figures = GateCells.of(group, None).measure(partial(compute_figures, target=0.05))
    assert figures["coverage"] == pytest.approx((0.95 + 0.5) / 2)
    rows = pl.concat([rows.with_columns(abstained=flag) for flag in (False, True)])
    (group,) = read_table(rows, study_from({})).groups
    figures = GateCells.of(group, None).measure(partial(compute_figures, target=0.05))
    assert figures["coverage"] == pytest.approx((0.95 + 0.5) / 4)


def test_coverage_fails_only_if_both_the_rows_and_the_certificate_lose_it(gated):
    before, grid = cells((0.99, 2000, 20), (0.96, 1000, 90), (0.5, 2000, 1000)), {"thresholds": [0.95]}
    capped = before.with_columns(pl.col("confidence").clip(upper_bound=0.9499))
    found = finding(gated(before, capped, both=grid), "coverage")
    assert (found.outcome, found.baseline, found.current) == ("fail", 0.6, 0)
    assert finding(gated(before, capped, both={"thresholds": [0.9]}), "coverage").reason == "within_limit"
    shifted = before.with_columns(pl.col("confidence") - 0.05)
    assert finding(gated(before, shifted, both=grid), "coverage").reason == "certificate_only"
    assert finding(gated(before, capped, BARE, grid), "coverage").outcome == "pass"


def test_a_pass_knows_the_rise_that_it_could_have_missed(gated):
    rows = cells((0.75, 1000, 250))
    assert finding(gated(rows, rows), "error").detectable == pytest.approx(0.067, abs=0.005)
    paired = rows.with_row_index("id")
    assert finding(gated(paired, paired), "error").detectable < 0.015
    assert finding(gated(in_clusters(rows, 200), in_clusters(rows, 200)), "error").detectable == 1


@pytest.mark.parametrize(("before", "after", "outcome"), [(199, 200, "pass"), (200, 201, "fail"), (201, 202, "pass")])
def test_the_bare_ece_bar_fails_when_crossed_by_any_step(gated, before, after, outcome):
    gate = gated(cells((0.91, 1000, before)), cells((0.91, 1000, after)), BARE)
    assert (finding(gate, "ece_bar").outcome, gate.outcome) == (outcome, outcome)


@pytest.mark.parametrize(("before", "after", "outcome"), [(48, 49, "pass"), (49, 50, "fail"), (50, 51, "pass")])
def test_the_bare_auroc_bar_fails_when_reached(gated, before, after, outcome):
    old, new = (cells((0.65, 60 + high, high), (0.55, 140 - high, 100 - high)) for high in (before, after))
    assert finding(gated(old, new, BARE), "auroc_bar").outcome == outcome


@pytest.mark.parametrize(("after", "outcome"), [(201, "pass"), (280, "fail")])
def test_a_bar_fails_only_when_crossed_beyond_noise(gated, after, outcome):
    assert finding(gated(cells((0.91, 1000, 200)), cells((0.91, 1000, after))), "ece_bar").outcome == outcome


@pytest.mark.parametrize(("rows", "outcome"), [(30, "pass"), (29, "not_compared")])
def test_a_bar_needs_min_rows(gated, rows, outcome):
    gate = gated(cells((0.9, rows, 3)), cells((0.9, rows, 3)))
    assert (finding(gate, "ece_bar").outcome, finding(gate, "ece").outcome) == (outcome, "pass")


def test_a_smaller_sample_passes_and_can_miss_more(gated):
    whole, small = (gated(cells((0.9, 2000, 200)), cells((0.9, rows, rows // 10))) for rows in (2000, 200))
    assert small.outcome == "pass" and finding(small, "error").detectable > 2 * finding(whole, "error").detectable


def test_a_collapse_does_not_hide_a_confirmed_regression(gated):
    assert finding(gated(cells((0.9, 3000, 300)), cells((0.9, 500, 95))), "ece").outcome == "fail"


@pytest.mark.parametrize(("before", "after", "lacking"), [(0, 1, "baseline"), (1, 0, "current"), (100, 0, "both")])
def test_not_compared_names_the_side_and_the_reason(gated, before, after, lacking):
    found = finding(gated(cells((0.99, 100, before)), cells((0.99, 100, after))), "auroc")
    assert (found.outcome, found.lacking, found.reason) == ("not_compared", lacking, "one_outcome")


def test_a_new_group_is_not_compared_and_a_lost_one_is_undecided(gated):
    one, both = answers(300, backend="a"), pl.concat([answers(300, backend=name) for name in "ab"])
    grown, shrunk = gated(one, both), gated(both, one)
    assert (grown.outcome, finding(grown, "group", backend="b").lacking) == ("pass", "baseline")
    assert (shrunk.outcome, finding(shrunk, "group").key) == ("inconclusive", {"backend": "b"})
    assert gated(both, one, {"gate.groups": "shared"}).outcome == "pass"
    assert gated(one, answers(300, backend="c"), {"gate.groups": "shared"}).outcome == "inconclusive"


def test_nothing_compared_is_undecided_even_if_an_absolute_bar_passes(gated, tmp_path):
    pending = answers().with_columns(pl.when(pl.int_range(pl.len()) > 5).then("correct"))
    folder = evaluate(pending, {"figures": False, "data.unlabelled": "pending"}).write(tmp_path / "pending")
    gate = evaluate(answers(), {"gate.baseline": folder, "gate.min_coverage": 0}).gate
    assert (gate.outcome, finding(gate, "ece").reason) == ("inconclusive", "no_labels")
    assert finding(gate, "min_coverage").outcome == "pass"
    assert gated(answers(), pending, {"data.unlabelled": "pending"}).outcome == "inconclusive"


def test_matching_ids_confirm_what_unpaired_rows_cannot(gated):
    before, after = (cells((0.9, 1000, wrong)).with_row_index("id") for wrong in (100, 115))
    assert gated(before, after).outcome == "fail"
    assert gated(before, after.with_columns(pl.col("id") + 1000)).outcome == "pass"
    assert gated(before.drop("id"), after).outcome == "pass"


def test_one_bad_cluster_is_not_a_regression(gated):
    before = cells((0.9, 2000, 200)).with_columns(cluster=np.arange(2000) // 100)
    after = cells((0.9, 2000, 300)).with_columns(cluster=np.arange(2000) // 100 + 20)
    assert gated(before, after).outcome == "pass"
    assert gated(before, after, {"columns.cluster": "none"}).outcome == "fail"
    unrecorded = finding(gated(before.drop("cluster"), after), "ece")
    assert (unrecorded.outcome, unrecorded.p_value) == ("inconclusive", None)
    assert unrecorded.reason == "unknown_clusters"


@pytest.mark.parametrize(("least", "outcome"), [(0.29, "pass"), (0.2901, "fail")])
def test_min_coverage_at_its_boundary(least, outcome):
    gate = evaluate(cells((0.99, 290, 0), (0.6, 710, 300)), {"gate.min_coverage": least}).gate
    assert (gate.outcome, gate.baseline_digest) == (outcome, None)


def test_no_certificate_is_no_coverage():
    assert evaluate(cells((0.6, 100, 40)), {"gate.min_coverage": 0.01}).gate.outcome == "fail"
    assert evaluate(cells((0.6, 100, 40)), {"gate.min_coverage": 0}).gate.outcome == "pass"
    assert evaluate(cells((0.6, 100, 40))).gate is None


@pytest.mark.parametrize(("flag", "outcome"), [("degenerate", "fail"), ("overconfident", "pass")])
def test_forbidden_flags(flag, outcome):
    assert evaluate(cells((0.9, 100, 10)), {"gate.forbid_flags": [flag]}).gate.outcome == outcome


@pytest.mark.parametrize(("wrong", "holds"), [(10, True), (50, False)])
def test_the_baseline_threshold_is_checked_on_the_new_rows(gated, wrong, holds):
    gate = gated(cells((0.99, 500, 2), (0.4, 100, 60)), cells((0.99, 500, wrong), (0.4, 100, 60)))
    (group,) = gate.baseline_thresholds.groups
    assert (group.threshold, group.accepted, group.errors, group.consistent) == (0.99, 500, wrong, holds)


def test_pending_rows_do_not_refute_the_baseline_threshold(gated):
    pending = cells((0.99, 500, 100)).with_columns(pl.col("correct").replace(False, None))
    gate = gated(cells((0.99, 500, 2)), pending, {"data.unlabelled": "pending"})
    assert (gate.baseline_thresholds.groups[0].errors, gate.baseline_thresholds.groups[0].consistent) == (0, True)
    found = finding(gate, "threshold")
    assert (gate.outcome, found.outcome, found.current) == ("inconclusive", "not_compared", None)


def test_a_change_of_identity_is_listed(gated):
    gate = gated(answers(200), answers(200), {"model_revision": "r2"})
    assert [(c.field, c.baseline, c.current) for c in gate.identity_changes] == [("model_revision", "r1", "r2")]


@pytest.mark.parametrize(("wrong", "reason"), [(60, "within_limit"), (67, "within_noise"), (68, "past_limit")])
def test_a_served_threshold_fails_once_refuted(gated, wrong, reason):
    assert binom.sf(67, 1000, 0.05) < 0.01 < binom.sf(66, 1000, 0.05)
    assert finding(gated(cells((0.99, 1000, 20)), cells((0.99, 1000, wrong))), "threshold").reason == reason


@pytest.mark.parametrize(("revision", "outcome"), [("r1", "fail"), ("", "fail"), ("r2", "pass")])
def test_the_threshold_of_another_model_cannot_fail_the_gate(gated, revision, outcome):
    before, after = cells((0.9, 1000, 20), (0.6, 1000, 500)), cells((0.99, 1000, 10), (0.9, 1000, 200))
    assert finding(gated(before, after, {"model_revision": revision}), "threshold").outcome == outcome


def test_budgets_and_own_targets_are_judged_as_the_baseline_served_them(gated):
    before, after = (pl.concat([cells((0.99, 3000, wrong), backend=name) for name in "ab"]) for wrong in (3, 90))
    served = {"budgets": {"act": 0.01}, "groups": [{"backend": "a", "target_error": 0.015}, {"backend": "b"}]}
    gate = gated(before, after, {"budgets": None, "groups": None, "target_error": 0.5}, served)
    assert [(f.key["backend"], f.budget, f.limit, f.outcome) for f in gate.findings if f.metric == "threshold"] == [
        ("a", None, 0.015, "fail"),
        ("a", "act", 0.01, "fail"),
        ("b", None, 0.05, "pass"),
        ("b", "act", 0.01, "fail"),
    ]


def in_clusters(rows, size):
    return rows.with_columns(cluster=pl.int_range(pl.len()) // size)


def test_a_threshold_is_judged_under_the_cluster_rule_of_its_policy(gated):
    before = in_clusters(cells((0.99, 3000, 0)), 10)
    too_large = pl.concat([before, cells((0.99, 500, 500)).with_columns(cluster=pl.lit(-1, pl.Int64))])
    found = finding(gated(before, too_large), "threshold")
    assert (found.outcome, found.current_rows, found.current) == ("pass", 3000, 0)
    few, many = (in_clusters(cells((0.99, 3000, wrong)), 10) for wrong in (200, 600))
    assert [finding(gated(before, rows), "threshold").outcome for rows in (few, many)] == ["pass", "fail"]
    unrecorded = finding(gated(before, few.drop("cluster")), "threshold")
    assert (unrecorded.outcome, unrecorded.p_value) == ("inconclusive", None)


def test_a_threshold_cannot_fail_on_another_score(gated):
    before, after = (cells((0.99, 1000, wrong)).with_columns(judge="confidence") for wrong in (20, 100))
    gate = gated(before, after, {"columns.confidence": "judge"})
    assert (finding(gate, "threshold").outcome, finding(gate, "error").outcome) == ("inconclusive", "fail")
    assert [(c.field, c.baseline, c.current) for c in gate.reading_changes] == [
        ("columns.confidence", "confidence", "judge")
    ]
    assert gate.baseline_thresholds.groups[0].consistent is None
    renamed = gated(before, after.rename({"confidence": "conf"}))
    assert (finding(renamed, "threshold").outcome, renamed.reading_changes) == ("fail", [])


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (3000, 3100, "within_limit"),
        (3000, 3101, "within_noise"),
        (1000, 1200, "past_limit"),
        (40, 79, "within_limit"),
        (40, 80, "past_limit"),
        (8, 16, "within_noise"),
        (1, 3, "within_noise"),
        (0, 9, "past_limit"),
    ],
)
def test_the_error_rate_has_a_margin_and_may_not_double(gated, before, after, reason):
    assert finding(gated(cells((0.9, 10_000, before)), cells((0.9, 10_000, after))), "error").reason == reason


@pytest.mark.parametrize(("before", "after", "outcome"), [(9, 18, "pass"), (10, 20, "fail")])
def test_a_bare_doubling_counts_from_ten_added_errors(gated, before, after, outcome):
    assert finding(gated(cells((0.9, 10_000, before)), cells((0.9, 10_000, after)), BARE), "error").outcome == outcome


@pytest.mark.parametrize("share", [0.05, 1])
@pytest.mark.parametrize("column", ["abstained", "confidence"])
def test_answers_that_turn_into_abstentions_or_blanks_fail(gated, column, share):
    before = answers().with_columns(abstained=False)
    gone = pl.int_range(pl.len()) < share * pl.len()
    after = before.with_columns(gone.alias(column) if column == "abstained" else pl.when(~gone).then(column))
    gate = gated(before, after, {"data.missing": "count", "gate.groups": "shared"})
    assert (gate.outcome, finding(gate, "unanswered").current) == ("fail", share)


@pytest.mark.parametrize(
    ("lost", "added", "outcome"), [(100, 0, "pass"), (101, 0, "inconclusive"), (300, 300, "inconclusive")]
)
def test_a_rerun_may_lose_at_most_5_percent_of_the_ids(gated, lost, added, outcome):
    before = answers(first_id=0)
    after = pl.concat([before.slice(lost), before.head(added).with_columns(pl.col("id") + 5000)])
    gate = gated(before, after)
    assert (gate.outcome, finding(gate, "rows").missing) == (outcome, lost)


def test_a_new_sample_that_shares_a_few_ids_has_lost_none(gated):
    before = answers(first_id=0)
    gate = gated(before, before.with_columns(pl.col("id") + 1800))
    assert gate.outcome == "pass" and "rows" not in {f.metric for f in gate.findings}


def test_a_classifier_that_is_judged_by_other_answers_is_undecided(gated):
    random = np.random.default_rng(0)
    chance = random.random(2000)
    rows = pl.DataFrame({"probability": chance, "outcome": random.random(2000) < chance, "predicted": chance > 0.9})
    columns = {"columns.probability": "probability", "columns.outcome": "outcome"}
    gate = gated(rows.drop("predicted"), rows, both=columns)
    assert (gate.outcome, finding(gate, "error").reason) == ("inconclusive", "read_differently")
    assert gated(rows.with_columns(predicted=chance > 0.5), rows, both=columns).outcome == "fail"


def test_a_score_that_falls_into_one_bin_fails_on_few_errors(gated):
    before = pl.concat([cells((0.95, 90, 0), (0.5, 10, 5 if n == 0 else 0), cluster=n) for n in range(8)])
    gate = gated(before, before.with_columns(confidence=0.99))
    assert [f.metric for f in gate.findings if f.outcome == "fail"] == ["one_bin"]
    flawless = before.with_columns(correct=True)
    assert gated(flawless, flawless.with_columns(confidence=0.99)).outcome == "pass"


@pytest.mark.parametrize("documents", [5, 7])
def test_a_gross_change_in_a_few_paired_documents_fails(gated, documents):
    before, after = (in_clusters(cells((0.9, 700, wrong)).reverse(), 1) for wrong in (70, 500))
    before, after = (rows.with_columns(pl.col("cluster") % documents) for rows in (before, after))
    assert finding(gated(before, after), "error").outcome == "fail"


def test_an_audit_is_not_compared_with_all_answers(gated):
    before, rows = cells((0.99, 1000, 5), (0.9, 1000, 60), (0.3, 500, 350)), cells((0.99, 300, 6), (0.9, 300, 6))
    gate = gated(before, rows)
    assert (gate.outcome, gate.only_accepted, finding(gate, "auroc").outcome) == ("inconclusive", [{}], "not_compared")
    assert gated(before, cells((0.99, 600, 90))).outcome == "fail"
    assert finding(gated(before, before.with_columns(confidence=0.99)), "auroc").outcome == "fail"


def graded(seed, worse_by=0.0, size=1500):
    random = np.random.default_rng(seed)
    loss = random.beta(1, 30, size) + worse_by
    return pl.DataFrame({"confidence": random.beta(30, 1, size), "grade": 1 - loss})


@pytest.mark.parametrize("cluster", [1, 3])
def test_graded_outcomes(gated, cluster):
    credit, before = {"columns.credit": "grade", "target_error": 0.08}, in_clusters(graded(0), cluster)
    if cluster == 1:
        before = before.drop("cluster")
    same, worse = (before.with_columns(graded(1, worse_by)) for worse_by in (0, 0.15))
    assert gated(before, same, both=credit).outcome == "pass"
    gate = gated(before, worse, both=credit)
    assert {f.metric for f in gate.findings if f.outcome == "fail"} >= {"threshold", "error", "ece"}
    assert finding(gate, "error").current == pytest.approx(1 - worse["grade"].mean(), abs=1e-3)
    assert not [f for f in gate.findings if "auroc" in f.metric]


def test_graded_rows_rank_by_their_verdicts(gated):
    before = answers().with_columns(grade=0.7)
    gate = gated(before, blinded(before), both={"columns.credit": "grade"})
    assert (finding(gate, "auroc").outcome, finding(gate, "error").outcome) == ("fail", "pass")


def test_the_labels_so_far_can_refute_a_threshold(gated):
    pending = cells((0.99, 500, 100)).with_columns(pl.when(pl.int_range(pl.len()) < 200).then("correct"))
    found = finding(gated(cells((0.99, 500, 2)), pending, {"data.unlabelled": "pending"}), "threshold")
    assert found.outcome == "fail" and found.missing == 300
