"""What a study reads: its answers, the rows that it sets aside, and its baseline.

Nothing that analyses or draws is imported here, so that a run can load those while it reads.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harn_eval.paths import as_local
from harn_eval.refusal import Overrides, RefusalError
from harn_eval.rows.reading import combine_readings
from harn_eval.rows.spec import ReadSpec
from harn_eval.scan.files import find_files
from harn_eval.scan.scan import Progress, Result, make_scan_key, scan
from harn_eval.scan.source import Source, with_truth_folder
from harn_eval.store.folder import check_output
from harn_eval.study.keys import Need, Study
from harn_eval.study.options import refuse_unused_keys, study_from
from harn_eval.study.tags import flatten
from harn_eval.tally.model import Tally
from harn_eval.threads import importing

if TYPE_CHECKING:
    from harn_eval.contracts.report import Lock
    from harn_eval.gate.outcome import Baseline
    from harn_eval.report import RunInputs

# An iterator can be read only once, so this many of its records are kept for advice.
_KEPT_RECORDS = 5000


def read_specs(study: Study) -> dict[str, ReadSpec]:
    """How the study reads each of its inputs, by the key that names the files."""
    specs = {"data.paths": ReadSpec.of_answers(study)}
    if study.holdout.paths:
        specs["holdout.paths"] = ReadSpec.of_rows_set_aside(study, study.holdout.paths, study.holdout.labels)
    if study.fit.paths:
        specs["fit.paths"] = ReadSpec.of_rows_set_aside(study, study.fit.paths, [])
    return specs


class InputReader:
    """Reads what studies need. What several share is read once."""

    def __init__(self, lock: Lock | None = None, progress: Progress | None = None) -> None:
        self._lock, self._progress = lock, progress
        self._baselines: dict[str, Baseline] = {}
        # By the key of their specification.
        self._results: dict[str, Result] = {}
        self._has_offers: set[str] = set()

    def read_files(self, studies: Sequence[Study]) -> None:
        """Scans each set of files once, for all the specifications that can share it."""
        passes: dict[tuple[str, str | None], dict[str, ReadSpec]] = {}
        for study in studies:
            for spec in read_specs(study).values():
                if spec.data.paths and spec.key not in self._results:
                    with self._keeping_refusal([spec.key]):
                        whole = with_truth_folder(spec)
                        passes.setdefault((make_scan_key(whole), study.execution.scheduler), {})[spec.key] = whole
        for (_, scheduler), sharing in passes.items():
            with self._keeping_refusal(list(sharing)):
                specs = list(sharing.values())
                results = scan(_open_files(specs[0]), specs, scheduler, self._progress)
                self._results |= zip(sharing, results, strict=True)

    @contextmanager
    def _keeping_refusal(self, keys: list[str]) -> Iterator[None]:
        try:
            yield
        except RefusalError as refusal:
            self._results |= dict.fromkeys(keys, refusal)
        except OSError as error:
            detail = f"An input cannot be read ({error}). Check the file."
            self._results |= dict.fromkeys(keys, RefusalError("unreadable_file", detail))

    def answers(self, study: Study, rows: Any = None) -> Tally:
        """The tally of the study's files, or else of `rows`, a table in memory."""
        if not study.data.paths:
            if rows is None:
                raise RefusalError("empty_corpus", "No data was given. Name a file of answers, or set data.paths.")
            return read_table(rows, study)
        spec = ReadSpec.of_answers(study)
        self.read_files([study])
        if isinstance(result := self._results[spec.key], RefusalError) and spec.key not in self._has_offers:
            self._has_offers.add(spec.key)
            with suppress(RefusalError, OSError):  # Files that cannot be found have nothing to offer.
                self._results[spec.key] = _add_offers(result, _open_files(with_truth_folder(spec)), study)
        return self._get_tally(spec)

    def _get_tally(self, spec: ReadSpec) -> Tally:
        if isinstance(result := self._results[spec.key], RefusalError):
            raise result
        return result

    def run_inputs(self, study: Study, rows: Any = None) -> RunInputs:
        _refuse_unused_fit_keys(study)
        folder = study.gate.baseline
        if folder and folder not in self._baselines:  # Before a read that may be long.
            from harn_eval.store.run import read_baseline

            self._baselines[folder] = read_baseline(folder)
        tally, specs = self.answers(study, rows), read_specs(study)
        self.read_files([study])
        holdout, fitting = (
            self._get_tally(specs[key]) if key in specs else None for key in ("holdout.paths", "fit.paths")
        )
        # One of the two can be a stored tally, or have other columns. A fitted score is worked out for both.
        if holdout and not study.fit.signals and combine_readings(tally.origin.reading, holdout.origin.reading) is None:
            ways = f"by {json.dumps(holdout.origin.reading)}, and the answers by {json.dumps(tally.origin.reading)}"
            remedy = "Give both the same columns; for a tally, set the keys that it was made with."
            raise RefusalError("invalid_options", f"holdout.paths: its rows are read {ways}. {remedy}")
        from harn_eval.certificate.rounds import with_method_of_sheets
        from harn_eval.report import RunInputs
        from harn_eval.store.privacy import protect_private_data

        if not self._lock:
            study = with_method_of_sheets(study, tally)
        baseline = self._baselines.get(folder or "")
        tallies = [result for result in self._results.values() if isinstance(result, Tally)]
        return protect_private_data(RunInputs(study, tally, holdout, baseline, self._lock, fitting=fitting), tallies)


