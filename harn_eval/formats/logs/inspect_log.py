"""Reads Inspect logs, `.eval` and `.json`, through Inspect's library."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harn_eval.formats.batch import Batch, ReaderOptions, Request, could_keep
from harn_eval.formats.chunks import damaged_file_error, read_chunks
from harn_eval.formats.logs.answer_text import find_other_parts, list_part_choices
from harn_eval.formats.logs.model_answer import (
    NO_LOGPROBS,
    UNSPELLED,
    Listing,
    ModelAnswer,
    Token,
    read_answer,
    read_stated_confidence,
)
from harn_eval.formats.logs.records import Row, RowBuffer, as_confidence, flatten
from harn_eval.refusal import RefusalError, quote, quote_all

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample
    from inspect_ai.model import Logprob, ModelOutput
    from inspect_ai.scorer import Score

# The first member of an `.eval` archive. Its name starts at byte 30.
MEMBER = re.compile(rb"PK\x03\x04.{26}(_journal/|samples/|header\.json|summaries\.json)", re.DOTALL)
JSON_LOG = re.compile(rb'\s*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"\s*:')
CREDIT = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "YES": 1.0, "TRUE": 1.0, "NO": 0.0, "FALSE": 0.0}
NO_ANSWER: Row = {"correct": None, "confidence": None, "abstained": False}
# The providers that do not log each generated token. Google's leaves out those whose logprob is 0.
LISTINGS: dict[str, Listing] = {"hf": "likeliest", "nnterp": "likeliest", "google": "uncertain"}
NOT_SAMPLED = (
    "the provider logs the likeliest tokens, and those that were sampled are not among them: "
    "run the task again with -M do_sample=false, or with a larger --top-logprobs"
)


def recognises(head: bytes) -> bool:
    return bool(MEMBER.match(head) or JSON_LOG.match(head))


def read(path: Path, request: Request) -> Iterator[Batch]:
    log = _load_log(path, request)
    samples = log.samples or []
    rows, task = RowBuffer(request), log.eval.task
    keys = {"question_id": task, "backend": log.eval.model}

    def add(sample_id: object, epoch: int, outcome: Row, fault: str, record: Row) -> None:
        row = {"id": f"{task}/{sample_id}"} | keys | outcome
        rows.add(ModelAnswer(fault=fault).at(_name_sample(sample_id, epoch)), row, record | {"epoch": epoch})

    if not could_keep(request.options.where, keys):  # Its rows are only counted, so they cannot be refused.
        for sample in samples:
            add(sample.id, sample.epoch, NO_ANSWER, "", {"metadata": sample.metadata})
        yield from rows.batches()
        return
    scorer = _choose_scorer(samples, request.options.metric)
    confidences, unscored = ConfidenceReader(log, scorer, request.options), []
    for sample in samples:
        score = (sample.scores or {}).get(scorer)
        outcome, credit, fault = _read_outcome(sample, score, confidences)
        scored = {"value": credit, "metadata": score.metadata if score else None}
        add(sample.id, sample.epoch, outcome, fault, {"metadata": sample.metadata, "score": scored})
        if outcome["correct"] is not None and outcome["confidence"] is None:
            unscored.append((rows.places[-1], sample, fault))
    if unscored and all(row["confidence"] is None for row in rows.rows):
        raise confidences.explain_absence(*unscored[0])

    logged = {(str(sample.id), sample.epoch) for sample in samples}
    for sample_id in log.eval.dataset.sample_ids or []:
        for epoch in range(1, (log.eval.config.epochs or 1) + 1):
            if (str(sample_id), epoch) not in logged:
                add(sample_id, epoch, NO_ANSWER, "planned, but not in the log", {})
    if log.status != "success" and request.options.missing != "count":
        raise RefusalError(
            "unfinished_log",
            f"status: the run is {quote(log.status)}, not finished. Finish it with `inspect eval-retry`, "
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
    content = io.BytesIO(b"".join(read_chunks(path, request.advance)))
    try:
        return read_eval_log(content)
    except Exception as error:  # Its zip, compression, JSON and schema layers each raise a different kind.
        raise damaged_file_error("Inspect log", error) from None


def _name_sample(sample_id: object, epoch: int) -> str:
    return f"sample {quote(sample_id)}, epoch {epoch}"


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
    raise RefusalError("invalid_options", f"scores: the scorers are {quote_all(names)}. Set data.metric to one.")


def _read_outcome(
    sample: "EvalSample", score: "Score | None", confidences: "ConfidenceReader"
) -> tuple[Row, float | None, str]:
    """Return the sample's columns, its credit from 0 to 1, and why one of them is null."""
    if sample.error or sample.invalidation:
        return NO_ANSWER, None, f"failed with {quote(sample.error.message)}" if sample.error else "invalidated"
    place = _name_sample(sample.id, sample.epoch)
    if score is None or math.isnan(credit := _read_credit(score.value, place)):
        return NO_ANSWER, None, "not scored"
    answer = confidences.read(sample, place)
    # A non-answer with a confidence would pass a threshold like any other, so it stays an error.
    if score.value == "N" and answer.confidence is None:
        return NO_ANSWER | {"abstained": True}, None, ""
    return {"correct": credit == 1, "confidence": answer.confidence, "abstained": False}, credit, answer.fault


