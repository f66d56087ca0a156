"""Checks and parses rows. Every row passes through `parse_rows`, whether it is certified, served or audited."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from harn_eval import limits
from harn_eval.formats.batch import ASKED_AT, OPTIONS, STATUS
from harn_eval.formats.nested import make_text_series
from harn_eval.refusal import Choice, RefusalError, RefusalReason, quote, quote_all
from harn_eval.rows import values
from harn_eval.rows.answers import Answers, Probabilities
from harn_eval.rows.cells import CellReader, Mask
from harn_eval.rows.classifiers import class_columns, derive_score, judge_classes, judge_event
from harn_eval.rows.dates import PERIODS
from harn_eval.rows.layouts import CLASSES, DERIVED_SCORES, EVENT
from harn_eval.rows.roles import BLOCKS_ADVICE, Roles, find_roles, missing_roles_refusal
from harn_eval.rows.scores import parse_score, to_probability
from harn_eval.rows.signals import derived_signal, read_signal
from harn_eval.rows.spec import LABEL_ROLES
from harn_eval.rows.verdicts import grade_answers, judge_answers
from harn_eval.tally.cells import EXCLUSIONS, KEY, PART, SAYS_EVENT, SELECTOR, SLICE, Status
from harn_eval.text import canonicalise_all

_STATUS_CODES = {status.name.lower(): int(status) for status in Status}
# A spreadsheet can save a confidence as it displays it, with two decimals.
_DISPLAY_ROUNDING = 0.0051
PENDING = Choice("a row with no label counts as wrong until it has one", {"data.unlabelled": "pending"})
_SEQUENTIAL = Choice("the rows have no labels yet", {"method": "sequential"})
_COUNT_MISSING = Choice("a row with no answer counts as missing", {"data.missing": "count"})


@dataclass(frozen=True)
class ParsedRows:
    cells: CellReader
    roles: Roles
    # The columns of a tally, with one row for each of `cells`. It is valid only if they have no fault.
    frame: pl.DataFrame
    answers: Answers
    # The rows that were not set apart beforehand, by a reader or as abstentions.
    attempted: Mask
    # Each column of scores on the scale of probabilities, before it was clipped.
    scores: dict[str, pl.Series]

    @cached_property
    def all_unused_columns(self) -> list[str]:
        """The columns that were read, and that bear on nothing."""
        roles, read = self.roles, set(self.cells.batch.frame.columns)
        used = {*roles.columns.values(), *roles.groups.values(), *self.scores, *roles.class_columns}
        used |= {*roles.labels_to_cross_check.values(), *(name for names in roles.units.values() for name in names)}
        return [name for name in self.cells.finder.names if name in read and name not in used]

    @cached_property
    def unused_columns(self) -> list[str]:
        """Those of them that hold single values."""
        return [name for name in self.all_unused_columns if values.is_scalar(self.cells.batch.frame[name])]


class _Statuses:
    """The status of each row. A row keeps the first that it is given."""

    def __init__(self) -> None:
        # None while every row is simply answered.
        self.codes: pl.Series | None = None

    @property
    def unset(self) -> Mask:
        return self.below(Status.UNLABELLED)

    def set(self, where: pl.Series, status: Status | pl.Series) -> None:
        if (where := where & self.unset).any():
            current = pl.lit(0, pl.UInt8) if self.codes is None else self.codes
            new = status if isinstance(status, pl.Series) else pl.lit(int(status), pl.UInt8)
            self.codes = pl.select(pl.when(where).then(new).otherwise(current)).to_series()

    def below(self, status: Status) -> Mask:
        return True if self.codes is None else self.codes < int(status)


def parse_rows(cells: CellReader) -> ParsedRows:
    roles = find_roles(cells.finder)
    _respell_labels(cells, roles)
    _clear_blank_values(cells, roles)
    statuses = _given_statuses(cells, roles)
    attempted = statuses.unset
    if roles.missing and (isinstance(attempted, bool) or attempted.any()):
        raise missing_roles_refusal(cells.finder, roles.missing)

    classes = class_columns(cells, roles) if roles.layout is CLASSES else {}
    scores, probabilities = {}, {}
    for name, scale in _score_scales(cells, roles, classes).items():
        scores[name] = parse_score(cells, name, scale, attempted)
        probabilities[name] = to_probability(cells, name, scores[name], scale, attempted)
    answers = _judge(cells, roles, classes, probabilities, attempted)
    lost_credit = grade_answers(cells, roles, answers, attempted) if roles.is_graded else None
    _mark_missing_answers(cells, answers, probabilities, statuses)
    _mark_missing_labels(cells, roles, answers, statuses)
    _note_moved_rows(cells, roles, answers)

    answered, is_row = statuses.below(Status.ABSTAINED), statuses.below(EXCLUSIONS[0])
    numbers = _numbers_of_answers(cells, roles, answers, answered)
    if lost_credit is not None:
        numbers["shortfall"] = lost_credit
    columns = _group_keys(cells, roles, answers) | _other_columns(cells, roles, is_row, answered)
    columns["wrong"] = answers.wrong
    if statuses.codes is not None:
        assert isinstance(answered, pl.Series)
        numbers = {name: column.set(~answered, None) for name, column in numbers.items()}
        columns |= {"status": statuses.codes, "wrong": answers.wrong.fill_null(True) & answered}
    return ParsedRows(cells, roles, pl.DataFrame(columns | numbers), answers, attempted, scores)


def _respell_labels(cells: CellReader, roles: Roles) -> None:
    """Writes lists of labels as text, as a JSON file has them, and the answers in the words of data.label_map."""
    for name in (roles.columns[role] for role in ("expected", "predicted") if role in roles.columns):
        if isinstance((lists := cells.batch.frame[name]).dtype, pl.List | pl.Array):
            cells.set_columns({name: make_text_series(lists.to_list())})
    if (mapping := cells.spec.data.label_map) and (answer := roles.columns.get("predicted")):
        cells.set_columns({answer: cells.text(answer).replace(canonicalise_all([*mapping]), [*mapping.values()])})


def _clear_blank_values(cells: CellReader, roles: Roles) -> None:
    """Empties the cells that hold one of data.blank_values."""
    if not (words := cells.spec.data.blank_values):
        return
    # A score that happens to equal one of them is still a score, unless its scale has no such number.
    numbers = values.numbers(pl.Series(words))
    is_impossible = (numbers < 0) & (cells.spec.data.scale not in ("logit", "logprob"))
    not_scores = pl.Series(words).filter(numbers.is_null() | is_impossible).to_list()
    cleared = {}
    for role, name in roles.columns.items():
        if role in (*LABEL_ROLES, "predicted"):
            cleared[name] = values.without(cells.raw(name), words)
        elif role in ("confidence", "probability") and not_scores:
            cleared[name] = values.without(cells.raw(name), not_scores)
    cells.set_columns(cleared)


def _given_statuses(cells: CellReader, roles: Roles) -> _Statuses:
    statuses, frame = _Statuses(), cells.batch.frame
    if STATUS in frame:
        given = frame[STATUS].cast(pl.String).replace_strict(_STATUS_CODES, default=None, return_dtype=pl.UInt8)
        statuses.set(given > int(Status.UNLABELLED), given)
    if "abstained" in roles.columns:
        statuses.set(cells.boolean(roles.columns["abstained"]), Status.ABSTAINED)
    return statuses


def _score_scales(cells: CellReader, roles: Roles, classes: dict[str, str]) -> dict[str, str | float]:
    """The scale of each column of scores."""
    scale = cells.spec.data.scale
    scales: dict[str, str | float] = dict.fromkeys(classes.values(), scale)
    if column := roles.columns.get("probability"):
        scales[column] = scale
    if column := roles.columns.get("confidence"):
        # Logits are those of the classes, and a confidence beside them is a probability.
        scales.setdefault(column, "probability" if roles.layout.is_classifier and scale == "logit" else scale)
    return scales


def _judge(cells: CellReader, roles: Roles, classes: dict[str, str], scores: Probabilities, among: Mask) -> Answers:
    if roles.layout is CLASSES:
        answers = judge_classes(cells, roles, classes, scores, among)
    elif roles.layout is EVENT:
        answers = judge_event(cells, roles, scores, among)
    else:
        answers = judge_answers(cells, roles, among)
    if column := roles.columns.get("confidence"):
        answers.confidence = scores[column]
    return answers


def _mark_missing_answers(cells: CellReader, answers: Answers, scores: Probabilities, statuses: _Statuses) -> None:
    remedy = "Fill it in, mark the row `abstained`, or add data.missing=count to count it as missing."
    for name, parsed in (answers.required | scores).items():
        if not parsed.has_nulls() or not (absent := parsed.is_null() & statuses.unset).any():
            continue
        if cells.spec.data.missing == "refuse":
            reason: RefusalReason = "invalid_confidence" if name in scores else "missing_label"
            blank = values.is_blank(cells.raw(name), absent) if name in scores else absent
            cells.note_fault(blank, reason, name, "is missing", remedy, [_COUNT_MISSING])
        statuses.set(absent, Status.MISSING)


def _mark_missing_labels(cells: CellReader, roles: Roles, answers: Answers, statuses: _Statuses) -> None:
    if not answers.wrong.has_nulls() or not (unlabelled := answers.wrong.is_null() & statuses.unset).any():
        return
    if not cells.spec.labels_are_pending and roles.label_role in roles.columns:
        remedy = "Fill it in, or add data.unlabelled=pending to count it as an error until it has one."
        for name in roles.label_columns:
            blank = values.is_blank(cells.raw(name), unlabelled)
            choices = [_SEQUENTIAL, PENDING] if blank.all() and "weight" not in roles.columns else [PENDING]
            cells.note_fault(blank, "missing_label", name, "is blank, so there is no label", remedy, choices)
    statuses.set(unlabelled, Status.UNLABELLED)


def _note_moved_rows(cells: CellReader, roles: Roles, answers: Answers) -> None:
    frame = cells.batch.frame
    if ASKED_AT in frame:
        moved = (values.numbers(frame[ASKED_AT]) - answers.confidence).abs() > _DISPLAY_ROUNDING
        cause = "is not the answer that was labelled, which had another confidence"
        remedy = "Rows with no id are known by position: restore the order that the answers and their files had."
        column = [*answers.required, *roles.score_columns, *frame.columns][0]
        cells.note_fault(moved, "unmatched_id", column, cause, remedy)


def _group_keys(cells: CellReader, roles: Roles, answers: Answers) -> dict[str, pl.Series]:
    """Each row's group as it is spelled. A tally trims the text later, once for each distinct key."""
    keys = {}
    for name, column in roles.groups.items():
        if column:
            key = cells.raw(column)
        elif name == "predicted" and answers.predicted is not None:
            key = answers.predicted
        else:
            key = cells.nulls(pl.String)
        keys[KEY + name] = (key.fill_nan(None) if key.dtype.is_float() else key).cast(pl.String)
    return keys


