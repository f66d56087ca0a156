"""Judges answers that come with a confidence: by a true label, by a verdict or by a grade."""

import json
from functools import lru_cache

import numpy as np
import polars as pl

from harn_eval.formats.batch import OTHER_TEXTS
from harn_eval.formats.logs.answer_text import PARTS, WRITTEN, list_part_choices
from harn_eval.formats.nested import make_text_series, parse_cell
from harn_eval.refusal import Choice, RefusalError, as_overrides, quote, quote_all
from harn_eval.rows.answers import LETTER_CASE, Answers
from harn_eval.rows.cells import CellReader, Mask
from harn_eval.rows.layouts import LABELS
from harn_eval.rows.roles import Roles
from harn_eval.rows.scores import DECIMALS, to_series
from harn_eval.text import canonicalise

# Floating-point error takes a perfect BLEU to 100.00000000000004.
_ARITHMETIC_ERROR = 1e-9
_FEW_WORDS = 5000


def read_labels(cells: CellReader, roles: Roles, role: str) -> tuple[pl.Series, pl.Series]:
    """As `CellReader.label`, and all null where the role has no column."""
    if role in roles.columns:
        return cells.label(roles.columns[role])
    return cells.nulls(pl.String), pl.Series(dtype=pl.String)


def judge_answers(cells: CellReader, roles: Roles, among: Mask) -> Answers:
    answers = Answers(pl.Series(np.zeros(len(cells))), cells.nulls(pl.Boolean))
    column, compares = roles.columns.get("predicted"), roles.layout is LABELS
    if column or compares or cells.spec.level_order:
        expected, label_words = read_labels(cells, roles, "expected")
        predicted, answer_words = read_labels(cells, roles, "predicted")
        if column and (compares or not cells.spec.level_order):
            answers.required[column] = predicted
        if column and compares:
            if OTHER_TEXTS in cells.batch.frame:
                predicted = answer_words = _as_the_label_is_written(cells, expected, predicted, among)
            if label_words.str.starts_with("[").any():
                expected = label_words = _choose_among_labels(expected, predicted)
            words = pl.concat([label_words, answer_words])
            answers.wrong = _compare(cells, expected, predicted, words, column, among)
        answers.expected, answers.predicted = expected, predicted
    if "correct" in roles.columns:
        words_given = (cells.spec.columns.correct_values, cells.spec.columns.wrong_values)
        remedy = "Name the words, as in 'columns.correct_values=[good]' 'columns.wrong_values=[bad,partial]'."
        answers.wrong = ~cells.boolean(roles.columns["correct"], among, remedy, words_given)
        if roles.labels_to_cross_check.keys() == {"expected", "predicted"}:
            _cross_check(cells, roles, answers.wrong, among)
    return answers


def _parse_lists(text: pl.Series) -> dict[str, list[str]]:
    """The items of each distinct cell that holds a list."""
    parsed = {cell: parse_cell(cell) for cell in text.filter(text.str.starts_with("[")).unique()}
    lists = {cell: items for cell, items in parsed.items() if isinstance(items, list)}
    written = iter(canonicalise(make_text_series([item for items in lists.values() for item in items])).fill_null(""))
    return {cell: [next(written) for _ in items] for cell, items in lists.items()}


def _choose_among_labels(expected: pl.Series, predicted: pl.Series) -> pl.Series:
    """A single answer is right if it is any of a list of labels. Each list becomes its item that is most like it."""
    if not (lists := _parse_lists(expected)):
        return expected
    flat = [(cell, item) for cell, items in lists.items() for item in items]
    labels = pl.DataFrame(flat, {"cell": pl.String, "label": pl.String}, orient="row")
    rows = pl.DataFrame({"cell": expected, "answer": predicted}).with_row_index("row")
    pairs = rows.filter(~predicted.str.starts_with("[")).join(labels, on="cell", maintain_order="left_right")
    is_alike = _however_typed(pairs["label"]) == _however_typed(pairs["answer"])
    best = pairs.filter(is_alike).sort(pl.col("label") == pl.col("answer")).unique("row", keep="last")
    return expected.clone().scatter(best["row"], best["label"]) if len(best) else expected


def _however_typed(text: pl.Series) -> pl.Series:
    """Without the differences of letter case, full-width letters, a final period and the order of a list."""
    if lists := _parse_lists(text):
        text = text.replace({cell: json.dumps(sorted(items), ensure_ascii=False) for cell, items in lists.items()})
    if text.str.contains("[\uff01-\uff5e]").any():
        text = text.str.replace_many({chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)})
    return text.str.to_lowercase().str.strip_suffix(".")


@lru_cache(8)  # Batch after batch has the same words.
def _has_two_spellings(words: frozenset[str | None]) -> bool:
    return _however_typed(pl.Series(list(words), dtype=pl.String)).n_unique() < len(words)


