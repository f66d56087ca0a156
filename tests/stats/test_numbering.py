import numpy as np
import pytest

from harn_eval.stats.numbering import factorise


@pytest.mark.parametrize(
    ("common", "rare"),
    [(0, 0), (0, 50), (0, 5000), (0, 200_000), (100_000, 0), (100_000, 50), (100_000, 8000), (1_500_000, 140_000)],
)
def test_factorising_agrees_with_numpy_whatever_the_sample_misses(common, rare):
    random = np.random.default_rng(3)
    values = random.integers(-(2**63), 2**63, 300 + rare)
    integers = random.permutation(np.concatenate([random.choice(values[:300], common), values[300:]]))
    for ours, theirs in zip(factorise(integers), np.unique(integers, return_inverse=True), strict=True):
        assert np.array_equal(ours, theirs)
