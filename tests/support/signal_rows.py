"""Answers whose chance of being right follows from a logit and a topic, with a confidence that knows only a little."""

import numpy as np
import polars as pl
from made_answers import evaluated

TOPICS = {"secret-sums": 2.0, "secret-law": -1.5, "secret-art": 0.5}
SIGNALS = ["logit", "topic"]


def signal_rows(size, seed=0, **columns):
    random = np.random.RandomState(seed)
    logit, topic = random.normal(1.5, 1.5, size), random.choice(list(TOPICS), size)
    chance = 1 / (1 + np.exp(-logit - np.vectorize(TOPICS.get)(topic)))
    confidence = 1 / (1 + np.exp(-logit - random.normal(0, 3, size)))
    rows = {"logit": logit, "topic": topic, "confidence": confidence, "correct": random.random_sample(size) < chance}
    return pl.DataFrame(rows).with_columns(**columns)


def fitted(rows, signals=SIGNALS, **options):
    return evaluated(rows, **{"fit.signals": signals, "target_error": 0.1, "figures": False} | options)


def written(name, rows):
    rows.write_csv(name)
    return name
