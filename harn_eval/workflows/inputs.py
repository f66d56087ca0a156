"""What a study reads: its answers, the rows that it sets aside, and its baseline.

Nothing that analyses or draws is imported here, so that a run can load those while it reads.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harn_eval.certificate.fitting.idle_keys import refuse_idle_keys
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.rows.reading import joint_reading
from harn_eval.scan.files import find_files
from harn_eval.scan.passes import Progress, or_refuse, read_studies, read_table, tally_key
from harn_eval.store.folder import check_output
from harn_eval.study.keys import Study
from harn_eval.study.tags import with_keys
from harn_eval.tally.model import Tally
from harn_eval.threads import importing

if TYPE_CHECKING:
    from harn_eval.contracts.report import Lock
    from harn_eval.gate.outcome import Baseline
    from harn_eval.report import RunInputs


def _reading_others(study: Study, paths: list[str], labels: list[str]) -> Study | None:
    """The study as it reads rows that were set aside: other files, every row labelled, and groups of any size."""
    if not paths:
        return None
    files = {"data.paths": paths, "data.labels": labels, "data.unlabelled": "refuse"}
    return with_keys(study, files | {"groups": study.groups or [], "show": []})


def _set_aside(study: Study) -> tuple[Study | None, Study | None]:
    """How it reads its holdout, and its fit.paths."""
    holdout = study.holdout
    return _reading_others(study, holdout.paths, holdout.labels), _reading_others(study, study.fit.paths, [])


def readings(study: Study) -> list[Study]:
    return [study, *filter(None, _set_aside(study))]


def paths_in_use(study: Study) -> Iterator[Path]:
    """What a run reads, and so must not replace."""
    yield from (as_local(path) for path in (study.gate.baseline, study.template) if path)
    for pattern in (path for each in readings(study) for path in (*each.data.paths, *each.data.labels)):
        with suppress(RefusalError):  # Reading will say what is wrong with it.
            yield from (file.path for file in find_files([pattern]))


class InputReader:
    """Reads what studies need. What several share is read once."""

    def __init__(self, lock: Lock | None = None, progress: Progress | None = None) -> None:
        self._lock, self._progress = lock, progress
        self._baselines: dict[str, Baseline] = {}
        self._tallies: dict[str, Tally | RefusalError] = {}

    def read(self, studies: Sequence[Study]) -> None:
        self._tallies |= read_studies(
            [each for each in studies if tally_key(each) not in self._tallies], self._progress
        )

    def tally(self, study: Study, rows: Any = None) -> Tally:
        """Of the study's files, or else of `rows`, a table in memory."""
        try:
            return self._tally(study, rows)
        except RefusalError as refusal:
            # Beside a fitted score the raw one is only described. So a column that is merely named `confidence`,
            # and holds ratings, words or blanks, can be a signal like any other.
            is_optional = study.fit.signals and study.columns.confidence is None and isinstance(rows, Sized | None)
            if not is_optional or refusal.reason != "invalid_confidence":
                raise
        return self._tally(with_keys(study, {"columns.confidence": "none"}), rows)

    def _tally(self, study: Study, rows: Any) -> Tally:
        if rows is not None and not study.data.paths:
            return read_table(rows, study)
        self.read([study])
        return or_refuse(self._tallies[tally_key(study)])

    def run_inputs(self, study: Study, rows: Any = None) -> RunInputs:
        refuse_idle_keys(study)
        folder = study.gate.baseline
        if folder and folder not in self._baselines:  # Before a read that may be long.
            from harn_eval.store.run import read_baseline

            self._baselines[folder] = read_baseline(as_local(folder))
        tally = self.tally(study, rows)
        holdout, fitting = (self.tally(reading) if reading else None for reading in _set_aside(study))
        # One of the two can be a stored tally, or have other columns. A fitted score is worked out for both.
        if holdout and not study.fit.signals and joint_reading(tally.origin.reading, holdout.origin.reading) is None:
            ways = f"by {json.dumps(holdout.origin.reading)}, and the answers by {json.dumps(tally.origin.reading)}"
            remedy = "Give both the same columns; for a tally, set the keys that it was made with."
            raise RefusalError("invalid_options", f"holdout.paths: its rows are read {ways}. {remedy}")
        from harn_eval.report import RunInputs

        return RunInputs(study, tally, holdout, self._baselines.get(folder or ""), self._lock, fitting=fitting)


def refuse_overwriting(output: Path | None, studies: Sequence[Study]) -> None:
    if output:
        check_output(output, (path for study in studies for path in paths_in_use(study)))


def read_for_run(study: Study, lock: Lock | None = None, progress: Progress | None = None) -> RunInputs:
    """For a run that is to be written to the study's `output`."""
    refuse_overwriting(output_of(study), [study])
    refuse_idle_keys(study)
    reader = InputReader(lock, progress)
    if not study.gate.baseline:  # That is read first, and needs the analyses.
        with importing("harn_eval.workflows.evaluate", "markdown_it", *["harn_eval.render.plots"] * study.figures):
            reader.tally(study)
    return reader.run_inputs(study)


def output_of(study: Study) -> Path | None:
    return as_local(study.output) if study.output else None
