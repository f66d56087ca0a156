"""Every check, in the order in which their refusals are given.

A check on the rows is two functions. `observe` adds what it needs of each batch to the profiles, and `check` turns the
profiles into a refusal or None. A check on the tally is one function, with the same result. To add either, write its
file and list it here, and add its reason to `RefusalReason` if none fits.

A check is not told where a row stands in the input, since equal rows may come once and a worker sees only its files.
"""

from collections.abc import Callable, Iterable

from harn_eval.checks import (
    copies,
    date_order,
    dependent_rows,
    event_probability,
    group_names,
    label_leak,
    label_named_correct,
    mismatched_classes,
    neighbouring_errors,
    placeholders,
    unknown_event,
    unmatched_filter,
    unused_columns,
    wrong_scale,
)
from harn_eval.checks.profile import Profiles
from harn_eval.refusal import RefusalError
from harn_eval.rows.cells import CellReader, Fault
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.tally.model import Tally

# These would explain a cell that cannot be read, and so they make the better refusal.
_BEFORE_FAULTS = (placeholders, label_named_correct, wrong_scale, unknown_event)
_AFTER_FAULTS = (
    event_probability,
    mismatched_classes,
    label_leak,
    unused_columns,
    dependent_rows,
    copies,
    neighbouring_errors,
)
_ON_THE_TALLY: tuple[Callable[[Tally, ReadSpec], RefusalError | None], ...] = (
    group_names.check_item_as_group,
    group_names.check_spelling,
    dependent_rows.check_blank_units,
    copies.check_repeated_rows,
    dependent_rows.check_nesting,
)


def observe_unfiltered(cells: CellReader, profiles: Profiles) -> None:
    """For a batch as it was before data.where."""
    unmatched_filter.observe_unfiltered(cells, profiles)
    label_leak.observe_unfiltered(cells, profiles)


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    for module in (date_order, *_BEFORE_FAULTS, *_AFTER_FAULTS):
        module.observe(rows, profiles)


def check_rows(profiles: Profiles, spec: ReadSpec, fault: Fault | None, place: str) -> None:
    """Raises the best refusal, if there is one. `fault` is the first bad cell, and `place` where the rows begin."""
    _raise_first([date_order.check(profiles)], place)
    if not (fault and fault.is_stray_row):
        _raise_first((module.check(profiles, spec) for module in (unmatched_filter, *_BEFORE_FAULTS)), place)
    if fault:
        raise fault.refusal()
    _raise_first((module.check(profiles, spec) for module in _AFTER_FAULTS), place)


def check_tally(tally: Tally, spec: ReadSpec, place: str) -> None:
    _raise_first((check(tally, spec) for check in _ON_THE_TALLY), place)


def _raise_first(refusals: Iterable[RefusalError | None], place: str) -> None:
    if refusal := next(filter(None, refusals), None):
        raise refusal if refusal.has_place else refusal.at(place)
