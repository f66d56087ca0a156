"""A model's answer within its output, and the probability of the tokens that spell it.

The answer is found from the output alone. A rule that looked at the label, or at what a scorer
extracted with the label in hand, could leak correctness into the confidence.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from harn_eval.refusal import RefusalError, listed, quoted
from harn_eval.sources.batch import CLIP

JSON_START = re.compile(r"\A\s*(?=\{)|```(?:json)?\s*(?=\{)", re.IGNORECASE)
ANSWER_MARK = re.compile(r"\bANSWER\**[ \t]*:[\s*]*", re.IGNORECASE)
# Numbers stay as they were written, so that 1.10 is not 1.1.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


class Token(Protocol):
    token: str
    logprob: float
    bytes: list[int] | None


class Answer(NamedTuple):
    text: str | None = None
    confidence: float | None = None
    # Why there is no text or no confidence.
    fault: str = ""

    def at(self, place: str) -> str:
        return f"{place} ({self.fault})" if self.fault else place


NO_LOGPROBS = "no logprobs"


def token_bytes(token: Token) -> bytes:
    # One character may be split over tokens, whose text is then a placeholder.
    return bytes(token.bytes) if token.bytes else token.token.encode()


def answer_in(output: str, tokens: Sequence[Token], field: str | None, place: str) -> Answer:
    """A JSON answer's value, else the rest of the line after the last `ANSWER:`, else all the output."""
    opening = JSON_START.search(output)
    # A code block amid reasoning is not the answer where the output marks another.
    if opening and (field or opening.start() == 0 or not ANSWER_MARK.search(output)):
        found = _json_value(output, opening.end(), field, place)
    else:
        found = None if field else _plain_value(output)
    if found is None:
        return Answer(fault=f"no {quoted(field) if field else 'answer'} in the output {quoted(output)}")
    text, start, end = found
    if not tokens:
        return Answer(text, fault=NO_LOGPROBS)
    pieces = [token_bytes(token) for token in tokens]
    # Some servers also list the tokens of reasoning before the output, or an end marker after it.
    spelled, expected = b"".join(pieces), output.encode()
    if not (spelled.startswith(expected) or spelled.endswith(expected)):
        return Answer(text, fault="the logprobs' tokens do not spell the output")
    position = 0 if spelled.startswith(expected) else len(expected) - len(spelled)
    start, end, logprob = len(output[:start].encode()), len(output[:end].encode()), 0.0
    for token, piece in zip(tokens, pieces, strict=True):
        if position < end and position + len(piece) > start:
            if not token.logprob <= CLIP:
                raise RefusalError(
                    "invalid_confidence",
                    f"{place}: the token {quoted(token.token)} has logprob {token.logprob}, "
                    "which must be 0 or less. Use the log as its tool wrote it.",
                )
            logprob += min(token.logprob, 0.0)
        position += len(piece)
    return Answer(text, math.exp(logprob))


def _plain_value(output: str) -> tuple[str, int, int] | None:
    start = max((mark.end() for mark in ANSWER_MARK.finditer(output)), default=0)
    if start:
        text = output[start:].partition("\n")[0].rstrip(" \t\r*.")
    else:
        start, text = len(output) - len(output.lstrip()), output.strip()
    return (text, start, start + len(text)) if text else None


def _json_value(output: str, start: int, field: str | None, place: str) -> tuple[str, int, int] | None:
    try:
        DECODER.raw_decode(output, start)
        members = dict(_members(output, start))
    except (ValueError, RecursionError):
        return None
    if field is None and len(members) > 1:
        raise RefusalError(
            "invalid_options",
            f"{place}: the answer is JSON with the fields {listed(list(members))}. "
            "Set data.answer_field to the one that holds the prediction.",
        )
    value, start, end = members.get(field or next(iter(members), ""), (None, 0, 0))
    if value is None or value == "":
        return None
    if output[start] != '"':
        return output[start:end], start, end
    return value, start + 1, end - 1


def _members(output: str, position: int, prefix: str = "") -> Iterator[tuple[str, tuple[Any, int, int]]]:
    """The dotted name, value and span of each field of the valid JSON object at `position`."""

    def skip(index: int) -> int:
        while output[index] in " \t\r\n,:":
            index += 1
        return index

    position = skip(position + 1)
    while output[position] != "}":
        name, position = DECODER.raw_decode(output, position)
        start = skip(position)
        value, end = DECODER.raw_decode(output, start)
        if isinstance(value, dict):
            yield from _members(output, start, f"{prefix}{name}.")
        else:
            yield prefix + name, (value, start, end)
        position = skip(end)
