"""How often a certificate on clustered or graded rows is false for the rows that its policy accepts.

python benchmarks/clusters.py [--draws 1000] [--forecasts march_madness_in_game_men.csv]
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import harn_eval


@dataclass(frozen=True)
class Population:
    """Every kind of unit once, numbered in `cluster`. `chance` is that of drawing the kind, and `loss` is one row's."""

    kinds: pl.DataFrame
    units: int
    options: dict

    def draw(self, random: np.random.RandomState) -> pl.DataFrame:
        chances = self.kinds.group_by("cluster").agg(pl.first("chance")).sort("cluster")
        drawn = random.choice(chances["cluster"], self.units, p=chances["chance"] / chances["chance"].sum())
        rows = pl.DataFrame({"kind": drawn, "unit": range(self.units)}).join(
            self.kinds, left_on="kind", right_on="cluster"
        )
        return rows.drop("kind", "chance").rename({"unit": "cluster"})

    def risk(self, accepted: np.ndarray) -> float:
        weights = (self.kinds["chance"] * self.kinds["count"]).to_numpy() * accepted
        return float(np.average(self.kinds["loss"], weights=weights)) if weights.any() else 0.0

    def outcomes(self, draws: int, **options: object) -> tuple[float, float]:
        """The shares of draws that certify a threshold, and that certify one whose served rows miss the target."""
        random, certified, wrong = np.random.RandomState(1), 0, 0
        options = {"columns.count": "count"} | self.options | options
        for _ in range(draws):
            report = harn_eval.evaluate(self.draw(random), options)
            if report.selective_risk.groups[0].recommendation:
                certified += 1
                wrong += self.risk(report.policy().accepts(self.kinds)) > options["target_error"]
        return certified / draws, wrong / draws


def _documents(*kinds: tuple[float, int, int]) -> pl.DataFrame:
    """From (chance, rows, wrong)."""
    rows = [
        {"cluster": number, "chance": chance, "confidence": 0.99, "correct": correct, "count": count}
        for number, (chance, size, wrong) in enumerate(kinds)
        for correct, count in ((True, size - wrong), (False, wrong))
        if count
    ]
    return pl.DataFrame(rows).with_columns(loss=1 - pl.col("correct").cast(pl.Float64))


def long_documents() -> Population:
    """A typical document is 4.4% wrong, and all rows 10%."""
    kinds = _documents((0.72, 5, 0), (0.08, 5, 1), (0.172, 40, 0), (0.028, 40, 40))
    return Population(kinds, 400, {"thresholds": [0.9], "target_error": 0.0999})


def huge_documents() -> Population:
    """One document in 200 is a hundred times as long, and all wrong. Over a third of samples have none."""
    return Population(
        _documents((0.895, 10, 0), (0.1, 10, 1), (0.005, 1000, 1000)), 200, {"thresholds": [0.9], "target_error": 0.05}
    )


def graded_losses() -> Population:
    """The mean loss is 10%."""
    kinds = pl.DataFrame(
        {"cluster": range(4), "chance": [0.8, 0.08, 0.08, 0.04], "loss": [0, 0.25, 0.5, 1]}, strict=False
    )
    options = {"thresholds": [0.9], "target_error": 0.0999, "columns.credit": "loss", "credit_range": [1, 0]}
    return Population(kinds.with_columns(confidence=0.99, count=1), 300, options | {"columns.cluster": "none"})


def games(path: Path, units: int = 200) -> Population:
    """Whole games. The target is just under the risk of all rows at the threshold."""
    chance, happened = pl.col("prob1"), pl.col("prob1_outcome") == 1
    rows = pl.read_csv(path, infer_schema_length=None).select(
        cluster=pl.struct("season", "team1", "team2").rank("dense").cast(pl.Int64),
        confidence=pl.max_horizontal(chance, 1 - chance).round(2),
        correct=(chance >= 0.5) == happened,
    )
    kinds = rows.group_by(rows.columns).len("count").sort(rows.columns)
    kinds = kinds.with_columns(chance=1.0, loss=1 - pl.col("correct").cast(pl.Float64))
    risk = Population(kinds, units, {}).risk((kinds["confidence"] >= 0.7).to_numpy())
    return Population(kinds, units, {"thresholds": [0.7], "target_error": risk * 0.999})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--forecasts", type=Path, help="FiveThirtyEight's march_madness_in_game_men.csv")
    arguments = parser.parse_args()
    populations = {make.__name__: make() for make in (long_documents, huge_documents, graded_losses)}
    populations |= {"games": games(arguments.forecasts)} if arguments.forecasts else {}
    print(f"Wrong certificates in {arguments.draws} draws: bonferroni, staircase, and with columns.cluster=none")
    for name, population in populations.items():
        ways = ({}, {"method": "staircase"}, {"columns.cluster": "none"})
        print(
            f"{name:<20}" + "".join(f"{population.outcomes(arguments.draws, **way)[1]:>8.1%}" for way in ways),
            flush=True,
        )


if __name__ == "__main__":
    main()
