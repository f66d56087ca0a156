import polars as pl
import pytest

from harn_eval.text import canonicalise, canonicalise_all

SPELLINGS = {
    " item-x": "item-x",
    "item-x\t": "item-x",
    "\u00a0item-x": "item-x",
    "cafe\u0301-12": "caf\u00e9-12",
    "1234567.00": "1234567",
    "0.0": "0",
    "-100.0": "-100",
    "007.0": "007.0",
    "10.50": "10.50",
    "\u0301item": "\u0301item",
    "\u212b \u1100\u1161\0\n.": "\u00c5 \uac00\0\n.",
    "FALSE": "false",
    "": None,
    "v1.05.png": "v1.05.png",
    None: None,
}


@pytest.mark.parametrize("odd", SPELLINGS)
@pytest.mark.parametrize("others", [0, 500])
def test_one_odd_spelling_is_found_among_any_number_of_plain_ids(odd, others):
    ids = [f"item-{number:04}" for number in range(others)]
    assert canonicalise(pl.Series([*ids, odd], dtype=pl.String)).to_list() == [*ids, SPELLINGS[odd]]
    if odd is not None:
        assert canonicalise_all([*ids, odd]) == [*ids, SPELLINGS[odd] or ""]
