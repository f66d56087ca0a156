"""What the command line does with a composed study."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template

from harn_eval.cli.arguments import Arguments
from harn_eval.cli.composed import Command
from harn_eval.cli.streams import print_message, print_result
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError, as_override
from harn_eval.render.text import printable
from harn_eval.scan.scan import Progress
from harn_eval.scan.source import make_sources
from harn_eval.store.lock import declare
from harn_eval.study.compose import CONFIG_NAME, get_loader, refusing_faults, register
from harn_eval.study.tags import PATH_KEYS
from harn_eval.workflows import DONE, FAILED
from harn_eval.workflows.inputs import read_for_run

_QUIET_SECONDS = 0.5


def _print_lines(lines: Iterable[str]) -> None:
    print_message("\n".join(map(printable, lines)))


@contextmanager
def _showing_progress() -> Iterator[Progress | None]:
    """One line that rewrites itself, on a terminal, once a read has taken a while."""
    started = time.monotonic()

    def show(done: int, size: int) -> None:
        if time.monotonic() - started > _QUIET_SECONDS:
            print(f"\rReading {done / 1e6:,.0f} of {size / 1e6:,.0f} MB", end="", file=sys.stderr, flush=True)

    try:
        yield show if sys.stderr.isatty() else None
    finally:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _evaluate(command: Command) -> int:
    if command.is_sweep:
        return _sweep(command)
    with _showing_progress() as progress:
        inputs = read_for_run(command.study, command.lock, progress)
    from harn_eval.render import terminal
    from harn_eval.workflows.evaluate import analyse_and_write, choose_exit_code

    report, folder = analyse_and_write(inputs, command.study.output_folder, command.text)
    _print_lines(terminal.run_lines(report, folder))
    return choose_exit_code(report)


def _sweep(command: Command) -> int:
    from harn_eval.cli.launch import launch
    from harn_eval.cli.sweep import plan_jobs
    from harn_eval.render import terminal
    from harn_eval.workflows.sweep import sweep, worst_exit_code

    launcher = partial(launch, command.for_launcher) if command.for_launcher else None
    with _showing_progress() as progress:
        summary, folder = sweep(*plan_jobs(command), command.text, command.lock, launcher, progress)
    _print_lines(terminal.sweep_lines(summary, folder))
    for job in summary.jobs:
        if job.kind != "report":
            print_message(printable(job.failure), sys.stderr)
    return worst_exit_code(summary)


def _declare(command: Command) -> int:
    if not command.study_file:
        raise RefusalError("invalid_options", "mode=declare locks a study file. Run: harn-eval STUDY.yaml mode=declare")
    studies = [command.study_of(command.compose_job(job)) for job in command.jobs]
    sweep = f", a sweep of {len(studies):,} jobs. Run it with -m." if len(studies) > 1 else ""
    path = declare(studies, command.study_file)
    _print_lines([f"Declared: {path}{sweep}", "Commit it before you run the study: that proves the order."])
    if revision := studies[0].model_revision:
        remedy = "For one that holds for every revision, delete the lock and declare with model_revision=''."
        _print_lines([f"The plan is for the model revision {revision} alone. {remedy}"])
    return DONE


def _verify(command: Command) -> int:
    from harn_eval.workflows.verify import verify

    study = command.study
    if not study.run:
        raise RefusalError("invalid_options", "mode=verify needs the folder to check. Add run=FOLDER.")
    differences, unchecked = verify(as_local(study.run))
    if differences:
        _print_lines([f"{study.run} does not verify:", *(f"  {line}" for line in differences)])
        return FAILED
    lines = [f"Verified: {study.run} recomputes from its own tally and study."]
    if unchecked:
        lines += ["Not recomputed, and checked only by the hash of its file:", *(f"  {line}" for line in unchecked)]
    _print_lines(lines)
    return DONE


def _apply(command: Command) -> int:
    from harn_eval.render.terminal import applied_lines
    from harn_eval.workflows.serve import apply

    _print_lines(applied_lines(apply(command.study, make_sources(command.study.data.paths))))
    return DONE


def _monitor(command: Command) -> int:
    from harn_eval.render.monitor import verdict
    from harn_eval.workflows.serve import PAGE, monitor

    result, folder = monitor(command.study, make_sources(command.study.data.paths))
    _print_lines([verdict(result), *result.notes, f"Page: {folder and folder / PAGE}"])
    return FAILED if result.outcome == "alarm" else DONE


def _index(command: Command) -> int:
    from harn_eval.render.terminal import index_lines
    from harn_eval.workflows.index import write_index

    _print_lines(index_lines(write_index(command.study)))
    return DONE


_MODES: dict[str, Callable[[Command], int]] = {
    "evaluate": _evaluate,
    "declare": _declare,
    "verify": _verify,
    "apply": _apply,
    "monitor": _monitor,
    "index": _index,
}


def _describe_config(command: Command) -> str:
    """What Hydra prints for --cfg and --info. In a sweep, that is of the first job."""
    from hydra._internal.hydra import Hydra

    flags, hydra = command.arguments.flags, Hydra("harn-eval", get_loader())
    job, paths = command.jobs[0], []
    with suppress(RefusalError):  # A config with a `???` in it can still be shown.
        composition = command.compose_job(job)
        moved = [key for key in PATH_KEYS if composition.folders.get(key, Path()) != Path()]
        paths = [as_override(key, composition.value(key)) for key in moved]
    with redirect_stdout(io.StringIO()) as text, refusing_faults():
        overrides = register(command.project, [*job, *paths, *command.for_hydra], packed=False).overrides
        if flags.cfg:
            hydra.show_cfg(CONFIG_NAME, overrides, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, CONFIG_NAME, overrides)
    return text.getvalue().removesuffix("\n")


def execute(arguments: Arguments) -> int:
    if arguments.flags.hydra_help:
        text = Template(files("harn_eval.cli").joinpath("hydra_help.txt").read_text("utf-8").rstrip())
        return print_result(text.safe_substitute(launchers=", ".join(get_loader().get_group_options("hydra/launcher"))))
    command = Command(arguments)
    if arguments.flags.cfg or arguments.flags.info:
        return print_result(_describe_config(command))
    try:
        code = _MODES[command.mode if command.is_sweep else command.study.mode](command)
    except RefusalError as error:
        error.output = error.output or command.output
        raise
    for note in command.notes:
        _print_lines([f"Note: {note}"])
    return code
