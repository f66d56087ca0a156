"""With sampling weights, every rate is the population's and every size is the sample's."""

import numpy as np
import polars as pl
import pytest
from made_answers import evaluated
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, brier_score_loss, roc_auc_score

DESCRIBED = {
    "target_error": 0.3,
    "thresholds": [0.5, 0.8],
    "selectors": ["confidence", "age:lower"],
    "slices": ["lang"],
    "composition_by": ["lang"],
    "time_blocks": "month_name",
}
WEIGHTED = {"columns.weight": "w", "data.max_weight": 7}


def draw(seed, size=600):
    """Heavy rows err more at the same confidence, so the weights change every figure."""
    random = np.random.RandomState(seed)
    confidence, weight = random.uniform(0.2, 1, size).round(2), random.choice([1.0, 2.0, 7.0], size)
    columns = {
        "confidence": confidence,
        "correct": random.random_sample(size) < confidence + 0.15 - weight / 40,
        "w": weight,
        "age": random.randint(50, size=size),
        "lang": np.where(weight > 2, "fr", random.choice(["en", "fr"], size)),
        "month_name": random.choice(["May", "June", "July"], size),
    }
    return pl.DataFrame(columns)


def two_models(seed, size=600):
    """Two models on the same documents of two rows, of which the second model lacks a few."""
    rows = draw(seed, size).with_row_index("id").with_columns(document=pl.col("id") // 2)
    rows = rows.with_columns(pl.col("w").first().over("document"))
    other = draw(seed + 1, size).with_columns(*rows.select("id", "document", "w")).head(size - 40)
    return pl.concat([rows.with_columns(backend=pl.lit("a")), other.with_columns(backend=pl.lit("b"))], how="diagonal")


def figures(value, path=""):
    """Every value of a report's results, by its path."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {inner: leaf for name, item in items for inner, leaf in figures(item, f"{path}.{name}").items()}
    return {path: value}


def results(rows, **options):
    report = evaluated(rows, **DESCRIBED | options).model_dump(mode="json", exclude={"study", "mapping", "inputs"})
    return {path: value for path, value in figures(report).items() if not path.endswith(("digest", "max_weight"))}


@pytest.mark.parametrize("seed", range(3))
def test_figures_match_scikit_learn(seed):
    rows = draw(seed)
    score, correct, weight = (rows[name].to_numpy() for name in ("confidence", "correct", "w"))
    weight = weight * np.random.RandomState(seed).uniform(0.5, 1, len(rows))
    result = evaluated(rows.with_columns(w=weight), **WEIGHTED)
    (group,) = result.calibration.groups
    assert group.accuracy == pytest.approx(accuracy_score(correct, np.ones(len(rows), bool), sample_weight=weight))
    assert group.auroc == pytest.approx(roc_auc_score(correct, score, sample_weight=weight))
    assert group.brier == pytest.approx(brier_score_loss(correct, score, sample_weight=weight))
    assert (group.scored_rows, group.wrong_rows) == (600, np.count_nonzero(~correct))
    assert sum(each.rows for each in group.bins) == 600


def test_a_classifiers_figures_match_scikit_learn():
    rows = draw(3).select("w", p="confidence", happened="correct")
    result = evaluated(rows, **WEIGHTED, **{"columns.probability": "p", "columns.outcome": "happened"})
    expected = roc_auc_score(rows["happened"], rows["p"], sample_weight=rows["w"])
    assert result.calibration.groups[0].event_auroc == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"columns.credit": "grade"}])
def test_rates_are_those_of_the_rows_repeated_by_their_weights(options):
    rows = two_models(0).with_columns(grade=pl.col("correct") * 0.8 + pl.col("age") / 250, abstained=pl.col("age") == 0)
    repeated = rows[np.repeat(np.arange(len(rows)), rows["w"].cast(int))].drop("w")
    found = results(rows, **WEIGHTED, **options)
    expected = results(repeated, **options, **{"clusters.max_rows": 14})
    rates = ("accuracy", "mean_confidence", "expected_calibration_error", "ece_midpoint", "brier", "auroc", "augrc")
    rates += ("auroc_binned", "risk", "coverage", "false_accept_rate", "false_reject_rate", "ece_equal_mass")
    compared = [
        path
        for path in found
        if path.startswith((".calibration", ".risk_coverage.groups")) and path.rpartition(".")[2] in rates
        if ".recommendation" not in path and ".levels" not in path
    ]
    assert len(compared) > 60
    assert {path: found[path] for path in compared} == pytest.approx({path: expected[path] for path in compared})
    # These count whole rows, and so differ by about one row's share.
    near = [path for path in found if path.endswith((".aurc", ".risk_matched", ".difference", ".advantage"))]
    assert {path: found[path] for path in near} == pytest.approx({path: expected[path] for path in near}, abs=0.005)
    ends = [path for path in found if ".curve." in path and path.startswith(".risk_coverage")]
    assert {path: found[path] for path in ends} == pytest.approx({path: expected[path] for path in ends})


@pytest.mark.slow
@pytest.mark.parametrize("rows", [draw(1), two_models(1)], ids=["rows", "documents"])
@pytest.mark.parametrize("options", [{}, {"fit.signals": ["confidence", "lang"], "method": "staircase"}])
def test_only_the_ratios_of_the_weights_matter(rows, options):
    found = results(rows, **WEIGHTED, **options)
    for factor in (1e-25, 0.37, 1e25):
        scaled = WEIGHTED | {"data.max_weight": 7 * factor}
        assert results(rows.with_columns(pl.col("w") * factor), **scaled, **options) == pytest.approx(found, abs=1e-7)
    uniform = WEIGHTED | {"data.max_weight": 2.5}
    assert results(rows.with_columns(w=2.5), **uniform, **options) == results(rows.drop("w"), **options)


def test_sizes_are_counts_of_labels():
    rows = draw(2)
    result = evaluated(rows, **DESCRIBED, **WEIGHTED)
    curve = result.risk_coverage.groups[0]
    assert (curve.eligible, curve.ranked, curve.levels[-1].coverage) == (600, 600, 1)
    assert [level.retained for level in curve.levels] == [
        (rows["confidence"] >= level.cutoff).sum() for level in curve.levels
    ]
    accepted = rows.filter(pl.col("confidence") >= result.served[0].threshold)
    for each in result.slices.groups[0].values:
        part = accepted.filter(pl.col("lang") == each.value)
        assert (each.accepted, each.errors) == (len(part), (~part["correct"]).sum())
        assert each.error == pytest.approx(np.average(~part["correct"], weights=part["w"]))
        assert each.interval[0] < each.error < each.interval[1]


def test_the_review_effort_is_the_populations_share():
    rows = draw(4)
    repeated = rows[np.repeat(np.arange(len(rows)), rows["w"].cast(int))].drop("w")
    (found,) = evaluated(rows, **WEIGHTED).review.groups
    (expected,) = evaluated(repeated, **{"columns.cluster": "none"}).review.groups
    for name in ("to_review", "at_random", "to_catch_half"):
        assert getattr(found, name) / 600 == pytest.approx(getattr(expected, name) / expected.total, abs=1 / 600)


def test_a_fitted_score_is_calibrated_for_the_population(cli):
    for name, seed in (("rows", 5), ("fitting", 6)):
        draw(seed, 5000).with_row_index("id", seed * 5000).write_csv(f"{name}.csv")
    run = cli("rows.csv", "columns.weight=w", "data.max_weight=7", "fit.signals=[lang]", "fit.paths=[fitting.csv]")
    fitting = draw(6, 5000)
    model = LogisticRegression().fit((fitting["lang"] == "fr").to_numpy()[:, None], fitting["correct"], fitting["w"])
    scores = run.report["fit"]["groups"][0]["thresholds"]
    assert scores == pytest.approx(sorted(model.predict_proba([[0], [1]])[:, 1]), abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("heavy_error", [0.03, 0.4])
def test_intervals_cover_the_populations_figures(clustered, heavy_error):
    def sample(random, size):
        is_heavy = random.random_sample(size) < 0.2
        correct = random.random_sample(size) > np.where(is_heavy, heavy_error, 0.25)
        confidence = (0.7 * random.random_sample(size) + 0.3 * correct * is_heavy).round(3)
        return pl.DataFrame({"confidence": confidence, "correct": correct, "w": np.where(is_heavy, 8.0, 1.0)})

    whole = sample(np.random.RandomState(0), 500_000)
    accuracy = np.average(whole["correct"], weights=whole["w"])
    area = roc_auc_score(whole["correct"], whole["confidence"], sample_weight=whole["w"])
    rows = (
        sample(np.random.RandomState(1), 400 * 500)
        .with_row_index("document")
        .with_columns(draw=pl.col("document") // 500)
    )
    weighted = WEIGHTED | {"data.max_weight": 8}
    result = evaluated(
        pl.concat([rows] * (1 + clustered)), **weighted, group_by=["draw"], thresholds=[0.99], compare_by=[]
    )
    groups = result.calibration.groups
    intervals = [group.accuracy_cluster_interval or group.accuracy_interval for group in groups]
    assert np.mean([low <= accuracy <= high for low, high in intervals]) >= 0.92
    assert np.mean([group.auroc_interval[0] <= area <= group.auroc_interval[1] for group in groups]) >= 0.92


@pytest.mark.parametrize("per_document", [False, True])
def test_the_cost_of_an_answer_is_the_populations_and_the_total_is_what_was_spent(cli, per_document):
    for name, weight, cost in (("cheap", 19, 1), ("dear", 1, 21)):
        rows = (
            draw(7, 100)
            .with_row_index("id", 100 * weight)
            .with_columns(w=weight, cost=cost, latency_ms=cost + pl.col("age") % 2)
        )
        if per_document:
            rows = rows.with_columns(document=pl.col("id") // 2, cost=2 * cost)
        rows.write_csv(f"{name}.csv")
    options = ["columns.weight=w", "data.max_weight=19", *(["data.cost_per=document"] if per_document else [])]
    whole = cli("cheap.csv", "dear.csv", *options)
    (cost,), (calibration,) = whole.report["cost"]["groups"], whole.report["calibration"]["groups"]
    assert (cost["total"], cost["per_answer"]) == pytest.approx((2200, 2))
    assert (calibration["latency_ms"]["p90"], calibration["latency_ms"]["max"]) == (2, 22)
    parts = (cli(f"{name}.csv", *options) for name in ("cheap", "dear"))
    tallies = [str(part.folder / "tally.parquet") for part in parts]
    assert cli(*tallies, *options).report["report_digest"] == whole.report["report_digest"]


def uneven(seed, size=40):
    """Distinct scores in families of two, with weights whose sums round."""
    weight, n = np.random.RandomState(seed).uniform(1, 7, size), np.arange(size)
    return pl.DataFrame({"n": n, "family": n // 2, "confidence": np.linspace(0.3, 1, size), "w": weight[n // 2]})


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("cluster", ["none", "family"])
@pytest.mark.parametrize(("is_right", "area"), [(pl.col("n") >= 6, 1), (pl.col("n") < 6, 0)])
def test_a_perfect_ranking_is_exact_and_has_the_interval_of_its_few_rows(seed, cluster, is_right, area):
    report = evaluated(uneven(seed).with_columns(correct=is_right), **WEIGHTED, **{"columns.cluster": cluster})
    (group,) = report.calibration.groups
    few = uneven(seed)["w"][:6]
    pairs = 3 if cluster == "family" else int(few.sum() ** 2 / (few**2).sum())
    # With an AUROC of a, so many separate pairs all agree with probability a ** pairs.
    least = 0.025 ** (1 / pairs)
    assert group.auroc == area
    assert group.auroc_interval == pytest.approx((least, 1) if area else (0, 1 - least))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("is_right", [True, False])
def test_one_cluster_of_a_class_says_nothing_of_the_auroc(seed, is_right):
    rows = uneven(seed).with_columns(pl.col("confidence").round(1), correct=(pl.col("n") == 20) == is_right)
    (group,) = evaluated(rows, **WEIGHTED, **{"columns.cluster": "family"}).calibration.groups
    assert group.auroc_interval == (0, 1)


@pytest.mark.parametrize("seed", range(10))
def test_a_review_ends_at_the_error_that_makes_exactly_half(seed):
    is_wrong = (pl.col("n") < 5) | (pl.col("n") >= 35)
    rows = uneven(seed).with_columns(correct=~is_wrong, w=pl.when(is_wrong).then(1.7).otherwise("w"))
    (group,) = evaluated(rows, **WEIGHTED).review.groups
    assert group.to_catch_half == np.ceil(5 * 1.7 / rows["w"].mean())


@pytest.mark.parametrize("heavy", [1.1, 1.3, 1.7, 3, 7])
@pytest.mark.parametrize("half", [6, 14, 22, 46])
def test_a_review_of_exactly_half_the_weight_takes_half_the_rows(heavy, half):
    rows = uneven(0, 2 * half).with_columns(correct=False, w=pl.Series([1.0, float(heavy)] * half))
    assert evaluated(rows, **WEIGHTED).review.groups[0].to_catch_half == half
