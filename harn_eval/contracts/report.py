"""The whole report, and the policy that is drawn from it."""

from typing import Any, Literal

from pydantic import Field

from harn_eval.contracts.accounting import Accounting, Cost, Review, Slices, WholeDocuments
from harn_eval.contracts.base import Contract, about, digest_of
from harn_eval.contracts.calibration import Calibration
from harn_eval.contracts.events import Events
from harn_eval.contracts.fit import Fit
from harn_eval.contracts.gate import Gate
from harn_eval.contracts.policy import OutdatedFor, PolicyFile, PolicyGroup
from harn_eval.contracts.risk_coverage import RiskCoverage
from harn_eval.contracts.selective_risk import Holdout, Labelling, SelectiveRisk
from harn_eval.contracts.sweep import InSweep
from harn_eval.study.keys import Tag
from harn_eval.study.tags import select_tagged


class Lock(Contract):
    """STUDY.lock.json: the choices that were declared before any data was read. Version 2 holds a sweep's jobs."""

    contract: Literal["harn_eval.lock.v1", "harn_eval.lock.v2"] = "harn_eval.lock.v1"
    digest: str
    choices: dict[str, Any]


# In a lock's choices, what each job chooses for itself. Among deviations, that the run is not the whole sweep.
SWEEP = "hydra.sweeper.params"


class Plan(Contract):
    status: Literal["declared", "deviates", "undeclared"]
    digest: str | None = about("Of the declared choices.")
    deviations: list[str] = about("The keys that differ from them.")

    @property
    def differences(self) -> list[str]:
        return ["running only part of the sweep" if key == SWEEP else key for key in self.deviations]


class InputFile(Contract):
    path: str
    sha256: str
    rows: int = about("The records read from it.")
    holds: Literal["answers", "labels"]


class UsualField(Contract):
    name: str
    results: int = about("The results that have the field, or whose truth has it.")
    lacking: int = about("Those of them that lack it.")


class Report(Contract):
    kind: Literal["report"] = "report"
    contract: Literal["harn_eval.report.v1"] = "harn_eval.report.v1"
    title: str
    corpus_digest: str = about("Identifies the outcomes, whatever their format or order.")
    report_digest: str = about("Identifies the results. It depends on no path, clock, row order or format.")
    study: dict[str, Any] = about("Every config key, resolved.")
    inputs: list[InputFile]
    baseline_inputs: list[InputFile] = Field([], description="The files that gate.baseline was made from.")
    mapping: dict[str, str] = about("The column that each role was read from.")
    reading: dict[str, Any] = about("The options with which a policy reads new rows.")
    outdated_for: OutdatedFor = None
    sizing: dict[str, list[str]] = about("The columns from which it learns a cluster's size, by role.")
    unjudged_fields: list[int] = Field(
        [], description="Extraction: hashes of the fields whose empty values it reviews."
    )
    usual_fields: list[UsualField] = Field([], description="Extraction: the fields that most documents have.")
    clipped: int = about("Probabilities that were outside [0, 1] by at most 0.001.")
    left_out: int = Field(0, description="The rows that data.where left out.")
    versions: list[str] = Field([], description="Of the system that gave the answers, where the files state it.")
    label_selectors: list[str] = Field([], description="The selectors that give the label away: no new row has them.")
    plan: Plan
    fit: Fit | None = Field(None, description="Where set, each confidence below is the fitted score, on its rows.")
    selective_risk: SelectiveRisk | None = about("Null where the rows have a ranking score and no probability.")
    calibration: Calibration | None
    accounting: Accounting
    risk_coverage: RiskCoverage | None = about("Null while labels are pending.")
    review: Review | None
    events: Events | None = Field(None, description="Only for a classifier of two classes.")
    slices: Slices | None = None
    whole_documents: list[WholeDocuments] = Field([], description="Where the rows are fields of documents.")
    cost: Cost | None = None
    labelling: Labelling | None
    holdout: Holdout | None
    gate: Gate | None
    sweep: InSweep | None
    served: list[PolicyGroup] = about("What policy.json holds: jointly valid in a sweep, less what was withdrawn.")


# Where the rows came from and how the run was launched. Every other field is a result; `served` follows from them.
PROVENANCE = (
    "title",
    "report_digest",
    "study",
    "inputs",
    "baseline_inputs",
    "mapping",
    "reading",
    "outdated_for",
    "sizing",
    "unjudged_fields",
    "usual_fields",
    "clipped",
    "left_out",
    "versions",
    "label_selectors",
    "sweep",
    "served",
    "short_thresholds",  # Only stored reports have it.
)


def report_digest(fields: dict[str, Any]) -> str:
    """Of a report's fields, as contracts or as parsed from report.json."""
    results = {name: value for name, value in sorted(fields.items()) if name not in PROVENANCE}
    # The corpus digest already holds the effect of the keys that read the rows.
    return digest_of([select_tagged(fields["study"], Tag.CHOICE, without=Tag.READING), results])


def build_policy(report: Report) -> PolicyFile:
    """The part of a report that serving needs."""
    study = report.study
    return PolicyFile(
        model_revision=study["model_revision"],
        served_model_id=study["served_model_id"],
        method=study["method"],
        target_error=study["target_error"],
        target_miss=study.get("target_miss"),
        classes=report.events.classes if report.events else None,
        budgets=study["budgets"] or {},
        delta=study["delta"],
        exploratory=report.plan.status == "deviates",
        corpus_digest=report.corpus_digest,
        report_digest=report.report_digest,
        group_by=list(report.accounting.groups[0].key),
        reading=report.reading,
        outdated_for=report.outdated_for,
        sizing=report.sizing,
        unjudged_fields=report.unjudged_fields,
        usual_fields=[field.name for field in report.usual_fields],
        groups=report.served,
        fit=report.fit.scoring if report.fit else None,
    )
