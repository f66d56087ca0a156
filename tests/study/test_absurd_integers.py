"""A number that no study could mean is refused by its key, before it can overflow anything."""

import pytest

from harn_eval.refusal import RefusalError
from harn_eval.study.options import study_from
from harn_eval.study.tags import flatten

DEFAULTS = flatten(study_from().model_dump())
NUMBERS = [key for key, value in DEFAULTS.items() if type(value) in (int, float)]
UNSET_NUMBERS = ["data.label_batch", "clusters.max_rows", "review.cost", "gate.min_coverage"]


@pytest.mark.parametrize("key", NUMBERS + UNSET_NUMBERS)
@pytest.mark.parametrize("value", [10**40, -(10**40), 10**400, "9" * 5000], ids=["large", "negative", "huge", "text"])
def test_it_is_refused(key, value):
    with pytest.raises(RefusalError, match=key):
        study_from({key: value})


def test_it_is_refused_on_the_command_line(cli, answers):
    assert "data.label_batch" in cli(answers, "data.label_batch=99999999999999999999").refusal["detail"]


@pytest.mark.parametrize("key", ["seed", "data.label_batch", "clusters.max_rows", "bars.min_rows"])
def test_the_largest_value_runs(cli, save, key):
    rows = [{"id": n, "cluster": n // 2, "confidence": 0.9, "correct": None if n % 3 else 1} for n in range(60)]
    value = 2**128 - 1 if key == "seed" else 10**12
    assert cli(save("rows.csv", rows), "data.unlabelled=pending", f"{key}={value}").code == 0
