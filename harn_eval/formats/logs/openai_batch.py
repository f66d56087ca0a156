"""Reads OpenAI's chat completions and results of its Responses API, bare or as batch output."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harn_eval.formats.batch import OTHER_TEXTS, Batch, ReaderOptions, Request
from harn_eval.formats.chunks import read_text
from harn_eval.formats.json.text import SEQUENCE, read_json, read_json_lines
from harn_eval.formats.logs.answer_text import WRITTEN, find_other_parts
from harn_eval.formats.logs.model_answer import NO_LOGPROBS, ModelAnswer, read_answer
from harn_eval.formats.logs.records import LogSchema, Row, RowBuffer, parse_first_record, validate
from harn_eval.formats.nested import as_text
from harn_eval.refusal import RefusalError

# An array, or indented objects.
NOT_LINES = re.compile(rb"\s*(\[|\{\s*\n)")
KIND = "OpenAI batch output or a chat completion"
REFUSED = ModelAnswer(fault="the model refused")
FAILED = ModelAnswer(fault="the request failed")
CUT_SHORT = ModelAnswer(fault="the output was cut short; if that was meant, set data.answer_part=whole")
TOOL_CALL = ModelAnswer(fault="the output is a tool call, whose arguments are read by their dotted names")
# A column name that continues into the model's output.
INSIDE_OUTPUT = re.compile(r"(^|\.)(message\.content|tool_calls|output\.\d+\.(content\.\d+\.text|arguments))\.")


class LoggedToken(LogSchema):
    token: str
    logprob: float
    bytes: list[int] | None = None


class Logprobs(LogSchema):
    content: list[LoggedToken] | None = None


class Message(LogSchema):
    content: str | None = None
    refusal: str | None = None
    tool_calls: Any = None


class ChatChoice(LogSchema):
    message: Message
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class ContentPart(LogSchema):
    type: str
    text: str = ""
    logprobs: list[LoggedToken] | None = None


class OutputItem(LogSchema):
    type: str
    content: list[ContentPart] | None = None


class Body(LogSchema):
    model: str | None = None
    choices: list[ChatChoice] | None = None
    output: list[OutputItem] | None = None
    status: Any = None
    error: Any = None


class Response(LogSchema):
    status_code: int = 200
    body: Body | None = None


class Result(LogSchema):
    custom_id: str
    response: Response | None
    error: Any = None


class BareBody(Body):
    custom_id: str | None = None
    id: str | None = None


def recognises(head: bytes) -> bool:
    if not any(key in head for key in (b'"custom_id"', b'"choices"', b'"object"')):
        return False
    record = parse_first_record(head)
    if "custom_id" in record and "response" in record:
        # Azure writes `status_code` after the body, which can be longer than the head.
        is_envelope = isinstance(record["response"], dict) and bool({"status_code", "body"} & set(record["response"]))
        return is_envelope or (record["response"] is None and bool(record.get("error")))
    choices = record.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    # With a confidence beside it, it is a table that keeps each raw completion.
    is_table = any(map(record.__contains__, ("confidence", "conf", "confidence_score")))
    return not is_table and (bool({"message", "logprobs"} & set(choice)) or record.get("object") == "response")


class Output(NamedTuple):
    """One output of the model, in either API."""

    text: str = ""
    tokens: list[LoggedToken] | None = None
    # Set where the output is known to hold no answer, whatever its text.
    no_answer: ModelAnswer | None = None
    tool_calls: Any = None


def read(path: Path, request: Request) -> Iterator[Batch]:
    rows, without_logprobs, data = RowBuffer(request), [], request.options
    # A study that names columns inside the output has said where the answer is.
    names_columns = any(map(INSIDE_OUTPUT.search, request.wanted)) and not (data.answer_field or data.confidence_field)
    for place, record in _read_records(path, request):
        name, body, has_failed = _unwrap_result(record, place)
        for output in [Output(no_answer=FAILED)] if has_failed else _list_outputs(body, data):
            answer = output.no_answer or (ModelAnswer() if names_columns else _find_answer(output, data, place))
            if answer.fault == NO_LOGPROBS:
                without_logprobs.append(place)
            row: Row = {"backend": body.model} if name is None else {"backend": body.model, "id": name}
            if names_columns or answer is TOOL_CALL:
                row["abstained"] = answer is REFUSED
            else:
                row |= _make_columns(output.text, answer, data)
            calls = {"tool_calls": output.tool_calls} if output.tool_calls else {}
            rows.add(answer.at(place), row, record | calls)
    if without_logprobs and all(row.get("confidence") is None for row in rows.rows):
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


def _read_records(path: Path, request: Request) -> Iterator[tuple[str, Any]]:
    if not NOT_LINES.match(next(read_text(path, request.without_progress(), 1024))):
        return ((f"line {line}", record) for line, record in read_json_lines(path, request))
    values = read_json(path, request, SEQUENCE)
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _unwrap_result(record: Any, place: str) -> tuple[str | None, Body, bool]:
    """Return the request's id, the body of its response, and whether it failed."""
    if isinstance(record, dict) and "response" not in record and {"choices", "output", "error"} & set(record):
        bare = validate(BareBody, record, place, KIND)
        return bare.custom_id or bare.id, bare, bool(bare.error)
    result = validate(Result, record, place, KIND)
    if not result.response or not (body := result.response.body):
        return result.custom_id, Body(), True
    return result.custom_id, body, bool(result.response.status_code != 200 or result.error or body.error)


def _make_columns(output: str, answer: ModelAnswer, data: ReaderOptions) -> Row:
    found = answer.found
    row = {"predicted": as_text(found and found.text), "confidence": answer.confidence, "abstained": answer is REFUSED}
    if found and ((parts := find_other_parts(output, data)) or found.written):
        others = {part: as_text(text) for part, text in parts.items()} | {WRITTEN: list(map(as_text, found.written))}
        return row | {OTHER_TEXTS: others}
    return row


def _find_answer(output: Output, data: ReaderOptions, place: str) -> ModelAnswer:
    steps = [(token,) for token in output.tokens] if output.tokens else None
    return read_answer(output.text, steps, data, place)


def _list_outputs(body: Body, data: ReaderOptions) -> list[Output]:
    def explain_no_answer(is_refusal: bool, is_cut_short: bool, is_only_a_call: bool) -> ModelAnswer | None:
        if is_refusal:
            return REFUSED
        if is_cut_short and data.answer_part != "whole":
            return CUT_SHORT
        return TOOL_CALL if is_only_a_call else None

    outputs = []
    for choice in body.choices or []:
        message, is_cut_short = choice.message, choice.finish_reason in ("length", "content_filter")
        no_answer = explain_no_answer(
            bool(message.refusal), is_cut_short, bool(message.tool_calls and not message.content)
        )
        tokens = choice.logprobs.content if choice.logprobs else None
        outputs.append(Output(message.content or "", tokens, no_answer, message.tool_calls))
    if outputs:
        return outputs
    messages = [item for item in body.output or [] if item.type == "message"]
    # Earlier messages are commentary between tool calls.
    parts = (messages[-1].content or []) if messages else []
    is_only_a_call = not parts and any(item.type == "function_call" for item in body.output or [])
    no_answer = explain_no_answer(
        any(part.type == "refusal" for part in parts), body.status == "incomplete", is_only_a_call
    )
    tokens = [token for part in parts for token in part.logprobs or []]
    return [Output("".join(part.text for part in parts), tokens, no_answer)]
