"""Which text is the answer, and which tokens make its confidence, from a log to the page."""

import json
import math
import re
import time

import pytest

from harn_eval.formats.logs import openai_batch

CAT = ("cat", 0.8)


def completion(*pieces, content=None, logprobs=True):
    """A piece is a token with its probability. One with none has 0.5, so that counting it shows."""
    pairs = [piece if isinstance(piece, tuple) else (piece, 0.5) for piece in pieces]
    tokens = [{"token": text, "bytes": list(text.encode()), "logprob": math.log(share)} for text, share in pairs]
    message = {"content": "".join(text for text, _ in pairs) if content is None else content}
    choice = {"logprobs": {"content": tokens} if logprobs else None, "message": message}
    return {"choices": [choice], "id": "q0", "model": "m", "object": "chat.completion"}


@pytest.fixture
def scored(cli, save_records):
    """The command's result on two copies of a record, which share a label."""

    def run(record, *words, label="cat"):
        answers = save_records("log.jsonl", record, record | {"id": "q1"})
        labels = save_records("labels.jsonl", *({"id": name, "expected": label} for name in ("q0", "q1")))
        return cli(answers, f"data.labels={labels}", *words)

    return run


def figures(finished):
    assert finished.code == 0, finished.stderr
    (group,) = finished.report["calibration"]["groups"]
    return pytest.approx((group["accuracy"], group["mean_confidence"]))


def overrides(finished):
    """The keys that each choice of a refusal sets."""
    return [re.findall(r"data\.(?:answer|confidence)_\w+=\w+", way) for way in finished.stderr.split("If ")[1:]]


@pytest.mark.parametrize(
    "pieces",
    [
        ["<think>", "hm", "</think>", "\n\n", CAT],
        ["<THINKING>ANSWER: dog</THINKING>", CAT],
        ["cat, or a dög?", "</think>", CAT, "<|im_end|>"],
        ["[THINK]dog[/THINK]", CAT, "</s>"],
        ["<think>a</think><think>b</think>", CAT, "<\uff5cend▁of▁sentence\uff5c>"],
        ["<|channel|>analysis<|message|>dog<|end|><|start|>assistant<|channel|>final<|message|>", CAT, "<|return|>"],
        ["<answer>", CAT, "</answer>", "<reasoning>The answer: dog</reasoning>"],
        ['<think>```json\n{"a": "dog"}\n```</think>\n```json\n{"a": "', CAT, '"}\n```'],
        ['{"a": "dog"}? No.</think>{"a": "', CAT, '"}'],
        ['Draft:\n```json\n{"a": "dog"}\n```\nFinal:\n```json\n{"a": "', CAT, '"}\n```'],
        ['Here it is: {"a": "', CAT, '"}\nI hope that helps.'],
        ['ANSWER: {"a": "', CAT, '"}'],
        ["ANSWER: ", CAT, '\nFor example:\n{"a": "dog"}'],
        ["ANSWER:", " (", CAT, ")"],
        ["**Final Answer:** **", CAT, "**."],
        ["**Answer: ", CAT, "**"],
        ["Answer:**", CAT, "**"],
        ["### Answer:\n\n`", CAT, "`"],
        ['"', CAT, '."'],
        ["[[", CAT, "]]"],
        [CAT, "."],
        ["<label>", CAT, "</label>"],
        ["```text\n", CAT, "\n```"],
        ["It purrs. Answer: ", CAT],
        ["ANSWER: ", CAT, "\nWHY IT IS THE RIGHT ANSWER: whiskers"],
        ["Answer: ", CAT, "\nWhy? Answer: whiskers\nThe answer: it purrs"],
        ["It purrs, so $\\boxed{\\text{", CAT, "}}$."],
        ["It purrs, so the answer is ", CAT, "."],
        ["ANSWER: ", CAT, "\nWhy it is the right answer:", " whiskers"],
        ["Answer: dog\nNo. My final answer: ", CAT, "\n\nThe answer is based on its whiskers."],
    ],
)
def test_the_final_answer_and_its_tokens(save_records, rows_of, pieces):
    frame = rows_of(openai_batch, save_records("log.jsonl", completion(*pieces)))
    assert frame.select("predicted", "confidence").row(0) == ("cat", pytest.approx(0.8))


@pytest.mark.parametrize(
    ("pieces", "content", "confidence"),
    [
        (["<think>", ("cat", 0.3), "</think>", "\n\n", CAT, "<|im_end|>"], "\n\ncat", 0.8),
        ([("cat", 0.3), " maybe", "</think>", CAT], "cat", 0.8),
        ([("cat", 0.3), ", I think. ", CAT, "<|eot_id|>"], "cat", 0.8),
        ([CAT, "\n\nQ:"], "cat", 0.8),
        (["Ġ", CAT, "Ċ"], " cat\n", 0.8),
        (["<think>", CAT, "</think>", "dog"], "cat", None),
        (["<think>", CAT], None, None),
        (["category"], "cat", None),
        (["bobcat"], "cat", None),
        (['{"a": "dog"}\n{"a": "', CAT], None, None),
    ],
)
def test_tokens_must_spell_the_final_answer(save_records, rows_of, pieces, content, confidence):
    frame = rows_of(openai_batch, save_records("log.jsonl", completion(*pieces, content=content)))
    assert frame["confidence"][0] == pytest.approx(confidence)


