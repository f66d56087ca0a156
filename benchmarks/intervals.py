"""How often an AUROC interval holds the truth on clustered rows, and how often equal models are told apart.

python benchmarks/intervals.py [--draws 1000]
"""

import argparse

import numpy as np
from scipy.special import ndtr

import harn_eval

Random = np.random.RandomState
# The default, and the same rows declared independent.
TREATMENTS = ({}, {"columns": {"cluster": "none"}})


def interval_coverage(draws: int, shared: float, clusters: int = 50, size: int = 20) -> list[float]:
    """For each treatment, how often the AUROC interval holds the truth. A cluster shares this much of the variance."""
    random, truth, held = Random(2), ndtr(1 / np.sqrt(2)), np.zeros(2)

    def normal() -> np.ndarray:
        common = random.standard_normal(clusters).repeat(size)
        return np.sqrt(shared) * common + np.sqrt(1 - shared) * random.standard_normal(clusters * size)

    for _ in range(draws):
        correct = ndtr(normal()) > 0.3
        confidence = ndtr(normal() + correct).round(3)
        rows = {"confidence": confidence, "correct": correct, "cluster": np.arange(clusters).repeat(size)}
        intervals = [harn_eval.calibration_report(rows, options).groups[0].auroc_interval for options in TREATMENTS]
        held += [low <= truth <= high for low, high in intervals]
    return list(held / draws)


def false_wins(draws: int, items: int, error_rate: float, scores: int, copies: int = 1) -> float:
    """How often one of two equally good models is called better on any metric."""
    random, wins = Random(3), 0
    for _ in range(draws):
        confidence = (random.randint(scores, size=2 * items) + 0.5) / scores
        cells = {
            "confidence": confidence,
            "correct": random.random_sample(2 * items) > 2 * error_rate * (1 - confidence),
            "id": np.tile(np.arange(items), 2),
            "backend": np.repeat(["a", "b"], items),
        }
        report = harn_eval.evaluate({name: values.repeat(copies) for name, values in cells.items()})
        wins += any(difference.better for difference in report.risk_coverage.comparisons[0].differences)
    return wins / draws


def coverage_under_ties(draws: int, tied: float, errors: int = 30, rows: int = 1000) -> float:
    """How often the AUROC interval holds 0.5, for a score that is noise, with this share of it tied at the top."""
    random, held = Random(4), 0
    for _ in range(draws):
        confidence = np.where(random.random_sample(rows) < tied, 1.0, random.random_sample(rows))
        group = harn_eval.calibration_report({"confidence": confidence, "correct": np.arange(rows) >= errors}).groups[0]
        held += group.auroc_interval[0] <= 0.5 <= group.auroc_interval[1]
    return held / draws


def ece_wins(draws: int, overconfidence: float, items: int = 1000) -> float:
    """How often ECE tells a model that uses ten bins from a calibrated one that uses a single bin."""
    random, wins = Random(5), 0
    for _ in range(draws):
        confidence = np.append(random.random_sample(items), np.full(items, 0.95))
        chance = confidence - np.repeat([overconfidence, 0], items)
        rows = {
            "confidence": confidence,
            "correct": random.random_sample(2 * items) < chance,
            "id": np.tile(np.arange(items), 2),
            "backend": np.repeat(["a", "b"], items),
        }
        differences = harn_eval.evaluate(rows).risk_coverage.comparisons[0].differences
        wins += any(difference.better for difference in differences if difference.metric == "ece")
    return wins / draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws
    for shared in (0.2, 0.5, 0.9):
        default, by_row = interval_coverage(draws, shared)
        print(f"AUROC coverage, 50 clusters of 20, {shared:.0%} shared: {default:.1%}; by row {by_row:.1%}")
    for tied in (0.6, 0.8, 0.9, 0.97):
        print(f"AUROC coverage, 30 errors, {tied:.0%} of scores tied: {coverage_under_ties(draws, tied):.1%}")
    for overconfidence in (0, 0.1, 0.15):
        print(f"Wins on ECE over a model that is {overconfidence} too sure: {ece_wins(draws, overconfidence):.1%}")
    for items, rate, scores in ((25, 0.3, 100), (200, 0.25, 100), (100, 0.04, 2)):
        print(
            f"False wins, {items} items, {rate:.0%} bad, {scores} scores: {false_wins(draws, items, rate, scores):.1%}"
        )


if __name__ == "__main__":
    main()
