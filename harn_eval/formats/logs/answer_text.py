"""Finds the final answer in a model's output.

It is found from the output alone. A rule that looked at the label, or at what a scorer extracted with the
label in hand, could leak correctness into the confidence.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from harn_eval import limits
from harn_eval.formats.batch import ReaderOptions
from harn_eval.refusal import Choice, RefusalError, quote, quote_all

_THOUGHT = "(?:seed:)?(?:think|thinking|thought|reasoning|scratchpad|analysis|reflection)"
_OPENS = rf"<{_THOUGHT}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_CLOSES = rf"</{_THOUGHT}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final"
REASONING_TAG = re.compile(f"(?P<opens>{_OPENS})|{_CLOSES}", re.IGNORECASE)
SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|</s>|<eos>|<pad>|<end_of_turn>")

ANY_OBJECT = re.compile(r'\{\s*"')
# Elsewhere, an object could be a part of a longer answer, such as a program.
OFFERED_OBJECT = re.compile(r"(?:\A\s*|\n|```(?:json)?\s*|<answer>\s*|:[ *]*)\Z", re.IGNORECASE)
# Numbers stay as they were written, so that 1.10 is not 1.1.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)

_COLON = r"[*_]{0,2}[ \t]?[:\uff1a](?:[*_]{1,2}(?=\s))?\s*"
_MARKDOWN = r"[ \t#>*_-]{0,8}"
_FINAL = rf"(?:^|(?<=[.!?] )){_MARKDOWN}(?:(?:the|my) )?(?:final|correct) answer"
ANSWER_PREFIX = re.compile(
    rf"(?:^{_MARKDOWN}answer|{_FINAL}|(?<!\w )\b(?-i:ANSWER)){_COLON}|<answer>\s*", re.IGNORECASE | re.MULTILINE
)
PREFIXED_OBJECT = re.compile(
    rf"(?:{ANSWER_PREFIX.pattern})(?:```(?:json)?\s*)?{ANY_OBJECT.pattern}", ANSWER_PREFIX.flags
)
# These also occur in prose about an answer, so they count only where there is no such prefix.
MENTION = re.compile(rf"\banswer(?:{_COLON}| is\b:?\s*)|(?<![$(\[])(?=(?:\$\$?|\\[(\[])?\\boxed\{{)", re.IGNORECASE)
LINE = re.compile(r"(?:(?!</answer>).)*", re.IGNORECASE)
CLAUSE_END = re.compile(r"[.,;:!]\s|\s(?:[(\u2013\u2014]|-\s|because\b|since\b)|(?<=^\w)\)\s|(?<=^\(\w\))\s|\n")
WRAPPERS = (
    *((symbol, symbol) for symbol in ("*", "__", "`", '"', "'", "$")),
    *(("(", ")"), ("[", "]"), ("“", "”"), ("「", "」"), (r"\(", r"\)"), (r"\[", r"\]")),
    *((rf"\{command}{{", "}") for command in ("boxed", "text", "textbf")),
)
TAGGED = re.compile(r"<(\w+)>(?P<inner>[^<>]+)</\1>")
FENCED = re.compile(r"```\w*\n(?P<inner>[^`]+)```")
_MOST_WRAPPERS = 12
# The values of `data.answer_part` that cut prose short.
PARTS = ("first_clause", "first_line", "last_line", "last_clause")
WRITTEN = "written"


class TextSpan(NamedTuple):
    """A value, and where it stands in a model's output."""

    text: str
    start: int
    end: int
    # With its brackets, quotes or full stop, which a label may have too.
    written: tuple[str, ...] = ()


class _Object(NamedTuple):
    start: int
    end: int
    is_valid: bool


def hide_reasoning(output: str) -> str:
    """Overwrite reasoning and special tokens with line ends, so that all other text keeps its position."""
    if not (REASONING_TAG.search(output) or SPECIAL_TOKEN.search(output)):
        return output
    # A JSON answer can quote a tag.
    quoting = next((found for found in _find_objects(output, True) if found.is_valid), None)
    hidden: list[tuple[int, int]] = []
    opened = None
    for tag in REASONING_TAG.finditer(output):
        if quoting and quoting.start < tag.start() < quoting.end:
            continue
        if not tag["opens"]:
            # A chat template can open the block itself, in the prompt.
            if opened is None:
                opened = hidden[-1][1] if hidden else 0
            hidden.append((opened, tag.end()))
            opened = None
        elif opened is None:
            opened = tag.start()
    shown = _blank_out(output, hidden if opened is None else [*hidden, (opened, len(output))])
    return _blank_out(shown, [token.span() for token in SPECIAL_TOKEN.finditer(shown)])


