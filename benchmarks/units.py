"""The clusters, or graded rows, that each way of certifying needs for 75% of the best possible coverage.

python benchmarks/units.py [--draws 60]
"""

import argparse
from collections.abc import Callable
from functools import cache

import numpy as np
from mapie.risk_control.fwer_control import FWERBonferroniHolm  # type: ignore[import-untyped]
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value  # type: ignore[import-untyped]
from scipy.special import ndtr

import harn_eval
from harn_eval.study.options import study_from

DELTA, FIELDS = 0.05, 35
Rows = dict[str, np.ndarray]
Draw = Callable[[np.random.RandomState, int], Rows]
Certify = Callable[[Rows, float], float | None]


def documents(correlation: float) -> Draw:
    """Calibrated fields, whose errors share this much of their variance within a document."""

    def draw(random: np.random.RandomState, count: int) -> Rows:
        confidence, common = random.beta(8, 1, count * FIELDS).round(2), random.standard_normal(count).repeat(FIELDS)
        luck = ndtr(np.sqrt(correlation) * common + np.sqrt(1 - correlation) * random.standard_normal(count * FIELDS))
        return {"confidence": confidence, "correct": luck < confidence, "cluster": np.arange(count).repeat(FIELDS)}

    return draw


def grades(steps: int) -> Draw:
    """Each row's credit is the share of its parts that are right, such as an F1, or a judge's marks out of `steps`."""

    def draw(random: np.random.RandomState, count: int) -> Rows:
        confidence = random.beta(5, 1, count).round(2)
        return {"confidence": confidence, "credit": random.binomial(steps, confidence) / steps}

    return draw


def ours(**options: object) -> Certify:
    def certify(rows: Rows, target: float) -> float | None:
        graded = {"columns.credit": "credit"} if "credit" in rows else {}
        settings = {"grid": "standard", "target_error": target} | graded | options
        found = harn_eval.selective_risk_report(rows, settings).groups[0].recommendation
        return found.threshold if found else None

    return certify


def one_row_of_each(grid: str) -> Certify:
    return lambda rows, target: ours(grid=grid)(
        {name: rows[name][::FIELDS] for name in ("confidence", "correct")}, target
    )


def mapie(rows: Rows, target: float) -> float | None:
    """Its Hoeffding-Bentkus p-values with Holm's correction, on our grid less the thresholds that accept nothing."""
    grid = np.array([point for point in study_from().thresholds if (rows["confidence"] >= point).any()])
    losses = [1 - rows["credit"][rows["confidence"] >= point] for point in grid]
    risks, sizes = np.array([own.mean() for own in losses]), np.array([len(own) for own in losses])
    passed = FWERBonferroniHolm().run(compute_hoeffding_bentkus_p_value(risks, sizes, target)[:, 0], DELTA)
    return grid[passed].min() if len(passed) else None


@cache
def population(draw: Draw, target: float) -> tuple[np.ndarray, float]:
    """Its scores, and the best possible coverage."""
    everyone = draw(np.random.RandomState(0), 50_000)
    loss = 1.0 - everyone.get("credit", everyone.get("correct"))
    _, places, counts = np.unique(-everyone["confidence"], return_inverse=True, return_counts=True)
    accepted, lost = counts.cumsum(), np.bincount(places, loss).cumsum()
    return everyone["confidence"], accepted[lost / accepted <= target].max() / len(loss)


def needed(draw: Draw, certify: Certify, target: float, draws: int, goal: float) -> float:
    """Interpolated between sizes that rise by half."""
    confidence, best = population(draw, target)
    sizes, reached = [40], [0.0]
    while reached[-1] < goal * best:
        sizes.append(sizes[-1] * 3 // 2)
        found = [certify(draw(np.random.RandomState(seed), sizes[-1]), target) for seed in range(1, draws + 1)]
        reached.append(np.mean([0 if point is None else (confidence >= point).mean() for point in found]))
    return float(np.exp(np.interp(goal * best, reached[-2:], np.log(sizes[-2:]))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--goal", type=float, default=0.75, help="the share of the best possible coverage")
    arguments, own = parser.parse_args(), {"bonferroni": ours(), "chain": ours(method="staircase")}
    sampled = {f"one row of each, grid={grid}": one_row_of_each(grid) for grid in ("fine", "standard")}
    cases = [(f"35 fields, correlation {shared}", documents(shared), 0.05, sampled) for shared in (0.1, 0.5)]
    cases += [(f"credit in {steps} steps", grades(steps), 0.1, {"MAPIE": mapie}) for steps in (4, 20)]
    for name, draw, target, peer in cases:
        costs = {
            way: needed(draw, certify, target, arguments.draws, arguments.goal) for way, certify in (peer | own).items()
        }
        theirs = costs[next(iter(peer))]
        print(
            f"{name}: " + "; ".join(f"{way} {cost:,.0f} ({theirs / cost:.1f}x)" for way, cost in costs.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
