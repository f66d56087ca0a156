"""A sweep: its inputs read once, its jobs run anywhere, and one summary that pays for the choice among them."""

import json
import pickle
import shutil
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from polars.exceptions import PanicException

from harn_eval.certificate.plan import runs_whole_plan
from harn_eval.certificate.rounds import is_in_rounds, make_fingerprint
from harn_eval.certificate.selective_risk import describe_family
from harn_eval.contracts.base import Refused
from harn_eval.contracts.report import SWEEP, Lock, Report
from harn_eval.contracts.selective_risk import coverage_of
from harn_eval.contracts.sweep import Job, Summary, SweepPlace
from harn_eval.paths import make_command_portable
from harn_eval.refusal import RefusalError, quote
from harn_eval.render.figures import draw_sweep
from harn_eval.render.html import page_files
from harn_eval.render.page import summary_page
from harn_eval.report import RunInputs
from harn_eval.scan.scan import Progress
from harn_eval.store.folder import SUMMARY, Draft, check_output, drafting
from harn_eval.store.run import describe_failure, write_refusal
from harn_eval.study.keys import Study
from harn_eval.workflows import CRASHED, DONE, REFUSED
from harn_eval.workflows.evaluate import analyse_and_write, choose_exit_code
from harn_eval.workflows.inputs import InputReader, list_paths_in_use, read_specs

_NO_RESULT = "The job ended without a result."
_CRASHES = (Exception, PanicException)
_SUMMARY_FILES = ("summary.md", SUMMARY, "run.json", "figures")


@dataclass(frozen=True)
class PlannedJob:
    """One job as the command line gave it, before anything is read."""

    overrides: list[str]
    swept: dict[str, str]
    study: Study | RefusalError
    # The command that reproduces this job alone.
    command: str
    # Inside the sweep's folder.
    folder: str


@dataclass(frozen=True)
class Task:
    """One job, ready to run in any process that sees the same disk."""

    row: Job
    inputs: RunInputs
    command: str
    folder: Path
    home: Path

    def run(self) -> Job:
        try:
            # Of a copy, so that what is derived from the inputs, such as a fitted tally, goes when the job ends.
            report, _ = analyse_and_write(replace(self.inputs), self.folder, self.command, self.home)
        except RefusalError as error:
            return _record_refusal(self.row, error, self.folder)
        except _CRASHES as error:
            return _record_crash(self.row, error)
        return _record_report(self.row, report)


# Runs `run_stored(scratch, number)` for each number below the count, wherever and in whatever order.
Launcher = Callable[[Path, int], None]


def _record_refusal(row: Job, error: RefusalError, folder: Path) -> Job:
    refused = Refused.of(error)
    write_refusal(folder, refused)
    texts = {"detail": describe_failure(refused.reason), "message": " ".join(refused.detail.split())}
    return row.model_copy(update={"kind": "refused", "exit_code": REFUSED, **texts})


def _record_crash(row: Job, error: BaseException) -> Job:
    traceback.print_exception(error)
    name = type(error).__name__
    return row.model_copy(update={"detail": describe_failure(name), "message": f"{name}: {error}"})


def _record_report(row: Job, report: Report) -> Job:
    groups = report.sweep.groups if report.sweep else []
    targets = {group.target_error for group in report.selective_risk.groups} if report.selective_risk else set()
    unadjusted = [coverage_of(group.recommendation, group.clearing) for group in groups]

    def average(shares: list[float]) -> float | None:
        return fmean(shares, [group.rows for group in groups]) if groups else None

    fields = {
        "kind": "report",
        "exit_code": choose_exit_code(report),
        "detail": None,
        "target_error": max(targets, default=report.study["target_error"]),
        "targets_differ": len(targets) > 1,
        "delta": report.study["delta"],
        "gate": report.gate.outcome if report.gate else None,
        "exploratory": report.plan.status == "deviates",
        "withdrawn": sum(group.withdrawn for group in report.served),
        "joint_coverage": average([group.coverage for group in report.served]),
        "coverage": average(unadjusted),
        "groups": groups,
    }
    return row.model_copy(update=fields)


def _check_folders(jobs: Sequence[PlannedJob]) -> None:
    names = Counter(Path(job.folder.casefold()) for job in jobs)
    for name, count in names.items():
        is_outside = not name.parts or name.anchor or ".." in name.parts or name.parts[0].startswith(".")
        if (
            is_outside
            or name.parts[0] in _SUMMARY_FILES
            or count > 1
            or any(parent in names for parent in name.parents)
        ):
            detail = f"Each job needs a folder of its own inside the sweep's, and {quote(name)} is not one."
            raise RefusalError("invalid_options", f"{detail} Use every swept key in output or hydra.sweep.subdir.")


def _inputs_key(study: Study) -> str:
    """A key that is equal for jobs whose inputs differ only in their study."""
    fit_split = [study.fit.share, study.seed] if study.fit.signals else None  # Pseudonyms depend on it.
    return json.dumps([[spec.key for spec in read_specs(study).values()], study.gate.baseline, fit_split])


