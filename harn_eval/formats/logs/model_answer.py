"""Finds a model's answer and its confidence in the text and the tokens of one output."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple, Protocol

from harn_eval.formats.batch import CLIP, ReaderOptions
from harn_eval.formats.logs.answer_text import (
    SPECIAL_TOKEN,
    TextSpan,
    find_final_answer,
    find_json_field,
    hide_reasoning,
)
from harn_eval.refusal import RefusalError, quote

NO_LOGPROBS = "no logprobs"
UNSPELLED = "the logprobs' tokens do not spell the output"
# What a list of tokens holds: each one that was generated, only those that were not certain,
# or at each step the likeliest ones, whichever was generated.
Listing = Literal["generated", "uncertain", "likeliest"]

# Byte-level vocabularies, such as GPT-2's, show each unprintable byte as a letter from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_BYTE_OF_LETTER = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Token(Protocol):
    token: str
    logprob: float
    bytes: list[int] | None


Spelling = Callable[[Token], bytes]


class ModelAnswer(NamedTuple):
    found: TextSpan | None = None
    # Text where the model stated it, since it is then read like any cell of a table.
    confidence: float | str | None = None
    # Why there is no answer or no confidence.
    fault: str = ""

    def at(self, place: str) -> str:
        return f"{place} ({self.fault})" if self.fault else place


def read_answer(
    output: str,
    steps: Sequence[Sequence[Token]] | None,
    data: ReaderOptions,
    place: str,
    listing: Listing = "generated",
) -> ModelAnswer:
    if data.answer_part and (data.answer_field or data.confidence_field):
        detail = "data.answer_part is for prose, but data.answer_field and data.confidence_field say that it is not."
        raise RefusalError("invalid_options", f"{detail} Remove one.")
    if (found := find_final_answer(output, data, place, steps is not None)) is None:
        wanted = quote(data.answer_field) if data.answer_field else "answer"
        return ModelAnswer(fault=f"no {wanted} in the output {quote(output)}")
    if data.confidence_field:
        return read_stated_confidence(output, data.confidence_field)._replace(found=found)
    if steps is None:
        return ModelAnswer(found, fault=NO_LOGPROBS)
    confidence = compute_probability(output, found, steps, place, listing)
    return ModelAnswer(found, confidence, UNSPELLED if confidence is None else "")


def read_stated_confidence(output: str, field: str) -> ModelAnswer:
    stated = find_json_field(output, field) or ""
    if not any(map(str.isdigit, stated)):
        return ModelAnswer(fault=f"no number under {quote(field)} in the output {quote(output)}")
    return ModelAnswer(confidence=stated)


class _PlacedToken(NamedTuple):
    """A token, and the bytes of the output that it spells."""

    token: Token
    start: int
    end: int


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _spell_as_text(token: Token) -> bytes:
    # One character may be split over tokens, whose text is then a placeholder. Some logs put code points in `bytes`.
    if token.bytes and token.bytes != list(map(ord, token.token)) and all(0 <= byte < 256 for byte in token.bytes):
        return bytes(token.bytes)
    return _encode(token.token)


def _spell_byte_level(token: Token) -> bytes:
    try:
        return token.token.translate(_BYTE_OF_LETTER).encode("latin-1")
    except UnicodeEncodeError:  # An added token, which is plain text.
        return _encode(token.token)


def _spell_sentencepiece(token: Token) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(token.token)
    return bytes.fromhex(byte[1]) if byte else _encode(token.token.replace("▁", " "))


def compute_probability(
    output: str, answer: TextSpan, steps: Sequence[Sequence[Token]], place: str, listing: Listing = "generated"
) -> float | None:
    """Multiply the probabilities of the tokens that overlap the answer. Return None if the log does not show which.

    Each step has one token, except in a listing of the `likeliest`.
    """
    find = {"generated": _find_among_generated, "uncertain": _find_among_uncertain, "likeliest": _find_among_likeliest}
    for spelling in (_spell_as_text, _spell_byte_level, _spell_sentencepiece):
        if (tokens := find[listing](output, answer, steps, spelling)) is not None:
            if invalid := [token for token in tokens if not token.logprob <= CLIP]:
                cause = f"the token {quote(invalid[0].token)} has logprob {invalid[0].logprob}, which must be 0 or less"
                raise RefusalError("invalid_confidence", f"{place}: {cause}. Use the log as its tool wrote it.")
            return math.exp(sum(min(token.logprob, 0.0) for token in tokens))
    return None


def _find_byte_span(text: str, start: int, end: int, errors: str = "surrogatepass") -> tuple[int, int]:
    return len(text[:start].encode(errors=errors)), len(text[:end].encode(errors=errors))


def _find_overlapping(placed: Sequence[_PlacedToken], start: int, end: int) -> list[Token]:
    return [one.token for one in placed if one.start < end and one.end > start]


def _find_among_generated(
    output: str, answer: TextSpan, steps: Sequence[Sequence[Token]], spelling: Spelling
) -> list[Token] | None:
    """Find the answer's tokens among all that were generated, which can include reasoning and an end token."""
    pieces = [spelling(step[0]) for step in steps]
    edges = [0, *accumulate(map(len, pieces))]
    spelled = b"".join(pieces).decode(errors="surrogateescape")
    shift = 0 if spelled == output else _find_shift(hide_reasoning(output), hide_reasoning(spelled), edges, spelled)
    if shift is None:
        return None
    placed = list(map(_PlacedToken, (step[0] for step in steps), edges, edges[1:]))
    return _find_overlapping(
        placed, *_find_byte_span(spelled, answer.start + shift, answer.end + shift, "surrogateescape")
    )


