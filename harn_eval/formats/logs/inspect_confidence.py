"""The confidence of an Inspect sample: from its metadata, from its JSON answer, or from its tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from harn_eval.formats.batch import ReaderOptions
from harn_eval.formats.logs.answer_text import find_other_parts, part_choices
from harn_eval.formats.logs.answer_tokens import Listing, Token
from harn_eval.formats.logs.log_rows import as_confidence, flatten
from harn_eval.formats.logs.model_answer import NO_LOGPROBS, UNSPELLED, Answer, read_answer, read_stated_confidence
from harn_eval.refusal import RefusalError, listed, quoted

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample
    from inspect_ai.model import Logprob, ModelOutput

# The providers that do not log each generated token. Google's leaves out those whose logprob is 0.
LISTINGS: dict[str, Listing] = {"hf": "likeliest", "nnterp": "likeliest", "google": "uncertain"}
NOT_SAMPLED = (
    "the provider logs the likeliest tokens, and those that were sampled are not among them: "
    "run the task again with -M do_sample=false, or with a larger --top-logprobs"
)


class Confidences:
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

    def of(self, sample: "EvalSample", place: str) -> Answer:
        field = self._data.confidence_field
        if self.in_metadata:
            if (value := self._find_in_metadata(sample)) is None:
                return Answer(fault=f"no {quoted(field)} in its metadata")
            return Answer(confidence=as_confidence(value, f"{place}, metadata {quoted(field)}"))
        model, output = self._find_generation(sample)
        if field and not (self._data.answer_field or self._data.answer_part):
            return read_stated_confidence(output, field)
        listing = LISTINGS.get(model.partition("/")[0], "generated")
        steps = self._list_steps(sample.output, listing)
        if steps is None and not field:
            return Answer(fault=NO_LOGPROBS)
        answer = read_answer(output, steps, self._data, place, listing)
        if answer.found and answer.confidence is not None:
            self._check_part(sample, output, (answer.found.text, *answer.found.written), place)
        return answer._replace(fault=NOT_SAMPLED) if answer.fault == UNSPELLED and listing == "likeliest" else answer

    def _find_in_metadata(self, sample: "EvalSample") -> Any:
        score, name = (
            (sample.scores or {}).get(self._scorer),
            str(self._data.confidence_field).removeprefix("metadata."),
        )
        holders = (score.metadata if score else None, sample.output.metadata, sample.metadata)
        return next((value for one in holders if (value := dict(flatten(one or {})).get(name)) is not None), None)

    def _find_generation(self, sample: "EvalSample") -> tuple[str, str]:
        """The model that gave the sample's output, and its text."""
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
        """The target never picks the answer, but it can show that the study has to say where that is."""
        targets = {text.casefold() for text in ([sample.target] if isinstance(sample.target, str) else sample.target)}
        for part, text in find_other_parts(output, self._data).items():
            if text.casefold() in targets and not targets & set(map(str.casefold, forms)):
                cause = f"{quoted(forms[0])} is not the target, but the output's {part.replace('_', ' ')} is"
                raise RefusalError("ambiguous_answer", f"{place}: {cause}.", choices=part_choices(part))

    def refusal(self, place: str, sample: "EvalSample", fault: str) -> RefusalError:
        """For a log in which no sample has a confidence."""
        names = [name for name, _ in flatten(sample.metadata)]
        known = f" The sample's metadata has {listed(names)}." if names else ""
        remedy = "Run the task again with --logprobs, or set data.confidence_field. " if fault == NO_LOGPROBS else ""
        return RefusalError(
            "no_confidence",
            f"{place}: no sample has a confidence. {remedy}data.confidence_field can name a field of a JSON answer, "
            f"or of the metadata of the score, the output or the sample.{known}",
        )


def _get_logprobs(output: "ModelOutput") -> "list[Logprob] | None":
    logprobs = output.choices[0].logprobs if output.choices else None
    return logprobs.content if logprobs else None
