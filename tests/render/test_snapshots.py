"""Whole pages, each with what the terminal printed. After a change, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, blinded, cells, saved

SNAPSHOTS = Path(__file__).with_name("snapshots")
RANKING = cells((0.95, 905, 5), (0.55, 95, 45), (0.15, 20, 20))
FLAT = cells((0.92, 1000, 100))
GRID = ["method=bonferroni", "thresholds=[0.5,0.9]"]


def named(rows, **columns):
    return rows.with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def one_group():
    return saved("rows.csv", RANKING), *GRID, "model_revision=r7", "served_model_id=large", "budgets={act:0.02}"


def cannot_rank():
    return saved("rows.csv", FLAT), *GRID, "review.target_accuracy=0.95", "notes=Labels came late."


def no_errors():
    return saved("rows.csv", cells((0.99, 8820, 0))), "method=staircase"


def at_the_target():
    return saved("rows.csv", cells((0.99, 10_000, 499))), *GRID


def few_documents():
    arms = [("sharp", "one", RANKING), ("blunt", "one", FLAT), ("blunt", "two", FLAT)]
    rows = [named(rows, grader=grader, mode=mode, document=n) for grader, mode, rows in arms for n in range(7)]
    return saved("rows.csv", *rows), *GRID, "group_by=[mode,grader]"


def rivals():
    rows = answers(1500, first_id=0, cost=np.arange(1500) % 3 / 100)
    both = saved("rows.csv", named(rows, backend="sharp"), named(blinded(rows), backend="blunt"))
    return both, *GRID, "target_error=0.1", "review.cost=2", "groups=[sharp,blunt,absent]"


def models_by_tasks():
    rows = [named(RANKING if t else FLAT, backend=f"m{m}", question_id=f"t{t}") for m in range(5) for t in range(3)]
    return saved("rows.csv", *rows), *GRID


def bad_slice_and_holdout():
    rows = saved("rows.csv", cells((0.95, 1960, 4), site="north"), cells((0.95, 40, 20), site="south"))
    return rows, *GRID, "slices=[site]", f"holdout.paths={saved('later.csv', cells((0.96, 300, 3), site='north'))}"


def refuted():
    return saved("rows.csv", RANKING), *GRID, f"holdout.paths={saved('later.csv', cells((0.96, 300, 90)))}"


def clusters_counted_once():
    rows = [cells((0.9, 1, 0), document=n) for n in range(500)] + [cells((0.9, 900, 900), document=-1)]
    return saved("rows.csv", *rows), *GRID, "clusters.count=once"


def graded():
    rows = answers(600).select("confidence", credit=pl.col("confidence") * 0.9)
    return saved("rows.csv", rows), *GRID, "columns.credit=credit", "target_error=0.2"


def forecast():
    rows = answers(3000).with_row_index()
    is_event = pl.col("index") % 2 == 0
    chance = pl.when(is_event).then("confidence").otherwise((1 - pl.col("confidence")).round(2))
    file = saved("rows.csv", rows.select(p=chance, won=pl.col("correct") == is_event))
    return file, *GRID, "columns.probability=p", "columns.outcome=won", "target_error=0.1"


def rare_events():
    rows = cells((0.01, 2800, 8), (0.2, 100, 30), (0.6, 40, 20), (0.97, 160, 158)).rename({"confidence": "p"})
    file = saved("rows.csv", rows.select("p", fraud=~pl.col("correct"), shop=pl.int_range(3100) % 2))
    return file, *GRID, "columns.probability=p", "columns.outcome=fraud"


def two_cuts():
    return *rare_events(), "target_miss=0.1", "target_error=0.1"


def two_cuts_by_group():
    return *rare_events(), "target_miss=0.2", "group_by=[shop]"


def weighted():
    rows = saved("rows.csv", cells((0.95, 900, 4), weight=3.0), cells((0.92, 600, 30), (0.4, 300, 200), weight=1.0))
    return rows, *GRID, "columns.weight=weight", "data.max_weight=3"


def selectors_over_time():
    rows = answers(2000, noise=np.random.default_rng(4).random(2000), month=np.arange(2000) % 4)
    return saved("rows.csv", rows), *GRID, "selectors=[confidence,noise]", "time_blocks=month"


def labels_pending():
    return saved("rows.csv", answers(3000, first_id=0).drop("correct")), "method=sequential", "data.unlabelled=pending"


def fitted():
    rows = answers(3000, blank=[None] * 3000).with_columns(hint=pl.col("confidence") * 2)
    return saved("rows.csv", rows), "method=bonferroni", "fit.signals=[hint,blank]", "target_error=0.12"


def sweep():
    rows = saved("rows.csv", named(RANKING, backend="sharp"), named(FLAT, backend="blunt"))
    return "-m", rows, *GRID, "target_error=0.001,0.05,0.2"


def sweep_of_miss_targets():
    return "-m", *rare_events(), "target_miss=0.1,0.3"


CASES = [one_group, cannot_rank, no_errors, at_the_target, few_documents, rivals, models_by_tasks]
CASES += [bad_slice_and_holdout, refuted, clusters_counted_once, graded, forecast, selectors_over_time]
CASES += [labels_pending, fitted, rare_events, two_cuts, two_cuts_by_group, weighted]
SWEEPS = [sweep, sweep_of_miss_targets]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES + SWEEPS, ids=lambda case: case.__name__)
def test_the_page_is_as_it_was_last_read(cli, case):
    run = cli(*case())
    assert not run.stderr
    (page,) = run.folder.glob("*.md")
    text = f"{page.read_text('utf-8')}\n## Terminal\n\n```text\n{run.stdout}```\n".replace("run0\\", "run0/")
    # A digest of floats can differ between machines, and the command's quotes between shells.
    text = re.sub(r"(?<=sha256:)\w+|(?<=SHA-256 )\w+|(?<=\nharn-eval ).*", "...", text)
    snapshot = SNAPSHOTS / f"{case.__name__}.md"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text, "utf-8")
    assert text == snapshot.read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_a_template_that_only_extends_the_page_says_the_same_in_the_sandbox(cli, case):
    Path("same.md.j2").write_text('{% extends "report.md.j2" %}')
    runs = cli(*case()), cli(*case(), "template=same.md.j2")
    ours, theirs = ((run.folder / "report.html").read_text("utf-8").partition('id="reproduce"')[0] for run in runs)
    assert theirs.split() == ours.split()
