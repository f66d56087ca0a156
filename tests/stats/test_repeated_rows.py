import numpy as np
import polars as pl
import pytest

from harn_eval.stats.copies import count_copies

SHAPES = {
    "uniform": lambda random, size: random.random(size),
    "confident": lambda random, size: random.beta(8, 0.5, size),
    "two humps": lambda random, size: random.beta(0.3, 0.3, size),
    "narrow": lambda random, size: random.normal(0.8, 0.01, size),
    "heaped": lambda random, size: np.where(random.random(size) < 0.7, 0.95, random.random(size)),
    "zipf": lambda random, size: 1 / random.zipf(1.5, size),
}


def cell_sizes(scores, right):
    return np.unique(np.where(right, scores + 10, scores), return_counts=True)[1]


@pytest.mark.parametrize("shape", SHAPES)
def test_independent_draws_raise_no_alarm(shape):
    random = np.random.default_rng(0)
    for digits in (1, 2, 3, 4, 12):
        for size in np.geomspace(10, 30_000, 60).astype(int):
            scores = SHAPES[shape](random, size).round(digits)
            assert count_copies(cell_sizes(scores, random.random(size) < scores)) is None


@pytest.mark.parametrize("mean", [0.1, 1, 2.5, 10, 50, 99])
@pytest.mark.parametrize("cells", [30, 1000, 1_000_000])
def test_equally_likely_cells_raise_no_alarm(cells, mean):
    """These meet the inequality exactly, so only the room for noise keeps the test quiet."""
    assert count_copies(np.random.default_rng(1).poisson(mean, cells)) is None


@pytest.mark.parametrize("times", [2, 3, 10, 100])
@pytest.mark.parametrize(("size", "digits"), [(30, 12), (500, 12), (500, 3), (20_000, 4)])
def test_copies_are_seen_and_counted(size, digits, times):
    random = np.random.default_rng(2)
    scores = random.random(size).round(digits)
    assert count_copies(times * cell_sizes(scores, random.random(size) < scores)) == times


def test_a_large_part_given_twice_is_seen():
    assert count_copies(np.repeat([1, 2], [700, 300])) == 2


@pytest.mark.parametrize("sizes", [[], [0], [2] * 5, [10**12, 4000]])
def test_a_few_cells_show_nothing(sizes):
    assert count_copies(np.array(sizes)) is None


RIGHT = pl.col("true_label") == pl.col("pred_label")


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "groups", "cell", "is_fine"),
    [
        ("vision/resnet34.csv", [], ["confidence", RIGHT], True),
        ("vision/resnet101.csv", [], ["confidence", RIGHT], True),
        ("vision/probs_resnet110_c10_logits.csv", [], ["confidence", RIGHT], True),
        ("vision/snacks.csv", [], ["confidence", RIGHT], True),
        ("forecasts/nba_games.csv", ["season"], ["prob1", "prob1_outcome"], True),
        ("forecasts/march_madness_in_game_men.csv", ["season"], ["prob1", "prob1_outcome"], False),
        ("llm/llm-confidence-correct.csv", ["llm", "qset"], ["stated_confidence", "correct"], False),
        ("llm/llm-confidence-correct.csv", ["llm"], ["chosen_token_confidence", "correct"], False),
        ("llm/mmlu_llama13b_10_prompts.csv", ["subject"], ["p_A", "label"], True),
        ("translation/chrf.csv", ["model_id"], ["confidence", "chrf"], True),
        ("drift/reference.csv", [], ["y_pred_proba", "clf_target"], False),
        ("drift/later.csv", [], ["y_pred_proba", "clf_target"], False),
    ],
)
def test_real_results_pass_and_their_doubles_do_not(shared, name, groups, cell, is_fine):
    frame = pl.read_csv(shared / name, infer_schema=False)
    for part in [frame, *(frame.partition_by(groups) if groups else [])]:
        sizes = part.group_by(*groups, *cell).len()["len"].to_numpy()
        assert count_copies(sizes) is None
        assert not is_fine or count_copies(2 * sizes) == 2
