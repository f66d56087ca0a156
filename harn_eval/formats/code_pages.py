"""Notices labels that differ from their answers only because one of two files was read in the wrong code page.

No detector can tell code pages apart on a few short labels, but the other file can.
"""

from collections import Counter

import polars as pl

from harn_eval.refusal import Choice, RefusalError, quoted

# What spreadsheets save in: Windows by region, then the Mac, DOS and Unix.
CODE_PAGES = (
    *("cp1251", "cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874"),
    *("gb18030", "cp932", "cp949", "cp950"),
    *("mac_roman", "cp850", "cp852", "cp866", "koi8_r", "iso8859_2", "iso8859_15", "euc_jp"),
)
MOST_PAIRS = 1000


def refuse_garbled(answers: pl.Series, labels: pl.Series, place: str) -> None:
    """For the answer and the label of each row, where `data.encoding` is not set."""
    pairs = pl.DataFrame({"answer": answers, "label": labels}).cast(pl.String)
    accented = pl.all().str.len_bytes() > pl.all().str.len_chars()
    pairs = pairs.filter(pl.all_horizontal(accented), pl.col("answer") != pl.col("label")).unique(maintain_order=True)
    mended = [
        (page, garbled, meant)
        for pair in pairs.head(MOST_PAIRS).rows()
        for garbled, meant in (pair, pair[::-1])
        for page in CODE_PAGES
        if garbled.encode("cp1252", "replace").decode(page, "replace").strip().casefold() == meant.strip().casefold()
        and garbled.strip().casefold() != meant.strip().casefold()
    ]
    if mended:
        ((page, _),) = Counter(page for page, _, _ in mended).most_common(1)
        garbled, meant = next(texts for own, *texts in mended if own == page)
        detail = f"{place}: {quoted(garbled)} in one file is {quoted(meant)}, as in the other, if it is read as {page}."
        choices = [
            Choice(f"the file that is not UTF-8 is {page}", {"data.encoding": page}),
            Choice("the two really differ", {"data.encoding": "cp1252"}),
        ]
        raise RefusalError("invalid_encoding", detail, choices=choices)
