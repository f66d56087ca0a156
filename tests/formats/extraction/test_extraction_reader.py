import itertools
import random

import polars as pl
import pytest

from harn_eval.formats.batch import STATUS
from harn_eval.formats.extraction import results as extraction
from harn_eval.refusal import RefusalError


def inline(value, confidence=0.9):
    if isinstance(value, dict):
        return {key: inline(item, confidence) for key, item in value.items()}
    if isinstance(value, list):
        return [inline(item, confidence) for item in value]
    return {"_value": value, "_confidence": confidence}


def line(sku, price):
    return {"sku": sku, "price": price}


@pytest.fixture
def join(save_records, rows_of, tmp_path):
    """Sorted (field, outcome, confidence), where the outcome is right, wrong or a status."""

    def cells(result, truth, **data):
        save_records("truth/doc.json", truth)
        frame = rows_of(extraction, save_records("arm/doc.json", result), truth=tmp_path / "truth", **data)
        rows = frame.select("field", "correct", STATUS, "confidence").rows()
        return sorted((field, status or ("right" if ok else "wrong"), p) for field, ok, status, p in rows)

    return cells


def test_the_two_layouts_agree(join):
    truth = {"name": "Ada", "confidence": "high", "total": 5, "note": "x", "lines": [line("A", 1)]}
    values = {"name": "Ada", "confidence": "low", "note": "x", "lines": [line("A", 1)]}
    sure = {"confidence": 0.9}
    trees = [{"name": sure, "confidence": sure}, {"lines": [line(sure, sure)]}]
    expected = [
        ("confidence", "wrong", 0.9),
        ("lines.price", "right", 0.9),
        ("lines.sku", "right", 0.9),
        ("name", "right", 0.9),
        ("note", "unscored", None),
        ("total", "not_extracted", None),
    ]
    parallel = {"inference_result": values, "explainability_info": trees}
    assert join(parallel, {"inference_result": truth}, row_key="sku") == expected
    assert join(inline(values) | {"note": "x"}, truth, row_key="sku") == expected


def test_reordered_missing_and_extra_rows(join):
    truth = {"lines": [line("A", 1), line("B", 2), line("C", 3)]}
    rows = [inline(line("B", 2), 0.1), inline(line("Z", 3), 0.2), inline(line("A", 9), 0.3)]
    for order in itertools.permutations(rows):
        assert join({"lines": order}, truth, row_key="sku") == [
            ("lines.price", "not_extracted", None),
            ("lines.price", "right", 0.1),
            ("lines.price", "wrong", 0.2),
            ("lines.price", "wrong", 0.3),
            ("lines.sku", "not_extracted", None),
            ("lines.sku", "right", 0.1),
            ("lines.sku", "right", 0.3),
            ("lines.sku", "wrong", 0.2),
        ]


@pytest.mark.parametrize("seed", range(20))
def test_duplicates_score_as_the_worst_pairing_at_every_threshold(join, seed):
    rng = random.Random(seed)
    owed = rng.choice([1, 2])
    copies = [(rng.choice([1, 1, 2]), rng.choice([0.2, 0.5, 0.8])) for _ in range(4)]
    rows = [inline(line("A", price), confidence) for price, confidence in copies]
    truth = {"lines": [line("A", 1)] * owed}
    cells = join({"lines": rows}, truth, row_key="sku")
    assert cells == join({"lines": rows[::-1]}, truth, row_key="sku")
    for threshold in (0.2, 0.5, 0.8):
        worst = max(
            sum(p >= threshold and (price != 1 or i not in paired) for i, (price, p) in enumerate(copies))
            for paired in itertools.combinations(range(4), owed)
        )
        assert worst == sum(cell[:2] == ("lines.price", "wrong") and cell[2] >= threshold for cell in cells)


def test_a_duplicate_does_not_miss_a_cell_twice(join):
    cells = join(inline({"lines": [{"sku": "A"}] * 2}), {"lines": [line("A", 1)]}, row_key="sku")
    assert [outcome for _, outcome, _ in cells] == ["not_extracted", "right", "wrong"]


