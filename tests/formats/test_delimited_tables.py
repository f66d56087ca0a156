import csv
import gzip
import io
import random

import pytest
from table_reading import NAMES, ROWS, batches, places, refusal, request, saved, table

from harn_eval.formats import chunks
from harn_eval.formats.chunks import zstd

HEADER = "expected,predicted,confidence\n"
BODY = "cat,cat,0.9\ndog,café,0.25\n007,NA,1\n"
CLEAN = HEADER + BODY
RAW = CLEAN.encode()

SAME_TABLE = {
    "clean": CLEAN,
    "no final line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n \n"),
    "rows of separators": CLEAN.replace("\n", '\n,,\n"","",""\n,,,,\n'),
    "titles": 'Results; March, final\n"Run ""7""",,\nmodel,gpt\nseed,42\n\n' + CLEAN,
    "a table of metadata": "model,date\ngpt,today\n\n" + CLEAN,
    "comment naming the columns": "# expected,predicted,confidence\n" + CLEAN,
    "header as a comment": "# " + CLEAN,
    "spaces": CLEAN.replace(",", ", "),
    "spaces around quotes": HEADER + '"cat", "cat" , "0.9"\n "dog","café",0.25\n007,NA,1\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": HEADER + BODY.replace("\n", ",,\n"),
    "trailing separators on the header": HEADER.replace("\n", ",,\n") + BODY,
    "offset": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip members": gzip.compress(RAW[:40]) + gzip.compress(RAW[40:]),
    "zstd frames": zstd.compress(RAW[:40]) + zstd.compress(RAW[40:]),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_saved_forms_give_the_same_rows(tmp_path, form):
    rows = table(saved(tmp_path, SAME_TABLE[form])).select(NAMES).rows()
    assert [tuple(map(str.strip, row)) for row in rows] == ROWS


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ('5" nail,x,1\na,b,1\n6" nail,"y, z",1\n', [('5" nail', "x"), ("a", "b"), ('6" nail', "y, z")]),
        ('"Hi" he said,"a\nb",1\n', [('"Hi" he said', "a\nb")]),
        ('a,"one, two\nthree, four",1\n', [("a", "one, two\nthree, four")]),
        ('x^2,"",1\n, b ,1\n', [("x^2", None), (None, " b ")]),
        ("#1,null,\n", [("#1", "null")]),
        ('",",,\n,,\n,"""",\n', [(",", None), (None, '"')]),
    ],
)
def test_cells_are_left_as_written(tmp_path, body, rows):
    assert table(saved(tmp_path, HEADER + body)).select(NAMES[:2]).rows() == rows


def test_decimal_commas_do_not_pass_for_separators(tmp_path):
    assert table(saved(tmp_path, "a;b\n0,5;0,9\n0,1;0,2\n")).rows() == [("0,5", "0,9"), ("0,1", "0,2")]


def test_a_single_column_has_no_separator_to_detect(tmp_path):
    assert table(saved(tmp_path, "expected\na;b\nc;d\n")).rows() == [("a;b",), ("c;d",)]


@pytest.mark.parametrize(
    ("rest", "cause", "count"),
    [
        ("a,b\nc,d,1\ne\n", "2 cells", 2),
        ("a,b,0,9\nc,d,1\n", "4 cells", 1),
        ("a,b,0,9", "4 cells", 1),
        ("a,b,0.9,\nc,d,1\n", "4 cells", 1),
        ("a,b", "cut short", 1),
        ('a,"b', "not closed", 1),
        ('a,"b,0.9\nc,"d",1\n', "not closed", 1),
        ('a,"b,0.9\nc,d,1\ne,f",1\n', "each look like a whole row", 1),
        ('a,",0.9\nc,",1\n', "each look like a whole row", 1),
        ('"a,b,0.9\nc,d",1\n', "A quote joins", 1),
    ],
)
def test_malformed_rows_are_refused_at_their_line(tmp_path, rest, cause, count):
    error = refusal(saved(tmp_path, "Title\n" + HEADER + '\n"x\ny",z,1\n' + BODY + rest))
    assert (error.reason, error.rows) == ("malformed_row", count)
    assert error.detail.startswith("line 9: ") and cause in error.detail