def _pickle_tasks(tasks: list[Task], scratch: Path) -> None:
    """Pickle the tasks, and each set of inputs once. The scratch folder lives only as long as this sweep."""
    stored: dict[str, int] = {}
    for number, task in enumerate(tasks):
        owner = stored.setdefault(_inputs_key(task.inputs.study), number)
        if owner == number:
            (scratch / f"{number}.inputs").write_bytes(pickle.dumps(task.inputs))
        fields = (owner, task.inputs.study, task.row, task.command, task.folder, task.home)
        (scratch / f"{number}.task").write_bytes(pickle.dumps(fields))


def run_pickled_task(scratch: Path, number: int) -> None:
    result, partial = scratch / f"{number}.result", scratch / f"{number}.partial"
    if result.exists():  # A launcher may try the jobs again after it lost a worker.
        return
    owner, study, row, *rest = pickle.loads((scratch / f"{number}.task").read_bytes())
    inputs = pickle.loads((scratch / f"{owner}.inputs").read_bytes())
    partial.write_bytes(pickle.dumps(Task(row, replace(inputs, study=study), *rest).run()))
    partial.replace(result)


def _launch(tasks: list[Task], launcher: Launcher, scratch: Path) -> list[Job]:
    scratch.mkdir(mode=0o700)
    _pickle_tasks(tasks, scratch)
    launcher(scratch, len(tasks))
    results = [scratch / f"{number}.result" for number in range(len(tasks))]
    rows = [
        pickle.loads(path.read_bytes()) if path.exists() else task.row
        for task, path in zip(tasks, results, strict=True)
    ]
    lost = [scratch.parent / row.folder for row in rows if row.kind == "crashed"]
    for leftover in (scratch, *lost, *scratch.parent.rglob(".partial-*")):
        shutil.rmtree(leftover, ignore_errors=True)
    return rows


def _prepare_tasks(jobs: Sequence[PlannedJob], reader: InputReader, draft: Draft) -> tuple[list[Task], list[Job], int]:
    """Return the jobs that can run, the rows of those that cannot, and the number of families of tests."""
    tasks, failed, families = [], [], set()
    shared: dict[str, RunInputs] = {}
    for job in jobs:
        folder = (draft.path / job.folder).absolute()
        # A job counts as crashed until it says otherwise, since its process can be killed.
        row = Job(
            overrides=job.overrides,
            swept=job.swept,
            folder=job.folder,
            kind="crashed",
            exit_code=CRASHED,
            detail=_NO_RESULT,
        )
        try:
            if isinstance(job.study, RefusalError):
                raise job.study
            inputs = reader.run_inputs(job.study)
            # Pseudonyms are made in a copy of the tally, and jobs that read the same rows need only one.
            inputs = replace(shared.setdefault(_inputs_key(job.study), inputs), study=inputs.study)
            families.add(describe_family(replace(inputs).evidence))
            tasks.append(Task(row, inputs, job.command, folder, (draft.folder / job.folder).absolute()))
        except RefusalError as error:
            failed.append(_record_refusal(row, error, folder))
        except _CRASHES as error:
            failed.append(_record_crash(row, error))
    return tasks, failed, len(families)


def sweep(
    jobs: Sequence[PlannedJob],
    output: Path | None,
    command: str,
    lock: Lock | None = None,
    launcher: Launcher | None = None,
    progress: Progress | None = None,
) -> tuple[Summary, Path]:
    studies = [job.study for job in jobs if isinstance(job.study, Study)]
    _check_folders(jobs)
    check_output(output, (path for study in studies for path in list_paths_in_use(study)), "sweep")
    reader = InputReader(lock, progress)
    with suppress(*_CRASHES):  # Each job then reads for itself, and the crash is the row of the one that causes it.
        reader.read_files(studies)
    with drafting(output) as draft:
        tasks, failed, families = _prepare_tasks(jobs, reader, draft)
        whole_plan = bool(lock and SWEEP in lock.choices and runs_whole_plan(studies, lock))
        # A declared job that could not run is paid for too, or withholding its file would be a way to pick.
        count = families + (len(studies) - len(tasks) if whole_plan else 0)
        has_rounds = any(is_in_rounds(task.inputs.tally) for task in tasks)
        mark = make_fingerprint([task.inputs.evidence for task in tasks]) if has_rounds else None
        place = SweepPlace(jobs=len(jobs), families=count, whole_plan=whole_plan, mark=mark)
        tasks = [replace(task, inputs=replace(task.inputs, sweep=place)) for task in tasks]
        if launcher and tasks:
            ran = _launch(tasks, launcher, draft.path.absolute() / ".scratch")
        else:
            ran = [task.run() for task in tasks]
        rows = {row.folder: row for row in (*failed, *ran)}
        ordered = [rows[job.folder] for job in jobs]
        delta = max((task.inputs.study.delta for task in tasks), default=None)
        summary = Summary(families=count, delta=delta, jobs=ordered)
        has_figure = any(study.figures for study in studies) and any(row.groups for row in ordered)
        figures = {"figures/coverage.svg": draw_sweep(summary)} if has_figure else {}
        markdown = summary_page(summary, make_command_portable(command), has_figure)
        for name, content in page_files("summary", markdown, "Sweep", figures).items():
            draft.write(name, content)
        draft.write_json(SUMMARY, summary)
        draft.failures = [row.failure for row in ordered if row.kind != "report"]
    return summary, draft.folder


def worst_exit_code(summary: Summary) -> int:
    return min((job.exit_code for job in summary.jobs if job.exit_code != DONE), default=DONE)
