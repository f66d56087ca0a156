"""The request that every reader takes, and the batches of rows that it returns."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal

import polars as pl

from harn_eval.column_names import fold
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array
from harn_eval.text import canonicalise, canonicalise_all

# Optional text column, null for an ordinary row. It names a `Status` in lower case: one of the five
# exclusions (the row then stands for one run), or `not_extracted`, `unscored`, `unjudged` or `abstained`.
STATUS = "_status"
# Optional List(Float64) column: the probability of each option, which gives margin and entropy.
OPTIONS = "_options"
# Optional text column: the confidence that label_next.csv showed beside the row's label.
ASKED_AT = "_asked_at"
# Optional Struct column: the other texts that a model's output could have meant by `predicted`.
OTHER_TEXTS = "_other_texts"
# Optional integer column, where rows are not the file's records: the row's record, from 1, or 0 if it has none.
RECORD = "_record"
# Extraction: the columns that name a cell's field, and say whether its value is empty.
FIELD, IS_EMPTY = "field", "is_empty"
# Ends the name of a nested column that is kept only to be written out again. No real header holds a NUL.
WHOLE_SUFFIX = "\0(whole)"
# How far rounding can take a probability outside [0, 1], or a log-probability above 0.
CLIP = 1e-6
# How tidymodels and NannyML name the probability of each class. The star stands for the class.
CLASS_PATTERNS = (".pred_*", "y_pred_proba_*")
# Blocks of text are this small where only the first rows are wanted.
SAMPLE_BYTES = 1 << 20
# How much of a file a preview reads, after unpacking.
PREVIEW_BYTES = 2 << 20
# A condition of `data.where`: the values to keep, or under `not` those to leave out.
Condition = list[str] | dict[Literal["not"], list[str]]


@dataclass(frozen=True)
class ReaderOptions:
    """The `data.*` keys that decide which rows a reader yields. docs/reference/config.md describes each."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    records: str | None = None
    where: Mapping[str, Condition] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    # Model logs
    metric: str | None = None
    answer_field: str | None = None
    answer_part: str | None = None
    confidence_field: str | None = None
    missing: str = "refuse"
    # Extraction
    truth: str | None = None
    row_key: list[str] | None = None
    row_tag: str | None = None
    label_case: str = "refuse"


