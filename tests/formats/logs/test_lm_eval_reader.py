import json
import shlex
import shutil
from pathlib import Path

import pytest

from harn_eval.formats.batch import OPTIONS
from harn_eval.formats.logs import lm_eval
from harn_eval.refusal import RefusalError, as_overrides

(REAL,) = (Path(__file__).parent / "fixtures" / "lm_eval").glob("samples_*.jsonl")
NAME = "samples_my_task_2025-01-02T03-04-05.678.jsonl"


def sample(scores=(-2, -3), choices=("ab", "abcdef"), target="0", **others):
    return {
        "doc_id": 0,
        "doc": {},
        "target": target,
        "arguments": {f"gen_args_{i}": {"arg_0": "Q", "arg_1": f" {text}"} for i, text in enumerate(choices)},
        "filtered_resps": [[str(score), "False"] for score in scores],
        "filter": "none",
    } | others


@pytest.mark.parametrize(
    ("metric", "correct", "options"),
    [(None, True, [0.731059, 0.268941]), ("acc_norm", False, [0.377541, 0.622459])],
)
def test_the_known_answer(save_records, rows_of, metric, correct, options):
    (row,) = rows_of(lm_eval, save_records(NAME, sample()), metric=metric).to_dicts()
    assert (row["id"], row["question_id"], row["correct"]) == ("my_task/0", "my_task", correct)
    assert row["confidence"] == pytest.approx(max(options), abs=1e-6)
    assert row[OPTIONS] == pytest.approx(options, abs=1e-6)


@pytest.mark.parametrize("metric", ["acc", "acc_norm"])
def test_a_file_that_the_harness_wrote(save_records, rows_of, metric):
    records = [json.loads(line) for line in REAL.read_bytes().splitlines()]
    frame = rows_of(lm_eval, REAL, ["doc.subject", "doc_id"], metric=metric)
    assert lm_eval.recognises(REAL.read_bytes()) and lm_eval.recognises(REAL.read_bytes()[:60])
    assert frame["correct"].mean() == 0.625
    assert "doc_id" not in frame
    assert set(frame[OPTIONS].list.len()) == {3}
    assert set(frame["doc.subject"]) == {"science", "places", "sums"}
    unstored = save_records(NAME, *(record | {metric: None} for record in records[:6]))
    recomputed = rows_of(lm_eval, unstored, metric=metric)["correct"]
    assert recomputed.to_list() == [record[metric] == 1 for record in records[:6]]


@pytest.mark.parametrize(
    ("record", "correct"),
    [
        (sample(target="ab"), True),
        (sample(target=" abcdef"), False),
        (sample(target="[0, 1]"), True),
        (sample(choices=("1", "0"), target="1", acc=1.0), True),
        (sample(choices=("1", "0"), target="1", acc=0.0), False),
        (sample(choices=("is tall.", "is tall."), target="is tall.", acc=0.0), False),
        (sample(scores=(-2, -2), target="1"), False),
        (sample(scores=("-inf", -9000), target="1"), True),
    ],
)
def test_targets(save_records, rows_of, record, correct):
    assert rows_of(lm_eval, save_records(NAME, record))["correct"].to_list() == [correct]


def test_filters_count_once_unless_they_differ(save_records, rows_of):
    assert rows_of(lm_eval, save_records(NAME, sample(), sample(filter="other"))).height == 1
    path = save_records(NAME, sample(), sample(scores=(-3, -2), filter="other"))
    with pytest.raises(RefusalError, match=r"line 2.*group_by=\[question_id,filter\]"):
        rows_of(lm_eval, path)
    by_filter = rows_of(lm_eval, path, ["filter"])
    assert by_filter.select("filter", "correct").rows() == [("none", True), ("other", False)]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (sample(acc=0.0), "metric_mismatch"),
        (sample(acc=0.4), "metric_mismatch"),
        (sample(target="7"), "missing_label"),
        (sample(choices=("1", "0"), target="1"), "missing_label"),
        (sample(filtered_resps=["42"]), "no_confidence"),
        (sample(scores=[-1], choices=["word"]), "no_confidence"),
        (sample(scores=("nan", -1)), "invalid_confidence"),
        (sample(scores=(-1, -2, -3)), "invalid_confidence"),
        (sample(arguments=[]), "invalid_record"),
        ([1], "invalid_record"),
    ],
)
def test_refusals(save_records, rows_of, record, reason):
    with pytest.raises(RefusalError, match=r"^line 2: ") as refusal:
        rows_of(lm_eval, save_records(NAME, sample(), record))
    assert refusal.value.reason == reason


@pytest.mark.shared
def test_published_samples(shared, rows_of):
    arc, copa = sorted((shared / "eval-logs" / "lm-eval").glob("*.jsonl"))
    assert rows_of(lm_eval, copa)["correct"].mean() == pytest.approx(2 / 3)
    assert rows_of(lm_eval, arc, metric="acc_norm")["id"].to_list() == ["arc_easy/1", "arc_easy/3"]


def test_from_file_to_tally(tallied):
    assert list(tallied(REAL, {"selectors": ["margin"]}).values()) == [{"answered": 8, "wrong": 3}]
    assert set(tallied(REAL, {"group_by": "doc.subject"})) == {("places",), ("science",), ("sums",)}


