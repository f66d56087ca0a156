"""The public config keys, their defaults and their presets."""

import pytest

from harn_eval.refusal import RefusalError
from harn_eval.study.options import DEFAULT_PRESETS, list_presets, study_from
from harn_eval.study.tags import flatten

STANDARD = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999, 0.99999, 1]
# Each key with its default, and another value that it takes.
KEYS = {
    "title": (None, "Q3"),
    "model_revision": ("", "r7"),
    "served_model_id": ("", "m"),
    "data.paths": ([], ["a.csv"]),
    "data.labels": ([], ["b.csv"]),
    "data.format": (None, "jsonl"),
    "data.missing": ("refuse", "count"),
    "data.scale": ("probability", "logprob"),
    "data.unlabelled": ("refuse", "pending"),
    "columns.confidence": (None, "p"),
    "group_by": (None, ["site"]),
    "groups": (None, [{"site": "x"}]),
    "thresholds": (STANDARD, [0.9]),
    "target_error": (0.05, 0.02),
    "budgets": (None, {"act": 0.01, "verify": 0.05}),
    "delta": (0.05, 0.01),
    "method": ("staircase", "bonferroni"),
    "level_order": (None, ["low", "high"]),
    "bars.ece": (0.15, 0.1),
    "bars.auroc": (0.55, 0.6),
    "bars.min_rows": (30, 5),
    "bars.min_rows_auroc": (100, 5),
    "bars.min_bins": (3, 2),
    "coverage_levels": ([0.1, 0.25, 0.5, 0.75, 0.9, 1], [0.5]),
    "selectors": (None, [{"column": "age", "direction": "lower"}]),
    "loss": ("zero_one", "brier"),
    "composition_by": ([], ["site"]),
    "time_blocks": (None, "month"),
    "review.target_accuracy": (0.99, 0.9),
    "gate.baseline": (None, "last"),
    "gate.groups": ("all", "shared"),
    "gate.error_worse": (0.01, 0.02),
    "gate.ece_worse": (0.01, 0.02),
    "gate.auroc_worse": (0.05, 0.02),
    "gate.coverage_worse": (0.05, 0.1),
    "gate.noise_guard": (True, False),
    "gate.min_coverage": (None, 0.5),
    "gate.forbid_flags": ([], ["degenerate"]),
    "holdout.paths": ([], ["h.csv"]),
    "mode": ("evaluate", "verify"),
    "run": (None, "last"),
    "execution.scheduler": (None, "tcp://127.0.0.1:8786"),
    "seed": (1, 7),
    "figures": (True, False),
    "template": (None, "page.j2"),
    "output": (None, "out"),
}


def values(options=None):
    return flatten(study_from(options).model_dump())


@pytest.mark.parametrize("key", KEYS)
def test_key_has_its_default_and_takes_a_value(key):
    default, other = KEYS[key]
    assert values()[key] == default
    implied = {"method": "bonferroni"} if key == "thresholds" else {}
    assert values({key: other}) == values() | {key: other} | implied


@pytest.mark.parametrize(
    ("options", "key", "expected"),
    [
        ({"grid": "standard"}, "thresholds", STANDARD),
        ({"grid": "coarse"}, "thresholds", [0.5, 0.7, 0.9]),
        ({"grid": "fine"}, "thresholds", [n / 100 for n in range(100)] + [0.995, 0.999, 0.9999, 0.99999, 1]),
        ({"thresholds": {"start": 0.1, "stop": 0.4, "step": 0.1}}, "thresholds", [0.1, 0.2, 0.3, 0.4]),
        ({"thresholds.start": 0.5, "thresholds.step": 0.25}, "thresholds", [0.5, 0.75, 1]),
        ({"thresholds": [0.9], "grid": "fine"}, "thresholds", [0.9]),
        ({"assurance": "strict"}, "delta", 0.01),
        ({"assurance": "relaxed"}, "delta", 0.1),
        ({"gate_bars": "bare"}, "gate.noise_guard", False),
        ({"gate_bars": "strict"}, "bars.auroc", 0.7),
        ({"grouping": "pooled"}, "group_by", []),
        ({"grouping": "by_file"}, "group_by", ["file"]),
        ({"grouping": "by_backend"}, "group_by", ["backend"]),
        ({"model": "example"}, "model_revision", "digits-seed-0"),
    ],
)
def test_presets_and_ranges(options, key, expected):
    assert values(options)[key] == expected


@pytest.mark.parametrize(("group", "name"), [(g, name) for g in DEFAULT_PRESETS for name in list_presets(g)])
def test_hydra_and_the_api_read_a_preset_alike(configured, group, name):
    assert configured(f"{group}={name}").items() >= values({group: name, "data.paths": "a.csv"}).items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({key: value}, key) for key in ("target_error", "delta") for value in (0, 1, -0.1, float("nan"), True, None)),
        ({"target_error": 5}, "0.05 or 5%"),
        ({"target_error": "0,05"}, "decimal point"),
        ({"budgets": {"act": 1}}, "budgets.act"),
        ({"thresholds": [1.5]}, "thresholds"),
        ({"thresholds": {"start": 0.9, "stop": 0.1, "step": 0.1}}, "swap them"),
        ({"thresholds": {"start": 0.5}}, "thresholds.step is missing"),
        ({"thresholds": {"step": 1e-12}}, "larger step"),
        ({"model_revision": 1.10}, "in quotes"),
        ({"target_eror": 0.1}, "Did you mean target_error"),
        ({"missing": "count"}, "Did you mean data.missing"),
        ({"data": "a.csv"}, "is a section"),
        ({"grid": "huge"}, "coarse, fine, standard"),
        ({"method": "holm"}, "'staircase' or 'sequential'"),
        ({"seed": 1.5}, "seed"),
        ({"gate.min_coverage": 0.1, "gate": {"min_coverage": 0.9}}, "set twice"),
        ({"Delta": 0.1, "delta": 0.2}, "set twice"),
        ({"output": "a\0b"}, "NUL"),
        ({"title": "\ud800"}, "title"),
    ],
)
def test_a_wrong_value_is_refused_with_its_remedy(options, message):
    with pytest.raises(RefusalError, match=message):
        study_from(options)
