import polars as pl
import pytest

from harn_eval.refusal import RefusalError
from harn_eval.sheet_code import RowCode, make_codes, restore_rows

NAME = "r1-0123456789ab"


def restored(written, found, shown=()):
    codes = make_codes([NAME] * len(written), pl.DataFrame({"cell": written}), shown)
    sheet = pl.DataFrame({"audit_id": codes, "Cell": found})
    return restore_rows(sheet, "audit_id", lambda row: f"line {row + 2}")["Cell"].to_list()


@pytest.mark.parametrize(
    ("written", "found"),
    [
        *[("4043394159092251234", saved) for saved in ("4.04339E+18", "4,04339415909225E+018", "4043394159092250000")],
        ("4043394159092259", 4043394159092250.0),
        *[("007", 7), ("1.10", "1,1"), ("1.10", "01. Okt"), ("1e3", "1.00E+03"), ("1e3", 1000.0)],
        *[("0.954", "0.95"), ("0.954", "954"), ("95%", "95.00%"), ("true", "WAHR"), ("True", True)],
        *[("2024-01-05T10:11:12Z", "1/5/2024 10:11"), ("SEPT2", "2-Sep"), ("3-4", "4-Mar")],
        *[("+44 (UK)", "'+44 (UK)"), ("a\r\nb ", "a\nb"), ("модель", "??????"), ("NA", None)],
    ],
)
def test_what_a_spreadsheet_does_to_a_cell_is_undone(written, found):
    assert restored([written], [found]) == [written]


@pytest.mark.parametrize(
    ("written", "found"),
    [
        (["cat"], ["dog"]),
        (["true"], ["FALSE"]),
        (["0.95"], ["0.96"]),
        (["1.10", "1.20"], ["1.2", "1.1"]),
        (["1000000000001", "1000000000002"], ["1000000000002", "1000000000001"]),
        (["2024-01-05", "2024-01-06"], ["2024-01-06", "2024-01-05"]),
        (["猫", "犬"], ["犬", "猫"]),
        ([None, "x"], ["x", None]),
    ],
)
def test_a_cell_that_was_corrected_or_moved_is_refused(written, found):
    with pytest.raises(RefusalError, match="line 2: 'Cell' is"):
        restored(written, found)


def test_a_shown_cell_is_checked_by_its_start():
    texts = ["=first " + "word " * 1000, "second " * 1000]
    assert len(make_codes([NAME], pl.DataFrame({"cell": texts[:1]}), ["cell"])[0]) < 100
    assert restored(texts, ["''" + texts[0], texts[1][:500]], ["cell"])[1] == texts[1][:500]
    with pytest.raises(RefusalError, match="also changed in line 3"):
        restored(texts, texts[::-1], ["cell"])


def test_a_damaged_code_or_a_later_version_is_refused():
    code = RowCode(NAME, {"id": "007"}).encode()
    assert RowCode.decode(code).cells == {"id": "007"}
    for damaged in (code[:-3], code.lower(), code.replace("r1-", "r2-"), code.replace(".v2.", ".v3.")):
        with pytest.raises(RefusalError, match="its audit_id has been changed, or a later version"):
            restore_rows(pl.DataFrame({"audit_id": [damaged]}), "audit_id", str)
