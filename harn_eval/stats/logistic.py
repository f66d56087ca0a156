"""L2-penalised logistic regression on weighted cells, with scikit-learn's objective at C = 1."""

from typing import Any

import numpy as np

from harn_eval.stats.counts import Array

# Past this many columns most are indicators, and a sparse design is faster.
_WIDEST_DENSE = 48


def ramps(values: Array, knots: Array) -> Array:
    """A column for each pair of knots, which rises from 0 to 1 between them. It is 0 for NaN.

    >>> ramps(np.array([-1, 1, 3, np.nan]), np.array([0, 2, 4])).tolist()
    [[0.0, 0.0], [0.5, 0.0], [1.0, 0.5], [0.0, 0.0]]
    """
    rises = (values - knots[:-1, None]) / np.diff(knots)[:, None]
    return np.asarray(np.fmin(np.fmax(rises, 0, out=rises), 1, out=rises).T)


def indicators(level: Array, levels: int) -> Any:
    """A sparse column for each level. A cell whose level is -1 is in none."""
    from scipy import sparse

    cells = np.flatnonzero(level >= 0)
    return sparse.csr_array((np.ones(len(cells)), (cells, level[cells])), (len(level), levels))


def logistic(blocks: list[Any], rows: Array, right: Array) -> tuple[float, list[Array]]:
    """The intercept, which is not penalised, and the coefficients of each block of columns.

    `right` is each cell's right answers, or its summed credit. Some but not all of the rows must be right.
    """
    from scipy import optimize, sparse, special

    blocks = [np.ones((len(rows), 1)), *blocks]
    ends = np.cumsum([block.shape[1] for block in blocks])
    if ends[-1] <= _WIDEST_DENSE or not any(map(sparse.issparse, blocks)):
        columns = np.concatenate([(block.toarray() if sparse.issparse(block) else block).T for block in blocks])
    else:
        columns = sparse.hstack([sparse.csr_array(block) for block in blocks]).T.tocsr()
    penalty, size = np.sign(np.arange(ends[-1])), float(rows.sum())

    def loss(weights: Array) -> float:
        odds = weights @ columns
        softplus = np.log1p(np.exp(-np.abs(odds))) + odds.clip(min=0)
        return float(rows @ softplus - right @ odds + penalty @ weights**2 / 2) / size

    def slope(weights: Array) -> Array:
        return np.asarray((columns @ (rows * special.expit(weights @ columns) - right) + penalty * weights) / size)

    def curvature(weights: Array) -> Array:
        chance = special.expit(weights @ columns)
        scaled = columns * np.sqrt(rows * chance * (1 - chance))
        return np.asarray((scaled @ scaled.T + np.diag(penalty)) / size)

    start = (1 - penalty) * special.logit(right.sum() / size)
    near = optimize.minimize(
        loss, start, jac=slope, hess=curvature, method="trust-exact", options={"gtol": 1e-7, "initial_trust_radius": 10}
    )
    # The loss is too flat to place its minimum within rounding. The root of its slope is the same on every machine.
    exact = optimize.root(slope, near.x, jac=curvature, tol=1e-11)
    weights = exact.x if np.abs(exact.fun).max() <= np.abs(near.jac).max() else near.x
    intercept, *coefficients = np.split(weights, ends[:-1])
    return float(intercept[0]), coefficients
