"""A model's answer and its confidence, from the text and the tokens of one output."""

from collections.abc import Sequence
from typing import NamedTuple

from harn_eval.formats.batch import ReaderOptions
from harn_eval.formats.logs.answer_text import Found, find_final_answer, find_json_field
from harn_eval.formats.logs.answer_tokens import Listing, Token, compute_probability
from harn_eval.refusal import RefusalError, quoted

NO_LOGPROBS = "no logprobs"
UNSPELLED = "the logprobs' tokens do not spell the output"


class Answer(NamedTuple):
    found: Found | None = None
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
) -> Answer:
    if data.answer_part and (data.answer_field or data.confidence_field):
        detail = "data.answer_part is for prose, but data.answer_field and data.confidence_field say that it is not."
        raise RefusalError("invalid_options", f"{detail} Remove one.")
    if (found := find_final_answer(output, data, place, steps is not None)) is None:
        wanted = quoted(data.answer_field) if data.answer_field else "answer"
        return Answer(fault=f"no {wanted} in the output {quoted(output)}")
    if data.confidence_field:
        return read_stated_confidence(output, data.confidence_field)._replace(found=found)
    if steps is None:
        return Answer(found, fault=NO_LOGPROBS)
    confidence = compute_probability(output, found, steps, place, listing)
    return Answer(found, confidence, UNSPELLED if confidence is None else "")


def read_stated_confidence(output: str, field: str) -> Answer:
    stated = find_json_field(output, field) or ""
    if not any(map(str.isdigit, stated)):
        return Answer(fault=f"no number under {quoted(field)} in the output {quoted(output)}")
    return Answer(confidence=stated)
