"""The fit, the split, and the guarantee."""

import numpy as np
import polars as pl
import pytest
from made_answers import certified, evaluated
from scipy.stats import binom, chisquare
from signal_rows import SIGNALS, TOPICS, fitted, signal_rows, written
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import harn_eval
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.fitting.split import split
from harn_eval.scan.source import make_sources
from harn_eval.stats.logistic import fit_logistic, make_indicators
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import read_table

INDEX = pl.int_range(pl.len())
ROWS = signal_rows(3000)


def scores(result, rows):
    decider = result.policy()._get_decider(None).decider
    (batch,) = make_sources(rows)[0].batches(decider.reader.request())
    return decider.decide(batch).rows["score"].to_numpy()


def sides(rows, **options):
    study = study_from({"fit.signals": SIGNALS} | options)
    return split(Evidence(read_table(rows, study), study))


def units(tally, role):
    return {int(unit) for group in tally.groups for unit in group.cells.units[role]}


@pytest.mark.parametrize("graded", [False, True])
def test_the_score_is_that_of_scikit_learn(graded):
    train = signal_rows(2000, 1, credit=(pl.col("correct") * 0.75 + INDEX % 2 / 4) if graded else pl.col("correct") * 1)
    options = {"columns.credit": "credit"} if graded else {}
    rows = ROWS.with_columns(credit=pl.col("correct") * 1)
    result = fitted(rows, **{"fit.paths": written("fit.csv", train)}, **options)
    knots = np.quantile(train["logit"], [0, 0.25, 0.5, 0.75, 1], method="inverted_cdf")

    def design(table):
        ramps = [np.interp(table["logit"], knots[i : i + 2], [0, 1]) for i in range(4)]
        return np.column_stack([*ramps, *(table["topic"] == topic for topic in TOPICS)])

    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(
        np.tile(design(train), (2, 1)), np.repeat([1, 0], 2000), np.concatenate([train["credit"], 1 - train["credit"]])
    )
    (score,) = result.policy().fit.groups
    logit, topic = score.terms
    assert logit.knots == knots.tolist()
    assert score.intercept == pytest.approx(oracle.intercept_[0], abs=6e-5)
    assert logit.heights == pytest.approx(np.cumsum([0, *oracle.coef_[0, :4]]), abs=6e-5)
    assert sorted(topic.words.values()) == pytest.approx(sorted(oracle.coef_[0, 4:]), abs=6e-5)
    assert scores(result, rows) == pytest.approx(oracle.predict_proba(design(rows))[:, 1], abs=5e-5)


def test_a_wide_design_is_fitted_as_scikit_learn_fits_it():
    random = np.random.RandomState(0)
    level, number, right = random.randint(-1, 80, 2000), random.random_sample((2000, 1)), random.randint(0, 2, 2000)
    blocks = [number, make_indicators(level, 80)]
    intercept, weights = fit_logistic(blocks, np.ones(2000), right.astype(float))
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(
        np.hstack([number, blocks[1].toarray()]), right
    )
    assert [intercept, *np.concatenate(weights)] == pytest.approx([*oracle.intercept_, *oracle.coef_[0]], abs=1e-8)


def test_the_section_sets_the_two_scores_side_by_side():
    result = fitted(ROWS, **{"fit.paths": written("fit.csv", signal_rows(1000, 1))})
    (group,), plain = result.fit.groups, evaluated(ROWS, target_error=0.1)
    assert (group.fitting_rows, group.certifying_rows) == (1000, 3000)
    assert group.fitted.auroc == pytest.approx(roc_auc_score(ROWS["correct"], scores(result, ROWS)))
    assert group.raw.auroc == pytest.approx(roc_auc_score(ROWS["correct"], ROWS["confidence"]))
    assert group.raw.coverage == plain.served[0].coverage < group.fitted.coverage == result.served[0].coverage
    assert group.raw.ece == plain.calibration.groups[0].expected_calibration_error > 3 * group.fitted.ece
    assert sum(point.rows for point in group.raw.reliability) == 3000