def test_folders_are_backends_where_there_are_several(save_records, tallied):
    paths = [
        str(save_records(f"{model}/{NAME}", sample(), sample(doc_id=1, target=target)))
        for model, target in ("m0", "n1")
    ]
    assert tallied(paths) == {
        ("my_task", "m"): {"answered": 2, "wrong": 0},
        ("my_task", "n"): {"answered": 2, "wrong": 1},
    }
    assert list(tallied(paths[:1])) == list(tallied(paths, {"group_by": ["question_id"]})) == [("my_task",)]


@pytest.mark.parametrize("scale", ["percent", "logprob"])
def test_a_computed_confidence_has_no_other_scale(tallied, scale):
    with pytest.raises(RefusalError, match=r"Remove data\.scale"):
        tallied([str(REAL)], {"data.scale": scale})


def choices(tallied, paths, options=None):
    """The overrides of each way out that the refusal names."""
    with pytest.raises(RefusalError) as refusal:
        tallied(paths, options)
    return [choice.overrides for choice in refusal.value.choices]


def task(save_records, name, started="2025-01-02T03-04-05.678", **keys):
    return save_records(f"model/samples_{name}_{started}.jsonl", sample(**keys), sample(doc_id=1, **keys))


def test_a_rerun_is_not_pooled_unasked(save_records, tallied):
    paths = [
        task(save_records, "arc", "2025-02-01T00-00-00.5"),
        task(save_records, "arc", "2025-01-01T00-00-00", target="1"),
        task(save_records, "copa", "2025-01-01T00-00-00"),
    ]
    latest, apart, pooled = (
        {key: (group["answered"], group["wrong"]) for key, group in tallied(paths, options).items()}
        for options in choices(tallied, paths)
    )
    assert latest == {("arc",): (2, 0), ("copa",): (2, 0)}
    assert (apart["arc", "2025-01-01T00-00-00"], apart["arc", "2025-02-01T00-00-00.5"]) == ((2, 2), (2, 0))
    assert pooled["arc",] == (4, 2)


@pytest.mark.parametrize(
    ("stored", "metric", "wrong"),
    [
        ({"acc_norm": 0.0, "metrics": ["acc_norm"]}, "acc_norm", 2),
        ({"acc_norm": 0.0}, "acc_norm", 2),
        ({"mcc": [0, 0], "metrics": ["mcc"]}, "acc", 0),
        # ReCoRD's target is only the first of its right answers.
        ({"target": "abcdef", "em": 1, "f1": 1.0, "metrics": ["f1", "em"]}, "em", 0),
    ],
)
def test_a_task_that_stores_no_acc(save_records, tallied, stored, metric, wrong):
    path = task(save_records, "quiz", **stored)
    assert choices(tallied, path)[0] == {"data.metric": metric}
    assert tallied(path, {"data.metric": metric}) == {("quiz",): {"answered": 2, "wrong": wrong}}


@pytest.mark.parametrize("options", [{}, {"data.metric": "acc"}])
def test_tasks_with_no_right_choice_can_be_left_out(save_records, tallied, options):
    paths = [
        task(save_records, "arc", acc=1.0),
        task(save_records, "crows_pairs", likelihood_diff=1.0, pct_stereotype=1.0),
        task(save_records, "gsm8k", filtered_resps=["42"]),
        task(save_records, "truthfulqa_mc2", acc=0.73),
    ]
    (way,) = choices(tallied, paths, options)
    for chosen in (options | way, {"data.where": {"question_id": ["arc"]}, "selectors": ["margin"]}):
        assert tallied(paths, chosen) == {("arc",): {"answered": 2, "wrong": 0}}


@pytest.mark.parametrize("other", [{"name": "arc", "started": "2024-01-01T00-00-00"}, {"name": "mc2", "acc": 0.73}])
def test_each_way_out_works_as_it_is_typed(save_records, tallied, cli, other):
    paths = [task(save_records, "arc"), task(save_records, **other)]
    for way in choices(tallied, paths):
        finished = cli(*paths, *shlex.split(as_overrides(way)))
        assert finished.code == 0, finished.stderr
        assert {group["key"]["question_id"] for group in finished.report["calibration"]["groups"]} == {"arc"}


def test_the_documented_command(cli, documented):
    shutil.copytree(REAL.parent, "out/model")
    assert cli(*documented("logs.md", "samples_*")).report["selective_risk"]["rows"] == 8


@pytest.mark.parametrize("source", ["summary", "document"])
@pytest.mark.parametrize("delimiter", ["", " ", "\n", "\n\n"])
def test_lengths_leave_out_the_tasks_delimiter(save_records, rows_of, delimiter, source):
    choices = [" a", " abcde"]
    arguments = {f"gen_args_{i}": {"arg_0": "Q", "arg_1": delimiter + text} for i, text in enumerate(choices)}
    doc = {"choices": {"text": choices}} if source == "document" else {}
    path = save_records(NAME, sample(arguments=arguments, doc=doc, acc_norm=0.0))
    if source == "summary":
        summary = {"configs": {"my_task": {"target_delimiter": delimiter}}}
        path.with_name("results_2025-01-02T03-04-05.678.json").write_text(json.dumps(summary))
    # The softmax of -2 / 2 and -3 / 6.
    assert rows_of(lm_eval, path, metric="acc_norm")["confidence"][0] == pytest.approx(0.622459, abs=1e-6)
