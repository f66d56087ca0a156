import numpy as np
import polars as pl
import pytest
from release_rows import answers, blinded, cells

from harn_eval import evaluate

BARE = {"gate.noise_guard": False}


@pytest.fixture
def gated(tmp_path):
    def run(before, after, options=None):
        folder = evaluate(before, {"figures": False, "model_revision": "r1"}).write(tmp_path / "baseline")
        return evaluate(after, {"gate.baseline": folder, "model_revision": "r1"} | (options or {})).gate

    return run


def finding(gate, metric, **key):
    (found,) = [f for f in gate.findings if f.metric == metric and key.items() <= f.key.items()]
    return found


def test_an_unchanged_model_passes_and_says_what_it_could_have_seen(gated):
    gate = gated(answers(500), answers(500))
    assert (gate.outcome, gate.level, gate.identity_changes) == ("pass", 0.025, [])
    assert [f.outcome for f in gate.findings] == ["pass"] * 4
    assert 0.05 < finding(gate, "auroc").detectable < 0.15
    assert gate.replication[0].baseline == gate.replication[0].current
    assert gate.replication[0].current.errors == (~answers(500)["correct"]).sum()


@pytest.mark.parametrize(("wrong", "bare", "guarded"), [(110, "pass", "pass"), (111, "fail", "inconclusive")])
def test_ece_margin_at_its_boundary(gated, wrong, bare, guarded):
    before, after = cells((0.9, 1000, 100)), cells((0.9, 1000, wrong))
    assert finding(gated(before, after, BARE), "ece").outcome == bare
    assert gated(before, after).outcome == guarded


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


@pytest.mark.parametrize(("p_value", "outcome"), [(0.0125, "fail"), (0.0126, "inconclusive")])
def test_the_level_is_shared_among_the_margin_comparisons(gated, monkeypatch, p_value, outcome):
    monkeypatch.setattr("harn_eval.stats.permutation.Shuffler.p_value", lambda *_: p_value)
    before, after = (pl.concat([cells((0.9, 100, wrong), backend=name) for name in "ab"]) for wrong in (10, 15))
    gate = gated(before, after)
    assert (gate.level, gate.outcome) == (0.0125, outcome)


@pytest.mark.parametrize(("before", "after", "outcome"), [(199, 200, "pass"), (200, 201, "fail"), (201, 202, "pass")])
def test_the_ece_bar_fails_when_crossed_by_any_step(gated, before, after, outcome):
    gate = gated(cells((0.91, 1000, before)), cells((0.91, 1000, after)))
    assert (finding(gate, "ece_bar").outcome, gate.outcome) == (outcome, outcome)


@pytest.mark.parametrize(("before", "after", "outcome"), [(48, 49, "pass"), (49, 50, "fail"), (50, 51, "pass")])
def test_the_auroc_bar_fails_when_reached(gated, before, after, outcome):
    old, new = (cells((0.65, 60 + high, high), (0.55, 140 - high, 100 - high)) for high in (before, after))
    assert finding(gated(old, new), "auroc_bar").outcome == outcome


@pytest.mark.parametrize(("rows", "outcome"), [(30, "pass"), (29, "not_compared")])
def test_a_bar_needs_min_rows(gated, rows, outcome):
    gate = gated(cells((0.9, rows, 3)), cells((0.9, rows, 3)))
    assert (finding(gate, "ece_bar").outcome, finding(gate, "ece").outcome) == (outcome, "pass")


@pytest.mark.parametrize(("before", "outcome"), [(1000, "pass"), (1001, "inconclusive")])
def test_rows_that_fall_by_more_than_half_leave_it_undecided(gated, before, outcome):
    old, new = cells((0.9, before, 100)), cells((0.9, 500, 50))
    found = finding(gated(old, new), "ece")
    assert (found.outcome, found.baseline_rows, found.current_rows) == (outcome, before, 500)
    assert gated(old, new, BARE).outcome == "pass"


