"""The tally's schema. It is a contingency table: a cell holds the sums of all the rows that agree on every key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from harn_eval.stats.counts import Array, scale_to_mean_of_one, sum_by_index
from harn_eval.stats.numbering import find_distinct, find_positions_among, renumber
from harn_eval.study.keys import BUILT_IN_LOSSES
from harn_eval.study.types import Selector

# In a frame or a file, a column is named as its field. Those that a study names itself have one of these prefixes.
KEY, SELECTOR, PART, SLICE, SHOWN = "key:", "selector:", "part:", "slice:", "shown:"
# In the rows that wait for a label, SHOWN columns name a row and these help to judge it. Neither is stored.
CONTEXT = "context:"
# There too, where `confidence` is a fitted score: the confidence as it was saved.
SAVED_CONFIDENCE = "saved_confidence"
# A signal is two columns. An answered row has a number in one, or the hash of a word in the other.
NUMBER, WORD = "number:", "word:"
BLANK_WORD = 792095054073145  # The hash of the empty text.
POSITION = "position"
_PREFIXES = {"selectors": SELECTOR, "parts": PART, "numbers": NUMBER, "words": WORD, "slices": SLICE}
SAYS_EVENT = "says_event"
MEASURES = ("rows", "wrong")
CORE = ("confidence", "status", *MEASURES)
# What can make rows dependent, the strongest claim first.
UNITS = ("cluster", "document", "id")
HASHED = (*UNITS, "run")
# These are not keys: each is tallied apart, by group and value.
AMOUNTS = ("cost", "latency_ms")
# Tallied in the same way: the cost of runs that gave no rows, and a row's share of a cost that its unit's rows repeat.
EXCLUDED_COST = "excluded_cost"
COST_PER = {unit: f"cost_per_{unit}" for unit in ("document", "run", "cluster")}


class Status(IntEnum):
    ANSWERED = 0
    UNLABELLED = 1  # answered, and counted as wrong until it has a label
    ABSTAINED = 2
    MISSING = 3
    NOT_EXTRACTED = 4
    UNSCORED = 5
    UNJUDGED = 6  # an empty value in a field that the truth lacks: unscored here, but an answer to a policy
    # From here on a cell counts excluded runs, not rows.
    DID_NOT_COMPLETE = 7
    NO_TRUTH = 8
    NO_CONFIDENCE = 9
    NO_JOINABLE_CELL = 10
    UNREAD = 11


EXCLUSIONS = [status for status in Status if status >= Status.DID_NOT_COMPLETE]


@dataclass(frozen=True)
class Cells:
    """A group's cells, as parallel arrays. A blank is NaN for a number, and -1 for a hash or a position."""

    # The summed measures.
    rows: Array
    wrong: Array

    # The keys that every tally has.
    confidence: Array
    status: Array

    # The keys that it has only if the study uses them. First, one row's loss where outcomes are graded: 1 - credit.
    shortfall: Array | None = None
    # One row's sampling weight, as it was read.
    weight: Array | None = None
    # The hashes of each role in `HASHED`.
    units: dict[str, Array] = field(default_factory=dict)
    # A row's place among all the rows, where they are labelled in turn and no unit tells them apart.
    position: Array | None = None
    selectors: dict[str, Array] = field(default_factory=dict)
    # One row's value of the `loss` column, which only the risk curves use.
    loss: Array | None = None
    level_error: Array | None = None
    acted: Array | None = None
    # For a classifier of two classes: 1 where it answered the event, and 0 where it did not.
    says_event: Array | None = None
    # Positions in `Tally.names`: of each column in `composition_by` and in `slices`, and of the time block.
    parts: dict[str, Array] = field(default_factory=dict)
    slices: dict[str, Array] = field(default_factory=dict)
    block: Array | None = None
    # The signals that a score is fitted from.
    numbers: dict[str, Array] = field(default_factory=dict)
    words: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Array]) -> Self:
        families = {
            family: {name.removeprefix(prefix): values for name, values in columns.items() if name.startswith(prefix)}
            for family, prefix in _PREFIXES.items()
        }
        families["units"] = {role: columns[role] for role in HASHED if role in columns}
        single = {name: values for name, values in columns.items() if ":" not in name and name not in HASHED}
        return cls(**single, **families)  # type: ignore[arg-type]

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The arrays under their names in a frame, in the canonical order."""
        fields = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        flat = {name: values for name, values in fields if isinstance(values, np.ndarray)} | self.units
        for family, prefix in _PREFIXES.items():
            flat |= {prefix + name: values for name, values in getattr(self, family).items()}
        return {name: flat[name] for name in (*order_keys(flat), *MEASURES)}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, where: Array | slice) -> "Cells":
        return Cells.of({name: values[where] for name, values in self.columns.items()})

    @cached_property
    def errors(self) -> Array:
        """The summed loss that a certificate is about: wrong rows, or the credit that was not earned."""
        return self.wrong if self.shortfall is None else self.rows * np.nan_to_num(self.shortfall)

    @cached_property
    def relative_weights(self) -> Array | None:
        """The weights, scaled so that the mean over these rows is 1. None where every row has the same."""
        if self.weight is None or not len(self) or self.weight.min() == self.weight.max():
            return None
        return scale_to_mean_of_one(self.weight, self.rows)

    def weigh(self, power: int = 1) -> "Cells":
        """Return these cells with each row counted by its relative weight. Variances need the `power` 2."""
        if self.relative_weights is None:
            return self
        weights = self.relative_weights**power
        return replace(self, rows=self.rows * weights, wrong=self.wrong * weights, weight=None)

    @cached_property
    def _distinct_units(self) -> dict[str, Array]:
        return {}

    @cached_property
    def _unit_numbers(self) -> dict[str, Array]:
        return {}

    @cached_property
    def _unit_sums(self) -> dict[str, tuple[Array, Array]]:
        return {}

    def list_units(self, role: str) -> Array:
        """Return the distinct units in order."""
        if role not in self._distinct_units:
            self._distinct_units[role] = find_distinct(self.columns[role])
        return self._distinct_units[role]

    def count_units(self, role: str) -> int:
        return len(self.list_units(role))

    def number_units(self, role: str) -> tuple[Array, int]:
        """Number each cell's unit from 0, and count the units."""
        if role not in self._unit_numbers:
            self._unit_numbers[role] = find_positions_among(self.list_units(role), self.columns[role])
        return self._unit_numbers[role], self.count_units(role)

    def sum_by_unit(self, role: str) -> tuple[Array, Array]:
        """Sum each unit's rows, and its wrong rows."""
        if role not in self._unit_sums:
            index, count = self.number_units(role)
            self._unit_sums[role] = sum_by_index(index, self.rows, count), sum_by_index(index, self.wrong, count)
        return self._unit_sums[role]


