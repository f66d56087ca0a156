"""OpenAI batch output with logprobs, from chat completions or from the Responses API."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.logs.answer_tokens import NO_LOGPROBS, Answer, answer_in
from harn_eval.sources.logs.log_rows import Layout, Rows, as_text, checked
from harn_eval.sources.tables.json_text import json_records

REFUSED = Answer(fault="the model refused")


class Token(Layout):
    token: str
    logprob: float
    bytes: list[Annotated[int, Field(ge=0, le=255)]] | None = None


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


def recognises(head: bytes) -> bool:
    first = head.lstrip().partition(b"\n")[0]
    marked = b'"status_code"' in first or b'"batch_req_' in first
    return marked and b'"custom_id"' in first and b'"response"' in first


def read(path: Path, request: Request) -> Iterator[Batch]:
    rows, without_logprobs = Rows(request), []
    for line, record in json_records(path, request):
        place = f"line {line}"
        result = checked(Result, record, place, "OpenAI batch output")
        model = result.response.body.model if result.response and result.response.body else None
        for answer in _answers(result, request.data.answer_field, place):
            if answer.fault == NO_LOGPROBS:
                without_logprobs.append(place)
            row = {"id": result.custom_id, "backend": model, "predicted": as_text(answer.text)}
            row_with_score = row | {"confidence": answer.confidence, "abstained": answer is REFUSED}
            rows.add(answer.at(place), row_with_score, record)
    if without_logprobs and all(row["confidence"] is None for row in rows.rows):
        raise RefusalError(
            "no_confidence",
            f"{without_logprobs[0]}: no answer in the file has logprobs. Run the batch again with "
            '"logprobs": true in each body, or for the Responses API with '
            '"include": ["message.output_text.logprobs"].',
            len(without_logprobs),
        )
    # A failed request names no model, but a batch runs on only one.
    models = {row["backend"] for row in rows.rows} - {None}
    if len(models) <= 1:
        for row in rows.rows:
            row["backend"] = next(iter(models), "default")
    yield from rows.batches(computed=True)


def _answers(result: Result, field: str | None, place: str) -> list[Answer]:
    response = result.response
    if not response or not response.body or response.status_code != 200 or result.error or response.body.error:
        return [Answer(fault="the request failed")]
    if response.body.choices:
        return [
            REFUSED
            if choice.message.refusal
            else answer_in(choice.message.content or "", _tokens(choice), field, place)
            for choice in response.body.choices
        ]
    messages = [item for item in response.body.output or [] if item.type == "message"]
    # Earlier messages are commentary between tool calls.
    parts = (messages[-1].content or []) if messages else []
    if any(part.type == "refusal" for part in parts):
        return [REFUSED]
    tokens = [token for part in parts for token in part.logprobs or []]
    return [answer_in("".join(part.text for part in parts), tokens, field, place)]


def _tokens(choice: Choice) -> list[Token]:
    return (choice.logprobs.content or []) if choice.logprobs else []
