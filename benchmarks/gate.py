"""How often the release gate blocks an unchanged model, how often it fails a worse one, and how long it takes.

    python benchmarks/gate.py DATA [--draws 200]

DATA holds vision/resnet34.csv, vision/resnet101.csv and llm/llm-confidence-correct.csv. A block is any exit code but 0.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.selective_risk import certify_thresholds
from harn_eval.certificate.served import propose_rules
from harn_eval.contracts.gate import Gate
from harn_eval.contracts.report import build_policy
from harn_eval.gate.outcome import Baseline, BaselineComparison, compare
from harn_eval.report import RunInputs, analyse
from harn_eval.stats.calibration import Bins
from harn_eval.stats.counts import Counts
from harn_eval.stats.ranking import auroc
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import read_table

Draw = Callable[[np.random.Generator], pl.DataFrame]


@dataclass(frozen=True)
class Case:
    baseline: Draw
    # By default the current release is drawn as the baseline is.
    current: Draw | None = None
    options: dict[str, Any] = field(default_factory=dict)
    current_options: dict[str, Any] = field(default_factory=dict)


class Model:
    """Draws releases, with replacement, from saved answers."""

    def __init__(self, answers: pl.DataFrame) -> None:
        self.score, self.correct = answers["confidence"].to_numpy(), answers["correct"].to_numpy()
        self.counts = Counts.of(self.score, np.ones(len(self.score)), ~self.correct)
        self.error = 1 - self.correct.mean()
        bins = Bins.equal_width(self.counts)
        # Noise crosses the bars most often where they stand at the model's true figures.
        self.at_bars = {"bars.ece": float(bins.midpoint_ece()), "bars.auroc": float(auroc(bins.as_scores()))}

    def release(self, rows: int = 4410, **shape: Any) -> Draw:
        return partial(self._draw, rows=rows, **shape)

    def _draw(
        self,
        random: np.random.Generator,
        rows: int,
        groups: int = 1,
        clusters: int = 0,
        same_clusters: bool = False,
        graded: bool = False,
        abstaining: float = 0.0,
        error_rise: float = 0.0,
        auroc_drop: float = 0.0,
        cap: float = 1.0,
    ) -> pl.DataFrame:
        size, error, columns = rows * groups, self.error, {}
        if clusters:
            # Each cluster has an error rate, so that its rows correlate at 0.2.
            source = np.random.default_rng(0) if same_clusters else random
            cluster = random.integers(clusters, size=size)
            error = source.beta(4 * self.error, 4 * (1 - self.error), clusters)[cluster]
            columns["cluster"] = cluster + source.integers(10**12)
        wrong = random.random(size) < error + error_rise
        score = np.where(wrong, *(random.choice(self.score[kind], size) for kind in (~self.correct, self.correct)))
        # Swapping a share of the scores leaves an AUROC of 0.5 + (1 - share)(area - 0.5).
        swapped = random.random(size) < auroc_drop / (float(auroc(self.counts)) - 0.5)
        columns |= {
            "confidence": np.where(swapped, random.choice(self.score, size), score).clip(max=cap),
            "correct": ~wrong,
            "abstained": random.random(size) < abstaining,
            "question_id": np.arange(size) % groups,
        }
        if graded:  # Noise that keeps the mean credit at each score almost what it was.
            columns["grade"] = np.abs(~wrong - random.beta(1, 3, size) * np.where(wrong, 1 - self.error, self.error))
        return pl.DataFrame(columns)


def oversample_unsure(draw: Draw, random: np.random.Generator, chance: float = 0.2) -> pl.DataFrame:
    """Keep every answer with a confidence under 0.9, and each of the others with this chance."""
    rows = draw(random).with_columns(weight=pl.when(pl.col("confidence") < 0.9).then(1.0).otherwise(1 / chance))
    return rows.filter(pl.col("weight") * random.random(len(rows)) < 1)


def draw_questions(answers: pl.DataFrame, with_ids: bool, random: np.random.Generator) -> pl.DataFrame:
    """Draw 1,000 questions with replacement, each with every model's answer to it."""
    questions = answers["question"].unique().sort().to_numpy()
    drawn = pl.DataFrame({"question": random.choice(questions, 1000), "id": random.integers(10**12, size=1000)})
    return drawn.join(answers, "question").drop("question", *([] if with_ids else ["id"]))


