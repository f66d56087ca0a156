"""What a fitted score gains, how often it certifies noise, and what it costs.

python benchmarks/fit.py coverage DATA     # DATA holds llm/ and vision/
python benchmarks/fit.py noise [--draws 100]
python benchmarks/fit.py speed [--rows 1000000]
"""

import argparse
import resource
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from timing import HARN_EVAL

from harn_eval import selective_risk_report

LLM_SIGNALS = ["stated_confidence", "qset"]


def coverage_of(rows: pl.DataFrame, signals: list[str], **options: Any) -> float:
    result = selective_risk_report(rows, {"fit.signals": signals, "method": "staircase", "group_by": [], **options})
    if result.kind == "refused":
        raise SystemExit(result.detail)
    found = result.groups[0].recommendation
    return found.coverage if found.kind == "threshold" else 0.0


def mapie_coverage(score: pl.Series, right: pl.Series, target: float) -> float:
    """With its default settings, less the thresholds that accept nothing, whose NaN would stop it."""
    from mapie.risk_control import BinaryClassificationController  # type: ignore[import-untyped]

    scores, grid = score.to_numpy(), np.linspace(0, 0.99, 100)
    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x, x]),
        "precision",
        1 - target,
        0.95,
        list_predict_params=grid[grid <= scores.max()],
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(scores, right.to_numpy().astype(int))
    return 0.0 if controller.best_predict_param is None else float(controller.predict(scores).mean())


def coverage(data: Path, seeds: int) -> None:
    def line(name: str, tables: list[pl.DataFrame], signals: list[str], target: float) -> None:
        raw = np.mean([coverage_of(rows, [], target_error=target) for rows in tables])
        peer = np.mean([mapie_coverage(rows["confidence"], rows["correct"], target) for rows in tables])
        own = [
            np.mean([coverage_of(rows, signals, target_error=target, seed=seed) for rows in tables])
            for seed in range(1, seeds + 1)
        ]
        figures = f"{raw:.3f} | {peer:.3f} | {own[0]:.3f} | {np.mean(own):.3f} ({min(own):.3f} to {max(own):.3f})"
        print(f"| {name} | {', '.join(signals)} | {target:.0%} | {figures} |")

    print(
        f"| Rows | Signals | Target | Raw | MAPIE, raw | Fitted | Over {seeds} seeds |\n|---|---|--:|--:|--:|--:|--:|"
    )
    answers = pl.read_csv(data / "llm" / "llm-confidence-correct.csv", infer_schema_length=None)
    models = answers.with_columns(confidence="stated_confidence").partition_by("llm")
    for target in (0.1, 0.15):
        line(f"{len(models)} LLMs", models, LLM_SIGNALS, target)
    llamas = [rows for rows in models if "Llama" in rows["llm"][0]]
    for target in (0.1, 0.15):
        for more in ([], ["chosen_token_confidence"]):
            line(f"{len(llamas)} Llamas", llamas, LLM_SIGNALS + more, target)
    for file in sorted((data / "vision").glob("*.csv")):
        rows = pl.read_csv(file).select("confidence", correct=pl.col("true_label") == pl.col("pred_label"))
        line(f"{file.stem}, {len(rows):,}", [rows], ["confidence"], 0.05)


def noise(draws: int) -> None:
    """The error is 10.1% whatever the signals say, so every certificate at 10% is wrong."""
    random, names, units = np.random.RandomState(0), [f"s{number}" for number in range(30)], 1000
    for copies, method in ((1, "bonferroni"), (1, "staircase"), (5, "bonferroni"), (5, "staircase")):
        wrong = 0
        for _ in range(draws):
            signals = dict(zip(names, random.random_sample((30, units)), strict=True))
            rows = pl.DataFrame(signals | {"correct": random.random_sample(units) > 0.101})
            rows = rows.with_row_index("cluster")[np.arange(units).repeat(copies)] if copies > 1 else rows
            wrong += coverage_of(rows, names, target_error=0.1, method=method) > 0
        print(f"{method}, {copies} alike to a unit: {wrong} of {draws} certificates are wrong, at delta = 0.05")


def speed(size: int, repeats: int) -> None:
    """Whole processes, in CPU seconds: the least of several."""
    random = np.random.RandomState(0)
    numbers, topic = random.normal(size=(4, size)), random.randint(0, 20, size)
    chance = 1 / (1 + np.exp(-2.5 - numbers[0] - numbers[1] / 2 - (topic - 10) / 10))
    columns = {"confidence": 1 / (1 + np.exp(-2 - numbers[0])), "a": numbers[1], "b": numbers[2], "c": numbers[3]}
    rows = pl.DataFrame(columns | {"topic": topic, "correct": random.random_sample(size) < chance})

    def seconds(*words: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([HARN_EVAL, "rows.csv", "output=run", *words], cwd=folder, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        rows.with_columns(topic=pl.format("topic {}", "topic")).write_csv(Path(folder, "rows.csv"), float_precision=6)
        tries = [[seconds(), seconds("fit.signals=[confidence,a,b,c,topic]")] for _ in range(repeats)]
    plain, fitted = np.min(tries, axis=0)
    print(f"{size:,} rows: plain {plain:.2f} s, with five signals {fitted:.2f} s, {fitted / plain:.1f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["coverage", "noise", "speed"])
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if given.part == "coverage":
        coverage(given.data, given.seeds)
    elif given.part == "noise":
        noise(given.draws)
    else:
        speed(given.rows, given.repeats)
