"""With coarse scores and no ids, a copy is found even if some of its columns differ, and other rows are let through."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_reading import refused, report

ROWS = 600


def answers(seed, rows=ROWS, **columns):
    """Each of `columns` makes a column's values from the generator and the number of rows."""
    random = np.random.default_rng(seed)
    scores = {"confidence": random.choice([0.7, 0.9, 0.99], rows), "correct": random.random(rows) < 0.95}
    return pl.DataFrame(scores | {name: make(random, rows) for name, make in columns.items()})


def overlaps(rows, holdout):
    return refused(rows, "holdout_overlap", "than chance allows", holdout__paths=holdout, target_error=0.1)


def has_holdout(rows, holdout, **options):
    return bool(report(rows, holdout__paths=holdout, target_error=0.1, **options).holdout)


TELLING = {
    "one column": {"seconds": lambda random, rows: random.random(rows)},
    "a latency": {"latency_ms": lambda random, rows: random.random(rows) * 900},
    "three columns": {name: lambda random, rows: random.integers(100, size=rows) for name in "abc"},
    "many coarse columns": {f"f{n}": lambda random, rows: random.integers(4, size=rows) for n in range(12)},
}
# What the first rows get, and what the second get.
CHANGES = {
    "an index": ({}, {"n": pl.int_range(pl.len())}),
    "renumbered": ({"n": pl.int_range(pl.len())}, {"n": pl.int_range(pl.len())}),
    "a split": ({"part": pl.lit("train")}, {"part": pl.lit("test")}),
    "lost columns": ({"note": pl.lit("a"), "size": pl.int_range(pl.len()) * 7}, {}),
    "a spreadsheet's dates": ({"day": pl.lit("2024-01-31")}, {"day": pl.lit("1/31/2024")}),
    "outcomes as numbers": ({"note": pl.lit("a")}, {"note": pl.lit("b"), "correct": pl.col("correct").cast(int)}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("telling", TELLING)
def test_columns_that_differ_neither_hide_copies_nor_suggest_them(telling, change):
    rows, (first, second) = answers(0, **TELLING[telling]), CHANGES[change]
    rows.with_columns(**first).write_csv("a.csv")
    rows.sample(300, shuffle=True, seed=0).with_columns(**second).write_csv("copy.csv")
    answers(1, 300, **TELLING[telling]).with_columns(**second).write_csv("other.csv")
    overlaps("a.csv", "copy.csv")
    refused(["a.csv", "copy.csv"], "repeated_rows", "exactly 2 times")
    assert has_holdout("a.csv", "other.csv")
    assert report(["a.csv", "other.csv"]).selective_risk.rows == 900


@pytest.mark.parametrize("telling", TELLING)
def test_a_table_that_was_doubled_and_then_numbered(telling):
    rows = pl.concat([answers(0, **TELLING[telling])] * 2).sample(fraction=1, shuffle=True, seed=0)
    assert refused(rows.with_row_index("n"), "repeated_rows", "exactly 2 times").rows == 2 * ROWS


def test_the_refusal_names_the_column_and_a_way_out():
    rows = answers(0, **TELLING["one column"])
    rows.head(300).with_row_index("n").write_csv("copy.csv")
    detail = overlaps(rows, "copy.csv").detail
    assert "'seconds'" in detail and "columns.cluster=none" in detail
    assert has_holdout(rows, "copy.csv", columns__cluster="none")


@pytest.mark.parametrize("unit", ["id", "cluster"])
def test_a_unit_that_only_the_holdout_has_shows_nothing(unit):
    rows = answers(0, **TELLING["one column"])
    rows.head(300).with_row_index(unit).write_csv("copy.csv")
    overlaps(rows, "copy.csv")


def test_rows_with_ids_may_be_equal_in_everything_else():
    rows = answers(0, **TELLING["one column"])
    pl.concat([rows] * 2).with_row_index("id", ROWS).write_csv("twice.csv")
    assert has_holdout(rows.with_row_index("id"), "twice.csv")


def test_rows_to_fit_on_are_compared_in_the_same_way():
    rows = answers(0, **TELLING["one column"])
    rows.head(300).with_row_index("n").write_csv("copy.csv")
    refused(rows, "fit_overlap", fit__paths="copy.csv", fit__signals=["confidence"], target_error=0.1)


def test_free_text_labels_show_copies():
    def questions(seed):
        rows = answers(seed, expected=lambda random, rows: [f"w{n}" for n in random.integers(10**9, size=rows)])
        return rows.with_columns(predicted=pl.when("correct").then("expected").otherwise(pl.lit("no"))).drop("correct")

    questions(0).head(300).write_csv("copy.csv")
    questions(1).write_csv("other.csv")
    overlaps(questions(0), "copy.csv")
    assert has_holdout(questions(0), "other.csv")


def test_copies_are_found_in_each_of_several_groups():
    def two_models(seed):
        lengths = np.random.default_rng(seed).integers(10**9, size=ROWS)
        return pl.concat(answers(seed + n).with_columns(backend=pl.lit(f"m{n}"), size=lengths) for n in range(2))

    two_models(0).gather_every(2).with_row_index("n").write_csv("copy.csv")
    two_models(5).write_csv("other.csv")
    overlaps(two_models(0), "copy.csv")
    assert has_holdout(two_models(0), "other.csv")


@pytest.mark.parametrize("digits", ["{:.10f}".format, "{:.15g}".format, np.float32])
def test_a_number_that_lost_digits_shows_copies(digits):
    rows = answers(0, **TELLING["one column"])
    rows.head(300).with_columns(seconds=pl.Series(str(digits(x)) for x in rows["seconds"][:300])).write_csv("copy.csv")
    overlaps(rows, "copy.csv")


DESIGNS = {
    "row numbers": {"n": pl.int_range(pl.len())},
    "file names": {"picture": pl.format("{}.png", pl.int_range(pl.len()))},
    "a grid": {"x": pl.int_range(pl.len()) % 110, "y": pl.int_range(pl.len()) // 110},
    "equal blocks": {"topic": pl.int_range(pl.len()) // 10},
}


@pytest.mark.parametrize("others", [{}, TELLING["one column"]], ids=["alone", "beside a column that differs"])
@pytest.mark.parametrize("size", [300, 110**2])
@pytest.mark.parametrize("design", DESIGNS)
def test_values_that_start_again_in_each_file_are_no_copies(design, size, others):
    for seed, name in enumerate(["a.csv", "b.csv"]):
        answers(seed, size, **others).with_columns(**DESIGNS[design]).write_csv(name)
    assert has_holdout("a.csv", "b.csv")
    assert report(["a.csv", "b.csv"]).selective_risk.rows == 2 * size


@pytest.mark.parametrize("order", [["confidence"], ["correct", "confidence"]])
def test_sorted_files_with_row_numbers_are_no_copies(order):
    for seed, name in enumerate(["a.csv", "b.csv"]):
        rows = answers(seed, 10_000, **TELLING["one column"])
        rows = rows.with_columns(pl.col("correct") | (pl.col("seconds") > 0.2))
        rows.sort(order).with_row_index("n").write_csv(name)
    assert has_holdout("a.csv", "b.csv")
    assert report(["a.csv", "b.csv"]).selective_risk.rows == 20_000


def test_row_numbers_that_start_again_say_nothing_where_all_outcomes_are_equal():
    for seed, size in enumerate([600, 300]):
        rows = answers(seed, size, **TELLING["one column"]).with_columns(confidence=0.95, correct=True)
        rows.with_row_index("n").write_csv(f"{seed}.csv")
    assert has_holdout("0.csv", "1.csv")


def test_row_numbers_that_were_kept_show_copies():
    rows = answers(0).with_row_index("n")
    rows.sample(300, seed=0).with_columns(part=pl.lit("test")).write_csv("copy.csv")
    overlaps(rows, "copy.csv")


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("coarse", [{}, {"kind": lambda random, rows: random.integers(2, size=rows)}])
def test_small_groups_that_differ_in_score_and_accuracy_are_no_copies(size, coarse):
    def models(seed):
        rows, model = answers(seed, 300 * size, **TELLING["one column"], **coarse), pl.int_range(pl.len()) // size
        is_right = pl.col("seconds") < pl.when(model % 4 > 0).then(0.99).otherwise(0.1)
        return rows.with_columns(backend=model, confidence=0.7 + model % 3 / 10, correct=is_right)

    models(1).write_csv("other.csv")
    assert has_holdout(models(0), "other.csv")


def test_classes_of_equal_size_that_each_have_one_score_are_no_copies():
    def classes(seed):
        rows = answers(seed, 1000).with_columns(expected=pl.int_range(1000) // 5)
        rows = rows.with_columns(confidence=0.7 + pl.col("expected") % 3 / 10)
        return rows.with_columns(predicted=pl.col("expected") + 1 - pl.col("correct")).drop("correct")

    classes(1).write_csv("other.csv")
    assert has_holdout(classes(0), "other.csv")


@pytest.mark.parametrize("design", [pl.int_range(pl.len()) % 300, pl.int_range(pl.len()) // 3])
def test_a_column_that_repeats_by_design_does_not_excuse_a_doubled_table(design):
    refused(pl.concat([answers(0).with_columns(n=design)] * 2), "repeated_rows", "exactly 2 times")


def test_the_same_items_with_other_scores_are_no_holdout():
    rows = answers(0, text=lambda random, rows: [f"What is {n}?" for n in random.integers(10**9, size=rows)])
    rows.with_columns(answers(1)["confidence"]).write_csv("again.csv")
    overlaps(rows, "again.csv")


def test_a_column_that_was_renamed_shows_copies():
    def saved(rows, name):
        rows.rename({"seconds": "duration"}).with_row_index("n").write_csv(name)
        return name

    rows = answers(0, **TELLING["one column"], size=lambda random, rows: random.integers(9, size=rows))
    rows.write_csv("a.csv")
    copy, other = saved(rows.head(300), "copy.csv"), saved(answers(1, 300, **TELLING["one column"]), "other.csv")
    overlaps("a.csv", copy)
    refused(["a.csv", copy], "repeated_rows", "exactly 2 times")
    assert has_holdout("a.csv", other)
    assert report(["a.csv", other]).selective_risk.rows == 900


def test_a_column_that_was_measured_again_does_not_hide_copies_in_coarse_ones():
    def timed(rows, seed, name):
        rows.with_columns(millis=np.random.default_rng(seed).integers(200, size=len(rows))).write_csv(name)
        return name

    rows = answers(0, **TELLING["many coarse columns"])
    first, copy = timed(rows, 1, "a.csv"), timed(rows.head(300), 2, "copy.csv")
    other = timed(answers(1, 300, **TELLING["many coarse columns"]), 3, "other.csv")
    overlaps(first, copy)
    refused([first, copy], "repeated_rows", "exactly 2 times")
    assert has_holdout(first, other)
    assert report([first, other]).selective_risk.rows == 900


def test_answers_that_were_calibrated_and_labelled_as_a_split_are_no_holdout():
    rows = answers(0, **TELLING["one column"])
    rows.head(300).with_columns(pl.col("confidence") ** 2, part=pl.lit("test")).write_csv("again.csv")
    overlaps(rows, "again.csv")


def test_numbers_that_differ_only_in_their_last_digits_show_copies():
    rows = answers(0, nearly_one=lambda random, rows: 1 - random.random(rows) * 1e-8)
    refused(pl.concat([rows] * 2), "repeated_rows", "exactly 2 times")


@pytest.mark.parametrize("name", ["*", "^a$", "row", "group"])
def test_no_name_of_a_column_or_field_is_special(name):
    def named(seed):
        rows = answers(seed, **TELLING["one column"]).to_dict()
        return pl.DataFrame(rows | {name: rows["seconds"], "list": [[{name: x, "b": 1}] for x in rows["seconds"]]})

    named(1).write_parquet("other.parquet")
    assert has_holdout(named(0), "other.parquet")


def test_an_item_column_is_checked_where_only_one_file_has_groups():
    answers(0).with_columns(backend=pl.lit("a"), text=pl.int_range(ROWS)).write_csv("a.csv")
    answers(1).with_columns(text=ROWS + pl.int_range(ROWS)).write_csv("b.csv")
    assert report(["a.csv", "b.csv"]).selective_risk.rows == 2 * ROWS
    answers(1).with_columns(text=pl.int_range(ROWS) // 3).write_csv("b.csv")
    refused(["a.csv", "b.csv"], "missing_id", "'text'")


@pytest.mark.parametrize("seed", range(5))
def test_a_table_that_was_cut_in_the_middle_of_a_block_has_no_copies(seed):
    rows = answers(seed, **TELLING["one column"]).with_columns(topic=pl.int_range(ROWS) // 2)
    rows[301:].write_csv("rest.csv")
    assert has_holdout(rows[:301], "rest.csv")


@pytest.mark.parametrize("size", [50, 30_000])
def test_a_large_input_shows_a_holdout_of_any_size(size):
    rows = answers(0, 100_000, **TELLING["one column"])
    rows.tail(size).with_row_index("n").write_csv("copy.csv")
    overlaps(rows, "copy.csv")


NESTED = {
    "whole numbers": lambda random: [1, int(random.integers(10**9))],
    "words": lambda random: ["a", f"q{random.integers(10**9)}"],
    "embedding": lambda random: random.normal(size=40).tolist(),
    "object": lambda random: {"z": f"q{random.integers(10**9)}", "a": True, "gap": None, "in": {"x": [1.0, 2.5]}},
    "messages": lambda random: [{"role": "user", "content": f'Qu\'est-ce que "{random.integers(10**9)}"?\nÉcris.'}],
}


def save(rows, form, stem):
    """As each program leaves a column of lists or objects. Returns what `evaluate` takes."""
    path, records = f"{stem}.{form.rpartition(' ')[2]}", rows.to_dicts()
    if form in ("polars", "pandas", "records"):
        return {"polars": rows, "pandas": rows.to_pandas(), "records": records}[form]
    writers = {
        "parquet": rows.write_parquet,
        "jsonl": rows.write_ndjson,
        "python csv": lambda path: pd.DataFrame(records).to_csv(path, index=False),
        "numpy csv": lambda path: rows.to_pandas().to_csv(path, index=False),
        "flattened csv": lambda path: pd.json_normalize(records).to_csv(path, index=False),
        "json csv": lambda path: pl.DataFrame(
            row | {"extra": json.dumps(row["extra"], ensure_ascii=False)} for row in records
        ).write_csv(path),
    }
    writers[form](path)
    return path


def with_nested(kind, seed, rows=ROWS):
    return answers(seed, rows, extra=lambda random, rows: pl.Series([NESTED[kind](random) for _ in range(rows)]))


FILES = ["parquet", "jsonl", "python csv", "numpy csv", "flattened csv", "json csv"]


@pytest.mark.parametrize("form", [*FILES, "polars", "pandas", "records"])
@pytest.mark.parametrize("kind", NESTED)
def test_lists_and_objects_show_a_holdout_that_is_in_any_other_format(kind, form):
    rows = with_nested(kind, 0, 300)
    given = save(rows, form, "a")
    for other_form in FILES:
        overlaps(given, save(rows.head(150), other_form, "copy"))
    assert has_holdout(given, save(with_nested(kind, 1, 150), "python csv", "other"))


@pytest.mark.parametrize("forms", [("parquet", "python csv"), ("jsonl", "parquet"), ("numpy csv", "jsonl")])
@pytest.mark.parametrize("kind", NESTED)
def test_lists_and_objects_show_one_table_in_two_formats(kind, forms):
    rows = with_nested(kind, 0)
    refused([save(rows, forms[0], "a"), save(rows.reverse(), forms[1], "b")], "repeated_rows", "exactly 2 times")


def test_cells_that_have_no_text_are_passed_over():
    def pictures(seed):
        return answers(seed, picture=lambda random, rows: [{"bytes": random.bytes(9), "wait": None}] * rows)

    pictures(1).write_parquet("other.parquet")
    assert has_holdout(pictures(0), "other.parquet")
