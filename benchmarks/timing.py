"""Whole processes, timed from outside."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HARN_EVAL = str(Path(sys.executable).with_name("harn-eval"))

# A child starts with its parent's peak memory on record, so a small process does the measuring.
_METER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {usage.ru_maxrss} {os.waitstatus_to_exitcode(status)}")
"""


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float
    code: int
    output: str


def timed(*command: object, allowed: tuple[int, ...] = (0,)) -> Timed:
    # As for a user, Python may keep its bytecode, and the allocator's settings are not those that Polars exported here.
    unset = ("PYTHONDONTWRITEBYTECODE", "_RJEM_MALLOC_CONF")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    with tempfile.NamedTemporaryFile("r") as meter:
        words = [sys.executable, "-S", "-c", _METER, meter.name, *map(str, command)]
        finished = subprocess.run(words, capture_output=True, text=True, env=environment, check=True)
        seconds, peak, code = meter.read().split()
    if int(code) not in allowed:
        raise SystemExit(f"{command[:4]} exited with {code}:\n{finished.stderr}")
    return Timed(float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3), int(code), finished.stdout)
