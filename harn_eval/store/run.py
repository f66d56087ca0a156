"""The files of a run folder: writing them, and reading a run back."""

import json
import os
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.fitting.fitted import rescore_errors
from harn_eval.certificate.fitting.score import score_tally
from harn_eval.certificate.fitting.split import split
from harn_eval.contracts.base import Refused, by_key, read_stored
from harn_eval.contracts.policy import POLICY, PolicyFile
from harn_eval.contracts.report import Lock, Report, build_policy
from harn_eval.contracts.rows import json_parts
from harn_eval.contracts.sweep import SweepPlace
from harn_eval.formats.chunks import STANDARD_INPUT
from harn_eval.gate.outcome import Baseline
from harn_eval.hashing import start_hashing
from harn_eval.paths import as_local, make_command_portable, make_portable, make_relative
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.render.figures import draw_figures, figure_file
from harn_eval.render.html import html_page
from harn_eval.render.page import gate_comment, page
from harn_eval.render.tables import ERRORS_FILE, table_files
from harn_eval.replacement import recover_interrupted_write
from harn_eval.report import RunInputs
from harn_eval.safe_csv import as_csv
from harn_eval.store.folder import LABEL_NEXT, MANIFEST, TALLY, Draft, drafting, find_changed_files, read_manifest
from harn_eval.study.file import as_yaml, read_yaml, unescape_references
from harn_eval.study.options import restore_study
from harn_eval.study.tags import with_paths
from harn_eval.tally.parquet import read_tally, write_tally

REPORT, PAGE, STUDY = "report.json", "report.md", "study.yaml"
HOLDOUT, BASELINE, BASELINE_POLICY = "holdout.parquet", "baseline.parquet", "baseline_policy.json"
STUDY_LOCK, HTML_PAGE, GATE_PAGE, FITTING = "study.lock.json", "report.html", "gate.md", "fitting.parquet"
# Indentation would double a large report, which only programs read.
_INDENTED_GROUPS = 4


def write_inputs(draft: Draft, inputs: RunInputs, home: Path) -> None:
    """Write all that the report is a function of, and the list of errors.

    `home` is where the folder will stand, since the study's relative paths start from there.
    """
    draft.write(STUDY, as_yaml(_describe_study(inputs, home)))
    write_tally(inputs.tally, draft.path / TALLY)
    start_hashing([draft.path / TALLY])  # For the manifest.
    if inputs.tally.list_errors and (inputs.tally.has_confidence or inputs.study.fit.signals):
        wrong_rows, fitted = inputs.tally.list_errors(), inputs.fitted
        listed_errors = rescore_errors(wrong_rows, inputs.tally, fitted.evidence.scores) if fitted else wrong_rows
        draft.write(ERRORS_FILE, as_csv(listed_errors))
    if inputs.holdout:
        write_tally(inputs.holdout, draft.path / HOLDOUT)
    if inputs.fitting:
        write_tally(inputs.fitting, draft.path / FITTING)
    if inputs.baseline:
        write_tally(inputs.baseline.tally, draft.path / BASELINE)
        draft.write_json(BASELINE_POLICY, inputs.baseline.policy)
    if inputs.lock:  # Beside the study, so that running that again gives the same plan.
        draft.write_json(STUDY_LOCK, inputs.lock)
    draft.notes["lock"] = inputs.lock.model_dump() if inputs.lock else None
    draft.notes["sweep"] = inputs.sweep.model_dump() if inputs.sweep else None


def write_results(draft: Draft, report: Report, to_label: pl.DataFrame | None, command: str) -> None:
    indent = 1 if len(report.accounting.groups) <= _INDENTED_GROUPS else None
    stored = report.model_copy(update={"study": with_paths(report.study, make_portable)})
    with (draft.path / REPORT).open("wb") as file:
        file.writelines(json_parts(stored, indent))
        file.write(b"\n")
    command = draft.notes["command"] = make_command_portable(command)
    draft.notes["date"] = date.today().isoformat()
    markdown, figures = page(report, command), {figure_file(name): svg for name, svg in draw_figures(report).items()}
    for name, content in {PAGE: markdown, HTML_PAGE: html_page(markdown, report.title, figures), **figures}.items():
        draft.write(name, content)
    for name, table in table_files(report).items():
        draft.write(name, table)
    if report.selective_risk:
        draft.write_json(POLICY, build_policy(report))
    if report.gate:
        draft.write(GATE_PAGE, gate_comment(report))
    if to_label is not None:
        draft.write(LABEL_NEXT, as_csv(to_label))


