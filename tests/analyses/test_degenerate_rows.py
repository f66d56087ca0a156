import json

import numpy as np
import pytest
from made_answers import evaluated

SIZE = 40
PLAIN = {
    "confidence": np.linspace(0, 1, SIZE).tolist(),
    "correct": [row % 3 > 0 for row in range(SIZE)],
    "backend": ["a", "b"] * (SIZE // 2),
    "hint": [float(row % 7) for row in range(SIZE)],
    "harm": [float(row % 4) for row in range(SIZE)],
    "spell": [row % 3 for row in range(SIZE)],
    "latency_ms": list(range(SIZE)),
}
ROWS = {
    "plain": {},
    "all abstained": {"abstained": [True] * SIZE},
    "one group abstained": {"abstained": [True, False] * (SIZE // 2)},
    "one answer": {"abstained": [False] + [True] * (SIZE - 1)},
    "all missing": {"confidence": [None] * (SIZE - 1) + [0.5]},
    "all wrong": {"correct": [False] * SIZE},
    "all right": {"correct": [True] * SIZE},
    "all pending": {"correct": [None] * SIZE},
    "one score": {"confidence": [1.0] * SIZE, "hint": [0.0] * SIZE},
    "zero scores": {"confidence": [0.0] * SIZE},
    "one block": {"spell": [0] * SIZE},
    "a selector that one group lacks": {"hint": [1.0, None] * (SIZE // 2)},
}
UNITS = {
    "independent": {},
    "one cluster": {"cluster": ["x"] * SIZE},
    "paired": {"id": [row // 2 for row in range(SIZE)]},
    "documents": {"document": [row // 20 for row in range(SIZE)], "run": [row // 10 for row in range(SIZE)]},
}
STUDIES = [
    {"selectors": ["confidence", "hint:lower"], "loss": "brier", "composition_by": ["spell"]},
    {"selectors": ["hint", "confidence"], "loss": "harm", "method": "staircase", "budgets": {"act": 0.01}},
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("rows", ROWS)
def test_every_section_survives_and_nothing_is_certified(rows, units):
    for study in STUDIES:
        report = evaluated(
            PLAIN | ROWS[rows] | UNITS[units],
            groups=[{"backend": name} for name in ("a", "b", "empty")],
            data={"missing": "count", "unlabelled": "pending"},
            time_blocks="spell",
            **study,
        )
        groups = json.loads(report.model_dump_json())["selective_risk"]["groups"]
        assert [(group["rows"], group["recommendation"]["kind"]) for group in groups] == [
            (size, "no_threshold") for size in (20, 20, 0)
        ]
        assert "empty" in report.to_markdown()
