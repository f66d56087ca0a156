"""The labels of a classifier of two classes, and the probability of its event."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from harn_eval.rows import values
from harn_eval.rows.reading import Reading
from harn_eval.rows.scores import DECIMALS
from harn_eval.stats.counts import Array
from harn_eval.text import canonicalise_all


def event_probability(confidence: Array, says_event: Array) -> Array:
    """Certifying and serving both use this, so they agree to the last digit. Rounding undoes 1 - (1 - p)."""
    return np.where(says_event, confidence, 1 - confidence).round(DECIMALS)


def find_true_word(labels: Sequence[str]) -> str | None:
    """The one that means true, of a pair such as 0 and 1, or no and yes."""
    meanings = values.event_words(pl.Series(labels)).to_list()
    return labels[meanings.index(True)] if set(meanings) == {True, False} else None


def name_labels(reading: Reading, outcomes: list[str]) -> tuple[str, str]:
    """The labels that a `says_event` of 0 and of 1 stand for. `outcomes` are those of the rows, if there are few."""
    columns = reading.get("columns", {})
    if isinstance(classes := columns.get("probabilities"), dict):
        first, second = (label for _, label in sorted(zip(canonicalise_all(list(classes)), classes, strict=True)))
        return first, second
    if event := columns.get("event"):
        others = [word for word in outcomes if word.lower() != canonicalise_all([event])[0].lower()]
        return others[0] if len(others) == 1 else f"not {event}", event
    meanings = values.event_words(pl.Series(outcomes, dtype=pl.String))
    words = dict(zip(meanings, outcomes, strict=True))
    return words.get(False, "0"), words.get(True, "1")
