"""Which score, or which model, is better on the rows that both have."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from markupsafe import Markup

from harn_eval.contracts.risk_coverage import Arm, Comparison
from harn_eval.render import text
from harn_eval.render.markup import say, series, table
from harn_eval.render.sections.base import Section, rest

_TITLES = {"aurc": "AURC", "auroc": "AUROC", "ece": "ECE", "brier": "Brier"}
_MOST_PAIRS = 150
_MOST_FINDINGS = 4
# Half of the last place that is printed.
_SAME = 0.00005


def _winner(pair: Comparison) -> Arm | None:
    """By AURC."""
    return next((getattr(pair, d.better) for d in pair.differences if d.metric == "aurc" and d.better), None)


def _are_alike(pair: Comparison) -> bool:
    interval = pair.differences[0].interval
    return bool(interval and max(map(abs, interval)) <= _SAME)


class Comparisons(Section):
    @cached_property
    def pairs(self) -> list[Comparison]:
        """A score that gives the label away would win, and no new row has it."""
        every, unusable = (
            self.report.risk_coverage.comparisons if self.report.risk_coverage else [],
            {*self.report.label_selectors},
        )
        return [pair for pair in every if not {pair.first.selector, pair.second.selector} & unusable]

    @property
    def can_decide(self) -> bool:
        return not all(pair.descriptive for pair in self.pairs)

    @property
    def differences(self) -> int:
        every = self.report.risk_coverage.comparisons if self.report.risk_coverage else []
        return sum(len(pair.differences) for pair in every)

    def findings(self) -> Iterator[Markup]:
        """For the first screen: on selectors."""
        pairs = [pair for pair in self.pairs if not pair.axis]
        alike = list(filter(_are_alike, pairs))
        twins, same = {pair.second.selector for pair in alike if self.single}, defaultdict(list)
        for pair in (pair for pair in alike if self.single and pair.first.selector not in twins):
            same[pair.first.selector].append(pair.second.selector)
        for first, others in same.items():
            yield say("{} order the answers equally well.", series([first, *others]))
        decided = [p for p in pairs if _winner(p) and not {p.first.selector, p.second.selector} & twins]
        for pair in decided[:_MOST_FINDINGS]:
            winner, loser = (pair.first, pair.second) if _winner(pair) is pair.first else (pair.second, pair.first)
            yield say(
                "For ordering answers{}, **{} is better than {}**, beyond noise.",
                "" if self.single else f" in {text.group_name(winner.key)}",
                winner.selector,
                loser.selector,
            )
        if (more := len(decided) - _MOST_FINDINGS) > 0:
            yield say(
                "{} of scores differ; see [the comparisons](#paired-comparisons).", text.plural(more, "more pair")
            )
        elif pairs and (not decided or sum(not _winner(pair) for pair in pairs) > len(alike)):
            yield say("No {}score is shown to be better than another.", "other " * bool(decided))

    def _name(self, pair: Comparison, arm: Arm) -> str:
        return text.group_name(arm.key) if pair.axis else arm.selector

    def kinds(self) -> Iterator[tuple[str, Markup, Markup]]:
        """For selectors and for groups: what is compared, the outcome in a sentence, and every difference."""
        for what, of_groups in (("selectors", False), ("groups", True)):
            if pairs := [pair for pair in self.pairs if bool(pair.axis) == of_groups]:
                wins = Counter(self._name(pair, arm) for pair in pairs if (arm := _winner(pair)))
                leaders = series(f"{times:,} by {name}" for name, times in wins.most_common(3))
                outcome = say(
                    "{} of {} of {} differ in mean risk (AURC).", wins.total(), text.plural(len(pairs), "pair"), what
                )
                yield what, outcome + say(" Pairs won: {}.", leaders) * bool(wins), self._table(pairs)

    def _table(self, pairs: list[Comparison]) -> Markup:
        rows = [
            [
                None if pair.axis or self.single else text.group_name(pair.first.key),
                self._name(pair, pair.first),
                pair.second.key[pair.axis] if pair.axis else pair.second.selector,
                text.count(pair.items),
                _TITLES[d.metric],
                text.number(d.difference, 4, "+"),
                text.interval(d.interval, 4, "+"),
                say("**{}&nbsp;better**", d.better) if d.better else None,
            ]
            for pair in pairs[:_MOST_PAIRS]
            for d in pair.differences
        ]
        headings = [self.axes, "First", "Second", "In common", "Measure", "Difference", "Interval", "Verdict"]
        return table(headings, rows, (0, 1, 2, 4, -1)) + rest(pairs, _MOST_PAIRS)
