"""The certificate on dependent and on graded rows, through to the rows that its policy accepts."""

import numpy as np
import polars as pl
import pytest
from made_answers import certified, evaluated
from scipy.stats import beta

from harn_eval import RefusalError, evaluate
from harn_eval.certificate.design import SamplingDesign
from harn_eval.certificate.methods.staircase import CHAIN
from harn_eval.study.options import study_from

ONE_TEST = {"thresholds": [0.9], "target_error": 0.2}
MIXED = [(40, 10, 8, 0), (15, 20, 20, 1), (5, 40, 40, 4)]


def documents(*kinds, first=0, role="document", score=0.95):
    """From (how many, size, accepted, wrong)."""
    units = [kind[1:] for kind in kinds for _ in range(kind[0])]
    return pl.DataFrame(
        {role: first + number, "confidence": score if row < accepted else 0.5, "correct": row >= wrong}
        for number, (size, accepted, wrong) in enumerate(units)
        for row in range(size)
    )


def graded(*kinds):
    return {
        "confidence": [0.95] * sum(n for n, _ in kinds),
        "grade": [1.0 - loss for n, loss in kinds for _ in range(n)],
    }


@pytest.mark.parametrize(
    ("kinds", "clusters", "bound", "accepted", "errors"),
    [
        ([(3, 20, 20, 20), (97, 20, 20, 0)], {"max_rows": 20}, 0.075711, 2000, 60),
        ([(60, 20, 20, 1), (40, 20, 20, 0)], {"max_rows": 20}, 0.058926, 2000, 60),
        (MIXED, {"max_rows": 40}, 0.167686, 820, 35),
        (MIXED, {}, 0.170743, 820, 35),
        (MIXED, {"max_rows": 20}, 0.112404, 620, 15),
        (MIXED, {"count": "once"}, 0.078847, 820, 35),
    ],
)
def test_known_answers_on_clusters(kinds, clusters, bound, accepted, errors):
    rows = documents(*kinds)
    report = evaluated(rows, clusters=clusters, **ONE_TEST)
    found = report.selective_risk.groups[0].recommendation
    assert found.error_upper_bound == pytest.approx(bound, abs=1e-6)
    assert (found.accepted, found.errors, found.coverage) == (accepted, errors, accepted / len(rows))
    assert report.policy().accepts(rows.drop("correct")).sum() == accepted


@pytest.mark.parametrize(
    ("kinds", "bound"),
    [([(90, 0), (8, 0.25), (2, 1)], 0.082453), ([(50, 0.1)], 0.152340), ([(1, 0), (1, 0.25), (1, 0.5)], 0.734335)],
)
def test_known_answers_on_grades(kinds, bound):
    (found,) = certified(graded(*kinds), columns={"credit": "grade"}, **ONE_TEST).groups[0].candidates
    assert found.error_upper_bound == pytest.approx(bound, abs=1e-6)
    assert found.errors == pytest.approx(sum(n * loss for n, loss in kinds))


def test_grades_of_0_and_1_get_the_binomial_bound():
    (found,) = certified(graded((193, 0), (7, 1)), columns={"credit": "grade"}, **ONE_TEST).groups[0].candidates
    assert found.error_upper_bound == pytest.approx(beta.ppf(0.95, 8, 193), abs=1e-6)


def test_graded_rows_are_described_by_their_mean_credit():
    report = evaluated(graded((90, 0), (10, 0.9)), columns={"credit": "grade"})
    described, (curve,) = report.calibration.groups[0], report.risk_coverage.groups
    assert (described.accuracy, described.expected_calibration_error, curve.risk) == pytest.approx((0.91, 0.04, 0.09))
    assert described.brier == pytest.approx(0.9 * 0.05**2 + 0.1 * 0.85**2)
    assert (described.auroc, report.review) == (None, None) and "grade" in described.ranking_left_out


def test_graded_rows_that_also_say_right_or_wrong_have_an_auroc():
    rows = {"confidence": [0.9, 0.8, 0.7, 0.6], "grade": [1, 0.2, 0.9, 0.5], "correct": [True, False, True, False]}
    report = evaluated(rows, columns={"credit": "grade"})
    assert (report.calibration.groups[0].auroc, report.review.groups[0].errors) == (0.75, 2)
    assert report.calibration.groups[0].accuracy == pytest.approx(0.65)


