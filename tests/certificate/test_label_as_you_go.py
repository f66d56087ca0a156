import hashlib
import json
import socket
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_answers import drawn, evaluated, quick

import harn_eval
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods.fixed_sequence import FixedSequence
from harn_eval.certificate.shuffle import shuffle_units
from harn_eval.refusal import RefusalError
from harn_eval.stats.numbering import hash_with_seed
from harn_eval.study.options import study_from
from harn_eval.tally.builder import hash_units
from harn_eval.workflows.inputs import read_table

SHAPES = {
    "ids": {},
    "positions": {"columns": {"id": "none"}},
    "rows": {"columns": {"cluster": "page"}},
    "capped": {"columns": {"cluster": "page"}, "clusters": {"max_rows": 2}},
    "once": {"columns": {"cluster": "page"}, "clusters": {"count": "once"}},
    "graded": {"columns": {"credit": "grade", "correct": "none"}},
    "groups": {"group_by": ["tier"], "budgets": {"loose": 0.4}},
}


def pool(seed=0, size=3000, error_rate=0.3):
    rows, random = pl.DataFrame(drawn(seed, size, error_rate=error_rate)), np.random.RandomState(seed)
    grade = np.where(rows["correct"], 1, random.choice([0, 0.5], size))
    return rows.with_columns(
        id=np.arange(size), page=np.sort(random.randint(size, size=size)), tier=np.arange(size) % 2, grade=grade
    )


def partly(rows, known, **options):
    labels = pl.when(pl.Series(known)).then(pl.col(name for name in ("correct", "grade") if name in rows))
    return evaluated(rows.with_columns(labels), method="sequential", **options)


def asked(report):
    sheet = report.label_next()
    return sheet["id"].cast(int).to_numpy() if "id" in sheet else sheet["source_row"].to_numpy() - 1


def looped(rows, **options):
    known = np.zeros(len(rows), bool)
    while not (report := partly(rows, known, **options)).labelling.done:
        assert len(asked(report)) and not known[asked(report)].any()
        known[asked(report)] = True
    assert report.label_next().is_empty()
    return report, known


def coverages(report):
    return np.array([getattr(group.recommendation, "coverage", 0) for group in report.selective_risk.groups])


def stream(rows, **options):
    study = study_from({"method": "sequential"} | options)
    return shuffle_units(Evidence(read_table(rows, study), study).groups[0])


def flat(size, correct=True):
    return pl.DataFrame({"id": np.arange(size), "confidence": 0.9, "correct": correct})


def in_order(rows):
    """The ids as the stream asks for them."""
    return asked(partly(rows, np.zeros(len(rows), bool), target_error=0.01, data={"label_batch": 400}))


def test_the_order_is_splitmix64_and_never_changes():
    # The generator's published first outputs from state 0, which is where this identity and seed start.
    start = int.from_bytes(hashlib.sha256(b"1").digest()[:8])
    back = -start * pow(0x9E3779B97F4A7C15, -1, 2**64) % 2**64
    identities = np.array([back + 1, back + 2], np.uint64)
    assert hash_with_seed(identities, 1).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert in_order(flat(1000))[:4].tolist() == [348, 261, 719, 677]


def test_88_right_answers_certify_and_87_do_not():
    rows, order = flat(1000), in_order(flat(1000))
    before, after = (partly(rows, np.isin(rows["id"], order[:count])) for count in (87, 88))
    assert not before.selective_risk.groups[0].recommendation and before.labelling.groups[0].labels_to_next == 1
    (group,) = after.selective_risk.groups
    assert (group.recommendation.accepted, group.recommendation.errors, group.labelled) == (1000, 0, 88)
    assert after.labelling.done and "with 0 wrong among the 88 that have a label" in after.to_markdown()
    assert after.calibration.groups[0].left_out and after.policy().accepts([{"confidence": 0.9}]).all()


def test_a_skipped_row_holds_up_the_rest_and_is_asked_for_first():
    rows, order = flat(1000), in_order(flat(1000))
    report = partly(rows, rows["id"] != order[87])
    assert not report.selective_risk.groups[0].recommendation and asked(report).tolist() == [order[87]]


def test_labelling_only_the_right_answers_certifies_nothing():
    rows = flat(5000, np.random.RandomState(0).random_sample(5000) > 0.15)
    assert not any(coverages(partly(rows, rows["correct"], seed=seed))[0] for seed in range(10))


