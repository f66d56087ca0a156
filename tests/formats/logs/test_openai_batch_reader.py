import math

import pytest

from harn_eval.formats.logs import openai_batch
from harn_eval.refusal import RefusalError


def spelled(pieces):
    """Text and logprobs from tokens, each a text (certain) or a pair of text or bytes and its probability."""
    pairs = [piece if isinstance(piece, tuple) else (piece, 1) for piece in pieces]
    pairs = [(text if isinstance(text, bytes) else text.encode(), share) for text, share in pairs]
    tokens = [
        {"token": text.decode(errors="backslashreplace"), "bytes": list(text), "logprob": math.log(share)}
        for text, share in pairs
    ]
    return b"".join(text for text, _ in pairs).decode(), tokens


def result(body, status=200):
    response = {"status_code": status, "body": body}
    return {"id": "batch_req_1", "custom_id": "q1", "response": response, "error": None}


def message(content, tokens=None, refusal=None):
    choice = {"message": {"content": content, "refusal": refusal}, "logprobs": tokens and {"content": tokens}}
    return result({"model": "m", "choices": [choice]})


def chat(*pieces):
    return message(*spelled(pieces))


def responses(*pieces):
    text, tokens = spelled(pieces)
    item = {"type": "message", "content": [{"type": "output_text", "text": text, "logprobs": tokens}]}
    return result({"model": "m", "output": [{"type": "reasoning"}, item]})


@pytest.mark.parametrize("layout", [chat, responses])
@pytest.mark.parametrize(
    ("pieces", "field", "predicted", "confidence"),
    [
        (["yes"], None, "yes", 1),
        ([("\n", 0.1), (" ca", 0.5), ("t", 0.8), ("\n", 0.1)], None, "cat", 0.4),
        ([('{"', 0.1), "a", ('":"', 0.2), ("ca", 0.5), ('t"}', 0.8)], None, "cat", 0.4),
        (["```json\n", ("{", 0.1), '"a": ', ("1.10", 0.7), ("}", 0.2), "\n```"], None, "1.10", 0.7),
        (['{"why": "\\"a\\": é', ("no", 0.1), '", "a": "', ("no", 0.6), '"}'], "a", "no", 0.6),
        (['{"b": [1, {"a": 2}], "x": {"a": ', ("true", 0.9), "}}"], "x.a", "true", 0.9),
        (['{"a": "', (b"\xe7\x8c", 0.5), (b"\xab", 0.5), ('"}', 0.1)], None, "猫", 0.25),
        (['Try ```json\n{"a": 1}```\nANSWER: ', ("2", 0.7)], None, "2", 0.7),
        ([("Answer: A? No.\n", 0.1), "ANSWER:", (" B", 0.7), (".", 0.2)], None, "B", 0.7),
    ],
)
def test_only_the_tokens_of_the_value_count(save_records, rows_of, layout, pieces, field, predicted, confidence):
    path = save_records("out.jsonl", layout(*pieces))
    frame = rows_of(openai_batch, path, answer_field=field)
    assert openai_batch.recognises(path.read_bytes())
    assert frame.select("id", "backend", "predicted").rows() == [("q1", "m", predicted)]
    assert frame["confidence"][0] == pytest.approx(confidence)


@pytest.mark.parametrize(
    ("record", "why"),
    [
        (result({"error": {"message": "busy"}}, 500), "the request failed"),
        ({"custom_id": "q1", "response": None, "error": {"code": "batch_expired"}}, "the request failed"),
        (chat('{"a": "cut sh'), "no answer"),
        (chat('{"a": null}'), "no answer"),
        (message(None), "no answer"),
        (message("yes"), "no logprobs"),
        (message("yes", spelled(["no"])[1]), "do not spell"),
    ],
)
def test_a_result_with_no_answer_keeps_its_row(save_records, ask, record, why):
    (batch,) = openai_batch.read(save_records("out.jsonl", chat("yes"), record), ask())
    assert batch.frame.select("backend", "confidence", "abstained").row(1) == ("m", None, False)
    assert batch.locate(1).startswith("line 2 (") and why in batch.locate(1)


def test_a_refusal_is_an_abstention(save_records, rows_of):
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    path = save_records("out.jsonl", message(None, refusal="No."), result({"output": [item]}), chat("yes"))
    assert rows_of(openai_batch, path)["abstained"].to_list() == [True, True, False]


@pytest.mark.parametrize(
    ("record", "remedy"),
    [
        (message("yes"), '"logprobs": true'),
        (chat('{"a": 1, "b": 2}'), "fields 'a', 'b'"),
        (chat(("yes", 2)), "must be 0 or less"),
        (message("yes", [{"token": "yes"}]), "logprob: field required"),
        ({"custom_id": "q1", "body": {}}, "not OpenAI batch output"),
    ],
)
def test_refusals(save_records, rows_of, record, remedy):
    with pytest.raises(RefusalError, match=f"^line 1: .*{remedy}"):
        rows_of(openai_batch, save_records("out.jsonl", record))


@pytest.mark.shared
def test_published_output(shared, rows_of):
    plain, _, in_json = sorted((shared / "eval-logs" / "openai-batch").glob("*.jsonl"))
    for path, field, logprob in ((plain, None, -0.318995565), (in_json, "Familiarity", -0.016156718)):
        row = rows_of(openai_batch, path, answer_field=field).row(0, named=True)
        assert (row["predicted"], row["confidence"]) == ("4", pytest.approx(math.exp(logprob)))


def test_from_file_to_tally(save_records, tallied):
    records = [chat(("cat", 0.9)), chat(("dog", 0.6)), message(None, refusal="No."), result(None, 500)]
    path = save_records("out.jsonl", *(record | {"custom_id": f"q{i}"} for i, record in enumerate(records)))
    options = {"data.labels": save_records("labels.jsonl", *({"id": f"q{i}", "expected": "cat"} for i in range(4)))}
    with pytest.raises(RefusalError, match=r"line 4 \(the request failed\)"):
        tallied(path, options)
    counted = tallied(path, options | {"data.missing": "count"})
    assert list(counted.values()) == [{"answered": 2, "abstained": 1, "missing": 1, "wrong": 1}]