def test_long_documents_that_are_worse_certify_nothing():
    assert not certified(documents((300, 2, 2, 0), (6, 200, 200, 60)), grid="standard").groups[0].recommendation


def test_an_id_that_counts_once_has_no_cap():
    report = evaluated(documents(*MIXED, role="id"), **ONE_TEST, clusters={"count": "once"})
    assert report.selective_risk.groups[0].recommendation.error_upper_bound == pytest.approx(0.078847, abs=1e-6)
    assert report.policy().accepts({"confidence": [0.95] * 99, "id": [1] * 99}).all()


def test_a_cluster_over_the_cap_is_reviewed_whole():
    policy = evaluated(documents(*MIXED), **ONE_TEST).policy()
    new = documents((1, 41, 30, 0), (1, 40, 30, 0)).sample(fraction=1, shuffle=True, seed=0)
    assert new.filter(policy.accepts(new))["document"].to_list() == [1] * 30


def test_a_cap_that_was_not_declared_needs_the_cluster_column():
    with pytest.raises(RefusalError, match="document"):
        evaluated(documents(*MIXED), **ONE_TEST).policy().accepts({"confidence": [0.95]})
    declared = evaluated(documents(*MIXED), clusters={"max_rows": 40}, **ONE_TEST).policy()
    assert declared.accepts({"confidence": [0.95]}).tolist() == [True] == [declared.accepts_one({"confidence": 0.95})]
    with pytest.raises(RefusalError, match="whole cluster"):
        evaluated(documents(*MIXED), **ONE_TEST).policy().accepts_one({"confidence": 0.95, "document": 1})


def test_documents_of_one_row_vouch_for_no_longer_one():
    report = evaluated(documents((100, 1, 1, 0)), **ONE_TEST)
    assert report.selective_risk.groups[0].recommendation.error_upper_bound == pytest.approx(1 - 0.05**0.01, abs=1e-6)
    assert report.policy().accepts({"confidence": [0.95] * 3, "document": [1, 1, 2]}).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "options", [{"clusters.max_rows": 5, "clusters.count": "once"}, {"clusters.max_rows": 5, "columns.cluster": "none"}]
)
def test_a_cap_that_could_not_apply_is_refused(options):
    assert evaluate(documents(*MIXED), options).reason == "invalid_options"


def test_where_the_cap_is_the_obstacle_the_advice_names_one_that_works():
    rows = documents((200, 10, 10, 0), (2, 400, 400, 0))
    report = evaluated(rows)
    assert report.selective_risk.groups[0].advice.smaller_cap == 10 and "clusters.max_rows=10" in report.to_markdown()
    assert evaluated(rows, clusters={"max_rows": 10}).selective_risk.groups[0].recommendation.accepted == 2000


def test_the_chain_is_the_fine_grid():
    assert sorted(CHAIN) == study_from({"grid": "fine"}).thresholds


@pytest.mark.parametrize(
    ("count", "score", "threshold"),
    [(43, 0.99, 0.0), (42, 0.99, None), (42, 1.0, None), (62, 0.5, 0.0), (61, 0.5, None)],
)
def test_the_chain_spends_its_shares_and_hands_them_on(count, score, threshold):
    """Clean clusters pass at 0.9^n: 0.99 has 37/160 of delta, and 0.5 has 5/160."""
    (group,) = certified(
        documents((count, 3, 3, 0), score=score), method="staircase", target_error=0.1, clusters={"max_rows": 3}
    ).groups
    assert (group.multiplicity, getattr(group.recommendation, "threshold", None)) == ("fallback_chain", threshold)


@pytest.mark.parametrize(("bad", "consistent"), [(3, True), (20, False)])
def test_a_holdout_is_tested_by_cluster_and_only_on_what_is_served(bad, consistent):
    documents((bad, 20, 20, 20), (30, 20, 20, 0), (1, 500, 500, 500), first=1000).write_csv("held.csv")
    (check,) = evaluated(documents(*MIXED), holdout={"paths": "held.csv"}, **ONE_TEST).holdout.groups
    assert (check.accepted, check.errors, check.consistent) == (20 * bad + 600, 20 * bad, consistent)


