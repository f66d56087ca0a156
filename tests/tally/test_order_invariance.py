import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_answers import drawn, evaluated, quick

from harn_eval.tally.builder import TallyBuilder

PENDING = {"data": {"unlabelled": "pending"}}


def saved(folder, parts):
    paths = [folder / f"{number}.parquet" for number in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        part.write_parquet(path)
    return paths


@pytest.mark.slow
@pytest.mark.parametrize("extra", [[], ["cluster"], ["id", "document", "latency_ms"]])
@quick(8)
@given(st.integers(0, 999), st.integers(1, 199), st.sampled_from(["bonferroni", "staircase"]))
def test_row_order_and_files_change_nothing(tmp_path_factory, extra, seed, cut, method):
    random = np.random.RandomState(seed)
    columns = {name: random.randint(30, size=200) for name in ("hint", *extra)}
    columns |= {"backend": random.choice(["a", "b"], 200), "abstained": random.random_sample(200) < 0.1}
    rows = pl.DataFrame(drawn(seed, 200, 1) | columns | {"spell": random.randint(3, size=200)})
    options = {"method": method, "target_error": 0.4, "selectors": ["confidence", "hint"], "time_blocks": "spell"}
    shuffled = rows[random.permutation(200)]
    paths = saved(tmp_path_factory.mktemp("parts"), [shuffled[:cut], shuffled[cut:]])
    assert evaluated(paths, **options).report_digest == evaluated(rows, **options).report_digest


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("pending", [0, 0.2, 1])
def test_many_distinct_scores_give_the_same_report_by_every_path(tmp_path, monkeypatch, grouped, pending):
    random, size, packs, pack = np.random.RandomState(1), 26_000, [], TallyBuilder._pack
    monkeypatch.setattr(TallyBuilder, "_pack", lambda *arguments: packs.append(pack(*arguments)))
    rows = pl.DataFrame(drawn(1, size, 5) | {"abstained": random.random_sample(size) < 0.05})
    rows = rows.with_columns(rows["correct"].set(pl.Series(random.random_sample(size) < pending), None))
    rows = rows.with_columns(backend=random.choice(["a", "b"], size)) if grouped else rows
    counted = evaluated(rows.group_by(rows.columns).len("count"), columns={"count": "count"}, **PENDING).report_digest
    assert not packs
    assert evaluated(rows, **PENDING).report_digest == counted
    assert packs
    for parts in ([rows[:3000], rows[3000:]], list(rows.reverse().iter_slices(7000))):
        assert evaluated(saved(tmp_path, parts), **PENDING).report_digest == counted
