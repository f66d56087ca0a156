"""A weighted sample certifies its population, and weights that cannot be used are refused by name."""

import numpy as np
import polars as pl
import pytest
from made_answers import certified, evaluated
from scipy.stats import binom

import harn_eval
from harn_eval.stats import gaffke

WEIGHTED = {"columns.weight": "w", "thresholds": [0.9]}


def strata(*parts, **columns):
    """Rows with a confidence of 0.9, from strata of (weight, rows, how many of them are wrong)."""
    rows = {
        "w": [float(weight) for weight, size, _ in parts for _ in range(size)],
        "correct": [row >= wrong for _, size, wrong in parts for row in range(size)],
    }
    return pl.DataFrame(rows | {name: list(values) for name, values in columns.items()}).with_columns(confidence=0.9)


def every_stratum_drawn(rows):
    return WEIGHTED | {"data.max_weight": rows["w"].max()}


def only_candidate(rows, **options):
    ((candidate,),) = (group.candidates for group in certified(rows, **every_stratum_drawn(rows) | options).groups)
    return candidate


def refusal(rows, **options):
    result = harn_eval.evaluate(rows, WEIGHTED | options)
    assert result.kind == "refused"
    return result


def test_two_strata_give_the_known_error_and_bound():
    rows = strata((4, 100, 1), (1, 200, 12))
    result = evaluated(rows, **WEIGHTED, **refusal(rows).choices[0].options)
    (group,), (calibration,) = result.selective_risk.groups, result.calibration.groups
    (candidate,) = group.candidates
    assert (calibration.accuracy, candidate.error) == pytest.approx((0.973333, 0.026667), abs=1e-6)
    assert candidate.error_upper_bound == pytest.approx(0.053175, abs=1e-6)
    assert (group.max_weight, group.independent_rows, candidate.accepted, candidate.errors) == (4, 300, 300, 13)
    assert not group.recommendation
    # The bound meets the target exactly at the level of the known p-value.
    at_p_value = only_candidate(strata((4, 100, 1), (1, 200, 12)), delta=0.074034)
    assert at_p_value.error_upper_bound == pytest.approx(0.05, abs=1e-6)


def test_two_strata_with_no_error_give_the_known_bound():
    assert only_candidate(strata((4, 40, 0), (1, 80, 0))).error_upper_bound == pytest.approx(0.048408, abs=1e-6)


def test_a_few_heavy_errors_stop_a_certificate_that_the_rows_would_get():
    rows = strata((0.8, 490, 0), (9.5, 10, 10))
    assert only_candidate(rows, **{"columns.weight": "none", "data.max_weight": None}).certified
    candidate = only_candidate(rows)
    assert not candidate.certified and candidate.error == pytest.approx(95 / 487)


def test_coverage_is_of_the_population_and_counts_abstentions():
    rows = strata((5, 200, 0), (1, 200, 0), abstained=[False] * 300 + [True] * 100)
    rows = rows.with_columns(confidence=pl.when(pl.col("w") == 5).then(0.9).otherwise(0.5))
    result = evaluated(rows, **every_stratum_drawn(rows))
    assert (result.served[0].coverage, result.selective_risk.groups[0].recommendation.accepted) == (
        pytest.approx(5 / 6),
        200,
    )
    assert result.policy().accepts([{"confidence": 0.9, "abstained": False}]).all()


def test_a_count_adds_labels_and_a_weight_does_not():
    counted = pl.DataFrame({"w": [4, 4, 1, 1], "correct": [False, True] * 2, "n": [1, 99, 12, 188]})
    candidate = only_candidate(counted.with_columns(confidence=0.9), **{"columns.count": "n"})
    assert candidate == only_candidate(strata((4, 100, 1), (1, 200, 12)))
    assert "both name 'w'" in refusal(strata((4, 100, 1)), **{"columns.count": "w"}).detail


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("0", "not above 0"),
        ("-2", "not above 0"),
        ("", "is blank"),
        ("inf", "finite"),
        ("heavy", "finite"),
        ("1e99", "1e30"),
    ],
)
def test_a_weight_must_be_a_positive_number(cell, cause):
    rows = strata((4, 50, 0), (1, 50, 0)).with_columns(pl.col("w").cast(pl.String))
    rows[7, "w"] = cell
    detail = refusal(rows).detail
    assert cause in detail and "column 'w'" in detail


@pytest.mark.parametrize("drawn", [[(1, 600, 0)], [(2, 300, 0), (1, 600, 0)]])
def test_a_sample_that_missed_its_heaviest_stratum_certifies_nothing(drawn):
    """The population also has rows of weight 3,000, all of them wrong."""
    assert "data.max_weight" in refusal(strata(*drawn)).detail
    assert not only_candidate(strata(*drawn), **{"data.max_weight": 3000}).certified


