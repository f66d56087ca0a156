import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_answers import evaluated, quick, tallied


def fewest(items, needed):
    """Over every order of tied items: the first count whose mean errors caught reach what is needed."""
    ties = [[wrong for score, wrong in items if score == tie] for tie in sorted({score for score, _ in items})]
    orders = [[0, *itertools.chain(*order)] for order in itertools.product(*map(itertools.permutations, ties))]
    caught = np.cumsum(orders, axis=1).sum(axis=0)
    return next(count for count, total in enumerate(caught) if Fraction(int(total), len(orders)) >= needed)


@quick(60)
@given(
    st.lists(
        st.tuples(st.sampled_from([0.2, 0.5, 0.9]), st.booleans(), st.sampled_from("abcd")), min_size=2, max_size=6
    ),
    st.sampled_from(["0.5", "0.6", "0.8", "0.99", "1"]),
)
def test_effort_agrees_with_brute_force(rows, accuracy):
    table = [dict(zip(("confidence", "correct", "document"), row, strict=True)) for row in rows]
    (group,) = evaluated(table, review={"target_accuracy": float(accuracy)}).review.groups
    errors = sum(not right for _, right, _ in rows)
    needed = errors - (1 - Fraction(accuracy)) * len(rows)
    documents = [[row for row in rows if row[2] == name] for name in {row[2] for row in rows}]
    by_document = [(min(own)[0], sum(not right for _, right, _ in own)) for own in documents]
    for effort, items in ((group, by_document), (group.by_row, [(score, not right) for score, right, _ in rows])):
        assert (effort.total, effort.to_review) == (len(items), fewest(items, needed))
        assert effort.at_random == (math.ceil(needed * len(items) / errors) if needed > 0 else 0)
        assert effort.curve[-1] == (len(items), errors)
    assert (group.unit, group.by_row.unit) == ("document", "row")


def test_a_score_that_ranks_saves_review_and_names_its_audit():
    (group,) = evaluated(tallied((0.95, 800, 5), (0.6, 100, 5), (0.2, 100, 50))).review.groups
    assert (group.unit, group.to_review, group.at_random, group.audit, group.review_all) == (
        "row",
        100,
        834,
        269,  # the unreviewed nine tenths may err at 1% / 0.9
        False,
    )


@pytest.mark.parametrize("cells", [[(0.9, 1000, 60)], [(0.9, 1000, 0)], [(0.9, 50, 0), (0.1, 9, 9)]])
def test_a_score_that_is_not_shown_to_rank_means_review_all(cells):
    (group,) = evaluated(tallied(*cells)).review.groups
    assert group.review_all
    allowed = 0.01 * group.total / (group.total - group.to_review)
    assert (1 - allowed) ** group.audit <= 0.05 < (1 - allowed) ** (group.audit - 1)


def test_each_run_of_a_document_is_an_item():
    (group,) = evaluated(tallied((0.9, 8, 1), document=list("aaaabbbb"), run=list("11221122"))).review.groups
    assert group.total == 4