def test_the_grid_is_from_the_fitting_rows_unless_the_study_has_one():
    train = signal_rows(1600, 1)
    paths = {"fit.paths": written("fit.csv", train)}
    result = fitted(ROWS, method="bonferroni", **paths)
    grid = np.quantile(scores(result, train), np.arange(16) / 16, method="inverted_cdf").tolist()
    assert [candidate.threshold for candidate in result.selective_risk.groups[0].candidates] == grid
    assert result.selective_risk.family_size == 16
    assert fitted(ROWS, thresholds=[0.8, 0.9], **paths).fit.groups[0].thresholds == [0.8, 0.9]
    assert fitted(ROWS, grid="coarse").selective_risk.family_size == 3


def test_the_family_is_every_threshold_of_every_group():
    rows = ROWS.with_columns(model=INDEX % 2, topic=pl.when(INDEX % 2 == 0).then("topic"))
    result = fitted(rows, ["topic"], method="bonferroni")
    assert [len(group.thresholds) for group in result.fit.groups] == [3, 1]
    assert result.selective_risk.family_size == 4


def test_the_chain_goes_down_the_fitted_grid_with_equal_weights():
    rows = ROWS.with_columns(cluster=INDEX // 3)
    chain, bonferroni = (fitted(rows, method=method) for method in ("staircase", "bonferroni"))
    assert chain.selective_risk.groups[0].multiplicity == "fallback_chain"
    assert chain.served[0].threshold in chain.fit.groups[0].thresholds
    assert chain.served[0].threshold <= bonferroni.served[0].threshold


@pytest.mark.slow
@pytest.mark.parametrize("unit", [{}, {"id": INDEX}, {"cluster": INDEX // 4}], ids=["rows", "id", "cluster"])
def test_row_order_and_file_format_change_nothing(unit):
    rating = pl.when(INDEX % 7 > 0).then((pl.col("logit").round() + 5).cast(pl.Int64))
    rows = ROWS.with_columns(pl.col("confidence").round(1), rating=rating, flag=INDEX % 3 == 0, **unit).drop("logit")
    shuffled = rows.sample(fraction=1, shuffle=True, seed=1)
    shuffled.write_parquet("a.parquet")
    shuffled.write_ndjson("a.jsonl")
    shuffled.to_pandas().to_csv("pandas.csv", index=False)  # It writes 5.0 and True.
    by_rating = rows.sort("rating")
    parts = [written("blank.csv", by_rating.head(100)), written("rest.csv", by_rating.slice(100))]
    spelled = rows.with_columns(
        pl.col("rating").cast(pl.String).fill_null("NA"), topic=" " + pl.col("topic").str.to_uppercase()
    )
    ways = [rows, "a.parquet", "a.jsonl", "pandas.csv", parts, spelled]
    results = [fitted(way, ["rating", "topic", "flag"]) for way in ways]
    assert len({result.report_digest for result in results}) == 1
    assert results[0].served[0].coverage > 0.4


@pytest.mark.parametrize("unit", [{}, {"id": INDEX}])
def test_no_label_moves_a_row(unit):
    rows = ROWS.with_columns(pl.col("logit", "confidence").round(1), **unit)
    own, flipped = (sides(table).fitting.groups[0].cells for table in (rows, rows.with_columns(correct=INDEX % 2 == 0)))
    assert own.rows.tolist() == flipped.rows.tolist()
    assert own.numbers["logit"].tolist() == flipped.numbers["logit"].tolist()
    assert own.rows.sum() == pytest.approx(900, abs=90)


@pytest.mark.slow
def test_a_cell_is_split_as_if_each_row_tossed_a_coin():
    study = study_from({"fit.signals": "x", "columns.cluster": "none"})
    tally = read_table({"x": [1] * 5, "correct": [False, False, True, True, True]}, study)
    seen = np.zeros((3, 4))
    for seed in range(3000):
        cells = split(Evidence(tally, study.model_copy(update={"seed": seed}))).fitting.groups[0].cells
        seen[cells.wrong.sum(), (cells.rows - cells.wrong).sum()] += 1
    expected = 3000 * np.outer(binom.pmf(range(3), 2, 0.3), binom.pmf(range(4), 3, 0.3))
    assert chisquare(seen.ravel(), expected.ravel()).pvalue > 0.01


@pytest.mark.parametrize(
    ("columns", "whole"),
    [
        ({"cluster": INDEX // 6}, ["cluster"]),
        ({"id": INDEX // 2}, ["id"]),
        ({"document": INDEX, "id": INDEX // 500}, ["document", "id"]),
        ({"document": INDEX // 6, "id": (INDEX + 1) // 2 + INDEX // 12}, ["document", "id"]),
        ({"document": INDEX // 6, "id": INDEX % 6}, ["document"]),
    ],
    ids=["cluster", "item", "an item in many documents", "documents that share items", "ids that start again"],
)
def test_no_unit_straddles_the_split_in_any_group(columns, whole):
    result = sides(ROWS.with_columns(model=INDEX % 2, **columns))
    assert result.by == whole
    assert result.fitting.rows + result.certifying.rows == 3000
    assert result.fitting.rows > 0 < result.certifying.rows
    for role in whole:
        assert not units(result.fitting, role) & units(result.certifying, role)


@pytest.mark.slow
@pytest.mark.parametrize("cluster_rows", [1, 4])
def test_noise_certifies_no_more_often_than_delta_allows(cluster_rows):
    """Every answer is wrong 21% of the time whatever its signals, so any certificate at 20% is wrong."""
    random, names, wrong, draws = np.random.RandomState(0), [f"s{i}" for i in range(30)], 0, 20
    options = {"fit.signals": names, "fit.share": 0.5, "target_error": 0.2, "delta": 0.1}
    for _ in range(draws):
        rows = dict(zip(names, random.random_sample((30, 400)), strict=True), correct=random.random_sample(400) > 0.21)
        rows = pl.DataFrame(rows).with_columns(cluster=INDEX)[np.arange(400).repeat(cluster_rows)]
        wrong += bool(certified(rows if cluster_rows > 1 else rows.drop("cluster"), **options).groups[0].recommendation)
    assert wrong <= 0.1 * draws


def test_a_group_that_cannot_be_fitted_has_one_score():
    small, right = signal_rows(30, 1, model=pl.lit("small")), signal_rows(300, 2, model=pl.lit("right"), correct=True)
    rows = pl.concat([ROWS.with_columns(model=pl.lit("large")), right, small])
    result = fitted(rows, groups=["absent", "large", "right", "small"], group_by="model")
    assert [group.unfitted for group in result.fit.groups] == ["too_few_rows", None, "one_outcome", "too_few_rows"]
    assert [group.coverage for group in result.served][2:] == [1, 0]
    assert len(set(scores(result, small))) == 1


def test_rows_that_all_fall_on_one_side_certify_nothing():
    rows = ROWS.head(200).with_columns(cluster=1)
    assert harn_eval.evaluate(rows, {"fit.signals": SIGNALS, "fit.share": 0.999}).reason == "too_few_rows"
    result = fitted(rows, **{"fit.share": 0.001})
    assert (result.fit.fitting_rows, result.served[0].threshold) == (0, None)
    assert result.to_markdown()


def test_a_constant_or_blank_signal_is_left_out_and_named():
    rows = ROWS.with_columns(id=INDEX, same=7, word=pl.lit("x"), empty=None, unique="row " + INDEX.cast(pl.String))
    result = fitted(rows, [*SIGNALS, "same", "word", "empty", "unique"])
    left_out = {signal.name: signal.left_out for signal in result.fit.groups[0].signals if signal.left_out}
    assert left_out == {"same": "constant", "word": "constant", "empty": "blank", "unique": "rare"}
    assert result.policy().fit.groups == fitted(rows).policy().fit.groups
    assert fitted(rows, ["empty"]).served[0].threshold is None


def test_a_blank_and_an_infinity_are_values():
    logit = pl.when(INDEX % 10 == 0).then(None).when(INDEX % 10 == 1).then(-np.inf).otherwise("logit")
    rows = ROWS.with_columns(logit=logit, correct=pl.col("correct") & (INDEX % 10 != 1) | (INDEX % 10 == 0))
    result = fitted(rows, ["logit"])
    assert result.policy().accepts({"logit": ["", "NA", "-inf", "-Infinity"]}).tolist() == [True, True, False, False]


@pytest.mark.parametrize("name", ["confidence", "stated"])
@pytest.mark.parametrize(
    "score",
    [
        pl.col("logit"),
        (pl.col("logit") + 4).round().clip(1, 10),
        (pl.col("logit") // 1.5).clip(0, 2).replace_strict({0.0: "low", 1.0: "medium", 2.0: "high"}),
        pl.when(INDEX % 50 > 0).then(1 / (1 + (-pl.col("logit")).exp())),
    ],
    ids=["logit", "rating", "words", "blanks"],
)
def test_no_probability_is_needed(score, name):
    rows = ROWS.select("correct", score.alias(name))
    result = fitted(rows, [name], target_error=0.15)
    assert result.fit.groups[0].raw is None
    assert result.policy().accepts(rows).mean() == pytest.approx(result.served[0].coverage, abs=0.03)
    assert result.served[0].coverage > 0.2


@pytest.mark.parametrize("signal", ["correct", "copy", "points", "verdict", "correction", "f1", "percent"])
def test_a_signal_that_is_known_only_from_the_label_is_refused(signal):
    right = pl.col("correct")
    rows = ROWS.with_columns(
        copy=right * 1,
        points=right * 10 - 5,
        verdict=right.replace_strict({True: "good", False: "poor"}),
        correction=pl.when(~right).then("topic"),
        f1=INDEX / 3000,
        percent=(INDEX / 30).round(1),
    )
    graded = {"columns.credit": "f1"} if signal in ("f1", "percent") else {}
    refused = harn_eval.evaluate(rows, {"fit.signals": ["logit", signal]} | graded)
    assert refused.reason == "known_only_from_label" and signal in refused.detail


def test_rows_that_were_pasted_twice_are_refused_with_no_confidence_too():
    assert (
        harn_eval.evaluate(pl.concat([ROWS, ROWS]).drop("confidence"), {"fit.signals": SIGNALS}).reason
        == "repeated_rows"
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"fit.share": 0.5}, "fit.signals"),
        ({"fit.paths": "x.csv"}, "fit.signals"),
        ({"fit.signals": "logit", "fit.paths": "x.csv", "fit.share": 0.5}, "fit.share"),
        ({"fit.signals": "logit", "fit.share": 1}, "fit.share"),
        ({"fit.signals": "logit", "method": "sequential"}, "fit.paths"),
        ({"fit.signals": "logti"}, "logit"),
        ({"fit.signals": "margin"}, "not a column"),
        ({"fit.signals": "tokens"}, "thousands"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, named):
    assert named in harn_eval.evaluate(ROWS.with_columns(tokens=pl.lit("1,234")), options).detail


@pytest.mark.shared
def test_real_answers_gain_coverage(shared):
    models = pl.read_csv(shared / "llm" / "llm-confidence-correct.csv", infer_schema=False).partition_by("llm")

    def coverage(tables, target, *more):
        options = {"fit.signals": ["stated_confidence", "qset", *more], "group_by": [], "target_error": target}
        found = [certified(rows, **options).groups[0].recommendation for rows in tables]
        return np.array([each.coverage if each else 0 for each in found])

    assert coverage(models, 0.1).mean() >= 0.35
    assert coverage(models, 0.15).mean() >= 0.6
    llamas = [rows for rows in models if "Llama" in rows["llm"][0]]
    assert (coverage(llamas, 0.15, "chosen_token_confidence") > coverage(llamas, 0.15) + 0.05).all()


@pytest.mark.shared
def test_a_score_that_has_nothing_to_gain_loses_little(shared):
    files = sorted((shared / "vision").glob("*.csv"))
    raw, own = (
        np.array([certified(file, **options).groups[0].recommendation.coverage for file in files])
        for options in ({"grid": "standard"}, {"fit.signals": "confidence"})
    )
    assert own.mean() >= 0.9 * raw.mean()
    assert (own >= 0.9 * raw)[[file.stem != "snacks" for file in files]].all()  # That one has only 952 rows.
