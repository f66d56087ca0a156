"""A command line, composed: its study, or the jobs of its sweep."""

import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from harn_eval.certificate.plan import with_locked_method
from harn_eval.cli.arguments import Arguments
from harn_eval.contracts.report import Lock
from harn_eval.refusal import RefusalError
from harn_eval.store.lock import read_lock
from harn_eval.study.compose import ComposedConfig, compose, refusing_faults
from harn_eval.study.keys import Need, Study
from harn_eval.study.options import NEEDS, check_unused_keys
from harn_eval.study.overrides import find_single_values, key_of, list_jobs, parse_override
from harn_eval.study.project import PARAMS, Project

_EXAMPLE = Path(str(files("harn_eval.examples") / "digits.yaml"))
_KEPT_CONFIGS = 100


def _refusal(detail: str) -> RefusalError:
    return RefusalError("invalid_options", detail)


class Command:
    """A command line with its config composed. A command that is no sweep has one job."""

    def __init__(self, arguments: Arguments) -> None:
        flags, self.arguments = arguments.flags, arguments
        self.for_hydra = [text for text in arguments.overrides if re.match(r"hydra[./]", key_of(text))]
        self._typed = [text for text in arguments.overrides if text not in self.for_hydra]
        keys = set(map(key_of, arguments.overrides))
        if "hydra.searchpath" in keys:
            raise _refusal("hydra.searchpath would load presets unchecked. Use --config-dir FOLDER.")
        if any(re.match(r"\+*hydra/sweeper=(?!basic$)", text) for text in self.for_hydra):
            raise _refusal("A sweep's jobs must all be known before any runs. Remove hydra/sweeper.")
        if arguments.data and "data.paths" in keys:
            raise _refusal("Name the data as files or with data.paths, not both.")
        self.project = Project.of(flags.study, flags.config_dir, arguments.data)
        self.study_file = self.project.study
        # With no study and no data, the bundled example runs.
        is_bare = not (flags.study or arguments.data or keys & {"data.paths", "data", "run", "mode"} or flags.cfg)
        if not is_bare or flags.config_dir:
            self._list_jobs()
        if is_bare and not (flags.config_dir and self.compose_job(self.jobs[0]).value("data.paths")):
            self.project = replace(self.project, study=_EXAMPLE)
            self._list_jobs()
        self.for_launcher = _find_launcher_overrides(self._base.config.hydra) if self.is_sweep else []
        self.text = arguments.command(arguments.overrides, multirun=self.is_sweep)

    def _list_jobs(self) -> None:
        """Set `mode`, `is_sweep` and `jobs`. What is not swept is composed first, since it can declare a sweep."""
        multirun = self.arguments.flags.multirun
        parsed = [parse_override(text, multirun) for text in self._typed]
        swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
        fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
        self._base = compose(self.project, [*fixed, *self.for_hydra], skip_missing=True)
        self._latest, self._composed = self._base.config, dict[tuple[str, ...], ComposedConfig]()

        hydra, self.mode = self._base.config.hydra, str(self._base.value("mode")).lower()
        sweeper: Any = OmegaConf.to_container(hydra.sweeper)
        declared = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        file_asks = hydra.mode is not None and hydra.mode.name == "MULTIRUN"
        self.is_sweep = (
            multirun or (self.mode == "evaluate" and file_asks) or (self.mode == "declare" and bool(declared))
        )
        if self.is_sweep and self.mode not in ("evaluate", "declare"):
            raise _refusal(f"mode={self.mode} cannot be swept. Remove -m.")
        if self.mode == "evaluate":
            _refuse_serving_keys(parsed)

        if self.is_sweep:
            # Only -m, or a study that asks for it, makes a sweep of the commas in a text.
            typed = self._typed if multirun or file_asks else [str(override.input_line) for override in parsed]
            self.jobs = list_jobs([*declared, *typed], self.project.folders)
            return
        if swept:
            raise _refusal(f"{swept[0]} is given several values. Add -m to sweep them, or write a list: 'key=[a,b]'.")
        if OmegaConf.missing_keys(hydra.runtime.choices):
            compose(self.project, [*fixed, *self.for_hydra])  # Hydra's refusal lists the presets to choose from.
        self.jobs = [fixed]

    def compose_job(self, job: list[str]) -> ComposedConfig:
        """The job's config, which holds until that of another is asked for."""
        if not self.is_sweep:
            return self._base
        # Composing is half the time of a small job, so those that differ only in single values take turns with one.
        values = find_single_values(job, self.project)
        shape = tuple(key_of(text) if key_of(text) in values else text for text in job)
        composition = self._composed.get(shape) or compose(self.project, [*job, *self.for_hydra])
        config = composition.config
        if shape not in self._composed:
            if config.hydra.sweeper != self._base.config.hydra.sweeper:
                raise _refusal(f"A swept preset cannot set {PARAMS}. Choose that preset alone.")
            if len(self._composed) < _KEPT_CONFIGS:
                self._composed[shape] = composition
        with refusing_faults():
            for key, value in values.items():
                OmegaConf.update(config, key, value)
            config.hydra.overrides.task = job
        OmegaConf.copy_cache(self._latest, config)  # One ${now:...} for all jobs.
        self._latest = config
        OmegaConf.update(config, "hydra.job", {"num": 0, "override_dirname": ""})
        return composition

    def study_of(self, composition: ComposedConfig) -> Study:
        study = composition.study(f"With {self.study_file}: " if self.study_file else "", is_sweep=self.is_sweep)
        if self.study_file and study.mode in ("evaluate", "declare"):
            return with_locked_method(study, self.lock)
        return study

    @property
    def notes(self) -> list[str]:
        """Those of every config that has been composed so far."""
        return list(dict.fromkeys(note for each in (self._base, *self._composed.values()) for note in each.notes))

    @cached_property
    def lock(self) -> Lock | None:
        return read_lock(self.study_file) if self.study_file else None

    @cached_property
    def study(self) -> Study:
        return self.study_of(self._base)

    @property
    def output(self) -> str | None:
        """The folder in which to record a refusal, if the config names one."""
        with suppress(RefusalError):
            return output if not self.is_sweep and isinstance(output := self._base.output(), str) else None
        return None


def _find_launcher_overrides(hydra: DictConfig) -> list[str]:
    """What a launcher is to be given, from the command line and the files. Empty if the jobs run in this process."""
    launcher = hydra.runtime.choices["hydra/launcher"]
    if launcher == "basic":
        return []
    if sys.version_info >= (3, 14):
        cause = f"hydra/launcher={launcher} cannot run on Python 3.14, where Hydra 1.3 fails to start it"
        raise _refusal(f"{cause}. Use Python 3.13, or hydra/launcher=basic.")
    overrides: Any = OmegaConf.to_container(hydra.overrides.hydra)
    return [text for text in overrides if not key_of(text).startswith(("hydra.sweep", "hydra.run", "hydra.mode"))]


def _refuse_serving_keys(typed: list[Override]) -> None:
    """Refuse a typed key of another mode, since it shows that `mode` was forgotten. A study file may hold one."""
    given = {override.key_or_group: override.value() for override in typed if override.key_or_group in NEEDS}
    modes = dict.fromkeys((Need.STORED_RUN, Need.SERVING, Need.APPLY, Need.MONITOR), False)
    if refusal := check_unused_keys(given, modes):
        raise _refusal(refusal.detail)