def test_nested_lists_match_within_their_own_row(join):
    def orders(*pairs):
        return {"orders": [{"number": number, "lines": lines} for number, lines in pairs]}

    truth = orders((1, [line("A", 1), line("B", 2)]), (2, [line("A", 5)]))
    result = inline(orders(("2", [line("A", 1)]), ("1", [line("B", 2), line("A", 1)])))
    cells = join(result, truth, row_key=["number", "sku"])
    assert len(cells) == 8
    assert [cell for cell in cells if cell[1] != "right"] == [("orders.lines.price", "wrong", 0.9)]


def test_rows_match_by_tag_and_plain_items_by_value(join):
    truth = {"rows": [{"text": "SEQ1 tea", "n": 1}, {"text": "SEQ2 jam", "n": 2}], "tags": ["a", "b"]}
    result = {"rows": [{"text": "SEQ2 jam", "n": 2}, {"text": "tee SEQ1", "n": 1}], "tags": ["c", "a"]}
    cells = join(inline(result), truth, row_tag=r"SEQ\d+")
    assert [cell[:2] for cell in cells if cell[1] != "right"] == [
        ("rows.text", "wrong"),
        ("tags", "not_extracted"),
        ("tags", "wrong"),
    ]


def test_confidences_of_another_length_are_not_assigned(join):
    values = {"a": 1, "tags": ["x", "y"]}
    trees = [{"a": {"confidence": 1}, "tags": [{"confidence": 1}]}]
    cells = join({"inference_result": values, "explainability_info": trees}, values)
    assert [outcome for _, outcome, _ in cells] == ["right", "unscored", "unscored"]


@pytest.mark.parametrize(
    ("extracted", "truth", "data", "outcome"),
    [
        ("$1,234.50", 1234.5, {}, "right"),
        ("-$5", -5, {}, "right"),
        ("12.50", "12.5", {}, "right"),
        ("€5", "$5", {}, "wrong"),
        ("1,234", 1234, {}, "wrong"),
        ("007", 7, {}, "wrong"),
        ("12345678901234567891", 12345678901234567890, {}, "wrong"),
        (True, 1, {}, "wrong"),
        ("TRUE", True, {}, "right"),
        (" cafe\u0301  bar", "café bar", {}, "right"),
        ("ADA", "Ada", {"label_case": "ignore"}, "right"),
        ("ADA", "Ada", {"label_case": "exact"}, "wrong"),
        ("March 5, 2024", "2024-03-05", {}, "right"),
        ("13/02/2024", "2024-02-13", {}, "right"),
        ("01/02/2024", "2024-02-01", {"date_order": "dmy"}, "right"),
        ("01/02/2024", "2024-02-01", {"date_order": "mdy"}, "wrong"),
        ("01/02/2024", "02/01/2024", {}, "wrong"),
        ("March 2024", "2024-03-01", {}, "wrong"),
        ("", None, {}, "right"),
        (None, "x", {}, "wrong"),
        ("x", None, {}, "wrong"),
    ],
)
def test_values(join, extracted, truth, data, outcome):
    assert join(inline({"a": extracted}), {"a": truth}, **data) == [("a", outcome, 0.9)]


def test_a_field_that_the_truth_lacks_never_counts_as_right(join):
    assert join(inline({"a": 1, "b": None}), {}) == [("a", "wrong", 0.9), ("b", "unjudged", None)]


@pytest.mark.parametrize(
    ("extracted", "truth", "data", "message"),
    [
        ([line("A", 1)], [line("A", 1)], {}, "list 'a'.*data.row_key.*data.row_tag"),
        ([line("A", 1)], [line("A", 1), line("A", 2)], {"row_key": "sku"}, "share the key 'A'"),
        ([line("a", 1)], [line("A", 1)], {"row_key": "sku"}, "data.label_case"),
        ([line("01/02/2024", 1)], [line("2024-01-02", 1)], {"row_key": "sku"}, "data.date_order"),
        ("01/02/2024", "2024-02-01", {}, "cell 'a'.*data.date_order"),
        ("ADA", "Ada", {}, "data.label_case"),
        (1, 1, {"row_tag": "("}, "not a regular expression"),
    ],
)
def test_refusals(join, extracted, truth, data, message):
    with pytest.raises(RefusalError, match=message):
        join(inline({"a": extracted}), {"a": truth}, **data)


