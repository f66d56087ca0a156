"""Feeds batches of rows to the studies that share them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.extraction.results import read_all
from harn_eval.refusal import RefusalError
from harn_eval.rows.roles import reader_options, wanted_columns
from harn_eval.rows.where import checker_of
from harn_eval.scan.coalesce import coalesced
from harn_eval.scan.corpus import tally_of
from harn_eval.scan.crossing import refuse_crossing_units
from harn_eval.scan.files import SMALL_FILE_BYTES, SourceFile, batches_of_each, find_files
from harn_eval.scan.folders import partitions
from harn_eval.scan.intake import Intake
from harn_eval.scan.labels.coverage import check_length, complete
from harn_eval.scan.labels.join import attach, of_kept_rows
from harn_eval.scan.labels.table import LabelFile, LabelTable
from harn_eval.scan.sheet import SHEET_MARKS, with_marks
from harn_eval.study.keys import Study
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Input, Origin
from harn_eval.tally.parquet import is_tally, read_tally
from harn_eval.threads import read_ahead


@dataclass
class StudyFeed:
    """One study's share of a pass. A refusal ends its share and no other."""

    intake: Intake
    labels: LabelTable | None = None
    refusal: RefusalError | None = None

    @classmethod
    def of_each(cls, studies: Sequence[Study]) -> list["StudyFeed"]:
        feeds = [cls(Intake(study)) for study in studies]
        read = cache(partial(LabelFile.read, answers=request_of(feeds)))
        for feed in feeds:
            feed.attempt(feed.open_labels, read)
        return feeds

    def open_labels(self, read: Callable[[SourceFile], LabelFile]) -> None:
        if files := find_files(self.intake.study.data.labels):
            self.labels = LabelTable(self.intake.study, list(map(read, files)))

    def attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self.refusal:
                step(*arguments)
        except RefusalError as refusal:
            self.refusal = refusal

    def add(self, batch: Batch) -> None:
        intake = self.intake
        if batch.spread is not None and not self.labels and intake.add_distinct(batch):
            return
        batch = batch.in_full()
        if self.labels:
            intake.add(attach(self.labels, batch, intake.rows, intake.survey))
        else:
            intake.add(checker_of(batch, intake.study, intake.survey))

    def finish(self, inputs: list[Input], place: str) -> Tally | RefusalError:
        try:
            if self.refusal:
                raise self.refusal
            if self.labels:
                check_length(self.labels, self.intake.rows)
            self.intake.check_rows()
            if self.labels:
                complete(of_kept_rows(self.labels, self.intake.survey), self.intake.builder, self.intake.origin)
            tally = tally_of(self.intake, inputs, self.labels.inputs if self.labels else [], place)
            refuse_crossing_units(tally, self.intake.study, place)
            return with_marks(tally, self.labels.origin if self.labels else Origin(), self.intake.study, place)
        except RefusalError as refusal:
            return refusal


def feed_all(feeds: Sequence[StudyFeed], batches: Iterator[Batch]) -> None:
    for batch in batches:
        for feed in feeds:
            if len(batch.frame):
                feed.attempt(feed.add, batch)
        if all(feed.refusal for feed in feeds):
            return


def request_of(feeds: Sequence[StudyFeed]) -> Request:
    studies = [feed.intake.study for feed in feeds]
    return Request(
        reader_options(studies[0]),
        frozenset(SHEET_MARKS).union(*map(wanted_columns, studies)),
    )


def scan(feeds: Sequence[StudyFeed], files: Sequence[SourceFile], advance: Callable[[int], None]) -> list[Input]:
    """Feed the files to the feeds. This is all that a worker of a cluster does."""
    request = replace(request_of(feeds), advance=advance, distinct_rows=True)
    rows = dict.fromkeys(files, 0)
    stored = dict.fromkeys(file for file in files if is_tally(file.path))

    def documents() -> Iterator[Batch]:
        by_path = {str(file.path.absolute()): file for file in files if file not in stored}
        columns = {file.path: {"file": file.name, **partitions(file.path)} for file in by_path.values()}
        for batch in read_all(columns, request):
            rows.update({by_path[path]: span.stop - span.start for path, span in batch.openings.items()})
            yield batch

    def batches() -> Iterator[Batch]:
        for file, batch in batches_of_each([file for file in files if file not in stored], request):
            opening = {} if rows[file] else {str(file.path.absolute()): slice(0, batch.size)}
            rows[file] += batch.size
            yield replace(batch, openings=opening)

    with ThreadPoolExecutor(1) as hasher:
        # A small file takes less time to hash than to hand to a thread.
        hashes = {file: hasher.submit(file.sha256) for file in files if file.size >= SMALL_FILE_BYTES}
        try:
            for file in stored:
                tally = read_tally(file.path)
                rows[file] = tally.rows
                for feed in feeds:
                    feed.attempt(feed.intake.add_tally, tally, str(file.path))
            are_documents = (
                request.options.truth and request.options.format in (None, "extraction") and len(stored) < len(files)
            )
            # Left to the garbage collector, its thread could be joined while another starts, which deadlocks.
            with closing(read_ahead(coalesced(documents() if are_documents else batches()))) as ahead:
                feed_all(feeds, ahead)
            if all(feed.refusal for feed in feeds):
                return []
            read = ((file, hashes[file].result() if file in hashes else file.sha256()) for file in files)
            return [Input(str(file.path), digest, rows[file], size=file.size) for file, digest in read]
        finally:
            hasher.shutdown(cancel_futures=True)
