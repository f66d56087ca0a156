"""The ways to test many thresholds at one overall level. Each has its wording in templates/methods/."""

from harn_eval.certificate.methods.base import Method
from harn_eval.certificate.methods.bonferroni import Bonferroni
from harn_eval.certificate.methods.sequential import Sequential
from harn_eval.certificate.methods.staircase import Staircase
from harn_eval.study.keys import Study

_METHODS: dict[str, type[Method]] = {"bonferroni": Bonferroni, "staircase": Staircase, "sequential": Sequential}


def get_method(study: Study) -> type[Method]:
    return _METHODS[study.method]