@pytest.mark.parametrize("text", ["(a) or (b)", "f(x)", "2*3*4", '"a" and "b"', "*", "...", 'x = {"a": 1, "b": 2}'])
def test_what_is_no_decoration_stays(save_records, rows_of, text):
    assert rows_of(openai_batch, save_records("log.jsonl", completion(text)))["predicted"][0] == text


def test_a_json_answer_can_quote_a_tag(save_records, rows_of):
    path = save_records("log.jsonl", completion('{"why": "no <think> tag", "a": "', CAT, '"}'))
    assert rows_of(openai_batch, path, answer_field="a")["confidence"][0] == pytest.approx(0.8)


def test_a_right_draft_does_not_save_a_wrong_answer(scored):
    record = completion('<think>{"a": "', ("cat", 0.3), '"}</think>{"a": "', ("dog", 0.8), '"}')
    assert figures(scored(record)) == (0, 0.8)
    assert figures(scored(completion("Answer: cat\nFinal answer: ", ("dog", 0.8)))) == (0, 0.8)


@pytest.mark.parametrize(("label", "accuracy"), [("A", 1), ("(A)", 1), ("(B)", 0)])
def test_a_label_may_be_decorated_too(scored, label, accuracy):
    assert figures(scored(completion("ANSWER: **(", ("A", 0.8), ")**."), label=label)) == (accuracy, 0.8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pieces",
    [
        ["ANSWER: ", CAT, " because it purrs"],
        ["ANSWER: **", CAT, "** (it purrs)"],
        [CAT, "\n\nIt purrs."],
        [CAT, "\nWhy it is the right answer: whiskers"],
        ["It purrs.\n", CAT],
        ["Animal: ", CAT],
    ],
)
def test_prose_around_an_answer_is_asked_about(scored, pieces):
    record = completion(*pieces)
    likeliest, whole = overrides(scored(record))
    assert figures(scored(record, *likeliest)) == (1, 0.8)
    assert scored(record, *whole).report["calibration"]["groups"][0]["accuracy"] == 0


@pytest.mark.parametrize("text", ["St. Louis, Missouri", "The answer is unknown", "Acme Inc."])
def test_an_answer_that_is_its_label_needs_no_key(scored, text):
    assert figures(scored(completion((text, 0.8)), label=text)) == (1, 0.8)


@pytest.mark.slow
@pytest.mark.parametrize(("sure", "words"), [(0.8, []), ("80%", []), (80, ["data.scale=percent"])])
@pytest.mark.parametrize("logprobs", [False, True])
def test_a_stated_confidence(scored, sure, words, logprobs):
    record = completion('<think>{"sure": 0.1}</think>', json.dumps({"sure": sure, "label": "cat"}), logprobs=logprobs)
    answer_field, confidence_field = overrides(scored(record))[0]
    assert figures(scored(record, answer_field, confidence_field, *words)) == (1, 0.8)
    assert figures(scored(record, confidence_field, *words)) == (1, 0.8)


def test_a_confidence_field_is_never_ignored(scored):
    assert "no number under 'sure'" in scored(completion('{"a": "cat"}'), "data.confidence_field=sure").stderr
    assert scored(completion(CAT), "data.confidence_field=sure").code == 2


def test_plain_completions(scored):
    assert figures(scored(completion(("c", 0.9), ("at", 0.5)))) == (1, 0.45)


def test_completions_as_an_array_or_a_file_each(tmp_path, tallied):
    records = [completion(CAT) | {"id": name, "expected": name} for name in ("cat", "dog")]
    for name, document in (("all", records), ("one-a", records[0]), ("one-b", records[1])):
        (tmp_path / f"{name}.json").write_text(json.dumps(document, indent=2))
    (tmp_path / "indented.jsonl").write_text("\n".join(json.dumps(record, indent=2) for record in records))
    for name in ("all.json", "one-*.json", "indented.jsonl"):
        assert tallied(tmp_path / name) == {("m",): {"answered": 2, "wrong": 1}}


def test_a_first_line_longer_than_the_head(save_records, tallied):
    body = completion("<think>", *["hm "] * 2000, "</think>", CAT)
    azure = {"custom_id": "q0", "response": {"body": body, "request_id": "r", "status_code": 200}, "error": None}
    for record in (azure, body):
        path = save_records("log.jsonl", *(record | {"custom_id": name, "expected": "cat"} for name in "ab"))
        assert path.read_bytes().index(b'"model"') > 64 << 10
        assert tallied(path) == {("m",): {"answered": 2, "wrong": 0}}


@pytest.mark.parametrize(
    "record", [{"custom_id": "a", "response": "cat"}, {"choices": ["a", "b"]}, completion(CAT) | {"confidence": 0.3}]
)
def test_a_table_is_not_taken_for_a_log(record):
    assert not openai_batch.recognises(json.dumps(record).encode())


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["<think>", "</think>", "(", "* ", " ", "\n", '{"a":', "answer: ", "a. ", "<|a"])
def test_a_degenerate_output_is_read_quickly(save_records, rows_of, unit):
    path, start = save_records("log.jsonl", completion("a", unit * 30_000, "b")), time.process_time()
    assert rows_of(openai_batch, path).height == 1
    assert time.process_time() - start < 2
