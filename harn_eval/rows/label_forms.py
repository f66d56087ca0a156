"""Sets the labels beside the other texts that an output could have meant. No confidence depends on this."""

import polars as pl

from harn_eval.formats.batch import OTHER_TEXTS
from harn_eval.formats.logs.answer_text import PARTS, WRITTEN, part_choices
from harn_eval.refusal import RefusalError, quoted
from harn_eval.rows.checks import Checker, Mask
from harn_eval.text import canonical


def as_labelled(check: Checker, expected: pl.Series, predicted: pl.Series, among: Mask) -> pl.Series:
    """The answers, with their decoration where the label has it too, as "(A)" may."""
    others, label = check.batch.frame[OTHER_TEXTS].struct, expected.str.to_lowercase()

    def is_label(texts: pl.Series) -> pl.Series:
        return (texts.str.to_lowercase() == label).fill_null(False)

    forms = others.field(WRITTEN).list
    for index in range(max(forms.len().fill_null(0))):
        form = canonical(forms.get(index, null_on_oob=True))
        predicted = form.zip_with(is_label(form), predicted)
    for part in PARTS:
        misread = is_label(canonical(others.field(part))) & ~is_label(predicted) & among
        if misread.any():
            row = misread.arg_true()[0]
            cause = f"{quoted(predicted[row])} is not the label, but the output's {part.replace('_', ' ')} is"
            raise RefusalError("ambiguous_answer", f"{check.batch.locate(row)}: {cause}.", choices=part_choices(part))
    return predicted
