"""Reads the `samples_*.jsonl` files of lm-evaluation-harness, for multiple-choice tasks."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harn_eval.formats.batch import CLIP, OPTIONS, Batch, Condition, Request, could_keep
from harn_eval.formats.json.text import read_json_lines
from harn_eval.formats.logs.records import LogSchema, Row, RowBuffer, validate
from harn_eval.formats.nested import get_children
from harn_eval.refusal import Choice, Overrides, RefusalError, quote, quote_all

INDICES = re.compile(r"[0-9]{1,9}|\[[0-9]{1,9}(, ?[0-9]{1,9})*\]")
# `em` is ReCoRD's verdict on the likeliest choice.
METRICS = ("acc", "acc_norm", "em")
# The harness's built-in metrics, which take the target for the one right choice. Any other comes from the task's code.
BY_TARGET = {"acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match", "brier_score", "likelihood", "mcc", "f1"}
CUSTOM_SCORING = "The task scores in its own way: save a table of `correct` and `confidence`."
LEFT_OUT: Row = dict.fromkeys(("correct", "confidence", OPTIONS))
KIND = "an lm-evaluation-harness sample"
AROUND_TASK = re.compile(r"^samples_|_\d{4}-\d\d-\d\dT.*|\.jsonl?\b.*")
STARTED = re.compile(r"^samples_.+_(\d{4}-\d\d-\d\dT[\d-]+(?:\.\d+)?)")
SUMMARY = re.compile(r"results_(\d{4}-\d\d-\d\dT[\d-]+(?:\.\d+)?)\.json")


class LmEvalSample(LogSchema):
    doc_id: str
    target: Any
    filtered_resps: list[Any]
    filter: str = "none"


class Prompt(LogSchema):
    arg_1: str


class Choices(LogSchema):
    arguments: dict[str, Prompt]
    filtered_resps: list[tuple[float, Any]]
    acc: float | None = None
    acc_norm: float | None = None
    em: float | None = None
    metrics: list[str] | None = None


def recognises(head: bytes) -> bool:
    first = head.lstrip().partition(b"\n")[0]
    # A long document can push `filtered_resps` out of the head.
    is_cut = b"\n" not in head and re.match(rb'\{"doc_id": \d+, "doc": \{', first)
    return bool(is_cut) or (b'"doc_id"' in first and b'"filtered_resps"' in first)


def read(path: Path, request: Request) -> Iterator[Batch]:
    if (metric := request.options.metric) not in (None, *METRICS):
        raise RefusalError("invalid_options", f"data.metric: {quote(metric)} is not acc, acc_norm or em.")
    columns = read_path_columns(path, request.folder)
    task, rows = columns["question_id"], RowBuffer(request)
    keys = {name: columns[name] for name in ("question_id", "backend") if name in columns}
    # RowBuffer that `data.where` drops are only counted, so they cannot be refused.
    is_kept = could_keep(request.options.where, columns)
    delimiter = _read_delimiter(path, task) if metric == "acc_norm" else None
    first_seen: dict[str, tuple[str, Row]] = {}
    for line, record in read_json_lines(path, request):
        place = f"line {line}"
        sample = validate(LmEvalSample, record, place, KIND)
        try:
            outcome = _score_sample(sample, record, metric, delimiter, place) if is_kept else LEFT_OUT
        except RefusalError as error:
            error.choices.append(
                Choice(f"{quote(task)} is to be left out", add_exclusion(request.options.where, "question_id", [task]))
            )
            raise
        first_filter, first = first_seen.setdefault(sample.doc_id, (sample.filter, outcome))
        # The harness writes each document once per filter.
        if sample.filter == first_filter or request.wants("filter"):
            row = {"id": f"{task}/{sample.doc_id}"} | keys | outcome
            # `doc_id` numbers a question within its task, and would be taken for a document.
            del record["doc_id"]
            rows.add(place, row, record | columns)
        elif outcome != first:
            raise RefusalError(
                "invalid_options",
                f"{place}: the filters {quote(first_filter)} and {quote(sample.filter)} score "
                f"document {sample.doc_id} differently. Set group_by=[question_id,filter].",
            )
    yield from rows.batches(computed=True)


def _score_sample(sample: LmEvalSample, record: Row, chosen: str | None, delimiter: str | None, place: str) -> Row:
    responses = sample.filtered_resps
    if len(responses) < 2 or not all(isinstance(response, list) for response in responses):
        raise RefusalError(
            "no_confidence",
            f"{place}: filtered_resps has no log-likelihood for each of several choices, so there is no "
            "confidence. Run a task with `output_type: multiple_choice`, and --log_samples.",
        )
    choices = validate(Choices, record, place, KIND)
    metric = _choose_metric(choices, record, chosen, place)
    scores = [score for score, _ in choices.filtered_resps]
    texts = [prompt.arg_1 for prompt in choices.arguments.values()]
    if len(texts) != len(scores) or not all(score <= CLIP for score in scores) or max(scores) == -math.inf:
        raise RefusalError(
            "invalid_confidence",
            f"{place}: filtered_resps {quote(scores)} is not one log-likelihood for each of the "
            f"{len(texts)} choices. Run the task again; half precision can give NaN.",
        )
    if "acc_mutual_info" in record:
        # The second half scores the same choices with no question.
        scores, texts = scores[: len(scores) // 2], texts[: len(texts) // 2]
    # In tasks such as Winogrande the choices are in the prompts, and one continuation follows them all.
    in_prompts = len(set(texts)) == 1
    if metric == "acc_norm":
        skipped = _measure_delimiter(texts, record.get("doc"), delimiter)
        lengths = [len(text) - skipped for text in texts]
        if in_prompts or 0 in lengths:
            detail = f"{place}: a choice is empty or in the prompt, so it has no length. Set data.metric=acc."
            raise RefusalError("invalid_options", detail)
        scores = [score / length for score, length in zip(scores, lengths, strict=True)]
    best = max(scores)
    picked, weights = scores.index(best), [math.exp(score - best) for score in scores]
    verdicts = {True, False} if in_prompts or metric == "em" else _list_verdicts(str(sample.target), texts, picked)
    total = math.fsum(weights)
    return {
        "correct": _check_verdict(verdicts, getattr(choices, metric), sample, metric, place),
        "confidence": 1 / total,
        OPTIONS: [weight / total for weight in weights],
    }


def _measure_delimiter(texts: list[str], doc: Any, delimiter: str | None) -> int:
    """Find the length of the `target_delimiter` before each choice, which the harness does not count."""
    if delimiter is not None and all(text.startswith(delimiter) for text in texts):
        return len(delimiter)
    # A sample does not record it, but its document usually holds the choices as they were.
    common = os.path.commonprefix(texts)  # noqa: RUF071 (they are not paths)
    space = common.removesuffix(common.lstrip())
    in_doc = set(_list_texts(doc))
    for length in range(len(space) + 1):
        if all(text[length:] in in_doc for text in texts):
            return length
    return 1 if space.startswith(" ") else len(space)


def _list_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for child in get_children(value).values():
        yield from _list_texts(child)


def _choose_metric(choices: Choices, record: Row, chosen: str | None, place: str) -> str:
    """Choose the metric to score by. One that the task does not store is never a default."""
    metric = chosen or "acc"
    if getattr(choices, metric) is not None:
        return metric
    # Older versions do not list the metrics. `bypass` stands in for them under --predict_only.
    names = choices.metrics or [name for name in record if isinstance(record[name], float) or name in BY_TARGET]
    stored = [name for name in names if name != "bypass" and record.get(name) is not None]
    is_by_target = set(stored) <= BY_TARGET
    if metric != "em" and is_by_target and (chosen or not stored):
        return metric
    usable = [name for name in METRICS if name in stored]
    if is_by_target and "acc" not in stored:
        usable.append("acc")
    detail = f"{place}: the task stores {quote_all(stored) or 'nothing'}, not {metric}."
    ways = [Choice(f"it is to be scored by {name}", {"data.metric": name}) for name in usable]
    raise RefusalError("metric_mismatch", detail if ways else f"{detail} {CUSTOM_SCORING}", choices=ways)


def _list_verdicts(target: str, texts: list[str], picked: int) -> set[bool]:
    """Judge the picked choice under each reading of the target, which may be an index or a choice's text."""
    verdicts = set()
    if INDICES.fullmatch(target):
        indices = [int(index) for index in re.findall(r"\d+", target)]
        if max(indices) < len(texts):
            verdicts.add(picked in indices)
    stripped = [text.strip() for text in texts]
    if target.strip() in stripped:
        verdicts.add(picked == stripped.index(target.strip()))
    return verdicts


