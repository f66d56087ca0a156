"""Judges a classifier, which gives the probability of an event or of each class.

Its answer is the one that it states, or else the likeliest. Its confidence is the probability of that answer.
"""

import numpy as np
import polars as pl

from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows import values
from harn_eval.rows.answers import LETTER_CASE, NOT_THE_ANSWER, Answers, Probabilities
from harn_eval.rows.cells import CellReader, Mask
from harn_eval.rows.roles import Roles
from harn_eval.rows.scores import DECIMALS, LOGITS, to_series
from harn_eval.rows.verdicts import read_labels
from harn_eval.stats.counts import Array
from harn_eval.text import canonicalise_all

# Probabilities that were rounded to two decimals can add up to a little over 1.
_ROUNDING_PER_CLASS = 0.005
# A row that adds up to 1 as nearly as 32-bit floats can is left as it is, so that its 0.9 stays 0.9.
_ADDS_UP = 1e-6


def judge_event(cells: CellReader, roles: Roles, scores: Probabilities, among: Mask) -> Answers:
    probability = scores[roles.columns["probability"]]
    happened, says_event, required = cells.nulls(pl.Boolean), probability >= 0.5, {}
    if "outcome" in roles.columns:
        happened = _is_event(cells, roles, "outcome", among)
    if column := roles.columns.get("predicted"):
        says_event = required[column] = _is_event(cells, roles, "predicted", among)
        if roles.event and "outcome" in roles.columns:
            _note_third_class(cells, roles, ~says_event & ~happened & among)
    complement = to_series((1 - probability).to_numpy().round(DECIMALS))
    confidence = probability.zip_with(says_event.fill_null(True), complement)
    answers = Answers(confidence, says_event != happened, required, says_event=says_event)
    if cells.spec.selectors or cells.spec.signals:
        answers.class_probabilities = np.column_stack([confidence.to_numpy(), 1 - confidence.to_numpy()])
    if "predicted" in roles.groups:
        sides = {True: roles.event, False: f"not {roles.event}"} if roles.event else {True: "1", False: "0"}
        answers.predicted = says_event.replace_strict(sides, default=None, return_dtype=pl.String)
    return answers


def _is_event(cells: CellReader, roles: Roles, role: str, among: Mask) -> pl.Series:
    name, label_case = roles.columns[role], cells.spec.data.label_case
    if not roles.event:
        parsed = values.event_words(cells.raw(name))
        if parsed.has_nulls():
            remedy = "It is 1 if the event happened and 0 if not. Otherwise name the event, with columns.event."
            bad, choices = cells.unreadable(name, parsed, among), [NOT_THE_ANSWER] if role == "predicted" else []
            cells.note_fault(bad, "invalid_boolean", name, "is not true or false", remedy, choices)
        return parsed
    (event,), (text, words) = canonicalise_all([roles.event]), cells.label(name)
    is_event, has_other_case = text == event, ((words.str.to_lowercase() == event.lower()) & (words != event)).any()
    if label_case == "exact" or not has_other_case:
        return is_event
    in_any_case = text.str.to_lowercase() == event.lower()
    if label_case == "refuse":
        cause, remedy = f"differs from the event {quote(event)} only in letter case", "Set data.label_case."
        cells.note_fault(in_any_case & ~is_event & among, "label_mismatch", name, cause, remedy, LETTER_CASE)
    return in_any_case


def _note_third_class(cells: CellReader, roles: Roles, neither_is_event: pl.Series) -> None:
    """An answer of one other class is not right about a row of a third."""
    answer, outcome = (cells.text(roles.columns[role]).str.to_lowercase() for role in ("predicted", "outcome"))
    cause = f"is neither the event {quote(roles.event)} nor the outcome of its row"
    remedy = "Write the answers like the outcomes. For over two classes, use columns.probabilities."
    where = neither_is_event & (answer != outcome)
    cells.note_fault(where, "label_mismatch", roles.columns["predicted"], cause, remedy, [NOT_THE_ANSWER])


