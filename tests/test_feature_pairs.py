"""Every pair of features works from the certificate to the monitor, or is refused by name."""

from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import harn_eval
from harn_eval.certificate.plan import make_lock
from harn_eval.contracts.report import Report
from harn_eval.refusal import RefusalError
from harn_eval.stats.numbering import hash_with_seed
from harn_eval.study.options import study_from
from harn_eval.text import hash_texts
from harn_eval.workflows.evaluate import analyse_and_write
from harn_eval.workflows.inputs import read_for_run
from harn_eval.workflows.sweep import PlannedJob, sweep
from harn_eval.workflows.verify import verify

USUAL = {"target_error": 0.2, "thresholds": [0.6, 0.8, 0.9], "figures": False, "data.missing": "count"}
FEATURES = {
    "clusters": {"columns.cluster": "site"},
    "once": {"columns.cluster": "site", "clusters.count": "once"},
    "cap": {"columns.cluster": "site", "clusters.max_rows": 2},
    "credit": {"columns.credit": "marks", "credit_range": [0, 10]},
    "weights": {"columns.weight": "odds", "data.max_weight": 1.5},
    "own targets": {"group_by": ["tier"], "groups": [{"tier": "a", "target_error": 0.15}, {"tier": "b"}]},
    "budgets": {"budgets": {"loose": 0.3}},
    "staircase": {"method": "staircase"},
    "sequential": {"method": "sequential"},
    "pending": {"data.unlabelled": "pending"},
    "where": {"data.where": {"lang": "en"}},
    "classifier": {"columns.probability": "chance", "columns.outcome": "event"},
    "miss": {"columns.probability": "chance", "columns.outcome": "event", "target_miss": 0.2},
    "fit": {"fit.signals": ["confidence", "lang"]},
    "holdout": {"holdout.paths": ["held.csv"]},
    "gate": {"gate.baseline": "earlier"},
    "tally": {"data.paths": ["earlier/tally.parquet"]},
    "sweep": {},
    "lock": {},
}
# What the refusal must name.
REFUSED = {
    ("once", "cap"): ("clusters.max_rows", "clusters.count=once"),
    ("weights", "sequential"): ("method=sequential", "columns.weight"),
    ("sequential", "fit"): ("fit.signals", "method=sequential"),
    ("pending", "fit"): ("fit.signals", "labels pending"),
    ("credit", "miss"): ("target_miss", "columns.credit"),
    ("sequential", "miss"): ("target_miss", "method=sequential"),
    ("pending", "miss"): ("target_miss", "data.unlabelled=pending"),
    ("miss", "fit"): ("target_miss", "fit.signals"),
}
PAIRS = [pair for pair in combinations(FEATURES, 2) if pair != ("staircase", "sequential")]


