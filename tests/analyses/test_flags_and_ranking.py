import pytest
from made_answers import calibrated, tallied

from harn_eval.analyses.verdicts import judge_ranking
from harn_eval.study.options import study_from


@pytest.mark.parametrize(
    ("cells", "bars", "expected"),
    [
        ([(0.95, 29, 29)], {}, ["too_few_rows"]),
        ([(0.95, 30, 1)], {}, ["degenerate"]),
        ([(0.95, 20, 1), (0.55, 20, 9)], {}, ["degenerate"]),
        ([(0.95, 20, 1), (0.75, 20, 5), (0.55, 20, 9)], {}, []),
        # A midpoint ECE of exactly 0.15, and then just over.
        ([(0.95, 50, 10)], {"min_bins": 1}, []),
        ([(0.95, 50, 11)], {"min_bins": 1}, ["overconfident"]),
        # An excess of exactly 0.1 in the high bins, and then just over.
        ([(0.95, 40, 6), (0.15, 40, 0)], {"min_bins": 1}, ["miscalibrated"]),
        ([(0.95, 40, 7), (0.15, 40, 0)], {"min_bins": 1}, ["overconfident"]),
        ([(0.7, 40, 30)], {"min_bins": 1}, ["overconfident"]),
        ([(0.69, 40, 30)], {"min_bins": 1}, ["miscalibrated"]),
        # A bin that is too modest does not cancel one that is too bold.
        ([(0.95, 40, 12), (0.75, 40, 0)], {"min_bins": 1}, ["overconfident"]),
        ([(0.95, 99, 5)], {"min_bins": 1}, []),
        ([(0.95, 100, 5)], {"min_bins": 1}, ["undiscriminating"]),
        ([(0.95, 100, 0)], {"min_bins": 1}, []),
        # A binned AUROC of exactly 0.55, and then just over.
        ([(0.55, 100, 45), (0.45, 100, 55)], {"min_bins": 1}, ["undiscriminating"]),
        ([(0.55, 100, 44), (0.45, 100, 56)], {"min_bins": 1}, []),
    ],
)
def test_flags(cells, bars, expected):
    assert calibrated(tallied(*cells), bars=bars).flags == expected


@pytest.mark.parametrize(
    ("rows", "auroc", "interval", "descriptive", "flags", "expected"),
    [
        (100, None, None, False, ["degenerate"], "unmeasured"),
        (99, 0.9, (0.8, 0.95), False, [], "unmeasured"),
        (100, 0.9, (0.8, 0.95), False, [], "ranks"),
        (100, 0.7, (0.551, 0.8), False, ["degenerate", "undiscriminating"], "ranks"),
        (100, 0.7, (0.55, 0.8), False, [], "unclear"),
        (100, 0.7, (0.55, 0.8), False, ["degenerate"], "does_not_rank"),
        (100, 0.7, (0.55, 0.8), False, ["undiscriminating"], "does_not_rank"),
        (100, 0.7, (0.55, 0.8), False, ["overconfident"], "unclear"),
        (100, 0.5, (0.4, 0.55), False, [], "does_not_rank"),
        (100, 0.5, (0.4, 0.551), False, [], "unclear"),
        (100, 0.9, (0.8, 0.95), True, ["degenerate"], "does_not_rank"),
        (100, 0.8, (0.6, 0.9), True, [], "ranks"),
        (100, 0.56, (0.3, 0.8), True, [], "unclear"),
        (100, 0.9, (0.0, 1.0), True, [], "unclear"),
        (100, 0.5, (0.45, 0.55), True, [], "unclear"),
        (100, 0.55, (0.3, 0.8), True, [], "unclear"),
        (100, 0.9, None, False, [], "unclear"),
    ],
)
def test_ranking(rows, auroc, interval, descriptive, flags, expected):
    assert judge_ranking(rows, auroc, interval, descriptive, flags, study_from({}).bars) == expected
