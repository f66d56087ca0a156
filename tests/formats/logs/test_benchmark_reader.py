import polars as pl
import pytest

from harn_eval.formats.batch import RECORD, STATUS
from harn_eval.formats.logs import benchmark
from harn_eval.refusal import RefusalError

BARE = {"cell": "base", "doc": "a.pdf", "repeat": 0, "resolved": {"grader": "small"}, "success": True}
SCORED = BARE | {
    "n_conf_leaves": 9,
    "calibration_observations": 7,
    "calibration_correct": 5,
    "calibration_curve": {"valueTally": {"0.9": [4, 4], "0.5": [3, 1]}},
}


def summary(*runs):
    return {"meta": {"version": "1"}, "rows": runs}


def test_a_tally_becomes_counted_rows_grouped_by_arm(save_records, ask):
    path = save_records("s.json", summary(SCORED | {"cost": 2.5}))
    (batch,) = benchmark.read(path, ask(["meta.version", "repeat", "cost"]))
    assert benchmark.recognises(path.read_bytes())
    assert batch.frame.select("confidence", "correct", "count").rows() == [
        (0.9, True, 4),
        (0.5, True, 1),
        (0.5, False, 2),
    ]
    assert batch.frame.select("grader", "document", "meta.version", "repeat").row(0) == (
        "small",
        "a.pdf",
        "1",
        "0",
    )
    assert batch.whole_runs and batch.frame["cost"].to_list() == ["2.5"] * 3
    assert (batch.group_by, batch.locate(2)) == (("grader",), "entry 1 of rows")


@pytest.mark.parametrize(
    ("run", "status"),
    [
        (SCORED | {"success": False}, "did_not_complete"),
        (BARE | {"success": False, "n_conf_leaves": 0}, "did_not_complete"),
        (BARE | {"n_conf_leaves": 0, "calibration_curve": None}, "no_confidence"),
        (BARE | {"n_conf_leaves": 3, "calibration_curve": None}, "no_joinable_cell"),
        (BARE | {"n_conf_leaves": 3, "calibration_observations": 0}, "no_joinable_cell"),
        (BARE | {"n_conf_leaves": 3}, "unread"),
        (BARE | {"sections_unreadable": 1}, "unread"),
    ],
)
def test_an_excluded_run_is_one_row(save_records, rows_of, run, status):
    frame = rows_of(benchmark, save_records("s.json", summary(run)))
    assert frame.select(STATUS, "confidence", "count").rows() == [(status, None, 1)]


def test_runs_are_told_apart_whatever_their_order_or_file(save_records, rows_of):
    runs = [SCORED, SCORED, SCORED | {"repeat": 1}]
    forward = rows_of(benchmark, save_records("a.json", summary(*runs))).drop(RECORD)
    backward = rows_of(benchmark, save_records("b.json", summary(*runs[::-1]))).drop(RECORD)
    assert forward["run"].n_unique() == 3
    assert sorted(forward.rows()) == sorted(backward.rows())


def test_a_setting_cannot_replace_a_role(save_records, ask):
    path = save_records("s.json", summary(SCORED | {"resolved": {"confidence": 1}}, SCORED))
    (batch,) = benchmark.read(path, ask())
    assert batch.group_by == ("resolved.confidence", "grader")
    assert batch.frame.select("confidence", *batch.group_by).row(0) == (0.9, "1", "unset")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"calibration_observations": 8}, "calibration_observations is 8, but valueTally sums to 7"),
        ({"calibration_correct": 6}, "calibration_correct is 6"),
        ({"calibration_curve": None}, "sums to 0"),
        ({"calibration_curve": {"valueTally": {"1": [7, 8]}}}, "8 correct of 7"),
        ({"calibration_curve": {"valueTally": {"high": [7, 5]}}}, "'high' is not a confidence"),
        ({"calibration_curve": {"valueTally": {"1": [7, -1]}}}, "valueTally"),
        ({"n_conf_leaves": 0}, "n_conf_leaves is 0"),
        ({"success": "no"}, "success"),
    ],
)
def test_an_inconsistent_run_is_refused(save_records, rows_of, change, message):
    with pytest.raises(RefusalError, match=f"entry 2 of rows.*{message}"):
        rows_of(benchmark, save_records("s.json", summary(SCORED, SCORED | change)))


@pytest.mark.shared
def test_the_published_counts(shared, rows_of):
    paths = (shared / "extraction-benchmark" / "v0.6.8").glob("*.json")
    frame = pl.concat(rows_of(benchmark, path) for path in paths)
    arm = frame.filter(assessment="separate", extraction_model="nova_lite")
    scored = arm.filter(pl.col(STATUS).is_null())
    assert frame["run"].n_unique() == 4 * 133
    assert (scored["run"].n_unique(), scored["document"].n_unique()) == (58, 6)
    assert (scored["count"].sum(), scored.filter(correct=False)["count"].sum()) == (11_462, 2_875)
    assert dict(arm[STATUS].drop_nulls().value_counts().rows()) == {
        "did_not_complete": 26,
        "no_confidence": 6,
        "no_joinable_cell": 22,
    }


def test_from_file_to_tally(save_records, tallied):
    failed = BARE | {"success": False, "resolved": {"grader": "large"}}
    assert tallied(save_records("s.json", summary(SCORED, SCORED, failed))) == {
        ("small",): {"answered": 14, "wrong": 4},
        ("large",): {"did_not_complete": 1, "wrong": 0},
    }
