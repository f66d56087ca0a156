"""One pass over a source, which gives a tally to each specification that shares it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

from harn_eval.checks.date_order import MonthFirstError
from harn_eval.checks.file_copies import refuse_reruns
from harn_eval.formats.batch import Request
from harn_eval.formats.extraction.results import read_results
from harn_eval.formats.readers import find_format
from harn_eval.refusal import RefusalError
from harn_eval.rows.roles import list_probability_columns, list_unit_columns, wanted_columns
from harn_eval.rows.spec import Purpose, ReadSpec
from harn_eval.scan.batches import SMALL_FILE_BYTES, coalesce
from harn_eval.scan.collector import Collector
from harn_eval.scan.dask import adapt_spec_to_workers, map_over_files
from harn_eval.scan.files import SourceFile, find_files, refusing_changes
from harn_eval.scan.labels.table import LabelFile, LabelTable
from harn_eval.scan.missing_columns import refuse_missing_columns
from harn_eval.scan.sheet import CODE_COLUMNS
from harn_eval.scan.source import Source
from harn_eval.scan.stored_tallies import refuse_new_labels_or_columns
from harn_eval.study.keys import Need
from harn_eval.study.options import NEEDS, refuse_unused_keys
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Input
from harn_eval.tally.parquet import read_tally
from harn_eval.threads import read_ahead

# Called with the bytes read so far, and the bytes in all.
Progress = Callable[[int, int], None]
Result = Tally | RefusalError
_FORMATS_THAT_MEET = {
    Need.WORKBOOK: {"xlsx"},
    Need.DELIMITED: {"csv", "tsv"},
    Need.JSON: {"json", "jsonl"},
    Need.SCORED_LOG: {"lm_eval", "inspect"},
    Need.MODEL_LOG: {"inspect", "openai_batch"},
    Need.EXTRACTION: {"extraction"},
}


def make_scan_key(spec: ReadSpec) -> str:
    """Return a key that is equal for specifications which get the same batches, and so can share a scan."""
    # Only extraction compares values itself. Asking for a log's `filter` or `folder` changes which rows it gives.
    options = spec.reader_options if spec.data.truth else replace(spec.reader_options, label_case="refuse")
    return json.dumps([spec.data.paths, repr(options), sorted(wanted_columns(spec) & {"filter", "folder"})])


def scan(
    source: Source, specs: Sequence[ReadSpec], scheduler: str | None = None, progress: Progress | None = None
) -> list[Result]:
    """Read the source once, and return its tally under each specification, or the refusal that it meets."""
    if len({tuple(file.path.suffixes) for file in source.files}) > 1:
        specs = [replace(spec, mixes_formats=True) for spec in specs]
    with refusing_changes(source.files, specs):
        request = replace(make_request(specs), advance=_make_byte_counter(source, progress))
        if scheduler and source.files:
            collectors = start_collectors(source, specs)
            inputs = _collect_on_cluster(scheduler, source, collectors, request)
        else:
            collectors, inputs = _collect(source, specs, request)
        results = [collector.finish(inputs, source.name) for collector in collectors]
    for index, (spec, result) in enumerate(zip(specs, results, strict=True)):
        if source.can_be_read_again and (corrected := _correct_spec(spec, result)):
            (results[index],) = scan(source, [corrected], scheduler)
    return results


def _correct_spec(spec: ReadSpec, result: Result) -> ReadSpec | None:
    """Return a specification to read again with, if all the rows together have shown the only way to read them."""
    if isinstance(result, MonthFirstError):
        return spec.with_keys(result.choices[0].overrides)
    # Beside a fitted score the raw one is only described. So a column that is merely named `confidence`, and holds
    # ratings, words or blanks, can be a signal like any other.
    is_optional = spec.signals and spec.columns.confidence is None
    if is_optional and isinstance(result, RefusalError) and result.reason == "invalid_confidence":
        return spec.with_keys({"columns.confidence": "none"})
    return None


def make_request(specs: Sequence[ReadSpec]) -> Request:
    return Request(
        specs[0].reader_options,
        frozenset(CODE_COLUMNS).union(*map(wanted_columns, specs)),
        probability_columns=frozenset.intersection(*map(list_probability_columns, specs)),
        unit_columns=frozenset.intersection(*map(list_unit_columns, specs)),
        distinct_rows=True,
    )


def start_collectors(source: Source, specs: Sequence[ReadSpec]) -> list[Collector]:
    """Make the collectors: refuse what can be refused before a long read, and open the files of labels."""
    collectors = [Collector(spec) for spec in specs]
    if source.files and not source.row_files:  # A run's study.yaml names labels that its tally has already used.
        return collectors
    read_labels = cache(partial(LabelFile.read, answers=make_request(specs)))
    for collector in collectors:
        with collector.keeping_refusal():
            spec = collector.spec
            # Rows that are set aside share their keys with the answers, which may be in another format.
            if spec.purpose is Purpose.CERTIFY:
                _refuse_keys_of_other_formats(source, spec)
            if files := find_files(spec.data.labels):
                collector.labels = LabelTable(spec, list(map(read_labels, files)))
            refuse_reruns({file.path: (file.name, file.folder) for file in source.files}, spec)
    return collectors


def _refuse_keys_of_other_formats(source: Source, spec: ReadSpec) -> None:
    """Refuse a key, such as `data.sheet`, that the format of none of the files has a use for."""
    given = {f"data.{name}": value for name, value in spec.data if value and NEEDS[f"data.{name}"]}
    unmet = {need for key in given for need in NEEDS[key] if need in _FORMATS_THAT_MEET}
    for file in source.files:
        if not unmet:
            return
        try:
            name = find_format(file.path, Request(spec.reader_options, frozenset()))
        except RefusalError:  # Reading will say what is wrong with the file.
            return
        unmet = {need for need in unmet if name not in _FORMATS_THAT_MEET[need]}
    refuse_unused_keys(given, dict.fromkeys(unmet, False))


def _collect(source: Source, specs: Sequence[ReadSpec], request: Request) -> tuple[list[Collector], list[Input]]:
    """Give the source's stored tallies and batches to a collector for each specification. Also list the files read."""
    collectors, late_columns = start_collectors(source, specs), set[str]()
    rows, hashes = Counter[SourceFile](), dict[SourceFile, Future[str]]()
    with ThreadPoolExecutor(1) as hasher:
        for file in source.tallies:
            tally = read_tally(file.path)
            rows[file] = tally.rows
            for collector in collectors:
                collector.add_tally(tally, str(file.path))
        large_files = [file for file in source.files if file.size >= SMALL_FILE_BYTES]
        batches = source.batches_to_check(request, rows, partial(refuse_missing_columns, collectors))
        # Left to the garbage collector, the reading thread could be joined while another starts, which deadlocks.
        with closing(read_ahead(coalesce(batches)) if source.files else batches) as upcoming:
            for batch in upcoming:
                for collector in collectors:
                    collector.add(batch)
                if all(collector.refusal for collector in collectors):
                    break
                late_columns |= source.find_late_columns(batch, request)
                # Large files are hashed meanwhile, once a batch has passed. A small one is not worth a thread.
                hashes = hashes or {file: hasher.submit(file.sha256) for file in large_files}
        if all(collector.refusal for collector in collectors):
            hasher.shutdown(wait=False, cancel_futures=True)
            return collectors, []
        if source.files and not source.row_files:
            for collector in collectors:
                with collector.keeping_refusal():
                    refuse_new_labels_or_columns(collector.spec, collector.origin)
        digests = {file: hashes[file].result() if file in hashes else file.sha256() for file in source.files}
    if late_columns:  # The first rows did not show these, but they too can make a certificate false.
        del collectors, collector  # Their rows would double the memory.
        return _collect(source, specs, replace(request.without_progress(), wanted=request.wanted | late_columns))
    return collectors, [Input(str(file.path), digest, rows[file], size=file.size) for file, digest in digests.items()]


