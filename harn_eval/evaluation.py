"""A run's result in Python: a report that can also be shown, saved, loaded and served."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from pydantic import PrivateAttr, ValidationError

from harn_eval.analyses.risk_coverage import tabulate_full_curves
from harn_eval.contracts.base import by_key, identity, share
from harn_eval.contracts.policy import POLICY, PolicyGroup
from harn_eval.contracts.report import Report, build_policy
from harn_eval.contracts.selective_risk import CertifiedGroup, Threshold
from harn_eval.paths import as_local
from harn_eval.policy.load import Policy, load_policy
from harn_eval.refusal import RefusalError
from harn_eval.render.page import gate_comment, page
from harn_eval.render.text import plural
from harn_eval.report import RunInputs, analyse, require_confidence
from harn_eval.store.folder import LABEL_NEXT, check_output
from harn_eval.store.run import RunFolder
from harn_eval.version import VERSION
from harn_eval.workflows.evaluate import analyse_and_write
from harn_eval.workflows.inputs import list_paths_in_use

# Run inside the folder that `write` made.
_COMMAND = "harn-eval study.yaml tally.parquet"
_WHAT_NEXT = "`summary()` gives the figures as a table, and `write()` saves the whole page and the policy."
_FIGURES = ("threshold", "coverage", "error", "error_upper_bound", "accuracy", "ece", "auroc")
_MISS_FIGURES = ("clear_below", "miss_rate")


class Evaluation(Report):
    """A report that can also be shown, saved and served."""

    _inputs: RunInputs = PrivateAttr()
    _to_label: pl.DataFrame | None = PrivateAttr()
    # Of a stored run: its policy as it was stored, and the release that wrote it.
    _policy: Policy | None = PrivateAttr(None)
    _release: str = PrivateAttr(VERSION)

    @classmethod
    def of(cls, inputs: RunInputs, report: Report, to_label: pl.DataFrame | None) -> "Evaluation":
        evaluation = cls.model_construct(**dict(report))
        evaluation._inputs, evaluation._to_label = inputs, to_label
        return evaluation

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and dict(self) == dict(other)

    def __repr__(self) -> str:
        return f"<Evaluation {self.title!r}, {plural(len(self.accounting.groups), 'group')}, {self.report_digest[:19]}>"

    __str__ = __repr__

    def to_markdown(self) -> str:
        """The page, with links to the figures that `write` saves."""
        return page(self, _COMMAND)

    def _repr_markdown_(self) -> str:
        """What a notebook shows: the page down to its first section, with no figure, and the gate."""
        first_screen = page(self, _COMMAND, {}).partition("\n## ")[0]
        return "\n\n".join([first_screen.strip(), *([gate_comment(self)] if self.gate else []), _WHAT_NEXT])

    def summary(self) -> pl.DataFrame:
        """One row for each group, with the threshold that the policy serves. What is not certified is null.

        Under `target_miss`, `threshold` and `error` are those of the flags, and `clear_below` and `miss_rate` follow.
        """
        columns = _FIGURES + _MISS_FIGURES if self.study.get("target_miss") else _FIGURES
        events = by_key(self.events.groups if self.events else [])
        served = by_key(self.served)
        certified = by_key(self.selective_risk.groups if self.selective_risk else [])
        calibrated = by_key(self.calibration.groups if self.calibration else [])
        keys, rows = [group.key for group in self.accounting.groups], []
        for key in map(identity, keys):
            row = _describe_threshold(served[key], certified[key]) if key in served and key in certified else {}
            if group := calibrated.get(key):
                row |= {"accuracy": group.accuracy, "ece": group.expected_calibration_error, "auroc": group.auroc}
            if key in events and (rule := served[key]).clear_below:
                row |= {"clear_below": rule.clear_below, "miss_rate": events[key].miss_rate, "coverage": rule.coverage}
            rows.append([row.get(name) for name in columns])
        figures = pl.DataFrame(rows, dict.fromkeys(columns, pl.Float64), orient="row")
        names = {f"{name} (group)" if name in columns else name: [key[name] for key in keys] for name in keys[0]}
        return pl.DataFrame(names | figures.to_dict())

    def write(self, folder: str | PathLike[str] | None = None) -> Path:
        """Save the run folder and return its path. Raises `RefusalError` where that would lose something."""
        output = as_local(folder) if folder else self._inputs.study.output_folder
        check_output(output, list_paths_in_use(self._inputs.study))
        if self._release != VERSION:
            cause = f"This run was written by harn-eval {self._release}, whose figures this release would change."
            raise RefusalError("invalid_options", f"{cause} Copy its folder, or run its study.yaml again.")
        return analyse_and_write(self._inputs, output, _COMMAND, analysed=(self, self._to_label))[1]

    def curves(self) -> pl.DataFrame:
        """The whole risk-coverage curves: one row for each group, selector and distinct value."""
        if self.risk_coverage is None:
            raise RefusalError("missing_label", "Curves need every label, and some are pending.")
        return tabulate_full_curves(self._inputs.evidence)

    def label_next(self) -> pl.DataFrame:
        """The rows of label_next.csv. Empty once more labels cannot help."""
        return pl.DataFrame() if self._to_label is None else self._to_label

    def policy(self) -> Policy:
        if self._policy:
            return self._policy
        require_confidence(self._inputs.evidence.tally, "A policy")
        return Policy(**dict(build_policy(self))).with_run(self)


def _describe_threshold(served: PolicyGroup, certified: CertifiedGroup) -> dict[str, float | None]:
    if served.threshold is None:
        return {}
    row: dict[str, float | None] = {"threshold": served.threshold, "coverage": served.coverage}
    found = certified.recommendation
    # A sweep can serve another threshold than its job found, and the job's bound says nothing of that one.
    if isinstance(found, Threshold) and found.threshold == served.threshold:
        error = found.error if certified.labelled is None else share(found.errors, certified.labelled)
        row |= {"error": error, "error_upper_bound": found.error_upper_bound}
    return row


def load_run(folder: str | PathLike[str]) -> Evaluation:
    """A stored run, with the figures that it was stored with. Raises `RefusalError` if it is missing or edited."""
    run = RunFolder(folder, "load_run")
    run.refuse_edited(
        [name for name in run.files if name.endswith((".json", ".parquet", ".yaml"))], "Restore the folder."
    )
    inputs, stored, sheet = run.read_inputs(), run.report, run.path / LABEL_NEXT
    to_label = pl.read_csv(sheet.read_bytes(), infer_schema=False, encoding="utf8-lossy") if sheet.is_file() else None
    served = load_policy(run.path) if POLICY in run.files else None
    if served:  # Loading it has brought its reading up to date.
        stored["reading"] = served.reading
    evaluation = Evaluation.of(inputs, _parse_report(stored, inputs), to_label)
    evaluation._policy, evaluation._release = served, run.release
    return evaluation


def _parse_report(stored: dict[str, Any], inputs: RunInputs) -> Report:
    """Parse a stored report, and recompute any section whose form has changed since it was stored."""
    stored = stored | {"study": inputs.study.model_dump() | {"template": None}}  # A template is not in the folder.
    try:
        return Report.model_validate(stored)
    except ValidationError as error:
        fresh = analyse(inputs)[0]
        changed = {str(fault["loc"][0]) for fault in error.errors()}
        return Report.model_validate(stored | {name: getattr(fresh, name) for name in changed})


Run = str | PathLike[str] | Evaluation | Policy


@contextmanager
def run_folder(run: Run) -> Iterator[str | PathLike[str]]:
    """A folder that holds the run. One in memory is saved for the while, so that it acts exactly as a stored one."""
    if not isinstance(run, Evaluation | Policy):
        yield run
        return
    source = run.run if isinstance(run, Policy) else run
    if isinstance(source, Evaluation) and source._policy:
        source = source._policy.run
    if isinstance(source, Evaluation):
        with TemporaryDirectory() as scratch:
            undrawn = source.model_copy(update={"study": source.study | {"figures": False}})
            yield undrawn.write(Path(scratch, f"run-{source.report_digest.removeprefix('sha256:')[:8]}"))
    elif isinstance(source, Path) and load_policy(source).report_digest == run.report_digest:
        yield source
    else:
        cause = "This policy is apart from its run, which says how the rows were labelled, or that run was replaced."
        raise RefusalError("missing_run", f"{cause} Pass the run's folder or its Evaluation.")