def _describe_study(inputs: RunInputs, folder: Path) -> dict[str, Any]:
    """The study with paths that start from the folder. Rows that are out of its reach are read from its tallies."""
    options: dict[str, Any] = inputs.study.model_dump()
    options |= {"output": None, "execution": {"scheduler": None}}
    for section, stored in (("data", TALLY), ("holdout", HOLDOUT), ("fit", FITTING)):
        paths = options[section]["paths"]
        is_in_reach = all(path != STANDARD_INPUT and make_relative(path, folder) for path in paths)
        # The stored pseudonyms match both the run's rows and its tally, where the original files match only the rows.
        needs_pseudonyms = paths and section != "data" and inputs.tally.origin.pseudonym_key
        if needs_pseudonyms or not is_in_reach:
            options[section]["paths"] = [str(folder.resolve() / stored)]
    return with_paths(options, lambda path: (path != STANDARD_INPUT and make_relative(path, folder)) or Path(path).name)


def write_refusal(output: Path, refused: Refused) -> None:
    """Store that the input was refused, without the message, which can quote a cell. It never replaces a result."""
    with drafting(output) as draft:
        draft.write_json(REPORT, refused.model_copy(update={"detail": describe_failure(refused.reason)}))


def describe_failure(reason: str) -> str:
    return f"{reason}. The message was printed on the terminal, and is not stored since it may quote the data."


class RunFolder:
    """The folder of a finished run, opened for reading. `key` is the config key that named it, for messages."""

    def __init__(self, path: str | os.PathLike[str], key: str) -> None:
        self.path, self._key = recover_interrupted_write(as_local(path)), key
        remedy = "Name the folder that a finished run wrote; in a sweep, that of one job."
        if not os.path.isdir(self.path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            raise RefusalError("missing_run", f"{key}: there is no folder {self.path}. {remedy}")
        manifest = read_manifest(self.path)
        if not manifest or TALLY not in manifest["files"]:
            raise RefusalError("damaged_run", f"{key}: {self.path} has no {MANIFEST} of a finished run. {remedy}")
        self.manifest = manifest
        self.files: list[str] = list(manifest["files"])
        self.release: str = manifest.get("harn_eval", "")

    def refuse_edited(self, names: list[str], remedy: str) -> None:
        if changed := find_changed_files(self.path, self.manifest, names):
            detail = f"{self._key}: in {self.path}, {quote_all(changed)} is missing or edited. {remedy}"
            raise RefusalError("damaged_run", detail)

    @cached_property
    def report(self) -> dict[str, Any]:
        """Its report.json, as the release that wrote it had it."""
        return dict(json.loads((self.path / REPORT).read_bytes()))

    def read_inputs(self) -> RunInputs:
        remedy = "Restore the folder."
        study = restore_study(unescape_references(read_yaml(self.path / STUDY)), self.path / STUDY)
        try:
            lock = Lock.model_validate(self.manifest["lock"]) if self.manifest["lock"] else None
            sweep = SweepPlace.model_validate(self.manifest["sweep"]) if self.manifest["sweep"] else None
        except (ValidationError, KeyError):
            raise RefusalError("damaged_run", f"{self.path / MANIFEST}: the file is damaged. {remedy}") from None
        names = [name for name in (BASELINE, HOLDOUT, FITTING, TALLY) if name in self.files]
        tallies = {name: read_tally(self.path / name, as_written=True) for name in names}
        baseline = None
        if BASELINE in tallies:
            baseline = Baseline(read_stored(PolicyFile, self.path / BASELINE_POLICY, remedy), tallies[BASELINE])
        return RunInputs(study, tallies[TALLY], tallies.get(HOLDOUT), baseline, lock, sweep, tallies.get(FITTING))


def read_baseline(folder: str) -> Baseline:
    run, remedy = RunFolder(folder, "gate.baseline"), "Restore the folder, or run the baseline again."
    tally = read_tally(run.path / TALLY)
    run.refuse_edited([TALLY, POLICY, REPORT], remedy)
    is_by_credit = tally.is_graded and run.report["study"]["columns"]["credit"]
    served = read_stored(PolicyFile, run.path / POLICY, remedy)
    if served.fit:  # Its figures were of its certifying rows, under its fitted score.
        study = restore_study(run.report["study"], run.path / REPORT)
        rows = tally if study.fit.paths else split(Evidence(tally, study)).certifying.without_unused_names()
        tally = score_tally(rows, by_key(served.fit.groups))
    return Baseline(served, tally, run.report["study"]["credit_range"] if is_by_credit else None)
