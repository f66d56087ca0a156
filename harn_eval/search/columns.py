"""What each column of a sample holds, and what its name says about its role.

Evidence is counted in points. A telling name is worth about 3, as is a telling relation between columns.
"""

import re
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl

from harn_eval.column_names import name_words
from harn_eval.formats.nested import parse_cell
from harn_eval.rows import values
from harn_eval.stats.counts import Array
from harn_eval.text import canonicalise

_TRUTH = (
    r"true|truth|gold|actual|expected|target|reference|observed|outcome|manual|human|annotat|\b(gt|ref)\b|^correct \w"
)
_ANSWER = r"pred|guess|\by?hat\b|decision|chosen|generat|output|response|estimat|extracted|\b(llm|model|ai)\b"
_NO_ROLE = (
    r"index|latency|tokens|temperature|threshold|length|epoch|baseline|\b(time|cost|seed|trial|random(?! ?forest))"
    r"|\b(count|weight|noise|runtime|id|idx|date|n|num|len|std|low|high|lower|upper|width|fold|split|parse)\b"
)
# For each role, the points of a name that matches each pattern. Only the first match counts.
_NAME_POINTS: dict[str, dict[str, float]] = {
    "truth": {_ANSWER: -3, _TRUTH: 3, r"label|class|answer|category|intent|result|\by\b": 1.5, _NO_ROLE: -3},
    "answer": {_ANSWER: 3, _NO_ROLE: -3, _TRUTH: -3, r"label|class|answer|category|choice": 1},
    "right": {
        r"\b(is)?correct|match|success|verdict|\b(right|acc|accuracy|em|pass|passed|hit)\b": 4,
        _ANSWER + r"|true|truth|gold|actual|expected|target": -3,
        _NO_ROLE: -3,
        r"judg|score|grade|annotat|label|outcome|result|valid|support|factual|\bok\b": 1,
    },
    "wrong": {r"error|wrong|incorrect|fail|hallucin|mistake|misclass": 3.5},
    "score": {
        _NO_ROLE: -4,
        r"\bconf(id|s?\b)|\bcertain|\bsure": 4,
        r"prob(?!lem|e)|likelihood|softmax|sigmoid|risk|forecast|logit|\bp\b": 3,
        r"score|pred": 2,
    },
    "confidence": {r"\bconf(id|s?\b)|\bcertain|\bsure": 1},
    # A score that is no probability, whatever its range.
    "signal": {r"entropy|uncertain|perplexity|margin|distance|similarity": 2},
    "grade": {r"credit|grade|judge|rating|chrf|bleu|rouge|comet|\b(f 1|iou|dice)\b": 2, r"score|quality": 0.5},
}
# With more distinct values than this, numbers are measurements and not classes.
_MOST_CLASSES = 2000


@lru_cache(4096)
def name_points(name: str, role: str) -> float:
    words = " ".join(name_words(name))
    return next((points for pattern, points in _NAME_POINTS[role].items() if re.search(pattern, words)), 0)


def has_telling_name(name: str) -> bool:
    return any(name_points(name, role) > 0 for role in _NAME_POINTS)


