"""Mean certified coverage from 1,000 labels with no option but the target, beside MAPIE's best setting.

python benchmarks/default_method.py DATA [--draws 20]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from label_methods import MAPIE_SETTINGS, NOTHING, Rows, bonferroni
from labels import LEAST_COVERAGE, TARGETS, most_coverage, populations

import harn_eval

LABELS = 1000


def find_thresholds(sample: Rows, target: float) -> dict[str, float]:
    report = harn_eval.evaluate({"confidence": sample.scores, "correct": ~sample.wrong}, {"target_error": target})
    served = report.served[0].threshold
    peers = {setting.name: setting(sample, target).threshold() for setting in MAPIE_SETTINGS}
    return peers | {
        "default": NOTHING if served is None else served,
        "bonferroni": bonferroni(sample, target).threshold(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    coverages = {kind: defaultdict(list) for kind in TARGETS}
    for kind, _, population in populations(arguments.data):
        size = len(population.scores)
        targets = [target for target in TARGETS[kind] if most_coverage(population, target) >= LEAST_COVERAGE]
        for picks in random.integers(size, size=(arguments.draws, LABELS)):
            sample = Rows(population.scores[picks], population.wrong[picks])
            for target in targets:
                for name, threshold in find_thresholds(sample, target).items():
                    coverages[kind][name].append(population.accepted(threshold) / size)
    for kind, found in coverages.items():
        means = {name: float(np.mean(values)) for name, values in found.items()}
        best = max((setting.name for setting in MAPIE_SETTINGS), key=means.__getitem__)
        print(f"{kind}: " + "; ".join(f"{name} {means[name]:.3f}" for name in ("default", "bonferroni", best)))


if __name__ == "__main__":
    main()
