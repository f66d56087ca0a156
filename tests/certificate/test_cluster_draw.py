from collections import Counter

import numpy as np
import pytest
from made_answers import calibrated, certified, drawn, tallied
from scipy.stats import chisquare

from harn_eval.certificate.evidence import GroupEvidence
from harn_eval.sources.scan.passes import read_table
from harn_eval.study.layers import study_from

PAIRS = np.arange(120) // 2


@pytest.mark.parametrize("method", ["bonferroni", "staircase"])
@pytest.mark.parametrize(
    ("units", "columns", "role", "size"),
    [
        ({"cluster": PAIRS, "document": PAIRS // 2, "id": PAIRS // 4}, {}, "cluster", 60),
        ({"document": PAIRS // 2, "id": PAIRS // 4}, {}, "document", 30),
        ({"id": np.arange(120).clip(1)}, {}, "id", 119),
        ({"id": np.arange(120)}, {}, None, 120),
        ({"document": PAIRS // 2, "id": PAIRS // 4}, {"cluster": "none"}, None, 120),
    ],
)
def test_a_certificate_rests_on_one_row_of_each_cluster(method, units, columns, role, size):
    (group,) = certified(tallied((0.9, 120, 0), **units), thresholds=[0.9], method=method, columns=columns).groups
    assert (group.rows, group.cluster_by, group.independent_rows) == (120, role, size)
    assert getattr(group.recommendation, "accepted", None) == (size if size >= 59 else None)


def test_the_marginal_threshold_uses_the_drawn_rows():
    assert calibrated(tallied((0.9, 120, 0), cluster=PAIRS)).recommendation.accepted == 60
    assert calibrated(tallied((0.9, 120, 0), cluster=PAIRS // 4)).recommendation.kind == "no_threshold"


def test_every_row_of_a_cluster_is_equally_likely_and_clusters_are_drawn_apart():
    rows = {
        "cluster": list("aaaaabb"),
        "confidence": [0.9, 0.9, 0.9, 0.6, None, 0.3, 0.2],
        "correct": [1, 1, 0, 0, None, 1, 1],
        "abstained": [0, 0, 0, 0, 1, 0, 0],
        "latency_ms": [1, 9, 5, 1, 1, 1, 1],
        "count": [1, 2, 2, 1, 2, 1, 1],
    }
    study, seen = study_from({}), Counter()
    (group,) = read_table(rows, study).groups
    for seed in range(1200):
        counts = GroupEvidence(group, study.model_copy(update={"seed": seed})).sample.counts
        seen[tuple(zip(counts.score, counts.wrong, strict=True))] += 1
    first = {((0.9, 0),): 3, ((0.9, 1),): 2, ((0.6, 1),): 1, (): 2}
    expected = {(*row, (score, 0)): 1200 * count / 16 for row, count in first.items() for score in (0.3, 0.2)}
    assert seen.keys() == expected.keys()
    assert chisquare([seen[key] for key in expected], list(expected.values())).pvalue > 0.001


def test_one_seed_does_not_draw_the_same_ranks_from_every_study():
    """The lowest of each cluster's ten rows is wrong, so the errors drawn must be Binomial(100, 0.1)."""
    errors = []
    for study in range(80):
        confidence = np.sort(np.random.RandomState(study).random_sample((100, 10))).ravel()
        rows = {"confidence": confidence, "correct": np.arange(1000) % 10 > 0, "cluster": np.arange(1000) // 10}
        errors.append(certified(rows, thresholds=[0]).groups[0].candidates[0].errors)
    assert (np.mean(errors), np.std(errors)) == pytest.approx((10, 3), abs=1)


def test_the_draw_follows_the_seed_and_no_unrelated_column():
    rows = drawn(1, 900, 1) | {"cluster": np.arange(900) % 90, "abstained": np.arange(900) % 7 == 0}
    plain = certified(rows, grid="standard").groups
    assert certified(rows | {"latency_ms": np.arange(900)}, grid="standard").groups == plain
    assert certified(rows, grid="standard", seed=2).groups != plain