def _check_verdict(verdicts: set[bool], stored: float | None, sample: LmEvalSample, metric: str, place: str) -> bool:
    target = quote(sample.target)
    if not verdicts:
        detail = f"{place}: the target {target} is not a choice or its index. Fix the task's doc_to_target."
        raise RefusalError("missing_label", detail)
    if stored is None and len(verdicts) > 1:
        raise RefusalError(
            "missing_label",
            f"{place}: the target {target} does not single out a choice, and no {metric} is stored. "
            f"Add {metric} to the task's metric_list, or set data.metric.",
        )
    if stored is not None and stored not in verdicts:
        raise RefusalError(
            "metric_mismatch",
            f"{place}: the stored {metric} is {stored:g}, which the likeliest choice and the target {target} "
            f"do not give. {CUSTOM_SCORING}",
        )
    return verdicts.pop() if stored is None else bool(stored)


def read_path_columns(path: Path, backend: str | None) -> dict[str, str]:
    """Return the columns that a file's path gives: its task, its folder and when its run started."""
    # The harness saves each model's files in a folder named after it.
    columns = {"question_id": AROUND_TASK.sub("", path.name), "folder": path.absolute().parent.name}
    if started := STARTED.match(path.name):
        columns["started"] = started[1]
    if backend:
        columns["backend"] = backend
    return columns


def is_results_summary(path: Path) -> bool:
    """Whether this is the `results_*.json` that the harness writes beside the samples of a run. It has no rows."""
    summary = SUMMARY.fullmatch(path.name)
    return summary is not None and any(path.parent.glob(f"samples_*_{summary[1]}.json*"))


def _read_delimiter(samples: Path, task: str) -> str | None:
    """Read the task's `target_delimiter`, if the summary of the run lies beside its samples."""
    if started := STARTED.match(samples.name):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            summary = json.loads(samples.with_name(f"results_{started[1]}.json").read_bytes())
            return str(summary["configs"][task]["target_delimiter"])
    return None


def add_exclusion(conditions: Mapping[str, Condition] | None, column: str, values: list[str]) -> Overrides:
    """Return the study's `data.where`, with these values of a column left out too."""
    where = dict(conditions or {})
    if isinstance(condition := where.get(column, {"not": []}), dict):
        return {"data.where": where | {column: {"not": [*condition["not"], *values]}}}
    return {"data.where": where | {column: [value for value in condition if value not in values]}}
