"""The row boundary: every row of every source is checked here, and only here."""

from dataclasses import dataclass, field

import polars as pl

from harn_eval import limits
from harn_eval.column_names import fold, usual_names
from harn_eval.formats.batch import ASKED_AT, OPTIONS, STATUS
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows import values
from harn_eval.rows.answers import read_answers
from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.credit import grade
from harn_eval.rows.finder import LABEL_ROLES, ROLES, ColumnFinder, declared, is_serving
from harn_eval.rows.judged import Answers
from harn_eval.rows.label_copies import note_label_copies
from harn_eval.rows.layout import DERIVED_SELECTORS
from harn_eval.rows.options import derived_selector
from harn_eval.rows.placeholders import clear_blank_values
from harn_eval.rows.repeats import note_repeats
from harn_eval.rows.roles import FILE, OWN_BLOCKS, PERIODS, Roles
from harn_eval.rows.signals import derived_signal, read_signal
from harn_eval.study.keys import Study
from harn_eval.tally.cells import EXCLUSIONS, KEY, PART, SAYS_EVENT, SELECTOR, Status
from harn_eval.text import GROUP_ROLES, canonical_list

_STATUS_CODES = {status.name.lower(): int(status) for status in Status}
# A spreadsheet can save a confidence as it displays it, with two decimals.
_DISPLAY_ROUNDING = 0.0051
_AGGREGATED = {name for role in ROLES for name in usual_names(role) if role != "id"}
_COUNT_MISSING = Choice("a row with no answer counts as missing", {"data.missing": "count"})
PENDING = Choice("a row with no label counts as wrong until it has one", {"data.unlabelled": "pending"})
_IN_TURN = Choice("the rows have no labels yet", {"method": "sequential"})


@dataclass
class _Statuses:
    """The status of each row. `codes` stays None while every row is simply answered."""

    size: int
    codes: pl.Series | None = field(default=None)

    def mark(self, where: pl.Series, status: Status | pl.Series) -> None:
        where = where.fill_null(False) & self.below(Status.UNLABELLED)
        if where.any():
            current = pl.lit(0) if self.codes is None else self.codes
            new = status if isinstance(status, pl.Series) else pl.lit(int(status))
            self.codes = pl.select(pl.when(where).then(new).otherwise(current).cast(pl.UInt8)).to_series()

    def below(self, status: Status) -> Mask:
        return True if self.codes is None else self.codes < int(status)


def checked_rows(check: Checker, roles: Roles, study: Study) -> pl.DataFrame:
    """The batch as rows for a builder. They are valid only if `check` has noted no fault."""
    clear_blank_values(check, roles, serving=is_serving(study))
    frame = check.batch.frame
    statuses = _Statuses(len(frame))
    if STATUS in frame:
        given = frame[STATUS].cast(pl.String).replace_strict(_STATUS_CODES, default=None, return_dtype=pl.UInt8)
        statuses.mark(given > int(Status.UNLABELLED), given)
    if "abstained" in roles.single:
        remedy = "Use true or false, or leave the cell empty."
        statuses.mark(check.boolean(roles.single["abstained"], True, remedy), Status.ABSTAINED)
    if roles.lacking and (statuses.codes is None or (statuses.codes == 0).any()):
        raise roles.lacking
    answers = read_answers(check, roles, study, statuses.below(Status.UNLABELLED))
    shortfall = grade(check, roles, study, answers, statuses.below(Status.UNLABELLED)) if roles.graded else None
    _settle_blanks(check, roles, answers, statuses)
    if ASKED_AT in frame:
        moved = (values.numbers(frame[ASKED_AT]) - answers.confidence).abs() > _DISPLAY_ROUNDING
        cause = "is not the answer that was labelled, which had another confidence"
        remedy = "Rows with no id are known by position: restore the order that the answers and their files had."
        check.refuse(moved, "unmatched_id", next(iter(answers.needs), frame.columns[0]), cause, remedy)

    answered, is_row = statuses.below(Status.ABSTAINED), statuses.below(EXCLUSIONS[0])
    scored = {"confidence": answers.confidence} | _scores(check, roles, study, answers, answered)
    if answers.says_event is not None:
        scored[SAYS_EVENT] = answers.says_event.cast(pl.Float64)
    if shortfall is not None:
        scored["shortfall"] = shortfall
    columns = _keys(check, roles, answers) | _context(check, roles, study, is_row, answered)
    columns["wrong"] = answers.wrong
    if statuses.codes is not None:
        assert isinstance(answered, pl.Series)
        scored = {name: column.set(~answered, None) for name, column in scored.items()}
        columns |= {"status": statuses.codes, "wrong": answers.wrong.fill_null(True) & answered}
    if "count" in roles.single:
        columns["rows"] = _count(check, roles.single["count"], study)
    rows = pl.DataFrame(columns | scored)
    if not is_serving(study):
        _survey(check, roles, study, rows)
    return rows


