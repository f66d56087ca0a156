"""The tally, in the one order that makes equal rows give equal bytes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from harn_eval.stats.counts import Array, Counts, scale_to_mean_of_one
from harn_eval.stats.numbering import find_distinct
from harn_eval.tally.cells import EXCLUSIONS, UNITS, Cells, Status
from harn_eval.tally.origin import Origin
from harn_eval.tally.row_hashes import RowHashes
from harn_eval.threads import map_in_parallel

Key = dict[str, str]


class Amounts(NamedTuple):
    """The values of a cost or a latency, rising, and how many rows have each. Only weights can make a value repeat."""

    values: Array
    rows: Array
    weight: Array | None = None

    @property
    def arrays(self) -> dict[str, Array]:
        arrays = {"value": self.values, "rows": self.rows}
        return arrays if self.weight is None else arrays | {"weight": self.weight}

    def weigh(self) -> Array:
        """The rows, each counted by its weight over the mean weight."""
        return self.rows if self.weight is None else self.rows * scale_to_mean_of_one(self.weight, self.rows)


@dataclass(frozen=True)
class Group:
    key: Key
    # Answered cells first, by descending confidence.
    cells: Cells
    amounts: dict[str, Amounts] = field(default_factory=dict)

    @cached_property
    def answered(self) -> Cells:
        if not any(self.by_status[Status.ABSTAINED :]):
            return self.cells
        return self.cells[: np.count_nonzero(self.cells.status <= Status.UNLABELLED)]

    @cached_property
    def eligible(self) -> Cells:
        """The cells that stand for rows, answered or not."""
        return self.cells[self.cells.status < EXCLUSIONS[0]] if any(self.by_status[EXCLUSIONS[0] :]) else self.cells

    @cached_property
    def by_status(self) -> list[int]:
        status, rows = self.cells.status, self.cells.rows
        if not np.count_nonzero(status):
            return [int(rows.sum())] + [0] * (len(Status) - 1)
        others = np.flatnonzero(status != Status.ANSWERED.value)
        totals = np.bincount(status[others], rows[others], len(Status))
        totals[Status.ANSWERED] = rows.sum() - totals.sum()
        return [int(count) for count in totals]

    @cached_property
    def rows(self) -> int:
        return sum(self.by_status[: EXCLUSIONS[0]])

    @property
    def unlabelled(self) -> int:
        return self.by_status[Status.UNLABELLED]

    @property
    def missing(self) -> int:
        return sum(self.by_status[Status.MISSING : EXCLUSIONS[0]])

    @cached_property
    def counts(self) -> Counts:
        """The answered rows by confidence, with their errors or their summed shortfall."""
        return Counts.of(self.answered.confidence, self.answered.rows, self.answered.errors)

    @cached_property
    def verdicts(self) -> Counts:
        """The answered rows by confidence, each right or wrong. They differ from `counts` only if they are graded."""
        cells = self.answered
        return self.counts if cells.shortfall is None else Counts.of(cells.confidence, cells.rows, cells.wrong)

    @property
    def weighted(self) -> "Group":
        """The group as its population looks. Every rate takes its sums from here, and every sample size from `self`."""
        return self._weighted or self

    @cached_property
    def _weighted(self) -> "Group | None":
        return None if self.cells.weight is None else self.weigh()

    def weigh(self, power: int = 1) -> "Group":
        """Count each row by its relative weight, to a power. A group of equal weights stays as it is."""
        if self.cells.weight is None or self.eligible.relative_weights is None:
            return self
        return _WeightedGroup(self.key, self.eligible.weigh(power), sample=self)


@dataclass(frozen=True, kw_only=True)
class _WeightedGroup(Group):
    """A group whose cells hold weighted sums, while its sizes remain those of the sample."""

    sample: Group

    @cached_property
    def by_status(self) -> list[int]:
        return self.sample.by_status

    @cached_property
    def eligible(self) -> Cells:
        return self.cells


@dataclass(frozen=True)
class Tally:
    group_by: list[str]
    groups: list[Group]
    # The sorted distinct values of each text column.
    names: dict[str, pl.Series]
    # False where the rows have a ranking score but no probability; every confidence is then 0.
    has_confidence: bool
    origin: Origin
    # False where the rows have a grade, and nothing that says right or wrong.
    has_verdicts: bool = True
    # The rows that still need a label, as they will be shown to whoever labels them.
    unlabelled: pl.DataFrame | None = None
    # Gives the most confident wrong rows, as errors.csv has them. Like those above, they are not stored with the tally.
    list_errors: Callable[[], pl.DataFrame] | None = None
    # A hash of each cell, to tell whether other rows repeat these.
    row_hashes: RowHashes = field(default_factory=RowHashes, compare=False)
    # The digest that the tally's file states, once that has been checked.
    stored_digest: str | None = field(default=None, init=False)

    @cached_property
    def columns(self) -> list[str]:
        return list(self.groups[0].cells.columns)

    @property
    def unit_roles(self) -> list[str]:
        """The roles of unit that the rows have (cluster, document, id), the strongest claim first."""
        return [role for role in UNITS if role in self.columns]

    @property
    def has_answers(self) -> bool:
        return any(len(group.answered) for group in self.groups)

    @property
    def is_graded(self) -> bool:
        return self.groups[0].cells.shortfall is not None

    @property
    def is_weighted(self) -> bool:
        return self.groups[0].cells.weight is not None

    @cached_property
    def largest_weight(self) -> float:
        weights = (group.eligible.weight for group in self.groups)
        return max((float(each.max(initial=0)) for each in weights if each is not None), default=0.0)

    @cached_property
    def has_unequal_weights(self) -> bool:
        """Whether weights differ within some group. If they differ only between groups, they change no figure."""
        return self.is_weighted and any(group.eligible.relative_weights is not None for group in self.groups)

    @cached_property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @cached_property
    def cell_count(self) -> int:
        return sum(len(group.cells) for group in self.groups)

    def with_stored_digest(self, digest: str) -> "Tally":
        """Copy the tally, to state this digest in place of the computed one. Further copies compute theirs again."""
        tally = replace(self)
        object.__setattr__(tally, "stored_digest", digest)
        return tally

    def without_unused_names(self) -> "Tally":
        """Drop the names that no cell has. A file would not hold them, so its digest must not count them."""
        names, groups = {}, self.groups
        for column, values in self.names.items():
            codes = np.concatenate([group.cells.columns[column] for group in groups])
            used = find_distinct(codes[codes >= 0])
            new_codes = np.append(used.searchsorted(np.arange(len(values))), -1).astype(codes.dtype)
            names[column] = values.gather(used)
            changed = (group.cells.columns | {column: new_codes[group.cells.columns[column]]} for group in groups)
            groups = [replace(group, cells=Cells.of(columns)) for group, columns in zip(groups, changed, strict=True)]
        return replace(self, names=names, groups=groups)

    def empty_group(self, key: Key) -> Group:
        return Group(key, self.groups[0].cells[:0])

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the outcomes, whatever the files' format, order or number."""
        if self.stored_digest:
            return self.stored_digest
        layout = [self.columns, self.has_confidence]
        if self.is_graded:
            layout.append(self.has_verdicts)
        return hash_tally(layout, self.names, map_in_parallel(_hash_cells_and_amounts, self.groups, self.cell_count))


def _hash_cells_and_amounts(group: Group) -> bytes:
    amounts = []
    for name, each in group.amounts.items():
        amounts += [np.frombuffer(name.encode(), "u1"), *each.arrays.values()]
    return hash_group(group.key, [*group.cells.columns.values(), *amounts])


def hash_group(key: Key, arrays: list[Array]) -> bytes:
    digest = hashlib.sha256(json.dumps([key, len(arrays[0])], sort_keys=True).encode())
    for values in arrays:
        digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


def hash_tally(layout: object, names: Mapping[str, pl.Series], groups: Iterable[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(layout).encode())
    for _, values in sorted(names.items()):
        digest.update(values.str.len_bytes().to_numpy().astype("<u4").tobytes())
        digest.update(values.str.join("").item().encode())
    for part in groups:
        digest.update(part)
    return f"sha256:{digest.hexdigest()}"
