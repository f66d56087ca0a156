"""Each limit is tried in a process of its own, capped in memory and processor time."""

import io
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from table_reading import saved

from harn_eval import limits
from harn_eval.formats.chunks import zstd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")

CAPPED_READ = """
import os, resource, sys
os.environ.update(POLARS_MAX_THREADS="2", OPENBLAS_NUM_THREADS="1")
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from pathlib import Path
from harn_eval.refusal import RefusalError
from harn_eval.formats.batch import Request
from harn_eval.formats.readers import read_file
from harn_eval.study.options import get_defaults
from harn_eval.formats.batch import ReaderOptions
request = Request(ReaderOptions(), frozenset("ab"))
try:
    for batch in read_file(Path(sys.argv[1]), request):
        pass
except RefusalError as error:
    print(error.reason, error.detail)
"""


def capped_refusal(path):
    result = subprocess.run([sys.executable, "-c", CAPPED_READ, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def endless(start, filler):
    """An archive that unpacks to `start` and 4 GiB of `filler`."""
    return zstd.compress(start) + zstd.compress(filler * ((16 << 20) // len(filler))) * 256


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "filler", "expected"),
    [
        (b"a,b\n1,2\n", b"x", "record_too_large line 3"),
        (b'a,b\n1,2\n"', b"some text\n", "record_too_large line 3"),
        (b'{"a": 1}\n{"a": "', b"x", "record_too_large line 2"),
        (b'[{"a": 1},\n{"a": "', b"x", "record_too_large line 2"),
        (b'{"a": "', b"x", "record_too_large line 1"),
        (b'[\n{"a": ', b"[", "nesting_too_deep line 2"),
    ],
)
def test_endless_records(tmp_path, start, filler, expected):
    assert capped_refusal(saved(tmp_path, endless(start, filler))).startswith(expected)


def test_deep_json_lines(tmp_path):
    path = saved(tmp_path, '{"a": 1}\n{"a": ' + "[" * 10**6 + "]" * 10**6 + "}\n")
    assert capped_refusal(path).startswith("nesting_too_deep line 2")


def test_a_workbook_that_unpacks_too_far(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w") as package:
        package.writestr("xl/workbook.xml", "<workbook/>")
        package.infolist()[0].file_size = limits.WORKBOOK_BYTES + 1
    assert capped_refusal(tmp_path / "big.xlsx").startswith("workbook_too_large")


def test_a_sheet_with_a_cell_in_the_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "a"
    book.save(file := io.BytesIO())
    assert capped_refusal(saved(tmp_path, file.getvalue())).startswith("workbook_too_large")
