"""Ranks the readings of a sample, and turns each into the overrides that choose it."""

from collections.abc import Iterator

from harn_eval.checks.unknown_event import describe_event
from harn_eval.refusal import Choice, Overrides, quote
from harn_eval.rows.columns import ColumnFinder
from harn_eval.rows.layouts import CLASSES, EVENT, GRADE, LABELS, VERDICT, Layout
from harn_eval.rows.spec import ANSWER_ROLES, LABEL_ROLES
from harn_eval.search.readings import Reading, read_classes, read_events, read_grades, read_labels, read_verdicts
from harn_eval.search.shortlist import Shortlist

_READERS = {CLASSES: read_classes, EVENT: read_events, VERDICT: read_verdicts, LABELS: read_labels, GRADE: read_grades}
# A label needs more evidence than this to be likelier than no label at all.
_NO_LABELS_POINTS = 1.75
# A reading that is further behind the best is not offered. One with no labels must be closer.
_MOST_POINTS_BEHIND, _UNLABELLED_POINTS_BEHIND = 7, 1.5


def find_choices(finder: ColumnFinder) -> list[Choice]:
    """The likeliest first. `finder` has a sample of the rows, with every column as text."""
    sample = Shortlist(finder)
    readings = [each for layout, read in _READERS.items() if _allows(sample, layout) for each in read(sample)]
    best_labelled = max((reading.points for reading in readings), default=0)
    readings += (each for each in _read_unlabelled(sample) if each.points > best_labelled - _UNLABELLED_POINTS_BEHIND)
    readings.sort(key=lambda reading: -reading.points)
    distinct: dict[object, Reading] = {}
    for reading in readings:
        if reading.points >= readings[0].points - _MOST_POINTS_BEHIND:
            distinct.setdefault(reading.figures or id(reading), reading)
    choices = [_as_choice(sample, reading) for reading in distinct.values()]
    return list({repr(choice.overrides): choice for choice in choices}.values())


def _allows(sample: Shortlist, layout: Layout) -> bool:
    """Whether the layout reads every column that the study names, or that a file of labels gives."""
    spec, reads = sample.finder.spec, {layout.label, *layout.required, *layout.if_found, *layout.if_named}
    if layout.is_classifier:
        reads = (reads | {"expected", "outcome"}) - {"confidence"}
    if spec.columns.probabilities not in (None, "none") and layout is not CLASSES:
        return False
    is_off = any(spec.named(role) == [] and role != "credit" for role in (layout.label, *layout.required))
    return not is_off and all(role in reads for role in ANSWER_ROLES if sample.find_given(role))


def _read_unlabelled(sample: Shortlist) -> Iterator[Reading]:
    """For rows whose labels are yet to come. A pipeline calls its answer `label`, but no other label's name."""
    spec, labels = sample.finder.spec, {role: each for role in LABEL_ROLES for each in sample.find_by_name(role)}
    score = next((score for score in sample.scores if score.is_probability), None)
    if not score or sample.find_given(*LABEL_ROLES) or any(column.words != ("label",) for column in labels.values()):
        return
    keys: Overrides = {}
    if not spec.labels_are_pending:
        # Counted or weighted rows cannot be labelled one by one.
        is_open = spec.can_be_sequential and not spec.names_any(("count", "weight"))
        keys = {"method": "sequential"} if is_open else {"data.unlabelled": "pending"}
    no_labels, ending = dict.fromkeys(labels, "none"), ", and the rows have no labels yet" if keys else ""
    points = score.score_points + _NO_LABELS_POINTS - len(labels)
    is_of_an_answer = score.least >= 0.5 or any(answer.points("answer") > 0 for answer in sample.answers)
    if _allows(sample, EVENT) and score.is_unit_interval and not score.points("confidence"):
        meaning = describe_event(score.name, None) + ending
        yield Reading(points - 0.1 * is_of_an_answer, meaning, no_labels | {"probability": score.name}, keys)
    if _allows(sample, VERDICT):
        meaning = f"{quote(score.name)} is the probability that the answer is right{ending}"
        yield Reading(points - 0.05, meaning, no_labels | {"confidence": score.name}, keys)


def _as_choice(sample: Shortlist, reading: Reading) -> Choice:
    """With no override for a role whose column is found by its name anyway."""
    roles, finder, spec = dict(reading.roles), sample.finder, sample.finder.spec
    if (records := _find_common_list(set(roles.values()) - {"none"})) and not spec.data.records:
        return Choice(f"each item of {quote(records)} is a row", {"data.records": records})
    if "probability" in roles or "columns.probabilities" in reading.keys:
        if spec.named("confidence"):
            roles["confidence"] = "none"
    elif finder.candidates("probability") and not spec.columns.probability:
        roles["probability"] = "none"
    if sample.find_given("expected"):
        roles.pop("outcome", None)
    overrides = {}
    for role, name in roles.items():
        is_found = finder.candidates(role) == ([] if name == "none" else [name])
        chooses_layout = role in ("probability", "outcome") or (role == "expected" and finder.candidates("correct"))
        if not is_found or (chooses_layout and name != "none" and role not in finder.batch.roles):
            overrides[f"columns.{role}"] = name
    return Choice(reading.meaning, overrides | reading.keys)


def _find_common_list(names: set[str]) -> str | None:
    """Where a label and its score are in the first item of one list, the other items are rows too."""
    lists = {name.partition(".0.")[0] if ".0." in name else None for name in names}
    return lists.pop() if len(lists) == 1 and len(names) > 1 else None
