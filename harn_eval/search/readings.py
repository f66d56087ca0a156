"""Every way to read a sample's labels by one of the layouts, with the evidence for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import polars as pl

from harn_eval.checks.mismatched_classes import best_mapping
from harn_eval.checks.unknown_event import describe_event
from harn_eval.refusal import Overrides, quote, quote_all
from harn_eval.rows import values
from harn_eval.search.columns import Column, agreement_points, auroc, name_points, ranking_points
from harn_eval.search.shortlist import MOST_PER_ROLE, Shortlist
from harn_eval.stats.counts import Array


@dataclass
class Reading:
    points: float
    meaning: str
    # The column of each role, and the other keys that the reading needs.
    roles: dict[str, str]
    keys: Overrides = field(default_factory=dict)
    # Its accuracy and AUROC. Readings with the same are one, such as a verdict and the two labels behind it.
    figures: tuple[float, float] | None = None


def read_verdicts(sample: Shortlist) -> Iterator[Reading]:
    def points(column: Column) -> float | None:
        return None if column.flags is None else max(column.points("right"), column.points("wrong") or -3)

    for verdict in sample.rank(("correct",), points):
        if verdict.flags is None:
            continue
        is_error = verdict.points("wrong") > max(verdict.points("right"), 0)
        right = verdict.flags == (0 if is_error else 1)
        evidence = sample.truth_points(verdict, "wrong" if is_error else "right")
        evidence += 2 * (not values.VERDICT_WORDS.isdisjoint(verdict.lowered)) - 3 * (len(verdict.vocabulary) < 2)
        meaning, keys = f"{quote(verdict.name)} says whether the answer is right", {}
        if is_error or np.isnan(verdict.flags[verdict.is_filled]).any():
            words = [verdict.text.filter(side).drop_nulls().unique().sort().to_list() for side in (right, ~right)]
            keys = {"columns.correct_values": words[0], "columns.wrong_values": words[1]}
            meaning = f"the answer is right where {quote(verdict.name)} is {quote_all(words[0])}"
        if (evidence > 0 or len(verdict.vocabulary) == 2) and all(keys.values()):
            reading = Reading(evidence, meaning, {"correct": verdict.name}, keys)
            yield from _add_each_score(sample, reading, right, verdict.is_filled, verdict)


def read_labels(sample: Shortlist) -> Iterator[Reading]:
    found = []
    for truth, answer in product(sample.truths, sample.answers):
        if truth is not answer and answer.could_be_labels and (compared := _compare(sample, truth, answer)):
            found.append((*compared, truth.is_filled & answer.is_filled, answer))
    for reading, right, judged, answer in sorted(found, key=lambda each: -each[0].points)[:MOST_PER_ROLE]:
        yield from _add_each_score(sample, reading, right, judged, answer)


def _compare(sample: Shortlist, truth: Column, answer: Column) -> tuple[Reading, Array] | None:
    """The reading in which these two are compared, and where it finds the answer right."""
    relation, keys = f"equals {quote(truth.name)}", {}
    if truth.lists is not None:
        pairs = zip(answer.text, truth.lists, strict=True)
        right = np.array([word in [str(item).strip() for item in items] for word, items in pairs])
        relation, agreement = f"is one of {quote(truth.name)}", 2.0
    else:
        said = answer.lowered
        if 2 <= len(truth.vocabulary) <= MOST_PER_ROLE and set(said).isdisjoint(truth.lowered.drop_nulls()):
            mapping = best_mapping(pl.DataFrame({"label": truth.text, "answer": answer.text}).drop_nulls())
            if len(mapping) == len(answer.vocabulary):
                said, keys = answer.text.replace(mapping).str.to_lowercase(), {"data.label_map": mapping}
                relation += " in other words"
        right = (said == truth.lowered).fill_null(False).to_numpy()
        agreement = agreement_points(truth.lowered, said) - len(keys)
    names = sample.truth_points(truth) + answer.points("answer") / 2
    if not right.any() or (agreement < 2 and min(names, answer.points("answer")) <= 0):
        return None
    if keys and (names <= 1.5 or agreement <= 0):  # Any two columns agree a little once one is renamed.
        return None
    points = names + agreement + sample.verdict_points(right, truth.is_filled & answer.is_filled) - 1.5
    meaning = f"the answer {quote(answer.name)} is right where it {relation}"
    return Reading(points, meaning, {"expected": truth.name, "predicted": answer.name}, keys), right


def read_grades(sample: Shortlist) -> Iterator[Reading]:
    is_named = sample.finder.spec.named("credit")
    for grade in sample.rank(("credit",), lambda column: column.points("grade") or None):
        if grade.numbers is None or grade.flags is not None or grade.least < 0:
            continue
        best = next((top for top in (1, 5, 10, 100) if np.nanmax(grade.numbers) <= top), None)
        worst = int(best == 5 and set(grade.vocabulary) <= set("12345"))
        if best and (is_named or grade.points("score") < 3):
            meaning = f"{quote(grade.name)} grades the answer from {worst} to {best}"
            keys = {} if is_named else {"credit_range": [worst, best]}
            reading = Reading(sample.truth_points(grade, "grade"), meaning, {"credit": grade.name}, keys)
            is_good = grade.numbers > np.nanmean(grade.numbers)
            yield from _add_each_score(sample, reading, is_good, grade.is_filled, grade)


def _add_each_score(sample: Shortlist, base: Reading, right: Array, judged: Array, mate: Column) -> Iterator[Reading]:
    """The reading with each score as the confidence in its answers. `mate` is its answer, verdict or grade."""
    members = {name for family in sample.families if family.adds_up for name in family.columns.values()}
    for score in sample.scores:
        if score.name in base.roles.values():
            continue
        area, rarer = auroc(score.numbers, right, judged)
        points = base.points + score.score_points + 1.5 * score.shares_a_word_with(mate)
        points += ranking_points(area if score.is_probability else max(area, 1 - area), rarer)
        if score.name in members or ((mate.name, score.name) in sample.cuts and "predicted" in base.roles):
            points -= 4  # It is the probability of one class.
        figures = _round_figures(right[judged], area) if rarer else None
        if score.is_probability:
            meaning = f"{base.meaning}, and {quote(score.name)} is the probability that it is right"
            yield Reading(points, meaning, base.roles | {"confidence": score.name}, base.keys, figures)
        else:
            meaning = f"{base.meaning}, and a score is to be fitted from {quote(score.name)}"
            keys = base.keys | {"fit.signals": [score.name]}
            yield Reading(points, meaning, base.roles | {"confidence": "none"}, keys, figures)
    if sample.finder.spec.signals and not sample.scores:
        yield base


def read_events(sample: Shortlist) -> Iterator[Reading]:
    for truth, score in product(filter(_could_be_outcomes, sample.truths), sample.scores):
        if truth is score or not score.is_probability:
            continue
        cuts = (each for each in sample.answers if (each.name, score.name) in sample.cuts and each is not truth)
        answer = next((each for each in cuts if set(each.vocabulary) <= set(truth.vocabulary)), None)
        events = [sample.cuts[answer.name, score.name]] if answer else _rank_events(truth, score)
        points, figures = _weigh_event(sample, truth, score, answer, events[0])
        roles = {"probability": score.name, "outcome": truth.name, "predicted": answer.name if answer else "none"}
        ending = f", and {quote(answer.name)} is the answer" if answer else ""
        for event in events:
            keys = {} if event == truth.true_word else {"columns.event": event}
            yield Reading(points, describe_event(score.name, truth.name, event) + ending, roles, keys, figures)
            points, figures = points - 4, None


def _weigh_event(
    sample: Shortlist, truth: Column, score: Column, answer: Column | None, event: str
) -> tuple[float, tuple[float, float] | None]:
    """The points and the figures of the reading in which `score` is the probability that `truth` is `event`."""
    assert score.numbers is not None
    happened, judged = truth.equals(event), truth.is_filled & ~np.isnan(score.numbers)
    points = sample.truth_points(truth) + score.score_points - score.points("confidence")
    points += ranking_points(*auroc(score.numbers, happened, judged)) + 1.5 * score.shares_a_word_with(answer or truth)
    if answer:
        points += 3
    elif any(column.could_be_labels and column is not score for column in sample.find_by_name("predicted")):
        points -= 2  # The model's answer does not follow from this score.
    if truth.points("right") >= 4 or truth.points("wrong") > 0:
        points -= 3  # It is named like a verdict.
    if not (score.is_unit_interval and judged.any()):
        return points - 1, None
    # The probability of the likelier of two answers is never under a half, and that of an event is calibrated.
    points += -2 if score.least >= 0.5 else abs((score.numbers - happened)[judged].mean()) < 0.1
    says_event = answer.equals(event) if answer else score.numbers >= 0.5
    right, confidence = says_event == happened, np.where(says_event, score.numbers, 1 - score.numbers)
    points += sample.verdict_points(right, judged)
    return points, _round_figures(right[judged], auroc(confidence, right, judged)[0])


def _could_be_outcomes(column: Column) -> bool:
    """Two values, or wins, draws and losses. A few rows may show only one value, and then the name must speak."""
    is_one_sided = len(column.vocabulary) == 1 and column.flags is not None and column.points("truth") >= 3
    return len(column.vocabulary) == 2 or column.vocabulary == ["0", "0.5", "1"] or is_one_sided


def _rank_events(truth: Column, score: Column) -> list[str]:
    """The values that the score could be the probability of. A score that is merely bad must not be reversed."""
    if word := truth.true_word or ("1" if len(truth.vocabulary) > 2 else None):
        return [word]

    def evidence(word: str) -> tuple[bool, float]:
        return word.lower() in score.words, auroc(score.numbers, truth.equals(word), truth.is_filled)[0]

    return sorted(truth.vocabulary, key=evidence, reverse=True)


def read_classes(sample: Shortlist) -> Iterator[Reading]:
    for family in sample.families:
        truth, likeliest = family.truth, family.likeliest
        classes, names = list(family.columns), list(family.columns.values())
        judged = truth.is_filled & ~np.isnan(family.scores).any(axis=1)
        agreement, naming = agreement_points(truth.text, likeliest), name_points(names[0], "score")
        if not judged.any() or not (family.is_named or family.adds_up or naming + agreement >= 3):
            continue
        answers = (each for each in sample.answers if each is not truth and each.points("answer") > 0)
        answer = next((each for each in answers if (each.text == likeliest).sum() > 0.9 * len(judged)), None)
        right = ((answer.text if answer else likeliest) == truth.text).fill_null(False).to_numpy()
        area, rarer = auroc(family.confidence, right, judged)
        points = sample.truth_points(truth) + max(naming, 1) + agreement + ranking_points(area, rarer)
        points += 3 * family.adds_up + 2 * family.is_named + bool(answer) + float(right[judged].mean())
        keys: Overrides = {"columns.probabilities": family.describe(sample.finder.names)}
        if family.scale != "probability":
            keys["data.scale"] = family.scale
        roles = {"expected": truth.name, "predicted": answer.name if answer else "none"}
        scores = f"{quote(family.of_lists)} scores" if family.of_lists else f"{quote_all(names, 2)} score"
        meaning = f"{scores} the classes {quote_all(classes, 3)} of {quote(truth.name)}"
        yield Reading(points, meaning, roles, keys, _round_figures(right[judged], area))


def _round_figures(right: Array, area: float) -> tuple[float, float]:
    return round(float(right.mean()), 6), round(area, 6)
