"""Weeks of 50 documents, through `apply` and `monitor`. Each group of one policy is a separate history."""

import numpy as np
import polars as pl

import harn_eval

DOCUMENTS, MOST_FIELDS, LEVEL = 50, 30, 0.05


def make_documents(random, histories, count, error, together):
    """They have 5 to 30 fields, of which 80% are accepted. The share `together` of errors spoil a whole document."""
    sizes = random.integers(5, MOST_FIELDS + 1, histories * count)
    document = np.repeat(np.arange(len(sizes)), sizes)
    spoilt = error * together
    wrong = (random.random(len(sizes)) < spoilt)[document]
    wrong |= random.random(len(document)) < (error - spoilt) / (1 - spoilt)
    confidence = np.where(random.random(len(document)) < 0.8, 0.95, 0.5)
    return pl.DataFrame({"model": document // count, "doc": document, "confidence": confidence, "correct": ~wrong})


def simulate_alarms(folder, histories, weeks, error, together):
    """The week of each history's alarm, from 1, as if it were the only group. Infinite where there is none."""
    random = np.random.default_rng(0)
    options = {"columns.cluster": "doc", "clusters.max_rows": MOST_FIELDS, "thresholds": [0.9], "figures": False}
    run = harn_eval.evaluate(make_documents(random, histories, 400, 0, 0), options).write(folder / "run")
    sheets = {}
    for week in range(weeks):
        rows = make_documents(random, histories, DOCUMENTS, error, together)
        sheet = pl.read_csv(harn_eval.apply(run, rows.drop("correct"), {"output": str(folder / "week")}).audit)
        places = sheet["audit_id"].str.extract(r"r(\d+)").cast(int) - 1
        sheets[f"week{week}"] = sheet.select("audit_id", rows["correct"].gather(places))
    groups = harn_eval.monitor(run, sheets).groups
    assert all(group.audited > 40 * weeks for group in groups)
    alarms = np.array([[batch.evidence >= 1 / LEVEL for batch in group.batches] for group in groups])
    return np.where(alarms.any(axis=1), alarms.argmax(axis=1) + 1, np.inf)