def test_budgets_and_sweeps_use_the_same_bound(cli):
    documents(*MIXED).write_csv("rows.csv")
    words = ("rows.csv", "thresholds=[0.9]", "target_error=0.2", "budgets={tight:0.12}")
    run = cli(*words, "-m", "clusters.max_rows=20,40")
    alone = cli(*words, "clusters.max_rows=20", "delta=0.025").report["selective_risk"]["groups"][0]
    joint = type(run)(0, "", "", run.folder / "0").report["sweep"]
    assert (joint["families"], joint["groups"][0]["joint_recommendation"]) == (2, alone["recommendation"])
    assert joint["groups"][0]["joint_budgets"] == alone["budgets"]


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
def test_each_declared_group_may_have_its_own_target(method):
    rows = [
        {"predicted": answer, "expected": answer if row >= 12 else "other", "confidence": 0.9}
        for answer in ("approve", "deny")
        for row in range(600)
    ]
    groups = [{"predicted": "approve", "target_error": "1%"}, {"predicted": "deny"}]
    report = evaluated(rows, group_by=["predicted"], groups=groups, method=method)
    assert [(g.target_error, bool(g.recommendation)) for g in report.selective_risk.groups] == [
        (0.01, False),
        (0.05, True),
    ]
    assert report.policy().accepts({"predicted": ["approve", "deny"], "confidence": [0.9, 0.9]}).tolist() == [
        False,
        True,
    ]
    assert "(target 1%)" in report.to_markdown()


def test_loss_says_that_it_certifies_nothing(cli):
    pl.DataFrame(graded((90, 0), (10, 0.9))).with_columns(correct=True).write_csv("rows.csv")
    run = cli("rows.csv", "loss=grade")
    assert "does not bear on the certificate" in run.page and "risk curves only" in run.stdout


@pytest.mark.shared
def test_translations_graded_by_chrf(shared):
    options = {
        "columns": {"credit": "chrf"},
        "credit_range": [0, 100],
        "thresholds": [0, 0.9, 0.95],
        "target_error": 0.41,
    }
    groups = evaluated(shared / "translation" / "chrf.csv", group_by=["model_id"], **options).selective_risk.groups
    by_model = {group.key["model_id"]: group for group in groups}
    ((name, found),) = [(name, group.recommendation) for name, group in by_model.items() if group.recommendation]
    assert (name, found.threshold, found.accepted) == ("claude-opus-4-6", 0.9, 365)
    assert (found.errors / 365, found.error_upper_bound) == pytest.approx((0.377780, 0.402814), abs=1e-6)
    assert by_model["gemini-2.5-pro"].advice.smallest_target == pytest.approx(0.415603, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"clusters.max_rows": 3}, {"target_miss": 0.2}])
def test_counting_equal_clusters_gives_the_bounds_of_summing_each(monkeypatch, options):
    random = np.random.default_rng(3)
    document = np.repeat(np.arange(3000), random.integers(1, 6, 3000))
    score = random.random(len(document)).round(2)
    rows = pl.DataFrame({"document": document, "p": score, "y": random.random(len(score)) < score})
    roles = {"columns.probability": "p", "columns.outcome": "y"} if "target_miss" in options else {}
    rows = rows if roles else rows.rename({"p": "confidence", "y": "correct"})

    def figures():
        report = evaluate(rows, {"target_error": 0.2, **options, **roles})
        return report.selective_risk.groups[0].recommendation, report.events

    count_clusters, calls = SamplingDesign._count_clusters, []
    monkeypatch.setattr(SamplingDesign, "_count_clusters", lambda *given: calls.append(1) or count_clusters(*given))
    counted = figures()
    monkeypatch.setattr(SamplingDesign, "_count_clusters", SamplingDesign._sum_clusters)
    summed = figures()
    assert calls and counted[0].threshold is not None and counted[0].threshold == summed[0].threshold
    assert counted[0].error_upper_bound == pytest.approx(summed[0].error_upper_bound, rel=1e-7)
    if roles:
        assert counted[1].groups[0].cleared == summed[1].groups[0].cleared > 0