@pytest.mark.parametrize("rest", ["a,b\n", "a,b\nc,d,1,\n", "a,b\nc,d,,\n", 'a,b\n"c,d",e,\n'])
def test_a_short_row_is_refused_among_blank_last_cells(tmp_path, rest):
    """A separator too many in a later row, or in a cell, must not make up for the one that it lacks."""
    error = refusal(saved(tmp_path, HEADER + "cat,dog,\n" * 3 + BODY + rest))
    assert error.reason == "malformed_row" and error.detail.startswith("line 8: 'a,b' has 2 cells")


def test_a_decimal_comma_cannot_hide_in_a_trailing_separator(tmp_path):
    assert refusal(saved(tmp_path, HEADER + "a,b,1,\nc,d,1,\ne,f,0,9\n")).detail.startswith("line 4: ")
    assert refusal(saved(tmp_path, HEADER + "a,b,0,9\nc,d,0,8\n")).rows == 2


def test_rows_are_never_taken_for_titles(tmp_path):
    assert "header is below" in refusal(saved(tmp_path, "a,b,0.5\n" + CLEAN)).detail
    second = "expected,predicted,confidence,backend\na,b,1,m\n"
    assert refusal(saved(tmp_path, CLEAN + second)).detail.startswith("line 5: ")


def test_duplicate_headers_matter_only_when_wanted(tmp_path):
    assert refusal(saved(tmp_path, "expected,Expected ,confidence\na,b,1\n")).reason == "duplicate_column"
    assert table(saved(tmp_path, "note,note,confidence\na,b,1\n")).rows() == [("a", "b", "1")]


@pytest.mark.parametrize("content", [HEADER, HEADER.rstrip(), HEADER + "\n,,\n"])
def test_a_header_alone_is_one_empty_batch(tmp_path, content):
    (batch,) = batches(saved(tmp_path, content))
    assert (batch.frame.columns, batch.frame.height) == (NAMES, 0)


@pytest.mark.parametrize("content", ["", "\n \n", ",,\n", b"\xef\xbb\xbf", gzip.compress(b"", mtime=0)])
def test_an_empty_file_is_refused(tmp_path, content):
    assert refusal(saved(tmp_path, content)).reason == "empty_corpus"


def test_utf16_with_no_mark_must_be_declared(tmp_path):
    path = saved(tmp_path, CLEAN.encode("utf-16-le"))
    assert [choice.overrides for choice in refusal(path).choices] == [{"data.encoding": "utf-16-le"}]
    assert table(path, encoding="utf-16-le").rows() == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("block_bytes", range(200, 212))
def test_the_first_accent_may_come_late_and_at_the_end_of_a_block(tmp_path, monkeypatch, encoding, block_bytes):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", block_bytes)
    path = saved(tmp_path, (HEADER + "a,b,0.5\n" * 47 + "€ – x,très,1\n").encode(encoding))
    assert table(path, encoding="cp1252").row(-1) == ("€ – x", "très", "1")


def test_text_that_is_not_unicode_is_refused_with_a_command_that_reads_it(tmp_path):
    path = saved(tmp_path, CLEAN.encode("cp1252"))
    error = refusal(path)
    assert error.detail.startswith("line 3: byte 0xe9 is not utf-8")
    assert [choice.overrides for choice in error.choices] == [{"data.encoding": "cp1252"}]
    assert table(path, encoding="cp1252").rows() == ROWS


@pytest.mark.parametrize("declared", ["cp1251", "cp1252", "gbk", "utf-16-le", "iso2022_jp"])
def test_a_declared_encoding_does_not_garble_unicode(tmp_path, declared):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert table(saved(tmp_path, CLEAN.encode(encoding)), encoding=declared).rows() == ROWS


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "iso2022_jp", "cp1251", "cp500"])
def test_other_encodings_are_read_once_declared(tmp_path, encoding):
    label = {"cp1251": "кот", "cp500": "é"}.get(encoding, "退品")
    assert table(saved(tmp_path, f"{HEADER}{label},b,1\n".encode(encoding)), encoding=encoding).row(0)[0] == label


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["Ã©", "§¶±", "猫", "😀", "\x1b[0mü"])
@pytest.mark.parametrize("padding", range(4))
def test_unicode_is_never_taken_for_a_code_page(tmp_path, encoding, label, padding):
    path = saved(tmp_path, f"{HEADER}a{'a' * padding},{label},1\n".encode(encoding))
    assert table(path)["predicted"].to_list() == [label]


def test_empty_cells_and_rows_of_another_width(tmp_path):
    assert table(saved(tmp_path, HEADER + " a,,1\n,é,\n")).rows() == [(" a", None, "1"), (None, "é", None)]
    assert refusal(saved(tmp_path, HEADER + "a,b,1\na,b,1\na,b\na,b,1,2\n")).rows == 2


