"""The built wheel holds all that a run needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ("harn_eval", "conf", "templates", "examples")


def python(*words, **options):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone, to list the tracked files")
def test_the_wheel_runs_the_example_from_another_folder(tmp_path):
    source, target, elsewhere = tmp_path / "source", tmp_path / "target", tmp_path / "elsewhere"
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    tracked = [Path(name) for name in listing.split("\0") if (ROOT / name).is_file()]
    for path in tracked:
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / path, source / path)
    python("-m", "build", "--wheel", "--outdir", tmp_path, source)
    python(
        "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", target, *tmp_path.glob("*.whl")
    )

    # An editable install would supply a file that the wheel lacks, so look for each.
    shipped = [path for path in tracked if path.parts[0] in SHIPPED]
    homes = {path: target / ("" if path.parts[0] == "harn_eval" else "harn_eval") / path for path in shipped}
    assert [path for path, home in homes.items() if not home.exists()] == []

    elsewhere.mkdir()
    python(target / "bin" / "harn-eval", "output=out", cwd=elsewhere, env=os.environ | {"PYTHONPATH": str(target)})
    assert "target/harn_eval/examples/digits.csv" in (elsewhere / "out" / "study.yaml").read_text()
    assert (elsewhere / "out" / "figures" / "reliability.svg").exists()
