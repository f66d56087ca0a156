import json

import numpy as np
import pytest
from made_answers import evaluated, tallied


def account(errors_by_run):
    rows = tallied(*((0.9, 100, errors) for errors in errors_by_run), run=np.arange(len(errors_by_run)).repeat(100))
    return evaluated(rows, columns={"cluster": "none"}).accounting.groups[0]


@pytest.mark.parametrize(
    ("errors_by_run", "expected"),
    [
        ([30, 20] + [1] * 6 + [0] * 12, (2, 20, 50)),
        ([3, 2, 4, 3] * 5, None),
        ([20] + [1] * 19, (1, 20, 20)),
        ([19] + [1] * 19, None),
        ([60] * 5 + [0] * 15, (5, 20, 300)),
        ([60] * 6 + [0] * 14, None),
        ([0] * 20, None),
    ],
)
def test_concentration_needs_few_units_with_most_of_the_errors(errors_by_run, expected):
    found = account(errors_by_run).concentration
    assert (found and (found.units, found.of_units, found.errors)) == expected


def test_distinct_confidence_values_per_run():
    rows = tallied((0.9, 4, 1), (0.8, 2, 0), (0.7, 1, 0), run=list("aabcbcc"), document=list("xxxyxyy"))
    (group,) = evaluated(rows).accounting.groups
    assert (group.runs, group.documents, group.rows, group.errors) == (3, 2, 7, 1)
    assert dict(group.confidence_values_per_run) == {"min": 1, "median": 2, "max": 3}


def test_a_contrast_holds_every_other_column_fixed():
    sharp, flat = tallied((0.95, 100, 5), (0.55, 100, 45), (0.15, 100, 85)), tallied((0.95, 300, 15))
    arms = {("a", "x"): flat, ("b", "x"): sharp, ("c", "y"): flat, ("d", "y"): flat}
    rows = [
        {"grader": grader, "task": task, "confidence": score, "correct": right}
        for (grader, task), arm in arms.items()
        for score, right in zip(arm["confidence"], arm["correct"], strict=True)
    ]
    (contrast,) = evaluated(rows, group_by=["grader", "task"]).calibration.contrasts
    assert (contrast.axis, contrast.held) == ("grader", {"task": "x"})
    assert [arm["grader"] for arm in contrast.arms] == ["b", "a"]


@pytest.mark.parametrize(("finished", "directional"), [(4, False), (3, True)])
def test_losing_over_a_fifth_of_the_runs_makes_an_arm_directional(tmp_path, finished, directional):
    scores = {"n_conf_leaves": 4, "calibration_observations": 4, "calibration_curve": {"valueTally": {"0.9": [4, 3]}}}
    runs = [
        {"cell": "base", "doc": f"{run}.pdf", "resolved": {"grader": "small"}, "success": run > 0} | scores
        for run in range(finished + 1)
    ]
    (tmp_path / "runs.json").write_text(json.dumps({"meta": {}, "rows": runs}))
    (group,) = evaluated(tmp_path / "runs.json").accounting.groups
    assert (group.runs, group.excluded.did_not_complete, group.directional) == (finished, 1, directional)
