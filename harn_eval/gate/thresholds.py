"""Where the baseline's policy meets the current rows: do the thresholds that it serves still hold?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from harn_eval.analyses.verdicts import is_above
from harn_eval.certificate.events import score_by_event, score_tally_by_event
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.fitting.fitted import find_lacking_signals
from harn_eval.certificate.fitting.score import score_tally
from harn_eval.certificate.holdout import check_lower_cuts, check_thresholds
from harn_eval.column_names import fold, usual_names
from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.gate import PREDICTED, Finding, IdentityChange, Metric, Outcome, Reason
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.contracts.selective_risk import Holdout, HoldoutGroup
from harn_eval.gate.pairs import Pair
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.study.keys import Tag
from harn_eval.study.options import get_defaults
from harn_eval.study.tags import select_tagged

# Rows look chosen by the policy if it withheld at least this share of the baseline's, and chance hardly explains them.
_LEAST_WITHHELD, _BY_CHANCE = 0.01, 0.001
MODEL_KEYS = ("model_revision", "served_model_id")


def _describe_reading(reading: Mapping[str, Any]) -> dict[str, str]:
    """Return the config keys that decide a row's score, and whether a classifier is judged by its stated answer."""
    columns = {role: column for role, column in reading.get("columns", {}).items() if column and column != "none"}
    # Usual names, such as `conf` and `confidence`, are one score.
    columns |= {r: r for r in ("confidence", "probability") if r in columns and fold(columns[r]) in usual_names(r)}
    flat = {**reading, **{f"columns.{role}": column for role, column in columns.items()}}
    keys = {key: str(flat.get(key, default or "")) for key, default in select_tagged(get_defaults(), Tag.SCORE).items()}
    if columns.keys() & {"probability", "probabilities"}:
        keys[PREDICTED] = columns.get("predicted", "")
    return keys


