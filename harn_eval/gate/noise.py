"""Tells a change for the worse from noise, so that all checks together rarely fail an unchanged model."""

from collections.abc import Callable
from dataclasses import dataclass

from harn_eval.contracts.gate import Finding
from harn_eval.stats.permutation import FEWEST_SHUFFLES, Shuffler, Statistic, shuffles_for

FALSE_ALARM_RATE = 0.05
UNKNOWN_CLUSTERS = "only one run records its clusters, so noise cannot be ruled out"


def judged(suspect: Finding, p_value: float | None, level: float, approximate: bool = False) -> Finding:
    """`suspect` says what got worse, and has the outcome that stands if that could be noise."""
    if p_value is not None and p_value <= level:
        verdict = {"outcome": "fail", "reason": f"{suspect.reason}, beyond noise"}
    else:
        verdict = {"reason": f"{suspect.reason}, but {UNKNOWN_CLUSTERS if p_value is None else 'it could be noise'}"}
    return suspect.model_copy(update=verdict | {"p_value": p_value, "approximate": approximate})


@dataclass(frozen=True)
class Suspect:
    """A change for the worse that awaits its permutation test."""

    finding: Finding
    # Built when needed: those of many groups would fill the memory.
    shuffler: Callable[[], Shuffler]
    statistic: Statistic
    rough_p_value: float
    # The statistic was chosen among this many, after seeing the rows.
    choices: int = 1

    def tested(self, level: float) -> Finding:
        p_value = self.shuffler().p_value(self.statistic, level / self.choices)
        return judged(self.finding, min(1, self.choices * p_value), level)

    def estimated(self, level: float) -> Finding:
        return judged(self.finding, min(1, self.choices * self.rough_p_value), level, approximate=True)


def settled(checks: list[Finding | Suspect], level: float) -> list[Finding]:
    """Every check with its outcome.

    Confirming one change takes shuffles in proportion to the number of checks, so confirming all would take the
    square. The plainest go first, and once one has failed the gate, an estimate will do for the rest.
    """
    findings = [check for check in checks if isinstance(check, Finding)]
    has_failed = any(finding.outcome == "fail" for finding in findings)
    is_costly = shuffles_for(level) > FEWEST_SHUFFLES
    for suspect in sorted((c for c in checks if isinstance(c, Suspect)), key=lambda c: c.rough_p_value):
        findings.append(suspect.estimated(level) if has_failed and is_costly else suspect.tested(level))
        has_failed |= findings[-1].outcome == "fail"
    return findings
