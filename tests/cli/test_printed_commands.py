"""Every override that we print reads back as the value that it was made from."""

import random
import re
import shlex

import pytest

from harn_eval.refusal import as_overrides

PIECES = [*"aB7 ,:=>'\"\\[]{}()$~*.?#é中\n\t", "${x}", "???", "null", "true", "1.10", "007", "A>B", "a,b", "\\${"]


def assert_reads_back(configured, overrides):
    study = configured(*shlex.split(as_overrides(overrides)))
    assert {key: study[key] for key in overrides} == overrides


def test_a_label_and_a_column_with_punctuation(configured):
    assert_reads_back(configured, {"columns.probabilities": {"A>B": "p", "B>A": "a,b"}, "group_by": ["a,b", "c"]})
    assert_reads_back(configured, {"data.blank_values": ["???", "a"], "columns.probabilities": {"???": "???"}})
    assert configured("columns.probabilities={A>B:p,B>A:q}")["columns.probabilities"] == {"A>B": "p", "B>A": "q"}


@pytest.mark.parametrize("seed", range(20))
def test_random_names_read_back(configured, seed):
    draw = random.Random(seed)

    def name():
        return "".join(draw.choices(PIECES, k=draw.randint(1, 4)))

    overrides = {
        "columns.confidence": name(),
        "group_by": [name(), name()],
        "columns.probabilities": {name(): name() for _ in range(3)},
        "data.where": {name(): [name()], name(): {"not": [name()]}},
    }
    assert_reads_back(configured, overrides)


def test_the_advice_on_the_page_runs_with_a_comma_in_a_column(cli, save):
    rows = "".join(f"{int(n >= 25)},0.95,{'bad' if n < 100 else 'good'}\n" for n in range(2000))
    answers = save("answers.csv", 'correct,confidence,"a,b"\n' + rows)
    (advice,) = set(re.findall(r"`('group_by=.*?)`", cli(answers, 'slices=["a,b"]').page))
    assert cli(answers, *shlex.split(advice)).report["study"]["group_by"] == ["a,b"]
