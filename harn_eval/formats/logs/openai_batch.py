"""Chat completions and results of the Responses API: bare, or as batch output."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from harn_eval import limits
from harn_eval.formats.batch import OTHER_TEXTS, Batch, ReaderOptions, Request
from harn_eval.formats.columns import as_text
from harn_eval.formats.json_text import SEQUENCE, json_records, parse_json, up_to_limit
from harn_eval.formats.logs.answer_text import WRITTEN, other_parts
from harn_eval.formats.logs.log_rows import Layout, Row, Rows, checked, first_record
from harn_eval.formats.logs.model_answer import NO_LOGPROBS, Answer, answer_in
from harn_eval.formats.stream import record_too_large, text_chunks
from harn_eval.refusal import RefusalError

# An array, or indented objects.
NOT_LINES = re.compile(rb"\s*(\[|\{\s*\n)")
KIND = "OpenAI batch output or a chat completion"
REFUSED = Answer(fault="the model refused")


class Token(Layout):
    token: str
    logprob: float
    bytes: list[int] | None = None


class Logprobs(Layout):
    content: list[Token] | None = None


class Message(Layout):
    content: str | None = None
    refusal: str | None = None


class Choice(Layout):
    message: Message
    logprobs: Logprobs | None = None


class Part(Layout):
    type: str
    text: str = ""
    logprobs: list[Token] | None = None


class Item(Layout):
    type: str
    content: list[Part] | None = None


class Body(Layout):
    model: str | None = None
    choices: list[Choice] | None = None
    output: list[Item] | None = None
    error: Any = None


class Response(Layout):
    status_code: int = 200
    body: Body | None = None


class Result(Layout):
    custom_id: str
    response: Response | None
    error: Any = None


class Bare(Body):
    custom_id: str | None = None
    id: str | None = None


def recognises(head: bytes) -> bool:
    if not any(key in head for key in (b'"custom_id"', b'"choices"', b'"object"')):
        return False
    record = first_record(head)
    if "custom_id" in record and "response" in record:
        # Azure writes `status_code` after the body, which can be longer than the head.
        is_envelope = isinstance(record["response"], dict) and bool({"status_code", "body"} & set(record["response"]))
        return is_envelope or (record["response"] is None and bool(record.get("error")))
    choices = record.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    # With a confidence of its own, it is a table that keeps each raw completion.
    is_table = any(map(record.__contains__, ("confidence", "conf", "confidence_score")))
    return not is_table and (bool({"message", "logprobs"} & set(choice)) or record.get("object") == "response")


def read(path: Path, request: Request) -> Iterator[Batch]:
    rows, without_logprobs, data = Rows(request), [], request.options
    for place, record in _records(path, request):
        name, body, has_failed = _result(record, place)
        for output, answer in [("", Answer(fault="the request failed"))] if has_failed else _answers(body, data, place):
            if answer.fault == NO_LOGPROBS:
                without_logprobs.append(place)
            row = {"backend": body.model} | ({} if name is None else {"id": name})
            rows.add(answer.at(place), row | _columns(output, answer, data), record)
    if without_logprobs and all(row["confidence"] is None for row in rows.rows):
        raise RefusalError(
            "no_confidence",
            f"{without_logprobs[0]}: no answer in the file has logprobs. Run the requests again with "
            '"logprobs": true in each body, or for the Responses API with '
            '"include": ["message.output_text.logprobs"]. '
            "If a JSON answer states its confidence, name that field with data.confidence_field.",
            len(without_logprobs),
        )
    # A failed request names no model, but a batch runs on only one.
    models = {row["backend"] for row in rows.rows} - {None}
    if len(models) <= 1:
        for row in rows.rows:
            row["backend"] = next(iter(models), "default")
    yield from rows.batches(computed=not data.confidence_field, from_output=True)


def _records(path: Path, request: Request) -> Iterator[tuple[str, Any]]:
    if not NOT_LINES.match(next(text_chunks(path, replace(request, advance=lambda _: None), 1024))):
        return ((f"line {line}", record) for line, record in json_records(path, request))
    if len(text := up_to_limit(text_chunks(path, request))) > limits.RECORD_BYTES:
        raise record_too_large(1)
    values = parse_json(text.decode(), 1, SEQUENCE)
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _result(record: Any, place: str) -> tuple[str | None, Body, bool]:
    """The request's id, the body of its response, and whether it failed."""
    if isinstance(record, dict) and "response" not in record and {"choices", "output", "error"} & set(record):
        bare = checked(Bare, record, place, KIND)
        return bare.custom_id or bare.id, bare, bool(bare.error)
    result = checked(Result, record, place, KIND)
    if not result.response or not (body := result.response.body):
        return result.custom_id, Body(), True
    return result.custom_id, body, bool(result.response.status_code != 200 or result.error or body.error)


def _columns(output: str, answer: Answer, data: ReaderOptions) -> Row:
    found = answer.found
    row = {"predicted": as_text(found and found.text), "confidence": answer.confidence, "abstained": answer is REFUSED}
    if found and ((parts := other_parts(output, data)) or found.written):
        others = {part: as_text(text) for part, text in parts.items()} | {WRITTEN: list(map(as_text, found.written))}
        return row | {OTHER_TEXTS: others}
    return row


def _answers(body: Body, data: ReaderOptions, place: str) -> list[tuple[str, Answer]]:
    def answer(output: str, tokens: list[Token] | None, is_refusal: bool) -> tuple[str, Answer]:
        steps = [(token,) for token in tokens] if tokens else None
        return output, REFUSED if is_refusal else answer_in(output, steps, data, place)

    if body.choices:
        return [
            answer(one.message.content or "", one.logprobs.content if one.logprobs else None, bool(one.message.refusal))
            for one in body.choices
        ]
    messages = [item for item in body.output or [] if item.type == "message"]
    # Earlier messages are commentary between tool calls.
    parts = (messages[-1].content or []) if messages else []
    tokens = [token for part in parts for token in part.logprobs or []]
    return [answer("".join(part.text for part in parts), tokens, any(part.type == "refusal" for part in parts))]