def _read_credit(value: Any, place: str) -> float:
    """Convert a score to a credit from 0 to 1. Inspect's converter would read an unknown value as 0."""
    try:
        credit = float(CREDIT.get(str(value).upper(), value))
    except (TypeError, ValueError):
        credit = math.inf
    if credit < 0 or credit > 1:
        raise RefusalError(
            "invalid_score",
            f"{place}: the score {quote(value)} does not say right or wrong. "
            "Use a scorer that gives C or I, a boolean, or a number from 0 to 1.",
        )
    return credit


class ConfidenceReader:
    """Finds each sample's confidence: in its metadata, in a JSON answer, or from its tokens."""

    def __init__(self, log: "EvalLog", scorer: str, data: ReaderOptions) -> None:
        self._model, self._scorer, self._data = log.eval.model, scorer, data
        samples = log.samples or []
        self._is_shuffled = any(step.params.get("shuffle") for step in log.plan.steps)
        self._has_tokens = any(_get_logprobs(sample.output) for sample in samples)
        self.in_metadata = bool(data.confidence_field) and any(
            self._find_in_metadata(one) is not None for one in samples
        )
        if self.in_metadata and (data.answer_field or data.answer_part):
            key = "data.answer_field" if data.answer_field else "data.answer_part"
            detail = f"{key}: the verdict is the scorer's and the confidence is in the metadata, so no output is read."
            raise RefusalError("invalid_options", f"{detail} Remove it.")

    def read(self, sample: "EvalSample", place: str) -> ModelAnswer:
        field = self._data.confidence_field
        if self.in_metadata:
            if (value := self._find_in_metadata(sample)) is None:
                return ModelAnswer(fault=f"no {quote(field)} in its metadata")
            return ModelAnswer(confidence=as_confidence(value, f"{place}, metadata {quote(field)}"))
        model, output = self._find_generation(sample)
        if field and not (self._data.answer_field or self._data.answer_part):
            return read_stated_confidence(output, field)
        listing = LISTINGS.get(model.partition("/")[0], "generated")
        steps = self._list_steps(sample.output, listing)
        if steps is None and not field:
            return ModelAnswer(fault=NO_LOGPROBS)
        answer = read_answer(output, steps, self._data, place, listing)
        if answer.found and answer.confidence is not None:
            self._check_part(sample, output, (answer.found.text, *answer.found.written), place)
        return answer._replace(fault=NOT_SAMPLED) if answer.fault == UNSPELLED and listing == "likeliest" else answer

    def _find_in_metadata(self, sample: "EvalSample") -> Any:
        score = (sample.scores or {}).get(self._scorer)
        name = str(self._data.confidence_field).removeprefix("metadata.")
        holders = (score.metadata if score else None, sample.output.metadata, sample.metadata)
        return next((value for one in holders if (value := dict(flatten(one or {})).get(name)) is not None), None)

    def _find_generation(self, sample: "EvalSample") -> tuple[str, str]:
        """Return the model that gave the sample's output, and that output's text."""
        tokens = _get_logprobs(sample.output)
        for event in reversed(sample.events):
            if event.event == "model" and tokens is not None and _get_logprobs(event.output) == tokens:
                # With shuffled choices, Inspect rewrites the sample's text and leaves its tokens as they were.
                return event.model, (event.output if self._is_shuffled else sample.output).completion
        return self._model, sample.output.completion

    def _list_steps(self, output: "ModelOutput", listing: Listing) -> list[Sequence[Token]] | None:
        from inspect_ai.model import TopLogprob

        tokens = _get_logprobs(output)
        if not tokens:
            # Every token was certain, unless the run kept none at all.
            return [] if tokens == [] and listing == "uncertain" and self._has_tokens else None
        if listing != "likeliest":
            return [(token,) for token in tokens]
        steps: list[Sequence[Token]] = [
            [token, *(other for other in token.top_logprobs or [] if other.token != token.token)] for token in tokens
        ]
        if output.stop_reason == "stop":  # The last step can be an end token, whether or not it is listed.
            steps[-1] = [*steps[-1], TopLogprob(token="<eos>", logprob=0)]
        return steps

    def _check_part(self, sample: "EvalSample", output: str, forms: Sequence[str], place: str) -> None:
        """Ask for `data.answer_part` if another part of the output equals the target, which never picks the answer."""
        targets = {text.casefold() for text in ([sample.target] if isinstance(sample.target, str) else sample.target)}
        for part, text in find_other_parts(output, self._data).items():
            if text.casefold() in targets and not targets & set(map(str.casefold, forms)):
                cause = f"{quote(forms[0])} is not the target, but the output's {part.replace('_', ' ')} is"
                raise RefusalError("ambiguous_answer", f"{place}: {cause}.", choices=list_part_choices(part))

    def explain_absence(self, place: str, sample: "EvalSample", fault: str) -> RefusalError:
        """Word the refusal of a log in which no sample has a confidence."""
        names = [name for name, _ in flatten(sample.metadata)]
        known = f" The sample's metadata has {quote_all(names)}." if names else ""
        remedy = "Run the task again with --logprobs, or set data.confidence_field. " if fault == NO_LOGPROBS else ""
        return RefusalError(
            "no_confidence",
            f"{place}: no sample has a confidence. {remedy}data.confidence_field can name a field of a JSON answer, "
            f"or of the metadata of the score, the output or the sample.{known}",
        )


def _get_logprobs(output: "ModelOutput") -> "list[Logprob] | None":
    logprobs = output.choices[0].logprobs if output.choices else None
    return logprobs.content if logprobs else None