def _blank_out(text: str, spans: list[tuple[int, int]]) -> str:
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], "\n" * (end - start)]
        position = end
    return "".join(parts) + text[position:]


def find_final_answer(output: str, data: ReaderOptions, place: str, has_logprobs: bool) -> TextSpan | None:
    """Find a value of the last JSON object, else the line after the last `Answer:`, else all the visible text."""
    shown = hide_reasoning(output)
    if (fields := _read_fields(shown, is_expected=bool(data.answer_field or data.confidence_field))) is None:
        return _find_in_prose(shown, data.answer_part)
    names = [name for name in fields if name != data.confidence_field]
    if not data.answer_field and len(names) > 1:
        raise _ask_which_field(fields, names, data, place, has_logprobs)
    return fields.get(data.answer_field or next(iter(names), ""))


def find_json_field(output: str, name: str) -> str | None:
    found = (_read_fields(hide_reasoning(output), is_expected=True) or {}).get(name)
    return found.text if found else None


def find_other_parts(output: str, data: ReaderOptions) -> dict[str, str]:
    """Find the answer under each `data.answer_part`, if the prose is ambiguous and the study has not chosen one."""
    if data.answer_part or data.answer_field or data.confidence_field:
        return {}
    shown = hide_reasoning(output)
    if not CLAUSE_END.search(shown.strip()) or _read_fields(shown, is_expected=False) is not None:
        return {}
    parts = [part for part in PARTS if "clause" in part] if ANSWER_PREFIX.search(shown) else PARTS
    return {part: found.text for part in parts if (found := _find_in_prose(shown, part))}


def list_part_choices(part: str) -> list[Choice]:
    return [
        Choice(f"the answer is always the {part.replace('_', ' ')}", {"data.answer_part": part}),
        Choice("all of that text is the answer", {"data.answer_part": "whole"}),
    ]


def _find_in_prose(shown: str, part: str | None) -> TextSpan | None:
    start, end = _trim(shown, 0, len(shown))
    if part == "first_line":
        end = start + len(shown[start:end].partition("\n")[0])
    elif part == "last_line":
        start = max(start, shown.rfind("\n", start, end) + 1)
    text = shown[start:end]
    if prefixes := list(ANSWER_PREFIX.finditer(text)) or list(MENTION.finditer(text)):
        start += prefixes[-1].end()
        end = start + len(next(LINE.finditer(text, prefixes[-1].end()))[0])
    start, end = _trim(shown, start, end)
    if part in ("first_clause", "last_clause") and (cuts := list(CLAUSE_END.finditer(shown[start:end]))):
        start, end = (start, start + cuts[0].start()) if part == "first_clause" else (start + cuts[-1].end(), end)
    found = _strip_decoration(shown, start, end)
    # A label can be a whole sentence that mentions an answer.
    if found and prefixes and prefixes[-1].re is MENTION:
        return found._replace(written=(*found.written, text))
    return found


def _trim(text: str, start: int, end: int) -> tuple[int, int]:
    inner = text[start:end]
    start += len(inner) - len(inner.lstrip())
    return start, start + len(inner.strip())


def _strip_decoration(shown: str, start: int, end: int) -> TextSpan | None:
    forms = []
    for _ in range(_MOST_WRAPPERS):
        start, end = _trim(shown, start, end)
        forms.append(shown[start:end])
        left, right = _measure_decoration(forms[-1])
        if left + right == 0 or len(forms) == _MOST_WRAPPERS:
            break
        start, end = start + left, end - right
    return TextSpan(forms[-1], start, end, tuple(forms[:-1])) if forms[-1] else None


