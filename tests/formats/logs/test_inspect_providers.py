"""Each of Inspect's providers lists tokens in its own way. These logs copy the ways of its source."""

import math

import pytest

from harn_eval.formats.logs import inspect_log
from harn_eval.refusal import RefusalError


def token(step):
    """A step is a token and its probability, or a dictionary of the likeliest ones. `bytes` holds code points."""
    listed = step.items() if isinstance(step, dict) else [step]
    top = [{"token": text, "logprob": math.log(share), "bytes": list(map(ord, text))} for text, share in listed]
    return top[0] | {"top_logprobs": top}


@pytest.fixture
def logged(tmp_path):
    from inspect_ai import log, model, scorer

    def write(provider, *outputs, stop_reason="max_tokens", value="C"):
        samples = []
        for number, (text, steps) in enumerate(outputs, 1):
            output = model.ModelOutput.from_content("m", text, stop_reason=stop_reason)
            output.choices[0].logprobs = model.Logprobs(content=list(map(token, steps)))
            scores = {"match": scorer.Score(value=value)}
            samples.append(log.EvalSample(id=number, epoch=1, input="?", target="B", output=output, scores=scores))
        about = {"created": "2026-01-01T00:00:00Z", "task": "quiz", "dataset": {}, "config": {}}
        spec = log.EvalSpec(model=f"{provider}/m", **about)
        log.write_eval_log(log.EvalLog(status="success", eval=spec, samples=samples), tmp_path / "log.json")
        return tmp_path / "log.json"

    return write


MARK = [("ANSWER", 0.5), (":", 0.5)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "text", "steps", "confidence"),
    [
        ("hf", "ANSWER: B\n", [*MARK, ("ĠB", 0.9), ("Ċ", 0.5), ("<|endoftext|>", 0.5)], 0.9),
        ("hf", "ゃん", [("ãĤ", 0.5), ("ĥ", 0.5), ("ãĤĵ", 0.8)], 0.2),
        ("hf", "ANSWER: é\n", [("▁ANSWER", 0.5), (":", 0.5), ("▁é", 0.9), ("<0x0A>", 0.5), ("</s>", 0.5)], 0.9),
        ("hf", "ANSWER: B", [*MARK, {"ĠA": 0.81, "ĠB": 0.15, "B": 0.01}], 0.15),
        ("hf", "cat", [{"ca": 0.5, "c": 0.3}, {"at": 0.6, "r": 0.1}], 0.18),
        ("together", "ANSWER: 猫é", [*MARK, (" 猫", 0.9), ("é", 0.5), ("<|eot_id|>", 0.5)], 0.45),
        ("google", "Hm.\nANSWER: B", [("Hm", 0.08), (" B", 0.9)], 0.9),
        ("google", "Hm.\nANSWER: B", [("Hm", 0.08)], 1),
    ],
)
def test_confidence(logged, rows_of, provider, text, steps, confidence):
    assert rows_of(inspect_log, logged(provider, (text, steps)))["confidence"][0] == pytest.approx(confidence)


@pytest.mark.parametrize(
    ("provider", "text", "steps", "cause"),
    [
        ("hf", "ANSWER: B", [*MARK, ("ĠA", 0.81)], "do_sample=false"),
        ("hf", "\nB", [("B", 0.81), ("Ċ", 0.5)], "do_sample=false"),
        ("hf", "cat", [{"ca": 0.5, "c": 0.3}, {"at": 0.6, "t": 0.1}], "do_sample=false"),
        ("google", "Is it B?\nANSWER: B", [(" B", 0.6)], "do not spell"),
        ("google", "B", [], "--logprobs"),
        ("openai", "ANSWER: B", [*MARK, {" A": 0.81, " B": 0.15}], "do not spell"),
        ("openai", "ANSWER: B", MARK, "do not spell"),
    ],
)
def test_tokens_that_may_not_be_the_answers_are_refused(logged, rows_of, provider, text, steps, cause):
    with pytest.raises(RefusalError, match=cause):
        rows_of(inspect_log, logged(provider, (text, steps)))


def test_a_sampled_end_token_need_not_be_listed(logged, rows_of):
    path = logged("hf", ("B", [("B", 0.9), (".", 0.6)]), stop_reason="stop")
    assert rows_of(inspect_log, path)["confidence"][0] == pytest.approx(0.9)


def test_an_output_that_google_was_certain_of(logged, rows_of):
    path = logged("google", ("B", []), ("B", [("B", 0.9)]))
    assert rows_of(inspect_log, path)["confidence"].to_list() == pytest.approx([1, 0.9])


def test_prose_after_the_answer_is_asked_about(logged, rows_of):
    path = logged("openai", ("ANSWER: B) Paris", [*MARK, (" B", 0.9), (") Paris", 0.5)]))
    with pytest.raises(RefusalError, match=r"(?s)data.answer_part=first_clause.*data.answer_part=whole"):
        rows_of(inspect_log, path)
    for part, confidence in (("first_clause", 0.9), ("whole", 0.45)):
        assert rows_of(inspect_log, path, answer_part=part)["confidence"][0] == pytest.approx(confidence)


def test_a_stated_confidence(logged, ask):
    (batch,) = inspect_log.read(logged("openai", ('{"a": "B", "why": "", "p": 0.8}', [])), ask(confidence_field="p"))
    assert (batch.frame["confidence"][0], batch.computed, batch.from_output) == ("0.8", False, True)


def test_partial_credit_is_a_column(logged, rows_of):
    path = logged("openai", ("B", [("B", 0.9)]), value="P")
    assert rows_of(inspect_log, path, ["score.value"]).select("correct", "score.value").row(0) == (False, "0.5")
    assert "score.value" not in rows_of(inspect_log, path)


@pytest.mark.parametrize(("words", "errors"), [([], 40), (["columns.credit=score.value"], 4)])
def test_partial_credit_is_certified_only_when_named(logged, cli, words, errors):
    log = logged("openai", *[("B", [("B", 0.9)])] * 40, value=0.9)
    report = cli(log, "target_error=0.5", "grid=standard", *words).report
    (group,) = report["selective_risk"]["groups"]
    assert max(point["errors"] for point in group["candidates"]) == pytest.approx(errors)
