"""Groups that are analysed side by side, and rows that are kept as columns, give what one at a time gives."""

import copy
import json
import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from pydantic_core import to_json

import harn_eval
from harn_eval.certificate import evidence
from harn_eval.contracts.report import Report, report_digest
from harn_eval.contracts.rows import json_parts
from harn_eval.contracts.tables import Table
from harn_eval.workflows.verify import _find_differences, verify


def answers(groups=40):
    random = np.random.default_rng(3)
    group = np.repeat(np.arange(groups), random.choice([1, 2, 7, 60, 400], groups))
    confidence = np.where(group % 3, random.beta(9, 1, len(group)).round(2), random.random(len(group)) ** 9)
    return pl.DataFrame(
        {
            "question_id": group.astype(str),
            "confidence": confidence,
            "correct": (random.random(len(group)) < confidence) | (group % 5 == 0),
            "abstained": (group == 4) | (random.random(len(group)) < 0.1),
            "grade": random.integers(4, size=len(group)) / 3,
            "age": pl.Series(np.where(group == 7, np.nan, random.integers(-3, 4, len(group))), nan_to_null=True),
            "family": random.integers(150, size=len(group)),
        }
    )


BY_QUESTION = {"group_by": ["question_id"]}
OPTIONS = [
    {"grid": "fine", "budgets": {"loose": 0.3}},
    {"loss": "brier", "selectors": ["confidence", {"column": "age", "direction": "lower"}]},
    {"columns.credit": "grade", "method": "bonferroni"},
    {"columns.cluster": "family", "method": "bonferroni"},
    {"columns.credit": "grade"},
    {"columns.cluster": "family"},
    {"method": "bonferroni"},
    {"method": "sequential"},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_groups_side_by_side_give_what_each_gives_alone(options, monkeypatch):
    def figures():
        return json.loads(harn_eval.evaluate(answers(16), BY_QUESTION | options).model_dump_json(), parse_int=float)

    together = figures()
    monkeypatch.setattr(evidence, "_ALONE_CELLS", 0)
    alone = figures()
    assert [found for found in _find_differences(together, alone, "", True) if "report_digest" not in found] == []


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS[:3])
@pytest.mark.parametrize("at_once", [70, 10**6])
def test_a_large_table_is_written_as_pydantic_writes_its_rows(options, at_once, monkeypatch):
    monkeypatch.setattr("harn_eval.contracts.tables._ROWS_AT_ONCE", at_once)
    monkeypatch.setattr("harn_eval.contracts.rows._LARGE_TABLE", 1)
    report = harn_eval.evaluate(answers(), BY_QUESTION | options)
    parts = list(json_parts(report))
    text = b"".join(parts)
    assert len(parts) > 300
    assert text == to_json(report) == to_json(Report.model_validate_json(text))
    assert report_digest(json.loads(text)) == report.report_digest


@pytest.mark.slow
def test_a_large_report_is_written_whole_without_being_held_whole(monkeypatch):
    monkeypatch.setattr("harn_eval.contracts.tables._ROWS_AT_ONCE", 1000)
    thresholds = {"start": 0, "stop": 1, "step": 0.001}
    report = harn_eval.evaluate(answers(), BY_QUESTION | {"thresholds": thresholds, "figures": False})
    tracemalloc.start()
    try:
        size, peak = sum(map(len, json_parts(report))), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 5
    assert verify(report.write("run")).differences == []


def test_the_tables_of_two_selectors_are_each_encoded_once(monkeypatch):
    monkeypatch.setattr("harn_eval.contracts.rows._LARGE_TABLE", 1)
    report = harn_eval.evaluate(answers(), BY_QUESTION | OPTIONS[1])
    encode, tables = Table.json_from, []
    monkeypatch.setattr(Table, "json_from", lambda table, first: tables.append(table) or encode(table, first))
    assert b"".join(json_parts(report)) == to_json(report)
    assert len(tables) == len(set(tables)) > 1


def test_rows_behave_as_a_list():
    report = harn_eval.selective_risk_report(answers(), BY_QUESTION | {"grid": "fine"})
    rows, plain = report.groups[3].candidates, list(report.groups[3].candidates)
    assert len(rows) == 105
    assert rows == plain
    assert rows[1:3] == plain[1:3]
    assert rows != report.groups[4].candidates
    assert pickle.loads(pickle.dumps(report)) == copy.deepcopy(report) == report
    assert report.groups[3].model_dump(include={"candidates": {0: {"threshold"}}}) == {"candidates": [{"threshold": 0}]}