def _find_shift(output: str, shown: str, edges: list[int], spelled: str) -> int | None:
    """Find the output's offset in the tokens' text. The end is tried first, since a draft would come before it."""
    text, lead = output.strip(), len(output) - len(output.lstrip())
    last, first = len(shown.rstrip()) - len(text), len(shown) - len(shown.lstrip())
    if shown.rstrip().endswith(text):
        starts_token = _find_byte_span(spelled, last, last, "surrogateescape")[0] in edges
        if starts_token or not shown[last - 1].isalnum():
            return last - lead
    if shown.startswith(text, first) and not shown[first + len(text) :][:1].isalnum():
        return first - lead
    return None


def _find_among_uncertain(
    output: str, answer: TextSpan, steps: Sequence[Sequence[Token]], spelling: Spelling
) -> list[Token] | None:
    """Find the answer's tokens in a list with gaps. Placing each as early and as late as it fits must give the same."""
    text, (start, end) = _encode(output), _find_byte_span(output, answer.start, answer.end)
    pieces = [(step[0], spelling(step[0])) for step in steps if not SPECIAL_TOKEN.fullmatch(step[0].token)]
    earliest, latest, left, right = [], [], 0, len(text)
    for token, piece in pieces:
        if (found := text.find(piece, left)) < 0:
            return None
        earliest.append(_PlacedToken(token, found, left := found + len(piece)))
    for token, piece in reversed(pieces):
        right = text.rfind(piece, 0, right)
        latest.append(_PlacedToken(token, right, right + len(piece)))
    sides = [[(one.end > start, one.start < end) for one in placed] for placed in (earliest, latest[::-1])]
    return _find_overlapping(earliest, start, end) if sides[0] == sides[1] else None


def _find_among_likeliest(
    output: str, answer: TextSpan, steps: Sequence[Sequence[Token]], spelling: Spelling
) -> list[Token] | None:
    """Find the answer's tokens by spelling the output with one listed token a step. All ways to do so must agree."""
    text, (start, end) = _encode(output), _find_byte_span(output, answer.start, answer.end)
    # For each length of output that the steps so far can spell, the answer's tokens in it. None where ways differ.
    reached: dict[int, list[Token] | None] = {0: []}
    for number, step in enumerate(steps):
        choices, earlier, reached = list(_list_spellings(step, spelling, is_first=number == 0)), reached, {}
        for position, tokens in earlier.items():
            for token, piece in choices:
                if text.startswith(piece, position):
                    after = position + len(piece)
                    counts = tokens is not None and piece and position < end and after > start
                    way = [*(tokens or []), token] if counts else tokens
                    reached[after] = way if reached.get(after, way) == way else None
    return reached.get(len(text))


def _list_spellings(step: Sequence[Token], spelling: Spelling, is_first: bool) -> Iterator[tuple[Token, bytes]]:
    for token in step:
        yield token, spelling(token)
        if SPECIAL_TOKEN.fullmatch(token.token):
            yield token, b""
        elif is_first and token.token.startswith("▁"):  # SentencePiece drops the space that opens a text.
            yield token, spelling(token).removeprefix(b" ")