@dataclass(frozen=True)
class ServedPolicy:
    policy: PolicyFile
    current: Evidence

    def rescore(self, pair: Pair) -> GroupEvidence:
        """The current rows, under the score that the policy's thresholds are about. All checks here go through this."""
        return self._rescored.get(identity(pair.key), pair.new)

    @cached_property
    def _rescored(self) -> dict[Identity, GroupEvidence]:
        """The current groups under the baseline's score. Empty where that is their confidence already."""
        fit, rows = self.policy.fit, self.current.unscored or self.current.tally
        if self.policy.target_miss:
            rows = score_tally_by_event(rows, self.policy.classes, "gate.baseline: its target_miss")
        elif not (fit or self.current.unscored):
            return {}
        absent = [] if rows.has_confidence else ["confidence"]
        if fit:
            absent = find_lacking_signals(rows, fit.signals)
        if absent:
            cause = f"its thresholds need {quote_all(absent)}, which this run does not read"
            remedy = "Add that to fit.signals" if fit else "Name it with columns.confidence"
            raise RefusalError("unmapped_columns", f"gate.baseline: {cause}. {remedy}, or start a new baseline.")
        rows = score_tally(rows, by_key(fit.groups)) if fit else rows
        return by_key(GroupEvidence(group, self.current.study) for group in rows.groups)

    @cached_property
    def reading_changes(self) -> list[IdentityChange]:
        """Where the two runs read a row differently, so that `rescore` may not be the score that was certified."""
        old, new = map(_describe_reading, (self.policy.reading, self.current.tally.origin.reading))
        changed = [key for key in old if key in new and old[key].casefold() != new[key].casefold()]
        if old.get(PREDICTED) and new.get(PREDICTED):  # Each release may well have its answers in another column.
            changed = [key for key in changed if key != PREDICTED]
        return [IdentityChange(field=key, baseline=old[key], current=new[key]) for key in changed]

    @cached_property
    def is_for_other_model(self) -> bool:
        """Whether both runs name their model, and the names differ."""
        names = [(getattr(self.policy, key), getattr(self.current.study, key)) for key in MODEL_KEYS]
        return any(old and new and old != new for old, new in names)

    @cached_property
    def rules(self) -> dict[Identity, PolicyGroup]:
        return by_key(self.policy.groups)

    def count_thresholds(self, pair: Pair) -> int:
        rule = self.rules.get(identity(pair.key))
        cuts = (rule.threshold, rule.clear_below, *rule.budgets.values()) if rule else ()
        return sum(cut is not None for cut in cuts)

    def accepts_all(self, pair: Pair) -> bool:
        """Whether the policy accepts every current row, though it withheld some of the baseline's."""
        rule, current = self.rules.get(identity(pair.key)), self.rescore(pair)
        counts = current.group.counts
        if not rule or rule.threshold is None or not 0 < counts.size == current.group.rows:
            return False
        is_unlikely = rule.coverage <= 1 - _LEAST_WITHHELD and rule.coverage**current.sample.units < _BY_CHANCE
        return bool(is_unlikely and counts.score[-1] >= rule.threshold)

    def is_audit(self, pair: Pair) -> bool:
        """Whether the rows are only those that the policy accepted. A rerun of the baseline's items is no audit."""
        if self.current.tally.origin.is_audit:
            return True
        if not self.accepts_all(pair):
            return False
        old, new = pair.groups
        return abs(new.rows - old.rows) > old.rows * (1 - self.rules[identity(pair.key)].coverage) / 2

    def _score_baseline(self, pair: Pair) -> GroupEvidence:
        if not (self.policy.target_miss and self.policy.classes):
            return pair.old
        return replace(pair.old, group=score_by_event(pair.old.group, self.policy.classes.is_swapped))

    def check(self, pairs: list[Pair], level: float) -> tuple[Holdout, list[Finding]]:
        policy, pair_of, findings = self.policy, by_key(pairs), []
        runs = [self._score_baseline(pair) for pair in pairs], [self.rescore(pair) for pair in pairs]

        def compare(metric: Metric, budget: str | None, tests: list[list[HoldoutGroup]]) -> list[HoldoutGroup]:
            old, new = map(by_key, tests)
            for name, check in new.items():
                if check.threshold is not None and check.rows:
                    finding = self._make_finding(metric, pair_of[name], old[name], check, level)
                    findings.append(finding.model_copy(update={"budget": budget}))
                    if check.refuted and finding.outcome == "inconclusive":
                        new[name] = check.model_copy(update={"consistent": None})
            return list(new.values())

        def check_budget(budget: str | None, target: float) -> list[HoldoutGroup]:
            tests = [check_thresholds(policy.groups, run, target, level, budget) for run in runs]
            return compare("threshold", budget, tests)

        misses = []
        if target_miss := policy.target_miss:
            tests = [check_lower_cuts(policy.groups, run, target_miss, level) for run in runs]
            misses = compare("clear_cut", None, tests)
        holdout = Holdout(
            corpus_digest=self.current.tally.digest,
            target_error=policy.target_error,
            groups=check_budget(None, policy.target_error),
            budgets={name: check_budget(name, target) for name, target in policy.budgets.items()},
            misses=misses,
        )
        return holdout, findings

    def _make_finding(self, metric: Metric, pair: Pair, old: HoldoutGroup, new: HoldoutGroup, level: float) -> Finding:
        outcome, reason = self._judge(pair, new, level)
        return pair.finding(
            metric,
            outcome,
            reason,
            baseline=None if old.unlabelled else old.error,
            current=None if new.unlabelled else new.error,
            limit=new.target_error,
            baseline_rows=old.accepted,
            current_rows=new.accepted,
            missing=new.unlabelled or None,
            p_value=new.p_value if pair.study.gate.noise_guard and reason in ("past_limit", "within_noise") else None,
            threshold=new.threshold,
        )

    def _judge(self, pair: Pair, new: HoldoutGroup, level: float) -> tuple[Outcome, Reason]:
        if not new.accepted:
            return "not_compared", "none_accepted"
        gate, clusters = pair.study.gate, self.rescore(pair).served_by(self.rules[identity(pair.key)].clusters)
        # Where each cluster counts once, the target is not about the error over all rows.
        by_rows = not (clusters and clusters.count == "once" and pair.new.cluster_by)
        is_over = new.refuted or (by_rows and is_above((new.error or 0) - new.target_error, gate.error_worse))
        if not is_over:
            return ("not_compared", "no_labels") if new.unlabelled else ("pass", "within_limit")
        if self.is_for_other_model:
            return "pass", "other_model"
        if gate.noise_guard and not pair.has_only_clusters_of(clusters.role if clusters else None):
            return "inconclusive", "unknown_clusters"
        if gate.noise_guard and new.p_value > level:
            return "pass", "within_noise"
        return ("inconclusive", "read_differently") if self.reading_changes else ("fail", "past_limit")
