"""Turns calibration figures into flags, verdicts on ranking, and contrasts between groups."""

from collections import defaultdict
from typing import Literal, NamedTuple

import numpy as np

from harn_eval.contracts.base import Interval
from harn_eval.contracts.calibration import CalibrationGroup, Contrast, Ranking
from harn_eval.rules import ROUNDING
from harn_eval.stats.calibration import Bins
from harn_eval.study.keys import BarKeys
from harn_eval.study.types import Flag

_OVERCONFIDENT_BY = 0.1
_USEFUL_ABOVE_BAR = 0.1
_MOST_CONTRASTS = 2
_MISCALIBRATED = {"overconfident", "miscalibrated"}


def is_above(value: float, bar: float) -> bool:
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
        """Summarise each group's bins. `bins` may be weighted, and `sample` is not."""
        filled = np.count_nonzero(bins.rows, axis=-1)
        columns = (sample.rows.sum(axis=-1), filled, bins.ece(), bins.midpoint_ece(), bins.overconfidence())
        return list(map(cls, *(column.tolist() for column in columns)))


def is_calibrated(bins: Binned, bars: BarKeys) -> bool:
    return not is_above(max(bins.ece, bins.midpoint_ece), bars.ece)


def list_flags(bins: Binned, binned_auroc: float | None, bars: BarKeys) -> list[Flag]:
    if bins.rows < max(bars.min_rows, 1):
        return ["too_few_rows"]
    raised: list[Flag] = []
    if bins.filled < bars.min_bins:
        raised.append("degenerate")
    if is_above(bins.midpoint_ece, bars.ece):
        raised.append("overconfident" if is_above(bins.overconfidence, _OVERCONFIDENT_BY) else "miscalibrated")
    if bins.rows >= bars.min_rows_auroc and binned_auroc is not None and not is_above(binned_auroc, bars.auroc):
        raised.append("undiscriminating")
    return raised


def judge_ranking(
    rows: int,
    auroc: float | None,
    interval: Interval | None,
    descriptive: bool,
    raised: list[Flag],
    bars: BarKeys,
) -> Ranking:
    """Judge whether a score ranks. A decisive interval outweighs the flags, whose bins misjudge scores near 1."""
    if auroc is None or rows < bars.min_rows_auroc:
        return "unmeasured"
    low, high = interval or (0.0, 1.0)
    is_flagged = "degenerate" in raised or "undiscriminating" in raised
    if is_above(low, bars.auroc) and not (descriptive and is_flagged):
        return "ranks"
    if is_flagged or not (descriptive or is_above(high, bars.auroc)):
        return "does_not_rank"
    return "unclear"


def is_ranking_uncertain(verdict: Ranking, interval: Interval | None, raised: list[Flag], bars: BarKeys) -> bool:
    """Whether `does_not_rank` may be due only to too few errors. A score in too few bins can never rank."""
    could_be_useful = interval is None or is_above(interval[1], bars.auroc + _USEFUL_ABOVE_BAR)
    return verdict == "does_not_rank" and "degenerate" not in raised and could_be_useful


def _split_by_ranking(arms: list[CalibrationGroup]) -> list[CalibrationGroup]:
    """List the groups that rank and those that clearly do not. A verdict on a handful of errors is no contrast."""
    good = [arm for arm in arms if arm.ranking == "ranks"]
    bad = [arm for arm in arms if arm.ranking == "does_not_rank" and not arm.ranking_in_doubt]
    return sorted(good + bad, key=lambda arm: -(arm.auroc or 0)) if good and bad else []


def _split_by_calibration(arms: list[CalibrationGroup]) -> list[CalibrationGroup]:
    opposed = len({bool(_MISCALIBRATED & set(arm.flags)) for arm in arms}) > 1
    return sorted(arms, key=lambda arm: arm.expected_calibration_error or 0) if opposed else []


def find_contrasts(groups: list[CalibrationGroup]) -> list[Contrast]:
    """Find groups that differ in one column alone and get opposite verdicts, and so show what that column does."""
    lines: dict[tuple[str, tuple[tuple[str, str], ...]], list[CalibrationGroup]] = defaultdict(list)
    for group in groups:
        if group.scored_rows and "too_few_rows" not in group.flags:
            for axis in group.key:
                lines[axis, tuple(item for item in group.key.items() if item[0] != axis)].append(group)
    found = []
    for (axis, held), arms in lines.items():
        ranked = _split_by_ranking(arms)
        if sides := ranked or _split_by_calibration(arms):
            differs: Literal["ranking", "calibration"] = "ranking" if ranked else "calibration"
            contrast = Contrast(axis=axis, held=dict(held), differs=differs, arms=[arm.key for arm in sides])
            gap = (sides[0].auroc or 0) - (sides[-1].auroc or 0) if ranked else 0.0
            found.append(((bool(ranked), gap, min(arm.scored_rows for arm in sides)), contrast))
    # The sharpest line of each axis: a second one would only repeat the point.
    sharpest: dict[str, Contrast] = {}
    for _, contrast in sorted(found, key=lambda item: item[0], reverse=True):
        sharpest.setdefault(contrast.axis, contrast)
    return list(sharpest.values())[:_MOST_CONTRASTS]
