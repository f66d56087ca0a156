"""The few columns of a sample that could fill each role."""

from collections.abc import Callable
from itertools import product

import numpy as np

from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.spec import ANSWER_ROLES, LABEL_ROLES, ROLES
from harn_eval.search.columns import Column, auroc, has_telling_name
from harn_eval.search.families import find_families
from harn_eval.stats.counts import Array

# So many columns are examined, and so many are tried in each role, which bounds the time on a wide table.
_MOST_COLUMNS, MOST_PER_ROLE = 100, 12


class Shortlist:
    """`finder` has a sample of the rows, with every column as text."""

    def __init__(self, finder: ColumnFinder) -> None:
        self.finder = finder
        taken = {name for role in ROLES if role not in ANSWER_ROLES for name in finder.candidates(role)}
        frame = finder.batch.frame.drop(taken, strict=False)
        columns = [Column(frame[name]) for name in self._choose_names(frame.columns)]
        self.columns = [column for column in columns if column.vocabulary]
        self.scores = self.rank(
            ("confidence", "probability"), lambda each: each.score_points if each.score_points > 0 else None
        )
        self.truths = self.rank(("expected", "outcome"), lambda column: column.label_points("truth"))
        self.answers = self.rank(("predicted",), lambda column: column.label_points("answer"))
        self.families = list(find_families(frame, self.columns, self.truths))
        # By the names of a two-valued column and of a score that it is a threshold of, the value above the threshold.
        self.cuts: dict[tuple[str, str], str] = {}
        two_valued = [column for column in {*self.truths, *self.answers} if len(column.vocabulary) == 2]
        for column, score in product(two_valued, self.scores):
            area, rarer = auroc(score.numbers, column.equals(column.vocabulary[1]), column.is_filled)
            if abs(area - 0.5) > 0.499 and rarer >= 5 and column is not score:
                self.cuts[column.name, score.name] = column.vocabulary[int(area > 0.5)]

    def _choose_names(self, names: list[str]) -> list[str]:
        """Of too many, those with a telling name, and then those near either end, where results are usually put."""
        given = {name for role in ANSWER_ROLES for name in self.finder.candidates(role)}
        place = {name: min(index, len(names) - index) for index, name in enumerate(names)}
        ranked = sorted(names, key=lambda name: (name not in given, not has_telling_name(name), place[name]))
        return sorted(ranked[:_MOST_COLUMNS], key=names.index)

    def find_by_name(self, *roles: str) -> list[Column]:
        names = {name for role in roles for name in self.finder.candidates(role)}
        return [column for column in self.columns if column.name in names]

    def find_given(self, *roles: str) -> list[Column]:
        """The columns that the study names for these roles, or that a file of labels gives."""
        finder = self.finder
        return self.find_by_name(*(role for role in roles if finder.spec.named(role) or role in finder.batch.roles))

    def rank(self, roles: tuple[str, ...], points: Callable[[Column], float | None]) -> list[Column]:
        """The column that is given for these roles, or else the likeliest of those that have `points`."""
        taken = self.find_given(*(role for role in ANSWER_ROLES if role not in roles))
        evidence = {}
        for column in self.columns:
            if column not in taken and (found := points(column)) is not None:
                evidence[column] = found - column.handicap
        return self.find_given(*roles) or sorted(evidence, key=lambda column: -evidence[column])[:MOST_PER_ROLE]

    def truth_points(self, column: Column, role: str = "truth") -> float:
        """A column that is a threshold of a score is the model's answer, and not the truth."""
        if column in self.find_given(*LABEL_ROLES):
            return 4
        is_cut = any(name == column.name for name, _ in self.cuts)
        return column.points(role) - column.handicap - 3 * is_cut

    def verdict_points(self, right: Array, judged: Array) -> float:
        """Where the file says which answers are right, a reading should say the same."""
        verdicts = [column.flags for column in self.columns if column.points("right") >= 4 and column.flags is not None]
        if not verdicts:
            return 0
        return 1.5 if any(np.array_equal(flags[judged] == 1, right[judged]) for flags in verdicts) else -1.5
