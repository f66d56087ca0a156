"""Every way to read a sample by one of the layouts, ranked by the evidence for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np
import polars as pl

from harn_eval.checks.mismatched_classes import best_mapping
from harn_eval.checks.unknown_event import describe_event
from harn_eval.refusal import Choice, Overrides, listed, quoted
from harn_eval.rows import values
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.layouts import CLASSES, EVENT, GRADE, LABELS, VERDICT, Layout
from harn_eval.rows.spec import ANSWER_ROLES, LABEL_ROLES, ROLES
from harn_eval.search.columns import Column, agreement_points, auroc, ranking_points
from harn_eval.search.families import Family, find_families
from harn_eval.stats.counts import Array
from harn_eval.text import canonical_list

# Each role is tried with so many columns, which bounds the time on a wide table.
_MOST_PER_ROLE = 12
# A label needs more evidence than this to be likelier than no label at all.
_NO_LABELS_POINTS = 1.75
# A reading that is further behind the best is not offered, and nor is having no labels.
_MOST_POINTS_BEHIND, _POOL_POINTS_BEHIND = 7, 1.5


@dataclass
class Candidate:
    points: float
    meaning: str
    # The column of each role, and the other keys that the reading needs.
    roles: dict[str, str]
    keys: Overrides = field(default_factory=dict)
    # Readings with the same figures are one, such as a verdict and the two labels that it was made from.
    figures: tuple[float, float] | None = None


class ColumnSearch:
    """`finder` has a sample of the rows, with every column as text."""

    def __init__(self, finder: ColumnFinder) -> None:
        self.finder, self.spec = finder, finder.spec
        taken = {name for role in ROLES if role not in ANSWER_ROLES for name in finder.candidates(role)}
        self.columns = [Column(cells) for cells in finder.batch.frame if cells.name not in taken and cells.count()]
        self.columns = [column for column in self.columns if column.vocabulary]

    def choices(self) -> list[Choice]:
        """The likeliest first."""
        layouts: dict[Layout, Callable[[], Iterator[Candidate]]] = {
            CLASSES: self._classes,
            EVENT: self._events,
            VERDICT: self._verdicts,
            LABELS: self._labels,
            GRADE: self._grades,
        }
        found = [each for layout, read in layouts.items() if self._allows(layout) for each in read()]
        best_labelled = max((candidate.points for candidate in found), default=0)
        found += (pool for pool in self._pools() if pool.points > best_labelled - _POOL_POINTS_BEHIND)
        distinct: dict[object, Candidate] = {}
        for candidate in sorted(found, key=lambda each: -each.points):
            distinct.setdefault(candidate.figures or id(candidate), candidate)
        best = max((candidate.points for candidate in distinct.values()), default=0)
        choices = [self._choice(each) for each in distinct.values() if each.points >= best - _MOST_POINTS_BEHIND]
        return list({repr(choice.overrides): choice for choice in choices}.values())

    def _allows(self, layout: Layout) -> bool:
        """Whether the layout reads every column that the study names, or that a file of labels gives."""
        reads = {layout.label, *layout.required, *layout.if_found, *layout.if_named}
        if layout.is_classifier:
            reads = (reads | {"expected", "outcome"}) - {"confidence"}
        if self.spec.columns.probabilities not in (None, "none") and layout is not CLASSES:
            return False
        is_off = any(self.spec.named(role) == [] and role != "credit" for role in (layout.label, *layout.required))
        return not is_off and all(role in reads for role in ANSWER_ROLES if self._given(role))

    def _given(self, *roles: str) -> list[Column]:
        is_given = (role for role in roles if self.spec.named(role) or role in self.finder.batch.roles)
        names = [name for role in is_given for name in self.finder.candidates(role)]
        return [column for column in self.columns if column.name in names]

    def _best(self, roles: tuple[str, ...], points: Callable[[Column], float | None]) -> list[Column]:
        """The column that is given for these roles, or else the likeliest of those that have `points`."""
        rivals = self._given(*(role for role in ANSWER_ROLES if role not in roles))
        scored = [(points(column), column) for column in self.columns if column not in rivals]
        ranked = sorted(
            ((each, column) for each, column in scored if each is not None), key=lambda pair: pair[1].handicap - pair[0]
        )
        return self._given(*roles) or [column for _, column in ranked[:_MOST_PER_ROLE]]

    @cached_property
    def _scores(self) -> list[Column]:
        return self._best(("confidence", "probability"), lambda c: c.score_points if c.score_points > 0 else None)

    @cached_property
    def _truths(self) -> list[Column]:
        return self._best(("expected", "outcome"), _label_points("truth"))

    @cached_property
    def _answers(self) -> list[Column]:
        return self._best(("predicted",), _label_points("answer"))

    @cached_property
    def _families(self) -> list[tuple[Column, Family]]:
        found = ((truth, family) for truth in self._truths for family in find_families(self.columns, truth))
        # Where the first score is always the highest, they are sorted, and are not those of fixed classes.
        return [(truth, family) for truth, family in found if family.is_named or family.scores.argmax(axis=1).any()]

    @cached_property
    def _cuts(self) -> dict[tuple[str, str], str]:
        """By the names of a column of two values and of a score that it is a threshold of, the value above that."""
        cuts = {}
        two_valued = [column for column in {*self._truths, *self._answers} if len(column.vocabulary) == 2]
        for column, score in product(two_valued, self._scores):
            area, rarer = auroc(score.numbers, _equals(column, column.vocabulary[1]), column.is_filled)
            if abs(area - 0.5) > 0.499 and rarer >= 5 and column is not score:
                cuts[column.name, score.name] = column.vocabulary[int(area > 0.5)]
        return cuts

    def _truth_points(self, column: Column, role: str = "truth") -> float:
        """A column that is a threshold of a score is the model's answer, and not the truth."""
        is_cut = any(name == column.name for name, _ in self._cuts)
        return 4 if column in self._given(*LABEL_ROLES) else column.points(role) - column.handicap - 3 * is_cut

    def _judged(self, label: Candidate, right: Array, judged: Array, partner: Column) -> Iterator[Candidate]:
        """The reading with each score as the confidence in its answers. `partner` is its answer or its verdict."""
        members = {name for _, family in self._families if family.adds_up for name in family.columns.values()}
        for score in (score for score in self._scores if score.name not in label.roles.values()):
            area, rarer = auroc(score.numbers, right, judged)
            points = label.points + score.score_points + 1.5 * score.shares_a_word_with(partner)
            points += ranking_points(area if score.is_probability else max(area, 1 - area), rarer)
            if score.name in members or ((partner.name, score.name) in self._cuts and "predicted" in label.roles):
                points -= 4  # It is the probability of one class.
            figures = (round(float(right[judged].mean()), 6), round(area, 6)) if rarer else None
            if score.is_probability:
                meaning = f"{label.meaning}, and {quoted(score.name)} is the probability that it is right"
                yield Candidate(points, meaning, label.roles | {"confidence": score.name}, label.keys, figures)
            else:
                meaning = f"{label.meaning}, and a score is to be fitted from {quoted(score.name)}"
                keys = label.keys | {"fit.signals": [score.name]}
                yield Candidate(points, meaning, label.roles | {"confidence": "none"}, keys, figures)
        if self.spec.signals and not self._scores:
            yield label

    def _verdicts(self) -> Iterator[Candidate]:
        def points(column: Column) -> float | None:
            return None if column.flags is None else max(column.points("right"), column.points("wrong") or -3)

        for verdict in self._best(("correct",), points):
            if verdict.flags is None:
                continue
            is_error = verdict.points("wrong") > max(verdict.points("right"), 0)
            right = verdict.flags == (0 if is_error else 1)
            evidence = self._truth_points(verdict, "wrong" if is_error else "right")
            evidence += 2 * (not values.VERDICT_WORDS.isdisjoint(verdict.lowered)) - 3 * (len(verdict.vocabulary) < 2)
            meaning, keys = f"{quoted(verdict.name)} says whether the answer is right", {}
            if is_error or np.isnan(verdict.flags[verdict.is_filled]).any():
                words = [verdict.text.filter(side).drop_nulls().unique().sort().to_list() for side in (right, ~right)]
                keys = {"columns.correct_values": words[0], "columns.wrong_values": words[1]}
                meaning = f"the answer is right where {quoted(verdict.name)} is {listed(words[0])}"
            if (evidence > 0 or len(verdict.vocabulary) == 2) and all(keys.values()):
                label = Candidate(evidence, meaning, {"correct": verdict.name}, keys)
                yield from self._judged(label, right, verdict.is_filled, verdict)

    def _labels(self) -> Iterator[Candidate]:
        readings = []
        for truth, answer in product(self._truths, self._answers):
            if truth is not answer and answer.could_be_labels and (found := self._compare(truth, answer)):
                readings.append((*found, truth.is_filled & answer.is_filled, answer))
        for reading in sorted(readings, key=lambda reading: -reading[0].points)[:_MOST_PER_ROLE]:
            yield from self._judged(*reading)

    def _compare(self, truth: Column, answer: Column) -> tuple[Candidate, Array] | None:
        """The reading in which these two are compared, and where it finds the answer right."""
        meaning, keys = f"the answer {quoted(answer.name)} is right where it equals {quoted(truth.name)}", {}
        if truth.lists is not None:
            pairs = zip(answer.text, truth.lists, strict=True)
            right = np.array([word in [str(item).strip() for item in items] for word, items in pairs])
            meaning, agreement = meaning.replace("equals", "is one of"), 2.0
        else:
            said = answer.lowered
            if set(said).isdisjoint(truth.lowered.drop_nulls()) and 2 <= len(truth.vocabulary) <= _MOST_PER_ROLE:
                mapping = best_mapping(pl.DataFrame({"label": truth.text, "answer": answer.text}).drop_nulls())
                if len(mapping) == len(answer.vocabulary):
                    said, keys = answer.text.replace(mapping).str.to_lowercase(), {"data.label_map": mapping}
                    meaning += " in other words"
            right = (said == truth.lowered).fill_null(False).to_numpy()
            agreement = agreement_points(truth.lowered, said) - len(keys)
        names = self._truth_points(truth) + answer.points("answer") / 2
        if (
            not right.any()
            or (agreement < 2 and min(names, answer.points("answer")) <= 0)
            or (keys and min(names - 1.5, agreement) <= 0)
        ):
            return None
        points = names + agreement + self._agrees_with_a_verdict(right) - 1.5
        return Candidate(points, meaning, {"expected": truth.name, "predicted": answer.name}, keys), right

    def _agrees_with_a_verdict(self, right: Array) -> float:
        verdicts = (column for column in self.columns if column.points("right") >= 4 and column.flags is not None)
        return 0.5 * any(np.array_equal(verdict.flags == 1, right) for verdict in verdicts)

    def _events(self) -> Iterator[Candidate]:
        truths = [truth for truth in self._truths if _could_be_outcomes(truth)]
        for truth, score in product(truths, (score for score in self._scores if score.is_probability)):
            if truth is score:
                continue
            cuts = (each for each in self._answers if (each.name, score.name) in self._cuts and each is not truth)
            answer = next((each for each in cuts if set(each.vocabulary) <= set(truth.vocabulary)), None)
            events = [self._cuts[answer.name, score.name]] if answer else _likely_events(truth, score)
            first, *others = (self._event(truth, score, answer, event) for event in events)
            yield first
            yield from (replace(other, points=first.points - 4) for other in others)

    def _event(self, truth: Column, score: Column, answer: Column | None, event: str) -> Candidate:
        assert score.numbers is not None
        happened, judged = _equals(truth, event), truth.is_filled & ~np.isnan(score.numbers)
        points = self._truth_points(truth) + score.score_points - score.points("confidence")
        points += ranking_points(*auroc(score.numbers, happened, judged)) + 1.5 * score.shares_a_word_with(
            answer or truth
        )
        points += 3 if answer else -2 * any(c.could_be_labels for c in self._usually("predicted") if c is not score)
        points -= 3 * (truth.points("right") >= 4 or truth.points("wrong") > 0)
        figures = None
        if score.is_unit_interval and judged.any():
            # The probability of the likelier of two answers is never under a half, and that of an event is calibrated.
            points += -2 if score.least >= 0.5 else abs((score.numbers - happened)[judged].mean()) < 0.1
            says_event = _equals(answer, event) if answer else score.numbers >= 0.5
            right, confidence = says_event == happened, np.where(says_event, score.numbers, 1 - score.numbers)
            figures = (round(float(right[judged].mean()), 6), round(auroc(confidence, right, judged)[0], 6))
        else:
            points -= 1
        roles = {"probability": score.name, "outcome": truth.name, "predicted": answer.name if answer else "none"}
        keys = {} if event == _true_word(truth) else {"columns.event": event}
        meaning = describe_event(score.name, truth.name, event)
        meaning += f", and {quoted(answer.name)} is the answer" if answer else ""
        return Candidate(points, meaning, roles, keys, figures)

    def _usually(self, role: str) -> list[Column]:
        return [column for column in self.columns if column.name in self.finder.candidates(role)]

    def _classes(self) -> Iterator[Candidate]:
        for truth, family in self._families:
            likeliest, judged = family.likeliest, truth.is_filled & ~np.isnan(family.scores).any(axis=1)
            agreement = agreement_points(truth.text, likeliest)
            if not judged.any() or not (family.is_named or family.adds_up or family.name_points + agreement >= 3):
                continue
            same = (
                each
                for each in self._answers
                if each is not truth and (each.text == likeliest).sum() > 0.9 * len(judged)
            )
            answer = next((each for each in same if each.points("answer") > 0), None)
            right = ((answer.text if answer else likeliest) == truth.text).fill_null(False).to_numpy()
            area, rarer = auroc(family.confidence, right, judged)
            points = self._truth_points(truth) + max(family.name_points, 1) + agreement + ranking_points(area, rarer)
            points += 3 * family.adds_up + 2 * family.is_named + bool(answer) + float(right[judged].mean())
            is_in_order = family.of_lists and list(family.columns) == canonical_list(
                [*map(str, range(len(family.columns)))]
            )
            keys: Overrides = {"columns.probabilities": family.of_lists if is_in_order else family.columns}
            keys |= {} if family.scale == "probability" else {"data.scale": family.scale}
            roles = {"expected": truth.name, "predicted": answer.name if answer else "none"}
            scores = (
                f"{quoted(family.of_lists)} scores"
                if family.of_lists
                else f"{listed([*family.columns.values()], 2)} score"
            )
            meaning = f"{scores} the classes {listed([*family.columns], 3)} of {quoted(truth.name)}"
            yield Candidate(points, meaning, roles, keys, (round(float(right[judged].mean()), 6), round(area, 6)))

    def _grades(self) -> Iterator[Candidate]:
        for grade in self._best(("credit",), lambda c: c.points("grade") or None):
            if grade.numbers is None or grade.flags is not None or not 0 <= grade.least <= 100:
                continue
            best = next((top for top in (1, 5, 10, 100) if np.nanmax(grade.numbers) <= top), None)
            worst = int(best == 5 and set(grade.vocabulary) <= set("12345"))
            meaning = f"{quoted(grade.name)} grades the answer from {worst} to {best}"
            keys = {} if self.spec.named("credit") else {"credit_range": [worst, best]}
            if best and (self.spec.named("credit") or grade.points("score") < 3):
                label = Candidate(self._truth_points(grade, "grade"), meaning, {"credit": grade.name}, keys)
                yield from self._judged(label, grade.numbers > np.nanmean(grade.numbers), grade.is_filled, grade)

    def _pools(self) -> Iterator[Candidate]:
        """For rows whose labels are yet to come. A pipeline calls its answer `label`, but no other label's name."""
        usual = {role: column for role in LABEL_ROLES for column in self._usually(role)}
        score = next((score for score in self._scores if score.is_probability), None)
        if self._given(*LABEL_ROLES) or any(column.words != ("label",) for column in usual.values()) or not score:
            return
        keys: Overrides = {}
        if not self.spec.labels_are_pending:
            # A study keeps the method that it chose, and counted or weighted rows have no turns.
            is_open = not (self.spec.has_chosen_method or self.spec.names_any(("count", "weight")))
            keys = {"method": "sequential"} if is_open else {"data.unlabelled": "pending"}
        no_labels, ending = dict.fromkeys(usual, "none"), ", and the rows have no labels yet" if keys else ""
        points = score.score_points + _NO_LABELS_POINTS - len(usual)
        is_of_likelier = score.least >= 0.5 or any(answer.points("answer") > 0 for answer in self._answers)
        if self._allows(EVENT) and score.is_unit_interval and not score.points("confidence"):
            roles = no_labels | {"probability": score.name}
            yield Candidate(points - 0.1 * is_of_likelier, describe_event(score.name, None) + ending, roles, keys)
        if self._allows(VERDICT):
            meaning = f"{quoted(score.name)} is the probability that the answer is right{ending}"
            yield Candidate(points - 0.05, meaning, no_labels | {"confidence": score.name}, keys)

    def _choice(self, candidate: Candidate) -> Choice:
        """With no override for a role whose column is found by its name anyway."""
        roles, finder = dict(candidate.roles), self.finder
        if (records := _common_list(list(roles.values()))) and not self.spec.data.records:
            return Choice(f"each item of {quoted(records)} is a row", {"data.records": records})
        if "probability" in roles or "columns.probabilities" in candidate.keys:
            roles |= {"confidence": "none"} if self.spec.named("confidence") else {}
        elif finder.candidates("probability") and not self.spec.columns.probability:
            roles["probability"] = "none"
        if self._given("expected") and "outcome" in roles:
            del roles["outcome"]
        overrides = {}
        for role, name in roles.items():
            is_found = finder.candidates(role) == ([] if name == "none" else [name])
            # Named, these choose the layout.
            is_deciding = role in ("probability", "outcome") or (role == "expected" and finder.candidates("correct"))
            if not is_found or (is_deciding and name != "none" and role not in finder.batch.roles):
                overrides[f"columns.{role}"] = name
        return Choice(candidate.meaning, overrides | candidate.keys)


