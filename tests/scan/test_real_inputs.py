import re
import shlex

import pytest

pytestmark = pytest.mark.shared


def test_basketball_forecasts(cli, shared):
    run = cli(shared / "forecasts/nba_games.csv", "columns.probability=prob1", "columns.outcome=prob1_outcome")
    (group,) = run.report["accounting"]["groups"]
    assert (group["rows"], group["errors"]) == (8886, 3015)
    assert run.report["calibration"]["groups"][0]["brier"] == pytest.approx(0.214654, abs=1e-6)


def test_mmlu_option_probabilities(cli, shared):
    options = "columns.probabilities={A:p_A,B:p_B,C:p_C,D:p_D}"
    run = cli(shared / "llm/mmlu_llama13b_10_prompts.csv", options, "columns.cluster=[subject,question]")
    (group,) = run.report["selective_risk"]["groups"]
    assert (group["rows"], group["independent_rows"]) == (28_860, 2886)


@pytest.mark.slow
def test_the_override_for_items_in_question_id_works(cli, shared):
    words = [shared / "llm/llm-confidence-correct.csv", "columns.confidence=stated_confidence"]
    overrides = shlex.split(re.search("Add (.*), or say", cli(*words).refusal["detail"])[1])
    groups = cli(*words, *overrides).report["selective_risk"]["groups"]
    assert all(group["independent_rows"] == group["rows"] for group in groups)
    assert sum(group["rows"] for group in groups if group["key"]["llm"] == "gpt-4o") == 6683
