"""Peer A: pandas, scikit-learn and MAPIE. Prints each group's figures as JSON."""

import json
import sys

import numpy as np
import pandas as pd
from mapie.metrics.calibration import expected_calibration_error
from scipy.stats import beta
from sklearn.metrics import brier_score_loss, roc_auc_score

GRID = np.array([*(np.arange(100) / 100), 0.995, 0.999, 0.9999, 0.99999, 1])

frame = pd.read_csv(sys.argv[1])
frame["right"] = frame["expected"] == frame["predicted"]
groups = frame.groupby(["question_id", "backend"])
results = {}
for key, group in groups:
    score, right = group["confidence"].to_numpy(), group["right"].to_numpy()
    order = np.argsort(-score)
    errors = np.concatenate([[0], np.cumsum(~right[order])])
    accepted = np.searchsorted(-score[order], -GRID, side="right")
    wrong = errors[accepted]
    bounds = beta.isf(0.05 / (len(GRID) * groups.ngroups), wrong + 1, accepted - wrong)
    results["/".join(key)] = {
        "ece": expected_calibration_error(right.astype(int), score, num_bins=10),
        "brier": brier_score_loss(right, score),
        "auroc": roc_auc_score(right, score),
        "aurc": np.mean(errors[1:] / np.arange(1, len(errors))),
        "bounds": np.nan_to_num(bounds, nan=1.0).tolist(),
    }
print(json.dumps(results))
