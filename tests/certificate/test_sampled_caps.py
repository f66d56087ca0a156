"""A cap on clusters or on runs that is read off the sample, judged on the clusters that the policy then serves."""

from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from input_reading import report
from scipy.stats import multinomial


class Kind(NamedTuple):
    """A kind of document: its fields in one run, the wrong ones among them, and how often it is run."""

    fields: int
    wrong: int = 0
    runs: int = 1
    withheld: int = 0
    confidence: float = 1.0


def rows_of(kinds, counts):
    documents = [kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]
    cells = [
        (number, run, 0.1 if field >= kind.fields - kind.withheld else kind.confidence, field >= kind.wrong)
        for number, kind in enumerate(documents)
        for run, field in product(range(kind.runs), range(kind.fields))
    ]
    return pl.DataFrame(cells, ["document", "run", "confidence", "correct"], orient="row")


def bound_of(kinds, counts, **options):
    (group,) = report(rows_of(kinds, counts), thresholds=[0.9], **options).selective_risk.groups
    return group.candidates[0].error_upper_bound


@pytest.mark.parametrize(
    ("kinds", "counts", "bound"),
    [
        ([Kind(2), Kind(10, 10)], [299, 1], 0.074157),
        ([Kind(10), Kind(20, 20)], [151, 1], 0.060191),
        ([Kind(10, withheld=2), Kind(20, 1), Kind(40, 4)], [40, 15, 5], 0.170743),
    ],
)
def test_known_bounds(kinds, counts, bound):
    assert bound_of(kinds, counts) == pytest.approx(bound, abs=1e-6)


def test_a_lone_bad_document_vouches_for_nothing():
    result = report(rows_of([Kind(2), Kind(10, 10)], [299, 1]), thresholds=[0.9])
    assert result.policy().groups[0].threshold is None


@pytest.mark.parametrize(
    ("kind", "options", "tested"),
    [
        (Kind(10), {"clusters__max_rows": 10}, 100),
        (Kind(10), {}, 99),
        (Kind(5, runs=2), {"clusters__max_rows": 10}, 99),
        (Kind(5, runs=2), {}, 98),
        (Kind(1, runs=10), {}, 99),
    ],
)
def test_each_cap_that_is_read_off_the_sample_costs_one_cluster(kind, options, tested):
    assert bound_of([kind], [100], **options) == pytest.approx(1 - 0.05 ** (1 / tested), abs=1e-6)


def chance_of_a_false_certificate(kinds, shares, size, target, **options):
    """Summed over the compositions of a sample. Those too rare to be run count as false."""
    traffic = rows_of(kinds, [1] * len(kinds))
    weights, is_wrong = np.array(shares)[traffic["document"]], ~traffic["correct"].to_numpy()
    false, certified = 1.0, 0.0
    for others in product(range(size + 1), repeat=len(kinds) - 1):
        counts = [size - sum(others), *others]
        if counts[0] < 0 or (chance := multinomial.pmf(counts, size, shares)) < 1e-4:
            continue
        served = weights * report(rows_of(kinds, counts), target_error=target, **options).policy().accepts(traffic)
        if served[is_wrong].sum() <= target * served.sum():
            false -= chance
        certified += chance * served.any()
    return false, certified


ONE_THRESHOLD, CHAIN = {"thresholds": [0.9]}, {"method": "staircase"}
# In each, the long documents are rare and all wrong, and take the error of the whole just over the target.
POPULATIONS = {
    "one threshold": ([Kind(2), Kind(10, 10)], [0.9894, 0.0106], 300, 0.05, ONE_THRESHOLD),
    "the chain": ([Kind(2), Kind(10, 10)], [0.9895, 0.0105], 385, 0.05, CHAIN),
    "a cap on runs": (
        [Kind(1, runs=2), Kind(9, 9)],
        [0.9883, 0.0117],
        300,
        0.05,
        ONE_THRESHOLD | {"clusters__max_rows": 10},
    ),
    "two caps that different documents set": (
        [Kind(1, runs=2), Kind(2, 2, runs=5), Kind(9, 9)],
        [0.989, 0.007, 0.004],
        300,
        0.05,
        ONE_THRESHOLD,
    ),
    "two caps that one document sets": (
        [Kind(1, runs=2), Kind(5, 5, runs=2)],
        [0.9894, 0.0106],
        300,
        0.05,
        ONE_THRESHOLD,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", POPULATIONS)
def test_false_certificates_stay_within_delta(name):
    *population, options = POPULATIONS[name]
    false, certified = chance_of_a_false_certificate(*population, **options)
    assert false <= 0.05 and certified > 0.01
