"""What every layout gives: each row's confidence, and whether its answer is wrong."""

from dataclasses import dataclass, field

import polars as pl

from harn_eval.refusal import Choice
from harn_eval.stats.counts import Array

# Each column of scores as probabilities, by its name.
Probabilities = dict[str, pl.Series]
LETTER_CASE = [
    Choice("such a difference does not matter", {"data.label_case": "ignore"}),
    Choice("it does", {"data.label_case": "exact"}),
]
NOT_THE_ANSWER = Choice("that column is not the model's answer", {"columns.predicted": "none"})


@dataclass
class Answers:
    confidence: pl.Series
    # Null where there is no label, or no answer.
    wrong: pl.Series
    # The parsed column of the model's answer, by its name, where a row that lacks one has not answered.
    required: dict[str, pl.Series] = field(default_factory=dict)
    expected: pl.Series | None = None
    predicted: pl.Series | None = None
    # A classifier's probabilities, with one column for each class.
    class_probabilities: Array | None = None
    # For a classifier of two classes: whether it answered the event.
    says_event: pl.Series | None = None
