"""The gate in words, for gate.md, the page's banner and the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple, get_args

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.gate import GONE, WHERE, Finding, Gate, Metric, Outcome
from harn_eval.contracts.report import Report
from harn_eval.paths import portable
from harn_eval.render import text

_TITLES: dict[Metric, str] = {
    "threshold": "Baseline's threshold",
    "error": "Error rate",
    "unanswered": "Rows with no answer",
    "excluded_runs": "Excluded runs",
    "ece": "ECE",
    "auroc": "AUROC",
    "ece_bar": "Midpoint ECE",
    "auroc_bar": "Binned AUROC",
    "min_coverage": "Certified coverage",
    "forbid_flags": "Flags",
    "rows": "Rows",
    "group": "Group",
    "provisional": "Runs",
}
_WORDS: dict[Outcome, str] = {
    "fail": "failed",
    "inconclusive": "inconclusive",
    "not_compared": "not compared",
    "pass": "passed",
}
_LIMITS = {"threshold": "target", "ece_bar": "bar", "auroc_bar": "bar", "min_coverage": "at least"}
_SHARES = ("threshold", "error", "unanswered", "excluded_runs", "min_coverage")
_LOSSES = ("threshold", "error")


class Check(NamedTuple):
    group: str
    title: str
    outcome: str
    change: str
    limit: str
    reason: str


class Note(NamedTuple):
    lead: str
    rest: str


def _release(name: str, served_model_id: str, model_revision: str) -> str:
    model = ", ".join(filter(None, [served_model_id, model_revision and f"revision {model_revision}"]))
    return f"{name} ({model})" if model else name


@dataclass(frozen=True)
class GateView:
    report: Report
    gate: Gate

    @property
    def verdict(self) -> str:
        return _WORDS[self.gate.outcome]

    @cached_property
    def grouped(self) -> bool:
        return any(finding.key for finding in self.gate.findings)

    @property
    def current(self) -> str:
        return _release(self.report.title, self.report.study["served_model_id"], self.report.study["model_revision"])

    @property
    def baseline(self) -> str | None:
        if not (old := self.gate.baseline):
            return None
        folder = PurePath(portable(self.report.study["gate"]["baseline"])).name or "."
        return _release(folder, old.served_model_id, old.model_revision)

    @property
    def baseline_digest(self) -> str:
        return (self.gate.baseline_digest or "").removeprefix("sha256:")[:12]

    @property
    def tally(self) -> str:
        counts = Counter(finding.outcome for finding in self.gate.findings)
        return ", ".join(f"{counts[outcome]:,} {word}" for outcome, word in _WORDS.items() if counts[outcome])

    @property
    def levels(self) -> str:
        runs = f" ({self.gate.runs_level:.2g} for excluded runs)" if self.gate.runs_level else ""
        return f"p ≤ {self.gate.level:.2g}{runs}"

    def _with(self, *outcomes: Outcome) -> list[Finding]:
        found = [finding for finding in self.gate.findings if finding.outcome in outcomes]
        return sorted(found, key=lambda f: (outcomes.index(f.outcome), get_args(Metric).index(f.metric)))

    def _title(self, finding: Finding) -> str:
        if finding.metric == "threshold":
            budget = f" (budget {finding.budget})" if finding.budget else ""
            loss = "Mean loss" if self.gate.graded else "Error"
            if not finding.threshold:
                return f"{loss} where the baseline accepts all{budget}"
            return f"{loss} at the baseline's threshold {text.rough_threshold(finding.threshold)}{budget}"
        return "Mean loss" if finding.metric == "error" and self.gate.graded else _TITLES[finding.metric]

    def _figure(self, metric: Metric, value: float | None, rows: int | None) -> str:
        if metric == "rows":
            return text.count(rows)
        if value is None:
            return "unmeasured" if metric == "threshold" else text.UNDEFINED
        if metric not in _SHARES:
            return text.number(value, 4)
        if self.gate.graded and metric in _LOSSES:
            return f"{text.percent(value)} (over {text.count(rows)})"
        return f"{text.percent(value)} ({text.count(value * (rows or 0))} of {text.count(rows)})"

    def _check(self, finding: Finding) -> Check:
        metric, limit, reason = finding.metric, "", finding.reason
        change = self._figure(metric, finding.current, finding.current_rows)
        if finding.baseline_rows is not None:
            change = f"{self._figure(metric, finding.baseline, finding.baseline_rows)} → {change}"
        if finding.limit is not None:
            amount = text.exact_percent(finding.limit) if metric in _SHARES else text.amount(finding.limit)
            limit = f"{_LIMITS.get(metric, 'margin')} {amount}"
        if finding.p_value is not None:
            sign = "≈" if finding.approximate else "="
            reason += " (p < 0.00001)" if finding.p_value < 1e-5 else f" (p {sign} {finding.p_value:.2g})"
        return Check(text.group_name(finding.key), self._title(finding), _WORDS[finding.outcome], change, limit, reason)

    @cached_property
    def problems(self) -> list[Check]:
        """The failures, then the doubts. Whole groups are in `absent`."""
        return [self._check(finding) for finding in self._with("fail", "inconclusive") if finding.metric != "group"]

    @cached_property
    def passed(self) -> list[Check]:
        return [self._check(finding) for finding in self.gate.findings if finding.outcome == "pass"]

    @cached_property
    def headline(self) -> str:
        """What decided the outcome."""
        if self.gate.outcome == "pass":
            return "No check found it worse than the baseline." if self.gate.baseline else "Every bar is met."
        deciding = self._with(self.gate.outcome)
        if self.gate.outcome == "inconclusive" and (cause := self._nothing_compared()):
            return cause
        first = deciding[0]
        if first.metric == "group":
            gone = sum(finding.metric == "group" for finding in deciding)
            return f"There are no answers for {text.plural(gone, 'group')} of the baseline."
        check = self._check(first)
        figures = ", ".join(part for part in (check.change, check.limit) if part not in ("", text.UNDEFINED))
        where = f" in {check.group}" if first.key else ""
        more = f" Also {self.verdict}: {text.plural(len(deciding) - 1, 'other check')}." * (len(deciding) > 1)
        return f"{check.title}{where}: {'; '.join(filter(None, [figures, first.reason]))}.{more}"

    @property
    def _regrouped(self) -> str | None:
        old, columns = self.gate.baseline, list(self.report.accounting.groups[0].key)
        if old and set(old.group_by) != set(columns):
            was, now = (text.series(names) or "nothing" for names in (old.group_by, columns))
            return f"Nothing could be compared: the baseline is grouped by {was}, and this run by {now}."
        return None

    def _nothing_compared(self) -> str | None:
        if self._regrouped or self._with("inconclusive"):
            return self._regrouped
        return "Nothing could be compared: no group has labelled answers in both runs."

    @cached_property
    def absent(self) -> list[Check]:
        """Each group that could not be compared at all, once."""
        return [self._check(f) for f in self._with("inconclusive", "not_compared") if f.metric == "group"]

    @cached_property
    def skipped(self) -> list[Note]:
        found = defaultdict[str, list[Finding]](list)
        for finding in self._with("not_compared"):
            if finding.metric != "group":
                found[finding.reason].append(finding)
        notes = []
        for reason, findings in found.items():
            where = self._where([finding.key for finding in findings])
            titles = text.series(dict.fromkeys(_TITLES[finding.metric] for finding in findings))
            notes.append(Note("Not compared", f"{titles}{where}: {reason}."))
        return notes

    def _where(self, keys: list[dict[str, str]]) -> str:
        return f" in {text.series(dict.fromkeys(map(text.group_name, keys)))}" if self.grouped else ""

    def _advice(self) -> Iterator[Note]:
        gate, report, served = self.gate, self.report, by_key(self.report.served)
        refuted = [finding for finding in self._with("fail") if finding.metric == "threshold"]
        if refuted:
            rules = [(served[identity(finding.key)], finding.budget) for finding in refuted]
            has_own = any((rule.budgets.get(name) if name else rule.threshold) is not None for rule, name in rules)
            if gate.only_accepted or not has_own:
                remedy = "Send those answers to review until a threshold is certified again."
            else:
                remedy = "Do not serve it with this release, which has its own in policy.json."
            yield Note(f"The baseline's policy no longer holds{self._where([f.key for f in refuted])}", remedy)
        if gate.only_accepted:
            lead = f"Every current row{self._where(gate.only_accepted)} meets the baseline's threshold"
            yield Note(lead, "If these are audits of accepted answers, use mode=monitor: the gate needs all answers.")
        held = [f.key for f in self._with("pass") if f.metric == "threshold" and not f.budget]
        if lost := [key for key in held if served[identity(key)].threshold is None and key not in gate.only_accepted]:
            remedy = "Its policy.json sends those answers to review. To fail that, set gate.min_coverage."
            yield Note(f"Unlike the baseline, this run certifies nothing{self._where(lost)}", remedy)
        if not self._regrouped and any((f.outcome, f.reason) == ("inconclusive", GONE) for f in gate.findings):
            yield Note("The baseline has groups that this run lacks", "If that is meant, set gate.groups=shared.")
        if changes := [f"{c.field} {c.baseline or '(unset)'} → {c.current or '(unset)'}" for c in gate.reading_changes]:
            consequence = "The baseline's thresholds may be about another score, so they cannot fail the gate."
            yield Note("The confidence is read in another way", f"{text.series(changes)}. {consequence}")
        for change in (change for change in gate.identity_changes if change.field == WHERE):
            was, now = (f"rows where {side}" if side else "all rows" for side in (change.baseline, change.current))
            consequence = "A difference may come from the rows, and not from the model."
            yield Note(
                "The two runs differ in data.where", f"The baseline has {was}, and this run {now}. {consequence}"
            )
        caveat = "Its certificate holds only if that choice was made without seeing the rows."
        if report.plan.status == "deviates":
            deviations = text.series(report.plan.differences)
            yield Note("This run is exploratory", f"It differs from its declared plan in {deviations}. {caveat}")
        if gate.baseline and gate.baseline.exploratory:
            yield Note("The baseline is exploratory", f"It differs from its declared plan. {caveat}")

    @cached_property
    def advice(self) -> list[Note]:
        return list(self._advice())

    def problem_lines(self) -> list[str]:
        """For the terminal. Checks that were not compared decide nothing, and are left to gate.md."""
        cause = self._nothing_compared() if self.gate.outcome == "inconclusive" else None
        lines = [cause] if cause else []
        for check in self.problems:
            where, change = f"{check.group}, " * self.grouped, f"{check.change}; " * (check.change != text.UNDEFINED)
            lines.append(f"{check.outcome}: {where}{check.title}: {change}{check.reason}")
        return list(map(_for_terminal, lines))

    def note_lines(self) -> list[str]:
        groups = defaultdict[tuple[str, str], list[str]](list)
        for check in self.absent:
            groups[check.outcome, check.reason].append(check.group)
        absent = [f"{outcome}: {text.series(names)}: {reason}" for (outcome, reason), names in groups.items()]
        return list(map(_for_terminal, absent + [f"{note.lead}. {note.rest}" for note in self.advice]))


def _for_terminal(line: str) -> str:
    return "  " + line.replace("→", "->").replace("≈", "~")


def gate_view(report: Report) -> GateView | None:
    return GateView(report, report.gate) if report.gate else None
