"""The Python API. Bad input returns `Refused`; nothing here raises for it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from harn_eval.analyses.calibration import measure_calibration
from harn_eval.certificate.methods import get_method
from harn_eval.certificate.plan import with_locked_method
from harn_eval.certificate.selective_risk import certify_thresholds
from harn_eval.contracts.base import Refused
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.monitor import Applied, Monitor
from harn_eval.contracts.selective_risk import SelectiveRisk
from harn_eval.evaluation import Evaluation, Run, run_folder
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.report import RunInputs, analyse, refuse_invalid_test, require_confidence
from harn_eval.scan.source import make_named_sources, make_sources
from harn_eval.store.lock import read_lock
from harn_eval.study.keys import Study
from harn_eval.study.options import study_from, to_dotted_keys, validate_study
from harn_eval.study.tags import SECTIONS, with_keys
from harn_eval.workflows.inputs import InputReader

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Config keys with their values, or the path of a study.
Options = Mapping[str, Any] | str | PathLike[str] | None


def _returning_refusals(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | Refused]:
    @wraps(function)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | Refused:
        try:
            return function(*args, **kwargs)
        except RefusalError as error:
            return Refused.of(error, lambda options: f"add the options {options}")

    return attempt


def _compose_study(options: Options, keys: Mapping[str, Any]) -> Study:
    """The study that `options` gives. `keys` are dotted, and win over it."""
    if not isinstance(options, str | PathLike):
        return study_from(
            to_dotted_keys(options or {}) | dict(keys) if isinstance(options, Mapping | None) else options
        )
    from harn_eval.study.compose import compose_study

    return compose_study(as_local(options), keys)


def _study_for_rows(rows: Any, options: Options, keys: Mapping[str, Any] | None = None) -> Study:
    """The study, with `data.paths` the files that `rows` names. A table in memory names none."""
    study = _compose_study(options, keys or {})
    if study.mode != "evaluate":
        raise RefusalError("invalid_options", f"mode={study.mode} is for the command line. Remove it.")
    if rows is None:
        return study
    paths = rows if isinstance(rows, list | tuple) else [rows]
    are_paths = all(isinstance(path, str | PathLike) for path in paths)
    data = dict(study.data) | {"paths": list(paths) if are_paths else []}
    return validate_study(dict(study) | {"data": data}, given=study.given)


def _read_inputs(study: Study, rows: Any, purpose: str) -> RunInputs:
    """Read the rows for a single analysis, which checks no holdout and no baseline."""
    inputs = InputReader().run_inputs(with_keys(study, {"holdout.paths": [], "gate.baseline": None}), rows)
    require_confidence(inputs.evidence.tally, purpose)
    return inputs


@_returning_refusals
def selective_risk_report(rows: Any, options: Options) -> SelectiveRisk:
    """The certificate alone, by `bonferroni` unless a method is named. Declare its grid, or fit a score."""
    study = _study_for_rows(rows, options)
    if "method" not in study.given:
        study = with_keys(study, {"method": "bonferroni"})
    has_grid = study.fit.signals or "thresholds" in study.given
    if get_method(study).uses_grid and not has_grid:
        raise RefusalError("invalid_options", "thresholds: declare the grid, as in {'thresholds': [0.9, 0.95]}.")
    inputs = _read_inputs(study, rows, "A certificate")
    refuse_invalid_test(inputs)
    return certify_thresholds(inputs.to_certify)


@_returning_refusals
def calibration_report(rows: Any, options: Options = None) -> Calibration:
    """Calibration and ranking alone."""
    return measure_calibration(_read_inputs(_study_for_rows(rows, options), rows, "Calibration").evidence)


@_returning_refusals
def evaluate(rows: Any, options: Options = None, **keys: Any) -> Evaluation:
    """The whole report. Nothing is written until you call `write`.

    `options` holds config keys, or is the path of a study. Keys that are given by keyword win.
    """
    presets = {group: name for group, name in keys.items() if group in SECTIONS and isinstance(name, str)}
    keys = to_dotted_keys({key: value for key, value in keys.items() if key not in presets}) | presets
    baseline = ((to_dotted_keys(options) if isinstance(options, Mapping) else {}) | keys).get("gate.baseline")
    lock = read_lock(as_local(options)) if isinstance(options, str | PathLike) else None
    with run_folder(baseline) if baseline else nullcontext() as folder:
        study = _study_for_rows(
            rows, options, keys | ({"gate.baseline": str(folder)} if isinstance(folder, Path) else {})
        )
        inputs = InputReader(lock).run_inputs(with_locked_method(study, lock), rows)
    if isinstance(baseline, Evaluation) and folder and not Path(folder).exists():  # It has a name, but no place.
        inputs = replace(inputs, study=with_keys(inputs.study, {"gate.baseline": Path(folder).name}))
    evaluation = Evaluation.of(inputs, *analyse(inputs))
    if study.template:
        evaluation.to_markdown()  # A faulty template is bad input too.
    return evaluation


def _study_for_serving(mode: str, run: str | PathLike[str], options: Options) -> Study:
    study = _compose_study(options, {})
    return validate_study(dict(study) | {"mode": mode, "run": run}, given=study.given | {"mode", "run"})


@_returning_refusals
def apply(run: Run, rows: Any, options: Options = None) -> Applied:
    """Write the decisions of a run's policy on new rows, and the sheet that audits them, to the folder `output`."""
    from harn_eval.workflows import serve

    with run_folder(run) as folder:
        return serve.apply(_study_for_serving("apply", folder, options), make_sources(rows))


@_returning_refusals
def monitor(run: Run, audits: Any = (), options: Options = None) -> Monitor:
    """Whether a run's certificate still holds. `audits` are files, a table, or a dict from batch names to tables.

    The page is written only if `output` names a folder.
    """
    from harn_eval.workflows import serve

    with run_folder(run) as folder:
        study = _study_for_serving("monitor", folder, options)
        return serve.monitor(study, make_named_sources(audits), writes=bool(study.output))[0]
