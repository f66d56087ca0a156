import json

import numpy as np
import pytest
from release_rows import answers, saved

from harn_eval.certificate.selective_risk import certify_jointly, certify_thresholds, describe_family
from harn_eval.contracts.sweep import SweepPlace
from harn_eval.report import RunInputs
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import read_table

EVERY = np.arange(300)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "families"),
    [
        ("method=bonferroni target_error=0.05,0.1", 1),
        ("method=bonferroni delta=0.01,0.1", 1),
        ("method=bonferroni budgets.act=0.01,0.1", 1),
        ("target_error=0.05,0.1", 2),
        ("title=a,b bars.ece=0.1,0.2", 1),
        ("loss=zero_one,brier", 1),
        ("seed=1,2", 1),
        ("thresholds=[0.5,0.9],[0.9,0.5]", 1),
        ("thresholds=[0.5,0.9],[0.5,0.9,0.9]", 2),
        ("grid=coarse,standard target_error=0.05,0.1", 2),
        ("group_by=[],[tier]", 2),
        ("group_by=[tier] groups=[0,1],[0,1,2]", 2),
        ("columns.confidence=confidence,other", 2),
        ("columns.cluster=none,batch", 2),
        ("columns.cluster=batch seed=1,2", 1),
        ("columns.id=batch seed=1,2", 1),
        ("columns.confidence=other data.scale=probability,1.5", 2),
        ("data.paths=rows.csv,more.csv", 2),
        ("method=bonferroni,staircase", 2),
        ("method=staircase target_error=0.05,0.1", 2),
        ("method=staircase delta=0.05,0.1", 2),
        ("method=staircase budgets.act=0.2,0.1", 2),
        ("method=staircase grid=coarse,fine", 1),
    ],
)
def test_what_counts_as_a_family(cli, words, families):
    for seed, name in enumerate(("rows.csv", "more.csv")):
        saved(name, answers(300, seed, tier=EVERY % 2, batch=EVERY // 3, other=EVERY / 300))
    run = cli("data.paths=rows.csv", "-m", *words.split())
    summary = json.loads((run.folder / "summary.json").read_bytes())
    assert (run.code, summary["families"]) == (0, families)
    assert summary["delta"] == max(job["delta"] for job in summary["jobs"])


@pytest.mark.slow
def test_the_best_joint_recommendation_stays_within_delta_where_the_best_own_one_does_not():
    """Every threshold's true risk is just over the target, so any certificate at all is wrong."""
    random, draws, delta = np.random.default_rng(1), 150, 0.1
    # Each grid accepts twice the rows of the one before, so that their tests are far from one and the same.
    scores, sizes = np.arange(99, 89, -1) / 100, np.diff(16 * 2 ** np.arange(10), prepend=0)
    options = {"target_error": 0.3, "delta": delta, "columns.count": "count"}
    studies = [study_from(options | {"thresholds": [float(score)]}) for score in scores]
    own = joint = 0
    for _ in range(draws):
        wrong = random.binomial(sizes, 0.3001)
        counts = {"confidence": np.tile(scores, 2), "correct": np.arange(20) < 10, "count": np.r_[sizes - wrong, wrong]}
        tally = read_table(counts, studies[0])
        jobs = [RunInputs(study, tally) for study in studies]
        place = SweepPlace(jobs=len(jobs), families=len({describe_family(job.evidence) for job in jobs}))
        groups = [certify_jointly(job.evidence, certify_thresholds(job.evidence), place).groups[0] for job in jobs]
        own += any(group.recommendation.kind == "threshold" for group in groups)
        joint += any(group.joint_recommendation.kind == "threshold" for group in groups)
    assert place.families == 10
    assert 0 < joint / draws <= delta
    assert own / draws > 2.5 * delta


def test_keys_that_are_free_do_not_move_a_clustered_certificate(cli):
    rows = answers(300, cluster=EVERY % 60, tier=EVERY % 7, other=-EVERY, abstained=EVERY % 11 == 0)
    words = ("selectors=[confidence],[confidence,other]", "composition_by=[],[tier]", "time_blocks=null,tier")
    run = cli(saved("rows.csv", rows.with_columns(rows["confidence"].round(1))), "-m", *words)
    found = [json.loads(path.read_bytes()) for path in run.folder.glob("*/report.json")]
    assert [report["sweep"]["families"] for report in found] == [1] * 8
    assert all(report["selective_risk"]["groups"] == found[0]["selective_risk"]["groups"] for report in found)
