"""A large file that is loaded whole is refused by its first rows. A preview never changes what a good file gives."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from input_reading import refused, report

from harn_eval import limits
from harn_eval.formats import npz, xlsx, xlsx_archive
from harn_eval.formats.json import document, shortened
from harn_eval.formats.json.shortened import keep_first_items

ROWS = 3000
RANDOM = np.random.default_rng(0)
PROBABILITY = RANDOM.beta(0.7, 0.7, ROWS).round(6)
TABLE = pd.DataFrame(
    {
        "relapsed": (RANDOM.random(ROWS) < PROBABILITY).astype(int),
        "p_hat": PROBABILITY,
        "note": [f'said "}},{{" on visit {number}\\' for number in range(ROWS)],
    }
)
NAMED = {"columns.probability": "p_hat", "columns.outcome": "relapsed"}


def write_workbook(table, path):
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        table.to_excel(book, sheet_name="Answers", index=False, startrow=2, startcol=1)
        book.book.add_worksheet("Empty")


def write_with_prefixes(table, path):
    """The Open XML SDK writes `<x:row>`."""
    write_workbook(table, "plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile(path, "w") as prefixed:
        for name in plain.namelist():
            xml = plain.read(name)
            if "sheet1.xml" in name or "sharedStrings" in name:
                xml = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x=")
            prefixed.writestr(name, xml)


def write_json(make):
    return lambda table, path: Path(path).write_text(json.dumps(make(table)))


WRITERS = {
    "sheet.xlsx": write_workbook,
    "prefixed.xlsx": write_with_prefixes,
    "arrays.npz": lambda table, path: np.savez_compressed(path, model="m", **table.to_dict("list")),
    "wrapped.json": write_json(lambda table: {"model": "m", "results": table.to_dict("records"), "seed": [1, 2]}),
    "lists.json": write_json(lambda table: table.to_dict("list")),
    "columns.json": lambda table, path: table.to_json(path),
    "index.json": lambda table, path: table.to_json(path, orient="index"),
    "split.json": lambda table, path: table.to_json(path, orient="split"),
    "table.json": lambda table, path: table.to_json(path, orient="table"),
}


@pytest.fixture(autouse=True)
def small_previews(monkeypatch):
    for module in (npz, xlsx_archive, shortened):
        monkeypatch.setattr(module, "PREVIEW_BYTES", 60_000)
    monkeypatch.setattr(xlsx_archive, "SAMPLE_BYTES", 1000)
    monkeypatch.setattr(shortened, "PARSED_AT_ONCE", 300)


def forbid_whole_reads(monkeypatch):
    for module in (npz, xlsx, document):
        monkeypatch.setattr(module, "read", lambda *_: pytest.fail("the whole file was read"))


@pytest.mark.parametrize("name", WRITERS)
def test_missing_columns_are_refused_with_an_offer_by_the_first_rows_alone(monkeypatch, name):
    WRITERS[name](TABLE, name)
    forbid_whole_reads(monkeypatch)
    refusal = refused(name, "missing_label")
    assert name in refusal.detail and "'note'" in refusal.detail
    assert refusal.choices[0].options == NAMED


@pytest.mark.parametrize("name", WRITERS)
def test_every_row_of_a_previewed_file_counts_once(name):
    WRITERS[name](TABLE, name)
    (group,) = report(name, group_by=[], **NAMED).calibration.groups
    assert group.rows == ROWS
    assert group.accuracy == pytest.approx(((TABLE["p_hat"] >= 0.5) == TABLE["relapsed"]).mean())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_matrix_that_is_stored_by_column_is_previewed_like_one_stored_by_row(monkeypatch, save):
    matrix = np.random.default_rng(1).dirichlet([1, 1, 1], 10_000)
    forbid_whole_reads(monkeypatch)
    refusals = []
    for order in "CF":
        save("a.npz", out=np.asarray(matrix, order=order), gold=np.sqrt(matrix * [1, 2, 3]).argmax(axis=1))
        refusals.append(refused("a.npz", "missing_label"))
    assert refusals[0].choices and refusals[0] == refusals[1]


def test_a_document_over_the_size_limit_is_refused_by_its_first_records(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 150_000)
    WRITERS["wrapped.json"](TABLE, "wrapped.json")
    forbid_whole_reads(monkeypatch)
    assert refused("wrapped.json", "missing_label").choices[0].options == NAMED


def test_the_first_of_many_documents_is_not_taken_for_the_whole(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 150_000)
    rows = [row | {"messages": [{"role": "user"}, {"role": "model"}]} for row in TABLE.to_dict("records")]
    Path("many.json").write_text("".join(json.dumps(row, indent=1) for row in rows))
    assert report("many.json", **NAMED).calibration.groups[0].rows == ROWS


def test_columns_between_long_lists_of_objects_are_found():
    texts = [{"text": f"question {number}"} for number in range(ROWS)]
    Path("lists.json").write_text(json.dumps({"asked": texts, **TABLE.to_dict("list"), "said": texts}))
    assert report("lists.json", **NAMED).calibration.groups[0].rows == ROWS


def test_error_cells_are_counted_in_the_whole_sheet():
    write_workbook(TABLE, "plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("errors.xlsx", "w") as damaged:
        for name in plain.namelist():
            xml = re.sub(rb'<c r="(C5|C2900)">.*?</c>', rb'<c r="\1" t="e"><v>#N/A</v></c>', plain.read(name))
            damaged.writestr(name, xml)
    assert refused("errors.xlsx", "error_cell", **NAMED).rows == 2


def cut(value, most, depth=4):
    if not depth or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [cut(item, most, depth - 1) for item in value[:most]]
    return {key: cut(item, most, depth - 1) for key, item in list(value.items())[:most]}


TEXT = st.text('[]{},"\\:é', max_size=4)
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=30)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(VALUES, st.integers(1, 3), st.sampled_from([None, 1]))
def test_shortening_the_text_equals_shortening_the_value(value, most, indent):
    assert json.loads(keep_first_items(json.dumps(value, indent=indent).encode(), most)) == cut(value, most)
