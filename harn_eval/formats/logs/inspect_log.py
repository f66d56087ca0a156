"""Inspect logs, `.eval` and `.json`, read through Inspect's library."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.logs.inspect_confidence import Confidences
from harn_eval.formats.logs.log_rows import Row, Rows
from harn_eval.formats.logs.model_answer import Answer
from harn_eval.formats.stream import damaged_file_error, unpacked_chunks
from harn_eval.formats.where import keeps
from harn_eval.refusal import RefusalError, listed, quoted

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample
    from inspect_ai.scorer import Score

# The first member of an `.eval` archive. Its name starts at byte 30.
MEMBER = re.compile(rb"PK\x03\x04.{26}(_journal/|samples/|header\.json|summaries\.json)", re.DOTALL)
JSON_LOG = re.compile(rb'\s*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"\s*:')
CREDIT = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "YES": 1.0, "TRUE": 1.0, "NO": 0.0, "FALSE": 0.0}
NO_ANSWER: Row = {"correct": None, "confidence": None, "abstained": False}


def recognises(head: bytes) -> bool:
    return bool(MEMBER.match(head) or JSON_LOG.match(head))


def read(path: Path, request: Request) -> Iterator[Batch]:
    log = _load_log(path, request)
    samples = log.samples or []
    rows, task = Rows(request), log.eval.task
    keys = {"question_id": task, "backend": log.eval.model}

    def add(sample_id: object, epoch: int, outcome: Row, fault: str, record: Row) -> None:
        row = {"id": f"{task}/{sample_id}"} | keys | outcome
        rows.add(Answer(fault=fault).at(_name_sample(sample_id, epoch)), row, record | {"epoch": epoch})

    if not keeps(request.options.where, keys):  # Its rows are only counted, so they cannot be refused.
        for sample in samples:
            add(sample.id, sample.epoch, NO_ANSWER, "", {"metadata": sample.metadata})
        yield from rows.batches()
        return
    scorer = _choose_scorer(samples, request.options.metric)
    confidences, unscored = Confidences(log, scorer, request.options), []
    for sample in samples:
        score = (sample.scores or {}).get(scorer)
        outcome, credit, fault = _read_outcome(sample, score, confidences)
        scored = {"value": credit, "metadata": score.metadata if score else None}
        add(sample.id, sample.epoch, outcome, fault, {"metadata": sample.metadata, "score": scored})
        if outcome["correct"] is not None and outcome["confidence"] is None:
            unscored.append((rows.places[-1], sample, fault))
    if unscored and all(row["confidence"] is None for row in rows.rows):
        raise confidences.refusal(*unscored[0])

    logged = {(str(sample.id), sample.epoch) for sample in samples}
    for sample_id in log.eval.dataset.sample_ids or []:
        for epoch in range(1, (log.eval.config.epochs or 1) + 1):
            if (str(sample_id), epoch) not in logged:
                add(sample_id, epoch, NO_ANSWER, "planned, but not in the log", {})
    if log.status != "success" and request.options.missing != "count":
        raise RefusalError(
            "unfinished_log",
            f"status: the run is {quoted(log.status)}, not finished. Finish it with `inspect eval-retry`, "
            "or set data.missing=count to count its unanswered samples as missing.",
        )
    yield from rows.batches(computed=not request.options.confidence_field, from_output=not confidences.in_metadata)


def _load_log(path: Path, request: Request) -> "EvalLog":
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise RefusalError(
            "missing_extra",
            'an Inspect log needs the `inspect` extra. In a clone of harn-eval: pip install ".[inspect]"',
        ) from None
    # Bytes, because Inspect would take some file names for URLs.
    content = io.BytesIO(b"".join(unpacked_chunks(path, request.advance)))
    try:
        return read_eval_log(content)
    except Exception as error:  # Its zip, compression, JSON and schema layers each raise a different kind.
        raise damaged_file_error("Inspect log", error) from None


def _name_sample(sample_id: object, epoch: int) -> str:
    return f"sample {quoted(sample_id)}, epoch {epoch}"


def _choose_scorer(samples: list["EvalSample"], metric: str | None) -> str:
    names = sorted({name for sample in samples for name in sample.scores or {}})
    if not names:
        raise RefusalError(
            "missing_label",
            "samples: none has a score. Run the task with a scorer and without --no-log-samples, "
            "or score the log with `inspect score`.",
        )
    if metric in names or (metric is None and len(names) == 1):
        return metric or names[0]
    raise RefusalError("invalid_options", f"scores: the scorers are {listed(names)}. Set data.metric to one.")


def _read_outcome(
    sample: "EvalSample", score: "Score | None", confidences: Confidences
) -> tuple[Row, float | None, str]:
    """The sample's columns, its credit from 0 to 1, and why one of them is null."""
    if sample.error or sample.invalidation:
        return NO_ANSWER, None, f"failed with {quoted(sample.error.message)}" if sample.error else "invalidated"
    place = _name_sample(sample.id, sample.epoch)
    if score is None or math.isnan(credit := _read_credit(score.value, place)):
        return NO_ANSWER, None, "not scored"
    answer = confidences.of(sample, place)
    # A non-answer with a confidence would pass a threshold like any other, so it stays an error.
    if score.value == "N" and answer.confidence is None:
        return NO_ANSWER | {"abstained": True}, None, ""
    return {"correct": credit == 1, "confidence": answer.confidence, "abstained": False}, credit, answer.fault


def _read_credit(value: Any, place: str) -> float:
    """Inspect's conversion would read a value that it does not know as 0."""
    try:
        credit = float(CREDIT.get(str(value).upper(), value))
    except (TypeError, ValueError):
        credit = math.inf
    if credit < 0 or credit > 1:
        raise RefusalError(
            "invalid_score",
            f"{place}: the score {quoted(value)} does not say right or wrong. "
            "Use a scorer that gives C or I, a boolean, or a number from 0 to 1.",
        )
    return credit