def _survey(check: Checker, roles: Roles, study: Study, rows: pl.DataFrame) -> None:
    finder = ColumnFinder(study, check.batch)
    used = {*roles.single.values(), *filter(None, roles.keys.values()), *roles.units.get("id", [])}
    note_repeats(check, finder, rows, [KEY + name for name in roles.keys], used)
    # Who answered and what was asked are known beforehand, even where each group has one label.
    beforehand = {FILE, *(name for role in GROUP_ROLES for name in finder.possible(role))}
    named = {
        name: column for name, column in (roles.keys | roles.selectors).items() if column and column not in beforehand
    }
    named |= {name: column for name, column in roles.signals.items() if column and column not in beforehand}
    if named:
        labels = {role: name for role, name in roles.single.items() if role in (*LABEL_ROLES, "predicted")}
        note_label_copies(check.survey, finder, named, labels)


def _settle_blanks(check: Checker, roles: Roles, answers: Answers, statuses: _Statuses) -> None:
    """A blank answer or label is refused, unless the study says what it means."""
    for column, (reason, read) in answers.needs.items():
        if read.has_nulls():
            if check.data.missing == "refuse":
                remedy = "Fill it in, mark the row `abstained`, or add data.missing=count to count it as missing."
                blank = values.is_blank(check.column(column)) if read.dtype.is_float() else read.is_null()
                check.refuse(
                    blank & statuses.below(Status.UNLABELLED), reason, column, "is missing", remedy, [_COUNT_MISSING]
                )
            statuses.mark(read.is_null(), Status.MISSING)
    if answers.wrong.has_nulls():
        if check.data.unlabelled == "refuse" and roles.label_role in roles.single:
            remedy = "Fill it in, or add data.unlabelled=pending to count it as an error until it has one."
            where = answers.wrong.is_null() & statuses.below(Status.UNLABELLED)
            for label in (roles.single[role] for role in LABEL_ROLES if role in roles.single):
                blank = where & values.is_blank(check.column(label))
                choices = [_IN_TURN, PENDING] if blank.all() else [PENDING]
                check.refuse(blank, "missing_label", label, "is blank, so there is no label", remedy, choices)
        statuses.mark(answers.wrong.is_null(), Status.UNLABELLED)


def _keys(check: Checker, roles: Roles, answers: Answers) -> dict[str, pl.Series]:
    absent = pl.Series(dtype=pl.String).clear(len(check.batch.frame) if None in roles.keys.values() else 0)
    keys = {KEY + name: absent if column is None else check.column(column) for name, column in roles.keys.items()}
    if roles.keys.get("predicted", "") is None and answers.predicted is not None:
        keys[KEY + "predicted"] = answers.predicted
    # Text is trimmed later, once for each distinct key.
    return {name: (key.fill_nan(None) if key.dtype.is_float() else key).cast(pl.String) for name, key in keys.items()}


def _count(check: Checker, column: str, study: Study) -> pl.Series:
    # Under that name a column as often counts words or tokens. Only a column of ones reads the same either way.
    is_said = declared(study, "count") or "count" in check.batch.roles
    if not is_said and values.numbers(check.column(column)).ne_missing(1).any():
        choices = [
            Choice("each row is one answer", {"columns.count": "none"}),
            Choice("each row stands for that many answers", {"columns.count": column}),
        ]
        # A query that adds rows up keeps no column but those that it grouped by.
        is_aggregate = all(fold(name) in _AGGREGATED for name in ColumnFinder(study, check.batch).all)
        detail = f"{quoted(column)} could say how many rows each row stands for. Say whether, with columns.count."
        raise RefusalError("unmapped_columns", detail, choices=choices[::-1] if is_aggregate else choices)
    count = check.number(column, True, values.AMBIGUOUS_COUNT)
    invalid = ((count < 0) | (count > limits.ROWS) | (count != count.floor())).fill_null(True)
    remedy = "A count is how many rows this one stands for. If the column means something else, add columns.count=none."
    check.refuse(invalid, "invalid_count", column, f"is not a whole number from 0 to {limits.ROWS:,}", remedy)
    return count.cast(pl.Int64, strict=False)