def test_a_collapse_does_not_hide_a_confirmed_regression(gated):
    assert finding(gated(cells((0.9, 3000, 300)), cells((0.9, 500, 95))), "ece").outcome == "fail"


@pytest.mark.parametrize(
    ("before", "after", "lacking", "reason"),
    [
        (0, 1, "baseline", "the baseline run has no errors"),
        (1, 0, "current", "the current run has no errors"),
        (100, 0, "both", "the baseline run has no right answers; the current run has no errors"),
    ],
)
def test_not_compared_names_the_side_and_the_reason(gated, before, after, lacking, reason):
    gate = gated(cells((0.99, 100, before)), cells((0.99, 100, after)))
    found = finding(gate, "auroc")
    assert (found.outcome, found.lacking, found.reason, gate.level) == ("not_compared", lacking, reason, 0.05)


def test_a_new_group_is_not_compared_and_a_lost_one_is_undecided(gated):
    one, both = answers(300, backend="a"), pl.concat([answers(300, backend=name) for name in "ab"])
    grown, shrunk = gated(one, both), gated(both, one)
    assert (grown.outcome, finding(grown, "ece", backend="b").lacking) == ("pass", "baseline")
    assert (shrunk.outcome, finding(shrunk, "group").key) == ("inconclusive", {"backend": "b"})


def test_nothing_compared_is_undecided_even_if_an_absolute_bar_passes(gated, tmp_path):
    pending = answers().with_columns(pl.when(pl.int_range(pl.len()) > 5).then("correct"))
    folder = evaluate(pending, {"figures": False, "data.unlabelled": "pending"}).write(tmp_path / "pending")
    gate = evaluate(answers(), {"gate.baseline": folder, "gate.min_coverage": 0}).gate
    assert (gate.outcome, finding(gate, "ece").reason) == ("inconclusive", "the baseline run has labels pending")
    assert finding(gate, "min_coverage").outcome == "pass"
    assert gated(answers(), pending, {"data.unlabelled": "pending"}).outcome == "inconclusive"


def test_matching_ids_confirm_what_unpaired_rows_cannot(gated):
    before, after = (cells((0.9, 1000, wrong)).with_row_index("id") for wrong in (100, 115))
    assert gated(before, after).outcome == "fail"
    assert gated(before, after.with_columns(pl.col("id") + 1000)).outcome == "inconclusive"
    assert gated(before.drop("id"), after).outcome == "inconclusive"


def test_one_bad_cluster_is_not_a_regression(gated):
    before = cells((0.9, 2000, 200)).with_columns(cluster=np.arange(2000) // 100)
    after = cells((0.9, 2000, 300)).with_columns(cluster=np.arange(2000) // 100 + 20)
    assert gated(before, after).outcome == "inconclusive"
    assert gated(before, after, {"columns.cluster": "none"}).outcome == "fail"
    unrecorded = finding(gated(before.drop("cluster"), after), "ece")
    assert (unrecorded.outcome, unrecorded.p_value) == ("inconclusive", None)
    assert "only one run records its clusters" in unrecorded.reason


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
    assert (group.threshold, group.accepted, group.errors, group.consistent) == (0.5, 500, wrong, holds)


def test_pending_rows_do_not_refute_the_baseline_threshold(gated):
    pending = cells((0.99, 500, 100)).with_columns(pl.col("correct").replace(False, None))
    gate = gated(cells((0.99, 500, 2)), pending, {"data.unlabelled": "pending"})
    assert (gate.baseline_thresholds.groups[0].errors, gate.baseline_thresholds.groups[0].consistent) == (0, True)


def test_a_change_of_identity_is_listed(gated):
    gate = gated(answers(200), answers(200), {"model_revision": "r2"})
    assert [(c.field, c.baseline, c.current) for c in gate.identity_changes] == [("model_revision", "r1", "r2")]
