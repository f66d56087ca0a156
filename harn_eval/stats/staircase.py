"""The staircase certificate: one boundary on the running error count covers every threshold."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harn_eval.stats.bounds import lower_tail
from harn_eval.stats.counts import Array
from harn_eval.stats.staircase_design import StaircaseDesign, find_most_errors, make_design


def certify(accepted: ArrayLike, errors: ArrayLike, rows: int, target: float, level: float) -> NDArray[np.bool_]:
    """Return which thresholds are certified, from the rows N and errors E that each accepts, highest first.

    Step l of the boundary allows k_l errors among c_l right answers. It can be the first step met from row r_l on,
    which has the chance w_l if rows err at the target rate. `StaircaseDesign` holds these as `errors`, `right`,
    `earliest` and `mass`, and the masses add up to at most `level`.

    With C = N - E, and f the N of the last threshold that failed (at first 0), a threshold passes if
    (i) some step has c_l <= C and E <= k_l, or
    (ii) P(Binomial(N, target) <= E) <= the sum of w_l over the steps with r_l > f and c_l <= C.

    `rows` counts abstentions too. For IID rows, the chance that any certified threshold has a risk above
    `target` is at most `level`. The method comes from this project: see docs/proofs.md.

    >>> certify([61, 80], [2, 2], 200, 0.1, 0.05).tolist()
    [False, True]
    """
    size, wrong = np.asarray(accepted, dtype=float), np.asarray(errors, dtype=float)
    if len(size) and size[-1] > rows:
        raise ValueError(f"{size[-1]:.0f} rows are accepted, of only {rows}")
    passed = np.zeros(len(size), dtype=bool)
    if end := _count_candidates(size, wrong, rows, target, level):
        passed[:end] = scan(size[:end], wrong[:end], make_design(rows, target, level), target)
    return passed


def _count_candidates(accepted: Array, errors: Array, rows: int, target: float, level: float) -> int:
    """Count the thresholds down to the last that might pass. Either rule needs P(Binomial(N, target) <= E) <= level."""
    end = int(errors.searchsorted(find_most_errors(rows, target, level), side="right"))
    if level >= 0.5:
        return end
    # With as many errors as the target expects, that chance is at least a half.
    return len(np.trim_zeros(errors[:end] < target * accepted[:end], "b"))


def scan(accepted: Array, errors: Array, steps: StaircaseDesign, target: float) -> NDArray[np.bool_]:
    """Apply rules (i) and (ii) of `certify` to given steps, one stretch r_(l-1) <= N < r_l at a time.

    Every failure in a stretch forfeits the same steps, those before l. A threshold of the stretch that
    reaches a later step has E <= k_(l-1) and passes by (i). So only a stretch's first failure matters:
    all before it pass, and after it (ii) adds nothing.

    >>> scan(np.array([100.0, 200.0]), np.array([4.0, 12.0]), make_design(200, 0.1, 0.05), 0.1).tolist()
    [True, True]
    """
    reached = steps.right.astype(float).searchsorted(accepted - errors, side="right")
    passed: NDArray[np.bool_] = errors <= np.append(-1, steps.errors)[reached]
    edges = np.concatenate([[0], accepted.searchsorted(steps.earliest.astype(float)), [len(accepted)]])

    # Right answers never turn a pass into a failure, so a first failure opens its stretch or adds an error.
    may_fail = np.ones(len(accepted) + 1, dtype=bool)
    may_fail[1:-1] = errors[1:] > errors[:-1]
    may_fail[edges] = True
    to_test = np.flatnonzero(may_fail[:-1] & ~passed)
    test_edges = to_test.searchsorted(edges)

    mass_before = np.append(0.0, steps.mass.cumsum())
    forfeited = 0
    for stretch in range(len(edges) - 1):
        at = to_test[test_edges[stretch] : test_edges[stretch + 1]]
        if not len(at):
            continue
        allowance = mass_before[reached[at]] - mass_before[forfeited]
        # An empty sum certifies nothing, even if the tail underflows to 0.
        fails = (allowance <= 0) | (lower_tail(errors[at], accepted[at], target) > allowance)
        if fails.any():
            passed[edges[stretch] : at[fails.argmax()]] = True
            forfeited = stretch
        else:
            passed[edges[stretch] : edges[stretch + 1]] = True
    return passed
