"""Each limit is tried in a process of its own, capped in memory and processor time."""

import json
import subprocess
import sys

import pytest
from input_reading import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")

CAPPED = """
import os, resource, sys
os.environ.update(POLARS_MAX_THREADS="2", OPENBLAS_NUM_THREADS="1")
resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from harn_eval.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def capped_refusal(groups, *words):
    write("a.csv", "question_id,correct,confidence", *(f"q{n},1,0.9" for n in range(groups)))
    result = subprocess.run([sys.executable, "-c", CAPPED, "a.csv", *words], capture_output=True, text=True)
    assert result.returncode == 2, result.stderr
    return json.loads(result.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [100_001, 400_000])
def test_too_many_groups(groups):
    refusal = capped_refusal(groups)
    assert refusal["reason"] == "too_many_groups"
    assert "columns.id=question_id" in refusal["detail"]


@pytest.mark.slow
def test_too_large_a_family():
    refusal = capped_refusal(10_001, "group_by=[question_id]", "thresholds=[{start:0.001,stop:1,step:0.001}]")
    assert "10,000,000 tests" in refusal["detail"]
