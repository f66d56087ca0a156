import polars as pl
import pytest

from harn_eval.formats.batch import Batch
from harn_eval.refusal import RefusalError
from harn_eval.rows.cells import CellReader
from harn_eval.rows.parse import parse_rows
from harn_eval.rows.spec import ReadSpec
from harn_eval.study.options import study_from


def graded(table, **options):
    study = study_from(options | {"columns": {"credit": "grade"} | options.get("columns", {})})
    batch = Batch(pl.DataFrame(table).with_columns(confidence=0.5), str)
    parsed = parse_rows(CellReader(batch, ReadSpec.of_answers(study)))
    parsed.cells.raise_first_fault()
    return parsed.frame, parsed.roles


@pytest.mark.parametrize(
    ("grades", "span", "shortfalls"),
    [
        ([1, 0.93, 0], [0, 1], [0, 0.07, 1]),
        (["100.00000000000004", "85%", "0"], [0, 100], [0, 0.15, 1]),
        ([5, 4, 1], [1, 5], [0, 0.25, 1]),
        ([0, 0.3, 1], [1, 0], [0, 0.3, 1]),
    ],
)
def test_the_shortfall_is_on_a_scale_from_0_to_1(grades, span, shortfalls):
    rows, roles = graded({"grade": list(map(str, grades))}, credit_range=span)
    assert rows["shortfall"].to_list() == shortfalls
    assert rows["wrong"].to_list() == [False, True, True]
    assert not roles.has_verdicts


@pytest.mark.parametrize(("grade", "cause"), [("1.2", "outside credit_range"), ("x", "finite"), (None, "no label")])
def test_a_bad_grade_is_refused(grade, cause):
    with pytest.raises(RefusalError, match=cause):
        graded({"grade": ["1", grade]})


def test_an_ungraded_row_falls_wholly_short_and_an_abstention_has_no_shortfall():
    rows, roles = graded({"grade": [0.5, None, None], "abstained": [0, 0, 1]}, data={"unlabelled": "pending"})
    assert rows["shortfall"].to_list() == [0.5, 1, None]
    assert roles.label_role == "credit"


def test_text_beside_a_grade_is_compared_only_when_asked():
    columns = {"grade": [1.0, 0.5], "expected": ["a cat", "b"], "predicted": ["the cat", "b"]}
    assert graded(columns)[0]["wrong"].to_list() == [False, True]
    assert graded(columns, columns={"expected": "expected"})[0]["wrong"].to_list() == [True, False]
    rows, roles = graded({"grade": [1.0, 0.5], "correct": [1, 1]})
    assert roles.has_verdicts
    assert not rows["wrong"].any()