def answers(features, first=0, size=1500):
    """Sites have up to three rows. Those in French are all wrong, if they are left out, and a few have no score."""
    random, number = np.random.RandomState(first), np.arange(first, first + size)
    score = random.uniform(0.5, 1, size).round(3)
    lang = np.where(number % 11 == 0, "fr", "en")
    right = (random.random_sample(size) < 0.2 + score) & ((lang == "en") | ("where" not in features))
    says = number % 3 > 0
    rows = pl.DataFrame(
        {"id": number, "site": number * 3 // 7, "tier": np.where(number // 7 % 2, "a", "b"), "lang": lang}
    )
    if "weights" in features:
        rows = rows.with_columns(odds=1 + pl.col("site") % 3 / 4)
    if {"classifier", "miss"} & set(features):
        scores, labels = {"chance": np.where(says, score, 1 - score).round(3)}, {"event": says == right}
    else:
        scores, labels = {"confidence": score}, {"correct": right}
    labels |= {"marks": np.where(right, 10, 2)} if "credit" in features else {}
    waits = (score < 0.55) & ("pending" in features) & (first == 0)
    return rows.with_columns(
        *(pl.Series(name, values).set(pl.Series(number % 97 == 0), None) for name, values in scores.items()),
        *(pl.Series(name, values).set(pl.Series(waits), None) for name, values in labels.items()),
    )


def run(study, lock=None):
    return analyse_and_write(read_for_run(study, lock), study.output_folder, "harn-eval")


def certified(features, options):
    """The report and the folder of the run, or of a sweep's first job."""
    if {"gate", "tally"} & set(features):
        plain = {key: value for key, value in options.items() if key not in ("gate.baseline", "holdout.paths")}
        run(study_from(plain | {"data.paths": ["rows.csv"], "output": "earlier"}))
    studies = [study_from(options | {"output": "run"})]
    studies += [study_from(options | {"target_error": 0.25, "thresholds": [0.7]})] * ("sweep" in features)
    lock = make_lock(studies) if "lock" in features else None
    if "sweep" not in features:
        return run(studies[0], lock)
    jobs = [PlannedJob([], {}, study, "harn-eval", str(number)) for number, study in enumerate(studies)]
    summary, folder = sweep(jobs, Path("run"), "harn-eval", lock)
    assert (summary.families, [job.detail for job in summary.jobs]) == (2, [None, None])
    return Report.model_validate_json((folder / "0" / "report.json").read_bytes()), folder / "0"


@pytest.mark.slow
@pytest.mark.parametrize("features", PAIRS, ids=" and ".join)
def test_a_pair_works_or_is_refused_by_name(features):
    options = USUAL | {"data.paths": ["rows.csv"]} | FEATURES[features[0]] | FEATURES[features[1]]
    rows = answers(features)
    rows.write_csv("rows.csv")
    answers(features, 7000, 700).write_csv("held.csv")
    if features in REFUSED:
        with pytest.raises(RefusalError) as refusal:
            certified(features, options)
        assert all(name in refusal.value.detail for name in REFUSED[features])
        return
    report, folder = certified(features, options)
    assert verify(folder).differences == []
    assert report.plan.status == ("declared" if "lock" in features else "undeclared")
    assert not report.gate or report.gate.outcome != "fail"

    policy, budget = harn_eval.load_policy(folder), "loose" if "budgets" in features else None
    groups = report.sweep.groups if report.sweep else report.selective_risk.groups
    if report.sweep:
        found = [
            group.joint_budgets[budget].recommendation if budget else group.joint_recommendation for group in groups
        ]
    else:
        found = [group.budgets[budget].recommendation if budget else group.recommendation for group in groups]
    assert all(found)

    serving = {"budget": budget, "audit.rows": 10, "output": "applied"}
    applied = harn_eval.apply(folder, rows.drop("correct", "event", "marks", "odds", strict=False), serving)
    decisions = pl.read_csv(applied.decisions, schema_overrides={"decision": pl.String})
    accept = audited = decisions["accept"]
    if "miss" in features:
        clearings = [group.joint_clearing if report.sweep else group.clearing for group in groups]
        is_cleared, audited = (decisions["decision"].eq_missing(label) for label in ("false", "true"))
        assert (is_cleared | audited).equals(accept)
        counted = is_cleared.sum(), (is_cleared & rows["event"]).sum()
        if not budget:  # A looser budget flags some of the rows under the lower cut.
            assert counted == (sum(each.cleared for each in clearings), sum(each.missed for each in clearings))
        assert is_cleared.any()
    certifying = rows["id"].is_in(certifying_ids(report, rows).implode())
    assert (audited & certifying).sum() == sum(each.accepted for each in found)
    if not any(group.clusters and group.clusters.max_rows for group in policy.groups):
        some = rows.head(12).iter_rows(named=True)
        assert [policy.accepts_one(row, budget) for row in some] == accept.head(12).to_list()

    watching = {"budget": budget, "data.unlabelled": "pending"}
    watched = harn_eval.monitor(folder, rows.filter(certifying).drop("odds", strict=False), watching)
    batches = [batch for group in watched.groups for batch in group.batches]
    assert watched.outcome == "quiet"
    if "miss" in features:
        assert sum(group.misses.missed for group in watched.groups) == counted[1]
        assert sum(group.misses.events for group in watched.groups) == sum(each.events for each in clearings)
    assert sum(batch.audited + batch.unlabelled for batch in batches) == sum(each.accepted for each in found)
    # The monitor takes a row that waits for its label as right, and so does `sequential`.
    waiting = sum(batch.unlabelled for batch in batches) * ("sequential" not in features)
    assert sum(batch.errors for batch in batches) + waiting == pytest.approx(sum(each.errors for each in found))


def certifying_ids(report, rows):
    """All but those that fit the score."""
    if not report.study["fit"]["signals"]:
        return rows["id"]

    unit = rows.select(hash_texts(pl.col(report.mapping.get("cluster", "id")).cast(pl.String))).to_series().to_numpy()
    return rows["id"].filter(hash_with_seed(unit, report.study["seed"]) >= np.uint64(0.3 * 2**64))
