import json
import shutil

import numpy as np
import pytest
from release_rows import answers, cells, saved
from scipy.stats import binom

GOOD = ((0.99, 500, 2), (0.4, 100, 60))


@pytest.mark.parametrize("groups", ["a", "ab"])
@pytest.mark.parametrize("extra", [0, 1])
def test_refuted_only_past_the_exact_test_at_delta_over_groups(cli, groups, extra):
    wrong = int(binom.isf(0.05 / len(groups), 400, 0.05)) + extra
    rows = saved("rows.csv", *(cells(*GOOD, backend=name) for name in groups))
    held = saved("held.csv", cells((0.5, 400, wrong), (0.49, 50, 50), backend="a"))
    run = cli(rows, "grid=standard", f"holdout.paths={held}")
    found, served = run.report["holdout"]["groups"][0], json.loads((run.folder / "policy.json").read_bytes())
    assert (found["threshold"], found["accepted"], found["errors"]) == (0.5, 400, wrong)
    assert found["p_value"] == pytest.approx(binom.sf(wrong - 1, 400, 0.05))
    assert found["consistent"] == (not extra)
    assert served["groups"][0]["threshold"] == (None if extra else 0.5)
    assert run.report["selective_risk"] == cli(rows, "grid=standard").report["selective_risk"]


def test_a_p_value_at_delta_refutes(cli):
    words = (saved("rows.csv", cells(*GOOD)), f"holdout.paths={saved('held.csv', cells((0.99, 2, 2)))}")
    assert not cli(*words, "target_error=0.5", "delta=0.25").report["holdout"]["groups"][0]["consistent"]


def test_without_a_threshold_nothing_is_accepted(cli):
    run = cli(saved("rows.csv", cells((0.6, 100, 40))), f"holdout.paths={saved('held.csv', cells((0.6, 90, 40)))}")
    assert [run.report["holdout"]["groups"][0][name] for name in ("threshold", "accepted", "rows")] == [None, 0, 90]


def test_a_holdout_is_checked_on_no_cluster_that_is_longer_than_those_certified(cli):
    rows, held = answers(3000, cluster=np.arange(3000)), answers(600, 1, cluster=np.arange(600) // 6 + 3000)
    run = cli(saved("rows.csv", rows), f"holdout.paths={saved('held.csv', held)}")
    assert run.report["holdout"]["groups"][0]["accepted"] == 0


@pytest.mark.parametrize(
    ("rows", "held"),
    [
        (answers(200), answers(200).reverse()),
        (answers(200, first_id=0), answers(200, 1, first_id=199)),
        (answers(200, first_id=0), answers(200, 1)),
        (answers(200, first_id=0, document="a"), answers(200, 1, first_id=200, document="a")),
        (answers(200, cluster=np.arange(200)), answers(200, 1, cluster=np.arange(200) + 150)),
    ],
    ids=["the same rows", "an id", "no ids to tell by", "a document", "clusters"],
)
def test_overlap_is_refused(cli, rows, held):
    run = cli(saved("rows.csv", rows), f"holdout.paths={saved('held.csv', held)}")
    assert run.refusal["reason"] == "holdout_overlap"


def test_a_copy_of_one_of_several_files_is_refused(cli):
    files = [saved(f"{seed}.csv", answers(200, seed)) for seed in (0, 1)]
    shutil.copy("1.csv", "held.csv")
    assert cli(*files, "holdout.paths=held.csv").refusal["reason"] == "holdout_overlap"


@pytest.mark.parametrize(("column", "code"), [("question_id", 0), ("backend", 2)])
def test_ids_may_start_again_in_each_question_but_not_in_each_backend(cli, column, code):
    rows, held = (
        [answers(100, seed, first_id=start, **{column: name}) for name, start in zip("ab", starts, strict=True)]
        for seed, starts in enumerate([(0, 100), (100, 0)])
    )
    assert cli(saved("rows.csv", *rows), f"holdout.paths={saved('held.csv', *held)}").code == code


def test_both_sides_may_share_a_file_of_labels(cli):
    whole = answers(400, first_id=0)
    saved("labels.csv", whole.select("id", "correct"))
    saved("rows.csv", whole.head(300).drop("correct"))
    saved("held.csv", whole.tail(100).drop("correct"))
    words = ("rows.csv", "data.labels=labels.csv", "holdout.labels=labels.csv", "data.missing=count")
    run = cli(*words, "holdout.paths=held.csv", "target_error=0.5")
    assert run.code == 0, run.stderr
    assert run.report["holdout"]["groups"][0]["accepted"] == 100
    assert "shares a file" in cli("held.csv", *words, "holdout.paths=rows.csv").refusal["detail"]


def test_a_group_that_was_not_calibrated_is_refused(cli):
    held = saved("held.csv", answers(100, 1, backend="b"))
    run = cli(saved("rows.csv", answers(100, backend="a")), f"holdout.paths={held}")
    assert run.refusal["reason"] == "undeclared_group"


def test_a_sweep_counts_the_thresholds_that_a_holdout_withdrew(cli):
    held = saved("held.csv", cells((0.99, 400, 60)))
    run = cli(saved("rows.csv", cells(*GOOD)), f"holdout.paths={held}", "-m", "target_error=0.05,0.3")
    assert [job["withdrawn"] for job in json.loads((run.folder / "summary.json").read_bytes())["jobs"]] == [1, 0]
