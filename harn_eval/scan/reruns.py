"""Two runs of one lm-evaluation-harness task in one folder."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from harn_eval.column_names import fold
from harn_eval.formats.logs.lm_eval_files import STARTED, file_columns, leaving_out
from harn_eval.formats.where import keeps
from harn_eval.refusal import Choice, RefusalError
from harn_eval.study.keys import Study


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
        Choice("only the latest run of each task counts", leaving_out(study.data.where, "file", earlier)),
        Choice("each run is to be judged apart", {"group_by": [*group_by, "started"]}),
        Choice("they repeat one setup, or each hold a part of it", {"columns.run": "started"}),
    ]
    raise RefusalError("duplicate_file", f"{first} and {second.name} are two runs of one task.", choices=choices)
