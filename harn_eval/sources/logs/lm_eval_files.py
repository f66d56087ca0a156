"""What the names of lm-evaluation-harness's files say: the task, and when the run started."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from harn_eval.refusal import Choice, Overrides, RefusalError
from harn_eval.sources.batch import fold
from harn_eval.sources.rows.where import keeps
from harn_eval.study.keys import Data, Study

AROUND_TASK = re.compile(r"^samples_|_\d{4}-\d\d-\d\dT.*|\.jsonl?\b.*")
STARTED = re.compile(r"^samples_.+_(\d{4}-\d\d-\d\dT[\d-]+(?:\.\d+)?)")


def file_columns(path: Path, backend: str | None) -> dict[str, str]:
    # The harness saves each model's files in a folder named after it.
    columns = {"question_id": AROUND_TASK.sub("", path.name), "folder": path.absolute().parent.name}
    started = STARTED.match(path.name)
    return columns | ({"started": started[1]} if started else {}) | ({"backend": backend} if backend else {})


def leaving_out(data: Data, column: str, values: list[str]) -> Overrides:
    """The study's `data.where`, with these values of a column left out too."""
    where = dict(data.where or {})
    if isinstance(condition := where.get(column, {"not": []}), dict):
        return {"data.where": where | {column: {"not": [*condition["not"], *values]}}}
    return {"data.where": where | {column: [value for value in condition if value not in values]}}


def refuse_reruns(files: Mapping[Path, tuple[str, str | None]], study: Study) -> None:
    """A second run lands beside the first, and may be of another prompt or model. `files` gives names and backends."""
    told_apart = {"started", "file"} & set(map(fold, [*(study.group_by or []), *(study.columns.run or [])]))
    if told_apart or study.data.format not in (None, "lm_eval"):
        return
    runs: defaultdict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path, (name, backend) in files.items():
        if STARTED.match(path.name) and keeps(study.data.where, (own := file_columns(path, backend)) | {"file": name}):
            runs[path.parent, own["question_id"]][own["started"]] = path
    if not (repeated := next((paths for paths in runs.values() if len(paths) > 1), None)):
        return
    first, second, *_ = repeated.values()
    earlier = [files[paths[started]][0] for paths in runs.values() for started in sorted(paths)[:-1]]
    default_groups = ["question_id", *(["backend"] if files[first][1] else [])]
    group_by = default_groups if study.group_by is None else study.group_by
    choices = [
        Choice("only the latest run of each task counts", leaving_out(study.data, "file", earlier)),
        Choice("each run is to be judged apart", {"group_by": [*group_by, "started"]}),
        Choice("they repeat one setup, or each hold a part of it", {"columns.run": "started"}),
    ]
    raise RefusalError("duplicate_file", f"{first} and {second.name} are two runs of one task.", choices=choices)
