"""Spreads files over the workers of a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path

from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.scan.changes import refusing_changes
from harn_eval.scan.feed import StudyFeed, scan
from harn_eval.scan.files import SourceFile
from harn_eval.scan.intake import Intake
from harn_eval.study.keys import Study
from harn_eval.study.tags import with_keys
from harn_eval.tally.origin import Input

# Each study's intake or refusal, and the files that were read.
_Result = tuple[list[tuple[Intake, RefusalError | None]], list[Input]]

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
# Small files go in runs, so that a task is worth its round trip and the workers still share the load.
_BYTES_PER_TASK = 64 << 20
_FEWEST_TASKS = 64


def _shares(files: list[SourceFile]) -> list[list[SourceFile]]:
    enough = min(_BYTES_PER_TASK, sum(file.size for file in files) / _FEWEST_TASKS)
    shares: list[list[SourceFile]] = []
    size = enough
    for file in files:
        if size >= enough:
            shares.append([])
            size = 0
        shares[-1].append(file)
        size += file.size
    return shares


def _on_cluster(
    scheduler: str, studies: list[Study], files: list[SourceFile]
) -> Iterator[tuple[list[SourceFile], _Result]]:
    """Each share of the files with its result, in their order. Dask reruns the share of a worker that dies."""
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
        shares = _shares(files)
        # Workers start in other folders. Nothing is pure, so an earlier run's rows are never served.
        absolute = [[replace(file, path=file.path.absolute()) for file in share] for share in shares]
        futures = [client.submit(_scan_remotely, studies, share, pure=False) for share in absolute]
        for share, future in zip(shares, futures, strict=True):
            try:
                result = future.result()
            except (distributed.KilledWorker, CancelledError) as error:
                detail = f"execution.scheduler: the cluster gave up on {share[0].path} ({error})."
                raise RefusalError("cluster_failed", f"{detail} Check its logs and its workers' memory.") from None
            yield share, result
            future.release()  # type: ignore[no-untyped-call]


def _scan_remotely(studies: list[Study], files: list[SourceFile]) -> _Result:
    # A worker can see a change before the client does. Truth is left to the client, which lists it only once.
    with refusing_changes(files, [with_keys(study, {"data.truth": None}) for study in studies]):
        feeds = StudyFeed.of_each(studies)
        inputs = scan(feeds, files, lambda _: None)
    return [(feed.intake, feed.refusal) for feed in feeds], inputs


def _for_workers(feed: StudyFeed) -> Study:
    """Workers start in other folders, and see only some of the rows."""
    data = feed.intake.study.data
    if data.unlabelled == "pending" or (feed.labels and feed.labels.way != "id"):
        study = feed.intake.study
        pending = f"method={study.method}" if study.labels_in_turn else "data.unlabelled=pending"
        cause = f"{pending}, and labels with no ids, need each row's position among all the rows"
        raise RefusalError("invalid_options", f"execution.scheduler: {cause}. Run without a scheduler.")
    labels = [str(Path(item.path).absolute()) for item in feed.labels.inputs] if feed.labels else []
    truth = data.truth and str(as_local(data.truth).absolute())
    return with_keys(feed.intake.study, {"data.labels": labels, "data.truth": truth})


def read_on_cluster(
    scheduler: str, feeds: list[StudyFeed], files: list[SourceFile], advance: Callable[[int], None]
) -> list[Input]:
    inputs, studies = [], [_for_workers(feed) for feed in feeds]
    for share, (theirs, read) in _on_cluster(scheduler, studies, files):
        for feed, (intake, refusal) in zip(feeds, theirs, strict=True):
            feed.refusal = feed.refusal or refusal
            feed.intake.merge(intake)
        inputs += [replace(item, path=str(file.path)) for item, file in zip(read, share, strict=False)]
        advance(sum(file.size for file in share))
    return inputs
