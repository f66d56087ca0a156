"""The staircase in exact fractions, written for plainness, which the fast one is tested against."""

import math
from collections import namedtuple
from fractions import Fraction
from functools import cache

GUARD = 1 - Fraction(1, 10**6)
Step = namedtuple("Step", "k m w c r")


def exact(number):
    return Fraction(str(number))


@cache
def exact_tail(errors, rows, rate):
    wrong, right = rate.numerator, rate.denominator - rate.numerator
    ways = sum(math.comb(rows, e) * wrong**e * right ** (rows - e) for e in range(min(errors, rows) + 1))
    return Fraction(ways, rate.denominator**rows)


def one_more_row(weights, rate):
    """Error-count weights, over the common denominator of `rate` to the power of the rows."""
    wrong, right = rate.numerator, rate.denominator - rate.numerator
    return [same * right + fewer * wrong for same, fewer in zip([*weights, 0], [0, *weights], strict=True)]


def exact_steps(corners, rate):
    steps, weights, previous = [], [1], -1
    for k, m in corners:
        while len(weights) <= m:
            weights = one_more_row(weights, rate)
        steps.append(Step(k, m, Fraction(sum(weights[: k + 1]), rate.denominator**m), m - k, m - k + previous + 1))
        weights, previous = [0] * (k + 1) + weights[k + 1 :], k
    return steps


@cache
def exact_design(rows, target, level):
    rate, budget = exact(target), exact(level) * GUARD
    corners, weights, spent = [(-1, 0)], [1], 0

    def place(k):
        (last_k, last_m), ahead = corners[-1], weights
        for m in range(last_m + 1, rows + 1):
            ahead = one_more_row(ahead, rate)
            total = spent + Fraction(sum(ahead[: k + 1]), rate.denominator**m)
            if m > last_m + k - last_k and total**2 <= budget**2 * Fraction(m, rows):
                return (k, m), [0] * (k + 1) + ahead[k + 1 :], total
        return None

    k = 0
    while placed := place(k):
        corner, weights, spent = placed
        corners.append(corner)
        k += 1 + k // 50
    if placed := next(filter(None, map(place, range(k - 1, corners[-1][0], -1))), None):
        corners.append(placed[0])
    return exact_steps(corners[1:], rate)


def starts_after(step, failed):
    return step.r > failed


def rule_met(steps, rate, accepted, errors, failed, counts=starts_after, tail=exact_tail):
    reached = [step for step in steps if step.c <= accepted - errors]
    if any(errors <= step.k for step in reached):
        return "i"
    masses = [step.w for step in reached if counts(step, failed)]
    return "ii" if masses and tail(errors, accepted, rate) <= sum(masses) else "no"


def plain_scan(steps, rate, accepted, errors, tail=exact_tail):
    rules, failed = [], 0
    for size, wrong in zip(accepted, errors, strict=True):
        rules.append(rule_met(steps, rate, int(size), int(wrong), failed, tail=tail))
        if rules[-1] == "no":
            failed = size
    return rules