def test_a_rare_largest_weight_is_asked_about():
    assert not refusal(strata((4, 4, 0), (1, 200, 0))).choices
    assert "data.max_weight" in refusal(strata((4, 4, 0), (1, 200, 0))).detail
    declared = only_candidate(strata((4, 4, 0), (1, 200, 0)), **{"data.max_weight": 4})
    assert (
        declared.error_upper_bound
        < only_candidate(strata((4, 4, 0), (1, 200, 0)), **{"data.max_weight": 40}).error_upper_bound
    )
    assert only_candidate(strata((4, 5, 0), (1, 200, 0))).error_upper_bound < declared.error_upper_bound


def test_one_heavy_document_is_no_stratum():
    rows = strata((4, 10, 0), (1, 200, 0), document=np.arange(210) // 10)
    assert "data.max_weight" in refusal(rows).detail
    assert not refusal(rows).choices


def test_a_declared_largest_weight_covers_a_stratum_that_gave_no_rows():
    assert "data.max_weight" in refusal(strata((1, 100, 0))).detail
    assert only_candidate(strata((1, 100, 0)), **{"data.max_weight": 1}).certified
    assert not only_candidate(strata((1, 100, 0)), **{"data.max_weight": 50}).certified


def test_a_declared_largest_weight_must_be_the_largest_and_needs_weights():
    assert (
        "is below a weight that the rows have, 4"
        in refusal(strata((4, 9, 0), (1, 9, 0)), **{"data.max_weight": 3}).detail
    )
    assert (
        "needs columns.weight" in refusal(strata((1, 9, 0)), **{"columns.weight": "none", "data.max_weight": 3}).detail
    )


def test_a_group_that_missed_the_heavy_stratum_still_pays_for_it():
    rows = strata((50, 20, 0), (1, 200, 0), (1, 100, 0), lang=["en"] * 220 + ["fr"] * 100)
    english, french = certified(rows, **every_stratum_drawn(rows), group_by=["lang"]).groups
    assert (english.max_weight, french.max_weight) == (50, 50)
    assert not french.recommendation


def test_groups_that_are_the_strata_are_uniform_samples():
    rows = strata((50, 100, 0), (1, 100, 0), lang=["en"] * 100 + ["fr"] * 100)
    _, uniform = refusal(rows, group_by=["lang"]).choices
    groups = certified(rows, **WEIGHTED | uniform.options, group_by=["lang"]).groups
    assert [(group.max_weight, group.bound, bool(group.recommendation)) for group in groups] == [
        (None, "clopper_pearson", True)
    ] * 2


def test_a_cluster_is_one_unit_of_at_most_its_cap_times_the_largest_weight():
    rows = strata((3, 100, 2), (1, 200, 0), document=np.arange(300) // 2)
    units = gaffke.Units(np.array([6, 6, 2]), np.array([6, 0, 0]), np.array([1, 49, 100]), 6.0)
    assert only_candidate(rows, **{"clusters.max_rows": 2}).error_upper_bound == pytest.approx(
        gaffke.upper_bound(units, 0.05)
    )
    # A cap that is read off the sample costs the most favourable cluster, which is a heavy one.
    units = gaffke.Units(units.accepted, units.loss, np.array([1, 48, 100]), 6.0)
    assert only_candidate(rows).error_upper_bound == pytest.approx(gaffke.upper_bound(units, 0.05))


@pytest.mark.parametrize("role", ["document", "id"])
def test_weights_that_differ_within_a_cluster_are_refused(role):
    rows = strata((3, 100, 0), (1, 100, 0), **{role: np.arange(200) % 100})
    refused = refusal(rows)
    assert f"100 of the 100 values of `{role}`" in refused.detail
    assert only_candidate(rows, **refused.choices[0].options).accepted == 200


def test_a_repeated_id_counts_once_with_its_weight():
    once = strata((4, 100, 1), (1, 200, 12), id=range(300))
    assert only_candidate(pl.concat([once, once])).error_upper_bound == pytest.approx(0.053175, abs=1e-6)


def test_a_pending_row_counts_as_wrong_with_its_weight():
    rows = strata((4, 100, 1), (1, 200, 12), id=range(300)).with_columns(correct=pl.when("correct").then(True))
    result = evaluated(rows, **every_stratum_drawn(rows), **{"data.unlabelled": "pending"})
    assert result.selective_risk.groups[0].candidates[0].error_upper_bound == pytest.approx(0.053175, abs=1e-6)
    assert (result.labelling.groups[0].pending, result.labelling.groups[0].labels_at_most) == (13, 13)


def test_a_holdout_is_judged_by_its_weights(cli):
    strata((4, 300, 0), (1, 300, 0), id=range(600)).write_csv("rows.csv")
    strata((20, 10, 10), (1, 400, 0), id=range(1000, 1410)).write_csv("heavy.csv")
    strata((20, 200, 0), (1, 100, 100), id=range(1000, 1300)).write_csv("light.csv")
    weighted = "columns.weight=w", "data.max_weight=4"
    runs = [cli("rows.csv", *weighted, f"holdout.paths=[{name}.csv]") for name in ("heavy", "light")]
    checks = [run.report["holdout"]["groups"][0] for run in runs]
    assert [(check["consistent"], check["errors"]) for check in checks] == [(False, 10), (True, 100)]
    assert [check["weighted_error"] for check in checks] == pytest.approx([200 / 600, 100 / 4100])


def test_tallies_of_strata_add_up_to_the_weighted_sample(cli):
    heavy, light = strata((4, 100, 1), id=range(100)), strata((1, 200, 12), id=range(100, 300))
    for name, rows in {"heavy": heavy, "light": light, "whole": pl.concat([heavy, light])}.items():
        rows.write_csv(f"{name}.csv")
    heavy, light = (cli(f"{name}.csv", "columns.weight=w", "data.max_weight=4") for name in ("heavy", "light"))
    whole = cli("whole.csv", "columns.weight=w", "data.max_weight=4")
    tallies = [str(run.folder / "tally.parquet") for run in (heavy, light)]
    assert cli(*tallies, "data.max_weight=4").report["report_digest"] == whole.report["report_digest"]

    uniform = str(cli("light.csv", "columns.weight=none").folder / "tally.parquet")
    assert "200 rows have no weight" in cli(tallies[0], uniform).refusal["detail"]
    assert "without the columns.weight" in cli(uniform, "columns.weight=w").refusal["detail"]
    assert "made with weights" in cli(*tallies, "columns.weight=none").refusal["detail"]
    assert "only one of the holdout" in cli(tallies[0], f"holdout.paths=[{uniform}]").refusal["detail"]


def test_the_weights_may_come_with_the_labels(cli):
    rows = strata((4, 100, 1), (1, 200, 12), id=range(300))
    rows.select("id", "confidence").write_csv("answers.csv")
    rows.select("id", "correct", "w").write_csv("labels.csv")
    report = cli("answers.csv", "data.labels=[labels.csv]", "columns.weight=w", "data.max_weight=4").report
    assert report["calibration"]["groups"][0]["accuracy"] == pytest.approx(0.973333, abs=1e-6)


def test_a_gate_goes_by_the_weights_and_needs_them_in_both_runs(cli):
    # The sample's error falls from 10% to 5%, while the population's rises from 1.8% to 9.1%.
    strata((10, 500, 0), (1, 500, 100)).write_csv("old.csv")
    strata((10, 500, 50), (1, 500, 0)).write_csv("new.csv")
    baseline = f"gate.baseline={cli('old.csv', 'columns.weight=w', 'data.max_weight=10').folder}"
    gate = cli("new.csv", "columns.weight=w", "data.max_weight=10", baseline).report["gate"]
    findings = {finding["metric"]: finding for finding in gate["findings"]}
    for finding in (findings["error"], findings["threshold"]):
        assert (finding["outcome"], finding["current_rows"]) == ("fail", 1000)
        assert (finding["baseline"], finding["current"]) == pytest.approx((100 / 5500, 500 / 5500))
    assert "only the baseline is weighted" in cli("new.csv", "columns.weight=none", baseline).refusal["detail"]


def weighted_by(column, max_weight):
    return {"columns.weight": column, "data.max_weight": None if column == "none" else max_weight}


def draw_oversampled(random, size, easy_error, hard_error):
    """Half of the population is easy, and an easy row is three times as likely to be drawn."""
    is_easy = random.random_sample(size) < 0.75
    correct = random.random_sample(size) >= np.where(is_easy, easy_error, hard_error)
    return {"confidence": np.full(size, 0.9), "correct": correct, "w": np.where(is_easy, 1.0, 3.0)}


@pytest.mark.slow
@pytest.mark.parametrize("clustered", [False, True])
def test_false_certificates_stay_within_delta_when_easy_rows_are_oversampled(clustered):
    """The population errs 5.05% of the time, so every certificate is false. Each group is a draw, at the level 0.05."""
    random, draws, size = np.random.RandomState(5), 1000, 400
    rows = pl.DataFrame(draw_oversampled(random, draws * size, 0.001, 0.1) | {"draw": np.arange(draws * size) // size})
    if clustered:  # Hard documents are the long ones, and their rows are all right or all wrong.
        rows = pl.DataFrame(draw_oversampled(random, draws * size, 0.0015, 0.075) | {"draw": rows["draw"]})
        rows = rows.with_row_index("document")
        rows = pl.concat([rows, rows.filter(pl.col("w") == 3)])

    def share_certified(column):
        certificates = []
        for _, part in rows.group_by(pl.col("draw") // 10, maintain_order=True):
            options = WEIGHTED | weighted_by(column, 3) | {"group_by": ["draw"], "delta": 0.5}
            certificates += [bool(group.recommendation) for group in certified(part, **options).groups]
        return np.mean(certificates)

    assert 0.005 < share_certified("w") <= 0.05
    assert share_certified("none") > 0.2


def most_errors_certified(quotas, weights, heavy_errors):
    """The most errors in the light stratum that still certify 5%, or -1."""

    def passes(light_errors):
        counts = [heavy_errors, quotas[0] - heavy_errors, light_errors, quotas[1] - light_errors]
        units = gaffke.Units(np.repeat(weights, 2), np.outer(weights, [1, 0]).ravel(), np.array(counts), weights[0])
        return gaffke.p_value(units, 0.05) <= 0.05

    return next((errors for errors in range(quotas[1] + 1) if not passes(errors)), quotas[1] + 1) - 1


@pytest.mark.parametrize("ratio", [1.05, 2, 4, 20])
@pytest.mark.parametrize("quotas", [(59, 5), (40, 80), (100, 200), (300, 50)])
def test_false_certificates_stay_within_delta_under_fixed_quotas(quotas, ratio):
    """An exact sum, over every way to share an error of 5% between two strata. The theorem does not cover quotas."""
    weights = np.array([ratio, 1.0])
    shares = weights * quotas / (weights @ quotas)
    heavy_errors = np.arange(quotas[0] + 1)
    most = [most_errors_certified(quotas, weights, errors) for errors in heavy_errors]
    assert most[0] >= 0 or weights @ quotas < 59 * ratio
    for light_rate in np.linspace(0, min(1, 0.05 / shares[1]), 41):
        heavy_rate = max(0, 0.05 - shares[1] * light_rate) / shares[0]
        assert binom.pmf(heavy_errors, quotas[0], heavy_rate) @ binom.cdf(most, quotas[1], light_rate) <= 0.05


def test_a_miss_rate_is_a_share_of_the_populations_events():
    """The five lowest events are 1.2% of those in the sample, and 4.8% of those in the population."""
    rows = pl.DataFrame(
        {
            "p": [0.01] * 300 + [0.1] * 5 + [0.3] * 200 + [0.9] * 400,
            "event": np.repeat([0, 1, 0, 1], [300, 5, 200, 400]),
        }
    )
    rows = rows.with_columns(w=pl.when(pl.col("p") < 0.5).then(4).otherwise(1))
    options = {"columns.probability": "p", "columns.outcome": "event", "target_miss": 0.05, "columns.cluster": "none"}
    weighted, uniform = (evaluated(rows, **options, **weighted_by(name, 4)).served[0] for name in ("w", "none"))
    assert 0.01 < weighted.clear_below <= 0.1 < 0.3 < uniform.clear_below


@pytest.mark.slow
def test_false_lower_cuts_stay_within_their_level_when_easy_events_are_oversampled():
    """The population's events are uniform in score, so a cut above 0.1 misses too many. Each has the level 0.025."""
    random, size = np.random.RandomState(0), 10 * 1500
    options = {"columns.probability": "p", "columns.outcome": "event", "target_miss": 0.1}
    options |= {"group_by": ["draw"], "delta": 0.5, "thresholds": [0.99]}
    is_false = {"w": [], "none": []}
    for _ in range(40):
        is_heavy, event, place = random.random_sample(size) < 0.25, random.random_sample(size) < 0.3, random.rand(size)
        score = np.where(event, (place + ~is_heavy) / 2, place**3)
        rows = {"p": score, "event": event, "w": np.where(is_heavy, 3, 1), "draw": np.arange(size) % 10}
        for column, found in is_false.items():
            result = evaluated(rows, **options, **weighted_by(column, 3))
            found += [rule.clear_below > 0.1 for rule in result.served]
    assert np.mean(is_false["w"]) <= 0.025 < 0.5 < np.mean(is_false["none"])
