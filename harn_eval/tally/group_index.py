"""Which of some known groups each checked row is in."""

import polars as pl

from harn_eval.tally.cells import KEY
from harn_eval.text import group_names


class GroupIndex:
    def __init__(self, group_by: list[str], keys: list[dict[str, str]]) -> None:
        known = {KEY + name: pl.Series([key[name] for key in keys], dtype=pl.String) for name in group_by}
        self._group_by, self._known = group_by, pl.DataFrame(known).with_row_index("group")

    def of(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's position in `keys`, or null."""
        if not self._group_by:
            return pl.zeros(len(rows), pl.UInt32, eager=True)
        own = pl.DataFrame([group_names(rows[KEY + name], name).alias(KEY + name) for name in self._group_by])
        return own.join(self._known, on=own.columns, how="left", maintain_order="left")["group"]
