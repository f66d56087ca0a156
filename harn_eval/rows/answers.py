"""Each row's confidence and whether it is wrong, from any layout."""

from harn_eval.rows.checks import Checker, Mask
from harn_eval.rows.forecasts import forecast_answers
from harn_eval.rows.judged import Answers, judged_answers
from harn_eval.rows.options import option_answers
from harn_eval.rows.roles import Roles
from harn_eval.study.keys import Study


def read_answers(check: Checker, roles: Roles, study: Study, among: Mask) -> Answers:
    read = {"options": option_answers, "forecast": forecast_answers}.get(roles.kind, judged_answers)
    return read(check, roles, study, among)