def _label_points(role: str) -> Callable[[Column], float | None]:
    def points(column: Column) -> float | None:
        is_list_of_truths = role == "truth" and column.lists is not None and column.matrix is None
        # Among equals, a column with few values is the likelier label.
        return (
            column.points(role) + 1 / (1 + len(column.vocabulary))
            if column.could_be_labels or is_list_of_truths
            else None
        )

    return points


def _equals(column: Column, word: str) -> Array:
    return (column.text == word).fill_null(False).to_numpy()


def _true_word(column: Column) -> str | None:
    """How the column says that the event happened, if all its values are true or false."""
    words = pl.Series(column.vocabulary)
    is_true = values.event_words(words)
    return None if is_true.has_nulls() else next(iter(words.filter(is_true)), "1")


def _likely_events(truth: Column, score: Column) -> list[str]:
    """The values that the score could be the probability of. A score that is merely bad must not be reversed."""
    if word := _true_word(truth) or ("1" if len(truth.vocabulary) > 2 else None):
        return [word]

    def evidence(word: str) -> tuple[bool, float]:
        return word.lower() in score.words, auroc(score.numbers, _equals(truth, word), truth.is_filled)[0]

    return sorted(truth.vocabulary, key=evidence, reverse=True)


def _could_be_outcomes(column: Column) -> bool:
    """Two values, or wins, draws and losses. A few rows may show only one value, and then the name must speak."""
    is_one_sided = len(column.vocabulary) == 1 and column.flags is not None and column.points("truth") >= 3
    return len(column.vocabulary) == 2 or column.vocabulary == ["0", "0.5", "1"] or is_one_sided


def _common_list(names: list[str]) -> str | None:
    """Where a label and its score are in the first item of one list, the other items are rows too."""
    lists = {name.partition(".0.")[0] if ".0." in name else None for name in names if name != "none"}
    return lists.pop() if len(lists) == 1 and len(set(names) - {"none"}) > 1 else None
