"""What a label buys under each method, and under MAPIE.

Each result file is taken as a population, and pools are drawn from it with replacement.

`budgets` gives the mean certified coverage from a hard budget of labels, as a share of the most that the population
allows at a target.

`goals` gives the labels needed for equal coverage. A goal is a share of that most. A method's cost is the labels at
which its mean certified coverage reaches the goal, interpolated between pool sizes. The tables give medians,
over goals, of a peer's cost divided by the staircase's.
"""

import argparse
import bisect
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from label_budgets import BUDGETS, drawn, mean_coverage
from label_methods import MAPIE_DEFAULT, MAPIE_SETTINGS, Method, Rows, Test, bonferroni, staircase

from harn_eval.stats.counts import Array

SIZES = [2**power for power in range(4, 16)]
TARGETS = {"vision": (0.02, 0.05, 0.1), "LLM": (0.1, 0.15, 0.2)}
GOAL_SHARES = (0.25, 0.5, 0.75, 0.9)
LEAST_COVERAGE = 0.1  # a target that allows less than this is not worth certifying
# The share of a pool that gets labelled varies less than its coverage does, and takes longer to find.
DRAWS_PER_STOP = 4
METHODS: dict[str, Method] = {
    "staircase": staircase,
    "Bonferroni, standard grid": bonferroni,
    **{setting.name: setting for setting in MAPIE_SETTINGS},
}
ALL_LABELS, FROM_THE_TOP = 0, 1
COMPARISONS = {
    "Both label every row": (ALL_LABELS, ALL_LABELS),
    "The staircase labels from the top, the peer labels every row": (FROM_THE_TOP, ALL_LABELS),
    "Both label from the top": (FROM_THE_TOP, FROM_THE_TOP),
}


@dataclass(frozen=True)
class Case:
    """One population at one target. Each method's costs are indexed by goal, then by way of labelling."""

    kind: str
    costs: dict[str, Array]


def populations(data: Path) -> Iterator[tuple[str, str, Rows]]:
    for path in sorted((data / "vision").glob("*.csv")):
        table = pl.read_csv(path)
        wrong = table["true_label"] != table["pred_label"]
        yield "vision", path.stem, Rows(table["confidence"].to_numpy(), wrong.to_numpy())
    answers = pl.read_csv(data / "llm/llm-confidence-correct.csv", infer_schema_length=None)
    for (model,), table in answers.sort("llm", maintain_order=True).group_by("llm", maintain_order=True):
        yield "LLM", str(model), Rows(table["stated_confidence"].to_numpy(), ~table["correct"].to_numpy())


def draw_pools(population: Rows, draws: int, rng: np.random.Generator) -> dict[int, list[Rows]]:
    """Larger pools extend smaller ones, and every method sees the same pools."""
    picks = rng.integers(len(population.scores), size=(draws, SIZES[-1]))
    drawn = list(zip(population.scores[picks], population.wrong[picks], strict=True))
    return {size: [Rows(scores[:size], wrong[:size]) for scores, wrong in drawn] for size in SIZES}


def most_coverage(population: Rows, target: float) -> float:
    accepted = population.accepted(population.distinct)
    within_target = population.errors_in_top[accepted] <= target * accepted
    return float(accepted[within_target].max(initial=0) / len(population.scores))


def labels_from_the_top(test: Test) -> int:
    """Label in batches until the certificate is the same whether the rest are all wrong or all right."""
    rows, final = len(test.rows.scores), test.threshold()
    batch = max(20, math.ceil(0.02 * rows))

    def is_settled(batches: int) -> bool:
        labelled = batches * batch
        return test.threshold(labelled, rest_wrong=True) == final == test.threshold(labelled)

    # The two certificates only move towards each other, so bisection finds the batch where they meet.
    batches = bisect.bisect_left(range(math.ceil(rows / batch)), True, key=is_settled)
    if not batches:
        return test.labels_to_set_up
    worth_labelling = int(test.rows.accepted(test.threshold((batches - 1) * batch)))
    return test.labels_to_set_up + min(batches * batch, worth_labelling)


def costs(method: Method, population: Rows, pools: dict[int, list[Rows]], target: float) -> Array:
    """Labels that reach each goal, labelling every row and labelling from the top; inf if no size does."""
    goals = most_coverage(population, target) * np.array(GOAL_SHARES)
    tests: list[list[Test]] = []
    coverage: list[float] = []
    for size in SIZES:
        tests.append([method(pool, target) for pool in pools[size]])
        accepted = population.accepted([test.threshold() for test in tests[-1]])
        coverage.append(accepted.mean() / len(population.scores))
        if coverage[-1] >= goals[-1]:
            break

    labelled_share: dict[int, float] = {}
    result = np.full((len(goals), 2), math.inf)
    for index, goal in enumerate(goals[goals <= max(coverage)]):
        enough = int(np.argmax(np.array(coverage) >= goal))
        around = [max(enough - 1, 0), enough]
        for at in set(around) - set(labelled_share):
            labels = [labels_from_the_top(test) for test in tests[at][::DRAWS_PER_STOP]]
            labelled_share[at] = float(np.mean(labels)) / SIZES[at]
        reached = np.take(coverage, around)
        size = 2 ** np.interp(goal, reached, np.log2(np.take(SIZES, around)))
        result[index] = size, size * np.interp(goal, reached, [labelled_share[at] for at in around])
    return result


