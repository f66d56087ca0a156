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
from omegaconf import OmegaConf

from harn_eval.cli.arguments import Arguments
from harn_eval.contracts.report import Lock
from harn_eval.refusal import RefusalError
from harn_eval.store.lock import read_lock
from harn_eval.study.compose import ComposedConfig, compose, refusing_faults
from harn_eval.study.keys import Need, Study
from harn_eval.study.needs import NEEDS, unused_keys_refusal
from harn_eval.study.overrides import find_single_values, key_of, list_jobs, parse_override
from harn_eval.study.project import PARAMS, Project

_EXAMPLE = Path(str(files("harn_eval.examples") / "digits.yaml"))
_KEPT_CONFIGS = 100


def _refusal(detail: str) -> RefusalError:
    return RefusalError("invalid_options", detail)


class Command:
    def __init__(self, arguments: Arguments) -> None:
        flags, self.arguments = arguments.flags, arguments
        self._typed = [text for text in arguments.overrides if not re.match(r"hydra[./]", key_of(text))]
        hydra = self.for_hydra = [text for text in arguments.overrides if text not in self._typed]
        if "hydra.searchpath" in map(key_of, hydra):
            raise _refusal("hydra.searchpath would load presets unchecked. Use --config-dir FOLDER.")
        if any(re.match(r"\+*hydra/sweeper=(?!basic$)", text) for text in hydra):
            raise _refusal("A sweep's jobs must all be known before any runs. Remove hydra/sweeper.")
        keys = set(map(key_of, self._typed))
        if arguments.data and "data.paths" in keys:
            raise _refusal("Name the data as files or with data.paths, not both.")
        self.project = Project.of(flags.study, flags.config_dir, arguments.data)
        self.study_file = self.project.study
        # With no study and no data, the bundled example runs.
        is_bare = not (flags.study or arguments.data or keys & {"data.paths", "data", "run", "mode"} or flags.cfg)
        if not is_bare or flags.config_dir:
            self._plan()
        if is_bare and not (flags.config_dir and self.compose_job(self.jobs[0]).value("data.paths")):
            self.project = replace(self.project, study=_EXAMPLE)
            self._plan()
        self.text = arguments.command(arguments.overrides, multirun=self.is_sweep)

    def _plan(self) -> None:
        """What is not swept is composed first, since it can declare a sweep."""
        multirun = self.arguments.flags.multirun
        parsed = [parse_override(text, multirun) for text in self._typed]
        swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
        fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
        self._base = compose(self.project, [*fixed, *self.for_hydra], skip_missing=True)
        hydra, mode = self._base.config.hydra, str(self._base.value("mode")).lower()
        declared: Any = OmegaConf.to_container(hydra.sweeper)
        params = [f"{key}={value}" for key, value in (declared.get("params") or {}).items()]
        is_multirun = hydra.mode is not None and hydra.mode.name == "MULTIRUN"
        self.is_sweep = multirun or (mode == "evaluate" and is_multirun) or (mode == "declare" and bool(params))
        if self.is_sweep and mode not in ("evaluate", "declare"):
            raise _refusal(f"mode={mode} cannot be swept. Remove -m.")
        if mode == "evaluate":
            _refuse_serving_keys(parsed)
        if swept and not self.is_sweep:
            raise _refusal(f"{swept[0]} is given several values. Add -m to sweep them, or write a list: 'key=[a,b]'.")
        # Only -m, or a study that asks for it, makes a sweep of the commas in a text.
        typed = self._typed if multirun or is_multirun else [str(override.input_line) for override in parsed]
        self.jobs = list_jobs([*params, *typed], self.project.folders) if self.is_sweep else [fixed]
        self.mode = mode
        ours = ("hydra.sweep", "hydra.run", "hydra.mode")
        applied: Any = OmegaConf.to_container(hydra.overrides.hydra)  # With those that the files come to.
        launcher = hydra.runtime.choices["hydra/launcher"] if self.is_sweep else "basic"
        if launcher != "basic" and sys.version_info >= (3, 14):
            cause = f"hydra/launcher={launcher} cannot run on Python 3.14, where Hydra 1.3 fails to start it"
            raise _refusal(f"{cause}. Use Python 3.13, or hydra/launcher=basic.")
        self.for_launcher = [text for text in applied if launcher != "basic" and not key_of(text).startswith(ours)]
        self._composed: dict[tuple[str, ...], ComposedConfig] = {}
        self._latest = self._base.config
        if not self.is_sweep and OmegaConf.missing_keys(hydra.runtime.choices):
            compose(self.project, [*fixed, *self.for_hydra])  # Hydra's refusal lists the presets to choose from.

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
            from harn_eval.certificate.plan import with_locked_method

            return with_locked_method(study, self.lock)
        return study

    @cached_property
    def lock(self) -> Lock | None:
        return read_lock(self.study_file) if self.study_file else None

    @cached_property
    def study(self) -> Study:
        return self.study_of(self._base)

    @property
    def output(self) -> str | None:
        """Where a refusal goes."""
        with suppress(RefusalError):
            return output if not self.is_sweep and isinstance(output := self._base.output(), str) else None
        return None


def _refuse_serving_keys(typed: list[Override]) -> None:
    """A study file may hold these for later. Typed, they show that the mode was forgotten."""
    given = {override.key_or_group: override.value() for override in typed if override.key_or_group in NEEDS}
    modes = dict.fromkeys((Need.STORED_RUN, Need.SERVING, Need.APPLY, Need.MONITOR), False)
    if refusal := unused_keys_refusal(given, modes):
        raise _refusal(refusal.detail)