def class_columns(cells: CellReader, roles: Roles) -> dict[str, str]:
    """The column of each class. A column of lists is first split into one for each of the classes 0, 1, 2..."""
    if not isinstance(name := roles.classes, str):
        return name
    lists = cells.batch.frame[name]
    if isinstance(lists.dtype, pl.Array):
        lists = lists.arr.to_list()
    elif not isinstance(lists.dtype, pl.List):
        lists = _split_list_text(cells.raw(name).cast(pl.String))
    lengths = lists.list.len()
    cells.note_fault(lengths == 1, "invalid_confidence", name, "holds one number", "Save one for each label.")
    impossible = "-inf" if cells.spec.data.scale in ("logit", "logprob") else "0"
    columns = {}
    for index in range(max(2, int(lengths.fill_null(0).to_numpy().max(initial=0)))):
        scores, absent = lists.list.get(index, null_on_oob=True), lengths.is_between(1, index).fill_null(False)
        columns[f"{name}.{index}"] = scores.cast(pl.String).set(absent, impossible) if absent.any() else scores
    cells.set_columns(columns)
    return {str(index): column for index, column in enumerate(columns)}


def _split_list_text(text: pl.Series) -> pl.Series:
    """Split each cell into its items. One in quotes stays whole, since it may have a decimal comma."""
    items = text.str.extract_all(r'"[^"]*"|[^\s,\[\]]+')
    return items.list.eval(pl.element().str.strip_chars('"')) if text.str.contains('"', literal=True).any() else items


def judge_classes(
    cells: CellReader, roles: Roles, columns: dict[str, str], scores: Probabilities, among: Mask
) -> Answers:
    classes = pl.Series(canonicalise_all(list(columns)))
    if len(set(columns.values())) < max(len(classes), 2) or classes.is_duplicated().any():
        detail = "columns.probabilities: name two or more labels, each with its own column."
        raise RefusalError("invalid_options", detail)
    if roles.event and (len(classes) > 2 or canonicalise_all([roles.event])[0] not in classes):
        detail = f"columns.event: it must be one of two options, not of {quote_all([*classes])}."
        raise RefusalError("invalid_options", detail)
    known, (expected, _), (predicted, _) = classes, *(read_labels(cells, roles, r) for r in ("expected", "predicted"))
    if expected.str.starts_with("[").any():
        expected = _from_one_hot(cells, roles, expected, columns, among)
    if cells.spec.data.label_case == "ignore":
        known, predicted, expected = (text.str.to_lowercase() for text in (classes, predicted, expected))
    for role, text in (("expected", expected), ("predicted", predicted)):
        if role in roles.columns and (unknown := ~text.is_in(known.implode()) & among).any():
            _note_unknown_class(cells, roles, role, text, unknown, classes)
    probabilities = _normalised(cells, {name: scores[name] for name in columns.values()}, among)
    chosen, required = np.nan_to_num(probabilities).argmax(axis=1), {}
    if column := roles.columns.get("predicted"):
        required[column], position = predicted, {label: index for index, label in enumerate(known)}
        chosen = predicted.replace_strict(position, default=0, return_dtype=pl.Int64).fill_null(0).to_numpy()
    confidence, predicted = to_series(probabilities[np.arange(len(cells)), chosen]), known.gather(chosen)
    answers = Answers(confidence, expected != predicted, required, expected, predicted, probabilities)
    if len(classes) == 2:  # The AUROC of either class is that of the other.
        answers.says_event = pl.Series(chosen == classes.arg_max())
    return answers