def _numbers_of_answers(cells: CellReader, roles: Roles, answers: Answers, answered: Mask) -> dict[str, pl.Series]:
    """The numbers that only an answered row has."""
    spec, numbers = cells.spec, {"confidence": answers.confidence}
    for name, column in roles.selectors.items():
        numbers[SELECTOR + name] = cells.number(column, answered)
    for name in spec.selector_columns:
        if name in DERIVED_SCORES and name not in roles.selectors:
            numbers[SELECTOR + name] = _derived_score(cells, answers, name)
    for name, signal in roles.signals.items():
        if signal:
            numbers |= read_signal(cells, name, signal, answered)
        else:
            numbers |= derived_signal(name, _derived_score(cells, answers, name))
    if roles.loss:
        numbers["loss"], remedy = cells.number(roles.loss, answered), "Give every answered row its loss."
        cells.note_fault(numbers["loss"].is_null() & answered, "invalid_number", roles.loss, "is no loss", remedy)
    if spec.level_order:
        numbers["level_error"] = _level_error(cells, roles, spec.level_order, answers, answered)
    if answers.says_event is not None:
        numbers[SAYS_EVENT] = answers.says_event.cast(pl.Float64)
    return numbers


def _derived_score(cells: CellReader, answers: Answers, name: str) -> pl.Series:
    if name not in DERIVED_SCORES:
        return answers.confidence
    if (probabilities := answers.class_probabilities) is None:
        lists = cells.batch.frame[OPTIONS].list
        width = max(2, *lists.len().fill_null(0))
        probabilities = pl.DataFrame([lists.get(i, null_on_oob=True).alias(str(i)) for i in range(width)]).to_numpy()
    return derive_score(name, probabilities)


