"""Calibration and ranking."""

from typing import Literal

from pydantic import Field

from harn_eval.contracts.base import Contract, Interval, Keyed, about
from harn_eval.contracts.rows import Listed
from harn_eval.study.types import Flag

Ranking = Literal["ranks", "does_not_rank", "unclear", "unmeasured"]


class Bin(Contract):
    lower: float
    upper: float
    rows: int
    correct: int | float
    mean_confidence: float | None
    accuracy: float | None
    accuracy_interval: Interval | None = about("95% Wilson, with rows taken as independent.")


class ThresholdRow(Contract):
    threshold: float
    accepted: int
    withheld: int = about("All other rows, answered or not.")
    coverage: float | None
    false_accept: int | float
    false_accept_rate: float | None = about("Of the accepted.")
    false_reject: int | float = about("Right answers that were withheld.")
    false_reject_rate: float | None = about("Of the withheld.")


class Marginal(Contract):
    """Keeps the expected share of accepted errors among all new rows within `target_error`. Not a certificate."""

    kind: Literal["threshold", "no_threshold"]
    threshold: float | None = about("Accept at or above this: the next float above a wrong answer's score, or 0.")
    strictly_above: float | None = about("That wrong answer's score.")
    accepted: int
    errors: int | float
    coverage: float | None


class Spread(Contract):
    rows: int
    p50: float | None
    p90: float | None
    max: float | None


class PowerFloor(Contract):
    """What a sample with no errors still allows, with its rows taken as independent."""

    accuracy_at_least: float
    one_error_in: float
    expected_errors: float
    rows_for_100_errors: float


class CalibrationGroup(Keyed):
    rows: int
    scored_rows: int = about("Answered and labelled rows. Every figure below is over these.")
    abstained_rows: int
    missing_rows: int
    correct_rows: int | float = about("Under credit, the summed credit.")
    wrong_rows: int | float
    clusters: int | None = about("The clusters that the scored rows fall in; null for independent rows.")
    left_out: str | None = about("Why the figures are null although rows were answered.")
    ranking_left_out: str | None = about("Why AUROC and the review effort are null.")
    accuracy: float | None = about("Under credit, the mean credit.")
    accuracy_interval: Interval | None = about("95% Wilson, with rows taken as independent.")
    accuracy_cluster_interval: Interval | None = about("95%, widened by the jackknife over clusters.")
    mean_confidence: float | None
    expected_calibration_error: float | None = about("Ten equal-width bins, each at its mean confidence.")
    ece_midpoint: float | None = about("The same bins, each at its midpoint.")
    ece_equal_mass: float | None = about("Ten bins of about equal size.")
    brier: float | None
    auroc: float | None = about("Exact, ties counting half; null where a class is absent.")
    auroc_interval: Interval | None = about("95%: DeLong, or the jackknife over clusters.")
    descriptive: bool = about("There are too few clusters for an interval to decide anything.")
    event_auroc: float | None = Field(None, description="For two classes: of the event's probability, for the event.")
    auroc_binned: float | None = about("With the bin as the score.")
    bin_coverage: int = about("How many of the ten bins hold a row.")
    bins: Listed[Bin]
    thresholds: Listed[ThresholdRow]
    flags: list[Flag] = about("None means reliable.")
    ranking: Ranking = about("Whether the score can order a review queue.")
    ranking_in_doubt: bool = about("`does_not_rank`, but on so few errors that the interval allows a useful score.")
    ece_hides_ranking: bool = about("ECE is within its bar, and yet the score does not rank.")
    recommendation: Marginal
    power_floor: PowerFloor | None
    cost_usd: Spread
    latency_ms: Spread
    mean_absolute_level_error: float | None


class Contrast(Contract):
    """Groups that differ in one column alone, and whose verdicts differ."""

    axis: str
    held: dict[str, str] = about("What the groups have in common.")
    differs: Literal["ranking", "calibration"]
    arms: list[dict[str, str]] = about("The keys of the groups on the two sides, best first.")


class Calibration(Contract):
    kind: Literal["report"] = "report"
    groups: list[CalibrationGroup]
    contrasts: list[Contrast] = about("The sharpest few, sharpest first.")
