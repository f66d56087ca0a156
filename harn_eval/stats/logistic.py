"""L2-penalised logistic regression on weighted cells, with scikit-learn's objective at C = 1."""

from typing import Any

import numpy as np

from harn_eval.stats.counts import Array

# Past this many columns most are indicators, and a sparse design is faster.
_WIDEST_DENSE = 48
# Newton's method stops at a step this short, which leaves the same rounded coefficients on every machine.
_LAST_STEP, _MOST_STEPS = 1e-8, 100


def make_ramps(values: Array, knots: Array) -> Array:
    """Make a column for each pair of knots, which rises from 0 to 1 between them. It is 0 for NaN.

    >>> make_ramps(np.array([-1, 1, 3, np.nan]), np.array([0, 2, 4])).tolist()
    [[0.0, 0.0], [0.5, 0.0], [1.0, 0.5], [0.0, 0.0]]
    """
    rises = (values - knots[:-1, None]) / np.diff(knots)[:, None]
    return np.asarray(np.fmin(np.fmax(rises, 0, out=rises), 1, out=rises).T)


def make_indicators(level: Array, levels: int) -> Any:
    """Make a sparse column for each level. A cell whose level is -1 is in none."""
    from scipy import sparse

    cells = np.flatnonzero(level >= 0)
    return sparse.csr_array((np.ones(len(cells)), (cells, level[cells])), (len(level), levels))


def fit_logistic(blocks: list[Any], rows: Array, right: Array) -> tuple[float, list[Array]]:
    """Fit the model. Return the intercept, which is not penalised, and the coefficients of each block of columns.

    `right` is each cell's right answers, or its summed credit. Some but not all of the rows must be right.
    """
    from scipy import sparse, special

    blocks = [np.ones((len(rows), 1)), *blocks]
    ends = np.cumsum([block.shape[1] for block in blocks])
    if ends[-1] <= _WIDEST_DENSE or not any(map(sparse.issparse, blocks)):
        columns = np.concatenate([(block.toarray() if sparse.issparse(block) else block).T for block in blocks])
    else:
        columns = sparse.hstack([sparse.csr_array(block) for block in blocks]).T.tocsr()
    penalty = (np.arange(ends[-1]) > 0).astype(float)

    def loss(weights: Array) -> float:
        odds = weights @ columns
        softplus = np.log1p(np.exp(-np.abs(odds))) + odds.clip(min=0)
        return float(rows @ softplus - right @ odds + penalty @ weights**2 / 2)

    weights = (1 - penalty) * special.logit(right.sum() / rows.sum())
    current = loss(weights)
    for _ in range(_MOST_STEPS):
        chance = special.expit(weights @ columns)
        gradient = columns @ (rows * chance - right) + penalty * weights
        step = _newton_step(columns, rows * chance * (1 - chance), penalty, gradient)
        # Near the minimum the loss is too flat to tell two steps apart, so it may rise by its rounding.
        while (lower := loss(weights - step)) > current * (1 + 1e-12):
            step /= 2
        weights, current = weights - step, lower
        if np.abs(step).max() < _LAST_STEP:
            break
    intercept, *coefficients = np.split(weights, ends[:-1])
    return float(intercept[0]), coefficients


def _newton_step(columns: Any, variance: Array, penalty: Array, gradient: Array) -> Array:
    """Solve for Newton's step. For a sparse design the Hessian, which would be dense, is never formed."""
    if isinstance(columns, np.ndarray):
        return np.linalg.solve((columns * variance) @ columns.T + np.diag(penalty), gradient)
    from scipy.sparse import diags_array, linalg

    def times_hessian(vector: Array) -> Any:
        return columns @ (variance * (vector @ columns)) + penalty * vector

    hessian = linalg.LinearOperator((len(penalty), len(penalty)), times_hessian, dtype=float)
    preconditioner = diags_array(1 / (columns.power(2) @ variance + penalty))
    return np.asarray(linalg.cg(hessian, gradient, rtol=1e-5, M=preconditioner)[0])