def _compare(
    cells: CellReader, expected: pl.Series, predicted: pl.Series, words: pl.Series, column: str, among: Mask
) -> pl.Series:
    """Where the answer differs from the label. `words` has every value of both."""
    differ, label_case = expected != predicted, cells.spec.data.label_case
    if label_case == "exact" or (len(words) <= _FEW_WORDS and not _has_two_spellings(frozenset(words))):
        return differ
    # Only the rows that differ can differ by typing alone, and they are usually few.
    rows = differ.fill_null(False).arg_true()
    same_letters = _however_typed(expected.gather(rows)) == _however_typed(predicted.gather(rows))
    if not same_letters.any():
        return differ
    wrong = differ.clone().scatter(rows.filter(same_letters), False)
    if label_case == "refuse":
        remedy = "Add data.label_case=ignore if they are the same label, or data.label_case=exact if not."
        cause = "differs from its label only in letter case, width, a final period or the order of a list"
        cells.note_fault(differ & ~wrong & among, "label_mismatch", column, cause, remedy, LETTER_CASE)
    return wrong


def _as_the_label_is_written(cells: CellReader, expected: pl.Series, predicted: pl.Series, among: Mask) -> pl.Series:
    """The answers of a model's log, with their decoration where the label has it too, as "(A)" may."""
    others, label = cells.batch.frame[OTHER_TEXTS].struct, expected.str.to_lowercase()

    def is_label(texts: pl.Series) -> pl.Series:
        return (texts.str.to_lowercase() == label).fill_null(False)

    forms = others.field(WRITTEN).list
    for index in range(max(forms.len().fill_null(0))):
        form = canonicalise(forms.get(index, null_on_oob=True))
        predicted = form.zip_with(is_label(form), predicted)
    for part in PARTS:
        misread = is_label(canonicalise(others.field(part))) & ~is_label(predicted) & among
        if misread.any():
            row = misread.arg_true()[0]
            cause = f"{quote(predicted[row])} is not the label, but the output's {part.replace('_', ' ')} is"
            raise RefusalError(
                "ambiguous_answer", f"{cells.batch.locate(row)}: {cause}.", choices=list_part_choices(part)
            )
    return predicted


def _cross_check(cells: CellReader, roles: Roles, wrong: pl.Series, among: Mask) -> None:
    """A column that is merely named `correct` can be stale."""
    column, labels = roles.columns["correct"], list(roles.labels_to_cross_check.values())
    expected, predicted = map(cells.text, labels)
    disagree = ((expected != predicted) != wrong) & among
    if disagree.any():  # Labels that differ only in case are the scorer's to judge.
        disagree &= wrong | (expected.str.to_lowercase() != predicted.str.to_lowercase())
    choices = [
        Choice(f"{quote(column)} says whether the answer is right", {"columns.correct": column}),
        Choice("the labels are to be compared", {"columns.correct": "none"}),
    ]
    remedy = (
        f"Add {as_overrides({'columns.correct': column})} if it says whether the answer is right, "
        "or columns.correct=none to compare the labels."
    )
    cells.note_fault(
        disagree, "label_mismatch", column, f"disagrees with the columns {quote_all(labels)}", remedy, choices
    )


def grade_answers(cells: CellReader, roles: Roles, answers: Answers, among: Mask) -> pl.Series:
    """The share of full credit that each answer lost, which is 1 until it is graded. Also sets `answers.wrong`."""
    worst, best = cells.spec.credit_range
    if worst == best:
        raise RefusalError("invalid_options", "credit_range: the worst and the best are equal. Give both, as in [0,1].")
    lost = cells.nulls(pl.Float64)
    if column := roles.columns.get("credit"):
        # On a scale that ends at 100, 85% is 85.
        credit = cells.number(column, among, percent_as_points=max(worst, best) == 100)
        lost = to_series((best - credit.to_numpy()) / (best - worst))
        outside = ((lost < -_ARITHMETIC_ERROR) | (lost > 1 + _ARITHMETIC_ERROR)) & among
        remedy = "Correct it, or give the worst and the best that a grade can be, as in 'credit_range=[0,100]'."
        cells.note_fault(outside, "invalid_number", column, f"is outside credit_range [{worst:g}, {best:g}]", remedy)
        lost = to_series(lost.to_numpy().clip(0, 1).round(DECIMALS) + 0.0)
    if roles.has_verdicts:
        answers.wrong = answers.wrong.set(lost.is_null(), None)
        if cells.spec.labels_are_pending:  # The labelling sheet asks for the grade alone.
            answers.wrong = answers.wrong.fill_null(lost > 0)
    else:
        answers.wrong = lost > 0
    return lost.fill_null(1.0)
