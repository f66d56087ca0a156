"""Empty values. Where the truth lacks their field the certificate does not count them, so a policy reviews them."""

import polars as pl

from harn_eval.formats.batch import FIELD, IS_EMPTY, STATUS, Batch
from harn_eval.tally.origin import Origin
from harn_eval.text import hashes


def empty_fields(batch: Batch) -> Origin:
    if not (batch.whole_runs and IS_EMPTY in batch.frame):
        return Origin()
    empty = batch.frame.filter(IS_EMPTY)
    unjudged, confirmed = (
        empty.filter(rows).select(hashes(pl.col(FIELD).unique())).to_series().to_list()
        for rows in (pl.col(STATUS) == "unjudged", pl.col("correct"))
    )
    return Origin(unjudged_fields=unjudged, confirmed_fields=confirmed)


def reviewed_fields(origin: Origin) -> list[int]:
    """Those whose empty values were never found right, so that reviewing them takes only errors from the accepted."""
    return sorted(set(origin.unjudged_fields) - set(origin.confirmed_fields))
