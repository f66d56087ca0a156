"""Where the baseline's policy meets the current rows: do the thresholds that it serves still hold?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harn_eval.analyses.verdicts import above
from harn_eval.certificate.evidence import Evidence, GroupEvidence
from harn_eval.certificate.fitting.fitted import lacking_signals
from harn_eval.certificate.fitting.score import scored
from harn_eval.certificate.holdout import check_thresholds
from harn_eval.column_names import fold, usual_names
from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.gate import PREDICTED, Finding, IdentityChange, Outcome, Reason
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.contracts.selective_risk import Holdout, HoldoutGroup
from harn_eval.gate.pairs import Pair
from harn_eval.refusal import RefusalError, listed
from harn_eval.study.keys import Tag
from harn_eval.study.layers import defaults
from harn_eval.study.tags import tagged

# Rows look chosen by the policy if it withheld at least this share of the baseline's, and chance hardly explains them.
_LEAST_WITHHELD, _BY_CHANCE = 0.01, 0.001
MODEL_KEYS = ("model_revision", "served_model_id")


def _describe_reading(reading: Mapping[str, Any]) -> dict[str, str]:
    """Return the config keys that decide a row's score, and whether a classifier is judged by its stated answer."""
    columns = {role: column for role, column in reading.get("columns", {}).items() if column and column != "none"}
    # Usual names, such as `conf` and `confidence`, are one score.
    columns |= {r: r for r in ("confidence", "probability") if r in columns and fold(columns[r]) in usual_names(r)}
    flat = {**reading, **{f"columns.{role}": column for role, column in columns.items()}}
    keys = {key: str(flat.get(key, default or "")) for key, default in tagged(defaults(), Tag.SCORE).items()}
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
        """The current groups under the baseline's score. Empty where neither run has a fitted score."""
        fit, rows = self.policy.fit, self.current.unscored or self.current.tally
        if not (fit or self.current.unscored):
            return {}
        absent = [] if rows.has_confidence else ["confidence"]
        if fit:
            absent = lacking_signals(rows, fit.signals)
        if absent:
            cause = f"its thresholds need {listed(absent)}, which this run does not read"
            remedy = "Add that to fit.signals" if fit else "Name it with columns.confidence"
            raise RefusalError("unmapped_columns", f"gate.baseline: {cause}. {remedy}, or start a new baseline.")
        rows = scored(rows, by_key(fit.groups)) if fit else rows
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
        return sum(value is not None for value in (rule.threshold, *rule.budgets.values())) if rule else 0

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

    def check(self, pairs: list[Pair], level: float) -> tuple[Holdout, list[Finding]]:
        policy, found = self.policy, by_key(pairs)
        sides = [pair.old for pair in pairs], [self.rescore(pair) for pair in pairs]
        checks, findings = dict[str | None, list[HoldoutGroup]](), []
        for budget, target in [(None, policy.target_error), *policy.budgets.items()]:
            old, new = (by_key(check_thresholds(policy.groups, side, target, level, budget)) for side in sides)
            for name, check in new.items():
                if check.threshold is not None and check.rows:
                    finding = self._make_finding(found[name], old[name], check, level)
                    findings.append(finding.model_copy(update={"budget": budget}))
                    if check.refuted and finding.outcome == "inconclusive":
                        new[name] = check.model_copy(update={"consistent": None})
            checks[budget] = list(new.values())
        budgets = {name: checks[name] for name in policy.budgets}
        holdout = Holdout(
            corpus_digest=self.current.tally.digest,
            target_error=policy.target_error,
            groups=checks[None],
            budgets=budgets,
        )
        return holdout, findings

    def _make_finding(self, pair: Pair, old: HoldoutGroup, new: HoldoutGroup, level: float) -> Finding:
        outcome, reason = self._judge(pair, new, level)
        return pair.finding(
            "threshold",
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
        is_over = new.refuted or (by_rows and above((new.error or 0) - new.target_error, gate.error_worse))
        if not is_over:
            return ("not_compared", "no_labels") if new.unlabelled else ("pass", "within_limit")
        if self.is_for_other_model:
            return "pass", "other_model"
        if gate.noise_guard and not pair.has_only_clusters_of(clusters.role if clusters else None):
            return "inconclusive", "unknown_clusters"
        if gate.noise_guard and new.p_value > level:
            return "pass", "within_noise"
        return ("inconclusive", "read_differently") if self.reading_changes else ("fail", "past_limit")
