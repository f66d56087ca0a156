"""Says which batch each of the monitor's rows is in, and puts the batches in the order of time."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath

import polars as pl

from harn_eval import limits
from harn_eval.paths import natural_sort_key
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import Decided
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.rows.dates import order_clues, parse_times
from harn_eval.scan.source import Source, as_csv_column, list_files
from harn_eval.sheet_code import INPUTS

# Rows that were sampled together share a `sample`: those of one audit sheet, or else those of one file.
_PARTS = pl.Schema(
    {"file": pl.Int64, "sample": pl.String, "block": pl.String, "first": pl.Int64, "last": pl.Int64, "time": pl.String}
)


class Batches:
    """A batch is a sample or, with time_blocks, a block of rows. Read `sources`, and pass all their rows to `add`."""

    def __init__(self, run: CertifiedRun, sources: Sequence[Source]) -> None:
        paths = [str(file.path) for file in list_files(sources)]
        self._is_order_chosen = not paths or not _is_alphabetical(paths)
        self.sources = list(sources)
        if not self._is_order_chosen or _are_numbered([source.name for source in sources]):
            self.sources.sort(key=lambda source: natural_sort_key(source.name))
        self._run, self._parts, self._rows_seen = run, [_PARTS.to_frame()], 0

    @property
    def time_columns(self) -> list[str]:
        """The columns to read for their times, if the files' names may not give the order."""
        is_needed = self._run.study.time_blocks or not _are_numbered([source.name for source in self.sources])
        return self._run.names("time") if is_needed else []

    def add(self, decided: Decided) -> pl.DataFrame:
        """Return the decided rows with their `sample`."""
        frame, files = decided.batch.frame, decided.rows["file"].cast(pl.String)
        rows = decided.rows.with_columns(sample=frame[INPUTS].fill_null(files) if INPUTS in frame else files)
        time = self._run.column("time", decided.batch)
        places = rows.with_row_index("place", self._rows_seen).with_columns(
            time=as_csv_column(frame[time]) if time else None
        )
        keys = ["file", "sample", "block"] if "block" in rows else ["file", "sample"]
        spans = {"first": pl.min("place"), "last": pl.max("place"), "time": pl.col("time").min().cast(pl.String)}
        self._parts.append(places.group_by(keys).agg(**spans))
        self._rows_seen += len(rows)
        return rows

    def arrange(self) -> tuple[list[str], pl.Expr]:
        """The names of the batches in order, and each row's position among them."""
        parts = pl.concat(self._parts, how="diagonal_relaxed")
        if self._run.study.time_blocks:
            key, keys = "block", self._arrange_blocks(parts)
            names = keys
        else:
            key, (keys, names) = "sample", self._arrange_samples(parts)
        return names, pl.col(key).replace_strict(keys, range(len(keys)), default=None, return_dtype=pl.Int64)

    def _arrange_blocks(self, parts: pl.DataFrame) -> list[str]:
        blocks = _join_parts(parts.drop_nulls("block"), "block")
        names = blocks["block"].to_list()
        if len(names) > limits.TIME_BLOCKS * 10:
            detail = f"time_blocks gives {len(names):,} batches. Use a longer period, such as time_blocks=week."
            raise RefusalError("invalid_options", detail)
        if _are_numbered(names):
            return sorted(names, key=natural_sort_key)
        if (by_time := self._sort_by_time(blocks)) is not None:
            return by_time["block"].to_list()
        if self._are_files_in_order(blocks) and not _are_interleaved(blocks) and not _is_alphabetical(names):
            return names
        raise _ask_for_order(names, "Number them, as in 01-jan, or give the rows in the order of time.")

    def _arrange_samples(self, parts: pl.DataFrame) -> tuple[list[str], list[str]]:
        """A sheet that was split takes its place and its name from the first file that has some of it."""
        empty = sorted(set(range(len(self.sources))) - set(parts["file"]))
        parts = pl.concat([parts, pl.DataFrame({"file": empty}, {"file": pl.Int64})], how="diagonal")
        parts = parts.with_columns(pl.col("sample").fill_null(pl.col("file").cast(pl.String)))
        samples = _join_parts(parts.filter(pl.col("file") == pl.min("file").over("sample")), "sample")
        in_order = self._are_files_in_order(samples) and not _are_interleaved(samples)
        # The sheets in one file may have been sorted, so their times count for more than their places.
        if not in_order or samples["file"].is_duplicated().any():
            if (by_time := self._sort_by_time(samples)) is not None:
                samples = by_time
            elif _are_interleaved(samples):
                raise _ask_for_order(self._name(samples), "Keep each sheet's rows together, the oldest sheet first.")
            elif not in_order:
                raise _ask_for_order(self._name(samples), "Number the files, as in 01-jan.csv, or list them in order.")
        return samples["sample"].to_list(), self._name(samples)

    def _name(self, samples: pl.DataFrame) -> list[str]:
        places = samples.select("file", number=pl.int_range(pl.len()).over("file") + 1, count=pl.len().over("file"))
        return [
            self.sources[file].name if count == 1 else f"{self.sources[file].name}, sheet {number}"
            for file, number, count in places.rows()
        ]

    def _are_files_in_order(self, batches: pl.DataFrame) -> bool:
        return self._is_order_chosen or _are_numbered([self.sources[file].name for file in batches["file"].unique()])

    def _sort_by_time(self, batches: pl.DataFrame) -> pl.DataFrame | None:
        """The batches in the order of time, or None unless each has a different time."""
        order, rows_by_order = self._run.setting("data.date_order"), order_clues(batches["time"])
        times = parse_times(batches["time"], order or ("mdy" if "mdy" in rows_by_order else "dmy"))
        if times.has_nulls() or times.is_duplicated().any():
            return None
        if not order and rows_by_order.keys() == {"either"}:
            unclear = batches["time"].filter(rows_by_order["either"]).to_list()
            cause = f"{quote_all(unclear, 1)} could have the day or the month first"
            raise RefusalError("ambiguous_date", f"The batches' dates: {cause}. Set data.date_order to dmy or mdy.")
        return batches[times.arg_sort()]


def _join_parts(parts: pl.DataFrame, key: str) -> pl.DataFrame:
    """One row for each batch, in the order in which they first appear."""
    return parts.group_by(key).agg(pl.col("file", "first", "time").min(), pl.max("last")).sort("file", "first")


def _are_interleaved(batches: pl.DataFrame) -> bool:
    return (batches["first"] < batches["last"].shift()).any()


def _ask_for_order(names: list[str], remedy: str) -> RefusalError:
    cause = f"Nothing says in which order the batches {quote_all(names, 4)} came, and the alarm depends on it."
    return RefusalError("unordered_batches", f"{cause} {remedy} Or name a column of dates with columns.time=COLUMN.")


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether it is always a number that decides which of two names sorts first."""
    for first, second in pairwise(sorted(map(natural_sort_key, names))):
        differences = [place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other]
        if not differences or differences[0] % 2 == 0:
            return False
    return True


def _is_alphabetical(names: Sequence[str]) -> bool:
    """Whether globs or a sort could have given this order. A shell may ignore case and punctuation."""
    by_suffix: dict[str, list[str]] = {}
    for name in names:
        by_suffix.setdefault(PurePath(name).suffix, []).append(name)
    return all(
        some in (sorted(some), sorted(some, key=lambda name: re.sub(r"[\W_]", "", name.casefold())))
        for some in by_suffix.values()
    )
