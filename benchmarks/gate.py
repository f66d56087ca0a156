"""How often the release gate fails an unchanged model, how often it catches a worse one, and how long it takes.

    python benchmarks/gate.py FILE.csv ... [--draws 200]

Each file has the columns true_label, pred_label and confidence. Both releases are drawn from it with replacement.
"""

import argparse
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.selective_risk import selective_risk
from harn_eval.certificate.served import proposed
from harn_eval.gate.measures import binned_auroc, midpoint_ece
from harn_eval.gate.outcome import Baseline, Comparison, against
from harn_eval.policy.build import policy
from harn_eval.report import RunInputs, analyse
from harn_eval.scan.passes import read_table
from harn_eval.stats.counts import Counts
from harn_eval.stats.ranking import auroc
from harn_eval.study.layers import study_from


@dataclass(frozen=True)
class Case:
    """Sizes are of each group. The last three fields are what is worse in the current release."""

    rows: int = 4410
    current_rows: int | None = None
    groups: int = 1
    clusters: int = 0
    # Both releases answer the same clusters, each of which keeps its error rate.
    paired: bool = False
    # Both bars stand at the model's true figures.
    at_bars: bool = False
    graded: bool = False
    abstaining: float = 0.0
    auroc_drop: float = 0.0
    error_rise: float = 0.0
    abstaining_rise: float = 0.0


CASES = {
    "Unchanged": Case(),
    "Unchanged, 4,410 → 410 rows": Case(current_rows=410),
    "Unchanged, exactly at both bars": Case(at_bars=True),
    "Unchanged, 20 groups of 300 at both bars, 5% abstaining": Case(300, groups=20, at_bars=True, abstaining=0.05),
    "Unchanged, 100 clusters at both bars": Case(clusters=100, at_bars=True),
    "Unchanged, the same 7 clusters at both bars": Case(clusters=7, paired=True, at_bars=True),
    "Unchanged, 500 graded rows at the ECE bar": Case(500, graded=True, at_bars=True),
    "AUROC down 0.09": Case(auroc_drop=0.09),
    "Error up 3 points": Case(error_rise=0.03),
    "3% of answers become abstentions": Case(abstaining_rise=0.03),
}


class Model:
    def __init__(self, score: np.ndarray, correct: np.ndarray, seed: int = 1) -> None:
        self.score, self.correct, self.random = score, correct, np.random.default_rng(seed)
        self.counts, self.error = Counts.of(score, np.ones(len(score)), ~correct), 1 - correct.mean()

    def cluster_errors(self, case: Case) -> np.ndarray:
        """Each cluster's own error rate. Rows of one cluster correlate at 0.2."""
        if not case.clusters:
            return np.array([self.error])
        return self.random.beta(4 * self.error, 4 * (1 - self.error), case.clusters)

    def release(self, case: Case, errors: np.ndarray, first_cluster: int = 0) -> dict[str, np.ndarray]:
        random, size = self.random, case.rows * case.groups
        cluster = random.integers(len(errors), size=size)
        wrong = random.random(size) < errors[cluster] + case.error_rise
        score = np.where(wrong, *(random.choice(self.score[own], size) for own in (~self.correct, self.correct)))
        # Swapping a share of the scores leaves an AUROC of 0.5 + (1 - share)(area - 0.5).
        swapped = random.random(size) < case.auroc_drop / (float(auroc(self.counts)) - 0.5)
        rows = {
            "confidence": np.where(swapped, random.choice(self.score, size), score),
            "correct": ~wrong,
            "abstained": random.random(size) < case.abstaining + case.abstaining_rise,
            "backend": (np.arange(size) % case.groups).astype(str),
        }
        if case.graded:  # Noise that keeps the mean credit at each score almost what it was.
            rows["grade"] = np.abs(~wrong - random.beta(1, 3, size) * np.where(wrong, 1 - self.error, self.error))
        return rows | ({"cluster": cluster + first_cluster} if case.clusters else {})

    def outcomes(self, case: Case, draws: int, guards: tuple[bool, ...] = (True, False)) -> dict[bool, Counter[str]]:
        """The whole gate's outcomes, with and without the noise guard. `seconds` is the CPU time that they took."""
        options: dict[str, object] = {"columns.credit": "grade"} if case.graded else {}
        if case.at_bars:
            options |= {"bars.ece": float(midpoint_ece(self.counts)), "bars.auroc": float(binned_auroc(self.counts))}
        studies = {guard: study_from(options | {"gate.noise_guard": guard}) for guard in guards}
        found, study, self.seconds = {guard: Counter[str]() for guard in guards}, studies[guards[0]], 0.0
        served = None
        for draw in range(draws):
            errors = self.cluster_errors(case)
            old = read_table(self.release(replace(case, auroc_drop=0, error_rise=0, abstaining_rise=0), errors), study)
            later = (errors, 0) if case.paired else (self.cluster_errors(case), case.clusters)
            new = read_table(self.release(replace(case, rows=case.current_rows or case.rows), *later), study)
            # A whole report for each draw would double the time, and only the thresholds differ.
            served = served or policy(analyse(RunInputs(study, old))[0])
            rules = proposed(selective_risk(Evidence(old, study), exploratory=False), None)
            baseline = Baseline(served.model_copy(update={"groups": rules}), old)
            started = time.process_time()
            for guard in guards:
                evidence = Evidence(new, studies[guard].model_copy(update={"seed": draw}))
                found[guard][against(Comparison(baseline, evidence), []).outcome] += 1
            self.seconds += time.process_time() - started
        return found


def model_of(path: Path) -> Model:
    table = pl.read_csv(path)
    return Model(table["confidence"].to_numpy(), (table["true_label"] == table["pred_label"]).to_numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument(
        "--groups", type=int, nargs="+", default=[50, 100, 200, 400], help="of the gates that are timed"
    )
    arguments = parser.parse_args()
    for path in arguments.files:
        model = model_of(path)
        print(f"\n| {path.stem} | Fails | Undecided | `gate_bars=bare` fails |\n|---|--:|--:|--:|")
        for name, case in CASES.items():
            found = model.outcomes(case, arguments.draws)
            counts = (found[True]["fail"], found[True]["inconclusive"], found[False]["fail"])
            print(f"| {name} | {' | '.join(f'{count / arguments.draws:.1%}' for count in counts)} |", flush=True)
        for groups in arguments.groups:
            model.outcomes(Case(1000, groups=groups, auroc_drop=0.2), 1, (True,))
            print(f"A failing gate over {groups} groups of 1,000 rows: {model.seconds:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
