import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_answers import evaluated

STUDY = ("answers.csv", "method=sequential", "show=[text]", "data.label_batch=100")
SECRET = "Café secret"


@pytest.fixture(params=["id", "position"])
def answers(request):
    rows = pl.DataFrame(
        {"id": [f"q{n}" for n in range(1000)], "confidence": 0.9, "text": f"={SECRET};\n\x1b[2J\u202e!"}
    )
    rows = rows if request.param == "id" else rows.drop("id")
    rows.write_csv("answers.csv")
    return rows


def sheet_of(run):
    return pl.read_csv(run.folder / "label_next.csv", infer_schema=False)


def test_shown_columns_are_safe_text_in_the_sheet_and_nowhere_else(cli, answers):
    run = cli(*STUDY)
    assert sheet_of(run).columns[1:] == ["confidence", "pool_check", "text", "correct"]
    assert set(sheet_of(run)["text"]) == {f"'={SECRET}; [2J !"}
    assert [path.name for path in run.folder.iterdir() if b"secret" in path.read_bytes()] == ["label_next.csv"]
    assert "text" not in pl.read_parquet(run.folder / "tally.parquet").columns
    assert re.search(r"about 1\d\d for 100% coverage", run.stdout)
    assert "text" not in sheet_of(cli("answers.csv", "method=sequential")).columns
    assert "'txet'" in cli(*STUDY, "show=[txet]").refusal["detail"]


def test_labelling_from_the_top_shows_columns_too():
    rows = {"id": range(300), "confidence": [0.9] * 300, "pages": range(300)}
    sheet = evaluated(rows, data={"unlabelled": "pending"}, show=["pages", "id"]).label_next()
    assert sheet.columns == ["id", "confidence", "pool_check", "pages", "correct"]
    assert sheet["pages"].equals(sheet["id"])


def test_a_shown_answer_is_never_read_back_as_its_label(cli):
    pl.DataFrame({"id": range(1000), "confidence": 0.9, "label": "cat"}).write_csv("answers.csv")
    study = (*STUDY, "columns.predicted=label", "show=[label]")
    sheet = sheet_of(cli(*study))
    assert sheet.columns[-2:] == ["label (shown)", "expected"]
    sheet.write_csv("blank.csv")
    assert cli(*study, "data.labels=blank.csv").report["labelling"]["groups"][0]["labelled"] == 0


def as_excel_saves_it(sheet, name):
    sheet = sheet.with_columns(pl.col("confidence").str.replace(".", ",", literal=True))
    Path(name).write_bytes(sheet.write_csv(separator=";", line_terminator="\r\n").encode("cp1252"))


@pytest.mark.slow
@pytest.mark.parametrize(("save", "name"), [(as_excel_saves_it, "1.csv"), (pl.DataFrame.write_excel, "1.xlsx")])
def test_a_sheet_comes_back_half_filled_and_reordered_and_the_run_verifies(cli, answers, save, name):
    first = sheet_of(cli(*STUDY))
    save(
        first.with_columns(correct=pl.when(pl.Series(np.arange(len(first)) < 50)).then(pl.lit("TRUE"))).reverse(), name
    )
    second = sheet_of(cli(*STUDY, f"data.labels={name}", "data.encoding=cp1252"))
    assert second.equals(first[50:])
    second.with_columns(correct=pl.lit("yes")).write_csv("2.csv")
    run = cli(*STUDY, f"data.labels=[{name},2.csv]", "data.encoding=cp1252")
    assert run.report["served"][0]["threshold"] == 0.9 and "Labels: more cannot help." in run.stdout
    assert cli("mode=verify", f"run={run.folder}").code == 0
    assert cli(run.folder / "tally.parquet", "method=sequential").report["served"] == run.report["served"]


def test_rows_added_between_rounds_are_refused(cli, answers):
    sheet_of(cli(*STUDY)).with_columns(correct=True).write_csv("1.csv")
    pl.concat([answers, answers.head(1).with_columns(pl.col("^id$") + "new")]).write_csv("answers.csv")
    refusal = cli(*STUDY, "data.labels=1.csv").refusal
    assert refusal["reason"] == "changed_pool" and "delete" not in refusal["detail"].lower()


@pytest.mark.parametrize(
    ("name", "as_number"),
    [
        (lambda n: f"{n:05}", lambda text: str(int(text))),
        (lambda n: str(10**18 + 977 * n), lambda text: f"{int(text):.5E}".replace(".", ",")),
        (lambda n: str(10**15 + n), lambda text: text[:15] + "0"),
    ],
)
def test_ids_that_a_spreadsheet_took_for_numbers_still_name_their_rows(cli, name, as_number):
    pl.DataFrame({"id": list(map(name, range(1000))), "confidence": 0.9, "text": "a"}).write_csv("answers.csv")
    sheet = sheet_of(cli(*STUDY)).with_columns(correct=True)
    sheet.with_columns(id=pl.Series(list(map(as_number, sheet["id"])))).write_csv("1.csv")
    report = cli(*STUDY, "data.labels=1.csv").report
    assert report["selective_risk"]["groups"][0]["labelled"] == 88 and report["served"][0]["threshold"] == 0.9
