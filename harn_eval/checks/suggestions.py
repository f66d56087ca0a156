"""Where a role has no column: each way to read the rows that their names and first values allow."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from typing import Any

import polars as pl

from harn_eval.checks.group_names import ITEM_AS_GROUP
from harn_eval.checks.unknown_event import describe_event
from harn_eval.column_names import fold, usual_names
from harn_eval.refusal import Choice, Overrides, RefusalError, as_overrides, listed, quoted
from harn_eval.rows import values
from harn_eval.rows.cells import CellReader
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.layouts import CLASSES
from harn_eval.rows.roles import Roles, missing_roles_refusal
from harn_eval.rows.spec import LABEL_ROLES, ROLES, ReadSpec
from harn_eval.text import canonical

# What the name of each role's column tends to hold, the surest first.
_NAME_PARTS = {
    "confidence": ("conf|certain|sure", "prob|likel|^p$", "score"),
    "probability": ("prob|^p$|^p_", "score|risk|forecast|pred"),
    "expected": ("true|truth|gold|target|expect|outcome|reference|correct_", "label|actual|answer|class|^y$|^y_test"),
    "predicted": ("pred|guess|hat$|decision", "output|response|answer|label|choice"),
    "correct": ("correct|right|match|pass|success|verdict|^ok$|^acc$|^em$", "outcome|score|grade"),
}
_OPTION_NAME = re.compile(r"((?:p|probs?|proba|probability|logits?|logprobs?|scores?)[_.])(.+)", re.IGNORECASE)
_GRADE_NAME = re.compile("credit|grade|judge|rating|f1|chrf|bleu|rouge|iou$|dice")
_MOST_PER_LAYOUT = 3


def suggest_columns(finder: ColumnFinder, found: Roles) -> RefusalError:
    proposer, roles = _Proposer(finder), found.missing
    choices = proposer.truths() if found.layout is CLASSES else proposer.choices()
    if len(choices) > 1:
        remedy = "Say how to read them."
    else:
        unknown = " ".join(f"columns.{role}=COLUMN" for role in roles)
        remedy = f"Add {as_overrides(choices[0].overrides) if choices else unknown}."
    sees_no_label = all(labelling(finder.spec).keys() <= choice.overrides.keys() for choice in choices)
    if set(roles) & set(LABEL_ROLES) and sees_no_label:
        remedy += (
            " Labels can also come from a second file, with data.labels=FILE. If there are none yet,"
            " method=sequential asks for a random few at a time, and data.unlabelled=pending for all from the top."
        )
    if "predicted" in roles and sees_no_label:
        remedy += (
            " Other layouts: columns.correct=COLUMN for right or wrong; columns.credit=COLUMN for a grade;"
            " columns.probability=COLUMN columns.outcome=COLUMN for forecasts;"
            " 'columns.probabilities={A:p_A,B:p_B}' for options."
        )
    return missing_roles_refusal(finder, roles, remedy, choices)


def labelling(spec: ReadSpec) -> Overrides:
    """What a pool with no labels needs. A study keeps the method that it chose, and counted rows have no turns."""
    is_open = not spec.has_chosen_method and not spec.columns.count
    return {"method": "sequential"} if is_open else {"data.unlabelled": "pending"}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, pl.Series]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner)
    elif not isinstance(value, list):
        yield path, pl.Series([None if value is None else str(value)], dtype=pl.String).drop_nulls()


class _Proposer:
    def __init__(self, finder: ColumnFinder) -> None:
        self.finder, self.spec = finder, finder.spec
        self.pending = self.spec.data.unlabelled == "pending"

    @cached_property
    def is_pool(self) -> bool:
        """Whether no column is a label, by its role or by its name."""
        return not any(map(self.finder.candidates, LABEL_ROLES)) and not self.candidates("expected")

    @cached_property
    def samples(self) -> dict[str, pl.Series]:
        """The first values of each column as text, with an object's fields as columns of their own."""
        samples: dict[str, pl.Series] = {}
        for name in self.finder.names:
            sample = (
                self.finder.batch.frame.get_column(name, default=pl.Series(dtype=pl.String)).head(1000).drop_nulls()
            )
            first = sample[0] if len(sample) else None
            if isinstance(first, str) and first.startswith("{"):
                with suppress(ValueError, RecursionError):
                    first = json.loads(first)
            if isinstance(first, dict):
                samples |= _leaves(name, first)
            elif values.is_scalar(sample):
                samples[name] = canonical(sample).filter(~values.is_blank(sample))
        return samples

    def words(self, *names: str | None) -> set[str]:
        return {word for name in names if name in self.samples for word in self.samples[name].unique()}

    def suits(self, role: str, name: str) -> bool:
        sample = self.samples[name]
        if sample.is_empty():
            return True
        if role == "correct":
            return not values.booleans(sample).has_nulls()
        numbers = values.numbers(sample).drop_nulls()
        if role in ("confidence", "probability"):
            return 2 * len(numbers) > len(sample) and not numbers.is_in([0.0, 1.0]).all()
        return len(numbers) < len(sample) or (numbers == numbers.floor()).all()

    def candidates(self, role: str) -> list[str]:
        """The role's own column if it has one, or else those that look like it."""
        own = [name for name in self.finder.candidates(role) if name in self.samples]
        if self.spec.named(role) is not None or role in self.finder.batch.roles or (own and role == "correct"):
            return own
        if own := [name for name in own if self.suits(role, name)]:
            return own
        others = [other for other in ROLES if self.spec.named(other) or other not in _NAME_PARTS]
        others += [other for other in ("expected", "predicted", "correct") if role != "probability"]
        taken = {name for other in others if other not in ("probability", "outcome") for name in self._of(other)}
        free = [name for name in self.samples if name not in taken and self.suits(role, name)]
        found = [name for part in _NAME_PARTS[role] for name in free if re.search(part, fold(name).split(".")[-1])]
        if not found and role == "confidence":
            found = [
                name for name in free if self.words(name) and values.numbers(self.samples[name]).is_between(0, 1).all()
            ]
        return list(dict.fromkeys(found))

    def _of(self, role: str) -> list[str]:
        return self.finder.candidates(role)[:1]

    def naming(self, **columns: str | None) -> Overrides:
        """The overrides that give roles these columns, less those that they have anyway."""
        return {f"columns.{r}": name for r, name in columns.items() if name and [name] != self.finder.candidates(r)}

    def truths(self) -> list[Choice]:
        """For rows whose options are known, and whose label is not."""
        names = self.candidates("expected")[:_MOST_PER_LAYOUT]
        return [Choice(f"{quoted(name)} is the true label", {"columns.expected": name}) for name in names]

    def records(self) -> list[Choice]:
        """Where the scores are in the items of a list, a column of its first item would drop the others."""
        lists = [name.partition(".0.")[0] for name in self.candidates("confidence") if ".0." in name]
        return [
            Choice(f"each item of {quoted(name)} is a row", {"data.records": name}) for name in dict.fromkeys(lists)
        ]

    def choices(self) -> list[Choice]:
        if not self.spec.data.records and (records := self.records()):
            return records
        events = list(islice(self.events(), _MOST_PER_LAYOUT))
        verdicts, labels = (list(islice(each, _MOST_PER_LAYOUT)) for each in (self.verdicts(), self.labels()))
        judged = [*verdicts, *labels] if self._of("correct") or not self._of("expected") else [*labels, *verdicts]
        for choice in judged:  # This says that the event's reading was seen and turned down.
            if any(choice.overrides.get("columns.confidence") == e.overrides["columns.probability"] for e, _ in events):
                choice.overrides["columns.probability"] = "none"
        likely, unlikely = ([event for event, is_likely in events if is_likely == each] for each in (True, False))
        grades = list(islice(self.grades(), _MOST_PER_LAYOUT))
        if self.is_pool and not judged and not grades:
            found = [self._waiting(choice) for choice in (*likely, *self._confidences(), *unlikely)]
        else:
            if self.is_pool and not self.pending:  # The verdict or the grade is the label that a forecast lacks.
                likely, unlikely = [], []
            found = [*self.options(), *likely, *judged, *unlikely, *grades]
            # A lone `answer` can be the model's as well as the truth.
            if not found or (not judged and self.candidates("expected") == self.candidates("predicted") != []):
                found += self.unlabelled()
        return [choice for choice in found if choice.overrides]

    def options(self) -> Iterator[Choice]:
        numeric = [name for name in self.samples if self.suits("probability", name)]
        for truth in self.candidates("expected")[:1]:
            labels = self.words(truth)
            families: dict[str, dict[str, str]] = {"": {name: name for name in numeric if name in labels}}
            for match in filter(None, map(_OPTION_NAME.fullmatch, numeric)):
                families.setdefault(match[1], {})[match[2]] = match[0]
            for options in families.values():
                if len(options) > 1 and labels <= options.keys():
                    meaning = f"{listed(list(options.values()), 3)} score each label that {quoted(truth)} can be"
                    yield Choice(meaning, {"columns.probabilities": options} | self.naming(expected=truth))

    def events(self) -> Iterator[tuple[Choice, bool]]:
        """Each forecast, and whether it is likelier than a confidence."""
        if self.spec.columns.confidence or self.spec.named("correct") or self.spec.named("credit"):
            return
        truths = [*self._of("outcome"), *self.candidates("expected")]
        for probability in self.candidates("probability"):
            binary = [name for name in truths if name != probability and len(self.words(name)) <= 2]
            # prob2 goes with prob2_outcome.
            outcome = max(binary, key=lambda name: name.startswith(probability), default=None)
            if not outcome and (truths or not (self.pending or self.is_pool)):
                continue
            answers = (name for name in self.candidates("predicted") if name not in (probability, outcome))
            answer = next((name for name in answers if len(self.words(name, outcome)) <= 2), None)
            overrides = {"columns.probability": probability} | ({"columns.outcome": outcome} if outcome else {})
            if outcome in self.finder.batch.roles.get("expected", []) or self.spec.named("expected") == [outcome]:
                del overrides["columns.outcome"]
            has_other_answer = bool(self._of("predicted")) and self._of("predicted") not in ([answer], [probability])
            overrides |= self.naming(predicted=answer or ("none" if has_other_answer else None))
            is_likely = not has_other_answer and not self._of("correct") and not self._is_verdict(outcome)
            # The probability of the likelier of two answers is never under a half.
            is_top = (values.numbers(self.samples[probability]) >= 0.5).all()
            yield Choice(describe_event(probability, outcome), overrides), is_likely and not (answer and is_top)

    def _is_verdict(self, name: str | None) -> bool:
        return not values.VERDICT_WORDS.isdisjoint(map(str.lower, self.words(name)))

    def _confidence(self, name: str) -> list[str]:
        return [f"{quoted(name)} is the probability that the answer is right"] if self.naming(confidence=name) else []

    def verdicts(self) -> Iterator[Choice]:
        if self.spec.named("expected") or self.spec.named("outcome") or self.spec.named("probability"):
            return
        for confidence, correct in product(self.candidates("confidence"), self.candidates("correct")):
            # Beside a probability, the 1 of an outcome is an event and no verdict.
            if correct != confidence and ("outcome" not in fold(correct) or self._is_verdict(correct)):
                meanings = [*self._confidence(confidence), f"{quoted(correct)} says whether the answer is right"]
                yield Choice(", and ".join(meanings), self.naming(correct=correct, confidence=confidence))

    def labels(self) -> Iterator[Choice]:
        if self.spec.named("correct") or self.spec.named("outcome") or self.spec.named("probability"):
            return
        sides = product(self.candidates("expected"), self.candidates("predicted"))
        pairs = [(truth, answer) for truth, answer in sides if truth != answer and self._overlap(truth, answer)]
        for confidence, (truth, answer) in product(self.candidates("confidence"), pairs):
            if confidence not in (truth, answer):
                meanings = [*self._confidence(confidence), f"{quoted(answer)} is right where it equals {quoted(truth)}"]
                overrides = self.naming(expected=truth, predicted=answer, confidence=confidence)
                if not self._of("correct"):
                    yield Choice(", and ".join(meanings), overrides)

    def grades(self) -> Iterator[Choice]:
        if any(self.spec.named(role) for role in (*LABEL_ROLES, "probability")):
            return
        for confidence, (name, sample) in product(self.candidates("confidence")[:1], self.samples.items()):
            grades = values.numbers(sample).drop_nulls()
            top = next((top for top in (1, 5, 10, 100) if len(grades) and grades.is_between(0, top).all()), None)
            if top and name != confidence and _GRADE_NAME.search(fold(name)) and not grades.is_in([0.0, 1.0]).all():
                worst = int(top == 5 and grades.is_in([1.0, 2.0, 3.0, 4.0, 5.0]).all())
                meanings = [*self._confidence(confidence), f"{quoted(name)} grades the answer from {worst} to {top}"]
                overrides = {"columns.credit": name, "credit_range": [worst, top]} | self.naming(confidence=confidence)
                yield Choice(", and ".join(meanings), overrides)

    def _overlap(self, first: str, second: str) -> bool:
        sides = [set(map(str.lower, self.words(name))) for name in (first, second)]
        return min(map(len, sides)) < 2 or not sides[0].isdisjoint(sides[1])

    def _confidences(self) -> Iterator[Choice]:
        for name in self.candidates("confidence")[:_MOST_PER_LAYOUT]:
            overrides = self.naming(confidence=name)
            if name in self.finder.candidates("probability"):  # This says that the event's reading was turned down.
                overrides["columns.probability"] = "none"
            yield Choice(", and ".join(self._confidence(name)), overrides)

    def _waiting(self, choice: Choice) -> Choice:
        if self.pending or any(map(self.finder.candidates, LABEL_ROLES)):
            return choice
        meaning = ", and ".join(filter(None, [choice.meaning, "the rows have no labels yet"]))
        return Choice(meaning, choice.overrides | labelling(self.spec))

    def unlabelled(self) -> Iterator[Choice]:
        """For rows whose labels are yet to come, or are a grade that the study names."""
        if self.pending or self.spec.named("credit") or not any(map(self.finder.candidates, LABEL_ROLES)):
            yield from map(self._waiting, self._confidences())


