import numpy as np
import pytest

from harn_eval.stats.calibration import brier, ece
from harn_eval.stats.counts import Counts
from harn_eval.stats.curve import aurc, mean_loss
from harn_eval.stats.ranking import auroc
from harn_eval.stats.resample import Blocks, leave_one_out
from harn_eval.stats.without_blocks import WithoutBlocks

STATISTICS = (aurc, auroc, ece, brier, mean_loss)


def cells(seed, size, count, decimals, most_rows):
    random = np.random.default_rng(seed)
    score, rows = random.random(size).round(decimals), random.integers(1, most_rows + 1, size)
    return score, rows, random.binomial(rows, 1 - score), Blocks(random.integers(count, size=size), count, count)


@pytest.mark.parametrize("most_rows", [1, 3])
@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (1, 8), (3, 2), (12, 40), (60, 5), (200, 100)])
def test_each_value_is_the_statistic_of_the_other_blocks(size, count, decimals, most_rows):
    score, rows, wrong, blocks = cells(size, size, count, decimals, most_rows)
    found = WithoutBlocks(score, rows, wrong, blocks)
    rests = [Counts.of(score, *(own * (blocks.of_cell != block) for own in (rows, wrong))) for block in range(count)]
    for statistic in STATISTICS:
        expected = [statistic(rest) for rest in rests]
        np.testing.assert_allclose(getattr(found, statistic.__name__)(), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("scale", [1, -0.37, 1e6])
@pytest.mark.parametrize(("size", "most_rows"), [(2000, 1), (9000, 2), (20_000, 5)])
def test_merged_scores_and_any_loss_give_what_the_whole_table_gives(size, most_rows, scale):
    score, rows, wrong, blocks = cells(1, size, 256, 9, most_rows)
    found, (_, table) = (way(score, rows, wrong * scale, blocks) for way in (WithoutBlocks, leave_one_out))
    assert len(table.score) < size
    for statistic in STATISTICS if scale == 1 else (aurc, mean_loss):
        np.testing.assert_allclose(getattr(found, statistic.__name__)(), statistic(table), rtol=1e-12)