def check_against_controller(pool: Rows, target: float) -> int:
    for setting in MAPIE_SETTINGS:
        if setting(pool, target).threshold() != setting.controller_threshold(pool, target):
            sys.exit(f"{setting.name} differs from the controller on {len(pool.scores)} rows at {target}")
    return len(MAPIE_SETTINGS)


def median_ratio(cases: list[Case], peers: list[str], ours: int, theirs: int) -> float:
    """Each case gets the best of `peers` on it. Goals that neither side reaches are left out."""

    def ratios(case: Case, peer: str) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(case.costs[peer][:, theirs] / case.costs["staircase"][:, ours])

    def rank(case: Case, peer: str) -> tuple[int, float]:
        cost = case.costs[peer][:, theirs]
        return int(np.isinf(cost).sum()), float(np.log(cost[np.isfinite(cost)]).sum())

    best = [ratios(case, min((rank(case, peer), peer) for peer in peers)[1]) for case in cases]
    return float(np.nanmedian(best))


def goals_missed(cases: list[Case], name: str) -> int:
    return sum(int(np.isinf(case.costs[name][:, ALL_LABELS]).sum()) for case in cases)


def print_table(title: str, columns: list[str], table: dict[str, list[float]], digits: int) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, values in table.items():
        print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in values)} |")


def print_tables(cases: list[Case]) -> None:
    columns, mapie = [*TARGETS, "all"], [setting.name for setting in MAPIE_SETTINGS]
    parts = [[case for case in cases if column in (case.kind, "all")] for column in columns]
    print(f"The default setting is {MAPIE_DEFAULT.name}.")
    missed: dict[str, list[float]] = {"Goals set": [len(part) * len(GOAL_SHARES) for part in parts]}
    missed |= {name: [goals_missed(part, name) for part in parts] for name in METHODS}
    print_table(f"Goals missed at {SIZES[-1]:,} rows", columns, missed, digits=0)
    for title, ways in COMPARISONS.items():
        table = {peer: [median_ratio(part, [peer], *ways) for part in parts] for peer in list(METHODS)[1:]}
        table["MAPIE's best setting in the column"] = np.min([table[name] for name in mapie], axis=0).tolist()
        table["MAPIE's best for each case, in hindsight"] = [median_ratio(part, mapie, *ways) for part in parts]
        print_table(title, columns, table, digits=2)


def worthwhile_targets(kind: str, population: Rows) -> list[float]:
    return [target for target in TARGETS[kind] if most_coverage(population, target) >= LEAST_COVERAGE]


def compare_budgets(data: Path, draws: int, rng: np.random.Generator) -> None:
    shares: dict[str, list[dict[str, Array]]] = {kind: [] for kind in TARGETS}
    columns, coverages = [f"{budget:,}" for budget in BUDGETS], {}
    for kind, name, population in populations(data):
        pools = [drawn(population, rng) for _ in range(draws)]
        for target in worthwhile_targets(kind, population):
            print(f"{name} at {target}", file=sys.stderr)
            coverage, most = mean_coverage(population, pools, target), most_coverage(population, target)
            shares[kind].append({method: values / most for method, values in coverage.items()})
            coverages[f"{name} at {target}"] = coverage["sequential"].tolist()
    print_table("Mean coverage of method=sequential", columns, coverages, digits=3)
    for kind, cases in shares.items():
        table = {method: np.mean([case[method] for case in cases], axis=0).tolist() for method in cases[0]}
        best = np.max([table.pop(setting.name) for setting in MAPIE_SETTINGS], axis=0).tolist()
        print_table(f"Share of the most coverage, {kind}", columns, table | {"MAPIE's best setting": best}, digits=2)


def compare_goals(data: Path, draws: int, rng: np.random.Generator) -> None:
    cases, checks = [], 0
    for kind, name, population in populations(data):
        pools = draw_pools(population, draws, rng)
        for target in worthwhile_targets(kind, population):
            print(f"{name} at {target}", file=sys.stderr)
            checks += check_against_controller(pools[rng.choice(SIZES[4:9])][0], target)
            measured = {label: costs(method, population, pools, target) for label, method in METHODS.items()}
            cases.append(Case(kind, measured))
    print(f"{draws} draws. The real controller gave the same threshold in all {checks} checks.")
    print_tables(cases)


def main() -> None:
    comparisons = {"budgets": (compare_budgets, 20), "goals": (compare_goals, 160)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=comparisons)
    parser.add_argument("--draws", type=int, help="pools from each population: 20 for budgets, 160 for goals")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (options.data / "vision").is_dir():
        parser.error(f"{options.data} has no vision/ folder")
    for name, (compare, draws) in comparisons.items():
        if options.only in (None, name):
            compare(options.data, options.draws or draws, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
