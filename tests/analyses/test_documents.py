"""Figures that the page gives beside the certificate, against counts made from the rows."""

import numpy as np
import polars as pl
from release_rows import answers

import harn_eval


def test_wholly_accepted_documents_are_counted_from_their_fields():
    rows = answers(6000, document=np.arange(6000) // 3)
    report = harn_eval.evaluate(rows, {"method": "bonferroni", "thresholds": [0.8], "target_error": 0.12})
    documents = rows.group_by("document").agg(whole=(pl.col("confidence") >= 0.8).all(), right=pl.col("correct").all())
    whole = documents.filter("whole")
    (found,) = report.whole_documents
    assert (found.documents, found.accepted, found.with_error) == (2000, len(whole), (~whole["right"]).sum())
    assert f"({found.with_error} of {found.accepted}) of those still" in report.to_markdown().partition("\n## ")[0]


def test_rows_that_a_filter_leaves_out_are_counted_by_their_counts():
    rows = [{"confidence": 0.9, "correct": True, "n": count, "site": site} for site, count in (("a", 70), ("b", 500))]
    assert harn_eval.evaluate(rows, {"columns.count": "n", "data.where": {"site": "a"}}).left_out == 500


def test_a_score_of_pure_noise_has_no_advantage_to_rest_on_a_block():
    resting = 0
    for seed in range(12):
        rows = answers(600, seed, noise=np.random.default_rng(100 + seed).random(600), month=np.arange(600) % 3)
        report = harn_eval.evaluate(rows, {"selectors": ["confidence", "noise"], "time_blocks": "month"})
        real, noise = (curve.sensitivity[0] for curve in report.risk_coverage.groups)
        resting += noise.rests_on is not None
        assert noise.within_noise and not real.within_noise and "advantage of noise" not in report.to_markdown()
    assert resting
