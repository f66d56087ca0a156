"""From calibration figures to flags, and to whether the score can order a review queue."""

import numpy as np

from harn_eval.contracts.base import Interval
from harn_eval.contracts.calibration import Ranking
from harn_eval.rules import ROUNDING
from harn_eval.stats.calibration import Bins
from harn_eval.study.keys import Bars
from harn_eval.study.types import Flag

_OVERCONFIDENT_BY = 0.1
_USEFUL_ABOVE_BAR = 0.1


def above(value: float, bar: float) -> bool:
    return value > bar + ROUNDING


def is_calibrated(bins: Bins, bars: Bars) -> bool:
    return not above(max(float(bins.ece()), float(bins.midpoint_ece())), bars.ece)


def flags(bins: Bins, binned_auroc: float | None, bars: Bars) -> list[Flag]:
    rows = bins.rows.sum()
    if rows < max(bars.min_rows, 1):
        return ["too_few_rows"]
    raised: list[Flag] = []
    if np.count_nonzero(bins.rows) < bars.min_bins:
        raised.append("degenerate")
    if above(float(bins.midpoint_ece()), bars.ece):
        raised.append("overconfident" if above(float(bins.overconfidence()), _OVERCONFIDENT_BY) else "miscalibrated")
    if rows >= bars.min_rows_auroc and binned_auroc is not None and not above(binned_auroc, bars.auroc):
        raised.append("undiscriminating")
    return raised


def ranking(
    rows: int,
    auroc: float | None,
    interval: Interval | None,
    descriptive: bool,
    raised: list[Flag],
    bars: Bars,
) -> Ranking:
    """The flags read ten bins, which misjudges scores that crowd near 1. So a decisive interval comes first."""
    if auroc is None or rows < bars.min_rows_auroc:
        return "unmeasured"
    low, high = interval if interval and not descriptive else (0.0, 1.0)
    if above(low, bars.auroc):
        return "ranks"
    if "degenerate" in raised or "undiscriminating" in raised or not above(high, bars.auroc):
        return "does_not_rank"
    return "ranks" if descriptive and above(auroc, bars.auroc) else "unclear"


def in_doubt(verdict: Ranking, interval: Interval | None, raised: list[Flag], bars: Bars) -> bool:
    """A score in too few bins cannot rank whatever its AUROC, but another may only have had too few errors."""
    could_be_useful = interval is None or above(interval[1], bars.auroc + _USEFUL_ABOVE_BAR)
    return verdict == "does_not_rank" and "degenerate" not in raised and could_be_useful
