"""What the names of lm-evaluation-harness's files say: the task, and when the run started."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harn_eval.formats.where import Condition
from harn_eval.refusal import Overrides

AROUND_TASK = re.compile(r"^samples_|_\d{4}-\d\d-\d\dT.*|\.jsonl?\b.*")
STARTED = re.compile(r"^samples_.+_(\d{4}-\d\d-\d\dT[\d-]+(?:\.\d+)?)")
SUMMARY = re.compile(r"results_(\d{4}-\d\d-\d\dT[\d-]+(?:\.\d+)?)\.json")


def file_columns(path: Path, backend: str | None) -> dict[str, str]:
    # The harness saves each model's files in a folder named after it.
    columns = {"question_id": AROUND_TASK.sub("", path.name), "folder": path.absolute().parent.name}
    started = STARTED.match(path.name)
    return columns | ({"started": started[1]} if started else {}) | ({"backend": backend} if backend else {})


def is_results_summary(path: Path) -> bool:
    """Whether this is the `results_*.json` that the harness writes beside the samples of a run. It has no rows."""
    summary = SUMMARY.fullmatch(path.name)
    return summary is not None and any(path.parent.glob(f"samples_*_{summary[1]}.json*"))


def read_delimiter(samples: Path, task: str) -> str | None:
    """The task's `target_delimiter`, if the summary of the run lies beside its samples."""
    if started := STARTED.match(samples.name):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            summary = json.loads(samples.with_name(f"results_{started[1]}.json").read_bytes())
            return str(summary["configs"][task]["target_delimiter"])
    return None


def leaving_out(conditions: Mapping[str, Condition] | None, column: str, values: list[str]) -> Overrides:
    """The study's `data.where`, with these values of a column left out too."""
    where = dict(conditions or {})
    if isinstance(condition := where.get(column, {"not": []}), dict):
        return {"data.where": where | {column: {"not": [*condition["not"], *values]}}}
    return {"data.where": where | {column: [value for value in condition if value not in values]}}
