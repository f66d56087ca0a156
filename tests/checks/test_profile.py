"""A profile is the same however its rows are ordered, batched and merged."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from harn_eval.checks.profile import COUNT, MOST_VALUES, Profile
from harn_eval.formats.batch import Batch
from harn_eval.rows.cells import CellReader
from harn_eval.rows.spec import ReadSpec
from harn_eval.study.options import study_from


def profile_of(*parts):
    profile = Profile()
    for part in parts:
        frame = pl.DataFrame({"x": part})
        profile.add(CellReader(Batch(frame, str), ReadSpec.of_answers(study_from())), {"x": frame["x"]})
    return profile


def summary(profile):
    counts = dict(zip(profile.values("x").cast(float), profile.counts[COUNT], strict=True))
    return profile.rows, profile.least, profile.greatest, profile.is_complete, profile.distinct, counts


@pytest.mark.parametrize("distinct", [7, MOST_VALUES, MOST_VALUES + 1, 80_000])
def test_order_batches_and_workers_change_nothing(distinct):
    random = np.random.default_rng(distinct)
    numbers = np.concatenate([np.arange(distinct), random.integers(distinct, size=30_000)]).astype(float)
    whole, shuffled = profile_of(numbers), random.permutation(numbers)
    merged = profile_of(shuffled[:100])
    merged.merge(profile_of(*np.array_split(shuffled[100:], 3)))
    assert summary(whole) == summary(profile_of(*np.array_split(shuffled, 9))) == summary(merged)

    rows, least, greatest, is_complete, estimate, counts = summary(whole)
    assert (rows, least, greatest, is_complete) == (len(numbers), 0, distinct - 1, distinct <= MOST_VALUES)
    assert estimate == (distinct if is_complete else pytest.approx(distinct, rel=0.06))
    assert counts.items() <= Counter(numbers).items() and len(counts) == min(distinct, MOST_VALUES)


@pytest.mark.parametrize("groups", [2, 8])
def test_millions_of_distinct_pairs_are_counted_without_bias(groups):
    item = pl.int_range(2_000_000, eager=True)
    frame = pl.DataFrame({"item": item, "group": "model-" + (item % groups).cast(pl.String)})
    profile = Profile()
    profile.add(CellReader(Batch(frame, str), ReadSpec.of_answers(study_from())), frame.to_dict())
    assert profile.distinct == pytest.approx(len(frame), rel=0.06)
    assert profile.counts["group"].value_counts()["count"].to_list() == pytest.approx(
        [MOST_VALUES / groups] * groups, rel=0.2
    )
