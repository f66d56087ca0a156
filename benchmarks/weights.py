"""How often a certificate from a sample with unequal chances is false on its population, with and without weights.

    python benchmarks/weights.py DATA [--draws 200]

DATA holds llm/llm-confidence-correct.csv. Rows are drawn with replacement, and each policy is applied to all of them.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import harn_eval

TARGET = 0.19
USUAL = {"target_error": TARGET, "columns.cluster": "none"}
QUOTA_WEIGHT = pl.len().over("task") / 300
Draw = Callable[[np.random.Generator], pl.DataFrame]


def draw_quotas(answers: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    tasks = answers.with_columns(weight=QUOTA_WEIGHT).partition_by("task")
    return pl.concat(task[random.integers(len(task), size=300)] for task in tasks)


def draw_rows(answers: pl.DataFrame, weight: pl.Expr, random: np.random.Generator) -> pl.DataFrame:
    rows = answers.with_columns(weight=weight)
    chances = 1 / rows["weight"].to_numpy()
    return rows[random.choice(len(rows), 1800, p=chances / chances.sum())]


def simulate(answers: pl.DataFrame, draw: Draw, options: dict[str, object], draws: int) -> tuple[float, float]:
    """Return the share of false certificates and the mean coverage. A refusal certifies nothing."""
    random, false, coverage = np.random.default_rng(1), 0, 0.0
    for _ in range(draws):
        report = harn_eval.evaluate(draw(random), USUAL | options)
        if report and (found := report.selective_risk.groups[0].recommendation):
            accepted = answers.filter(pl.col("confidence") >= found.threshold)["correct"]
            false += (~accepted).sum() > TARGET * len(accepted)
            coverage += len(accepted) / len(answers)
    return false / draws, coverage / draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    answers = pl.read_csv(arguments.data / "llm/llm-confidence-correct.csv", infer_schema_length=None)
    answers = answers.select("correct", task="qset", confidence="stated_confidence")
    is_hard = pl.col("correct").mean().over("task") < pl.col("correct").mean()
    rarely_hard = partial(draw_rows, answers, pl.when(is_hard).then(3000).otherwise(1))
    easy_weight = pl.int_range(pl.len()) % 2 + 1
    three_strata = partial(draw_rows, answers, pl.when(is_hard).then(3000).otherwise(easy_weight))
    designs: dict[str, tuple[Draw, float]] = {
        "Uniform": (partial(draw_rows, answers, pl.lit(1)), 1),
        "300 of each task": (partial(draw_quotas, answers), answers.select(QUOTA_WEIGHT.max()).item()),
        "Easy tasks 3 times as likely": (partial(draw_rows, answers, pl.when(is_hard).then(3).otherwise(1)), 3),
        "Easy tasks 3,000 times as likely": (rarely_hard, 3000),
        "The same, with two chances among the easy rows": (three_strata, 3000),
        "That with `data.max_weight` wrongly set to 2": (three_strata, 2),
    }
    print("| Sample | False, unweighted | False, weighted | Mean coverage, weighted |\n|---|--:|--:|--:|")
    for name, (draw, max_weight) in designs.items():
        unweighted, _ = simulate(answers, draw, {"columns.weight": "none"}, arguments.draws)
        options: dict[str, object] = {"columns.weight": "weight", "data.max_weight": max_weight}
        weighted, coverage = simulate(answers, draw, options, arguments.draws)
        print(f"| {name} | {unweighted:.1%} | {weighted:.1%} | {coverage:.1%} |", flush=True)


if __name__ == "__main__":
    main()