def _measure_decoration(text: str) -> tuple[int, int]:
    """Count the characters at each end that the outermost brackets, quotes, emphasis or full stop take."""
    if tagged := TAGGED.fullmatch(text) or FENCED.fullmatch(text):
        return tagged.start("inner"), len(text) - tagged.end("inner")
    for left, right in WRAPPERS:
        inner = text[len(left) : -len(right)]
        # In "(a) or (b)", the first bracket closes early.
        is_pair = right not in inner.strip(right) if left == right else right not in inner.partition(left[-1])[0]
        if text.startswith(left) and text.endswith(right) and inner.strip() and is_pair:
            return len(left), len(right)
    # Emphasis can be shared with the prefix, as in "**Answer: cat**".
    if text.startswith("**") and text.count("*") == 2 and text != "**":
        return 2, 0
    ending = re.search(r"(?<=[^*])\*\*\Z|(?<=[^.])[.。]\Z", text[-3:])
    return 0, len(ending[0]) if ending else 0


def _find_objects(text: str, anywhere: bool) -> Iterator[_Object]:
    position = 0
    while opening := ANY_OBJECT.search(text, position):
        start, is_valid = opening.start(), False
        try:
            position, is_valid = DECODER.raw_decode(text, start)[1], True
        except json.JSONDecodeError as error:
            position = max(error.pos, opening.end())
        except RecursionError:
            position = len(text)
        if anywhere or OFFERED_OBJECT.search(text[max(0, start - 40) : start]):
            yield _Object(start, position, is_valid)


def _read_fields(shown: str, is_expected: bool) -> dict[str, TextSpan | None] | None:
    """Return the fields of a JSON answer: an empty dict if the JSON is broken, and None if the answer is prose."""
    objects = list(_find_objects(shown, is_expected))
    if not objects:
        return {} if is_expected or shown.lstrip().startswith("{") else None
    if not is_expected and shown[: objects[0].start].strip():
        # A code block amid reasoning is not the answer where the output announces another.
        prefixes = list(ANSWER_PREFIX.finditer(_blank_out(shown, [(found.start, found.end) for found in objects])))
        if prefixes and not PREFIXED_OBJECT.match(shown, prefixes[-1].start()):
            return None
    return dict(_walk_fields(shown, objects[-1].start)) if objects[-1].is_valid else {}


def _walk_fields(text: str, position: int, prefix: str = "") -> Iterator[tuple[str, TextSpan | None]]:
    """Yield the dotted name and value of each field of the valid JSON object at `position`."""

    def skip(index: int) -> int:
        while text[index] in " \t\r\n,:":
            index += 1
        return index

    position = skip(position + 1)
    while text[position] != "}":
        name, position = DECODER.raw_decode(text, position)
        start = skip(position)
        value, end = DECODER.raw_decode(text, start)
        if isinstance(value, dict) and prefix.count(".") < limits.NESTING:
            yield from _walk_fields(text, start, f"{prefix}{name}.")
        elif value is None or value == "":
            yield prefix + name, None
        else:
            is_string = text[start] == '"'
            yield (
                prefix + name,
                TextSpan(value, start + 1, end - 1) if is_string else TextSpan(text[start:end], start, end),
            )
        position = skip(end)


def _ask_which_field(
    fields: dict[str, TextSpan | None], names: list[str], data: ReaderOptions, place: str, has_logprobs: bool
) -> RefusalError:
    texts = {name: found.text if (found := fields[name]) else "" for name in names}
    numbers = [name for name in names if re.fullmatch(r"[\d.]+%?", texts[name])]
    choices = []
    # A short word is likelier to be the answer than an explanation or a number is.
    for name in sorted(names, key=lambda name: (len(texts[name]) > 30, name in numbers))[:4]:
        meaning, override = f"{quote(name)} is the answer", {"data.answer_field": name}
        for other in [other for other in numbers if other != name and not data.confidence_field][:2]:
            stated = override | {"data.confidence_field": other}
            choices.append(Choice(f"{meaning} and {quote(other)} its confidence", stated))
        if data.confidence_field or has_logprobs or not numbers:
            choices.append(Choice(meaning if data.confidence_field else f"{meaning}, as sure as its tokens", override))
    detail = f"{place}: the answer is JSON with the fields {quote_all(names)}."
    return RefusalError("invalid_options", detail, choices=choices)