def _open_files(spec: ReadSpec) -> Source:
    return Source.of_paths(spec.data.paths, is_extraction=bool(spec.data.truth))


def read_table(rows: Any, study: Study) -> Tally:
    """The tally of a table in memory."""
    spec = ReadSpec.of_answers(study)
    source = sample = Source("rows", table=rows, is_only_input=not spec.has_rows_set_aside)
    if isinstance(rows, Iterator) and (spec.time_blocks or spec.signals):  # Only these may need a second scan.
        source = sample = replace(source, table=list(rows))
    elif isinstance(rows, Iterator):
        sample = replace(source, table=list(islice(rows, _KEPT_RECORDS)))
        source = sample if len(sample.table) < _KEPT_RECORDS else replace(source, table=chain(sample.table, rows))
    (result,) = scan(source, [spec])
    if isinstance(result, RefusalError):
        raise _add_offers(result, sample, study)
    return result


def _add_offers(refusal: RefusalError, source: Source, study: Study) -> RefusalError:
    from harn_eval.scan.offers import Offers

    def spec_with(overrides: Overrides) -> ReadSpec:
        given = {key: value for key, value in flatten(study.model_dump()).items() if key in study.given}
        return ReadSpec.of_answers(study_from(given | overrides) if overrides else study)

    return Offers(source, spec_with).add_to(refusal)


def _refuse_unused_fit_keys(study: Study) -> None:
    fit = study.fit
    is_met = {Need.SIGNALS: bool(fit.signals), Need.SPLIT: bool(fit.signals) and not fit.paths}
    refuse_unused_keys({"fit.paths": fit.paths, "fit.share": fit.share}, is_met)


def list_paths_in_use(study: Study) -> Iterator[Path]:
    """What a run reads, and so must not replace."""
    yield from (as_local(path) for path in (study.gate.baseline, study.template) if path)
    for spec in read_specs(study).values():
        for pattern in (*spec.data.paths, *spec.data.labels):
            with suppress(RefusalError):  # Reading will say what is wrong with it.
                yield from (file.path for file in find_files([pattern]))


def read_for_run(study: Study, lock: Lock | None = None, progress: Progress | None = None) -> RunInputs:
    """Read the inputs of a run that is to be written to the study's `output`."""
    check_output(study.output_folder, list_paths_in_use(study))
    _refuse_unused_fit_keys(study)
    reader = InputReader(lock, progress)
    if not study.gate.baseline:  # That is read first, and needs the analyses.
        drawing = ["harn_eval.render.plots"] if study.figures else []
        with importing("harn_eval.workflows.evaluate", "markdown_it", *drawing):
            reader.read_files([study])
    return reader.run_inputs(study)
