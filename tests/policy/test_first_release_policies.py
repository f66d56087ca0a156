"""Policies that harn-eval 0.1.0 stored give the decisions that it gave."""

import json
from pathlib import Path

import pytest

from harn_eval import RefusalError, load_policy

STORED = Path(__file__).parents[1] / "stored"
# The rows, and for each stored run those that 0.1.0 accepted.
RECORDED = json.loads((STORED / "v1_decisions.json").read_bytes())


@pytest.mark.parametrize("run", RECORDED["accepted"])
def test_its_decisions_stand(run):
    policy, rows = load_policy(STORED / "v1" / run), RECORDED["rows"]
    assert policy.accepts(rows).nonzero()[0].tolist() == RECORDED["accepted"][run] != []
    assert [place for place, row in enumerate(rows) if policy.accepts_one(row)] == RECORDED["accepted"][run]


def with_reading(**keys):
    stored = json.loads((STORED / "v1/plain/policy.json").read_bytes())
    Path("policy.json").write_text(json.dumps(stored | {"reading": stored["reading"] | keys}))
    return load_policy("policy.json")


def test_keys_for_logs_do_not_stop_it_serving_a_table():
    Path("new.csv").write_text("confidence\n0.9\n0.1\n")
    assert with_reading(**{"data.answer_field": "a", "data.metric": "acc"}).accepts("new.csv").tolist() == [True, False]


def test_it_is_not_applied_to_a_models_output():
    choice = {"message": {"content": json.dumps({"a": "x", "p": 0.9})}, "finish_reason": "stop"}
    record = {"custom_id": "1", "response": {"status_code": 200, "body": {"model": "m", "choices": [choice]}}}
    Path("new.jsonl").write_text(json.dumps(record) + "\n")
    with pytest.raises(RefusalError, match="Certify again from the logs"):
        with_reading(**{"data.answer_field": "a", "data.confidence_field": "p"}).accepts("new.jsonl")
