"""Chooses what to say of the gate. The sentences are in templates/sections/gate_sentences.md.j2."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple, get_args

from markupsafe import Markup

from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.gate import PREDICTED, WHERE, Finding, Gate, IdentityChange, Metric
from harn_eval.contracts.report import InputFile, Report
from harn_eval.paths import find_shared_folder, make_portable
from harn_eval.render import text
from harn_eval.render.markup import escape, series

_TABLE_METRICS = ("coverage", "error", "auroc", "ece")
# Their sentences have no figures, so one line serves every group with the same reason.
_SHARED_REASONS = ("no_group", "no_answers", "unread_runs", "one_outcome", "too_few_rows", "none_accepted")


class ReleaseName(NamedTuple):
    name: str
    # The model and its revision if the study names them, and otherwise where its answers came from.
    detail: str


class Line(NamedTuple):
    # The macro that holds its sentence.
    case: str
    finding: Finding
    # The names of the groups that it is about. A pooled finding has none.
    groups: list[str]

    @property
    def label(self) -> Markup:
        return series(Markup(f"**{escape(name)}**") for name in dict.fromkeys(self.groups))


class Row(NamedTuple):
    # None for the mean over the groups.
    group: str | None
    findings: dict[str, Finding]


def _name_release(name: str, served_model_id: str, model_revision: str, inputs: list[InputFile]) -> ReleaseName:
    if served_model_id or model_revision:
        return ReleaseName(name, " ".join(filter(None, [served_model_id, model_revision])))
    # Releases are often kept as files of one name, each in a folder that is named for its version.
    paths = [item.path for item in inputs if item.holds == "answers"]
    folder = find_shared_folder(paths).name.strip(".") if paths else ""
    source = PurePath(folder, PurePath(paths[0]).name).as_posix() if len(paths) == 1 else folder
    repeats_name = not folder and PurePath(source).stem == name
    return ReleaseName(name, "" if repeats_name else source)


def _choose_case(finding: Finding) -> str | None:
    """None where another finding of the group already says it."""
    metric, reason = finding.metric, finding.reason
    if reason == "no_labels" and finding.lacking in ("baseline", "both"):
        return "baseline_labels"
    if reason in ("no_labels", "accepted_rows_only"):
        return {"rows": reason, "forbid_flags": "flags_pending"}.get(metric)
    if reason in ("no_group", "no_answers", "unread_runs", "one_outcome"):
        return f"{reason}_{finding.lacking}"
    if (metric, reason) == ("clear_cut", "none_accepted"):
        return "no_events"
    if reason in ("too_few_rows", "none_accepted", "lost_units", "certificate_only"):
        return reason
    if metric == "threshold" and finding.missing:
        return "threshold_pending"
    if metric == "error" and (finding.current or 0) - (finding.baseline or 0) <= (finding.limit or 0):
        return "error_doubled"
    return metric


@dataclass(frozen=True)
class GateView:
    report: Report
    gate: Gate

    @cached_property
    def grouped(self) -> bool:
        return any(finding.key for finding in self.gate.findings)

    @property
    def current(self) -> ReleaseName:
        report, study = self.report, self.report.study
        release = _name_release(report.title, study["served_model_id"], study["model_revision"], report.inputs)
        return ReleaseName(release.name, release.detail or text.series(report.versions))

    @property
    def baseline(self) -> ReleaseName | None:
        if not (old := self.gate.baseline):
            return None
        folder = PurePath(make_portable(self.report.study["gate"]["baseline"])).name or "."
        return _name_release(folder, old.served_model_id, old.model_revision, self.report.baseline_inputs)

    @cached_property
    def table(self) -> list[Row]:
        """The mean over the groups, then the groups that blocked the release, then the others."""
        by_group: dict[Identity, dict[str, Finding]] = {}
        for finding in self.gate.findings:
            if finding.metric in _TABLE_METRICS:
                by_group.setdefault(identity(finding.key), {})[finding.metric] = finding
        blocking = {identity(f.key) for f in self.gate.findings if f.outcome in ("fail", "inconclusive")}
        measured = [name for name, findings in by_group.items() if findings["error"].outcome != "not_compared"]
        rows = [Row(None, {finding.metric: finding for finding in self.gate.pooled})] if self.gate.pooled else []
        for name in sorted(measured, key=lambda name: name not in blocking):
            rows.append(Row(text.group_name(by_group[name]["error"].key), by_group[name]))
        return [row for row in rows if "error" in row.findings]

    def _list_lines(self, findings: Iterable[Finding]) -> list[Line]:
        lines: dict[object, Line] = {}
        order = get_args(Metric)
        for finding in sorted(findings, key=lambda f: (bool(f.key), order.index(f.metric), f.p_value or 0)):
            if case := _choose_case(finding):
                is_shared = finding.reason in _SHARED_REASONS or case == "baseline_labels"
                line = lines.setdefault(case if is_shared else id(finding), Line(case, finding, []))
                if finding.key:
                    line.groups.append(text.group_name(finding.key))
        return list(lines.values())

    @cached_property
    def _findings(self) -> list[Finding]:
        return [*self.gate.pooled, *self.gate.findings]

    @property
    def failed(self) -> list[Line]:
        return self._list_lines(f for f in self._findings if f.outcome == "fail")

    @property
    def undecided(self) -> list[Line]:
        return self._list_lines(f for f in self._findings if f.outcome == "inconclusive")

    @property
    def within_noise(self) -> list[Line]:
        return self._list_lines(f for f in self._findings if (f.outcome, f.reason) == ("pass", "within_noise"))

    @property
    def remarks(self) -> list[Line]:
        """What decided nothing: lesser losses, and the checks of single groups that could not be made."""
        passed = ("certificate_only", "lost_units", "other_model")
        lesser = [f for f in self._findings if f.outcome == "pass" and f.reason in passed]
        skipped = [f for f in self.gate.findings if f.outcome == "not_compared"]
        return self._list_lines(lesser) + self._list_lines(skipped)

    @property
    def detectable_overall(self) -> float | None:
        """The least rise in the error of all rows that the gate catches."""
        findings = self.gate.pooled or ([] if len(self.table) > 1 else self.gate.findings)
        return next((f.detectable for f in findings if f.detectable is not None), None)

    @property
    def detectable_in_groups(self) -> list[float]:
        """The same for a rise in one group of several."""
        return [f.detectable for f in self.gate.findings if f.detectable is not None] if len(self.table) > 1 else []

    def count_incomplete_runs(self, finding: Finding) -> int:
        return by_key(self.report.accounting.groups)[identity(finding.key)].excluded.did_not_complete

    @property
    def group_by(self) -> list[str]:
        return list(self.report.accounting.groups[0].key)

    @property
    def changed_where(self) -> IdentityChange | None:
        return next((change for change in self.gate.identity_changes if change.field == WHERE), None)

    @property
    def notes(self) -> list[str]:
        """The macros that say what to do, and what bears on the whole comparison."""
        gate, served = self.gate, by_key(self.report.served)
        old, reasons = gate.baseline, {finding.reason for finding in self._findings}
        is_regrouped = old is not None and set(old.group_by) != set(self.group_by)
        refuted = [f for f in gate.findings if f.metric in ("threshold", "clear_cut") and f.outcome == "fail"]
        has_replacement = any(served[identity(finding.key)].accepts_any for finding in refuted)
        judges_other_answers = any(change.field == PREDICTED for change in gate.reading_changes)
        applies = {
            "regrouped": is_regrouped,
            "nothing_compared": gate.outcome == "inconclusive" and not self.undecided and not is_regrouped,
            "lost_groups": not is_regrouped and any(line.case == "no_group_current" for line in self.undecided),
            "other_answers": judges_other_answers,
            "other_score": gate.reading_changes and not judges_other_answers,
            "unknown_clusters": "unknown_clusters" in reasons,
            "unmatched": gate.unmatched,
            "ship_new_policy": gate.other_model and gate.outcome == "pass",
            "replace_policy": has_replacement,
            "stop_policy": refuted and not has_replacement,
            "only_accepted": gate.only_accepted and "accepted_rows_only" not in reasons,
            "other_rows": self.changed_where,
            "exploratory": self.report.plan.status == "deviates",
            "exploratory_baseline": old and old.exploratory,
        }
        return [case for case, is_so in applies.items() if is_so]


def gate_view(report: Report) -> GateView | None:
    return GateView(report, report.gate) if report.gate else None
