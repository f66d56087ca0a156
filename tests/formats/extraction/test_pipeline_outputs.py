"""What AWS IDP writes beside its results, or in place of a confidence."""

import json

from input_reading import statuses, write


def test_fillers_are_unscored_and_rule_validation_is_passed_over():
    filler = {"confidence": 0.5, "confidence_reason": "Item 0 has another shape. Using default confidence."}
    result = {
        "inference_result": {"a": "x", "b": "y"},
        "explainability_info": [{"a": {"confidence": 0.9}, "b": filler}],
    }
    write("out/bill.pdf/sections/1/result.json", json.dumps(result))
    write("out/bill.pdf/rule_validation/sections/section_1_responses.json", "{}")
    write("out/bill.pdf/rule_validation/consolidated/consolidated_summary.json", "{}")
    write("truth/bill.pdf/sections/1/result.json", json.dumps({"inference_result": {"a": "x", "b": "z"}}))
    assert statuses("out", data__truth="truth") == {"": {"answered": 1, "unscored": 1, "wrong": 0}}
