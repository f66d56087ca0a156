import math
import random
import shutil
import sys
from pathlib import Path

import pytest

from harn_eval.formats.logs import inspect_log
from harn_eval.refusal import RefusalError

ANSWERS = {"sky": ("A", 0.9), "grass": ("B", 0.6)}


def mock_output(messages, *_):
    from inspect_ai.model import Logprob, Logprobs, ModelOutput, ModelUsage

    letter, share = ANSWERS["sky" if "sky" in messages[-1].text else "grass"]
    output = ModelOutput.from_content("mockllm", f"ANSWER: {letter}")
    tokens = {"ANSWER": 0.1, ":": 1, f" {letter}": share}
    content = [Logprob(token=token, logprob=math.log(share)) for token, share in tokens.items()]
    output.choices[0].logprobs = Logprobs(content=content)
    # Without it, the mock model downloads a tokenizer to count tokens.
    output.usage = ModelUsage()
    return output


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("inspect"))


def evaluated(folder, **asking):
    """The path of a log that Inspect wrote: two questions, two epochs, the second question wrong."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, str(folder))
        patch.chdir(folder)
        import inspect_ai
        from inspect_ai.dataset import Sample
        from inspect_ai.model import get_model
        from inspect_ai.scorer import choice
        from inspect_ai.solver import multiple_choice

        samples = [
            Sample(f"Colour of {thing}?", ["x", "y"], "A", thing, {"tier": thing, "stated": {"p": 0.25}})
            for thing in ANSWERS
        ]
        task = inspect_ai.Task(samples, solver=multiple_choice(**asking), scorer=choice(), epochs=2, name="colours")
        model = get_model("mockllm/model", custom_outputs=mock_output)
        (log,) = inspect_ai.eval(task, model, log_dir=str(folder), display="none", ctl_server=False)
    assert log.status == "success"
    return folder / log.location


@pytest.fixture
def edited(written, tmp_path):
    from inspect_ai.log import read_eval_log, write_eval_log

    def edit(change, name="log.json"):
        log = read_eval_log(written)
        log.samples.sort(key=lambda sample: (sample.id != "sky", sample.epoch))
        change(log)
        write_eval_log(log, tmp_path / name)
        return tmp_path / name

    return edit


@pytest.mark.slow
def test_both_file_types(written, edited, rows_of):
    for path in (written, edited(lambda log: None)):
        frame = rows_of(inspect_log, path, ["metadata.tier"])
        assert inspect_log.recognises(path.read_bytes())
        assert set(frame.select("question_id", "backend").rows()) == {("colours", "mockllm/model")}
        assert sorted(frame.select("id", "correct", "confidence", "metadata.tier").rows()) == [
            *[("colours/grass", False, pytest.approx(0.6), "grass")] * 2,
            *[("colours/sky", True, pytest.approx(0.9), "sky")] * 2,
        ]


def test_confidence_from_metadata(written, rows_of):
    assert set(rows_of(inspect_log, written, confidence_field="stated.p")["confidence"]) == {0.25}
    with pytest.raises(RefusalError, match=r"no number under 'sure'.*'stated.p'"):
        rows_of(inspect_log, written, confidence_field="sure")


def scored(value):
    return lambda log: setattr(log.samples[0].scores["choice"], "value", value)


@pytest.mark.parametrize(("value", "right"), [("P", 1), (0.99, 1), ("N", 1), ("no", 1), (True, 2), (1, 2)])
def test_only_full_credit_is_right(edited, rows_of, value, right):
    assert rows_of(inspect_log, edited(scored(value)))["correct"].sum() == right


@pytest.mark.parametrize("value", ["good", 7, {"a": 1}])
def test_a_score_that_is_no_verdict_is_refused(edited, rows_of, value):
    with pytest.raises(RefusalError, match=r"sample 'sky', epoch 1: the score"):
        rows_of(inspect_log, edited(scored(value)))


def test_several_scorers_need_a_name(edited, rows_of):
    def add_scorer(log):
        for sample in log.samples:
            sample.scores["lenient"] = sample.scores["choice"].model_copy(update={"value": "C"})

    path = edited(add_scorer)
    with pytest.raises(RefusalError, match=r"'choice', 'lenient'. Set data.metric"):
        rows_of(inspect_log, path)
    assert rows_of(inspect_log, path, metric="lenient")["correct"].sum() == 4


def test_failed_and_unrun_samples_keep_their_rows(edited, ask):
    from inspect_ai.log import EvalError

    def interrupt(log):
        log.status = "cancelled"
        log.samples[0].error = EvalError(message="timeout", traceback="", traceback_ansi="")
        log.samples.pop()

    path = edited(interrupt, "log.eval")
    with pytest.raises(RefusalError, match=r"'cancelled'.*data.missing=count"):
        list(inspect_log.read(path, ask()))
    (batch,) = inspect_log.read(path, ask(missing="count"))
    assert batch.frame.height == 4
    assert [batch.locate(row) for row in batch.frame["confidence"].is_null().arg_true()] == [
        "sample 'sky', epoch 1 (failed with 'timeout')",
        "sample 'grass', epoch 2 (planned, but not in the log)",
    ]


def test_a_truncated_log_is_refused(written, tmp_path, rows_of):
    (tmp_path / "cut.eval").write_bytes(written.read_bytes()[:-200])
    with pytest.raises(RefusalError, match="cut short"):
        rows_of(inspect_log, tmp_path / "cut.eval")


def test_without_the_extra(written, rows_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(RefusalError, match=r'pip install ".\[inspect\]"'):
        rows_of(inspect_log, written)


@pytest.mark.shared
def test_published_logs_have_no_logprobs(shared, rows_of):
    streaming, mmlu = sorted((shared / "eval-logs" / "inspect").glob("*.eval"))
    for path in (streaming, mmlu):
        assert inspect_log.recognises(path.read_bytes())
        with pytest.raises(RefusalError, match="--logprobs"):
            rows_of(inspect_log, path)
    assert rows_of(inspect_log, streaming, confidence_field="label_confidence")["correct"].mean() == 0.75


def test_from_file_to_tally(written, tallied):
    assert tallied(written) == {("colours", "mockllm/model"): {"answered": 4, "wrong": 2}}


def test_a_task_that_is_left_out_cannot_refuse(written, edited, tallied):
    def unscored(log):
        log.eval.task = "other"
        for sample in log.samples:
            sample.scores = None

    counted = tallied([written, edited(unscored)], {"data.where": {"question_id": ["colours"]}})
    assert list(counted) == [("colours", "mockllm/model")]


def test_a_key_that_nothing_would_use_is_refused(written, rows_of):
    with pytest.raises(RefusalError, match=r"data.answer_field: .* Remove it"):
        rows_of(inspect_log, written, confidence_field="stated.p", answer_field="a")


def test_shuffled_choices_keep_their_confidence(tmp_path, rows_of):
    from inspect_ai.log import read_eval_log

    path = evaluated(tmp_path, shuffle=random.Random(1))
    assert {sample.output.completion for sample in read_eval_log(path).samples if sample.id == "sky"} != {"ANSWER: A"}
    assert sorted(rows_of(inspect_log, path)["confidence"]) == pytest.approx([0.6, 0.6, 0.9, 0.9])


def test_the_documented_command(written, cli, documented):
    Path("logs").mkdir()
    shutil.copy(written, "logs")
    assert cli(*documented("logs.md", "logs/*.eval")).report["selective_risk"]["rows"] == 4