def _level_error(cells: CellReader, roles: Roles, order: list[str], answers: Answers, answered: Mask) -> pl.Series:
    """How many steps of `level_order` the answer is from the label."""
    if answers.expected is None or answers.predicted is None or "expected" not in roles.columns:
        raise RefusalError("invalid_options", "level_order needs `expected` and `predicted` labels. Remove it.")
    levels, labels = pl.Series(canonicalise_all(order)), [answers.expected, answers.predicted]
    if cells.spec.data.label_case == "ignore":
        levels, *labels = (text.str.to_lowercase() for text in (levels, *labels))
    if levels.is_duplicated().any():
        raise RefusalError("invalid_options", "level_order names a label twice. Name each once.")
    position = {level: float(index) for index, level in enumerate(levels)}
    expected, predicted = (label.replace_strict(position, default=None, return_dtype=pl.Float64) for label in labels)
    # Beside a score question there can be others, whose labels have no order.
    ordered = expected.is_not_null() | predicted.is_not_null() if "question_id" in roles.groups else True
    for role, label, level in zip(("expected", "predicted"), labels, (expected, predicted), strict=True):
        column = roles.columns.get(role, roles.columns["expected"])
        unknown = label.is_not_null() & level.is_null() & ordered & answered
        cells.note_fault(
            unknown, "label_mismatch", column, f"is not one of {quote_all(order)}", "Add it to level_order."
        )
    return (expected - predicted).abs()


