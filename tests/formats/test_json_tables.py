import json
import random

import pytest
from table_reading import NAMES, ROWS, batches, places, refusal, request, saved, table

from harn_eval import limits
from harn_eval.formats import chunks
from harn_eval.formats.json import lines as json_rows
from harn_eval.formats.json.text import read_json, read_json_lines
from harn_eval.refusal import RefusalError

RECORDS = [dict(zip(NAMES, (*row[:2], float(row[2])), strict=True)) for row in ROWS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture(params=["polars", "python"])
def either_parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(json_rows, "MOST_LAYOUTS", 0)


SAME_TABLE = {
    "lines": lines(RECORDS),
    "blank lines and crlf": "\n" + lines(RECORDS).replace("\n", "\r\n \r\n").rstrip(),
    "utf-16": lines(RECORDS).encode("utf-16"),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "wrapped array": json.dumps({"tags": ["a]"], "meta": {"x": [{}]}, "answers": RECORDS, "n": 3}),
    "indented wrapped array": json.dumps({"answers": RECORDS}, indent=0),
    "key case": lines(RECORDS).replace('"expected": "dog"', '"Expected ": "dog"'),
    "key order": lines([RECORDS[0], dict(reversed(RECORDS[1].items())), RECORDS[2]]),
    "escaped key": lines(RECORDS).replace('"expected": "dog"', '"\\u0065xpected": "dog"'),
    "repeated unwanted key": lines(RECORDS).replace("{", '{"a": 1, "a": 2, '),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_saved_forms_give_the_same_rows(tmp_path, form, either_parser):
    assert table(saved(tmp_path, SAME_TABLE[form])).select(NAMES).rows() == ROWS


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("1.0", "1"),
        ("1e-7", "0.0000001"),
        ("0.30000000000000004", "0.30000000000000004"),
        ("1" * 45, "1" * 45),
        ("true", "true"),
        ("NaN", None),
        ("-Infinity", "-Infinity"),
        ('""', None),
        ('"\\ud83d\\ude00"', "😀"),
        ('"\\ud83d"', "\\ud83d"),
        ('{"b": 1, "a": [2]}', '{"a": [2], "b": 1}'),
    ],
)
def test_values_are_text(tmp_path, value, text, either_parser):
    path = saved(tmp_path, f'{{"expected": "a"}}\n{{"expected": {value}}}\n')
    assert table(path)["expected"].to_list() == ["a", text]


def test_dotted_paths_reach_into_objects_and_lists(tmp_path, either_parser):
    records = [
        {"out": {"Label": "a"}, "choices": [{"score": 0.5}, {"score": 0.1}], "usage": {"tokens": 3}},
        {"out": {"label": "b"}, "choices": [{"score": 0.25}]},
        {"out.label": "c", "choices": []},
        {"out": None},
    ]
    (batch,) = batches(saved(tmp_path, lines(records)), wanted=["out.label", "choices.0.score"])
    assert batch.frame.to_dict(as_series=False) == {
        "out.Label": ["a", "b", "c", None],
        "choices.0.score": ["0.5", "0.25", None, None],
    }
    assert "usage.tokens" in batch.unread_columns


def test_late_types_and_late_fields_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 1 << 19)
    usual = '{"expected": 1}\n' * 120_000
    found = batches(saved(tmp_path, usual + '{"expected": "cat", "Backend": "m"}\n' + usual))
    assert found[0].frame.columns == ["expected"]
    assert found[-1].frame.columns == ["expected", "Backend"]
    assert [row for batch in found for row in batch.frame.rows()][120_000] == ("cat", "m")


def test_records_with_no_wanted_key_still_count(tmp_path, either_parser):
    (batch,) = batches(saved(tmp_path, '{"a": 1}\n{}\n'))
    assert (batch.frame.height, batch.unread_columns) == (2, ("a",))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"expected": "a", "expected": "b"}', "duplicate_column"),
        ('{"expected": "a", "EXPECTED": "b"}', "duplicate_column"),
        ('{"expected": "a", "confidence": 0.', "invalid_json"),
        ('{"expected": "a"} {"expected": "b"}', "invalid_json"),
        ('{"expected": "a", "predicted": "b", "confidence": 0.1.2}', "invalid_json"),
        ("[1, 2]", "invalid_json"),
        ("null", "invalid_json"),
        ('{"a": ' + "[" * 100 + "]" * 100 + "}", "nesting_too_deep"),
        ('{"a": ' + "1" * 5000 + "}", "invalid_json"),
    ],
)
def test_bad_records_are_refused_at_their_line(tmp_path, line, reason, either_parser):
    error = refusal(saved(tmp_path, lines(RECORDS) + "\n" + line))
    assert error.reason == reason and error.detail.startswith("line 5: ")


