"""The monitor's false alarms, and its delay beside MAPIE's RiskMonitoring on the same audits at the same level."""

import argparse
from collections.abc import Callable

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring

from harn_eval.stats.betting import unit_terms
from harn_eval.stats.detector import watch_errors

TARGET, LEVEL, AUDITS, QUIET_ERROR = 0.05, 0.05, 50, 0.035
# The weeks that are simulated after a rise to each error.
HORIZONS = {0.1: 70, 0.2: 20, 0.075: 160}


def ours(wrong: np.ndarray) -> float:
    """The week of the alarm, from 1. `wrong` has a row for each week."""
    terms = unit_terms(1, [1, 0], TARGET)
    week = watch_errors([(terms, np.array([n, AUDITS - n])) for n in wrong.sum(axis=1)], TARGET, LEVEL).alarm_at
    return np.inf if week is None else week + 1


def mapie(wrong: np.ndarray) -> float:
    # It spends half of its level on reference rows, even where the threshold is given.
    peer = RiskMonitoring("accuracy", test_level=2 * LEVEL, threshold=TARGET, warn=False)
    peer.update(np.ones(wrong.size, int), 1 - wrong.ravel())
    weekly = peer.online_risk_lower_bound_sequence_history[AUDITS - 1 :: AUDITS] > TARGET
    return weekly.argmax() + 1 if weekly.any() else np.inf


def weeks(detector: Callable[[np.ndarray], float], rates: list[float], draws: int) -> np.ndarray:
    lots = (np.random.default_rng(seed).random((len(rates), AUDITS)) for seed in range(draws))
    return np.array([detector(lot < np.array(rates)[:, None]) for lot in lots])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--errors", type=float, nargs="+", choices=HORIZONS, default=list(HORIZONS))
    arguments = parser.parse_args()
    draws = arguments.draws
    false = np.isfinite(weeks(ours, [TARGET] * 520, 20 * draws))
    print(f"False alarms in ten years at exactly the target: {false.sum()} of {len(false):,} ({false.mean():.1%})\n")
    print("| Error rises to | After | Median weeks to the alarm | MAPIE | Times sooner |\n|--:|---|--:|--:|--:|")
    for error in arguments.errors:
        for quiet in (0, 52):
            rates = [QUIET_ERROR] * quiet + [error] * HORIZONS[error]
            own, peer = (np.median(weeks(detector, rates, draws)) - quiet for detector in (ours, mapie))
            after = f"a year at {QUIET_ERROR:.1%}" if quiet else "no time"
            print(f"| {error:.1%} | {after} | {own:g} | {peer:g} | {peer / own:.1f} |", flush=True)


if __name__ == "__main__":
    main()
