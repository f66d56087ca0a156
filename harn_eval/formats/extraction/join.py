"""Joins an extraction to its truth, cell by cell. List items match by key, never by position."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from harn_eval.formats.batch import ReaderOptions
from harn_eval.formats.extraction.tree import Leaf, Tree, join_path, list_leaves
from harn_eval.formats.extraction.values import Value, ValueComparer, format_values
from harn_eval.refusal import RefusalError, quote

Key = tuple[Value, ...]


class Cell(NamedTuple):
    # The field with the keys of its rows, such as `lines[A-1].price`.
    address: str
    field: str
    # Null for a truth cell that was never extracted.
    correct: bool | None
    confidence: float | None
    # Its status, if it has no confidence.
    absence: str = "unscored"
    is_empty: bool = False


def list_missed_cells(truth: Tree | None, field: str = "", address: str = "") -> list[Cell]:
    return [
        Cell(address + name.removeprefix(field), name, None, None)
        for name, leaf in list_leaves(truth, field)
        if leaf.value is not None
    ]


def _list_extra_cells(extracted: Tree | None, field: str, address: str, in_extra_row: bool) -> list[Cell]:
    """Score the cells that the truth lacks as wrong. An empty one outside an extra row is left unscored."""
    cells = []
    for name, leaf in list_leaves(extracted, field):
        is_empty = leaf.value is None
        cell = Cell(address + name.removeprefix(field), name, False, leaf.confidence, is_empty=is_empty)
        if is_empty and leaf.confidence is not None and not in_extra_row:
            cell = cell._replace(confidence=None, absence="unjudged")
        cells.append(cell)
    return cells


class TruthJoiner:
    def __init__(self, data: ReaderOptions) -> None:
        self._equality = ValueComparer(data)
        self._row_key = data.row_key or []
        try:
            self._row_tag = re.compile(data.row_tag) if data.row_tag else None
        except re.error as error:
            detail = f"data.row_tag: {quote(data.row_tag)} is not a regular expression ({error}). Fix it."
            raise RefusalError("invalid_options", detail) from None

    def score_cells(self, extracted: Tree | None, truth: Tree | None, field: str = "", address: str = "") -> list[Cell]:
        if isinstance(extracted, Leaf) and extracted.value is not None and isinstance(truth, Leaf):
            correct = self._equality.are_equal(extracted.value, truth.value, address)
            return [Cell(address, field, correct, extracted.confidence)]
        if isinstance(extracted, dict) and isinstance(truth, dict):
            fields, addresses = join_path(field, ""), join_path(address, "")
            return [
                cell
                for key in {**extracted, **truth}
                for cell in self.score_cells(extracted.get(key), truth.get(key), fields + key, addresses + key)
            ]
        if isinstance(extracted, list) and isinstance(truth, list) and extracted and truth:
            return self._join_lists(extracted, truth, field, address)
        absent = list_missed_cells(truth, field, address)
        if isinstance(extracted, Leaf) and extracted.value is None and truth is not None:
            if absent and extracted.confidence is None:
                return absent
            # "There is nothing here", said with a confidence, is an answer like any other.
            cell = Cell(address, field, not absent, extracted.confidence, is_empty=True)
            return [cell] if isinstance(truth, Leaf) else [cell, *absent]
        return _list_extra_cells(extracted, field, address, isinstance(extracted, list)) + absent

    def _join_lists(self, extracted: list[Tree], truth: list[Tree], field: str, address: str) -> list[Cell]:
        key_of = self._choose_key(truth, address)
        got, wanted = self._group_by_key(extracted, key_of), self._group_by_key(truth, key_of)
        cells: list[Cell] = []
        unmatched = []
        for meaning, (key, truths) in wanted.items():
            row = f"{address}[{format_values(key)}]"
            if not isinstance(truths[0], Leaf) and any(other != truths[0] for other in truths[1:]):
                raise RefusalError(
                    "ambiguous_truth",
                    f"list {quote(address)}: different truth rows share the key {quote(format_values(key))}. "
                    "Add a field to data.row_key, or set a data.row_tag that tells them apart.",
                )
            _, items = got.pop(meaning, ((), []))
            copies = [self.score_cells(item, truths[0], field, row) for item in items]
            cells += _pair_worst_case(copies, len(truths))
            if len(items) < len(truths):
                cells += list_missed_cells(truths[0], field, row) * (len(truths) - len(items))
                unmatched.append(key)
        self._equality.refuse_if_ambiguous([key for key, _ in got.values()], unmatched, address)
        for key, items in got.values():
            cells += _list_extra_cells(items, field, f"{address}[{format_values(key)}]", in_extra_row=True)
        return cells

    def _group_by_key(self, items: list[Tree], key_of: Callable[[Tree], Key]) -> dict[Hashable, tuple[Key, list[Tree]]]:
        groups: dict[Hashable, tuple[Key, list[Tree]]] = {}
        for item in items:
            key = key_of(item)
            groups.setdefault(self._equality.convention.normalise(key), (key, []))[1].append(item)
        return groups

    def _choose_key(self, truth: list[Tree], address: str) -> Callable[[Tree], Key]:
        """Choose how to key a list's items. The truth decides, so that one setting can serve different lists."""
        if all(isinstance(item, Leaf) for item in truth):
            return lambda item: (item.value,) if isinstance(item, Leaf) else ()
        names = [name for name in self._row_key if any(_get_value(item, name) is not None for item in truth)]
        if names:
            return lambda item: tuple(_get_value(item, name) for name in names)
        if all(map(self._find_tags, truth)):
            return self._find_tags
        raise RefusalError(
            "unmatched_list",
            f"list {quote(address)}: nothing identifies the truth's items, and position is not used. Set "
            "data.row_key to the fields that do, or data.row_tag to a pattern that each item holds.",
        )

    def _find_tags(self, item: Tree) -> Key:
        """Find the matches of `data.row_tag` in an item, leaving out those of the lists within it."""
        if self._row_tag is None:
            return ()
        if isinstance(item, Leaf):
            text = "" if item.value is None else str(item.value)
            return tuple(sorted({match[0] for match in self._row_tag.finditer(text) if match[0]}))
        parts = item.values() if isinstance(item, dict) else item
        return tuple(
            sorted({str(tag) for part in parts if not isinstance(part, list) for tag in self._find_tags(part)})
        )


