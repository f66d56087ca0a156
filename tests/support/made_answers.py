"""Small tables of answers, and short ways to evaluate them."""

import runpy
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings

import harn_eval

CLUSTERS, INTERVALS = (
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "benchmarks" / f"{name}.py"))
    for name in ("clusters", "intervals")
)


def quick(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def tallied(*cells, **columns):
    """Rows from cells of (confidence, rows, how many of them are wrong)."""
    return {
        "confidence": [float(score) for score, rows, _ in cells for _ in range(rows)],
        "correct": [row >= wrong for _, rows, wrong in cells for row in range(rows)],
        **columns,
    }


def drawn(seed, rows, decimals=None, error_rate=0.25):
    """Rows whose errors thin out as confidence rises."""
    random = np.random.RandomState(seed)
    confidence = random.random_sample(rows)
    correct = random.random_sample(rows) > 2 * error_rate * (1 - confidence)
    return {"confidence": confidence if decimals is None else confidence.round(decimals), "correct": correct}


def accepted(result):
    assert result.kind == "report", result
    return result


def evaluated(rows, **options):
    return accepted(harn_eval.evaluate(rows, options))


def certified(rows, **options):
    return accepted(harn_eval.selective_risk_report(rows, options))


def calibrated(rows, **options):
    (group,) = accepted(harn_eval.calibration_report(rows, options)).groups
    return group


def curve(rows, **options):
    (group,) = evaluated(rows, **options).risk_coverage.groups
    return group
