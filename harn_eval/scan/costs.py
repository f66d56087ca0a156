"""Handles a cost that is repeated on each row of a run, a document or a cluster."""

from dataclasses import dataclass, field

import polars as pl

from harn_eval.tally.builder import stack_frames
from harn_eval.tally.cells import COST_PER, EXCLUSIONS, KEY
from harn_eval.tally.group_keys import list_key_columns
from harn_eval.text import name_groups

# The roles that tell one such unit from another. Each run of a document is paid for.
_NAMED_BY = {"document": ("document", "run"), "run": ("run",), "cluster": ("cluster", "run")}
# The column of sampling weights, if there is one.
_WEIGHT = pl.col("^weight$")


def _row_counts(rows: pl.DataFrame) -> pl.Expr:
    return pl.col("rows") if "rows" in rows else pl.repeat(1, pl.len(), dtype=pl.Int64)


def share_run_costs(rows: pl.DataFrame, run: pl.Series) -> pl.DataFrame:
    """Divide each run's cost among its rows."""
    return rows.with_columns(pl.col("cost") / _row_counts(rows).sum().over(pl.lit(run)))


@dataclass
class RepeatedCosts:
    """Tracks the cost of each document, run and cluster. A kind is dropped once the rows of one differ in cost."""

    units: dict[str, list[pl.DataFrame]] = field(default_factory=lambda: {unit: [] for unit in COST_PER})

    def add(self, rows: pl.DataFrame) -> None:
        costed = rows.lazy().drop_nulls("cost")
        costed = costed.filter(pl.col("status") < EXCLUSIONS[0]) if "status" in rows else costed
        for unit in self.units.keys() & set(rows.columns):
            names = [*list_key_columns(rows), *(role for role in _NAMED_BY[unit] if role in rows)]
            by_unit = costed.with_columns(rows=_row_counts(rows), most="cost").group_by(names)
            self._keep(unit, by_unit.agg(pl.min("cost"), pl.max("most"), pl.sum("rows"), _WEIGHT.max()).collect())

    def _keep(self, unit: str, costs: pl.DataFrame) -> None:
        self.units[unit].append(costs)
        if (costs["cost"] != costs["most"]).any():
            del self.units[unit]

    def merge(self, other: "RepeatedCosts") -> None:
        self.units = {unit: costs + other.units[unit] for unit, costs in self.units.items() if unit in other.units}

    def list_amounts(self) -> list[tuple[str, pl.DataFrame]]:
        """List what each row costs if its unit is paid for once."""
        found = []
        for unit, frames in self.units.items():
            if not frames:
                continue
            costs = stack_frames(frames)
            keys = list_key_columns(costs)
            # A unit is one however its group's name is spelled. The builder wants one of the spellings back.
            clean = [name_groups(costs[name], name.removeprefix(KEY)).alias(name + " ") for name in keys]
            whole = costs.group_by(*clean, *(role for role in _NAMED_BY[unit] if role in costs))
            costs = whole.agg(pl.col(keys).first(), pl.min("cost"), pl.max("most"), pl.sum("rows"), _WEIGHT.max())
            if (costs["cost"] == costs["most"]).all():
                share = pl.col("cost") / pl.col("rows")
                found.append((COST_PER[unit], costs.select(*keys, _WEIGHT, value=share, rows="rows")))
        return found