def suggest_groups(refusal: RefusalError, cells: CellReader, roles: Roles) -> RefusalError:
    """For default groups that are too many or too small, since `question_id` names the item."""
    if cells.spec.group_by is not None or "question_id" not in roles.columns:
        return refusal
    head, backend = cells.batch.frame.head(5000), [roles.columns["backend"]] if "backend" in roles.columns else []
    # A label or an outcome is not known when a threshold is applied, so it is never offered as a group.
    not_groups = {*(name for role in ROLES for name in usual_names(role)), "answer", "target"}
    categories = [
        fold(column.name)
        for column in head.select(pl.col(pl.String)).drop(roles.columns.values(), strict=False)
        if fold(column.name) not in not_groups
        and column.n_unique() <= min(50, len(head) // 4)
        and column.drop_nulls().cast(pl.Float64, strict=False).has_nulls()
    ][: 3 - len(backend)]
    # Items are often numbered afresh in each category.
    ids = [*categories, fold(roles.columns["question_id"])]
    overrides = {"group_by": [*map(fold, backend), *categories], "columns.id": ids if categories else ids[0]}
    detail = refusal.detail if ITEM_AS_GROUP in refusal.detail else f"{refusal.detail} {ITEM_AS_GROUP}"
    choices = [Choice("`question_id` names the item", overrides)]
    remedy = f"Add {as_overrides(overrides)}, or say group_by=[question_id] if these groups are meant."
    return RefusalError(refusal.reason, f"{detail} {remedy}", refusal.rows, choices)
