"""One pass over the inputs, which feeds every study that reads them."""

import json
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any

from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.extraction.results import absent_documents
from harn_eval.formats.memory import read_rows
from harn_eval.formats.readers import refuse_unused_keys
from harn_eval.refusal import RefusalError, quoted
from harn_eval.rows.dates import MonthFirstError
from harn_eval.rows.finder import LABEL_ROLES, declared
from harn_eval.rows.roles import reader_options, wanted_columns
from harn_eval.scan.changes import refusing_changes
from harn_eval.scan.coalesce import coalesced
from harn_eval.scan.dask_workers import read_on_cluster
from harn_eval.scan.feed import StudyFeed, feed_all, request_of, scan
from harn_eval.scan.files import SourceFile, find_files, named_batches
from harn_eval.scan.intake import Intake
from harn_eval.scan.reruns import refuse_reruns
from harn_eval.scan.trials import lacks_a_column, with_working_choices
from harn_eval.scan.truth import find_results, with_truth
from harn_eval.study.keys import Study, Tag
from harn_eval.study.tags import tagged, with_keys
from harn_eval.tally.model import Tally
from harn_eval.tally.parquet import is_tally

# Called with the bytes read so far, and the bytes in all.
Progress = Callable[[int, int], None]


def tally_key(study: Study) -> str:
    """Studies with the same key have the same tally, and the checks on it end alike."""
    checks = [study.bars.min_rows, study.groups is None, bool(study.groups)]
    return json.dumps([tagged(study.model_dump(), Tag.READING), checks, study.labels_in_turn])


def _pass_key(study: Study) -> str:
    """Studies with the same key get the same rows from every reader."""
    data = study.data
    # Extraction compares values itself, and asking for these columns changes which rows a log gives.
    own = [data.truth and data.label_case, sorted(wanted_columns(study) & {"filter", "folder"})]
    return json.dumps([tagged(study.model_dump(), Tag.PARSING), own])


def _read_files(studies: list[Study], progress: Progress | None) -> list[Tally | RefusalError]:
    data = studies[0].data
    if not data.paths:
        raise RefusalError("empty_corpus", "No data was given. Name a file of answers, or set data.paths.")
    files = find_results(data.paths) if _is_extraction(studies[0]) else find_files(data.paths)
    with refusing_changes(files, studies):
        return _tally_files(studies, files, progress)


def _is_extraction(study: Study) -> bool:
    return bool(study.data.truth) or study.data.format == "extraction"


def _tally_files(
    studies: list[Study], files: list[SourceFile], progress: Progress | None
) -> list[Tally | RefusalError]:
    scheduler = studies[0].execution.scheduler
    # A run's study.yaml still names its labels and truth, which its tally has already used.
    only_tallies = all(is_tally(file.path) for file in files)
    # A holdout shares its keys with the answers, which may be in another format.
    if not only_tallies and studies[0].data.paths not in (studies[0].holdout.paths, studies[0].fit.paths):
        refuse_unused_keys([file.path for file in files], reader_options(studies[0]))
    feeds = [StudyFeed(Intake(study)) for study in studies] if only_tallies else StudyFeed.of_each(studies)
    for feed in feeds:
        feed.attempt(refuse_reruns, {file.path: (file.name, file.folder) for file in files}, feed.intake.study)
    done, size = 0, sum(file.size for file in files)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, size)

    inputs = read_on_cluster(scheduler, feeds, files, advance) if scheduler else scan(feeds, files, advance)
    if only_tallies:
        for feed in feeds:
            feed.attempt(_refuse_new_labels, feed.intake)
            feed.attempt(_refuse_other_columns, feed.intake)
    elif _is_extraction(studies[0]):
        feed_all(feeds, absent_documents([file.path for file in files], request_of(feeds)))
    place = str(files[0].path) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
    results = [feed.finish(inputs, place) for feed in feeds]
    return [
        _read_files([with_keys(study, result.remedy)], None)[0] if isinstance(result, MonthFirstError) else result
        for study, result in zip(studies, results, strict=True)
    ]


def _refuse_new_labels(intake: Intake) -> None:
    files, used = [], {item.sha256 for item in intake.origin.inherited}
    with suppress(RefusalError):  # A run folder can travel without its labels.
        files = find_files(intake.study.data.labels)
    for file in (file for file in files if file.sha256() not in used):
        detail = f"data.labels: the tally was made without {file.path}, and cannot take new labels."
        raise RefusalError("invalid_options", f"{detail} Use the original answers, or add 'data.labels=[]'.")


def _refuse_other_columns(intake: Intake) -> None:
    study, used = intake.study, {fold(name) for name in intake.origin.mapping.values()}
    if study.holdout.paths or study.fit.paths:  # The names may be those of the other rows.
        return
    labels_elsewhere = study.data.labels or study.data.unlabelled == "pending"
    for role in ("confidence", "probability", *(() if labels_elsewhere else LABEL_ROLES)):
        for name in (name for name in declared(study, role) or [] if fold(name) not in used):
            detail = f"columns.{role}: the tally was made without the column {quoted(name)}."
            raise RefusalError("unmapped_columns", f"{detail} Remove the key, or use the original rows.")


def read_studies(studies: Sequence[Study], progress: Progress | None = None) -> dict[str, Tally | RefusalError]:
    """The tally or refusal for each `tally_key`, with the files that studies share read once."""
    passes: dict[str, dict[str, Study]] = {}
    results: dict[str, Tally | RefusalError] = {}
    for key, study in {tally_key(study): study for study in studies}.items():
        try:
            study = with_truth(study)
            passes.setdefault(_pass_key(study), {})[key] = study
        except RefusalError as refusal:
            results[key] = refusal
    for sharing in passes.values():
        try:
            results |= zip(sharing, _read_files(list(sharing.values()), progress), strict=True)
        except RefusalError as refusal:
            results |= dict.fromkeys(sharing, refusal)
        except OSError as error:
            detail = f"An input cannot be read ({error}). Check the file."
            results |= dict.fromkeys(sharing, RefusalError("unreadable_file", detail))
    # The choices are for the first study. The others are its holdout, or the other jobs of a sweep.
    for study in studies[:1]:
        result, was_read = results[key := tally_key(study)], any(key in sharing for sharing in passes.values())
        if was_read and isinstance(result, RefusalError) and (result.choices or lacks_a_column(result)):
            results[key] = _tried(result, study)
    return results


def _tried(refusal: RefusalError, study: Study) -> RefusalError:
    files = []
    with suppress(RefusalError):
        files = [] if _is_extraction(study) else find_files(study.data.paths)
    if not files or any(is_tally(file.path) for file in files):
        return refusal

    def batches(request: Request) -> Iterator[Batch]:
        return coalesced(batch for file in files for batch in named_batches(file, request))

    return with_working_choices(refusal, study, batches, str(files[0].path))


def or_refuse(result: Tally | RefusalError) -> Tally:
    if isinstance(result, RefusalError):
        raise result
    return result


def read_table(rows: Any, study: Study) -> Tally:
    """The tally of a table in memory."""
    refuse_unused_keys([], reader_options(study))
    with refusing_changes([], [study]):
        (feed,) = StudyFeed.of_each([study])
    feed_all([feed], read_rows(rows, request_of([feed])))
    result = feed.finish([], "rows")
    if isinstance(result, RefusalError) and isinstance(rows, Sized):  # A stream cannot be read again.
        raise with_working_choices(result, study, partial(read_rows, rows), "rows")
    return or_refuse(result)
