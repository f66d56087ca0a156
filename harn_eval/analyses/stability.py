"""What a retained prefix is made of, and whether a selector's advantage survives the loss of a time block."""

from collections.abc import Sequence

import numpy as np

from harn_eval import limits
from harn_eval.analyses.selectors import Ranked, get_scores, select_scored, sum_cell_losses
from harn_eval.contracts.base import finite_or_none
from harn_eval.contracts.risk_coverage import Composition, Level, Part, Sensitivity, WithoutBlock
from harn_eval.refusal import RefusalError
from harn_eval.rules import ROUNDING, SURVIVING_SHARE
from harn_eval.stats.curve import aurc, mean_loss
from harn_eval.stats.resample import Blocks, leave_one_out
from harn_eval.study.keys import Study
from harn_eval.tally.cells import PART, Cells
from harn_eval.tally.model import Tally

_MOST_PARTS = 24
# In standard errors.
_NOISE = 3


def describe_compositions(view: Ranked, levels: Sequence[Level], tally: Tally, study: Study) -> list[Composition]:
    columns = {name: PART + name for name in study.composition_by}
    if study.time_blocks:
        columns.setdefault(study.time_blocks, "block")
    return [
        _describe_composition(view, levels, name, column, tally) for name, column in columns.items() if len(view.score)
    ]


def _describe_composition(view: Ranked, levels: Sequence[Level], name: str, column: str, tally: Tally) -> Composition:
    whole = view.group.weighted.eligible
    values, index = np.unique(whole.columns[column], return_inverse=True)
    rows = np.bincount(index, whole.rows)
    largest = np.sort(np.argsort(-rows, kind="stable")[:_MOST_PARTS])
    part_of = np.full(len(values), len(largest))
    part_of[largest] = np.arange(len(largest))
    names = [tally.names[column][int(value)] if value >= 0 else "" for value in values[largest]]
    if len(values) > len(largest):
        names.append(None)  # All the other values together.
    part = part_of[np.searchsorted(values, view.cells.columns[column])]
    sign = 1 if view.selector.direction == "higher" else -1
    retained = [
        [None] * len(names)
        if level.cutoff is None
        else np.bincount(part, view.cells.rows * (view.score >= sign * level.cutoff), len(names)).round().tolist()
        for level in levels
    ]
    totals = np.bincount(part_of, rows)
    parts = [
        Part(value=value, rows=round(totals[i]), retained=[at[i] for at in retained]) for i, value in enumerate(names)
    ]
    return Composition(column=name, parts=parts)


def measure_sensitivity(view: Ranked, reference: Ranked, tally: Tally) -> list[Sensitivity]:
    """Compare a selector without each time block: with random order, and with the first selector on shared rows."""
    if view.cells.block is None:
        return []
    cells = select_scored(view.group.answered, view.selector)
    found = [_compare_without_blocks(view, None, cells, tally)]
    if view is not reference:
        found.append(_compare_without_blocks(view, reference, select_scored(cells, reference.selector), tally))
    return [result for result in found if result]


def _compare_without_blocks(view: Ranked, rival: Ranked | None, cells: Cells, tally: Tally) -> Sensitivity | None:
    assert cells.block is not None
    codes, block = np.unique(cells.block, return_inverse=True)
    if len(codes) > limits.TIME_BLOCKS:
        detail = f"time_blocks: there are {len(codes):,} blocks, and the limit is {limits.TIME_BLOCKS:,}."
        raise RefusalError("invalid_options", f"{detail} Use columns.time with time_blocks=month or year.")
    if len(codes) < 2:
        return None
    rows, cells = np.bincount(block, cells.rows), cells.weigh()
    blocks, losses = Blocks(block, len(codes), len(codes)), sum_cell_losses(cells, view.loss)
    this = leave_one_out(get_scores(cells, view.selector), cells.rows, losses, blocks)
    other = leave_one_out(get_scores(cells, rival.selector), cells.rows, losses, blocks) if rival else this
    area = aurc if rival else mean_loss
    advantage, without = (area(theirs) - aurc(ours) for theirs, ours in zip(other, this, strict=True))
    names = tally.names["block"].gather(codes).to_list()
    # Between two selectors, whichever leads can owe its lead to one block.
    lead = abs(advantage) if rival else advantage
    surviving = without * np.sign(advantage)
    fragile = lead > ROUNDING and surviving.min() < SURVIVING_SHARE * lead
    # Under a random order, AURC has about the standard error of the mean loss.
    mean = np.average(losses / cells.rows, weights=cells.rows)
    variance = np.average((losses / cells.rows - mean) ** 2, weights=cells.rows) / rows.sum()
    return Sensitivity(
        against=rival.selector.column if rival else None,
        advantage=float(advantage),
        without=[
            WithoutBlock(block=name, rows=int(size), advantage=finite_or_none(value))
            for name, size, value in zip(names, rows, without, strict=True)
        ],
        rests_on=names[int(surviving.argmin())] if fragile else None,
        within_noise=not rival and bool(abs(advantage) <= _NOISE * np.sqrt(variance)),
    )
