"""The monitor's false alarms, and its delay beside MAPIE's RiskMonitoring on the same audits at the same level.

With --documents, the same for weeks of 50 documents.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harn_eval.stats.betting import compute_terms
from harn_eval.stats.detector import watch_errors

TARGET, LEVEL, AUDITS, QUIET_ERROR = 0.05, 0.05, 50, 0.035
# The weeks that are simulated after a rise to each error.
HORIZONS = {0.1: 70, 0.2: 20, 0.075: 160}


def ours(wrong: np.ndarray) -> float:
    """The week of the alarm, from 1. `wrong` has a row for each week."""
    terms = compute_terms(1, [1, 0], TARGET)
    week = watch_errors([(terms, np.array([n, AUDITS - n])) for n in wrong.sum(axis=1)], TARGET, LEVEL).alarm_at
    return np.inf if week is None else week + 1


def mapie(wrong: np.ndarray) -> float:
    from mapie.exchangeability_testing import RiskMonitoring

    # It spends half of its level on reference rows, even where the threshold is given.
    peer = RiskMonitoring("accuracy", test_level=2 * LEVEL, threshold=TARGET, warn=False)
    peer.update(np.ones(wrong.size, int), 1 - wrong.ravel())
    weekly = peer.online_risk_lower_bound_sequence_history[AUDITS - 1 :: AUDITS] > TARGET
    return weekly.argmax() + 1 if weekly.any() else np.inf


def weeks(detector: Callable[[np.ndarray], float], rates: list[float], draws: int) -> np.ndarray:
    uniforms = (np.random.default_rng(seed).random((len(rates), AUDITS)) for seed in range(draws))
    return np.array([detector(uniform < np.array(rates)[:, None]) for uniform in uniforms])


def raises_false_alarm(seed: int, together: float) -> bool:
    """Ten years of the documents of `document_traffic`, with the draw worked out a document at a time for speed."""
    random, shape = np.random.default_rng(seed), (520, 50)
    rate = AUDITS / (50 * 17.5 * 0.8)
    most, spoilt = np.ceil(rate * 30), TARGET * together
    audited = (random.random(shape) + rate * random.binomial(random.integers(5, 31, shape), 0.8)).astype(int)
    errors = random.binomial(audited, np.where(random.random(shape) < spoilt, 1, (TARGET - spoilt) / (1 - spoilt)))
    batches = [(terms, np.ones(50)) for terms in compute_terms(audited / most, errors / most, TARGET)]
    return watch_errors(batches, TARGET, LEVEL, list(np.full(shape, most))).alarm_at is not None


def measure_documents(draws: int) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
    from document_traffic import simulate_alarms

    print("| Errors come | False alarms in ten years | Median weeks at 10% | At 20% |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, together in (("One by one", 0), ("Half in wholly wrong documents", 0.5), ("All in those", 1)):
            false = sum(raises_false_alarm(seed, together) for seed in range(20 * draws))
            at_10 = np.median(simulate_alarms(folder, draws, 20, 0.1, together))
            at_20 = np.median(simulate_alarms(folder, draws, 5, 0.2, together))
            print(f"| {kind} | {false} of {20 * draws:,} | {at_10:g} | {at_20:g} |", flush=True)
        if histories := draws // 2:
            alarms = np.isfinite(simulate_alarms(folder, histories, 520, TARGET, 1)).sum()
            print(f"\nThe last kind through apply and monitor, in ten years: {alarms} false alarms of {histories}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--errors", type=float, nargs="+", choices=HORIZONS, default=list(HORIZONS))
    parser.add_argument("--documents", action="store_true")
    arguments = parser.parse_args()
    draws = arguments.draws
    if arguments.documents:
        measure_documents(draws)
        return
    false = np.isfinite(weeks(ours, [TARGET] * 520, 20 * draws))
    print(f"False alarms in ten years at exactly the target: {false.sum()} of {len(false):,} ({false.mean():.1%})\n")
    print("| Error rises to | After | Median weeks to the alarm | MAPIE | Times sooner |\n|--:|---|--:|--:|--:|")
    for error in arguments.errors:
        for quiet in (0, 52):
            rates = [QUIET_ERROR] * quiet + [error] * HORIZONS[error]
            delay, peer = (np.median(weeks(detector, rates, draws)) - quiet for detector in (ours, mapie))
            after = f"a year at {QUIET_ERROR:.1%}" if quiet else "no time"
            print(f"| {error:.1%} | {after} | {delay:g} | {peer:g} | {peer / delay:.1f} |", flush=True)


if __name__ == "__main__":
    main()
