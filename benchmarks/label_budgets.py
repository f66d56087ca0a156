"""Coverage from a hard budget of labels: method=sequential against the staircase and MAPIE."""

from dataclasses import replace

import numpy as np
from label_methods import DELTA, MAPIE_SETTINGS, NOTHING, Rows, staircase

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods.fixed_sequence import FixedSequence
from harn_eval.certificate.methods.sequential import BATCH_ROWS, interleave
from harn_eval.certificate.shuffle import ShuffledUnits, shuffle_units
from harn_eval.stats.counts import Array
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import read_table

BUDGETS = (200, 400, 500, 1000)
POOL = 50_000
# Far more of a stream than the largest budget reaches. Cutting it there only saves time.
_REACHED = 16_000
_STUDY = study_from({"method": "sequential"})


def drawn(population: Rows, rng: np.random.Generator) -> tuple[Rows, ShuffledUnits]:
    picks = rng.integers(len(population.scores), size=POOL)
    pool = Rows(population.scores[picks], population.wrong[picks])
    tally = read_table({"id": np.arange(POOL), "confidence": pool.scores, "correct": ~pool.wrong}, _STUDY)
    stream = shuffle_units(Evidence(tally, _STUDY).groups[0])
    return pool, replace(stream, cells=stream.cells[:_REACHED])


def as_you_go(stream: ShuffledUnits, target: float) -> list[float]:
    """The threshold at each budget, in the product's own batches and with its advice to stop."""
    cells, pending, found = stream.cells, np.ones(len(stream.cells), bool), []

    def look() -> FixedSequence:
        seen = replace(cells, pending=pending.copy(), loss=cells.loss * ~pending)
        return FixedSequence(replace(stream, cells=seen), target, DELTA)

    sequence = look()
    for budget in BUDGETS:
        while (left := budget - np.count_nonzero(~pending)) and sequence.forecast.outlook in ("likely", "doubtful"):
            wanted = interleave([sequence.list_cells_to_label()], min(BATCH_ROWS, left))
            pending[np.isin(cells.unit, [unit for unit, _ in wanted])] = False
            sequence = look()
        found.append(NOTHING if sequence.certified is None else sequence.certified)
    return found


def thresholds(pool: Rows, stream: ShuffledUnits, target: float) -> dict[str, list[float]]:
    """Each method's threshold at each budget. The others label that many random rows, unless their name says more."""
    samples, doubled = ([Rows(pool.scores[: n * k], pool.wrong[: n * k]) for n in BUDGETS] for k in (1, 2))
    return {
        "sequential": as_you_go(stream, target),
        "staircase": [staircase(rows, target).threshold() for rows in samples],
        "staircase, the top half of twice the rows": [
            staircase(rows, target).threshold(budget, rest_wrong=True)
            for rows, budget in zip(doubled, BUDGETS, strict=True)
        ],
        **{setting.name: [setting(rows, target).threshold() for rows in samples] for setting in MAPIE_SETTINGS},
    }


def mean_coverage(population: Rows, pools: list[tuple[Rows, ShuffledUnits]], target: float) -> dict[str, Array]:
    """Of the population, at each budget."""
    found = [thresholds(pool, stream, target) for pool, stream in pools]
    accepted = {name: population.accepted([each[name] for each in found]) for name in found[0]}
    return {name: rows.mean(axis=0) / len(population.scores) for name, rows in accepted.items()}
