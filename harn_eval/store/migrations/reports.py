"""The figures in earlier releases' reports whose method has since been replaced.

Verification cannot recompute these, so it names them and checks the rest. When a change alters a figure of a released
report.json, add an entry to `REPLACED`. A new field needs none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harn_eval.limits import PANELS

RELEASES = ("0.1.0", "0.2.0")


@dataclass(frozen=True)
class StoredRun:
    release: str
    # Its report.json, parsed.
    report: dict[str, Any]
    holdout_has_clusters: bool

    @property
    def clustered_keys(self) -> list[dict[str, str]]:
        groups = (self.report["selective_risk"] or {}).get("groups", [])
        return [group["key"] for group in groups if group["cluster_by"]]

    @property
    def has_clusters(self) -> bool:
        return bool(self.clustered_keys) or self.holdout_has_clusters

    @property
    def has_sampled_caps(self) -> bool:
        """Whether a cap on clusters, or on their runs, was or now is read off the sample."""
        groups = (self.report["selective_risk"] or {}).get("groups", [])
        capped = [group["clusters"] for group in groups if ((group.get("clusters") or {}).get("max_rows") or 1) > 1]
        return any("run" in self.report["mapping"] or cap["max_run_rows"] or not cap["declared"] for cap in capped)

    @property
    def tests(self) -> int:
        """How many share delta, with those of its sweep."""
        return int(self.report["selective_risk"]["family_size"] * (self.report["sweep"] or {}).get("families", 1))

    def used(self, multiplicity: str) -> bool:
        groups = (self.report["selective_risk"] or {}).get("groups", [])
        method = self.report["study"]["method"]  # 0.1.0 recorded only this.
        return any(group.get("multiplicity", method) == multiplicity for group in groups)

    @property
    def counted_ids_once_unasked(self) -> bool:
        counts = [(group.get("clusters") or {}).get("count") for group in self.report["served"]]
        return "once" in counts and not self.report["study"]["clusters"]["count"]


@dataclass(frozen=True)
class Replaced:
    # The last release that used the earlier method.
    until: str
    # What verification prints, or None where the change is not worth a line.
    description: str | None
    # Dotted paths in report.json. `*` is every item of a list or a dict, and `CLUSTERED` is every clustered group.
    paths: list[str]
    applies: Callable[[StoredRun], Any] = lambda _: True


# What is worked out from the thresholds that a run serves.
_AFTER_THRESHOLDS = ["served", "holdout", "slices", "cost", "gate"]
# The fields of a group that say what was certified.
_CERTIFICATE = ["candidates", "recommendation", "error_of_all_rows", "budgets", "advice"]

REPLACED = [
    Replaced("0.1.0", "the report's digest", ["report_digest", "reading", "title"]),
    Replaced(
        "0.1.0",
        "the thresholds of clustered rows, which rested on one drawn row of each cluster: certify again",
        [
            "served",
            "holdout",
            "labelling",
            "sweep",
            *(f"selective_risk.groups.CLUSTERED.{name}" for name in _CERTIFICATE),
            "calibration.groups.CLUSTERED.recommendation",
        ],
        lambda run: run.has_clusters,
    ),
    Replaced(
        "0.1.0",
        "the curves that are kept for drawing, which were those of other groups",
        [
            "risk_coverage.groups.*.curve",
            "risk_coverage.groups.*.oracle_curve",
            "risk_coverage.groups.*.by_row.curve",
            "review.groups.*.curve",
            "review.groups.*.oracle_curve",
            "review.groups.*.by_row.curve",
        ],
        lambda run: len(run.report["accounting"]["groups"]) > PANELS,
    ),
    Replaced(
        "0.1.0",
        "the comparisons, since groups past the limit of pairs are now compared with the best",
        ["risk_coverage.comparisons", "risk_coverage.not_compared"],
        lambda run: (run.report["risk_coverage"] or {}).get("not_compared"),
    ),
    # A holdout with no accepted row was called consistent, and is now called untested.
    Replaced("0.1.0", None, ["holdout.groups.UNTESTED.consistent", "holdout.budgets.*.UNTESTED.consistent"]),
    Replaced(
        "0.2.0",
        "the gate's checks and outcome, since the gate now tests for noise in another way",
        [
            "gate.outcome",
            "gate.level",
            "gate.runs_level",
            "gate.findings",
            "gate.baseline_thresholds",
            "gate.reading_changes",
        ],
    ),
    Replaced(
        "0.2.0",
        "the thresholds of clusters whose cap was read off the sample, which could be false: certify again",
        [
            *_AFTER_THRESHOLDS,
            "labelling",
            "sweep",
            "sizing",
            "fit.groups.*.fitted.coverage",
            "fit.groups.*.raw.coverage",
            "selective_risk.groups.CLUSTERED.clusters.max_run_rows",
            "selective_risk.groups.CLUSTERED.labelled",
            *(f"selective_risk.groups.CLUSTERED.{name}" for name in _CERTIFICATE),
            "calibration.groups.CLUSTERED.recommendation",
        ],
        lambda run: run.has_sampled_caps,
    ),
    Replaced(
        "0.2.0",
        "what is served of repeated ids, which counted once: certify again if some repeat more than others",
        _AFTER_THRESHOLDS,
        lambda run: run.counted_ids_once_unasked,
    ),
    Replaced(
        "0.2.0",
        "the intervals of AUROC and of differences, and their verdicts, which now allow for ties and for bias",
        [
            "calibration.groups.*.auroc_interval",
            "calibration.groups.*.ranking",
            "calibration.groups.*.ranking_in_doubt",
            "calibration.groups.*.ece_hides_ranking",
            "calibration.contrasts",
            "review.groups.*.review_all",
            "risk_coverage.comparisons.*.differences.*.interval",
            "risk_coverage.comparisons.*.differences.*.better",
        ],
    ),
    Replaced(
        "0.2.0",
        "the thresholds of the fallback chain, whose shares have changed",
        [
            *_AFTER_THRESHOLDS,
            "labelling",
            "sweep",
            "fit.groups.*.raw.coverage",
            *(f"selective_risk.groups.*.{name}" for name in _CERTIFICATE),
        ],
        lambda run: run.used("fallback_chain"),
    ),
    Replaced(
        "0.2.0",
        "the digits of the staircase's thresholds, which are now short numbers that accept the same rows",
        [
            "served.*.threshold",
            "served.*.budgets",
            "holdout",
            "slices",
            "sweep",
            "selective_risk.groups.*.candidates.*.threshold",
            "selective_risk.groups.*.recommendation.threshold",
            "selective_risk.groups.*.budgets.*.recommendation.threshold",
        ],
        lambda run: run.used("staircase"),
    ),
    Replaced(
        "0.2.0",
        "the staircase's thresholds, whose designs are now shared where there are many tests",
        [
            *_AFTER_THRESHOLDS,
            "labelling",
            "sweep",
            "fit.groups.*.fitted.coverage",
            "fit.groups.*.raw.coverage",
            "selective_risk.groups.*.candidates",
            "selective_risk.groups.*.recommendation",
            "selective_risk.groups.*.budgets",
        ],
        lambda run: run.used("staircase") and run.tests > 12,
    ),
    Replaced(
        "0.2.0",
        "the advice on labels and targets, which now looks at other thresholds",
        ["selective_risk.groups.*.advice"],
        lambda run: run.report["study"]["method"] != "bonferroni",
    ),
    Replaced("0.2.0", None, ["short_thresholds"]),
    Replaced(
        "0.2.0",
        "whether the run kept to its plan, since a plan that names no model now holds for any",
        ["plan", "selective_risk.exploratory"],
        lambda run: {"model_revision", "served_model_id"} & set(run.report["plan"]["deviations"]),
    ),
    # The entry is now the field `outdated_for`.
    Replaced("0.2.0", None, ["reading.first_release"]),
]


def drop_replaced(run: StoredRun) -> list[str]:
    """Remove the replaced figures from the run's report, and return descriptions of those that it had."""
    if run.release not in RELEASES:
        return []
    later_releases = RELEASES[RELEASES.index(run.release) :]
    # Find them all first, since one entry may remove what another looks at.
    found = [
        (entry, parent, name)
        for entry in REPLACED
        if entry.until in later_releases and entry.applies(run)
        for path in entry.paths
        for parent, name in _find_fields(run, path)
    ]
    descriptions = [
        entry.description for entry, parent, name in found if entry.description and parent[name] is not None
    ]
    for _, parent, name in found:
        parent.pop(name, None)
    return list(dict.fromkeys(descriptions))


def _find_fields(run: StoredRun, path: str) -> list[tuple[dict[str, Any], str]]:
    """Each field at the path, as its parent and its name."""
    *steps, name = path.split(".")
    nodes: list[Any] = [run.report]
    for step in steps:
        nodes = [child for node in nodes for child in _select_children(run, node, step) if child]
    return [(node, name) for node in nodes if name in node]


def _select_children(run: StoredRun, node: Any, step: str) -> list[Any]:
    if step == "*":
        return list(node.values() if isinstance(node, dict) else node)
    if step == "CLUSTERED":
        clustered = {frozenset(key.items()) for key in run.clustered_keys}
        return [group for group in node if frozenset(group["key"].items()) in clustered]
    if step == "UNTESTED":
        return [check for check in node if not check["accepted"]]
    return [node.get(step)]
