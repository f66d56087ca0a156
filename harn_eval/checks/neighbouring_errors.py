"""Neighbouring rows that are wrong together, as the forecasts of one game are, with nothing named that they share.

This is about the order of the rows, so unlike the other checks it looks at the first batch alone.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from harn_eval.checks.dependent_rows import INDEPENDENT, has_no_clusters
from harn_eval.checks.profile import Profiles
from harn_eval.refusal import Choice, RefusalError, quote_all
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.stats.counts import Array
from harn_eval.tally.group_keys import KEY_CODE, KeyEncoder

_MOST_CORRELATION = 0.5
# With fewer stretches of errors than this in each group, the file is simply sorted by outcome.
_FEWEST_STRETCHES = 20
_SCORE_BINS = 20


@dataclass(frozen=True)
class _FirstBatch:
    """Its rows are counted, so that no later batch is looked at."""


@dataclass(frozen=True)
class _Correlated:
    correlation: float
    # The columns that stay the same over long stretches of rows.
    columns: tuple[str, ...]


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    first, frame = profiles[_FirstBatch()], rows.frame
    if first.rows or not has_no_clusters(rows):
        return
    first.rows = len(frame)
    if "id" in rows.roles.units and frame["id"].is_duplicated().any():
        return
    frame = frame.filter(pl.col("status") == 0) if "status" in frame else frame
    wrong = frame["wrong"].fill_null(False).to_numpy().astype(float)
    stretches = np.count_nonzero(np.diff(wrong) > 0)
    if stretches < _FEWEST_STRETCHES or stretches > wrong.sum() * _MOST_CORRELATION:  # Errors mostly stand alone.
        return
    groups = KeyEncoder()
    group = groups.encode(frame)[KEY_CODE].to_numpy()
    score = frame["confidence"].fill_null(0).to_numpy()
    steps = np.diff(score)
    is_sorted_by_score = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) < stretches / 2
    is_sorted_by_outcome = stretches < 2 * len(groups)
    if is_sorted_by_score or is_sorted_by_outcome:
        return
    score_bin = (score * _SCORE_BINS).astype(int).clip(0, _SCORE_BINS)
    residual = _subtract_means(_subtract_means(wrong, score_bin), group)
    correlation = float(residual[1:] @ residual[:-1] / max(residual @ residual, 1e-12))
    if correlation > _MOST_CORRELATION:
        profiles[_Correlated(round(correlation, 2), _steady_columns(rows))].rows = len(frame)


def _subtract_means(values: Array, bins: Array) -> Array:
    means: Array = np.bincount(bins, values) / np.bincount(bins).clip(min=1)
    return values - means.take(bins)


def _steady_columns(rows: ParsedRows) -> tuple[str, ...]:
    """Those that change least often, though often enough to name many clusters. One of two values may be a label."""
    frame = rows.cells.batch.frame
    changes = {name: frame[name].rle_id()[-1] for name in rows.unused_columns if frame[name].n_unique() > 2}
    fewest = min((count for count in changes.values() if _FEWEST_STRETCHES <= count < len(frame) / 2), default=0)
    return tuple(name for name, count in changes.items() if fewest and count <= 1.25 * fewest)


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for found in profiles.of(_Correlated):
        columns, choices = list(found.columns), [INDEPENDENT]
        if columns:
            choices.insert(
                0, Choice(f"rows with the same {quote_all(columns)} belong together", {"columns.cluster": columns})
            )
        cause = (
            f"neighbouring rows are wrong together (a correlation of {found.correlation}), so they are not independent"
        )
        return RefusalError("missing_id", f"{cause}. Name what they share, with columns.cluster.", choices=choices)
    return None