def test_nesting_up_to_the_limit_is_read(tmp_path):
    deep = '{"expected": "' + "[" * 200 + '", "a": ' + "[" * 99 + "]" * 99 + "}\n"
    assert table(saved(tmp_path, deep * 2)).height == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(RECORDS)[:-1], "cut short"),
        (json.dumps({"rows": RECORDS})[:-1], "cut short"),
        (json.dumps(RECORDS) * 2, "not a record"),
        (json.dumps(RECORDS).replace("}, {", "} {"), "not valid JSON"),
        (json.dumps(RECORDS, indent=1).replace("0.25", "0,25"), "line 10: "),
        (json.dumps({"a": RECORDS, "b": RECORDS}), "several arrays"),
        ('{"expected": ["a", "b"], "confidence": [1]}', "one value for each row"),
        ('[["a", "b"], ["c"]]', "record 2: "),
        ('["a", "b"]', "not a record"),
        ("// March\n" + json.dumps(RECORDS), "comments"),
        ("```json\n" + lines(RECORDS) + "```", "code fences"),
    ],
)
def test_other_documents_are_refused(tmp_path, text, cause):
    assert cause in refusal(saved(tmp_path, text)).detail


@pytest.mark.parametrize("wrapper", ["%s", '{"tags": ["a"], "rows": %s, "n": {"m": 1}}'])
def test_a_streamed_array_is_read_as_a_small_one(tmp_path, monkeypatch, wrapper):
    values = [1.0, 1e-7, 10**30, True, float("nan"), float("-inf"), "", 'x": NaN,', ": NaN", {"b": 0.5}, "é"] * 9
    path = saved(tmp_path, wrapper % json.dumps([{"expected": value} for value in values]))
    whole = table(path)
    monkeypatch.setattr(limits, "RECORD_BYTES", 300)
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 37)
    assert table(path).equals(whole) and whole.height == 99
    text = path.read_text()
    assert refusal(saved(tmp_path, text[:-1])).reason == "damaged_file"
    assert refusal(saved(tmp_path, text.replace("true", '1, "expected": 2'))).reason == "duplicate_column"
    assert "several arrays" in refusal(saved(tmp_path, json.dumps({"a": RECORDS * 9, "b": RECORDS}))).detail


@pytest.mark.parametrize("late", [{"expected": "}, {"}, {"expected": "z", "x": [{}, {}]}])
def test_a_late_record_that_cannot_be_cut_apart_loses_and_repeats_no_row(tmp_path, monkeypatch, late):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 100)
    records = [*({"expected": str(n)} for n in range(30)), late, {"expected": "last"}]
    path = saved(tmp_path, json.dumps(records))
    assert table(path)["expected"].to_list() == [record["expected"] for record in records]
    assert places(path) == [f"record {n}" for n in range(1, 33)]


def test_a_lone_record_and_an_empty_array(tmp_path):
    assert table(saved(tmp_path, lines(RECORDS[:1]))).rows() == ROWS[:1]
    assert table(saved(tmp_path, '{"expected": "a", "x": [{}]}', "one.jsonl")).rows() == [("a",)]
    assert [batch.frame.height for batch in batches(saved(tmp_path, "[ ]"))] == [0]


@pytest.mark.parametrize("seed", range(10))
def test_rows_and_places_hold_across_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(chunks, "BLOCK_BYTES", rng.randint(3, 90))
    monkeypatch.setattr(limits, "RECORD_BYTES", 300)
    labels = ["".join(rng.choices('\\"[]{},é\n', k=rng.randint(1, 5))) for _ in range(20)]
    records = [{"x": [label] * rng.randint(0, 2), "expected": label} for label in labels]
    array = '{"rows": [\n' + ",\n".join(map(json.dumps, records)) + "]}"
    assert table(saved(tmp_path, array))["expected"].to_list() == labels
    assert places(saved(tmp_path, array)) == [f"record {n}" for n in range(1, 21)]
    spaced = saved(tmp_path, lines(records).replace("\n", "\n\n"))
    assert table(spaced)["expected"].to_list() == labels
    assert places(spaced) == [f"line {n}" for n in range(1, 40, 2)]


def test_records_and_documents_as_python_values(tmp_path):
    assert list(read_json_lines(saved(tmp_path, '{"a": 1}\n\n[2]'), request())) == [(1, {"a": 1}), (3, [2])]
    assert read_json(saved(tmp_path, '{\n"a": 1}'), request()) == {"a": 1}
    with pytest.raises(RefusalError, match=r"^line 2: "):
        read_json(saved(tmp_path, '{\n"a": }'), request())


def test_a_wrapped_array_of_records_that_hold_arrays(tmp_path):
    rows = [record | {"steps": [{"a": 1}, {"a": 2}]} for record in RECORDS]
    assert table(saved(tmp_path, json.dumps({"run": "]", "results": rows, "n": [3]}))).rows() == ROWS
