"""The peer: Polars, rapidstats and numpy. Prints each group's figures as JSON.

With ids it checks for repeats and compares the backends on the items that both answered. With clusters its errors are
cluster-robust. With cost and latency it gives their quantiles.
"""

import json
import sys

import numpy as np
import polars as pl
import rapidstats
from scipy.special import betainccinv

GRID = np.array([*(np.arange(100) / 100), 0.995, 0.999, 0.9999, 0.99999, 1])


def robust_error(rows: pl.DataFrame, values: pl.Expr) -> float:
    """The standard error of a mean, from the clusters' sums."""
    sums = rows.group_by("cluster").agg(total=values.sum(), size=pl.len())
    total, size = sums["total"].to_numpy(), sums["size"].to_numpy()
    return float(np.sqrt(np.square(total - total.sum() / size.sum() * size).sum()) / size.sum())


right = (pl.col("expected") == pl.col("predicted")).alias("right")
rows = pl.scan_csv(sys.argv[1])
if "abstained" in rows.collect_schema():
    rows = rows.filter(~pl.col("abstained")).drop("abstained")
frame = rows.select(pl.exclude("expected", "predicted"), right).collect()
groups = frame.partition_by("question_id", "backend", as_dict=True, include_key=False)
del frame
results = {}
for key, group in groups.items():
    if "id" in group and group["id"].n_unique() < len(group):
        raise SystemExit(f"{key}: an id repeats")
    ranked = group.select("confidence", "right").sort("confidence", descending=True)
    score, right = ranked["confidence"].to_numpy(), ranked["right"].to_numpy()
    errors = np.concatenate([[0], np.cumsum(~right)])
    accepted = np.searchsorted(-score, -GRID, side="right")
    wrong = errors[accepted]
    bins = np.searchsorted(np.arange(1, 10) / 10, score, side="right")
    results["/".join(key)] = figures = {
        "ece": np.abs(np.bincount(bins, right - score)).sum() / len(score),
        "brier": rapidstats.metrics.brier_loss(ranked["right"], ranked["confidence"]),
        "auroc": rapidstats.metrics.roc_auc(ranked["right"], ranked["confidence"]),
        "aurc": np.mean(errors[1:] / np.arange(1, len(errors))),
        "accepted": accepted.tolist(),
        "errors": wrong.tolist(),
    }
    if "cluster" in group:
        figures["robust_error"] = robust_error(group, pl.col("right"))
    else:
        bounds = betainccinv(wrong + 1, accepted - wrong, 0.05 / (len(GRID) * len(groups)))
        figures["bounds"] = np.nan_to_num(bounds, nan=1.0).tolist()
    for name in {"cost", "latency_ms"} & set(group.columns):
        figures[name] = np.quantile(group[name].to_numpy(), [0.5, 0.9, 1], method="inverted_cdf").tolist()

for (question, backend), first in groups.items():
    if "id" in first and "cluster" in first and backend == "model-a":
        loss = ((pl.col("confidence") - pl.col("right")) ** 2).alias("loss")
        both = first.select("id", "cluster", loss).join(groups[question, "model-b"].select("id", loss), on="id")
        gap = pl.col("loss") - pl.col("loss_right")
        figures = {"brier_gap": both.select(gap.mean()).item(), "robust_error_of_gap": robust_error(both, gap)}
        results[f"{question}/{backend}"] |= figures
print(json.dumps(results))
