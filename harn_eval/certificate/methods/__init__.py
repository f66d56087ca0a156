"""The ways to make many thresholds hold together. Each has its wording in templates/methods/."""

from harn_eval.certificate.methods.base import Method
from harn_eval.certificate.methods.bonferroni import Bonferroni
from harn_eval.certificate.methods.sequential import Sequential
from harn_eval.certificate.methods.staircase import Staircase
from harn_eval.study.keys import Study

_METHODS: dict[str, type[Method]] = {"bonferroni": Bonferroni, "staircase": Staircase, "sequential": Sequential}
# The method to point to when labelling from the top would take long.
FEWEST_LABELS = "sequential"


def method_of(study: Study) -> type[Method]:
    return _METHODS[study.method]