def test_labels_of_set_aside_rows_change_nothing():
    rows = flat(1000)
    aside = np.isin(hash_units(rows.cast(pl.String))["id"], stream(rows).aside.unit)
    assert aside.sum() == 200 and not aside[in_order(rows)].any()
    assert coverages(evaluated(rows.with_columns(correct=~aside), method="sequential")) == 1
    assert coverages(partly(rows, aside)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_the_loop_ends_with_few_labels_and_no_more_than_all_labels_certify(shape):
    rows, options = pool(), SHAPES[shape] | {"target_error": 0.2, "data": {"label_batch": 150}}
    report, known = looped(rows, **options)
    final = coverages(partly(rows, np.ones(len(rows), bool), **options))
    assert (final * 0.7 <= coverages(report)).all() and (coverages(report) <= final).all() and final.min() > 0.2
    assert known.mean() < 0.7
    accepted = report.policy().accepts(rows.drop("correct", "grade"))
    assert accepted.sum() == sum(group.recommendation.accepted for group in report.selective_risk.groups)


@pytest.mark.parametrize("shape", SHAPES)
@quick(4)
@given(st.integers(0, 999), st.sampled_from([0.9, 0.995]))
def test_labels_out_of_turn_never_certify_more_than_all_labels(shape, seed, share):
    rows, options = pool(seed, 1500), SHAPES[shape] | {"target_error": 0.2}
    known = rows["correct"].to_numpy() | (np.random.RandomState(seed).random_sample(1500) < share)
    assert (coverages(partly(rows, known, **options)) <= coverages(partly(rows, known | True, **options))).all()


@pytest.mark.parametrize("shape", ["ids", "rows", "once", "graded"])
def test_wrong_certificates_stay_within_delta_with_a_look_after_every_label(shape):
    """A test takes the first crossing, so a labelled stream is a look after every label. Risk is just over 0.1."""
    made, random = stream(pool(size=2000), **SHAPES[shape]), np.random.RandomState(1)
    unit, wrong = np.unique(made.cells.unit, return_inverse=True)[1], 0
    for _ in range(400):
        errs = random.random_sample(unit.max() + 1)[unit]  # The rows of a cluster err together.
        loss = (errs < 0.202) * 0.5 if shape == "graded" else errs < 0.101
        cells = replace(made.cells, loss=made.cells.amount * loss)
        wrong += FixedSequence(replace(made, cells=cells), 0.1, 0.2).certified is not None
    assert 0 < wrong <= 0.2 * 400


@pytest.mark.parametrize("ids", [{}, {"id": "none"}])
def test_a_file_sorted_by_outcome_is_no_easier(ids):
    rows = flat(2000, np.arange(2000) < 1800)
    assert sum(coverages(evaluated(rows, method="sequential", seed=seed, columns=ids))[0] for seed in range(20)) == 0


def test_with_ids_the_files_order_does_not_matter_and_the_seed_does():
    rows, none = pool(), np.zeros(3000, bool)
    first = asked(partly(rows, none))
    assert len(first) == 40 and (asked(partly(rows.reverse(), none)) == first).all()
    assert set(asked(partly(rows, none, seed=2))) != set(first)


def test_a_cluster_larger_than_those_set_aside_is_reviewed_and_never_asked_for():
    rows = flat(2030).with_columns(cluster=np.minimum(np.arange(2030) // 2, 1000))
    report, known = looped(rows)
    (rule,) = report.served
    assert (rule.clusters.max_rows, rule.clusters.exceeded, rule.coverage) == (2, True, 2000 / 2030)
    assert known.sum() == 2 * 88 and report.policy().accepts(rows).tolist() == [True] * 2000 + [False] * 30


def test_a_cap_of_one_row_still_needs_the_cluster_column_if_larger_ones_were_seen():
    report = evaluated(flat(1030).with_columns(cluster=np.minimum(np.arange(1030), 1000)), method="sequential")
    assert report.served[0].clusters.max_rows == 1
    with pytest.raises(RefusalError, match="cluster"):
        report.policy().accepts(flat(5))


def test_a_small_pool_starts_where_it_can_pass():
    assert coverages(evaluated(pool(size=500, error_rate=0), method="sequential")) > 0.9


def test_a_hopeless_pool_is_given_up_early():
    report, known = looped(pool(size=20_000).with_columns(correct=np.arange(20_000) % 5 > 0))
    assert known.sum() <= 120 and report.labelling.groups[0].outlook == "unlikely"
    assert "**Stop labelling.** More labels are unlikely" in report.to_markdown()


def test_one_label_of_an_item_serves_every_backend():
    answers = pl.concat(flat(1000).with_columns(backend=pl.lit(name), predicted=1) for name in "ab").drop("correct")
    sheet = evaluated(answers, method="sequential").label_next()
    assert sheet.columns == ["id", "confidence", "pool_check", "expected"] and len(sheet) == 40


def test_each_group_has_its_own_target_and_an_empty_one_is_done():
    groups = [{"tier": 0, "target_error": 0.3}, {"tier": 1}, {"tier": 2}]
    report = partly(pool(), np.zeros(3000, bool), group_by=["tier"], groups=groups)
    loose, strict, empty = report.labelling.groups
    assert (loose.next_target, strict.next_target, empty.done) == (0.3, 0.05, True)
    assert loose.labels_to_next < strict.labels_to_next


def test_with_every_label_calibration_is_as_usual():
    rows = drawn(0, 3000, 2)
    ours, usual = evaluated(rows, method="sequential"), evaluated(rows)
    assert ours.calibration.groups == usual.calibration.groups and ours.labelling.done and ours.risk_coverage


def test_merged_rows_are_refused_by_name(cli):
    refused = harn_eval.evaluate(
        flat(10).drop("id").with_columns(n=100), {"method": "sequential", "columns.count": "n"}
    )
    assert "method=sequential" in refused.detail and "`count`" in refused.detail
    pl.DataFrame(drawn(0, 500, 1)).write_csv("a.csv")
    assert "stored tally" in cli(cli("a.csv").folder / "tally.parquet", "method=sequential").refusal["detail"]


def test_a_holdout_needs_all_of_its_labels(cli):
    flat(1000).write_csv("a.csv")
    held = flat(300, np.arange(300) % 3 > 0).with_columns(pl.col("id") + 1000)
    held.write_csv("bad.csv")
    held.with_columns(pl.when(pl.col("correct")).then("correct")).write_csv("blank.csv")
    assert cli("a.csv", "method=sequential", "holdout.paths=blank.csv").refusal["reason"] == "missing_label"
    assert cli("a.csv", "method=sequential", "holdout.paths=bad.csv").report["served"][0]["threshold"] is None


def test_a_sweep_pays_for_seeds_and_targets_and_its_sheets_serve_the_joint_level(cli):
    rows = flat(1000)
    rows.with_columns(pl.when(pl.col("id").is_in(in_order(rows)[:88].tolist())).then("correct")).write_csv("a.csv")
    for swept, families in (("seed=1,2", 2), ("target_error=0.05,0.1", 2), ("bars.ece=0.1,0.2", 1)):
        folder = cli("-m", "a.csv", "method=sequential", swept).folder
        assert json.loads((folder / "summary.json").read_bytes())["families"] == families
        report = json.loads(min(folder.glob("*/report.json")).read_bytes())
        assert report["selective_risk"]["groups"][0]["recommendation"]["kind"] == "threshold"
        assert report["labelling"]["done"] == (report["served"][0]["threshold"] is not None) == (families == 1)


def test_labelling_from_the_top_says_what_it_will_take(cli):
    pool(size=20_000).select("id", "confidence").write_csv("a.csv")
    run = cli("a.csv", "data.unlabelled=pending", "thresholds=[0]")
    assert "up to 20,000 in all" in run.stdout and "method=sequential" in run.stdout
    assert "up to 20,000 more labels" in run.page and "`method=sequential`" in run.page
    pool(size=500).select("id", "confidence").write_csv("b.csv")
    assert "sequential" not in cli("b.csv", "data.unlabelled=pending").page


def test_dask_is_refused_by_name(cli):
    flat(100).write_csv("a.csv")
    with socket.create_server(("127.0.0.1", 0)) as own:
        run = cli("a.csv", "method=sequential", f"execution.scheduler=tcp://127.0.0.1:{own.getsockname()[1]}")
    assert "method=sequential" in run.refusal["detail"]
