"""A column that the study does not use can make a certificate false, so the run asks about it first."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_reading import refused, report
from offered import certifies, offered

from harn_eval.formats import nested

RANDOM = np.random.default_rng(1)
WRITERS = {
    "a.csv": pl.DataFrame.write_csv,
    "a.jsonl": pl.DataFrame.write_ndjson,
    "a.parquet": pl.DataFrame.write_parquet,
}


def saved(frame, name):
    if name == "memory":
        return frame
    WRITERS[name](frame, name)
    return name


def right_answers(rows):
    return pl.DataFrame({"confidence": RANDOM.uniform(0.9, 1, rows), "correct": [True] * rows})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "items"),
    [
        ("image_id", 10),
        ("docHash", 10),
        ("text", 40),
        ("question", 40),
        ("user prompt", 40),
        ("idx", 40),
        ("base_pid", 40),
        ("group", 40),
    ],
)
def test_rows_that_share_an_item_are_asked_about(cli, column, items):
    right_answers(320).with_columns((pl.int_range(320) % items).alias(column)).write_csv("a.csv")
    together, apart = offered(cli, "a.csv", reason="missing_id")
    assert together.report["study"]["columns"]["cluster"] == [column]
    assert (certifies(together), certifies(apart)) == (False, True)


@pytest.mark.parametrize("name", [*WRITERS, "memory"])
def test_items_are_found_in_every_format_and_any_order(name):
    rows = right_answers(60_000).with_columns(image_id=RANDOM.permutation(60_000) // 3, id=pl.int_range(60_000))
    assert refused(saved(rows, name), "missing_id").choices[0].options == {"columns.cluster": "image_id"}


@pytest.mark.parametrize(
    "item",
    [pl.int_range(400), pl.int_range(400, dtype=pl.UInt64) + 2**63, pl.format("img{}", pl.int_range(400))],
    ids=["numbers", "huge numbers", "text"],
)
def test_an_item_is_the_same_in_files_of_two_formats(item):
    files = [saved(right_answers(400).with_columns(image_id=item), name) for name in ("a.csv", "a.parquet")]
    refused(files, "missing_id", "image_id")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_column_that_only_a_later_file_has_is_checked(suffix):
    write = WRITERS[f"a.{suffix}"]
    write(right_answers(400), f"1.{suffix}")
    write(right_answers(400).with_columns(sample_weight=1 + pl.int_range(400) % 5), f"2.{suffix}")
    refused(f"*.{suffix}", "unmapped_columns", "sample_weight")


@pytest.mark.parametrize(("column", "value"), [("sample_weight", 50), ("sampling_probability", 0.02)])
def test_one_weight_on_only_some_of_the_rows_is_asked_about(column, value):
    plain, weighted = right_answers(400), right_answers(400).with_columns(pl.lit(value).alias(column))
    refused([saved(plain, "a.csv"), saved(weighted, "a.parquet")], "unmapped_columns", column)
    refused(pl.concat([plain, weighted], how="diagonal"), "unmapped_columns", column)
    assert report(pl.concat([plain, weighted.with_columns(pl.lit(1).alias(column))], how="diagonal")).kind == "report"


def test_a_column_that_a_log_gains_after_its_first_block_is_checked():
    late = right_answers(400).with_columns(sample_weight=1 + pl.int_range(400) % 5)
    early = right_answers(20_000).with_columns(note=pl.lit("x" * 1000))
    Path("a.jsonl").write_text(early.write_ndjson() + late.write_ndjson())
    refused("a.jsonl", "unmapped_columns", "sample_weight")


@pytest.mark.parametrize("names", [("a.csv", "a.parquet"), ("a.parquet", "a.csv")])
def test_an_unused_column_shows_a_copy_in_another_format(names):
    rows = right_answers(400).with_columns(pl.col("confidence").round(1), width=RANDOM.integers(0, 10**6, 400))
    refused([saved(rows, name) for name in names], "repeated_rows")


def test_one_popular_item_or_one_small_group_is_enough():
    popular = np.where(np.arange(40_000) % 3, np.arange(40_000), -1)
    refused(right_answers(40_000).with_columns(query_id=popular), "missing_id", "query_id")
    rows = right_answers(1000).with_columns(backend=pl.int_range(1000) < 100, page_id=pl.int_range(1000).clip(90))
    refused(rows, "missing_id", "page_id")


@pytest.mark.parametrize(
    "column",
    [
        pl.int_range(320).alias("image_id"),
        pl.int_range(320).clip(30).alias("image_id"),
        (pl.int_range(320) % 4).alias("model_id"),
        (pl.int_range(320) % 4).alias("prompt"),
        pl.when(pl.int_range(320) < 100).then(pl.format("img{}", pl.int_range(320))).alias("image_id"),
        pl.lit(7).alias("batch_id"),
        pl.lit(2.5).alias("sample_weight"),
    ],
    ids=["unique", "few repeats", "a model", "a kind of prompt", "mostly blank", "constant", "equal weights"],
)
def test_no_needless_question(column):
    assert report(right_answers(320).with_columns(column)).served[0].threshold is not None


@pytest.fixture
def once():
    size = 150
    coarse = {"confidence": RANDOM.choice([0.9, 0.99], size), "correct": np.arange(size) % 70 > 0}
    return pl.DataFrame(coarse | {"seconds": RANDOM.random(size).round(3), "tokens": RANDOM.integers(999, size=size)})


@pytest.mark.parametrize("name", [*WRITERS, "memory"])
def test_copies_of_coarse_scores_show_in_the_unused_columns(once, name):
    assert report(saved(once, name)).selective_risk.rows == 150
    assert refused(saved(pl.concat([once] * 3), name), "repeated_rows", "exactly 3 times").rows == 450


@pytest.mark.parametrize("column", ["embedding", "probs"])
@pytest.mark.parametrize("form", ["a.jsonl", "a.parquet", "memory", "pandas", "matrix"])
def test_copies_show_in_an_unused_column_of_lists(once, column, form):
    def given(times):
        lists = pl.concat_list(0.5, pl.int_range(pl.len()) / 1000).alias(column)
        rows = pl.concat([once.select("confidence", "correct", lists)] * times)
        if form == "matrix":
            return {each.name: np.array(each.to_list()) for each in rows}
        return rows.to_pandas() if form == "pandas" else saved(rows, form)

    assert report(given(1)).selective_risk.rows == 150
    assert refused(given(2), "repeated_rows", "exactly 2 times").rows == 300


NESTED = {
    "tokens": lambda row: [0] * 40 + [row],
    "embedding": lambda row: [0.5] * 40 + [row / 7],
    "patches": lambda row: [[0.5, 0.5], [0.5, row / 7]],
    "messages": lambda row: [{"role": "system", "content": "Answer."}, {"role": "user", "content": f"q{row}"}],
    "request": lambda row: {"body": {"words": f"q{row}"}},
    "payload": lambda row: f'{{"words": "q{row}"}}',
    "Sepal.Length": lambda row: row / 10,
    "choices.0.logprob": lambda row: -row / 10,
}


@pytest.mark.parametrize("column", NESTED)
@pytest.mark.parametrize("form", ["a.jsonl", "a.parquet", "memory", "pandas", "records"])
def test_copies_show_whatever_the_unused_column_holds_or_is_called(once, column, form):
    def given(times):
        unused = pl.Series(column, map(NESTED[column], range(150)))
        rows = pl.concat([once.select("confidence", "correct", unused)] * times)
        if form == "records":
            return rows.to_dicts()
        return rows.to_pandas() if form == "pandas" else saved(rows, form)

    assert report(given(1)).selective_risk.rows == 150
    assert refused(given(2), "repeated_rows", "exactly 2 times").rows == 300


def test_a_vector_shows_copies_between_a_csv_and_json_lines(once):
    rows = once.select("confidence", "correct", pl.Series("embedding", map(NESTED["embedding"], range(150))))
    as_text = pl.Series("embedding", map(str, rows["embedding"].to_list()))
    paths = [saved(rows, "a.jsonl"), saved(rows.with_columns(as_text).reverse(), "a.csv")]
    assert refused(paths, "repeated_rows", "exactly 2 times").rows == 300


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"holdout__paths": "a.jsonl"}, "holdout_overlap"),
        ({"fit__paths": "a.jsonl", "fit__signals": ["confidence"]}, "fit_overlap"),
    ],
)
def test_a_vector_shows_that_a_file_repeats_rows_that_are_in_memory(once, options, reason):
    rows = once.select("confidence", "correct", pl.Series("embedding", map(NESTED["embedding"], range(150))))
    saved(rows.head(100), "a.jsonl")
    refused(rows.to_dicts(), reason, "than chance allows", target_error=0.1, **options)


ARRAYS = {
    "embedding": lambda row: np.float32([0.5] * 40 + [row]),
    "image": lambda row: np.uint8([[0, 0], [0, row]]),
    "in an object": lambda row: {"layers": [{"mean": np.array([np.nan, row])}]},
    "file": lambda row: {"bytes": b"\xff" * 500 + bytes([row]), "path": None},
    "series": lambda row: pd.Series([0.5, row]),
    "words": lambda row: np.array(["a", f"q{row}"]),
    "with gaps": lambda row: [0.5, None, "a", row] if row % 2 else [0.5, None, row],
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("as_table", [list, pd.DataFrame])
def test_arrays_in_cells_show_copies_by_their_values(once, kind, as_table):
    def given(times):
        rows = once.select("confidence", "correct").to_dicts()
        return as_table([row | {"unused": ARRAYS[kind](n)} for _ in range(times) for n, row in enumerate(rows)])

    assert report(given(1)).selective_risk.rows == 150
    assert refused(given(2), "repeated_rows", "exactly 2 times").rows == 300


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_a_long_typed_column_of_lists_shows_copies(dtype):
    rows = right_answers(2345).with_columns(pl.Series("unused", [[0.5, row] for row in range(2345)], dtype))
    assert report(rows).kind == "report"
    assert refused(pl.concat([rows, rows]), "repeated_rows", "exactly 2 times").rows == 4690


def test_an_unused_column_of_vectors_in_memory_is_not_written_as_text(once, monkeypatch):
    written = []
    monkeypatch.setattr(nested, "_write_json", lambda value: written.append(value) or str(value))
    rows = once.select("confidence", "correct").to_pandas().assign(unused=list(np.eye(150, dtype=np.float32)))
    assert report(rows).selective_risk.rows == 150
    assert not written


def test_a_vector_that_was_read_for_the_checks_can_still_be_offered_as_the_probabilities():
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.1] * 20, 400)
    rows = pl.DataFrame({"label": [random.choice(20, p=row) for row in chances], "zz": chances.tolist()})
    rows = rows.with_columns(ww=pl.Series(((chances + random.dirichlet([0.1] * 20, 400)) / 2).tolist()))
    refusal = refused(rows.to_dicts(), "missing_label")
    assert [choice.options["columns.probabilities"] for choice in refusal.choices[:2]] == ["zz", "ww"]


@pytest.mark.parametrize("role", ["id", "document"])
def test_nested_values_show_copies_where_the_column_of_a_unit_is_turned_off(once, role):
    messages = pl.Series("messages", map(NESTED["messages"], range(150)))
    rows = pl.concat([once.select("confidence", "correct", messages, pl.lit("same").alias(role))] * 2)
    assert refused(saved(rows, "a.jsonl"), "repeated_rows", "exactly 2 times", columns={role: "none"}).rows == 300


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "memory"])
def test_an_unused_column_that_is_named_after_a_used_one_changes_nothing(name):
    rows = pl.DataFrame({"expected": [["a", "b"], ["c"]], "predicted": ["b", "a"], "confidence": [0.9, 0.8]})
    with_twin = rows.with_columns(pl.lit("x").alias("expected.1"))
    assert report(saved(with_twin, name)).corpus_digest == report(rows).corpus_digest


def test_a_holdout_that_is_part_of_the_rows(once):
    once.head(100).write_csv("part.csv")
    refused(saved(once, "a.csv"), "holdout_overlap", holdout__paths="part.csv", target_error=0.1)
    once.head(100).with_columns(pl.col("seconds", "tokens") + 1000).write_csv("other.csv")
    assert report("a.csv", holdout__paths="other.csv", target_error=0.1).holdout


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "memory"])
@pytest.mark.parametrize(
    ("values", "as_saved"),
    [
        ([True, False], ["True", "False"]),
        ([True, False], ["TRUE", "FALSE"]),
        ([1, None], ["1.0", ""]),
        ([2.0, 1e-05], ["2", "1e-05"]),
        ([0.5, None], ["0.50", "NA"]),
    ],
)
def test_a_holdout_that_another_program_saved_is_still_part_of_the_rows(once, name, values, as_saved):
    once.with_columns(pl.Series("extra", as_saved * 75)).head(100).write_csv("part.csv")
    rows = saved(once.with_columns(pl.Series("extra", values * 75)), name)
    refused(rows, "holdout_overlap", holdout__paths="part.csv", target_error=0.1)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "memory"])
@pytest.mark.parametrize(
    ("time", "as_saved"),
    [
        (datetime(2024, 1, 31, 14, 30), "2024-01-31T14:30:00"),
        (datetime(2024, 1, 31, 14, 30, 5, 250_000), "2024-01-31 14:30:05.25"),
        (datetime(2024, 1, 31, 14, 30, tzinfo=UTC), "2024-01-31T14:30:00Z"),
        (datetime(2024, 1, 31, 14, 30, tzinfo=UTC), "2024-01-31 15:30:00+01:00"),
        (datetime(2024, 1, 31), "2024-01-31"),
    ],
)
def test_a_holdout_whose_times_are_spelled_otherwise_is_still_part_of_the_rows(once, name, time, as_saved):
    rows = saved(once.with_columns(extra=time), name)
    once.with_columns(extra=pl.lit(as_saved)).head(100).write_csv("part.csv")
    refused(rows, "holdout_overlap", holdout__paths="part.csv", target_error=0.1)


def test_rows_that_differ_only_in_their_times_are_not_copies(once):
    def at(start):
        times = (datetime(2024, 1, 31) + timedelta(seconds=row, milliseconds=start) for row in range(150))
        return once.select("confidence", "correct", pl.Series("stamp", times))

    at(1).head(100).write_csv("other.csv")
    assert report(saved(at(0), "a.parquet"), holdout__paths="other.csv", target_error=0.1).holdout


def test_long_numbers_that_differ_in_their_last_digits_are_not_copies(once):
    rows, numbers = once.select("confidence", "correct"), 2**62 + 1024 * np.arange(150)
    rows.with_columns(stamp=numbers + 1).head(100).write_csv("other.csv")
    assert report(
        saved(rows.with_columns(stamp=numbers), "a.csv"), holdout__paths="other.csv", target_error=0.1
    ).holdout


def games(count=120, forecasts=30):
    """Within a game the forecast wanders, and is mostly on one side."""
    start = RANDOM.uniform(0.1, 0.9, count)
    won = RANDOM.random(count) < start
    probability = (np.repeat(start, forecasts) + RANDOM.normal(0, 0.02, count * forecasts)).clip(0, 1)
    game = np.repeat(np.arange(count), forecasts)
    columns = {"home": game % 11, "away": game, "minute": np.tile(np.arange(forecasts), count)}
    return pl.DataFrame(columns | {"probability": probability, "outcome": won[game]})


def test_neighbours_that_are_wrong_together_are_asked_about(cli):
    together, _ = offered(cli, saved(games(), "a.csv"), reason="missing_id")
    assert together.report["study"]["columns"]["cluster"] == ["home", "away"]
    assert together.report["selective_risk"]["groups"][0]["independent_rows"] == 120


def test_they_are_also_found_in_a_long_file_whose_equal_lines_are_parsed_once():
    rows = games(8000).select(pl.col("probability").round(2), "outcome", (pl.col("away") % 97).alias("venue"))
    refusal = refused(saved(rows, "a.csv"), "missing_id", "neighbouring rows are wrong together")
    assert refusal.choices[0].options == {"columns.cluster": ["venue"]}


@pytest.mark.parametrize("order", [["correct"], ["confidence", "correct"], ["backend", "correct"]])
def test_a_file_that_is_merely_sorted_is_not(order):
    confidence = RANDOM.integers(50, 100, 6000) / 100
    rows = pl.DataFrame({"confidence": confidence, "correct": RANDOM.random(6000) < confidence})
    assert report(rows.with_columns(backend=pl.int_range(6000) % 30).sort(order, maintain_order=True)).kind == "report"


def test_a_column_of_weights_is_asked_about(cli):
    rows = {"correct": [True] * 490 + [False] * 10, "confidence": 0.95, "sample_weight": [0.8] * 490 + [10.5] * 10}
    weighted, uniform = offered(cli, saved(pl.DataFrame(rows), "a.csv"), reason="unmapped_columns")
    assert (certifies(weighted), certifies(uniform)) == (False, True)


@pytest.mark.parametrize("name", ["p_incl", "sampling_rate", "inclusionProbability"])
def test_a_chance_of_being_sampled_is_neither_ignored_nor_taken_for_a_weight(cli, name):
    path = saved(right_answers(200).with_columns(((1 + pl.int_range(200) % 2) / 10).alias(name)), "a.csv")
    (uniform,) = offered(cli, path, reason="unmapped_columns")
    assert certifies(uniform) and "1 / chance" in cli(path, f"columns.weight={name}").refusal["detail"]


def test_weights_that_are_given_as_counts(cli):
    rows = right_answers(42).with_columns(weight=50 + pl.int_range(42) % 2)
    weighted, counted = offered(cli, saved(rows, "a.csv"), "columns.count=weight", reason="unmapped_columns")
    assert (certifies(weighted), certifies(counted)) == (False, True)