def _scores(check: Checker, roles: Roles, study: Study, answers: Answers, answered: Mask) -> dict[str, pl.Series]:
    """The numbers, besides confidence, that only an answered row has."""
    scores = {SELECTOR + name: check.number(column, answered) for name, column in roles.selectors.items()}
    for selector in study.selectors or []:
        if selector.column in DERIVED_SELECTORS and selector.column not in roles.selectors:
            scores[SELECTOR + selector.column] = _derived(check, answers, selector.column)
    for name, column in roles.signals.items():
        if column:
            scores |= read_signal(check, name, column, answered)
        else:
            scores |= derived_signal(name, _derived(check, answers, name))
    if roles.loss:
        scores["loss"] = check.number(roles.loss, answered)
        remedy = "Give every answered row its loss."
        check.refuse(scores["loss"].is_null() & answered, "invalid_number", roles.loss, "is no loss", remedy)
    if study.level_order:
        scores["level_error"] = _level_error(check, roles, study.level_order, answers, answered)
    return scores


def _derived(check: Checker, answers: Answers, name: str) -> pl.Series:
    if name not in DERIVED_SELECTORS:
        return answers.confidence
    if (options := answers.options) is None:
        lists = check.batch.frame[OPTIONS]
        width = max(2, *lists.list.len().fill_null(0))
        options = pl.DataFrame([lists.list.get(i, null_on_oob=True).alias(str(i)) for i in range(width)]).to_numpy()
    return derived_selector(name, options)


def _level_error(check: Checker, roles: Roles, order: list[str], answers: Answers, answered: Mask) -> pl.Series:
    if answers.expected is None or answers.predicted is None or "expected" not in roles.single:
        raise RefusalError("invalid_options", "level_order needs `expected` and `predicted` labels. Remove it.")
    levels, labels = pl.Series(canonical_list(order)), [answers.expected, answers.predicted]
    if check.data.label_case == "ignore":
        levels, *labels = (text.str.to_lowercase() for text in (levels, *labels))
    if levels.is_duplicated().any():
        raise RefusalError("invalid_options", "level_order names a label twice. Name each once.")
    position = {level: float(index) for index, level in enumerate(levels)}
    expected, predicted = (label.replace_strict(position, default=None, return_dtype=pl.Float64) for label in labels)
    # Beside a score question there can be others, whose labels have no order.
    ordered = expected.is_not_null() | predicted.is_not_null() if "question_id" in roles.keys else True
    for role, label, level in zip(("expected", "predicted"), labels, (expected, predicted), strict=True):
        column = roles.single.get(role, roles.single["expected"])
        unknown = label.is_not_null() & level.is_null() & ordered & answered
        check.refuse(unknown, "label_mismatch", column, f"is not one of {listed(order)}", "Add it to level_order.")
    return (expected - predicted).abs()


def _context(check: Checker, roles: Roles, study: Study, is_row: Mask, answered: Mask) -> dict[str, pl.Series]:
    """What any row can have, answered or not."""
    columns = {role: check.unit(role, names, is_row) for role, names in roles.units.items()}
    columns |= {PART + name: check.text(column).fill_null("") for name, column in roles.parts.items()}
    for role in ("cost", "latency_ms"):
        if role in roles.single:
            columns[role] = check.number(roles.single[role], True)
            check.refuse(columns[role] < 0, "invalid_number", roles.single[role], "is negative", "Correct it.")
    if "acted" in roles.single:
        acted = check.boolean(roles.single["acted"], True, "Use true or false, or leave the cell empty.")
        columns["acted"] = acted.fill_null(False).cast(pl.Float64)
    if study.time_blocks:
        column = roles.block or roles.single["time"]
        if roles.block:
            columns["block"] = check.text(column)
        else:
            length, name_format = PERIODS[study.time_blocks]
            days = check.time(column, answered, local=True, advice=OWN_BLOCKS).dt.truncate(length)
            starts = days.unique()
            names = starts.dt.strftime(name_format)
            columns["block"] = days.replace_strict(starts, names, return_dtype=pl.String)
        remedy = "Give every answered row its time, or remove time_blocks."
        check.refuse(columns["block"].is_null() & answered, "invalid_time", column, "gives no time block", remedy)
    if "scored_at" in roles.single and "resolved_at" in roles.single:
        scored, resolved = (check.time(roles.single[role], answered) for role in ("scored_at", "resolved_at"))
        cause = "is after the outcome was known, so the score could have seen it"
        remedy = "Use the score that was saved before the outcome. A date with no time means midnight UTC."
        check.refuse((scored > resolved) & answered, "scored_after_outcome", roles.single["scored_at"], cause, remedy)
    return columns
