"""What the command line does with a composed study."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from harn_eval.cli import compose
from harn_eval.cli.arguments import Arguments, is_for_hydra, key_of
from harn_eval.cli.streams import say
from harn_eval.contracts.report import Lock
from harn_eval.refusal import RefusalError
from harn_eval.render import terminal
from harn_eval.render.text import printable
from harn_eval.sources.scan.passes import Progress
from harn_eval.store.lock import declare, read_lock
from harn_eval.study.keys import Study
from harn_eval.study.layers import Options
from harn_eval.study.types import as_local
from harn_eval.workflows import evaluate as runner

_QUIET_SECONDS = 0.5


def _say(lines: Iterable[str]) -> None:
    say("\n".join(map(printable, lines)))


@contextmanager
def _progress() -> Iterator[Progress | None]:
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


def _hydra_overrides(arguments: Arguments) -> list[str]:
    return list(filter(is_for_hydra, arguments.overrides))


def _lock(arguments: Arguments) -> Lock | None:
    return read_lock(arguments.study_file) if arguments.study_file else None


def execute(arguments: Arguments) -> int:
    flags, options, jobs = arguments.flags, compose.base_options(arguments), compose.jobs(arguments)
    if flags.cfg or flags.info or flags.hydra_help:
        from harn_eval.cli.launch import show

        overrides = compose.register(options, [] if flags.hydra_help else jobs[0])
        valued = [f"--{name}={value}" for name in ("cfg", "package", "info") if (value := getattr(flags, name))]
        switches = ["--resolve"] * flags.resolve + ["--hydra-help"] * flags.hydra_help
        with suppress(BrokenPipeError), compose.refusing_faults():
            show([*valued, *switches, *overrides, *_hydra_overrides(arguments)])
        return runner.DONE
    if flags.multirun:
        return _sweep(arguments, options, jobs)
    with compose.composing():
        study = compose.composed(options, [*jobs[0], *_hydra_overrides(arguments)], arguments)
    if study.mode != "evaluate":
        return _declare(study, arguments) if study.mode == "declare" else _verify(study)
    try:
        with _progress() as progress:
            report, folder = runner.run(study, arguments.command(arguments.overrides), _lock(arguments), progress)
    except RefusalError as error:
        error.output = study.output
        raise
    _say(terminal.run_lines(report, folder))
    return runner.exit_code(report)


def _declare(study: Study, arguments: Arguments) -> int:
    if not arguments.study_file:
        raise RefusalError("invalid_options", "mode=declare locks a study file. Run: harn-eval STUDY.yaml mode=declare")
    _say(
        [
            f"Declared: {declare(study, arguments.study_file)}",
            "Commit it before you run the study: that proves the order.",
        ]
    )
    return runner.DONE


def _verify(study: Study) -> int:
    from harn_eval.workflows.verify import verify

    if not study.run:
        raise RefusalError("invalid_options", "mode=verify needs the folder to check. Add run=FOLDER.")
    if differences := verify(as_local(study.run)):
        _say([f"{study.run} does not verify:", *(f"  {line}" for line in differences)])
        return runner.FAILED
    _say([f"Verified: {study.run} recomputes from its own tally and study."])
    return runner.DONE


def _sweep(arguments: Arguments, options: Options, jobs: list[list[str]]) -> int:
    from harn_eval.cli.launch import launch
    from harn_eval.workflows.sweep import Planned, sweep, worst_exit_code

    swept = [index for index, values in enumerate(zip(*jobs, strict=True)) if len(set(values)) > 1]
    planned, outputs = [], []
    with compose.composing():
        for overrides in jobs:
            study: Study | RefusalError
            try:
                study = compose.composed(options, overrides, arguments)
                outputs.append(study.output)
                if study.mode != "evaluate":
                    raise RefusalError("invalid_options", f"mode={study.mode} cannot be swept. Remove -m.")
            except RefusalError as error:
                study = error
            shown = [override.lstrip("+") for override in overrides if key_of(override) != "output"]
            values = {key_of(overrides[i]): overrides[i].partition("=")[2].strip("'") for i in swept}
            planned.append(Planned(shown, values, study, arguments.command(shown)))
    if not any(isinstance(job.study, Study) for job in planned):
        assert isinstance(planned[0].study, RefusalError)
        raise planned[0].study
    output = as_local(outputs[0]) if outputs[0] else None
    launcher = partial(launch, _hydra_overrides(arguments)) if _hydra_overrides(arguments) else None
    command = arguments.command(arguments.overrides, multirun=True)
    with _progress() as progress:
        summary, folder = sweep(planned, output, command, _lock(arguments), launcher, progress)
    _say(terminal.sweep_lines(summary, folder))
    for job in summary.jobs:
        if job.kind != "report":
            say(printable(f"Job {job.folder} {job.kind}: {job.detail}"), sys.stderr)
    return worst_exit_code(summary)