class Column:
    def __init__(self, cells: pl.Series) -> None:
        self.name, self.words = cells.name, name_words(cells.name)
        text = canonicalise(cells)
        self.text = text.set(values.is_blank(text), None)
        self.lowered = self.text.str.to_lowercase()
        self.is_filled = self.text.is_not_null().to_numpy()
        self.vocabulary: list[str] = self.text.drop_nulls().unique().sort().to_list()

    def points(self, role: str) -> float:
        return name_points(self.name, role)

    def label_points(self, role: str) -> float | None:
        """For the truth or the answer. Among equals, a column with few values is the likelier."""
        is_list_of_truths = role == "truth" and self.lists is not None and self.matrix is None
        return self.points(role) + 1 / (1 + len(self.vocabulary)) if self.could_be_labels or is_list_of_truths else None

    def equals(self, word: str) -> Array:
        return (self.text == word).fill_null(False).to_numpy()

    @cached_property
    def handicap(self) -> float:
        """A column that is often blank is seldom the one that is meant, and nor is a later item of a list."""
        return 3 * (1 - float(self.is_filled.mean())) + 2 * bool(re.search(r"\.[1-9][0-9]*(\.|$)", self.name))

    @cached_property
    def numbers(self) -> Array | None:
        """NaN where a cell is no number. None unless most are."""
        numbers = values.numbers(self.text).fill_nan(None)
        return numbers.to_numpy() if numbers.count() > 0.8 * self.text.count() else None

    @cached_property
    def flags(self) -> Array | None:
        """1 for true, 0 for false and NaN for anything else. None unless most are true or false."""
        if len(self.vocabulary) > 4:
            return None
        flags = values.booleans(self.text)
        return flags.cast(pl.Float64).to_numpy() if flags.count() > 0.6 * self.text.count() else None

    @cached_property
    def true_word(self) -> str | None:
        """How it says that an event happened, if all its values are true or false."""
        words = pl.Series(self.vocabulary)
        is_true = values.event_words(words)
        return None if is_true.has_nulls() else next(iter(words.filter(is_true)), "1")

    @cached_property
    def lists(self) -> list[list[object]] | None:
        """Each cell's items, if every cell is a list of single values."""
        if not self.vocabulary[0].startswith(("[", "(")):
            return None
        cells: list[Any] = [[] if cell is None else parse_cell(cell) for cell in self.text]
        is_flat = all(
            isinstance(cell, list | tuple) and not any(isinstance(x, dict | list) for x in cell) for cell in cells
        )
        return list(map(list, cells)) if is_flat else None

    @cached_property
    def matrix(self) -> Array | None:
        """If the cells are lists of numbers, all of one length."""
        lengths = {len(cell) for cell in self.lists or [] if cell}
        if not self.lists or len(lengths) != 1 or (width := lengths.pop()) < 2:
            return None
        if not all(isinstance(item, int | float) for cell in self.lists for item in cell):
            return None
        return np.array([cell or [np.nan] * width for cell in self.lists], float)

    @cached_property
    def could_be_labels(self) -> bool:
        if not isinstance(parse_cell(self.vocabulary[0]), str):  # A list or an object
            return False
        if self.numbers is None or len(self.vocabulary) <= 3:
            return True
        return len(self.vocabulary) <= _MOST_CLASSES and bool(np.nanmax(self.numbers % 1) == 0)

    @cached_property
    def least(self) -> float:
        return np.nan if self.numbers is None else float(np.nanmin(self.numbers))

    @cached_property
    def is_unit_interval(self) -> bool:
        return self.numbers is not None and bool(self.least >= 0 and np.nanmax(self.numbers) <= 1.001)

    @cached_property
    def score_points(self) -> float:
        """How much it looks like a score, by its name and its range. Zero or less if it is none."""
        name = max(self.points("score"), self.points("signal")) if self.points("score") >= 0 else -4
        if self.numbers is None:  # Words such as high and low
            return name if name >= 4 and 1 <= len(self.vocabulary) <= 7 and self.flags is None else 0
        if set(self.vocabulary) <= {"0", "1"}:
            return name - 3
        if self.is_unit_interval:
            return max(name + 1.5 - self.handicap, 0.1 if name >= 0 else 0)
        return name - self.handicap - 1.5 * (self.could_be_labels and name < 4)

    @property
    def is_probability(self) -> bool:
        """Whether it could be one on some scale. A score that is not can still be a signal of a fitted one."""
        return self.numbers is not None and self.points("signal") <= max(self.points("score"), 0)

    def shares_a_word_with(self, other: "Column") -> bool:
        return not set(self.words).isdisjoint(other.words)


def auroc(score: Array | None, is_positive: Array, among: Array) -> tuple[float, int]:
    """The AUROC, and the rows of the rarer class. It is 0.5 if there is nothing to compare."""
    if score is None:
        return 0.5, 0
    among = among & ~np.isnan(score)
    ranks, is_positive = pl.Series(score[among]).rank().to_numpy(), is_positive[among]
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    if not positives or not negatives:
        return 0.5, 0
    area = (ranks[is_positive].sum() - positives * (positives + 1) / 2) / (positives * negatives)
    return float(area), min(positives, negatives)


def ranking_points(area: float, rarer: int) -> float:
    """Ranking at chance costs nothing, so that a useless score is still found. Perfect ranking is a leak."""
    if abs(area - 0.5) * np.sqrt(12 * rarer) < 2:  # Under two standard errors
        return 0
    if area < 0.5:
        return -2
    return -3 if area > 0.9995 and rarer >= 10 else min(2, 6 * (area - 0.5))


def agreement_points(truth: pl.Series, answer: pl.Series) -> float:
    """By Cohen's kappa. Exact copies are one column twice."""
    both = pl.DataFrame({"truth": truth, "answer": answer}).drop_nulls()
    if both.is_empty():
        return 0
    agreement = float((both["truth"] == both["answer"]).sum()) / len(both)
    counts = both["truth"].value_counts().join(both["answer"].value_counts(), left_on="truth", right_on="answer")
    chance = float((counts["count"].cast(pl.Float64) * counts["count_right"]).sum()) / len(both) ** 2
    if agreement == 1:
        return -4 if len(both) >= 30 else 0
    kappa = (agreement - chance) / (1 - chance)
    return float(np.clip(6 * kappa, -2, 2)) if abs(kappa) * np.sqrt(len(both)) > 2 else 0