def number_runs(cells: Cells) -> tuple[Array, int]:
    """Number each cell's run from 0. One run of one document is a run, however the runs are named."""
    parts = [cells.number_units(role) for role in ("run", "document") if role in cells.units]
    return parts[0] if len(parts) == 1 else renumber(parts[0][0] * parts[1][1] + parts[1][0])


def order_keys(columns: Mapping[str, object] | list[str]) -> list[str]:
    """List the keys in the order that cells are sorted by. The label comes late, so labelling hardly moves a row."""
    leading = ("confidence", *UNITS, POSITION, "status")
    return [*(name for name in leading if name in columns), *sorted(set(columns) - {*leading, *MEASURES})]


class Descriptions(Protocol):
    """The keys that ask for more columns in a tally. Both a study and the specification of a read have them."""

    @property
    def selectors(self) -> list[Selector] | None: ...
    @property
    def composition_by(self) -> list[str]: ...
    @property
    def slices(self) -> list[str] | None: ...
    @property
    def time_blocks(self) -> str | None: ...
    @property
    def loss(self) -> str: ...


def list_descriptive_columns(study: Descriptions) -> dict[str, tuple[str, str]]:
    """Map each column that the study's descriptive keys need to that key and the name that it gives."""
    selectors = [selector.column for selector in study.selectors or [] if selector.column != "confidence"]
    needed = {SELECTOR + name: ("selectors", name) for name in selectors}
    needed |= {PART + name: ("composition_by", name) for name in study.composition_by}
    needed |= {SLICE + name: ("slices", name) for name in study.slices or []}
    if study.time_blocks:
        needed["block"] = "time_blocks", study.time_blocks
    if study.loss not in BUILT_IN_LOSSES:
        needed["loss"] = "loss", study.loss
    return needed


def hash_number_categories(numbers: Array) -> Array:
    """Turn numbers that name categories into words, by taking their first 52 bits."""
    return (numbers.view(np.uint64) >> 12).astype(np.float64)
