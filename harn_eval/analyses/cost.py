"""What the answers cost, and what the policy saves in review."""

import math

import numpy as np

from harn_eval.certificate.evidence import Evidence, describe
from harn_eval.contracts.accounting import Accounting, AccountingGroup, Cost, CostGroup
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.refusal import RefusalError
from harn_eval.stats.counts import Array
from harn_eval.tally.cells import COST_PER, EXCLUDED_COST
from harn_eval.tally.model import Amounts, Group

_ANSWERS = 1000


def _sum_exactly(values: Array) -> float:
    return math.fsum(values.data)  # The buffer gives plain floats, which are quicker to loop over than numpy's.


def _add_up(amounts: Amounts | None) -> float:
    return _sum_exactly(amounts.values * amounts.rows) if amounts else 0.0


def _weigh_total(group: Group, name: str, *, is_over_all_rows: bool) -> float:
    """Add up a cost with weights that have a mean of 1 over the rows that have a cost, or over all."""
    amounts, cells = group.amounts.get(name), group.eligible
    if amounts is None or amounts.weight is None or cells.weight is None or cells.relative_weights is None:
        return _add_up(amounts)
    rows = amounts.weigh()
    if is_over_all_rows:
        rows = amounts.rows * amounts.weight / np.average(cells.weight, weights=cells.rows)
    return _sum_exactly(amounts.values * rows)


def _count_costed_rows(group: Group, name: str = "cost") -> int:
    return int(group.amounts[name].rows.sum()) if name in group.amounts else 0


def _list_readings(groups: list[Group]) -> dict[str, list[float]]:
    """Add up each group's cost per row, document, run and cluster, keeping the readings that fit all the rows."""
    names = {"row": "cost"} | COST_PER
    return {
        unit: [_add_up(group.amounts.get(name)) for group in groups]
        for unit, name in names.items()
        if all(_count_costed_rows(group, name) == _count_costed_rows(group) for group in groups)
    }


def _choose_readings(evidence: Evidence) -> dict[str, list[float]]:
    """Keep the reading of the cost that the study names, or else all that give different totals."""
    groups, named = [each.group for each in evidence.groups], evidence.study.data.cost_per
    readings = _list_readings(groups)
    if named and named not in readings:
        where = next(
            group for group in groups if _count_costed_rows(group, COST_PER[named]) != _count_costed_rows(group)
        )
        cause = f"the rows have no {named}, or the cost differs within one ({describe(where.key)})"
        raise RefusalError(
            "invalid_options", f"data.cost_per={named}: {cause}. Remove the key, or set columns.{named}."
        )
    distinct: dict[str, list[float]] = {}
    for unit, totals in ({named: readings[named]} if named else readings).items():
        if not any(all(map(math.isclose, totals, other)) for other in distinct.values()):
            distinct[unit] = totals
    return distinct


def _cost_group(
    group: Group, totals: dict[str, float], account: AccountingGroup, coverage: float, review: float | None
) -> CostGroup:
    costed, lost = _count_costed_rows(group), _add_up(group.amounts.get(EXCLUDED_COST))
    total = sum(totals.values()) + lost if len(totals) == 1 and (costed or lost) else None
    runs = account.runs and account.runs + sum(dict(account.excluded).values())
    # Where there are runs, a blank is usually a row whose run has its cost on another row.
    answers = group.rows if account.runs else costed
    per_answer = None
    if total is not None and answers:
        (unit,) = totals
        weighted = _weigh_total(group, COST_PER.get(unit, "cost"), is_over_all_rows=bool(account.runs))
        per_answer = (weighted + lost) / answers

    def with_review(reviewed: float) -> float | None:
        return None if review is None or not group.rows else _ANSWERS * ((per_answer or 0) + reviewed * review)

    return CostGroup(
        key=group.key,
        total=total,
        readings={unit: amount + lost for unit, amount in totals.items()} if len(totals) > 1 else {},
        excluded_runs=lost,
        rows_without=group.rows - costed,
        per_answer=per_answer,
        per_run=total / runs if total is not None and runs else None,
        per_document=total / account.documents if total is not None and account.documents else None,
        with_policy=with_review(1 - coverage),
        reviewing_all=with_review(1),
    )


def add_up_costs(evidence: Evidence, accounts: Accounting, rules: list[PolicyGroup]) -> Cost | None:
    groups, review = [each.group for each in evidence.groups], evidence.study.review.cost
    if review is None and not any({"cost", EXCLUDED_COST} & group.amounts.keys() for group in groups):
        return None
    readings, account_of = _choose_readings(evidence), by_key(accounts.groups)
    coverage = {identity(rule.key): rule.coverage for rule in rules}
    costs = []
    for place, group in enumerate(groups):
        name, totals = identity(group.key), {unit: amounts[place] for unit, amounts in readings.items()}
        costs.append(_cost_group(group, totals, account_of[name], coverage.get(name, 0.0), review))
    return Cost(groups=costs)
