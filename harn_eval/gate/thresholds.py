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
from harn_eval.contracts.base import Identity, by_key, identity, share
from harn_eval.contracts.gate import Finding, IdentityChange
from harn_eval.contracts.policy import PolicyFile, PolicyGroup
from harn_eval.contracts.selective_risk import Holdout, HoldoutGroup
from harn_eval.gate.noise import judged
from harn_eval.gate.pairs import Pair
from harn_eval.refusal import RefusalError, listed
from harn_eval.rows.reading import policy_reading, reading_of_first_release
from harn_eval.study.keys import Tag
from harn_eval.study.layers import defaults
from harn_eval.study.tags import tagged

# Rows look chosen by the policy if it withheld at least this share of its own, and chance hardly explains them.
_LEAST_WITHHELD, _BY_CHANCE = 0.01, 0.001


def _score_reading(reading: Mapping[str, Any]) -> dict[str, str]:
    columns = {role: column for role, column in reading.get("columns", {}).items() if column and column != "none"}
    # Usual names, such as `conf` and `confidence`, are one score.
    columns |= {r: r for r in ("confidence", "probability") if r in columns and fold(columns[r]) in usual_names(r)}
    flat = {**reading, **{f"columns.{role}": column for role, column in columns.items()}}
    return {key: str(flat.get(key, default or "")) for key, default in tagged(defaults(), Tag.SCORE).items()}


@dataclass(frozen=True)
class ServedPolicy:
    policy: PolicyFile
    current: Evidence

    def scored(self, pair: Pair) -> GroupEvidence:
        """The current rows, under the score that the policy's thresholds are about. All checks here go through this."""
        return self._rescored.get(identity(pair.key), pair.new)

    @cached_property
    def _rescored(self) -> dict[Identity, GroupEvidence]:
        """Empty where neither run has a fitted score."""
        fit, rows = self.policy.fit, self.current.unscored or self.current.tally
        if not (fit or self.current.unscored):
            return {}
        absent = lacking_signals(rows, fit.signals) if fit else [] if rows.has_confidence else ["confidence"]
        if absent:
            cause = f"its thresholds need {listed(absent)}, which this run does not read"
            remedy = "Add that to fit.signals" if fit else "Name it with columns.confidence"
            raise RefusalError("unmapped_columns", f"gate.baseline: {cause}. {remedy}, or start a new baseline.")
        rows = scored(rows, by_key(fit.groups)) if fit else rows
        return by_key(GroupEvidence(group, self.current.study) for group in rows.groups)

    @cached_property
    def reading_changes(self) -> list[IdentityChange]:
        """Why `scored` may hold another score than the one that was certified."""
        origin, certified = self.current.tally.origin, self.policy.reading
        if self.policy.is_first_release:
            certified = reading_of_first_release(certified)
        old, new = map(_score_reading, (certified, policy_reading(origin.reading, origin.mapping)))
        changed = [key for key in old if old[key].casefold() != new[key].casefold()]
        return [IdentityChange(field=key, baseline=old[key], current=new[key]) for key in changed]

    @cached_property
    def _rules(self) -> dict[Identity, PolicyGroup]:
        return by_key(self.policy.groups)

    def count(self, pair: Pair) -> int:
        """The thresholds that are served in the group."""
        rule = self._rules.get(identity(pair.key))
        return sum(value is not None for value in (rule.threshold, *rule.budgets.values())) if rule else 0

    def accepts_all(self, pair: Pair) -> bool:
        """Whether the policy accepts every current row, though it withheld some of its own."""
        rule, subject = self._rules.get(identity(pair.key)), self.scored(pair)
        counts = subject.group.counts
        if not rule or rule.threshold is None or not 0 < counts.size == subject.group.rows:
            return False
        is_unlikely = rule.coverage <= 1 - _LEAST_WITHHELD and rule.coverage**subject.sample.units < _BY_CHANCE
        return bool(is_unlikely and counts.score[-1] >= rule.threshold)

    def is_audit(self, pair: Pair) -> bool:
        """A rerun of the baseline's items is no audit, even if a more confident model has them all accepted."""
        if (is_marked := self.current.tally.origin.is_audit) or not self.accepts_all(pair):
            return is_marked
        old, new = pair.groups
        return abs(new.rows - old.rows) > old.rows * (1 - self._rules[identity(pair.key)].coverage) / 2

    def check(self, pairs: list[Pair], level: float) -> tuple[Holdout, list[Finding]]:
        policy, found = self.policy, by_key(pairs)
        sides = [pair.old for pair in pairs], [self.scored(pair) for pair in pairs]
        checks, findings = dict[str | None, list[HoldoutGroup]](), []
        for budget, target in [(None, policy.target_error), *policy.budgets.items()]:
            old, new = (by_key(check_thresholds(policy.groups, side, target, level, budget)) for side in sides)
            for name, check in new.items():
                if check.threshold is not None and check.rows:
                    finding = self._finding(found[name], old[name], check, level)
                    findings.append(finding.model_copy(update={"budget": budget}))
                    if check.refuted and finding.outcome != "fail":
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

    def _finding(self, pair: Pair, old: HoldoutGroup, new: HoldoutGroup, level: float) -> Finding:
        gate, clusters = pair.study.gate, self.scored(pair).served_by(self._rules[identity(pair.key)].clusters)
        error = share(new.errors, new.accepted)
        finding = pair.finding(
            "threshold",
            "inconclusive",
            "over its target" + f" even if all {new.unlabelled:,} unlabelled rows are right" * bool(new.unlabelled),
            baseline=None if old.unlabelled else share(old.errors, old.accepted),
            current=None if new.unlabelled else error,
            limit=new.target_error,
            baseline_rows=old.accepted,
            current_rows=new.accepted,
            threshold=new.threshold,
        )

        def saying(reason: str, outcome: str = "inconclusive") -> Finding:
            return finding.model_copy(update={"reason": reason, "outcome": outcome})

        if error is None:
            return saying("the baseline's threshold accepts none of the current rows", "not_compared")
        # Where each cluster counts once, the target is not about the error over all rows.
        by_rows = not (clusters and clusters.count == "once" and pair.new.cluster_by)
        is_over = new.refuted or (by_rows and above(error - new.target_error, gate.error_worse))
        if not is_over:
            if new.unlabelled:
                return saying(f"{new.unlabelled:,} of {new.accepted:,} accepted rows have no label")
            return saying("not refuted", "pass")
        if self.reading_changes:
            return saying("over its target, but on a confidence that is read in another way")
        if not gate.noise_guard:
            return saying(finding.reason, "fail")
        knows_clusters = {pair.old.cluster_by, pair.new.cluster_by} <= {None, clusters and clusters.role}
        return judged(finding, new.p_value if knows_clusters else None, level)