def _get_value(item: Tree, name: str) -> Value:
    leaf = item.get(name) if isinstance(item, dict) else None
    return leaf.value if isinstance(leaf, Leaf) else None


def _pair_worst_case(copies: list[list[Cell]], in_truth: int) -> list[Cell]:
    """Score extracted rows that share a key, of which the truth has only `in_truth`.

    Nothing says which rows are the surplus. So, cell by cell, it is those that are right and most confident:
    at every threshold, no way of pairing the rows gives more errors.
    """
    cells = [cell for copy in copies for cell in copy]
    surplus = len(copies) - in_truth
    if surplus <= 0:
        return cells
    # Within one row, an address repeats only where a nested list has duplicates too.
    repeats: Counter[tuple[str, bool | None]] = Counter()
    for copy in copies:
        for kind, count in Counter((cell.address, cell.correct) for cell in copy).items():
            repeats[kind] = max(repeats[kind], count)
    seen: Counter[tuple[str, bool | None]] = Counter()
    kept = []
    for cell in sorted(cells, key=lambda cell: math.inf if cell.confidence is None else -cell.confidence):
        kind = (cell.address, cell.correct)
        seen[kind] += 1
        if cell.correct and seen[kind] <= surplus * repeats[kind]:
            kept.append(cell._replace(correct=False))
        elif cell.correct is not None or seen[kind] <= in_truth * repeats[kind]:
            kept.append(cell)
    return kept
