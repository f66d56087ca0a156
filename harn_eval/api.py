"""The Python API. Bad input returns `Refused`; nothing here raises for it."""

from collections.abc import Callable, Mapping
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import polars as pl
from pydantic import PrivateAttr

from harn_eval.analyses.calibration import calibration
from harn_eval.analyses.risk_coverage import full_curves
from harn_eval.certificate.methods import method_of
from harn_eval.certificate.selective_risk import selective_risk
from harn_eval.contracts.base import Refused
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.monitor import Applied, Monitor
from harn_eval.contracts.report import Report
from harn_eval.contracts.selective_risk import SelectiveRisk
from harn_eval.paths import as_local
from harn_eval.policy.build import policy
from harn_eval.policy.load import Policy
from harn_eval.refusal import RefusalError
from harn_eval.render.figures import draw_figures
from harn_eval.render.html import data_address
from harn_eval.render.page import page
from harn_eval.render.text import plural
from harn_eval.report import RunInputs, analyse, refuse_invalid_test, require_confidence
from harn_eval.scan.source import named_sources_of, sources_of
from harn_eval.study.keys import Study
from harn_eval.study.layers import study_from, validated
from harn_eval.study.tags import with_keys
from harn_eval.workflows.evaluate import write_run
from harn_eval.workflows.inputs import InputReader, refuse_overwriting

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Run inside the folder that `write` made.
_COMMAND = "harn-eval study.yaml tally.parquet"


class Evaluation(Report):
    """A report that can also be shown, saved and served."""

    _inputs: RunInputs = PrivateAttr()
    _to_label: pl.DataFrame | None = PrivateAttr()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and dict(self) == dict(other)

    def __repr__(self) -> str:
        return f"<Evaluation {self.title!r}, {plural(len(self.accounting.groups), 'group')}, {self.report_digest[:19]}>"

    __str__ = __repr__

    def to_markdown(self) -> str:
        """The page, with links to the figures that `write` saves."""
        return page(self, _COMMAND)

    def _repr_markdown_(self) -> str:
        return page(self, _COMMAND, {name: data_address(svg) for name, svg in draw_figures(self).items()})

    def write(self, folder: str | PathLike[str] | None = None) -> Path:
        """Save the run folder and return its path. Raises `RefusalError` where that would lose something."""
        named = folder or self._inputs.study.output
        output = as_local(named) if named else None
        refuse_overwriting(output, [self._inputs.study])
        return write_run(self._inputs, output, _COMMAND, analysed=(self, self._to_label))[1]

    def curves(self) -> pl.DataFrame:
        """The whole risk-coverage curves: one row for each group, selector and distinct value."""
        if self.risk_coverage is None:
            raise RefusalError("missing_label", "Curves need every label, and some are pending.")
        return full_curves(self._inputs.evidence)

    def label_next(self) -> pl.DataFrame:
        """The rows of label_next.csv. Empty once more labels cannot help."""
        return pl.DataFrame() if self._to_label is None else self._to_label

    def policy(self) -> Policy:
        require_confidence(self._inputs.evidence.tally, "A policy")
        return Policy(**dict(policy(self)))


def _returning_refusals(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | Refused]:
    @wraps(function)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | Refused:
        try:
            return function(*args, **kwargs)
        except RefusalError as error:
            return Refused.of(error, lambda options: f"add the options {options}")

    return attempt


def _study(rows: Any, options: Mapping[str, Any] | None) -> Study:
    """The study, with `data.paths` the files that `rows` names. A table in memory names none."""
    study = study_from(options)
    if study.mode != "evaluate":
        raise RefusalError("invalid_options", f"mode={study.mode} is for the command line. Remove it.")
    if rows is None:
        return study
    paths = rows if isinstance(rows, list | tuple) else [rows]
    are_paths = all(isinstance(path, str | PathLike) for path in paths)
    data = dict(study.data) | {"paths": list(paths) if are_paths else []}
    return validated(dict(study) | {"data": data}, given=study.given)


def _inputs(study: Study, rows: Any, purpose: str) -> RunInputs:
    """With no holdout and no baseline, which these calls do not check."""
    inputs = InputReader().run_inputs(with_keys(study, {"holdout.paths": [], "gate.baseline": None}), rows)
    require_confidence(inputs.evidence.tally, purpose)
    return inputs


@_returning_refusals
def selective_risk_report(rows: Any, options: Mapping[str, Any]) -> SelectiveRisk:
    """The certificate alone, by `bonferroni` unless a method is named. Declare its grid, or fit a score."""
    study = _study(rows, options)
    if "method" not in study.given:
        study = with_keys(study, {"method": "bonferroni"})
    has_grid = study.fit.signals or "thresholds" in study.given
    if method_of(study).uses_grid and not has_grid:
        raise RefusalError("invalid_options", "thresholds: declare the grid, as in {'thresholds': [0.9, 0.95]}.")
    inputs = _inputs(study, rows, "A certificate")
    refuse_invalid_test(inputs)
    return selective_risk(inputs.evidence)


@_returning_refusals
def calibration_report(rows: Any, options: Mapping[str, Any] | None = None) -> Calibration:
    """Calibration and ranking alone."""
    return calibration(_inputs(_study(rows, options), rows, "Calibration").evidence)


@_returning_refusals
def evaluate(rows: Any, options: Mapping[str, Any] | None = None) -> Evaluation:
    """The whole report. Nothing is written until you call `write`."""
    study = _study(rows, options)
    inputs = InputReader().run_inputs(study, rows)
    report, to_label = analyse(inputs)
    evaluation = Evaluation.model_construct(**dict(report))
    evaluation._inputs, evaluation._to_label = inputs, to_label
    if study.template:
        evaluation.to_markdown()  # A faulty template is bad input too.
    return evaluation


def _serving_study(mode: str, run: str | PathLike[str], options: Mapping[str, Any] | None) -> Study:
    study = study_from(options)
    return validated(dict(study) | {"mode": mode, "run": run}, given=study.given | {"mode", "run"})


@_returning_refusals
def apply(run: str | PathLike[str], rows: Any, options: Mapping[str, Any] | None = None) -> Applied:
    """Write the decisions of a run's policy on new rows, and the sheet that audits them, to the folder `output`."""
    from harn_eval.workflows.apply import apply

    return apply(_serving_study("apply", run, options), sources_of(rows))


@_returning_refusals
def monitor(run: str | PathLike[str], audits: Any = (), options: Mapping[str, Any] | None = None) -> Monitor:
    """Whether a run's certificate still holds. `audits` are files, a table, or a dict from batch names to tables.

    The page is written only if `output` names a folder.
    """
    from harn_eval.workflows.monitor import monitor

    study = _serving_study("monitor", run, options)
    return monitor(study, named_sources_of(audits), writes=bool(study.output))[0]