def _other_columns(cells: CellReader, roles: Roles, is_row: Mask, answered: Mask) -> dict[str, pl.Series]:
    """What any row can have, answered or not."""
    found = roles.columns
    columns = {role: cells.unit(role, names, is_row) for role, names in roles.units.items()}
    columns |= {PART + name: cells.text(column).fill_null("") for name, column in roles.parts.items()}
    for name, column in roles.slices.items():
        text = cells.text(column)  # In a format's default slice, null marks a run that gave no rows.
        columns[SLICE + name] = text.fill_null("") if cells.spec.slices else text
    for role in ("cost", "latency_ms"):
        if role in found:
            columns[role] = cells.number(found[role], True)
            cells.note_fault(columns[role] < 0, "invalid_number", found[role], "is negative", "Correct it.")
    if "acted" in found:
        columns["acted"] = cells.boolean(found["acted"]).fill_null(False).cast(pl.Float64)
    if cells.spec.time_blocks:
        columns["block"] = _time_block(cells, roles, cells.spec.time_blocks, answered)
    if "scored_at" in found and "resolved_at" in found:
        is_late = (cells.time(found["scored_at"], answered) > cells.time(found["resolved_at"], answered)) & answered
        cause = "is after the outcome was known, so the score could have seen it"
        remedy = "Use the score that was saved before the outcome. A date with no time means midnight UTC."
        cells.note_fault(is_late, "scored_after_outcome", found["scored_at"], cause, remedy)
    if "count" in found:
        columns["rows"] = _count(cells, found["count"])
    if "weight" in found:
        columns["weight"] = _weight(cells, found, is_row)
    return columns


def _weight(cells: CellReader, columns: dict[str, str], is_row: Mask) -> pl.Series:
    column = columns["weight"]
    if column == columns.get("count"):
        cause = f"columns.weight and columns.count both name {quote(column)}"
        choices = [
            Choice("each row is one label, drawn with this weight", {"columns.count": "none"}),
            Choice("each row stands for that many labels", {"columns.weight": "none"}),
        ]
        raise RefusalError("invalid_options", f"{cause}. Remove one of them.", choices=choices)
    weight = cells.number(column, is_row)
    blank = values.is_blank(cells.raw(column)) & is_row
    remedy = "Give it 1 / its chance of being sampled. If it was not sampled, leave it out, as with data.where."
    cells.note_fault(blank, "invalid_weight", column, "is blank, so the row has no weight", remedy)
    cells.note_fault((weight <= 0) & is_row, "invalid_weight", column, "is not above 0, as a weight must be", remedy)
    is_extreme = (weight > 0) & ~weight.is_between(1e-30, 1e30) & is_row  # Sums of their squares must stay finite.
    cells.note_fault(is_extreme, "invalid_weight", column, "is not from 1e-30 to 1e30", "Rescale the weights.")
    return weight


def _time_block(cells: CellReader, roles: Roles, period: str, answered: Mask) -> pl.Series:
    column = roles.block or roles.columns["time"]
    if roles.block:
        blocks = cells.text(column)
    else:
        length, name_format = PERIODS[period]
        starts = cells.time(column, answered, local=True, advice=BLOCKS_ADVICE).dt.truncate(length)
        distinct = starts.unique()
        blocks = starts.replace_strict(distinct, distinct.dt.strftime(name_format), return_dtype=pl.String)
    remedy = "Give every answered row its time, or remove time_blocks."
    cells.note_fault(blocks.is_null() & answered, "invalid_time", column, "gives no time block", remedy)
    return blocks


def _count(cells: CellReader, column: str) -> pl.Series:
    count = cells.number(column, True, values.AMBIGUOUS_COUNT)
    invalid = ((count < 0) | (count > limits.ROWS) | (count != count.floor())).fill_null(True)
    remedy = "A count is how many rows this one stands for. If the column means something else, add columns.count=none."
    cells.note_fault(invalid, "invalid_count", column, f"is not a whole number from 0 to {limits.ROWS:,}", remedy)
    return count.cast(pl.Int64, strict=False)
