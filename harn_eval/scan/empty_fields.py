"""Extracted fields that are empty or absent. A certificate does not count them, so a policy reviews them."""

import polars as pl

from harn_eval.formats.batch import FIELD, IS_EMPTY, STATUS, Batch
from harn_eval.tally.origin import Origin
from harn_eval.text import hash_texts

# A key that few documents have may be data, such as a person's name, and must not be stored.
FEWEST_DOCUMENTS = 5


def count_fields(batch: Batch) -> list[pl.DataFrame]:
    """Count, for each field of each document, the results that should have it and those that lack it."""
    if not (batch.whole_runs and IS_EMPTY in batch.frame):
        return []
    lacks = pl.col(STATUS).eq_missing("not_extracted").all()
    by_result = batch.frame.drop_nulls(FIELD).group_by(FIELD, "document", "run").agg(lacks=lacks)
    # A document that lacks every field has no result, which the accounting reports.
    by_result = by_result.filter(~pl.col("lacks").all().over("run"))
    return [by_result.group_by(FIELD, "document").agg(owing=pl.len(), lacking=pl.col("lacks").sum())]


def find_usual_fields(counts: list[pl.DataFrame]) -> Origin:
    """Find the fields that at least half of the documents have, in their result or in their truth."""
    if not counts:
        return Origin()
    fields = pl.concat(counts)
    enough = max(FEWEST_DOCUMENTS, fields["document"].n_unique() / 2)
    totals = fields.group_by(FIELD).agg(pl.col("document").n_unique(), pl.sum("owing", "lacking"))
    usual = totals.filter(pl.col("document") >= enough).sort(FIELD)
    return Origin(
        results_owing=dict(usual.select(FIELD, "owing").rows()),
        results_lacking=dict(usual.select(FIELD, "lacking").rows()),
    )


def find_empty_fields(batch: Batch) -> Origin:
    """Find the fields with an empty value that the truth lacks, and those with one that it confirms."""
    if not (batch.whole_runs and IS_EMPTY in batch.frame):
        return Origin()
    empty = batch.frame.filter(IS_EMPTY)
    unjudged, confirmed = (
        empty.filter(rows).select(hash_texts(pl.col(FIELD).unique())).to_series().to_list()
        for rows in (pl.col(STATUS) == "unjudged", pl.col("correct"))
    )
    return Origin(unjudged_fields=unjudged, confirmed_fields=confirmed)


def list_reviewed_fields(origin: Origin) -> list[int]:
    """List the fields whose empty values were never found right. Reviewing those withholds only errors."""
    return sorted(set(origin.unjudged_fields) - set(origin.confirmed_fields))
