"""From calibration figures to flags, and to whether the score can order a review queue."""

from typing import NamedTuple

import numpy as np

from harn_eval.contracts.base import Interval
from harn_eval.contracts.calibration import Ranking
from harn_eval.rules import ROUNDING
from harn_eval.stats.calibration import Bins
from harn_eval.study.keys import BarKeys
from harn_eval.study.types import Flag

_OVERCONFIDENT_BY = 0.1
_USEFUL_ABOVE_BAR = 0.1


def above(value: float, bar: float) -> bool:
    return value > bar + ROUNDING


class Binned(NamedTuple):
    """What one group's ten bins say. A figure is NaN where it has no rows."""

    rows: float
    filled: int
    ece: float
    midpoint_ece: float
    overconfidence: float

    @classmethod
    def of_each(cls, bins: Bins, sample: Bins) -> list["Binned"]:
        """`bins` may be weighted, and `sample` is not."""
        filled = np.count_nonzero(bins.rows, axis=-1)
        columns = (sample.rows.sum(axis=-1), filled, bins.ece(), bins.midpoint_ece(), bins.overconfidence())
        return list(map(cls, *(column.tolist() for column in columns)))


def is_calibrated(bins: Binned, bars: BarKeys) -> bool:
    return not above(max(bins.ece, bins.midpoint_ece), bars.ece)


def flags(bins: Binned, binned_auroc: float | None, bars: BarKeys) -> list[Flag]:
    if bins.rows < max(bars.min_rows, 1):
        return ["too_few_rows"]
    raised: list[Flag] = []
    if bins.filled < bars.min_bins:
        raised.append("degenerate")
    if above(bins.midpoint_ece, bars.ece):
        raised.append("overconfident" if above(bins.overconfidence, _OVERCONFIDENT_BY) else "miscalibrated")
    if bins.rows >= bars.min_rows_auroc and binned_auroc is not None and not above(binned_auroc, bars.auroc):
        raised.append("undiscriminating")
    return raised


def ranking(
    rows: int,
    auroc: float | None,
    interval: Interval | None,
    descriptive: bool,
    raised: list[Flag],
    bars: BarKeys,
) -> Ranking:
    """The flags read ten bins, which misjudges scores that crowd near 1. So a decisive interval comes first."""
    if auroc is None or rows < bars.min_rows_auroc:
        return "unmeasured"
    low, high = interval or (0.0, 1.0)
    is_flagged = "degenerate" in raised or "undiscriminating" in raised
    if above(low, bars.auroc) and not (descriptive and is_flagged):
        return "ranks"
    if is_flagged or not (descriptive or above(high, bars.auroc)):
        return "does_not_rank"
    return "unclear"


def in_doubt(verdict: Ranking, interval: Interval | None, raised: list[Flag], bars: BarKeys) -> bool:
    """A score in too few bins cannot rank whatever its AUROC, but another may only have had too few errors."""
    could_be_useful = interval is None or above(interval[1], bars.auroc + _USEFUL_ABOVE_BAR)
    return verdict == "does_not_rank" and "degenerate" not in raised and could_be_useful
