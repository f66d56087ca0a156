"""How often the release gate fails an unchanged model, and how often it catches a drop in AUROC.

    python benchmarks/gate.py FILE.csv ... [--draws 200]

Each file has the columns true_label, pred_label and confidence. Both releases are drawn from it with
replacement. The worse model gives a random share of its rows the confidence of another row.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence
from harn_eval.gate.regression import Release, regressions
from harn_eval.sources.scan.passes import read_table
from harn_eval.stats.counts import Counts
from harn_eval.stats.ranking import auroc
from harn_eval.study.layers import study_from

BASELINE_ROWS = 4410
# The current release's rows, and its drop in AUROC.
CASES = ((4410, 0.0), (410, 0.0), (4410, 0.09))


@dataclass(frozen=True)
class Rates:
    rows: int
    drop: float
    guarded: float
    bare: float
    # Where there is a real drop, only the AUROC rule counts as catching it.
    is_worse: bool


def measure(path: Path, draws: int, seed: int = 1) -> list[Rates]:
    table, random = pl.read_csv(path), np.random.default_rng(seed)
    score, correct = table["confidence"].to_numpy(), (table["true_label"] == table["pred_label"]).to_numpy()
    area = float(auroc(Counts.of(score, np.ones(len(score)), ~correct)))
    guarded, bare = study_from(), study_from({"gate.noise_guard": False})

    def release(size: int, drop: float) -> Release:
        # Swapping a share of the scores leaves an AUROC of 0.5 + (1 - share)(area - 0.5).
        rows, others = random.integers(len(score), size=(2, size))
        scored_as = np.where(random.random(size) < drop / (area - 0.5), others, rows)
        tally = read_table({"confidence": score[scored_as], "correct": correct[rows]}, guarded)
        return Release(tally, Evidence(tally, guarded).groups)

    results = []
    for size, drop in CASES:
        failed, drops = np.zeros(2), []
        for draw in range(draws):
            before, after = release(BASELINE_ROWS, 0.0), release(size, drop)
            for index, study in enumerate((guarded, bare)):
                findings = regressions(before, after, study.model_copy(update={"seed": draw}))[0]
                failed[index] += any(f.outcome == "fail" and (not drop or f.metric == "auroc") for f in findings)
            drops += [f.baseline - f.current for f in findings if f.metric == "auroc"]
        results.append(Rates(size, float(np.mean(drops)), *(failed / draws), is_worse=drop > 0))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    print("| File | Model | Rows | Gate fails | Bare rule fails |\n|---|---|---|--:|--:|")
    for path in arguments.files:
        for rates in measure(path, arguments.draws):
            model = f"AUROC down {rates.drop:.3f}" if rates.is_worse else "unchanged"
            rows = f"{BASELINE_ROWS:,} → {rates.rows:,}"
            print(f"| {path.stem} | {model} | {rows} | {rates.guarded:.1%} | {rates.bare:.1%} |", flush=True)


if __name__ == "__main__":
    main()
