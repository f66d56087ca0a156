"""Work that overlaps gives what plain work gives, in the same order."""

import subprocess
import sys

import pytest

from harn_eval.threads import map_ahead


def taken(results):
    found = []
    with pytest.raises(ValueError) as raised:
        found.extend(results)
    return found, str(raised.value)


@pytest.mark.parametrize("size", range(7))
def test_results_come_in_order(size):
    assert list(map_ahead(str, iter(range(size)))) == list(map(str, range(size)))


@pytest.mark.parametrize("bad_item", range(7))
@pytest.mark.parametrize("last_item", range(6))
def test_the_earlier_fault_is_raised_after_all_that_came_before_it(bad_item, last_item):
    def items():
        yield from range(last_item)
        raise ValueError("items")

    def work(item):
        if item == bad_item:
            raise ValueError("work")
        return item

    assert taken(map_ahead(work, items())) == taken(map(work, items()))


def test_reading_can_start_before_the_analyses_are_imported():
    program = "import sys, harn_eval.cli.commands; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "polars" in loaded
    assert not {"scipy", "jinja2", "matplotlib", "markdown_it"} & set(loaded)


def test_the_command_leaves_numpys_tools_unloaded_and_usable(process, tmp_path):
    (tmp_path / "answers.csv").write_text("confidence,correct\n0.9,true\n0.6,false\n0.7,true\n")
    at_exit = """
import atexit, sys

@atexit.register
def report():
    print(*(name in sys.modules for name in ("scipy.special", "numpy.f2py", "numpy.testing")))
    print(sys.modules["numpy"].testing.__name__)
"""
    printed, _ = process("answers.csv", "figures=false", before=at_exit).communicate()
    assert printed.decode().splitlines()[-2:] == ["True False False", "numpy.testing"]
