"""What the names of lm-evaluation-harness's files say: the task, and when the run started."""

import re
from collections.abc import Mapping
from pathlib import Path

from harn_eval.formats.where import Condition
from harn_eval.refusal import Overrides

AROUND_TASK = re.compile(r"^samples_|_\d{4}-\d\d-\d\dT.*|\.jsonl?\b.*")
STARTED = re.compile(r"^samples_.+_(\d{4}-\d\d-\d\dT[\d-]+(?:\.\d+)?)")


def file_columns(path: Path, backend: str | None) -> dict[str, str]:
    # The harness saves each model's files in a folder named after it.
    columns = {"question_id": AROUND_TASK.sub("", path.name), "folder": path.absolute().parent.name}
    started = STARTED.match(path.name)
    return columns | ({"started": started[1]} if started else {}) | ({"backend": backend} if backend else {})


def leaving_out(conditions: Mapping[str, Condition] | None, column: str, values: list[str]) -> Overrides:
    """The study's `data.where`, with these values of a column left out too."""
    where = dict(conditions or {})
    if isinstance(condition := where.get(column, {"not": []}), dict):
        return {"data.where": where | {column: {"not": [*condition["not"], *values]}}}
    return {"data.where": where | {column: [value for value in condition if value not in values]}}
