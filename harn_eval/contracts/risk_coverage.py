"""Risk against coverage, and comparisons of selectors and models."""

from typing import Literal

from pydantic import Field

from harn_eval.contracts.base import Contract, Interval, Keyed, about
from harn_eval.contracts.rows import Listed


class Level(Contract):
    """Null throughout where the ranked rows cannot reach the level."""

    level: float
    matched: int = about("ceil(level x eligible).")
    cutoff: float | None = about("The selector's value at the boundary.")
    retained: int | None = about("With the whole boundary tie.")
    coverage: float | None
    risk: float | None = about("Over the retained rows.")
    risk_matched: float | None = about("The expected risk of exactly `matched` rows.")
    risk_best: float | None = about("With the boundary tie broken in the best way.")
    risk_worst: float | None


class Part(Contract):
    value: str | None = about("Null gathers the rarest values.")
    rows: int
    retained: list[int | None] = about("At each level.")


class Composition(Contract):
    column: str
    parts: list[Part]


class WithoutBlock(Contract):
    block: str
    rows: int
    advantage: float | None


class Sensitivity(Contract):
    against: str | None = about("The selector compared with; null for random order.")
    advantage: float = about("Its AURC less this selector's.")
    without: list[WithoutBlock]
    rests_on: str | None = about("The block without which over half of the difference is gone.")
    within_noise: bool = Field(False, description="Against random order: a score of pure noise could gain as much.")


class CurveGroup(Keyed):
    selector: str
    direction: Literal["higher", "lower"]
    eligible: int = about("The group's rows, and the items that only the groups compared with it have.")
    missing: int
    abstained: int
    answered: int
    acted: int | None
    ranked: int = about("The answered rows that have a value of the selector.")
    risk: float | None = about("The mean loss of the ranked rows, which is the AURC of random order.")
    aurc: float | None
    augrc: float | None
    oracle_aurc: float | None = about("Of an order that has seen the outcomes. A reference only.")
    levels: Listed[Level]
    curve: list[tuple[float, float]] = about("Coverage and risk, thinned for drawing.")
    oracle_curve: list[tuple[float, float]]
    composition: list[Composition]
    sensitivity: list[Sensitivity]


class Arm(Keyed):
    selector: str


class Difference(Contract):
    metric: Literal["aurc", "auroc", "ece", "brier"]
    first: float
    second: float
    difference: float = about("first - second.")
    interval: Interval | None = about("95% for all of the report's differences together.")
    better: Literal["first", "second"] | None = about("Set only where the interval decides.")


class Comparison(Contract):
    axis: str | None = about("The one key column that differs; null for two selectors on one group.")
    first: Arm
    second: Arm
    paired_by: Literal["id", "cluster", "document", "row"]
    items: int = about("What both answered. The differences are over these alone.")
    descriptive: bool
    differences: list[Difference]


class RiskCoverage(Contract):
    loss: str
    groups: list[CurveGroup]
    comparisons: list[Comparison]
    not_compared: str | None = about("Which pairs of groups were left out, and why.")
