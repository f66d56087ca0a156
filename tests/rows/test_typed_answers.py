"""An answer that is its label but for how it was typed is never counted wrong in silence."""

import pytest
from input_reading import refused, report


@pytest.mark.parametrize("answer", ["Cat", "cat.", "\uff43\uff41\uff54"])
@pytest.mark.parametrize("others", [1, 500])
def test_case_width_and_a_final_period_are_asked_about(answer, others):
    rows = {
        "expected": ["cat"] * (others + 1),
        "predicted": [answer, *["cat"] * others],
        "confidence": [0.9] * (others + 1),
    }
    refused(rows, "label_mismatch", "data.label_case")
    wrong = [report(rows, data__label_case=way).calibration.groups[0].wrong_rows for way in ("ignore", "exact")]
    assert wrong == [0, 1]


def test_a_power_is_not_a_digit():
    rows = {"expected": ["x2", "a"], "predicted": ["x\u00b2", "a"], "confidence": [0.9, 0.8]}
    assert report(rows, data__label_case="ignore").calibration.groups[0].wrong_rows == 1