def test_excluded_documents_are_one_row_each(save_records, rows_of, tmp_path):
    results = {
        "no_truth": inline({"a": 1}),
        "no_confidence": {"inference_result": {"a": 1}, "explainability_info": []},
        "no_joinable_cell": {"inference_result": {}, "explainability_info": [{"b": {"confidence": 1}}]},
        "unread": None,
    }
    for status, result in results.items():
        save_records(f"truth/{status}.json".replace("no_truth", "other"), {"a": 1})
        path = save_records(f"arm/{status}.json", result)
        assert rows_of(extraction, path, truth=tmp_path / "truth")[STATUS].to_list() == [status]
    for content in (b'{"a": {"_val', b"", b"\x1f\x8b\x08", b"[" * 100_000):
        path.write_bytes(content)
        assert rows_of(extraction, path, truth=tmp_path / "truth")[STATUS].to_list() == ["unread"]


def test_bad_truth_is_refused(save_records, rows_of, tmp_path):
    path = save_records("arm/doc.json", inline({"a": 1}))
    with pytest.raises(RefusalError, match=r"data.truth.*not a folder"):
        rows_of(extraction, path, truth=tmp_path / "truth")
    save_records("truth/doc.json").write_text("{")
    with pytest.raises(RefusalError, match=r"truth file .*doc.json: "):
        rows_of(extraction, path, truth=tmp_path / "truth")


@pytest.mark.parametrize(
    ("result", "truth"),
    [
        ("doc/result.json", "doc.json"),
        ("doc.pdf/result.json", "doc/result.json"),
        ("doc.json", "doc.pdf.json"),
        ("doc.pdf/sections/2/result.json", "doc.pdf/sections/2/result.json"),
    ],
)
def test_folder_layouts(save_records, rows_of, ask, tmp_path, result, truth):
    save_records(f"truth/{truth}", {"a": 1})
    path = save_records(f"arm/{result}", {"inference_result": inline({"a": 1}), "class": {"type": "bill"}})
    frame = rows_of(extraction, path, ["class.type"], truth=tmp_path / "truth")
    assert frame.select("folder", "document", "class.type", "correct").rows() == [("arm", "doc", "bill", True)]
    assert not list(extraction.read_absent_documents([path], ask(truth=tmp_path / "truth")))


def test_truth_with_no_result_is_not_extracted(save_records, ask, tmp_path):
    for name in "xyz":
        save_records(f"truth/{name}.json", {"a": 1, "b": None})
    paths = [save_records(name, inline({"a": 1})) for name in ("one/x.json", "one/y.json", "two/x.json")]

    def absent(*wanted):
        batches = extraction.read_absent_documents(paths, ask(wanted, truth=tmp_path / "truth"))
        return pl.concat(batch.frame for batch in batches)

    assert absent().select("document", "field", STATUS).rows() == [("z", "a", "not_extracted")]
    assert absent("folder").select("folder", "document").rows() == [("one", "z"), ("two", "y"), ("two", "z")]


def test_from_files_to_tally(save_records, tallied, tmp_path):
    for name in "xy":
        save_records(f"truth/{name}.json", {"a": 1, "b": 2})
        save_records(f"one/{name}.json", inline({"a": 1, "b": 3}))
    save_records("two/x.json").write_text("{")
    paths = [tmp_path / "one" / "*.json", tmp_path / "two" / "*.json"]
    assert tallied(paths, {"data.truth": tmp_path / "truth", "group_by": "folder"}) == {
        ("one",): {"answered": 4, "wrong": 2},
        ("two",): {"not_extracted": 2, "unread": 1, "wrong": 0},
    }


def test_a_document_with_no_result_is_named_by_its_truth_file(save_records, tallied, tmp_path):
    save_records("truth/a.json", {"total": 1}), save_records("truth/b.json", {"total": 2})
    result = save_records("results/a.json", {"total": {"_value": 1, "_confidence": 0.9}})
    assert tallied([str(result)], {"data.truth": str(tmp_path / "truth"), "group_by": ["file"]}) == {
        ("a.json",): {"answered": 1, "wrong": 0},
        ("b.json",): {"not_extracted": 1, "wrong": 0},
    }


