"""Answers from a probability or a logit for each label."""

from dataclasses import replace

import numpy as np
import polars as pl

from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows import values
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.forecasts import NO_OWN_ANSWER
from harn_eval.rows.judged import LETTER_CASE, Answers, label_of, read_confidence
from harn_eval.rows.roles import Roles
from harn_eval.rows.scales import DECIMALS, read_probability, series
from harn_eval.stats.counts import Array
from harn_eval.study.keys import Study
from harn_eval.text import canonical_list

# Probabilities that were rounded to two decimals can add up to a little over 1.
_ROUNDING_PER_OPTION = 0.005
# A row that adds up to 1 as nearly as 32-bit floats can is left as it is, so that its 0.9 stays 0.9.
_ADDS_UP = 1e-6


def option_answers(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    """The answer is the model's own, or else the likeliest label. Its confidence is that label's probability."""
    columns = _spread(check, roles.options) if isinstance(roles.options, str) else roles.options
    labels = pl.Series(canonical_list(list(columns)))
    if len(set(columns.values())) < max(len(labels), 2) or labels.is_duplicated().any():
        detail = "columns.probabilities: name two or more labels, each with its own column."
        raise RefusalError("invalid_options", detail)
    if roles.event and (len(labels) > 2 or canonical_list([roles.event])[0] not in labels):
        raise RefusalError(
            "invalid_options", f"columns.event: it must be one of two options, not of {listed([*labels])}."
        )
    options, needs = _probabilities(check, list(columns.values()), among)

    expected, predicted = (label_of(check, roles, role, among)[0] for role in ("expected", "predicted"))
    known = labels
    if study.data.label_case == "ignore":
        known, predicted, expected = (text.str.to_lowercase() for text in (labels, predicted, expected))
    for role, text in (("expected", expected), ("predicted", predicted)):
        if role in roles.single and (unknown := ~text.is_in(known.implode()) & among).any():
            _refuse_unknown(check, roles, role, text, unknown, labels)
    chosen = np.nan_to_num(options).argmax(axis=1)
    if own := roles.single.get("predicted"):
        needs[own] = ("missing_label", predicted)
        position = {label: index for index, label in enumerate(known)}
        chosen = predicted.replace_strict(position, default=0, return_dtype=pl.Int64).fill_null(0).to_numpy()
    confidence = series(options[np.arange(len(options)), chosen])
    predicted = known.gather(chosen)
    answers = Answers(confidence, expected != predicted, needs, expected, predicted, options)
    if "confidence" in roles.single:
        read_confidence(check, roles, answers, among)
    elif len(labels) == 2:  # The AUROC of either class is that of the other.
        answers.says_event = pl.Series(chosen == labels.arg_max())
    return answers


def _spread(check: Checker, name: str) -> dict[str, str]:
    """Give each place in a column of lists a column of its own. The places are the labels 0, 1, 2..."""
    lists = check.batch.frame[name]
    if isinstance(lists.dtype, pl.Array):
        lists = lists.arr.to_list()
    elif not isinstance(lists.dtype, pl.List):
        lists = check.column(name).cast(pl.String).str.extract_all(r"[^\s,\[\]]+")
    lengths = lists.list.len()
    check.refuse(lengths == 1, "invalid_confidence", name, "holds one number", "Save one for each label.")
    impossible = "-inf" if check.data.scale in ("logit", "logprob") else "0"
    columns = {}
    for index in range(max(2, int(lengths.fill_null(0).to_numpy().max(initial=0)))):
        place, absent = lists.list.get(index, null_on_oob=True), lengths.is_between(1, index).fill_null(False)
        columns[f"{name}.{index}"] = place.cast(pl.String).set(absent, impossible) if absent.any() else place
    check.batch = replace(check.batch, frame=check.batch.frame.with_columns(**columns))
    return {str(index): column for index, column in enumerate(columns)}


def _probabilities(check: Checker, names: list[str], among: Mask) -> tuple[Array, dict[str, tuple[str, pl.Series]]]:
    """One row of probabilities for each answer, and what `Answers.needs` holds."""
    scale, normalise = check.data.scale, check.data.normalise
    columns = [read_probability(check, name, among, of_option=True) for name in names]
    options = np.column_stack([column.to_numpy() for column in columns])
    mass = options.sum(axis=1)
    too_much = (mass > 1 + _ROUNDING_PER_OPTION * len(names)) & (scale != "logit")
    with np.errstate(invalid="ignore", divide="ignore"):
        if scale == "logit" or (scale == "logprob" and normalise):
            logs = np.column_stack([values.numbers(check.column(name)).to_numpy() for name in names])
            shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        else:
            shares = options
        # Sorted, so that the order of the columns cannot change the last digit.
        shares = (shares / np.sort(shares, axis=1).sum(axis=1, keepdims=True)).round(DECIMALS)
    impossible = pl.Series(too_much | (np.isnan(shares).any(axis=1) & ~np.isnan(mass)))
    cause = "is one of a row of probabilities that add up to 0, or to over 1"
    choices = [Choice("they are logits", {"data.scale": "logit"})] if scale != "logit" and too_much.any() else []
    check.refuse(impossible & among, "invalid_confidence", names[0], cause, "Save one probability per label.", choices)
    if scale == "logit":
        options = shares
    elif normalise:
        options = np.where((np.abs(mass - 1) <= _ADDS_UP)[:, None], options, shares)
    return options, {name: ("invalid_confidence", column) for name, column in zip(names, columns, strict=True)}


def _refuse_unknown(
    check: Checker, roles: Roles, role: str, text: pl.Series, unknown: pl.Series, labels: pl.Series
) -> None:
    choices, classes = [], text.drop_nulls().unique().sort()
    if text.filter(unknown).str.to_lowercase().is_in(labels.str.to_lowercase().implode()).all():
        choices.append(LETTER_CASE[0])
    elif isinstance(roles.options, str) and len(classes) == len(labels):
        if not (numbers := values.numbers(classes)).has_nulls():
            classes = classes.gather(numbers.arg_sort())
        named = {label: f"{roles.options}.{index}" for index, label in enumerate(classes)}
        meaning = f"{quoted(roles.options)} is in the order {listed([*classes])}, as scikit-learn sorts its classes"
        choices.append(Choice(meaning, {"columns.probabilities": named}))
    elif role == "predicted":
        choices.append(NO_OWN_ANSWER)
    cause = f"is not one of the options {listed(labels.to_list())}"
    remedy = "Give each label its column in columns.probabilities; for letter case, add data.label_case=ignore."
    check.refuse(unknown, "label_mismatch", roles.single[role], cause, remedy, choices)


def derived_selector(name: str, options: Array) -> pl.Series:
    """The margin between the two likeliest options, or the entropy of all of them in nats."""
    # Sorted, so that the same probabilities in another order give the very same number.
    ordered = np.sort(np.nan_to_num(options), axis=1)
    if name == "margin":
        value = ordered[:, -1] - ordered[:, -2]
    else:
        share = ordered / ordered.sum(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
        value = -(share * np.log(np.where(share > 0, share, 1))).sum(axis=1)
    return pl.Series(value.round(DECIMALS) + 0.0)
