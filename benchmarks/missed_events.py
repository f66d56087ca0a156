"""The share of rows that is cleared at a guaranteed recall, beside MAPIE.

    python benchmarks/missed_events.py onto.csv

The file is the population, and each sample is drawn from it with replacement, so every cut's true miss rate is known.
"""

import argparse
import warnings

import numpy as np
import polars as pl
from mapie.risk_control import BinaryClassificationController

from harn_eval import evaluate

DELTA = 0.05
DEFAULT_GRID = np.linspace(0, 0.99, 100)
# Rare events score low, so a grid that suits them is fine near 0.
LOG_GRID = np.geomspace(1e-6, 1, 1000)


def cut_of_harn_eval(score, event, target, delta):
    options = {"columns.probability": "p", "columns.outcome": "y", "target_miss": target, "delta": delta}
    return evaluate({"p": score, "y": event}, options).served[0].clear_below


def cut_of_mapie(score, event, target, delta, grid, method):
    controller = BinaryClassificationController(
        lambda p: np.column_stack([1 - p, p]), "recall", 1 - target, 1 - delta, "auto", grid, method
    )
    with warnings.catch_warnings(action="ignore"):
        return max(controller.calibrate(score, event).valid_predict_params, default=None)


METHODS = {
    "harn-eval (the lower cut has half of delta)": lambda *rows: cut_of_harn_eval(*rows, DELTA),
    "harn-eval, delta=0.1": lambda *rows: cut_of_harn_eval(*rows, 2 * DELTA),
    "MAPIE, defaults": lambda *rows: cut_of_mapie(*rows, DELTA, DEFAULT_GRID, "bonferroni_holm"),
    "MAPIE, fixed sequence": lambda *rows: cut_of_mapie(*rows, DELTA, DEFAULT_GRID, "fixed_sequence"),
    "MAPIE, fixed sequence, log grid": lambda *rows: cut_of_mapie(*rows, DELTA, LOG_GRID, "fixed_sequence"),
    "The same at half of delta": lambda *rows: cut_of_mapie(*rows, DELTA / 2, LOG_GRID, "fixed_sequence"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a CSV file with the columns proxy_score and label")
    parser.add_argument("--labels", type=int, default=4000)
    parser.add_argument("--target-miss", type=float, default=0.1)
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args()
    rows = pl.read_csv(args.file)
    score, event = rows["proxy_score"].to_numpy(), rows["label"].to_numpy().astype(int)
    samples = np.random.RandomState(0).randint(len(rows), size=(args.draws, args.labels))
    print("| Method | Rows cleared | Events missed | False certificates |\n|---|--:|--:|--:|")
    for name, find_cut in METHODS.items():
        cuts = [find_cut(score[sample], event[sample], args.target_miss) or 0 for sample in samples]
        cleared = score < np.array(cuts)[:, None]
        missed = cleared[:, event == 1].mean(axis=1)
        print(f"| {name} | {cleared.mean():.1%} | {missed.mean():.1%} | {(missed > args.target_miss).mean():.1%} |")


if __name__ == "__main__":
    main()
