"""Spreads files over the workers of a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.rows.spec import ReadSpec
from harn_eval.scan.files import SourceFile
from harn_eval.scan.labels.table import LabelTable

Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
# Small files are bundled, so that a task is worth its round trip and the workers still share the load.
_BYTES_PER_TASK = 64 << 20
_FEWEST_TASKS = 64


def _split_files(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    enough = min(_BYTES_PER_TASK, sum(file.size for file in files) / _FEWEST_TASKS)
    tasks: list[list[SourceFile]] = []
    size = enough
    for file in files:
        if size >= enough:
            tasks.append([])
            size = 0
        tasks[-1].append(file)
        size += file.size
    return tasks


def map_over_files(
    scheduler: str, work: Callable[[list[SourceFile]], Result], files: Sequence[SourceFile]
) -> Iterator[tuple[list[SourceFile], Result]]:
    """Yield each task's files with its result, in their order. Dask reruns the task of a worker that dies."""
    try:
        import distributed
    except ImportError:
        detail = 'execution.scheduler needs the `dask` extra. In a clone, run: pip install ".[dask]"'
        raise RefusalError("missing_extra", detail) from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        detail = f"execution.scheduler: cannot reach {scheduler} ({error}). Check the address, and that it runs."
        raise RefusalError("unreachable_scheduler", detail) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            detail = f"execution.scheduler: no worker joined {scheduler} in {_WORKER_SECONDS} s. Start one."
            raise RefusalError("unreachable_scheduler", detail) from None
        tasks = _split_files(files)
        # Workers start in other folders. Nothing is pure, so an earlier run's rows are never served.
        absolute = [[replace(file, path=file.path.absolute()) for file in task] for task in tasks]
        futures = [client.submit(work, task, pure=False) for task in absolute]
        for task, future in zip(tasks, futures, strict=True):
            try:
                result = future.result()
            except (distributed.KilledWorker, CancelledError) as error:
                detail = f"execution.scheduler: the cluster gave up on {task[0].path} ({error})."
                raise RefusalError("cluster_failed", f"{detail} Check its logs and its workers' memory.") from None
            yield task, result
            future.release()  # type: ignore[no-untyped-call]


def adapt_spec_to_workers(spec: ReadSpec, labels: LabelTable | None) -> ReadSpec:
    """Adapt a specification to workers, which start in other folders and see only some of the rows."""
    if spec.labels_are_pending or (labels and labels.joined_by != "id"):
        pending = "method=sequential" if spec.is_sequential else "data.unlabelled=pending"
        cause = f"{pending}, and labels with no ids, need each row's position among all the rows"
        raise RefusalError("invalid_options", f"execution.scheduler: {cause}. Run without a scheduler.")
    paths = [str(Path(item.path).absolute()) for item in labels.inputs] if labels else []
    truth = spec.data.truth and str(as_local(spec.data.truth).absolute())
    return spec.with_keys({"data.labels": paths, "data.truth": truth})
