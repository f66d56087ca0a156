"""A sweep on the command line: each job's study and folder, for the workflow to run."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harn_eval.cli.composed import Command
from harn_eval.paths import as_local, make_command_portable
from harn_eval.refusal import RefusalError
from harn_eval.study.file import escape_references
from harn_eval.study.keys import Study
from harn_eval.study.options import GROUPS, is_config_key
from harn_eval.study.overrides import key_of
from harn_eval.workflows.sweep import PlannedJob


def _plan_job(command: Command, number: int, varied: list[int]) -> PlannedJob:
    job, folder = command.jobs[number], str(number)
    plain = [text.lstrip("+") if key_of(text) in GROUPS or is_config_key(key_of(text)) else text for text in job]
    shown = shlex.split(make_command_portable(shlex.join(plain)))
    swept = {key_of(job[index]): shown[index].partition("=")[2].strip("'") for index in varied}
    name = ",".join(map("=".join, swept.items())).replace("/", "_")
    study: Study | RefusalError
    try:
        composition = command.compose_job(job)
        hydra_job = composition.config.hydra.job
        hydra_job.num, hydra_job.override_dirname = number, escape_references(name) or folder
        folder, study = str(composition.value("hydra.sweep.subdir")), command.study_of(composition)
        if study.mode != command.mode:
            raise RefusalError("invalid_options", f"mode={study.mode} cannot be swept. Run it alone.")
    except RefusalError as error:
        study = error
    shown = [override for override in shown if key_of(override) != "output"]
    return PlannedJob(shown, swept, study, command.arguments.command(shown), folder)


def plan_jobs(command: Command) -> tuple[list[PlannedJob], Path | None]:
    """The jobs, and the sweep's folder. With output=runs/${delta}, that is the folder that holds them all."""
    varied = [index for index, values in enumerate(zip(*command.jobs, strict=True)) if len(set(values)) > 1]
    jobs = [_plan_job(command, number, varied) for number in range(len(command.jobs))]
    outputs = {n: job.study.output for n, job in enumerate(jobs) if isinstance(job.study, Study)}
    if not outputs:
        assert isinstance(jobs[0].study, RefusalError)
        raise jobs[0].study
    output, *others = set(outputs.values())
    if not others:
        return jobs, as_local(output) if output else None
    paths, shared = {n: os.path.normpath(as_local(path or ".")) for n, path in outputs.items()}, ""
    with suppress(ValueError):  # Some are absolute, and some are not.
        shared = os.path.commonpath(list(paths.values()))
    if not shared.strip("./"):
        raise RefusalError(
            "invalid_options", "output: the jobs share no folder. Name one, as in 'output=runs/${delta}'."
        )
    for number, path in paths.items():
        subdir = "" if jobs[number].folder == str(number) else jobs[number].folder
        jobs[number] = replace(jobs[number], folder=Path(os.path.relpath(path, shared), subdir).as_posix())
    return jobs, Path(shared)
