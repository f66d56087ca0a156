"""From an intake of all the rows to the tally, with the checks that no single row can fail."""

import math
import unicodedata
from dataclasses import replace

import numpy as np

from harn_eval import limits
from harn_eval.paths import portable_together
from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.rows.label_copies import from_label
from harn_eval.rows.roles import FILE
from harn_eval.scan.copies import refuse_repeated_rows
from harn_eval.scan.intake import Intake
from harn_eval.scan.slicing import refuse_many_values
from harn_eval.tally.builder import stacked
from harn_eval.tally.canonical import settle
from harn_eval.tally.cells import KEY, SLICE, Status
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Input, Origin
from harn_eval.tally.repeats import can_hide_copies
from harn_eval.text import GROUP_ROLES


def tally_of(intake: Intake, answers: list[Input], labels: list[Input], place: str) -> Tally:
    if len({kind.is_graded for kind in intake.outcomes}) > 1:
        detail = f"{place}: some inputs are graded and others are right or wrong. Give all of them a columns.credit."
        raise RefusalError("invalid_options", detail)
    if len({kind.has_confidence for kind in intake.outcomes}) > 1:
        detail = f"{place}: some files have a confidence and others have none. Give all of them one, or none."
        raise RefusalError("invalid_confidence", detail)
    reading = intake.reading()
    remedy = "No row meets all of data.where." if intake.origin.left_out else "Give it saved answers, one to a row."
    empty = RefusalError("empty_corpus", f"{place}: there are no rows. {remedy}")
    if intake.builder.is_empty:
        raise empty
    raw_keys = intake.builder.keys
    if len(raw_keys) > limits.GROUPS:
        raise intake.hints.too_many_groups()
    keys = [KEY + role for role in GROUP_ROLES]
    if intake.study.group_by is None and "question_id" in intake.origin.mapping and set(keys) <= set(raw_keys.columns):
        # Files can each lack one default key, and their order must not decide the order of the keys.
        raw_keys.columns = list(dict.fromkeys([*keys, *raw_keys.columns]))
    intake.builder.add_amounts(intake.costs.amounts())
    group_by, groups, names = settle(intake.builder)
    for name in intake.study.slices or []:
        refuse_many_values(name, len(names.get(SLICE + name, ())))
    queue = stacked(intake.unlabelled) if intake.unlabelled else None
    inputs = [
        replace(item, path=path)
        for items in (answers, [replace(item, holds="labels") for item in labels])
        for item, path in zip(items, portable_together([item.path for item in items]), strict=True)
    ]
    origin = replace(intake.origin, inputs=inputs)
    study, copies = intake.study, from_label(intake.survey)
    if leaks := [name for name in study.fit.signals if name in copies]:
        cause = f"{listed(leaks)} is the label or a copy of it, so a new row would not have it"
        raise RefusalError("known_only_from_label", f"fit.signals: {cause}. Use what is known before the label.")
    choosing = {*group_by, *(study.data.where or {})}
    origin += Origin(
        reading=reading,
        from_label=[name for name in copies if name in choosing],
        label_selectors=[selector.column for selector in study.selectors or [] if selector.column in copies],
        label_slices=[name for name in study.slices or [] if name in copies],
    )
    has_confidence = all(kind.has_confidence for kind in intake.outcomes)
    has_verdicts = all(kind.has_verdicts for kind in intake.outcomes)
    mistakes = intake.mistakes.listing(answers, [item.path for item in inputs])
    tally = Tally(group_by, groups, names, has_confidence, origin, has_verdicts, queue, mistakes)
    if tally.rows == 0:
        raise empty
    if tally.rows == 1:
        raise RefusalError("single_row", f"{place}: one row measures nothing. Give it at least two.", 1)
    _check_group_sizes(intake, tally, place)
    _check_group_names(intake, tally, place)
    _check_units(tally, place)
    _check_labels(intake, tally, place)
    # Under these, a copy is a group of its own or more rows of the same units.
    if FILE not in tally.group_by and not tally.unit_roles:
        intake.copies.refuse(answers)
    if can_hide_copies(tally, intake.study):
        refuse_repeated_rows(tally, place)
    return tally


def _check_group_sizes(intake: Intake, tally: Tally, place: str) -> None:
    study = intake.study
    if intake.hints.by_question and study.groups is None and not study.columns.question_id:
        questions = len({group.key["question_id"] for group in tally.groups})
        median = np.median([group.rows for group in tally.groups])
        if (questions >= 20 and median < study.bars.min_rows) or (questions >= 5 and median <= 1):
            size = "one row" if median <= 1 else f"{math.ceil(median)} rows or fewer"
            cause = f"the default grouping gives {len(tally.groups):,} groups, most with {size}"
            raise RefusalError(
                "tiny_groups", f"{place}: {cause}. {intake.hints.regrouping}", tally.rows, intake.hints.regroupings
            )


def _check_group_names(intake: Intake, tally: Tally, place: str) -> None:
    """A slip in a name would take its rows, and their errors, out of the group that they belong to."""
    if intake.study.data.label_case != "refuse" or intake.study.groups:
        return
    for column in tally.group_by:
        seen: dict[str, str] = {}
        for name in dict.fromkeys(group.key[column] for group in tally.groups):
            other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if other != name:
                rows = min(sum(g.rows for g in tally.groups if g.key[column] == one) for one in (name, other))
                cause = f"{quoted(other)} and {quoted(name)} differ only in letter case, width or a final period"
                remedy = "Spell the name in one way, or add data.label_case=exact if they are two groups."
                raise RefusalError("label_mismatch", f"{place}, group {quoted(column)}: {cause}. {remedy}", rows)


def _check_units(tally: Tally, place: str) -> None:
    for unit in tally.unit_roles:
        if blank := sum(int(group.eligible.rows[group.eligible.units[unit] < 0].sum()) for group in tally.groups):
            remedy = f"Give every file that column, or set columns.{unit}=none."
            detail = f"{place}: {blank:,} rows have no `{unit}`, unlike the rest."
            raise RefusalError("missing_id", f"{detail} {remedy}", blank)


def _check_labels(intake: Intake, tally: Tally, place: str) -> None:
    """Answers such as A, B beside labels such as 0, 1 are a mistake in the file, not a model that always errs."""
    if intake.rows >= intake.study.bars.min_rows:
        answered = sum(group.by_status[Status.ANSWERED] + group.unlabelled for group in tally.groups)
        if answered == sum(int(group.cells.wrong.sum()) for group in tally.groups) and intake.hints.unlike_labels:
            predicted, expected = map(listed, intake.hints.unlike_labels)
            cause = f"no answer is one of the labels: the answers are {predicted}, the labels {expected}"
            raise RefusalError("label_mismatch", f"{place}: {cause}. Write both in the same way.", answered)
