"""The methods that labels.py compares. Each finds a pool's lowest certified threshold."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import yaml
from mapie.risk_control import BinaryClassificationController  # type: ignore[import-untyped]
from mapie.risk_control.fwer_control import (  # type: ignore[import-untyped]
    FWERFixedSequenceTesting,
    control_fwer,
)
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value  # type: ignore[import-untyped]

from harn_eval.stats.bounds import upper_bound
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import find_run_starts
from harn_eval.stats.staircase import certify

DELTA = 0.05
NOTHING = math.inf
STANDARD = np.array(
    yaml.safe_load((files("harn_eval.conf") / "grid/standard.yaml").read_text())["thresholds"], dtype=float
)
MAPIE_GRIDS = {
    "default grid": np.linspace(0, 0.99, 100),
    "standard grid": STANDARD,
    # A sequence that starts among a handful of rows stops at once, so this one starts lower.
    "standard grid to 0.99": STANDARD[STANDARD <= 0.99],
}
LEARNING_SHARE = 0.25
BETAS = np.logspace(-25, 0, 1000)  # the default of `learn_fixed_sequence_order`


@dataclass(frozen=True, eq=False)
class Rows:
    """Scored rows, in the order drawn."""

    scores: Array
    wrong: Array

    @cached_property
    def ranked(self) -> "Rows":
        order = np.argsort(-self.scores, kind="stable")
        return Rows(self.scores[order], self.wrong[order])

    @cached_property
    def errors_in_top(self) -> Array:
        return np.append(0, self.ranked.wrong.cumsum())

    @cached_property
    def distinct(self) -> Array:
        return np.asarray(self.ranked.scores[find_run_starts(self.ranked.scores)])

    @cached_property
    def split(self) -> tuple["Rows", "Rows"]:
        cut = round(LEARNING_SHARE * len(self.scores))
        return Rows(self.scores[:cut], self.wrong[:cut]), Rows(self.scores[cut:], self.wrong[cut:])

    def accepted(self, thresholds: Any) -> Array:
        return np.asarray(len(self.scores) - self.ranked.scores[::-1].searchsorted(thresholds))


@dataclass(frozen=True)
class Test:
    """A method set up on one pool. `passes` takes the errors at each threshold."""

    rows: Rows
    thresholds: Array
    passes: Callable[[Array, Array], Array]
    labels_to_set_up: int = 0

    @cached_property
    def accepted(self) -> Array:
        return self.rows.accepted(self.thresholds)

    def threshold(self, labelled: int | None = None, *, rest_wrong: bool = False) -> float:
        """The certificate when the rows below the top `labelled` all count as right, or all as wrong."""
        known = self.accepted if labelled is None else np.minimum(self.accepted, labelled)
        errors = self.rows.errors_in_top[known] + rest_wrong * (self.accepted - known)
        return float(self.thresholds[self.passes(self.accepted, errors)].min(initial=NOTHING))


Method = Callable[[Rows, float], Test]


def staircase(pool: Rows, target: float) -> Test:
    return Test(pool, pool.distinct, lambda n, e: certify(n, e, len(pool.scores), target, DELTA))


def bonferroni(pool: Rows, target: float) -> Test:
    return Test(pool, STANDARD, lambda n, e: upper_bound(e, n, DELTA / len(STANDARD)) <= target)


@dataclass(frozen=True)
class Mapie:
    """One setting of `BinaryClassificationController`, controlling precision.

    The controller takes milliseconds a call, and half a second to learn an order. So the draws go through
    its own p-value and FWER functions, from counts, and `controller_threshold` is there to check them.
    """

    grid: str
    procedure: str
    starts: int = 1

    @property
    def name(self) -> str:
        return f"MAPIE {self.procedure}{f' x{self.starts}' * (self.starts > 1)}, {self.grid}"

    def __call__(self, pool: Rows, target: float) -> Test:
        rows, thresholds = pool, self._populated(pool)
        if self.procedure == "split_fixed_sequence":
            learning, rows = pool.split
            thresholds = _learned_order(learning, thresholds, target)
        elif self.procedure == "fixed_sequence" and _risk_falls(pool, thresholds):
            thresholds = thresholds[::-1]
        fwer = self._fwer(len(thresholds))

        def passes(accepted: Array, errors: Array) -> Array:
            return np.asarray(control_fwer(_p_values(accepted, errors, target), 1 - (1 - DELTA), fwer))

        return Test(rows, thresholds, passes, len(pool.scores) - len(rows.scores))

    def controller_threshold(self, pool: Rows, target: float) -> float:
        thresholds = self._populated(pool)
        controller = BinaryClassificationController(
            lambda scores: np.column_stack([1 - scores, scores]),
            "precision",
            target_level=1 - target,
            confidence_level=1 - DELTA,
            list_predict_params=thresholds,
            fwer_method=self._fwer(len(thresholds)),
        )
        with warnings.catch_warnings(action="ignore"):  # it warns whenever nothing is certified
            if self.procedure == "split_fixed_sequence":
                learning, pool = pool.split
                controller.learn_fixed_sequence_order(learning.scores, ~learning.wrong, binary=True)
            controller.calibrate(pool.scores, ~pool.wrong)
        return float(min(controller.valid_predict_params, default=NOTHING))

    def _populated(self, pool: Rows) -> Array:
        # A threshold that accepts no row gets a NaN p-value, which stops Holm before its first test.
        parts = pool.split if self.procedure == "split_fixed_sequence" else (pool,)
        grid = MAPIE_GRIDS[self.grid]
        return np.asarray(grid[grid <= min(part.distinct[0] for part in parts)])

    def _fwer(self, thresholds: int) -> Any:
        return FWERFixedSequenceTesting(min(self.starts, thresholds)) if self.starts > 1 else self.procedure


MAPIE_DEFAULT = Mapie("default grid", "bonferroni_holm")
MAPIE_SETTINGS = [
    Mapie(grid, procedure, starts)
    for grid in MAPIE_GRIDS
    for procedure, starts in [
        ("bonferroni_holm", 1),
        ("bonferroni", 1),
        ("fixed_sequence", 1),
        ("fixed_sequence", 3),
        ("fixed_sequence", 10),
        ("split_fixed_sequence", 1),
    ]
]


def _risk(accepted: Array, errors: Array) -> Array:
    return np.asarray(1 - (accepted - errors) / accepted)  # rounded as MAPIE rounds it


def _risk_falls(pool: Rows, thresholds: Array) -> bool:
    """MAPIE runs a fixed sequence from the end of the grid that has the lower observed risk."""
    accepted = pool.accepted(thresholds)
    changes = np.diff(_risk(accepted, pool.errors_in_top[accepted]))
    return bool((changes < -1e-6).any() and changes.mean() <= 0)


def _p_values(accepted: Array, errors: Array, target: float) -> Array:
    return _cached_p_values(accepted.tobytes(), errors.tobytes(), target)


@lru_cache(maxsize=50_000)  # settings that share a grid ask for the same p-values
def _cached_p_values(accepted: bytes, errors: bytes, target: float) -> Array:
    rows = np.frombuffer(accepted, dtype=np.int64)
    risk = _risk(rows, np.frombuffer(errors, dtype=np.int64))
    return np.asarray(compute_hoeffding_bentkus_p_value(risk, rows, 1 - (1 - target), binary=True)[:, 0])


def _learned_order(learning: Rows, thresholds: Array, target: float) -> Array:
    accepted = learning.accepted(thresholds)
    p_values = _p_values(accepted, learning.errors_in_top[accepted], target)
    nearest = np.abs(p_values - BETAS[:, None]).argmin(axis=1)
    return np.asarray(thresholds[list(dict.fromkeys(nearest.tolist()))])
