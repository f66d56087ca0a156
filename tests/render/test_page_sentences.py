"""Each sentence is chosen by the numbers."""

import numpy as np
import polars as pl
import pytest

import harn_eval


def page_of(rows, **options):
    counts = {"columns.count": "count"} if isinstance(rows, list) else {}
    return harn_eval.evaluate(rows, options | counts).to_markdown()


def counted(*cells, **columns):
    return [{"confidence": score, "correct": right, "count": count, **columns} for score, right, count in cells]


RANKING = [(0.95, True, 900), (0.95, False, 5), (0.55, True, 50), (0.55, False, 45), (0.15, False, 20)]
FLAT = [(0.92, True, 900), (0.92, False, 100)]


def test_the_first_screen_has_the_threshold_its_coverage_and_the_ranking():
    first_screen = page_of(counted(*RANKING), thresholds=[0.5, 0.9]).partition("\n## ")[0]
    assert "confidence ≥ 0.9.**" in first_screen
    assert "at most 1.29% of them are wrong; the target is 5%" in first_screen
    assert "88.7% of answers:** 905 of 1,020, with 5 wrong" in first_screen
    assert "**Yes**: AUROC 0.945 on 70 errors" in first_screen


def test_a_calibrated_score_that_cannot_rank_is_called_out():
    page = page_of(counted(*FLAT))
    assert "**Review everything.**" in page and "**No**: AUROC 0.500" in page
    assert "ECE passes, yet the score cannot rank" in page
    assert "no number would do" in page and "all, since the score is not shown to rank" in page
    assert "It licenses" not in page
    assert "ECE passes" not in page_of(counted(*RANKING))


def test_no_errors_is_never_good_ranking():
    page = page_of(counted((0.99, True, 8820)))
    assert "Unmeasured: no errors to rank" in page and "**Yes**" not in page
    assert "1 in 2,297" in page and "3.84 errors" in page and "about 230,000" in page
    assert "## Risk against coverage" not in page and "## Review effort" not in page


def test_too_few_clusters_is_said_plainly():
    rows = [row for number in range(7) for row in counted(*RANKING, document=number)]
    page = page_of(rows, thresholds=[0.9])
    assert "only 7 documents" in page and "takes 60 independent documents" in page
    assert "reviews any that is larger" in page and "**Yes**, provisionally" in page


def test_the_model_is_named_or_said_to_be_unpinned():
    assert "Nothing pins the model" in page_of(counted(*FLAT))
    pinned = page_of(counted(*FLAT), model_revision="r7", served_model_id="large")
    assert "The model is large, revision r7." in pinned and "Nothing pins" not in pinned


def test_arms_that_differ_on_one_axis_lead():
    arms = [("sharp", "one", RANKING), ("blunt", "one", FLAT), ("blunt", "two", FLAT)]
    rows = [row for grader, mode, cells in arms for row in counted(*cells, grader=grader, mode=mode)]
    lead = page_of(rows, group_by=["mode", "grader"]).partition("\n|")[0]
    assert "**Changing only grader** among the grouped columns (mode is one)" in lead
    assert "changes whether the score ranks its errors (AUROC, 0.5 by chance): sharp has 0.945" in lead
    assert "Changing only mode" not in lead


def test_fifty_five_groups_fit_one_table(tmp_path):
    rows = [
        row
        for model in range(11)
        for tier in range(5)
        for row in counted(*(RANKING if tier else FLAT), backend=f"m{model:02}", question_id=f"t{tier}")
    ]
    page = page_of(rows, grid="standard")
    visible = page.partition("<details>")[0]
    assert "**44 of 55 groups" in visible and len(visible.splitlines()) < 30
    assert "| m10 | review all | **≥&nbsp;0.6** (covers&nbsp;88.7%) |" in visible
    assert page.count("<details>") == page.count("</details>")
    assert "figures/overview.svg" in page


def test_a_selector_is_called_better_only_when_it_is_shown_to_be():
    random = np.random.default_rng(0)
    confidence = random.random(2000)
    rows = pl.DataFrame(
        {"confidence": confidence, "correct": random.random(2000) < confidence, "noise": random.random(2000)}
    )
    rows = rows.with_columns(twin=pl.col("confidence") * 3)
    assert "**confidence is better than noise**" in page_of(rows, selectors=["confidence", "noise"])
    same = page_of(rows, selectors=["confidence", "twin"])
    assert "No score is shown to be better" in same and "better**" not in same


@pytest.mark.parametrize("distinct", [50, 400_000])
def test_files_stay_small_however_many_scores_there_are(tmp_path, distinct):
    random = np.random.default_rng(0)
    confidence = random.integers(distinct, size=400_000) / distinct
    rows = {"backend": np.arange(400_000) % 8, "confidence": confidence, "correct": random.random(400_000) < confidence}
    folder = harn_eval.evaluate(rows, {"grid": "fine"}).write(tmp_path / "run")
    sizes = {path.name: path.stat().st_size for path in folder.rglob("*.*")}
    assert sizes["report.json"] < 600_000
    assert 0 < max(size for name, size in sizes.items() if name.endswith(".svg")) < 200_000


def test_a_clustered_certificate_says_what_it_counts_and_when_rows_fare_worse():
    rows = [row for number in range(500) for row in counted((0.9, True, 1), document=number)]
    rows += [row for number in range(3) for row in counted((0.9, False, 1000), document=-1 - number)]
    first_screen = page_of(rows, clusters={"count": "once"}).partition("\n## ")[0]
    assert "and counting each document once, at most" in first_screen
    assert "**Counted by row, the target is missed:** 85.7% of all accepted rows are wrong" in first_screen
    assert "taken as independent" not in first_screen and "taken as independent" in page_of(counted(*RANKING))


def test_a_verdict_on_a_handful_of_errors_is_no_contrast():
    weak = [(0.95, True, 60), (0.95, False, 2), (0.75, True, 60), (0.75, False, 2), (0.55, True, 1)]
    rows = counted(*RANKING, grader="sharp", mode="one") + counted(*weak, grader="weak", mode="one")
    page = page_of(rows, group_by=["mode", "grader"])
    assert "No, on few errors" in page and "whether the score ranks" not in page