def _make_byte_counter(source: Source, progress: Progress | None) -> Callable[[int], None]:
    done, size = 0, sum(file.size for file in source.files)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, size)

    return advance


def _collect_on_cluster(
    scheduler: str, source: Source, collectors: Sequence[Collector], request: Request
) -> list[Input]:
    specs = [adapt_spec_to_workers(collector.spec, collector.labels) for collector in collectors]
    work, inputs = partial(_collect_on_worker, specs, source.is_extraction), []
    for files, (their_collectors, read) in map_over_files(scheduler, work, source.files):
        for collector, other in zip(collectors, their_collectors, strict=True):
            collector.merge(other)
        inputs += [replace(item, path=str(file.path)) for item, file in zip(read, files, strict=False)]
        request.advance(sum(file.size for file in files))
    if source.is_extraction and source.row_files:  # Only the client knows which documents have no result.
        for batch in read_results({}, request, [file.path for file in source.files]):
            for collector in collectors:
                collector.add(batch)
    return inputs


def _collect_on_worker(
    specs: list[ReadSpec], is_extraction: bool, files: list[SourceFile]
) -> tuple[list[Collector], list[Input]]:
    source = Source(files[0].name, files, is_extraction=is_extraction, is_partial=True)
    # A worker can see a change before the client does. The truth is left to the client, which lists it only once.
    with refusing_changes(files, [spec.with_keys({"data.truth": None}) for spec in specs]):
        collectors, inputs = _collect(source, specs, make_request(specs))
    for collector in collectors:
        collector.labels = None  # The client has them.
    return collectors, inputs