def _from_one_hot(cells: CellReader, roles: Roles, lists: pl.Series, columns: dict[str, str], among: Mask) -> pl.Series:
    """The true class, from a list with a 1 for it and a 0 for each of the others."""
    flags = lists.str.extract_all(r"[^\s,\[\]]+").list.eval(pl.element().is_in(["1", "1.0", "true", "True"]))
    if (flags.list.len() != len(columns)).any():
        return lists
    if len(others := cells.source_rows((flags.list.sum() != 1) & among)):
        name, choices = roles.columns["expected"], []
        for index, score in enumerate(list(columns.values())[:3]):
            keys = {"columns.probability": score, "columns.outcome": f"{name}.{index}", "columns.probabilities": "none"}
            choices.append(Choice(f"label {index} is the one to judge", keys))
        cause = f"{cells.describe(name, others[0])} has no true class or several, so the task is multi-label"
        raise RefusalError("label_mismatch", f"{cause}. Judge one label at a time.", len(others), choices)
    return pl.Series(canonicalise_all(list(columns))).gather(flags.list.arg_max())


def _normalised(cells: CellReader, scores: Probabilities, among: Mask) -> Array:
    """One row of probabilities for each answer."""
    scale, normalise = cells.spec.data.scale, cells.spec.data.normalise
    saved = np.column_stack([column.to_numpy() for column in scores.values()])
    total = saved.sum(axis=1)
    too_much = (total > 1 + _ROUNDING_PER_CLASS * len(scores)) & (scale != "logit")
    with np.errstate(invalid="ignore", divide="ignore"):
        shares: Array = saved
        if scale == "logit" or (scale == "logprob" and normalise):
            any_width = not cells.spec.floats_as_stored
            logs = np.column_stack([values.numbers(cells.raw(name), any_width=any_width).to_numpy() for name in scores])
            shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        # Sorted, so that the order of the columns cannot change the last digit.
        shares = (shares / np.sort(shares, axis=1).sum(axis=1, keepdims=True)).round(DECIMALS)
    impossible = pl.Series(too_much | (np.isnan(shares).any(axis=1) & ~np.isnan(total))) & among
    cause, remedy = "is one of a row of probabilities that add up to 0, or to over 1", "Save one probability per label."
    # Scores that all lie between 0 and 1 are each the probability of one class against the rest, and are no logits.
    choices = [LOGITS] if too_much.any() and scale == "logprob" else []
    cells.note_fault(impossible, "invalid_confidence", next(iter(scores)), cause, remedy, choices)
    if scale == "logit":
        return np.asarray(shares)
    adds_up = np.abs(total - 1) <= _ADDS_UP
    return np.asarray(np.where(adds_up[:, None], saved, shares) if normalise else saved)


def _note_unknown_class(
    cells: CellReader, roles: Roles, role: str, text: pl.Series, unknown: pl.Series, classes: pl.Series
) -> None:
    choices, seen = [], text.drop_nulls().unique().sort()
    if text.filter(unknown).str.to_lowercase().is_in(classes.str.to_lowercase().implode()).all():
        choices.append(LETTER_CASE[0])
    elif isinstance(roles.classes, str) and len(seen) == len(classes):
        if not (numbers := values.numbers(seen)).has_nulls():
            seen = seen.gather(numbers.arg_sort())
        named = {label: f"{roles.classes}.{index}" for index, label in enumerate(seen)}
        meaning = f"{quote(roles.classes)} is in the order {quote_all([*seen])}, as scikit-learn sorts its classes"
        choices.append(Choice(meaning, {"columns.probabilities": named}))
    elif role == "predicted":
        choices.append(NOT_THE_ANSWER)
    cause = f"is not one of the options {quote_all(classes.to_list())}"
    remedy = "Give each label its column in columns.probabilities; for letter case, add data.label_case=ignore."
    cells.note_fault(unknown, "label_mismatch", roles.columns[role], cause, remedy, choices)


def derive_score(name: str, probabilities: Array) -> pl.Series:
    """The `margin` between the two likeliest classes, or the `entropy` of all of them in nats."""
    # Sorted, so that the same probabilities in another order give the very same number.
    ordered = np.sort(np.nan_to_num(probabilities), axis=1)
    if name == "margin":
        value = ordered[:, -1] - ordered[:, -2]
    else:
        share = ordered / ordered.sum(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
        value = -(share * np.log(np.where(share > 0, share, 1))).sum(axis=1)
    return pl.Series(value.round(DECIMALS) + 0.0)
