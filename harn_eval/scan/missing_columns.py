"""Refuses a source by its first rows if they lack a column, so that nobody waits for a long read."""

from collections.abc import Sequence
from dataclasses import replace

from harn_eval.formats.batch import Batch
from harn_eval.refusal import RefusalError
from harn_eval.rows.roles import find_roles
from harn_eval.scan.collector import Collector


def refuse_missing_columns(collectors: Sequence[Collector], first: Batch) -> bool:
    """Give each collector its refusal, and return true, if none of them can go on."""
    refusals = [_try_columns(collector, first) for collector in collectors]
    if all(refusals):
        for collector, refusal in zip(collectors, refusals, strict=True):
            collector.refusal = refusal
    return all(refusals)


def _try_columns(collector: Collector, first: Batch) -> RefusalError | None:
    """Return the refusal that the first rows meet if they lack a column. Nothing is added to the collector."""
    if collector.refusal or not _lacks_columns(collector, first):
        return collector.refusal
    trial = Collector(collector.spec, collector.labels)
    trial.add(first)
    try:
        if trial.refusal:
            trial.check_rows()  # It may know a better cause, as for a labelling sheet without its pool.
    except RefusalError as refusal:
        return refusal
    return None


def _lacks_columns(collector: Collector, batch: Batch) -> bool:
    """Whether a required role has no column in this batch, or several."""
    first_row = replace(batch, frame=batch.frame.head(1), inverse=None)
    try:
        return bool(find_roles(Collector(collector.spec, collector.labels).select(first_row).finder).missing)
    except RefusalError:
        return True