@dataclass(frozen=True)
class Request:
    """The reader's settings, and the folded names (or dotted paths) of all columns that could be used."""

    options: ReaderOptions
    wanted: frozenset[str]
    # Called with the number of file bytes consumed since the last call.
    advance: Callable[[int], None] = lambda _: None
    # The file's folder, where the files being read are in several.
    folder: str | None = None
    # Whether the file holds labels, which need no names: they may be a bare array, or a map from ids.
    labels: bool = False
    # Whether the columns that are not wanted must be kept too, since they are to be written out again.
    all_columns: bool = False
    # The folded names of the columns in which a list can only be the probabilities of a row's classes.
    probability_columns: frozenset[str] = frozenset()
    # The folded names of the columns that would give each row an id, a cluster or a document.
    unit_columns: frozenset[str] = frozenset()
    # Those of `wanted` whose cells are compared only with each other, so that a hash can stand for a vector.
    columns_to_hash: frozenset[str] = frozenset()
    # Whether a batch may hold equal rows once, with `Batch.inverse`.
    distinct_rows: bool = False
    # Extraction: a new result gives a row with no answer for each of these fields that it lacks.
    usual_fields: tuple[str, ...] = ()
    # Set to take a sample: the reader may stop after this many rows, and a log gives all of its fields.
    most_rows: int | None = None
    # How much text is parsed at once, if not the usual amount.
    block_bytes: int = 0

    def without_progress(self) -> "Request":
        """Copy the request for a second read of a file, whose bytes must not be counted again."""
        return replace(self, advance=lambda _: None)

    def wants(self, name: str) -> bool:
        return fold(name) in self.wanted or any(match_class(pattern, name) for pattern in self._patterns)

    @cached_property
    def _patterns(self) -> list[str]:
        return [*CLASS_PATTERNS, *(name for name in self.wanted if "*" in name)]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one source.

    `frame` holds at least the wanted columns, under their names in the source; nested values are flat
    columns named by dotted path. Text formats give text, null where a cell is empty.
    """

    frame: pl.DataFrame
    # Where the frame's i-th row is in its source, such as "line 12". Called only to refuse it.
    locate: Callable[[int], str]
    # Names of the source's columns that `frame` leaves out, for messages.
    unread_columns: tuple[str, ...] = ()
    # The format's default for `group_by`.
    group_by: tuple[str, ...] | None = None
    # Whether the reader worked out the column `confidence`, which is then a probability on any `data.scale`.
    computed: bool = False
    # Whether the column `correct` is the verdict of a scorer, which need not compare the labels as text.
    scored: bool = False
    # Whether `confidence` depends on where the answer was found in a model's output.
    from_output: bool = False
    # The format's default for `slices`.
    slices: tuple[str, ...] = ()
    # Whether the batch holds whole runs, and a cost is that of the row's run.
    whole_runs: bool = False
    # The version of the system that gave the answers, where the file states it.
    version: str | None = None
    # For each file that begins in this batch, by absolute path, its rows here.
    file_spans: dict[str, slice] = field(default_factory=dict)
    # Where several sources are read in turn: the position of each that has rows here, and how many it has.
    sources: tuple[tuple[int, int], ...] = ()
    # The columns of the roles that a join has chosen.
    roles: dict[str, list[str]] = field(default_factory=dict)
    # Where `frame` holds equal rows once: for each row of the source, its row there. `locate` takes the former.
    inverse: Array | None = None
    # For each of `unread_columns` that is inside a list of objects, the name of that list.
    enclosing_lists: Mapping[str, str] = field(default_factory=dict)
    # The columns of `frame` that may hold hashes in place of vectors, since only the checks asked for them.
    hashed: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The number of source rows that the batch stands for."""
        return len(self.frame if self.inverse is None else self.inverse)

    def expand_rows(self) -> "Batch":
        return self if self.inverse is None else replace(self, frame=self.frame[self.inverse], inverse=None)

    @cached_property
    def by_folded_name(self) -> dict[str, str]:
        """The frame's columns by their folded names."""
        return {fold(name): name for name in self.frame.columns}

    def find_columns(self, names: Iterable[str]) -> list[str]:
        """Return the frame's spelling of each of these column names that it has."""
        return [self.by_folded_name[fold(name)] for name in names if fold(name) in self.by_folded_name]

    def add_place(self, error: RefusalError) -> RefusalError:
        """The refusal with where these rows begin, unless it says so already."""
        place = self.locate(0)
        return error if error.detail.startswith(place) else error.at(place)


def match_class(pattern: str, name: str) -> str | None:
    """Return the class that the star stands for, if a column's name fits a pattern such as `p_*`."""
    found = _compile_pattern(pattern).fullmatch(name.strip())
    return found[1] if found else None


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """As in `fold`, letter case, spaces and hyphens do not matter."""
    before, _, after = (re.escape(part).replace("_", r"[\s_-]") for part in fold(pattern).partition("*"))
    return re.compile(f"{before}(.+){after}", re.IGNORECASE)


def list_named_values(condition: Condition) -> list[str]:
    return canonicalise_all(condition["not"] if isinstance(condition, dict) else condition)


def meets_condition(condition: Condition, text: pl.Series) -> pl.Series:
    """Say which cells meet a condition. `text` is canonical, and the empty text matches a blank cell."""
    named = text.fill_null("").is_in(list_named_values(condition))
    return ~named if isinstance(condition, dict) else named


def could_keep(where: Mapping[str, Condition] | None, cells: Mapping[str, str | None]) -> bool:
    """Whether `data.where` could keep a row with these cells. A reader need not check a file that it leaves out."""
    known = {fold(name): cell for name, cell in cells.items()}
    return all(
        meets_condition(condition, canonicalise(pl.Series([known[fold(name)]], dtype=pl.String)))[0]
        for name, condition in (where or {}).items()
        if fold(name) in known
    )
