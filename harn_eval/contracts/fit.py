"""A fitted score: its coefficients, which a policy serves, and its section of the report."""

from typing import Literal, Self

from pydantic import model_validator

from harn_eval.contracts.base import Contract, Keyed, about


class Term(Contract):
    """What one signal adds to the log-odds that an answer is right."""

    signal: str
    knots: list[float] = about("Rising. A number's weight is linear between them, and flat beyond the ends.")
    heights: list[float] = about("The weight at each knot.")
    words: dict[int, float] = about(
        "The weight of each text by its hash, XXH3 >> 12. A blank is the empty text. "
        "A number that was fitted as a category is listed by its 64 bits >> 12."
    )
    other: float | None = about("The weight of any other value. Where it is null, such a row scores 0.")

    @model_validator(mode="after")
    def _is_a_curve(self) -> Self:
        if len(self.knots) != len(self.heights) or self.knots != sorted(set(self.knots)):
            raise ValueError("the knots must rise, and each have a height")
        return self


class Score(Keyed):
    """1 / (1 + exp(-(intercept + terms))), rounded to six decimals and at least 0.000001."""

    intercept: float
    terms: list[Term]


class Scoring(Contract):
    signals: list[str] = about("The columns that a row must have.")
    needs_confidence: bool = about("Whether it must have its confidence too: as a signal, or to show a missing answer.")
    groups: list[Score]


class SignalUse(Contract):
    name: str
    left_out: Literal["blank", "constant", "rare"] | None = about("Why the fitting rows could tell nothing from it.")
    share: float = about("Its term's variance on the fitting rows, as a share of that of all the terms.")


class Point(Contract):
    rows: int
    mean_score: float
    accuracy: float


class Quality(Contract):
    """Of one score, on the certifying rows."""

    coverage: float = about("What the study's method passes at the group's target. Only the fitted one is certified.")
    ece: float | None
    auroc: float | None
    reliability: list[Point] = about("The equal-width bins that hold a row.")


class FitGroup(Keyed):
    fitting_rows: int
    certifying_rows: int
    unfitted: Literal["too_few_rows", "one_outcome"] | None = about("Why every row has the same score.")
    thresholds: list[float] = about("The group's grid.")
    signals: list[SignalUse] = about("The largest share first.")
    fitted: Quality | None = about("Null with no answers, or while labels are pending.")
    raw: Quality | None = about("Null then too, and where the rows have no confidence.")


class Fit(Contract):
    signals: list[str]
    from_paths: bool = about("Whether the fitting rows are those of fit.paths, and not a share of the answers.")
    split_by: list[str] = about("The roles whose equal values are on one side. With none, rows were drawn one by one.")
    own_grid: bool = about("Whether each grid is quantiles of the score on the fitting rows, and not the study's.")
    fitting_rows: int
    certifying_rows: int
    groups: list[FitGroup]
    scoring: Scoring = about("As policy.json holds it.")