def list_cases(data: Path) -> dict[str, Case]:
    is_right = (pl.col("true_label") == pl.col("pred_label")).alias("correct")
    small, large = (Model(pl.read_csv(data / f"vision/resnet{n}.csv").with_columns(is_right)) for n in (34, 101))
    llms = pl.read_csv(data / "llm/llm-confidence-correct.csv", infer_schema=False).select(
        backend="llm",
        question=pl.concat_str("qset", "question_id", separator=" "),
        confidence=pl.col("stated_confidence").cast(float),
        correct="correct",
    )
    release, at_bars = small.release, small.at_bars
    weighted = partial(oversample_unsure, release())
    by_weight = {"columns.weight": "weight", "data.max_weight": 5}
    return {
        "Unchanged, 1,000 rows": Case(release(1000)),
        "Unchanged": Case(release()),
        "Unchanged, 4,410 → 410 rows": Case(release(), release(410)),
        "Unchanged, at both bars": Case(release(), options=at_bars),
        "Unchanged, 20 groups of 300": Case(release(300, groups=20)),
        "The same at both bars, 5% abstaining": Case(release(300, groups=20, abstaining=0.05), options=at_bars),
        "Unchanged, 100 clusters": Case(release(clusters=100)),
        "Unchanged, the same 7 clusters": Case(release(clusters=7, same_clusters=True)),
        "Unchanged, 500 graded rows": Case(release(500, graded=True), options={"columns.credit": "grade"}),
        "Unchanged, eleven LLMs, with ids": Case(partial(draw_questions, llms, True)),
        "Unchanged, eleven LLMs, without ids": Case(partial(draw_questions, llms, False)),
        "ResNet-34 → ResNet-101": Case(release(), large.release(), {"model_revision": "34"}, {"model_revision": "101"}),
        "Error up 3 points": Case(release(), release(error_rise=0.03)),
        "Error up 3 points in all of 20 groups of 300": Case(
            release(300, groups=20), release(300, groups=20, error_rise=0.03)
        ),
        "AUROC down 0.09": Case(release(), release(auroc_drop=0.09)),
        "3% of answers become abstentions": Case(release(), release(abstaining=0.03)),
        "ResNet-101, scores capped at 0.9499": Case(large.release(), large.release(cap=0.9499), {"grid": "standard"}),
        "Unchanged, weighted": Case(weighted, options=by_weight),
        "Unchanged, weighted 5:1 → 25:1": Case(
            weighted, partial(weighted, chance=0.04), by_weight, {"data.max_weight": 25}
        ),
        "Error up 3 points, weighted": Case(weighted, partial(oversample_unsure, release(error_rise=0.03)), by_weight),
    }


def simulate(case: Case, draws: int, seed: int = 1) -> list[tuple[Gate, Gate, float]]:
    """Return for each draw the gate, the gate under `gate_bars=bare`, and the CPU time of the first."""
    random, results = np.random.default_rng(seed), []
    options = {"method": "bonferroni" if "grid" in case.options else "staircase"} | case.options
    old_study = study_from(options)
    studies = [study_from(options | case.current_options | {"gate_bars": bars}) for bars in ("standard", "bare")]
    served = None
    for draw in range(draws):
        old = read_table(case.baseline(random), old_study)
        new = read_table((case.current or case.baseline)(random), old_study)
        # A whole report for each draw would double the time, and only the thresholds differ.
        served = served or build_policy(analyse(RunInputs(old_study, old))[0])
        old_rules, new_rules = (
            propose_rules(certify_thresholds(Evidence(tally, old_study), exploratory=False), None)
            for tally in (old, new)
        )
        baseline, gates, seconds = Baseline(served.model_copy(update={"groups": old_rules}), old), [], []
        for study in studies:
            started = time.process_time()
            comparison = BaselineComparison(baseline, Evidence(new, study.model_copy(update={"seed": draw})))
            gates.append(compare(comparison, new_rules, []))
            seconds.append(time.process_time() - started)
        results.append((gates[0], gates[1], seconds[0]))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--groups", type=int, nargs="+", default=[50, 400], help="of the gates that are timed")
    parser.add_argument("--only", default="", help="run only the rows whose name holds this text")
    arguments = parser.parse_args()
    cases = list_cases(arguments.data)
    print("| Current release | Blocked | Undecided | Blocked by `gate_bars=bare` |\n|---|--:|--:|--:|")
    for seed, (name, case) in enumerate(cases.items()):
        if arguments.only in name:
            results = simulate(case, arguments.draws, seed)
            tested, bare = (Counter(result[index].outcome for result in results) for index in (0, 1))
            counts = (arguments.draws - tested["pass"], tested["inconclusive"], arguments.draws - bare["pass"])
            print(f"| {name} | {' | '.join(f'{count / arguments.draws:.1%}' for count in counts)} |", flush=True)
    release = cases["Unchanged, 1,000 rows"].baseline
    for groups in arguments.groups:
        case = Case(partial(release, groups=groups), partial(release, groups=groups, auroc_drop=0.2))
        with threadpool_limits(1):  # As on the command line. Idle BLAS threads spin, which would double the CPU time.
            seconds = simulate(case, 1)[0][2]
        print(f"A failing gate over {groups} groups of 1,000 rows: {seconds:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