def test_a_last_row_with_no_line_end_counts_for_the_layout(tmp_path):
    assert table(saved(tmp_path, HEADER + "a,b,1,")).rows() == [("a", "b", "1")]


def test_a_letter_is_no_separator(tmp_path):
    assert refusal(saved(tmp_path, CLEAN), separator="c").reason == "invalid_options"


def test_a_declared_encoding_is_used_and_checked(tmp_path):
    path = saved(tmp_path, (HEADER + "кот,пёс,1\n").encode("cp1251"))
    assert table(path, encoding="cp1251").row(0) == ("кот", "пёс", "1")
    assert refusal(path, encoding="utf-8").detail.startswith("line 2: ")
    assert refusal(path, encoding="base64").reason == "invalid_options"


def test_mixed_encodings_are_refused(tmp_path):
    error = refusal(saved(tmp_path, RAW + "café,x,1\n".encode("cp1252")))
    assert error.reason == "invalid_encoding" and error.detail.startswith("line 5: ")


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_every_cut_of_an_archive_is_refused(tmp_path, compress):
    whole = compress(RAW)
    assert {refusal(saved(tmp_path, whole[:size])).reason for size in range(4, len(whole))} == {"damaged_file"}


@pytest.mark.parametrize("content", [RAW, gzip.compress(RAW, mtime=0), zstd.compress(RAW)])
def test_progress_adds_up_to_the_size_of_the_file(tmp_path, content):
    steps = []
    batches(saved(tmp_path, content), advance=steps.append)
    assert sum(steps) == len(content)


def test_a_late_fault_has_its_line(tmp_path):
    path = saved(tmp_path, HEADER + "cat,dog,0.5\n" * 899_999 + "cat,dog,0,5\n" + "cat,dog,0.5\n" * 100_000)
    assert refusal(path).detail.startswith("line 900001: ")


@pytest.mark.parametrize("seed", range(20))
def test_rows_and_lines_agree_with_the_csv_module_across_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(chunks, "BLOCK_BYTES", rng.randint(5, 200))
    text, rows, lines = io.StringIO(), [], []
    writer = csv.writer(text, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    writer.writerow(NAMES)
    for _ in range(60):
        text.write(rng.choice(["", "", "", "\n", ",,\n"]))
        cells = ["".join(rng.choices(["a", "é", '"', ", ", "\n", "x^"], k=rng.randint(0, 3))) for _ in "12"]
        rows.append((*(cell or None for cell in cells), "1"))
        lines.append(f"line {text.getvalue().count(chr(10)) + 1}")
        writer.writerow(rows[-1])
    path = saved(tmp_path, text.getvalue())
    assert table(path).rows() == rows
    assert places(path) == lines


@pytest.mark.parametrize("cell", ["x^", "x\x01", "xڀ", "\ufeffa", "#a"])
def test_a_block_may_start_like_an_archive_or_a_byte_order_mark(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 400)
    assert table(saved(tmp_path, HEADER + f"{cell},b,1\n" * 200)).rows() == [(cell, "b", "1")] * 200


def test_the_chunks_of_a_plain_file_end_with_its_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 16_001)
    text = (HEADER + "cat,dog,0.5\n" * 5000).encode()
    read = list(chunks.read_chunks(saved(tmp_path, text)))
    assert b"".join(read) == text and len(read) > 4 and all(chunk.endswith(b"\n") for chunk in read)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("seed", range(20))
def test_text_agrees_with_pythons_text_mode_across_chunks(tmp_path, seed, compress):
    rng = random.Random(seed)
    ends = rng.choice([["\r\n"], ["\n", "\r\n"], ["\n", "\r\n", "\r"]])
    content = "".join(rng.choices(["a", "é", "’", "😀", *ends], k=300)).encode()
    read = chunks.read_text(saved(tmp_path, compress(content)), request(), rng.randint(1, 40))
    assert b"".join(read).decode() == io.TextIOWrapper(io.BytesIO(content), "utf-8").read()


@pytest.mark.parametrize("bad", [b"\xff", b"\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_a_byte_that_python_cannot_decode_is_refused_among_accents(tmp_path, bad):
    error = refusal(saved(tmp_path, RAW + b"dog,a" + bad + b",0.5\n"))
    assert error.reason == "invalid_encoding" and error.detail.startswith(f"line 5: byte {bad[0]:#x} ")
