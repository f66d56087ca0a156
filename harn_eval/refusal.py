"""The one way to turn down bad input."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# The stable name of each kind of fault, which programs may act on.
# fmt: off
RefusalReason = Literal[
    # The study, and its plan.
    "invalid_options", "invalid_template", "already_declared", "changed_plan", "missing_extra",
    "unreachable_scheduler", "cluster_failed",
    # Files.
    "unreadable_file", "damaged_file", "changed_file", "duplicate_file", "unknown_format", "invalid_encoding",
    "invalid_json", "malformed_row", "invalid_record", "invalid_rows", "unfinished_log", "ambiguous_sheet",
    # Columns and cells.
    "unmapped_columns", "duplicate_column", "error_cell", "invalid_value", "ambiguous_value", "invalid_boolean",
    "invalid_number", "invalid_count", "invalid_weight", "invalid_time", "ambiguous_date", "invalid_confidence",
    "no_confidence", "invalid_score", "metric_mismatch", "ambiguous_answer",
    # Labels and ids.
    "missing_label", "label_mismatch", "ambiguous_truth", "unmatched_list", "missing_id", "duplicate_id",
    "unmatched_id", "changed_sheet", "changed_pool",
    # Rows that cannot support a certificate.
    "empty_corpus", "single_row", "too_few_rows", "tiny_groups", "empty_family", "undeclared_group", "repeated_rows",
    "not_a_sample", "holdout_overlap", "fit_overlap", "known_only_from_label", "scored_after_outcome",
    # Limits.
    "record_too_large", "nesting_too_deep", "workbook_too_large", "too_many_groups", "too_many_rows",
    "family_too_large",
    # Stored runs, and serving them.
    "missing_run", "damaged_run", "newer_format", "inconsistent_tally", "output_in_use", "cannot_write",
    "unfinished_sweep", "outdated_policy", "needs_whole_clusters", "unordered_batches",
]
# fmt: on

# Config values by dotted key.
Overrides = dict[str, Any]
_PLAIN_WORD = re.compile(r"(?!(?i:null|true|false|nan|inf)$)\.?[A-Za-z_][A-Za-z0-9_.-]*")
_PLAIN_NAME = re.compile(rf"{_PLAIN_WORD.pattern}|0|[1-9][0-9]*")


@dataclass(frozen=True)
class Choice:
    """One way to read an input. `meaning` completes "If ...", and the overrides select it."""

    meaning: str
    overrides: Overrides


def as_overrides(overrides: Overrides) -> str:
    """As they are typed in a shell."""
    return shlex.join(as_override(key, value) for key, value in overrides.items())


def as_override(key: str, value: Any) -> str:
    """One word of a command line, which reads back as exactly this value."""
    return f"{key}={_spell(value)}"


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, dict):
        names = [name if _PLAIN_NAME.fullmatch(name) else _quote_for_hydra(name) for name in map(str, value)]
        return "{" + ",".join(f"{name}:{_spell(item)}" for name, item in zip(names, value.values(), strict=True)) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    return value if _PLAIN_WORD.fullmatch(value) else _quote_for_hydra(re.sub(r"(\\*)\$\{", r"\1\1\\${", value))


def _quote_for_hydra(text: str) -> str:
    """In Hydra's grammar a backslash is doubled only before a quote, the closing one included."""
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '\\"') + '"'


class RefusalError(Exception):
    """Input or config that cannot be used. `detail` names the place, the cause and the remedy.

    Where the remedy is to say how the input is meant, `choices` holds each way, the likeliest first.
    """

    def __init__(
        self,
        reason: RefusalReason,
        detail: str,
        rows: int = 0,
        choices: Sequence[Choice] = (),
        *,
        has_place: bool = False,
    ) -> None:
        super().__init__(reason, detail, rows)
        self.reason = reason
        self.detail = detail
        self.rows = rows
        self.choices = list(choices)
        # Whether a check on all the rows has begun `detail` with a place, so that none need be added.
        self.has_place = has_place
        # The folder that the refused study names, once that is known.
        self.output: str | None = None

    def __str__(self) -> str:
        return self.worded()

    def at(self, place: str) -> "RefusalError":
        return type(self)(self.reason, f"{place}: {self.detail}", self.rows, self.choices)

    def worded(self, spell: Callable[[Overrides], str] = as_overrides) -> str:
        """The detail, then each choice with what to type for it on a line of its own."""
        return self.detail + "".join(f"\nIf {each.meaning}:\n  {spell(each.overrides)}" for each in self.choices)


def quote(value: object, width: int = 60) -> str:
    """A user's value as it appears in a message: quoted, escaped and, if it is long, without its middle."""
    text = str(value)
    return repr(text if len(text) <= width else f"{text[: width - width // 3]}...{text[-(width // 3) :]}")


def quote_all(values: list[str], most: int = 8) -> str:
    """The first few of a user's values, and how many more there are."""
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quote, values[:most])) + more