def assessed(value, reason="Clear.", **metadata):
    about = {"confidence": 0.5, "confidence_reason": reason}
    return {"inference_result": {"a": value}, "explainability_info": [{"a": about}], "metadata": metadata}


def test_the_filler_of_a_failed_assessment_is_no_confidence(join):
    assert join(assessed(1, assessment_parsing_succeeded=True), {"a": 1}) == [("a", "right", 0.5)]
    assert join(assessed(1, assessment_parsing_succeeded=False), {"a": 1}) == [(None, "no_confidence", None)]
    partly = assessed(1, "Unable to parse assessment response - default score assigned")
    partly["inference_result"]["b"], partly["explainability_info"][0]["b"] = 2, {"confidence": 0.9}
    assert join(partly, {"a": 1, "b": 2}) == [("a", "unscored", None), ("b", "right", 0.9)]


@pytest.mark.parametrize("named", ["out", "out/**/*.json"])
def test_a_pipelines_whole_bucket(save_records, tallied, tmp_path, named):
    beside = ("pages/1/result", "pages/1/rawText", "summary/summary", "evaluation/results", "sections/1/summary")
    for key, value in (("2024/bill.pdf", 1), ("2025/q1/bill.pdf", 2), ("note.pdf", 3)):
        save_records(f"truth/{key}/sections/1/result.json", {"inference_result": {"a": value}})
        save_records(f"out/{key}/sections/1/result.json", assessed(value))
        for name in beside:
            save_records(f"out/{key}/{name}.json", {"text": "A page."})
    save_records("out/note.pdf/sections/2/result.json", assessed(3))
    save_records("truth/2025/lost.pdf/sections/1/result.json", {"a": 4})
    save_records("out/2025/lost.pdf/pages/1/rawText.json", {"text": "A page."})
    assert tallied(tmp_path / named, {"data.truth": tmp_path / "truth", "group_by": ["folder", "document"]}) == {
        ("out", "2024/bill"): {"answered": 1, "wrong": 0},
        ("out", "2025/lost"): {"not_extracted": 1, "wrong": 0},
        ("out", "2025/q1/bill"): {"answered": 1, "wrong": 0},
        ("out", "note"): {"answered": 2, "wrong": 1},
    }


def test_a_folder_of_results_may_be_named_pages(save_records, tallied, tmp_path):
    for name in "12":
        save_records(f"truth/{name}.json", {"a": 1}), save_records(f"pages/{name}/result.json", assessed(1))
    assert tallied(tmp_path / "pages", {"data.truth": tmp_path / "truth"}) == {(): {"answered": 2, "wrong": 0}}


def test_results_that_match_no_truth_are_refused(save_records, tallied, tmp_path):
    save_records("truth/old/x.pdf/sections/1/result.json", {"a": 1})
    save_records("out/new/x.pdf/sections/1/result.json", assessed(1))
    with pytest.raises(RefusalError, match=r"no result has a truth file.*old/x.pdf"):
        tallied(tmp_path / "out", {"data.truth": tmp_path / "truth"})


def test_a_tally_needs_its_truth_folder_no_more(cli, save_records, tmp_path):
    for name in "xy":
        save_records(f"truth/{name}.json", {"a": 1}), save_records(f"out/{name}.json", assessed(1))
    first = cli("out", "data.truth=truth")
    again = cli(first.folder / "tally.parquet", "data.truth=gone")
    assert again.report["corpus_digest"] == first.report["corpus_digest"]


def test_partitions_are_columns(save_records, tallied, tmp_path):
    save_records("truth/x.json", {"a": 1})
    save_records("out/backend=good/x.json", assessed(1)), save_records("out/backend=bad/x.json", assessed(2))
    counted = tallied(tmp_path / "out", {"data.truth": tmp_path / "truth"})
    assert counted == {("good",): {"answered": 1, "wrong": 0}, ("bad",): {"answered": 1, "wrong": 1}}
